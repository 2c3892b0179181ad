"""One evaluation within a run: its refresh, its checks and their log entries."""

import datetime
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.connections import Database
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.errors import Error
from sqlmetrics.history_store.days import Day, add_days
from sqlmetrics.history_store.refresh import Refresh
from sqlmetrics.history_store.store import Store
from sqlmetrics.history_store.update import HistoryUpdate, StoredHistory
from sqlmetrics.jobs.check_runner import CheckRunner
from sqlmetrics.jobs.config import EvaluationConfig, JobConfig
from sqlmetrics.jobs.log import LogEntry, Run, format_toml_keys
from sqlmetrics.jobs.windows import CheckWindows
from sqlmetrics.options.base import OptionValues


@dataclass
class EvaluationRun:
    run: Run
    options: OptionValues
    # The first entry is for the refresh.
    entries: list[LogEntry]
    # None after an error.
    config: EvaluationConfig | None = None
    # The warehouse's current database and schema.
    search_path: Sequence[str] = ()
    history: StoredHistory = field(default_factory=StoredHistory)
    earlier_log: Sequence[Mapping[str, Any]] = ()
    refresh: Refresh | None = None
    update: HistoryUpdate | None = None

    @classmethod
    def from_config(
        cls, run: Run, options: OptionValues, config: JobConfig, name: str
    ) -> EvaluationRun:
        table = config.evaluation_tables[name]
        definition = table if isinstance(table, dict) else {}
        state = cls(
            run, options, [LogEntry(name, stored_format.REFRESH_STEP, definition, number=0)]
        )
        try:
            state.config = config.parse_evaluation(name)
        except Error as error:
            state.record_error(Error(f"In '{config.path}': {error}"))
        return state

    @property
    def name(self) -> str:
        return self.entries[0].evaluation

    def record_error(self, error: Error) -> None:
        entry = replace(self.entries[0].with_error(error), warning=None)
        self.entries[0], self.config, self.update = entry, None, None

    @contextmanager
    def record_errors(self, action: str) -> Iterator[None]:
        try:
            with translate_errors(action):
                yield
        except Error as error:
            self.record_error(error)

    def read_store(self, store: Store) -> None:
        self.earlier_log = store.fetch_log(self.name)
        if self.config:
            self.history = StoredHistory.from_store(
                store, self.config.evaluation, self.options, self.search_path
            )

    def _describe_update(self, update: HistoryUpdate) -> None:
        self.entries[0] = replace(
            self.entries[0],
            message=update.describe_changes(is_dry=self.run.is_dry),
            warning=update.describe_unresolved_days(),
        )
        self.entries = [replace(entry, version=update.version.number) for entry in self.entries]

    def compute_update(self, db: Database, engine_settings: OptionValues) -> None:
        if not (config := self.config):
            return
        evaluation = config.evaluation
        now = evaluation.get_local_time(self.options[opt.AS_OF])
        if now > evaluation.get_latest_as_of():
            raise Error(
                f"{opt.AS_OF} must be at most one day from now, got {now}. Labels that have yet to "
                "arrive would be stored as final."
            )
        request = evaluation.build_request(now, db, engine_settings)
        self.entries[0] = replace(
            self.entries[0], definition=json.loads(evaluation.definition), as_of=now
        )
        self.refresh = refresh = Refresh(
            evaluation,
            request,
            self.history,
            self.options,
            now,
            lookback=config.lookback,
            retention=config.retention,
            checked_columns=[name for check in config.checks for name in check.required_columns],
        )
        self.update = update = refresh.build_first_update(self.history, self.run.id)
        entry = replace(self.entries[0], version=update.version.number, number=None)
        self.entries[0] = replace(
            self.entries[0].with_row_counts(refresh.source.table),
            outcome=stored_format.DONE,
            since=refresh.written_range.since,
            until=refresh.written_range.until,
            notes=tuple(format_toml_keys(note.text) for note in refresh.source.label_notes),
        )
        self._describe_update(update)
        self.entries += (
            replace(entry.with_error(error), since=day, until=add_days(day, 1))
            for day, error in refresh.source.invalid_days.items()
        )
        unreliable_days: dict[str, Sequence[Day]] = {
            "whose loss of rows or labels is unresolved": update.reconciliation.unresolved_days,
            "whose history is stale, until --rebuild replaces it": update.reconciliation.stale_days,
            "that an invalid value kept from being refreshed": list(refresh.source.invalid_days),
        }
        for number, check in enumerate(config.checks, 1):
            check_entry = replace(
                entry, step=stored_format.CHECK_STEP, definition=check.table, number=number
            )
            windows = CheckWindows(check, evaluation, request, update.reconciliation.summaries, now)
            try:
                self.entries.append(
                    CheckRunner(
                        windows.exclude_ungrouped_days(),
                        unreliable_days,
                        refresh.source.label_notes,
                        self.earlier_log,
                    ).run_check(check_entry)
                )
            except Error as error:
                self.entries.append(check_entry.with_error(error))

    def write_update(self, store: Store) -> None:
        if (update := self.update) and self.refresh:
            if store.list_versions(self.name) != list(self.history.versions):
                self.read_store(store)  # A concurrent run has written since it was read.
                self._describe_update(
                    update := self.refresh.build_update(self.history, self.run.id)
                )
            update.write_to_store(store, self.refresh.source.inputs)
        store.append_log([self.run.build_log_row(entry) for entry in self.entries])

    @property
    def is_replay(self) -> bool:
        """Whether an earlier run had a later `as_of`. Format 1 may have logged a mistyped one."""
        as_of, limit = self.entries[0].as_of, add_days(self.run.started_at.date(), 2)
        times = (
            row["as_of"]
            for row in self.earlier_log
            if row["as_of"] and row["as_of"].date() <= limit
        )
        return bool(
            as_of and opt.AS_OF in self.options and as_of.date() < max(times, default=as_of).date()
        )

    def find_last_success(self) -> datetime.datetime | None:
        """Return the start of the latest run that stored this evaluation and would have exit code 0."""
        rows = [
            *self.earlier_log,
            *map(self.run.build_log_row, [] if self.run.is_dry else self.entries),
        ]
        failed_runs = {
            row["run_id"]
            for row in rows
            if row["step"] != stored_format.NOTIFY_STEP
            and row["outcome"] not in (stored_format.DONE, stored_format.PASSED)
            and (
                row["outcome"] == stored_format.ERROR
                or str(row["definition"].get("severity")).lower() != "warn"
            )
        }
        return max(
            (row["started_at"] for row in rows if row["run_id"] not in failed_runs), default=None
        )
