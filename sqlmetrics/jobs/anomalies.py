"""The check `anomaly`: each group's daily metric values, tested against its earlier ones."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.checks import CheckOutcome, CheckResult, build_result
from sqlmetrics.errors import Error, suggest_metric
from sqlmetrics.history_store.days import DateRange
from sqlmetrics.inference.anomaly import MIN_REFERENCE_LENGTH, Observation, detect_anomaly
from sqlmetrics.inference.distributions import DEFAULT_CONFIDENCE_LEVEL
from sqlmetrics.jobs.check_config import FEED_METRICS, LEARN_FROM, SCORE_PSI, format_check_title
from sqlmetrics.jobs.conditions import EMPTY_GROUP_ADVICE
from sqlmetrics.jobs.feed_metrics import compute_daily_metrics
from sqlmetrics.jobs.windows import CheckWindows, GroupSeries, Window, add_values
from sqlmetrics.metrics.base import Direction

_WORSE_SIGNS = {Direction.HIGHER: -1, Direction.LOWER: 1, Direction.NEITHER: 0}
_RARE_NULL_SHARE = 0.05
_Z = NormalDist().inv_cdf((1 + DEFAULT_CONFIDENCE_LEVEL) / 2)


@dataclass(frozen=True)
class _MetricSeries:
    metric: str
    worse_sign: int
    window: Window
    # Each day has the fields of an Observation.
    group: GroupSeries


def _fetch_labelled_series(
    windows: CheckWindows, since: datetime.date | None
) -> Iterator[_MetricSeries]:
    if not (names := windows.check.required_columns):
        return
    request = windows.build_request(DateRange(since, windows.labelled.until), "day")
    metrics = request.available_metrics
    for name in names:
        if name not in metrics:
            advice = suggest_metric(name, [*metrics, *FEED_METRICS])
            raise Error(f"anomaly must list metrics, got '{name}'. {advice}")
    # The variance of independent rows is only a floor, above which the earlier days decide.
    options = {opt.CI: DEFAULT_CONFIDENCE_LEVEL, opt.CLUSTER: None, opt.HAS_INDEPENDENT_ROWS: True}
    request = request.with_options({opt.METRICS: tuple(names), **options})
    table = request.fetch_result().table
    for name in names:
        sign = _WORSE_SIGNS[metrics[name].direction]
        # The distance to the bound on the better side is the one that a deterioration has to exceed.
        margins = {
            -1: f"{name}_high - {name}",
            1: f"{name} - {name}_low",
            0: f"({name}_high - {name}_low) / 2",
        }
        variance = (
            f"coalesce(pow(({margins[sign]}) / {_Z}, 2), 0)"
            if f"{name}_low" in table.column_names
            else "0"
        )
        for group in windows.split_series(table, f"{name}, n, {variance}").values():
            yield _MetricSeries(name, sign, windows.labelled, group)


def _fetch_feed_series(
    windows: CheckWindows, since: datetime.date | None
) -> Iterator[_MetricSeries]:
    if names := windows.check.feed_metrics:
        table = compute_daily_metrics(windows, DateRange(since, windows.latest.until))
    for name in names:
        for group in windows.split_series(table, f"{name}, n, {name}_variance").values():
            yield _MetricSeries(name, int(name == SCORE_PSI), windows.latest, group)


def _evaluate_series(
    series: _MetricSeries, series_count: int
) -> tuple[CheckOutcome | None, dict[str, Any]]:
    """Return the outcome, or None if there are too few earlier days, and the values to report."""
    rows, row = series.group.rows_by_day, dict[str, Any](metric=series.metric)
    days = sorted(
        day for day, (value, row_count, _) in rows.items() if value is not None and row_count
    )
    if not (window_length := sum(day >= series.window.since for day in days)):
        # Without a reference, the index is NULL on every day.
        is_new = series.metric == SCORE_PSI and min(rows) >= series.window.since
        return None if is_new else CheckOutcome.UNDECIDED, row | {"value": None}
    # A metric such as precision becomes undefined when the model breaks.
    is_null = {day: value is None for day, (value, row_count, _) in rows.items() if row_count}
    recent = [is_null[day] for day in is_null if day >= series.window.since]
    earlier = [is_null[day] for day in is_null if day < series.window.since]
    if earlier and fmean(recent) > 0.5 and fmean(earlier) < _RARE_NULL_SHARE:
        return CheckOutcome.UNDECIDED, row | {"value": None}
    observations = [Observation(*map(float, rows[day])) for day in days]
    anomaly = detect_anomaly(observations, window_length, series.worse_sign, series_count)
    if anomaly is None:
        return None, row
    row |= {
        "value": anomaly.value,
        "expected": anomaly.expected,
        "days": anomaly.span,
        "z_score": anomaly.z_score,
    }
    if anomaly.failure_start is None:
        return CheckOutcome.PASSED, row
    return CheckOutcome.FAILED, row | {"failing_since": days[anomaly.failure_start]}


def evaluate_anomaly(windows: CheckWindows) -> CheckResult:
    learn_from, title = windows.check.options[LEARN_FROM], format_check_title(windows.check.table)
    since = datetime.date.fromisoformat(learn_from) if learn_from else None
    ranges = {
        window: windows.get_group_range(window) for window in (windows.labelled, windows.latest)
    }
    all_series = [
        series
        for series in (*_fetch_labelled_series(windows, since), *_fetch_feed_series(windows, since))
        if max(series.group.rows_by_day) in ranges[series.window]
    ]
    evaluated = []
    for series in all_series:
        outcome, values = _evaluate_series(series, len(all_series))
        evaluated.append((outcome, add_values(series.group.values, values)))
    rows = {
        key: [row for outcome, row in evaluated if outcome is key] for key in (*CheckOutcome, None)
    }
    total, notes = f"of {len(evaluated):,} series", []
    requirement = f"at least {MIN_REFERENCE_LENGTH} days with a value before the window"
    if rows[None]:
        notes.append(
            f"{len(rows[None]):,} {total} are not judged yet, since that takes {requirement}."
        )
    if failed := rows[CheckOutcome.FAILED]:
        result = build_result(
            CheckOutcome.FAILED, f"Check failed on {len(failed):,} {total}: {title}", failed
        )
        notes.append(f"To accept a new level, set {LEARN_FROM.name} in the check to its first day.")
    elif undecided := rows[CheckOutcome.UNDECIDED]:
        summary = (
            f"Check undecided, as {len(undecided):,} {total} lack values in the window: {title}"
        )
        result = build_result(CheckOutcome.UNDECIDED, summary, undecided)
        notes.append(EMPTY_GROUP_ADVICE)
    elif rows[CheckOutcome.PASSED]:
        result = CheckResult(CheckOutcome.PASSED)
    else:
        result, notes = (
            CheckResult(
                CheckOutcome.UNDECIDED, f"Check undecided, as it needs {requirement}: {title}"
            ),
            [],
        )
    return replace(result, all_rows=[row for _, row in evaluated], notes=tuple(notes))
