"""The values of the column `verdict`, for queries, checks and tables."""

from sqlmetrics.metrics.base import Direction

# The columns that identify a row of `compare_groups` within its group.
GROUP_COMPARISON_KEYS = ("group_value", "reference", "metric")
UNCLEAR = "unclear"
# That of the reference group's own row.
REFERENCE_VERDICT = "reference"
# For a significantly lower value, and for a significantly higher one.
VERDICTS = frozendict(
    {
        Direction.HIGHER: ("worse", "better"),
        Direction.LOWER: ("better", "worse"),
        Direction.NEITHER: ("lower", "higher"),
    }
)
