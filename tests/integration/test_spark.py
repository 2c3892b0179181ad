"""The Spark backend. `make test-spark` also runs the tests marked `also_on_spark`."""

import json
import socket
import subprocess
import sys

import duckdb
import pandas as pd
import pytest

import sqlmetrics as sm
from sqlmetrics.backends.spark.volatility import is_volatile
from tests.support.interfaces import create_table, run_cli
from tests.support.jobs import (
    CHURN_EVALUATION,
    PREDICTIONS_QUERY,
    SPEND_EVALUATION,
    assert_same_rows,
)
lazy import tests.support.spark as spark_support

pytestmark = pytest.mark.spark
LABEL_JOIN = {"labels": "outcomes", "key": "id"}
REGRESSION_COLUMNS = {"actual": "spend", "predicted": "forecast"}
LONG_FORMAT = {"model": "model", "key": "pair", "champion": "v1", "actual": "pair_label"}


@pytest.fixture(scope="module")
def connection():
    connection = duckdb.connect()
    create_table(
        connection,
        "predictions",
        f"""SELECT *, id // 2 AS pair, id // 2 % 3 = 0 AS pair_label, 1 - score * score AS other_score,
        timezone('UTC', scored_at + INTERVAL (id % 24) HOUR) AS instant FROM ({PREDICTIONS_QUERY}) WHERE id <> 7""",
    )
    create_table(
        connection,
        "outcomes",
        "SELECT id, actual, 1 AS label_version FROM predictions WHERE actual = 1 UNION ALL SELECT 1, 0, 2",
    )
    return connection


@pytest.fixture(scope="module")
def spark(connection):
    """A Spark session with copies of the tables in `connection`."""
    session = spark_support.get_local_session()
    spark_support.copy_tables(connection, session)
    return session


@pytest.mark.parametrize(
    ("query_name", "arguments"),
    [
        (
            "classification",
            {
                "score": "score",
                "by": "region",
                "totals": True,
                "ci": 0.95,
                "metrics": ["f1", "mcc", "roc_auc", "brier"],
            },
        ),
        (
            "classification",
            {"score": {0: "other_score", 1: "score"}, "average": "macro", "ci": 0.9, "weight": "w"},
        ),
        (
            "classification",
            {
                **LABEL_JOIN,
                "labels_latest": "label_version",
                "label_default": 0,
                "label_delay": "5 days",
                "as_of": "2024-01-21",
                "date": "scored_at",
                "grain": "all",
            },
        ),
        (
            "regression",
            {
                **REGRESSION_COLUMNS,
                "date": "instant",
                "timezone": "Asia/Kolkata",
                "grain": "hour",
                "since": "2024-01-03",
                "until": "2024-01-04 12:00",
                "ci": 0.95,
            },
        ),
        (
            "regression",
            {
                **REGRESSION_COLUMNS,
                "date": "instant",
                "grain": "week",
                "where": "region = 'north' OR model LIKE '%2'",
                "baseline": "median",
            },
        ),
        (
            "compare",
            {
                "score": ["score", "other_score"],
                "metrics": ["f1", "roc_auc", "log_loss"],
                "by": "region",
            },
        ),
        ("compare", {**LONG_FORMAT, "score": "score", "metrics": ["accuracy", "roc_auc"]}),
        ("compare", {**LONG_FORMAT, "predicted": "score", "metrics": ["mae", "r2"]}),
        ("compare", {"score": "score", "metrics": ["recall", "brier"], "champion": "baseline"}),
    ],
)
def test_result_matches_duckdb(connection, spark, query_name, arguments):
    expected, actual = (
        getattr(sm, query_name)("predictions", db=db, **arguments) for db in (connection, spark)
    )
    assert_same_rows(actual, expected, rtol=1e-7)


def test_dataframe_source_needs_no_db_and_preserves_views_and_cache(connection, spark):
    frame, views = spark.table("predictions").cache(), spark.catalog.listTables()
    assert (
        sm.classification(frame, by="model").rows()
        == sm.classification("predictions", db=connection, by="model").rows()
    )
    assert (spark.catalog.listTables(), frame.storageLevel.useMemory) == (views, True)


VOLATILE_FRAMES = {
    "sample": lambda spark: spark.range(400).sample(0.5),
    "limit": lambda spark: spark.range(400).repartition(4).limit(50),
    "rand": lambda spark: spark.sql("SELECT rand() AS id FROM VALUES (1), (2)"),
    "clock": lambda spark: spark.sql("SELECT unix_micros(now()) + id AS id FROM range(9)"),
    "window": lambda spark: spark.sql(
        "SELECT row_number() OVER (ORDER BY id % 2) AS id FROM range(9)"
    ),
    "hidden by truncation": lambda spark: (
        spark.range(9)
        .selectExpr(*(f"id AS c{index}" for index in range(40)), "rand() AS id")
        .select("id")
    ),
}


@pytest.mark.parametrize("name", VOLATILE_FRAMES)
def test_volatile_frame_is_detected(spark, name):
    VOLATILE_FRAMES[name](spark).createOrReplaceTempView("inner_view")
    spark.sql("CREATE OR REPLACE TEMP VIEW outer_view AS SELECT id FROM inner_view")
    assert is_volatile(spark, "outer_view")


def test_tables_files_and_plain_views_are_not_volatile(spark, parquet_path):
    frames = [
        spark.table("predictions"),
        spark.read.parquet(str(parquet_path)).where("score > 0").selectExpr("round(score, 1) AS s"),
        spark.read.parquet(str(parquet_path)).selectExpr("score + 1 AS cached").cache(),
        spark.sql("SELECT p.score FROM predictions p JOIN outcomes USING (id) UNION ALL SELECT 1"),
    ]
    for frame in frames:
        frame.createOrReplaceTempView("plain_view")
        assert not is_volatile(spark, "plain_view"), frame


def test_every_pass_reads_the_same_rows_of_a_python_function(spark):
    spark.udf.register("draw", lambda _: __import__("random").random(), "double")
    source = sm.query("SELECT draw(id) AS actual, 0 AS predicted FROM range(2)")
    (row,) = sm.regression(source, db=spark, metrics=["mae", "mse", "r2"]).rows()
    variance = row["mse"] - row["mae"] ** 2
    assert row["r2"] == pytest.approx(1 - row["mse"] / variance)


def test_paths_into_nested_columns(spark):
    frame = spark.sql(
        """SELECT id, named_struct('Y', id, 'g', 'a') AS meta, array(named_struct('p', id + 1)) AS l,
        slice(array(id, id + 2), 1, CAST(id % 2 + 1 AS INT)) AS p, 'text' AS s FROM range(4)"""
    )
    arguments = {"actual": "meta.y", "metrics": "mae", "baseline_from": frame}
    rows = sm.regression(frame, predicted=["l[1].p", "p[2]"], by="meta.g", **arguments).rows()
    assert [(row["meta.g"], row["n"], row["mae"]) for row in rows] == [("a", 4, 1), ("a", 2, 2)]
    joined = sm.regression(frame, predicted="l[1].p", labels=frame, key="id", **arguments)
    assert joined.rows()[0]["mae"] == 1
    for path, message in {"meta.x": "Choose from: Y, g", "s[1]": "not a struct or a list"}.items():
        with pytest.raises(sm.Error, match=message):
            sm.regression(frame, predicted=path, **arguments)


def test_special_characters_in_names_and_labels_are_not_interpreted(spark):
    label = "it's `odd` \\ :x ${env:HOME}"
    frame = spark.createDataFrame(pd.DataFrame({"a`b": [label, "no"], "s": [0.9, 0.1]}))
    (row,) = sm.classification(frame, actual="a`b", score="s", positive=label).rows()
    assert (row["tp"], row["tn"], row["roc_auc"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("run_request", "message"),
    [
        (
            lambda db: sm.segments("predictions", db=db, columns="region", metric="f1"),
            "does not run on Spark",
        ),
        (lambda db: sm.report("predictions", db=db, task="regression"), "does not run on Spark"),
        (lambda db: sm.classification("rows.csv", db=db), "only Parquet"),
        (lambda db: sm.classification("prediction", db=db), "cannot be found"),
        (lambda db: sm.classification(sm.query("DROP VIEW predictions"), db=db), "one SELECT"),
        (
            lambda db: sm.classification("predictions", db=db, threads=1),
            "Configure the Spark session",
        ),
        (lambda db: sm.classification("predictions", db=db, **LABEL_JOIN), "two labels for id = 1"),
        (
            lambda db: sm.compare(
                "predictions", db=db, metrics="f1", **LONG_FORMAT | {"key": "region"}
            ),
            "several rows for region",
        ),
    ],
)
def test_unsupported_or_invalid_request_is_rejected(spark, run_request, message):
    spark.sql("SELECT * FROM VALUES (1, 1), (1, 0) AS t(id, actual)").createOrReplaceTempView(
        "outcomes"
    )
    with pytest.raises(sm.Error, match=message):
        run_request(spark)


def test_job_reads_from_spark_and_stores_history_in_duckdb(spark, job):
    job.write_config(
        'store = "history.duckdb"',
        churn=CHURN_EVALUATION,
        spend=SPEND_EVALUATION | {"checks": ["mae < baseline_mae"]},
    )
    job.run_evaluations(db=spark, as_of="2024-01-21")
    job.execute_sql("DELETE FROM predictions WHERE id = 7")
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))
    assert_same_rows(job.query_history("spend"), job.query_source(SPEND_EVALUATION))


CLUSTER_SCRIPT = """
import json, sys
import sqlmetrics as sm
from tests.support import spark
session = spark.start_session("local-cluster[2,1,1024]", **{"spark.sql.shuffle.partitions": "8", "spark.sql.adaptive.enabled": "false"})
(row,) = sm.classification(sys.argv[1], db=session, score="score", metrics=["f1", "roc_auc", "ks"]).rows()
store = session.sparkContext._jsc.sc().statusStore()
stages = store.stageList(None, True, False, session.sparkContext._gateway.new_array(session._jvm.double, 0), session._jvm.java.util.ArrayList())
task_lists = [store.taskList(stages.apply(index).stageId(), 0, 999) for index in range(stages.size())]
tasks = [task_list.apply(index) for task_list in task_lists for index in range(task_list.size())]
shuffled_row_counts = [task.taskMetrics().get().shuffleReadMetrics().recordsRead() for task in tasks]
print(json.dumps([row, max(shuffled_row_counts), len({task.executorId() for task in tasks})]))
"""


@pytest.fixture
def parquet_path(tmp_path):
    """Distinct scores within an interval of 1e-6, which equal-width ranges would not divide."""
    rows = "SELECT 0.5 + i * 1e-11 AS score, hash(i) % 100000 < i AS actual FROM range(100000) t(i)"
    duckdb.sql(rows).write_parquet(str(tmp_path / "rows.parquet"))
    return tmp_path / "rows.parquet"


def test_ungrouped_exact_auc_is_distributed_across_executors(parquet_path):
    process = subprocess.run(
        [sys.executable, "-c", CLUSTER_SCRIPT, parquet_path], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-2000:]
    row, max_rows_per_task, executor_count = json.loads(process.stdout.splitlines()[-1])
    assert row == pytest.approx(
        sm.classification(parquet_path, score="score", metrics=["f1", "roc_auc", "ks"]).rows()[0]
    )
    assert executor_count == 2
    assert 0 < max_rows_per_task < 50_000


def test_cli_accepts_master_url(parquet_path):
    command = [
        sys.executable,
        "-m",
        "sqlmetrics",
        "confusion",
        parquet_path,
        "--score",
        "score",
        "--format",
        "json",
    ]
    spark_output, duckdb_output = (
        subprocess.run([*command, *engine], capture_output=True, text=True, check=True).stdout
        for engine in (["--spark", "local[2]"], [])
    )
    assert spark_output == duckdb_output


CONNECT_SERVER_SCRIPT = """
import sys
from tests.support import spark
settings = {"spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": sys.argv[1]}
spark.start_session("local[2]", **settings)
print("ready", flush=True)
sys.stdin.read()
"""


def test_cli_accepts_spark_connect_address(parquet_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = ["classification", parquet_path, "--score", "score", "--format", "json"]
    with subprocess.Popen(
        [sys.executable, "-c", CONNECT_SERVER_SCRIPT, str(port)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        assert "ready\n" in iter(server.stdout.readline, "")
        command = [
            sys.executable,
            "-m",
            "sqlmetrics",
            *arguments,
            "--spark",
            f"sc://127.0.0.1:{port}",
        ]
        process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)[0] == pytest.approx(json.loads(run_cli(*arguments).stdout)[0])


def test_result_rejects_overwriting_its_input_and_checking_changed_rows(
    connection, spark, tmp_path
):
    path = tmp_path / "rows with a space.parquet"
    connection.execute(f"COPY (SELECT actual, score FROM predictions) TO '{path}'")
    result = sm.classification(path, db=spark, score="score", metrics="roc_auc")
    with pytest.raises(sm.Error, match="is an input"):
        result.write(path, "replace")
    result.check("brier < 1", "f1 > 0")
    connection.execute(f"COPY (SELECT actual, score / 2 AS score FROM predictions) TO '{path}'")
    with pytest.raises(sm.Error, match="no longer returns the rows"):
        result.check("brier < 1")
