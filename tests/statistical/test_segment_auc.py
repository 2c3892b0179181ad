"""Verify `segments` by `roc_auc` against scikit-learn, and on shifted scales and base rates."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

import sqlmetrics as sm
from tests.support.segment_simulations import COLUMNS, simulate_customers


def find_segments(rows, columns=COLUMNS, **arguments):
    return sm.segments(rows, columns=columns, metric="roc_auc", score="score", **arguments).rows()


def simulate_weak_east(seed, **arguments):
    return simulate_customers(
        seed, is_persistent=False, is_weak=lambda rows: rows.region == "east", **arguments
    )


@pytest.mark.parametrize("decimals", [1, 15], ids=["ties", "distinct scores"])
@pytest.mark.parametrize("weighting", [{}, {"weight": "w"}, {"count": "copies"}], ids=str)
def test_auc_of_segment_and_of_other_rows_match_sklearn(decimals, weighting):
    rows = simulate_customers(
        1, is_persistent=False, is_weak=lambda rows: (rows.region == "east") | (rows.plan == "c")
    )
    rows["score"] = rows.score.round(decimals).mask(rows.index % 50 == 0)
    rows["copies"] = rows.index % 4
    segments = find_segments(rows, **weighting)
    assert [row["segment"] for row in segments[:2]] == ["region = east", "plan = c"]
    valid = rows.dropna(subset="score")
    weights = valid[next(iter(weighting.values()))] if weighting else pd.Series(1, valid.index)
    for row in segments:
        selected = duckdb.from_df(valid).select(f"({row['condition']}) IS TRUE").df().to_numpy()
        inside = selected[:, 0]
        auc, rest_auc = (
            roc_auc_score(valid.actual[mask], valid.score[mask], sample_weight=weights[mask])
            for mask in (inside, ~inside)
        )
        assert row["n"] == (weights[inside].sum() if "count" in weighting else inside.sum())
        assert (row["roc_auc"], row["rest_roc_auc"]) == approx((auc, rest_auc), abs=1e-11)
        assert row["baseline_roc_auc"] == 0.5
        positives = weights[inside & valid.actual].sum()
        assert row["excess_errors"] == approx(positives * (rest_auc - auc))


@pytest.mark.parametrize(
    ("prevalence", "transform"),
    [
        (0.6, lambda scores: scores),
        (0.6, lambda scores: scores + 2),
        (0.1, lambda scores: scores - 3),
        (0.1, lambda scores: 1e-9 * scores),
    ],
    ids=["base rate", "base rate and calibrated shift", "shift", "compressed scale"],
)
@pytest.mark.parametrize("share", [0.002, 0.3])
def test_other_base_rate_or_score_scale_is_not_weak(prevalence, transform, share):
    rng, row_count = np.random.default_rng(2), 60_000
    region = rng.choice(["a", "b", "c", "d"], row_count, p=[share, *[(1 - share) / 3] * 3])
    actual = rng.random(row_count) < np.where(region == "a", prevalence, 0.1)
    scores = 1.2 * actual + rng.normal(size=row_count)
    rows = pd.DataFrame({"region": region, "actual": actual, "score": scores})
    rows["score"] = np.where(region == "a", transform(scores), scores)
    assert find_segments(rows, ["region"]) == []


def test_small_segment_with_constant_score_is_weak():
    rows = simulate_customers(3, is_persistent=False)
    rows["has_features"] = np.where(rows.index < 150, "no", "yes")
    rows.loc[rows.has_features == "no", "score"] = 0.3
    (row,) = find_segments(rows, ["has_features"])
    assert (row["segment"], row["roc_auc"]) == ("has_features = no", 0.5)


def test_weak_pair_is_listed_without_its_levels():
    rows = simulate_customers(
        4, is_persistent=False, is_weak=lambda rows: (rows.region == "east") & (rows.plan == "b")
    )
    assert [row["segment"] for row in find_segments(rows)] == ["region = east, plan = b"]


def test_segment_with_one_class_is_not_listed():
    assert find_segments(simulate_weak_east(5), ["actual"]) == []


def test_fitted_baseline_matches_classification():
    rows = simulate_weak_east(6)
    arguments = {"baseline_from": simulate_weak_east(7), "baseline_by": "plan"}
    (row,) = find_segments(rows, ["region"], **arguments)
    (expected,) = sm.classification(
        rows, score="score", metrics="roc_auc", where=row["condition"], **arguments
    ).rows()
    assert row["baseline_roc_auc"] == approx(expected["baseline_roc_auc"]) != 0.5


def test_invalid_score_is_reported():
    rows = simulate_weak_east(8)
    rows.loc[5, "score"] = np.inf
    with pytest.raises(sm.Error, match="'score' holds an infinite value"):
        find_segments(rows)


@pytest.mark.slow
@pytest.mark.parametrize("prevalence", [0.01, 0.25])
def test_noise_rarely_yields_a_segment(prevalence):
    tables = (
        simulate_customers(seed, is_persistent=False, prevalence=prevalence) for seed in range(60)
    )
    assert np.mean([bool(find_segments(rows)) for rows in tables]) <= 0.07
