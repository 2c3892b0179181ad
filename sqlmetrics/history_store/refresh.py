"""Refreshes one evaluation: reads a date range of its source, and computes its new history."""

import datetime
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import select_values
from sqlmetrics.errors import Error
from sqlmetrics.execution import QueryRequest
from sqlmetrics.history_store import transfer
from sqlmetrics.history_store.comparison import compare_summaries
from sqlmetrics.history_store.days import DateRange, Day, format_days, list_days
from sqlmetrics.history_store.evaluation import Evaluation
from sqlmetrics.history_store.migration import is_format_1, migrate_summaries
from sqlmetrics.history_store.options import CARRY_OVER, REBUILD, SETTLE
from sqlmetrics.history_store.reading import HistoryRequest
from sqlmetrics.history_store.reconcile import (
    IS_UNRESOLVED,
    Reconciliation,
    RefreshScope,
    reconcile_summaries,
)
from sqlmetrics.history_store.source_summaries import SourceSummaries, summarize_source
from sqlmetrics.history_store.store import EvaluationVersion, to_json
from sqlmetrics.history_store.update import HistoryUpdate, StoredHistory
from sqlmetrics.inference.distributions import DEFAULT_CONFIDENCE_LEVEL
from sqlmetrics.options.base import OptionValues
from sqlmetrics.redaction import mark_row_values, redact_nested
from sqlmetrics.stored_format import RETENTION_STATE, VARIANCES_MARKER

MAX_SUMMARY_ROWS = 20_000_000


def _get_date_range(options: OptionValues) -> DateRange:
    days = (options[opt.SINCE], options[opt.UNTIL])
    return DateRange(*(datetime.date.fromisoformat(day) if day else None for day in days))


def _needs_all_days(summaries: Table | None) -> bool:
    """Return whether there are days, of any age, that a refresh has yet to classify."""
    if summaries is None or is_format_1(summaries):
        return True
    return bool(select_values(summaries, f"bool_or({IS_UNRESOLVED.format(RETENTION_STATE)})")[0][0])


class Refresh:
    """Reads the source. After a concurrent run's write, `build_update` can be called again."""

    def __init__(
        self,
        evaluation: Evaluation,
        direct_request: QueryRequest,
        history: StoredHistory,
        run_options: OptionValues,
        now: datetime.datetime,
        *,
        lookback: str | None,
        retention: str | None,
        checked_columns: Iterable[str],
    ) -> None:
        self._evaluation, self._direct_request = evaluation, direct_request
        self._run_options, self._now, self._retention = run_options, now, retention
        queries, version = evaluation.queries, history.matching_version
        request = direct_request.with_columns(checked_columns)
        # The set only grows, since replacing a day without a metric would discard its history.
        existing_metrics = set(version.stored_metrics if version else ())
        self._stored_metrics = existing_metrics | {
            name for name in request.metrics if name in queries.storage.separately_stored_metrics
        }
        if opt.CI in request.options:  # Variances of score metrics are expensive to compute.
            self._stored_metrics.add(VARIANCES_MARKER)
        refreshed_at = self._get_refresh_time(version)
        self._requested_range = self._compute_date_range(refreshed_at)
        date_range = self._requested_range
        if (
            lookback
            and version
            and refreshed_at
            and (version.definition, existing_metrics)
            == (evaluation.definition, self._stored_metrics)
            and not any(
                o in run_options for o in (opt.SINCE, opt.UNTIL, REBUILD, SETTLE, CARRY_OVER)
            )
            and not _needs_all_days(history.summaries)
        ):
            # Count back from the previous refresh, so that a missed run leaves no gap.
            label_cutoff = evaluation.get_label_cutoff(min(refreshed_at, now))
            date_range &= DateRange(evaluation.get_local_time(label_cutoff, lookback).date())
        self.source = self._summarize_source(date_range)

    def _get_refresh_time(self, version: EvaluationVersion | None) -> datetime.datetime | None:
        """Format 1 may have recorded a mistyped `as_of`."""
        time = version and version.refreshed_at
        return time if time and time <= self._evaluation.get_latest_as_of() else None

    def _summarize_source(self, date_range: DateRange) -> SourceSummaries:
        request, queries = self._direct_request, self._evaluation.queries
        metrics = (
            *(request.options[queries.minimum_metrics] or ()),
            *sorted(self._stored_metrics - {VARIANCES_MARKER}),
        )
        has_variances = VARIANCES_MARKER in self._stored_metrics
        options = request.options.with_values(
            {
                opt.METRICS: tuple(dict.fromkeys(metrics)),
                opt.CI: DEFAULT_CONFIDENCE_LEVEL if has_variances else None,
                opt.GRAIN: None,
                opt.TOTALS: None,
            }
        )
        request = replace(request, definition=queries.storing, options=options)
        return summarize_source(request, queries.invalid_row, date_range, self._now.date())

    def _compute_date_range(self, refreshed_at: datetime.datetime | None) -> DateRange:
        date_range = _get_date_range(self._run_options) & _get_date_range(
            self._direct_request.options
        )
        if opt.AS_OF not in self._run_options:
            return date_range
        # A replay ends at its label cutoff, or it would mark stored labelled rows as skipped.
        is_replay = refreshed_at is not None and refreshed_at > self._now
        end = self._evaluation.get_label_cutoff(self._now) if is_replay else self._now
        return date_range & DateRange(until=end.date())

    @property
    def written_range(self) -> DateRange:
        return self.source.date_range & self._requested_range

    def build_first_update(self, history: StoredHistory, run_id: str) -> HistoryUpdate:
        """If the first day of a partial read seems purged, the earlier days show whether it is."""
        update, read_range = self.build_update(history, run_id), self.source.date_range
        all_days = replace(read_range, since=_get_date_range(self._direct_request.options).since)
        if not update.reconciliation.starts_with_loss or read_range == all_days:
            return update
        self.source = self._summarize_source(all_days)
        return self.build_update(history, run_id)

    def _reconcile_with_source(
        self, stored: Table | None, refreshed_at: datetime.datetime | None
    ) -> Reconciliation:
        evaluation, options, fresh = self._evaluation, self._run_options, self.source.table
        if fresh.num_rows + (stored.num_rows if stored else 0) > 2 * MAX_SUMMARY_ROWS:
            raise Error(
                f"The history would exceed {MAX_SUMMARY_ROWS:,} summary rows. Remove the column "
                f"with the most distinct values from {opt.BY}."
            )
        latest_time = max(self._now, refreshed_at or self._now)
        invalid_days: list[Day] = [*self.source.invalid_days]
        scope = RefreshScope(
            self.source.date_range,
            self.written_range,
            # The search for those days excludes the rows without a date.
            [*invalid_days, None] if invalid_days else [],
            evaluation.get_local_time(latest_time, self._retention) if self._retention else None,
            evaluation.get_label_cutoff(self._now).date()
            if self._direct_request.label_cutoff
            else None,
            has_label_default=opt.LABEL_DEFAULT in self._direct_request.options,
            rebuilds=REBUILD in options,
            settlement=options[SETTLE],
            discards_purged=options[SETTLE] == "source"
            and opt.SINCE in options
            and opt.UNTIL in options,
        )
        has_labels = opt.LABELS in self._direct_request.options
        return reconcile_summaries(
            compare_summaries(stored, fresh, has_label_source=has_labels), scope
        )

    def _select_transferred_days(self, history: StoredHistory) -> tuple[str, Table] | None:
        """Return the verb and the rows for the option `restore` or `carry_over`."""
        if history.archived_summaries is not None:
            date_range = _get_date_range(self._run_options)
            return "Restored", transfer.select_restored_days(history.archived_summaries, date_range)
        if history.earlier_summaries is None:
            return None
        days = transfer.select_carried_days(
            history.earlier_summaries, history.summaries, self.source.table
        )
        return "Carried over", days

    def _build_version(self, history: StoredHistory, run_id: str) -> EvaluationVersion:
        evaluation, existing = self._evaluation, history.matching_version
        refresh_times = list(filter(None, [self._get_refresh_time(existing)]))
        # After a partial refresh, `lookback` must still count from the last complete one.
        if not (
            opt.SINCE in self._run_options
            or opt.UNTIL in self._run_options
            or self.source.invalid_days
        ):
            refresh_times.append(self._now)
        next_number = 1 + max((version.number for version in history.versions), default=0)
        return EvaluationVersion(
            evaluation.name,
            existing.number if existing else next_number,
            True,
            evaluation.task,
            evaluation.definition,
            to_json(redact_nested(evaluation.arguments)),
            str(evaluation.base_directory),
            sorted(self._stored_metrics.union(existing.stored_metrics if existing else ())),
            max(refresh_times, default=None),
            run_id,
        )

    def build_update(self, history: StoredHistory, run_id: str) -> HistoryUpdate:
        stored, replaced, sentences = history.summaries, list[Table](), []
        if stored is not None and is_format_1(stored):
            stored, originals = migrate_summaries(stored, self.source.table)
            if originals.num_rows:
                replaced.append(originals)
                days_text = format_days(list_days(originals))
                sentences.append(f"Removed a renamed group that was counted twice on {days_text}.")
        if transferred := self._select_transferred_days(history):
            verb, days = transferred
            sentences.append(f"{verb} {format_days(list_days(days))}.")
            stored, originals = transfer.replace_days(stored, days)
            replaced.append(originals)
        changes = self._reconcile_with_source(
            stored, self._get_refresh_time(history.matching_version)
        )
        for originals in reversed(replaced):
            archived, _ = transfer.replace_days(changes.archived_summaries, originals)
            changes = replace(changes, archived_summaries=archived)
        old_columns = history.summaries.column_names if history.summaries is not None else None
        if transferred or old_columns != changes.summaries.column_names:
            changes = replace(changes, has_changes=True)
        queries, direct_request = self._evaluation.queries, self._direct_request
        build_request = partial(
            HistoryRequest.from_summaries, changes.summaries, None, queries, direct_request
        )
        has_unvalidated_labels = (
            stored is not None and changes.has_changes
        ) or self.source.invalid_days
        if has_unvalidated_labels and queries.family.predicts_labels:
            try:  # Pooling all rows validates the stored and the fresh labels together.
                build_request(
                    {opt.BY.name: [], opt.GRAIN.name: "all"}
                ).with_minimal_metrics().fetch_result()
            except Error as error:
                raise Error(
                    "The source labels are incompatible with the stored labels. History was not "
                    "modified. Convert the labels in a view, or give the evaluation a new name. "
                    f"{mark_row_values(str(error))}"
                ) from None
        version = self._build_version(history, run_id)
        # An explicit `grain` turns off `totals`, whose rows a dashboard would count twice.
        view_request = build_request({opt.GRAIN.name: direct_request.options[opt.GRAIN]})
        view_query = view_request.write_view_query(version.summary_table)
        return HistoryUpdate(version, history.versions, changes, view_query, " ".join(sentences))
