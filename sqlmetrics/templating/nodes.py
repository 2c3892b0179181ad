"""SQL nodes. Each one renders to zero or more SQL expressions or queries.

Most nodes are template strings, such as `t"SELECT {keys}, SUM(n) FROM {counts} GROUP BY ALL"`.
An interpolated number, or a `str` that is an identifier or part of one, is spliced as text. Any
other value is a node, and gets the parentheses that its position needs. Users' text enters only
through `Identifier`, `Parameter` and `StringLiteral`. In every template, `/` is floating point,
`x / 0` is NULL, and a sort is ascending with NULLs last unless it says otherwise.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from string.templatelib import Template
from typing import Any

from sqlglot import exp

from sqlmetrics.templating.expressions import (
    LOOP_INDEX,
    LOOP_ITEM,
    Condition,
    Context,
    Operand,
    OptionExpression,
    to_expression,
)

# A `str` is SQL without slots, a sequence is spliced into a list, and None is omitted.
type SqlNode = (
    Template | ParsedSql | Identifier | Parameter | StringLiteral | IntegerLiteral | UserSql
    | RaiseError | When | ForEach | Switch | ByType | CastToType | Branch | Case | Conjunction
    | Deferred | UnionAll | Cte | str | Sequence[SqlNode] | None
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class ParsedSql:
    """A tree with a placeholder for each of `slots`. The tree is shared, so copy it to change it."""

    tree: exp.Expr
    slots: Mapping[str, SqlNode]


@dataclass(frozen=True, eq=False)
class Deferred:
    """A node that is built only if it is rendered, since most calls use few of the formulas."""

    build_node: Callable[[], SqlNode]


@dataclass(frozen=True, eq=False)
class Identifier:
    """A column reference or an alias."""

    name: Operand[str | None]
    prefix: str = ""
    table: str = ""
    is_quoted: bool = True

    def with_table(self, table: str) -> Identifier:
        return replace(self, table=table)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A user's value, as a bound parameter. It is text when inlined, so cast a number."""

    name: str
    value: OptionExpression[Any]


@dataclass(frozen=True, eq=False)
class StringLiteral:
    value: Operand[str | None]


@dataclass(frozen=True, eq=False)
class IntegerLiteral:
    value: Operand[int]


@dataclass(frozen=True, eq=False)
class UserSql:
    """The relation or condition that the user supplies for the option `name`."""

    name: str
    is_relation: bool


@dataclass(frozen=True, eq=False)
class RaiseError:
    """The fallback of a `ByType` for an unsupported type."""

    message: Operand[str]


@dataclass(frozen=True, eq=False)
class When:
    condition: Condition
    then: SqlNode
    otherwise: SqlNode = None


@dataclass(frozen=True, eq=False)
class ForEach:
    """`build_item(item, index)` for each item of a list, from index 1. A macro cannot nest loops."""

    items: OptionExpression[Any]
    build_item: Callable[[OptionExpression[Any], OptionExpression[int]], SqlNode]

    @property
    def body(self) -> SqlNode:
        return self.build_item(LOOP_ITEM, LOOP_INDEX)


@dataclass(frozen=True, eq=False)
class Switch:
    """`build_case(choice)` for the one of `choices` that `value` equals."""

    value: OptionExpression[Any]
    choices: Iterable[str]
    build_case: Callable[[str], SqlNode]


@dataclass(frozen=True, eq=False)
class ColumnType:
    """The type of one column of a relation, or the common type of several. Both may be expressions."""

    relation: Any
    columns: Any

    def resolve_name(self, context: Context) -> str | None:
        """Return the DuckDB type name, or None if it is unknown or the columns' types differ."""
        relation, columns = (
            to_expression(operand).evaluate(context) for operand in (self.relation, self.columns)
        )
        types = {
            context.state.column_types.get((relation, column.lower()))
            for column in ([columns] if isinstance(columns, str) else columns or ())
        }
        return types.pop() if len(types) == 1 else None


@dataclass(frozen=True, eq=False)
class ByType:
    """The first of `cases` whose pattern matches the type of `value`.

    Where `type` is unknown, as in a macro, DuckDB chooses, so each case must bind for every type.
    """

    value: SqlNode
    type: ColumnType | None
    cases: Mapping[str, SqlNode]
    otherwise: SqlNode

    def to_case(self) -> Case:
        branches = [
            Branch(t"REGEXP_FULL_MATCH(TYPEOF({self.value}), {StringLiteral(pattern)})", then)
            for pattern, then in self.cases.items()
        ]
        if isinstance(self.otherwise, RaiseError):
            return Case(branches, t"ERROR({StringLiteral(self.otherwise.message)})")
        return Case(branches, self.otherwise)


@dataclass(frozen=True, eq=False)
class CastToType:
    """`value` as the type of `example`, or NULL. An engine without CAST_TO_TYPE uses `type`."""

    value: SqlNode
    example: SqlNode
    type: ColumnType | None

    def to_template(self) -> Template:
        return t"TRY(CAST_TO_TYPE({self.value}, {self.example}))"


@dataclass(frozen=True, eq=False)
class Branch:
    condition: SqlNode
    then: SqlNode


@dataclass(frozen=True, eq=False)
class Case:
    """A CASE with any number of branches, including none."""

    branches: SqlNode
    otherwise: SqlNode = "NULL"


@dataclass(frozen=True, eq=False)
class Conjunction:
    """The conditions joined by AND, or TRUE if there are none."""

    conditions: SqlNode


@dataclass(frozen=True, eq=False)
class UnionAll:
    queries: SqlNode


class Granularity(Enum):
    """The size of a CTE. A distributed engine keeps rows on the cluster, and fetches summaries."""

    # Rows that are read from a user's relation. These CTEs come first, since a CTE hides a table.
    SOURCE = auto()
    ROWS = auto()
    SUMMARY = auto()


@dataclass(frozen=True, eq=False)
class Cte:
    """A common table expression. As a node it renders to its name, and joins the WITH list.

    Its inputs are the `Cte` objects in `query`. Only those that a call reaches are rendered.
    """

    name: str
    # One line, which `--show-sql` prints as a comment.
    description: str
    query: SqlNode
    granularity: Granularity = Granularity.SUMMARY
    # By default a summary is left to DuckDB, and rows are not materialized even if read twice.
    is_materialized: bool = False

    @property
    def materialization(self) -> bool | None:
        """True for MATERIALIZED, False for NOT MATERIALIZED, and None for no hint."""
        return self.is_materialized or (None if self.granularity is Granularity.SUMMARY else False)


def alias_expression(value: SqlNode, name: Identifier | str) -> Template:
    return t"{value} AS {name}"


def choose_unique_name(name: str, taken_names: Iterable[str]) -> str:
    """Return `name`, with a number appended if another CTE of the query has it."""
    taken = set(taken_names)
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)
