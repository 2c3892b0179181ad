"""The contract for metrics that are a ratio of two sums over the rows, or the root of one.

Such a metric's change can be split exactly among segments.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import MetricFamily, Validation
from sqlmetrics.preprocessing.dataset import IS_WEIGHTED
from sqlmetrics.preprocessing.rows import ROW_WEIGHT, TOTAL_ROW_COUNT
from sqlmetrics.templating import SqlNode, When

# For a row's numerator x, its denominator d and its weight w, the sums of w, wx and wd.
LINEAR_SUMS = ("weight", "numerator", "denominator")
# The sums of (wx)², w²xd and (wd)².
SQUARED_SUMS = ("squared_numerator", "product", "squared_denominator")
# A sum that is unknown. Unlike NULL, it makes every total that includes it unknown too.
UNKNOWN_SUM = "CAST('NaN' AS DOUBLE)"
_SQUARED_ROW_WEIGHT = When(opt.WEIGHT.is_given, t"{ROW_WEIGHT} * sample_weight", ROW_WEIGHT)


@dataclass(frozen=True)
class Ratio:
    # Each row's terms, in a form that the family defines.
    numerator: str
    denominator: str | None = None
    # The metric is the square root of the ratio.
    is_root: bool = False
    # The denominator changes with the predictions, as that of precision does.
    depends_on_model: bool = False


def _map_factors(*, is_mean: bool) -> dict[str, str]:
    """In a mean, d is 1. Without it several sums are the same, and DuckDB computes them once."""
    factors = (
        ("1", "x", "1", "x * x", "x", "1")
        if is_mean
        else ("1", "x", "d", "x * x", "x * d", "d * d")
    )
    return dict(zip((*LINEAR_SUMS, *SQUARED_SUMS), factors, strict=True))


def sum_terms(weight: SqlNode, squared_weight: SqlNode, *, is_mean: bool = False) -> SqlNode:
    """Return LINEAR_SUMS and SQUARED_SUMS as aggregates over the columns `x` and `d`."""
    return [
        t"""SUM(CASE WHEN {weight} > 0 THEN CAST({weight if name in LINEAR_SUMS else squared_weight} AS DOUBLE)
        * {factor} END) AS {name}"""
        for name, factor in _map_factors(is_mean=is_mean).items()
    ]


def sum_row_terms(*, is_mean: bool) -> SqlNode:
    """Return `n` and the sums, as aggregates over `RatioTerms.row_terms`."""
    unweighted = [
        t"{'COUNT(*)' if factor == '1' else t'SUM({factor})'} AS {name}"
        for name, factor in _map_factors(is_mean=is_mean).items()
    ]
    weighted = sum_terms(ROW_WEIGHT, _SQUARED_ROW_WEIGHT, is_mean=is_mean)
    return [t"{TOTAL_ROW_COUNT} AS n", When(IS_WEIGHTED, weighted, unweighted)]


class RatioTerms[Family: MetricFamily](ABC):
    """The terms of the one metric that a family's request names."""

    # By metric name.
    ratios: ClassVar[Mapping[str, Ratio]]

    def __init__(self, family: Family) -> None:
        self.family, self.keys = family, family.dataset.grouping.row_keys.columns

    @property
    @abstractmethod
    def row_terms(self) -> SqlNode:
        """A relation with the columns of the family's row scan, `is_valid`, `x` and `d`."""

    @abstractmethod
    def select_totals(self) -> SqlNode:
        """Return a query with the keys, `is_valid`, `n`, LINEAR_SUMS and SQUARED_SUMS."""

    @abstractmethod
    def select_stored_totals(self) -> SqlNode:
        """Return the same for a family over stored partitions."""

    @property
    def validation(self) -> Validation:
        """The checks for `select_totals`."""
        return self.family.validation
