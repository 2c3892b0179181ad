"""Edge cases that metric libraries often mishandle, run through every interface."""

import datetime
import os
import shutil
import subprocess
import sys

import pytest
from pytest import approx

import sqlmetrics as sm
from tests.support.oracle import assert_metric_values

pytestmark = pytest.mark.also_on_spark
NAN = float("nan")


def build_count_table(tp, fn, fp, tn):
    return {"actual": [1, 1, 0, 0], "predicted": [1, 0, 1, 0], "rows": [tp, fn, fp, tn]}


def build_table(actual, predicted, **extra_columns):
    return {"actual": list(actual), "predicted": list(predicted), **extra_columns}


def test_worked_example_has_expected_metrics(run_query):
    (row,) = run_query("classification", build_count_table(240, 160, 120, 1480), count="rows")
    assert row == approx(
        {
            "n": 2000, "n_skipped": 0, "tp": 240, "fp": 120, "fn": 160, "tn": 1480,
            "accuracy": 0.86, "baseline_accuracy": 0.8, "precision": 2 / 3, "baseline_precision": None,
            "recall": 0.6, "baseline_recall": 0, "f1": 12 / 19, "baseline_f1": 0,
        }
    )  # fmt: skip
    negative_class_row, _ = run_query("classes", count="rows")
    assert_metric_values(
        negative_class_row, {"class": 0, "support": 1600, "precision": 37 / 41, "recall": 0.925}
    )


@pytest.mark.parametrize(
    ("query_name", "columns", "arguments", "expected"),
    [
        pytest.param(
            "classification", build_count_table(150, 50, 100, 700), {"count": "rows"},
            {"accuracy": 0.85, "precision": 0.6, "recall": 0.75, "f1": 2 / 3, "baseline_accuracy": 0.8},
            id="second worked example",
        ),
        pytest.param(
            "classification", build_table([1, 0, 0], [0, 0, 0]), {}, {"f1": 0, "precision": None},
            id="no predicted positives",
        ),
        pytest.param(
            "classification", build_table("aabbc", "abbbc", g=[1, 1, 1, 1, 2]), {"average": "macro", "by": "g"},
            {"f1": 11 / 15}, id="class present only in another group",
        ),
        pytest.param(
            "classification", build_table("aabc", "aabb"), {"average": "macro"}, {"f1": 5 / 9, "precision": 0.5},
            id="class never predicted",
        ),
        pytest.param(
            "classification", build_table([1, 0, 2], [1.0, -0.0, 1.0]), {"average": "macro"}, {"accuracy": 2 / 3},
            id="integer against double",
        ),
        pytest.param(
            "classification", {"actual::FLOAT": [0.1, 2.5], "predicted::DECIMAL(5,3)": [0.1, 2.5]},
            {"average": "macro"}, {"accuracy": 1}, id="float against decimal",
        ),
        pytest.param(
            "classification", build_table([2**60, 2**60 + 1], [2**60, 2**60]), {"average": "micro"},
            {"accuracy": 0.5}, id="integer labels beyond DOUBLE precision",
        ),
        pytest.param(
            "classification", build_table(["1.1", "1.10"], ["1.1", "1.1"]), {"average": "micro"},
            {"accuracy": 0.5}, id="text is compared as text",
        ),
        pytest.param(
            "classification", build_table("aAa", "aAA"), {"average": "micro"}, {"accuracy": 2 / 3},
            id="case-sensitive labels",
        ),
        pytest.param(
            "classification", build_table(["YES", "no", "no"], ["YES", "YES", "no"]), {}, {"tp": 1, "fp": 1, "tn": 1},
            id="case-insensitive yes",
        ),
        pytest.param(
            "classification", build_table([True, False, False], [1, 1, 0]), {"positive": 0}, {"tp": 1, "fn": 1, "tn": 1},
            id="false as positive label",
        ),
        pytest.param(
            "classification", build_table([1.0, 2.0, NAN], [2, 2, 1]), {"positive": 2.0},
            {"tp": 1, "fp": 1, "n_skipped": 1}, id="NaN label",
        ),
        pytest.param(
            "classification", build_table(["ok", "ok"], ["ok", "ok"]), {"positive": "fraud"}, {"tn": 2, "recall": None},
            id="positive label absent",
        ),
        pytest.param(
            "classification", {"actual": [1, 0, 0, 1], "s": [0.9, 0.2, NAN, None]}, {"score": "s"},
            {"tp": 1, "tn": 1, "fp": 0, "n": 2, "n_skipped": 2}, id="NaN score",
        ),
        pytest.param(
            "classification", {"actual": [1], "s::FLOAT": [0.7]}, {"score": "s", "threshold": 0.7}, {"tp": 1},
            id="FLOAT at the threshold",
        ),
        pytest.param(
            "classification", {"actual": [1, 0], "s::DECIMAL(4,3)": [0.7, 0.699]}, {"score": "s", "threshold": 0.7},
            {"tp": 1, "tn": 1}, id="DECIMAL at the threshold",
        ),
        pytest.param(
            "classification", {"actual": [1, 0], "s": [3, 2]}, {"score": "s", "threshold": 2.4}, {"tp": 1, "tn": 1},
            id="integer scores",
        ),
        pytest.param(
            "classification", build_table([1, 0, 0, 1], [0, 1, 0, 1], value=[100, 7, 8, 50]),
            {"fp_cost": 10, "fn_cost": "value"}, {"cost": 110, "baseline_cost": 150}, id="cost from a column",
        ),
        pytest.param(
            "classification", build_count_table(*[3 * 10**12, 10**12, 10**12, 3 * 10**12]), {"count": "rows", "metrics": "mcc"},
            {"mcc": 0.5}, id="counts whose product overflows",
        ),
        pytest.param(
            "classification", build_table("abc", "aaa", w=[0.1, 0.2, 0.7]),
            {"average": "macro", "weight": "w", "metrics": "mcc"}, {"mcc": None, "baseline_mcc": None},
            id="0/0 stays NULL despite rounding error",
        ),
        pytest.param(
            "classification", build_table([1, 0, 2], [1, 0, 2], c=[1, 2, 0]), {"count": "c"}, {"n": 3},
            id="row with count 0 is ignored",
        ),
        *(
            pytest.param(
                "classification", {"actual": [1, 0, 1, 0, 1][::step], "s": [0.7, 0.7, 0.4, 0.4, 0.9][::step]},
                {"score": "s"}, {"roc_auc": 2 / 3, "baseline_roc_auc": 0.5}, id=f"tied scores, step {step}",
            )
            for step in (1, -1)
        ),
        pytest.param(
            "classification", {"actual": [0, 1, 1], "s": [0.3] * 3}, {"score": "s"}, {"roc_auc": 0.5}, id="all scores tied",
        ),
        pytest.param(
            "classification", {"actual": [0, 0, 0], "s": [0.1, 0.2, 0.3]}, {"score": "s"}, {"roc_auc": None},
            id="AUC of one class",
        ),
        pytest.param(
            "classification", {"actual": ["fraud"] * 2 + ["ok"] * 3, "s": [0.9, 0.4, 0.5, 0.2, 0.1]},
            {"score": "s", "positive": "fraud"}, {"roc_auc": 5 / 6}, id="positive label sorts first",
        ),
        pytest.param(
            "classification", {"actual": [1, 0], "s": [3.5, -8]}, {"score": "s", "metrics": "roc_auc"},
            {"roc_auc": 1}, id="AUC of logits without threshold",
        ),
        pytest.param(
            "thresholds", {"actual": [1], "s::FLOAT": [0.7]}, {"score": "s", "at": 0.7}, {"tp": 1},
            id="FLOAT at a listed threshold",
        ),
        pytest.param(
            "thresholds", {"actual": [1, 0], "s": [0.2, 0.8]},
            {"score": "s", "best": "recall", "subject_to": "precision > 0.9"},
            {"threshold": None, "n": 2, "tp": None, "recall": None}, id="no feasible threshold",
        ),
        pytest.param(
            "classification", {"actual": [2, 10, 7], "a": [0.6, 0.3, 0.1], "b": [0.3, 0.6, 0.5], "c": [0.1, 0.1, 0.4]},
            {"score": {10: "b", 2: "a", 7: "c"}, "average": "macro"}, {"accuracy": 2 / 3, "roc_auc": 1},
            id="a score per class",
        ),
        pytest.param(
            "classification", {"actual": [1, 0], "a": [0.9, 0.2], "b": [0.1, 0.8]},
            {"score": {"true": "a", "false": "b"}, "average": "macro"}, {"accuracy": 1, "n": 2},
            id="classes named true and false",
        ),
        pytest.param(
            "classification", {"actual::ENUM('x')": ["x", "x"], "a": [0.9, 0.2], "b": [0.1, 0.8]},
            {"score": {"x": "a", "y": "b"}, "average": "macro"}, {"accuracy": 0.5, "n": 2},
            id="class missing from ENUM",
        ),
        pytest.param("regression", build_table([1, 2, 3], [11, 12, 13]), {}, {"r2": -149}, id="R2 differs from squared correlation"),
        pytest.param("regression", build_table([0.1] * 3, [0.2, 0.1, 0.1]), {}, {"r2": None}, id="constant target"),
        pytest.param(
            "regression", "SELECT 0.1::DOUBLE AS actual, i AS predicted, 1 / (i + 3) AS w FROM range(300000) t(i)",
            {"weight": "w"}, {"r2": None}, id="constant target with many rows",
        ),
        pytest.param(
            "regression", build_table([1e9 + 1, 1e9 + 2, 1e9 + 3], [1e9 + 1, 1e9 + 2, 1e9 + 4]), {}, {"r2": 0.5},
            id="large values",
        ),
        pytest.param(
            "regression", {"actual::INTEGER": [2**31 - 1, 0], "predicted::INTEGER": [-(2**31), 0]}, {},
            {"mae": (2**32 - 1) / 2}, id="integer overflow",
        ),
        pytest.param(
            "regression", build_table([1, NAN, 3, 5], [2, 2, 3, NAN]), {}, {"mae": 0.5, "baseline_mae": 1, "n_skipped": 2},
            id="NaN regression value",
        ),
        pytest.param(
            "regression", "SELECT 1 AS actual, 1 AS predicted WHERE false", {}, {"n": 0, "mae": None},
            id="empty regression input",
        ),
        pytest.param(
            "classification", "SELECT 1 AS actual, 1 AS predicted WHERE false", {"zero_division": 1},
            {"n": 0, "tp": 0, "f1": None}, id="empty classification input",
        ),
    ],
)  # fmt: skip
def test_first_result_row_has_expected_values(run_query, query_name, columns, arguments, expected):
    assert_metric_values(run_query(query_name, columns, **arguments)[0], expected)


@pytest.mark.parametrize("query_name", ["classification", "regression", "confusion", "classes"])
def test_grouped_empty_input_returns_no_rows(run_query, query_name):
    assert (
        run_query(query_name, "SELECT 1 AS g, 1 AS actual, 1 AS predicted WHERE false", by="g")
        == []
    )


def test_single_class_group_does_not_affect_other_groups(run_query):
    negative_group, positive_group = run_query(
        "classification", build_table([0, 0, 0, 1], [0, 0, 0, 1], g=list("aaab")), by="g"
    )
    assert_metric_values(
        negative_group, {"tn": 3, "accuracy": 1, "precision": None, "recall": None, "f1": None}
    )
    assert positive_group["f1"] == 1


@pytest.mark.parametrize("actual", ["baab", "abba", "bbaa"])
@pytest.mark.parametrize(("positive", "expected_recall"), [("a", 1), ("b", 0)])
def test_majority_tie_resolves_to_smallest_label(run_query, actual, positive, expected_recall):
    (row,) = run_query("classification", build_table(actual, "bbbb"), positive=positive)
    assert row["baseline_recall"] == expected_recall
    assert [row["baseline_recall"] for row in run_query("classes")] == [1, 0]


def test_rollup_level_distinguishes_total_from_null_group(run_query):
    table = build_table([1, 0, 1, 0], [1, 0, 0, 0], g=["a", "a", None, None])
    rows = run_query("classification", table, by="g", totals=True)
    assert [(row["g"], row["rollup_level"], row["accuracy"]) for row in rows] == [
        ("a", 0, 1),
        (None, 0, 0.5),
        (None, 1, 0.75),
    ]


def test_r2_of_large_values_is_stable_when_partitions_merge(run_query):
    table = build_table([1e9 + 1, 1e9 + 2, 1e9 + 3], [1e9 + 1, 1e9 + 2, 1e9 + 4], g=[1, 2, 2])
    assert run_query("regression", table, by="g", totals=True)[-1]["r2"] == approx(0.5)


@pytest.mark.parametrize(
    ("actual", "arguments", "expected_cells"),
    [
        (["fraud", "ok"], {"positive": "fraud"}, [("fraud", "ok"), ("ok", "fraud")]),
        ([True, True], {}, [(True, False), (True, True)]),
        (["no", "no"], {}, [("no", "no"), ("no", "yes")]),
        (["spam", "spam"], {"positive": "spam"}, [("spam", "not spam"), ("spam", "spam")]),
    ],
)
def test_thresholded_score_maps_to_actual_label_values(
    run_query, actual, arguments, expected_cells
):
    rows = run_query("confusion", {"actual": actual, "s": [0.2, 0.8]}, score="s", **arguments)
    assert [(row["actual"], row["predicted"]) for row in rows] == expected_cells


@pytest.mark.parametrize(
    ("query_name", "columns", "arguments", "message"),
    [
        ("classification", build_table(["fraud", "ok"], ["ok", "ok"]), {}, "positive label is ambiguous.*'fraud', 'ok'"),
        ("classification", build_table([1, 0, 0.5], [1, 0, 1]), {}, "more than two.*average.*class.*0, 0.5, 1"),
        ("classification", build_table("ab", "ab"), {"positive": "c"}, "more than two.*'a', 'b'.* is 'c'"),
        ("classification", build_table([0, 0], [0, 0]), {"positive": "fraud"}, "cannot be compared"),
        ("classification", build_table([1, 2], [1, 2]), {}, "positive label is ambiguous"),
        ("classification", build_table(["Yes"], ["Yes"]), {"positive": "yes"}, "spelled.*'Yes'.*'yes'"),
        ("classification", build_table(["Yes", "No"], ["yes", "no"]), {}, "spelled.*'No', 'Yes'.*'no', 'yes'"),
        ("classification", build_table(["yes", "no"], ["True", "False"]), {}, "spelled.*'no', 'yes'.*'False', 'True'"),
        ("classification", build_table([1], [1]), {"score": "actual", "baseline_column": "actual", "metrics": "brier"}, "holds labels"),
        ("classes", build_table(["cat", "dog"], ["cat ", "dog"]), {}, "spelled.*'cat', 'dog'.*'cat ', 'dog'"),
        ("confusion", build_table(["caf\u00e9"], ["cafe\u0301"]), {}, "spelled"),
        ("classes", build_table(["1", "2"], ["1.0", "2.0"]), {}, "spelled"),
        ("classes", build_table(["1", "0.6"], [1, 1]), {}, "cannot be compared.*'0.6', '1'.*has 1"),
        ("classes", build_table([1, 0], [0.9, 0.2]), {}, "fractions.*score"),
        ("classes", build_table(["cat", "dog"] * 10, ["chat", "chien"] * 10), {}, "none in common"),
        ("classes", build_table([1, float("inf")], [1, 1]), {}, "infinite.*actual has 1, inf"),
        ("classes", "SELECT i AS actual, i AS predicted FROM range(10001) t(i)", {}, "more than 10,000 classes"),
        (
            "classes",
            "SELECT 'c' || i AS actual, if(i = 99, 'C', 'c') || i AS predicted FROM range(100) t(i)",
            {},
            "spelled.*has 'c99' and others.*has 'C99' and others",
        ),
        ("classification", {"actual": [1], "s": [2.5]}, {"score": "s"}, "'s' holds scores outside 0 to 1.*threshold"),
        ("classification", {"actual": [1], "s": [float("inf")]}, {"score": "s", "threshold": 0}, "'s' holds an infinite"),
        ("classification", {"actual": [1], "s": [2.5]}, {"score": "s", "metrics": "brier"}, "'s'.*need probabilities"),
        ("calibration", {"actual": [1], "s": [-0.1]}, {"score": "s"}, "'s'.*need probabilities"),
        ("calibration", {"actual": [1], "s": [0.1]}, {"score": "s", "bins": 10**9}, "from 1 to 1,000,000"),
        ("thresholds", {"actual": list("ab"), "s": [1, 2]}, {"score": "s"}, "positive label is ambiguous"),
        ("thresholds", {"actual": [1], "s": [1]}, {"score": "s", "best": "mae"}, "must be one of.*got 'mae'"),
        ("thresholds", {"actual": [1], "s": [1]}, {"score": "s", "best": "cost"}, "cost requires"),
        ("thresholds", {"actual": [1], "s": [1]}, {"score": "s", "at": "some"}, "finite numbers, or all"),
        ("classification", build_table([1], [1]), {"metrics": "roc_auc"}, "requires .*score"),
        (
            "classification", {"actual": list("abc"), "s": [0.5] * 3}, {"score": {"a": "s", "b": "s"}, "average": "macro"},
            "label 'c' has no column",
        ),
        ("classification", build_table([1], [1], w=[-1]), {"weight": "w"}, "'w' holds a negative"),
        ("classification", build_table([1], [1], c=[1.5]), {"count": "c"}, "'c' holds a count that is not an integer"),
        ("regression", build_table([1], [1], c=[1e30]), {"count": "c"}, "'c' holds a count"),
        ("regression", build_table([float("inf")], [float("inf")]), {}, "'actual' holds an infinite"),
        ("regression", build_table([1], [1], b=[-float("inf")]), {"predicted": ["predicted", "b"]}, "'b' holds an infinite"),
        ("regression", build_table(["a"], [1]), {}, "'actual' is not numeric"),
        ("regression", build_table([1], [1], d=[20240101]), {"date": "d"}, "'d' does not hold dates"),
        ("regression", build_table([1], [1], d=["01/02/2024"]), {"date": "d", "until": "2030-01-01"}, "'d' holds infinity, or text that is not a date"),
        ("regression", build_table([1], [1]), {"actual": "actuel"}, "(?s)actuel.*actual"),
        ("regression", build_table([1], [1], mae=[1]), {"by": "mae"}, "two columns named 'mae'"),
        ("regression", build_table([1], [1], N=[1]), {"by": "N"}, "two columns named 'n'"),
        ("regression", build_table([1], [1]), {"metrics": "rsme"}, "Unknown metric 'rsme'.*Did you mean 'rmse'"),
        ("regression", build_table([1], [1]), {"metrics": ["mae", "MAE"]}, "two columns named 'mae'"),
        ("regression", build_table([1], [1]), {"baseline": "majority"}, "must be one of.*got 'majority'"),
        ("regression", build_table([1], [1]), {"grain": "week"}, "grain.* requires .*date"),
        ("regression", build_table([1], [1]), {"quantile": 1.5}, "from 0 to 1"),
        ("regression", build_table([1], [1], d=["2024-01-01"]), {"date": "d", "since": "01/02/2024"}, "such as 2024-01-31"),
        ("regression", build_table([None, None], [1, 2]), {"baseline_from": "predictions"}, "no baseline can be fitted"),
        ("classification", build_table([1], [1]), {"metrics": "fbeta"}, "fbeta requires"),
        ("classification", build_table([1], [1]), {"fp_cost": 1}, "cost requires .*fn.cost"),
        ("classification", build_table([1], [1]), {"fp_cost": -1, "fn_cost": 1}, "must be at least 0, got -"),
        ("classification", build_table([1], [1]), {"metrics": "npv", "average": "macro"}, "binary only"),
        ("classification", build_table([1], [1]), {"threshold": 0.3}, "requires .*score"),
        ("classification", build_table([1], [1]), {"zero_division": 2}, "integer from 0 to 1"),
        ("classification", build_table([1], [1]), {"score": "actual", "threshold": NAN}, "a finite number"),
    ],
)  # fmt: skip
def test_invalid_input_is_rejected(run_query, query_name, columns, arguments, message):
    with pytest.raises(sm.Error, match=message):
        run_query(query_name, columns, **arguments)


def test_error_for_invalid_training_rows_names_baseline_from(run_query, warehouse):
    warehouse.create_table("train", {"actual": [1, float("inf")]})
    with pytest.raises(sm.Error, match="'actual' of .*baseline.from.* holds an infinite"):
        run_query("regression", build_table([1], [1]), baseline_from="train")


TIMESTAMPTZ_ROWS = """SELECT * FROM (VALUES (TIMESTAMPTZ '2024-03-01 02:00:00Z', 1, 0),
    (TIMESTAMPTZ '2024-03-01 15:00:00Z', 1, 1)) AS rows(scored_at, actual, predicted)"""


def get_accuracy_by_period(rows):
    return {str(row["period"]): row["accuracy"] for row in rows}


def test_timestamptz_is_bucketed_in_requested_timezone(run_query):
    assert get_accuracy_by_period(
        run_query("classification", TIMESTAMPTZ_ROWS, date="scored_at")
    ) == {"2024-03-01": 0.5}
    new_york = {"date": "scored_at", "timezone": "America/New_York"}
    assert get_accuracy_by_period(run_query("classification", **new_york)) == {
        "2024-02-29": 0,
        "2024-03-01": 1,
    }
    assert get_accuracy_by_period(run_query("classification", since="2024-03-01", **new_york)) == {
        "2024-03-01": 1
    }
    assert get_accuracy_by_period(
        run_query("classification", until="2024-03-01 15:00:00Z", **new_york)
    ) == {"2024-02-29": 0}


@pytest.mark.slow
def test_system_timezone_does_not_affect_results(warehouse, macro_database_path):
    shutil.copy(macro_database_path, warehouse.path)
    warehouse.create_table("predictions", TIMESTAMPTZ_ROWS)
    script = f"""
import duckdb, sqlmetrics as sm
with duckdb.connect({str(warehouse.path)!r}) as db:
    print(db.sql("SELECT current_setting('TimeZone')").fetchall()[0][0])
    print(*sm.classification("predictions", db=db, date="scored_at", since="2024-03-01").df().accuracy)
    print(*db.sql("FROM classification_metrics('predictions', date := 'scored_at')").df().accuracy)"""
    script += f"""
print(*sm.classification("predictions", db={str(warehouse.path)!r}, where="scored_at >= '2024-03-01'").df().accuracy)"""
    environment = os.environ | {"TZ": "America/New_York"}
    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert stdout.split() == ["America/New_York", "0.5", "0.5", "0.5"]


@pytest.mark.parametrize("sql_type", ["TIMESTAMP", "TIMESTAMP_NS", "VARCHAR"])
@pytest.mark.parametrize(
    ("grain", "expected_period"),
    [
        ("hour", datetime.datetime(2024, 5, 19, 23)),
        ("day", datetime.date(2024, 5, 19)),
        ("week", datetime.date(2024, 5, 13)),
        ("month", datetime.date(2024, 5, 1)),
        ("quarter", datetime.date(2024, 4, 1)),
        ("year", datetime.date(2024, 1, 1)),
    ],
)
def test_naive_timestamps_are_not_converted_to_timezone(
    warehouse, sql_type, grain, expected_period
):
    warehouse.create_table(
        "t", build_table([1, 1], [1, 0], **{f"d::{sql_type}": ["2024-05-19 23:30:00", None]})
    )
    result = sm.classification("t", db=warehouse.path, date="d", grain=grain, timezone="Asia/Tokyo")
    assert [row["period"] for row in result.rows()] == [expected_period, None]


def test_since_is_inclusive_and_until_is_exclusive(run_query):
    days = ["2024-01-01", "2024-01-02", "2024-01-03", None]
    table = build_table([1] * 4, [1] * 4, **{"d::DATE": days})
    rows = run_query("regression", table, date="d", since="2024-01-02", until="2024-01-03")
    assert [str(row["period"]) for row in rows] == ["2024-01-02"]


def test_text_with_utc_offset_is_parsed_as_timestamptz(run_query):
    table = build_table([1], [1], d=["2024-03-01T02:00:00+05:00"])
    assert get_accuracy_by_period(run_query("classification", table, date="d")) == {"2024-02-29": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"timezone": "Mars/Base"}, "(?i)time ?zone"),
        ({"timezone": ""}, "(?i)time ?zone"),
        ({"subject_to": "true) or (true"}, "subject.to.* must be one SQL condition"),
        ({"subject_to": "n > 0, true"}, "subject.to.* must be one SQL condition"),
    ],
)
def test_invalid_text_option_is_rejected_even_if_unused(run_query, arguments, message):
    columns = {"actual": [1], "s": [0.5], "day": [datetime.date(2024, 1, 1)]}
    with pytest.raises(sm.Error, match=message):
        run_query("thresholds", columns, score="s", date="day", best="f1", **arguments)
