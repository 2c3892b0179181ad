"""A score per class, as a list column with `classes` or as a mapping."""

import math

import duckdb
import numpy as np
import pytest

import sqlmetrics as sm
from tests.support.interfaces import create_table, run_cli

LISTS = [
    [0.7, 0.2, 0.1],
    [0.1, 0.6, 0.3],
    [0.4, 0.4, 0.2],
    [0.2, 0.3, 0.5],
    [0.5, 0.1, 0.4],
    [0.3, 0.1, 0.6],
]
LIST_ARGUMENTS = {"score": "p", "classes": [2, 0, 1], "average": "macro"}
MAPPING = {2: "p0", 0: "p1", 1: "p2"}


def build_rows(lists, actual=None, sql_type="DOUBLE[]"):
    return {"actual": actual or [2] * len(lists), f"p::{sql_type}": lists}


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("query_name", "sql_type", "classes", "arguments"),
    [
        ("classification", "DOUBLE[]", [2, 0, 1], {"average": "macro", "metrics": ["roc_auc", "log_loss", "f1"]}),
        pytest.param("confusion", "FLOAT[]", ["a", "A", "b, c"], {}, marks=pytest.mark.slow),
        pytest.param("classes", "DECIMAL(2,1)[]", [2.5, 0.5, 1.5], {}, marks=pytest.mark.slow),
        pytest.param("classification", "FLOAT[]", [2, 0, 1], {"average": "weighted", "ci": 0.9}, marks=pytest.mark.slow),
    ],
)  # fmt: skip
def test_list_gives_same_result_as_mapping(
    run_query, warehouse, query_name, sql_type, classes, arguments
):
    lists = [*LISTS, None, [0.5, None, 0.5]]
    rows = build_rows(lists, [classes[index] for index in (0, 1, 0, 2, 1, 2, 0, 0)], sql_type)
    result = run_query(query_name, rows, score="p", classes=classes, **arguments)
    warehouse.create_table(
        "wide", "SELECT actual, p[1] AS p0, p[2] AS p1, p[3] AS p2 FROM predictions"
    )
    mapping = dict(zip(classes, MAPPING.values(), strict=True))
    expected = getattr(sm, query_name)("wide", db=warehouse.path, score=mapping, **arguments).rows()
    assert result == [pytest.approx(row) for row in expected]
    assert result[-1]["n_skipped"] == 2


def test_array_column_with_numpy_classes():
    create_table(connection := duckdb.connect(), "t", build_rows(LISTS[:2], [2, 1], "FLOAT[3]"))
    arguments = LIST_ARGUMENTS | {
        "classes": np.array([2, 0, 1]),
        "metrics": ["log_loss", "accuracy"],
    }
    (row,) = sm.classification("t", db=connection, **arguments).rows()
    assert (row["log_loss"], row["accuracy"]) == pytest.approx((-math.log(0.7 * 0.3) / 2, 0.5))


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (build_rows([LISTS[0], [0.5, None]]), {}, "'p' holds a list whose length is not the number of (`|--)classes"),
        (build_rows([[]]), {}, "length"),
        (build_rows(LISTS), {"classes": []}, r"'p' holds lists.*'p\[2\]'.*(`|--)classes"),
        (build_rows([0.5], sql_type="DOUBLE"), {}, "'p' does not hold lists of numbers"),
        (build_rows(LISTS), {"classes": ["2", "0", "2.0"]}, "label 2 is listed twice in (`|--)classes"),
        (build_rows(LISTS), {"classes": [0, 1, 3]}, "label 2 is not in (`|--)classes"),
        (build_rows(LISTS), {"score": MAPPING}, "requires one list column"),
        (build_rows(LISTS), {"threshold": 0.5}, "cannot be combined with (`|--)classes"),
        (build_rows([[0.9, 0.9, 0.9]]), {"metrics": "log_loss"}, "do not add up to 1"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_invalid_score_list_is_rejected(run_query, rows, arguments, message):
    arguments = {name: value for name, value in (LIST_ARGUMENTS | arguments).items() if value}
    with pytest.raises(sm.Error, match=message):
        run_query("classification", rows, **arguments)


@pytest.mark.also_on_spark
def test_unnormalized_mapping_is_rejected_only_for_log_loss(run_query):
    rows = {"actual": [0, 1], "p0": [0.9, 0.9], "p1": [0.9, 0.1], "p2": [0.1, 1e300]}
    arguments = {"score": MAPPING, "average": "macro"}
    assert run_query("classification", rows, **arguments, metrics="roc_auc")[0]["roc_auc"] == 1
    with pytest.raises(sm.Error, match="class scores that do not add up to 1"):
        run_query("classification", rows | {"p2": [0.1, 0.9]}, **arguments, metrics="log_loss")


@pytest.mark.parametrize(
    ("scores", "is_accepted"),
    [
        ([0.33] * 3, True),
        ([0.5049, 0.505], True),
        ([0.5, 0.48], False),
        ([0.12] * 8, True),
        ([0.1201] * 8, False),
        ([0.11] * 8, False),
    ],
)
@pytest.mark.slow
def test_sum_of_scores_may_differ_from_1_by_rounding(connection, scores, is_accepted):
    create_table(connection, "t", build_rows([scores], [0], "FLOAT[]"))
    arguments = LIST_ARGUMENTS | {"classes": range(len(scores)), "metrics": "log_loss"}
    if is_accepted:
        (row,) = sm.classification("t", db=connection, **arguments).rows()
        assert row["log_loss"] == pytest.approx(-math.log(scores[0]))
    else:
        with pytest.raises(sm.Error, match="do not add up to 1"):
            sm.classification("t", db=connection, **arguments)


def test_cli_distinguishes_classes_command_and_rejects_duplicate_mapping_label(warehouse):
    warehouse.create_table("t", {"actual": [0, 1, 2], "predicted": [0, 1, 2]})
    command = ("classification", "t", "--db", warehouse.path)
    assert "see each class with the query 'sqlmetrics classes'" in run_cli(*command).stderr
    assert "listed twice" in run_cli(*command, "--score=0=a,1=b,0=c").stderr


@pytest.mark.slow
def test_evaluation_and_report_accept_score_list(warehouse, tmp_path):
    warehouse.create_table(
        "t", build_rows(LISTS, [2, 0, 2, 1, 0, 1]) | {"day::DATE": ["2024-01-01"] * 6}
    )
    config_path = tmp_path / "sqlmetrics.toml"
    for average in ("macro", "weighted"):
        arguments = LIST_ARGUMENTS | {
            "average": average,
            "metrics": ["roc_auc", "log_loss", "f1"],
            "date": "day",
        }
        settings = {"task": "classification", "source": "t", **arguments}
        lines = (f"{name} = {value!r}" for name, value in settings.items())
        config_path.write_text(
            "\n".join([f"db = '{warehouse.path}'", "[evaluations.pets]", *lines])
        )
        warehouse.create_table("t", "SELECT * REPLACE (if(p[1] = 0.4, 0, actual) AS actual) FROM t")
        sm.run(config_path)
        expected = sm.classification("t", db=warehouse.path, **arguments).rows()
        (row,) = sm.history("pets", config=config_path).rows()
        assert row.pop("period") == expected[0].pop("period")
        assert row == pytest.approx(expected[0])
    report_path = tmp_path / "report.html"
    sm.report("t", output=report_path, db=warehouse.path, task="classification", **arguments)
    assert "roc_auc" in report_path.read_text()
    sm.report(output=report_path, mode="replace", evaluation="pets", config=config_path)
