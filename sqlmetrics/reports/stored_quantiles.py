"""The loss of the best constant forecast, a quantile of the actual values, from stored sketches."""

from dataclasses import replace
from functools import cache

from sqlmetrics import stored_format
from sqlmetrics.inference.intervals import NULL_DOUBLE
from sqlmetrics.metrics.base import ERROR_SUFFIX, Role
from sqlmetrics.metrics.residuals.family import Regression
from sqlmetrics.metrics.residuals.sketches import build_piecewise_linear_range, shift_to_quantile
from sqlmetrics.metrics.sketches import get_first_column, is_sketch_stored
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.history import index_history_queries
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.stored_sketches import DEVIATION_SKETCH
from sqlmetrics.templating import Cte, When


@cache
def define_quantile_query(metric_name: str) -> QueryDefinition:
    """Return a query on history for the baseline of `mae` or `pinball`, and its error bound.

    The value is the lowest that the sketches allow, so that a constant forecast never gets credit.
    """
    queries = index_history_queries()["regression"]
    family = queries.storage.family
    assert isinstance(family, Regression)
    dataset, term, column = family.dataset, family.terms[metric_name], Role.REFERENCE + metric_name
    layout, keys = ResultLayout(dataset), dataset.grouping.keys
    shifted = shift_to_quantile(keys, dataset.rows, term.option_terms.get("quantile", "0.5"))
    losses = Cte(
        "constant_losses",
        "The range of the best constant's total loss.",
        build_piecewise_linear_range(term, keys, shifted),
    )
    has_sketch = is_sketch_stored(DEVIATION_SKETCH)
    is_complete = t"BOOL_AND({get_first_column(DEVIATION_SKETCH)} IS NOT NULL OR {stored_format.ROW_COUNT} = 0)"
    counts = Cte(
        "stored_counts",
        "The rows per group, and whether each of its partitions has a sketch.",
        t"""SELECT {keys.columns}, CAST(SUM({stored_format.ROW_COUNT}) AS BIGINT) AS n,
        SUM({stored_format.WEIGHT}) AS weight,
        {When(has_sketch, is_complete, "FALSE")} AS is_complete FROM {dataset.rows} GROUP BY ALL""",
    )
    joined = When(
        has_sketch,
        t"""SELECT counts.*, minimum / weight AS loss, ABS(maximum - minimum) / weight AS error
        FROM {counts} AS counts LEFT JOIN {losses} AS losses
        ON {keys.match_rows("counts", "losses")} AND is_complete""",
        t"SELECT *, {NULL_DOUBLE} AS loss, {NULL_DOUBLE} AS error FROM {counts}",
    )
    result = t"SELECT {layout.group_columns}, n, loss AS {column}, error AS {column + ERROR_SUFFIX} FROM ({joined})"
    query = SqlQuery(Cte("result", "The result's columns.", result), layout.order)
    return replace(
        queries.reading, layout=replace(layout, metrics=queries.storage.family), query=query
    )
