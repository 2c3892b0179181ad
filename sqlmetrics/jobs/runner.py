"""Runs a job. It computes everything under read locks, and then takes the write lock once."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import (
    Connection,
    Database,
    open_connection,
    run_in_transaction,
    select_lock_settings,
)
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.spark.connections import is_spark, start_spark
from sqlmetrics.destinations.atomic import (
    OutputExistsError,
    check_output_path,
    create_database_file,
)
from sqlmetrics.errors import Error, suggest_name
from sqlmetrics.history_store.options import CARRY_OVER, REBUILD, RESTORE, SETTLE
from sqlmetrics.history_store.store import Store, is_missing_file
from sqlmetrics.jobs.config import JobConfig, read_config, resolve_databases
from sqlmetrics.jobs.evaluation_run import EvaluationRun
from sqlmetrics.jobs.log import Run
from sqlmetrics.jobs.notifications import send_notifications
from sqlmetrics.jobs.options import DRY_RUN, EVALUATIONS, RUN_OPTIONS
from sqlmetrics.options.base import OptionValues, parse_options


@dataclass
class JobRunner:
    run: Run
    db: Database
    store: Database
    options: OptionValues
    engine_settings: OptionValues
    states: list[EvaluationRun]

    @property
    def _store_settings(self) -> OptionValues:
        settings = self.engine_settings
        return settings if self.store is self.db else select_lock_settings(settings)

    @property
    def _new_store_path(self) -> Path | None:
        is_new = self.store is not self.db and is_missing_file(self.store)
        return Path(str(self.store)).expanduser() if is_new else None

    def compute_updates(self) -> None:
        if path := self._new_store_path:
            check_output_path(path, "append")
        warehouse = (
            nullcontext() if is_spark(self.db) else open_connection(self.db, self.engine_settings)
        )
        with warehouse as connection:
            if connection:
                with translate_errors("use the connection"):
                    (search_path,) = connection.sql(
                        "SELECT current_database(), current_schema()"
                    ).fetchall()
                for state in self.states:
                    state.search_path = search_path
            if not self._new_store_path:
                self._read_histories()
            self._require_archive()
            for state in self.states:
                with state.record_errors("refresh the history"):
                    state.compute_update(self.db, self.engine_settings)

    def _read_histories(self) -> None:
        with open_connection(self.store, self._store_settings) as connection:
            for state in self.states:
                with state.record_errors("read the history"):
                    state.read_store(Store(connection))

    def _require_archive(self) -> None:
        if (run_id := self.options[RESTORE]) and not any(
            state.history.archived_summaries is not None for state in self.states
        ):
            raise Error(
                f"{RESTORE} must be the run_id of a run that archived days of the current version, "
                f"got '{run_id}'. That run's message in sqlmetrics.log has the command."
            )

    def write_updates(self) -> None:
        if path := self._new_store_path:
            with suppress(OutputExistsError):  # A concurrent run has created it.
                create_database_file(path)
        with open_connection(self.store, self._store_settings, write=True) as connection:
            for state in self.states:
                try:
                    self._write_update(connection, state)
                except Error as error:
                    state.record_error(error)
                    with suppress(Error):  # This writes only the log entries.
                        self._write_update(connection, state)

    @staticmethod
    def _write_update(connection: Connection, state: EvaluationRun) -> None:
        with translate_errors("write the history"), run_in_transaction(connection):
            store = Store(connection)
            store.ensure_schema()
            state.earlier_log = store.fetch_log(state.name)
            state.write_update(store)

    def send_notifications(self, urls: Sequence[str]) -> None:
        """This follows the write, so that a slow service neither holds the lock nor loses history."""
        entries = [
            entry
            for state in self.states
            for entry in send_notifications(
                urls, state.entries, state.earlier_log, is_dry=self.run.is_dry or state.is_replay
            )
        ]
        self.run.entries += entries
        if entries and not self.run.is_dry:
            # If they cannot be logged, the next run repeats the messages.
            with (
                suppress(Error),
                open_connection(self.store, self._store_settings, write=True) as connection,
                translate_errors("write the log"),
            ):
                Store(connection).append_log([self.run.build_log_row(entry) for entry in entries])

    def collect_inputs(self, config: JobConfig) -> Inputs:
        paths = (
            path
            for path in (config.path, self.db, self.store)
            if isinstance(path, str | os.PathLike)
        )
        inputs = Inputs.from_files(Path(path).expanduser() for path in paths)
        for state in self.states:
            inputs |= state.refresh.source.inputs if state.refresh else Inputs()
        return inputs


def _select_evaluations(config: JobConfig, options: OptionValues) -> list[str]:
    names = {name.lower(): name for name in config.evaluation_tables}
    for name in options[EVALUATIONS] or ():
        if name not in names:
            advice = suggest_name(name, config.evaluation_tables)
            raise Error(f"'{config.path}' has no evaluation '{name}'. {advice}")
    return [names[name] for name in dict.fromkeys(options[EVALUATIONS] or names)]


def run_job(
    file: str | os.PathLike[str],
    db: Database,
    store: Database,
    arguments: Mapping[str, Any],
    default_db: Database = None,
) -> Run:
    """Run the job in `file`. `db` and `store` override its keys, and `default_db` is the fallback."""
    options = parse_options(RUN_OPTIONS, arguments)
    if (since := options[opt.SINCE]) and (until := options[opt.UNTIL]) and since >= until:
        raise Error(
            f"{opt.SINCE} must be before {opt.UNTIL}, which is exclusive, got {since} and {until}."
        )
    if len(actions := [str(o) for o in (REBUILD, SETTLE, RESTORE, CARRY_OVER) if o in options]) > 1:
        raise Error(f"{' and '.join(actions)} cannot be combined. Use one in each run.")
    config = read_config(Path(file).expanduser())
    settings = config.engine_settings | options.select_options(opt.ENGINE_SETTINGS)
    if db is None and config.spark:
        db = start_spark(config.spark)
    db, store = resolve_databases(db, store, config, default_db)
    result = Run(is_dry=DRY_RUN in options)
    names = _select_evaluations(config, options)
    states = [EvaluationRun.from_config(result, options, config, name) for name in names]
    runner = JobRunner(result, db, store, options, settings, states)
    for run_phase in (runner.compute_updates, *[runner.write_updates] * (not result.is_dry)):
        try:
            run_phase()
        except Error as error:
            for state in states:
                if not state.entries[0].error_type:
                    state.record_error(error)
            if store is db:  # A separate store can still log that the warehouse is unreadable.
                break
    result.entries = [entry for state in states for entry in state.entries]
    result.last_successes = {state.name: state.find_last_success() for state in states}
    result.inputs = runner.collect_inputs(config)
    runner.send_notifications(config.notify_urls)
    result.emit_log_records()
    return result
