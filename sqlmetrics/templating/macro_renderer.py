"""Compilation of SQL nodes to an expression that builds a query's text when a macro is called.

The query is stored as data, because DuckDB would bind each operator on every call. It is one
string of *pieces*, each of the form

    ⟪pattern⟫text⟫slot⟫quote

A piece is kept if the call's facts (see `macro_expressions`) are LIKE its pattern. The value in
`slot`, if any, follows its text with each `quote` doubled. A loop is a string of pieces too. It is
rendered once per item, and the result fills a slot. Every item of a SQL list ends in a separator,
and `∎` closes the list and removes the last one. Pieces between two `⟦` are an error message.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

from sqlglot import exp

from sqlmetrics.identifiers import quote_string
from sqlmetrics.templating import nodes, operators
from sqlmetrics.templating.expressions import (
    LOOP_ITEM,
    Condition,
    Constant,
    LoopVariable,
    Operand,
    Operation,
    OptionExpression,
    to_expression,
)
from sqlmetrics.templating.formulas import get_precedence, parse_sql, parse_template
from sqlmetrics.templating.macro_expressions import (
    CTE_STAGE,
    LOOP_STAGE,
    ExpressionCompiler,
    Fact,
    Guard,
    bind_variable,
    build_pattern,
)
from sqlmetrics.templating.settings import REQUIRED_SETTINGS, copy_with_explicit_defaults

_MARKERS = "'⟪⟫∎⟦'"
# Within users' text, the markers are temporarily replaced by Unicode noncharacters.
_ESCAPED_MARKERS = "chr(64976) || chr(64977) || chr(64978) || chr(64980)"
_LIST_END = r"(,\s| UNION ALL |PARTITION BY |ORDER BY )?∎"
_SLOT_DELIMITER = "\0"
_MATERIALIZATION_HINTS = {None: "", True: "MATERIALIZED ", False: "NOT MATERIALIZED "}
_ALWAYS: Guard = frozenset()


@dataclass(frozen=True)
class _Slot:
    # An index into the call's values. A negative one counts from the end.
    number: int
    quote: str = ""
    is_loop: bool = False


type _Piece = tuple[Guard, str | _Slot]


def _encode_pieces(pieces: Iterable[_Piece]) -> str:
    chunks, open_guard = [], None
    for guard, content in pieces:
        if content == "":
            continue
        if guard != open_guard:
            chunks.append(f"⟪{build_pattern(guard)}⟫")
        open_guard = None if isinstance(content, _Slot) else guard
        chunks.append(
            f"⟫{content.number}⟫{content.quote}" if isinstance(content, _Slot) else content
        )
    return "".join(chunks)


def _build_decoder(pieces: str, facts: str, slots: str) -> str:
    return f"""list_aggr(list_transform(
list_transform(string_split({pieces}, '⟪'), lambda piece: string_split(piece, '⟫')),
lambda piece: CASE WHEN {facts} LIKE piece[1] THEN concat(piece[2],
replace({slots}[CAST(piece[3] AS INTEGER)], piece[4], repeat(piece[4], 2))) END), 'string_agg', '')"""


def _assign_number(numbers: dict[str, int], sql: str) -> int:
    return numbers.setdefault(sql, len(numbers) + 1)


class MacroRenderer:
    """`arguments` has the macro's options, and `relations` the node that reads each relation."""

    def __init__(
        self, arguments: Mapping[str, OptionExpression[Any]], relations: Mapping[str, nodes.SqlNode]
    ) -> None:
        self._compiler = ExpressionCompiler(arguments)
        self._arguments, self._relations = arguments, relations
        self._values: dict[str, int] = {}
        self._lists: dict[str, int] = {}
        self._loops: dict[str, int] = {}
        # Each CTE after its inputs, with its name, its fact and its body.
        self._ctes: dict[nodes.Cte, tuple[str, Fact, list[_Piece]]] = {}
        self._cte_references: dict[Fact, dict[Guard, None]] = {}

    @property
    def condition_count(self) -> int:
        return self._compiler.atom_count

    def render_macro(
        self, query: nodes.SqlNode, errors: Iterable[tuple[Condition, Operand[str]]]
    ) -> str:
        """Return SQL that raises the first of `errors` that applies, or else gives the query's text."""
        pieces: list[_Piece] = []
        for condition, message in errors:
            if (guard := self._compiler.add_condition(_ALWAYS, condition, True)) is not None:
                pieces += [(guard, "⟦"), *self._render_text(message, guard, ""), (guard, "⟦")]
        body = list(self._render_nodes(query, _ALWAYS))
        encoded_query = quote_string(_encode_pieces([*pieces, *self._render_with_clause(), *body]))
        text = bind_variable(
            "slots", self._compile_slots(), _build_decoder(encoded_query, "call['facts']", "slots")
        )
        setting_errors = "\n".join(
            f"WHEN {self._compiler.compile_value(setting.applies)} AND {setting.is_unsupported} "
            f"THEN error({quote_string(setting.message)})"
            for setting in REQUIRED_SETTINGS
        )
        checked_text = bind_variable(
            "text",
            bind_variable("call", self._compile_call(), text),
            f"""CASE WHEN prefix(text, '⟦')
THEN error(translate(split_part(text, '⟦', 2), {_ESCAPED_MARKERS}, {_MARKERS}))
ELSE translate(regexp_replace(text, '{_LIST_END}', '', 'g'), {_ESCAPED_MARKERS}, {_MARKERS}) END""",
        )
        return f"CASE {setting_errors}\nELSE {checked_text} END"

    def _compile_call(self) -> str:
        """Return a struct of the call's facts, values and lists."""
        # A CTE is included if a reference to it is, so its readers' rules come first.
        cte_rules = [
            (guard, fact)
            for _, fact, _ in reversed(self._ctes.values())
            for guard in self._cte_references[fact]
        ]
        values, lists = (",\n".join(table) for table in (self._values, self._lists))
        escape = f"lambda raw: translate(raw, {_MARKERS}, {_ESCAPED_MARKERS})"
        return self._compiler.bind_shared_values(
            f"""{{'facts': {self._compiler.compile_facts(cte_rules)},
'values': list_transform(CAST([\n{values}] AS VARCHAR[]), {escape}),
'lists': list_transform(CAST([\n{lists}] AS VARCHAR[][]), lambda items: list_transform(items, {escape}))}}"""
        )

    def _compile_slots(self) -> str:
        """Return a list of the values, followed by the text of each loop in reverse order."""
        iteration = _build_decoder(
            "loop[2]",
            "concat(call['facts'], '=', item, ' ')",
            "list_concat(call['values'], [item, CAST(position AS VARCHAR)])",
        )
        loops = quote_string("⟦⟦".join(reversed(self._loops)))
        return f"""list_concat(call['values'], list_transform(
list_transform(string_split({loops}, '⟦⟦'), lambda entry: string_split(entry, '⟦')), lambda loop: list_aggr(
list_transform(call['lists'][TRY_CAST(loop[1] AS INTEGER)], lambda item, position: {iteration}), 'string_agg', '')))"""

    def _render_with_clause(self) -> Iterator[_Piece]:
        if not self._ctes:
            return
        yield _ALWAYS, "WITH "
        for cte in sorted(
            self._ctes, key=lambda cte: cte.granularity is not nodes.Granularity.SOURCE
        ):
            name, fact, body = self._ctes[cte]
            guard = frozenset([fact])
            yield from [
                (guard, f"{name} AS {_MATERIALIZATION_HINTS[cte.materialization]}("),
                *body,
                (guard, "),\n"),
            ]
        yield _ALWAYS, "∎\n"

    def _register_cte(self, cte: nodes.Cte, guard: Guard) -> str:
        if cte not in self._ctes:
            number = len(self._cte_references)
            fact = Fact(CTE_STAGE, number, f"c{number}")
            self._cte_references[fact] = {}
            body = list(self._render_nodes(cte.query, frozenset([fact])))
            name = nodes.choose_unique_name(cte.name, (entry[0] for entry in self._ctes.values()))
            self._ctes[cte] = name, fact, body
        name, fact, _ = self._ctes[cte]
        self._cte_references[fact][frozenset(f for f in guard if f.stage != LOOP_STAGE)] = None
        return name

    def _render_text(self, operand: Operand[Any], guard: Guard, quote: str) -> Iterator[_Piece]:
        match self._compiler.simplify(to_expression(operand)):
            case Constant() as constant:
                text = "" if constant.value is None else str(constant.value)
                yield guard, text.replace(quote, quote * 2)
            case LoopVariable(is_index):  # These are the last two values within a loop.
                yield guard, _Slot(-1 if is_index else -2, quote)
            case Operation(operators.CONCAT_TEXT, values):
                for value in values:
                    yield from self._render_text(value, guard, quote)
            case expression:
                sql = f"CAST({self._compiler.compile_value(expression)} AS VARCHAR)"
                yield guard, _Slot(_assign_number(self._values, sql), quote)

    def _render_quoted(
        self, operand: Operand[Any], guard: Guard, quote: str, prefix: str = ""
    ) -> list[_Piece]:
        return [(guard, quote + prefix), *self._render_text(operand, guard, quote), (guard, quote)]

    def _render_nodes(
        self, node: nodes.SqlNode, guard: Guard, before: str = "", after: str = ""
    ) -> Iterator[_Piece]:
        """Render each expression that `node` stands for, between `before` and `after`."""
        match node:
            case None:
                return
            case nodes.When(condition, then, otherwise):
                for value, branch in ((True, then), (False, otherwise)):
                    if branch is None:
                        continue
                    if (
                        narrowed := self._compiler.add_condition(guard, condition, value)
                    ) is not None:
                        yield from self._render_nodes(branch, narrowed, before, after)
            case nodes.ForEach():
                yield from self._render_loop(node, guard, before, after)
            case nodes.Switch(value, choices, build_case) if value is LOOP_ITEM:
                for choice in choices:
                    narrowed = guard | {Fact(LOOP_STAGE, 0, f"={choice}")}
                    yield from self._render_nodes(build_case(choice), narrowed, before, after)
            case nodes.Switch(value, choices, build_case):
                cases = [nodes.When(operators.equals(value, c), build_case(c)) for c in choices]
                yield from self._render_nodes(cases, guard, before, after)
            case list() | tuple():
                for item in node:
                    yield from self._render_nodes(item, guard, before, after)
            case _:
                yield from [(guard, before), *self._render_node(node, guard), (guard, after)]

    def _render_node(self, node: nodes.SqlNode, guard: Guard) -> Iterator[_Piece]:
        match node:
            case str():
                yield guard, copy_with_explicit_defaults(parse_sql(node)).sql("duckdb")
            case Template():
                yield from self._fill_slots(parse_template(node), guard)
            case nodes.ParsedSql():
                yield from self._fill_slots(node, guard)
            case nodes.Identifier(name, prefix, table, is_quoted):
                yield guard, f"{table}." if table else ""
                yield from self._render_quoted(name, guard, '"' if is_quoted else "", prefix)
            case nodes.Parameter(_, text) | nodes.StringLiteral(text):
                yield from self._render_quoted(text, guard, "'")
            case nodes.IntegerLiteral(number):
                yield from self._render_text(number, guard, "")
            case nodes.UserSql(name, is_relation=True):
                yield from self._render_nodes(self._relations[name], guard)
            case nodes.UserSql(name):
                yield from self._render_text(self._arguments[name], guard, "")
                yield guard, "\n"  # Ends a trailing comment.
            case nodes.Deferred(build_node):
                yield from self._render_node(build_node(), guard)
            case nodes.ByType():
                yield from self._render_node(node.to_case(), guard)
            case nodes.CastToType():
                yield from self._render_node(node.to_template(), guard)
            case nodes.Branch(condition, then):
                yield from self._render_nodes(condition, guard, " WHEN ")
                yield from self._render_nodes(then, guard, " THEN ")
            case nodes.Case(branches, otherwise):
                yield guard, "CASE WHEN FALSE THEN NULL"
                yield from self._render_nodes(branches, guard)
                yield from self._render_nodes(otherwise, guard, " ELSE ", " END")
            case nodes.Conjunction(conditions):
                yield guard, "TRUE"
                yield from self._render_nodes(conditions, guard, " AND (", ")")
            case nodes.UnionAll(queries):
                yield from self._render_nodes(queries, guard, after=" UNION ALL ")
                yield guard, "∎"
            case nodes.Cte():
                yield guard, self._register_cte(node, guard)
            case _:
                raise TypeError(f"A macro cannot contain {node!r}.")

    def _render_loop(
        self, loop: nodes.ForEach, guard: Guard, before: str, after: str
    ) -> Iterator[_Piece]:
        items = self._compiler.simplify(loop.items)
        if isinstance(items, Constant) and not items.value:
            return
        # The loop's slot has `guard` already, and without it equal loops share one slot.
        pieces = [
            (inner - guard, content)
            for inner, content in self._render_nodes(loop.body, guard, before, after)
        ]
        if any(isinstance(content, _Slot) and content.is_loop for _, content in pieces):
            raise TypeError("A macro cannot contain a loop within a loop.")
        list_number = _assign_number(self._lists, self._compiler.compile_value(items))
        number = _assign_number(self._loops, f"{list_number}⟦{_encode_pieces(pieces)}")
        yield guard, _Slot(-number, is_loop=True)

    def _render_list_item(
        self, item: exp.Expr, slots: Mapping[str, nodes.SqlNode], guard: Guard
    ) -> Iterator[_Piece]:
        """A slot may stand for several items, and each gets a sort key's direction."""
        sort_order = ""
        if isinstance(item, exp.Ordered):
            item, sort_order = item.this, item.sql("duckdb").removeprefix(item.this.sql("duckdb"))
        is_slot = isinstance(item, exp.Placeholder)
        content = slots[item.name] if is_slot else nodes.ParsedSql(item.copy(), slots)
        return self._render_nodes(content, guard, after=f"{sort_order}, ")

    def _fill_slots(self, sql: nodes.ParsedSql, guard: Guard) -> Iterator[_Piece]:
        if isinstance(sql.tree, exp.Placeholder):
            yield from self._render_nodes(sql.slots[sql.tree.name], guard)
            return
        tree = copy_with_explicit_defaults(sql.tree)
        contents: list[Iterable[_Piece]] = []

        def create_marker(pieces: Iterable[_Piece]) -> exp.Expr:
            contents.append(pieces)
            return exp.Var(this=f"{_SLOT_DELIMITER}{len(contents) - 1}{_SLOT_DELIMITER}")

        while slot := tree.find(exp.Placeholder):
            item = slot.parent if isinstance(slot.parent, exp.Ordered) else slot
            if item.parent and item.arg_key and item.index is not None:
                # A list is rendered as a whole, since its separators depend on its items.
                pieces = [
                    piece
                    for sibling in item.parent.args[item.arg_key]
                    for piece in self._render_list_item(sibling, sql.slots, guard)
                ]
                item.parent.set(item.arg_key, [create_marker([*pieces, (guard, "∎")])])
            else:
                brackets = ("(", ")") if get_precedence(slot.parent) is not None else ("", "")
                slot.replace(
                    create_marker(self._render_nodes(sql.slots[slot.name], guard, *brackets))
                )
        for index, text in enumerate(tree.sql("duckdb", copy=False).split(_SLOT_DELIMITER)):
            yield from contents[int(text)] if index % 2 else [(guard, text)]
