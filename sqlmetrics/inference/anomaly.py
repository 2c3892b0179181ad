"""A test of whether the latest values of a daily series are worse than its earlier ones.

The test is replayed over the whole series, so it needs no stored state to leave out the days that
failed. docs/checks.md gives the method and its measured error rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

MIN_REFERENCE_LENGTH, _MAX_REFERENCE_LENGTH = 5, 90
# The chance per night that any test of one check starts to fail on a stable series.
_FALSE_ALARM_RATE = 0.003
# A series that is failing continues to fail while its z-score exceeds this.
_RECOVERY_Z = 2.0
_SHORT_SPAN = 2
_MAX_CORRELATION, _CORRELATION_MARGIN = 0.9, 2


@dataclass(frozen=True)
class Observation:
    value: float
    row_count: float
    # The sampling variance, or 0 if it is unknown.
    variance: float = 0.0


@dataclass(frozen=True)
class AnomalyResult:
    # The mean of the last `span` values, and that of the reference.
    value: float
    expected: float
    span: int
    z_score: float
    # The index of the first value in the current run of failures, or None if the series passes.
    failure_start: int | None


def to_z_score(t_statistic: float, degrees_of_freedom: float) -> float:
    """Return the normal deviate with the tail probability of Student's t, by Wallace's approximation."""
    df = degrees_of_freedom
    magnitude = (
        math.sqrt(df * math.log1p(t_statistic * t_statistic / df)) * (8 * df + 1) / (8 * df + 3)
    )
    return math.copysign(magnitude, t_statistic)


def _get_variance_factor(correlation: float, count: int) -> float:
    """Return how much an autocorrelation of order 1 increases the variance of a mean of `count` values."""
    decay = (1 - correlation**count) / (count * (1 - correlation))
    return 1 + 2 * correlation * (1 - decay) / (1 - correlation)


class _Reference:
    """The mean and the ordinary variation of the values that a window is compared with."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.length = count = len(observations)
        weights = [o.row_count for o in observations]
        self._mean_weight = sum(weights) / count
        self.mean = math.sumprod(weights, [o.value for o in observations]) / sum(weights)
        residuals = [math.sqrt(o.row_count) * (o.value - self.mean) for o in observations]
        squares = math.sumprod(residuals, residuals)
        sampling = sum(o.row_count * o.variance for o in observations) * (count - 1) / count
        # Drift correlates adjacent days. A short series understates that, hence Kendall's correction.
        correlation = math.sumprod(residuals[1:], residuals[:-1]) / squares if squares else 0
        correlation += (1 + 3 * correlation + _CORRELATION_MARGIN) / count
        # Sampling errors are independent, so only the variation beyond them can be correlated.
        limit = min(_MAX_CORRELATION, max(1 - sampling / squares, 0) + 2 / count) if squares else 0
        self._correlation = min(max(correlation, 0), limit)
        self._mean_factor = _get_variance_factor(self._correlation, count)
        # The variance of a value over n rows is this divided by n.
        self._unit_variance = squares / (count - self._mean_factor)
        squared = self._correlation**2
        self._degrees_of_freedom = max((count - 1) * (1 - squared) / (1 + squared), 2)

    def compare_window(self, window: Sequence[Observation]) -> tuple[float, float]:
        """Return the window's mean and its z-score."""
        span, total = len(window), sum(o.row_count for o in window)
        mean = sum(o.row_count * o.value for o in window) / total
        # More rows than usual do not reduce the variation between days.
        ordinary = self._unit_variance / min(total, span * self._mean_weight)
        ordinary *= _get_variance_factor(self._correlation, span)
        sampling = sum(o.row_count**2 * o.variance for o in window) / total**2
        # The floor keeps rounding errors in a constant series from counting as a change.
        variance = max(ordinary, sampling, (1e-9 * self.mean) ** 2, 1e-300)
        # The reference's mean is uncertain too, even if a few small days happen to be equal.
        unit_variance = max(self._unit_variance * self._mean_factor, sampling * total)
        variance += unit_variance / (self.length * self._mean_weight)
        return mean, to_z_score((mean - self.mean) / math.sqrt(variance), self._degrees_of_freedom)


def detect_anomaly(
    series: Sequence[Observation], window_length: int, worse_sign: int, series_count: int
) -> AnomalyResult | None:
    """Test the last `window_length` values. Return None if too few precede them.

    `worse_sign` is 1 if higher values are worse, -1 if lower ones are, and 0 if both are.
    """
    spans = sorted({_SHORT_SPAN, window_length})
    test_count = series_count * len(spans) * (1 if worse_sign else 2)
    critical_z = -NormalDist().inv_cdf(_FALSE_ALARM_RATE / test_count)
    accepted, failed_indexes = list[Observation](), set[int]()
    reference, fitted_count, result = None, 0, None
    for end in range(spans[-1] + 1, len(series) + 1):
        if (index := end - spans[-1] - 1) not in failed_indexes:
            accepted.append(series[index])
        if len(accepted) < MIN_REFERENCE_LENGTH:
            continue
        # Fitting dominates the time, so the replay repeats it only for a tenth more values.
        if (
            reference is None
            or end == len(series)
            or len(accepted) - fitted_count > reference.length / 10
        ):
            reference = _Reference(accepted[-_MAX_REFERENCE_LENGTH:])
            fitted_count = len(accepted)
        tests = []
        for span in spans:
            mean, z_score = reference.compare_window(series[end - span : end])
            tests.append((worse_sign * z_score if worse_sign else abs(z_score), span, mean))
        z_score, span, mean = max(tests)
        start = result.failure_start if result else None
        if z_score > (critical_z if start is None else _RECOVERY_Z):
            start = end - span if start is None else start
            failed_indexes.update(range(end - span, end))
        else:
            start = None
        result = AnomalyResult(mean, reference.mean, span, z_score, start)
    return result
