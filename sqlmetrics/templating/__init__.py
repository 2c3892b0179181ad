"""SQL whose structure depends on a query's options.

A query is written once, as a tree of SQL nodes over option expressions. `tree_renderer` renders
it for one Python call, and `macro_renderer` compiles it to SQL that renders it for a macro call.
"""

from sqlmetrics.templating.expressions import (
    COMPUTES_CHECKSUM,
    FALSE,
    IS_DISTRIBUTED,
    IS_MACRO,
    NULL,
    RAISES_IN_PYTHON,
    TRUE,
    Condition,
    Constant,
    Context,
    Names,
    OptionExpression,
    PlannerState,
    Shared,
    StateValue,
    any_of,
)
from sqlmetrics.templating.formulas import Terms, list_terms, parse_sql, substitute_terms
from sqlmetrics.templating.nodes import (
    Branch,
    ByType,
    Case,
    CastToType,
    ColumnType,
    Conjunction,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    IntegerLiteral,
    Parameter,
    RaiseError,
    SqlNode,
    StringLiteral,
    Switch,
    UnionAll,
    UserSql,
    When,
    alias_expression,
)
