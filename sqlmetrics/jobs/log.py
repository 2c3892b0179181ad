"""The log of a run: one entry per refresh and per check."""

import datetime
import json
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.duckdb.results import select_values
from sqlmetrics.errors import (
    CheckError,
    CheckFailed,
    CheckUndecided,
    Error,
    WarehouseError,
    format_names,
)
from sqlmetrics.history_store.options import CARRY_OVER, REBUILD, RESTORE
from sqlmetrics.jobs.check_config import format_check_title
from sqlmetrics.redaction import redact_credentials, redact_nested
from sqlmetrics.stored_format import CHECK_STEP, ROW_COUNT, SKIPPED_COUNT

_LOGGER = logging.getLogger("sqlmetrics")
# Otherwise Python would print warnings in a program that has not configured logging.
_LOGGER.addHandler(logging.NullHandler())
# The first of these that occurred determines the exit code.
_ERRORS_BY_SEVERITY = (WarehouseError, Error, CheckFailed, CheckUndecided)


def serialize_check(table: Mapping[str, Any]) -> str:
    """Return the same text for a check in the job file and in the log."""
    return json.dumps(redact_nested(table), sort_keys=True, default=str)


def format_toml_keys(message: str) -> str:
    """Remove the backticks from job file keys, so that the command line shows no flag for them."""
    flags = {
        option.name for option in (REBUILD, RESTORE, CARRY_OVER, opt.AS_OF, *opt.ENGINE_SETTINGS)
    }
    return format_names(message, lambda name: f"`{name}`" if name in flags else name)


@dataclass(frozen=True)
class LogEntry:
    evaluation: str
    step: str
    definition: Mapping[str, Any]
    outcome: str = stored_format.ERROR
    message: str = ""
    # Replaces `message` in the stored log, which must not contain source row values.
    log_message: str | None = None
    error_type: type[Error] | None = None
    as_of: datetime.datetime | None = None
    version: int | None = None
    since: datetime.date | None = None
    until: datetime.date | None = None
    row_count: int | None = None
    skipped_count: int | None = None
    # The groups that did not pass a check.
    groups: Sequence[Mapping[str, Any]] = ()
    # A check's values for every group, and the columns that identify a group.
    results: Sequence[Mapping[str, Any]] = ()
    group_columns: Sequence[str] = ()
    notes: tuple[str, ...] = ()
    # A note that needs the user's attention, though it does not change the exit code.
    warning: str | None = None
    # 0 for the refresh, and from 1 for the checks.
    number: int | None = None

    @property
    def title(self) -> str:
        return format_check_title(self.definition) if self.step == CHECK_STEP else self.step

    def with_error(self, error: Error) -> LogEntry:
        return replace(
            self,
            outcome=stored_format.ERROR,
            message=format_toml_keys(str(error)),
            log_message=format_toml_keys(error.log_message),
            error_type=WarehouseError if isinstance(error, WarehouseError) else Error,
            row_count=None,
            skipped_count=None,
        )

    def with_row_counts(self, table: Table) -> LogEntry:
        sums = f"coalesce(sum({ROW_COUNT}), 0), coalesce(sum({SKIPPED_COUNT}), 0)"
        ((row_count, skipped_count),) = select_values(table, sums)
        return replace(self, row_count=row_count, skipped_count=skipped_count)

    def _format_date_range(self) -> str:
        last_day = self.until and self.until - datetime.timedelta(days=1)
        if self.since and self.since == last_day:
            return str(last_day)
        if self.since and last_day:
            return f"{self.since} to {last_day}"
        return (
            f"from {self.since}" if self.since else f"up to {last_day}" if last_day else "all days"
        )

    def format_problem(self, *, for_log: bool = False) -> str:
        has_window = self.until and (self.step == CHECK_STEP or self.number is None)
        window = f", {self._format_date_range()}" if has_window else ""
        message = (for_log and self.log_message) or self.message
        return "\n".join([f"{self.evaluation}{window}: {message}", *self.notes])

    def format_warning(self) -> str | None:
        """Return what the user must see, unless it is in the error that the run raises."""
        if self.warning:
            return f"{self.evaluation}: {self.warning}"
        is_quiet = self.error_type or self.outcome in (stored_format.DONE, stored_format.PASSED)
        return None if is_quiet else self.format_problem()

    def format_lines(self, name_width: int) -> list[str]:
        line = f"{self.evaluation.ljust(name_width)}  {self.outcome:9}  {self.title}"
        if self.row_count is not None:
            skipped = f", {self.skipped_count:,} skipped" if self.skipped_count else ""
            line += f"  ({self._format_date_range()}: {self.row_count:,} rows{skipped})"
        if self.outcome not in (stored_format.DONE, stored_format.PASSED):
            return [line]
        return [f"{line}  {self.message}".rstrip(), *(f"  Note: {note}" for note in self.notes)]


@dataclass(repr=False)
class Run:
    """The result of `run`."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started_at: datetime.datetime = field(
        default_factory=lambda: datetime.datetime.now(datetime.UTC)
    )
    is_dry: bool = False
    entries: list[LogEntry] = field(default_factory=list)
    # By evaluation, the start of its latest run without an error or a check that did not pass.
    last_successes: dict[str, datetime.datetime | None] = field(default_factory=dict)
    # What the run has read or written, and its output must not replace.
    inputs: Inputs = field(default_factory=Inputs)

    def build_log_row(self, entry: LogEntry) -> dict[str, Any]:
        columns = stored_format.METADATA_TABLES[stored_format.LOG_TABLE]
        values = [
            self.id, self.started_at, entry.as_of, entry.evaluation, entry.version, entry.step,
            entry.outcome, entry.definition, entry.since, entry.until, entry.row_count,
            entry.skipped_count, entry.log_message or entry.message, entry.groups, entry.results,
            list(filter(None, (entry.warning, *entry.notes))),
        ]  # fmt: skip
        return dict(zip(columns, redact_nested(values), strict=True))

    def rows(self) -> list[dict[str, Any]]:
        """Return this run's rows of the log table."""
        return [self.build_log_row(entry) for entry in self.entries]

    def _find_most_severe_error(self) -> type[Error] | None:
        error_types = {entry.error_type for entry in self.entries}
        return next(filter(error_types.__contains__, _ERRORS_BY_SEVERITY), None)

    @property
    def exit_code(self) -> int:
        return error_type.exit_code if (error_type := self._find_most_severe_error()) else 0

    def list_warnings(self) -> list[str]:
        warnings = filter(None, (entry.format_warning() for entry in self.entries))
        return list(dict.fromkeys(map(redact_credentials, warnings)))

    def emit_log_records(self) -> None:
        for entry in self.entries:
            _LOGGER.info("%s", redact_credentials("\n".join(entry.format_lines(0))))
            if entry.error_type:
                _LOGGER.error("%s", redact_credentials(entry.format_problem(for_log=True)))
        for warning in self.list_warnings():
            _LOGGER.warning("%s", warning)

    def check(self) -> Run:
        """Raise the most severe error type that occurred, with the messages of all errors."""
        if not (error_type := self._find_most_severe_error()):
            return self
        message = "\n".join(entry.format_problem() for entry in self.entries if entry.error_type)
        if not issubclass(error_type, CheckError):
            raise error_type(message)
        rows = [
            {"evaluation": entry.evaluation, "check": entry.title, **row}
            for entry in self.entries
            if entry.error_type is error_type
            for row in entry.groups
        ]
        raise error_type(message, rows=rows)

    def __repr__(self) -> str:
        name_width = max(len(entry.evaluation) for entry in self.entries)
        lines = [line for entry in self.entries for line in entry.format_lines(name_width)]
        lines += ["Dry run: nothing was written."] * self.is_dry
        return redact_credentials("\n".join(lines))
