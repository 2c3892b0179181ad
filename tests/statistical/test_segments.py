"""Verify `segments` on tables with an injected high-error segment, and on pure noise."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sqlmetrics as sm
from tests.support.interfaces import run_cli

SEGMENT_COLUMNS = ["region", "plan", "age", "is_new", "joined", "shop"]
ROW_COUNT = 20_000


def simulate_rows(seed, weakness=None, error_rate=0.1):
    """Simulate predictions whose errors are scaled by `1 + 2 * weakness(rows)`.

    A boolean `weakness` therefore triples the errors of the rows that it selects.
    """
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "region": rng.choice(["north", "south", 'it\'s "east"', None], ROW_COUNT),
            "plan": rng.choice(["a", "b", "c"], ROW_COUNT),
            "age": rng.normal(40, 12, ROW_COUNT).astype("float32"),
            "is_new": (rng.random(ROW_COUNT) < 0.05).astype(int),
            "joined": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(0, 900, ROW_COUNT), "D"),
            "shop": rng.integers(0, 40, ROW_COUNT).astype(str),
            "actual": rng.random(ROW_COUNT) < 0.3,
            "spend": rng.normal(size=ROW_COUNT),
            "w": rng.exponential(size=ROW_COUNT),
        }
    )
    error_multiplier = 1 + 2 * (weakness(rows) if weakness else 0)
    rows["predicted"] = rows.actual ^ (rng.random(ROW_COUNT) < error_rate * error_multiplier)
    rows["forecast"] = rows.spend + error_multiplier * rng.lognormal(size=ROW_COUNT)
    return rows


def find_segments(rows, metric, **arguments):
    """Return the segment rows, and the column arguments that a regression metric needs."""
    regression_columns = (
        {"actual": "spend", "predicted": "forecast"} if metric in ("mae", "rmse", "wape") else {}
    )
    result = sm.segments(
        rows, columns=SEGMENT_COLUMNS, metric=metric, **regression_columns, **arguments
    )
    return result.rows(), regression_columns


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "recall", "f1", "fpr", "mae"])
@pytest.mark.parametrize(
    ("weakness", "expected_segment"),
    [
        (lambda rows: rows.region.isna(), "region IS NULL"),
        (lambda rows: rows.is_new == 1, "is_new > 0"),
        (
            lambda rows: (rows.plan == "b") & (rows.region == 'it\'s "east"'),
            'region = it\'s "east", plan = b',
        ),
    ],
    ids=["single category", "rare flag", "column pair"],
)
def test_injected_segment_ranks_first_and_overlapping_segments_are_pruned(
    metric, weakness, expected_segment
):
    segments, _ = find_segments(simulate_rows(1, weakness), metric)
    assert segments[0]["segment"] == expected_segment
    # Allow one false positive among the roughly 50 child segments.
    assert len(segments) <= 2


@pytest.mark.parametrize("metric", ["precision", "f1", "rmse"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_segment_metrics_match_query_filtered_by_condition(metric, weight):
    rows = simulate_rows(
        2, lambda rows: 2 * ((rows.age > 50) | (rows.joined < "2024-06-01") | rows.region.isna())
    )
    segments, regression_columns = find_segments(rows, metric, weight=weight)
    assert {row["segment"].split()[0] for row in segments} >= {
        "region",
        *([] if weight else ["age", "joined"]),
    }
    assert [row["excess_errors"] for row in segments] == sorted(
        (row["excess_errors"] for row in segments), reverse=True
    )
    query_function = sm.regression if regression_columns else sm.classification
    for row in segments:
        segment_row, complement_row = (
            query_function(
                rows,
                where=f"({row['condition']}) IS {negation} TRUE",
                metrics=metric,
                weight=weight,
                **regression_columns,
            ).rows()[0]
            for negation in ("", "NOT")
        )
        common_columns = [name for name in row if name in segment_row]
        assert [row[name] for name in common_columns] == approx(
            [segment_row[name] for name in common_columns]
        )
        assert row[f"rest_{metric}"] == approx(complement_row[metric])
        if metric == "precision":
            assert row["excess_errors"] == approx(
                (segment_row["tp"] + segment_row["fp"])
                * (complement_row[metric] - segment_row[metric])
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "error_rate"),
    [("accuracy", 0.1), ("accuracy", 0.005), ("recall", 0.7), ("mae", 0), ("rmse", 0)],
)
def test_noise_yields_segments_for_at_most_1_of_10_seeds(metric, error_rate):
    tables = (simulate_rows(seed, error_rate=error_rate) for seed in range(10))
    assert sum(bool(find_segments(rows, metric)[0]) for rows in tables) <= 1


@pytest.mark.parametrize(
    ("metric", "arguments"),
    [
        ("wape", {}),
        ("cost", {"fp_cost": 1, "fn_cost": 5}),
        ("cost", {"fp_cost": 0.5, "fn_cost": "w", "weight": "w"}),
    ],
)
def test_wape_and_cost_match_query_filtered_by_condition(metric, arguments):
    rows = simulate_rows(6, lambda rows: rows.plan == "a")
    (row, *_), regression_columns = find_segments(rows, metric, **arguments)
    query_function = sm.regression if regression_columns else sm.classification
    inside, outside = (
        query_function(rows, where=where, metrics=metric, **arguments, **regression_columns).rows()[
            0
        ]
        for where in ("plan = 'a'", "plan <> 'a'")
    )
    assert (row["segment"], row["n"]) == ("plan = a", inside["n"])
    assert (row[metric], row[f"rest_{metric}"]) == approx((inside[metric], outside[metric]))
    sizes = {"wape": rows.spend.abs(), "cost": rows.w if "weight" in arguments else rows.w**0}[
        metric
    ]
    size, rest_size = sizes[rows.plan == "a"].sum(), sizes[rows.plan != "a"].sum()
    assert row["excess_errors"] == approx(
        size * (inside[metric] - outside[metric])
        if metric == "wape"
        else inside[metric] - size * outside[metric] / rest_size
    )


def test_wape_does_not_rank_by_scale():
    rows = simulate_rows(7)
    rows.loc[rows.plan == "a", ["spend", "forecast"]] *= 100
    assert find_segments(rows, "mae")[0][0]["segment"] == "plan = a"
    assert find_segments(rows, "wape")[0] == []


def test_child_segment_worse_than_parent_is_reported():
    segments, _ = find_segments(
        simulate_rows(3, lambda rows: (rows.plan == "a") * (1 + 2 * (rows.region == "north"))),
        "accuracy",
    )
    assert [row["segment"] for row in segments] == ["plan = a", "region = north, plan = a"]


def test_min_size_and_top_limit_segments():
    rows = simulate_rows(4, lambda rows: rows.shop.isin(["3", "4"]))
    assert [
        len(find_segments(rows, "accuracy", **limit)[0])
        for limit in ({}, {"top": 1}, {"min_size": 600})
    ] == [2, 1, 0]


def test_accuracy_supports_multiclass_joined_labels_and_segmenting_by_actual():
    connection = duckdb.connect()
    connection.sql("""CREATE TABLE t AS SELECT i AS id, ['cat', 'dog', 'owl'][i % 3 + 1] AS animal,
        CASE WHEN i % 3 = 2 AND i % 2 = 0 THEN 'cat' ELSE animal END AS predicted FROM range(600) t(i)""")
    predictions = sm.query("SELECT id, predicted FROM t")
    (row,) = sm.segments(
        predictions,
        db=connection,
        labels="t",
        key="id",
        actual="animal",
        columns=["animal"],
        metric="accuracy",
    ).rows()
    assert [
        row[name] for name in ("segment", "n", "accuracy", "baseline_accuracy", "rest_accuracy")
    ] == ["animal = owl", 200, 0.5, 1, 1]


def test_cli_prints_segments_or_empty_result_message(tmp_path):
    for name, weakness in (("weak", lambda rows: rows.plan == "a"), ("noise", None)):
        simulate_rows(5, weakness).to_csv(tmp_path / f"{name}.csv", index=False)
    weak_output, noise_output = (
        run_cli(
            "segments",
            tmp_path / f"{name}.csv",
            "--columns",
            ",".join(SEGMENT_COLUMNS),
            "--metric",
            "f1",
        ).stdout
        for name in ("weak", "noise")
    )
    assert weak_output.splitlines()[2].startswith("plan = a ")
    assert noise_output == "No segment is clearly worse than the rest.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "mcc"}, "must be one of accuracy"),
        ({"columns": "regoin"}, "Did you mean 'region'"),
        ({"columns": None}, "`columns` is required"),
        ({"columns": [f"c{index}" for index in range(21)]}, "at most 20"),
        ({"predicted": "plan"}, "Text labels cannot be compared"),
        ({"ranges": 50}, "from 2 to 10"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(sm.Error, match=message):
        sm.segments(simulate_rows(1), **{"columns": SEGMENT_COLUMNS, "metric": "f1", **arguments})


def test_csv_and_frame_have_same_quantile_ranges(tmp_path):
    rng = np.random.default_rng(0)
    visits = rng.geometric(0.15, ROW_COUNT)
    is_error = rng.random(ROW_COUNT) < np.where(visits > 10, 0.3, 0.1)
    rows = pd.DataFrame({"visits": visits, "actual": 1, "predicted": 1 - is_error})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    csv_segments, frame_segments = (
        sm.segments(source, columns="visits", metric="accuracy").df().segment.tolist()
        for source in (tmp_path / "rows.csv", rows)
    )
    assert csv_segments == frame_segments == [f"visits > {np.quantile(visits, 0.8):.0f}"]
