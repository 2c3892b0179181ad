"""Finds a dead, thin or mostly NULL feed, by comparing each group with its own earlier days."""

import datetime
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from statistics import median
from typing import Any

from sqlmetrics import stored_format
from sqlmetrics.history_store.days import DateRange, format_day_count
from sqlmetrics.jobs.check_config import FORGET_AFTER, MAX_GAP, MIN_VOLUME
from sqlmetrics.jobs.windows import CheckWindows, Window, add_values

type DailyCounts = Mapping[datetime.date, int]

# A smaller shortfall is often chance.
_MIN_EXPECTED_COUNT = 30
_REFERENCE_WEEK_COUNT, _REFERENCE_GAP_COUNT = 12, 60
_MAX_NULL_SHARE = 0.95


def _sum_windows(counts: DailyCounts, window: Window) -> tuple[int, float]:
    """Return the count over the window's complete days, and its median on the same weekdays before."""
    start, length = window.since.toordinal(), (window.complete_until - window.since).days
    by_ordinal = {day.toordinal(): count for day, count in counts.items()}
    first_day = min(by_ordinal, default=start)
    first_week = max(-(-length // 7), 1)
    starts = (start - 7 * week for week in range(first_week, first_week + _REFERENCE_WEEK_COUNT))
    current, *earlier = (
        sum(by_ordinal.get(day, 0) for day in range(max(first, first_day), first + length))
        for first in (start, *(other for other in starts if other >= first_day))
    )
    return current, median(earlier or [0])


def _find_silence(windows: CheckWindows, predictions: DailyCounts) -> str | None:
    days = sorted(day for day, count in predictions.items() if count)[-_REFERENCE_GAP_COUNT:]
    if not days:
        return None
    today, message = windows.now.date(), f"no predictions since {days[-1]}"
    if duration := windows.check.options[MAX_GAP]:
        return (
            message
            if days[-1] < windows.evaluation.get_local_time(today, duration).date()
            else None
        )
    if not (gaps := sorted((later - day).days for day, later in pairwise(days))):
        return None
    # The 90th percentile allows for weekends, and ignores an earlier outage.
    usual_gap, silence = gaps[len(gaps) * 9 // 10], (today - days[-1]).days
    daily_rate = sum(predictions[day] for day in days[1:]) / sum(gaps)
    if silence > usual_gap + max(usual_gap // 2, 1) and daily_rate * silence >= _MIN_EXPECTED_COUNT:
        return f"{message}, where the usual gap is {format_day_count(usual_gap)}"
    return None


def _find_shortfall(counts: DailyCounts, window: Window, noun: str, min_share: float) -> str | None:
    count, usual = _sum_windows(counts, window)
    if usual >= _MIN_EXPECTED_COUNT and count < min_share * usual:
        return f"{count:,} {noun} from {window.since}, where {usual:,.0f} are usual"
    return None


def _find_nulls(predictions: DailyCounts, rows: DailyCounts, window: Window) -> str | None:
    (count, usual), (row_count, usual_rows) = (_sum_windows(c, window) for c in (predictions, rows))
    min_share = max(usual / usual_rows / 2 if usual_rows else 0, 1 - _MAX_NULL_SHARE)
    if row_count >= _MIN_EXPECTED_COUNT and count < min_share * row_count:
        return f"{1 - count / row_count:.0%} of the predictions from {window.since} are NULL"
    return None


def list_feed_problems(windows: CheckWindows) -> Iterator[dict[str, Any]]:
    """Yield each affected group's values, with the first `problem` that it has."""
    options = windows.check.options
    if not (min_share := options[MIN_VOLUME]) and MAX_GAP not in options:
        return
    labelled = {}
    if windows.direct_request.label_cutoff and windows.needs_labels:
        counts = windows.fetch_counts(DateRange(until=windows.labelled.until), "day")
        labelled = windows.split_series(counts, stored_format.ROW_COUNT)
    active_since = (
        windows.get_group_range(windows.latest).since if FORGET_AFTER in options else None
    )
    series_by_group = windows.split_series(windows.feed, "n_rows, coalesce(n_predicted, n_rows)")
    for key, series in series_by_group.items():
        if active_since and max(series.rows_by_day) < active_since:
            continue
        rows, predictions = ({d: row[i] for d, row in series.rows_by_day.items()} for i in (0, 1))
        problems = [_find_silence(windows, predictions)]
        # Rows that arrive late are always few in the latest window.
        checked = [windows.main, *[windows.latest] * (MAX_GAP not in options)] if min_share else []
        for window in dict.fromkeys(checked):
            problems.append(_find_nulls(predictions, rows, window))
            problems.append(_find_shortfall(predictions, window, "predictions", min_share))
        if key in labelled:
            counts_by_day = {day: count for day, (count,) in labelled[key].rows_by_day.items()}
            problems.append(
                _find_shortfall(counts_by_day, windows.labelled, "labelled rows", min_share)
            )
        if problem := next(filter(None, problems), None):
            yield add_values(series.values, {"problem": problem})


def list_label_shortfalls(
    windows: CheckWindows, counts: Sequence[Mapping[str, Any]], log: Sequence[Mapping[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Without `label_delay` a window is never fully labelled, so compare it with earlier runs of the check.

    `counts` has each group's `n` and `n_skipped`. The groups are judged together if none stands out.
    """
    today = windows.now.date()
    runs = [
        row
        for row in log
        if row["outcome"] in (stored_format.PASSED, stored_format.FAILED)
        and (age := (today - row["as_of"].date()).days) > 0
        and age % 7 == 0
    ][-_REFERENCE_WEEK_COUNT:]

    def find_problem(row: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]]) -> str | None:
        shares = [
            other["n"] / (other["n"] + other["n_skipped"]) for other in earlier if other.get("n")
        ]
        usual = median(shares or [0]) * (row["n"] + row["n_skipped"])
        if usual >= _MIN_EXPECTED_COUNT and row["n"] < windows.check.options[MIN_VOLUME] * usual:
            return f"{row['n']:,} labelled rows, where earlier runs suggest {usual:,.0f}"
        return None

    earlier_by_group = defaultdict(list)
    for row in chain.from_iterable(json.loads(run["results"] or "[]") for run in runs):
        earlier_by_group[windows.serialize_group(row)].append(row)
    problems = [
        add_values({name: row[name] for name in windows.groups}, {"problem": problem})
        for row in counts
        if (problem := find_problem(row, earlier_by_group[windows.serialize_group(row)]))
    ]
    total = {name: sum(row[name] for row in counts) for name in ("n", "n_skipped")}
    if not problems and (problem := find_problem(total, runs)):
        problems.append({"problem": problem})
    yield from problems
