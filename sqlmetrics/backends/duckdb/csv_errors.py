"""The parts of an error from DuckDB's CSV reader, which it reports only as text."""

import re
from dataclasses import dataclass

_MESSAGE = re.compile(
    r"(?:CSV Error on Line: (?P<record_number>\d+)\n(?:Original Line: (?P<text>.*?)\n)?|invalid state)"
    r"(?:Expected Number of Columns: \d+ Found: (?P<field_count>\d+)"
    r"|(?P<quote>Value with unterminated quote)|(?P<size>Maximum line size)|(?P<unicode>Invalid unicode)"
    r"|(?<=invalid state)).*\n  file = (?P<path>[^\n]*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class CsvError:
    """Without a record, the line ends are mixed."""

    path: str
    # It counts empty lines, but not the line breaks within quotes.
    record_number: int
    # The record's first line.
    line: str
    # Set if it differs from the header's.
    field_count: int | None
    has_invalid_quote: bool
    is_too_long: bool
    has_invalid_encoding: bool


def parse_csv_error(error: Exception) -> CsvError | None:
    if not (match := _MESSAGE.search(str(error))):
        return None
    return CsvError(
        match["path"],
        int(match["record_number"] or 0),
        re.split("[\r\n]", (match["text"] or "").lstrip("\r\n"))[0],
        int(match["field_count"]) if match["field_count"] else None,
        *(bool(match[name]) for name in ("quote", "size", "unicode")),
    )
