"""Run SQL in the DuckDB 1.5 shell, which `make test-duckdb-1.5` installs."""

import subprocess
import tempfile
from pathlib import Path

import pyarrow.parquet

from tests.support.interfaces import convert_sql_error, format_macro_call

PROJECT_ROOT = Path(__file__).parents[2]


def run_shell_1_5(database, script, *options):
    """Return the script's output as CSV, or raise sm.Error."""
    command = [PROJECT_ROOT / ".venv/duckdb-1.5/bin/duckdb", "-bail", "-csv", *options, database]
    process = subprocess.run(
        command, input=script, capture_output=True, text=True, cwd=PROJECT_ROOT
    )
    if process.returncode:
        raise convert_sql_error(process.stderr)
    return process.stdout


def fetch_on_1_5(database, query, setup_sql=""):
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "result.parquet")
        run_shell_1_5(database, f"{setup_sql}\nCOPY ({query}) TO '{output_path}';", "-readonly")
        return pyarrow.parquet.read_table(output_path)


def run_macro_on_1_5(macro_database_path, warehouse, query_name, source, arguments):
    query = format_macro_call(query_name, source, arguments).replace("FROM ", "FROM tools.", 1)
    return fetch_on_1_5(
        warehouse.path, query, f"ATTACH '{macro_database_path}' AS tools (READ_ONLY);"
    )
