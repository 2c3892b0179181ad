"""The difference and ratio of two groups' values, with intervals and a test.

The intervals come from each group's own, by the method of variance estimates recovery (MOVER): that
of Newcombe for the difference, and that of Donner and Zou for the ratio. They exclude 0 and 1
together, and `p_value` is significant only if they do.
"""

from sqlmetrics.inference.distributions import build_student_critical_value, build_two_sided_p_value
from sqlmetrics.templating import SqlNode, list_terms, parse_sql

# By name. A formula may read the input's columns and the earlier formulas.
type _Formulas = dict[str, str]

# `proportion` and `k` are those of a Wilson interval, and NULL for any other.
ESTIMATE_TERMS = (
    "value",
    "low",
    "high",
    "sample_size",
    "inverse_df",
    "variance",
    "proportion",
    "k",
)
REFERENCE_PREFIX = "reference_"
# Cochran's rule for the normal approximation to a 2 x 2 table.
_MIN_EXPECTED_COUNT = 5
# Fewer rows often lack the rare large errors, and then have too low a mean and variance.
_MIN_SIZE_FOR_OWN_VARIANCE = 200


def _combine_margins(first: str, second: str) -> str:
    """Return the margin of the difference of two values with these margins."""
    squares = f"{first} * {first} + {second} * {second}"
    return f"SQRT(ABS({squares} - 2 * correlation * {first} * {second}))"


def _build_group_margins(prefix: str, sign: int) -> _Formulas:
    """Return the distances from a group's value to its bounds. `sign` is -1 for the reference.

    Rows that all have the same error give an interval of no width, but a few of them prove nothing.
    Toward the other group, the margin is then that of their deviations from the other's value.
    """
    value, low, high, size, inverse_df, *_, k = (prefix + term for term in ESTIMATE_TERMS)
    unit_margin = f"{prefix}unit_margin"

    def build_margin(distance: str, gap_sign: int) -> str:
        return f"""CASE WHEN {k} IS NOT NULL OR {high} - {low} > 1e-7 * ABS({value}) THEN {distance}
            WHEN {unit_margin} < 1 AND {low} IS NOT NULL
            THEN GREATEST({gap_sign} * difference, 0) * {unit_margin} END"""

    return {
        unit_margin: f"{build_student_critical_value(inverse_df)} / SQRT({size})",
        f"{prefix}below": build_margin(f"{value} - {low}", sign),
        f"{prefix}above": build_margin(f"{high} - {value}", -sign),
    }


def _build_difference() -> _Formulas:
    return {
        # A smaller difference is a rounding error.
        "difference": """CASE WHEN ABS(value - reference_value) <= 1e-12 * ABS(reference_value) THEN 0
            ELSE value - reference_value END""",
        **_build_group_margins("", 1),
        **_build_group_margins(REFERENCE_PREFIX, -1),
        "lower_margin": _combine_margins("below", "reference_above"),
        "upper_margin": _combine_margins("above", "reference_below"),
        "difference_low": "difference - lower_margin",
        "difference_high": "difference + upper_margin",
    }


def _build_ratio_bound(bound: str, margin: str, is_inner: str, sign: int) -> _Formulas:
    """A bound R is where the interval of `value - R * reference_value` ends at 0.

    That is a root of (quotient - R)² = a² + R²b² - 2·correlation·R·a·b, in which the two groups'
    margins a and b are relative to `reference_value`. There is none if the reference may be 0.
    `is_inner` is the condition that the bound lies between 0 and the ratio.
    """
    a, b = f"a_{bound}", f"b_{bound}"
    center = f"quotient - correlation * {a} * {b}"
    root = f"""SQRT(ABS(POWER(quotient * {b}, 2) + {a} * {a} - 2 * correlation * quotient * {a} * {b}
        - (1 - correlation * correlation) * POWER({a} * {b}, 2)))"""
    return {
        a: f"{margin} / reference_value",
        b: f"""CASE WHEN reference_below >= reference_value THEN NULL WHEN {is_inner} THEN reference_above
            ELSE reference_below END / reference_value""",
        # The second form is the same root, and is stable where b is near 1.
        f"ratio_{bound}": f"""CASE WHEN {b} IS NULL THEN NULL
            WHEN NOT ({is_inner}) THEN ({center} + {sign} * {root}) / (1 - {b} * {b})
            WHEN ABS(quotient) = {a} THEN 0
            ELSE (quotient * quotient - {a} * {a}) / ({center} + {-sign} * {root}) END""",
    }


def _build_ratio() -> _Formulas:
    return {
        # With a negative reference, a higher value would have a lower ratio.
        "quotient": "CASE WHEN reference_value > 0 THEN value / reference_value END",
        # In floating point 0.6 / 0.75 is less than 0.8, and would fail a check that it meets.
        "ratio": """CASE WHEN ABS(quotient - ROUND(quotient, 6)) <= 1e-14 * ABS(quotient)
            THEN ROUND(quotient, 6) ELSE quotient END""",
        **_build_ratio_bound("low", "below", "value >= below", -1),
        **_build_ratio_bound("high", "above", "value + above <= 0", 1),
    }


def _build_pooled_statistic() -> _Formulas:
    """Return the score test for proportions, and the pooled t-test for means.

    Both use the variance that two groups from one population would have.
    """
    is_proportion = "k + reference_k IS NOT NULL"
    row_variance = """(variance * sample_size * sample_size + reference_variance * POWER(reference_sample_size, 2))
        / (sample_size + reference_sample_size)"""
    mean_margin = _combine_margins("SQRT(1 / sample_size)", "SQRT(1 / reference_sample_size)")
    proportion_margin = _combine_margins("SQRT(k)", "SQRT(reference_k)")
    yates_correction = "CASE WHEN has_few_rows THEN (k + reference_k) / (2 * z * z) ELSE 0 END"
    pooled = "((proportion * reference_k + reference_proportion * k) / (k + reference_k))"
    return {
        "rarer_share": f"ABS(0.5 - ABS({pooled} - 0.5))",
        "has_few_rows": f"""CASE WHEN {is_proportion}
            THEN rarer_share * z * z / GREATEST(k, reference_k) < {_MIN_EXPECTED_COUNT}
            ELSE LEAST(sample_size, reference_sample_size) < {_MIN_SIZE_FOR_OWN_VARIANCE} END""",
        "pooled_statistic": f"""CASE WHEN {is_proportion}
            THEN GREATEST(ABS(proportion - reference_proportion) - {yates_correction}, 0)
                / (SQRT(rarer_share * (1 - rarer_share)) * {proportion_margin})
            ELSE ABS(difference) / (z * SQRT({row_variance}) * {mean_margin}) END""",
    }


def _build_statistic() -> _Formulas:
    """The statistic that the interval implies is too large where a group's variance is too low.

    So `pooled_statistic` limits it. With enough rows the limit is at least the square root of
    `interval_statistic`, so that test and interval agree: both statistics are relative to the
    critical value, and are significant above 1.
    """
    width, reference_width = (f"POWER({p}below + {p}above, 2)" for p in ("", REFERENCE_PREFIX))
    return {
        **_build_pooled_statistic(),
        "test_inverse_df": f"""COALESCE(({width} * inverse_df + {reference_width} * reference_inverse_df)
            / ({width} + {reference_width}), 0)""",
        "interval_statistic": """ABS(difference)
            / CASE WHEN difference > 0 THEN lower_margin ELSE upper_margin END""",
        "statistic": f"""CASE WHEN interval_statistic IS NOT NULL THEN LEAST(interval_statistic,
            CASE WHEN has_few_rows THEN pooled_statistic
            WHEN pooled_statistic IS NOT NULL THEN GREATEST(pooled_statistic, SQRT(interval_statistic)) END)
            END * {build_student_critical_value("test_inverse_df")}""",
    }


def _add_formulas(query: SqlNode, formulas: _Formulas) -> SqlNode:
    """Add each formula as a column, in as few nested queries as their dependencies allow."""
    depths: dict[str, int] = {}
    for name, formula in formulas.items():
        depths[name] = 1 + max(depths.get(term, 0) for term in list_terms(parse_sql(formula)))
    for depth in range(1, max(depths.values()) + 1):
        columns = [t"{formulas[name]} AS {name}" for name in formulas if depths[name] == depth]
        query = t"SELECT *, {columns} FROM ({query})"
    return query


def compare_estimates(pairs: SqlNode) -> SqlNode:
    """Return `pairs` with `difference`, `ratio`, the `_low` and `_high` of both, and `p_value`.

    `pairs` is a query with ESTIMATE_TERMS, the same with REFERENCE_PREFIX, the critical values, the
    `correlation` of the two values, and `is_reference`. The reference is not tested against itself.
    """
    p_value = build_two_sided_p_value("statistic * statistic", "1 / test_inverse_df")
    formulas = _build_difference() | _build_ratio() | _build_statistic()
    return t"""SELECT *, CASE WHEN is_reference THEN NULL
        WHEN (difference = 0 AND lower_margin >= 0) OR statistic = 0 THEN 1
        WHEN ISFINITE(statistic) THEN LEAST({p_value}, 1) END AS p_value
        FROM ({_add_formulas(pairs, formulas)})"""
