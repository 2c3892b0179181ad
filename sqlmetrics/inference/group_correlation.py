"""The correlation of a group's value with the reference group's, from the clusters that span both."""

from collections.abc import Callable

from sqlmetrics.inference.clusters import INFLUENCE_PREFIX
from sqlmetrics.preprocessing.clusters import is_applicable
from sqlmetrics.preprocessing.grouping import Keys
from sqlmetrics.templating import Cte, SqlNode

CORRELATION_PREFIX = "correlation_of_"


def correlate_groups(
    sums: Cte, keys: Keys, map_names: Callable[[Callable[[str], SqlNode]], SqlNode]
) -> Cte:
    """Return `keys`, `compared_value`, and each metric's correlation under CORRELATION_PREFIX.

    `sums` has those keys, `is_reference`, and the other columns of `MetricFamily.cluster_sums`. With
    several clusterings, each group's interval is from its highest variance. The result is then the
    correlation that gives those two the highest variance that any clustering gives the difference.
    """

    def sum_products(name: str) -> SqlNode:
        own, other = (f"{table}.{INFLUENCE_PREFIX}{name}" for table in ("own", "other"))
        return [
            t"SUM({own} * {own}) AS variance_of_{name}",
            t"COALESCE(SUM({own} * {other}), 0) AS covariance_of_{name}",
        ]

    def select_correlation(name: str) -> SqlNode:
        own, other = (f"{table}.variance_of_{name}" for table in ("own", "other"))
        excess = t"MAX({own}) + MAX({other}) - MAX({own} + {other} - 2 * own.covariance_of_{name})"
        return t"({excess}) / (2 * SQRT(MAX({own})) * SQRT(MAX({other}))) AS {CORRELATION_PREFIX}{name}"

    own_keys, same_keys = keys.qualify_columns("own"), keys.match_rows("own", "other")
    moments = Cte(
        "cluster_moments",
        "Under each clustering, each group's variance and its covariance with the reference.",
        t"""SELECT {own_keys}, own.compared_value, own.is_reference, own.clustering,
        COUNT(NULLIF(own.represented_rows, 0)) AS cluster_count, COUNT(other.cluster_id) AS shared_count,
        SUM(own.represented_rows) AS row_count, {map_names(sum_products)}
        FROM {sums} AS own LEFT JOIN (SELECT * FROM {sums} WHERE is_reference) AS other
        ON {same_keys} AND own.clustering = other.clustering AND own.cluster_id = other.cluster_id GROUP BY ALL""",
        is_materialized=True,
    )
    applies = is_applicable(
        "own.clustering",
        "own.cluster_count + other.cluster_count - own.shared_count",
        "own.row_count + other.row_count",
    )
    return Cte(
        "group_correlations",
        "The correlation of each group's value with the reference's.",
        t"""SELECT {own_keys}, own.compared_value, {map_names(select_correlation)} FROM {moments} AS own
        JOIN {moments} AS other ON {same_keys} AND own.clustering = other.clustering AND other.is_reference
        WHERE {applies} GROUP BY ALL""",
    )
