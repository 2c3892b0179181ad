"""The default baseline of `pinball`: the constant with the least loss, which is that quantile."""

from sqlmetrics import options as opt
from sqlmetrics.metrics.residuals.medians import build_quantile, build_running_share
from sqlmetrics.preprocessing.dataset import Reference
from sqlmetrics.preprocessing.rows import IS_VALID_ROW
from sqlmetrics.templating import Condition, SqlNode

PINBALL = "pinball"
# The term with the loss of that baseline, and the column with its prediction.
QUANTILE_TERM, QUANTILE_COLUMN = "pinball_at_quantile", "baseline_quantile"


def has_quantile_baseline(reference: Reference) -> Condition:
    """History reads a trained baseline like a column, so this tests the option."""
    return ~opt.BASELINE.is_given & (reference.is_per_group | opt.BASELINE_FROM.is_given)


def fit_quantile(keys: SqlNode, rows: SqlNode) -> SqlNode:
    """Return a query with the column `baseline` per key."""
    return t"""SELECT {keys}, {build_quantile("actual", "share", opt.QUANTILE.parameter)} AS baseline
        FROM (SELECT *, {build_running_share("share", "actual", keys)} FROM {rows} WHERE {IS_VALID_ROW}) GROUP BY ALL"""
