"""The windows of days that a check reads, and queries over them."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import select_values
from sqlmetrics.execution import QueryRequest
from sqlmetrics.history_store.days import DateRange, add_days
from sqlmetrics.history_store.evaluation import Evaluation
from sqlmetrics.history_store.feed import fetch_daily_feed, list_group_aliases
from sqlmetrics.history_store.reading import HistoryRequest
from sqlmetrics.history_store.store import to_json
from sqlmetrics.history_store.transfer import drop_days_without_keys
from sqlmetrics.jobs.check_config import FORGET_AFTER, LAST, WindowCheck
from sqlmetrics.stored_format import GROUP_PREFIX, PERIOD, ROW_COUNT, SKIPPED_COUNT

# The values of a check's group columns, as text, since NaN and lists cannot be dictionary keys.
type GroupKey = str


def add_values(group: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row to report. A value gets a suffix if a group column has its name."""
    return {**group, **{name + "_" * (name in group): value for name, value in values.items()}}


@dataclass(frozen=True)
class Window:
    since: datetime.date
    # Exclusive.
    until: datetime.date
    # The day after the last one that has ended.
    complete_until: datetime.date

    @property
    def date_range(self) -> DateRange:
        return DateRange(self.since, self.until)


@dataclass(frozen=True)
class GroupSeries:
    values: Mapping[str, Any]
    rows_by_day: dict[datetime.date, tuple[Any, ...]]


@dataclass(frozen=True)
class CheckWindows:
    check: WindowCheck
    evaluation: Evaluation
    direct_request: QueryRequest
    summaries: Table
    now: datetime.datetime

    def _build_window(self, end: datetime.datetime) -> Window:
        """Return the whole days that overlap [`end` - `last`, `end`)."""
        since = self.evaluation.get_local_time(end, self.check.options[LAST]).date()
        until = add_days((end - datetime.timedelta(microseconds=1)).date(), 1)
        return Window(since, until, end.date())

    @cached_property
    def labelled(self) -> Window:
        return self._build_window(self.evaluation.get_label_cutoff(self.now))

    @cached_property
    def latest(self) -> Window:
        return self._build_window(self.now)

    @cached_property
    def needs_labels(self) -> bool:
        others = set(self.check.required_columns) - {ROW_COUNT, SKIPPED_COUNT}
        return bool(others - set(map(str.lower, self.groups)) or not self.check.feed_metrics)

    @property
    def main(self) -> Window:
        return self.labelled if self.needs_labels else self.latest

    def get_previous_range(self, window: Window) -> DateRange:
        since = self.evaluation.get_local_time(window.since, self.check.options[LAST]).date()
        return DateRange(since, window.since)

    def get_group_range(self, window: Window) -> DateRange:
        """Return the days on which a group must have had rows to be expected in `window`."""
        if not (duration := self.check.options[FORGET_AFTER]):
            return DateRange(until=window.until)
        end = self.now if window is self.latest else self.evaluation.get_label_cutoff(self.now)
        since = self.evaluation.get_local_time(end, duration).date()
        return DateRange(min(since, window.since), window.until)

    def exclude_ungrouped_days(self) -> Self:
        """Drop the days that were carried over from a version without one of the check's groups."""
        names = set(self.summaries.column_names)
        keys = [key for name in self.groups if (key := GROUP_PREFIX + name) in names]
        return replace(self, summaries=drop_days_without_keys(self.summaries, keys))

    def build_request(self, date_range: DateRange, grain: str = "all") -> HistoryRequest:
        arguments = {
            option.name: self.check.table.get(option.name) for option in (opt.BY, opt.WHERE)
        }
        arguments |= {
            opt.GRAIN.name: grain,
            opt.SINCE.name: date_range.since,
            opt.UNTIL.name: date_range.until,
        }
        return HistoryRequest.from_summaries(
            self.summaries, None, self.evaluation.queries, self.direct_request, arguments
        )

    def fetch_counts(self, date_range: DateRange, grain: str = "all") -> Table:
        return self.build_request(date_range, grain).with_minimal_metrics().fetch_result().table

    @cached_property
    def groups(self) -> tuple[str, ...]:
        return self.build_request(DateRange()).group_columns

    @cached_property
    def feed(self) -> Table:
        return fetch_daily_feed(self.build_request(DateRange(until=self.latest.until)))

    def serialize_group(self, row: Mapping[str, Any]) -> GroupKey:
        """Return the same key for a row of a result and for its copy in the log."""
        return to_json([row.get(name) for name in self.groups])

    def split_series(self, table: Table, columns: str) -> dict[GroupKey, GroupSeries]:
        """Evaluate the select list `columns` on a table with a row per group and day."""
        groups, series = self.groups, dict[GroupKey, GroupSeries]()
        aliases = list_group_aliases(len(groups))
        table = table.rename_columns([*aliases, *table.column_names[len(groups) :]])
        select_list = ", ".join([PERIOD, *aliases, columns])
        for day, *values in select_values(table, select_list):
            key = repr(values[: len(groups)])
            if key not in series:
                series[key] = GroupSeries(dict(zip(groups, values, strict=False)), {})
            series[key].rows_by_day[day] = tuple(values[len(groups) :])
        return series
