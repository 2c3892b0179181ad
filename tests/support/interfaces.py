"""Run a query through the Python API, the CLI or a SQL macro.

Each `run_via_*` function returns an Arrow table or raises `sm.Error`.
"""

import csv
import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet
from click.testing import CliRunner

import sqlmetrics as sm
from sqlmetrics.cli.main import cli
from sqlmetrics.queries.catalog import get_query

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
COMPATIBLE_WITH_1_5 = {"storage_compatibility_version": "v1.5.0"}


def fetch_arrow(connection, query):
    """Avoid `connection.sql`, which binds twice and so doubles a macro's time on small tables."""
    return connection.execute(query).to_arrow_table()


def create_table(connection, table_name, columns):
    """Create or replace a table from a SELECT statement or a dict of column values.

    A key of the form `name::TYPE` casts the column to that type.
    """
    if isinstance(columns, str):
        connection.execute(f"CREATE OR REPLACE TABLE {table_name} AS {columns}")
        return
    arrow_table = pa.table({f"c{index}": column for index, column in enumerate(columns.values())})
    projections = []
    for index, column in enumerate(columns):
        column_name, cast_operator, sql_type = column.partition("::")
        escaped_name = column_name.replace('"', '""')
        projections.append(f'c{index}{cast_operator}{sql_type} AS "{escaped_name}"')
    connection.register("new_rows", arrow_table)
    connection.execute(
        f"CREATE OR REPLACE TABLE {table_name} AS SELECT {', '.join(projections)} FROM new_rows"
    )
    connection.unregister("new_rows")


@dataclass
class Warehouse:
    path: Path

    def create_table(self, name, columns):
        with duckdb.connect(self.path, config=COMPATIBLE_WITH_1_5) as connection:
            create_table(connection, name, columns)

    def fetch_arrow(self, query):
        with duckdb.connect(self.path, read_only=True) as connection:
            return fetch_arrow(connection, query)


def run_cli(*arguments, **options):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **options)


def format_flags(arguments):
    flags = []
    for name, value in arguments.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, list):
            csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(value)
            value = line.getvalue().removesuffix("\r\n")
        elif isinstance(value, dict):
            value = ",".join(f"{label}={column}" for label, column in value.items())
        flags.append(flag if value is True and name == "totals" else f"{flag}={value}")
    return flags


def format_literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, dict):
        entries = (f"{format_literal(key)}: {format_literal(item)}" for key, item in value.items())
        return "MAP {" + ", ".join(entries) + "}"
    if isinstance(value, float):
        return f"'{value}'::DOUBLE"
    return str(value) if isinstance(value, int) else "'" + str(value).replace("'", "''") + "'"


def format_macro_call(query_name, source, arguments):
    named_arguments = (f"{name} := {format_literal(value)}" for name, value in arguments.items())
    argument_list = ", ".join([format_literal(source), *named_arguments])
    return f"FROM {get_query(query_name).macro_name}({argument_list})"


def run_via_python(warehouse, query_name, source, arguments):
    return getattr(sm, query_name)(source, db=warehouse.path, **arguments).arrow()


def run_via_cli(warehouse, query_name, source, arguments):
    output_path = warehouse.path.with_name("result.parquet")
    output_flags = ["--db", warehouse.path, "--output", output_path, "--mode", "replace"]
    command = query_name.replace("_", "-")
    cli_result = run_cli(command, source, *output_flags, *format_flags(arguments))
    if cli_result.exit_code:
        assert (cli_result.exit_code, cli_result.stdout) == (2, "")
        raise sm.Error(cli_result.stderr.removeprefix("Error: ").strip())
    return pyarrow.parquet.read_table(output_path)


def convert_sql_error(message):
    return sm.Error(message.split("Error: ", 1)[-1].split("\n\nLINE")[0])


@cache
def get_macro_connection():
    """Return a shared connection with temporary macros.

    A database file that stores them takes 3 times as long to open and 10 times as long to write.
    """
    sm.install(connection := duckdb.connect(), temporary=True)
    return connection


def run_via_sql(warehouse, query_name, source, arguments):
    connection = get_macro_connection()
    connection.execute(f"ATTACH '{warehouse.path}' AS warehouse (READ_ONLY); USE warehouse")
    try:
        return fetch_arrow(connection, format_macro_call(query_name, source, arguments))
    except (duckdb.Error, OSError) as error:
        raise convert_sql_error(str(error)) from error
    finally:
        connection.execute("USE memory; DETACH warehouse")


INTERFACES = {"python": run_via_python, "cli": run_via_cli, "sql": run_via_sql}
