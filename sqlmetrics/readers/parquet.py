"""The scan of Parquet files."""

import glob
from collections.abc import Sequence
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_identifier, quote_string
from sqlmetrics.readers.files import (
    FILE_COLUMN,
    FILENAME,
    build_partition_value,
    list_partition_keys,
)
from sqlmetrics.readers.text.scanner import ColumnRoles
from sqlmetrics.readers.text.value_formats import FieldRole


def build_type_check(files: str, names: str, amount_names: str) -> str:
    """Return a query for an error message if a common type would change the values of a named column.

    The FLOAT 0.7 is below the DOUBLE 0.7, which matters for all but an amount. Beside an
    integer or a DECIMAL, the common type would be FLOAT. The lists are SQL.
    """
    is_listed = "list_contains(regexp_split_to_array(lower(array_to_string({}, '.')), '[.[]'), column_name)".format
    kind = f"""CASE WHEN duckdb_type = 'FLOAT' AND NOT {is_listed(amount_names)} THEN 'FLOAT'
        WHEN regexp_matches(duckdb_type, '^(U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?$|FLOAT|DOUBLE|DECIMAL|BOOLEAN)')
        THEN 'number'
        WHEN regexp_full_match(duckdb_type, 'DATE|TIMESTAMP(_.*)?') THEN 'time' ELSE duckdb_type END"""
    # A list's element follows two nodes after its name.
    name = """CASE WHEN name IN ('element', 'item')
        THEN lag(name, 2) OVER (PARTITION BY file_name ORDER BY column_id ASC) ELSE name END"""
    return f"""SELECT min(message) FROM (SELECT 'Column ''' || column_name || ''' is '
    || arg_min(description, kinds || type_name) || ' and '
    || arg_max(description, kinds || type_name) || '. Read the files separately, or cast it in a view.' AS message
FROM (SELECT column_name, string_agg(DISTINCT {kind}, ',' ORDER BY {kind} ASC) AS kinds,
        min(duckdb_type) AS type_name, min(duckdb_type) || ' in ''' || file_name || '''' AS description
    FROM (SELECT file_name, duckdb_type, lower({name}) AS column_name FROM parquet_schema({files}))
    WHERE {is_listed(names)} AND NOT contains(duckdb_type, 'NULL') GROUP BY column_name, file_name)
GROUP BY column_name HAVING min(kinds) <> max(kinds) OR bool_or(type_name = 'FLOAT')
    AND NOT bool_or(type_name = 'DOUBLE') AND bool_or(NOT regexp_matches(type_name, 'FLOAT|TINY|SMALL|BOOL')))"""


def build_parquet_scan(
    files: Sequence[str], source_name: str, columns: ColumnRoles
) -> tuple[str, dict[str, Any]]:
    """Return SQL to follow FROM, and its parameters. DuckDB expands globs, so paths are escaped."""
    parameters = {source_name: [glob.escape(file) for file in files]}
    reader = f"READ_PARQUET(${source_name}, can_have_nan = TRUE, union_by_name = TRUE{{}})".format
    keys = {key.lower() for file in files for key in list_partition_keys(file)}
    names_file = any(FILENAME in name.lower().split(".") for name in columns)
    if len(files) == 1 and not (keys or names_file):
        return reader(""), parameters
    amounts = [
        n
        for n, (option, role) in columns.items()
        if role is FieldRole.NUMBER and option != opt.SCORE.name
    ]
    check = build_type_check(
        f"${source_name}", "CAST($names AS VARCHAR[])", "CAST($amounts AS VARCHAR[])"
    )
    with open_memory_cursor() as connection:

        def describe_columns(options: str) -> dict[str, str]:
            rows = connection.execute(f"DESCRIBE FROM {reader(options)}", parameters).fetchall()
            return {name.lower(): type_name for name, type_name, *_ in rows}

        ((message,),) = connection.execute(
            check, parameters | {"names": list(columns), "amounts": amounts}
        ).fetchall()
        if message:
            raise Error(message)
        stored_names = (
            describe_columns(", hive_partitioning = FALSE").keys() if keys or names_file else set()
        )
        options = ", filename = TRUE" if names_file and FILENAME not in stored_names else ""
        if keys.isdisjoint(stored_names) and not any("=NULL" in file for file in files):
            return reader(options), parameters
        # DuckDB would prefer a directory's value to the file's own column, and read NULL as text.
        partitions = [
            f"{convert_partition_value(quote_string(name), f'CAST(NULL AS {type_name})')} AS {quote_identifier(name)}"
            for name, type_name in describe_columns("").items()
            if name not in stored_names
        ]
    select_list = ["*", *partitions, *[f"{FILE_COLUMN} AS {FILENAME}"] * bool(options)]
    scan = reader(f", hive_partitioning = FALSE, filename = '{FILE_COLUMN}'")
    return f"(SELECT {', '.join(select_list)} FROM {scan})", parameters


def convert_partition_value(key: str, example: str) -> str:
    """Return SQL for a directory's value, in the type of `example`."""
    return f"cast_to_type(nullif({build_partition_value(key)}, ''), {example})"
