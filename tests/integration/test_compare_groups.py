"""`compare_groups` through each interface: the reference, undefined values, checks and output."""

import datetime
from decimal import Decimal

import pandas as pd
import pytest

import sqlmetrics as sm
from sqlmetrics.metrics.catalog import METRICS
from tests.support.interfaces import run_cli

COLUMNS = [
    *("group_value", "reference", "metric", "n", "n_skipped", "value", "reference_value"),
    *("difference", "difference_low", "difference_high", "ratio", "ratio_low", "ratio_high"),
    *("p_value", "verdict"),
]
FLAG_RATE = {"group_column": "arm", "metrics": "share_flagged"}


def build_table(*groups, column="arm"):
    """Each group is its value, its number of flagged rows and its size. Every row is positive."""
    rows = [(value, index < flagged) for value, flagged, size in groups for index in range(size)]
    values, flags = map(list, zip(*rows, strict=True))
    return {column: values, "actual": [True] * len(rows), "predicted": flags}


def select_values(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def compare_flag_rates(*groups, **arguments):
    return sm.compare_groups(pd.DataFrame(build_table(*groups)), **FLAG_RATE | arguments)


@pytest.mark.also_on_spark
def test_verdicts_follow_each_metrics_direction(run_query):
    table = build_table(("a", 20, 100), ("b", 100, 200), ("c", 80, 100), ("d", 52, 100))
    rows = run_query(
        "compare_groups", table, group_column="arm", metrics=["share_flagged", "recall", "fnr"]
    )
    assert list(rows[0]) == COLUMNS
    assert [row["verdict"] for row in rows] == [
        *("lower", "worse", "worse"),
        *("reference",) * 3,
        *("higher", "better", "better"),
        *("unclear",) * 3,
    ]
    assert list(rows[3].values()) == [
        "b",
        "b",
        "share_flagged",
        200,
        0,
        0.5,
        0.5,
        0,
        0,
        0,
        1,
        1,
        1,
        None,
        "reference",
    ]


def test_default_reference_is_the_lowest_of_the_most_frequent_values_and_not_null(run_query):
    rows = run_query(
        "compare_groups",
        build_table(("z", 2, 8), (None, 5, 20), ("m", 4, 8), ("a", 1, 2)),
        **FLAG_RATE,
    )
    assert select_values(rows, "group_value", "reference", "n", "ratio") == [
        ("a", "m", 2, 1),
        ("m", "m", 8, 1),
        ("z", "m", 8, 0.5),
        (None, "m", 20, 0.5),
    ]


@pytest.mark.parametrize(
    ("column", "values", "reference"),
    [
        ("arm", [False, True], True),
        ("arm", [0, 1], "1.0"),
        ("arm", [0.5, 1.0], 1),
        ("arm::DECIMAL(4,2)", [Decimal("1.00"), Decimal("1.10")], 1.1),
        ("arm", ["1", "1.0"], "1.0"),
        ("arm", ["a", "it's {}"], "it's {}"),
        ("arm::ENUM('z', 'y')", ["z", "y"], "y"),
        ("arm", [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)], "2024-02-01"),
        ("arm", [datetime.datetime(2024, 1, 1), datetime.datetime(2024, 2, 1)], "2024-02-01"),
    ],
)
def test_reference_matches_by_value_and_keeps_its_type(run_query, column, values, reference):
    table = build_table((values[0], 1, 8), (values[1], 2, 4), column=column)
    rows = run_query("compare_groups", table, reference=reference, **FLAG_RATE)
    assert select_values(rows, "group_value", "reference", "ratio") == [
        (values[0], values[1], 0.25),
        (values[1], values[1], 1),
    ]


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": 0.6}, "No row has the .* '0.6' in column 'arm'. The values are: 0, 1."),
        ({"by": "ARM"}, "leaves nothing to compare"),
        ({"metrics": "ks", "score": "arm"}, "has no test. Choose from: accuracy"),
        ({"metrics": ["f1", "f1"]}, "once"),
        ({"metrics": ["f1", "mae"]}, "one kind at a time"),
        ({"metrics": "mcc", "average": "macro"}, "mcc has no test"),
        ({"metrics": "selection_rate"}, "Did you mean 'share_flagged'"),
        ({"group_column": "arms"}, "arms"),
    ],
)
def test_invalid_arguments_are_errors(run_query, arguments, message):
    with pytest.raises(sm.Error, match=message):
        run_query("compare_groups", build_table((0, 1, 3), (1, 1, 3)), **FLAG_RATE | arguments)


def test_ratio_is_null_unless_the_reference_is_positive(run_query):
    row, _ = run_query("compare_groups", build_table(("a", 30, 50), ("b", 0, 100)), **FLAG_RATE)
    assert select_values([row], "difference", "ratio", "ratio_low", "ratio_high", "verdict") == [
        (0.6, None, None, None, "higher")
    ]
    row, _ = run_query("compare_groups", reference="a", **FLAG_RATE)[::-1]
    assert (row["ratio"], row["ratio_low"]) == (0, 0) and 0 < row["ratio_high"] < 0.1
    table = {"arm": [1, 1, 1, 2, 2, 2], "actual": [1, 2, 3] * 2, "predicted": [3, 2, 1, 9, 0, -9]}
    rows = run_query("compare_groups", table, group_column="arm", metrics="r2")
    assert select_values(rows, "reference_value", "ratio") == [(-3, None)] * 2


@pytest.mark.parametrize(("size", "expected"), [(1, "unclear"), (4, "unclear"), (50, "better")])
def test_constant_errors_get_a_verdict_only_with_enough_rows(run_query, size, expected):
    table = {
        "arm": ["a"] * size + ["b"] * 300,
        "actual": [0] * size + [0, 0, 3] * 100,
        "predicted": [0] * (size + 300),
    }
    row, _ = run_query("compare_groups", table, group_column="arm", metrics="mae")
    assert (row["difference"], row["verdict"]) == (-1, expected)


@pytest.mark.also_on_spark
def test_each_group_and_total_has_the_same_reference(run_query):
    table = build_table(("a", 3, 6), ("b", 1, 4), ("b", 2, 8), ("a", 1, 2), ("a", 1, 1))
    table["shop"] = ["x"] * 10 + [None] * 10 + ["y"]
    rows = run_query("compare_groups", table, by="shop", totals=True, **FLAG_RATE)
    assert select_values(
        rows, "shop", "rollup_level", "group_value", "reference", "n", "reference_value"
    ) == [
        ("x", 0, "a", "b", 6, 0.25),
        ("x", 0, "b", "b", 4, 0.25),
        ("y", 0, "a", "b", 1, None),
        (None, 0, "a", "b", 2, 0.25),
        (None, 0, "b", "b", 8, 0.25),
        (None, 1, "a", "b", 9, 0.25),
        (None, 1, "b", "b", 12, 0.25),
    ]


@pytest.mark.also_on_spark
def test_date_gives_groups_or_as_the_group_column_the_compared_periods(run_query):
    january, february = datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)
    table = build_table(("a", 2, 4), ("b", 1, 4), ("a", 4, 4), ("b", 2, 4))
    table["day"] = [month.replace(day=day) for month in (january, february) for day in range(1, 9)]
    arguments = FLAG_RATE | {"date": "day", "grain": "month"}
    rows = run_query("compare_groups", table, **arguments)
    assert select_values(rows, "period", "group_value", "ratio") == [
        (january, "a", 1),
        (january, "b", 0.5),
        (february, "a", 1),
        (february, "b", 0.5),
    ]
    rows = run_query(
        "compare_groups", **arguments | {"group_column": "day", "reference": "2024-02-01"}
    )
    assert list(rows[0]) == COLUMNS
    assert select_values(rows, "group_value", "ratio") == [(january, 0.5), (february, 1)]


def test_labels_are_joined_and_skipped_rows_are_counted(run_query, warehouse):
    warehouse.create_table("outcomes", {"id": [1, 2, 3, 4], "actual": [1, 0, 1, 1]})
    table = {
        "id": [1, 2, 3, 4, 5, 6],
        "arm": list("aabbbc"),
        "old": [1] * 6,
        "new": [1, 0, 0, 0, 0, 0],
    }
    rows = run_query(
        "compare_groups",
        table,
        group_column="arm",
        metrics="accuracy",
        predicted=["old", "new"],
        labels="outcomes",
        key="id",
    )
    assert select_values(rows, "model", "group_value", "n", "n_skipped", "difference") == [
        ("new", "a", 2, 0, 0),
        ("new", "b", 2, 1, -1),
        ("new", "c", 0, 1, None),
        ("old", "a", 2, 0, 0),
        ("old", "b", 2, 1, 0.5),
        ("old", "c", 0, 1, None),
    ]


def test_empty_source_has_no_rows_even_with_a_reference(run_query):
    table = "SELECT 'a' AS arm, 1 AS actual, 1 AS predicted WHERE false"
    assert run_query("compare_groups", table, reference="a", **FLAG_RATE) == []


def test_cost_is_compared_per_row(run_query):
    table = build_table(("a", 50, 100), ("b", 500, 1000))
    row, _ = run_query(
        "compare_groups", table, group_column="arm", metrics="cost", fp_cost=1, fn_cost=4
    )
    assert select_values([row], "value", "ratio", "verdict") == [(2, 1, "unclear")]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_every_metric_with_an_interval_has_its_usual_value_and_a_test(demo_database_path, task):
    options = {"db": demo_database_path, "where": "model = 'v2'"} | {
        "classification": {"actual": "churned", "score": "score", "beta": 2},
        "regression": {"actual": "spend", "predicted": "forecast"},
    }[task]
    available = getattr(sm, task)("predictions", **options)._result.request.available_metrics
    options["metrics"] = [name for name in available if METRICS[name].interval and name != "cost"]
    expected = getattr(sm, task)("predictions", by="plan", **options).rows()[0]
    rows = sm.compare_groups("predictions", group_column="plan", **options).rows()[
        : len(options["metrics"])
    ]
    assert {row["metric"]: row["value"] for row in rows} == pytest.approx(
        {name: expected[name] for name in options["metrics"]}
    )
    assert all(
        row["difference_low"] < row["difference"] < row["difference_high"]
        and 0 < row["p_value"] <= 1
        for row in rows
    )


@pytest.mark.parametrize(
    ("groups", "check", "exit_code"),
    [
        ([("a", 60, 100), ("b", 150, 200)], "ratio >= 0.8", 0),
        ([("a", 59, 100), ("b", 150, 200)], "ratio >= 0.8", 1),
        ([("a", 59, 100), ("b", 150, 200)], "ratio_high >= 0.8", 0),
        ([("a", 0, 2), ("b", 150, 200)], "n < 30 OR ratio >= 0.8", 0),
        ([("a", 5, 100), ("b", 0, 200)], "ratio >= 0.8", 3),
        ([("b", 150, 200)], "ratio >= 0.8", 3),
        ([("a", 90, 100), ("b", 100, 200)], "verdict = 'higher' AND p_value < 0.01", 0),
        ([("a", 90, 100), ("b", 100, 200)], "(ratio > 1.1 AND value > 0.6)", 1),
        ([("a", 90, 100), ("b", 100, 200)], "verdict <> 'worse'", 2),
        ([("a", 90, 100), ("b", 100, 200)], "ratio", 2),
    ],
)
def test_check_exit_code(groups, check, exit_code):
    flags = ["--group-column=arm", "--metrics=share_flagged", f"--check={check}"]
    result = run_cli(
        "compare-groups", "-", *flags, input=pd.DataFrame(build_table(*groups)).to_csv(index=False)
    )
    assert result.exit_code == exit_code, result.stderr


def test_failed_check_names_the_group_and_the_reference():
    with pytest.raises(sm.CheckFailed) as raised:
        compare_flag_rates(("a", 1, 4), ("b", 4, 8)).check("ratio >= 0.8")
    assert raised.value.rows == [
        {"group_value": "a", "reference": "b", "metric": "share_flagged", "ratio": 0.5}
    ]


@pytest.mark.parametrize(
    ("flagged", "reference", "has_note"), [(70, "b", True), (55, "b", False), (70, "c", False)]
)
def test_note_where_only_the_highest_rate_shows_a_ratio_below_four_fifths(
    flagged, reference, has_note
):
    result = compare_flag_rates(
        ("a", 44, 100), ("b", 100, 200), ("c", flagged, 100), reference=reference
    )
    assert any("four-fifths" in note for note in result.notes) == has_note


def test_skipped_rows_of_every_value_are_reported():
    text = "arm,actual,predicted\na,1,1\na,,1\nb,1,0\nb,,0\n"
    result = run_cli(
        "compare-groups", "-", "--group-column=arm", "--metrics=recall,fnr", input=text
    )
    assert "Skipped 2 rows" in result.stderr


def test_table_and_chart_show_the_reference_and_verdicts():
    result = compare_flag_rates(("[bold]a", 20, 100), ("b", 100, 200))
    (line,) = [line for line in repr(result).splitlines() if line.startswith("[bold]a")]
    assert line.split()[1:4] == ["100", "0.200", "-0.300"] and line.endswith("lower")
    assert "The reference is b." in repr(result) and "assume independent rows" in repr(result)
    chart = result.plot().to_dict()
    assert chart["title"] == "share_flagged, difference from b"
