"""`sqlmetrics run`."""

from pathlib import Path
from typing import Any

import click

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.spark.connections import start_spark
from sqlmetrics.cli.options import DB, SPARK, STORE, build_click_options, get_explicit_db
from sqlmetrics.cli.printing import format_option_names, write_stderr, write_stdout
from sqlmetrics.destinations.atomic import check_output_path, write_text_file
from sqlmetrics.errors import Error
from sqlmetrics.jobs.options import JOB_FILE, RUN_OPTIONS
from sqlmetrics.stored_format import REFRESH_STEP
lazy from sqlmetrics.jobs import runner
lazy from sqlmetrics.jobs.formats import FORMATTERS
lazy from sqlmetrics.jobs.log import LogEntry, Run

_FORMATS_BY_EXTENSION = {
    ".txt": "text",
    ".json": "json",
    ".jsonl": "jsonl",
    ".xml": "junit",
    ".prom": "prometheus",
}
# After an error a job's inputs are unknown, so no such file is ever replaced.
_DATA_EXTENSIONS = (".duckdb", ".db", ".toml", ".parquet", ".csv", ".tsv", ".xlsx", ".gz")


@click.command(
    "run",
    params=[DB, SPARK, STORE, *build_click_options(RUN_OPTIONS)],
    short_help="Refresh the history of each evaluation, and run its checks.",
)
@click.argument("file", default=JOB_FILE)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(_FORMATS_BY_EXTENSION.values())),
    help="Output format. Default: by the extension of --output, or text.",
)
@click.option(
    "--output", type=Path, metavar="FILE", help="Replace this file atomically with the outcome."
)
def run_job(
    file: str,
    db: str | None,
    spark: str | None,
    store: str | None,
    output_format: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Refresh the history of each evaluation in FILE (sqlmetrics.toml), and run its checks."""
    output_format = output_format or _FORMATS_BY_EXTENSION.get(
        output.suffix.lower() if output else "", "text"
    )
    if output:
        output = output.expanduser()
        check_output_path(output, "replace")
    try:
        warehouse = start_spark(spark) if spark else get_explicit_db(db)
        result = runner.run_job(file, warehouse, store, options, default_db=db)
    except Error as error:
        # A program that reads the output must learn of this too.
        if output or output_format != "text":
            entry = LogEntry("", REFRESH_STEP, {}).with_error(error)
            failure = Run(
                entries=[entry], inputs=Inputs.from_files(filter(None, (file, db, store)))
            )
            _write_outcome(failure, output_format, output)
        raise
    if output:
        write_stdout(FORMATTERS["text"](result))
    _write_outcome(result, output_format, output)
    for warning in result.list_warnings():
        write_stderr(f"Warning: {format_option_names(warning)}")
    result.check()


def _write_outcome(result: Run, output_format: str, output: Path | None) -> None:
    text = FORMATTERS[output_format](result)
    if output is None:
        write_stdout(text)
    elif output.exists() and (
        result.inputs.contains_file(output) or output.suffix.lower() in _DATA_EXTENSIONS
    ):
        raise Error(
            f"'{output}' is a data file or an input of this job. Set `output` to another file."
        )
    else:
        write_text_file(output, text, "replace", opt.LOCK_TIMEOUT.default)
