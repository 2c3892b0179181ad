"""`sqlmetrics report`."""

from contextlib import nullcontext
from typing import Any

import click

from sqlmetrics.cli.options import (
    CONFIG,
    DB,
    LABELS_QUERY,
    QUERY,
    STORE,
    build_click_options,
    get_explicit_db,
    resolve_labels,
)
from sqlmetrics.cli.printing import write_stderr
from sqlmetrics.cli.query import resolve_source
from sqlmetrics.reports.options import REPORT_OPTIONS
from sqlmetrics.reports.render import write_report


@click.command(
    "report",
    params=[DB, QUERY, LABELS_QUERY, *build_click_options(REPORT_OPTIONS), STORE, CONFIG],
    short_help="Write an HTML report on a source or on an evaluation's history.",
)
@click.argument("source", required=False)
@click.option(
    "--output", metavar="FILE", default="report.html", help="Output file. Default: report.html."
)
@click.option(
    "--mode",
    type=click.Choice(["create", "replace"]),
    default="create",
    help="Write mode. Default: create, which fails if the file exists.",
)
def generate_report(
    source: str | None, query: str | None, db: str | None, output: str, mode: str, **arguments: Any
) -> None:
    """Write a self-contained HTML report on SOURCE (requires --task) or on an --evaluation."""
    # click passes False for an omitted flag, and [] for an omitted list.
    arguments = {
        name: value for name, value in arguments.items() if value is not False and value != []
    }
    resolve_labels(arguments)
    has_source = source is not None or query is not None
    with resolve_source(source, query) if has_source else nullcontext() as resolved_source:
        path = write_report(resolved_source, get_explicit_db(db), output, mode, arguments, db)
        write_stderr(f"Wrote {path}.")
