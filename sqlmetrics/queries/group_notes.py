"""The note on a `compare_groups` result whose ratios hide a violation of the four-fifths rule."""

from collections.abc import Iterator, Sequence

from arro3.core import Table

_MIN_RATIO = 0.8


def list_ratio_notes(table: Table, group_columns: Sequence[str]) -> Iterator[str]:
    """The rule compares with the highest rate, which need not be the reference's."""
    names = ("metric", "ratio", *group_columns)
    ratios_by_group: dict[str, list[float]] = {}
    for metric, ratio, *group in zip(*(table.column(n).to_pylist() for n in names), strict=True):
        if metric == "share_flagged" and ratio is not None:
            ratios_by_group.setdefault(repr(group), []).append(ratio)
    if any(
        _MIN_RATIO <= min(ratios) < _MIN_RATIO * max(ratios) * (1 - 1e-12)
        for ratios in ratios_by_group.values()
    ):
        yield (
            f"The lowest share_flagged is less than {_MIN_RATIO} of the highest, though not of the "
            "reference's. For the four-fifths rule, name the group with the highest in `reference`."
        )
