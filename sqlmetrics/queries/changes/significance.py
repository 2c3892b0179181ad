"""The test of whether a segment's metric differs between the two periods."""

from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.inference.distributions import build_two_sided_p_value
from sqlmetrics.metrics.partitions import LACKS_CLUSTERS
from sqlmetrics.metrics.ratios import RatioTerms
from sqlmetrics.preprocessing import clusters
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.queries.changes.effects import keep_finite, map_periods, sum_squared_residuals
from sqlmetrics.queries.changes.totals import (
    COLUMNS,
    KEY_PATTERN,
    KEYS,
    LEVEL_PREFIX,
    PERIODS,
    RENAMED_KEYS,
    SegmentTotals,
    get_internal_key,
    select_by_task,
)
from sqlmetrics.templating import (
    Cte,
    ForEach,
    Granularity,
    Identifier,
    IntegerLiteral,
    OptionExpression,
    SqlNode,
    UnionAll,
    When,
)

_CLUSTER_GROUP = "sqlmetrics cluster ids"
_MIN_PERIOD_SIZE = 2


def _build_p_value(variance: str, degrees_of_freedom: str) -> SqlNode:
    """The integral is skipped for an undefined test, as most are in a column of identifiers."""
    p_value = build_two_sided_p_value(t"difference * difference / {variance}", degrees_of_freedom)
    return t"""CASE WHEN {variance} IS NULL OR {degrees_of_freedom} IS NULL THEN NULL WHEN difference = 0 THEN 1
        WHEN {variance} > 0 THEN LEAST({p_value}, 1) END"""


def _match_segments(left: str, right: str) -> SqlNode:
    return t"""{KEYS.match_rows(left, right)} AND {left}.column_index = {right}.column_index
        AND {left}.level_text IS NOT DISTINCT FROM {right}.level_text"""


def _test_independent_rows(effects: Cte) -> Cte:
    """Take the larger of Welch's variance and the pooled one. Either alone misjudges rare errors."""
    sizes = map_periods(
        lambda period: (
            t"POWER(denominator_{period}, 2) / squared_denominator_{period} AS size_{period}"
        )
    )
    welch = map_periods(
        lambda period: (
            t"""{sum_squared_residuals(f"ratio_{period}", period)} / POWER(denominator_{period}, 2)
        * size_{period} / (size_{period} - 1)"""
        )
    )
    pooled = map_periods(lambda period: sum_squared_residuals("pooled_ratio", period))
    variances = t"""SELECT *, LIST_SUM([{welch}]) AS welch_variance,
        LIST_SUM([{pooled}]) / (squared_denominator_before + squared_denominator_after)
            * (1 / size_before + 1 / size_after) AS pooled_variance,
        CASE WHEN ABS(ratio_after - ratio_before) <= 1e-12 * ABS(pooled_ratio) THEN 0
            ELSE ratio_after - ratio_before END AS difference,
        POWER(1 / size_before + 1 / size_after, 2) / (1 / (size_before * size_before * (size_before - 1))
            + 1 / (size_after * size_after * (size_after - 1))) AS degrees_of_freedom
        FROM (SELECT *, {sizes}, (numerator_before + numerator_after) / (denominator_before + denominator_after)
            AS pooled_ratio FROM {effects})"""
    minimum = _MIN_PERIOD_SIZE - 1e-9
    query = t"""SELECT *, {_build_p_value("row_variance", "degrees_of_freedom")} AS row_p_value
        FROM (SELECT *, CASE WHEN size_before >= {minimum} AND size_after >= {minimum} AND difference IS NOT NULL
            THEN {keep_finite("GREATEST(welch_variance, pooled_variance)")} END AS row_variance FROM ({variances}))"""
    return Cte(
        "row_tests", "Each segment's test, for independent rows.", query, is_materialized=True
    )


def _select_clustered_rows(totals: SegmentTotals) -> SqlNode:
    ids = get_internal_key(_CLUSTER_GROUP)

    def select_rows(terms: RatioTerms[Any]) -> SqlNode:
        return t"""SELECT {RENAMED_KEYS}, {ids} AS cluster_ids, {ROW_WEIGHT} * x AS x, {ROW_WEIGHT} * d AS d,
            {When(opt.COUNT.is_given, "row_count", "1")} AS n
            FROM {terms.row_terms} WHERE is_valid AND {ROW_WEIGHT} > 0"""

    rows = select_by_task(totals.build_terms({_CLUSTER_GROUP: clusters.CLUSTER_IDS}), select_rows)
    # Materialized, since a row without a key gets a random cluster.
    terms = Cte(
        "clustered_terms",
        "Each valid row's weighted terms, with its levels and clusters.",
        t"SELECT * FROM ({rows}) WHERE is_after IS NOT NULL",
        Granularity.ROWS,
        is_materialized=True,
    )
    return Cte(
        "rows_per_clustering",
        "Each of those rows, once for each clustering.",
        clusters.split_clusterings(terms, "cluster_ids", "clustering", "cluster_id"),
        Granularity.ROWS,
    )


def _sum_per_cluster(totals: SegmentTotals, rows: SqlNode) -> Cte:
    sums = [
        t"SUM(CASE WHEN {is_in_period} THEN {term} ELSE 0 END) AS {term}_{period}"
        for period, is_in_period in PERIODS.items()
        for term in "xd"
    ]

    def sum_column(name: OptionExpression[str], index: OptionExpression[int]) -> SqlNode:
        return t"""SELECT * EXCLUDE (level, cluster_id), {IntegerLiteral(index)} AS column_index,
            {totals.levels.format_value(name, "level")} AS level_text
            FROM (SELECT {KEY_PATTERN}, {Identifier(name, LEVEL_PREFIX)} AS level, clustering, cluster_id, {sums}
                FROM {rows} GROUP BY ALL)"""

    query = UnionAll(ForEach(COLUMNS, sum_column))
    return Cte("cluster_terms", "The sums per segment and cluster.", query, Granularity.ROWS)


def _find_applicable_clusterings(rows: SqlNode) -> Cte:
    """This is decided per group, since the few clusters of a small segment are dependent too."""
    applies = clusters.is_applicable("clustering", "COUNT(*)", "SUM(n)")
    query = t"""SELECT {KEYS.columns}, clustering FROM (SELECT {KEYS.columns}, clustering, cluster_id, SUM(n) AS n,
            BOOL_OR(is_after) AS is_after, BOOL_OR(NOT is_after) AS is_before FROM {rows} GROUP BY ALL)
        GROUP BY {KEYS.columns}, clustering HAVING {applies}
        AND LEAST(COUNT_IF(is_before), COUNT_IF(is_after)) >= {clusters.MIN_CLUSTER_COUNT}"""
    return Cte(
        "applicable_clusterings", "The inferred clusterings that apply to each group.", query
    )


def _test_clusters(totals: SegmentTotals, row_tests: Cte) -> Cte:
    rows = _select_clustered_rows(totals)
    influences = map_periods(
        lambda period: (
            t"(x_{period} - ratio_{period} * d_{period}) / denominator_{period} AS influence_{period}"
        )
    )
    counts = map_periods(lambda period: t"COUNT_IF(d_{period} > 0) AS clusters_{period}")
    sums = t"""SELECT {KEYS.columns}, column_index, level_text, clustering, COUNT(*) AS n_clusters, {counts},
            SUM(influence_before * influence_before) AS square_before,
            SUM(influence_after * influence_after) AS square_after,
            SUM(influence_before * influence_after) AS cross_product
        FROM (SELECT terms.*, {influences} FROM {_sum_per_cluster(totals, rows)} AS terms
            JOIN {row_tests} AS tests ON {_match_segments("terms", "tests")}) GROUP BY ALL"""
    applicable = t"""SELECT sums.* FROM ({sums}) AS sums JOIN {_find_applicable_clusterings(rows)} AS applicable
        ON {KEYS.match_rows("sums", "applicable")} AND sums.clustering = applicable.clustering"""
    corrections = map_periods(
        lambda period: t"clusters_{period} / (clusters_{period} - 1) AS correction_{period}"
    )
    # The design effect scales the variance for independent rows, which keeps its guard for rare errors.
    variances = t"""SELECT sums.*, difference, LEAST(clusters_before, clusters_after) - 1 AS cluster_df,
        CASE WHEN LEAST(clusters_before, clusters_after) >= {clusters.MIN_CLUSTER_COUNT} THEN row_variance
            * CASE WHEN welch_variance > 1e-9 * row_variance THEN GREATEST((correction_before * square_before
                + correction_after * square_after - 2 * SQRT(correction_before * correction_after) * cross_product)
                / welch_variance, 1e-9)
            ELSE (size_before + size_after) / (clusters_before + clusters_after) END END AS cluster_variance
        FROM (SELECT *, {corrections} FROM ({When(clusters.IS_EXPLICIT, sums, applicable)})) AS sums
        JOIN {row_tests} AS tests ON {_match_segments("sums", "tests")}"""
    query = t"""SELECT {KEYS.columns}, column_index, level_text, MAX(n_clusters) AS n_clusters,
        MAX(cluster_variance) AS cluster_variance, MAX(p_value) AS cluster_p_value,
        COUNT(p_value) < COUNT(*) AS is_untestable
        FROM (SELECT *, {_build_p_value("cluster_variance", "cluster_df")} AS p_value FROM ({variances}))
        GROUP BY ALL"""
    return Cte(
        "cluster_tests", "Each segment's least significant test over the clusterings.", query
    )


def add_tests(totals: SegmentTotals, effects: Cte) -> Cte:
    """Add each segment's `difference`, its `variance` and `p_value`, and with clusters `n_clusters`."""
    row_tests = _test_independent_rows(effects)
    independent = t"SELECT *, row_variance AS variance, row_p_value AS p_value FROM {row_tests}"
    if totals.is_stored:
        clustered = t"""SELECT *, row_variance AS variance, CAST(NULL AS DOUBLE) AS p_value,
            CAST(NULL AS BIGINT) AS n_clusters FROM {row_tests}"""
    else:
        p_value = When(
            clusters.IS_EXPLICIT,
            "cluster_p_value",
            "CASE WHEN is_untestable IS NOT TRUE THEN GREATEST(row_p_value, cluster_p_value) END",
        )
        clustered = t"""SELECT tests.*, COALESCE(n_clusters, 0) AS n_clusters,
            GREATEST(row_variance, cluster_variance) AS variance,
            {p_value} AS p_value FROM {row_tests} AS tests
            LEFT JOIN {_test_clusters(totals, row_tests)} AS clustered ON {_match_segments("tests", "clustered")}"""
    return Cte(
        "segment_tests",
        "Each segment's p-value.",
        When(LACKS_CLUSTERS if totals.is_stored else clusters.IS_CLUSTERED, clustered, independent),
    )
