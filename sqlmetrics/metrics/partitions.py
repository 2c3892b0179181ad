"""Expressions over stored partitions, each of which is one group on one day."""

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import NULL_DOUBLE
from sqlmetrics.preprocessing.clusters import IMPLIES_REPEATED_ROWS, IS_EXPLICIT, IS_INFERRED
from sqlmetrics.stored_format import REPEATED_KEYS
from sqlmetrics.templating import Condition, SqlNode, StateValue, When


def is_stored(column: str) -> Condition:
    return StateValue(lambda state: (opt.SOURCE.name, column) in state.column_types)


# Whether the stored rows are not independent. A summary does not record their clusters.
LACKS_CLUSTERS = IS_EXPLICIT | IS_INFERRED & (IMPLIES_REPEATED_ROWS | is_stored(REPEATED_KEYS))


def merge_if_complete(column: str, aggregate: SqlNode) -> SqlNode:
    """Return `aggregate`, or NULL if a partition lacks `column` because its metric was added later."""
    value = t"CASE WHEN NOT BOOL_OR(weight > 0 AND {column} IS NULL) THEN {aggregate} END"
    return When(is_stored(column), value, NULL_DOUBLE)


def get_single_partition_value(column: str, partition_row_count: str) -> SqlNode:
    """Return a value that cannot be merged, if one partition has all of the group's valid rows."""
    return merge_if_complete(
        column, t"CASE WHEN SUM(n) = MAX({partition_row_count}) THEN MAX({column}) END"
    )
