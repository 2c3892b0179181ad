"""The regression summary in stored history: one row of sums per partition, merged on reading."""

from collections.abc import Sequence
from functools import cached_property
from math import comb

from sqlglot import exp

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.inference.intervals import BOUNDS
from sqlmetrics.metrics.base import (
    ERROR_SUFFIX,
    FamilyStorage,
    MetricRequest,
    ResultColumn,
    Role,
    Validation,
)
from sqlmetrics.metrics.feed import attach_feed_sketch
from sqlmetrics.metrics.partitions import get_single_partition_value, is_stored, merge_if_complete
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.metrics.residuals.family import Regression
from sqlmetrics.metrics.residuals.sketches import (
    attach_error_sketches,
    is_mean_baseline,
    list_sketched_terms,
)
from sqlmetrics.metrics.residuals.terms import (
    MOMENTS,
    SQUARED_DEVIATION,
    Moment,
    Term,
    list_dependencies,
)
from sqlmetrics.metrics.sketches import POOLS_PARTITIONS, SketchedColumn, add_estimates
from sqlmetrics.stored_sketches import FEED_SKETCH, PREDICTED_COUNT
from sqlmetrics.templating import (
    FALSE,
    TRUE,
    Condition,
    Constant,
    Cte,
    Granularity,
    Names,
    OptionExpression,
    SqlNode,
    When,
    any_of,
    substitute_terms,
)
from sqlmetrics.templating import operators as op


def _get_sum_column(term: str, role: Role = Role.MODEL) -> str:
    return stored_format.AGGREGATE.format(function="sum", role=role, term=term)


def _has_role(family: Regression, role: Role) -> Condition:
    return TRUE if role is Role.MODEL else family.dataset.reference.exists


def _list_stored_terms(family: Regression) -> list[tuple[Condition, Term, Role]]:
    return [
        (term.is_needed & _has_role(family, role), term, role)
        for term in family.terms.values()
        for role in term.roles
    ]


def _get_degree(formula: exp.Expr) -> float:
    """Return its degree as a polynomial in `error`, or infinity if it is not one."""
    match formula.unnest():
        case exp.Column(name="error"):
            return 1
        case exp.Column(name="mean_error") | exp.Literal():
            return 0
        case exp.Mul(left=left, right=right):
            return _get_degree(left) + _get_degree(right)
        case exp.Add(left=left, right=right) | exp.Sub(left=left, right=right):
            return max(_get_degree(left), _get_degree(right))
    return float("inf")


def _merge_moment(moment: Moment) -> str:
    """Move each partition's sums from its own mean to the group's, by the binomial theorem."""
    zeroth = _get_sum_column("mse") if moment.has_squared_error else stored_format.WEIGHT
    products = (
        " * ".join(
            [
                str(comb(moment.power, k)),
                Moment(moment.has_squared_error, k).column if k else zeroth,
                *["shift"] * (moment.power - k),
            ]
        )
        for k in range(moment.power + 1)
    )
    return f"SUM({' + '.join(products)})"


class _StoredRegression(Regression):
    def _follows_from_variance(self, term: Term, role: Role) -> Condition:
        """A mean baseline predicts the mean of whatever is merged, so its errors are the deviations."""
        reference = self.dataset.reference
        if role is Role.REFERENCE and term.is_mean and _get_degree(term.aggregate.this) <= 2:
            return is_mean_baseline(reference)
        return FALSE

    def _is_additive(self, term: Term, role: Role) -> Condition:
        return (
            FALSE
            if term.is_median
            else TRUE
            if role is Role.MODEL
            else self.dataset.reference.is_per_row
        )

    def is_mergeable(self, term: Term, role: Role) -> Condition:
        is_summed = is_stored(term.get_column(role)) & self._is_additive(term, role)
        is_mergeable = is_summed | self._follows_from_variance(term, role)
        if role is Role.REFERENCE and term.reference_override:
            condition, other = term.reference_override
            return op.select(condition, self.is_mergeable(other, role), is_mergeable)
        return is_mergeable

    def _merge_term(self, term: Term, role: Role) -> SqlNode:
        def evaluate_term(error: SqlNode, mean_error: SqlNode = "0") -> SqlNode:
            return substitute_terms(term.aggregate.this, {"error": error, "mean_error": mean_error})

        column = term.get_column(role)
        total = t"{term.merge_function}({column})"
        if term.is_centered:
            total = t"""SUM({column} + weight
                * {evaluate_term(t"{_get_sum_column('bias', role)} / weight", f"{role}mean_error")})"""
        merged = When(
            self._is_additive(term, role),
            merge_if_complete(column, total),
            get_single_partition_value(column, stored_format.ROW_COUNT),
        )
        if (follows_from_variance := self._follows_from_variance(term, role)) is FALSE:
            return merged
        # The errors have mean 0, so the mean of a quadratic depends only on their variance.
        at_zero, at_one, at_minus_one = map(evaluate_term, ("0", "1", "-1"))
        from_variance = t"""{at_zero} * SUM(weight) + (({at_one} + {at_minus_one}) / 2 - {at_zero})
            * {_merge_moment(SQUARED_DEVIATION)}"""
        return When(follows_from_variance, from_variance, merged)

    @cached_property
    def _partitions(self) -> SqlNode:
        return self.dataset.grouping.add_totals(self.dataset.rows, "partitions", Granularity.ROWS)

    @cached_property
    def _merged_sums(self) -> Cte:
        grouping, mean = self.dataset.grouping, stored_format.MEAN_ACTUAL
        keys = grouping.keys.columns

        def compute_group_mean(total: SqlNode) -> SqlNode:
            return t"FSUM({total}) OVER (PARTITION BY {keys}) / FSUM(weight) OVER (PARTITION BY {keys})"

        mean_errors = [
            When(
                _has_role(self, role),
                t"{compute_group_mean(_get_sum_column('bias', role))} AS {role}mean_error",
            )
            for role in Role
        ]
        sums = [
            When(
                self.request.keeps_squared_weights,
                t"SUM({stored_format.SQUARED_WEIGHT}) AS squared_weight",
            ),
            [
                When(is_needed, t"{_merge_moment(moment)} AS {moment.column}")
                for moment, is_needed in self.moments.items()
            ],
            [
                When(is_needed, t"{self._merge_term(term, role)} AS {term.get_column(role)}")
                for is_needed, term, role in _list_stored_terms(self)
            ],
        ]
        query = t"""SELECT {keys}, SUM({stored_format.ROW_COUNT}) AS n, SUM({stored_format.SKIPPED_COUNT}) AS n_skipped,
            SUM({stored_format.WEIGHT}) AS weight, MAX(group_mean) AS mean_actual, {sums}
            FROM (SELECT *, {mean} - group_mean AS shift FROM (
                SELECT *, {compute_group_mean(t"weight * {mean}")} AS group_mean, {mean_errors}
                FROM {self._partitions})) GROUP BY ALL"""
        return Cte("regression_summary", "Stored sums, merged per group.", query)

    @cached_property
    def sketched_terms(self) -> list[tuple[Term, Role, SketchedColumn]]:
        return list_sketched_terms(self, self._partitions, self._merged_sums)

    def select_groups(self, columns: SqlNode) -> SqlNode:
        sketched = [column for _, _, column in self.sketched_terms]
        keys = self.dataset.grouping.keys
        return t"SELECT {columns} FROM {add_estimates(self._merged_sums, sketched, self._partitions, keys)}"

    @property
    def trailing_columns(self) -> Sequence[ResultColumn]:
        return [
            ResultColumn(
                role + term.metric_name + ERROR_SUFFIX,
                t"{column.error_column} / weight" if term.is_mean else column.error_column,
                column.is_needed & POOLS_PARTITIONS.is_given,
            )
            for term, role, column in self.sketched_terms
        ]

    @property
    def validation(self) -> Validation:
        return Validation()


class RegressionStorage(FamilyStorage):
    separately_stored_metrics = tuple(REGRESSION_METRICS)
    # The rounding error of a sum whose terms cancel is relative to the terms.
    rounding_scales = frozendict(
        {
            **{moment.column: "CAST('inf' AS DOUBLE)" for moment in MOMENTS if moment.power % 2},
            _get_sum_column("bias"): _get_sum_column("mae"),
            _get_sum_column(
                "bias", Role.REFERENCE
            ): f"{_get_sum_column('mae', Role.REFERENCE)} + weight * abs({stored_format.MEAN_ACTUAL})",
        }
    )

    @staticmethod
    def build_stored_rows(family: Regression) -> SqlNode:
        keys = family.dataset.grouping.keys
        rows = family.select_groups(
            [
                keys.columns,
                t"CAST(COALESCE(n, 0) AS BIGINT) AS {stored_format.ROW_COUNT}",
                t"CAST(n_skipped AS BIGINT) AS {stored_format.SKIPPED_COUNT}",
                t"weight AS {stored_format.WEIGHT}",
                t"mean_actual AS {stored_format.MEAN_ACTUAL}",
                When(
                    family.request.keeps_squared_weights,
                    t"squared_weight AS {stored_format.SQUARED_WEIGHT}",
                ),
                [moment.column for moment in MOMENTS],
                [
                    When(is_needed, term.get_column(role))
                    for is_needed, term, role in _list_stored_terms(family)
                ],
            ]
        )
        rows = attach_error_sketches(rows, family)
        rows = attach_feed_sketch(rows, family.sums.scan.rows, "predicted", keys)
        return t"""SELECT *, CAST(COALESCE(LIST_SUM({FEED_SKETCH.get_column("count")}), 0) AS BIGINT)
            AS {PREDICTED_COUNT} FROM ({rows})"""

    @staticmethod
    def get_minimum_metrics(family: Regression) -> OptionExpression[Names]:
        return Constant(("mae", "r2", "bias"))

    def __init__(self, request: MetricRequest) -> None:
        self._family = _StoredRegression(request)

    @property
    def family(self) -> Regression:
        return self._family

    @property
    def unmergeable_columns(self) -> OptionExpression[Names]:
        family, names = self._family, list[tuple[Condition, str]]()
        for name, metric in REGRESSION_METRICS.items():
            terms = [family.terms[term] for term in list_dependencies(metric) & family.terms.keys()]
            is_unmergeable = {
                role: family.is_any_requested([name])
                & _has_role(family, role)
                & any_of(~family.is_mergeable(term, role) for term in terms)
                for role in Role
            }
            names += [(is_unmergeable[role], role + name) for role in Role]
            names += [
                (is_unmergeable[Role.MODEL] & opt.CI.is_given, f"{name}_{bound}")
                for bound in BOUNDS
                if metric.interval
            ]
        return op.select_names(names)

    @property
    def sketched_columns(self) -> OptionExpression[Names]:
        return op.select_names(
            (column.is_needed, role + term.metric_name)
            for term, role, column in self._family.sketched_terms
        )
