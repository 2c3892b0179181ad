"""A weighted median or quantile: a window column over the rows, and then an aggregate over that."""

from sqlmetrics.preprocessing.dataset import IS_WEIGHTED
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.templating import FALSE, IS_DISTRIBUTED, Condition, SqlNode, When

# The tolerance for a running sum of weights to equal one half.
_EPSILON = 1e-13
USES_RUNNING_SHARE = IS_WEIGHTED | IS_DISTRIBUTED


def build_weighted_share(value: SqlNode, keys: SqlNode, weight: SqlNode) -> SqlNode:
    """Return the share of a group's weight at or below each row's value."""
    return t"""SUM({weight}) OVER (PARTITION BY {keys} ORDER BY {value} ASC)
        / SUM({weight}) OVER (PARTITION BY {keys})"""


def build_running_share(alias: str, value: SqlNode, keys: SqlNode) -> SqlNode:
    """Return the column that `build_median` reads, if it needs one."""
    return When(USES_RUNNING_SHARE, t"{build_weighted_share(value, keys, ROW_WEIGHT)} AS {alias}")


def build_weighted_quantile(value: SqlNode, share: str, level: SqlNode) -> SqlNode:
    """Return the lowest value with at least `level` of the weight at or below it."""
    return t"MIN(CASE WHEN {share} >= {level} - {_EPSILON} THEN {value} END)"


def build_quantile(value: SqlNode, share: str, level: SqlNode) -> SqlNode:
    weighted = build_weighted_quantile(value, share, level)
    return When(USES_RUNNING_SHARE, weighted, t"QUANTILE_DISC({value}, {level})")


def build_weighted_median(value: SqlNode, share: str, takes_lower: Condition = FALSE) -> SqlNode:
    """Return the mean of the two middle values, or with `takes_lower` the lower one."""
    lower = build_weighted_quantile(value, share, "0.5")
    upper = t"MIN(CASE WHEN {share} > 0.5 + {_EPSILON} THEN {value} END)"
    return When(takes_lower, lower, t"({lower} + {upper}) / 2")


def build_median(value: SqlNode, share: str, takes_lower: Condition = FALSE) -> SqlNode:
    weighted = build_weighted_median(value, share, takes_lower)
    return When(USES_RUNNING_SHARE, weighted, t"MEDIAN({value})")
