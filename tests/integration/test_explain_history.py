"""`explain_change` on stored history, and in the message of a failed check."""

import pytest

import sqlmetrics as sm
from sqlmetrics.jobs import explanations
from tests.support.interfaces import run_cli
from tests.support.jobs import (
    CHURN_EVALUATION,
    MONTH_END,
    MONTH_EVALUATION,
    SPEND_EVALUATION,
    assert_same_rows,
)

SPLIT = "2024-01-12"
BREAK_WEST = "UPDATE scored SET predicted = 0, forecast = spend + 9 WHERE region = 'west' AND day_index >= {}"


def explain_history(job, **arguments):
    return sm.explain_change(evaluation="churn", config=job.config_path, split=SPLIT, **arguments)


@pytest.mark.parametrize(
    ("evaluation", "metrics", "ignored_columns"),
    [
        (CHURN_EVALUATION | {"weight": "w", "predicted": ["predicted", "other"]}, ["f1"], []),
        (CHURN_EVALUATION | {"score": "score", "count": "copies"}, ["accuracy", "recall"], []),
        (CHURN_EVALUATION | {"score": "score", "metrics": ["brier"]}, ["brier"], ["p_value"]),
        (SPEND_EVALUATION | {"metrics": ["wape"]}, ["rmse", "wape"], []),
        (SPEND_EVALUATION | {"weight": "w"}, ["bias"], ["p_value"]),
    ],
)
def test_history_gives_the_result_of_the_source(job, evaluation, metrics, ignored_columns):
    if isinstance(evaluation.get("predicted"), list):
        evaluation |= {"by": ["region", "copies"]}
    job.write_config(churn=evaluation).run_evaluations()
    arguments = {
        k: v for k, v in evaluation.items() if k not in ("task", "source", "by", "metrics")
    }
    for metric in metrics:
        selection = {"metric": metric, "since": "2024-01-03", "columns": "region"}
        direct = sm.explain_change("predictions", db=job.db, split=SPLIT, **arguments, **selection)
        assert_same_rows(explain_history(job, **selection), direct, ignored_columns)


def test_the_command_reads_history_without_the_source(job):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    job.execute_sql("DROP TABLE predictions")
    flags = ["--evaluation=churn", "--config", job.config_path, "--metric=f1", "--split", SPLIT]
    result = run_cli(
        "explain-change", *flags, "--by=model", "--where=region IS NOT NULL", "--format=csv"
    )
    assert [line.split(",")[:2] for line in result.stdout.splitlines()] == [
        ["model", "column_name"],
        *[["v1", "region"]] * 2,
        *[["v2", "region"]] * 2,
    ]


def test_history_has_no_test_for_clustered_rows_and_no_effect_for_a_missing_metric(job):
    job.write_config(churn=SPEND_EVALUATION | {"key": ["id", "scored_at"]}).run_evaluations()
    result = explain_history(job, metric="mae")
    assert result.df().p_value.isna().all()
    assert "cannot give a clustered test" in result.notes[0]
    assert explain_history(job, metric="mae", cluster=[]).df().p_value.notna().all()
    missing = explain_history(job, metric="smape")
    assert missing.df().rate_effect.isna().all()
    assert "stored without it" in missing.notes[-1]


def test_invalid_requests_on_history_are_errors(job):
    job.write_config(churn=CHURN_EVALUATION | {"average": "macro"}).run_evaluations()
    assert len(explain_history(job, metric="accuracy")) == 5
    for arguments, message in [
        ({"metric": "f1"}, "macro average"),
        ({"metric": "mae"}, "task is classification"),
        ({"columns": "score"}, "only the evaluation's group columns"),
        ({"by": ["model", "region"]}, "there is none"),
        ({"weight": "w"}, "cannot be combined"),
        ({"source": "predictions"}, "not both"),
        ({"split": "2024-01-12 08:00"}, "must be a date"),
        ({"evaluation": None, "source": "predictions"}, "require `evaluation`"),
    ]:
        defaults = {
            "evaluation": "churn",
            "config": job.config_path,
            "split": SPLIT,
            "metric": "accuracy",
        }
        with pytest.raises(sm.Error, match=message):
            sm.explain_change(**defaults | arguments)


def run_check(job, check, evaluation=MONTH_EVALUATION):
    job.write_config(churn=evaluation | {"checks": [check]})
    _, row = job.run_evaluations(as_of=MONTH_END, check=False).rows()
    assert row["outcome"] == "failed"
    return row["message"]


@pytest.mark.parametrize(
    ("check", "first_day", "expected"),
    [
        (
            {"check": "recall >= 0.95 * previous_recall", "by": []},
            23,
            "\nOverall, recall fell from",
        ),
        ({"check": "recall >= 0.5"}, 23, "\nOverall, recall fell from"),
        ({"check": "f1_low >= 0.8", "by": ["model"]}, 23, "\nFor model = v2, f1 fell from"),
        ({"anomaly": ["recall"], "by": ["model"]}, 26, "\nFor model = v1, recall fell from"),
    ],
)
def test_a_failed_check_names_the_segment(month_job, check, first_day, expected):
    month_job.execute_sql(BREAK_WEST.format(first_day))
    message = run_check(month_job, check)
    assert expected in message
    assert "region = west explains" in message
    assert month_job.execute_sql("SELECT message FROM sqlmetrics.log WHERE step = 'check'") == [
        (message,)
    ]


def test_a_rise_in_error_from_a_shift_in_mix_is_explained(month_job):
    month_job.execute_sql(BREAK_WEST.format(0))
    month_job.execute_sql(
        "DELETE FROM scored WHERE day_index >= 23 AND region <> 'west' AND id % 3 = 0"
    )
    evaluation = MONTH_EVALUATION | {
        "task": "regression",
        "actual": "spend",
        "predicted": "forecast",
    }
    message = run_check(month_job, {"check": "mae <= previous_mae", "by": []}, evaluation)
    assert "mae rose from 5.80 to 6.09" in message
    assert (
        "region = west explains 76% of that: its share of the rows went from 20% to 27%." in message
    )


@pytest.mark.parametrize(
    ("check", "changes"),
    [
        ("recall < 0.1", {"predicted": "actual"}),
        ("recall > 0.99", {"by": []}),
        ("recall > 0.99", {"average": "macro"}),
        ("n > 1e6", {}),
    ],
)
def test_nothing_is_named_without_a_drop_or_a_split(month_job, check, changes):
    month_job.execute_sql(BREAK_WEST.format(23))
    assert "explains" not in run_check(month_job, {"check": check}, MONTH_EVALUATION | changes)


def test_an_error_in_the_explanation_leaves_the_failure(month_job, monkeypatch):
    month_job.execute_sql(BREAK_WEST.format(23))
    monkeypatch.setattr(explanations, "to_records", lambda table: 1 / 0)
    assert run_check(month_job, {"check": "recall > 0.99", "by": []}).startswith("Check failed")
