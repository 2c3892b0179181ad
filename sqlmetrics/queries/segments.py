"""The query `segments`: the levels and pairs of levels in which a model is significantly worse."""

from dataclasses import replace
from functools import partial

from sqlmetrics import options as opt
from sqlmetrics.inference.segment_clusters import DesignEffects
from sqlmetrics.inference.segment_significance import SegmentSearch
from sqlmetrics.metrics.base import Direction, MetricRequest, Role
from sqlmetrics.metrics.catalog import METRICS, list_families
from sqlmetrics.options import types
from sqlmetrics.options.base import ColumnRole, Constraint, Range
from sqlmetrics.preprocessing import clusters
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.levels import (
    DEFAULT_RANGE_COUNT,
    MAX_RANGE_COUNT,
    LevelColumn,
    Levels,
)
from sqlmetrics.queries import champion
from sqlmetrics.queries.champion import CHAMPION, MODEL
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.family_choice import ANY_BASELINE, PREDICTION_OPTIONS, FamilyChoice
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.queries.segment_measures.auc import AucMeasure
from sqlmetrics.queries.segment_measures.base import CLUSTER_IDS_KEY, Comparison, Measure
from sqlmetrics.queries.segment_measures.losses import LossMeasure
from sqlmetrics.templating import (
    FALSE,
    NULL,
    Conjunction,
    Constant,
    Context,
    Cte,
    Granularity,
    Identifier,
    Names,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op

_MAX_COLUMNS = 20
_AUC = "roc_auc"
_METRIC_NAMES = tuple(
    name
    for family in list_families()
    for name, m in family.available_metrics.items()
    if family.has_row_loss(m) or name == _AUC
)
# A baseline has no value for these where it predicts one class only.
_UNRELATED_TO_BASELINE = ("precision", "npv", _AUC)

COLUMNS = opt.Option[Names](
    "columns",
    types.COLUMNS,
    "Columns to search, alone and in pairs.",
    is_required=True,
    column_role=ColumnRole.ORDERED,
)
METRIC = opt.Option[str](
    "metric", types.KEYWORD, "Metric to rank segments by.", choices=_METRIC_NAMES, is_required=True
)
MIN_SIZE = opt.Option[float](
    "min_size",
    types.NUMBER,
    "Minimum number of rows in a segment.",
    30,
    range=Range(2, 10**12, is_integer=True),
)
RANGES = opt.Option[float](
    "ranges",
    types.NUMBER,
    "Number of quantile ranges for a number or a date.",
    DEFAULT_RANGE_COUNT,
    range=Range(2, MAX_RANGE_COUNT, is_integer=True),
)
TOP = opt.Option[float](
    "top", types.NUMBER, "Maximum number of segments.", 20, range=Range(1, 1_000, is_integer=True)
)

_CHAMPION = replace(
    CHAMPION, help="Find where the model is worse than this model, or than baseline."
)
_HAS_CHAMPION = CHAMPION.is_given | MODEL.is_given
_IS_AUC = op.equals(METRIC, _AUC)
_DATASET = replace(champion.DATASET, grain=Constant("all"))
_REQUEST = MetricRequest(_DATASET, op.to_list(METRIC), FALSE, infers_average=True)
_REFERENCE = _DATASET.reference
_IS_RELATIVE = ~_HAS_CHAMPION & _REFERENCE.is_per_row & ~op.contains(_UNRELATED_TO_BASELINE, METRIC)
_CHOICE = FamilyChoice(replace(_REQUEST, is_paired=True))


def _select_comparison(context: Context) -> Comparison:
    if _HAS_CHAMPION.evaluate(context):
        return Comparison.CHAMPION
    return Comparison.BASELINE if _IS_RELATIVE.evaluate(context) else Comparison.NONE


def _create_measure(context: Context) -> Measure:
    metric = METRICS[METRIC.evaluate(context)]
    columns = [
        LevelColumn(name, SourceColumn(name).type.resolve_name(context) or "", index)
        for index, name in enumerate(COLUMNS.evaluate(context) or (), 1)
    ]
    return (AucMeasure if metric.name == _AUC else LossMeasure)(
        _REQUEST,
        metric,
        Levels(_DATASET.rows, columns, int(RANGES.evaluate(context))),
        _select_comparison(context),
        clusters.IS_CLUSTERED.evaluate(context),
        ("model",) * _DATASET.grouping.has_model_key.evaluate(context),
    )


def _exclude_searched_keys(measure: Measure, context: Context) -> SqlNode:
    """Return a condition under which a key does not cluster the candidates that are its own values.

    A search by store asks which stores are weak, so a store's effect is not noise.
    """
    categories = {c.name.lower(): c.index for c in measure.levels.columns if not c.has_ranges}
    return Conjunction(
        [
            t"NOT (clustering = {number} AND {categories[key[0].lower()]} IN (first, second))"
            for number, key in enumerate(clusters.list_inferred_clusterings(context), 1)
            if len(key) == 1 and key[0].lower() in categories
        ]
    )


def _estimate_design_effects(measure: Measure, context: Context, segments: Cte) -> Cte:
    rows = t"({measure.select_overall_influences()})"
    influences = Cte(
        "row_influences",
        "Each row's influence on the loss of all rows, once per clustering.",
        clusters.split_clusterings(rows, CLUSTER_IDS_KEY, "clustering", "cluster_id"),
        Granularity.ROWS,
    )
    return DesignEffects(
        influences,
        lambda rows: measure.select_segment_influences(
            measure.candidates.repeat_rows(rows, segments), segments
        ),
        segments,
        clusters.is_applicable("clustering", "cluster_count", "row_count"),
        _exclude_searched_keys(measure, context),
        clusters.MIN_CLUSTER_COUNT,
        measure.hypothesis.must_lose_to_reference,
        measure.model_keys,
    ).estimate()


def _count_clusters(measure: Measure, segments: Cte) -> SqlNode:
    rows = measure.candidates.repeat_rows(t"({measure.select_overall_influences()})", segments)
    counts = Cte(
        "cluster_counts",
        "The number of clusters in each segment.",
        t"SELECT id, COUNT(DISTINCT {CLUSTER_IDS_KEY}) AS n_clusters FROM ({rows}) GROUP BY ALL",
    )
    return t"(SELECT n_clusters FROM {counts} AS counts WHERE counts.id = found.id) AS n_clusters"


def _select_metric_columns(measure: Measure) -> SqlNode:
    name = measure.metric.name
    value, reference = Identifier(name), Role.REFERENCE + name
    if measure.comparison is not Comparison.CHAMPION:
        return [value, When(_REFERENCE.exists, reference), f"rest_value AS rest_{name}"]
    return [
        value,
        f"{reference} AS champion_{name}",
        t"{value} - {reference} AS difference",
        f"rest_value AS rest_{name}",
        "rest_value - baseline_rest_value AS rest_difference",
    ]


def _build_query(context: Context) -> SqlQuery:
    measure = _create_measure(context)
    levels, is_relative = measure.levels, measure.comparison is Comparison.BASELINE
    search = SegmentSearch(
        measure.candidates,
        measure.candidate_totals,
        measure.hypothesis,
        MIN_SIZE.parameter,
        partial(_estimate_design_effects, measure, context) if measure.is_clustered else None,
    )
    segments = search.find_weak_segments(
        ["beats_baseline" if is_relative else None, "-excess_errors"], int(TOP.evaluate(context))
    )

    def describe_segment(separator: str, all_rows: str, *, as_sql: bool) -> SqlNode:
        parts = [
            levels.describe_level(column, f"{column}_level", as_sql=as_sql)
            for column in ("first", "second")
        ]
        text = t"CONCAT_WS({StringLiteral(separator)}, {parts})"
        if not measure.candidates.includes_all_rows:
            return text
        return t"CASE WHEN first = 0 THEN {StringLiteral(all_rows)} ELSE {text} END"

    values = Cte("segment_values", "Each segment's exact values.", measure.select_values(segments))
    cluster_count = (
        _count_clusters(measure, segments) if clusters.IS_EXPLICIT.evaluate(context) else None
    )
    model = t"{When(_DATASET.is_long, 'model', _DATASET.get_model_name(_DATASET.models))} AS model"
    result = t"""SELECT {model if measure.model_keys else None},
        {describe_segment(", ", "all rows", as_sql=False)} AS segment, CAST(n AS BIGINT) AS n,
        {cluster_count}, {_select_metric_columns(measure)}, excess_errors, p_value,
        {describe_segment(" AND ", "TRUE", as_sql=True)} AS condition
        FROM {values} AS found CROSS JOIN {levels.statistics}"""
    name = measure.metric.name
    beats_baseline = (
        t"{Identifier(name)} > {Role.REFERENCE + name}"
        if measure.metric.direction is Direction.HIGHER
        else t"{Identifier(name)} < {Role.REFERENCE + name}"
    )
    return SqlQuery(
        Cte("result", "The result's columns.", result),
        [
            measure.model_keys,
            beats_baseline if is_relative else None,
            "condition = 'TRUE'" if measure.candidates.includes_all_rows else None,
            "-excess_errors",
            "segment",
        ],
        measure.validation,
    )


QUERY = QueryDefinition(
    "segments",
    (
        *(COLUMNS, METRIC, MIN_SIZE, RANGES, TOP, _CHAMPION, MODEL, opt.CLUSTER),
        *opt.ROW_OPTIONS,
        *PREDICTION_OPTIONS,
        *(option for name in _METRIC_NAMES for option in METRICS[name].options),
        ANY_BASELINE,
        *opt.BASELINE_OPTIONS,
    ),
    ResultLayout(_DATASET, row_keys=("model", "segment")),
    _build_query,
    example={
        "actual": "churned",
        "predicted": "flagged",
        "columns": ["region", "plan"],
        "metric": "f1",
    },
    constraints=[
        Constraint(
            op.exceeds(op.count_items(COLUMNS), _MAX_COLUMNS),
            f"{COLUMNS} must have at most {_MAX_COLUMNS} columns.",
        ),
        Constraint(op.is_not_null(op.find_duplicate(COLUMNS)), f"Name each of the {COLUMNS} once."),
        Constraint(
            Dataset().has_several_models & ~_HAS_CHAMPION,
            f"Segments are of one model. Name one column in {opt.PREDICTED} or {opt.SCORE}, "
            f"or set {CHAMPION} to compare them.",
        ),
        *(
            replace(constraint, is_violated=_HAS_CHAMPION & constraint.is_violated)
            for constraint in champion.CONSTRAINTS
        ),
        Constraint(
            _IS_AUC & (opt.BASELINE_COLUMN.is_given | _HAS_CHAMPION & ~_REFERENCE.has_score_column),
            f"The baseline for {_AUC} is the class prior. To compare two columns of scores, "
            f"name both in {opt.SCORE}, and one in {CHAMPION}.",
        ),
        Constraint(
            _HAS_CHAMPION & ~_REFERENCE.is_per_row,
            f"With the {CHAMPION} baseline, set {opt.BASELINE_COLUMN} or {opt.BASELINE_FROM}.",
        ),
        *_CHOICE.constraints,
    ],
    predicts_labels=_CHOICE.predicts_labels,
    metric_names=_REQUEST.metrics,
    default_baseline=_CHOICE.default_baseline,
    needs_each_row=True,
    has_tests=True,
    legend=op.select(_IS_RELATIVE, "Segments are judged by their gain over the baseline.", NULL),
)
