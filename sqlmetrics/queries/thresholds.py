"""The query `thresholds`."""

from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import Direction, MetricRequest, ResultColumn, Role, build_count_column
from sqlmetrics.metrics.confusion.counts import COST_OPTIONS, ConfusionCounts, ScoreBins
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.confusion.formulas import SingleClassFormulas, finalize_single_class
from sqlmetrics.metrics.confusion.outcomes import (
    HAS_COSTS,
    OUTCOMES,
    BinaryCounts,
    build_cell_cost,
    subtract_weights,
)
from sqlmetrics.metrics.scores.points import ScorePoints, build_running_sum
from sqlmetrics.metrics.scores.reading import SCALE_FREE_BIN, reaches_threshold
from sqlmetrics.options import types
from sqlmetrics.options.base import Constraint
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.templating import (
    FALSE,
    NULL,
    TRUE,
    Branch,
    Case,
    Cte,
    ForEach,
    Identifier,
    IntegerLiteral,
    Names,
    OptionExpression,
    Shared,
    SqlNode,
    StringLiteral,
    Switch,
    UnionAll,
    UserSql,
    When,
)
from sqlmetrics.templating import operators as op

_DEFAULT_THRESHOLD_COUNT, _MAX_LISTED_THRESHOLDS = 100, 1_000
_DEFAULT_METRICS = ("precision", "recall", "fpr", "f1", "share_flagged", "lift")
_OBJECTIVES = tuple(
    name for name, metric in LABEL_METRICS.items() if metric.direction is not Direction.NEITHER
)

AT = opt.Option[Names](
    "at",
    types.THRESHOLDS,
    f"Thresholds, or all for every score. Default: about {_DEFAULT_THRESHOLD_COUNT}.",
)
BEST = opt.Option[str | None](
    "best",
    types.KEYWORD,
    "Return only the threshold that optimizes this metric.",
    choices=_OBJECTIVES,
)
SUBJECT_TO = opt.Option[str | None](
    "subject_to",
    types.CONDITION,
    "SQL condition that the best threshold must meet.",
    requires=(BEST,),
)

_IS_ALL = op.contains_any(AT, ["all"])
_IS_LISTED = AT.is_given & ~_IS_ALL
_LISTED = Shared(op.sort_numbers(AT))
_LISTED_COUNT = IntegerLiteral(op.count_items(_LISTED))


class _ThresholdFormulas(SingleClassFormulas):
    @cached_property
    def requested_metrics(self) -> OptionExpression[Names]:
        implied = [
            (metric.options[0].is_given, name)
            for name, metric in LABEL_METRICS.items()
            if metric.options
        ]
        names = Shared(
            op.coalesce(
                opt.METRICS,
                op.select_names([*((TRUE, name) for name in _DEFAULT_METRICS), *implied]),
            )
        )
        return Shared(
            op.concat_lists(names, op.select(op.contains(names, BEST), NULL, op.to_list(BEST)))
        )


def _cast_threshold(threshold: OptionExpression[str], _: object = None) -> SqlNode:
    return t"CAST({StringLiteral(threshold)} AS DOUBLE)"


def _count_reached_thresholds(is_float: str) -> SqlNode:
    """Most scores are low, so the listed thresholds are tested in ascending order."""

    def build_branch(threshold: OptionExpression[str], index: OptionExpression[int]) -> SqlNode:
        return Branch(
            t"NOT {reaches_threshold('score', _cast_threshold(threshold), is_float)}",
            t"{IntegerLiteral(index)} - 1",
        )

    return Case(ForEach(_LISTED, build_branch), _LISTED_COUNT)


_LISTED_BIN = Case(
    Branch("is_float", _count_reached_thresholds("TRUE")), _count_reached_thresholds("FALSE")
)
_BIN = When(BEST.is_given | _IS_ALL, "score", When(_IS_LISTED, _LISTED_BIN, SCALE_FREE_BIN))
_FORMULAS = _ThresholdFormulas(MetricRequest())
# The lowest score in a bin is a threshold whose counts are exact.
_COUNTS = ConfusionCounts(
    _FORMULAS.request,
    applies_threshold=FALSE,
    bins=ScoreBins(TRUE, _BIN, "MIN(score) AS lowest_score", _IS_LISTED),
)
_KEYS, _GROUP_COUNTS = _COUNTS.keys.columns, BinaryCounts(_COUNTS).rows
_COSTS = [cost.name for cost in COST_OPTIONS]


def _select_empty_points(value: SqlNode, rows: SqlNode) -> SqlNode:
    costs = When(HAS_COSTS, [t"0 AS {cost}" for cost in _COSTS])
    return t"SELECT {_KEYS}, {value} AS bin, 0 AS positives, 0 AS negatives, {value} AS threshold, {costs} FROM {rows}"


def _select_threshold_points() -> SqlNode:
    costs = [
        t"SUM(CASE WHEN {side} > 0 THEN {build_cell_cost(cost)} ELSE 0 END) AS {cost.name}"
        for side, cost in zip(("negatives", "positives"), COST_OPTIONS, strict=True)
    ]
    points = ScorePoints(_COUNTS).build_bin_points(
        ["MIN(lowest_score) AS threshold", When(HAS_COSTS, costs)]
    )
    # It is finite, so that it can be passed as an option, and above the highest score even as a FLOAT.
    above_all_scores = _select_empty_points(
        "GREATEST(FLOOR(highest) + 1, highest + ABS(highest) * 1e-6)",
        t"(SELECT {_KEYS}, MAX(threshold) AS highest FROM {points} GROUP BY ALL)",
    )
    every_listed = _select_empty_points(
        "CAST(listed_index AS INTEGER)",
        t"(SELECT * FROM {_GROUP_COUNTS} CROSS JOIN RANGE(1, {_LISTED_COUNT} + 1) AS listed(listed_index))",
    )
    listed = t"""SELECT {_KEYS}, bin, SUM(positives) AS positives, SUM(negatives) AS negatives,
        [{ForEach(_LISTED, _cast_threshold)}][bin] AS threshold,
        {When(HAS_COSTS, [t"SUM({cost}) AS {cost}" for cost in _COSTS])}
        FROM ({UnionAll([t"SELECT * FROM {points}", every_listed])}) WHERE bin > 0 GROUP BY ALL"""
    return When(
        _IS_LISTED,
        listed,
        UnionAll([t"SELECT * FROM {points}", When(BEST.is_given, above_all_scores)]),
    )


def _build_threshold_counts() -> Cte:
    def sum_from_top(column: str, alias: str) -> SqlNode:
        return t"{build_running_sum(column, _KEYS, 'bin')} AS {alias}"

    flagged = Cte(
        "flagged_counts",
        "The positives and negatives at or above each threshold.",
        t"""SELECT {_KEYS}, threshold, {sum_from_top("positives", "tp")}, {sum_from_top("negatives", "fp")},
        {When(HAS_COSTS, [sum_from_top(cost, cost) for cost in _COSTS])} FROM ({_select_threshold_points()})""",
    )
    counts = [
        "above.tp AS tp",
        "above.fp AS fp",
        t"{subtract_weights('totals.tp + totals.fn', 'above.tp')} AS fn",
        t"{subtract_weights('totals.fp + totals.tn', 'above.fp')} AS tn",
        When(
            HAS_COSTS,
            [
                "above.fp_cost AS fp_cost",
                t"{subtract_weights('cost_of_flagging_none', 'above.fn_cost')} AS fn_cost",
            ],
        ),
    ]
    query = t"""SELECT totals.* REPLACE ({counts}), threshold FROM {_GROUP_COUNTS} AS totals
        LEFT JOIN {flagged} AS above ON {_COUNTS.keys.match_rows("totals", "above")}"""
    return Cte("threshold_counts", "tp, fp, fn and tn per group and threshold.", query)


def _select_best_threshold(counts: Cte) -> Cte:
    # `subject_to` may name any metric. DuckDB drops those that nothing reads.
    all_metrics = [
        When(
            metric.options[0].is_given if metric.options else TRUE,
            t"{finalize_single_class(metric, Role.MODEL)} AS {name}",
        )
        for name, metric in LABEL_METRICS.items()
    ]
    objective = Switch(
        BEST,
        _OBJECTIVES,
        lambda name: (
            t"-{Identifier(name)}"
            if LABEL_METRICS[name].direction is Direction.LOWER
            else Identifier(name)
        ),
    )
    is_feasible = When(SUBJECT_TO.is_given, UserSql(SUBJECT_TO.name, is_relation=False), "TRUE")
    columns = [
        t"CASE WHEN is_feasible THEN {name} END AS {name}" for name in ("threshold", *OUTCOMES)
    ]
    query = t"""SELECT * REPLACE ({columns}) FROM (
        SELECT * FROM (SELECT *, ({is_feasible}) IS TRUE AND {objective} IS NOT NULL AS is_feasible
                       FROM (SELECT *, {all_metrics} FROM {counts}))
        QUALIFY ROW_NUMBER() OVER (PARTITION BY {_KEYS} ORDER BY is_feasible DESC, {objective} DESC,
        threshold DESC) = 1)"""
    return Cte(
        "best_thresholds", "The best threshold per group. The highest one wins a tie.", query
    )


def _select_thresholds(columns: SqlNode) -> SqlNode:
    counts = _build_threshold_counts()
    sampled = Cte(
        "sampled_thresholds",
        "One threshold per percent of rows flagged.",
        t"""SELECT * FROM {counts} QUALIFY ROW_NUMBER() OVER (
        PARTITION BY {_KEYS}, CEIL({_DEFAULT_THRESHOLD_COUNT} * (tp + fp) / (tp + fp + fn + tn) - 1e-9) ORDER BY
        threshold ASC) = 1""",
    )
    rows = When(BEST.is_given, _select_best_threshold(counts), When(AT.is_given, counts, sampled))
    return t"SELECT {columns} FROM {rows}"


_LAYOUT = ResultLayout(
    _COUNTS.dataset,
    [
        ResultColumn("threshold", "CAST(threshold AS DOUBLE)"),
        *map(build_count_column, ("n", "n_skipped")),
        *(
            ResultColumn(name, When(opt.WEIGHT.is_given, name, t"CAST({name} AS BIGINT)"))
            for name in OUTCOMES
        ),
    ],
    _FORMULAS,
    [
        ResultColumn(f"cost_flag_{rows}", f"cost_of_flagging_{rows}", HAS_COSTS)
        for rows in ("none", "all")
    ],
    row_keys=("threshold",),
)

QUERY = QueryDefinition(
    "thresholds",
    (
        *opt.SCORE_OPTIONS,
        *opt.BASELINE_OPTIONS,
        opt.METRICS,
        opt.BETA,
        opt.ZERO_DIVISION,
        opt.declare_baseline("majority", "positive"),
        *COST_OPTIONS,
        AT,
        BEST,
        SUBJECT_TO,
    ),
    _LAYOUT,
    SqlQuery(
        _LAYOUT.build_result(_select_thresholds),
        _LAYOUT.order,
        _COUNTS.build_validation(TRUE),
        _COUNTS.checksums,
    ),
    "threshold_metrics",
    {"actual": "churned", "score": "score", "best": "f1", "by": ["model"]},
    [
        *_FORMULAS.constraints,
        Constraint(BEST.is_given & AT.is_given, f"{BEST} searches every score, so omit {AT}."),
        Constraint(
            op.exceeds(op.count_items(AT), _MAX_LISTED_THRESHOLDS)
            | _IS_ALL & op.exceeds(op.count_items(AT), 1),
            f"{AT} must have at most {_MAX_LISTED_THRESHOLDS:,} thresholds, or only all.",
        ),
    ],
)
