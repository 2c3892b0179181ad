"""A row's influence on average precision: its own precision, and its effect on those at or below it."""

from sqlmetrics.metrics.base import Role
from sqlmetrics.templating import SqlNode


def add_precision_sums(points: SqlNode, keys: SqlNode, roles: tuple[Role, ...]) -> SqlNode:
    """Add `tp_above` and `fp_above`, which include ties, and the sums that the influence reads."""
    counts = [
        t"SUM({side}) OVER (PARTITION BY {keys} ORDER BY {role}score DESC) AS {role}{count}_above"
        for role in roles
        for side, count in (("positives", "tp"), ("negatives", "fp"))
    ]
    # A precision's derivative by tp is fp / (tp + fp)², and that by fp is -tp / (tp + fp)².
    effects = [
        t"""SUM(COALESCE(positives * {role}{count}_above / POWER({role}tp_above + {role}fp_above, 2), 0))
        OVER (PARTITION BY {keys} ORDER BY {role}score ASC) AS {role}{name}"""
        for role in roles
        for count, name in (("fp", "precision_gain"), ("tp", "precision_loss"))
    ]
    return t"SELECT *, {effects} FROM (SELECT *, {counts} FROM ({points}))"


def build_precision_influence(role: Role) -> SqlNode:
    """It also reads the group's `all_positives` and `average_precision`."""
    return t"""CASE WHEN positives > 0
        THEN {role}tp_above / ({role}tp_above + {role}fp_above) - {role}average_precision + {role}precision_gain
        ELSE -{role}precision_loss END / all_positives"""
