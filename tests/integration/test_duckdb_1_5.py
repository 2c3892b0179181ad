"""Macros, stored history and history views in the DuckDB 1.5 shell.

Every test that uses the `run_query` fixture also has a variant for that shell.
"""

import re

import duckdb
import pandas as pd
import pytest

import sqlmetrics as sm
from sqlmetrics.macros.script import list_macros
from tests.support.files import export_query, write_file
from tests.support.interfaces import fetch_arrow, format_macro_call
from tests.support.jobs import (
    CHURN_EVALUATION,
    PREDICTIONS_QUERY,
    SPEND_EVALUATION,
    assert_same_rows,
)
from tests.support.shell_1_5 import PROJECT_ROOT, fetch_on_1_5, run_shell_1_5

pytestmark = pytest.mark.duckdb_1_5
MACRO_QUERY = "SELECT f1, (SELECT f1_score(actual, predicted) FROM t) AS f1_score FROM classification_metrics('t');"
CREATE_TABLE = "CREATE TABLE t AS FROM (VALUES (1, 1), (1, 0), (0, 1)) AS rows(actual, predicted);"


def test_shell_version_is_1_5():
    assert re.fullmatch(r"v\nv1\.5\.\d+\n", run_shell_1_5(":memory:", "SELECT version() AS v;"))


@pytest.mark.parametrize("method", ["macros.sql", "macros_temporary.sql", "sm.install"])
def test_macros_install_in_database_created_by_1_5(tmp_path, method):
    path, load_script = tmp_path / "warehouse.duckdb", f".read sql/{method}\n"
    run_shell_1_5(path, CREATE_TABLE + "\n" + load_script * (method == "macros.sql"))
    if method == "sm.install":
        sm.install(path)
    script = load_script * (method == "macros_temporary.sql") + MACRO_QUERY
    assert run_shell_1_5(path, script, "-readonly").endswith("f1,f1_score\n0.5,0.5\n")


@pytest.mark.parametrize("macro", list_macros(), ids=lambda macro: macro.name)
def test_macro_example_returns_same_rows_as_duckdb_2_0(demo_database_path, macro):
    query = f"FROM ({macro.example}) ORDER BY ALL"
    with duckdb.connect(demo_database_path, read_only=True) as connection:
        expected = fetch_arrow(connection, query).to_pandas()
    assert_same_rows(fetch_on_1_5(demo_database_path, query).to_pandas(), expected)


def test_analyst_example_runs(demo_database_path):
    script = (PROJECT_ROOT / "examples/analyst.sql").read_text()
    assert re.search(
        r"^west,[\d.]+,[\d.]+$", run_shell_1_5(demo_database_path, script, "-readonly"), re.M
    )


@pytest.mark.parametrize("store_name", ["warehouse.duckdb", "history.duckdb"])
def test_history_views_and_log_are_readable(job, store_name):
    job.db.unlink()
    run_shell_1_5(job.db, f"CREATE TABLE predictions AS {PREDICTIONS_QUERY};")
    evaluations = {
        "churn": CHURN_EVALUATION | {"checks": ["n > 0"]},
        "scores": CHURN_EVALUATION | {"score": "score", "weight": "w", "ci": 0.95, "grain": "week"},
        "classes": CHURN_EVALUATION | {"average": "macro", "ci": 0.9},
        "spend": SPEND_EVALUATION | {"ci": 0.95, "grain": "month"},
    }
    job.write_config(f'store = "{store_name}"', **evaluations).run_evaluations(as_of="2024-01-21")
    store = job.directory / store_name
    for name in evaluations:
        view = fetch_on_1_5(store, f"FROM sqlmetrics.{name}").to_pandas()
        assert_same_rows(view, job.query_history(name).arrow().to_pandas())
    log = fetch_on_1_5(store, "SELECT outcome, definition->>'check' AS check FROM sqlmetrics.log")
    expected = pd.DataFrame({"outcome": ["done", "passed", *["done"] * 3]})
    assert_same_rows(log.to_pandas()[["outcome"]], expected)
    assert log["check"].drop_null().to_pylist() == ["n > 0"]


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("is_glob", [False, True])
def test_macro_reads_files_as_python_does(macro_database_path, tmp_path, extension, is_glob):
    for region in ("north", "south"):
        path = export_query(PREDICTIONS_QUERY, f"{tmp_path}/area={region}/rows.{extension}")
    source = f"{tmp_path}/*/*.{extension}" if is_glob else path
    arguments = {"by": ["area"], "date": "scored_at", "grain": "week", "score": "score"}
    actual = fetch_on_1_5(
        macro_database_path, format_macro_call("classification", source, arguments)
    )
    assert_same_rows(actual.to_pandas(), sm.classification(source, **arguments).arrow().to_pandas())


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    ("last_line", "message"), [("1.1,1.10", "has '1.10'"), ("Total,1", "totals")]
)
def test_macro_rejects_csv_that_it_would_read_differently(macro_database_path, last_line, message):
    path = write_file(f"actual,predicted\n1.1,1.1\n{last_line}\n")
    with pytest.raises(sm.Error, match=message):
        fetch_on_1_5(macro_database_path, f"FROM confusion_matrix('{path}')")
