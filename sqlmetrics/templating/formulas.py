"""Parsing of templates, and substitution of the named terms in a formula."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from string.templatelib import Template

import sqlglot
from sqlglot import exp

from sqlmetrics.templating.nodes import Deferred, ParsedSql, SqlNode
from sqlmetrics.templating.settings import force_float_division

type Terms = Mapping[str, SqlNode]

_IDENTIFIER_PART = re.compile(r"[\w.]*")
# From the loosest binding to the tightest.
_PRECEDENCE: tuple[tuple[type[exp.Expr], ...], ...] = (
    (exp.Or,),
    (exp.And,),
    (exp.Not,),
    (exp.Predicate,),
    (exp.DPipe,),
    (exp.Add, exp.Sub),
    (exp.Mul, exp.Div, exp.Mod),
    (exp.Neg,),
    (exp.Bracket,),
)


def get_precedence(node: exp.Expr | None) -> int | None:
    """Return how tightly an operator binds, or None for any other node."""
    return next((rank for rank, types in enumerate(_PRECEDENCE) if isinstance(node, types)), None)


@cache
def parse_sql(text: str) -> exp.Expr:
    """Return a shared tree, in which `/` is floating point, and gives NULL for a divisor of 0."""
    tree = sqlglot.parse_one(text, dialect="duckdb")
    for division in list(tree.find_all(exp.Div)):
        force_float_division(division)
        divisor = division.expression.unnest()
        if not divisor.is_number:
            division.set("expression", exp.Nullif(this=divisor, expression=exp.Literal.number(0)))
    for call in list(tree.find_all(exp.Coalesce)):
        if not call.expressions:  # Its only operand is a slot for a list.
            listed = call.replace(exp.Anonymous(this="COALESCE", expressions=[call.this]))
            tree = listed if call is tree else tree
    # DuckDB evaluates ISNAN from Parquet statistics, which omit NaN. ISFINITE and ISINF read the rows.
    for nan_test in list(tree.find_all(exp.IsNan)):
        is_finite, is_infinite = (
            exp.Anonymous(this=name, expressions=[nan_test.this.copy()])
            for name in ("ISFINITE", "ISINF")
        )
        nan_test.replace(exp.paren(exp.not_(exp.or_(is_finite, is_infinite))))
    for negation in list(tree.find_all(exp.Not)):
        if isinstance(inner := negation.this.unnest(), exp.Not) and negation is not tree:
            negation.replace(inner.this)
        elif isinstance(test := negation.this, exp.Is):  # It would print as NOT x IS NULL.
            test.set("negate", True)
            tree = test if negation is tree else tree
            negation.replace(test)
    return tree


def parse_template(template: Template) -> ParsedSql:
    """Splice identifiers and numbers as text, and make every other interpolation a slot."""
    parts: list[str] = []
    slots: dict[str, SqlNode] = {}
    for part in template:
        value = part if isinstance(part, str) else part.value
        is_identifier = isinstance(value, str) and _IDENTIFIER_PART.fullmatch(value)
        if isinstance(part, str) or is_identifier or isinstance(value, int | float):
            parts.append(str(value))
        else:
            slots[name := f"slot_{len(slots)}"] = value
            parts.append(f"${name}")
    return ParsedSql(parse_sql("".join(parts)), slots)


def list_terms(formula: exp.Expr) -> set[str]:
    return {column.name for column in formula.find_all(exp.Column)}


def substitute_terms(
    formula: str | exp.Expr,
    terms: Terms,
    replace_aggregate: Callable[[exp.Expr], SqlNode] | None = None,
) -> SqlNode:
    """Replace each column of `formula` with its term, and optionally each aggregate call."""
    slots: dict[str, SqlNode] = {}

    def to_placeholder(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column):
            name, content = node.name, terms[node.name]
        elif replace_aggregate and isinstance(node, exp.AggFunc):
            name, content = f"aggregate_{len(slots)}", replace_aggregate(node.copy())
        else:
            return node
        slots[name] = content
        return exp.Placeholder(this=name)

    @cache
    def build_node() -> ParsedSql:
        tree = parse_sql(formula) if isinstance(formula, str) else formula
        return ParsedSql(tree.transform(to_placeholder), slots)

    return Deferred(build_node)
