"""The command for each query, such as `sqlmetrics regression`, and the output of its result."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Database, get_lock_timeout
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.spark.connections import start_spark
from sqlmetrics.cli.options import (
    DB,
    LABELS_QUERY,
    QUERY,
    SPARK,
    build_click_options,
    resolve_labels,
)
from sqlmetrics.cli.printing import (
    format_command_name,
    format_option_names,
    show_progress,
    write_rendered,
    write_stderr,
    write_stdout,
)
from sqlmetrics.destinations.atomic import write_text_file
from sqlmetrics.destinations.files import format_table, resolve_format, write_file
from sqlmetrics.destinations.protection import (
    MODES,
    check_output_file,
    check_output_table,
    write_output_table,
)
from sqlmetrics.errors import CheckFailed, CheckUndecided, Error
from sqlmetrics.execution import QueryRequest, QueryResult
from sqlmetrics.output.result_view import ResultView
from sqlmetrics.output.text import FORMATS, escape_control_characters
from sqlmetrics.preprocessing.clusters import is_routine_note
from sqlmetrics.presentation import build_result_view, describe_skipped_rows
from sqlmetrics.queries.catalog import QUERY_DESCRIPTIONS
from sqlmetrics.queries.definition import QueryDefinition
from sqlmetrics.readers.sql_queries import Query
from sqlmetrics.redaction import redact_credentials
lazy from sqlmetrics.output.terminal import render_tables, render_text

_MAX_TABLE_ROWS = 5_000


@dataclass(frozen=True)
class OutputArguments:
    """The values of OUTPUT_OPTIONS. Each field has the name of its option."""

    format: str | None
    output: Path | None
    into: str | None
    mode: str | None
    check: Sequence[str]
    show_sql: bool
    inline: bool

    @classmethod
    def pop_from_arguments(cls, arguments: dict[str, Any]) -> OutputArguments:
        return cls(*(arguments.pop(field.name) for field in fields(cls)))


OUTPUT_OPTIONS = [
    click.Option(
        ["--check"],
        multiple=True,
        metavar="CONDITION",
        help="SQL condition that each result row must meet, such as 'recall >= 0.55'. Repeatable.",
    ),
    click.Option(
        ["--format"],
        type=click.Choice(["table", *FORMATS], case_sensitive=False),
        help="Output format. Default: table, or inferred from the extension of --output.",
    ),
    click.Option(
        ["--output"], type=click.Path(path_type=Path), metavar="FILE", help="File to write to."
    ),
    click.Option(["--into"], metavar="TABLE", help="Table in --db to write to."),
    click.Option(
        ["--mode"],
        type=click.Choice(MODES, case_sensitive=False),
        help="Write mode. Default: create, which fails if the file or table exists.",
    ),
    click.Option(["--show-sql"], is_flag=True, help="Print the SQL without running it."),
    click.Option(
        ["--inline"], is_flag=True, help="With --show-sql: replace parameters with literals."
    ),
]


@contextmanager
def resolve_source(name: str | None, query: str | None) -> Iterator[str | Query | Path]:
    """Yield the source that the SOURCE argument or --query specifies."""
    if (name is None) == (query is None):
        raise Error("Specify exactly one source: a table, a file, - (standard input), or `query`.")
    if query is not None:
        yield Query(query)
    elif name is not None and name != "-":
        yield name
    elif sys.stdin.isatty():
        raise Error("The source - reads standard input, which is a terminal. Pipe the data in.")
    else:
        # Copy it to a file, since a query may scan its source twice and a pipe can be read once.
        with tempfile.TemporaryDirectory(prefix="sqlmetrics-") as directory:
            prefix = sys.stdin.buffer.read(4)
            extension = "parquet" if prefix == b"PAR1" else "jsonl" if prefix[:1] == b"{" else "csv"
            path = Path(directory, f"standard input.{extension}")
            with translate_errors("read standard input"), path.open("wb") as file:
                file.write(prefix)
                shutil.copyfileobj(sys.stdin.buffer, file)
            yield path


def _print_sql(request: QueryRequest, inline: bool) -> None:
    statement = request.prepare_query().write_statement(inline=inline)
    parameter_comments = "".join(
        f"-- ${name} = {escape_control_characters(repr(value))}\n"
        for name, value in statement.parameters.items()
    )
    write_stdout(f"{redact_credentials(parameter_comments)}{statement.text}\n")


def _build_table_view(result: QueryResult) -> ResultView:
    if result.table.num_rows > _MAX_TABLE_ROWS:
        raise Error(
            f"The result has {result.table.num_rows:,} rows, and the table format is limited to "
            f"{_MAX_TABLE_ROWS:,}. Set `output` to a file, set `format` to csv, or use fewer groups."
        )
    return build_result_view(result, _MAX_TABLE_ROWS)


def _write_result(result: QueryResult, arguments: OutputArguments, mode: str) -> None:
    table, request = result.table, result.request
    row_count_text = f"{table.num_rows:,} row{'' if table.num_rows == 1 else 's'}"
    if path := arguments.output:
        check_output_file(path, mode, [result])
        output_format = resolve_format(path, arguments.format, mode)
        lock_timeout = get_lock_timeout(request.settings)
        if output_format == "table":
            write_text_file(path, render_text(_build_table_view(result)) + "\n", mode, lock_timeout)
        else:
            write_file(table, path, output_format, mode, lock_timeout)
        write_stderr(f"Wrote {row_count_text} to {path}.")
    elif arguments.into:
        write_output_table(result, arguments.into, mode, request.db)
        write_stderr(f"Wrote {row_count_text} to the table {arguments.into}.")
    elif arguments.format in FORMATS:
        write_stdout(format_table(table, arguments.format))
    else:
        view = _build_table_view(result)
        write_rendered(lambda console: render_tables(view, console))


def _validate_output_arguments(arguments: OutputArguments, mode: str, db: Database) -> None:
    """Raise the errors that can be detected before the query runs, since it may be slow."""
    if arguments.into and (arguments.output or arguments.format):
        raise Error("`into` writes a table, so it cannot be combined with `output` or `format`.")
    if arguments.mode and not (arguments.into or arguments.output):
        raise Error("`mode` requires `output` or `into`.")
    if arguments.inline and not arguments.show_sql:
        raise Error("`inline` requires `show_sql`.")
    if arguments.show_sql and (arguments.into or arguments.output):
        raise Error("`show_sql` runs no query, so it cannot be combined with `output` or `into`.")
    if arguments.output:
        resolve_format(arguments.output, arguments.format, mode)
        check_output_file(arguments.output, mode)
    if arguments.into:
        check_output_table(arguments.into, mode, db)


def execute_request(request: QueryRequest, arguments: OutputArguments) -> None:
    """Run `request` and write its result. Then raise if a check failed or is undecided."""
    request = request.with_checked_columns(arguments.check)
    mode = arguments.mode or "create"
    _validate_output_arguments(arguments, mode, request.db)
    if arguments.show_sql:
        _print_sql(request, arguments.inline)
        return
    result = request.run_query(show_progress)
    # Evaluate the checks first, so that an invalid condition raises before anything is written.
    check_error = None
    try:
        result.raise_for_checks(arguments.check)
    except (CheckFailed, CheckUndecided) as error:
        check_error = error
    _write_result(result, arguments, mode)
    # A scheduler mails any output, so only a printed table states what its tests assume.
    is_printed = not (arguments.output or arguments.into or arguments.format in FORMATS)
    for note in filter(None, (describe_skipped_rows(result), *result.notes)):
        if is_printed or not is_routine_note(note):
            write_stderr(format_option_names(note))
    if check_error:
        raise check_error


def build_query_command(definition: QueryDefinition) -> click.Command:
    def run_query(
        source: str | None, query: str | None, db: str | None, spark: str | None, **arguments: Any
    ) -> None:
        output_arguments = OutputArguments.pop_from_arguments(arguments)
        resolve_labels(arguments)
        if spark and (source == "-" or output_arguments.into or output_arguments.show_sql):
            raise Error("`spark` cannot be combined with standard input, `into` or `show_sql`.")
        with resolve_source(source, query) as resolved_source:
            request = QueryRequest.from_arguments(
                definition, resolved_source, start_spark(spark) if spark else db, arguments
            )
            if source == "-":  # The query reads a copy, so its plan omits a redirected file.
                request = replace(request, known_inputs=Inputs.from_files(["/dev/stdin"]))
            execute_request(request, output_arguments)

    return click.Command(
        format_command_name(definition.name),
        callback=run_query,
        help=f"{QUERY_DESCRIPTIONS[definition.name]}\n\nSOURCE is a table or view in --db, a file or glob "
        "(Parquet, CSV, TSV, JSON Lines, .xlsx), or - for standard input. To pass several COLUMNS "
        "or NAMES, repeat the option or separate them with commas.",
        params=[
            click.Argument(["source"], required=False, type=click.Path(readable=False)),
            DB,
            SPARK,
            QUERY,
            LABELS_QUERY,
            *build_click_options(definition.options),
            *OUTPUT_OPTIONS,
            *build_click_options(opt.SETTINGS),
        ],
    )
