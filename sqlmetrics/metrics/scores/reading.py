"""How scores are read: against a threshold, or into bins."""

from sqlmetrics import options as opt
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.stored_sketches import build_scale_free_bin
from sqlmetrics.templating import SqlNode
from sqlmetrics.templating import operators as op

# It increases with the score, in steps of under 1% of its distance from 0 or from 1. It therefore
# needs no range, and separates scores that are concentrated near either end.
SCALE_FREE_BIN = build_scale_free_bin(128)


def read_score(column: SourceColumn) -> SqlNode:
    message = op.format_text(
        "Column '{}' holds lists. Name one element, such as '{}[2]', or in a query that takes a "
        f"score per class, list the label of each position in {opt.CLASSES}.",
        column.name,
        column.name,
    )
    return column.select_by_type(
        {columns.NUMERIC_LIST: column.raise_error(message)}, column.as_double
    )


def is_float_column(column: SourceColumn) -> SqlNode:
    return column.select_by_type({columns.FLOAT: "TRUE"}, "FALSE")


def reaches_threshold(score: SqlNode, threshold: SqlNode, is_float: SqlNode) -> SqlNode:
    """The FLOAT that prints as 0.7 is less than the DOUBLE 0.7, and must still reach it."""
    return t"""{score} >= CASE WHEN {is_float} THEN COALESCE(TRY_CAST({threshold} AS FLOAT), {threshold})
        ELSE {threshold} END"""


def apply_threshold(column: SourceColumn) -> SqlNode:
    return reaches_threshold(read_score(column), opt.THRESHOLD.parameter, is_float_column(column))


def build_equal_width_bin(bin_count: SqlNode) -> SqlNode:
    """Return the index from 1. As in scikit-learn, a score on an edge is in the lower bin."""
    return t"GREATEST(TRY_CAST(CEIL(score * {bin_count} - 1e-9) AS INTEGER), 1)"
