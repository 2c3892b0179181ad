"""Rendering of SQL nodes to sqlglot trees, for one call whose options are known."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import Any

from sqlglot import exp

from sqlmetrics.errors import ColumnError
from sqlmetrics.templating import nodes
from sqlmetrics.templating.expressions import Context, Operand, to_expression
from sqlmetrics.templating.formulas import get_precedence, parse_sql, parse_template
from sqlmetrics.templating.settings import copy_with_explicit_defaults

# The key under which a rendered CAST_TO_TYPE call has its target type, in its sqlglot metadata.
TARGET_TYPE = "target_type"


@dataclass(frozen=True)
class RenderedCte:
    name: str
    tree: exp.Expr
    # The names of the CTEs that it reads.
    inputs: tuple[str, ...]
    definition: nodes.Cte


class TreeRenderer:
    """Collects the CTEs and parameters that the rendered nodes use."""

    def __init__(
        self,
        context: Context,
        user_sql: Mapping[str, exp.Expr] = frozendict(),
        *,
        inline: bool = False,
    ) -> None:
        self._context, self._user_sql, self._is_inline = context, user_sql, inline
        self._ctes: dict[nodes.Cte, RenderedCte] = {}
        # The CTE names that the query being rendered has referenced so far.
        self._inputs: dict[str, None] = {}
        self.parameters: dict[str, Any] = {}

    @property
    def ctes(self) -> list[RenderedCte]:
        """The dependency closure, with each CTE after its inputs."""
        is_source = nodes.Granularity.SOURCE
        return sorted(
            self._ctes.values(), key=lambda cte: cte.definition.granularity is not is_source
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the CTEs that the rendered nodes read directly."""
        return tuple(self._inputs)

    def render_cte(self, cte: nodes.Cte) -> RenderedCte:
        if cte not in self._ctes:
            outer_inputs, self._inputs = self._inputs, {}
            tree = self.render_one(cte.query)
            name = nodes.choose_unique_name(cte.name, (other.name for other in self._ctes.values()))
            self._ctes[cte] = RenderedCte(name, tree, tuple(self._inputs), cte)
            self._inputs = outer_inputs
        return self._ctes[cte]

    def render_one(self, node: nodes.SqlNode) -> exp.Expr:
        (tree,) = self.render_all(node)
        return tree

    def render_all(self, node: nodes.SqlNode) -> list[exp.Expr]:
        match node:
            case None:
                return []
            case str():
                return [self._copy_tree(parse_sql(node))]
            case Template():
                return [self._fill_slots(parse_template(node))]
            case nodes.ParsedSql():
                return [self._fill_slots(node)]
            case nodes.Deferred(build_node):
                return self.render_all(build_node())
            case nodes.When(condition, then, otherwise):
                return self.render_all(then if self._evaluate(condition) else otherwise)
            case nodes.Identifier(name, prefix, table, is_quoted):
                identifier = exp.Identifier(this=prefix + self._evaluate(name), quoted=is_quoted)
                return [exp.column(identifier, table or None, copy=False)]
            case nodes.Parameter(name, value) if not self._is_inline:
                self.parameters[name] = self._evaluate(value)
                return [exp.Placeholder(this=name)]
            case nodes.Parameter(_, text) | nodes.StringLiteral(text):
                return [exp.Literal.string(self._evaluate(text))]
            case nodes.IntegerLiteral(number):
                return [exp.Literal.number(self._evaluate(number))]
            case nodes.UserSql(name):
                return [self._user_sql[name].copy()]
            case nodes.RaiseError(message):
                raise ColumnError(self._evaluate(message))
            case nodes.ForEach():
                return self._render_loop(node)
            case nodes.Switch(value, _, build_case):
                return self.render_all(build_case(self._evaluate(value)))
            case nodes.ByType():
                return self.render_all(self._select_by_type(node))
            case nodes.CastToType():
                tree = self.render_one(node.to_template())
                tree.this.meta[TARGET_TYPE] = node.type and node.type.resolve_name(self._context)
                return [tree]
            case nodes.Branch(condition, then):
                return [exp.If(this=self.render_one(condition), true=self.render_one(then))]
            case nodes.Case(branches, otherwise):
                ifs, default = self.render_all(branches), self.render_one(otherwise)
                if not ifs:
                    return [default]
                return [exp.Case(ifs=ifs, default=None if otherwise == "NULL" else default)]
            case nodes.Conjunction(conditions):
                return [_build_conjunction(self.render_all(conditions))]
            case nodes.UnionAll(queries):
                union, *others = self.render_all(queries)
                for other in others:
                    union = exp.Union(this=union, expression=other, distinct=False)
                return [union]
            case nodes.Cte():
                name = self.render_cte(node).name
                self._inputs[name] = None
                return [exp.to_identifier(name)]
            case _:
                return [tree for item in node for tree in self.render_all(item)]

    def _evaluate(self, operand: Operand[Any]) -> Any:
        return to_expression(operand).evaluate(self._context)

    def _copy_tree(self, tree: exp.Expr) -> exp.Expr:
        # A distributed query has none of the user's DuckDB settings, and is translated from the tree.
        is_distributed = self._context.state.is_distributed
        return tree.copy() if is_distributed else copy_with_explicit_defaults(tree)

    def _fill_slots(self, sql: nodes.ParsedSql) -> exp.Expr:
        if isinstance(sql.tree, exp.Placeholder):
            return self.render_one(sql.slots[sql.tree.name])
        tree = self._copy_tree(sql.tree)
        for slot in list(tree.find_all(exp.Placeholder)):
            content, parent = sql.slots[slot.name], slot.parent
            if isinstance(parent, exp.Ordered):
                keys = self.render_all(content)
                parent.replace([exp.Ordered(**parent.copy().args | {"this": key}) for key in keys])
            elif slot.index is not None:
                slot.replace(self.render_all(content))
            else:
                _replace_slot(slot, self.render_one(content))
        if isinstance(tree, exp.Select) and (order := tree.args.get("order")):
            tree.set("order", order if order.expressions else None)
        return tree

    def _render_loop(self, loop: nodes.ForEach) -> list[exp.Expr]:
        outer_context, body, trees = self._context, loop.body, []
        for index, item in enumerate(self._evaluate(loop.items) or (), start=1):
            self._context = replace(outer_context, loop_item=item, loop_index=index)
            trees += self.render_all(body)
        self._context = outer_context
        return trees

    def _select_by_type(self, choice: nodes.ByType) -> nodes.SqlNode:
        type_name = choice.type.resolve_name(self._context) if choice.type else None
        if type_name is None:
            return choice.to_case()
        matches = (
            then for pattern, then in choice.cases.items() if re.fullmatch(pattern, type_name)
        )
        return next(matches, choice.otherwise)


def _replace_slot(slot: exp.Placeholder, tree: exp.Expr) -> None:
    """Put `tree` in a slot, in the form that the parser would have produced."""
    parent = slot.parent
    if (
        isinstance(parent, exp.Where)
        and isinstance(parent.parent, exp.Select)
        and tree == exp.true()
    ):
        parent.pop()
    elif isinstance(parent, exp.Table) and isinstance(tree, exp.Query):
        tree.set("alias", parent.args.get("alias"))
        parent.replace(tree)
    elif slot.arg_key == "alias":
        slot.replace(tree.this)
    else:
        slot.replace(exp.Paren(this=tree) if _needs_parentheses(slot, tree) else tree)


def _needs_parentheses(slot: exp.Placeholder, tree: exp.Expr) -> bool:
    inner, outer = get_precedence(tree), get_precedence(slot.parent)
    if inner is None or outer is None or inner > outer:
        return False
    is_left_operand = slot.arg_key == "this" and not isinstance(slot.parent, exp.Predicate)
    return inner < outer or not (is_left_operand or isinstance(slot.parent, exp.Connector))


def _build_conjunction(conditions: list[exp.Expr]) -> exp.Expr:
    operands = [exp.Paren(this=tree) if isinstance(tree, exp.Or) else tree for tree in conditions]
    return exp.and_(*operands, wrap=False, copy=False) if operands else exp.true()
