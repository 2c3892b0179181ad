"""Conversion between a row per bin and a stored sketch, and from a metric's range to its estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import NULL_DOUBLE
from sqlmetrics.metrics.partitions import is_stored, merge_if_complete
from sqlmetrics.options import types
from sqlmetrics.preprocessing.grouping import Keys
from sqlmetrics.stored_sketches import SketchFormat
from sqlmetrics.templating import Condition, Cte, SqlNode, StringLiteral, When

# Internal. Without it, each row of a result has its stored values, and no sketch is read.
POOLS_PARTITIONS = opt.Option[bool | None](
    "pools_partitions", types.FLAG, "A row of the result may span several days or groups."
)


def get_first_column(sketch: SketchFormat) -> str:
    return sketch.get_column(next(iter(sketch.fields)))


def is_sketch_stored(sketch: SketchFormat) -> Condition:
    return is_stored(get_first_column(sketch))


def attach_sketch(
    rows: SqlNode, sketch: SketchFormat, bins: SqlNode, keys: Keys, row_index: str = "1"
) -> SqlNode:
    """Return a query for `rows`, with the lists on the row whose `row_index` is 1.

    `bins` is a query with `keys` and the sketch's fields. It is packed by the engine that reads
    the rows, so that only one row per partition is transferred.
    """
    fields = ", ".join(
        f'"{name}" := CAST("{name}" AS {type_name})' for name, type_name in sketch.fields.items()
    )
    packed = Cte(
        f"{sketch.name}_sketches",
        "The bins of each partition, in one list.",
        t"SELECT {keys.columns}, LIST({f'STRUCT_PACK({fields})'}) AS bins FROM ({bins}) GROUP BY ALL",
    )
    lists = [
        t"""COALESCE(LIST_TRANSFORM(packed.bins, lambda item: item[{StringLiteral(field)}]), [])
        AS {sketch.get_column(field)}"""
        for field in sketch.fields
    ]
    return t"""SELECT summary.*, {lists} FROM ({rows}) AS summary
        LEFT JOIN (SELECT {keys.columns}, 1 AS list_row_index, LIST_SORT(bins) AS bins FROM {packed}) AS packed
        ON {keys.match_rows("summary", "packed")} AND list_row_index = {row_index}"""


def restore_group_keys(bins: SqlNode, numbered_groups: Cte, keys: Keys) -> SqlNode:
    """Add `keys` to a query that groups by `group_id`, which is faster."""
    return t"""SELECT {keys.columns}, bins.* FROM ({bins}) AS bins
        JOIN {numbered_groups} AS numbered ON bins.group_id = numbered.group_id"""


def unnest_sketch(sketch: SketchFormat, columns: SqlNode, partitions: SqlNode) -> SqlNode:
    """Return a query with `columns` and the sketch's fields, for each stored bin."""
    fields = [t"UNNEST({sketch.get_column(field)}) AS {field}" for field in sketch.fields]
    return t"SELECT {columns}, {fields} FROM {partitions}"


@dataclass(frozen=True)
class SketchedColumn:
    """A column of a merged summary that is NULL for several partitions, and its range from a sketch."""

    name: str
    is_needed: Condition
    sketch: SketchFormat
    # A query with the group keys, `minimum` and `maximum`.
    value_range: SqlNode
    # The bound of the error of a single partition's stored value.
    stored_error: SqlNode = "0"

    @property
    def error_column(self) -> str:
        return f"error_bound_of_{self.name}"


def add_estimates(
    summary: SqlNode, columns: Sequence[SketchedColumn], partitions: SqlNode, keys: Keys
) -> SqlNode:
    """Return `summary` with the midpoint of each range in place of NULL, and an error column.

    A group stays NULL unless each of its `partitions` has the sketch.
    """
    for column in columns:
        name, error = column.name, column.error_column
        coverage = t"""SELECT {keys.columns}, {merge_if_complete(get_first_column(column.sketch), "TRUE")}
            AS is_complete FROM {partitions} GROUP BY ALL"""
        ranges = Cte(
            f"{name}_ranges",
            "The range of values that a group's sketches allow.",
            t"""SELECT ranges.* FROM ({column.value_range}) AS ranges JOIN ({coverage}) AS coverage
            ON {keys.match_rows("ranges", "coverage")} WHERE is_complete""",
        )
        unknown = t"(SELECT *, {NULL_DOUBLE} AS minimum, {NULL_DOUBLE} AS maximum FROM {summary})"
        joined = t"""(SELECT summary.*, minimum, maximum FROM {summary} AS summary
            LEFT JOIN {ranges} AS ranges ON {keys.match_rows("summary", "ranges")})"""
        query = t"""SELECT * EXCLUDE (minimum, maximum) REPLACE (COALESCE({name}, (minimum + maximum) / 2) AS {name}),
            CASE WHEN {name} IS NULL THEN ABS(maximum - minimum) / 2 ELSE {column.stored_error} END AS {error}
            FROM {When(is_sketch_stored(column.sketch), joined, unknown)}"""
        estimates = Cte(
            f"{name}_estimates", "The stored value, or else an estimate and its error bound.", query
        )
        summary = When(column.is_needed & POOLS_PARTITIONS.is_given, estimates, summary)
    return summary
