"""Merges fresh summaries into the stored ones, and lists what the merge retains and replaces."""

import datetime
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from arro3.core import Table

from sqlmetrics.backends.duckdb.results import build_key_condition, query_tables, select_values
from sqlmetrics.history_store import retention
from sqlmetrics.history_store.comparison import Comparison
from sqlmetrics.history_store.days import (
    DateRange,
    Day,
    build_day_condition,
    list_days_by_condition,
)
from sqlmetrics.history_store.retention import Counts, StoredDay
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.stored_format import PERIOD, RETENTION_STATE, RetentionState

# A template for a test of a state.
IS_UNRESOLVED = f"{{}} IN ('{RetentionState.UNRESOLVED}', '{RetentionState.UNRESOLVED_GROUP}')"
_PURGED, _UNRESOLVED_GROUP = f"'{RetentionState.PURGED}'", f"'{RetentionState.UNRESOLVED_GROUP}'"
# Such a partition is left out of its day's counts, so that a backfill of other groups cannot replace it.
# If most of the day's purged rows are back, the day is compared like any other.
_PURGED_COUNT = f"sum(stored_rows) FILTER (state = {_PURGED}) OVER days"
_IS_STILL_PURGED = f"""(state = {_PURGED} AND fresh_rows < stored_rows
    AND sum(fresh_rows) FILTER (state = {_PURGED}) OVER days <= {retention.MAX_ROW_LOSS} * {_PURGED_COUNT}) IS TRUE"""
# Many rows in new groups on a purged day are a backfill, or its own rows under other names.
_MAY_BE_RENAMED = f"""(is_still_purged
    AND sum(fresh_rows) FILTER (stored_rows = 0) OVER days > {retention.MAX_ROW_LOSS} * {_PURGED_COUNT}) IS TRUE"""


@dataclass(frozen=True)
class RefreshScope:
    # The days that the fresh summaries cover, apart from `invalid_days`.
    read_range: DateRange
    # The part of `read_range` that may change.
    write_range: DateRange
    invalid_days: Collection[Day]
    retention_cutoff: datetime.datetime | None
    # Labels are expected only before this day.
    label_cutoff: datetime.date | None
    has_label_default: bool
    rebuilds: bool
    # The option `settle`.
    settlement: str | None
    # Set if `settlement` is "source" for an explicit range, and so applies to purged days too.
    discards_purged: bool


@dataclass(frozen=True)
class Reconciliation:
    summaries: Table
    # The stored rows of each day that loses rows or labels, or that `rebuild` changes.
    archived_summaries: Table
    has_changes: bool
    changed_days: Sequence[Day]
    # The days that lose rows or labels.
    reduced_days: Sequence[Day]
    retained_days: Sequence[Day]
    unresolved_days: Sequence[Day]
    # The restored days that differ from the source, and the kept days with new rows or labels.
    stale_days: Sequence[Day]
    # Whether the first day that was read may be purged, which only earlier days can confirm.
    starts_with_loss: bool


def _count_days(partitions: Table, scope: RefreshScope) -> list[StoredDay]:
    query = f"""SELECT {PERIOD}, max(state) FILTER (state NOT IN ({_PURGED}, {_UNRESOLVED_GROUP})),
        bool_or(has_grown), CAST(sum(COLUMNS('(stored|fresh)_(rows|labels)$')) AS DOUBLE) FROM partitions
        WHERE is_read AND NOT is_still_purged AND {PERIOD} IS NOT NULL GROUP BY ALL ORDER BY {PERIOD}"""
    days = []
    for date, state, has_grown, *counts in select_values(
        query_tables(query, partitions=partitions)
    ):
        rows, labels = Counts(*counts[:2]), Counts(*counts[2:])
        is_mature = scope.label_cutoff is None or date < scope.label_cutoff
        expected_labels = int(labels.stored * (1 - rows.loss_share)) * is_mature
        state = state and RetentionState(state)
        # With `label_default`, a row that loses its label is counted as a negative.
        has_additions = labels.fresh > labels.stored or (has_grown and not scope.has_label_default)
        labels = Counts(expected_labels, labels.fresh)
        days.append(StoredDay(date, state, rows, labels, has_additions))
    return days


def _settle_day(
    day: StoredDay, state: RetentionState | None, scope: RefreshScope
) -> RetentionState | None:
    """Return the day's state after the options `rebuild` and `settle`."""
    if scope.discards_purged or (scope.rebuilds and day.rows.fresh):
        return None
    if scope.settlement == "source" and state in (
        RetentionState.UNRESOLVED,
        RetentionState.RESTORED,
    ):
        return None
    if scope.settlement == "stored" and state is RetentionState.UNRESOLVED:
        return retention.get_retained_state(day.rows)
    return state


def _mark_missing_groups(partitions: Table, keys: Sequence[str], stored_total: float) -> Table:
    """Add `is_missing`: most rows with one of the partition's group values have left the day.

    Rows that moved to another value, as after a rename, have not.
    """
    query = "SELECT *, FALSE AS is_missing FROM partitions"
    ((has_loss,),) = select_values(partitions, "bool_or(is_open AND fresh_rows < stored_rows)")
    for key in (quote_identifier(key) for key in keys if key != PERIOD and has_loss):
        query = f"""SELECT * EXCLUDE (value_loss, is_depleted) REPLACE (is_missing OR (is_depleted AND
            (state = {_UNRESOLVED_GROUP} OR sum(stored_rows - fresh_rows) FILTER (is_depleted) OVER (PARTITION BY {key})
                >= {retention.get_significant_count(stored_total)})) IS TRUE AS is_missing)
        FROM (SELECT *, sum(stored_rows - fresh_rows) FILTER (is_open) OVER day_values AS value_loss,
            is_open AND value_loss > {retention.MAX_ROW_LOSS} * sum(stored_rows) FILTER (is_open) OVER day_values
            AND (state = {_UNRESOLVED_GROUP} OR sum(stored_rows - fresh_rows) FILTER (is_open)
                OVER (PARTITION BY {PERIOD}) >= value_loss / 2) AS is_depleted
            FROM ({query}) WINDOW day_values AS (PARTITION BY {PERIOD}, {key}))"""
    return query_tables(query, partitions=partitions)


def _decide_partitions(
    partitions: Table,
    keys: Sequence[str],
    states: Mapping[datetime.date, RetentionState],
    scope: RefreshScope,
    stored_total: float,
) -> Table:
    """Add `new_state`, and `is_replaced` for a partition that takes its fresh summary."""
    branches = " ".join(
        f"WHEN {build_day_condition([day for day in states if states[day] is state])} THEN '{state}'"
        for state in RetentionState
    )
    query = f"""SELECT *, CASE {branches} END AS day_state,
        is_read AND NOT is_still_purged AND day_state IS NULL AND {PERIOD} IS NOT NULL AS is_open FROM partitions"""
    partitions = _mark_missing_groups(
        query_tables(query, partitions=partitions), keys, stored_total
    )
    takes_source = scope.rebuilds or scope.settlement == "source"
    group_state = "NULL" if takes_source else _PURGED if scope.settlement else _UNRESOLVED_GROUP
    query = f"""SELECT *, CASE WHEN NOT is_writable THEN state
            WHEN is_still_purged THEN CASE WHEN NOT ({scope.discards_purged}
                OR {scope.rebuilds} AND sum(fresh_rows) OVER (PARTITION BY {PERIOD}) > 0) THEN state END
            WHEN is_missing THEN {group_state} ELSE day_state END AS new_state,
        is_writable AND new_state IS NULL AND differs AS is_replaced FROM partitions"""
    return query_tables(query, partitions=partitions)


def reconcile_summaries(comparison: Comparison, scope: RefreshScope) -> Reconciliation:
    keys = comparison.keys
    partitions = query_tables(
        f"""SELECT * REPLACE (if({_MAY_BE_RENAMED}, {_UNRESOLVED_GROUP}, state) AS state,
            is_still_purged AND NOT {_MAY_BE_RENAMED} AS is_still_purged),
        ({scope.read_range.condition} AND NOT {build_day_condition(scope.invalid_days)}) IS TRUE AS is_read,
        (is_read AND {scope.write_range.condition}) IS TRUE AS is_writable
        FROM (SELECT *, {_IS_STILL_PURGED} AS is_still_purged FROM partitions WINDOW days AS (PARTITION BY {PERIOD}))
        WINDOW days AS (PARTITION BY {PERIOD})""",
        partitions=comparison.partitions,
    )
    days = _count_days(partitions, scope)
    classified = retention.classify_days(days, scope.retention_cutoff)
    states = {
        day.date: state
        for day in days
        if (state := _settle_day(day, classified.get(day.date), scope))
    }
    stored_total = sum(day.rows.stored for day in days)
    decisions = _decide_partitions(partitions, keys, states, scope, stored_total)
    has_loss = "(fresh_rows < stored_rows OR fresh_labels < stored_labels OR fresh_evaluated < stored_evaluated)"
    is_unresolved = IS_UNRESOLVED.format("new_state")
    changed, reduced, archived, retained, unresolved, restated, restored = list_days_by_condition(
        decisions,
        "is_replaced",
        f"is_replaced AND {has_loss}",
        f"is_replaced AND stored_rows > 0 AND ({scope.rebuilds} OR {has_loss})",
        f"is_read AND NOT {is_unresolved}",
        is_unresolved,
        "stored_rows > 0 AND new_state IS DISTINCT FROM state",
        f"is_read AND differs AND new_state = '{RetentionState.RESTORED}'",
    )
    with_additions = [
        day.date
        for day in days
        if states.get(day.date) is RetentionState.KEPT and day.has_additions
    ]
    order = ", ".join([PERIOD, *map(quote_identifier, keys), *comparison.label_keys])
    summaries = query_tables(
        f"""FROM (SELECT cells.* EXCLUDE (is_fresh) REPLACE (CAST(new_state AS VARCHAR) AS {RETENTION_STATE}) FROM cells
        JOIN decisions ON {build_key_condition("cells", "decisions", keys)} WHERE is_fresh = is_replaced)
        ORDER BY {order}""",
        cells=comparison.cells,
        decisions=decisions,
    )
    archived_summaries = query_tables(
        f"SELECT * EXCLUDE (is_fresh) FROM cells WHERE NOT is_fresh AND {build_day_condition(archived)}",
        cells=comparison.cells,
    )
    return Reconciliation(
        summaries,
        archived_summaries,
        bool(changed or restated),
        changed,
        reduced,
        retained,
        unresolved,
        [*restored, *with_additions],
        retention.may_start_with_purge(days),
    )
