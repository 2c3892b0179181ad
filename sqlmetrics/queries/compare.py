"""The query `compare`: paired tests against a champion, on the rows that both models scored."""

from sqlmetrics import options as opt
from sqlmetrics.inference.distributions import (
    STUDENT_CRITICAL_VALUE,
    build_critical_values,
    build_sign_test_p_value,
    build_two_sided_p_value,
)
from sqlmetrics.inference.intervals import StudentInterval
from sqlmetrics.inference.multiple_tests import IS_SIGNIFICANT, adjust_p_values
from sqlmetrics.metrics.base import Direction, MetricFamily, MetricRequest, ResultColumn
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.queries.champion import CHAMPION, CHAMPION_NAME, CONSTRAINTS, DATASET, MODEL
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.family_choice import (
    ANY_BASELINE,
    METRIC_OPTIONS,
    PREDICTION_OPTIONS,
    FamilyChoice,
)
from sqlmetrics.queries.layout import (
    ResultLayout,
    alias_columns,
    get_intermediate_column,
    select_metric_values,
    select_uncertainties,
)
from sqlmetrics.queries.tested_metrics import (
    METRIC_ORDER,
    TEST_LEVEL,
    TESTED_METRICS,
    list_test_constraints,
)
from sqlmetrics.templating import (
    TRUE,
    Cte,
    ForEach,
    Identifier,
    SqlNode,
    StringLiteral,
    Switch,
    UnionAll,
    When,
)

_TESTABLE = {
    name: m for name, m in METRICS.items() if m.interval and m.direction is not Direction.NEITHER
}
_CHOICE = FamilyChoice(MetricRequest(DATASET, needs_variance=TRUE, is_paired=True))


def _select_estimates(family: MetricFamily) -> SqlNode:
    counts = alias_columns(family.leading_columns[:3])
    return family.select_groups(
        [
            DATASET.grouping.keys.columns,
            counts,
            select_metric_values(family),
            select_uncertainties(family),
        ]
    )


_ESTIMATES = Cte(
    "estimates",
    "Each metric for both models, and the variance of the difference.",
    _CHOICE.select_node(_select_estimates),
)


def _select_difference(name: str) -> SqlNode:
    metric, value = _TESTABLE[name], Identifier(name)
    assert metric.interval
    best = metric.interval.best if isinstance(metric.interval, StudentInterval) else None
    # A smaller difference, relative to this, is a rounding error.
    scale = "1" if best is None else t"ABS(baseline_{name} - {best})"
    test = [
        t"CAST({formula} AS DOUBLE) AS {term}"
        for term, formula in vars(metric.interval.paired_test).items()
    ]
    return t"""SELECT *, {1 if metric.direction is Direction.HIGHER else -1} AS direction, {test} FROM (
        SELECT *, '{name}' AS metric, {value} AS value, baseline_{name} AS champion_value,
        CASE WHEN ABS({value} - baseline_{name}) <= 1e-12 * {scale} THEN 0 ELSE {value} - baseline_{name} END
        AS difference,
        {get_intermediate_column("variance", name)} AS variance, {get_intermediate_column("sample_size", name)}
        AS sample_size, {get_intermediate_column("inverse_df", name)} AS inverse_df FROM {_ESTIMATES})"""


_DIFFERENCES = Cte(
    "differences",
    "One row per group, model and metric.",
    UnionAll(ForEach(opt.METRICS, lambda name, _: Switch(name, _TESTABLE, _select_difference))),
)
_SQUARED_STATISTIC = "difference * difference / null_variance"
_APPROXIMATE_P_VALUE = build_two_sided_p_value(_SQUARED_STATISTIC, "degrees_of_freedom")
_EXACT_P_VALUE = build_sign_test_p_value(_SQUARED_STATISTIC, "discordant_count")
_TESTS = Cte(
    "paired_tests",
    "The p-value and the margin of error of each difference.",
    t"""SELECT *, CASE WHEN difference = 0 AND null_variance >= 0 THEN 1 WHEN null_variance > 0
    AND ISFINITE(null_variance)
        THEN GREATEST(CASE WHEN discordant_count IS NOT NULL THEN {_EXACT_P_VALUE} END,
            CASE WHEN discordant_count IS NULL OR inverse_df > 0 THEN {_APPROXIMATE_P_VALUE} END) END AS p_value,
        CASE WHEN ISFINITE(standard_error) THEN standard_error END * {STUDENT_CRITICAL_VALUE} AS margin
    FROM (SELECT * REPLACE (COALESCE(1 / degrees_of_freedom, 0) AS inverse_df) FROM {_DIFFERENCES})
    CROSS JOIN {build_critical_values(TRUE)}""",
)
_ADJUSTED_TESTS = adjust_p_values(_TESTS)
_LAYOUT = ResultLayout(
    DATASET,
    [
        ResultColumn(
            "model", When(DATASET.is_long, "model", DATASET.get_model_name(DATASET.models))
        ),
        ResultColumn("champion", StringLiteral(CHAMPION_NAME)),
        ResultColumn("metric", "metric"),
        ResultColumn("n", "n"),
        ResultColumn("n_unpaired", "n_skipped"),
        ResultColumn("n_clusters", "n_clusters", opt.CLUSTER.is_given),
        *(ResultColumn(name, name) for name in ("value", "champion_value", "difference")),
        ResultColumn(
            "difference_low",
            "CASE WHEN center - margin < -max_difference THEN -max_difference ELSE center - margin END",
        ),
        ResultColumn(
            "difference_high",
            "CASE WHEN center + margin > max_difference THEN max_difference ELSE center + margin END",
        ),
        ResultColumn("p_value", "CASE WHEN p_value > 1 THEN 1 ELSE p_value END"),
        ResultColumn(
            "verdict",
            t"""CASE WHEN NOT ({IS_SIGNIFICANT}) OR ABS(center) <= margin
            THEN 'unclear'
            WHEN difference * direction > 0 THEN 'better' ELSE 'worse' END""",
        ),
    ],
    row_keys=("model", "champion", "metric"),
)

QUERY = QueryDefinition(
    "compare",
    (
        CHAMPION,
        MODEL,
        TEST_LEVEL,
        opt.KEY,
        opt.CLUSTER,
        *opt.ROW_OPTIONS,
        *opt.GROUPING_OPTIONS,
        *PREDICTION_OPTIONS,
        *METRIC_OPTIONS,
        ANY_BASELINE,
        *opt.BASELINE_OPTIONS,
        TESTED_METRICS,
    ),
    _LAYOUT,
    SqlQuery(
        _LAYOUT.build_result(lambda values: t"SELECT {values} FROM {_ADJUSTED_TESTS}"),
        [_LAYOUT.group_references, "model", METRIC_ORDER],
        _CHOICE.validation,
    ),
    "compare_models",
    {
        "actual": "churned",
        "predicted": "flagged",
        "model": "model",
        "key": "customer_id",
        "champion": "v1",
        "metrics": ["f1"],
    },
    [*CONSTRAINTS, *list_test_constraints(_CHOICE, _TESTABLE, "paired test")],
    _CHOICE.predicts_labels,
    default_baseline=_CHOICE.default_baseline,
    has_tests=True,
)
