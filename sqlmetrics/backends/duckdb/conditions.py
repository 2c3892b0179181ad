"""A user's SQL condition, as DuckDB parses it. The text itself is never rewritten."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.parsing import Node, list_children, parse_statements, walk_tree
from sqlmetrics.errors import OptionError
from sqlmetrics.identifiers import parenthesize_sql
from sqlmetrics.options import types
from sqlmetrics.options.base import Option, OptionValues
from sqlmetrics.preprocessing.periods import DATE_PATTERN
from sqlmetrics.redaction import redact_credentials

# DuckDB's limit is 1,000 levels, and the query around the condition needs some of them.
MAX_CONDITION_DEPTH = 900
_RESERVED_DEPTH = 1000 - MAX_CONDITION_DEPTH
_MAX_QUOTED_LENGTH = 200
# The parser takes these functions for columns, since they have no parentheses.
_KEYWORD_FUNCTIONS = frozenset(
    f"current_{name}" for name in ("catalog", "date", "role", "schema", "time", "timestamp", "user")
) | {"localtime", "localtimestamp", "session_user"}
_ORDERING_PATTERN = "COMPARE_(GREATER|LESS|BETWEEN)"
_FUNCTION_SCHEMAS = ("main", "system", "pg_catalog")


@dataclass(frozen=True)
class ParsedCondition:
    # The references outside its subqueries, each with its dots: `meta.region`.
    columns: tuple[str, ...]
    # The lower-case names that precede a dot in any reference.
    qualifiers: frozenset[str]
    # The functions that it calls, other than operators.
    functions: frozenset[str]
    has_subquery: bool
    # It has `*`, COLUMNS or `#1` outside its subqueries, and so reads columns that it does not name.
    has_wildcard: bool
    # Those of `columns` that it orders against a date, as in day >= '2024-01-31'.
    date_columns: tuple[str, ...]


def _get_reference(node: Node) -> list[str]:
    """Return the parts of a column reference, or of the receiver in `name.lower()`."""
    parts: list[str] = []
    if node.get("class") == "COLUMN_REF":
        parts = node["column_names"]
    elif (
        node.get("class") == "FUNCTION" and node.get("schema", "").lower() not in _FUNCTION_SCHEMAS
    ):
        parts = node["qualified_name"]["path"][:-1]
    return parts


def _list_references(root: Node) -> list[list[str]]:
    return list(filter(None, map(_get_reference, walk_tree(root))))


def _find_columns(root: Node) -> Iterator[str | None]:
    """Yield the references that are not in a subquery or to a lambda's variable. A wildcard is None."""
    pending = [(root, _KEYWORD_FUNCTIONS)]
    while pending:
        node, variables = pending.pop()
        if (parts := _get_reference(node)) and parts[0].lower() not in variables:
            yield ".".join(parts)
        elif node.get("class") in ("STAR", "POSITIONAL_REFERENCE"):
            yield None
        # DuckDB 2.0 uses the other syntax, `->`, for JSON.
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            variables |= {name.lower() for name, *_ in _list_references(node["lhs"])}
        children = (child for child in list_children(node) if child is not node.get("subquery"))
        pending += reversed([(child, variables) for child in children])


def _list_date_operands(node: Node) -> list[str]:
    """Return the unqualified columns of an ordering comparison that has an ISO date literal."""
    operands = list_children(node) if re.match(_ORDERING_PATTERN, str(node.get("type"))) else []
    literals = (operand.get("literal", {}).get("text", "") for operand in operands)
    if not any(re.match(DATE_PATTERN, text) for text in literals):
        return []
    return [parts[0] for parts in map(_get_reference, operands) if len(parts) == 1]


def _parse_expression(text: str) -> Node:
    """Raise ValueError unless `text` is one expression without placeholders."""
    # This is the macros' rule. It excludes a list, a query and unbalanced parentheses.
    parse_statements(f"SELECT CASE WHEN {text}\nTHEN 1 END")
    # This excludes text that continues that CASE, and applies the depth limit.
    nested = "(" * _RESERVED_DEPTH + parenthesize_sql(text) + ")" * _RESERVED_DEPTH
    (statement,) = parse_statements(f"SELECT {nested}")
    if statement.get("named_param_map"):
        raise ValueError("it has a placeholder, so write the value in its place")
    return statement


def _describe_error(text: str, cause: str) -> str:
    if "expression depth" in cause:
        return (
            f"is nested more than {MAX_CONDITION_DEPTH} levels deep. Use an IN list, or a chain of "
            "AND or OR without parentheses."
        )
    # Redact before shortening, which could cut off what identifies a credential.
    shown = redact_credentials(text)
    # The parser quotes one token, which may be a credential or our own SQL.
    is_cause_shown = shown == text and not cause.endswith(('"THEN"', '")"', "end of input"))
    return (
        "must be one SQL condition, such as n >= 100 AND region = 'north', got: "
        f"{shown[:_MAX_QUOTED_LENGTH]}{'...' * (len(shown) > _MAX_QUOTED_LENGTH)}"
    ) + f" ({cause.partition('\n')[0][:_MAX_QUOTED_LENGTH]})" * is_cause_shown


@lru_cache(maxsize=256)
def inspect_condition(text: str, option: Option[Any] = opt.WHERE) -> ParsedCondition:
    """Parse the value of `option`. Raise OptionError unless it is one expression."""
    try:
        tree = _parse_expression(text)
    except ValueError as error:
        message = f"{option} {_describe_error(text, str(error))}"
        raise OptionError(message, option=option.name, value=text) from None
    nodes = list(walk_tree(tree))
    columns = dict.fromkeys(_find_columns(tree))
    calls = (node for node in nodes if node.get("class") == "FUNCTION")
    return ParsedCondition(
        tuple(filter(None, columns)),
        frozenset(part.lower() for node in nodes for part in _get_reference(node)[:-1]),
        frozenset(call["function_name"].lower() for call in calls if not call.get("is_operator")),
        any(node.get("class") == "SUBQUERY" for node in nodes),
        None in columns,
        tuple(name for node in nodes for name in _list_date_operands(node) if name in columns),
    )


def check_conditions(options: Iterable[Option[Any]], values: OptionValues) -> None:
    for option in options:
        if option.type is types.CONDITION and option in values:
            inspect_condition(values[option], option)


def list_filter_columns(where: str) -> tuple[str, ...]:
    """Return the source's columns that a condition reads, which excludes those in its subqueries."""
    return inspect_condition(where).columns
