"""Rewriting of `SUM(...) OVER` so that no Spark task receives all the rows of a partition.

A partition's total becomes a join to a grouped sum. A running sum is computed within ranges of its
sort key, and offset by the sum of the preceding ranges.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from sqlglot import exp

from sqlmetrics.backends.spark.dialect import to_spark_sql

# Takes a sort key and a query, both as SQL. Returns the ascending bounds that divide the query's
# rows into ranges of about equal size.
type RangePartitioner = Callable[[str, str], Sequence[float]]


class _WindowLayout(NamedTuple):
    """A window's PARTITION BY and ORDER BY, as SQL. Windows with equal layouts share a join."""

    partition_keys: tuple[str, ...]
    sort_key: str | None = None
    is_descending: bool = False


def distribute_window_sums(tree: exp.Expr, compute_bounds: RangePartitioner) -> None:
    """Rewrite each window sum in `tree` in place, innermost query first."""
    for select in reversed(list(tree.find_all(exp.Select))):
        windows = [
            window
            for window in select.find_all(exp.Window)
            if window.parent_select is select and isinstance(window.this, exp.Sum)
        ]
        if windows:
            _rewrite_select(select, windows, compute_bounds)


def _rewrite_select(
    select: exp.Select, windows: list[exp.Window], compute_bounds: RangePartitioner
) -> None:
    source, where = select.args["from_"].copy(), select.args.get("where")
    rows = to_spark_sql(exp.Select(expressions=[exp.Star()], from_=source, where=where))
    summands = _find_ungrouped_rows(select) or rows
    windows_by_layout: dict[_WindowLayout, list[exp.Window]] = {}
    for window in windows:
        windows_by_layout.setdefault(_get_layout(window), []).append(window)

    range_columns, joins, internal_names, suffixes = [], [], [], count()
    for layout, layout_windows in windows_by_layout.items():
        prefix, keys = f"sums_{next(suffixes)}", list(layout.partition_keys)
        range_name = f"{prefix}_range"
        if layout.sort_key:
            range_index = _build_range_index(
                layout.sort_key, compute_bounds(layout.sort_key, summands)
            )
            range_columns.append(f"{range_index} AS {range_name}")
            internal_names.append(range_name)
            keys.append(range_name)
        key_columns = {f"{prefix}_key_{index}": key for index, key in enumerate(keys)}
        columns = dict(key_columns)
        for window in layout_windows:
            name, total = f"{prefix}_{next(suffixes)}", to_spark_sql(window.this)
            if not layout.sort_key:
                columns[name] = total
                window.replace(exp.Var(this=name))
                continue
            columns[name] = _sum_preceding_ranges(total, layout, range_name)
            window.set("partition_by", [exp.Var(this=key) for key in keys])
            frame = window.args.get("spec")
            # A frame that starts at the current row covers only its ties, which are in its range.
            if not (frame and str(frame.args.get("start")).upper() == "CURRENT ROW"):
                window.replace(exp.Var(this=f"({name} + {to_spark_sql(window)})"))
        internal_names += columns
        joins.append(_build_join(columns, key_columns))

    for star in select.expressions:
        if isinstance(star, exp.Star):
            excluded = [*(star.args.get("except_") or ()), *map(exp.column, internal_names)]
            star.set("except_", excluded)
    select_with_ranges = f"SELECT {', '.join(['*', *range_columns])} FROM"
    joined_rows = (
        f"(WITH ranged_summands AS ({select_with_ranges} ({summands})) "
        f"SELECT * FROM ({select_with_ranges} ({rows})) {' '.join(joins)})"
    )
    select.set("from_", exp.From(this=exp.Var(this=joined_rows)))
    select.set("where", None)


def _get_layout(window: exp.Window) -> _WindowLayout:
    partition_keys = tuple(map(to_spark_sql, window.args.get("partition_by") or ()))
    if not (order := window.args.get("order")):
        return _WindowLayout(partition_keys)
    (ordered,) = order.expressions
    return _WindowLayout(partition_keys, to_spark_sql(ordered.this), bool(ordered.args.get("desc")))


def _find_ungrouped_rows(select: exp.Select) -> str | None:
    """If `select` reads an unfiltered subquery that only groups and sums, return a query for its input.

    Those rows have the same totals, and reading them avoids the subquery's shuffle.
    """
    subquery = select.args["from_"].this.this
    if not isinstance(subquery, exp.Select) or not subquery.args.get("group"):
        return None
    is_filtered = select.args.get("where") or subquery.args.get("where")
    if is_filtered or not all(map(_is_key_or_same_name_sum, subquery.expressions)):
        return None
    return f"SELECT * {to_spark_sql(subquery.args['from_'])}"


def _is_key_or_same_name_sum(item: exp.Expr) -> bool:
    """Return whether a select item is a bare column, or has the form `SUM(x) AS x`."""
    match item:
        case exp.Alias(this=exp.Sum(this=exp.Column(table="", name=name))):
            return name == item.alias
    return isinstance(item, exp.Column)


def _build_range_index(value: str, bounds: Sequence[float], first_index: int = 0) -> str:
    """Return SQL that finds the range of `value` by binary search. Equal values share a range."""
    if not bounds:
        return str(first_index)
    middle = len(bounds) // 2
    lower = _build_range_index(value, bounds[:middle], first_index)
    upper = _build_range_index(value, bounds[middle + 1 :], first_index + middle + 1)
    return f"IF({value} <= {bounds[middle]!r}D, {lower}, {upper})"


def _sum_preceding_ranges(range_total: str, layout: _WindowLayout, range_name: str) -> str:
    partition = f"PARTITION BY {', '.join(layout.partition_keys)}" if layout.partition_keys else ""
    order = f"ORDER BY {range_name} {'DESC' * layout.is_descending}"
    frame = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    return f"COALESCE(SUM({range_total}) OVER ({partition} {order} {frame}), 0)"


def _build_join(columns: dict[str, str], key_columns: dict[str, str]) -> str:
    """Return a join to `columns`, grouped by `key_columns`. Both map an alias to its SQL."""
    select_list = ", ".join(f"{value} AS {alias}" for alias, value in columns.items())
    group_by = f"GROUP BY {', '.join(key_columns.values())}" if key_columns else ""
    condition = " AND ".join(f"{key} <=> {alias}" for alias, key in key_columns.items()) or "TRUE"
    return f"JOIN (SELECT {select_list} FROM ranged_summands {group_by}) ON {condition}"
