"""The cluster-robust variance of a metric: the sum of the squares of its clusters' influences.

A row's *influence* is its weight times the metric's derivative by that weight, less their mean.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import StudentInterval, Uncertainty, WilsonInterval
from sqlmetrics.preprocessing.clusters import (
    IS_EXPLICIT,
    MIN_CLUSTER_COUNT,
    is_applicable,
    split_clusterings,
)
from sqlmetrics.preprocessing.grouping import Keys
from sqlmetrics.templating import Cte, Granularity, SqlNode, When

INFLUENCE_PREFIX = "influence_on_"
# The column of a query for influences with the number of rows that each represents.
REPRESENTED_ROWS = (
    t"{When(opt.COUNT.is_given, 'row_count', 'CAST(1 AS DOUBLE)')} AS represented_rows"
)
# A lower variance of a metric from 0 to 1 is a rounding error.
_MIN_VARIANCE = "1e-20"
# A row without a cluster has another id in each part of the influences, and only one part counts it.
CLUSTER_COUNT = "COUNT(NULLIF(represented_rows, 0))"
# A large cluster pulls the estimate toward itself, so its influence understates its deviation. The
# variance is then the jackknife's, with Satterthwaite's degrees of freedom for such cluster sizes.
_IS_DOMINATED = t"MAX(share) > GREATEST(0.1, 2 / {CLUSTER_COUNT})"
_EFFECTIVE_COUNT = t"""CASE WHEN {_IS_DOMINATED}
    THEN GREATEST(POWER(SUM(share * share), 2) / SUM(POWER(share, 4)), {MIN_CLUSTER_COUNT}) ELSE {CLUSTER_COUNT} END"""


@dataclass(frozen=True)
class ClusteredVariance:
    keys: Keys
    # A query with `keys`, `cluster_id`, REPRESENTED_ROWS and each metric's influence.
    influences: SqlNode
    # Applies a function to the name of each metric that has an influence.
    map_names: Callable[[Callable[[str], SqlNode]], SqlNode]
    materializes_sums: bool = False

    @cached_property
    def sums(self) -> Cte:
        rows = split_clusterings(
            t"({self.influences})", "source.cluster_id", "clustering", "cluster_hash"
        )
        sums = self.map_names(
            lambda name: t"SUM({INFLUENCE_PREFIX}{name}) AS {INFLUENCE_PREFIX}{name}"
        )
        # DuckDB would hash even a constant key.
        query = t"""SELECT {self.keys.columns}, {When(IS_EXPLICIT, "1", "clustering")} AS clustering,
            cluster_hash AS cluster_id, SUM(represented_rows) AS represented_rows, {sums} FROM ({rows})
            GROUP BY {self.keys.columns}, {When(~IS_EXPLICIT, "clustering")}, cluster_hash"""
        return Cte(
            "cluster_sums",
            "Each cluster's summed influence.",
            query,
            Granularity.ROWS,
            self.materializes_sums,
        )

    @cached_property
    def _variances(self) -> Cte:
        def sum_squares(name: str) -> SqlNode:
            influence = INFLUENCE_PREFIX + name
            jackknife = t"SUM(POWER({influence} / (1 - share), 2)) * ({CLUSTER_COUNT} - 1) / {CLUSTER_COUNT}"
            return t"""CASE WHEN {_IS_DOMINATED} THEN {jackknife}
                ELSE SUM({influence} * {influence}) * {CLUSTER_COUNT} / ({CLUSTER_COUNT} - 1) END AS {name}"""

        def select_widest(name: str) -> SqlNode:
            order = [
                t"CASE WHEN {name} > {_MIN_VARIANCE} THEN -{name} ELSE 0 END",
                "-cluster_count",
            ]
            return [
                t"MAX({name}) AS clustered_variance_of_{name}",
                t"FIRST(effective_count ORDER BY {order}) AS cluster_count_of_{name}",
            ]

        per_clustering = Cte(
            "clustering_variances",
            "Each metric's variance under each clustering.",
            t"""SELECT {self.keys.columns}, clustering, {CLUSTER_COUNT} AS cluster_count,
            {_EFFECTIVE_COUNT} AS effective_count,
            SUM(represented_rows) AS clustered_rows, {self.map_names(sum_squares)}
            FROM (SELECT *, represented_rows / SUM(represented_rows) OVER (PARTITION BY {self.keys.columns}, clustering)
                AS share FROM {self.sums}) GROUP BY ALL""",
        )
        query = t"""SELECT {self.keys.columns}, MAX(cluster_count) AS n_clusters, MAX(clustered_rows) AS clustered_rows,
            {self.map_names(select_widest)} FROM {per_clustering}
            WHERE {is_applicable("clustering", "cluster_count", "clustered_rows")} GROUP BY ALL"""
        return Cte("clustered_variances", "The highest variance over the clusterings.", query)

    def add_variances(self, rows: SqlNode) -> Cte:
        """Return `rows`, which have `keys`, with `n_clusters` and what `adjust_uncertainty` reads."""
        columns = self.map_names(
            lambda name: [f"clustered_variance_of_{name}", f"cluster_count_of_{name}"]
        )
        query = t"""SELECT summary.*, n_clusters, clustered_rows, {columns} FROM {rows} AS summary
            LEFT JOIN {self._variances} AS variances ON {self.keys.match_rows("summary", "variances")}"""
        return Cte("summary_with_clusters", "The summary and its clustered variances.", query)


def adjust_uncertainty(
    independent: Uncertainty,
    name: str,
    interval: WilsonInterval | StudentInterval,
    read_column: Callable[[str], SqlNode],
) -> Uncertainty:
    """Return the uncertainty of the metric `name` under clustering. `independent` needs a variance."""
    variance, count, row_count = map(
        read_column, (f"clustered_variance_of_{name}", f"cluster_count_of_{name}", "clustered_rows")
    )
    row_variance, row_size = independent.variance, independent.sample_size
    is_wider = t"{variance} > {row_variance}"
    size: SqlNode = count
    if isinstance(interval, WilsonInterval):
        # As Korn and Graubard do, divide the sample size by a design effect of at least 1. At a
        # proportion of 0 or 1 it is unknown, and the rows of a cluster are taken to be equal.
        is_constant = t"{row_variance} <= {_MIN_VARIANCE}"
        size = t"""{row_size} / CASE WHEN {is_constant} THEN {row_count} / {count}
            ELSE GREATEST({variance} / {row_variance}, 1) END"""
        is_wider = t"{count} > 0 AND {is_constant} OR {is_wider}"
        variance = t"GREATEST({variance}, {row_variance})"
    is_used = When(
        IS_EXPLICIT, t"{count} >= {MIN_CLUSTER_COUNT} AND {row_variance} IS NOT NULL", is_wider
    )

    def select_value(clustered: SqlNode, otherwise: SqlNode) -> SqlNode:
        return (
            t"CASE WHEN {is_used} THEN {clustered} ELSE {When(IS_EXPLICIT, 'NULL', otherwise)} END"
        )

    return Uncertainty(
        select_value(variance, row_variance),
        select_value(size, row_size),
        select_value(t"1 / ({count} - 1)", independent.inverse_df),
    )
