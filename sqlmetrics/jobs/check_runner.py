"""Runs one check of a job, and withholds a pass if the rows that it read cannot be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arro3.core import Table

from sqlmetrics import checks, stored_format
from sqlmetrics.backends.duckdb.results import to_records
from sqlmetrics.checks import CheckOutcome, CheckResult, build_result
from sqlmetrics.errors import CheckFailed, CheckUndecided
from sqlmetrics.history_store.days import Day, format_days
from sqlmetrics.jobs.anomalies import evaluate_anomaly
from sqlmetrics.jobs.check_config import MAX_GAP, MIN_VOLUME, PREVIOUS_PREFIX, format_check_title
from sqlmetrics.jobs.conditions import evaluate_condition
from sqlmetrics.jobs.feed_health import list_feed_problems, list_label_shortfalls
from sqlmetrics.jobs.feed_metrics import check_feed_metrics, compute_window_metrics
from sqlmetrics.jobs.log import LogEntry, format_toml_keys, serialize_check
from sqlmetrics.jobs.windows import CheckWindows
from sqlmetrics.queries.label_notes import LabelNote, list_label_notes
from sqlmetrics.stored_format import ROW_COUNT, SKIPPED_COUNT
lazy from sqlmetrics.jobs.explanations import explain_failure

_ERROR_TYPES = {CheckOutcome.FAILED: CheckFailed, CheckOutcome.UNDECIDED: CheckUndecided}
_FEED_ADVICE = (
    f"If that is expected, set forget_after, {MAX_GAP.name} or {MIN_VOLUME.name} in the check."
)


@dataclass(frozen=True)
class CheckRunner:
    windows: CheckWindows
    # The days whose summaries may differ from the truth, by the reason.
    unreliable_days: Mapping[str, Sequence[Day]]
    label_notes: Sequence[LabelNote]
    # The evaluation's earlier log rows.
    log: Sequence[Mapping[str, Any]]

    def _list_counts(self, table: Table) -> list[dict[str, Any]]:
        return to_records(table.select([*self.windows.groups, ROW_COUNT, SKIPPED_COUNT]))

    def _add_counts(self, rows: Sequence[Mapping[str, Any]], table: Table) -> list[dict[str, Any]]:
        get_key = self.windows.serialize_group
        counts = {get_key(row): row for row in self._list_counts(table)}
        return [{**counts.get(get_key(row), {}), **row} for row in rows]

    def _list_blockers(self, entry: LogEntry, table: Table) -> list[CheckResult]:
        """Return an undecided result for each reason not to pass."""
        windows, blockers = self.windows, []
        check = windows.check
        read_windows = [windows.main, *[windows.latest] * bool(check.feed_metrics)]
        ranges = [window.date_range for window in read_windows]
        if any(name.startswith(PREVIOUS_PREFIX) for name in check.columns):
            ranges += map(windows.get_previous_range, read_windows)
        for reason, days in self.unreliable_days.items():
            if affected := [day for day in days if any(day in date_range for date_range in ranges)]:
                message = f"The window has {format_days(affected)} {reason}."
                blockers.append(CheckResult(CheckOutcome.UNDECIDED, message))
        notes = (*self.label_notes, *list_label_notes(windows.direct_request.options, table))
        for text in dict.fromkeys(
            n.text for n in notes if n.blocks_checks and windows.needs_labels
        ):
            blockers.append(CheckResult(CheckOutcome.UNDECIDED, format_toml_keys(text)))
        problems = list(list_feed_problems(windows))
        if windows.needs_labels and not windows.direct_request.label_cutoff:
            key = serialize_check(check.table)
            log = [
                row
                for row in self.log
                if (row["step"], row["version"]) == (stored_format.CHECK_STEP, entry.version)
                and serialize_check(row["definition"]) == key
            ]
            problems = problems or list(
                list_label_shortfalls(windows, self._list_counts(table), log)
            )
        if problems:
            summary = "The feed is incomplete:"
            blockers.append(
                replace(
                    build_result(CheckOutcome.UNDECIDED, summary, problems), notes=(_FEED_ADVICE,)
                )
            )
        return blockers

    def run_check(self, entry: LogEntry) -> LogEntry:
        windows = self.windows
        check_feed_metrics(windows)
        if condition := windows.check.options[checks.CHECK]:
            result, table = evaluate_condition(windows, condition)
        else:
            result = evaluate_anomaly(windows)
            days = windows.main.date_range
            table = (
                windows.fetch_counts(days)
                if windows.needs_labels
                else compute_window_metrics(windows, days)
            )
        if result.outcome is CheckOutcome.FAILED:
            result = explain_failure(windows, result)
        entry = replace(
            entry.with_row_counts(table), since=windows.main.since, until=windows.main.until
        )
        blockers = self._list_blockers(entry, table)
        if blockers and result.outcome is CheckOutcome.PASSED:
            blocker = blockers.pop(0)
            summary = (
                f"Check undecided: {format_check_title(windows.check.table)}\n{blocker.message}"
            )
            result = replace(
                blocker,
                message=summary,
                all_rows=result.all_rows,
                notes=(*result.notes, *blocker.notes),
            )
        notes = [
            *result.notes,
            *(text for blocker in blockers for text in (blocker.message, *blocker.notes)),
        ]
        return replace(
            entry,
            outcome=result.outcome.value,
            message=result.message,
            error_type=None if windows.check.is_warning else _ERROR_TYPES.get(result.outcome),
            group_columns=windows.groups,
            groups=result.rows,
            results=self._add_counts(result.all_rows, table),
            notes=tuple(dict.fromkeys(notes)),
        )
