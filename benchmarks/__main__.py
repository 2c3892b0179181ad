"""The entry point of `make bench`. `make bench ARGS=--quick` runs a subset in about two minutes."""

import os
import tempfile
from importlib import import_module
from pathlib import Path

import click
import duckdb

from benchmarks import harness
from benchmarks.data import create_predictions

QUICK_SUITES = ("default_metrics", "small_inputs", "macros")
SUITES = (
    *QUICK_SUITES,
    "scores",
    "csv_file",
    "uncertainty",
    "clusters",
    "groups",
    "changes",
    "report",
    "jobs",
    "large_inputs",
    "spark",
)
_MATRIX_SUITE = "matrix"


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice((*SUITES, _MATRIX_SUITE)))
@click.option("--rows", default=10_000_000, show_default=True)
@click.option(
    "--cases",
    default="",
    help=f"Regex that selects the cases of the {_MATRIX_SUITE} suite, such as 'auc, CSV'.",
)
@click.option(
    "--quick", is_flag=True, help="Run a subset of the suites and cases, on a fifth of --rows."
)
def main(suites, rows, cases, quick):
    if quick:
        suites, rows, harness.TIME_BUDGET_SECONDS = (
            suites or (*QUICK_SUITES, _MATRIX_SUITE),
            rows // 5,
            0.2,
        )
        cases = cases or f", {rows // 2:,} rows|Parquet"
    harness.CASE_PATTERN = cases
    print(f"DuckDB {duckdb.__version__}, {os.cpu_count()} cores, {rows:,} rows\n")
    harness.print_header()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "warehouse.duckdb")
        with duckdb.connect(path) as connection:
            create_predictions(connection, rows)
        with duckdb.connect(path) as connection:
            connection.execute("SET enable_progress_bar = false")
            for suite in suites or (*SUITES, _MATRIX_SUITE):
                import_module(f"benchmarks.{suite}").run_suite(connection, Path(directory))


main()
