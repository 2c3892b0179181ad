"""Checks: SQL conditions over a result's columns that must hold on every row."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from arro3.core import Table
from sqlglot import exp

from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.results import select_values
from sqlmetrics.errors import CheckFailed, CheckUndecided, Error, suggest_metric, suggest_name
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.options import types
from sqlmetrics.options.base import Option, parse_condition
from sqlmetrics.queries.verdicts import GROUP_COMPARISON_KEYS, REFERENCE_VERDICT, UNCLEAR, VERDICTS

CHECK = Option[str | None]("check", types.CONDITION, "SQL condition that must hold on every row.")
_MAX_ROWS_SHOWN = 10
# The columns of `compare_groups` that say nothing about the reference group itself.
_COMPARISON_COLUMNS = re.compile(r"(difference|ratio)(_low|_high)?|p_value|verdict", re.IGNORECASE)


class CheckOutcome(StrEnum):
    PASSED = stored_format.PASSED
    FAILED = stored_format.FAILED
    UNDECIDED = stored_format.UNDECIDED


@dataclass(frozen=True)
class CheckResult:
    outcome: CheckOutcome
    message: str = ""
    # For each row that did not pass, its keys and the values that the condition compares.
    rows: Sequence[Mapping[str, Any]] = ()
    # The same for every row.
    all_rows: Sequence[Mapping[str, Any]] = ()
    notes: tuple[str, ...] = ()


def _parse_check(condition: str) -> exp.Expr:
    if not isinstance(condition, str):
        raise Error(
            f"A check must be a SQL condition as text, such as 'recall >= 0.5', got {condition!r}."
        )
    tree = parse_condition(condition, CHECK)
    if tree.find(exp.Query, exp.AggFunc, exp.Window):
        raise Error(
            "A check is evaluated one row at a time, so it must not contain an aggregate, a window "
            f"function or a subquery, got: {condition}"
        )
    return tree


def list_checked_columns(condition: str) -> list[str]:
    columns = _parse_check(condition).find_all(exp.Column, bfs=False)
    return list(dict.fromkeys(column.name.lower() for column in columns))


def find_checked_metrics(
    columns: Iterable[str], available_metrics: Collection[str], groups: Iterable[str]
) -> dict[str, bool]:
    """Map each metric that `columns` need to whether they include one of its interval bounds."""
    group_names, needs_bounds = {name.lower() for name in groups}, dict[str, bool]()
    for column in columns:
        name = column.removeprefix("baseline_")
        metric = name.removesuffix("_low").removesuffix("_high")
        if column not in group_names and metric in available_metrics:
            needs_bounds[metric] = needs_bounds.get(metric, False) or metric != name
    return needs_bounds


def _list_computed_operands(tree: exp.Expr) -> list[exp.Expr]:
    """Return the comparison operands that are computed from columns, such as 0.8 * baseline_mae."""
    comparisons = tree.find_all(exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, bfs=False)
    operands = (node.unnest() for parent in comparisons for node in parent.iter_expressions())
    return [
        node
        for node in operands
        if node.find(exp.Column) and not (isinstance(node, exp.Column) or node.find(exp.Columns))
    ]


def _list_possible_verdicts(table: Table, *, has_reference: bool) -> list[str]:
    directions = {METRICS[name].direction for name in table.column("metric").to_pylist()}
    verdicts = {word for direction in directions or VERDICTS for word in VERDICTS[direction]}
    return [*sorted(verdicts), UNCLEAR, *[REFERENCE_VERDICT] * has_reference]


def _validate_verdict_literals(tree: exp.Expr, verdicts: Sequence[str]) -> None:
    """Reject an unknown verdict, since a typo in verdict <> 'worse' would pass every model."""
    for comparison in tree.find_all(exp.EQ, exp.NEQ, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ):
        nodes = [node.unnest() for node in comparison.iter_expressions()]
        if any(isinstance(node, exp.Column) and node.name.lower() == "verdict" for node in nodes):
            for value in (node.name for node in nodes if node.is_string):
                if value not in verdicts:
                    # The nearest spelling of another metric's verdict is not what was meant.
                    is_known = any(value in words for words in VERDICTS.values())
                    advice = suggest_name("" if is_known else value, verdicts)
                    raise Error(f"The verdict column never equals '{value}'. {advice}")


def _reads_comparison(node: exp.Expr) -> bool:
    return any(_COMPARISON_COLUMNS.fullmatch(column.name) for column in node.find_all(exp.Column))


def _exempt_reference_rows(tree: exp.Expr) -> exp.Expr:
    """Make each conjunct that reads a comparison true on the reference group's own rows."""
    node = tree.unnest()
    if isinstance(node, exp.And):
        return exp.and_(_exempt_reference_rows(node.left), _exempt_reference_rows(node.right))
    if not _reads_comparison(node):
        return node
    # OR would accept a number as a boolean.
    return exp.case().when(exp.column("verdict").neq(REFERENCE_VERDICT), node).else_(exp.true())


def _format_value(value: object) -> str:
    return "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def build_result(
    outcome: CheckOutcome, summary: str, rows: Sequence[Mapping[str, Any]]
) -> CheckResult:
    lines = [
        ", ".join(f"{name} = {_format_value(value)}" for name, value in row.items())
        for row in rows[:_MAX_ROWS_SHOWN]
    ]
    if len(rows) > _MAX_ROWS_SHOWN:
        lines.append(f"and {len(rows) - _MAX_ROWS_SHOWN:,} more")
    return CheckResult(outcome, "\n  ".join([summary, *lines]), rows)


def _write_sql(node: exp.Expr) -> str:
    return node.sql("duckdb", identify=True, comments=False)


def _combine_values(condition: str, values: Sequence[object]) -> bool | None:
    """Return the SQL conjunction of the values that `condition` has on one row."""
    if not all(isinstance(value, bool | None) for value in values):
        raise Error(
            f"The check '{condition}' is not a condition. It must be boolean, as in recall >= 0.5."
        )
    return False if False in values else None if None in values else True


def evaluate_check(
    condition: str,
    table: Table,
    keys: Sequence[str],
    available_metrics: Iterable[str],
    *,
    rejects_empty_groups: bool = False,
) -> CheckResult:
    """Evaluate `condition` on each row. With `rejects_empty_groups`, a row with n = 0 never passes."""
    columns = {name.lower(): name for name in table.column_names}
    tree, checked_columns = _parse_check(condition), list_checked_columns(condition)
    for name in checked_columns:
        if name not in columns:
            advice = suggest_metric(name, [*columns.values(), *available_metrics])
            if tree.find(exp.EQ, exp.NEQ, exp.In):
                advice += " Put string literals in single quotes."
            raise Error(f"The check '{condition}' names '{name}', which is not a column. {advice}")
    has_reference = tuple(keys[-3:]) == GROUP_COMPARISON_KEYS and "verdict" in columns
    if has_reference or "champion" in keys or ("column_name" in keys and "column_rank" in columns):
        _validate_verdict_literals(
            tree, _list_possible_verdicts(table, has_reference=has_reference)
        )
    compares_groups = has_reference and _reads_comparison(tree)
    # The SQL of each value to report, by its label.
    reported = {
        name: quote_identifier(name) for name in (*keys, *(columns[c] for c in checked_columns))
    }
    for operand in _list_computed_operands(tree):
        reported[operand.sql("duckdb", comments=False)] = f"TRY({_write_sql(operand)})"
    with translate_errors(f"evaluate the check '{condition}'"):
        # The condition is last, since COLUMNS(...) gives it one value per matched column.
        test = _write_sql(_exempt_reference_rows(tree) if compares_groups else tree)
        # With only the reference group, a comparison has no rows to evaluate.
        count = f"IF(verdict = '{REFERENCE_VERDICT}', 0, n)" if compares_groups else "n"
        records = select_values(table, ", ".join([count, *reported.values(), test]))
    rows = [
        (
            _combine_values(condition, values[len(reported) :]),
            n,
            dict(zip(reported, values, strict=False)),
        )
        for n, *values in records
    ]
    result = _determine_outcome(condition, rows, rejects_empty_groups)
    return replace(result, all_rows=[row for _, _, row in rows])


def _determine_outcome(
    condition: str,
    rows: Sequence[tuple[bool | None, int, dict[str, Any]]],
    rejects_empty_groups: bool,
) -> CheckResult:
    """Each of `rows` has the condition's value, `n` and the values to report."""
    total = f"of {len(rows):,} rows" if len(rows) > 1 else "row"
    if not any(n for _, n, _ in rows):
        message = f"Check undecided, as there are no rows to evaluate: {condition}"
        return CheckResult(CheckOutcome.UNDECIDED, message)
    if failed_rows := [row for passes, _, row in rows if passes is False]:
        summary = f"Check failed on {len(failed_rows):,} {total}: {condition}"
        return build_result(CheckOutcome.FAILED, summary, failed_rows)
    if empty_rows := [row | {"n": 0} for _, n, row in rows if rejects_empty_groups and not n]:
        summary = f"Check undecided, as {len(empty_rows):,} of {len(rows):,} groups have no rows: {condition}"
        return build_result(CheckOutcome.UNDECIDED, summary, empty_rows)
    if null_rows := [row for passes, _, row in rows if passes is None]:
        summary = f"Check undecided on {len(null_rows):,} {total}, as a value is NULL: {condition}"
        return build_result(CheckOutcome.UNDECIDED, summary, null_rows)
    return CheckResult(CheckOutcome.PASSED)


def raise_for_checks(results: Sequence[CheckResult]) -> None:
    """Raise unless every check passed. CheckFailed takes precedence over CheckUndecided."""
    failed, undecided = (
        [result for result in results if result.outcome is outcome]
        for outcome in (CheckOutcome.FAILED, CheckOutcome.UNDECIDED)
    )
    if failed or undecided:
        message = "\n".join(result.message for result in failed + undecided)
        rows = [row for result in failed or undecided for row in result.rows]
        raise (CheckFailed if failed else CheckUndecided)(message, rows=rows)
