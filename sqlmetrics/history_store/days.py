"""Sets of days, as SQL and as text."""

import datetime
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import groupby

from arro3.core import Table

from sqlmetrics.backends.duckdb.results import select_values
from sqlmetrics.stored_format import PERIOD

# None is the day of the rows whose date is NULL.
type Day = datetime.date | None

_MAX_RANGES_LISTED = 10


@dataclass(frozen=True)
class DateRange:
    since: datetime.date | None = None
    # Exclusive.
    until: datetime.date | None = None

    def __contains__(self, day: Day) -> bool:
        if day is None:
            return self.since is None and self.until is None
        return (self.since or day) <= day and (self.until is None or day < self.until)

    def __and__(self, other: DateRange) -> DateRange:
        return DateRange(
            max(filter(None, (self.since, other.since)), default=None),
            min(filter(None, (self.until, other.until)), default=None),
        )

    @property
    def condition(self) -> str:
        bounds = ((">=", self.since), ("<", self.until))
        return (
            " AND ".join(f"{PERIOD} {sign} DATE '{day}'" for sign, day in bounds if day) or "TRUE"
        )


def add_days(day: datetime.date, count: int) -> datetime.date:
    return day + datetime.timedelta(days=count)


def build_day_condition(days: Collection[Day]) -> str:
    dates = ", ".join(f"'{day}'" for day in days if day)
    return f"coalesce(list_contains(CAST([{dates}] AS DATE[]), {PERIOD}), {None in days})"


def list_days_by_condition(table: Table, *conditions: str) -> list[list[Day]]:
    """Return, for each SQL condition, the days of the rows that meet it."""
    aggregates = (f"coalesce(list(DISTINCT {PERIOD}) FILTER ({test}), [])" for test in conditions)
    return list(select_values(table, ", ".join(aggregates))[0])


def list_days(table: Table) -> list[Day]:
    return list_days_by_condition(table, "TRUE")[0]


def format_day_count(count: int) -> str:
    return f"{count:,} day{'s' * (count != 1)}"


def format_days(days: Iterable[Day]) -> str:
    """Return text such as '3 days (2024-01-01 to 2024-01-02, 2024-01-09)'."""
    days, ranges = set(days), []
    for _, items in groupby(
        enumerate(sorted(filter(None, days))), lambda item: item[1].toordinal() - item[0]
    ):
        first, *others = (day for _, day in items)
        ranges.append(f"{first} to {others[-1]}" if others else str(first))
    ranges += ["rows without a date"] * (None in days)
    if len(ranges) > _MAX_RANGES_LISTED:
        ranges[_MAX_RANGES_LISTED - 2 : -1] = ["..."]
    return format_day_count(len(days)) + f" ({', '.join(ranges)})" * bool(days)
