"""A fetched result, held as an Arrow table that needs no connection."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import duckdb
from arro3.core import DataType, Field, Table
from duckdb.sqltypes import DuckDBPyType

from sqlmetrics.backends.duckdb.connections import Connection, open_memory_cursor
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.queries.statements import STATISTICS_TABLE

Row = tuple[Any, ...]
RESULT_VIEW = "sqlmetrics_result"
# The key of a field's metadata that holds its DuckDB type.
_TYPE_TAG = "sqlmetrics:type"
# DuckDB's export to Arrow would change the type or the value of these, so they are fetched as text.
_TEXT_ENCODED_TYPES = {"uuid", "hugeint", "uhugeint", "bignum", "bit", "time with time zone"}


def _needs_type_tag(column_type: DuckDBPyType) -> bool:
    # An empty ENUM has no name in SQL.
    return column_type.id in _TEXT_ENCODED_TYPES or (
        column_type.id == "enum" and str(column_type) != "ENUM()"
    )


def fetch_relation(rows: duckdb.DuckDBPyRelation) -> Table:
    """Return `rows` as a table from which `scan_table` restores each column's type and digits."""
    types = rows.types
    text_types = {
        index: "VARCHAR" for index, type_ in enumerate(types) if type_.id in _TEXT_ENCODED_TYPES
    }
    table = Table.from_arrow(cast_columns(rows, text_types))
    for index, column_type in enumerate(types):
        if _needs_type_tag(column_type):
            field = table.field(index).with_metadata({_TYPE_TAG: str(column_type)})
            table = table.set_column(index, field, table.column(index))
        elif column_type.id == "boolean":  # With arrow_lossless_conversion, it arrives as a byte.
            field = Field(table.field(index).name, DataType.bool())
            table = table.set_column(index, field, table.column(index).cast(field))
    return table


def get_tagged_types(table: Table) -> dict[int, str]:
    """Return the DuckDB type of each column whose Arrow type does not convey it, by index."""
    tags = (
        table.field(index).metadata.get(_TYPE_TAG.encode()) for index in range(table.num_columns)
    )
    return {index: tag.decode() for index, tag in enumerate(tags) if tag}


def cast_columns(
    rows: duckdb.DuckDBPyRelation, types: Mapping[int, str]
) -> duckdb.DuckDBPyRelation:
    """Cast the column at each index in `types` to its type."""
    if not types:
        return rows
    names = {index: quote_identifier(rows.columns[index]) for index in types}
    casts = (f"CAST({name} AS {types[index]}) AS {name}" for index, name in names.items())
    return rows.project(f"* REPLACE ({', '.join(casts)})")


def scan_table(connection: Connection, table: Table) -> duckdb.DuckDBPyRelation:
    return cast_columns(connection.from_arrow(table), get_tagged_types(table))


def register_table(connection: Connection, name: str, table: Any) -> None:
    """Register any frame as the view `name`. One from `fetch_relation` gets its types back."""
    has_tags = isinstance(table, Table) and get_tagged_types(table)
    connection.register(name, scan_table(connection, table) if has_tags else table)


@contextmanager
def register_result_view(table: Table, connection: Connection) -> Iterator[Connection]:
    register_table(connection, RESULT_VIEW, table)
    try:
        yield connection
    finally:
        with suppress(duckdb.Error):  # In an aborted transaction, the rollback removes it.
            connection.unregister(RESULT_VIEW)


def select_values(table: Table, columns: str = "*") -> list[Row]:
    """Evaluate the select list `columns` over `table`, and return the rows as Python values."""
    with open_memory_cursor() as connection, register_result_view(table, connection):
        connection.execute("SET TimeZone = 'UTC'")
        return connection.execute(f"SELECT {columns} FROM {RESULT_VIEW}").fetchall()


@lru_cache(maxsize=64)
def evaluate_error_query(query: str, type_name: str, statistics_json: str) -> str | None:
    """Return the message of a query's validation. It is cached, since it takes as long as a small query."""
    statistics = f"SELECT UNNEST(CAST(CAST($1 AS JSON) AS {type_name}))"
    with open_memory_cursor() as connection:
        rows = connection.execute(
            f"WITH {STATISTICS_TABLE} AS ({statistics}) {query}", [statistics_json]
        ).fetchall()
    message: str | None = rows[0][0]
    return message


def query_tables(query: str, **tables: Table) -> Table:
    """Run `query` with each of `tables` registered under its keyword."""
    with open_memory_cursor() as connection, translate_errors("combine the results"):
        for name, table in tables.items():
            register_table(connection, name, table)
        return fetch_table(connection, query)


def build_key_condition(left: str, right: str, keys: Iterable[str]) -> str:
    """Return a join condition on `keys` under which NULL matches NULL."""
    conditions = (
        f"{left}.{key} IS NOT DISTINCT FROM {right}.{key}" for key in map(quote_identifier, keys)
    )
    return " AND ".join(conditions) or "TRUE"


def fetch_table(connection: Connection, query: str) -> Table:
    return fetch_relation(connection.sql(query))


@translate_errors("convert the result")
def to_records(table: Table) -> list[dict[str, Any]]:
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in select_values(table)]


def has_same_values(table: Table, wider_table: Table) -> bool:
    """Return whether `wider_table` has the values of `table`, apart from rounding errors."""

    def is_same_value(first: object, second: object) -> bool:
        if isinstance(first, float) and isinstance(second, float):
            return math.isclose(first, second, abs_tol=1e-9) or repr(first) == repr(second)
        return first == second

    first_values, second_values = (
        chain.from_iterable(select_values(rows))
        for rows in (table, wider_table.select(table.column_names))
    )
    return table.num_rows == wider_table.num_rows and all(
        map(is_same_value, first_values, second_values, strict=True)
    )


def has_table(connection: Connection, qualified_name: str) -> bool:
    try:
        connection.sql(f"SELECT * FROM {qualified_name} LIMIT 0")
    except duckdb.CatalogException, duckdb.InvalidInputException:
        return False
    return True


def require_same_columns(destination: str, existing_columns: list[str], columns: list[str]) -> None:
    if [name.lower() for name in existing_columns] != [name.lower() for name in columns]:
        raise Error(
            f"Cannot append to '{destination}': it has the columns {', '.join(existing_columns)}, "
            f"and the result has {', '.join(columns)}. Use another destination, or set `mode` to "
            "replace."
        )


def require_lossless_cast(
    rows: duckdb.DuckDBPyRelation, target_types: Mapping[str, str], destination: str
) -> None:
    """Raise unless each value survives a cast to its column's type in `target_types` and back.

    INSERT and UNION would round a number or drop a time of day without an error.
    """
    for name, source_type in zip(rows.columns, map(str, rows.types), strict=True):
        column, target_type = quote_identifier(name), target_types[name.lower()]
        if target_type == source_type:
            continue
        round_trip = f"TRY_CAST(TRY_CAST({column} AS {target_type}) AS {source_type})"
        changes_zone = ("WITH TIME ZONE" in source_type) != ("WITH TIME ZONE" in target_type)
        if changes_zone and "VARCHAR" not in (source_type, target_type):
            round_trip = "NULL"  # The stored value would depend on the session's time zone.
        changed_rows = rows.filter(f"{round_trip} IS DISTINCT FROM {column}")
        for (value,) in changed_rows.select(f"CAST({column} AS VARCHAR)").limit(1).fetchall():
            raise Error(
                f"Cannot append to '{destination}': its column {name} is {target_type}, which cannot "
                f"hold the {source_type} value {value} exactly. Change the column's type, use "
                "another destination, or set `mode` to replace."
            )
