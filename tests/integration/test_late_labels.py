"""Joining predictions to a separate source of labels with the `labels` option."""

import datetime

import duckdb
import pandas as pd
import pytest

import sqlmetrics as sm
from tests.support.interfaces import create_table, run_via_cli, run_via_python, run_via_sql

PREDICTIONS = {
    "id": [1, 2, 3, 4, None],
    "day::DATE": ["2024-01-01", "2024-01-01", "2024-01-09", "2024-01-09", "2024-01-01"],
    "predicted": [1, 1, 0, 1, 0],
}
ENUM_LABELS = {"id": [1], "actual::ENUM('fraud')": ["fraud"]}
ENUM_ARGUMENTS = {
    "predictions": {"id": [1, 2], "predicted": ["fraud", "ok"]},
    "positive": "fraud",
    "label_default": "ok",
}


@pytest.fixture(params=[run_via_python, run_via_cli, run_via_sql])
def run_label_join(request, warehouse):
    """A function that runs a query with `outcomes` as its labels, parametrized by interface."""

    def run_via_interface(
        outcomes, query_name="classification", predictions=PREDICTIONS, **arguments
    ):
        warehouse.create_table("predictions", predictions)
        warehouse.create_table("outcomes", outcomes)
        arguments = {"labels": "outcomes", "key": ["id"], **arguments}
        return request.param(warehouse, query_name, "predictions", arguments).to_pylist()

    return run_via_interface


def get_counts(row):
    return tuple(row[name] for name in ("n", "n_skipped", "tp", "fp", "fn", "tn"))


def test_unlabelled_predictions_are_skipped_and_null_keys_never_match(run_label_join):
    (row,) = run_label_join({"id": [1, 2, 3, 9, None], "actual": [1, 0, None, 1, 0]})
    assert get_counts(row) == (2, 3, 1, 1, 0, 0)


def test_labels_source_overrides_actual_column_of_predictions(run_label_join):
    stale_predictions = PREDICTIONS | {"actual": [0] * 5}
    (row,) = run_label_join({"id": [1, 3], "actual": [1, 0]}, predictions=stale_predictions)
    assert get_counts(row) == (2, 3, 1, 0, 0, 1)


@pytest.mark.parametrize("query_name", ["classification", "regression", "confusion"])
def test_conflicting_labels_raise_error_that_names_key(run_label_join, query_name):
    with pytest.raises(sm.Error, match=r"two labels for id = 2: 0 and 1.*labels.latest"):
        run_label_join({"id": [1, 2, 2], "actual": [1, 0, 1]}, query_name)


def test_duplicate_labels_and_conflicts_on_unmatched_keys_do_not_duplicate_rows(run_label_join):
    (row,) = run_label_join({"id": [1, 1, 1, 9, 9], "actual": [0, 0, None, 0, 1]})
    assert get_counts(row) == (1, 4, 0, 1, 0, 0)


def test_labels_latest_selects_newest_label_even_if_null(run_label_join):
    outcomes = {"id": [1, 1, 1, 2, 2], "actual": [1, 0, 1, 1, None], "seen": [1, 2, None, 1, 2]}
    (row,) = run_label_join(outcomes, labels_latest="seen")
    assert get_counts(row) == (1, 4, 0, 1, 0, 0)
    with pytest.raises(sm.Error, match="id = 1: 0 and 1, with the same 'seen'"):
        run_label_join({"id": [1, 1], "actual": [0, 1], "seen": [5, 5]}, labels_latest="seen")


@pytest.mark.parametrize("sql_type", ["INTEGER", "BOOLEAN", "DOUBLE"])
def test_label_delay_applies_to_default_and_observed_labels(run_label_join, sql_type):
    positives = {"id": [1, 4], f"actual::{sql_type}": [1, 1]}
    delay_arguments = {
        "label_default": False,
        "date": "day",
        "grain": "all",
        "label_delay": "7 days",
    }
    assert get_counts(run_label_join(positives, **delay_arguments, as_of="2024-01-16")[0]) == (
        2,
        3,
        1,
        1,
        0,
        0,
    )
    assert get_counts(run_label_join(positives, **delay_arguments, as_of="2024-01-17")[0]) == (
        4,
        1,
        2,
        1,
        0,
        1,
    )
    assert get_counts(run_label_join(positives, **delay_arguments)[0]) == (4, 1, 2, 1, 0, 1)


def test_label_delay_without_default_skips_recent_and_unlabelled_rows(run_label_join):
    delay_arguments = {
        "date": "day",
        "grain": "all",
        "label_delay": "7 days",
        "as_of": "2024-01-16",
    }
    assert get_counts(run_label_join({"id": [1, 4], "actual": [0, 1]}, **delay_arguments)[0]) == (
        1,
        4,
        0,
        1,
        0,
        0,
    )


@pytest.mark.parametrize(
    ("ids", "labels", "expected_options"),
    [([8, 9], [1, 0], ["`key`"]), ([1, 2], [1, 1], ["`label_default`"]), ([1, 2], [1, 0], [])],
)
def test_suspicious_join_adds_note(ids, labels, expected_options):
    predictions = pd.DataFrame({"id": [1, 2, 3], "predicted": [1, 1, 0]})
    outcomes = pd.DataFrame({"id": ids, "actual": labels})
    notes = sm.classification(predictions, labels=outcomes, key="id").notes
    assert [
        option for option in ("`key`", "`label_default`") if option in " ".join(notes)
    ] == expected_options


def test_label_default_supports_text_labels_and_regression_targets(run_label_join):
    predictions = {"id": [1, 2], "predicted": ["fraud", "ok"]}
    fraud_labels = {"id": [1], "actual": ["fraud"]}
    (row,) = run_label_join(
        fraud_labels, predictions=predictions, positive="fraud", label_default="ok"
    )
    assert get_counts(row) == (2, 0, 1, 0, 0, 1)
    (row,) = run_label_join({"id": [1], "actual": [5.5]}, "regression", label_default=0)
    assert (row["n"], row["mae"]) == (4, 6.5 / 4)


@pytest.mark.parametrize("default", ["maybe", 0.5])
def test_label_default_of_incompatible_type_is_rejected(run_label_join, default):
    with pytest.raises(sm.Error, match="not a value that the column 'actual' can hold"):
        run_label_join({"id": [1], "actual": [1]}, label_default=default)


@pytest.mark.parametrize("run_label_join", [run_via_python, run_via_cli], indirect=True)
def test_label_default_need_not_be_in_an_enum(run_label_join):
    (row,) = run_label_join(ENUM_LABELS, **ENUM_ARGUMENTS)
    assert get_counts(row) == (2, 0, 1, 0, 0, 1)


@pytest.mark.parametrize("run_label_join", [run_via_python, run_via_cli], indirect=True)
def test_text_keys_match_numeric_keys_by_value(run_label_join):
    (row,) = run_label_join({"id": ["001", "2.0", "3.4", "x"], "actual": [1, 1, 1, 1]})
    assert get_counts(row) == (2, 3, 2, 0, 0, 0)


@pytest.mark.parametrize("run_label_join", [run_via_sql], indirect=True)
def test_macro_rejects_what_it_cannot_convert(run_label_join):
    with pytest.raises(sm.Error, match="not a value that the column 'actual' can hold"):
        run_label_join(ENUM_LABELS, **ENUM_ARGUMENTS)
    with pytest.raises(sm.Error, match=r"'id' has incompatible types.*Cast one"):
        run_label_join({"id": ["1", "01", "x"], "actual": [1, 1, 1]})


def test_keys_that_a_floating_point_type_rounds_are_rejected(run_label_join):
    exact, rounding = {"id": [2**53 + 1]}, {"id::DOUBLE": [2**53]}
    for source_key, label_key in ((exact, rounding), (rounding, exact)):
        with pytest.raises(sm.Error, match="floating-point type rounds it"):
            run_label_join(label_key | {"actual": [1]}, predictions=source_key | {"predicted": [1]})


def test_rows_can_be_grouped_by_the_joined_label(run_label_join):
    rows = run_label_join({"id": [1, 2], "actual": [1, 0]}, by=["actual"])
    assert [(row["actual"], row["n"]) for row in rows] == [(0, 1), (1, 1), (None, 0)]


@pytest.mark.also_on_spark
def test_labels_key_joins_outcomes_while_key_pairs_models(run_query, warehouse):
    warehouse.create_table("outcomes", {"customer": [1, 2, 3], "actual": [1, 0, 1]})
    predictions = {
        "model": ["old"] * 6 + ["new"] * 6,
        "customer": [1, 2, 3] * 4,
        "week": [1, 1, 1, 2, 2, 2] * 2,
        "predicted": [1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 0, 0],
    }
    arguments = {"model": "model", "champion": "old", "metrics": ["accuracy"], "labels": "outcomes"}
    key = ["customer", "week"]
    (row,) = run_query("compare", predictions, key=key, labels_key=["customer"], **arguments)
    assert (row["n"], row["difference"]) == (6, pytest.approx(5 / 6 - 2 / 6))
    with pytest.raises(sm.Error, match=r"several rows for customer = 1.*labels.key"):
        run_query("compare", key=["customer"], **arguments)
    with pytest.raises(sm.Error, match=r"'outcomes' has no column 'week'.*`labels_key`"):
        sm.compare("predictions", db=warehouse.path, key=key, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": ["idd"]}, "no column 'idd'.*Did you mean 'id'"),
        ({"key": []}, "requires .*key"),
        ({"actual": "churned"}, "'outcomes' has no column 'churned'"),
        ({"labels": "outcome"}, "Did you mean 'outcomes'"),
        ({"label_default": 0, "label_delay": "7 days"}, "requires .*date"),
        ({"label_default": 0, "date": "day", "label_delay": "7"}, "such as '7 days'"),
    ],
)
def test_invalid_argument_is_rejected(warehouse, arguments, message):
    warehouse.create_table("predictions", PREDICTIONS)
    warehouse.create_table("outcomes", {"id": [1], "actual": [1]})
    with pytest.raises(sm.Error, match=message):
        sm.classification(
            "predictions", db=warehouse.path, **{"labels": "outcomes", "key": "id", **arguments}
        )


@pytest.mark.parametrize(
    "query_name",
    ["classification", "regression", "confusion", "classes", "thresholds", "calibration"],
)
def test_label_join_matches_query_on_prejoined_table(query_name):
    connection = duckdb.connect()
    create_table(
        connection,
        "prejoined",
        """SELECT i // 2 AS shop, i % 2 AS till, i % 3 AS label,
        CASE WHEN i % 7 > 0 THEN CAST(i % 5 < 2 AS INTEGER) END AS actual, (i * 37 % 100) / 100 AS score
        FROM range(60) t(i)""",
    )
    create_table(connection, "scored", "SELECT * EXCLUDE (actual) FROM prejoined")
    create_table(
        connection, "outcomes", "SELECT shop, till, actual FROM prejoined WHERE actual IS NOT NULL"
    )
    arguments = {"predicted" if query_name == "regression" else "score": "score", "by": "label"}
    query_function = getattr(sm, query_name)
    joined_result = query_function(
        "scored", db=connection, labels="outcomes", key=["shop", "till"], **arguments
    )
    pd.testing.assert_frame_equal(
        joined_result.df(), query_function("prejoined", db=connection, **arguments).df()
    )
    pd.testing.assert_frame_equal(
        connection.sql(joined_result.inline_sql).df(), joined_result.df(), check_dtype=False
    )


def test_labels_source_can_be_file_or_frame(tmp_path):
    (tmp_path / "scored.csv").write_text("ID;predicted;day\n007;1;01.01.2024\n008;0;01.01.2024\n")
    (tmp_path / "seen.csv").write_text("id,actual,at\n7,0,13/01/2024\n7,1,02/02/2024\n")
    frame = pd.DataFrame({"id": [7], "actual": [True], "at": [1]})
    for labels in (tmp_path / "seen.csv", frame):
        result = sm.classification(
            tmp_path / "scored.csv",
            labels=labels,
            key="id",
            labels_latest="at",
            date="day",
            label_default=0,
            label_delay=datetime.timedelta(days=3),
        )
        assert get_counts(result.rows()[0]) == (2, 0, 1, 0, 0, 1)
