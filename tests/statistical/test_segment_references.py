"""Verify `segments` against a champion, and relative to a baseline."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.segment_simulations import ARGUMENTS, COLUMNS, KEY, simulate_customers

METRICS = ["accuracy", "recall", "f1", "roc_auc", "mae", "rmse", "wape", "cost"]


def build_wide_arguments(metric):
    arguments = ARGUMENTS[metric]
    option = "score" if "score" in arguments else "predicted"
    champion = f"old_{arguments[option]}"
    return arguments | {option: [champion, arguments[option]], "champion": champion}


def find_segments(rows, metric, **arguments):
    arguments = {"columns": COLUMNS, **build_wide_arguments(metric), **arguments}
    return sm.segments(rows, metric=metric, **arguments).rows()


def simulate_weak_east(seed, **arguments):
    return simulate_customers(
        seed, is_persistent=False, is_weak=lambda rows: rows.region == "east", **arguments
    )


def stack_models(rows):
    """Return a long table with the champion `old`, and the challengers `new` and `copy`."""
    old = rows.assign(score=rows.old_score, forecast=rows.old_forecast)
    return pd.concat([old.assign(model="old"), rows.assign(model="new"), old.assign(model="copy")])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weight", [None, "w"])
def test_values_match_compare_filtered_by_condition(metric, weight):
    rows = simulate_weak_east(1)
    rows.loc[::40, ["old_score", "old_forecast"]] = np.nan
    (row,) = find_segments(rows, metric, weight=weight)
    inside, outside = (
        sm.compare(
            rows, metrics=metric, weight=weight, where=where, **build_wide_arguments(metric)
        ).rows()[0]
        for where in (row["condition"], f"NOT ({row['condition']})")
    )
    assert row["segment"] == "region = east"
    assert [row[name] for name in ("n", metric, f"champion_{metric}", "difference")] == approx(
        [inside[name] for name in ("n", "value", "champion_value", "difference")]
    )
    assert (row[f"rest_{metric}"], row["rest_difference"]) == approx(
        (outside["value"], outside["difference"])
    )
    if metric in ("accuracy", "mae") and not weight:
        assert row["excess_errors"] == approx(row["n"] * abs(row["difference"]))


@pytest.mark.parametrize("metric", ["f1", "roc_auc", "mae"])
def test_long_table_with_several_challengers_matches_wide_table(metric):
    rows = simulate_customers(2, is_persistent=True, is_weak=lambda rows: rows.region == "east")
    (expected,) = find_segments(rows, metric, key=KEY)
    (row,) = sm.segments(
        stack_models(rows), columns=COLUMNS, metric=metric, model="model", champion="old", key=KEY, **ARGUMENTS[metric]
    ).rows()  # fmt: skip
    assert row.pop("model") == "new"
    assert np.log(row.pop("p_value")) == approx(np.log(expected.pop("p_value")))
    assert row == approx(expected)


def test_wide_table_names_each_challenger():
    rows = simulate_weak_east(3)
    rows["other"] = rows.old_forecast + (rows.plan == "b")
    segments = find_segments(rows, "mae", predicted=["other", "old_forecast", "forecast"], top=1)
    assert [(row["model"], row["segment"]) for row in segments] == [
        ("forecast", "region = east"),
        ("other", "plan = b"),
    ]


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "mae"])
def test_segment_is_not_listed_where_model_equals_champion(metric):
    rows = simulate_weak_east(4)
    is_east = rows.region == "east"
    rows["old_score"] = rows.score.where(is_east, rows.w / 10 % 1)
    rows["old_forecast"] = rows.forecast.where(is_east, rows.forecast + 5)
    assert find_segments(rows, metric) == []


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "mae"])
def test_model_that_is_worse_everywhere_gives_all_rows(metric):
    rows = simulate_customers(5, is_persistent=True, is_weak=lambda rows: rows.week >= 0)
    (row,) = find_segments(rows, metric, key=KEY)
    assert (row["segment"], row["condition"], row["n"]) == ("all rows", "TRUE", len(rows))
    assert row["rest_difference"] is None


def test_all_rows_follow_a_segment_that_does_not_explain_them():
    rows = simulate_customers(
        5, is_persistent=False, is_weak=lambda rows: 0.3 + (rows.region == "east")
    )
    assert [row["segment"] for row in find_segments(rows, "mae")] == ["region = east", "all rows"]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "roc_auc", "mae"])
@pytest.mark.parametrize("is_persistent", [False, True])
def test_equal_models_rarely_yield_a_segment(metric, is_persistent):
    tables = (simulate_customers(seed, is_persistent=is_persistent) for seed in range(45))
    assert np.mean([bool(find_segments(rows, metric, key=KEY)) for rows in tables]) <= 0.07


def simulate_series(error_ratios):
    """Simulate series of three sizes. `error_ratios` has the model's error over the baseline's."""
    rng, row_count = np.random.default_rng(0), 6000
    size = pd.Series(rng.choice(["small", "medium", "large"], row_count))
    scale = size.map({"small": 1, "medium": 100, "large": 150})
    actual = scale * (10 + rng.normal(size=row_count))
    return pd.DataFrame(
        {
            "size": size,
            "actual": actual,
            "naive": actual + scale * rng.normal(size=row_count),
            "predicted": actual + scale * size.map(error_ratios) * rng.normal(size=row_count),
        }
    )


@pytest.mark.parametrize("metric", ["mae", "rmse"])
@pytest.mark.parametrize("baseline", ["column", "fitted"])
@pytest.mark.parametrize(
    ("error_ratios", "expected"),
    [
        ({"small": 0.5, "medium": 0.5, "large": 0.5}, []),
        ({"small": 1.5, "medium": 0.5, "large": 0.5}, ["size = small"]),
        ({"small": 1.5, "medium": 0.3, "large": 0.8}, ["size = small", "size = large"]),
    ],
)
def test_segments_are_ranked_relative_to_baseline(metric, baseline, error_ratios, expected):
    rows = simulate_series(error_ratios)
    arguments = (
        {"baseline_column": "naive"}
        if baseline == "column"
        else {"baseline_from": rows, "baseline_by": "size"}
    )
    segments = sm.segments(rows, columns="size", metric=metric, **arguments).rows()
    assert [row["segment"] for row in segments] == expected
    assert sm.segments(rows, columns="size", metric=metric).rows()[0]["segment"] == "size = large"


def test_relative_excess_is_over_the_other_rows_error_ratio():
    rows = simulate_series({"small": 1.5, "medium": 0.5, "large": 0.5})
    (row,) = sm.segments(rows, columns="size", metric="mae", baseline_column="naive").rows()
    errors = rows[["predicted", "naive"]].sub(rows.actual, axis=0).abs()
    inside, outside = errors[rows["size"] == "small"].sum(), errors[rows["size"] != "small"].sum()
    assert row["excess_errors"] == approx(
        inside.predicted - inside.naive * outside.predicted / outside.naive
    )


def test_printed_table_states_that_it_is_relative_to_baseline():
    rows = simulate_series({"small": 0.5, "medium": 0.5, "large": 0.5})
    relative, absolute = (
        str(sm.segments(rows, columns="size", metric="mae", baseline_column=column))
        for column in ("naive", None)
    )
    assert "gain over the baseline" in relative
    assert "gain over the baseline" not in absolute


def test_segment_with_perfect_baseline_is_found():
    rows = simulate_series({"small": 0.5, "medium": 0.5, "large": 0.5})
    rows["naive"] = rows.actual.where(rows["size"] == "small", rows.naive)
    for champion in (None, "baseline"):
        (row,) = sm.segments(
            rows, columns="size", metric="mae", baseline_column="naive", champion=champion
        ).rows()
        assert row["segment"] == "size = small"


@pytest.mark.parametrize("metric", ["precision", "recall", "f1", "fpr"])
def test_baseline_that_flags_nobody_hides_no_segment(metric):
    rows = simulate_weak_east(7)
    segments = sm.segments(
        rows, columns="region", metric=metric, score="score", baseline_from=rows
    ).rows()
    assert [row["segment"] for row in segments] == ["region = east"]


def test_multiclass_accuracy_against_champion():
    rng, row_count = np.random.default_rng(8), 4000
    rows = pd.DataFrame({"actual": rng.choice(["cat", "dog", "owl"], row_count)})
    rows["old"] = rows.actual.mask(rng.random(row_count) < 0.3, "cat")
    rows["new"] = rows.actual.mask(
        rng.random(row_count) < 0.2 + 0.4 * (rows.actual == "owl"), "cat"
    )
    (row,) = sm.segments(
        rows, columns="actual", metric="accuracy", predicted="new", champion="old"
    ).rows()
    owls = rows[rows.actual == "owl"]
    assert row["segment"] == "actual = owl"
    assert row["excess_errors"] == approx((owls.old == "owl").sum() - (owls.new == "owl").sum())


def test_cli_prints_champion_columns_or_empty_result_message(tmp_path):
    stack_models(simulate_weak_east(9)).to_parquet(tmp_path / "scores.parquet")
    arguments = ["segments", tmp_path / "scores.parquet", "--columns=region", "--metric=roc_auc"]
    arguments += ["--score=score", "--model=model", "--key=customer_id,week"]
    header, _, first_row, *_ = run_cli(*arguments, "--champion=old").stdout.splitlines()
    assert header.split()[:6] == ["model", "segment", "n", "roc_auc", "champion", "difference"]
    assert first_row.split()[:4] == ["new", "region", "=", "east"]
    assert run_cli(*arguments, "--champion=new").stdout.startswith(
        "No segment is clearly worse than the champion."
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"score": ["score", "old_score"]}, "set `champion`"),
        ({"model": "region"}, "`model` requires `champion`"),
        ({"model": "region", "champion": "east"}, "in `key`"),
        ({"champion": "baseline"}, "set `baseline_column` or `baseline_from`"),
        ({"champion": "old_score", "baseline_column": "actual"}, "set `champion` to baseline"),
        ({"metric": "roc_auc", "baseline_column": "actual"}, "class prior"),
        ({"metric": "roc_auc", "champion": "baseline"}, "class prior"),
        ({"metric": "roc_auc", "score": None, "predicted": "actual"}, "requires `score`"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    defaults = {"columns": "plan", "metric": "f1", "score": "score"}
    with pytest.raises(sm.Error, match=message):
        sm.segments(simulate_weak_east(1), **defaults | arguments)
