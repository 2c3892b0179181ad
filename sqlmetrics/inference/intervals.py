"""Confidence intervals and paired tests, from a metric's value, variance and effective sample size.

An interval is computed in stages, because DuckDB is slow to plan one long formula. Each stage maps
names to formulas over `value`, `variance`, `sample_size`, the critical values and earlier names.
The last stage has the BOUNDS.
"""

from dataclasses import dataclass

from sqlmetrics.inference.distributions import build_student_critical_value
from sqlmetrics.templating import SqlNode

type Stages = list[dict[str, str]]

BOUNDS = ("low", "high")
STAGE_COUNT = 5
# A variance from fewer rows, or from fewer of one class for DeLong's, is too unreliable.
MIN_SAMPLE_SIZE = 3
NULL_DOUBLE = "CAST(NULL AS DOUBLE)"
NO_INTERVAL: Stages = [*[{}] * (STAGE_COUNT - 1), dict.fromkeys(BOUNDS, NULL_DOUBLE)]


@dataclass(frozen=True)
class Uncertainty:
    """A proportion needs no `variance`, since its value and sample size imply one."""

    variance: SqlNode = NULL_DOUBLE
    sample_size: SqlNode = NULL_DOUBLE
    # The reciprocal of the degrees of freedom that clusters leave, or 0 for independent rows.
    inverse_df: SqlNode = "0"


@dataclass(frozen=True)
class PairedTest:
    """Formulas over a `difference` and the fields of its `Uncertainty`."""

    null_variance: str
    degrees_of_freedom: str
    center: str
    standard_error: str
    max_difference: str
    # The effective number of rows on which the models disagree, if the test is exact.
    discordant_count: str = "NULL"


def _build_t_test(max_difference: int | None, degrees_of_freedom: str) -> PairedTest:
    # If all rows differ by the same amount the variance is 0, but a few such rows prove nothing.
    variance = "CASE WHEN variance = 0 THEN difference * difference / sample_size ELSE variance END"
    limit = "NULL" if max_difference is None else str(max_difference)
    return PairedTest(variance, degrees_of_freedom, "difference", f"SQRT({variance})", limit)


@dataclass(frozen=True)
class WilsonInterval:
    """For a metric from `minimum` to 1.

    With `denominator`, a formula over confusion counts, the metric is a proportion of those rows,
    after any conversion. Otherwise its variance implies an effective sample size.
    """

    denominator: str | None = None
    to_proportion: str = "value"
    from_proportion: str = "proportion"
    minimum: int = 0
    is_rank_statistic: bool = False

    @property
    def method_name(self) -> str:
        return "Wilson" if self.denominator else "rank" if self.is_rank_statistic else "delta"

    def build_stages(self, *, is_proportion: bool) -> Stages:
        """With `is_proportion`, `sample_size` is the size of the declared denominator."""
        offset, width = -self.minimum, 1 - self.minimum
        to_proportion, to_value = (
            (self.to_proportion, self.from_proportion) if is_proportion else ("value", "proportion")
        )
        if offset:
            to_proportion, to_value = (
                f"(value + {offset}) / {width}",
                f"proportion * {width} - {offset}",
            )
        inverse_size = f"variance / ({width * width} * proportion * (1 - proportion))"
        if is_proportion:
            k = "z * z / sample_size"
        elif self.is_rank_statistic:
            # A few positives seldom include a badly ranked one, so DeLong's variance is too small.
            k = f"z * z * (COALESCE({inverse_size}, 0) + 1.5 / (sample_size * sample_size))"
        else:
            has_variance = "variance > 1e-20 AND proportion * (1 - proportion) > 1e-12"
            k = f"z * z * CASE WHEN {has_variance} THEN {inverse_size} ELSE 1 / sample_size END"
        return [
            {"proportion": to_proportion},
            {"k": k, "complement": "1 - proportion"},
            {"root": "k / 2 + SQRT(k * (proportion * complement + k / 4))"},
            # In this form, a bound is exactly 0 or 1 if the proportion is.
            {
                "low_proportion": "proportion * proportion / (proportion + root)",
                "high_proportion": "1 - complement * complement / (complement + root)",
            },
            # The formula's term `proportion` is the bound's own, such as `low_proportion`.
            dict.fromkeys(BOUNDS, to_value),
        ]

    @property
    def paired_test(self) -> PairedTest:
        """McNemar's exact test, and the interval of Agresti and Min, which adds 0.5 to each cell."""
        if self.is_rank_statistic:
            return _build_t_test(1, "1 / inverse_df")
        null_variance = "variance + difference * difference / sample_size"
        return PairedTest(
            null_variance=null_variance,
            degrees_of_freedom="1 / inverse_df",
            discordant_count=f"sample_size * sample_size * ({null_variance})",
            center="difference * sample_size / (sample_size + 2)",
            standard_error="""SQRT(sample_size * sample_size * variance + 1
                + 2 * sample_size * difference * difference / (sample_size + 2)) / (sample_size + 2)""",
            max_difference=str(1 - self.minimum),
        )


@dataclass(frozen=True)
class StudentInterval:
    """For a function of a mean over the rows: the metric's own mean, or that of `mean_metric`.

    If the metric has a `best` value, the interval is on the logarithm of its distance from that.
    """

    mean_metric: str | None = None
    # The metric's derivatives by that mean, by the variance of the target, and by its own mean.
    derivative: str = "1"
    variance_derivative: str | None = None
    scale_derivative: str | None = None
    # The bound that the value cannot cross: 0 from above, or 1 from below.
    best: int | None = 0
    worst: int | None = None
    # The distance from `best` grows with this power of the mean.
    power: float = 1
    method_name = "Student"

    def build_stages(self, *, is_proportion: bool) -> Stages:
        critical_value = build_student_critical_value("mean_inverse_df")
        margin = {
            "margin": f"CASE WHEN ISFINITE(variance) THEN SQRT(variance) * {critical_value} END"
        }
        if self.best is None:
            bounds = {"low": "value - margin", "high": "value + margin"}
            return [{}, {"mean_inverse_df": "1 / (sample_size - 1)"}, margin, {}, bounds]
        # Satterthwaite's approximation with a gamma distribution's kurtosis: where the errors vary
        # widely, the estimate of their variance is uncertain too.
        inverse_df = (
            f"1 / (sample_size - 1) + {3 / self.power**2:g} * variance / (distance * distance)"
        )
        better, worse = f"{self.best} + distance / factor", f"{self.best} + distance * factor"
        if self.worst is not None:
            worse = f"CASE WHEN {worse} > {self.worst} THEN {self.worst} ELSE {worse} END"
        return [
            {"distance": f"value - {self.best}"},
            {"mean_inverse_df": f"LEAST({inverse_df}, 0.5)"},
            margin,
            # The limit keeps the exponential finite.
            {"factor": "CASE WHEN margin >= 0 THEN EXP(LEAST(margin / ABS(distance), 50)) END"},
            dict(zip(BOUNDS, (worse, better) if self.best else (better, worse), strict=True)),
        ]

    @property
    def paired_test(self) -> PairedTest:
        return _build_t_test(self.worst, "sample_size - 1")
