"""The normal distribution and Student's t in SQL, since DuckDB has neither."""

from statistics import NormalDist

from sqlmetrics import options as opt
from sqlmetrics.templating import IS_MACRO, Condition, Cte, Parameter, SqlNode, When
from sqlmetrics.templating import operators as op

DEFAULT_CONFIDENCE_LEVEL = 0.95
_LEVEL = op.coalesce(opt.CI, DEFAULT_CONFIDENCE_LEVEL)
CONFIDENCE_LEVEL = t"CAST({Parameter(opt.CI.name, _LEVEL)} AS DOUBLE)"

# Quadrature nodes 0.2 apart near 0, and wider further out. DuckDB folds these lists to constants.
_NODES = "LIST_TRANSFORM(RANGE(-66, 64), lambda step: 6 * SINH(step / 30))"
_FACTORS = t"LIST_TRANSFORM({_NODES}, lambda s: 1 + EXP(2 * s))"
_WEIGHTS = t"LIST_TRANSFORM({_NODES}, lambda s: 0.2 * SQRT(1 + s * s / 36) / COSH(s) / PI())"

# The terms of Fisher's expansion of Student's quantile, in the square `s` of the normal's.
_FISHER_TERMS = {
    "fisher_1": "(s + 1) / 4",
    "fisher_2": "((5 * s + 16) * s + 3) / 96",
    "fisher_3": "(((3 * s + 19) * s + 17) * s - 15) / 384",
    "fisher_4": "((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160",
}
_FISHER_SERIES = "1 + {0} * (fisher_1 + {0} * (fisher_2 + {0} * (fisher_3 + {0} * fisher_4)))"
# Student's quantile at 2 and at 4 degrees of freedom, where `area` is alpha * (2 - alpha).
_EXACT_QUANTILES = {
    2: "SQRT(2 / area - 2)",
    4: "2 * SQRT(COS(ACOS(SQRT(area)) / 3) / SQRT(area) - 1)",
}
CRITICAL_VALUE_COLUMNS = ("z", *_FISHER_TERMS, "remainder_2", "remainder_4")


def build_student_critical_value(inverse_df: str) -> str:
    """Return a formula for 2 or more degrees of freedom, from their reciprocal.

    The series' remainder is interpolated between two exact values. The relative error is under 1e-5
    at a level of 0.95, 1e-3 at 0.999, and 4e-2 at 0.999999.
    """
    remainder = f"remainder_4 * POWER(remainder_2 / remainder_4, 4 * {inverse_df} - 1)"
    return f"(z * ({_FISHER_SERIES.format(inverse_df)}) + POWER({inverse_df}, 5) * {remainder})"


STUDENT_CRITICAL_VALUE = build_student_critical_value("inverse_df")


def build_two_sided_p_value(
    squared_statistic: SqlNode, degrees_of_freedom: SqlNode = "NULL"
) -> SqlNode:
    """Return the p-value under Student's t, or under the normal for NULL degrees of freedom.

    This is Craig's integral over an angle whose cotangent is e^s. The integrand is smooth in s and
    decays quickly, so a coarse grid gives eight digits.
    """
    square, df = squared_statistic, degrees_of_freedom
    return t"""LIST_DOT_PRODUCT({_WEIGHTS}, CASE WHEN {square} IS NULL OR {df} <= 0 THEN NULL
        WHEN {df} < 1e8 THEN LIST_TRANSFORM({_FACTORS}, lambda factor: POWER(1 + {square} / {df} * factor, -{df} / 2))
        ELSE LIST_TRANSFORM({_FACTORS}, lambda factor: EXP(-{square} / 2 * factor)) END)"""


def build_sign_test_p_value(squared_statistic: SqlNode, trial_count: SqlNode) -> SqlNode:
    """Return the exact two-sided p-value of fair coin tosses, from their normal statistic.

    The counts may be fractional. The sum omits the terms that are below 1e-14 of the first.
    """
    tosses = t"GREATEST({trial_count}, {squared_statistic})"
    counts = t"STRUCT_PACK(n := {tosses}, k := GREATEST({tosses} - SQRT({squared_statistic} * {tosses}), 0) / 2)"
    return t"""LIST_TRANSFORM([{counts}], lambda counts: 2 * LIST_AGGR(LIST_TRANSFORM(
        RANGE(CAST(CEIL(LEAST(counts['k'], 4 * SQRT(counts['n']))) AS BIGINT) + 1), lambda step:
        EXP(LGAMMA(counts['n'] + 1) - LGAMMA(GREATEST(counts['k'] - step + 1, 1e-300))
            - LGAMMA(counts['n'] - counts['k'] + step + 1) - counts['n'] * LN(2))), 'sum'))[1]"""


def build_critical_values(needs_student: Condition) -> Cte:
    """Return one row of CRITICAL_VALUE_COLUMNS, whose `z` leaves 1 - `ci` in the two tails."""
    # Hastings's approximation has three digits, and one step of Halley's method triples that.
    z_in_sql = t"""SELECT estimate + residual / (1 - estimate * residual / 2) AS z FROM (
        SELECT estimate, ({build_two_sided_p_value("estimate * estimate")} - alpha)
            * SQRT(PI() / 2) * EXP(estimate * estimate / 2) AS residual FROM (
        SELECT alpha, t - (2.515517 + 0.802853 * t + 0.010328 * t * t)
            / (1 + 1.432788 * t + 0.189269 * t * t + 0.001308 * t * t * t) AS estimate FROM (
        SELECT 1 - {CONFIDENCE_LEVEL} AS alpha, SQRT(-2 * LN((1 - {CONFIDENCE_LEVEL}) / 2)) AS t)))"""
    z = Parameter(
        "z", op.apply_in_python(lambda level: NormalDist().inv_cdf((1 + level) / 2), _LEVEL)
    )
    terms = [
        t"{When(needs_student, term, 'NULL')} AS {name}" for name, term in _FISHER_TERMS.items()
    ]
    remainders = [
        f"({quantile} - z * ({_FISHER_SERIES.format(f'{1 / df}e0')})) * {df**5} AS remainder_{df}"
        for df, quantile in _EXACT_QUANTILES.items()
    ]
    query = t"""SELECT *, {remainders} FROM (SELECT z, {terms}, 1 - POWER({CONFIDENCE_LEVEL}, 2) AS area
        FROM (SELECT z, z * z AS s FROM ({When(IS_MACRO, z_in_sql, t"SELECT CAST({z} AS DOUBLE) AS z")})))"""
    return Cte(
        "critical_values", "Quantiles for the confidence level.", query, is_materialized=True
    )
