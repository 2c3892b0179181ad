"""Write files in the working directory, and query them through each interface."""

import gzip
import tempfile
from pathlib import Path

import duckdb
import pyarrow.parquet

import sqlmetrics as sm
from tests.support.interfaces import (
    convert_sql_error,
    fetch_arrow,
    format_flags,
    format_macro_call,
    get_macro_connection,
    run_cli,
)

# More rows than Python samples to infer value formats.
LARGE_ROW_COUNT = 30_000


def write_file(text, name="rows.csv", encoding="utf-8"):
    path = Path.cwd() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        gzip.compress(text.encode()) if name.lower().endswith("gz") else text.encode(encoding)
    )
    return path


def export_query(query, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    duckdb.execute(f"COPY ({query}) TO '{name}'")
    return name


def query_via_python(query_name, source, **arguments):
    return getattr(sm, query_name)(source, **arguments).arrow().to_pylist()


def query_via_cli(query_name, source, **arguments):
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "result.parquet")
        cli_result = run_cli(query_name, source, "--output", output_path, *format_flags(arguments))
        if cli_result.exit_code:
            assert (cli_result.exit_code, cli_result.stdout) == (2, "")
            raise sm.Error(cli_result.stderr)
        return pyarrow.parquet.read_table(output_path).to_pylist()


def query_via_macro(query_name, source, **arguments):
    call = format_macro_call(query_name, str(source), arguments)
    try:
        return fetch_arrow(get_macro_connection(), call).to_pylist()
    except (duckdb.Error, OSError) as error:
        raise convert_sql_error(str(error)) from error


FILE_INTERFACES = {"python": query_via_python, "cli": query_via_cli, "sql": query_via_macro}
