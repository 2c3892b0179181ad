"""Checks on the feed itself, checks that need no labels, `anomaly`, and what the log records."""

import json
import logging

import numpy as np
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import JOINED_EVALUATION, MONTH_END, MONTH_EVALUATION

SCORED = MONTH_EVALUATION | {"score": "score", "by": ["model"], "metrics": ["f1"]}
DELAYED = SCORED | {"labels": "outcomes", "key": "id", "label_delay": "10 days"}
RECALL = {"check": "recall >= 0.6"}


def run_check(job, definition, check, change="SELECT 1", as_of=MONTH_END):
    job.execute_sql(change)
    job.write_config(churn=definition | {"checks": [check]})
    return job.run_evaluations(as_of=as_of, check=False).rows()[1]


@pytest.mark.parametrize(
    ("definition", "change", "problem"),
    [
        (SCORED, "DELETE FROM scored WHERE day_index > 23", "no predictions since 2024-01-24"),
        (
            SCORED,
            "DELETE FROM scored WHERE day_index BETWEEN 23 AND 28",
            "500 predictions from 2024-01-24, where 3,500",
        ),
        (
            SCORED,
            "DELETE FROM scored WHERE day_index > 22 AND model = 'v2' AND id % 20 > 1",
            "350 predictions",
        ),
        (DELAYED, "DELETE FROM scored WHERE day_index > 19", "no predictions since 2024-01-20"),
        (
            DELAYED,
            "DELETE FROM outcomes WHERE id >= 13000 AND id % 100 > 9",
            "350 labelled rows",
        ),
        (SCORED, "UPDATE scored SET predicted = NULL WHERE id % 200 > 1", "99% of the predictions"),
        (
            SCORED,
            "UPDATE scored SET predicted = NULL WHERE id % 10 > 3 AND day_index > 22",
            "60% of the predictions",
        ),
    ],
)
def test_incomplete_feed_is_undecided(month_job, definition, change, problem):
    entry = run_check(
        month_job, definition | {"predicted": "predicted"}, {"check": "n > 0"}, change
    )
    assert (entry["outcome"], problem in entry["message"]) == ("undecided", True)
    entry = run_check(
        month_job, definition | {"predicted": "predicted"}, {"check": "n > 0", "min_volume": 0}
    )
    assert entry["outcome"] == "passed"


@pytest.mark.parametrize(
    ("change", "last"),
    [
        ("DELETE FROM scored WHERE day_index % 7 > 0", "7 days"),
        ("DELETE FROM scored WHERE day_index % 7 > 4", "7 days"),
        ("DELETE FROM scored WHERE day_index % 7 > 4 AND id % 20 > 1", "1 day"),
    ],
    ids=["weekly", "weekdays", "quiet weekends"],
)
def test_regular_rhythm_passes_on_every_weekday(month_job, change, last):
    month_job.execute_sql(change)
    for day in range(24, 31):
        entry = run_check(month_job, SCORED, RECALL | {"last": last}, as_of=f"2024-01-{day}")
        assert entry["outcome"] == "passed", entry["message"]


def test_max_gap_allows_rows_that_arrive_late(month_job):
    month_job.execute_sql("DELETE FROM scored WHERE day_index > 19")
    outcomes = [
        run_check(month_job, DELAYED, RECALL | {"max_gap": gap})["outcome"]
        for gap in ("11 days", "10 days")
    ]
    assert outcomes == ["passed", "undecided"]


def test_labels_that_stop_arriving_are_undecided(month_job):
    change = "DELETE FROM outcomes WHERE id >= 23000 AND id % 100 > 9"
    assert (
        run_check(month_job, JOINED_EVALUATION, RECALL | {"by": []}, change, "2024-01-24")[
            "outcome"
        ]
        == "passed"
    )
    entry = run_check(month_job, JOINED_EVALUATION, RECALL | {"by": []})
    assert (entry["outcome"], "700 labelled rows" in entry["message"]) == ("undecided", True)


def test_feed_metrics_use_the_latest_rows_and_match_numpy(month_job):
    check = {"check": "score_psi < 0.1 AND share_flagged < previous_share_flagged + 0.5", "by": []}
    definition = DELAYED | {"label_delay": "45 days"}
    assert run_check(month_job, definition, check)["outcome"] == "passed"
    entry = run_check(
        month_job, definition, check, "UPDATE scored SET score = sqrt(score) WHERE day_index > 22"
    )
    scores = np.array(month_job.execute_sql("SELECT score FROM scored ORDER BY id")).ravel()
    earlier, recent = scores[:23_000], scores[23_000:]
    edges = np.quantile(earlier, np.arange(1, 10) / 10)
    expected, observed = (
        np.bincount(np.digitize(s, edges), minlength=10) / len(s) for s in (earlier, recent)
    )
    (values,) = entry["results"]
    assert (entry["outcome"], entry["n"], str(entry["since"])) == ("failed", 7000, "2024-01-24")
    assert values["score_psi"] == pytest.approx(
        np.sum((observed - expected) * np.log(observed / expected)), rel=0.03
    )
    assert values["share_flagged"] == pytest.approx(np.mean(recent >= 0.5))
    assert values["previous_share_flagged"] == pytest.approx(np.mean(earlier[-7000:] >= 0.5))


@pytest.mark.parametrize("metric", ["score_psi", "share_flagged"])
def test_anomaly_finds_a_broken_feed_on_the_next_night(month_job, metric):
    definition, check = DELAYED | {"label_delay": "45 days"}, {"anomaly": [metric]}
    assert run_check(month_job, definition, check)["outcome"] == "passed"
    change = "UPDATE scored SET score = score / 2 WHERE day_index = 29 AND model = 'v2'"
    entry = run_check(month_job, definition, check, change)
    assert (entry["outcome"], [row["model"] for row in entry["groups"]]) == ("failed", ["v2"])


@pytest.mark.parametrize(
    ("definition", "metric", "change"),
    [
        (SCORED, "roc_auc", "score = if(hash(id, 9) % 3 = 0, 0.5, score)"),
        (SCORED, "recall", "score = if(hash(id, 9) % 2 = 0, 0, score)"),
        (SCORED, "score_psi", "score = score * score"),
        (
            MONTH_EVALUATION | {"task": "regression", "actual": "spend", "predicted": "forecast"},
            "bias",
            "forecast = spend",
        ),
    ],
)
def test_anomaly_fails_until_the_new_level_is_accepted(month_job, definition, metric, change):
    check = {"anomaly": metric, "last": "3 days", "by": []}
    month_job.execute_sql(f"UPDATE scored SET {change} WHERE day_index >= 12")
    entries = [
        run_check(month_job, definition, check, as_of=f"2024-01-{day}")
        for day in ("05", 13, 15, 31)
    ]
    assert [entry["outcome"] for entry in entries] == ["undecided", "passed", "failed", "failed"]
    assert str(entries[-1]["groups"][0]["failing_since"]) in (
        "2024-01-11",
        "2024-01-12",
        "2024-01-13",
    )
    assert (
        run_check(month_job, definition, check | {"learn_from": "2024-01-13"})["outcome"]
        == "passed"
    )


def test_anomaly_ignores_an_improvement(month_job):
    change = "UPDATE scored SET score = actual WHERE day_index > 25"
    assert run_check(month_job, SCORED, {"anomaly": ["f1", "brier"]}, change)["outcome"] == "passed"


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"anomaly": "recal"}, "Did you mean 'recall'"),
        ({"anomaly": "score_psi"}, "requires score"),
        ({"anomaly": "f1", "check": "n > 0"}, "either a condition"),
        ({"check": "n > 0", "learn_from": "2024-01-01"}, "learn_from requires anomaly"),
        ({"check": "n > 0", "severity": "low"}, "one of error, warn"),
    ],
)
def test_invalid_check_is_rejected(month_job, check, message):
    with pytest.raises(sm.Error, match=message):
        month_job.write_config(churn=MONTH_EVALUATION | {"checks": [check]}).run_evaluations(
            as_of=MONTH_END
        )


def test_warning_is_reported_without_changing_the_exit_code(month_job, caplog):
    month_job.write_config(
        churn=SCORED | {"checks": [{"check": "recall > 0.99", "severity": "warn"}]}
    )
    process = run_cli("run", month_job.config_path, "--as-of", MONTH_END)
    assert (process.exit_code, process.stderr[:14]) == (0, "Warning: churn")
    assert [(r.name, r.levelno) for r in caplog.records] == [("sqlmetrics", logging.WARNING)]


def test_log_and_exception_have_the_compared_values(month_job):
    month_job.write_config(
        churn=SCORED | {"checks": ["recall > 0", "model = 'v1' OR recall > 0.99"]}
    )
    with pytest.raises(sm.CheckFailed) as raised:
        month_job.run_evaluations(as_of=MONTH_END)
    result = month_job.query_source(SCORED, grain="all", since="2024-01-24", metrics="recall")
    expected = [{"model": row["model"], "recall": row["recall"]} for row in result.rows()]
    ((results,),) = month_job.execute_sql(
        "SELECT results FROM sqlmetrics.log WHERE outcome = 'passed'"
    )
    assert json.loads(results) == [row | {"n": 3500, "n_skipped": 0} for row in expected]
    assert raised.value.rows == [
        {"evaluation": "churn", "check": "model = 'v1' OR recall > 0.99", **expected[1]}
    ]
    with pytest.raises(sm.CheckFailed) as raised:
        result.check("recall > 0.99")
    assert raised.value.rows == expected


@pytest.mark.parametrize("check", [{"check": "precision >= 0.9"}, {"anomaly": "precision"}])
def test_labels_that_list_only_positives_do_not_pass(month_job, check):
    entry = run_check(month_job, JOINED_EVALUATION, check, "DELETE FROM outcomes WHERE actual = 0")
    assert (entry["outcome"], "set label_default" in entry["message"]) == ("undecided", True)
    refresh = month_job.write_config(
        churn=JOINED_EVALUATION | {"label_default": 0}
    ).run_evaluations()
    assert "Set label_delay" in refresh.rows()[0]["notes"][0]


def test_job_takes_event_labels_from_a_query(month_job):
    events = "SELECT id AS account, scored_at + INTERVAL 2 DAY AS churned_at FROM scored WHERE actual = 1"
    month_job.execute_sql(
        "CREATE VIEW weekly AS SELECT * EXCLUDE (actual), id AS account FROM scored"
    )
    labels = {
        "labels_query": events,
        "labels_key": "account",
        "labels_date": "churned_at",
        "label_default": 0,
    }
    entry = run_check(
        month_job, SCORED | labels | {"source": "weekly", "label_window": "5 days"}, RECALL
    )
    expected = month_job.query_source(
        SCORED, grain="all", since="2024-01-19", until="2024-01-26", metrics="recall"
    )
    assert (entry["outcome"], str(entry["until"])) == ("passed", "2024-01-26")
    assert [row["recall"] for row in entry["results"]] == [row["recall"] for row in expected.rows()]


@pytest.mark.parametrize("check", [{"check": "score_psi < 0.1"}, {"anomaly": ["score_psi", "f1"]}])
def test_group_names_do_not_collide_with_internal_columns(month_job, check):
    change = "ALTER TABLE scored RENAME model TO unit; ALTER TABLE scored RENAME region TO value"
    entry = run_check(month_job, SCORED | {"by": ["unit", "value"]}, check, change)
    assert (entry["outcome"], entry["results"][0]["value"]) == ("passed", "centre")


@pytest.mark.parametrize("check", [RECALL, {"anomaly": "recall"}])
def test_labels_that_stop_in_one_group_are_undecided(month_job, check):
    definition = JOINED_EVALUATION | {"by": ["model"]}
    change = "DELETE FROM outcomes WHERE id >= 24000 AND id % 2 = 0"
    assert run_check(month_job, definition, check, change, "2024-01-24")["outcome"] == "passed"
    entry = run_check(month_job, definition, check)
    assert (entry["outcome"], [row["model"] for row in entry["groups"]]) == ("undecided", ["v1"])


def test_metric_that_becomes_undefined_is_undecided(month_job):
    change = "UPDATE scored SET score = 0 WHERE day_index > 23"
    assert run_check(month_job, SCORED, {"anomaly": "precision"}, change)["outcome"] == "undecided"
