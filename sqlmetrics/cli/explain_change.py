"""`sqlmetrics explain-change`, which is a query's command that can also read an evaluation's history."""

from typing import Any

import click

from sqlmetrics.cli.options import CONFIG, STORE, build_click_options, get_explicit_db
from sqlmetrics.cli.query import OutputArguments, build_query_command, execute_request
from sqlmetrics.jobs.options import CHANGE_EVALUATION, reject_store_arguments
from sqlmetrics.queries.explain_change import QUERY
lazy from sqlmetrics.jobs.changes import open_change_request

_SOURCE_COMMAND = build_query_command(QUERY)


@click.command(
    _SOURCE_COMMAND.name,
    params=[*_SOURCE_COMMAND.params, *build_click_options((CHANGE_EVALUATION,)), STORE, CONFIG],
    help=_SOURCE_COMMAND.help,
)
def explain_change(
    evaluation: str | None, store: str | None, config: str | None, **arguments: Any
) -> None:
    if evaluation is None:
        reject_store_arguments(store, config)
        click.get_current_context().invoke(_SOURCE_COMMAND, **arguments)
        return
    output_arguments = OutputArguments.pop_from_arguments(arguments)
    source, db = arguments.pop("source"), arguments.pop("db")
    # click passes [] for an omitted list.
    arguments = {name: value for name, value in arguments.items() if value != []}
    with open_change_request(
        evaluation, source, get_explicit_db(db), store, config, arguments, db
    ) as request:
        pass  # `into` cannot write while the store is open for reading.
    execute_request(request, output_arguments)
