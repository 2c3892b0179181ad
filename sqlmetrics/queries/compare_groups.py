"""The query `compare_groups`: unpaired tests of each value of a column against a reference value."""

from sqlmetrics import options as opt
from sqlmetrics.inference.clusters import INFLUENCE_PREFIX
from sqlmetrics.inference.distributions import (
    CRITICAL_VALUE_COLUMNS,
)
from sqlmetrics.inference.group_correlation import CORRELATION_PREFIX, correlate_groups
from sqlmetrics.inference.intervals import BOUNDS, NULL_DOUBLE, StudentInterval
from sqlmetrics.inference.multiple_tests import IS_SIGNIFICANT, adjust_p_values
from sqlmetrics.inference.unpaired import ESTIMATE_TERMS, REFERENCE_PREFIX, compare_estimates
from sqlmetrics.metrics.base import MetricFamily, MetricRequest, ResultColumn
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.family_choice import METRIC_OPTIONS, PREDICTION_OPTIONS, FamilyChoice
from sqlmetrics.queries.group_notes import list_ratio_notes
from sqlmetrics.queries.layout import (
    ResultLayout,
    alias_columns,
    get_intermediate_column,
    select_interval_stages,
    select_metric_values,
    select_uncertainties,
)
from sqlmetrics.queries.reference_group import (
    COMPARED_VALUE,
    CONSTRAINTS,
    GROUP_COLUMN,
    HAS_COMPARED_VALUE,
    REFERENCE,
    RESULT_DATASET,
    RESULT_KEYS,
    SUMMARY_DATASET,
    ReferenceGroup,
)
from sqlmetrics.queries.tested_metrics import (
    METRIC_ORDER,
    TEST_LEVEL,
    TESTED_METRICS,
    list_test_constraints,
)
from sqlmetrics.queries.verdicts import GROUP_COMPARISON_KEYS, REFERENCE_VERDICT, UNCLEAR, VERDICTS
from sqlmetrics.templating import (
    TRUE,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    OptionExpression,
    SqlNode,
    StringLiteral,
    Switch,
    UnionAll,
    When,
)

_TESTABLE = {name: metric for name, metric in METRICS.items() if metric.interval}
# A total grows with its group, so it is compared per row.
_DIVISORS = {"cost": "tp + fp + fn + tn"}
_CHOICE = FamilyChoice(
    MetricRequest(SUMMARY_DATASET, needs_variance=TRUE, rereads_cluster_sums=True)
)
_IS_CLUSTERED = _CHOICE.request.is_clustered


def _select_estimates(family: MetricFamily) -> SqlNode:
    columns = [
        SUMMARY_DATASET.grouping.keys.columns,
        alias_columns(family.leading_columns),
        select_metric_values(family),
        select_uncertainties(family),
    ]
    estimates = t"""(SELECT *, {COMPARED_VALUE} AS compared_value FROM ({family.select_groups(columns)})
        WHERE {HAS_COMPARED_VALUE})"""
    return select_interval_stages(family, estimates)


_ESTIMATES = Cte(
    "estimates",
    "Each group's metrics with their own intervals.",
    _CHOICE.select_node(_select_estimates),
    is_materialized=True,
)
_REFERENCE = ReferenceGroup(_ESTIMATES)


def _correlate_groups(family: MetricFamily) -> SqlNode:
    influences = family.map_interval_metrics(lambda name: INFLUENCE_PREFIX + name)
    sums = Cte(
        "compared_cluster_sums",
        "Each cluster's summed influence, and whether it is on the reference.",
        t"""SELECT {RESULT_KEYS.columns}, {COMPARED_VALUE} AS compared_value, {COMPARED_VALUE} = reference
        AS is_reference, clustering, cluster_id, represented_rows, {influences}
        FROM {family.cluster_sums} CROSS JOIN {_REFERENCE.rows} WHERE {HAS_COMPARED_VALUE}""",
        Granularity.ROWS,
    )
    return correlate_groups(sums, RESULT_KEYS, family.map_interval_metrics)


_CORRELATED_ESTIMATES = Cte(
    "correlated_estimates",
    "The estimates, with their correlations where clusters span two groups.",
    t"""SELECT own.*, {ForEach(opt.METRICS, lambda name, _: Identifier(name, CORRELATION_PREFIX))}
    FROM {_ESTIMATES} AS own LEFT JOIN {_CHOICE.select_node(_correlate_groups)} AS other
    ON {RESULT_KEYS.match_rows("own", "other")} AND own.compared_value IS NOT DISTINCT FROM other.compared_value""",
    is_materialized=True,
)


def _select_terms(name: str) -> SqlNode:
    metric, divisor = _TESTABLE[name], _DIVISORS.get(name)
    values: dict[str, SqlNode] = {"value": Identifier(name)} | {b: f"{name}_{b}" for b in BOUNDS}
    if divisor:
        values = {term: t"{value} / ({divisor})" for term, value in values.items()}
        values["variance"] = t"{get_intermediate_column('variance', name)} / POWER({divisor}, 2)"
    if isinstance(metric.interval, StudentInterval):
        values |= dict.fromkeys(("proportion", "k"), NULL_DOUBLE)
        values["inverse_df"] = get_intermediate_column("mean_inverse_df", name)
    terms = [
        t"CAST({values.get(term, get_intermediate_column(term, name))} AS DOUBLE) AS {term}"
        for term in ESTIMATE_TERMS
    ]
    if_lower, if_higher = map(StringLiteral, VERDICTS[metric.direction])
    return [terms, t"{if_lower} AS verdict_if_lower", t"{if_higher} AS verdict_if_higher"]


def _select_metric(name: OptionExpression[str], _: object) -> SqlNode:
    correlation = t"LEAST(GREATEST(COALESCE({Identifier(name, CORRELATION_PREFIX)}, 0), -1), 1)"
    return t"""SELECT *, {StringLiteral(name)} AS metric, {Switch(name, _TESTABLE, _select_terms)},
        {When(_IS_CLUSTERED, correlation, "0")} AS correlation
        FROM {When(_IS_CLUSTERED, _CORRELATED_ESTIMATES, _ESTIMATES)}"""


_CRITICAL_VALUES = [
    t"{get_intermediate_column(term, 'all')} AS {term}" for term in CRITICAL_VALUE_COLUMNS
]
_METRIC_ROWS = Cte(
    "metric_rows",
    "One row per group, value and metric.",
    t"""SELECT {RESULT_KEYS.columns}, compared_value, metric, n, n_skipped, {When(opt.CLUSTER.is_given, "n_clusters")},
    {ESTIMATE_TERMS}, correlation, verdict_if_lower, verdict_if_higher, {_CRITICAL_VALUES}
    FROM ({UnionAll(ForEach(opt.METRICS, _select_metric))})""",
    is_materialized=True,
)
_PAIRS = t"""SELECT own.*, reference, (own.compared_value = reference) IS TRUE AS is_reference,
    {[t"other.{term} AS {REFERENCE_PREFIX}{term}" for term in ESTIMATE_TERMS]}
    FROM {_METRIC_ROWS} AS own LEFT JOIN {_REFERENCE.rows} ON TRUE LEFT JOIN {_METRIC_ROWS} AS other
    ON {RESULT_KEYS.match_rows("own", "other")} AND own.metric = other.metric AND other.compared_value = reference"""
_TESTS = Cte("unpaired_tests", "Each value against the reference.", compare_estimates(_PAIRS))


def _list_comparison_columns(name: str) -> list[ResultColumn]:
    """The reference equals itself exactly."""
    return [
        ResultColumn(name, name),
        *(
            ResultColumn(
                f"{name}_{bound}", t"CASE WHEN is_reference THEN {name} ELSE {name}_{bound} END"
            )
            for bound in BOUNDS
        ),
    ]


_LAYOUT = ResultLayout(
    RESULT_DATASET,
    [
        ResultColumn("group_value", "compared_value"),
        *(ResultColumn(name, name) for name in ("reference", "metric", "n", "n_skipped")),
        ResultColumn("n_clusters", "n_clusters", opt.CLUSTER.is_given),
        *(ResultColumn(name, name) for name in ("value", "reference_value")),
        *_list_comparison_columns("difference"),
        *_list_comparison_columns("ratio"),
        ResultColumn("p_value", "p_value"),
        ResultColumn(
            "verdict",
            t"""CASE WHEN is_reference THEN {StringLiteral(REFERENCE_VERDICT)}
            WHEN {IS_SIGNIFICANT} AND difference_high < 0 THEN verdict_if_lower
            WHEN {IS_SIGNIFICANT} AND difference_low > 0 THEN verdict_if_higher ELSE {StringLiteral(UNCLEAR)} END""",
        ),
    ],
    row_keys=GROUP_COMPARISON_KEYS,
)
_ADJUSTED_TESTS = adjust_p_values(_TESTS)

QUERY = QueryDefinition(
    "compare_groups",
    (
        GROUP_COLUMN,
        REFERENCE,
        TESTED_METRICS,
        TEST_LEVEL,
        opt.CLUSTER,
        *opt.ROW_OPTIONS,
        *opt.GROUPING_OPTIONS,
        *PREDICTION_OPTIONS,
        *METRIC_OPTIONS,
    ),
    _LAYOUT,
    SqlQuery(
        _LAYOUT.build_result(lambda values: t"SELECT {values} FROM {_ADJUSTED_TESTS}"),
        [_LAYOUT.group_references, "group_value", METRIC_ORDER],
        _REFERENCE.extend_validation(_CHOICE.validation),
    ),
    "compare_groups",
    {
        "actual": "churned",
        "predicted": "flagged",
        "group_column": "region",
        "metrics": ["share_flagged"],
        "by": ["model"],
    },
    [*CONSTRAINTS, *list_test_constraints(_CHOICE, _TESTABLE, "test")],
    _CHOICE.predicts_labels,
    has_tests=True,
    list_result_notes=list_ratio_notes,
)
