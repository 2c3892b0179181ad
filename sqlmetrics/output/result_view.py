"""A result's rows with the metadata that tables, charts and reports need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlmetrics.inference.intervals import WilsonInterval
from sqlmetrics.metrics.base import Direction, Metric

Record = Mapping[str, Any]


@dataclass(frozen=True)
class ResultView:
    query_name: str
    columns: Sequence[str]
    rows: Sequence[Record]
    group_columns: Sequence[str]
    # The columns that identify a row within its group.
    row_keys: Sequence[str]
    metrics: Mapping[str, Metric]
    baseline_description: str
    # Averages over classes, shown after their group's rows. `class` holds the type of average.
    footer: Sequence[Record]
    # The number of result rows that were truncated from `rows`.
    omitted_row_count: int
    # None if `ci` was not given.
    confidence_level: float | None = None
    # False if the baseline is a column of predictions.
    has_constant_baseline: bool = True
    # A sentence from the query about its result.
    legend: str | None = None


def _is_perfect_by_construction(metric: Metric, baseline: float) -> bool:
    """A rate within one actual class, such as recall, is perfect if that class is always predicted."""
    denominator = metric.interval.denominator if isinstance(metric.interval, WilsonInterval) else ""
    is_class_rate = set((denominator or "").split(" + ")) in ({"tp", "fn"}, {"tn", "fp"})
    best_value = 1 if metric.direction is Direction.HIGHER else 0
    return is_class_rate and abs(baseline - best_value) <= 1e-12


def is_better_than_baseline(
    metric: Metric, value: float | None, baseline: float | None, is_constant: bool = True
) -> bool | None:
    """Return whether `value` is better by more than rounding error, or None if there is no order.

    It is also None where the baseline `is_constant` and perfect by construction.
    """
    if value is None or baseline is None or metric.direction is Direction.NEITHER:
        return None
    if is_constant and _is_perfect_by_construction(metric, baseline):
        return None
    gain = value - baseline if metric.direction is Direction.HIGHER else baseline - value
    return gain > 1e-12 * max(abs(value), abs(baseline))


class Total:
    """The label of a group column that a subtotal or total row aggregates over."""

    def __str__(self) -> str:
        return "total"


def list_group_labels(row: Record, group_columns: Sequence[str]) -> list[object]:
    """Return the group values of `row`, with `Total` for the last `rollup_level` of them."""
    keys = [name for name in group_columns if name != "rollup_level"]
    kept_count = len(keys) - (row["rollup_level"] if "rollup_level" in group_columns else 0)
    return [row[name] if index < kept_count else Total() for index, name in enumerate(keys)]
