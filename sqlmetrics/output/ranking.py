"""The order of groups from worst to best, for tables and charts that cannot show every group."""

from collections.abc import Sequence
from statistics import median

from sqlmetrics.metrics.base import Direction, Metric
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.output.result_view import Record

# Without an interval, a value from fewer rows, or from fewer of one class, is mostly noise.
_MIN_ROW_COUNT, _MIN_CLASS_SIZE = 30, 3


def is_ranked_by_ratio(metric: Metric) -> bool:
    """Return whether the metric grows with a group's scale, so that its baseline must normalize it."""
    is_error = metric.name in REGRESSION_METRICS and metric.direction is Direction.LOWER
    return is_error or metric.name == "cost"


def _is_small_sample(row: Record) -> bool:
    has_rare_class = "tp" in row and (
        min(row["tp"] + row["fn"], row["fp"] + row["tn"]) < _MIN_CLASS_SIZE
    )
    return row["n"] < _MIN_ROW_COUNT or has_rare_class


def sort_worst_first(rows: Sequence[Record], metric: Metric) -> list[Record]:
    """Sort by the favorable end of each interval, so that noise does not put small groups first.

    Small groups without an interval come next, and undefined values last.
    """
    name, baseline_column = metric.name, f"baseline_{metric.name}"
    baselines = [row[baseline_column] for row in rows if row.get(baseline_column)]
    # For a group whose baseline is 0 or NULL.
    default_scale = median(baselines) if baselines else 1

    def get_sort_key(row: Record) -> tuple[int, float]:
        value, low, high = row[name], row.get(f"{name}_low"), row.get(f"{name}_high")
        if value is None:
            return 2, 0
        tier = int(low is None and _is_small_sample(row))
        if low is None or high is None:
            low = high = value
        if metric.direction is Direction.HIGHER:
            return tier, high
        if metric.direction is Direction.NEITHER:
            return tier, -max(low, -high, 0)
        scale = (row.get(baseline_column) or default_scale) if is_ranked_by_ratio(metric) else 1
        return tier, -low / scale

    return sorted(rows, key=get_sort_key)


def sort_differences_worst_first(rows: Sequence[Record], metric: Metric) -> list[Record]:
    """Sort the `compare` rows of one metric by verdict, and then by the favorable end of each interval."""
    bound, sign = ("high", 1) if metric.direction is Direction.HIGHER else ("low", -1)

    def get_sort_key(row: Record) -> tuple[bool, bool, float]:
        difference = row[f"difference_{bound}"]
        return row["verdict"] != "worse", difference is None, sign * (difference or 0)

    return sorted(rows, key=get_sort_key)
