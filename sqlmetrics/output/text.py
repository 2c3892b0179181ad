"""Formatting of values, and of rows as CSV, TSV, JSON and Markdown."""

import csv
import datetime
import json
import math
import re
from collections.abc import Callable, Container, Sequence
from decimal import ROUND_CEILING, Context, Decimal
from functools import partial
from types import SimpleNamespace
from typing import Any

Rows = Sequence[Sequence[Any]]

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# The MSE of amounts in the trillions is below this. A larger number would not fit in a table.
_MAX_POSITIONAL_MAGNITUDE = 1e27


def format_plain(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def escape_control_characters(text: str) -> str:
    """Replace control characters with backslash escapes, so that a terminal does not interpret them."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_positional(value: float) -> str:
    """Format a number with all its digits, and without an exponent."""
    return f"{Decimal(repr(value)):f}" if math.isfinite(value) else str(value)


def format_label(value: object) -> str:
    """Format a group value or class label so that NULL and the empty string are visible."""
    if isinstance(value, float):
        return format_positional(value)
    return "NULL" if value is None else escape_control_characters(format_plain(value)) or '""'


def _format_field(value: object) -> str:
    """Format a CSV field. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, str) and _FORMULA_PREFIX.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return "" if value is None else format_plain(value)


def format_delimited(
    columns: Sequence[str], rows: Rows, delimiter: str = ",", numeric_indexes: Container[int] = ()
) -> str:
    """Format rows as CSV or TSV. The columns at `numeric_indexes` skip formula escaping."""
    fields = (
        column if index in numeric_indexes else map(_format_field, column)
        for index, column in enumerate(zip(*rows, strict=True))
    )
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter)
    writer.writerow(map(_format_field, columns))
    writer.writerows(zip(*fields, strict=True))
    # csv.writer quotes CR and LF only if they are in its line terminator, so convert CRLF afterwards.
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _to_json_value(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Decimal):
        if value == int(value):
            return int(value)
        # A float would merge two groups that differ after the 15th digit.
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return value


def _encode_json_objects(columns: Sequence[str], rows: Rows) -> list[str]:
    objects = (dict(zip(columns, map(_to_json_value, row), strict=True)) for row in rows)
    return list(map(json.JSONEncoder(default=format_plain, ensure_ascii=False).encode, objects))


def _format_json_array(columns: Sequence[str], rows: Rows) -> str:
    return "[" + ",".join(f"\n  {line}" for line in _encode_json_objects(columns, rows)) + "\n]\n"


def _format_json_lines(columns: Sequence[str], rows: Rows) -> str:
    return "".join(f"{line}\n" for line in _encode_json_objects(columns, rows))


def format_rounded(value: float) -> str:
    """Round for display, with enough digits to compare two models."""
    magnitude = abs(value)
    if magnitude < 1e-12:
        return "0.000"
    if magnitude < 1e-3:
        return f"{Decimal(f'{value:.2e}'):f}"
    if not magnitude < _MAX_POSITIONAL_MAGNITUDE:
        return f"{value:.2e}"
    return f"{value:,.{3 if magnitude < 10 else 2 if magnitude < 1000 else 0}f}"


def format_error_bound(bound: float) -> str:
    """Round up to two significant digits, so that the text is still a bound."""
    rounded = Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(bound))
    return f"{rounded.normalize():f}"


def _format_markdown_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        # An underscore inside a word is not markup, so snake_case names stay unescaped.
        return re.sub(
            r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])",
            r"\\\g<0>",
            escape_control_characters(value),
        )
    return "" if value is None else _format_markdown_cell(format_plain(value))


def _format_markdown(columns: Sequence[str], rows: Rows) -> str:
    numeric_flags = [
        any(type(row[index]) in (int, float) for row in rows) for index in range(len(columns))
    ]
    delimiter_row = ["---:" if is_number else "---" for is_number in numeric_flags]
    header, *body = ([_format_markdown_cell(value) for value in row] for row in [columns, *rows])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, delimiter_row, *body])


DELIMITERS = {"csv": ",", "tsv": "\t"}
FORMATS: dict[str, Callable[[Sequence[str], Rows], str]] = {
    **{
        name: partial(format_delimited, delimiter=delimiter)
        for name, delimiter in DELIMITERS.items()
    },
    "json": _format_json_array,
    "jsonl": _format_json_lines,
    "markdown": _format_markdown,
}
