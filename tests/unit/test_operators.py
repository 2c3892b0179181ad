"""Each operator of an option expression has the same result in Python and in SQL."""

from itertools import product

import duckdb
import pytest

from sqlmetrics.templating import Context, expressions
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.expressions import Argument, Constant, Operator
from sqlmetrics.templating.macro_expressions import ExpressionCompiler, MacroExpression

# The operands of each kind, as a DuckDB type and values.
FLAGS = ("BOOLEAN", [True, False])
NUMBERS = ("DOUBLE", [None, 0.0, -1.0, 0.5, 3.0, 1e15])
INTEGERS = ("INTEGER", [0, 2])
INDEXES = ("INTEGER", [None, 1, 2, 9])
TEXTS = ("VARCHAR", [None, "a", "B", "it's", "{}", "7"])
LISTS = ("VARCHAR[]", [None, ("a",), ("b", "a", "B"), ("it's", "{}")])
FILLED_LISTS = ("VARCHAR[]", LISTS[1][1:])
NUMBER_LISTS = ("VARCHAR[]", [None, ("0.5", "-1.0", "10.0", "0.5", "2.0")])
CASES = [
    (expressions.AND, FLAGS, FLAGS),
    (expressions.OR, FLAGS, FLAGS),
    (expressions.NOT, FLAGS),
    (op.SELECT, FLAGS, TEXTS, Constant("z")),
    (op.COALESCE, LISTS, LISTS),
    (op.CONCAT_TEXT, Constant("<"), TEXTS, INDEXES),
    (op.MAKE_LIST, TEXTS, TEXTS),
    (op.OVERLAPS, LISTS, FILLED_LISTS),
    (op.is_not_null, TEXTS),
    (op.is_text, TEXTS),
    (op.is_text, NUMBERS),
    (op.equals, TEXTS, TEXTS),
    (op.exceeds, NUMBERS, NUMBERS),
    (op.is_fractional, NUMBERS),
    (op.matches, TEXTS, Constant(r"(?i)^b|\d$")),
    (op.add, INTEGERS, INTEGERS),
    (op.to_number, NUMBERS),
    (op.to_number, TEXTS),
    (op.format_number, NUMBERS),
    (op.count_items, LISTS),
    (op.get_item, LISTS, INDEXES),
    (op.remove_item, LISTS, INDEXES),
    (op.exclude_name, LISTS, TEXTS),
    (op.to_list, TEXTS),
    (op.concat_lists, LISTS, LISTS),
    (op.join_items, LISTS, Constant(" or ")),
    (op.format_items, LISTS, Constant("{}_low")),
    (op.extract_matches, LISTS, Constant("^[ab]")),
    (op.extract_extension, ("VARCHAR", [None, "t", "s.t", "a.b/c", "A.CSV.GZ", "*.parquet"])),
    (op.sort_numbers, NUMBER_LISTS),
    (op.contains, LISTS, TEXTS),
    (op.find_index, LISTS, TEXTS),
    (op.find_duplicate, LISTS),
    (op.find_unknown, LISTS, FILLED_LISTS),
    (op.format_suggestion, ("VARCHAR", ["rsme", "recal", "xyz"]), Constant(("rmse", "recall"))),
    (op.format_suggestion, ("VARCHAR", ["tpr", "tnr", "fprs"]), Constant(("fpr", "fnr", "recall"))),
]
NAMES = {
    value: name
    for module in (expressions, op)
    for name, value in vars(module).items()
    if isinstance(value, Operator)
}


def test_every_operator_has_a_case():
    assert {case[0] for case in CASES} == NAMES.keys()


@pytest.mark.parametrize("case", CASES, ids=lambda case: NAMES[case[0]])
def test_python_and_sql_results_are_equal(case):
    operator, *operands = case
    variables = {
        f"x{index}": operand for index, operand in enumerate(operands) if isinstance(operand, tuple)
    }
    expression = operator(
        *(
            Argument(f"x{index}") if isinstance(operand, tuple) else operand
            for index, operand in enumerate(operands)
        )
    )
    sql = ExpressionCompiler({name: MacroExpression(name) for name in variables}).compile_value(
        expression
    )
    columns = ", ".join(
        f"CAST(? AS {type_name}) AS {name}" for name, (type_name, _) in variables.items()
    )
    with duckdb.connect() as connection:
        for values in product(*(values for _, values in variables.values())):
            ((in_sql,),) = connection.execute(
                f"SELECT {sql} FROM (SELECT {columns})", values
            ).fetchall()
            in_python = expression.evaluate(Context(dict(zip(variables, values, strict=True))))
            assert in_python == (tuple(in_sql) if isinstance(in_sql, list) else in_sql), values


def test_an_expression_has_no_truth_value():
    with pytest.raises(TypeError, match="has no value yet"):
        bool(op.is_not_null(Argument("weight")))
