"""Decides, from each day's counts, whether the source's loss of rows is a purge or a correction.

A purge removes the oldest days. Any other small loss is a correction, and a large one is unresolved.
docs/retention.md lists the rules.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import attrgetter
from statistics import median

from sqlmetrics.stored_format import RetentionState

# The largest shares of a day's rows, and of its labels, that a correction removes.
MAX_ROW_LOSS, _MAX_LABEL_LOSS = 0.5, 0.1
# On the oldest day, these are a correction if no day was purged, or if another day lost as many rows.
_MAX_ISOLATED_LOSS, _MAX_SHARED_LOSS = 0.01, 0.05
_MIN_ISOLATED_LIMIT = 2
# A day's usual row count is judged from at least a week, with this relative margin.
_MIN_REFERENCE_DAY_COUNT, _VOLUME_MARGIN = 7, 0.05
_MIN_SIGNIFICANT_COUNT, _MIN_SIGNIFICANT_SHARE = 30, 0.25

type DayStates = dict[datetime.date, RetentionState]


@dataclass(frozen=True)
class Counts:
    stored: float
    fresh: float

    @property
    def loss(self) -> float:
        return max(self.stored - self.fresh, 0)

    @property
    def loss_share(self) -> float:
        return self.loss / self.stored if self.stored else 0

    @property
    def is_nearly_whole(self) -> bool:
        return self.loss <= max(_MAX_ISOLATED_LOSS * self.stored, _MIN_ISOLATED_LIMIT)


@dataclass(frozen=True)
class StoredDay:
    date: datetime.date
    state: RetentionState | None
    rows: Counts
    # `stored` excludes the labels of rows that the source has lost, in proportion.
    labels: Counts
    # Whether the source has labels or evaluated rows that are not stored, which no purge explains.
    has_additions: bool


def get_significant_count(stored_total: float) -> float:
    """Return the number of labels, or of a group's rows, below which a loss is always a correction."""
    return min(_MIN_SIGNIFICANT_COUNT, _MIN_SIGNIFICANT_SHARE * stored_total)


def get_retained_state(rows: Counts) -> RetentionState:
    return RetentionState.KEPT if rows.fresh else RetentionState.PURGED


def _is_purge_boundary(counts: Sequence[Counts], follows_purged_day: bool) -> bool:
    """Return whether the loss of the first day is unlike those of the later days."""
    first, *later = counts
    if not first.loss or (first.is_nearly_whole and not follows_purged_day):
        return False
    if not later:
        return True
    is_shared = first.loss <= 2 * max(other.loss for other in later)
    is_typical = first.loss_share <= 2 * median(other.loss_share for other in later)
    return not (is_typical or (is_shared and first.loss_share <= _MAX_SHARED_LOSS))


def _has_lost_excess(counts: Sequence[Counts]) -> bool:
    """Return whether the first day had too many rows, as from a repeated load, and now has a usual count."""
    first, *later = counts
    if len(later) < _MIN_REFERENCE_DAY_COUNT:
        return False
    limit = (1 + _VOLUME_MARGIN) * max(other.stored for other in later)
    lowest = (1 - _VOLUME_MARGIN) * median(other.fresh for other in later)
    return lowest <= first.fresh <= limit < first.stored


def _find_purged_rows(days: Sequence[StoredDay]) -> DayStates:
    absent = list(takewhile(lambda day: not day.rows.fresh, days))
    states = {day.date: RetentionState.PURGED for day in absent}
    if not (remaining := days[len(absent) :]):
        return states
    first, counts = remaining[0], [day.rows for day in remaining]
    if first.state is RetentionState.KEPT and first.rows.loss:
        states[first.date] = RetentionState.KEPT
    elif _is_purge_boundary(counts, bool(absent)):
        if absent:
            states[first.date] = RetentionState.KEPT
        elif not _has_lost_excess(counts):
            states[first.date] = RetentionState.UNRESOLVED
    elif absent and first.rows.loss_share > _MAX_SHARED_LOSS and not first.rows.is_nearly_whole:
        # A large correction of every day hides whether the purge has reached this one.
        states[first.date] = RetentionState.UNRESOLVED
    return states


def _find_purged_labels(days: Sequence[StoredDay]) -> DayStates:
    """Labels are purged by their own date, so the boundary can span several days of predictions."""
    has_lost_days = any(not day.rows.fresh for day in days[:1])
    days = [day for day in days if day.labels.stored]
    absent = list(takewhile(lambda day: not day.labels.fresh, days))
    states = {day.date: RetentionState.KEPT for day in absent}
    counts = [day.labels for day in days]
    is_purging = bool(absent) or any(
        day.labels.loss_share
        > (_MAX_LABEL_LOSS if day.state is RetentionState.KEPT else MAX_ROW_LOSS)
        for day in days[:1]
    )
    for index, day in enumerate(days[len(absent) :], len(absent)):
        is_kept = is_purging and day.state is RetentionState.KEPT and day.labels.loss
        if not (is_kept or _is_purge_boundary(counts[index:], is_purging)):
            break
        states[day.date] = (
            RetentionState.KEPT if is_purging or has_lost_days else RetentionState.UNRESOLVED
        )
    return states


def _find_large_losses(days: Sequence[StoredDay]) -> DayStates:
    unlabelled = [day for day in days if day.labels.loss_share > _MAX_LABEL_LOSS]
    significant_count = get_significant_count(sum(day.labels.stored for day in days))
    if sum(day.labels.loss for day in unlabelled) < significant_count:
        unlabelled = []
    depleted = [day for day in days if day.rows.loss_share > MAX_ROW_LOSS]
    return {day.date: RetentionState.UNRESOLVED for day in (*depleted, *unlabelled)}


def may_start_with_purge(days: Sequence[StoredDay]) -> bool:
    """Return whether the first day would be newly retained if the day before it had been purged."""
    for measure in (attrgetter("rows"), attrgetter("labels")):
        counted = [day for day in days if measure(day).stored]
        if counted and counted[0].state not in (RetentionState.KEPT, RetentionState.RESTORED):
            counts = list(map(measure, counted))
            if counts[0].loss_share > MAX_ROW_LOSS or _is_purge_boundary(counts, True):
                return True
    return False


def _is_reloaded(day: StoredDay, follows_current_day: bool) -> bool:
    """Return whether a kept day is whole enough to be compared like any other.

    A purge's boundary never follows a day that is current, so there a correction may remain.
    """
    if follows_current_day:
        return day.rows.loss_share <= MAX_ROW_LOSS and day.labels.loss_share <= _MAX_LABEL_LOSS
    return bool(day.rows.fresh) and day.rows.is_nearly_whole and day.labels.is_nearly_whole


def classify_days(
    days: Sequence[StoredDay], retention_cutoff: datetime.datetime | None
) -> DayStates:
    """Return the state of each day that keeps its stored summaries. `days` are in ascending order."""
    states: DayStates = {}
    follows_current_day = False
    for day in days:
        start = datetime.datetime.combine(day.date, datetime.time())
        has_expired = retention_cutoff is not None and start < retention_cutoff
        if day.state is RetentionState.RESTORED:
            states[day.date] = day.state
        elif (has_expired and (day.rows.loss or day.labels.loss)) or (
            day.state is RetentionState.KEPT and not _is_reloaded(day, follows_current_day)
        ):
            states[day.date] = get_retained_state(day.rows)
        elif day.rows.stored and day.rows.loss_share <= MAX_ROW_LOSS:
            follows_current_day = True
    stored_days = [day for day in days if day.rows.stored]
    # An empty table is more often a failed load than a purge.
    if retention_cutoff is None and any(day.rows.fresh for day in days):
        states = _find_purged_rows(stored_days) | states
    if any(day.labels.fresh for day in days):
        states = _find_purged_labels(stored_days) | states
    return _find_large_losses([day for day in stored_days if day.date not in states]) | states
