"""Building blocks of the aggregate macros: rendering, dispatch on types, and variables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from sqlmetrics.preprocessing import columns
from sqlmetrics.templating import (
    ByType,
    Conjunction,
    Context,
    PlannerState,
    RaiseError,
    SqlNode,
    Terms,
    substitute_terms,
)
from sqlmetrics.templating.tree_renderer import TreeRenderer


def render_tree(node: SqlNode, arguments: Mapping[str, Any] = frozendict()) -> exp.Expr:
    """Leave every dispatch on a type to DuckDB, and read `positive` from the macro's parameter."""
    tree = TreeRenderer(Context(arguments, PlannerState(is_macro=True))).render_one(node)
    return exp.replace_placeholders(tree, positive=exp.cast(exp.column("positive"), "VARCHAR"))


def render_sql(node: SqlNode, arguments: Mapping[str, Any] = frozendict()) -> str:
    return render_tree(node, arguments).sql("duckdb")


def select_by_types(
    pattern: str, values: Sequence[SqlNode], then: SqlNode, otherwise: SqlNode
) -> SqlNode:
    """Return `then` if the types of all `values` match."""
    tests = Conjunction([ByType(value, None, {pattern: "TRUE"}, "FALSE") for value in values])
    return t"CASE WHEN {tests} THEN {then} ELSE {otherwise} END"


def raise_or_return(message: SqlNode, value: SqlNode) -> SqlNode:
    return t"CASE WHEN ERROR({message}) IS NULL THEN {value} END"


def build_struct(values: Terms) -> SqlNode:
    return substitute_terms(
        f"STRUCT_PACK({', '.join(f'{field} := {field}' for field in values)})", values
    )


def bind_variables(name: str, values: Terms, build_body: Callable[[Terms], SqlNode]) -> SqlNode:
    """Compute each of `values` once. SQL has variables only in lambdas."""
    body = build_body({field: f"{name}['{field}']" for field in values})
    return t"LIST_TRANSFORM([{build_struct(values)}], lambda {name}: {body})[1]"


def read_number(column: str) -> SqlNode:
    error = RaiseError(f"`{column}` is not numeric. Pass a numeric column, or cast it.")
    return ByType(column, None, {columns.NUMERIC: t"TRY_CAST({column} AS DOUBLE)"}, error)
