"""Notes on a join to `labels`, and the checks that they leave undecided."""

import duckdb
import pandas as pd
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
lazy import tests.support.spark as spark

# Every prediction is flagged and 1 in 12 is positive, so the true precision is 0.083.
PREDICTIONS = pd.DataFrame(
    {
        "id": range(1200),
        "day": pd.Timestamp("2024-01-01"),
        "region": ["north"] * 600 + ["south"] * 600,
        "predicted": 1,
        "score": 0.9,
    }
)
OUTCOMES = pd.DataFrame({"id": range(1200), "actual": [int(i % 12 == 0) for i in range(1200)]})
POSITIVES = OUTCOMES[OUTCOMES.actual == 1]


def classify(labels, predictions=PREDICTIONS, **arguments):
    return sm.classification(predictions, labels=labels, **{"key": "id"} | arguments)


@pytest.mark.parametrize(
    ("query_name", "arguments", "condition"),
    [
        ("classification", {}, "precision >= 0.9"),
        ("classification", {"by": "region", "totals": True}, "precision >= 0.9"),
        ("classification", {"average": "macro"}, "accuracy >= 0.9"),
        ("classification", {"score": "score", "metrics": "log_loss"}, "brier < 0.1"),
        ("classes", {}, "precision >= 0.9"),
        ("confusion", {}, "n >= 0"),
        ("thresholds", {"score": "score", "at": 0.5}, "precision >= 0.9"),
        ("calibration", {"score": "score"}, "n >= 0"),
        ("compare", {"metrics": "accuracy"}, "verdict <> 'worse'"),
    ],
)
def test_check_is_undecided_if_labels_list_only_positives(query_name, arguments, condition):
    result = getattr(sm, query_name)(PREDICTIONS, labels=POSITIVES, key="id", **arguments)
    with pytest.raises(sm.CheckUndecided, match=r"Every label is positive.*`label_default`"):
        result.check(condition)


def test_macro_rejects_labels_that_list_only_positives():
    with duckdb.connect() as connection:
        sm.install(connection)
        connection.register("predictions", PREDICTIONS).register("positives", POSITIVES)
        call = "SELECT n FROM classification_metrics('predictions', labels := 'positives', key := 'id'{})"
        with pytest.raises(duckdb.Error, match=r"Every label is positive.*`label_default`"):
            connection.sql(call.format("")).fetchall()
        assert connection.sql(call.format(", label_default := 0")).fetchall() == [
            (len(PREDICTIONS),)
        ]


def test_only_positives_are_detected_among_text_labels():
    predictions, labels = PREDICTIONS.assign(predicted="fraud"), POSITIVES.assign(actual="fraud")
    for arguments in ({"positive": "fraud"}, {"average": "macro"}):
        with pytest.raises(sm.CheckUndecided):
            classify(labels, predictions, **arguments).check("accuracy >= 0.9")
    assert classify(labels, predictions, positive="ok").check("accuracy >= 0.9").notes == []


def test_cli_check_exits_with_3_until_a_default_is_set(warehouse):
    warehouse.create_table("predictions", PREDICTIONS.to_dict("list"))
    warehouse.create_table("positives", POSITIVES.to_dict("list"))
    command = ["classification", "predictions", "--db", warehouse.path, "--labels=positives"]
    command += ["--key=id", "--check=precision >= 0.9"]
    undecided = run_cli(*command)
    assert undecided.exit_code == 3
    assert "set --label-default" in undecided.stderr
    assert run_cli(*command, "--label-default=0").exit_code == 1


def test_failed_check_stays_failed():
    with pytest.raises(sm.CheckFailed):
        classify(POSITIVES, PREDICTIONS.assign(predicted=0)).check("recall >= 0.5")


def test_check_passes_if_every_prediction_that_is_due_has_a_label():
    days = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-03-01"])
    predictions = pd.DataFrame({"id": [0, 12, 5], "day": days, "predicted": [1, None, 1]})
    arguments = {"date": "day", "grain": "all", "label_delay": "7 days", "as_of": "2024-03-02"}
    assert classify(POSITIVES, predictions, **arguments).check("precision >= 0.9").notes == []


def test_group_with_only_positives_blocks_checks_unless_it_is_small():
    def classify_regions(positive_count):
        labels = pd.concat([OUTCOMES[:600], POSITIVES[POSITIVES.id >= 600][:positive_count]])
        return classify(labels, by="region")

    with pytest.raises(sm.CheckUndecided, match="In a group where most predictions have no label"):
        classify_regions(50).check("precision >= 0.05")
    classify_regions(2).check("precision >= 0.05")


def test_default_without_a_sufficient_delay_gets_a_note():
    (note,) = classify(POSITIVES, label_default=0).check("recall = 1").notes
    assert "Set `label_delay`" in note
    assert classify(POSITIVES, label_default=0, date="day", label_delay="0 days").notes == []
    events = POSITIVES.assign(day=pd.Timestamp("2024-01-02"))
    arguments = {"label_default": 0, "date": "day", "labels_date": "day", "label_window": "2 weeks"}
    assert classify(events, **arguments, label_delay="14 days").notes == []
    (note,) = classify(events, **arguments, label_delay="13 days").notes
    assert "`label_delay` is shorter than `label_window`" in note


def test_repeated_key_gets_a_note_unless_it_repeats_per_model():
    def count_notes(predictions, **arguments):
        notes = classify(OUTCOMES, predictions, **arguments).notes
        return sum(note.startswith("1,200 label keys match") for note in notes)

    models = pd.concat([PREDICTIONS.assign(model="a"), PREDICTIONS.assign(model="b")])
    weeks = pd.concat([PREDICTIONS, PREDICTIONS.assign(day=pd.Timestamp("2024-01-08"))])
    assert count_notes(weeks, date="day") == count_notes(weeks, label_default=0) == 1
    assert count_notes(models, date="day") == count_notes(models, by="model", label_default=0) == 0


def test_event_dates_without_a_time_of_day_get_a_note():
    events = POSITIVES.assign(day=pd.Timestamp("2024-01-01").date())
    arguments = {"label_default": 0, "date": "day", "labels_date": "day", "label_window": "1 day"}
    (note,) = classify(events, **arguments).notes
    assert "has no time of day" in note
    assert (
        classify(events, PREDICTIONS.assign(day=PREDICTIONS.day.dt.date), **arguments).notes == []
    )


@pytest.mark.spark
def test_notes_and_a_query_for_labels_on_spark():
    session = spark.get_local_session()
    predictions = session.sql(
        "SELECT id % 4 AS id, DATE_ADD(DATE '2024-01-01', INT(id)) AS day, 1 AS predicted FROM RANGE(8)"
    )
    labels = sm.query("SELECT id, 1 AS actual FROM RANGE(:count)", {"count": 3})
    result = classify(labels, predictions, date="day", grain="all")
    assert [note[:23] for note in result.notes] == [
        "Every label is positive",
        "3 label keys match pred",
    ]
    with pytest.raises(sm.CheckUndecided):
        result.check("precision >= 0.9")


def test_check_on_history_is_undecided_if_labels_list_only_positives(warehouse, tmp_path):
    warehouse.create_table("predictions", PREDICTIONS.to_dict("list"))
    warehouse.create_table("positives", POSITIVES.to_dict("list"))
    (config_path := tmp_path / "sqlmetrics.toml").write_text(
        f"""db = "{warehouse.path.name}"
        [evaluations.fraud]
        task = "classification"
        source = "predictions"
        date = "day"
        by = "region"
        labels = "positives"
        key = "id"
        """
    )
    sm.run(config_path)
    with pytest.raises(sm.CheckUndecided, match="Every label is positive"):
        sm.history("fraud", config=config_path).check("precision >= 0.9")
