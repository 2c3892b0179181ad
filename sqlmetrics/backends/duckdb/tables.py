"""Writing a result to a table, atomically and without changing a value."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from arro3.core import Table

from sqlmetrics.backends.duckdb.connections import (
    Connection,
    Database,
    open_connection,
    run_in_transaction,
)
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.lineage import Inputs, TableIdentity, list_databases
from sqlmetrics.backends.duckdb.results import (
    RESULT_VIEW,
    register_result_view,
    require_lossless_cast,
)
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import parse_table_name, quote_identifier, quote_string
from sqlmetrics.options.base import OptionValues

# Threads that write through cursors of one database would conflict in creating a table.
_WRITE_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Column:
    type: str
    is_required: bool


def _find_columns(connection: Connection, path: tuple[str, ...]) -> dict[str, _Column]:
    """Return the columns of a table or view by lower-case name; none if it does not exist."""
    query = """SELECT column_name, data_type, NOT is_nullable AND column_default IS NULL
        FROM duckdb_columns()
        WHERE [lower(database_name), lower(schema_name), lower(table_name)] = [lower(?), lower(?), lower(?)]"""
    rows = connection.sql(query, params=path).fetchall()
    return {
        name.lower(): _Column(column_type, is_required) for name, column_type, is_required in rows
    }


def _list_search_path(connection: Connection) -> list[tuple[str, str]]:
    """Return the database and name of each schema on the search path, in lookup order."""
    return connection.sql(
        """SELECT database_name, schema_name FROM duckdb_schemas()
        WHERE in_search_path(database_name, schema_name) AND database_name <> 'system'
        ORDER BY database_name = 'temp' DESC, list_position(current_schemas(true), schema_name) ASC,
            database_name = current_database() DESC"""
    ).fetchall()


def _resolve_qualifier(connection: Connection, qualifier: str) -> tuple[str, str]:
    """Return the database and schema that the first part of a two-part name refers to."""
    # PostgreSQL's default schema is public.
    candidates = connection.sql(
        """SELECT database_name, schema_name FROM duckdb_schemas()
        WHERE CASE WHEN lower(database_name) = lower($1) AND schema_name IN ('main', 'public') THEN TRUE
            WHEN lower(schema_name) <> lower($1) THEN FALSE
            WHEN database_name = current_database() THEN TRUE
            ELSE schema_name <> 'main' AND in_search_path(database_name, schema_name) END""",
        params=[qualifier],
    ).fetchall()
    if not candidates:
        raise Error(
            f"There is no schema or database '{qualifier}'. Create it, or correct the name."
        )
    if len(candidates) > 1:
        names = " or ".join(sorted(map(".".join, candidates)))
        raise Error(f"'{qualifier}' is ambiguous in the table's name. Write {names} instead.")
    return candidates[0]


def _qualify_name(connection: Connection, name: str, mode: str) -> tuple[str, ...]:
    """Return the database, schema and table. The checks and the write all use this one name."""
    *qualifiers, table = parse_table_name(name)
    if len(qualifiers) == 2:
        return (*qualifiers, table)
    if qualifiers:
        return (*_resolve_qualifier(connection, qualifiers[0]), table)
    # As in SQL, only an INSERT looks for an unqualified name along the search path.
    for schema in _list_search_path(connection) if mode == "append" else ():
        if _find_columns(connection, (*schema, table)):
            return (*schema, table)
    if _find_columns(connection, ("temp", "main", table)):
        raise Error(
            f"A temporary table or view '{name}' exists, and would hide the result. Drop it, or "
            "qualify the name with its database and schema."
        )
    (default_schema,) = connection.sql("SELECT current_database(), current_schema()").fetchall()
    return (*default_schema, table)


def _merge_enum_types(connection: Connection, columns: Mapping[str, _Column]) -> dict[str, str]:
    """Return a wider type for each ENUM column that lacks a value of the result's ENUM column.

    Otherwise a table that one result created would reject a later result with a new category.
    """
    rows, merged_types = connection.table(RESULT_VIEW), {}
    for name, column_type in zip(map(str.lower, rows.columns), rows.types, strict=True):
        if column_type.id == "enum" and name in columns and columns[name].type.startswith("ENUM"):
            ((stored_values, values),) = rows.aggregate(
                f"enum_range(NULL::{columns[name].type}), list(CAST({quote_identifier(name)} AS VARCHAR))"
            ).fetchall()
            if new_values := sorted(set(values or ()) - {None, *stored_values}):
                literals = map(quote_string, [*stored_values, *new_values])
                merged_types[name] = f"ENUM({', '.join(literals)})"
    return merged_types


def _prepare_append(
    connection: Connection, name: str, path: tuple[str, ...], columns: Mapping[str, _Column]
) -> None:
    result_columns = [column.lower() for column in connection.table(RESULT_VIEW).columns]
    if extra_columns := [column for column in result_columns if column not in columns]:
        raise Error(
            f"Cannot append to '{name}': it lacks the result's columns {', '.join(extra_columns)}. Add "
            "them, write to another table, or set `mode` to replace."
        )
    required = (column for column, properties in columns.items() if properties.is_required)
    if missing_columns := [column for column in required if column not in result_columns]:
        raise Error(
            f"Cannot append to '{name}': the result lacks its NOT NULL columns "
            f"{', '.join(missing_columns)}. Give each a DEFAULT, or write to another table."
        )
    column_types = {column: properties.type for column, properties in columns.items()}
    enum_types = _merge_enum_types(connection, columns)
    require_lossless_cast(connection.table(RESULT_VIEW), column_types | enum_types, name)
    for column, enum_type in enum_types.items():
        connection.sql(
            f"ALTER TABLE {quote_identifier(*path)} ALTER {quote_identifier(column)} TYPE {enum_type}"
        )


def write_table(
    table: Table, name: str, mode: str, db: Database, settings: OptionValues, inputs: Inputs
) -> None:
    """Write in one transaction, unless the table `name` is among `inputs`."""
    with (
        open_connection(db, settings, write=True) as connection,
        _WRITE_LOCK,
        translate_errors(f"write to '{name}'"),
        register_result_view(table, connection),
        run_in_transaction(connection),
    ):
        path = database_name, schema, table_name = _qualify_name(connection, name, mode)
        if columns := _find_columns(connection, path):
            databases = list_databases(lambda query: connection.sql(query).fetchall())
            database = databases[database_name.lower()]
            if inputs.contains_table(TableIdentity(database, schema, table_name)):
                raise Error(
                    f"'{name}' is an input of this query. Write the result to another table."
                )
            if mode == "create":
                raise Error(f"The table '{name}' exists. Set `mode` to replace or append.")
            if inputs.has_unlisted_tables:
                raise Error(
                    f"'{name}' may be an input of this query: with lock_configuration set, DuckDB "
                    "cannot list the tables that it reads. Write the result to a new table."
                )
        if columns and mode == "append":
            _prepare_append(connection, name, path, columns)
            statement = f"INSERT INTO {quote_identifier(*path)} BY NAME"
        else:
            statement = (
                f"CREATE {'OR REPLACE ' if columns else ''}TABLE {quote_identifier(*path)} AS"
            )
        connection.sql(f"{statement} SELECT * FROM {RESULT_VIEW}")
