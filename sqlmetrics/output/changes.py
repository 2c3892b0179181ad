"""The rows of `explain_change`, in the form that its table and its chart share."""

import math
from collections.abc import Sequence
from itertools import groupby

from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_label

_MAX_DECIMALS = 9
_SUMMED_COLUMNS = ("n_before", "n_after", "mix_effect", "rate_effect")


def split_columns(rows: Sequence[Record]) -> list[list[Record]]:
    """Return one group's rows by `column_name`, in the result's order."""
    return [list(segments) for _, segments in groupby(rows, lambda row: row["column_name"])]


def list_largest_segments(segments: Sequence[Record], max_count: int) -> list[Record]:
    """Return at most `max_count` rows, each with a `label`. The last may be the sum of several."""
    labelled: list[Record] = [{**row, "label": format_label(row["segment"])} for row in segments]
    if len(segments) <= max_count:
        return labelled
    others = segments[max_count - 1 :]
    sums = {
        name: None if others[0][name] is None else sum(row[name] for row in others)
        for name in _SUMMED_COLUMNS
    }
    return [*labelled[: max_count - 1], {**sums, "label": f"{len(others):,} others"}]


def count_decimals(rows: Sequence[Record]) -> int:
    """Return the decimal places that show three digits of the metric, and two of the largest effect."""

    def count_places(digit_count: int, *names: str) -> int:
        magnitude = max(abs(row[name] or 0) for row in rows for name in names)
        return digit_count - 1 - math.floor(math.log10(magnitude)) if magnitude > 1e-12 else 0

    places = max(
        count_places(3, "overall_before", "overall_after")
        or count_places(3, "value_before", "value_after"),
        count_places(2, "mix_effect", "rate_effect"),
    )
    return min(max(places, 0), _MAX_DECIMALS)


def format_value(value: float | None, decimals: int, *, is_signed: bool = False) -> str:
    if value is None:
        return "-"
    return f"{value:{'+' * (is_signed and round(value, decimals) != 0)}z,.{decimals}f}"


def describe_change(metric: str, row: Record, decimals: int) -> str:
    """Return a phrase such as "f1 fell from 0.712 to 0.655 (-0.057)"."""
    before, after = row["overall_before"], row["overall_after"]
    if before is None or after is None:
        periods = " and ".join(p for p in ("before", "after") if row[f"overall_{p}"] is None)
        return f"{metric} is undefined {periods} the split"
    first, second = (format_value(value, decimals) for value in (before, after))
    if first == second:
        return f"{metric} stayed at {first}"
    change = format_value(after - before, decimals, is_signed=True)
    return f"{metric} {'rose' if after > before else 'fell'} from {first} to {second} ({change})"
