"""`explain_change` against scikit-learn, SciPy and statsmodels, and in seeded simulations."""

import datetime

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.proportion import proportions_ztest

import sqlmetrics as sm
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.queries.changes.totals import RATIOS
from tests.support import oracle

SPLIT_DAY = datetime.date(2024, 2, 1)
ORACLES = oracle.LABEL_METRICS | oracle.SCORE_METRICS | oracle.REGRESSION_METRICS
METRIC_OPTIONS = {"fbeta": {"beta": oracle.BETA}, "pinball": {"quantile": oracle.QUANTILE}}
REGION_SHARES = {"north": 0.4, "south": 0.25, "east": 0.2, "west": 0.15}


def draw_rows(rng, row_count, noise=lambda rows: 1.0):
    """Return rows with labels and amounts. `noise(rows)` scales each row's prediction error."""
    rows = pd.DataFrame(
        {
            "is_after": rng.random(row_count) < 0.35,
            "region": rng.choice(list(REGION_SHARES), row_count, p=list(REGION_SHARES.values())),
            "plan": rng.choice(["basic", "plus"], row_count, p=[0.93, 0.07]),
            "shop": rng.integers(150, size=row_count).astype(str),
            "age": rng.integers(18, 80, row_count),
            "w": rng.lognormal(size=row_count) * (rng.random(row_count) > 0.05),
        }
    )
    scale = noise(rows)
    rows["churned"] = (rng.random(row_count) < np.where(rows.region == "south", 0.4, 0.2)).astype(
        int
    )
    rows["score"] = 1 / (1 + np.exp(1 - 2 * rows.churned - scale * rng.normal(size=row_count)))
    rows["spend"] = rng.lognormal(3, 0.5, row_count)
    rows["forecast"] = rows.spend * rng.lognormal(0, 0.2 * scale, row_count)
    return rows


def explain(rows, metric, columns="region", **arguments):
    is_regression = metric in oracle.REGRESSION_METRICS
    inputs = (
        {"actual": "spend", "predicted": "forecast"}
        if is_regression
        else {"actual": "churned", "score": "score"}
    )
    day = np.datetime64(SPLIT_DAY) - np.where(rows.is_after, 0, 1).astype("timedelta64[D]")
    arguments |= inputs | METRIC_OPTIONS.get(metric, {})
    return sm.explain_change(
        rows.assign(day=day),
        metric=metric,
        columns=columns,
        date="day",
        split=SPLIT_DAY,
        **arguments,
    ).df()


def compute_metric(rows, metric):
    rows = rows[rows.w > 0]
    weights = rows.w.to_numpy()
    if metric in oracle.REGRESSION_METRICS:
        return ORACLES[metric](rows.spend.to_numpy(), rows.forecast.to_numpy(), weights)
    if METRICS[metric].score_input:
        return ORACLES[metric](rows.churned.to_numpy(), rows.score.to_numpy(), weights)
    flags = (rows.score >= 0.5).astype(int).to_numpy()
    return ORACLES[metric](rows.churned.to_numpy(), flags, weights, average="binary")


def concatenate_periods(before, after):
    return pd.concat([before.assign(is_after=False), after.assign(is_after=True)])


@pytest.mark.parametrize("metric", RATIOS)
def test_values_match_sklearn_and_effects_add_up(metric):
    rows = draw_rows(
        np.random.default_rng(0), 1500, lambda rows: 1 + rows.is_after * (rows.age < 30)
    )
    rows.loc[rows.is_after & (rows.age > 70), "region"] = "new"
    rows.loc[~rows.is_after & (rows.age > 75), "region"] = "closed"
    result = explain(rows, metric, ["region", "shop", "age"], weight="w")
    before, after = (compute_metric(period, metric) for _, period in rows.groupby("is_after"))
    totals = (result.mix_effect + result.rate_effect).groupby(result.column_name).sum()
    assert totals.tolist() == pytest.approx([after - before] * 3, abs=1e-10)
    regions = result[result.column_name == "region"].set_index("segment")
    assert regions.rate_effect[["new", "closed"]].tolist() == [0, 0]
    for (name, is_after), segment in rows.groupby(["region", "is_after"]):
        value = regions.loc[name, "value_after" if is_after else "value_before"]
        assert value == pytest.approx(compute_metric(segment, metric), rel=1e-9)


@pytest.mark.parametrize("metric", RATIOS)
def test_a_shift_in_mix_has_no_rate_effect(metric):
    rows = draw_rows(np.random.default_rng(1), 600, lambda rows: 1 + 2 * (rows.region == "west"))
    result = explain(
        concatenate_periods(rows, pd.concat([rows, *[rows[rows.region == "west"]] * 3])), metric
    )
    assert result.rate_effect.abs().max() < 1e-12 < result.mix_effect.abs().max()
    assert (result.p_value == 1).all()


@pytest.mark.parametrize("metric", RATIOS)
def test_a_change_in_the_model_has_no_mix_effect(metric):
    rows = draw_rows(np.random.default_rng(2), 600)
    is_west = rows.region == "west"
    changed = rows.assign(
        score=rows.score ** np.where(is_west, 0.2, 1), forecast=rows.forecast + 5 * is_west
    )
    result = explain(concatenate_periods(rows, changed), metric).set_index("segment")
    assert (result.mix_effect == 0).all()
    assert result.rate_effect.drop("west").abs().max() < 1e-12


def test_effects_follow_the_formulas_for_a_share_and_a_rate():
    rows = draw_rows(np.random.default_rng(3), 2000)
    result = explain(rows, "recall").set_index("segment").sort_index()
    positives = rows[rows.churned == 1].assign(is_found=rows.score >= 0.5)
    shares = pd.crosstab(positives.region, positives.is_after, normalize="columns")
    rates = positives.pivot_table("is_found", "region", "is_after")
    overall = positives.groupby("is_after").is_found.mean().mean()
    np.testing.assert_allclose(
        result.rate_effect, shares.mean(axis=1) * (rates[True] - rates[False])
    )
    np.testing.assert_allclose(
        result.mix_effect, (shares[True] - shares[False]) * (rates.mean(axis=1) - overall)
    )


def test_wape_adds_up_where_a_segment_has_no_demand():
    rows = draw_rows(np.random.default_rng(4), 500).assign(w=1.0)
    rows.loc[rows.is_after & (rows.age > 70), "region"] = "new"
    rows.loc[
        rows.region.isin(["new", "east"]) | (rows.region == "west") & rows.is_after, "spend"
    ] = 0
    result = explain(rows, "wape").set_index("segment")
    before, after = (compute_metric(period, "wape") for _, period in rows.groupby("is_after"))
    assert (result.mix_effect + result.rate_effect).sum() == pytest.approx(
        after - before, abs=1e-12
    )
    assert result.rate_effect["new"] == result.mix_effect["east"] == 0


def test_p_values_are_close_to_the_textbook_tests():
    rng = np.random.default_rng(5)
    before, after = draw_rows(rng, 3000), draw_rows(rng, 3000, lambda _: 1.06)
    rows = concatenate_periods(before, after).assign(region="all")
    correct_counts = [((period.score >= 0.5) == period.churned).sum() for period in (before, after)]
    assert explain(rows, "accuracy").p_value[0] == pytest.approx(
        proportions_ztest(correct_counts, [3000] * 2)[1], rel=0.01
    )
    errors = [abs(period.forecast - period.spend) for period in (before, after)]
    assert explain(rows, "mae").p_value[0] == pytest.approx(
        stats.ttest_ind(*errors, equal_var=False).pvalue, rel=0.01
    )


def draw_panel(rng, customer_count, week_count=12):
    """Customers keep their label and most of their error. Half of them are replaced at the split."""
    customers = draw_rows(rng, customer_count * 3 // 2).assign(customer=lambda rows: rows.index)
    rows = customers.merge(pd.DataFrame({"week": range(week_count)}), how="cross")
    rows["is_after"] = rows.week >= week_count // 2
    rows = rows[rows.customer % 3 != rows.is_after.astype(int)]
    jitter = rng.lognormal(0, 0.03, len(rows))
    return rows.assign(forecast=rows.forecast * jitter, score=rows.score**jitter)


def test_clustered_p_values_match_statsmodels():
    rows = draw_panel(np.random.default_rng(6), 400).assign(region="all")
    rows["error"] = abs(rows.forecast - rows.spend)
    fit = smf.ols("error ~ is_after", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows.customer}
    )
    (row,) = explain(rows, "mae", cluster="customer").itertuples()
    assert (row.n_clusters, row.p_value) == (600, pytest.approx(fit.pvalues.iloc[1], rel=0.01))


def simulate(draw, run_count):
    """Return all runs as one table, to be explained by `run`."""
    rng = np.random.default_rng(7)
    return pd.concat([draw(rng).assign(run=run) for run in range(run_count)])


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "mae"])
def test_unchanged_segments_are_rarely_significant(metric):
    def get_false_rate(rows, **arguments):
        return (explain(rows, metric, by="run", **arguments).p_value < 0.05).mean()

    rows = simulate(lambda rng: draw_rows(rng, 1000), 200)
    assert 0.02 < get_false_rate(rows) < 0.07
    assert get_false_rate(rows, weight="w") < 0.07
    panels = simulate(lambda rng: draw_panel(rng, 200, 8), 200)
    assert get_false_rate(panels) > 0.15
    assert 0.01 < get_false_rate(panels, cluster="customer") < 0.07
    assert get_false_rate(panels, key=["week", "customer"]) < 0.07


def draw_damaged_region(rng):
    """The west gets worse, and the north was always much weaker."""
    return draw_rows(
        rng,
        8000,
        lambda rows: np.where(
            rows.region == "north", 2, 0.5 + 1.2 * (rows.is_after & (rows.region == "west"))
        ),
    )


def draw_growing_region(rng):
    """The west was always weak, and its share doubles."""
    rows = draw_rows(rng, 12000, lambda rows: np.where(rows.region == "west", 2.5, 0.7))
    return rows[~rows.is_after | (rows.region == "west") | (rng.random(len(rows)) < 0.4)]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "f1", "mae"])
@pytest.mark.parametrize("draw", [draw_damaged_region, draw_growing_region])
def test_a_planted_cause_is_first(draw, metric):
    rows = simulate(draw, 40)
    rows["customer"] = np.random.default_rng(8).integers(2000, size=len(rows)).astype(str)
    result = explain(rows, metric, ["customer", "shop", "plan", "age", "region"], by="run")
    assert (result.groupby("run").segment.first() == "west").mean() >= 0.95
