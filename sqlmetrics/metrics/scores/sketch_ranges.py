"""From stored sketches to the range of each score metric, over all the scores that the bins allow."""

from functools import cached_property

from sqlmetrics.metrics.base import Role
from sqlmetrics.metrics.scores.aggregates import ScoreAggregates, average_classes
from sqlmetrics.metrics.scores.definitions import KS_DIFFERENCE, SCORE_METRICS
from sqlmetrics.metrics.scores.points import CLASS_KEYS, rank_points
from sqlmetrics.metrics.sketches import unnest_sketch
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES
from sqlmetrics.stored_sketches import (
    BASELINE_SCORE_SKETCH,
    CALIBRATION_SKETCH,
    SCORE_SKETCH,
    SketchFormat,
)
from sqlmetrics.templating import Cte, SqlNode, When, substitute_terms

_WEIGHT_SUMS = ["SUM(positive) AS positives", "SUM(negative) AS negatives"]


class ScoreRanges:
    """Each range is a query with the group keys, `minimum` and `maximum`."""

    def __init__(self, scores: ScoreAggregates, partitions: SqlNode) -> None:
        self._scores, self._partitions = scores, partitions
        self._keys = scores.points.keys.columns

    def _merge_bins(self, sketch: SketchFormat) -> SqlNode:
        return t"""SELECT {self._keys}, {When(HAS_CLASS_SCORES, "label AS class")}, low, width, {_WEIGHT_SUMS}
            FROM ({unnest_sketch(sketch, self._keys, self._partitions)}) GROUP BY ALL"""

    @property
    def prior_metrics(self) -> Cte:
        """A fitted prior's sketch has its scores themselves, so its metrics are exact."""
        scores, bins = self._scores, t"({self._merge_bins(BASELINE_SCORE_SKETCH)})"
        # The rounding keeps a prior tied with itself, although each run sums it in another order.
        rounded, points = (
            scores.select_points(bins, Role.REFERENCE, score) for score in ("ROUND(low, 10)", "low")
        )
        return scores.merge_parts(scores.build_parts(scores.rank_points(rounded), points))

    @cached_property
    def _edges(self) -> Cte:
        # The upper edge is exclusive, so adjacent bins do not tie.
        query = t"""SELECT *, CASE WHEN is_upper THEN GREATEST(low, NEXTAFTER(low + width, low)) ELSE low END AS score
            FROM ({self._merge_bins(SCORE_SKETCH)}) CROSS JOIN (VALUES (FALSE), (TRUE)) AS sides(is_upper)"""
        return Cte(
            "score_bin_edges", "Each merged bin, at its lowest and at its highest score.", query
        )

    @cached_property
    def _extreme_ranks(self) -> Cte:
        """In the best case the positives are at their upper edges, and the negatives at their lower ones."""
        keys = [self._keys, CLASS_KEYS.columns, "is_best_case"]
        points = t"""SELECT {keys}, score, CASE WHEN is_upper = is_best_case THEN positives ELSE 0 END AS positives,
            CASE WHEN is_upper = is_best_case THEN 0 ELSE negatives END AS negatives
            FROM {self._edges} CROSS JOIN (VALUES (FALSE), (TRUE)) AS cases(is_best_case)"""
        return Cte(
            "extreme_ranks", "The best and the worst order of scores.", rank_points(points, keys)
        )

    @property
    def roc_auc(self) -> SqlNode:
        keys = [self._keys, "is_best_case"]
        per_class = t"""SELECT {keys}, {CLASS_KEYS.columns}, SUM(positives) AS support,
            {SCORE_METRICS["roc_auc"].formula} AS roc_auc FROM {self._extreme_ranks} GROUP BY ALL"""
        averaged = t"SELECT {keys}, {average_classes('roc_auc')} AS roc_auc FROM ({per_class}) GROUP BY ALL"
        return t"""SELECT {self._keys}, MIN(roc_auc) AS minimum, MAX(roc_auc) AS maximum
            FROM ({When(HAS_CLASS_SCORES, averaged, per_class)}) GROUP BY ALL"""

    @property
    def ks(self) -> SqlNode:
        """At each threshold, the true difference is between those of the worst and the best case."""
        return t"""SELECT {self._keys}, MAX(CASE WHEN is_best_case THEN -1 ELSE 1 END * {KS_DIFFERENCE}) AS minimum,
            {SCORE_METRICS["ks"].formula} AS maximum FROM {self._extreme_ranks} GROUP BY ALL"""

    @property
    def average_precision(self) -> SqlNode:
        """It is not monotonic in the scores, since tied positives raise each other's precision.

        So each bin's precision is bounded by the weights that may be, and that must be, at or above it.
        """

        def sum_opposite_edges(column: str) -> SqlNode:
            upper, lower = (
                t"""SUM(CASE WHEN is_upper = {is_upper} THEN {column} ELSE 0 END)
                OVER (PARTITION BY {self._keys} ORDER BY score DESC)"""
                for is_upper in (True, False)
            )
            return t"CASE WHEN is_upper THEN {lower} ELSE {upper} END"

        def apply_formula(tp: SqlNode, fp: SqlNode) -> SqlNode:
            terms = {"positives": "positives", "tp": tp, "fp": fp}
            return substitute_terms(SCORE_METRICS["average_precision"].formula, terms)

        limits = [
            t"MAX(CASE WHEN is_upper = {is_upper} THEN {column} END) AS {limit}_{column}"
            for column in ("tp", "fp")
            for limit, is_upper in (("min", True), ("max", False))
        ]
        bins = t"""SELECT {self._keys}, low, width, positives, {limits}
            FROM (SELECT *, {sum_opposite_edges("positives")} AS tp, {sum_opposite_edges("negatives")} AS fp
                  FROM {self._edges}) GROUP BY ALL"""
        # A positive counts itself, so its precision is 1 if no negative may be above it.
        min_tp = "CASE WHEN max_fp = 0 THEN max_tp ELSE min_tp END"
        return t"""SELECT {self._keys}, {apply_formula(min_tp, "max_fp")} AS minimum,
            {apply_formula("max_tp", "min_fp")} AS maximum FROM ({bins}) GROUP BY ALL"""

    @property
    def ece(self) -> SqlNode:
        """The stored bins are the metric's own, so it is exact."""
        formula = SCORE_METRICS["ece"].formula
        return t"""SELECT {self._keys}, {formula} AS minimum, {formula} AS maximum
            FROM (SELECT {self._keys}, bin, {_WEIGHT_SUMS}, SUM(sum) AS score_sum
                  FROM ({unnest_sketch(CALIBRATION_SKETCH, self._keys, self._partitions)}) GROUP BY ALL)
            GROUP BY ALL"""
