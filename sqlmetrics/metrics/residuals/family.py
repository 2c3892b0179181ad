"""The regression family."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.inference.clusters import REPRESENTED_ROWS
from sqlmetrics.inference.intervals import StudentInterval, Uncertainty
from sqlmetrics.metrics.base import (
    Direction,
    FamilyStorage,
    Metric,
    MetricFamily,
    ResultColumn,
    Role,
    Validation,
    build_count_column,
)
from sqlmetrics.metrics.residuals import variance
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.metrics.residuals.quantile_baseline import (
    PINBALL,
    QUANTILE_COLUMN,
    QUANTILE_TERM,
    has_quantile_baseline,
)
from sqlmetrics.metrics.residuals.sums import ResidualSums
from sqlmetrics.metrics.residuals.terms import (
    CROSS_MOMENT,
    FOURTH_MOMENT,
    MOMENTS,
    SQUARED_DEVIATION,
    Moment,
    SquaredDifference,
    Term,
    build_regression_formula,
    find_aggregate,
    list_dependencies,
)
from sqlmetrics.preprocessing.rows import RowScan
from sqlmetrics.templating import TRUE, Condition, SqlNode, When
lazy from sqlmetrics.metrics.residuals.storage import RegressionStorage

# The mean is rounded, so even a constant target deviates from it in the last digits.
_NONZERO_TARGET_VARIANCE = t"""CASE WHEN {variance.TARGET_VARIANCE} > 1e-30 * mean_actual * mean_actual
    THEN {variance.TARGET_VARIANCE} END"""
_DEPENDENCIES = {name: list_dependencies(metric) for name, metric in REGRESSION_METRICS.items()}


def _get_mean_name(metric: Metric) -> str | None:
    """Return the name of the term whose mean the metric's interval is based on."""
    return (
        metric.interval.mean_metric or metric.name
        if isinstance(metric.interval, StudentInterval)
        else None
    )


def _is_scaled(metric: Metric) -> bool:
    """Return whether the metric divides another's mean by its own."""
    return isinstance(metric.interval, StudentInterval) and bool(metric.interval.scale_derivative)


class Regression(MetricFamily):
    task = "regression"
    available_metrics = REGRESSION_METRICS
    predicts_labels = False
    baseline_strategies = ("mean", "median")
    prediction_options = opt.NUMERIC_PREDICTION_OPTIONS
    metric_options = (opt.QUANTILE,)
    options = (
        *opt.ROW_OPTIONS, *opt.GROUPING_OPTIONS, *prediction_options, *opt.BASELINE_OPTIONS, opt.METRICS,
        *metric_options, opt.CI, opt.CLUSTER, opt.declare_baseline(*baseline_strategies),
    )  # fmt: skip

    def _is_term_needed(self, term: str) -> Condition:
        return self.is_any_requested(
            name for name, dependencies in _DEPENDENCIES.items() if term in dependencies
        )

    def _list_metric_terms(self) -> Iterator[Term]:
        for name, metric in REGRESSION_METRICS.items():
            if not (aggregate := find_aggregate(metric)):
                continue
            term = Term(name, aggregate, metric.option_terms, self._is_term_needed(name))
            if name == PINBALL:
                # A term of its own, since stored history has the loss of the mean under this name.
                applies = has_quantile_baseline(self.dataset.reference)
                is_needed = term.is_needed & applies
                other = Term(
                    QUANTILE_TERM,
                    aggregate,
                    term.option_terms,
                    is_needed,
                    (Role.REFERENCE,),
                    QUANTILE_COLUMN,
                )
                yield other
                term = replace(term, reference_override=(applies, other))
            yield term

    @cached_property
    def terms(self) -> dict[str, Term]:
        request = self.request
        terms = list(self._list_metric_terms())
        for term in list(terms):
            if readers := [
                name
                for name, metric in REGRESSION_METRICS.items()
                if _get_mean_name(metric) == term.name
            ]:
                is_needed = request.keeps_variance_terms & self.is_any_requested(readers)
                terms.append(term.build_square(is_needed, request.variance_roles))
                if request.is_paired:
                    name = term.name + variance.DIFFERENCE_SUFFIX
                    terms.append(
                        SquaredDifference(
                            name,
                            term.aggregate,
                            term.option_terms,
                            is_needed,
                            (Role.REFERENCE,),
                            term.effective_reference,
                        )
                    )
        by_name = {term.name: term for term in terms}
        for name, metric in REGRESSION_METRICS.items():
            if _is_scaled(metric):
                is_needed = request.keeps_variance_terms & self.is_any_requested([name])
                scale, mean = by_name[name], by_name[_get_mean_name(metric) or name]
                terms += [
                    scale.build_square(is_needed, (Role.MODEL,)),
                    scale.build_product(mean, is_needed, request.variance_roles),
                ]
        return {term.name: term for term in terms}

    @cached_property
    def moments(self) -> dict[Moment, Condition]:
        """The moments that the summary may have, and when it does."""
        is_needed, request = self._is_term_needed("variance"), self.request
        if request.is_mergeable:
            return dict.fromkeys(MOMENTS, is_needed)
        conditions = {
            SQUARED_DEVIATION: TRUE,
            FOURTH_MOMENT: request.needs_variance,
            CROSS_MOMENT: request.needs_variance,
        }
        return {moment: is_needed & condition for moment, condition in conditions.items()}

    @cached_property
    def sums(self) -> ResidualSums:
        return ResidualSums(self.request, list(self.terms.values()), self.moments)

    def select_groups(self, columns: SqlNode) -> SqlNode:
        return t"SELECT {columns} FROM {self.add_clustered_variances(self.sums.summary)}"

    @property
    def leading_columns(self) -> Sequence[ResultColumn]:
        return [build_count_column("n"), build_count_column("n_skipped"), self.cluster_count_column]

    def finalize_metric(self, metric: Metric, role: Role) -> SqlNode:
        return build_regression_formula(
            metric, lambda other: self.terms[other.name].get_value(role), _NONZERO_TARGET_VARIANCE
        )

    def _linearize_metric(self, name: str) -> variance.Linearization:
        return variance.Linearization(REGRESSION_METRICS[name], self.terms, self.request)

    def estimate_row_uncertainty(self, metric: Metric) -> Uncertainty:
        return self._linearize_metric(metric.name).uncertainty

    @property
    def influences(self) -> SqlNode:
        coefficients, influences = (
            self.map_interval_metrics(lambda name: self._linearize_metric(name).coefficients),
            self.map_interval_metrics(lambda name: self._linearize_metric(name).influence),
        )
        return self.sums.join_rows(coefficients, ["cluster_id", REPRESENTED_ROWS, influences])

    @property
    def validation(self) -> Validation:
        return self.sums.validation

    @property
    def row_scan(self) -> RowScan:
        return self.sums.scan

    @property
    def checksums(self) -> SqlNode:
        return self.sums.checksums

    @classmethod
    def has_row_loss(cls, metric: Metric) -> bool:
        # One row with an undefined loss would leave no segment, and no indication of the cause.
        return (
            metric.direction is Direction.LOWER
            and metric.interval is not None
            and "NaN" not in metric.formula
        )

    def select_row_losses(self, metric: Metric, roles: Sequence[Role], columns: SqlNode) -> SqlNode:
        loss = self.terms[f"{_get_mean_name(metric)}"]
        denominator = (
            self.terms[metric.name].build_row_value(Role.MODEL) if _is_scaled(metric) else "1"
        )
        values = [
            [
                t"{loss.build_row_value(role)} AS {role}row_loss",
                t"{denominator} AS {role}row_denominator",
            ]
            for role in roles
        ]
        return t"SELECT {columns}, {values} FROM {self.sums.valid_rows}"

    def has_loss_totals(self, metric: Metric) -> bool:
        return not _is_scaled(metric)

    def build_loss_totals(self, metric: Metric, keys: SqlNode) -> SqlNode:
        loss, squared_loss = (
            self.terms[f"{_get_mean_name(metric)}{suffix}"].get_column(Role.MODEL)
            for suffix in ("", stored_format.SQUARED_SUFFIX)
        )
        return t"""SELECT {keys}, n, weight, {When(opt.WEIGHT.is_given, "squared_weight", "weight")} AS squared_weight,
            {loss} AS loss, {squared_loss} AS squared_loss FROM {self.sums.merged_sums} WHERE weight > 0"""

    def finalize_loss(self, metric: Metric, loss: SqlNode, denominator: SqlNode) -> SqlNode:
        ratio = t"{loss} / {denominator}"
        if _is_scaled(metric):
            return ratio
        return build_regression_formula(metric, lambda _: ratio, None)

    @classmethod
    def get_storage_type(cls) -> type[FamilyStorage]:
        return RegressionStorage
