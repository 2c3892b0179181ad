"""The choice of the period at which a report divides the rows into before and after."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import accumulate

from sqlmetrics.output.result_view import Record

# Trying every period makes a large t likely by chance. With these, noise gives a step in about 5% of series.
_MIN_T_STATISTIC, _MIN_PERIOD_COUNT = 4, 6


def _list_steps(rows: Sequence[Record], metric: str) -> Iterator[tuple[float, date]]:
    """Yield each clear step's share of the variance between periods, and the period that it starts."""
    rows = [row for row in rows if row["n"] and None not in (row["period"], row[metric])]
    if len(rows) < _MIN_PERIOD_COUNT:
        return
    row_count = sum(row["n"] for row in rows)
    mean = sum(row["n"] * row[metric] for row in rows) / row_count
    deviations = [row["n"] * (row[metric] - mean) for row in rows]
    total = sum(d * (row[metric] - mean) for d, row in zip(deviations, rows, strict=True))
    if total <= 1e-20 * row_count * mean * mean:
        return
    counts = accumulate(row["n"] for row in rows)
    for row, count, deviation in zip(rows[1:], counts, accumulate(deviations), strict=False):
        between = deviation * deviation * row_count / (count * (row_count - count))
        if between * (len(rows) - 2) > _MIN_T_STATISTIC**2 * (total - between):
            yield between / total, row["period"]


def find_split(rows_by_model: Sequence[Sequence[Record]], metric: str) -> date | None:
    """Return the period that starts the clearest step in any model's metric, or else the middle one.

    Each model's rows are in order of period. Return None if there are fewer than two periods.
    """
    if steps := [step for rows in rows_by_model for step in _list_steps(rows, metric)]:
        return max(steps)[1]
    periods = sorted({row["period"] for rows in rows_by_model for row in rows if row["n"]} - {None})
    return periods[len(periods) // 2] if len(periods) > 1 else None
