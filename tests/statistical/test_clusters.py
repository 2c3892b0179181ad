"""Verify clustered intervals and tests against statsmodels, a cluster jackknife and seeded simulations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from pytest import approx
from scipy import stats
from sklearn import metrics as sk

import sqlmetrics as sm
from tests.support import simulations
from tests.support.interfaces import run_cli
from tests.support.jobs import MONTH_EVALUATION, assert_same_rows

PANEL = simulations.simulate_panel(1, (1.5, 1.2), shape=(120, 4))
PANEL = PANEL.assign(
    w=1.0 + PANEL.customer % 3,
    grade=np.digitize(PANEL.spend, [9, 11]),
    new_grade=np.digitize(PANEL.new_spend, [9, 11]),
    old_grade=np.digitize(PANEL.old_spend, [9, 11]),
).iloc[5:]
TABLE = PANEL.to_dict("list")
SPEND = {"actual": "spend", "predicted": "new_spend"}


def get_bounds(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def fit_clustered_mean(values, weights=1.0):
    model = statsmodels.WLS(values, np.ones(len(values)), weights)
    return model.fit(cov_type="cluster", cov_kwds={"groups": PANEL.customer}, use_t=True)


@pytest.mark.also_on_spark
@pytest.mark.parametrize("weight", [None, "w"])
def test_clustered_mean_matches_statsmodels(run_query, weight):
    arguments = SPEND | ({"weight": weight} if weight else {})
    (row,) = run_query(
        "regression", TABLE, **arguments, metrics="bias", ci=0.95, cluster="customer"
    )
    fit = fit_clustered_mean(PANEL.new_spend - PANEL.spend, PANEL.w if weight else 1.0)
    assert get_bounds(row, "bias") == approx(tuple(fit.conf_int().iloc[0]), rel=1e-6)
    assert list(row.items())[:3] == [("n", 475), ("n_skipped", 0), ("n_clusters", 119)]


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("arguments", "losses"),
    [
        (
            {"actual": "spend", "predicted": ["old_spend", "new_spend"], "metrics": "mae"},
            abs(PANEL.new_spend - PANEL.spend) - abs(PANEL.old_spend - PANEL.spend),
        ),
        (
            {"score": ["old", "new"], "metrics": "brier"},
            (PANEL.new - PANEL.actual) ** 2 - (PANEL.old - PANEL.actual) ** 2,
        ),
    ],
    ids=["mae", "brier"],
)
def test_clustered_paired_test_matches_statsmodels(run_query, arguments, losses):
    (row,) = run_query("compare", TABLE, **arguments, cluster="customer")
    fit = fit_clustered_mean(losses)
    assert row["p_value"] == approx(fit.pvalues.iloc[0], rel=1e-6)
    assert get_bounds(row, "difference") == approx(tuple(fit.conf_int().iloc[0]), rel=1e-6)


def compute_cost(rows, model):
    flagged = rows[model] >= 0.5
    return (2 * (flagged & ~rows.actual) + rows.spend * (~flagged & rows.actual)).mean() * len(
        PANEL
    )


# Each metric's arguments, and its value for some rows and a model.
SCORES = {"score": ["old", "new"]}
FORECASTS = {"actual": "spend", "predicted": ["old_spend", "new_spend"]}
GRADES = {"actual": "grade", "predicted": ["old_grade", "new_grade"], "average": "macro"}
REFERENCES = {
    "roc_auc": (SCORES, lambda rows, m: sk.roc_auc_score(rows.actual, rows[m])),
    "average_precision": (SCORES, lambda rows, m: sk.average_precision_score(rows.actual, rows[m])),
    "mcc": (SCORES, lambda rows, m: sk.matthews_corrcoef(rows.actual, rows[m] >= 0.5)),
    "lift": (SCORES, lambda rows, m: rows.actual[rows[m] >= 0.5].mean() / rows.actual.mean()),
    "cost": (SCORES | {"fp_cost": 2, "fn_cost": "spend"}, compute_cost),
    "f1": (GRADES, lambda rows, m: sk.f1_score(rows.grade, rows[f"{m}_grade"], average="macro")),
    "r2": (FORECASTS, lambda rows, m: sk.r2_score(rows.spend, rows[f"{m}_spend"])),
    "wape": (
        FORECASTS,
        lambda rows, m: abs(rows[f"{m}_spend"] - rows.spend).sum() / rows.spend.sum(),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["customer", "row"])
@pytest.mark.parametrize("metric", REFERENCES)
def test_margin_matches_jackknife(metric, unit):
    arguments, compute_value = REFERENCES[metric]
    rows = PANEL.assign(row=range(len(PANEL)))
    samples = (rows[rows[unit] != value] for value in rows[unit].unique())
    values = np.array([[compute_value(sample, m) for m in ("old", "new")] for sample in samples])
    expected = (
        2 * 1.97 * np.sqrt(np.var([values[:, 1], values[:, 1] - values[:, 0]], 1) * len(values))
    )
    arguments = arguments | {
        "metrics": metric,
        "cluster": [unit] * (unit == "customer"),
        "ci": 0.95,
    }
    task = sm.regression if "spend" in arguments.get("actual", "") else sm.classification
    single, paired = task(rows, **arguments).rows()[0], sm.compare(rows, **arguments).rows()[0]
    widths = np.diff([get_bounds(single, metric), get_bounds(paired, "difference")]).ravel()
    assert widths[1] == approx(expected[1], rel=0.1)
    # One model's interval is widened for its skew, which matters with few errors.
    assert 0.9 < widths[0] / expected[0] < (1.6 if metric == "cost" else 1.15)


CASES = [
    ("classification", {"score": "new", "metrics": ["recall", "mcc", "roc_auc", "average_precision", "cost"], "fp_cost": 1, "fn_cost": "spend"}),
    ("classification", {"actual": "grade", "predicted": "new_grade", "average": "macro"}),
    ("classes", {"actual": "grade", "predicted": "new_grade", "metrics": ["f1", "specificity"]}),
    ("regression", SPEND | {"metrics": ["mae", "r2", "wape"]}),
    ("compare", SCORES | {"metrics": ["f1", "roc_auc"]}),
]  # fmt: skip


@pytest.mark.also_on_spark
@pytest.mark.parametrize(("query_name", "arguments"), CASES)
def test_repeating_each_cluster_s_rows_does_not_narrow_an_interval(
    run_query, query_name, arguments
):
    """A total such as cost grows with the rows, so each copy has a third of the weight."""
    arguments = arguments | {"ci": 0.95, "weight": "w", "by": "half", "totals": True}
    rows = PANEL.assign(half=PANEL.customer % 2)
    expected = run_query(query_name, rows.to_dict("list"), **arguments, cluster="customer")
    repeated = pd.concat([rows.assign(w=rows.w / 3)] * 3).to_dict("list")
    result = run_query(query_name, repeated, **arguments, cluster="customer")
    for row, expected_row in zip(result, expected, strict=True):
        bounds = [name for name in row if name.endswith(("_low", "_high"))]
        assert [row[name] for name in bounds] == approx(
            [expected_row[name] for name in bounds], abs=0.02, rel=0.02
        )
    assert [row["n_clusters"] for row in (result[0], result[-1])] == [59, 119]


def test_class_interval_equals_that_of_the_positive_class(run_query):
    arguments = {
        "score": "new",
        "metrics": ["precision", "f1", "npv"],
        "ci": 0.9,
        "cluster": "customer",
    }
    (expected,) = run_query("classification", TABLE, **arguments)
    row = run_query("classes", **arguments)[1]
    assert {name: row[name] for name in expected} == approx(expected)


def test_class_scores_have_a_clustered_interval():
    rows = PANEL.assign(other=1 - PANEL.new)
    arguments = {"metrics": "roc_auc", "ci": 0.95, "cluster": "customer"}
    (expected,) = sm.classification(rows, score="new", **arguments).rows()
    (row,) = sm.classification(
        rows, score={True: "new", False: "other"}, average="macro", **arguments
    ).rows()
    assert get_bounds(row, "roc_auc") == approx(get_bounds(expected, "roc_auc"), abs=0.01)


@pytest.mark.also_on_spark
@pytest.mark.parametrize("key", [["customer", "week"], ["week", "customer"]])
def test_key_of_several_columns_is_clustered_unless_cluster_is_empty(run_query, key):
    arguments = SCORES | {"metrics": ["accuracy", "roc_auc", "log_loss"]}
    clustered = run_query("compare", TABLE, **arguments, cluster="customer")
    for row in clustered:
        del row["n_clusters"]
    assert run_query("compare", **arguments, key=key) == [approx(row) for row in clustered]
    independent = run_query("compare", **arguments)
    assert run_query("compare", **arguments, key=key, cluster="") == [
        approx(row) for row in independent
    ]
    assert clustered[1]["p_value"] > independent[1]["p_value"]


def test_label_key_is_clustered_only_if_it_matches_several_predictions():
    labels = PANEL.drop_duplicates("customer")[["customer", "actual"]]
    arguments = {"score": "new", "ci": 0.95, "metrics": ["f1", "roc_auc"]}
    for rows, cluster in ((PANEL, "customer"), (PANEL[PANEL.week == 3], "")):
        result = sm.classification(
            rows.drop(columns="actual"), labels=labels, key="customer", **arguments
        )
        expected = sm.classification(rows, cluster=cluster, **arguments).df()
        assert_same_rows(result, expected.drop(columns="n_clusters", errors="ignore"))
        assert "clustered by customer" in result.notes[0]


def test_rows_without_a_cluster_are_independent(run_query):
    arguments = SPEND | {"metrics": "bias", "ci": 0.95}
    (expected,) = run_query("regression", TABLE | {"customer": [1] + [None] * 474}, **arguments)
    (row,) = run_query("regression", **arguments, cluster="customer")
    assert row == approx(expected | {"n_clusters": 475})


def test_row_without_a_cluster_is_counted_once(run_query):
    table = TABLE | {"customer": [1] * 400 + [None] * 75}
    (row,) = run_query("classification", table, score="new", cluster="customer")
    assert row["n_clusters"] == 76


@pytest.mark.parametrize("effect_size", [0.2, 1])
def test_interval_covers_with_a_cluster_of_half_the_rows(effect_size):
    rng, clusters = np.random.default_rng(19), np.maximum(np.arange(400) // 4 - 49, 0)
    errors = effect_size * rng.normal(size=(1000, 51))[:, clusters] + rng.normal(size=(1000, 400))
    rows = {
        "sample": np.arange(1000).repeat(400),
        "id": np.tile(clusters, 1000),
        "predicted": errors.ravel(),
    }
    result = sm.regression(
        pd.DataFrame(rows).assign(actual=0), by="sample", metrics="bias", ci=0.95, cluster="id"
    )
    assert simulations.measure_coverage(result.df(), 0, "bias") >= 0.92


def test_two_clusters_give_no_interval_and_three_use_students_t(run_query):
    table = {
        "actual": [0] * 6,
        "predicted": [1, 2, 3, 5, 8, 9],
        "a": [1, 1, 1, 2, 2, 2],
        "b": [1, 1, 2, 2, 3, 3],
    }
    (row,) = run_query("regression", table, metrics="bias", ci=0.999, cluster="a")
    assert (row["n_clusters"], row["bias_low"]) == (2, None)
    (row,) = run_query("regression", metrics="bias", ci=0.999, cluster="b")
    assert get_bounds(row, "bias") == approx(
        stats.ttest_1samp([1.5, 4, 8.5], 0).confidence_interval(0.999), rel=1e-6
    )


def test_note_explains_a_missing_interval():
    result = sm.regression(PANEL, **SPEND, ci=0.95, cluster="week", by="week")
    assert "n_clusters is under 3" in result.notes[1]


def test_cluster_adds_its_count_without_an_interval(run_query):
    (row,) = run_query(
        "classification", TABLE, score="new", metrics="ks", cluster=["customer", "week"]
    )
    assert row["n_clusters"] == 475


def test_printed_table_states_the_assumption_and_a_csv_is_quiet(tmp_path):
    PANEL.to_csv(path := tmp_path / "rows.csv")
    command = ["classification", path, "--score=new", "--ci=0.95"]
    assert "assume independent rows. If rows repeat" in run_cli(*command).stderr
    assert "clustered by customer." in run_cli(*command, "--cluster=customer").stderr
    assert not run_cli(*command, "--format=csv").stderr


@pytest.mark.parametrize(
    "arguments",
    [{"cluster": "account"}, {"key": ["account", "id"]}, {"labels": "accounts", "key": "account"}],
)
def test_history_has_a_clustered_interval_only_from_the_source(month_job, arguments):
    month_job.execute_sql("""CREATE OR REPLACE TABLE scored AS SELECT *, id % 1000 AS account FROM scored;
        CREATE TABLE accounts AS SELECT account, actual FROM scored WHERE day_index = 0""")
    definition = MONTH_EVALUATION | arguments
    month_job.write_config(churn=definition).run_evaluations()
    request = {"by": [], "grain": "all", "ci": 0.95, "metrics": ["recall"]}
    stored = month_job.query_history(**request)
    assert stored.rows()[0]["recall_low"] is None and "cannot give a clustered" in stored.notes[0]
    assert_same_rows(
        month_job.query_history(**request, from_source=True),
        month_job.query_source(definition, **request),
    )
    assert month_job.query_history(**request, cluster="").rows()[0]["recall_low"] > 0


SIMULATED_QUERIES = [
    (sm.classification, SCORES | {"fp_cost": 1, "fn_cost": 4}, ["accuracy", "precision", "recall", "f1", "roc_auc", "average_precision", "lift", "cost"]),
    (sm.regression, FORECASTS, ["mae", "rmse", "r2", "wape"]),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("persistence", "shape"), [(0.8, (300, 12)), (0, (100, 5))])
@pytest.mark.parametrize(
    ("task", "arguments", "metrics"), SIMULATED_QUERIES, ids=["labels", "numbers"]
)
def test_coverage_and_false_verdicts_are_nominal(task, arguments, metrics, persistence, shape):
    sample_count = 1000
    rows = simulations.simulate_panel(sample_count, persistence=persistence, shape=shape)
    arguments = arguments | {"metrics": metrics}
    sampled = arguments | {"by": "sample", "key": ["week", "customer"], "ci": 0.95}
    population, samples = task(rows, **arguments).rows()[0], task(rows, **sampled).df()
    samples = samples[samples.model == population["model"]]
    coverage = {
        name: simulations.measure_coverage(
            samples, population[name] / (sample_count if name == "cost" else 1), name
        )
        for name in metrics
    }
    tests = sm.compare(rows, **sampled).df()
    false_rates = (tests.p_value <= 0.05).groupby(tests.metric).mean().to_dict()
    assert all(0.92 <= value <= 0.97 for value in coverage.values()), coverage
    assert max(false_rates.values()) <= 0.07, false_rates


@pytest.mark.slow
def test_clustering_independent_rows_costs_at_most_3_points_of_power():
    rows = simulations.simulate_panel(600, (1.45, 1.3), persistence=0, shape=(300, 12))
    arguments = SCORES | {"metrics": ["accuracy", "f1", "roc_auc", "log_loss"], "by": "sample"}
    independent, inferred, explicit = (
        (tests.p_value <= 0.05).groupby(tests.metric).mean()
        for option in ({}, {"key": ["customer", "week"]}, {"cluster": "customer"})
        for tests in [sm.compare(rows, **arguments, **option).df()]
    )
    assert independent.min() > 0.2 and independent.median() < 0.95
    assert max((independent - inferred).max(), (independent - explicit).max()) <= 0.03
