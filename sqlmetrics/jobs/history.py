"""Locates an evaluation's stored history, from the arguments or from the job file."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import (
    Connection,
    Database,
    open_connection,
    select_lock_settings,
)
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.sessions import open_session
from sqlmetrics.errors import Error, WarehouseError, suggest_name
from sqlmetrics.execution import QueryRequest
from sqlmetrics.history_store.evaluation import Evaluation
from sqlmetrics.history_store.options import FROM_SOURCE, HISTORY_OPTIONS, VERSION
from sqlmetrics.history_store.reading import HistoryRequest
from sqlmetrics.history_store.store import EvaluationVersion, Store, is_missing_file
from sqlmetrics.jobs.options import JOB_FILE
from sqlmetrics.options.base import parse_options, split_arguments
from sqlmetrics.readers.files import expand_glob, is_file
from sqlmetrics.stored_format import CREDENTIALS_KEY
lazy from sqlmetrics.jobs.config import JobConfig, read_config, resolve_databases


def _select_version(
    versions: list[EvaluationVersion], name: str, number: float | None
) -> EvaluationVersion:
    """Return version `number` of the evaluation `name`, or by default its current version."""
    candidates = [version for version in versions if version.name.lower() == name.lower()]
    if not candidates:
        names = sorted({version.name for version in versions})
        if names and not name:
            raise Error(f"An evaluation name is required. Choose from: {', '.join(names)}.")
        advice = suggest_name(name, names) if names else "Create it with `run`, or set `store`."
        raise Error(f"The database has no history{f' of {name!r}' if name else ''}. {advice}")
    for version in candidates:
        if version.is_current if number is None else version.number == number:
            return version
    numbers = ", ".join(str(version.number) for version in candidates)
    requested = "that is current" if number is None else f"{number:g}"
    raise Error(f"Evaluation '{name}' has no {VERSION} {requested}. Choose from: {numbers}.")


def _find_source_inputs(request: QueryRequest, db: Database) -> Inputs:
    """Return the request's warehouse file, and the inputs of each source that still exists."""
    inputs = Inputs()
    if isinstance(request.db, str | os.PathLike):
        inputs = Inputs(database_files=frozenset([Path(request.db).expanduser().absolute()]))
    for option, source in request.sources.items():
        with suppress(Error):
            if is_file(source):
                inputs |= Inputs.from_files(expand_glob(os.fspath(source)))
                continue
            with open_session(db, request.settings) as session:
                session.open_source(source, option.name, {}, may_merge_rows=False)
                inputs |= session.find_inputs()
    return inputs


@lru_cache(maxsize=64)
def _deserialize_evaluation(name: str, task: str, arguments: str, directory: str) -> Evaluation:
    return Evaluation(name, task, json.loads(arguments), Path(directory))


def _load_evaluation(
    version: EvaluationVersion, config: JobConfig | None, reads_source: bool
) -> Evaluation:
    """Return the stored evaluation, or the configured one if the source needs its credentials."""
    name = version.name
    if not reads_source or CREDENTIALS_KEY not in json.loads(version.definition):
        return _deserialize_evaluation(
            name, version.task, version.arguments, version.base_directory
        )
    if config and name in config.evaluation_tables:
        evaluation = config.parse_evaluation(name).evaluation
        if evaluation.has_definition(version.definition):
            return evaluation
    raise Error(
        f"The definition of '{name}' has credentials, which are not stored. For "
        f"{FROM_SOURCE}, set `config` to the file that defines version {version.number}."
    )


@contextmanager
def open_history_request(
    name: str,
    db: Database,
    store: Database,
    config_file: str | os.PathLike[str] | None,
    arguments: Mapping[str, Any],
    default_db: Database = None,
) -> Iterator[HistoryRequest]:
    """Yield a request while the store is open, since reopening it takes as long as the query."""
    if config_file is None and db is None and store is None and Path(JOB_FILE).exists():
        config_file = JOB_FILE
    config = None if config_file is None else read_config(Path(config_file).expanduser())
    db, store = resolve_databases(db, store, config, default_db)
    if arguments.get(opt.BY.name) in ("", [""]):
        arguments = {**arguments, opt.BY.name: []}
    options = parse_options((*HISTORY_OPTIONS, *opt.ENGINE_SETTINGS), arguments)
    settings, arguments = split_arguments(opt.ENGINE_SETTINGS, arguments)
    if db is not store and is_missing_file(store):
        raise WarehouseError(f"The store '{store}' does not exist. Create it with `run`.")
    db = store if db is None else db
    store_settings = settings if db is store else select_lock_settings(settings)
    with open_connection(store, store_settings) as connection:
        with translate_errors("read the history"):
            reader = Store(connection)
            versions = reader.list_versions()
            version = _select_version(versions, name, options[VERSION])
            store_inputs = Inputs(tables=reader.identify_tables(versions))
            end_date = reader.fetch_end_date(version) if FROM_SOURCE in options else None
        evaluation = _load_evaluation(version, config, reads_source=FROM_SOURCE in options)
        direct_request = evaluation.build_request(version.refreshed_at, db, settings)
        table = reader.qualify_name(version.summary_table)
        request = HistoryRequest.from_summaries(
            table, store, evaluation.queries, direct_request, arguments
        )
        # Without `from_source`, a separate warehouse must not be locked.
        opens_warehouse = db is store or request.from_source or isinstance(db, Connection)
        source_inputs = _find_source_inputs(direct_request, db if opens_warehouse else None)
        yield replace(request, stored_until=end_date, known_inputs=source_inputs | store_inputs)
