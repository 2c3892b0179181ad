"""Verify `segments` on rows that repeat per customer."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

import sqlmetrics as sm
from tests.support.segment_simulations import ARGUMENTS, COLUMNS, KEY, simulate_customers


def find_segments(rows, metric, columns=COLUMNS, **arguments):
    return sm.segments(rows, columns=columns, metric=metric, **ARGUMENTS[metric] | arguments).rows()


def list_segment_names(*arguments, **options):
    return [row["segment"] for row in find_segments(*arguments, **options)]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "recall", "f1", "mae", "rmse", "roc_auc"])
def test_persistent_customer_effects_rarely_yield_a_segment(metric):
    tables = [simulate_customers(seed, is_persistent=True) for seed in range(60)]
    assert np.mean([bool(find_segments(rows, metric, key=KEY)) for rows in tables]) <= 0.07
    assert all(find_segments(rows, metric, key=KEY, cluster=[]) for rows in tables[:3])


@pytest.mark.parametrize("metric", ["accuracy", "mae", "roc_auc"])
@pytest.mark.parametrize(("column", "level"), [("region", "east"), ("channel", "web")])
def test_injected_segment_is_found_despite_customer_effects(metric, column, level):
    rows = simulate_customers(1, is_persistent=True, is_weak=lambda rows: rows[column] == level)
    (row,) = find_segments(rows, metric, cluster="customer_id")
    assert row["segment"] == f"{column} = {level}"
    assert row["n_clusters"] == rows.customer_id[rows[column] == level].nunique()


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "damage"), [("accuracy", 0.1), ("mae", 0.06), ("roc_auc", 0.1)])
def test_clustering_independent_rows_costs_little_power(metric, damage):
    tables = [
        simulate_customers(
            seed, is_persistent=False, is_weak=lambda rows: rows.region == "east", damage=damage
        )
        for seed in range(70)
    ]
    independent, clustered = (
        np.mean(["region = east" in list_segment_names(rows, metric, key=key) for rows in tables])
        for key in (None, KEY)
    )
    assert 0.2 < independent < 0.9
    assert clustered >= independent - 0.03


@pytest.mark.parametrize("segment_rows", ["whole customers", "parts of customers"])
def test_statistic_matches_cluster_robust_regression(segment_rows):
    rows = simulate_customers(2, is_persistent=True, customer_count=3000)
    is_inside = rows.customer_id % 2 == 0
    if segment_rows == "parts of customers":
        is_inside = rows.week < np.where(is_inside, 2, 10)
    rows["side"] = np.where(is_inside, "inside", "outside")
    rows["loss"] = (rows.forecast - rows.spend).abs() + 0.15 * is_inside
    rows["forecast"] = rows.spend + rows.loss
    (row,) = find_segments(rows, "mae", ["side"], cluster="customer_id")
    fit = smf.ols("loss ~ side", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows.customer_id}
    )
    assert stats.norm.isf(row["p_value"]) == approx(abs(fit.tvalues.iloc[1]), rel=0.04)


def test_every_way_to_name_the_customer_gives_the_same_test():
    rows = simulate_customers(3, is_persistent=True, is_weak=lambda rows: rows.region == "east")
    outcomes = rows[["customer_id", "actual"]].drop_duplicates()
    p_values = [
        find_segments(source, "accuracy", **arguments)[0]["p_value"]
        for source, arguments in [
            (rows, {"cluster": "customer_id"}),
            (rows, {"key": KEY}),
            (rows, {"key": KEY[::-1]}),
            (rows.drop(columns="actual"), {"labels": outcomes, "key": "customer_id"}),
            (rows, {}),
        ]
    ]
    assert np.log(p_values[:4]) == approx([np.log(p_values[0])] * 4)
    assert p_values[4] < p_values[0] ** 3


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc"])
def test_unique_or_null_keys_are_independent_rows(metric):
    rows = simulate_customers(4, is_persistent=True).assign(missing=pd.NA).reset_index()
    expected, *others = (
        {row["segment"]: np.log(row["p_value"]) for row in find_segments(rows, metric, **arguments)}
        for arguments in ({}, {"cluster": "index"}, {"cluster": "missing"})
    )
    assert expected
    assert others == [approx(expected)] * 2


@pytest.mark.parametrize("metric", ["mae", "roc_auc"])
def test_count_equals_repeated_rows(metric):
    rows = simulate_customers(5, is_persistent=True, is_weak=lambda rows: rows.region == "east")
    rows["copies"] = 1 + rows.index % 3
    (counted,) = find_segments(rows, metric, cluster="customer_id", count="copies")
    (repeated,) = find_segments(
        rows.loc[rows.index.repeat(rows.copies)], metric, cluster="customer_id"
    )
    assert np.log(counted.pop("p_value")) == approx(np.log(repeated.pop("p_value")))
    assert counted == approx(repeated)


def simulate_stores(seed, day_effect_scale=0.0):
    """Simulate 40 stores on 90 days. Store s7 and the channel web have larger errors."""
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product(
        [[f"s{index}" for index in range(40)], range(90), ["web", "shop"]],
        names=["store", "day", "channel"],
    ).to_frame(index=False)
    errors = 10 + day_effect_scale * rng.normal(size=90)[rows.day] + rng.normal(size=len(rows))
    errors += 3 * (rows.store == "s7") + 0.4 * (rows.channel == "web")
    return rows.assign(spend=0.0, forecast=errors)


def test_search_by_key_column_finds_its_weak_value():
    names = list_segment_names(
        simulate_stores(6), "mae", ["store"], key=["store", "day", "channel"]
    )
    assert names == ["store = s7"]


def test_effect_on_both_sides_of_a_segment_costs_no_power():
    rows = simulate_stores(7, day_effect_scale=2)
    assert list_segment_names(rows, "mae", ["channel"], cluster="day") == ["channel = web"]


def test_two_clusters_give_no_segment():
    assert find_segments(simulate_stores(8), "mae", ["channel"], cluster="channel") == []


@pytest.mark.parametrize("metric", ["f1", "roc_auc"])
@pytest.mark.parametrize("champion", [None, "old_score"])
def test_shown_sql_gives_the_same_rows(metric, champion):
    connection = duckdb.connect()
    rows = simulate_customers(9, is_persistent=True, is_weak=lambda rows: rows.region == "east")
    connection.from_df(rows).create("scores")
    result = sm.segments(
        "scores", db=connection, columns=COLUMNS, metric=metric, score="score", champion=champion, key=KEY
    )  # fmt: skip
    shown_rows = connection.sql(result.inline_sql).to_arrow_table().to_pylist()
    assert shown_rows
    assert shown_rows == [approx(row) for row in result.rows()]
