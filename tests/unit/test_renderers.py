"""The two renderers of SQL nodes: for a Python call, and for a macro."""

from itertools import product

import duckdb
import pytest

from sqlmetrics.queries.statements import RenderedQuery
from sqlmetrics.templating import (
    Branch,
    ByType,
    Case,
    Conjunction,
    Context,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    IntegerLiteral,
    Parameter,
    Shared,
    StringLiteral,
    Switch,
    UnionAll,
    When,
)
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.expressions import Argument
from sqlmetrics.templating.macro_expressions import MacroExpression
from sqlmetrics.templating.macro_renderer import MacroRenderer
from sqlmetrics.templating.tree_renderer import TreeRenderer

NAME, NAMES = Argument("name"), Argument("names")
HAS_NAME, HAS_NAMES = op.is_not_null(NAME), op.is_not_null(NAMES)
AWKWARD_TEXT = 'it\'s "q" $x {} -- \n⟪⟫∎⟦,∎'
ARGUMENTS = {
    "name": MacroExpression("CAST(name AS VARCHAR)"),
    "names": Shared(MacroExpression("CAST(names AS VARCHAR[])")),
}


def render_query(node, **arguments):
    renderer = TreeRenderer(Context(arguments))
    body = renderer.render_one(node)
    return RenderedQuery(renderer.ctes, body, renderer.inputs, renderer.parameters)


def run_tree(node, **arguments):
    statement = render_query(node, **arguments).to_statement()
    cursor = duckdb.connect().execute(statement.text, statement.parameters)
    return [column[0] for column in cursor.description], cursor.fetchall()


def run_macro(node, errors=(), name=None, names=None):
    text = MacroRenderer(ARGUMENTS, {}).render_macro(node, errors)
    connection = duckdb.connect().execute(f"CREATE MACRO build_text(name, names) AS {text}")
    ((query,),) = connection.execute("SELECT build_text(?, ?)", [name, names]).fetchall()
    cursor = connection.execute(query)
    return [column[0] for column in cursor.description], cursor.fetchall()


@pytest.fixture(params=[run_tree, run_macro], ids=["tree", "macro"])
def run_node(request):
    return request.param


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (t"2 * {'1 + 2'}", 6),
        (t"9 - {'3 - 1'}", 7),
        (t"8 / {'2 * 2'}", 2),
        (t"-{'1 - 3'}", 2),
        (t"NOT {'TRUE AND FALSE'}", True),
        (t"{'TRUE OR TRUE'} AND FALSE", False),
        (Conjunction(["TRUE OR TRUE", "FALSE"]), False),
        (Conjunction(None), True),
        (Case(None, "5"), 5),
        (t"1 / {'1 - 1'}", None),
        (t"COALESCE({['NULL', None, '4']})", 4),
        (ByType("1.5", None, {"INTEGER": "1", r"DECIMAL.*": "2"}, "3"), 2),
    ],
)
def test_expression_value(run_node, node, expected):
    assert run_node(t"SELECT {node} AS value") == (["value"], [(expected,)])


@pytest.mark.parametrize(("name", "names"), list(product([None, "a"], [None, ("b",)])))
def test_boolean_conditions(run_node, name, names):
    conditions = [
        HAS_NAME & HAS_NAMES,
        HAS_NAME | HAS_NAMES,
        ~(HAS_NAME & ~HAS_NAMES),
        ~(HAS_NAME | HAS_NAMES),
    ]
    _, rows = run_node(
        t"SELECT {[When(condition, '1', '0') for condition in conditions]}", name=name, names=names
    )
    first, second = name is not None, names is not None
    assert rows == [(first and second, first or second, not first or second, not (first or second))]


def test_user_text_is_never_sql(run_node):
    in_loop = ForEach(NAMES, lambda item, _: t"{StringLiteral(item)} AS {Identifier(item, 'by_')}")
    node = t"SELECT {Parameter('name', NAME)} AS {Identifier(NAME)}, {in_loop}"
    assert run_node(node, name=AWKWARD_TEXT, names=(AWKWARD_TEXT,)) == (
        [AWKWARD_TEXT, f"by_{AWKWARD_TEXT}"],
        [(AWKWARD_TEXT, AWKWARD_TEXT)],
    )


def test_an_empty_list_leaves_no_separator_or_clause(run_node):
    keys = ForEach(NAMES, lambda item, _: Identifier(item))
    node = t"SELECT {keys}, SUM(1) OVER (PARTITION BY {keys}) AS total, {keys} ORDER BY {keys}"
    assert run_node(node) == (["total"], [(1,)])


def test_sort_keys_from_slots_keep_their_direction_and_neighbors(run_node):
    node = t"""SELECT a, b FROM (VALUES (1, 1), (1, 2), (2, 1), (NULL, 1)) AS pairs(a, b)
        ORDER BY {None}, {["a"]} DESC, b DESC"""
    assert run_node(node)[1] == [(2, 1), (1, 2), (1, 1), (None, 1)]


def test_a_loop_keeps_the_order_of_its_items(run_node):
    values = {"one": "1", "two": "2", "omitted": None}
    queries = ForEach(
        NAMES,
        lambda item, index: Switch(
            item,
            values,
            lambda name: values[name] and t"SELECT {IntegerLiteral(index)}, {values[name]}",
        ),
    )
    assert run_node(UnionAll(queries), names=("two", "omitted", "one"))[1] == [(1, 2), (3, 1)]


def test_the_first_matching_branch_wins(run_node):
    node = Case(
        ForEach(
            NAMES, lambda item, index: Branch(t"{StringLiteral(item)} = 'b'", IntegerLiteral(index))
        )
    )
    assert run_node(t"SELECT {node}", names=("a", "b", "b"))[1] == [(2,)]


def test_only_reachable_ctes_are_rendered(run_node):
    base, invalid = (
        Cte("base", "", "SELECT 1 AS x"),
        Cte("invalid", "", "SELECT * FROM no_such_table"),
    )
    same_name = Cte("base", "", t"SELECT x + 1 AS x FROM {base}")
    node = t"SELECT x FROM {When(HAS_NAME, invalid, same_name)}"
    assert run_node(node)[1] == [(2,)]
    with pytest.raises(duckdb.CatalogException, match="no_such_table"):
        run_node(node, name="a")


def test_source_ctes_come_first_and_each_cte_lists_its_inputs():
    constant = Cte("constant", "", "SELECT 1 AS y")
    source = Cte("source", "", "SELECT * FROM t", Granularity.SOURCE)
    joined = Cte("joined", "", t"SELECT * FROM {constant} CROSS JOIN {source}", Granularity.ROWS)
    query = render_query(t"SELECT * FROM {joined}")
    assert [(cte.name, set(cte.inputs)) for cte in query.ctes] == [
        ("source", set()),
        ("constant", set()),
        ("joined", {"constant", "source"}),
    ]
    assert query.inputs == ("joined",)


def test_a_macro_raises_its_first_applicable_error():
    errors = [
        (HAS_NAMES, "Unused."),
        (HAS_NAME, op.format_text("Bad name {}.", NAME)),
        (HAS_NAME, "Later."),
    ]
    assert run_macro("SELECT 1", errors)[1] == [(1,)]
    with pytest.raises(duckdb.InvalidInputException) as raised:
        run_macro("SELECT 1", errors, name=AWKWARD_TEXT)
    assert f"Bad name {AWKWARD_TEXT}." in str(raised.value)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (StringLiteral(op.apply_in_python(str.upper, NAME)), "Python-only expression"),
        (
            ForEach(NAMES, lambda *_: ForEach(NAMES, lambda item, _: Identifier(item))),
            "loop within a loop",
        ),
        (ForEach(NAMES, lambda item, _: When(op.equals(item, "a"), "1")), "loop variable"),
    ],
)
def test_unsupported_nodes_fail_when_the_macro_is_built(node, message):
    with pytest.raises(TypeError, match=message):
        MacroRenderer(ARGUMENTS, {}).render_macro(t"SELECT {node}", ())
