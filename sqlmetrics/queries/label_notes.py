"""Notes on a join to `labels` that is likely to give misleading metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.options.base import OptionValues
from sqlmetrics.preprocessing.label_statistics import (
    DEFAULT_ADVICE,
    ONLY_POSITIVES_MESSAGE,
    LabelStatistics,
)

# Approximate, to compare two durations.
_HOURS_BY_UNIT = {"hours": 1, "days": 24, "weeks": 168, "months": 730, "years": 8760}
# A group's lack of negatives is not due to chance if its probability is below this.
_MAX_CHANCE_PROBABILITY = 1e-6


@dataclass(frozen=True)
class LabelNote:
    text: str
    # If so, a check that would pass is undecided.
    blocks_checks: bool = False


@dataclass(frozen=True)
class _BinaryCounts:
    """One row of a result. With `weight`, `positives` and `negatives` are sums of weights."""

    row_count: int
    skipped_count: int
    positives: float
    negatives: float


def _list_binary_counts(table: Table) -> list[_BinaryCounts]:
    """Return an empty list if the result has no counts of the positive class against the rest."""
    names = ("n", "n_skipped", "tp", "fn", "fp", "tn")
    if not set(names) <= set(table.column_names) or "support" in table.column_names:
        return []
    columns = ([value or 0 for value in table.column(name).to_pylist()] for name in names)
    return [
        _BinaryCounts(n, n_skipped, tp + fn, fp + tn)
        for n, n_skipped, tp, fn, fp, tn in zip(*columns, strict=True)
    ]


def _has_nonzero(table: Table, name: str) -> bool:
    return name in table.column_names and any(table.column(name).to_pylist())


def _has_only_positives(table: Table, statistics: LabelStatistics | None) -> bool:
    """Return whether every label is positive while some predictions have none."""
    if statistics:
        return statistics.lists_only_positives
    rows = _list_binary_counts(table)
    return any(row.skipped_count for row in rows) and not any(row.negatives for row in rows)


def _has_positive_only_group(table: Table) -> bool:
    """Return whether a mostly unlabelled group has too many positives in a row to be a fair sample."""
    rows = _list_binary_counts(table)
    mixed_rows = [row for row in rows if row.negatives]
    if not mixed_rows:
        return False
    positive_share = sum(row.positives for row in mixed_rows) / sum(
        row.positives + row.negatives for row in mixed_rows
    )
    return any(
        row.positives
        and not row.negatives
        and row.skipped_count >= row.row_count
        and positive_share**row.row_count < _MAX_CHANCE_PROBABILITY
        for row in rows
    )


def _list_coverage_notes(
    options: OptionValues, table: Table, statistics: LabelStatistics | None
) -> Iterator[LabelNote]:
    if opt.LABEL_DEFAULT in options:
        return
    if _has_nonzero(table, "n_skipped") and not _has_nonzero(table, "n"):
        delay = opt.LABEL_DELAY if opt.LABEL_DELAY in options else opt.LABEL_WINDOW
        age = f" older than {delay}" * (delay in options)
        key = opt.LABELS_KEY if opt.LABELS_KEY in options else opt.KEY
        yield LabelNote(
            f"No prediction{age} has a label. If some should, check that {key} matches in both sources."
        )
    elif _has_only_positives(table, statistics):
        yield LabelNote(ONLY_POSITIVES_MESSAGE, blocks_checks=True)
    elif _has_positive_only_group(table):
        yield LabelNote(
            f"In a group where most predictions have no label, every label is positive. {DEFAULT_ADVICE}",
            blocks_checks=True,
        )


def _convert_to_hours(duration: str) -> int:
    count, unit = duration.split()
    return int(count) * _HOURS_BY_UNIT[unit]


def _list_delay_notes(options: OptionValues) -> Iterator[LabelNote]:
    delay, window = options[opt.EFFECTIVE_LABEL_DELAY], options[opt.LABEL_WINDOW]
    if opt.LABEL_DEFAULT in options and not delay:
        yield LabelNote(
            f"The newest predictions get {opt.LABEL_DEFAULT} even if their label has yet to arrive. "
            f"Set {opt.LABEL_DELAY} to the time that a label can take, or to '0 days' if all have arrived."
        )
    if delay and window and _convert_to_hours(delay) < _convert_to_hours(window):
        yield LabelNote(
            f"{opt.LABEL_DELAY} is shorter than {opt.LABEL_WINDOW}, so the newest predictions are "
            "evaluated before all of their events can have occurred."
        )


def _list_repeated_key_notes(
    options: OptionValues, statistics: LabelStatistics | None
) -> Iterator[LabelNote]:
    if statistics and (count := statistics.repeated_key_count):
        subject = "1 label key matches" if count == 1 else f"{count:,} label keys match"
        predictions = (
            "predictions at different dates" if opt.DATE in options else "several predictions"
        )
        yield LabelNote(
            f"{subject} {predictions}, which all get the same label. If the labels are events, "
            f"set {opt.LABELS_DATE} and {opt.LABEL_WINDOW}."
        )


def list_label_notes(
    options: OptionValues, table: Table, statistics: LabelStatistics | None = None
) -> list[LabelNote]:
    """Return the notes on a result that was computed with `options`.

    `statistics` come from a query on the source. Without them, as for stored history, repeated keys
    are not detected, and positive-only labels are detected only from the columns tp, fp, fn and tn.
    """
    if opt.LABELS not in options:
        return []
    return [
        *_list_coverage_notes(options, table, statistics),
        *_list_delay_notes(options),
        *_list_repeated_key_notes(options, statistics),
    ]
