"""Feed statistics describe every stored prediction, with or without a label."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sqlmetrics.history_store.feed import fetch_daily_feed
from sqlmetrics.jobs.history import open_history_request
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION
lazy import tests.support.spark as spark_support

FEED_COLUMNS = ["n_rows", "n_predicted", "n_flagged", "flagged_total", "score_bins", "score_counts"]
MISSING_VALUES = """UPDATE predictions SET score = 'NaN', forecast = 'NaN' WHERE id % 7 = 0;
    UPDATE predictions SET score = NULL, forecast = NULL, predicted = NULL WHERE id % 11 = 0;
    UPDATE predictions SET w = 'NaN' WHERE id % 13 = 0;
    CREATE TABLE outcomes AS SELECT id, actual FROM predictions WHERE id % 5 > 0"""
LATE_LABELS = {"labels": "outcomes", "key": "id", "label_delay": "5 days"}


def fetch_feed(config_path, name="churn", db=None, **arguments):
    with open_history_request(name, db, None, config_path, arguments) as request:
        return pa.table(fetch_daily_feed(request)).to_pandas()


def compute_expected_bins(scores):
    return np.floor(
        32 * np.where(scores < 1, np.log(scores / abs(1 - scores)), 800 + np.log(scores))
    )


@pytest.mark.parametrize(
    ("definition", "score", "flagged"),
    [
        (CHURN_EVALUATION | LATE_LABELS, None, "predicted = 1"),
        (CHURN_EVALUATION | {"positive": 0, "weight": "w", "count": "copies"}, None, "predicted = 0"),
        (CHURN_EVALUATION | LATE_LABELS | {"score": "score", "weight": "w"}, "score", "score >= 0.5"),
        (CHURN_EVALUATION | {"score": "score", "bins": 8, "count": "copies"}, "score", "score >= 0.5"),
        (CHURN_EVALUATION | {"score": "score", "metrics": ["brier"]}, "score", None),
        (CHURN_EVALUATION | {"average": "macro"}, None, None),
        (SPEND_EVALUATION | {"count": "copies"}, "forecast", None),
    ],
)  # fmt: skip
def test_feed_matches_source_rows(job, definition, score, flagged):
    job.execute_sql(
        f"UPDATE predictions SET score = 0.0005 + score * 0.999, forecast = forecast + 1; {MISSING_VALUES}"
    )
    job.write_config(churn=definition).run_evaluations(as_of="2024-01-21")
    feed = fetch_feed(
        job.config_path, by="model", where="region = 'north'", since="2024-01-03", grain="month"
    )
    assert list(feed.columns) == ["by_0", "period", *FEED_COLUMNS]
    with duckdb.connect(job.db) as connection:
        rows = connection.sql(f"""SELECT model, scored_at, {score or "predicted"} AS value, {flagged or "NULL"} AS flagged,
            {definition.get("count", 1)} AS copies, {definition.get("weight", 1)} AS w
            FROM predictions WHERE region = 'north' AND scored_at >= '2024-01-03'""").df()
    groups = rows.groupby(["model", "scored_at"])
    for row, ((model, time), group) in zip(feed.itertuples(), groups, strict=True):
        predicted = group.dropna(subset="value")
        assert (row.by_0, row.period) == (model, time.date())
        assert (row.n_rows, row.n_predicted) == (group.copies.sum(), predicted.copies.sum())
        weights = predicted.w * predicted.copies
        expected = [weights[predicted.flagged].sum(), weights.sum()] if flagged else [np.nan] * 2
        np.testing.assert_allclose([row.n_flagged, row.flagged_total], expected)
        if score:
            counts = predicted.copies.groupby(compute_expected_bins(predicted.value)).sum()
            assert (list(row.score_bins), list(row.score_counts)) == (
                list(counts.index),
                list(counts),
            )
        else:
            assert row.score_bins is row.score_counts is None


def test_feed_has_a_row_per_model_and_empty_lists_without_predictions(job):
    job.execute_sql("UPDATE predictions SET forecast = NULL WHERE id < 60")
    definition = SPEND_EVALUATION | {"by": [], "predicted": ["forecast", "score"]}
    job.write_config(churn=definition).run_evaluations()
    feed = fetch_feed(job.config_path, until="2024-01-02")
    assert list(zip(feed.by_0, feed.n_predicted, map(sum, feed.score_counts), strict=True)) == [
        ("forecast", 0, 0),
        ("score", 60, 60),
    ]


@pytest.mark.parametrize("name", ["churn", "spend"])
def test_feed_of_format_1_store_has_only_row_counts(name):
    db = duckdb.connect()
    db.execute((Path(__file__).parents[1] / "support/stored/format_1.sql").read_text())
    feed = fetch_feed(None, name, db, by=[])
    assert set(feed.n_rows) == {12}
    assert pd.isna(feed[FEED_COLUMNS[1:]]).all(axis=None)


def test_feed_is_null_if_one_pooled_group_lacks_it(job):
    job.write_config(churn=CHURN_EVALUATION | {"score": "score"}).run_evaluations()
    job.execute_sql("""UPDATE sqlmetrics.churn__v1 SET n_predicted = NULL, flagged_weight = NULL,
        predicted_weight = NULL, feed_bins = NULL, feed_counts = NULL WHERE by_model = 'v1' AND period = '2024-01-01'""")
    feed = fetch_feed(job.config_path, by=[], until="2024-01-03")
    assert pd.isna(feed[FEED_COLUMNS]).sum(axis=1).tolist() == [5, 0]


@pytest.mark.spark
@pytest.mark.parametrize(
    "definition", [CHURN_EVALUATION | {"score": "score", "weight": "w"}, SPEND_EVALUATION]
)
def test_spark_stores_the_same_feed(job, definition):
    spark = spark_support.get_local_session()
    with duckdb.connect(job.db) as connection:
        spark_support.copy_tables(connection, spark)
    job.write_config('store = "from_duckdb.duckdb"', churn=definition).run_evaluations()
    expected = fetch_feed(job.config_path)
    job.write_config('store = "from_spark.duckdb"', churn=definition).run_evaluations(db=spark)
    pd.testing.assert_frame_equal(fetch_feed(job.config_path), expected)
