"""The lines of a failed check's message that name the segment behind a drop."""

import datetime
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from sqlmetrics import checks
from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import to_records
from sqlmetrics.errors import Error
from sqlmetrics.history_store.changes import CHANGE_OPTIONS, ChangeRequest
from sqlmetrics.history_store.days import DateRange
from sqlmetrics.history_store.transfer import drop_days_without_keys
from sqlmetrics.jobs.check_config import ANOMALY, LEARN_FROM
from sqlmetrics.jobs.windows import CheckWindows
from sqlmetrics.metrics.base import Direction
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.options.base import parse_options
from sqlmetrics.output import changes
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_label
from sqlmetrics.queries.changes.totals import METRIC, RATIOS, SPLIT
from sqlmetrics.queries.verdicts import UNCLEAR
from sqlmetrics.stored_format import GROUP_PREFIX

_LOGGER = logging.getLogger("sqlmetrics")
_MAX_LINES, _MAX_QUERIES = 3, 6
# An anomaly's failing days are compared with this many days before them.
_REFERENCE_DAY_COUNT = 28


@dataclass(frozen=True)
class _Comparison:
    metric: str
    since: datetime.date
    split: datetime.date


def _list_comparisons(windows: CheckWindows, row: Mapping[str, Any]) -> list[_Comparison]:
    """Return what may explain a failed row. Feed metrics read other rows than the summaries' counts."""
    check, window = windows.check, windows.labelled
    if ANOMALY in check.options:
        metric, split = (
            row[name + "_" * (name in windows.groups)] for name in ("metric", "failing_since")
        )
        metrics, since = [metric], split - datetime.timedelta(_REFERENCE_DAY_COUNT)
        if learn_from := check.options[LEARN_FROM]:
            since = max(since, datetime.date.fromisoformat(learn_from))
    else:
        metrics = list(checks.find_checked_metrics(check.required_columns, RATIOS, windows.groups))
        since, split = windows.get_previous_range(window).since, window.since
    return [
        _Comparison(name, since, split)
        for name in metrics
        if name in RATIOS and (METRICS[name].direction is not Direction.NEITHER or name == "bias")
    ]


def _is_drop(metric: str, before: float, after: float) -> bool:
    match METRICS[metric].direction:
        case Direction.HIGHER:
            loss = before - after
        case Direction.LOWER:
            loss = after - before
        case _:
            loss = abs(after) - abs(before)
    return loss > 1e-9 * abs(before)


def _describe_cause(comparison: _Comparison, rows: Sequence[Record]) -> str | None:
    """`rows` are one group's. Return None without a drop, or without two segments to choose from."""
    metric, segments = comparison.metric, changes.split_columns(rows)[0]
    before, after = (segments[0][f"overall_{period}"] for period in ("before", "after"))
    if before is None or after is None or not _is_drop(metric, before, after):
        return None
    if sum(bool(row["n_before"] or row["n_after"]) for row in segments) < 2:
        return None

    def get_share(row: Record) -> float:
        return float((row["mix_effect"] + row["rate_effect"]) / (after - before))

    cause, decimals = max(segments, key=get_share), changes.count_decimals(segments)
    row_shares = [
        cause[name] / sum(row[name] for row in segments) for name in ("n_before", "n_after")
    ]
    if abs(cause["mix_effect"]) > abs(cause["rate_effect"]):
        reason = "its share of the rows went from {:.0%} to {:.0%}".format(*row_shares)
    else:
        first, second = (
            changes.format_value(cause[f"value_{p}"], decimals) for p in ("before", "after")
        )
        reason = f"its {metric} went from {first} to {second}, on {row_shares[1]:.0%} of the rows"
        if cause["p_value"] is not None and cause["verdict"] == UNCLEAR:
            reason += ", which may be noise"
    share = "all" if get_share(cause) >= 0.995 else f"{get_share(cause):.0%}"
    return (
        f"{changes.describe_change(metric, cause, decimals)} since {comparison.split}. "
        f"{cause['column_name']} = {format_label(cause['segment'])} explains {share} of that: {reason}."
    )


def _list_explanations(
    windows: CheckWindows, failed_rows: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    if not (stored_groups := windows.direct_request.options[opt.BY]):
        return
    keys = [GROUP_PREFIX + name for name in stored_groups]
    windows = replace(windows, summaries=drop_days_without_keys(windows.summaries, keys))
    # If the check is by all the groups, they are the segments of the pooled metric.
    checked_groups = windows.build_request(DateRange()).options[opt.BY] or ()
    is_pooled = len(checked_groups) == len(stored_groups)

    @cache
    def fetch_rows(comparison: _Comparison) -> tuple[tuple[str, ...], Sequence[Record]]:
        request = windows.build_request(DateRange(comparison.since, windows.labelled.until))
        options = parse_options(
            CHANGE_OPTIONS, {METRIC.name: comparison.metric, SPLIT.name: comparison.split}
        )
        request = ChangeRequest.from_history(
            request.with_options({opt.BY: None} if is_pooled else {}), options
        )
        return request.group_columns, to_records(request.fetch_result().table)

    lines: set[str] = set()
    for row in failed_rows:
        for comparison in _list_comparisons(windows, row):
            if len(lines) == _MAX_LINES or fetch_rows.cache_info().currsize > _MAX_QUERIES:
                return
            try:
                groups, rows = fetch_rows(comparison)
            except (
                Error
            ):  # The metric has no split in this evaluation, as a macro average has none.
                continue
            group = {name: row[name] for name in groups}
            rows = [r for r in rows if repr({name: r[name] for name in groups}) == repr(group)]
            if rows and (cause := _describe_cause(comparison, rows)):
                labels = ", ".join(
                    f"{name} = {format_label(value)}" for name, value in group.items()
                )
                line = f"{f'For {labels}' if labels else 'Overall'}, {cause}"
                if line not in lines:
                    lines.add(line)
                    yield line


def explain_failure(windows: CheckWindows, result: checks.CheckResult) -> checks.CheckResult:
    """Return `result` with the same outcome, and any explanations at the end of its message."""
    try:
        lines = list(_list_explanations(windows, result.rows))
    except Exception as error:
        _LOGGER.debug("A failed check was not explained: %s", type(error).__name__)
        return result
    return replace(result, message="\n".join([result.message, *lines]))
