"""A check's condition on each group's metrics, in a recent window and the preceding one."""

from collections.abc import Mapping
from dataclasses import replace

from arro3.core import Table

from sqlmetrics import checks
from sqlmetrics.backends.duckdb.results import build_key_condition, query_tables
from sqlmetrics.execution import QueryResult
from sqlmetrics.history_store.days import DateRange
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.jobs.check_config import FEED_METRICS, PREVIOUS_PREFIX
from sqlmetrics.jobs.feed_metrics import compute_window_metrics
from sqlmetrics.jobs.windows import CheckWindows
from sqlmetrics.stored_format import ROW_COUNT, SKIPPED_COUNT

EMPTY_GROUP_ADVICE = "To stop checking a group, set where or forget_after in the check."


def _join_windows(
    all_groups: Table, tables: list[tuple[str, Table]], groups: tuple[str, ...]
) -> Table:
    """Return each row of `all_groups` with the columns of each table, under its prefix.

    Of two columns with one name, the first is used.
    """
    columns = {name: f"all_groups.{quote_identifier(name)}" for name in groups}
    order = ", ".join([*columns.values(), f"all_groups.{ROW_COUNT}"])
    aliases: Mapping[str, Table] = {f"window_{i}": table for i, (_, table) in enumerate(tables)}
    for alias, (prefix, table) in zip(aliases, tables, strict=True):
        for name in table.column_names[len(groups) :]:
            value = f"{alias}.{quote_identifier(name)}"
            is_count = name in (ROW_COUNT, SKIPPED_COUNT)
            columns.setdefault(prefix + name, f"coalesce({value}, 0)" if is_count else value)
    values = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in columns.items())
    joins = (f"LEFT JOIN {a} ON {build_key_condition('all_groups', a, groups)}" for a in aliases)
    query = f"SELECT {values} FROM all_groups {' '.join(joins)} ORDER BY {order}"
    return query_tables(query, all_groups=all_groups, **aliases)


def _query_window(windows: CheckWindows, date_range: DateRange) -> QueryResult:
    columns = windows.check.required_columns
    request = windows.build_request(date_range).with_columns(columns)
    result = request.fetch_result()
    if set(columns) & set(request.list_unmergeable_columns(result)):
        return replace(request, from_source=True).complete_result(result)
    return result


def evaluate_condition(windows: CheckWindows, condition: str) -> tuple[checks.CheckResult, Table]:
    """Return the result, and the table that `condition` was evaluated on."""
    check, tables, notes = windows.check, list[tuple[str, Table]](), list[str]()
    has_previous = any(name.startswith(PREVIOUS_PREFIX) for name in check.columns)
    for prefix in ("", PREVIOUS_PREFIX)[: 1 + has_previous]:
        labelled, latest = (
            windows.get_previous_range(window) if prefix else window.date_range
            for window in (windows.labelled, windows.latest)
        )
        if windows.needs_labels:
            result = _query_window(windows, labelled)
            names = [name for name in result.table.column_names if name not in FEED_METRICS]
            tables.append((prefix, result.table.select(names)))
            notes += result.notes
        if check.feed_metrics:
            tables.append((prefix, compute_window_metrics(windows, latest)))
    all_groups = windows.fetch_counts(windows.get_group_range(windows.main))
    table = _join_windows(all_groups, tables, windows.groups)
    metrics = [*windows.direct_request.available_metrics, *FEED_METRICS]
    outcome = checks.evaluate_check(
        condition, table, windows.groups, metrics, rejects_empty_groups=True
    )
    if outcome.outcome is checks.CheckOutcome.UNDECIDED:
        notes += [EMPTY_GROUP_ADVICE] * (0 < tables[0][1].num_rows < all_groups.num_rows)
    return replace(outcome, notes=tuple(dict.fromkeys(notes))), table
