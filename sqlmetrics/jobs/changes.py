"""`explain_change` on an evaluation, for the command line and Python."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Database
from sqlmetrics.errors import Error, OptionError
from sqlmetrics.history_store.changes import CHANGE_OPTIONS, ChangeRequest
from sqlmetrics.jobs.history import open_history_request
from sqlmetrics.jobs.options import CHANGE_EVALUATION
from sqlmetrics.options.base import split_arguments

# The evaluation defines all the others.
_SELECTION_OPTIONS = (opt.BY, opt.SINCE, opt.UNTIL, opt.WHERE, opt.CLUSTER, *opt.ENGINE_SETTINGS)


@contextmanager
def open_change_request(
    name: str,
    source: Any,
    db: Database,
    store: Database,
    config_file: str | os.PathLike[str] | None,
    arguments: Mapping[str, Any],
    default_db: Database = None,
) -> Iterator[ChangeRequest]:
    """Yield the request on the stored history of the evaluation `name`, while its store is open."""
    if source is not None:
        raise Error(f"Specify a source or {CHANGE_EVALUATION}, not both.")
    given = {key: value for key, value in arguments.items() if value is not None}
    options, selection = split_arguments(CHANGE_OPTIONS, given)
    if rejected := sorted(selection.keys() - {option.name for option in _SELECTION_OPTIONS}):
        message = f"`{rejected[0]}` cannot be combined with {CHANGE_EVALUATION}, whose history is already summarized."
        raise OptionError(message, option=rejected[0])
    selection = {opt.BY.name: [], **selection}
    with open_history_request(name, db, store, config_file, selection, default_db) as request:
        yield ChangeRequest.from_history(request, options)
