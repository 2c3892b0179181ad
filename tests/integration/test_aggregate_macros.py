"""An aggregate macro gives the Python API's value for a group's rows, or an error where Python does."""

import math
import random

import duckdb
import pytest

import sqlmetrics as sm
from sqlmetrics.errors import DataError
from tests.support.interfaces import create_table, format_literal
from tests.support.shell_1_5 import fetch_on_1_5

BINARY = {"precision_score": "precision", "recall_score": "recall", "f1_score": "f1", "matthews_corrcoef": "mcc"}  # fmt: skip
SCORES = {"roc_auc_score": "roc_auc", "log_loss": "log_loss", "brier_score_loss": "brier"}
REGRESSION = {"mean_absolute_error": "mae", "mean_squared_error": "mse", "root_mean_squared_error": "rmse", "r2_score": "r2"}  # fmt: skip
OUTCOMES = ("tp", "fp", "fn", "tn")

# Each is a SQL type, with the values that a column draws from.
NUMERIC_LABELS = [
    ("INTEGER", ["0", "1"]),
    ("BOOLEAN", ["true", "false"]),
    ("DOUBLE", ["0", "-0.0", "1", "nan"]),
    ("DECIMAL(3, 1)", ["0", "1"]),
    ("TINYINT", ["1"]),
    ("BIGINT", ["0", "1", "2"]),
    ("INTEGER", ["7", "300"]),
    ("FLOAT", ["0.6", "1"]),
    ("DOUBLE", ["1", "inf"]),
]
TEXT_LABELS = [
    ("VARCHAR", ["yes", "no"]),
    ("VARCHAR", ["Yes", "no"]),
    ("ENUM('no', 'yes')", ["yes", "no"]),
    ("VARCHAR", ["no"]),
    ("VARCHAR", ["cat", "Cat", "dog"]),
    ("VARCHAR", ["1", "0"]),
]
PROBABILITIES = [("DOUBLE", ["0", "0.25", "0.5", "1", "nan"]), ("FLOAT", ["0.1", "0.7"])]
NUMBERS = [
    *PROBABILITIES,
    ("BIGINT", ["-3", "0", "4000000000"]),
    ("DECIMAL(18, 3)", ["1700000000.001", "1700000000.005", "1700000000.25"]),
    ("DOUBLE", ["0.1"]),
    ("DOUBLE", ["2", "1e89"]),
]
INVALID_NUMBERS = [("DOUBLE", ["1", "1", "1", "-1e91"]), ("DOUBLE", ["1", "1", "inf"])]


def draw_label_columns(generator):
    kinds = generator.choice([NUMERIC_LABELS, TEXT_LABELS, NUMERIC_LABELS + TEXT_LABELS])
    actual = generator.choice(kinds)
    return actual, generator.choice([actual, generator.choice(kinds)])


def create_random_table(connection, generator, actual, predicted):
    row_count = generator.choice([1, 3, 25, 25])
    columns = {
        f"{name}::VARCHAR::{sql_type}": generator.choices([None, *values * 3], k=row_count)
        for name, (sql_type, values) in {"actual": actual, "predicted": predicted}.items()
    }
    create_table(connection, "t", columns)


def draw_case(macro, generator):
    """Return the two columns, `positive`, and the Python function with its arguments."""
    actual, predicted = draw_label_columns(generator)
    positive = generator.choice([None, None, None, *actual[1][:2], *actual[1][:2], "0.6", "300"])
    if macro in REGRESSION:
        columns = generator.choices(NUMBERS * 2 + INVALID_NUMBERS, k=2)
        return columns, None, sm.regression, {"metrics": REGRESSION[macro]}
    if macro in SCORES:
        scores = generator.choice(PROBABILITIES * 4 + [NUMBERS[2], INVALID_NUMBERS[1]])
        arguments = {"score": "predicted", "metrics": SCORES[macro]}
        return (actual, scores), positive, sm.classification, arguments
    if macro in ("accuracy_score", "baseline_accuracy"):
        arguments = {"average": "micro", "metrics": "accuracy"}
        if macro == "baseline_accuracy":
            arguments["predicted"] = "actual"
        return (actual, predicted), None, sm.classification, arguments
    return (actual, predicted), positive, sm.classification, {"metrics": BINARY.get(macro, "f1")}


def assert_matches_python(connection, macro, seeds):
    value_count = 0
    for seed in seeds:
        generator = random.Random(f"{macro} {seed}")
        columns, positive, run_python, arguments = draw_case(macro, generator)
        create_random_table(connection, generator, *columns)
        operands = ["actual", *["predicted"] * (macro != "baseline_accuracy")]
        if positive is not None:
            operands.append(format_literal(positive))
            arguments["positive"] = positive
        query = f"SELECT {macro}({', '.join(operands)}) FROM t"
        try:
            (row,) = run_python("t", db=connection, **arguments).rows()
        except DataError:
            with pytest.raises(duckdb.InvalidInputException):
                connection.execute(query).fetchall()
            continue
        if macro == "confusion_counts":
            expected = {name: row[name] for name in OUTCOMES}
        else:
            expected = row.get(macro, row[arguments["metrics"]])
        try:
            ((value,),) = connection.execute(query).fetchall()
        except duckdb.InvalidInputException as error:
            if macro in SCORES and "not a value of the numeric type" in str(error):
                continue
            raise
        if isinstance(expected, float):
            expected = pytest.approx(expected, rel=1e-9, abs=1e-12)
        assert value == expected, (seed, query, columns)
        value_count += 1
    assert value_count


MACROS = ["accuracy_score", "baseline_accuracy", "confusion_counts", *BINARY, *SCORES, *REGRESSION]


@pytest.mark.parametrize("macro", ["accuracy_score", "confusion_counts", "log_loss", "r2_score"])
def test_macro_matches_python_on_a_few_random_tables(connection, macro):
    assert_matches_python(connection, macro, range(5))


@pytest.mark.slow
@pytest.mark.parametrize("macro", MACROS)
def test_macro_matches_python_on_many_random_tables(connection, macro):
    assert_matches_python(connection, macro, range(5, 45))


@pytest.fixture(params=["2.0", pytest.param("1.5", marks=pytest.mark.duckdb_1_5)])
def evaluate_macro(request, connection, macro_database_path):
    """A function that returns the value of an aggregate over a query with the columns a and p."""

    def fetch_value(expression, rows):
        query = f"SELECT {expression} AS value FROM ({rows}) AS rows(a, p)"
        if request.param == "1.5":
            return fetch_on_1_5(macro_database_path, query)["value"][0].as_py()
        return connection.execute(query).fetchall()[0][0]

    return fetch_value


RARE_VARIANT = "SELECT 'c' || i % 400, if(i = 0, 'C0', 'c' || i % 400) FROM range(4000) t(i)"


@pytest.mark.parametrize(
    ("expression", "rows", "message"),
    [
        ("accuracy_score(a, p)", RARE_VARIANT, "spelled in more than one way"),
        ("accuracy_score(a, p)", "SELECT i % 2, 2 + i % 2 FROM range(20) t(i)", "none in common"),
        ("accuracy_score(a, p)", "SELECT i, i FROM range(10001) t(i)", "more than 10,000 classes"),
        ("baseline_accuracy(a)", "SELECT i, i FROM range(10001) t(i)", "more than 10,000 classes"),
        ("baseline_accuracy(a, p)", "SELECT 'inf'::DOUBLE, 1", "label is infinite"),
        ("accuracy_score(a, p)", "SELECT ['a', 'b'], ['b', 'a']", "must be one value"),
        ("baseline_accuracy(a)", "SELECT [1], 1", "must be one value"),
        ("f1_score(a, p)", "SELECT 1, {'x': 1}", "must be one value"),
        ("f1_score(a, p, '[1]')", "SELECT [1], [1]", "must be one value"),
        ("log_loss(a, p, '[1]')", "SELECT [1], 0.5", "must be one value"),
        ("log_loss(a, p, 0.6)", "SELECT 1, 0.5", "`positive` is not a value"),
        ("mean_squared_error(a, p)", "SELECT 1e91, 1e91", "beyond 1e90"),
        ("r2_score(a, p)", "VALUES (1, 1), (2, 2), ('inf'::DOUBLE, NULL)", "infinite"),
    ],
)
def test_invalid_input_is_rejected(evaluate_macro, expression, rows, message):
    with pytest.raises((duckdb.Error, sm.Error), match=message):
        evaluate_macro(expression, rows)


@pytest.mark.parametrize(
    ("expression", "rows", "expected"),
    [
        ("accuracy_score(a, p)", "SELECT i, i FROM range(10000) t(i)", 1),
        ("accuracy_score(a, p)", "SELECT i % 2, 1 - i % 2 FROM range(20) t(i)", 0),
        ("accuracy_score(a, p)", "SELECT i % 2, 2 + i % 2 FROM range(19) t(i)", 0),
        ("confusion_counts(a, p, 0.6).tn", "SELECT 1, 1", 1),
        ("confusion_counts(a, p, 300).tn", "SELECT 1::TINYINT, 1::TINYINT", 1),
        ("r2_score(a, p)", "SELECT 1e15 + 0.125, i FROM range(1000) t(i)", None),
    ],
)
def test_value_at_the_edge_of_a_rule(evaluate_macro, expression, rows, expected):
    assert evaluate_macro(expression, rows) == expected


@pytest.mark.parametrize("offset", [0, 1.7e9, 2**31 - 30, -1e12])
def test_r2_is_accurate_for_a_trend_with_a_large_offset(evaluate_macro, offset):
    rows = f"SELECT {offset}::DOUBLE + i * 3e-4 AS a, a + 9 * sin(i) FROM range(200000) t(i)"
    # Subtracting the offset is exact, and leaves a well-conditioned variance.
    reference = f"1 - avg((p - a) * (p - a)) / var_pop(a - {offset}::DOUBLE)"
    expected = evaluate_macro(reference, rows)
    assert math.isclose(evaluate_macro("r2_score(a, p)", rows), expected, rel_tol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        "mean_absolute_error(a, p)",
        "mean_squared_error(a, p)",
        "root_mean_squared_error(a, p)",
        "baseline_accuracy(a)",
        "f1_score(a, p, positive := 1)",
        "confusion_counts(a, p, 1)",
    ],
)
def test_window_equals_aggregate_over_the_frame(connection, call):
    rows = "SELECT i, nullif(hash(i) % 3, 2) AS a, hash(i, 1) % 2 AS p FROM range(40) t(i)"
    create_table(connection, "t", rows)
    windowed = f"SELECT {call} OVER (ORDER BY i ROWS 9 PRECEDING) FROM t ORDER BY i"
    grouped = f"""SELECT {call} FROM t JOIN range(40) frames(last) ON i BETWEEN last - 9 AND last
        GROUP BY last ORDER BY last"""
    assert connection.execute(windowed).fetchall() == connection.execute(grouped).fetchall()
