"""Puts days into a version's summaries from its archive, or from an earlier version."""

import json
from collections.abc import Sequence

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.results import query_tables
from sqlmetrics.errors import Error
from sqlmetrics.history_store.alignment import union_tables
from sqlmetrics.history_store.days import DateRange, build_day_condition, list_days
from sqlmetrics.history_store.definitions import QUERY_KEYS, list_changed_keys
from sqlmetrics.history_store.migration import add_retention_state
from sqlmetrics.history_store.options import CARRY_OVER
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.stored_format import (
    PERIOD,
    RETENTION_STATE,
    ROW_COUNT,
    SKIPPED_COUNT,
    RetentionState,
)

# A change to one of these keys, or adding or removing it, leaves the summaries' columns as they are.
_COMPATIBLE_KEYS = {
    *QUERY_KEYS,
    *QUERY_KEYS.values(),
    stored_format.CREDENTIALS_KEY,
    *stored_format.VERBATIM_KEYS,
    *(option.name for option in (opt.WHERE, opt.TIMEZONE, opt.DATE, opt.ACTUAL, opt.KEY)),
    *(option.name for option in (opt.LABELS_LATEST, opt.LABEL_DEFAULT, opt.LABEL_DELAY)),
    *(option.name for option in (opt.LABELS_KEY, opt.LABELS_DATE, opt.LABEL_WINDOW)),
}


def select_days(summaries: Table, condition: str) -> Table:
    return query_tables(f"FROM summaries WHERE {condition}", summaries=summaries)


def replace_days(stored: Table | None, days: Table) -> tuple[Table, Table]:
    """Return `stored` with `days` in place of its own, and the rows that they replace."""
    if stored is None:
        return days, days.slice(0, 0)
    condition = build_day_condition(list_days(days))
    return union_tables(days, select_days(stored, f"NOT {condition}")), select_days(
        stored, condition
    )


def drop_days_without_keys(summaries: Table, keys: Sequence[str]) -> Table:
    """Return `summaries` without the purged days on which one of `keys` is NULL in every row."""
    states = f"'{RetentionState.PURGED}', '{RetentionState.KEPT}'"
    has_keys = " AND ".join(["TRUE", *(f"count({quote_identifier(key)}) > 0" for key in keys)])
    query = f"""SELECT {PERIOD} FROM summaries GROUP BY ALL
        HAVING bool_and({RETENTION_STATE} IN ({states})) AND NOT ({has_keys})"""
    days = list_days(query_tables(query, summaries=summaries))
    return select_days(summaries, f"NOT {build_day_condition(days)}") if days else summaries


def select_restored_days(archived: Table, date_range: DateRange) -> Table:
    query = f"""SELECT * EXCLUDE ({stored_format.RUN_ID}) REPLACE ('{RetentionState.RESTORED}' AS {RETENTION_STATE})
        FROM archived WHERE {date_range.condition}"""
    return query_tables(query, archived=archived)


def _is_compatible_change(key: str, old: object, new: object) -> bool:
    if key == opt.BY.name:  # The days that are carried over have NULL for a new group column.
        return set(old if isinstance(old, list) else ()) <= set(
            new if isinstance(new, list) else ()
        )
    if key in (opt.PREDICTED.name, opt.SCORE.name):  # A model is stored by its index.
        return all(isinstance(names, list) and len(names) == 1 for names in (old, new))
    if key in (opt.THRESHOLD.name, opt.WEIGHT.name, opt.BASELINE_COLUMN.name):
        return old is not None and new is not None
    return key in _COMPATIBLE_KEYS


def check_carry_over(old_definition: str, new_definition: str) -> None:
    old, new = json.loads(old_definition), json.loads(new_definition)
    if old[stored_format.TASK_KEY] == new[stored_format.TASK_KEY]:
        for values in (old, new):  # The default is not stored.
            values.setdefault(opt.PREDICTED.name, [""] * (opt.SCORE.name not in values))
    for key in list_changed_keys(old, new):
        if not _is_compatible_change(key, old.get(key), new.get(key)):
            raise Error(
                f"{CARRY_OVER} cannot copy that version's days, since the change to '{key}' alters "
                "what is stored per day. Read them with sqlmetrics history --version."
            )


def select_carried_days(earlier: Table, stored: Table | None, fresh: Table) -> Table:
    """Return the days before the source's first that `stored` lacks, and those that the source has in part."""
    first_day = f"coalesce((SELECT min({PERIOD}) FROM fresh), DATE 'infinity')"
    row_count = (
        f"SELECT sum({ROW_COUNT} + {SKIPPED_COUNT}) FROM {{}} WHERE {PERIOD} = {first_day}".format
    )
    is_purged, kept = f"{PERIOD} < {first_day}", f"'{RetentionState.KEPT}'"
    query = f"""SELECT * REPLACE (if({is_purged}, '{RetentionState.PURGED}', {kept}) AS {RETENTION_STATE}) FROM earlier
        WHERE CASE WHEN {is_purged} THEN NOT {build_day_condition(list_days(stored) if stored else ())}
        ELSE {PERIOD} IN (SELECT {PERIOD} FROM earlier WHERE {RETENTION_STATE} = {kept}) OR {PERIOD} = {first_day}
            AND EXISTS (FROM earlier WHERE {is_purged}) AND ({row_count("earlier")}) > ({row_count("fresh")}) END"""
    return query_tables(query, earlier=add_retention_state(earlier), fresh=fresh)
