"""`Result.check` evaluates the rows that the result was computed from, and no others."""

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import sqlmetrics as sm
from tests.support.jobs import CHURN_EVALUATION, PREDICTIONS_QUERY

SPEND = {"actual": "spend", "predicted": "forecast"}
CLASS_SCORES = {"score": {0: "other", 1: "score"}, "predicted": "predicted", "average": "macro"}
SOURCE_CHANGED = "no longer returns the rows"


@pytest.fixture
def db():
    with duckdb.connect() as connection:
        connection.execute(
            f"CREATE TABLE t AS {PREDICTIONS_QUERY}; CREATE TABLE training AS FROM t"
        )
        yield connection


@pytest.mark.parametrize(
    ("query_name", "arguments", "column", "change"),
    [
        ("classification", {}, "mcc", "UPDATE t SET predicted = actual"),
        ("classes", {"by": "region"}, "f1_low", "DELETE FROM t WHERE id = 1"),
        ("thresholds", {"score": "score", "at": 0.5}, "mcc", "UPDATE t SET actual = other"),
        # Each change below leaves all values in the result unchanged.
        ("classification", {"score": "score", "metrics": "roc_auc"}, "brier", "UPDATE t SET score = score / 2"),
        ("classification", {"score": "score", "metrics": "roc_auc"}, "f1", "UPDATE t SET score = score / 2"),
        ("classification", {"score": "score", "metrics": "f1"}, "ece", "UPDATE t SET score = 1 WHERE score > 0.9"),
        ("classification", CLASS_SCORES | {"metrics": "f1"}, "roc_auc", "UPDATE t SET score = score / 2"),
        ("classification", {"baseline_from": "training", "score": "score", "metrics": "f1"}, "baseline_brier", "DELETE FROM training WHERE id = 1"),
        ("regression", SPEND | {"metrics": "mae", "baseline": "none"}, "bias", "UPDATE t SET spend = forecast, forecast = spend"),
        ("regression", SPEND | {"metrics": "max_error", "baseline": "none", "by": "model", "totals": True}, "mae", "UPDATE t SET spend = forecast WHERE id = 1"),
        ("regression", SPEND | {"baseline_from": "training", "metrics": "mae"}, "bias", "INSERT INTO training FROM training"),
    ],
)  # fmt: skip
def test_missing_metric_is_computed_only_from_unchanged_rows(
    db, query_name, arguments, column, change
):
    result = getattr(sm, query_name)("t", db=db, **arguments)
    assert column not in result.columns
    db.execute("CREATE OR REPLACE TABLE t AS FROM t ORDER BY hash(id)")
    result.write("metrics").check(f"{column} > -1e9")
    db.execute(change)
    with pytest.raises(sm.Error, match=f"Cannot check .*{column}.*{SOURCE_CHANGED}") as raised:
        result.check(f"{column} > -1e9")
    assert raised.value.exit_code == 2
    result.check("n > 0")


def test_mutated_frame_rewritten_file_and_consumed_stream_are_detected(tmp_path):
    frame = pd.DataFrame({"actual": [1, 0], "predicted": [0, 1]})
    frame.to_csv(path := tmp_path / "rows.csv")
    results = [sm.classification(source) for source in (frame, path, pa.table(frame).to_reader())]
    frame["predicted"] = frame.actual
    frame.to_csv(path)
    for result in results:
        with pytest.raises(sm.Error, match=SOURCE_CHANGED):
            result.check("mcc > 0.9")


def test_rounding_error_in_view_is_not_detected_as_change(db):
    db.execute("""CREATE TABLE events AS SELECT i % 1000 AS id, i / 7 AS x, i / 11 AS y FROM range(1000000) t(i);
        CREATE VIEW means AS SELECT avg(x) AS actual, avg(y) AS predicted FROM events GROUP BY id""")
    result = sm.regression("means", db=db)
    db.execute("CREATE OR REPLACE TABLE events AS FROM events ORDER BY hash(x)")
    result.check("max_error > 0")


def test_small_change_in_large_value_is_detected(db):
    db.execute("CREATE TABLE arrivals AS SELECT 1.7e9 AS actual, 1.7e9 + 1 AS predicted")
    result = sm.regression("arrivals", db=db)
    db.execute("UPDATE arrivals SET predicted = actual")
    with pytest.raises(sm.Error, match=SOURCE_CHANGED):
        result.check("max_error < 1")


def test_refreshed_history_is_detected(job):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    result = job.query_history(grain="all")
    job.run_evaluations()
    result.check("mcc > -1")
    job.execute_sql("UPDATE predictions SET predicted = actual")
    job.run_evaluations(rebuild=True)
    with pytest.raises(sm.Error, match=SOURCE_CHANGED):
        result.check("mcc > 0.9")
