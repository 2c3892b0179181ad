"""From a query plan to SQL text with its parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from sqlglot import exp
from sqlglot.generator import Generator

from sqlmetrics import options as opt
from sqlmetrics.identifiers import parenthesize_sql, quote_identifier
from sqlmetrics.preprocessing.label_statistics import ONLY_POSITIVES_ERROR, select_label_statistics
from sqlmetrics.queries.definition import SqlQuery
from sqlmetrics.queries.layout import (
    CHECKSUM_COLUMN,
    FOOTER_COLUMN,
    LABEL_STATISTICS_COLUMN,
    STATISTICS_COLUMN,
)
from sqlmetrics.queries.plan import QueryPlan
from sqlmetrics.templating import (
    COMPUTES_CHECKSUM,
    IS_MACRO,
    Case,
    Context,
    Cte,
    Identifier,
    PlannerState,
    SqlNode,
    When,
)
from sqlmetrics.templating.settings import COLLATION, SETTING_ERROR
from sqlmetrics.templating.tree_renderer import RenderedCte, TreeRenderer

# The relation that the statement from `write_error_query` reads.
STATISTICS_TABLE = "validation_statistics"
_LINE_WIDTH = 110


@dataclass(frozen=True)
class Statement:
    text: str
    # These exclude the relations' own parameters.
    parameters: Mapping[str, Any]
    # The keys of its final ORDER BY.
    order: str = ""


@dataclass(frozen=True)
class RenderedQuery:
    ctes: Sequence[RenderedCte]
    body: exp.Expr
    # The names of the CTEs that `body` reads.
    inputs: Sequence[str]
    parameters: Mapping[str, Any]

    def to_statement(self, *, pretty: bool = False) -> Statement:
        """This modifies the trees."""
        order = ", ".join(
            key.sql("duckdb") for key in (self.body.args.get("order") or exp.Order()).expressions
        )
        generate = (
            _format_tree if pretty else lambda tree: tree.sql("duckdb", copy=False, comments=False)
        )
        definitions = [
            f"-- {cte.definition.description}\n" * pretty
            + generate(
                exp.CTE(
                    this=cte.tree,
                    alias=exp.TableAlias(this=exp.to_identifier(cte.name)),
                    materialized=cte.definition.materialization,
                )
            )
            for cte in self.ctes
        ]
        with_clause = f"WITH\n{',\n'.join(definitions)}\n" if definitions else ""
        return Statement(with_clause + generate(self.body), self.parameters, order)


def _format_tree(tree: exp.Expr) -> str:
    """Keep a column or condition on one line if it fits. sqlglot would break at every bracket."""

    def flatten_node(node: exp.Expr) -> exp.Expr:
        # sqlglot needs a struct's fields as nodes.
        if isinstance(node, exp.PropertyEQ):
            return node
        if not isinstance(node, exp.Alias | exp.Binary | exp.Paren | exp.Func) or node.find(
            exp.Select
        ):
            return node
        if not isinstance(node, exp.Paren) and any(islice(node.walk(), _LINE_WIDTH // 2, None)):
            return node  # It has too many nodes to fit, and generating it at every depth is slow.
        line = node.sql("duckdb", comments=False)
        fits = len(line) <= _LINE_WIDTH and not isinstance(node, exp.If)
        return (
            exp.Var(this=_protect_line_breaks(line))
            if fits or isinstance(node, exp.Paren)
            else node
        )

    flattened = tree.transform(flatten_node, copy=False)
    return flattened.sql(
        "duckdb", copy=False, pretty=True, comments=False, max_text_width=_LINE_WIDTH
    )


def _protect_line_breaks(sql: str) -> str:
    """Keep sqlglot from indenting the lines of a string literal."""
    return sql.replace("\n", Generator.SENTINEL_LINE_BREAK)


def _define_statistics(query: SqlQuery) -> Cte:
    return Cte(
        STATISTICS_TABLE,
        "Validation: the first invalid value, and any labels.",
        query.validation.statistics,
    )


def select_standalone(query: SqlQuery) -> SqlNode:
    """Return the form that raises its own errors: the one that users see, and that macros run."""
    error = Cte(
        "validation_error",
        "Validation: the error message, or NULL if the data is valid.",
        query.validation.build_error_query(_define_statistics(query)),
    )
    # A macro has checked the settings before it writes this query.
    message = When(
        IS_MACRO,
        t"COALESCE({['message', ONLY_POSITIVES_ERROR, 'NULL']})",
        t"COALESCE({SETTING_ERROR}, message)",
    )
    return t"""SELECT * FROM {query.result}
        WHERE (SELECT ERROR({message}) IS NULL FROM {error}) ORDER BY {query.order}"""


def _select_with_statistics(plan: QueryPlan, query: SqlQuery) -> SqlNode:
    """Return the form that Python runs, since an error would abort the caller's transaction.

    Rows whose `n` is NULL follow the result's: the footer's, and then one with any checksum and label
    statistics, and the validation statistics, as a line with their type and a line of JSON.
    """
    statistics, rows = Identifier(STATISTICS_COLUMN), query.result
    order: SqlNode = [t"{statistics} IS NOT NULL", query.order]
    if query.footer:
        rows = t"(SELECT * FROM {rows} UNION ALL BY NAME SELECT * FROM ({query.footer}))"
        order = ["n IS NULL", order, Identifier(FOOTER_COLUMN)]
    checksum = When(
        COMPUTES_CHECKSUM, t"CONCAT_WS(' ', {query.checksums}) AS {Identifier(CHECKSUM_COLUMN)}"
    )
    label_statistics = (
        t"{select_label_statistics(plan.definition.layout.dataset)} AS {Identifier(LABEL_STATISTICS_COLUMN)}"
        if opt.LABELS in plan.relations
        else None
    )
    return t"""SELECT * FROM (SELECT * FROM {rows} UNION ALL BY NAME
        SELECT TYPEOF(statistics) || CHR(10) || TO_JSON(statistics) AS {statistics}, {checksum}, {label_statistics}
        FROM {_define_statistics(query)} AS statistics) ORDER BY {order}"""


@lru_cache(maxsize=16)
def _build_query(plan: QueryPlan) -> SqlQuery:
    query = plan.definition.query
    return query if isinstance(query, SqlQuery) else query(plan.create_context())


def _render_plan(
    plan: QueryPlan,
    select: Callable[[SqlQuery], SqlNode],
    *,
    inline: bool,
    pretty: bool = False,
    **state: Any,
) -> RenderedQuery:
    context = replace(plan, state=replace(plan.state, **state)).create_context()
    inline = inline or any(relation.has_dynamic_pivot for relation in plan.relations.values())
    texts = {name: parenthesize_sql(text) for name, text in plan.conditions.items()} | {
        option.name: relation.inline_sql if inline else relation.sql
        for option, relation in plan.relations.items()
    }
    # sqlglot prints a Var unchanged.
    user_sql = {
        name: exp.Var(this=_protect_line_breaks(text) if pretty else text)
        for name, text in texts.items()
    }
    renderer = TreeRenderer(context, user_sql, inline=inline)
    body = renderer.render_one(select(_build_query(replace(plan, state=PlannerState()))))
    return RenderedQuery(renderer.ctes, body, renderer.inputs, renderer.parameters)


def render_for_execution(plan: QueryPlan, *, inline: bool = False) -> RenderedQuery:
    select = partial(_select_with_statistics, plan)
    return _render_plan(plan, select, inline=inline, raises_in_python=True)


@lru_cache(maxsize=256)
def write_for_execution(plan: QueryPlan, *, inline: bool = False) -> Statement:
    return render_for_execution(plan, inline=inline).to_statement()


@lru_cache(maxsize=256)
def write_error_query(plan: QueryPlan) -> str:
    """Return the second step of validation, which reads STATISTICS_TABLE."""
    rendered = _render_plan(
        plan,
        lambda query: query.validation.build_error_query(STATISTICS_TABLE),
        inline=True,
        raises_in_python=True,
    )
    return rendered.to_statement().text


@lru_cache(maxsize=256)
def write_standalone(plan: QueryPlan, *, inline: bool = False) -> Statement:
    """Return the query as users read it."""
    # A CTE would hide a table of the same name, and a user's query may read any table.
    inlined = frozenset(
        option.name for option, relation in plan.relations.items() if not relation.is_subquery
    )
    rendered = _render_plan(
        plan, select_standalone, inline=inline, pretty=True, inlined_relations=inlined
    )
    if {quote_identifier(cte.name) for cte in rendered.ctes} & {
        relation.sql.lower() for relation in plan.relations.values()
    }:
        rendered = _render_plan(plan, select_standalone, inline=inline, pretty=True)
    return rendered.to_statement(pretty=True)


def write_view_query(plan: QueryPlan) -> str:
    """Return the query without validation, for rows that have been validated."""

    def select_rows(query: SqlQuery) -> SqlNode:
        return t"""SELECT * FROM {query.result}
            WHERE ERROR({Case(COLLATION.error_branch)}) IS NULL ORDER BY {query.order}"""

    return _render_plan(plan, select_rows, inline=True).to_statement().text


@lru_cache(maxsize=256)
def write_settings_probe(plan: QueryPlan) -> str:
    """Return a query for the error message about the connection's settings, or NULL."""
    renderer = TreeRenderer(Context(plan.options.by_name))
    return renderer.render_one(t"SELECT {SETTING_ERROR}").sql("duckdb")


@lru_cache(maxsize=256)
def write_condition_probe(plan: QueryPlan) -> str | None:
    """Return a query that reads all that the conditions read, or None if they cannot read anything.

    A subquery has parentheses, as does a call of a macro with one. The session inspects `where`
    when it opens the source.
    """
    if not any("(" in text for name, text in plan.conditions.items() if name != opt.WHERE.name):
        return None
    stubs = {
        option: replace(relation, inline_sql=relation.stub_sql or relation.inline_sql)
        for option, relation in plan.relations.items()
    }
    return write_for_execution(replace(plan, relations=frozendict(stubs)), inline=True).text
