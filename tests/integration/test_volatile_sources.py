"""Every pass of a query reads the same rows, and stable sources are not copied."""

import itertools
import json

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli

METRICS = {"metrics": ["mae", "mse", "r2"]}
# With a prediction of 0, the first pass has the mean and the mean square, which determine R².
SETUP = """CREATE TABLE t AS SELECT i AS id, i * i AS actual, 0 AS predicted, i % 3 AS g FROM range(300) t(i);
CREATE MACRO coin() AS random() < 0.5;
CREATE VIEW sampled AS FROM t USING SAMPLE 20 ROWS;
CREATE VIEW nested AS SELECT id, actual + 1 AS actual, predicted FROM sampled;
CREATE VIEW noisy AS SELECT id, random() AS actual, predicted FROM t;
CREATE VIEW plain AS SELECT t.id, abs(t.actual) AS actual, t.predicted FROM t JOIN t AS u USING (id)
    WHERE t.g < 2 UNION ALL SELECT 1, 2, 3;
CREATE TABLE generated (id INT, predicted INT, actual AS (random()));
INSERT INTO generated SELECT id, 0 FROM t"""


@pytest.fixture(scope="module")
def db():
    connection, counter = duckdb.connect().execute(SETUP), itertools.count()
    connection.create_function("next_number", lambda _: next(counter), ["BIGINT"], "BIGINT")
    return connection.register("frame", connection.table("t").df())


def assert_passes_agree(row):
    assert row["r2"] == pytest.approx(1 - row["mse"] / (row["mse"] - row["mae"] ** 2))


def is_materialized(result):
    return "sqlmetrics_source AS MATERIALIZED" in result.sql


@pytest.mark.parametrize(
    ("source", "where"),
    [
        ("nested", None),
        ("noisy", None),
        ("generated", None),
        (sm.query("FROM t USING SAMPLE 50% (bernoulli)"), None),
        (sm.query("SELECT next_number(id) AS actual, predicted FROM t"), None),
        (sm.query("SELECT random() AS actual, predicted FROM frame"), None),
        (sm.query("FROM frame WHERE coin()"), None),
        ("t", "coin()"),
        ("t", "next_number(t.id) % 7 < 3"),
        ("t", "id IN (SELECT id FROM sampled)"),
    ],
)
def test_passes_read_the_same_rows(db, source, where):
    db.begin()
    result = sm.regression(source, db=db, where=where, **METRICS)
    db.commit()
    assert_passes_agree(result.rows()[0])
    assert_passes_agree(db.execute(result.inline_sql).to_arrow_table().to_pylist()[0])


def test_relation_frame_and_stream(db):
    relation, frame = db.sql("FROM sampled"), db.table("t").df()
    db.register("stream", pa.table(frame).to_reader())
    for source, arguments in [
        (relation, {}),
        (relation, {"db": db}),
        (frame, {"where": "random() < 0.5"}),
        ("stream", {"db": db}),
    ]:
        assert_passes_agree(sm.regression(source, **arguments, **METRICS).rows()[0])


def test_cli_query_and_its_shown_sql():
    query = "SELECT random() AS actual, 0 AS predicted FROM range(50)"
    command = ["regression", "--query", query, "--metrics", "mae,mse,r2"]
    assert_passes_agree(json.loads(run_cli(*command, "--format", "json").stdout)[0])
    shown_sql = run_cli(*command, "--show-sql").stdout
    assert_passes_agree(duckdb.connect().execute(shown_sql).to_arrow_table().to_pylist()[0])


def test_volatile_condition_selects_single_rows_of_a_text_file(tmp_path):
    pd.DataFrame({"actual": [0, 1] * 5000, "predicted": 1}).to_csv(tmp_path / "p.csv", index=False)
    (row,) = sm.classification(tmp_path / "p.csv", where="random() < 0.25", metrics="f1").rows()
    assert 2000 < row["n"] < 3000


@pytest.mark.parametrize(
    "text",
    [
        "FROM t LIMIT 9",
        "FROM t QUALIFY row_number() OVER (PARTITION BY g) = 1",
        "SELECT DISTINCT ON (g) * FROM t",
    ],
)
def test_rows_that_depend_on_scan_order_are_materialized(db, text):
    assert is_materialized(sm.regression(sm.query(text), db=db, **METRICS))


def test_stable_sources_are_not_materialized(db, tmp_path):
    db.table("t").write_parquet(path := str(tmp_path / "t.parquet"))
    where = "abs(id) IN (1, 2, 3) AND now() > DATE '2000-01-01'"
    query = sm.query(f"SELECT id, sqrt(actual) AS actual, predicted FROM '{path}'")
    for source in ("t", "plain", "frame", path, query, db.table("t").df(), db.table("t")):
        assert not is_materialized(sm.regression(source, db=db, where=where, **METRICS)), source


COUNTED_QUERIES = [
    ("regression", {"metrics": ["r2", "median_ae"], "baseline": "median", "ci": 0.9}),
    ("regression", {"baseline_from": "counted", "baseline": "median", "baseline_by": "g", "source": "binary"}),
    ("regression", {"labels": "counted", "key": "id", "source": "binary"}),
    ("classification", {"score": "score", "metrics": ["f1", "roc_auc"], "ci": 0.9}),
    ("classification", {"baseline_from": "counted", "source": "binary"}),
    ("compare", {"score": ["score", "predicted"], "metrics": ["roc_auc", "brier"]}),
    ("compare", {"model": "g", "key": "pair", "champion": "0", "metrics": "mae"}),
    ("compare_groups", {"group_column": "g", "metrics": "mae", "cluster": "pair"}),
    ("calibration", {"score": "score"}),
    ("thresholds", {"score": "score"}),
    ("segments", {"columns": ["g", "score"], "metric": "mae"}),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("query_name", "arguments"), COUNTED_QUERIES)
def test_each_query_scans_a_volatile_source_once(query_name, arguments):
    calls = []
    connection = duckdb.connect()
    connection.create_function(
        "record_call", lambda i: calls.append(i) or True, ["BIGINT"], "BOOLEAN"
    )
    connection.execute(
        """CREATE TABLE "binary" AS SELECT i AS id, i // 2 AS pair, i % 2 AS g, i // 2 % 2 AS actual,
        i % 3 % 2 AS predicted, i / 200 AS score FROM range(200) t(i);
        CREATE VIEW counted AS FROM "binary" WHERE record_call(id)"""
    )
    getattr(sm, query_name)(**{"source": "counted", "db": connection} | arguments)
    assert sorted(calls) == list(range(200))


def test_report_rejects_a_source_whose_rows_change_between_queries(tmp_path):
    source = sm.query("SELECT random() AS actual, 0 AS predicted FROM range(50)")
    with pytest.raises(sm.Error, match="different rows each time"):
        sm.report(source, task="regression", output=tmp_path / "report.html")
