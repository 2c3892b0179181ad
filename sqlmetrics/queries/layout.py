"""A result's columns: the groups, the query's own, and each metric with its baseline and bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from sqlmetrics import options as opt
from sqlmetrics.inference.distributions import (
    CRITICAL_VALUE_COLUMNS,
    STUDENT_CRITICAL_VALUE,
    build_critical_values,
)
from sqlmetrics.inference.intervals import (
    BOUNDS,
    NO_INTERVAL,
    STAGE_COUNT,
    StudentInterval,
    Uncertainty,
    WilsonInterval,
)
from sqlmetrics.metrics.base import Metric, MetricFormulas, ResultColumn, Role
from sqlmetrics.options.base import Constraint
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.grouping import build_group_key
from sqlmetrics.templating import (
    NULL,
    TRUE,
    Condition,
    Constant,
    Cte,
    ForEach,
    Identifier,
    Names,
    OptionExpression,
    Shared,
    SqlNode,
    When,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

# Columns of a fetched result that Python removes again.
STATISTICS_COLUMN = "sqlmetrics statistics"
FOOTER_COLUMN = "sqlmetrics footer"
LABEL_STATISTICS_COLUMN = "sqlmetrics label statistics"
CHECKSUM_COLUMN = "sqlmetrics checksum"


def get_intermediate_column(term: str, metric_name: str) -> Identifier:
    """Return the name of a value from which bounds are computed. No user's column has it."""
    return Identifier(f"sqlmetrics {term} of {metric_name}")


def reject_unknown_metrics(known: Sequence[str]) -> Constraint:
    unknown = Shared(op.find_unknown(opt.METRICS, tuple(known)))
    message = op.format_text(
        "Unknown metric '{}'. {}", unknown, op.format_suggestion(unknown, tuple(known))
    )
    return Constraint(op.is_not_null(unknown), message, opt.METRICS)


def alias_columns(columns: Sequence[ResultColumn]) -> SqlNode:
    return [When(column.is_present, t"{column.value} AS {column.name}") for column in columns]


def select_metric_values(
    formulas: MetricFormulas, finalize: Callable[[Metric, Role], SqlNode] | None = None
) -> SqlNode:
    """Return each requested metric, followed by its baseline."""

    def select_pair(metric: Metric) -> SqlNode:
        model, reference = (
            t"{(finalize or formulas.finalize_metric)(metric, role)} AS {Identifier(role + metric.name)}"
            for role in Role
        )
        return [model, When(formulas.dataset.reference.exists, reference)]

    return formulas.map_metrics(select_pair)


def select_uncertainties(formulas: MetricFormulas) -> SqlNode:
    def select_pair(metric: Metric) -> SqlNode:
        if not metric.interval:
            return None
        uncertainty = formulas.estimate_uncertainty(metric)
        return [
            t"{value} AS {get_intermediate_column(term, metric.name)}"
            for term, value in vars(uncertainty).items()
        ]

    return formulas.map_metrics(select_pair)


def _select_interval_stage(formulas: MetricFormulas, index: int, metric: Metric) -> SqlNode:
    def select_stage(is_proportion: bool) -> SqlNode:
        stages = (
            metric.interval.build_stages(is_proportion=is_proportion)
            if metric.interval
            else NO_INTERVAL
        )
        terms: dict[str, SqlNode] = {
            **{
                term: get_intermediate_column(term, metric.name)
                for stage in (vars(Uncertainty()), *stages)
                for term in stage
            },
            **{term: get_intermediate_column(term, "all") for term in CRITICAL_VALUE_COLUMNS},
            "value": Identifier(metric.name),
        }
        if isinstance(metric.interval, WilsonInterval):
            student = substitute_terms(STUDENT_CRITICAL_VALUE, dict(terms))
            terms["z"] = When(formulas.request.is_clustered, student, terms["z"])
        return [
            t"""{substitute_terms(formula, terms | {"proportion": terms.get(f"{term}_proportion")})}
            AS {metric.name}_{term}"""
            if term in BOUNDS
            else t"{substitute_terms(formula, terms)} AS {terms[term]}"
            for term, formula in stages[index].items()
        ]

    if isinstance(metric.interval, WilsonInterval) and metric.interval.denominator:
        return When(formulas.is_single_class, select_stage(True), select_stage(False))
    return select_stage(False)


def select_interval_stages(
    formulas: MetricFormulas,
    estimates: SqlNode,
    needs_student: Condition = TRUE,
    stage_count: int = STAGE_COUNT,
) -> SqlNode:
    """Return a query for `estimates` with the critical values and each metric's first stages."""
    critical_values = [
        t"{term} AS {get_intermediate_column(term, 'all')}" for term in CRITICAL_VALUE_COLUMNS
    ]
    rows = t"""SELECT * FROM {estimates} CROSS JOIN (SELECT {critical_values}
        FROM {build_critical_values(needs_student)})"""
    for index in range(stage_count):
        rows = t"SELECT *, {formulas.map_metrics(partial(_select_interval_stage, formulas, index))} FROM ({rows})"
    return rows


@dataclass(frozen=True, eq=False)
class ResultLayout:
    dataset: Dataset
    leading_columns: Sequence[ResultColumn] = ()
    metrics: MetricFormulas | None = None
    trailing_columns: Sequence[ResultColumn] = ()
    # The columns that distinguish a group's rows, if it has several.
    row_keys: tuple[str, ...] = ()
    has_intervals: bool = False

    @cached_property
    def _key_columns(self) -> tuple[list[ResultColumn], list[ResultColumn]]:
        """The keys before the `by` columns, and those after them."""
        dataset = self.dataset
        model = ResultColumn(
            "model", dataset.get_model_name(dataset.models), dataset.has_several_models
        )
        period = ResultColumn("period", "period", dataset.grouping.has_periods)
        level = ResultColumn("rollup_level", "CAST(rollup_level AS INTEGER)", opt.TOTALS.is_given)
        return [] if model.name in self.row_keys else [model], [period, level]

    @cached_property
    def group_names(self) -> OptionExpression[Names]:
        before, after = (
            op.select_names((c.is_present, c.name) for c in columns)
            for columns in self._key_columns
        )
        return Shared(op.concat_lists(before, self.dataset.group_columns, after))

    @property
    def group_columns(self) -> SqlNode:
        before, after = map(alias_columns, self._key_columns)
        return [
            before,
            ForEach(
                self.dataset.group_columns,
                lambda name, _: t"{build_group_key(name)} AS {Identifier(name)}",
            ),
            after,
        ]

    @property
    def group_references(self) -> SqlNode:
        return ForEach(self.group_names, lambda name, _: Identifier(name))

    @property
    def order(self) -> SqlNode:
        return [self.group_references, self.row_keys]

    @property
    def metric_name_constraints(self) -> list[Constraint]:
        return (
            [reject_unknown_metrics(list(self.metrics.available_metrics))] if self.metrics else []
        )

    @property
    def constraints(self) -> list[Constraint]:
        names = [
            op.select_names(
                (c.is_present, c.name) for c in (*self.leading_columns, *self.trailing_columns)
            )
        ]
        if self.metrics:
            requested = self.metrics.requested_metrics
            templates = {"baseline_{}": self.dataset.reference.exists} | {
                f"{{}}_{bound}": opt.CI.is_given for bound in BOUNDS
            }
            names += [
                requested,
                *(
                    op.select(applies, op.format_items(requested, template), NULL)
                    for template, applies in templates.items()
                ),
            ]
        duplicate = Shared(op.find_duplicate(op.concat_lists(*names, self.group_names)))
        message = (
            "The result would have two columns named '{}'. Name each metric and group once, and "
            f"rename a {opt.BY} column that has the name of a result column."
        )
        return [Constraint(op.is_not_null(duplicate), op.format_text(message, duplicate))]

    def build_result(self, select_rows: Callable[[SqlNode], SqlNode]) -> SqlNode:
        """`select_rows(columns)` is a query in which the columns' expressions are valid."""
        metrics, adds_bounds = self.metrics, opt.CI.is_given & Constant(self.has_intervals)
        values: SqlNode = (
            None
            if metrics is None
            else [
                select_metric_values(metrics),
                When(adds_bounds, select_uncertainties(metrics)),
            ]
        )
        columns: SqlNode = [
            self.group_columns,
            alias_columns(self.leading_columns),
            values,
            alias_columns(self.trailing_columns),
        ]
        result = Cte("result", "The result's columns.", select_rows(columns))
        return When(adds_bounds, self._add_bounds(metrics, result), result) if metrics else result

    def _add_bounds(self, formulas: MetricFormulas, estimates: Cte) -> Cte:
        means = (
            name
            for name, m in formulas.available_metrics.items()
            if isinstance(m.interval, StudentInterval)
        )
        needs_student = formulas.is_any_requested(means) | formulas.request.is_clustered
        rows = select_interval_stages(formulas, estimates, needs_student, STAGE_COUNT - 1)

        def select_metric(metric: Metric) -> SqlNode:
            baseline = When(self.dataset.reference.exists, Role.REFERENCE + metric.name)
            return [
                Identifier(metric.name),
                baseline,
                _select_interval_stage(formulas, STAGE_COUNT - 1, metric),
            ]

        leading, trailing = (
            [When(c.is_present, c.name) for c in columns]
            for columns in (self.leading_columns, self.trailing_columns)
        )
        query = t"""SELECT {self.group_references}, {leading}, {formulas.map_metrics(select_metric)}, {trailing}
            FROM ({rows})"""
        return Cte("result_with_bounds", "Each metric's confidence interval.", query)
