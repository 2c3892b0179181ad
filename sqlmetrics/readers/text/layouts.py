"""The header and dialect of a delimited file, from its first lines."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_string
from sqlmetrics.readers.text.scanner import MAX_LINE_SIZE, Scanner, normalize_name

MAX_RECORDS_BEFORE_HEADER = 200
_MAX_FIELD_COUNT = 20_000
_PLACEHOLDER = "\x02"
DELIMITERS = ",;\t|"
_ROW_NUMBER_NAME = r"|.*id|row.*|.*index|idx|key|n|no\.?|nr|num.*|#"

type Record = Sequence[str]


@dataclass(frozen=True)
class Layout:
    header: tuple[str, ...]
    # The number of records, empty lines included, up to and including the header.
    skip_count: int
    # The number of lines that those records span.
    line_count: int
    delimiter: str = ","
    quote: str = '"'
    escape: str = '"'
    # Whether the file contains a quote, so that a value can span lines.
    has_quotes: bool = False

    @property
    def names(self) -> list[str]:
        return [name or f"column{index}" for index, name in enumerate(self.header)]

    @property
    def fields(self) -> list[str]:
        return [f'"field {index}"' for index in range(len(self.header))]

    @property
    def first_named_index(self) -> int:
        return next((index for index, name in enumerate(self.header) if name), 0)

    def find_indexes(self, column: str) -> list[int]:
        name = normalize_name(column)
        return [index for index, other in enumerate(self.names) if normalize_name(other) == name]

    def count_matches(self, columns: Collection[str]) -> int:
        return len(set(map(normalize_name, columns)) & set(map(normalize_name, self.names)))

    def build_reader(self, paths: str, options: str) -> str:
        return f"""read_csv({paths}, auto_detect = false, header = false, skip = {self.skip_count},
    delim = {quote_string(self.delimiter)}, quote = '{self.quote}', escape = '{self.escape}', {options},
    max_line_size = {MAX_LINE_SIZE}, buffer_size = {2 * MAX_LINE_SIZE}, hive_partitioning = false,
    columns = {{{", ".join(f"{field}: 'VARCHAR'" for field in self.fields)}}})"""


def find_header(records: Sequence[Record], columns: Collection[str]) -> Layout:
    """Take the first record with the most of `columns`. Without any, take the one with the most names."""
    candidates = (
        Layout(tuple(field.strip() for field in record), skip_count, skip_count)
        for skip_count, record in enumerate(records[: MAX_RECORDS_BEFORE_HEADER + 1], 1)
    )
    best_layout, best_score = Layout((), 0, 0), (0, 0)
    for layout in candidates:
        match_count, name_count = layout.count_matches(columns), sum(map(bool, layout.header))
        if match_count == len(columns) and name_count:
            return layout
        if (score := (match_count, name_count)) > best_score:
            best_layout, best_score = layout, score
    return best_layout


def _parse_records(lines: Sequence[str], delimiter: str, directory: Path) -> list[Record]:
    """Parse leniently, since a title can have any form. The scan of the data is strict."""
    # DuckDB would omit an empty line, and the header's position is needed. The scan reports a long one.
    lines = [
        line if line != "\n" and len(line.encode()) < MAX_LINE_SIZE else f"{_PLACEHOLDER}\n"
        for line in lines
    ]
    (path := directory / "head.csv").write_text("".join(lines), "utf-8")
    # Each column takes time to bind, so the delimiters within a long quoted value must not count.
    delimiter_count = max(re.sub(r'"[^"]*"', "", line).count(delimiter) for line in lines)
    width = 2 + min(2 * delimiter_count, _MAX_FIELD_COUNT)
    options = "strict_mode = false, null_padding = true, parallel = false, nullstr = chr(1)"
    reader = Layout(("",) * width, 0, 0, delimiter).build_reader("$path", options)
    query = f"SELECT [*COLUMNS(*)] FROM {reader}"
    rows = Scanner.fetch_rows(query, {"path": str(path)})
    return [
        [field.replace(_PLACEHOLDER, "") for field in record if field is not None]
        for (record,) in rows
    ]


def _has_row_names(layout: Layout, records: Sequence[Record], first_line: str, path: str) -> bool:
    """Return whether each record starts with a name that the header lacks, as R's write.table's do."""
    first_fields = [record[0] for record in records]
    has_extra_field = {len(record) for record in records} == {len(layout.header) + 1}
    if not has_extra_field or len(set(filter(None, first_fields))) < len(records):
        return False
    is_quoted = first_line.startswith('"')
    is_numbered = first_fields == [str(number) for number in range(1, len(records) + 1)]
    if any(record[-1] for record in records):
        return is_quoted or is_numbered
    # Either the last column is empty, or each line ends in a delimiter.
    if is_quoted:
        return first_line.count('"') < 2 * len(layout.header)
    is_expected = re.fullmatch(_ROW_NUMBER_NAME, layout.header[0], re.IGNORECASE)
    if is_numbered and len(records) > 2 and not is_expected:
        raise Error(
            f"The rows of '{path}' have one more field than its header, so '{layout.header[0]}' is the "
            "first field, or the second after a row number. Add a delimiter at the header's end or start."
        )
    return False


def detect_layout(
    path: str,
    lines: Sequence[str],
    columns: Collection[str],
    delimiter: str | None,
    directory: Path,
) -> Layout:
    """Return the layout under the first delimiter that finds all of `columns`, or else the most."""
    delimiter = (delimiter or "").replace(r"\t", "\t")
    if len(delimiter) > 1 or delimiter in ('"', "\n", "\r"):
        raise Error(
            f"{opt.DELIMITER} must be one character other than a double quote or line break, or "
            rf"\t for a tab, got {delimiter!r}."
        )
    text, layouts = "".join(lines), list[Layout]()
    for candidate in delimiter or [c for c in f"{DELIMITERS} " if c in text] or ",":
        records = _parse_records(lines, candidate, directory)
        layout = replace(find_header(records, columns), delimiter=candidate)
        header = layout.header
        if layout.count_matches(columns) == len(columns) and (
            len(header) > 1 or not re.search(f"[{DELIMITERS}]", "".join(header))
        ):
            break
        if candidate != " " or not layouts:
            layouts.append(layout)
    else:
        return max(layouts, key=lambda other: (other.count_matches(columns), len(other.header)))
    if len(header) > _MAX_FIELD_COUNT:
        raise Error(f"'{path}' has over {_MAX_FIELD_COUNT:,} columns. Export only those needed.")
    line_break_count = sum("".join(record).count("\n") for record in records[: layout.skip_count])
    layout = replace(layout, line_count=layout.skip_count + line_break_count)
    data = [record for record in records[layout.skip_count :] if "".join(record).strip()][:100]
    first_line = next((line for line in lines[layout.line_count :] if line.strip()), "")
    if _has_row_names(layout, data, first_line, path):
        return replace(layout, header=("", *header))
    # DuckDB ignores empty fields at the end of a row, but not those of the header.
    while not header[-1] and not any("".join(record[len(header) - 1 :]).strip() for record in data):
        header = header[:-1]
    return replace(layout, header=header)
