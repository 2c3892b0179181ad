"""`compare_groups` against fairlearn, statsmodels and SciPy, and in seeded simulations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from fairlearn import metrics as fairlearn
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest

import sqlmetrics as sm
from tests.support.simulations import measure_coverage

SAMPLE_COUNT = 2000
LABEL_ARGUMENTS = {
    "score": "score",
    "metrics": [
        *("share_flagged", "prevalence", "accuracy", "precision", "recall", "f1", "mcc"),
        *("lift", "cost", "roc_auc", "average_precision", "brier"),
    ],
    "fp_cost": 1,
    "fn_cost": 4,
}
AMOUNT_ARGUMENTS = {
    "actual": "amount",
    "predicted": "forecast",
    "metrics": ["mae", "rmse", "r2", "wape", "bias"],
}


def simulate_customers(sample_count, customer_count, row_count, *, persistence, shift, spans, seed):
    """Simulate `row_count` rows per customer. A third of the rows are in the group `new`.

    `persistence` is the share of each variance that is the customer's. The model is worse by `shift`
    in `new`. With `spans` each customer has rows in both groups, and otherwise in one.
    """
    rng = np.random.default_rng(seed)
    customer, week = np.divmod(np.arange(sample_count * customer_count * row_count), row_count)

    def draw_normal():
        effects = rng.normal(size=sample_count * customer_count)[customer]
        return persistence**0.5 * effects + (1 - persistence) ** 0.5 * rng.normal(size=len(week))

    is_new = (week if spans else customer) % 3 == 0
    actual, amount = draw_normal() > 0.5, 10 + 2 * draw_normal()
    logit = (1.6 - shift * is_new) * (actual - 0.5) + draw_normal() - 0.3
    return pd.DataFrame(
        {
            "sample": customer // customer_count,
            "customer": customer,
            "week": week,
            "arm": np.where(is_new, "new", "old"),
            "actual": actual,
            "score": 1 / (1 + np.exp(-logit)),
            "amount": amount,
            "forecast": amount + (1 + shift * is_new / 2) * (draw_normal() + 0.6),
            "weight": rng.exponential(size=len(week)) + 0.5,
        }
    )


ROWS = simulate_customers(1, 150, 6, persistence=0.5, shift=0.6, spans=True, seed=1).assign(
    region=lambda rows: np.array(["east", "north", "north", "south", "west"])[rows.customer % 5],
    predicted=lambda rows: rows.score >= 0.5,
)


@pytest.mark.also_on_spark
@pytest.mark.parametrize("weight", [None, "weight"])
def test_gaps_match_fairlearn(run_query, weight):
    functions = {
        "share_flagged": fairlearn.selection_rate,
        "recall": fairlearn.true_positive_rate,
        "fpr": fairlearn.false_positive_rate,
        "f1": sk.f1_score,
    }
    frame = fairlearn.MetricFrame(
        metrics=functions,
        y_true=ROWS.actual.astype(int),
        y_pred=ROWS.predicted.astype(int),
        sensitive_features=ROWS.region,
        sample_params=weight and {name: {"sample_weight": ROWS.weight} for name in functions},
    )
    highest = frame.by_group.share_flagged.idxmax()
    arguments = {"metrics": list(functions), "reference": highest} | (
        {"weight": weight} if weight else {}
    )
    rows = pd.DataFrame(
        run_query("compare_groups", ROWS.to_dict("list"), group_column="region", **arguments)
    )
    expected = frame.by_group
    for column, values in {
        "value": expected,
        "difference": expected - expected.loc[highest],
        "ratio": expected / expected.loc[highest],
    }.items():
        actual = rows.pivot(index="group_value", columns="metric", values=column)
        np.testing.assert_allclose(actual[list(functions)], values, atol=1e-12)
    flagged = rows[rows.metric == "share_flagged"]
    assert flagged.ratio.min() == pytest.approx(frame.ratio().share_flagged, abs=1e-12)
    assert -flagged.difference.min() == pytest.approx(frame.difference().share_flagged, abs=1e-12)


@pytest.mark.parametrize(
    "counts", [(56, 70, 48, 80), (9, 10, 3, 10), (0, 10, 5, 56), (10, 10, 20, 20)]
)
def test_difference_of_proportions_has_newcombes_interval(run_query, counts):
    flagged, size, reference_flagged, reference_size = counts
    table = {
        "arm": ["a", "a", "b", "b"],
        "actual": [1] * 4,
        "predicted": [1, 0, 1, 0],
        "rows": [flagged, size - flagged, reference_flagged, reference_size - reference_flagged],
    }
    row, _ = run_query(
        "compare_groups",
        table,
        group_column="arm",
        reference="b",
        count="rows",
        metrics="recall",
        ci=0.9,
    )
    expected = confint_proportions_2indep(*counts, method="newcomb", alpha=0.1)
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(expected, abs=1e-7)


def test_p_values_are_near_the_z_test_and_the_larger_of_both_t_tests():
    rows = ROWS.assign(error=ROWS.forecast - ROWS.amount)
    north, groups = rows[rows.region == "north"], dict(list(rows.groupby("region")))
    for row in sm.compare_groups(rows, group_column="region", metrics="share_flagged").rows():
        if (group := groups[row["group_value"]]) is not groups["north"]:
            sums, sizes = zip(*((g.predicted.sum(), len(g)) for g in (group, north)), strict=True)
            expected = proportions_ztest(np.array(sums), np.array(sizes))[1]
            assert row["p_value"] == pytest.approx(expected, rel=0.1)
    arguments = AMOUNT_ARGUMENTS | {"metrics": "bias"}
    for row in sm.compare_groups(rows, group_column="region", **arguments).rows():
        if row["verdict"] != "reference":
            errors = (groups[row["group_value"]].error, north.error)
            expected = max(
                stats.ttest_ind(*errors, equal_var=pools).pvalue for pools in (True, False)
            )
            assert np.log(row["p_value"]) == pytest.approx(np.log(expected), rel=0.02)


@pytest.mark.also_on_spark
@pytest.mark.parametrize("clustering", [{"cluster": "customer"}, {"key": ["week", "customer"]}])
def test_clusters_that_span_both_groups_match_statsmodels(run_query, clustering):
    design = statsmodels.add_constant((ROWS.arm == "new").astype(float))
    fit = statsmodels.OLS(ROWS.forecast - ROWS.amount, design).fit(
        cov_type="cluster", cov_kwds={"groups": ROWS.customer}, use_t=True
    )
    arguments = AMOUNT_ARGUMENTS | {"metrics": "bias"} | clustering
    row, _ = run_query("compare_groups", ROWS.to_dict("list"), group_column="arm", **arguments)
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(
        fit.conf_int().loc["arm"].tolist(), abs=2e-4
    )
    assert row["p_value"] == pytest.approx(fit.pvalues["arm"], rel=0.02)
    assert row.get("n_clusters") == (150 if "cluster" in clustering else None)


def test_verdicts_follow_holms_method_within_each_metric():
    rows = simulate_customers(40, 600, 1, persistence=0, shift=0.5, spans=False, seed=2)
    result = sm.compare_groups(
        rows, group_column="arm", by="sample", score="score", metrics=["accuracy", "brier"]
    ).df()
    for _, tests in result[result.verdict != "reference"].groupby("metric"):
        is_rejected = multipletests(tests.p_value, method="holm")[0]
        assert 0 < is_rejected.sum() < (tests.p_value < 0.05).sum()
        assert tests.verdict.tolist() == np.where(is_rejected, "worse", "unclear").tolist()


def assert_tests_agree_with_intervals(result):
    excludes_zero = (result.difference_low > 0) | (result.difference_high < 0)
    assert excludes_zero[(result.p_value < 0.05) | (result.verdict != "unclear")].all()
    bounded = result.dropna(subset=["ratio_low", "ratio_high"])
    assert ((bounded.ratio_low > 1) | (bounded.ratio_high < 1)).equals(excludes_zero[bounded.index])
    assert bounded.ratio.between(bounded.ratio_low - 1e-12, bounded.ratio_high + 1e-12).all()


def compare_arms(rows, arguments):
    result = sm.compare_groups(
        rows, group_column="arm", reference="old", by="sample", **arguments
    ).df()
    return result[result.group_value == "new"]


@cache
def compute_population_values(shift):
    rows = simulate_customers(1, 1_500_000, 1, persistence=0, shift=shift, spans=False, seed=3)
    results = (compare_arms(rows, arguments) for arguments in (LABEL_ARGUMENTS, AMOUNT_ARGUMENTS))
    return pd.concat(results).set_index("metric")


# The persistence, whether customers span both groups, and the arguments.
DESIGNS = {
    "independent": (0, False, {}),
    "weighted": (0, False, {"weight": "weight"}),
    "needless cluster": (0, True, {"cluster": "customer"}),
    "split customers": (0.6, False, {"cluster": "customer"}),
    "shared customers": (0.6, True, {"cluster": "customer"}),
    "shared customers, inferred": (0.6, True, {"key": ["week", "customer"]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 0.5])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "arguments", [LABEL_ARGUMENTS, AMOUNT_ARGUMENTS], ids=["labels", "amounts"]
)
def test_intervals_cover_and_equal_groups_rarely_differ(arguments, design, shift):
    persistence, spans, clustering = DESIGNS[design]
    rows = simulate_customers(
        SAMPLE_COUNT, 450, 3, persistence=persistence, shift=shift, spans=spans, seed=4
    )
    result = compare_arms(rows, arguments | clustering)
    assert_tests_agree_with_intervals(result)
    for metric, samples in result.groupby("metric"):
        expected = (
            compute_population_values(shift).loc[metric] if shift else {"difference": 0, "ratio": 1}
        )
        for name in ("difference", "ratio"):
            assert 0.92 <= measure_coverage(samples, expected[name], name) <= 0.97, (metric, name)
        assert shift or (samples.p_value < 0.05).mean() <= 0.07, metric


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3, 10, 40, 200])
@pytest.mark.parametrize("group_count", [1, 20])
def test_small_groups_rarely_get_a_false_verdict(size, group_count):
    """Rare flags and skewed errors are the cases in which a normal approximation fails."""
    rng, sample_count = np.random.default_rng(5), 500 if group_count > 1 else 2000
    groups = np.tile(
        np.r_[np.zeros(1000, int), np.repeat(np.arange(1, group_count + 1), size)], sample_count
    )
    rows = pd.DataFrame(
        {
            "sample": np.arange(len(groups)) // (len(groups) // sample_count),
            "arm": groups,
            "actual": rng.random(len(groups)) < 0.15,
            "predicted": rng.random(len(groups)) < 0.017,
            "amount": 0.0,
            "forecast": rng.lognormal(size=len(groups)) - 1,
        }
    )
    for arguments in (
        {"metrics": ["share_flagged", "prevalence", "accuracy"]},
        AMOUNT_ARGUMENTS | {"metrics": ["mae", "rmse", "bias"]},
    ):
        result = sm.compare_groups(rows, group_column="arm", by="sample", **arguments).df()
        result = result[result.group_value > 0]
        assert_tests_agree_with_intervals(result)
        # Holm's method rejects any hypothesis exactly if Bonferroni's does.
        has_verdict = result.groupby(["metric", "sample"]).p_value.min() < 0.05 / group_count
        assert has_verdict.groupby("metric").mean().max() <= 0.07, has_verdict.groupby(
            "metric"
        ).mean()


def test_small_group_with_twice_the_error_is_usually_worse():
    rng, index = np.random.default_rng(6), np.arange(100 * 530)
    is_new = index % 530 < 30
    rows = pd.DataFrame(
        {
            "sample": index // 530,
            "arm": np.where(is_new, "new", "old"),
            "actual": 0.0,
            "predicted": rng.normal(size=len(index)) * (1 + is_new),
        }
    )
    assert (compare_arms(rows, {"metrics": "mae"}).p_value < 0.05).mean() >= 0.95
