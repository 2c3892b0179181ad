"""`sqlmetrics history`."""

from typing import Any

import click

from sqlmetrics import options as opt
from sqlmetrics.cli.options import CONFIG, DB, STORE, build_click_options, get_explicit_db
from sqlmetrics.cli.query import OUTPUT_OPTIONS, OutputArguments, execute_request
from sqlmetrics.history_store.options import HISTORY_OPTIONS
from sqlmetrics.jobs.history import open_history_request


@click.command(
    "history",
    params=[
        DB,
        STORE,
        CONFIG,
        *build_click_options(HISTORY_OPTIONS),
        *OUTPUT_OPTIONS,
        *build_click_options(opt.ENGINE_SETTINGS),
    ],
    short_help="Aggregate an evaluation's stored metrics by period and group.",
)
@click.argument("evaluation", default="")
def print_history(
    evaluation: str, db: str | None, store: str | None, config: str | None, **options: Any
) -> None:
    """Aggregate the stored metrics of EVALUATION by its own or coarser periods and groups."""
    output_arguments = OutputArguments.pop_from_arguments(options)
    arguments = options | {opt.BY.name: options[opt.BY.name] or None}
    with open_history_request(
        evaluation, get_explicit_db(db), store, config, arguments, db
    ) as request:
        pass  # `into` cannot write while the store is open for reading.
    execute_request(request, output_arguments)
