"""Whether two scans of a query can return different rows. What is not known to be stable is volatile."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.backends.duckdb.lineage import ExplainedQuery
from sqlmetrics.backends.duckdb.parsing import parse_statements, walk_tree

_SCAN = re.compile(r"\w+_SCAN|READ_\w+|RANGE|GENERATE_SERIES")
# These only evaluate expressions. A sample, limit, window, aggregate or ASOF join can depend on the
# order in which threads deliver the rows.
_EXPRESSION_OPERATOR = re.compile(
    "PROJECTION|FILTER|UNNEST|EXPRESSION_SCAN|ORDER_BY|(HASH|NESTED_LOOP|BLOCKWISE_NL|PIECEWISE_MERGE|IE)_JOIN"
)
_COMBINING_OPERATORS = frozenset({"UNION", "CTE", "CROSS_PRODUCT"})
# The JSON plan has the aliases of these operators' expressions, or omits them.
_OPAQUE_OPERATORS = frozenset({"PROJECTION", "UNNEST", "EXPRESSION_SCAN", "ORDER_BY"})
# The plan's SQL form is an error for other scans, which would abort the caller's transaction.
_SCAN_WITH_SQL_FORM = re.compile(
    r"(SEQ|PARQUET|CTE|DUMMY|EXPRESSION|COLUMN_DATA|POSITIONAL)_SCAN|READ_\w+|RANGE|GENERATE_SERIES"
)
_CALL = re.compile(r'(\w+)"?\(')
# The JSON plan prints these like calls.
_SYNTAX_NAMES = frozenset({"cast", "try_cast", "coalesce", "decimal", "struct", "enum"})


@cache
def _list_stable_functions() -> frozenset[str]:
    """Ask the package's own database, since the caller's lists a Python function as built-in and stable."""
    query = """SELECT lower(function_name) FROM duckdb_functions() WHERE internal GROUP BY ALL
        HAVING bool_and(stability IS DISTINCT FROM 'VOLATILE')"""
    with open_memory_cursor() as connection:
        return frozenset(name for (name,) in connection.execute(query).fetchall())


def has_volatile_function(names: Iterable[str]) -> bool:
    """Return whether any function is volatile or is not built in. Operators are stable."""
    return any(
        name.isidentifier() and name.lower() not in _list_stable_functions() for name in names
    )


def _list_functions(query: ExplainedQuery, operators: Collection[str]) -> set[str] | None:
    """Return the functions that remain after views and macros are expanded, or None if unknown."""
    if _OPAQUE_OPERATORS.isdisjoint(operators):
        details = (
            str(operator["extra_info"].get(key, ""))
            for operator in query.operators
            for key in ("Expression", "Condition", "Conditions", "Filters")
        )
        return set(_CALL.findall(" ".join(details).lower())) - _SYNTAX_NAMES
    scans = filter(_SCAN.fullmatch, operators)
    if not all(map(_SCAN_WITH_SQL_FORM.fullmatch, scans)) or query.plan_sql is None:
        return None
    try:
        (tree,) = parse_statements(query.plan_sql)
    except ValueError:
        return None
    calls = (node for node in walk_tree(tree) if node.get("class") == "FUNCTION")
    return {
        call["function_name"]
        for call in calls
        if not _SCAN.fullmatch(call["function_name"].upper())
    }


def is_volatile(query: ExplainedQuery) -> bool:
    operators = query.operator_names
    if not query.is_complete or any("Sample Method" in o["extra_info"] for o in query.operators):
        return True
    if not all(
        _SCAN.fullmatch(name) or _EXPRESSION_OPERATOR.fullmatch(name)
        for name in operators - _COMBINING_OPERATORS
    ):
        return True
    functions = _list_functions(query, operators)
    return functions is None or has_volatile_function(functions)
