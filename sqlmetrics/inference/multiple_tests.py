"""The correction of p-values for the number of tests."""

from sqlmetrics.inference.distributions import CONFIDENCE_LEVEL
from sqlmetrics.templating import Cte, SqlNode

# Over a row of `adjust_p_values`.
IS_SIGNIFICANT = t"p_value IS NOT NULL AND adjusted_p_value <= 1 - {CONFIDENCE_LEVEL}"


def adjust_p_values(tests: SqlNode) -> Cte:
    """Add `adjusted_p_value` to rows with `metric` and `p_value`. A NULL is not counted as a test."""
    return Cte(
        "adjusted_tests",
        "Holm's correction over the tests of each metric.",
        t"""SELECT *, MAX(p_value * remaining_tests) OVER (PARTITION BY metric ORDER BY p_value ASC)
        AS adjusted_p_value FROM (SELECT *, COUNT(p_value) OVER (PARTITION BY metric)
        - RANK() OVER (PARTITION BY metric ORDER BY p_value ASC) + 1 AS remaining_tests FROM {tests})""",
    )
