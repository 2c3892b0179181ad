"""For the report: a regressor's rows, counted on a grid of actual value, prediction and error.

The grid comes from a sample, and is the same for every group. The outer 0.5% at each end fall in
the outer bins. The rows are not validated, since the report runs `regression` on them first.
"""

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import ResultColumn, build_count_column
from sqlmetrics.metrics.residuals.sums import scan_numeric_predictions
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.levels import build_sample
from sqlmetrics.preprocessing.rows import TOTAL_ROW_COUNT, TOTAL_WEIGHT
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.templating import FALSE, Cte, Granularity, SqlNode

BIN_COUNT = 40
# For a span of more interquartile ranges, equal bins would put nearly all rows in one.
_MAX_LINEAR_SPAN = 12
_AXES = {"amount": "UNNEST([actual, predicted])", "error": "predicted - actual"}
_DATASET = Dataset()
_SCAN = scan_numeric_predictions(_DATASET)
_ROWS = Cte(
    "complete_rows",
    "The rows without a missing value.",
    t"SELECT * FROM {_SCAN.rows} WHERE {_SCAN.is_complete}",
    Granularity.ROWS,
)
_SAMPLE = build_sample(["actual", "predicted"], _ROWS)


def _transform_value(value: str, axis: str) -> SqlNode:
    """If the axis has a `knee`, it is about linear below that magnitude, and logarithmic above."""
    return t"CASE WHEN {axis}_knee IS NULL THEN {value} ELSE SIGN({value}) * LN(1 + ABS({value}) / {axis}_knee) END"


def _select_axis(axis: str) -> SqlNode:
    low, high = (_transform_value(quantile, axis) for quantile in ("quantiles[1]", "quantiles[4]"))
    return t"""SELECT {axis}_knee, {low} AS {axis}_start, COALESCE(NULLIF({high} - {low}, 0), 1) / {BIN_COUNT}
        AS {axis}_step
        FROM (SELECT quantiles, CASE WHEN quantiles[4] - quantiles[1] > {_MAX_LINEAR_SPAN} * (quantiles[3]
        - quantiles[2])
            THEN small_magnitude END AS {axis}_knee
        FROM (SELECT QUANTILE_CONT(x, [0.005, 0.25, 0.75, 0.995]) AS quantiles, QUANTILE_CONT(NULLIF(ABS(x), 0),
        0.25) AS small_magnitude
        FROM (SELECT {_AXES[axis]} AS x FROM {_SAMPLE})))"""


def _build_bin(value: str, axis: str) -> SqlNode:
    index = t"FLOOR(({_transform_value(value, axis)} - {axis}_start) / {axis}_step)"
    return t"CAST(LEAST(GREATEST({index}, 0), {BIN_COUNT - 1}) AS TINYINT)"


_GRID = Cte(
    "grid",
    "The scale of each axis.",
    t"SELECT * FROM ({_select_axis('amount')}) CROSS JOIN ({_select_axis('error')})",
    is_materialized=True,
)
_COUNTS = Cte(
    "bin_counts",
    "Row counts per group and cell of the grid.",
    t"""SELECT {_DATASET.grouping.row_keys.columns}, {_build_bin("actual", "amount")} AS actual_bin,
    {_build_bin("predicted", "amount")} AS predicted_bin, {_build_bin(_AXES["error"], "error")} AS error_bin,
    {TOTAL_ROW_COUNT} AS n, {TOTAL_WEIGHT} AS weight FROM {_ROWS} CROSS JOIN {_GRID} GROUP BY ALL""",
)
_COLUMNS = (
    "actual_bin",
    "predicted_bin",
    "error_bin",
    "weight",
    *(f"{axis}_{part}" for axis in _AXES for part in ("knee", "start", "step")),
)
_LAYOUT = ResultLayout(
    _DATASET, [build_count_column("n"), *(ResultColumn(name, name) for name in _COLUMNS)]
)

QUERY = QueryDefinition(
    "error_bins",
    (*opt.ROW_OPTIONS, *opt.GROUPING_OPTIONS, *opt.NUMERIC_PREDICTION_OPTIONS),
    _LAYOUT,
    SqlQuery(
        _LAYOUT.build_result(lambda values: t"SELECT {values} FROM {_COUNTS} CROSS JOIN {_GRID}"),
        _LAYOUT.order,
    ),
    predicts_labels=FALSE,
)
