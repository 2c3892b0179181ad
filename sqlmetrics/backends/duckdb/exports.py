"""A fetched result in pandas, Polars, PyArrow or Parquet, each in its nearest exact types."""

import glob
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
from arro3.core import Table
lazy import pandas

from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.backends.duckdb.results import (
    cast_columns,
    get_tagged_types,
    require_lossless_cast,
    require_same_columns,
    scan_table,
    select_values,
)

_LARGE_INTEGER_TYPES = ("HUGEINT", "UHUGEINT", "BIGNUM")


def _list_values(table: Table, index: int) -> list[Any]:
    return [value for (value,) in select_values(table.select([index]))]


def _list_integers(table: Table, index: int) -> list[int | None]:
    return [None if text is None else int(text) for text in table.column(index).to_pylist()]


def _fits_decimal(table: Table, index: int) -> bool:
    return all(abs(value or 0) < 10**38 for value in _list_integers(table, index))


def to_pandas(table: Table) -> pandas.DataFrame:
    """A column for which NumPy has no exact type holds Python objects."""
    objects = {
        index: (_list_integers if name in _LARGE_INTEGER_TYPES else _list_values)(table, index)
        for index, name in get_tagged_types(table).items()
        if not name.startswith("ENUM")
    }
    with open_memory_cursor() as connection:
        rows = scan_table(connection, table)
        for index, column_type in enumerate(rows.types):
            values = _list_values(table, index) if column_type.id == "decimal" else []
            if any(value and value != Decimal(repr(float(value))) for value in values):
                objects[index] = values
        frame: pandas.DataFrame = cast_columns(rows, dict.fromkeys(objects, "VARCHAR")).df()
    for index, values in objects.items():
        frame[frame.columns[index]] = pandas.Series(values, dtype=object)
    return frame


def to_polars(table: Table, polars: Any) -> Any:
    """Polars has no UUID type, so a UUID is text."""
    frame = polars.DataFrame(table)
    for index, type_name in get_tagged_types(table).items():
        dtype = {"HUGEINT": polars.Int128, "UHUGEINT": polars.UInt128}.get(type_name, polars.String)
        if type_name.startswith("ENUM"):
            ((_, categories),) = duckdb.sqltype(type_name).children
            dtype = polars.Enum(categories)
        frame.replace_column(index, frame.to_series(index).cast(polars.String).cast(dtype))
    return frame


def to_pyarrow(table: Table, pyarrow: Any) -> Any:
    result = pyarrow.table(table)
    for index, type_name in get_tagged_types(table).items():
        column = result.column(index)
        if type_name == "UUID":
            column = pyarrow.array(_list_values(table, index), pyarrow.uuid())
        elif type_name in _LARGE_INTEGER_TYPES and _fits_decimal(table, index):
            column = column.cast(pyarrow.decimal128(38))
        elif type_name in ("HUGEINT", "UHUGEINT"):
            column = column.cast(pyarrow.decimal256(39))
        result = result.set_column(index, result.column_names[index], column)
    return result


def write_parquet(table: Table, path: Path, existing_path: Path | None) -> None:
    """Write `table` to `path`, preceded by the rows of the Parquet file `existing_path` if it is set."""
    with open_memory_cursor() as connection:
        # DuckDB would write a 128-bit integer as a DOUBLE.
        integer_types = {
            index: "DECIMAL(38, 0)" if _fits_decimal(table, index) else "VARCHAR"
            for index, type_name in get_tagged_types(table).items()
            if type_name in _LARGE_INTEGER_TYPES
        }
        rows = cast_columns(scan_table(connection, table), integer_types)
        if existing_path:
            existing_rows = connection.read_parquet(
                glob.escape(str(existing_path)), hive_partitioning=False
            )
            require_same_columns(str(existing_path), existing_rows.columns, table.column_names)
            combined_rows = existing_rows.union(rows)
            types = {
                name.lower(): str(column_type)
                for name, column_type in zip(
                    combined_rows.columns, combined_rows.types, strict=True
                )
            }
            for relation in (existing_rows, rows):
                require_lossless_cast(relation, types, str(existing_path))
            rows = combined_rows
        rows.write_parquet(str(path))
