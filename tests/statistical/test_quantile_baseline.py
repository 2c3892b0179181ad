"""By default, the baseline of `pinball` is the constant with the least loss."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics as sk

from tests.support.jobs import SPEND_EVALUATION, assert_same_rows

RANDOM = np.random.default_rng(5)
ROWS = pd.DataFrame(
    {"actual": RANDOM.lognormal(size=203), "g": np.arange(203) % 2, "w": RANDOM.integers(1, 4, 203)}
).assign(predicted=0.3)
ARGUMENTS = {"metrics": ["mae", "pinball"], "quantile": 0.1}


def compute_loss(rows, constant, weights=None):
    constants = np.full(len(rows), constant)
    return sk.mean_pinball_loss(rows.actual, constants, alpha=0.1, sample_weight=weights)


@pytest.mark.also_on_spark
@pytest.mark.parametrize("weight", [{}, {"weight": "w"}])
@pytest.mark.parametrize("training", [{}, {"baseline_from": "predictions", "baseline_by": "g"}])
def test_no_constant_has_a_lower_loss(run_query, weight, training):
    result = run_query(
        "regression", ROWS.to_dict("list"), by="g", **ARGUMENTS, **weight, **training
    )
    for row, (_, rows) in zip(result, ROWS.groupby("g"), strict=True):
        weights = rows.w if weight else None
        assert row["baseline_pinball"] == approx(
            min(compute_loss(rows, c, weights) for c in rows.actual)
        )
        errors = abs(rows.actual - np.average(rows.actual, weights=weights))
        assert row["baseline_mae"] == approx(np.average(errors, weights=weights))


def test_explicit_baseline_applies_to_pinball(run_query):
    (row,) = run_query("regression", ROWS.to_dict("list"), **ARGUMENTS, baseline="mean")
    assert row["baseline_pinball"] == approx(compute_loss(ROWS, ROWS.actual.mean()))


@pytest.mark.parametrize("cluster", ["", "id"])
def test_comparison_is_with_the_quantile(run_query, cluster):
    table = ROWS.assign(id=range(len(ROWS))).to_dict("list")
    (row,) = run_query("compare", table, metrics="pinball", quantile=0.1, cluster=cluster)
    losses = (
        np.maximum(0.1 * (ROWS.actual - constant), 0.9 * (constant - ROWS.actual))
        for constant in (0.3, np.quantile(ROWS.actual, 0.1, method="inverted_cdf"))
    )
    assert row["p_value"] == approx(stats.ttest_rel(*losses).pvalue, rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "grain"),
    [({}, "day"), ({"baseline": "mean"}, "day"), ({"baseline_from": "predictions"}, "month")],
)
def test_history_has_the_same_baseline(job, arguments, grain):
    definition = SPEND_EVALUATION | {"metrics": ["pinball"], "quantile": 0.1} | arguments
    job.write_config(churn=definition).run_evaluations()
    assert_same_rows(job.query_history(grain=grain), job.query_source(definition, grain=grain))
