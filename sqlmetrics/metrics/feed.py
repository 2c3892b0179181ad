"""The distribution of scores over all rows, which needs no labels."""

from sqlmetrics import options as opt
from sqlmetrics.metrics.sketches import attach_sketch
from sqlmetrics.preprocessing.grouping import Keys
from sqlmetrics.preprocessing.rows import TOTAL_ROW_COUNT
from sqlmetrics.stored_sketches import FEED_BIN, FEED_SKETCH
from sqlmetrics.templating import SqlNode, When


def attach_feed_sketch(
    rows: SqlNode, scan_rows: SqlNode, score: SqlNode, keys: Keys, row_index: str = "1"
) -> SqlNode:
    """Add the histogram of `score`, an expression over `scan_rows`. See `attach_sketch`."""
    scores = t"SELECT {keys.columns}, {When(opt.COUNT.is_given, 'row_count')}, {score} AS score FROM {scan_rows}"
    bins = t"""SELECT {keys.columns}, {FEED_BIN} AS bin, {TOTAL_ROW_COUNT} AS count FROM ({scores})
        WHERE ISFINITE(score) GROUP BY ALL"""
    return attach_sketch(rows, FEED_SKETCH, bins, keys, row_index)
