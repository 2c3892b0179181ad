"""Metrics that are merged from stored sketches are within their stated bounds of the true values."""

import re
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import (
    CHURN_EVALUATION,
    SPEND_EVALUATION,
    assert_same_rows,
    format_toml,
)
from tests.support.shell_1_5 import fetch_on_1_5
lazy import tests.support.spark as spark_support

RANK_METRICS = ["roc_auc", "average_precision", "ks"]
SCORED = CHURN_EVALUATION | {"score": "score"}
ALL_SKETCHES = {
    "churn": SCORED | {"metrics": [*RANK_METRICS, "ece"], "weight": "w", "grain": "week"},
    "spend": SPEND_EVALUATION | {"metrics": ["mae", "median_ae"], "weight": "w", "grain": "week"},
}
# Scores from a standard normal variable that is higher for positives.
SCORE_DISTRIBUTIONS = {
    "probabilities": lambda z: 1 / (1 + np.exp(2 - z)),
    "crowded": lambda z: 0.5 + 1e-7 * z,
    "two clusters": lambda z: np.where(z > 0, 0.9, 0.1) + 1e-9 * z,
    "margins": lambda z: 40 * z,
    "large offset": lambda z: 1e9 + z,
    "five values": lambda z: np.clip(np.round(z), -2, 2) / 7,
    "plateau": lambda z: np.where(abs(z) < 0.6, 0.3, 0.3 + (z - 0.6 * np.sign(z)) / 20),
}
TARGET_DISTRIBUTIONS = {
    "normal": lambda z: 50 + 10 * z,
    "heavy tail": lambda z: np.exp(2 * z),
    "negative": lambda z: -np.exp(z),
    "mostly zero": lambda z: np.maximum(z - 1, 0),
    "large offset": lambda z: 1e9 + z,
    "ratings": lambda z: np.clip(np.round(3 + z), 1, 5),
}


def fetch_pooled_row(rows, **definition):
    """Store `rows` by day, purge them, and return the history of all days."""
    definition |= {"source": "predictions", "date": "day"}
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as db:
        db.from_df(rows).project(
            "* REPLACE (DATE '2024-01-01' + CAST(day AS INTEGER) AS day)"
        ).create("predictions")
        config_path = Path(directory, "sqlmetrics.toml")
        config_path.write_text(f"evaluations.pooled = {format_toml(definition)}")
        sm.run(config_path, db=db)
        db.execute("DROP TABLE predictions")
        (row,) = sm.history("pooled", db=db, grain="all").rows()
    return row


def compute_rank_metrics(rows):
    arguments = {"y_true": rows.actual, "y_score": rows.score, "sample_weight": rows.w}
    fpr, tpr, _ = sk.roc_curve(**arguments, drop_intermediate=False)
    return {
        "roc_auc": sk.roc_auc_score(**arguments),
        "average_precision": sk.average_precision_score(**arguments),
        "ks": max(abs(tpr - fpr)),
    }


def compute_error_metrics(rows):
    """The weights must be integers."""
    actual, predicted = (np.repeat(rows[name], rows.w) for name in ("actual", "predicted"))
    mean = np.full(len(actual), np.mean(actual))
    quantile = np.full(len(actual), np.quantile(actual, 0.9, method="inverted_cdf"))
    return {
        "baseline_mae": sk.mean_absolute_error(actual, mean),
        "baseline_pinball": sk.mean_pinball_loss(actual, quantile, alpha=0.9),
        "median_ae": sk.median_absolute_error(actual, predicted),
        "baseline_median_ae": sk.median_absolute_error(actual, mean),
    }


def assert_within_bounds(row, expected, magnitude=1):
    """`magnitude` is that of the inputs, which determines the rounding error of any method."""
    for name, value in expected.items():
        assert abs(row[name] - value) <= row[f"{name}_error"] + 1e-14 * magnitude, name


def generate_days(random):
    return pd.DataFrame({"day": random.integers(0, 5, 20_000), "w": random.integers(0, 4, 20_000)})


def fetch_error_metrics(rows):
    metrics = ["mae", "pinball", "median_ae"]
    return fetch_pooled_row(rows, task="regression", metrics=metrics, quantile=0.9, weight="w")


@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_rank_metrics_have_useful_bounds(distribution):
    rows = generate_days(random := np.random.default_rng(1))
    rows["actual"] = random.random(len(rows)) < 0.1
    rows["score"] = SCORE_DISTRIBUTIONS[distribution](random.normal(rows.actual + rows.day / 4))
    row = fetch_pooled_row(
        rows, task="classification", score="score", metrics=RANK_METRICS, weight="w"
    )
    assert_within_bounds(row, compute_rank_metrics(rows))
    assert row["roc_auc_error"] <= (0 if distribution == "five values" else 0.001)
    assert max(row["ks_error"], row["average_precision_error"]) <= 0.003


@pytest.mark.parametrize("distribution", ["probabilities", "plateau"])
@pytest.mark.parametrize("separation", [0, 2])
@pytest.mark.parametrize("prevalence", [0.01, 0.5])
def test_default_auc_bound_is_at_most_one_thousandth(distribution, separation, prevalence):
    rows = generate_days(random := np.random.default_rng(2)).assign(w=1)
    rows["actual"] = random.random(len(rows)) < prevalence
    rows["score"] = SCORE_DISTRIBUTIONS[distribution](random.normal(separation * rows.actual))
    row = fetch_pooled_row(rows, task="classification", score="score")
    assert (
        abs(row["roc_auc"] - compute_rank_metrics(rows)["roc_auc"]) <= row["roc_auc_error"] <= 0.001
    )


@pytest.mark.parametrize("distribution", TARGET_DISTRIBUTIONS)
def test_error_metrics_have_useful_bounds(distribution):
    rows = generate_days(random := np.random.default_rng(3))
    z = random.normal(rows.day / 2 - 1)
    rows["actual"], rows["predicted"] = map(
        TARGET_DISTRIBUTIONS[distribution], (z, random.normal(z))
    )
    row, expected = fetch_error_metrics(rows), compute_error_metrics(rows)
    assert_within_bounds(row, expected, abs(rows.actual.mean()))
    assert row["baseline_mae_error"] <= 0.001 * expected["baseline_mae"]
    assert row["median_ae_error"] <= 0.006 * expected["median_ae"]


@st.composite
def draw_rows(draw, limit):
    """Draw clusters of any location and width, such as ties and adjacent doubles, that vary by day."""
    centers = st.floats(-limit, limit) | st.floats(0, 1) | st.sampled_from([0.0, 0.5, 1.0])
    spreads = st.sampled_from([0, 1e-16, 1e-9, 1e-3, 0.3])
    clusters = draw(st.lists(st.tuples(centers, spreads), min_size=1, max_size=5))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    size = draw(st.sampled_from([6, 50, 6000]))
    day = random.integers(0, 3, size)
    center, spread = np.array(clusters)[(day + random.geometric(0.6, size)) % len(clusters)].T
    value = center - np.where(center == 0, 1, center) * spread * random.random(size)
    weights = np.where(
        np.arange(size) < 2, 1, random.choice([0, 1, 2, 40], size, p=[0.1, 0.6, 0.29, 0.01])
    )
    return pd.DataFrame({"day": day, "value": value, "w": weights}), random


@given(draw_rows(limit=1e307), st.sampled_from([0.0, 0.05, 0.5]), st.sampled_from([2, 7, 900]))
def test_rank_bounds_hold_for_any_scores(drawn, noise, run_length):
    rows, random = drawn
    # Runs of one class in the order of the scores put the true value near an end of its range.
    actual = (rows.value.rank(method="first") // run_length % 2 == 0) ^ (
        random.random(len(rows)) < noise
    )
    rows = rows.assign(score=rows.value, actual=[True, False, *actual[2:]], w=rows.w / 3)
    row = fetch_pooled_row(
        rows, task="classification", score="score", metrics=RANK_METRICS, weight="w"
    )
    assert_within_bounds(row, compute_rank_metrics(rows), magnitude=100)


@given(draw_rows(limit=1e60))
def test_error_bounds_hold_for_any_targets(drawn):
    rows, random = drawn
    rows = rows.assign(actual=rows.value, predicted=random.permutation(rows.value))
    assert_within_bounds(
        fetch_error_metrics(rows), compute_error_metrics(rows), max(abs(rows.value)) + 1e-290
    )


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_auc_of_class_scores_is_within_its_bound(average):
    rows = generate_days(random := np.random.default_rng(4))
    scores = random.dirichlet([1, 2, 4], len(rows))
    rows["actual"] = (scores.cumsum(axis=1) < random.random((len(rows), 1))).sum(axis=1)
    rows[["a", "b", "c"]] = scores
    mapping = {"2": "c", "0": "a", "1": "b"}
    row = fetch_pooled_row(rows, task="classification", score=mapping, average=average, weight="w")
    expected = sk.roc_auc_score(
        rows.actual, scores, average=average, multi_class="ovr", sample_weight=rows.w
    )
    assert abs(row["roc_auc"] - expected) <= row["roc_auc_error"] <= 0.001


def test_ece_is_exact():
    rows = generate_days(random := np.random.default_rng(5))
    rows["score"] = random.integers(0, 101, len(rows)) / 100
    rows["actual"] = random.random(len(rows)) < rows.score + (rows.day - 2) / 10
    row = fetch_pooled_row(rows, task="classification", score="score", metrics=["ece"], weight="w")
    bins = np.searchsorted(np.arange(1, 10) / 10, rows.score)
    expected = abs(np.bincount(bins, rows.w * (rows.score - rows.actual))).sum() / rows.w.sum()
    assert (row["ece"], row["ece_error"]) == (pytest.approx(expected, abs=1e-13), 0)


@pytest.mark.parametrize(
    "baseline", [{}, {"baseline_from": "predictions", "baseline_by": ["region"]}]
)
def test_every_default_metric_and_baseline_exists_after_purge(job, baseline):
    job.write_config(churn=SCORED | baseline, spend=SPEND_EVALUATION | baseline).run_evaluations()
    job.execute_sql("DELETE FROM predictions WHERE id < 300")
    job.run_evaluations()
    for name in ("churn", "spend"):
        pooled = job.query_history(name, by=[], grain="month").df()
        assert pooled.n[0] + pooled.n_skipped[0] == 1200
        assert pooled.notna().all(axis=None)


def test_single_partition_keeps_exact_value_and_note_states_largest_bound(job):
    job.write_config(spend=SPEND_EVALUATION | {"metrics": ["median_ae"]}).run_evaluations()
    result = job.query_history("spend", totals=True)
    frame = result.df()
    days = frame[frame.rollup_level == 0].reset_index(drop=True)
    assert list(days.median_ae) == list(job.query_history("spend").df().median_ae)
    assert set(days.median_ae_error) == {0}
    stated = float(re.search(r"at most (\S+): see median_ae_error", result.notes[0])[1])
    assert 0.9 * stated < frame.median_ae_error.max() <= stated


@pytest.mark.parametrize(
    ("name", "column", "sketch"), [("churn", "ks", "score"), ("spend", "baseline_mae", "deviation")]
)
def test_row_with_a_day_without_sketch_is_null(job, name, column, sketch):
    job.write_config(**{name: ALL_SKETCHES[name]}).run_evaluations()
    table = f"sqlmetrics.{name}__v1"
    lists = job.execute_sql(
        f"SELECT column_name FROM (DESCRIBE {table}) WHERE column_name SIMILAR TO '{sketch}_.*s'"
    )
    assignments = ", ".join(f"{list_name} = NULL" for (list_name,) in lists)
    job.execute_sql(
        f"UPDATE {table} SET {assignments} WHERE period = '2024-01-09' AND by_model = 'v1'"
    )
    weeks = job.query_history(name, by=[])
    for values in (weeks.df()[column], weeks.df()[f"{column}_error"]):
        assert list(values.isna()) == [False, True, False]
    assert any(
        re.match(f"{column} is NULL .* without the metric or its sketch", note)
        for note in weeks.notes
    )


@pytest.mark.parametrize(("stored", "grain"), [({"ci": 0.95}, "month"), ({}, "day")])
def test_auc_has_no_interval_without_its_variance(job, stored, grain):
    job.write_config(churn=SCORED | {"by": []} | stored).run_evaluations()
    result = job.query_history(grain=grain, ci=0.95)
    assert result.df().roc_auc.notna().all()
    assert result.df()[["roc_auc_low", "roc_auc_high"]].isna().all(axis=None)
    assert any(note.startswith("roc_auc_low is NULL") for note in result.notes)


def test_check_uses_source_or_else_sketch(job):
    checks = [
        {"check": f"median_ae > 0 AND median_ae_error {test}", "by": []} for test in ("= 0", "> 0")
    ]
    job.write_config(spend=SPEND_EVALUATION | {"checks": checks})

    def list_check_outcomes():
        rows = job.run_evaluations(as_of="2024-01-21", check=False).rows()
        return [row["outcome"] for row in rows if row["step"] == "check"]

    assert list_check_outcomes() == ["passed", "failed"]
    job.execute_sql("DELETE FROM predictions WHERE scored_at < '2024-01-17'")
    assert list_check_outcomes() == ["failed", "passed"]


def test_unchanged_source_changes_no_sketch(job):
    job.execute_sql("""CREATE OR REPLACE TABLE predictions AS SELECT * REPLACE (w + copy / 7 AS w,
        score * (1 - copy / 999) AS score, spend * (1 + copy / 7) AS spend) FROM predictions, range(150) t(copy)""")
    job.write_config(**ALL_SKETCHES).run_evaluations()
    assert all(row["message"].startswith("0 days changed") for row in job.run_evaluations().rows())


@pytest.mark.parametrize(
    ("definition", "column", "headline"),
    [
        (SPEND_EVALUATION | {"baseline": "mean"}, "baseline_mae", "beats the baseline"),
        (SCORED, "roc_auc", "beats the baseline"),
        (SCORED | {"metrics": ["roc_auc"]}, "roc_auc", "cannot be tested against the baseline"),
    ],
)
def test_report_and_terminal_show_bound_beside_estimate(job, definition, column, headline):
    job.execute_sql("""CREATE OR REPLACE TABLE predictions AS SELECT * REPLACE (score * (1 - copy / 999) AS score,
        spend + copy / 9 AS spend) FROM predictions, range(60) t(copy) WHERE id < 180""")
    job.write_config(pooled=definition | {"by": []}).run_evaluations()
    result = job.query_history("pooled", grain="all")
    bound = re.search(r"at most (\S+):", result.notes[0])[1]
    page = sm.report(
        evaluation="pooled", config=job.config_path, output=job.directory / "report.html"
    ).read_text()
    assert re.search(
        f'data-column="{column.removeprefix("baseline_")}"((?!</td>).)* ±{bound}<', page, re.DOTALL
    )
    assert f"{column} is approximate" in page
    assert f"</b> {headline}" in page
    output = run_cli(
        "history", "pooled", "--config", job.config_path, "--grain=all", "--format=table"
    ).stdout
    assert f"{column}_error" in output
    assert bound in output.split()


@pytest.mark.parametrize("shell", ["current", pytest.param("1.5", marks=pytest.mark.duckdb_1_5)])
def test_view_has_estimates_and_bounds(job, shell):
    job.write_config('store = "history.duckdb"', **ALL_SKETCHES).run_evaluations()
    store = job.directory / "history.duckdb"
    for name in ALL_SKETCHES:
        expected = job.query_history(name).arrow().to_pandas()
        if shell == "1.5":
            view = fetch_on_1_5(store, f"FROM sqlmetrics.{name}")
        else:
            with duckdb.connect(store, read_only=True) as connection:
                view = connection.sql(f"FROM sqlmetrics.{name}").to_arrow_table()
        assert expected.notna().drop(columns="region").all(axis=None)
        assert_same_rows(view.to_pandas(), expected)


@pytest.mark.spark
def test_spark_stores_equivalent_sketches(job):
    job.execute_sql("""CREATE OR REPLACE TABLE predictions AS SELECT * REPLACE (score * (1 - copy / 999) AS score),
        1 - score AS complement FROM predictions, range(20) t(copy) WHERE id < 180""")
    classes = {
        "score": {"0": "complement", "1": "score"},
        "average": "macro",
        "baseline_from": "predictions",
    }
    evaluations = ALL_SKETCHES | {"classes": CHURN_EVALUATION | classes}
    spark = spark_support.get_local_session()
    with duckdb.connect(job.db) as connection:
        spark_support.copy_tables(connection, spark)
    job.write_config('store = "from_duckdb.duckdb"', **evaluations).run_evaluations()
    expected = {name: job.query_history(name, grain="all") for name in evaluations}
    job.write_config('store = "from_spark.duckdb"', **evaluations).run_evaluations(db=spark)
    for name, result in expected.items():
        assert_same_rows(job.query_history(name, grain="all"), result)
