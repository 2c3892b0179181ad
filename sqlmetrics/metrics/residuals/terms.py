"""What the regression summary aggregates over rows: each metric's term, and the target's moments."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlglot import exp

from sqlmetrics import stored_format
from sqlmetrics.metrics.base import Metric, Role
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.metrics.residuals.medians import build_median, build_running_share
from sqlmetrics.metrics.residuals.quantile_baseline import PINBALL, QUANTILE_TERM
from sqlmetrics.preprocessing.dataset import IS_WEIGHTED
from sqlmetrics.preprocessing.rows import IS_VALID_ROW, ROW_WEIGHT, sum_weighted
from sqlmetrics.templating import (
    Condition,
    SqlNode,
    Terms,
    When,
    list_terms,
    parse_sql,
    substitute_terms,
)

PREDICTION_COLUMNS = {Role.MODEL: "predicted", Role.REFERENCE: "baseline"}


def find_aggregate(metric: Metric) -> exp.Expr | None:
    return parse_sql(metric.formula).find(exp.Avg, exp.Max, exp.Median)


def list_dependencies(metric: Metric) -> set[str]:
    """Return its own name, and every metric and term that it reads directly or indirectly."""
    terms = list_terms(parse_sql(metric.formula))
    return {metric.name}.union(
        terms,
        *(
            list_dependencies(REGRESSION_METRICS[name])
            for name in terms & REGRESSION_METRICS.keys()
        ),
    )


def build_regression_formula(
    metric: Metric, get_aggregate: Callable[[Metric], SqlNode], variance: SqlNode
) -> SqlNode:
    """`get_aggregate(metric)` replaces that metric's own aggregate."""
    others = {
        name: build_regression_formula(REGRESSION_METRICS[name], get_aggregate, variance)
        for name in list_terms(parse_sql(metric.formula)) & REGRESSION_METRICS.keys()
    }
    return substitute_terms(
        metric.formula,
        {**others, **metric.option_terms, "variance": variance},
        lambda _: get_aggregate(metric),
    )


def get_row_terms(actual: SqlNode, predicted: SqlNode) -> dict[str, SqlNode]:
    return {"actual": actual, "predicted": predicted, "error": t"{predicted} - {actual}"}


def aggregate_valid_rows(function: str, column: str) -> SqlNode:
    return t"{function}(CASE WHEN {IS_VALID_ROW} THEN {column} END)"


@dataclass(frozen=True)
class Moment:
    """The sum of (actual - mean) ** power, optionally times the squared error.

    Odd powers serve only to merge partitions. The first is 0 except for the rounding of the mean,
    which matters for large values. The later even ones give R² its variance.
    """

    has_squared_error: bool
    power: int

    @property
    def column(self) -> str:
        return stored_format.MOMENTS[self.has_squared_error, self.power]

    def aggregate_rows(self, role: Role = Role.MODEL) -> SqlNode:
        # Written in squares, which DuckDB computes once for all the moments.
        deviation, error = "(actual - mean_actual)", f"({PREDICTION_COLUMNS[role]} - actual)"
        square_count, remainder = divmod(self.power, 2)
        factors = [
            *[error] * 2 * self.has_squared_error,
            *[f"({deviation} * {deviation})"] * square_count,
            *[deviation] * remainder,
        ]
        return t"{sum_weighted(' * '.join(factors))} AS {role}{self.column}"


MOMENTS = tuple(Moment(*key) for key in stored_format.MOMENTS)
SQUARED_DEVIATION, FOURTH_MOMENT, CROSS_MOMENT = Moment(False, 2), Moment(False, 4), Moment(True, 2)


@dataclass(frozen=True)
class Term:
    """An AVG, MAX or MEDIAN over the rows, for each of `roles`."""

    name: str
    aggregate: exp.Expr
    option_terms: Terms
    is_needed: Condition
    roles: tuple[Role, ...] = tuple(Role)
    # The column with the reference's prediction, if it is not the usual one.
    reference_column: SqlNode = None
    # Where the condition holds, the reference's value is that of the other term.
    reference_override: tuple[Condition, Term] | None = None

    def build_square(self, is_needed: Condition, roles: tuple[Role, ...]) -> Term:
        value = self.aggregate.this
        value = value.this if isinstance(value, exp.Abs) else value
        aggregate = exp.Avg(this=exp.paren(value) * exp.paren(value))
        return self.derive_term(stored_format.SQUARED_SUFFIX, aggregate, is_needed, roles)

    def derive_term(
        self, suffix: str, aggregate: exp.Expr, is_needed: Condition, roles: tuple[Role, ...]
    ) -> Term:
        return Term(
            self.name + suffix,
            aggregate,
            self.option_terms,
            is_needed,
            roles,
            self.effective_reference,
        )

    @property
    def effective_reference(self) -> SqlNode:
        """The prediction that `get_value` is about for the reference."""
        if not self.reference_override:
            return self.reference_column
        condition, other = self.reference_override
        return When(condition, other.reference_column, PREDICTION_COLUMNS[Role.REFERENCE])

    def build_product(self, other: Term, is_needed: Condition, roles: tuple[Role, ...]) -> Term:
        aggregate = exp.Avg(this=exp.paren(self.aggregate.this) * exp.paren(other.aggregate.this))
        return self.derive_term(stored_format.PRODUCT_SUFFIX, aggregate, is_needed, roles)

    @property
    def metric_name(self) -> str:
        return PINBALL if self.name == QUANTILE_TERM else self.name

    @property
    def is_mean(self) -> bool:
        return isinstance(self.aggregate, exp.Avg)

    @property
    def is_median(self) -> bool:
        return isinstance(self.aggregate, exp.Median)

    @property
    def is_centered(self) -> bool:
        return "mean_error" in list_terms(self.aggregate)

    @property
    def needs_second_pass(self) -> bool:
        return self.is_centered or self.is_median

    @property
    def merge_function(self) -> str:
        return "SUM" if self.is_mean else "MAX"

    def get_column(self, role: Role) -> str:
        function = "sum" if self.is_mean else "median" if self.is_median else "max"
        return stored_format.AGGREGATE.format(function=function, role=role, term=self.name)

    def get_value(self, role: Role) -> SqlNode:
        """Return the aggregate's value, from a row of the summary."""
        value = t"{self.get_column(role)} / weight" if self.is_mean else self.get_column(role)
        if role is Role.REFERENCE and self.reference_override:
            condition, other = self.reference_override
            return When(condition, other.get_value(role), value)
        return value

    def build_row_value(self, role: Role) -> SqlNode:
        prediction = PREDICTION_COLUMNS[role]
        column = self.reference_column if role is Role.REFERENCE else None
        terms = {
            **get_row_terms("actual", column or prediction),
            **self.option_terms,
            "mean_error": t"mean_{prediction} - mean_actual",
        }
        return substitute_terms(self.aggregate.this, terms)

    def build_running_share(self, role: Role) -> SqlNode:
        return build_running_share(
            f"share_for_{role}{self.name}", self.build_row_value(role), "group_id"
        )

    def aggregate_rows(self, role: Role) -> SqlNode:
        value = self.build_row_value(role)
        if self.is_mean:
            aggregate = sum_weighted(value)
        elif self.is_median:
            aggregate = build_median(value, f"share_for_{role}{self.name}")
        else:
            aggregate = (
                t"MAX({When(IS_WEIGHTED, t'CASE WHEN {ROW_WEIGHT} > 0 THEN {value} END', value)})"
            )
        return t"{aggregate} AS {self.get_column(role)}"


class SquaredDifference(Term):
    """The square of the difference between the model's value for a row and the reference's."""

    def build_row_value(self, role: Role) -> SqlNode:
        difference = t"{super().build_row_value(Role.MODEL)} - {super().build_row_value(role)}"
        return t"{difference} * {difference}"
