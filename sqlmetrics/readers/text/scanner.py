"""What the scanners of all text formats share."""

import glob
import gzip
import re
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import open_memory_cursor, run_interruptibly
from sqlmetrics.errors import ColumnError, Error, describe_names
from sqlmetrics.identifiers import quote_string
from sqlmetrics.options.base import OptionValues
from sqlmetrics.readers.files import (
    FILE_COLUMN,
    FILENAME,
    build_partition_value,
    list_partition_keys,
)
from sqlmetrics.readers.text.value_formats import FieldRole
from sqlmetrics.redaction import mark_row_values

MAX_LINE_SIZE = 16_000_000
SAMPLE_ROW_COUNT = 4096
# By column, the name of the option that refers to it, and its role.
type ColumnRoles = Mapping[str, tuple[str, FieldRole]]


def normalize_name(name: str) -> str:
    """Remove differences in letter case, whitespace and Unicode composition, and any BOM."""
    name = " ".join(unicodedata.normalize("NFC", name).lstrip("\ufeff").casefold().split())
    # These are pandas' and DuckDB's names for a column that has none.
    return re.sub(r"^(?:unnamed: |column)0*(\d+)$", r"column\1", name)


def list_path_columns(path: str) -> dict[str, str]:
    """Return SQL for each column that a file's path provides, by its normalized name."""
    keys = list_partition_keys(path)
    values = {normalize_name(key): build_partition_value(quote_string(key)) for key in keys}
    return values | {FILENAME: FILE_COLUMN}


def read_lines(path: str, encoding: str | None) -> Iterator[str]:
    """Yield the decoded lines, each with the line end \\n."""
    with open_text(path, encoding) as file:
        yield from iter(partial(file.readline, MAX_LINE_SIZE), "")


def has_mixed_line_ends(path: str, line_count: int | None = None) -> bool:
    """Read the first `line_count` lines, or all."""
    with open_text(path, None) as file:
        deque(islice(file, line_count), maxlen=0)
        return isinstance(file.newlines, tuple)


def contains_quote(path: str) -> bool:
    """Assume that a compressed file does, since it would have to be decompressed twice."""
    if path.lower().endswith(".gz"):
        return True
    with Path(path).open("rb") as file:
        return any(b'"' in block for block in iter(partial(file.read, 2**18), b""))


@contextmanager
def open_text(path: str, encoding: str | None) -> Iterator[TextIO]:
    open_file: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        with open_file(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError:
        raise build_encoding_error(path, encoding) from None
    except LookupError:
        message = f"{opt.ENCODING} must be a text encoding such as cp1252, got '{encoding}'."
        raise Error(message) from None
    except (EOFError, OSError, zlib.error) as error:
        raise Error(f"Could not read '{path}': {error}") from None


def build_encoding_error(path: str, encoding: str | None) -> Error:
    return Error(
        f"'{path}' is not valid {encoding or 'UTF-8'}. Set {opt.ENCODING} to the file's encoding, "
        "such as cp1252 or utf-16, or convert the file to UTF-8."
    )


@dataclass
class Scanner(ABC):
    """Builds a query that has, for the column with index 0, its text `c0` and `typed0`, and so on.

    A typed value is a number or date that its file does not store as text. The query also has each
    row's `file` and its `row_kind` (see `row_kinds`).
    """

    files: Sequence[str]
    columns: ColumnRoles
    source_name: str
    settings: OptionValues
    get_temporary_directory: Callable[[], Path]
    # The parameters of the query that was built last.
    parameters: dict[str, Any] = field(default_factory=dict)
    # The columns that hold lists or structs, which the query returns with their type.
    nested_columns: set[str] = field(default_factory=set)
    has_typed_values: bool = False
    has_semicolons: bool = False

    @abstractmethod
    def build_scan(self, *, full_scan: bool) -> str: ...

    def build_kind_test(self) -> str:
        """Return a condition on the scan that is faster than `row_kind`, and holds if it is not NULL."""
        return "FALSE"

    def find_file(self, condition: str) -> str:
        query = f"SELECT file FROM ({self.build_scan(full_scan=True)}) WHERE {condition} LIMIT 1"
        return str(self.fetch_rows(query, self.parameters)[0][0])

    def locate_row(self, condition: str) -> str:
        """Return the location of the first row that meets `condition`, for a message."""
        return f"in '{self.find_file(condition)}'"

    def resolve_filter_columns(self, names: Iterable[str]) -> None:
        """Replace a condition's `t.region` or `meta.region` with the part that is one of `names`."""
        known = {*map(normalize_name, names), *list_path_columns(self.files[0])}
        columns: dict[str, tuple[str, tuple[str, FieldRole]]] = {}
        for name, (option, role) in self.columns.items():
            parts = [name, *name.split(".")] if role is FieldRole.FILTER else []
            part = next((part for part in parts if normalize_name(part) in known), name)
            columns.setdefault(part.lower(), (part, (option, role)))
        self.columns = dict(columns.values())

    def handle_parser_error(self, error: Exception) -> None:
        """Raise, unless the next scan can read the file in another way."""
        raise error

    @staticmethod
    def fetch_rows(query: str, parameters: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        with open_memory_cursor() as connection:
            return run_interruptibly(
                connection, lambda: connection.execute(query, parameters).fetchall()
            )

    def bind_paths(self, paths: Iterable[str]) -> str:
        """DuckDB expands globs, so the paths are escaped."""
        return self.bind_value([glob.escape(path) for path in paths])

    def bind_value(self, value: object) -> str:
        self.parameters[name := f"{self.source_name}_{len(self.parameters) + 1}"] = value
        return f"${name}"

    def select_columns(
        self, path: str, names: Sequence[str], read_column: Callable[[str], tuple[str, str] | None]
    ) -> str:
        """Return the select list for a file with these column names. Its own columns come first.

        `read_column` returns SQL for a column's text and whether it is typed, or None.
        """
        path_columns, values = list_path_columns(path), []
        for index, (column, (option, _)) in enumerate(self.columns.items()):
            text, is_typed = read_column(column) or (
                path_columns.get(normalize_name(column)),
                "FALSE",
            )
            if text is None:
                # In a file without a header, `names` are the values of a row.
                advice = mark_row_values(
                    describe_names(column, [*names, *list_partition_keys(path)])
                )
                message = f"'{path}' has no column '{column}' for `{option}`. {advice}"
                raise ColumnError(message, column=column, option=option)
            values.append(f"{text} AS c{index}, {is_typed} AS typed{index}")
        return ", ".join(values)
