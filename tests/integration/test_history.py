"""Stored history equals the direct query, and is retained when source rows are purged."""

import datetime
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import sqlmetrics as sm
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.metrics.scores.definitions import SCORE_METRICS
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION, assert_same_rows

ROLL_UPS = [
    {},
    {"by": ["region"], "grain": "week", "totals": True},
    {
        "by": [],
        "grain": "all",
        "since": "2024-01-03",
        "until": "2024-01-15",
        "where": "model = 'v2'",
    },
]
ALL_LABEL_METRICS = {
    "metrics": list(LABEL_METRICS),
    "beta": 2,
    "fp_cost": 3,
    "fn_cost": "forecast",
}
SCORED = CHURN_EVALUATION | {"score": "score", "metrics": ["f1", *SCORE_METRICS]}
ALL_REGRESSION_METRICS = SPEND_EVALUATION | {"metrics": list(REGRESSION_METRICS), "quantile": 0.9}
TRAINED_BASELINE = {"baseline_from": "predictions", "baseline_by": ["region"]}
DEFINITIONS = {
    "labels": CHURN_EVALUATION | ALL_LABEL_METRICS | {"weight": "w", "count": "copies"},
    "classes": CHURN_EVALUATION | {"actual": "copies", "predicted": "w", "average": "macro"},
    "models": CHURN_EVALUATION
    | {"by": ["region"], "predicted": ["predicted", "other"], "baseline_column": "other"},
    "scores": SCORED | {"weight": "w"},
    "trained scores": SCORED | TRAINED_BASELINE,
    "binned": CHURN_EVALUATION | {"score": "score", "bins": 8, "baseline": "none"},
    "regression": ALL_REGRESSION_METRICS | {"weight": "w", "count": "copies"},
    "trained regression": ALL_REGRESSION_METRICS | TRAINED_BASELINE,
    "median": SPEND_EVALUATION | {"baseline": "median"},
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_history_equals_direct_query_except_for_noted_columns(job, name):
    definition = DEFINITIONS[name]
    job.write_config(churn=definition).run_evaluations()
    for roll_up in ROLL_UPS[: 2 if name == "models" else 3]:
        direct, stored = job.query_source(definition, **roll_up), job.query_history(**roll_up)
        noted_columns = [note.split()[0] for note in stored.notes] if roll_up else []
        frame, expected = stored.df(), direct.df()
        assert list(frame.columns[: len(expected.columns) if roll_up else None]) == list(
            expected.columns
        )
        assert_same_rows(frame, expected, noted_columns)
        for column in noted_columns:
            errors = abs(frame[column] - expected[column]) - frame.get(f"{column}_error", 0)
            assert (errors[frame[column].notna()] <= 1e-11).all()
        if noted_columns:
            assert_same_rows(job.query_history(**roll_up, from_source=True), direct)
    with duckdb.connect(job.db, read_only=True) as connection:
        assert_same_rows(connection.sql("FROM sqlmetrics.churn").df(), job.query_source(definition))


def test_only_estimated_and_unmergeable_columns_have_notes(job):
    spend = SPEND_EVALUATION | {"metrics": ["mae", "rmse", "r2", "median_ae", "mape"]}
    job.write_config(spend=spend).run_evaluations()
    notes = job.query_history("spend", grain="month").notes
    assert [note.split(" where ")[0] for note in notes] == [
        "baseline_mae is approximate",
        "median_ae is approximate",
        "baseline_median_ae is approximate",
        "baseline_mape is NULL",
    ]


def test_r2_of_large_values_is_merged_without_cancellation(job):
    job.execute_sql("""CREATE OR REPLACE TABLE predictions AS SELECT DATE '2024-01-01' + d AS scored_at,
        1e9 + y AS spend, 1e9 + p AS forecast FROM (VALUES (0, 1, 1), (0, 2, 2), (1, 3, 4)) t(d, y, p)""")
    job.write_config(spend=SPEND_EVALUATION | {"by": []}).run_evaluations()
    assert job.query_history("spend", grain="all").rows()[0]["r2"] == pytest.approx(0.5, rel=1e-12)
    job.execute_sql(
        "INSERT INTO predictions VALUES ('2024-01-01', 1e9 + 2, 1e9), ('2024-01-02', 1e9 + 9, 1e9)"
    )
    job.run_evaluations()
    expected = sk.r2_score([1, 2, 3, 2, 9], [1, 2, 4, 0, 0])
    assert job.query_history("spend", grain="all").rows()[0]["r2"] == pytest.approx(
        expected, rel=1e-12
    )
    job.execute_sql("UPDATE predictions SET spend = 0.1")
    job.run_evaluations()
    assert job.query_history("spend", grain="all").rows()[0]["r2"] is None


def test_refresh_is_idempotent_with_null_groups_and_dates(job):
    job.execute_sql("""CREATE OR REPLACE TABLE predictions AS SELECT * REPLACE (
        CASE WHEN id > 50 THEN scored_at END AS scored_at, spend * (1 + copy / 7) AS spend)
        FROM predictions, range(300) t(copy)""")
    job.write_config(churn=CHURN_EVALUATION, spend=SPEND_EVALUATION).run_evaluations()
    first = [job.query_history(name).rows() for name in ("churn", "spend")]
    assert [row["message"] for row in job.run_evaluations().rows()] == ["0 days changed."] * 2
    assert [job.query_history(name).rows() for name in ("churn", "spend")] == first
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE predictions SET actual = 1 - actual, spend = spend + 1e-4 WHERE id = 3",
        "UPDATE predictions SET actual = NULL, spend = NULL WHERE id = 3",
        "UPDATE predictions SET forecast = 2 * spend - forecast WHERE id = 3",
        "UPDATE predictions SET region = 'west' WHERE region IS NULL",
        "ALTER TABLE predictions ALTER actual TYPE BOOLEAN",
    ],
)
def test_refresh_detects_changes_to_old_rows(job, change):
    spend = SPEND_EVALUATION | {"metrics": ["mae", "bias"]}
    job.write_config(churn=CHURN_EVALUATION, spend=spend).run_evaluations()
    job.execute_sql(change)
    job.run_evaluations()
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))
    assert_same_rows(job.query_history("spend"), job.query_source(spend))


def test_purged_group_is_retained_while_other_groups_are_updated(job):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    purged_history = job.query_history(where="model = 'v1'")
    job.execute_sql("CREATE TABLE old AS FROM predictions WHERE model = 'v1'")
    job.execute_sql("DELETE FROM predictions WHERE model = 'v1'; UPDATE predictions SET actual = 1")
    job.run_evaluations()
    job.execute_sql("INSERT INTO predictions SELECT * REPLACE ('v3' AS model) FROM old")
    job.run_evaluations()
    assert job.query_history(where="model = 'v1'").rows() == purged_history.rows()
    assert_same_rows(job.query_history(where="model <> 'v1'"), job.query_source(CHURN_EVALUATION))


@pytest.mark.parametrize("default", [{}, {"label_default": 0}])
def test_label_purge_retains_history_but_label_correction_replaces_it(job, default):
    job.execute_sql("CREATE TABLE outcomes AS SELECT id, actual FROM predictions WHERE actual = 1")
    late_labels = CHURN_EVALUATION | {"labels": "outcomes", "key": "id"} | default
    job.write_config(churn=late_labels).run_evaluations()
    job.execute_sql("DELETE FROM outcomes WHERE id = (SELECT max(id) FROM outcomes)")
    job.run_evaluations()
    before = job.query_history()
    assert_same_rows(before, job.query_source(late_labels))
    for purge in ("id < 330", "TRUE"):
        job.execute_sql(f"DELETE FROM outcomes WHERE {purge}")
        job.run_evaluations()
        assert job.query_history().rows() == before.rows()


@pytest.mark.parametrize(
    "change",
    [{"threshold": 0.7}, {"by": ["model"]}, {"timezone": "Asia/Tokyo"}, {"actual": "other"}],
)
def test_changed_definition_creates_version_and_keeps_previous_one(job, change):
    first = CHURN_EVALUATION | {"score": "score"}
    job.write_config(churn=first).run_evaluations()
    before = job.query_history()
    job.execute_sql("DELETE FROM predictions WHERE id < 300")
    message = job.write_config(churn=first | change).run_evaluations().rows()[0]["message"]
    assert f"changed ({next(iter(change))}), so this is version 2" in message
    assert_same_rows(job.query_history(), job.query_source(first | change))
    assert job.query_history(version=1).rows() == before.rows()
    job.write_config(churn=first).run_evaluations()
    assert job.query_history().rows() == before.rows()


def test_equivalent_definition_with_new_metric_keeps_version(job):
    job.write_config(spend=SPEND_EVALUATION).run_evaluations()
    job.execute_sql("DELETE FROM predictions WHERE id < 60")
    equivalent = SPEND_EVALUATION | {
        "by": ["REGION", "model"],
        "timezone": "UTC",
        "baseline": "mean",
        "metrics": ["smape"],
    }
    assert job.write_config(spend=equivalent).run_evaluations().rows()[0]["version"] == 1
    job.write_config(spend=SPEND_EVALUATION).run_evaluations()
    weeks = job.query_history("spend", by=[], grain="week", metrics=["mse", "smape"]).df()
    assert weeks.n.sum() + weeks.n_skipped.sum() == 1200
    assert (list(weeks.mse.isna()), list(weeks.smape.isna())) == ([False] * 3, [True, False, False])


def test_from_source_skips_rows_with_purged_predictions(job):
    job.write_config(spend=SPEND_EVALUATION).run_evaluations()
    job.execute_sql("DELETE FROM predictions WHERE id < 10")
    job.run_evaluations()
    weeks = job.query_history("spend", by=[], grain="week", from_source=True)
    assert list(weeks.df().baseline_mae_error > 0) == [True, False, False]
    assert "row counts differ from the stored ones" in weeks.notes[0]


def test_from_source_ignores_later_days_and_uses_new_labels(job):
    job.write_config(spend=SPEND_EVALUATION).run_evaluations(as_of="2024-01-11")
    job.execute_sql("UPDATE predictions SET spend = 1 WHERE spend IS NULL")
    assert_same_rows(
        job.query_history("spend", grain="all", from_source=True),
        job.query_source(SPEND_EVALUATION, grain="all", until="2024-01-11"),
    )


@pytest.mark.parametrize("as_of", [None, "2024-01-21"])
@pytest.mark.parametrize("labels", [{}, {"labels": "outcomes", "key": "id"}])
def test_from_source_has_values_despite_null_date(job, as_of, labels):
    job.execute_sql("""UPDATE predictions SET scored_at = NULL WHERE id = 5;
        CREATE TABLE outcomes AS SELECT id, spend FROM predictions""")
    definition = SPEND_EVALUATION | labels | {"baseline": "median", "by": []}
    job.write_config(spend=definition).run_evaluations(as_of=as_of)
    expected = job.query_source(definition, grain="all", until=as_of).df()
    job.execute_sql(
        "INSERT INTO predictions SELECT * REPLACE ('2024-02-01' AS scored_at) FROM predictions LIMIT 9"
    )
    assert_same_rows(job.query_history("spend", grain="all", from_source=True), expected)


def test_from_source_total_equals_sum_of_groups(job):
    job.write_config(spend=SPEND_EVALUATION).run_evaluations()
    job.execute_sql("UPDATE predictions SET spend = 1 WHERE spend IS NULL AND model = 'v1'")
    job.execute_sql("INSERT INTO predictions FROM predictions WHERE model = 'v2' LIMIT 1")
    v1, v2, total = (
        job.query_history("spend", by="model", grain="all", totals=True, from_source=True).df().n
    )
    assert v1 + v2 == total


def test_missing_store_error_suggests_run(job):
    with pytest.raises(sm.WarehouseError, match="store.duckdb' does not exist.*`run`"):
        job.write_config('store = "store.duckdb"', spend=SPEND_EVALUATION).query_history("spend")


def test_incompatible_source_labels_leave_history_unmodified(job):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    before = job.query_history()
    job.execute_sql("""CREATE OR REPLACE TABLE predictions AS SELECT * REPLACE (if(actual, 'yes', 'no') AS actual,
        if(predicted, 'yes', 'no') AS predicted) FROM predictions WHERE id >= 60""")
    with pytest.raises(sm.Error, match="incompatible with the stored labels"):
        job.run_evaluations()
    assert job.query_history().rows() == before.rows()


def test_lookback_starts_from_previous_refresh(job):
    job.write_config(churn=CHURN_EVALUATION | {"lookback": "3 days"})

    def refresh_and_get_since(**options):
        return str(job.run_evaluations(**options).rows()[0]["since"])

    assert refresh_and_get_since(as_of="2024-01-08") == "None"
    job.execute_sql("UPDATE predictions SET actual = 1")
    assert refresh_and_get_since(as_of="2024-01-21") == "2024-01-05"
    assert refresh_and_get_since(as_of="2024-01-21") == "2024-01-18"
    assert_same_rows(
        job.query_history(since="2024-01-05"),
        job.query_source(CHURN_EVALUATION, since="2024-01-05"),
    )
    assert job.query_history(until="2024-01-05").df().tn.sum() > 0
    job.run_evaluations(since="2024-01-01", until="2024-01-05")
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))


def test_replay_does_not_remove_stored_labels(job):
    job.execute_sql("CREATE TABLE outcomes AS SELECT id, actual FROM predictions WHERE actual = 1")
    late_labels = CHURN_EVALUATION | {
        "labels": "outcomes",
        "key": "id",
        "label_default": 0,
        "label_delay": "5 days",
    }
    job.write_config(churn=late_labels).run_evaluations(as_of="2024-01-21")
    job.run_evaluations(as_of="2024-01-10")
    assert_same_rows(job.query_history(), job.query_source(late_labels, as_of="2024-01-21"))


@pytest.mark.slow
def test_sixty_daily_runs_with_late_and_corrected_labels_match_scikit_learn(job):
    random, start = np.random.default_rng(6), pd.Timestamp("2024-01-01")
    rows = pd.DataFrame({"id": range(2400), "model": random.choice(["v1", "v2"], 2400)})
    rows["scored_at"] = start + pd.to_timedelta(rows.id // 40, "D")
    rows["predicted"] = random.integers(0, 2, 2400)
    first = rows.assign(actual=rows.predicted ^ (random.random(2400) < 0.3))
    first["seen"] = first.scored_at + pd.to_timedelta(random.geometric(0.15, 2400) - 1, "D")
    second = first.sample(300, random_state=6).assign(actual=lambda frame: 1 - frame.actual)
    second["seen"] += pd.to_timedelta(random.integers(1, 30, 300), "D")
    labels = pd.concat([first, second])[["id", "actual", "seen"]].sort_values("seen")
    late_labels = {
        "labels": "outcomes",
        "key": "id",
        "labels_latest": "seen",
        "by": "model",
        "source": "scored",
    }
    job.write_config(
        churn=CHURN_EVALUATION | late_labels,
        errors=CHURN_EVALUATION | late_labels | {"task": "regression"},
    )
    db = duckdb.connect()
    for day_index in range(1, 61):
        today = start + datetime.timedelta(days=day_index)
        known_labels = labels[labels.seen < today]
        db.register("scored", rows[rows.scored_at < today])
        db.register("outcomes", known_labels)
        job.run_evaluations(db=db, as_of=today.date())
        joined_rows = rows[rows.scored_at < today].merge(
            known_labels.drop_duplicates("id", keep="last"), how="left"
        )
        arguments = {"db": db, "grain": "all"}
        stored = sm.history("churn", **arguments).df().merge(sm.history("errors", **arguments).df())
        for row, (_, group) in zip(stored.itertuples(), joined_rows.groupby("model"), strict=True):
            y, p = group.dropna().actual, group.dropna().predicted
            expected = [
                len(y),
                len(group) - len(y),
                sk.f1_score(y, p),
                sk.mean_absolute_error(y, p),
            ]
            assert [row.n, row.n_skipped, row.f1, row.mae] == pytest.approx(expected, rel=1e-9)
            if y.nunique() > 1:
                assert row.r2 == pytest.approx(sk.r2_score(y, p), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "chrun"}, "no history of 'chrun'.*Did you mean 'churn'"),
        ({"name": ""}, "name is required. Choose from: churn"),
        ({"by": "regoin"}, "Did you mean 'region'"),
        ({"where": "id > 3"}, "group columns, got 'id'"),
        ({"grain": "hour"}, "grain.*hour"),
        ({"since": "2024-01-02 08:00"}, "must be a date such as"),
        ({"version": 2}, "Choose from: 1"),
        ({"metrics": "f1"}, "only score metrics"),
        ({"metrics": "mae"}, "Unknown metric 'mae'"),
    ],
)
def test_invalid_history_argument_is_rejected(job, arguments, message):
    job.write_config(
        churn={k: v for k, v in SCORED.items() if k != "predicted"} | {"metrics": ["brier"]}
    ).run_evaluations()
    with pytest.raises(sm.Error, match=message):
        job.query_history(**arguments)


def test_newer_format_is_neither_read_nor_written(job):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    job.execute_sql("UPDATE sqlmetrics.format SET version = 3")
    for function in (job.query_history, job.run_evaluations):
        with pytest.raises(sm.Error, match="format 3.*Upgrade"):
            function()
    assert job.execute_sql("SELECT count(*) FROM sqlmetrics.log") == [(1,)]


def test_view_works_when_store_is_attached_under_another_name(job):
    job.write_config('store = "sqlmetrics.duckdb"', churn=CHURN_EVALUATION)
    original_bytes = job.db.read_bytes()
    job.run_evaluations()
    assert job.db.read_bytes() == original_bytes
    with duckdb.connect() as connection:
        connection.execute(
            f"ATTACH '{job.directory / 'sqlmetrics.duckdb'}' AS attached (READ_ONLY)"
        )
        assert_same_rows(connection.sql("FROM attached.sqlmetrics.churn").df(), job.query_history())


def test_format_1_store_can_be_read_and_refreshed():
    fixture_directory, db = Path(__file__).parents[1] / "support" / "stored", duckdb.connect()
    db.execute((fixture_directory / "format_1.sql").read_text())
    late_labels = {"labels": "outcomes", "key": "id", "score": "score", "weight": "w", "ci": 0.95}
    daily = {"db": db, "date": "day"}
    churn = sm.classification(
        "predictions", **daily, **late_labels, by="region", metrics=["f1", "roc_auc", "brier"]
    )
    spend = sm.regression(
        "predictions",
        **daily,
        actual="spend",
        predicted=["forecast", "score"],
        grain="month",
        ci=0.9,
    )
    db.execute("DELETE FROM predictions WHERE id < 12")
    for _ in range(2):
        assert_same_rows(sm.history("churn", db=db), churn)
        assert_same_rows(
            sm.history("spend", db=db, grain="month", ci=0.9),
            spend,
            ignored_columns=["baseline_mae"],
        )
        entries = sm.run(fixture_directory / "format_1.toml", db=db, as_of="2024-01-03").rows()
        assert {entry["version"] for entry in entries} == {1}
    assert db.sql("SELECT count(*) FROM sqlmetrics.log").fetchall() == [(9,)]


def test_stored_definition_and_metadata_have_format_1_names(job):
    definition = CHURN_EVALUATION | {
        "actual": "Other",
        "score": {"0": "score", "1": "score"},
        "average": "macro",
        "by": ["Region", "model"],
        "baseline": "majority",
        "grain": "week",
        "metrics": ["f1", "roc_auc"],
    }
    job.write_config(churn=definition, spend=SPEND_EVALUATION | {"ci": 0.9}).run_evaluations(
        as_of="2024-01-21"
    )
    with duckdb.connect(job.db) as connection:
        churn, spend = (
            connection.sql("FROM sqlmetrics.evaluations ORDER BY name").df().to_dict("records")
        )
    assert churn["definition"] == (
        '{"actual": "other", "average": "macro", "by": ["model", "region"], "class_labels": ["0", "1"], '
        '"class_scores": ["score", "score"], "date": "scored_at", "source": "predictions", '
        '"task": "classification", "timezone": "utc"}'
    )
    assert {"task": churn["task"], **json.loads(churn["arguments"])} == definition
    assert churn["folder"] == str(job.config_path.parent.resolve())
    assert "ci" in spend["stored_metrics"]
