"""Writing a result to a file in one of the output formats."""

import json
from pathlib import Path

from arro3.core import DataType, Table

from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.exports import write_parquet
from sqlmetrics.backends.duckdb.results import require_same_columns, select_values
from sqlmetrics.destinations.atomic import write_atomically
from sqlmetrics.errors import Error
from sqlmetrics.output.text import DELIMITERS, FORMATS, format_delimited

FORMAT_BY_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".md": "markdown",
    ".parquet": "parquet",
}


def resolve_format(path: Path, requested_format: str | None, mode: str) -> str:
    """Return `requested_format`, or else the format for the extension of `path`."""
    output_format = requested_format or FORMAT_BY_EXTENSION.get(path.suffix.lower())
    if output_format is None:
        raise Error(
            f"Cannot infer an output format from the extension of '{path}'. Use one of "
            f"{', '.join(FORMAT_BY_EXTENSION)}, or set `format`."
        )
    if output_format not in (*FORMATS, "parquet", "table"):
        raise Error(f"`format` must be {', '.join(FORMATS)} or parquet, got {output_format!r}.")
    if mode == "append" and output_format in ("json", "markdown", "table"):
        raise Error(
            f"Cannot append to {output_format} output. Use .csv, .tsv, .jsonl, .parquet or a database table."
        )
    return output_format


@translate_errors("format the result")
def format_table(table: Table, output_format: str) -> str:
    if output_format not in DELIMITERS:
        return FORMATS[output_format](table.column_names, select_values(table))
    # DuckDB formats a number exactly as Python does, and ten times faster.
    numeric_types = (DataType.float64(), DataType.int64())
    numeric_indexes = {
        index for index, data_type in enumerate(table.schema.types) if data_type in numeric_types
    }
    expressions = (
        f"CAST(#{index + 1} AS VARCHAR)" if index in numeric_indexes else f"#{index + 1}"
        for index in range(table.num_columns)
    )
    rows = select_values(table, ", ".join(expressions))
    return format_delimited(table.column_names, rows, DELIMITERS[output_format], numeric_indexes)


def _build_appended_text(path: Path, text: str, output_format: str, columns: list[str]) -> str:
    """Return the contents of `path` followed by the rows in `text`. Their columns must match."""
    existing_text = path.read_bytes().decode()
    if not existing_text.strip():
        return text
    first_line = existing_text.removeprefix("\ufeff").splitlines()[0]
    if output_format in DELIMITERS:
        header = FORMATS[output_format](columns, [])
        if first_line != header.splitlines()[0]:
            require_same_columns(str(path), [first_line], columns)
        text = text.removeprefix(header)
    else:
        try:
            require_same_columns(str(path), list(json.loads(first_line)), columns)
        except ValueError, TypeError:
            raise Error(f"Cannot append to '{path}': it is not JSON Lines.") from None
    return existing_text + ("" if existing_text.endswith("\n") else "\n") + text


def write_file(
    table: Table, path: Path, output_format: str, mode: str, lock_timeout: float
) -> None:
    if output_format == "table":
        raise Error(f"`format` must be {', '.join(FORMATS)} or parquet, got 'table'.")
    with write_atomically(path, mode, lock_timeout) as temporary_path:
        is_append = mode == "append" and path.exists()
        if output_format == "parquet":
            write_parquet(table, temporary_path, existing_path=path if is_append else None)
            return
        text = format_table(table, output_format)
        if is_append:
            text = _build_appended_text(path, text, output_format, table.column_names)
        temporary_path.write_text(text, encoding="utf-8", newline="")
