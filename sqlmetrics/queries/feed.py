"""The query that merges stored feed statistics. `history_store.feed` describes its columns."""

from sqlmetrics import stored_format, stored_sketches
from sqlmetrics.metrics.base import MetricFamily
from sqlmetrics.metrics.partitions import is_stored
from sqlmetrics.metrics.sketches import get_first_column, is_sketch_stored, unnest_sketch
from sqlmetrics.queries.definition import SqlQuery
from sqlmetrics.queries.layout import ResultLayout, get_intermediate_column
from sqlmetrics.stored_sketches import FEED_SKETCH
from sqlmetrics.templating import TRUE, Condition, Cte, SqlNode, When

# The columns after the groups and `n`. The query gives them other names, which no group can have.
FEED_COLUMNS = ("n_predicted", "n_flagged", "flagged_total", "score_bins", "score_counts")


def _sum_if_complete(column: str, type_name: str, applies: Condition = TRUE) -> SqlNode:
    total = t"CASE WHEN COUNT({column}) = COUNT(*) THEN SUM({column}) END"
    return t"CAST({When(is_stored(column) & applies, total, 'NULL')} AS {type_name})"


def build_feed_query(family: MetricFamily, layout: ResultLayout) -> SqlQuery:
    """`family` reads stored partitions."""
    partitions, keys = family.dataset.rows, family.dataset.grouping.keys
    has_flags, has_sketch = (
        family.is_single_class & family.summarizes_predictions,
        is_sketch_stored(FEED_SKETCH),
    )
    counts = Cte(
        "feed_counts",
        "The stored feed statistics, merged per group.",
        t"""SELECT {keys.columns}, CAST(SUM({stored_format.ROW_COUNT} + {stored_format.SKIPPED_COUNT}) AS BIGINT) AS n,
        {_sum_if_complete(stored_sketches.PREDICTED_COUNT, "BIGINT")} AS n_predicted,
        {_sum_if_complete(stored_sketches.FLAGGED_WEIGHT, "DOUBLE", has_flags)} AS n_flagged,
        {_sum_if_complete(stored_sketches.PREDICTED_WEIGHT, "DOUBLE", has_flags)} AS flagged_total,
        {When(has_sketch, t"COUNT({get_first_column(FEED_SKETCH)}) = COUNT(*) AS has_all_bins")}
        FROM {partitions} GROUP BY ALL""",
    )
    histograms = Cte(
        "feed_histograms",
        "The stored histograms, merged per group.",
        t"""SELECT {keys.columns}, LIST(bin ORDER BY bin) AS bins, LIST(count ORDER BY bin) AS counts
        FROM (SELECT {keys.columns}, bin, SUM(count) AS count
              FROM ({unnest_sketch(FEED_SKETCH, keys.columns, partitions)}) GROUP BY ALL) GROUP BY ALL""",
    )
    joined = t"""(SELECT merged.*, CASE WHEN has_all_bins THEN COALESCE(bins, []) END AS bins,
        CASE WHEN has_all_bins THEN COALESCE(counts, []) END AS counts FROM {counts} AS merged
        LEFT JOIN {histograms} AS histograms ON {keys.match_rows("merged", "histograms")})"""
    values: list[SqlNode] = [
        "n_predicted",
        "n_flagged",
        "flagged_total",
        t"CAST({When(has_sketch, 'bins', 'NULL')} AS INTEGER[])",
        t"CAST({When(has_sketch, 'counts', 'NULL')} AS BIGINT[])",
    ]
    aliased = [
        t"{value} AS {get_intermediate_column(name, 'feed')}"
        for value, name in zip(values, FEED_COLUMNS, strict=True)
    ]
    query = (
        t"""SELECT {layout.group_columns}, n, {aliased} FROM {When(has_sketch, joined, counts)}"""
    )
    return SqlQuery(Cte("result", "The result's columns.", query), layout.order)
