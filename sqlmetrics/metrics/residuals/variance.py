"""The variance of a regression metric and the influences on it, by the delta method."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.inference.clusters import INFLUENCE_PREFIX
from sqlmetrics.inference.intervals import MIN_SAMPLE_SIZE, StudentInterval, Uncertainty
from sqlmetrics.metrics.base import Metric, MetricRequest, Role
from sqlmetrics.metrics.residuals.terms import (
    CROSS_MOMENT,
    FOURTH_MOMENT,
    SQUARED_DEVIATION,
    Term,
    build_regression_formula,
)
from sqlmetrics.preprocessing.dataset import IS_WEIGHTED
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.templating import SqlNode, When

DIFFERENCE_SUFFIX = "_difference"
TARGET_VARIANCE = t"{SQUARED_DEVIATION.column} / weight"
_SAMPLE_SIZE = When(opt.WEIGHT.is_given, "weight * weight / squared_weight", "weight")


@dataclass(frozen=True)
class _TargetMean:
    """A mean over the actual values that a metric divides by. Its nodes read the summary."""

    derivative: str
    value: SqlNode
    mean_square: SqlNode
    # The mean of its product with a role's loss.
    get_mean_product: Callable[[Role], SqlNode]
    row_value: SqlNode


class Linearization:
    """A metric, or its difference from the reference's, as a linear function of means over rows."""

    def __init__(self, metric: Metric, terms: Mapping[str, Term], request: MetricRequest) -> None:
        assert isinstance(metric.interval, StudentInterval)
        self._metric, self._interval = metric, metric.interval
        self._terms, self._request = terms, request
        self._loss = terms[metric.interval.mean_metric or metric.name]

    def _build_derivative(self, role: Role, formula: str | None = None) -> SqlNode:
        formula = formula or self._interval.derivative
        value = build_regression_formula(
            replace(self._metric, formula=formula),
            lambda metric: self._terms[metric.name].get_value(role),
            TARGET_VARIANCE,
        )
        # At an RMSE of 0 the derivative is undefined, and the variance is 0.
        return formula if formula.isdigit() else t"COALESCE({value}, 0)"

    @property
    def _target_mean(self) -> _TargetMean | None:
        if formula := self._interval.variance_derivative:
            return _TargetMean(
                formula,
                TARGET_VARIANCE,
                t"{FOURTH_MOMENT.column} / weight",
                lambda role: t"{role}{CROSS_MOMENT.column} / weight",
                "(actual - mean_actual) * (actual - mean_actual)",
            )
        if formula := self._interval.scale_derivative:
            mean, square, product = (
                self._terms[self._metric.name + suffix]
                for suffix in ("", stored_format.SQUARED_SUFFIX, stored_format.PRODUCT_SUFFIX)
            )
            return _TargetMean(
                formula,
                mean.get_value(Role.MODEL),
                square.get_value(Role.MODEL),
                product.get_value,
                mean.build_row_value(Role.MODEL),
            )
        return None

    def _build_target_slope(self, target: _TargetMean) -> SqlNode:
        return self._request.subtract_reference(
            lambda role: self._build_derivative(role, target.derivative)
        )

    def _build_loss_variance(self) -> SqlNode:
        terms, name, get_mean = self._terms, self._loss.name, self._loss.get_value

        def build_row_variance(role: Role) -> SqlNode:
            return t"{terms[name + stored_format.SQUARED_SUFFIX].get_value(role)} - {get_mean(role)} * {get_mean(role)}"

        slope, variance = self._build_derivative(Role.MODEL), build_row_variance(Role.MODEL)
        if not self._request.is_paired:
            return variance if slope == "1" else t"POWER({slope}, 2) * {variance}"
        # This form uses the variance of the rows' differences, so it is accurate for similar models.
        other_slope = self._build_derivative(Role.REFERENCE)
        mean_difference = self._request.subtract_reference(get_mean)
        difference_variance = t"""{terms[name + DIFFERENCE_SUFFIX].get_value(Role.REFERENCE)} - {mean_difference}
            * {mean_difference}"""
        return t"""({slope} - {other_slope}) * ({slope} * {variance} - {other_slope}
            * {build_row_variance(Role.REFERENCE)})
            + {slope} * {other_slope} * {difference_variance}"""

    @property
    def uncertainty(self) -> Uncertainty:
        variance = self._build_loss_variance()
        if target := self._target_mean:
            slope = self._build_target_slope(target)
            covariance = self._request.subtract_reference(
                lambda role: (
                    t"""{self._build_derivative(role)}
                    * ({target.get_mean_product(role)} - {self._loss.get_value(role)} * {target.value})"""
                )
            )
            variance = t"""{variance} + POWER({slope}, 2) * ({target.mean_square} - {target.value} * {target.value})
                + 2 * {slope} * {covariance}"""
        return Uncertainty(
            t"CASE WHEN {_SAMPLE_SIZE} >= {MIN_SAMPLE_SIZE} THEN ABS({variance}) / ({_SAMPLE_SIZE} - 1) END",
            _SAMPLE_SIZE,
        )

    def _list_means(self) -> Iterator[tuple[str, SqlNode, SqlNode, SqlNode]]:
        """Yield a unique name, the derivative, the value and a row's value of each mean."""
        for role in self._request.variance_roles:
            slope = self._build_derivative(role)
            yield (
                role + self._metric.name,
                slope if role is Role.MODEL else t"-{slope}",
                self._loss.get_value(role),
                replace(
                    self._loss, reference_column=self._loss.effective_reference
                ).build_row_value(role),
            )
        if target := self._target_mean:
            name = f"target_of_{self._metric.name}"
            yield name, self._build_target_slope(target), target.value, target.row_value

    @property
    def coefficients(self) -> SqlNode:
        """The columns, over the summary, that `influence` reads."""
        return [
            [t"{slope} / weight AS slope_of_{name}", t"{mean} AS center_of_{name}"]
            for name, slope, mean, _ in self._list_means()
        ]

    @property
    def influence(self) -> SqlNode:
        """The column with a row's influence. A row of weight 0 has none, even if its loss is NaN."""
        addends = (
            t"slope_of_{name} * ({row_value} - center_of_{name})"
            for name, _, _, row_value in self._list_means()
        )
        total = reduce(lambda left, right: t"{left} + {right}", addends)
        weighted = t"CASE WHEN {ROW_WEIGHT} > 0 THEN {ROW_WEIGHT} * {total} ELSE 0 END"
        return t"{When(IS_WEIGHTED, weighted, total)} AS {INFLUENCE_PREFIX}{self._metric.name}"
