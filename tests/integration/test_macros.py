"""Macro installation, and behaviour that is specific to the SQL interface."""

import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier

import sqlmetrics as sm
from tests.support import oracle
from tests.support.interfaces import create_table, fetch_arrow, run_cli
from tests.support.tables import (
    FRACTIONAL_TYPES,
    INTEGER_TYPES,
    add_column_types,
    allow_nulls,
    draw_table,
    expand_counts,
    predict_constant,
    select_group_rows,
)

PROJECT_ROOT = Path(__file__).parents[2]
ROWS_QUERY = "SELECT * FROM (VALUES (1, 1), (1, 0), (0, 0), (0, 0)) AS rows(actual, predicted)"
TABLE_AND_AGGREGATE_MACRO_QUERY = """SELECT accuracy, (SELECT {0}accuracy_score(actual, predicted) FROM t)
    FROM {0}classification_metrics('t')"""


def list_macro_names(connection):
    query = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE NOT internal ORDER BY ALL"
    return [name for (name,) in connection.sql(query).fetchall()]


def run_shell(*arguments):
    command = [Path(sys.executable).with_name("duckdb"), "-csv", "-noheader", *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=PROJECT_ROOT, stdin=subprocess.DEVNULL
    )


def test_install_upgrades_macros_and_uninstall_preserves_user_macros(tmp_path):
    path = tmp_path / "w.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("""CREATE MACRO user_macro(x) AS x; CREATE MACRO retired(x) AS x; CREATE MACRO f1_score(x) AS 7;
            COMMENT ON MACRO retired IS 'sqlmetrics: old'; COMMENT ON MACRO f1_score IS 'sqlmetrics: old'""")
    assert run_cli("install", "--db", path).exit_code == 0
    installed_names = sm.install(path)
    with duckdb.connect(path, read_only=True) as connection:
        assert list_macro_names(connection) == sorted([*installed_names, "user_macro"])
        assert connection.sql("SELECT f1_score(1, 1)").fetchall() == [(1,)]
    assert f"Removed {len(installed_names)} macros" in run_cli("uninstall", "--db", path).stderr
    with duckdb.connect(path) as connection:
        assert list_macro_names(connection) == ["user_macro"]


@pytest.mark.parametrize("temporary", [False, True])
def test_conflicting_user_macro_is_preserved(temporary):
    connection = duckdb.connect()
    connection.execute("CREATE MACRO R2_Score(x) AS 7")
    with pytest.raises(sm.Error, match="Nothing was installed.*R2_Score"):
        sm.install(connection, temporary=temporary)
    assert sm.uninstall(connection, temporary=temporary) == []
    assert list_macro_names(connection) == ["R2_Score"]


def test_install_uses_caller_transaction():
    connection = duckdb.connect()
    connection.begin()
    sm.install(connection)
    assert "f1_score" in list_macro_names(connection)
    connection.rollback()
    assert list_macro_names(connection) == []


def test_temporary_macros_install_on_read_only_connection(tmp_path):
    with duckdb.connect(tmp_path / "w.duckdb") as connection:
        create_table(connection, "t", ROWS_QUERY)
    with duckdb.connect(tmp_path / "w.duckdb", read_only=True) as connection:
        with pytest.raises(sm.Error, match="read-only.*temporary"):
            sm.install(connection)
        sm.install(connection, temporary=True)
        installed_names = sm.install(connection, temporary=True)
        assert connection.sql(TABLE_AND_AGGREGATE_MACRO_QUERY.format("")).fetchall() == [
            (0.75, 0.75)
        ]
        assert sm.uninstall(connection, temporary=True) == installed_names


def test_macros_run_from_attached_database(macro_database_path):
    connection = duckdb.connect()
    connection.execute(f"ATTACH '{macro_database_path}' AS tools (READ_ONLY)")
    create_table(connection, "t", ROWS_QUERY)
    assert connection.sql(TABLE_AND_AGGREGATE_MACRO_QUERY.format("tools.")).fetchall() == [
        (0.75, 0.75)
    ]


def test_sql_scripts_install_macros_without_python(tmp_path):
    path, query = tmp_path / "w.duckdb", TABLE_AND_AGGREGATE_MACRO_QUERY.format("")
    run_shell(path, f"CREATE TABLE t AS {ROWS_QUERY}")
    assert run_shell("-readonly", path, ".read sql/macros_temporary.sql", query).stdout.endswith(
        "0.75,0.75\n"
    )
    assert run_shell(path, ".read sql/macros.sql", ".read sql/macros.sql").stderr == ""
    assert run_shell("-readonly", path, query).stdout == "0.75,0.75\n"


def test_sql_script_preserves_conflicting_user_macro(tmp_path):
    path = tmp_path / "w.duckdb"
    run_shell(path, "CREATE MACRO f1_score(x) AS 7")
    assert (
        "user-defined macros have conflicting names: f1_score"
        in run_shell(path, ".read sql/macros.sql").stderr
    )
    count_query = "SELECT f1_score(0), count(*) FROM duckdb_functions() WHERE NOT internal"
    assert run_shell(path, count_query).stdout == "7,1\n"


def test_help_lists_every_macro_with_runnable_example(connection):
    table = {
        "model": ["v1", "v2"],
        "customer_id": [1, 1],
        "churned": [1, 1],
        "flagged": [1, 0],
        "score": [0.7, 0.2],
        "spend": [1, 1],
        "forecast": [2, 3],
        "region": ["east", "west"],
        "plan": ["basic", "plus"],
        "scored_at::DATE": ["2024-02-01", "2024-03-01"],
    }
    create_table(connection, "predictions", table)
    examples = dict(connection.sql("SELECT macro, example FROM sqlmetrics_help()").fetchall())
    assert sorted([*examples, "sqlmetrics_help"]) == list_macro_names(connection)
    comments = dict(
        connection.sql(
            "SELECT function_name, comment FROM duckdb_functions() WHERE NOT internal"
        ).fetchall()
    )
    for name, example in examples.items():
        assert connection.sql(example).fetchall()
        assert example in comments[name]


def test_macro_source_can_be_cte_view_glob_or_file(connection, tmp_path):
    for extension in ("parquet", "csv"):
        connection.execute(f"COPY ({ROWS_QUERY}) TO '{tmp_path}/rows.{extension}'")
    connection.execute(f"CREATE OR REPLACE TEMP VIEW recent AS {ROWS_QUERY}")
    for source in ("confusion_counts", "recent", tmp_path / "*.parquet", tmp_path / "rows.csv"):
        query = f"WITH confusion_counts AS ({ROWS_QUERY}) SELECT accuracy FROM classification_metrics('{source}', by := [])"
        assert connection.sql(query).fetchall() == [(0.75,)]


def test_csv_type_inference_uses_all_rows(connection, tmp_path):
    (tmp_path / "late.csv").write_text("actual,predicted\n" + "1,1\n" * 30_000 + "1,0.6\n")
    rows = connection.sql(f"SELECT mae FROM regression_metrics('{tmp_path}/late.csv')").fetchall()
    assert rows == [(pytest.approx(0.4 / 30_001),)]


@pytest.mark.parametrize(
    "outer_query", ["SELECT count(*) FROM {}", "SELECT n FROM {} WHERE n > 0 LIMIT 1"]
)
def test_outer_query_does_not_optimize_away_validation(connection, outer_query):
    create_table(connection, "t", {"actual": [1, 2, 3], "predicted": [1, 2, 3]})
    with pytest.raises(duckdb.Error, match="more than two labels"):
        connection.execute(outer_query.format("classification_metrics('t')")).fetchall()


def iter_rollup_rows(connection, table, expressions):
    """Evaluate `expressions` per group and in total.

    Yield (result row, valid input rows, actual values, predicted values).
    """
    columns = ", ".join(f"{expression} AS {name}" for name, expression in expressions.items())
    query = f"SELECT g, grouping(g) AS rollup_level, {columns} FROM t GROUP BY ROLLUP (g)"
    for row in fetch_arrow(connection, query).to_pylist():
        valid_rows, _ = select_group_rows(row, expand_counts(table, {}), ["actual", "predicted"])
        yield (
            row,
            valid_rows,
            valid_rows.actual.to_numpy(float),
            valid_rows.predicted.to_numpy(float),
        )


BINARY_MACROS = {
    "precision": "precision_score",
    "recall": "recall_score",
    "f1": "f1_score",
    "mcc": "matthews_corrcoef",
}
LABELS = allow_nulls(st.integers(0, 1))


@pytest.mark.parametrize(
    ("actual", "predicted", "positive"),
    [
        ("actual", "predicted", ""),
        ("coalesce(actual::DOUBLE, 'nan')", "predicted::BOOLEAN", ""),
        ("['No', 'Yes'][actual + 1]", "['No', 'Yes'][predicted + 1]", ""),
        (
            "['ok', 'fraud'][actual + 1]::ENUM('ok', 'fraud')",
            "['ok', 'fraud'][predicted + 1]",
            ", positive := 'fraud'",
        ),
        ("(0.3 - actual / 5)::FLOAT", "(0.3 - predicted / 5)::DECIMAL(3, 2)", ", 0.1"),
        ("actual = 0", "1 - predicted", ", positive := false"),
    ],
)
@pytest.mark.slow
@given(table=draw_table(actual=LABELS, predicted=LABELS))
def test_binary_aggregate_macros_match_sklearn(connection, actual, predicted, positive, table):
    create_table(connection, "t", add_column_types(table, actual="INTEGER", predicted="INTEGER"))
    expressions = {
        name: f"{macro}({actual}, {predicted}{positive})" for name, macro in BINARY_MACROS.items()
    }
    expressions["accuracy"] = f"accuracy_score({actual}, {predicted})"
    count_expressions = {"counts": f"confusion_counts({actual}, {predicted}{positive})"}
    for row, _, y, p in iter_rollup_rows(connection, table, expressions | count_expressions):
        expected = oracle.compute_expected(
            oracle.LABEL_METRICS, expressions, y, {"": p}, np.ones(len(y)), average="binary"
        )
        oracle.assert_metric_values(row, expected)
        assert row["counts"] == {
            "tp": sum(y * p),
            "fp": sum(p > y),
            "fn": sum(p < y),
            "tn": sum(y + p == 0),
        }


@given(
    table=draw_table(**dict.fromkeys(["actual", "predicted"], allow_nulls(st.integers(0, 5)))),
    sql_types=st.tuples(*[st.sampled_from(INTEGER_TYPES + FRACTIONAL_TYPES)] * 2),
)
def test_multiclass_and_regression_aggregate_macros_match_sklearn(connection, table, sql_types):
    create_table(
        connection, "t", add_column_types(table, actual=sql_types[0], predicted=sql_types[1])
    )
    regression_macros = {
        "mae": "mean_absolute_error",
        "mse": "mean_squared_error",
        "rmse": "root_mean_squared_error",
        "r2": "r2_score",
    }
    macros = regression_macros | {
        "accuracy": "accuracy_score",
        "baseline_accuracy": "baseline_accuracy",
    }
    expressions = {name: f"{macro}(actual, predicted)" for name, macro in macros.items()}
    for row, valid_rows, y, p in iter_rollup_rows(connection, table, expressions):
        w, baseline = np.ones(len(y)), predict_constant(DummyClassifier(), valid_rows, len(y))
        expected = oracle.compute_expected(
            oracle.LABEL_METRICS, ["accuracy"], y, {"": p, "baseline_": baseline}, w
        )
        oracle.assert_metric_values(
            row,
            expected
            | oracle.compute_expected(oracle.REGRESSION_METRICS, regression_macros, y, {"": p}, w),
        )


def test_aggregate_macros_run_in_having_clause_and_skip_nan(connection):
    # The column names equal lambda parameters inside the macros, which must not capture them.
    table = {
        "statistics": ["a", "a", "a", "b"],
        "counts": [1, 3, float("nan"), 1],
        "label": [1, 4, 1, 9],
    }
    create_table(connection, "t", table)
    query = """SELECT statistics, mean_absolute_error(counts, label), r2_score(counts, label), baseline_accuracy(label)
        FROM t GROUP BY ALL HAVING accuracy_score(counts, label) >= 0.5"""
    assert connection.sql(query).fetchall() == [("a", 0.5, 0.5, 2 / 3)]


@pytest.mark.parametrize(
    ("expression", "actual", "predicted", "message"),
    [
        (
            "f1_score(a, p)",
            ["fraud", "ok"],
            ["ok", "ok"],
            "positive label is ambiguous.*'fraud', 'ok'",
        ),
        ("f1_score(a, p)", [1, 0, 2], [1, 0, 1], "neither 0 nor 1"),
        ("recall_score(a, p)", [1, 0], [0.9, 0.2], "neither 0 nor 1"),
        ("f1_score(a, p)", ["yes", "no"], ["yes", "maybe"], "more than two"),
        ("f1_score(a, p)", ["yes", "no"], [1, 0], "cannot be compared"),
        (
            "confusion_counts(a, p, 'fruad')",
            ["fraud", "ok"],
            ["ok", "ok"],
            "more than two.*'fruad'",
        ),
        ("accuracy_score(a, p)", ["Cat"], ["cat"], "spelled"),
        ("accuracy_score(a, p)", ["1"], [1], "cannot be compared"),
        ("accuracy_score(a, p)", [1, 0], [0.9, 0.2], "fractions"),
        ("roc_auc_score(a, p)", ["fraud", "ok"], [1, 0], "positive label is ambiguous"),
        ("roc_auc_score(a, p)", [0, 1, 2], [1, 0, 1], "neither 0 nor 1"),
        ("log_loss(a, p)", [1, 0], [2.5, 0], "needs probabilities"),
        ("mean_absolute_error(a, p)", [1.0], [float("inf")], "infinite"),
        ("mean_absolute_error(a, p)", ["1"], [1], "is not numeric"),
        ("r2_score(a, p)", [1e12 + 0.1, 1e12 + 0.2], [1e12, 1e12], "regression_metrics"),
    ],
)
def test_aggregate_macro_rejects_invalid_input(connection, expression, actual, predicted, message):
    create_table(connection, "t", {"a": actual, "p": predicted})
    with pytest.raises(duckdb.Error, match=message):
        connection.execute(f"SELECT {expression} FROM t").fetchall()


def test_csv_glob_matches_columns_by_name_and_reads_hash_lines_as_data(connection, tmp_path):
    (tmp_path / "a.csv").write_text("g,actual,predicted\n" + "x,1,3\n" * 9 + "#1,1,3\n")
    (tmp_path / "b.csv").write_text("predicted,actual,g\n3,1,y\n")
    for pattern, row_count in (("a.csv", 10), ("*.csv", 11)):
        query = f"SELECT n, bias FROM regression_metrics('{tmp_path}/{pattern}', metrics := 'bias')"
        assert connection.sql(query).fetchall() == [(row_count, 2)]


def test_tsv_with_literal_quotes_is_read_by_python_only(connection, tmp_path):
    (path := tmp_path / "a.tsv").write_text(
        'g\tactual\tpredicted\n"Best" shop\t1\t3\nother\t1\t3\n'
    )
    assert [row["g"] for row in sm.regression(path, by="g").rows()] == ['"Best" shop', "other"]
    with pytest.raises(duckdb.InvalidInputException, match="Quote"):
        connection.sql(f"FROM regression_metrics('{path}', by := 'g')").fetchall()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("by := 3", "`by` must be a column name or a list of them, got '3'."),
        ("ci := true", "`ci` must be a finite number, got 'true'."),
        ("positive := 'a' || chr(0)", "An option contains a NUL character."),
    ],
)
def test_an_argument_of_the_wrong_type_is_rejected(connection, argument, message):
    with pytest.raises(duckdb.InvalidInputException, match=message):
        connection.execute(f"FROM classification_metrics('t', {argument})")
