"""Validation that prevents a result from overwriting an input of its own query."""

from collections.abc import Iterable
from pathlib import Path

from sqlmetrics.backends.duckdb.connections import Database, select_lock_settings
from sqlmetrics.backends.duckdb.tables import write_table
from sqlmetrics.destinations.atomic import check_output_path
from sqlmetrics.errors import Error
from sqlmetrics.execution import QueryResult

MODES = ("create", "replace", "append")


def _check_mode(mode: str) -> None:
    if mode not in MODES:
        raise Error(f"`mode` must be one of {', '.join(MODES)}, got {mode!r}.")


def check_output_file(path: Path, mode: str, results: Iterable[QueryResult] = ()) -> None:
    """Raise unless `path` can be written in `mode` and is not an input of any of `results`."""
    _check_mode(mode)
    for result in results if path.is_file() else ():
        inputs = result.collect_inputs()
        if inputs.contains_file(path):
            raise Error(f"'{path}' is an input of this query. Write the result to another file.")
        if inputs.has_unlisted_files:
            raise Error(
                f"'{path}' may be an input of this query, whose files cannot be listed. Write the "
                "result to a new file, or pass each file and frame as a separate source."
            )
    check_output_path(path, mode)


def check_output_table(name: str, mode: str, db: Database) -> None:
    """Raise the errors that can be detected without opening `db`."""
    _check_mode(mode)
    if db is None:
        raise Error(f"Writing the table '{name}' requires `db`.")


def write_output_table(result: QueryResult, name: str, mode: str, db: Database) -> None:
    check_output_table(name, mode, db)
    write_table(
        result.table, name, mode, db, select_lock_settings(result.request.settings), result.inputs
    )
