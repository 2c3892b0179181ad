"""Verify `ci` against statsmodels, SciPy, a brute-force DeLong variance and seeded simulations."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

import sqlmetrics as sm
from tests.support import simulations
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION, assert_same_rows
from tests.support.oracle import compute_placements

TP, FN, FP, TN = 24, 16, 12, 148
CONFUSION_COUNTS = {"actual": [1, 1, 0, 0], "predicted": [1, 0, 1, 0], "rows": [TP, FN, FP, TN]}


def get_bounds(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def compute_wilson_interval(proportion, sample_size, level=0.95):
    return approx(
        proportion_confint(proportion * sample_size, sample_size, 1 - level, "wilson"), rel=1e-7
    )


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_proportions_use_wilson_interval_and_f1_uses_transformed_jaccard_interval(run_query, level):
    metric_names = ["accuracy", "precision", "recall", "fpr", "f1"]
    (row,) = run_query(
        "classification", CONFUSION_COUNTS, count="rows", metrics=metric_names, ci=level
    )
    for name, sample_size in zip(metric_names[:4], (200, TP + FP, TP + FN, FP + TN), strict=True):
        assert get_bounds(row, name) == compute_wilson_interval(row[name], sample_size, level)
    jaccard = np.array(proportion_confint(TP, TP + FP + FN, 1 - level, "wilson"))
    assert get_bounds(row, "f1") == approx(2 * jaccard / (1 + jaccard), rel=1e-7)
    assert list(row)[6:10] == ["accuracy", "baseline_accuracy", "accuracy_low", "accuracy_high"]


@pytest.mark.parametrize("query_name", ["classification", "classes"])
def test_weighted_interval_uses_effective_sample_size_of_denominator(run_query, query_name):
    table = CONFUSION_COUNTS | {"w": [9.0, 3.0, 1.0, 0.5]}
    *_, row = run_query(
        query_name, table, count="rows", weight="w", metrics=["recall", "npv"], ci=0.95
    )
    for name, weights in (("recall", [9] * TP + [3] * FN), ("npv", [0.5] * TN + [3] * FN)):
        assert get_bounds(row, name) == compute_wilson_interval(
            row[name], sum(weights) ** 2 / np.square(weights).sum()
        )


@pytest.mark.parametrize(
    ("query_name", "arguments"),
    [
        ("classification", {"score": "new", "metrics": ["f1", "mcc", "roc_auc", "brier"]}),
        ("classification", {"predicted": "old_flag", "average": "macro"}),
        ("regression", {"predicted": "new"}),
    ],
)
def test_bounds_are_invariant_to_count_expansion_and_weight_scale(run_query, query_name, arguments):
    rows = simulations.simulate_binary(0.3, n=200).assign(c=np.arange(200) % 3 + 1)
    rows = rows.assign(old_flag=rows.old > 0.4, scaled_weight=rows.w / 10)
    (aggregated_result,) = run_query(
        query_name, rows.to_dict("list"), count="c", weight="w", ci=0.9, **arguments
    )
    expanded_table = rows.loc[rows.index.repeat(rows.c)].to_dict("list")
    (expanded_result,) = run_query(
        query_name, expanded_table, weight="scaled_weight", ci=0.9, **arguments
    )
    bound_columns = [name for name in expanded_result if name.endswith(("_low", "_high"))]
    assert None not in [expanded_result[name] for name in bound_columns]
    assert [aggregated_result[name] for name in bound_columns] == approx(
        [expanded_result[name] for name in bound_columns], rel=1e-6
    )


def test_auc_interval_uses_delong_variance(run_query):
    rows = simulations.simulate_binary(0.3, n=300).round(1)
    (row,) = run_query("classification", rows.to_dict("list"), score="new", ci=0.95)
    positive_placements, negative_placements = compute_placements(rows.actual, rows.new)
    variance = sum(
        placements.var(ddof=1) / len(placements)
        for placements in (positive_placements, negative_placements)
    )
    auc = positive_placements.mean()
    effective_sample_size = 1 / (variance / (auc * (1 - auc)) + 1.5 / len(positive_placements) ** 2)
    assert get_bounds(row, "roc_auc") == compute_wilson_interval(auc, effective_sample_size)


def test_bias_uses_student_t_interval(run_query):
    rows = simulations.simulate_regression("exponential", n=12)
    (row,) = run_query(
        "regression", rows.to_dict("list"), predicted="new", metrics=["bias"], ci=0.95
    )
    expected = stats.ttest_1samp(rows.new - rows.actual, 0).confidence_interval()
    assert get_bounds(row, "bias") == approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("level", "tolerance"),
    [(0.5, 1e-5), (0.7, 1e-5), (0.95, 1e-5), (0.999, 1e-3), (0.999999, 0.04)],
)
def test_student_quantile_is_accurate_at_few_degrees_of_freedom(run_query, level, tolerance):
    samples = [np.arange(size) ** 2.0 for size in range(3, 12)]
    values = np.concatenate(samples).tolist()
    table = {
        "size": [len(s) for s in samples for _ in s],
        "actual": [0] * len(values),
        "predicted": values,
    }
    rows = run_query("regression", table, by="size", metrics="bias", ci=level)
    expected = [stats.t.isf((1 - level) / 2, len(s) - 1) * stats.sem(s) for s in samples]
    assert [row["bias_high"] - row["bias"] for row in rows] == approx(expected, rel=tolerance)


def _compute_jackknife_width(metric, *columns):
    values = [
        metric(*(np.delete(column, index, 0) for column in columns))
        for index in range(len(columns[0]))
    ]
    return 2 * 1.96 * np.sqrt(np.var(values) * (len(values) - 1))


@pytest.mark.slow
def test_interval_widths_match_jackknife():
    regression_rows, multiclass_rows = (
        simulations.simulate_regression("normal", n=400),
        simulations.simulate_multiclass(n=400),
    )
    scores = np.random.default_rng(1).dirichlet([1] * 4, 400) + np.eye(4)[multiclass_rows.new]
    scores /= scores.sum(1, keepdims=True)
    score_columns = {label: f"p{label}" for label in range(4)}
    multiclass_rows[list(score_columns.values())] = scores
    binary_rows = (multiclass_rows[["actual", "new"]] > 0).astype(int)
    cases = [
        (sm.regression, regression_rows, "r2", {}, sk.r2_score),
        (sm.regression, regression_rows, "rmse", {}, sk.root_mean_squared_error),
        (sm.classification, binary_rows, "mcc", {}, sk.matthews_corrcoef),
        (
            sm.classification,
            multiclass_rows,
            "f1",
            {"average": "macro"},
            lambda y, p: sk.f1_score(y, p, average="macro"),
        ),
        (
            sm.classification,
            multiclass_rows,
            "precision",
            {"average": "weighted"},
            lambda y, p: sk.precision_score(y, p, average="weighted"),
        ),
    ]
    for query_function, rows, name, arguments, metric in cases:
        (row,) = query_function(rows, predicted="new", metrics=name, ci=0.95, **arguments).rows()
        expected_width = _compute_jackknife_width(
            metric, rows.actual.to_numpy(), rows.new.to_numpy()
        )
        assert np.ptp(get_bounds(row, name)) == approx(expected_width, rel=0.04), name
    (row,) = sm.classification(
        multiclass_rows, score=score_columns, average="macro", ci=0.95
    ).rows()
    expected_width = _compute_jackknife_width(
        lambda y, s: sk.roc_auc_score(y, s, multi_class="ovr"),
        multiclass_rows.actual.to_numpy(),
        scores,
    )
    assert np.ptp(get_bounds(row, "roc_auc")) == approx(expected_width, rel=0.05)


LABEL_METRICS = ["accuracy", "precision", "recall", "f1"]
REGRESSION_METRICS = ["mae", "mse", "rmse", "r2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query_function", "simulate_rows", "arguments"),
    [
        (
            sm.classification,
            lambda: simulations.simulate_binary(0.3),
            {"score": "new", "weight": "w", "metrics": [*LABEL_METRICS, "roc_auc", "mcc"]},
        ),
        (
            sm.classification,
            lambda: simulations.simulate_binary(0.05),
            {"score": "new", "metrics": [*LABEL_METRICS, "roc_auc", "mcc", "log_loss"]},
        ),
        (
            sm.classification,
            simulations.simulate_multiclass,
            {"predicted": "new", "average": "macro", "metrics": LABEL_METRICS},
        ),
        (
            sm.regression,
            lambda: simulations.simulate_regression("normal"),
            {"predicted": "new", "weight": "w", "metrics": REGRESSION_METRICS},
        ),
        (
            sm.regression,
            lambda: simulations.simulate_regression("exponential"),
            {"predicted": "new", "metrics": REGRESSION_METRICS},
        ),
        (
            sm.regression,
            lambda: simulations.simulate_regression("lognormal"),
            {"predicted": "new", "metrics": ["mae"]},
        ),
    ],
    ids=["weighted", "5% positives", "classes", "normal", "exponential", "lognormal"],
)
def test_95_percent_intervals_cover_93_to_97_percent_at_500_rows(
    query_function, simulate_rows, arguments
):
    rows = simulate_rows()
    sample_results = query_function(rows, by="sample", ci=0.95, **arguments).df()
    (population_row,) = query_function(rows, **arguments).rows()
    coverage = {
        name: simulations.measure_coverage(sample_results, population_row[name], name)
        for name in arguments["metrics"]
    }
    assert coverage == dict.fromkeys(coverage, approx(0.95, abs=0.02))


def test_bounds_stay_in_metric_range_and_are_wide_for_small_perfect_sample(run_query):
    table = {"actual": [1, 1, 1, 0, 0, 0], "score": [0.9, 0.8, 0.7, 0.1, 0.2, 0.3]}
    metric_names = [*LABEL_METRICS, "roc_auc", "mcc"]
    (row,) = run_query("classification", table, score="score", metrics=metric_names, ci=0.99)
    assert all(-1 < row[f"{name}_low"] < 0.6 and row[f"{name}_high"] == 1 for name in metric_names)
    (row,) = run_query(
        "regression",
        {"actual": [1, 2, 3, 9], "predicted": [1, 2, 3, -90]},
        metrics=["mae", "r2", "smape"],
        ci=0.99,
    )
    assert (row["mae_low"] > 0, row["r2_high"] < 1, row["smape_high"]) == (True, True, 2)


def test_bounds_are_null_for_insufficient_sample_size(run_query):
    (row,) = run_query("regression", {"actual": [1, 2], "predicted": [1, 3]}, ci=0.95)
    assert get_bounds(row, "mae") == get_bounds(row, "r2") == (None, None)
    (row,) = run_query(
        "classification", {"actual": [1, 0, 0, 0], "s": [0.4, 0.1, 0.2, 0.3]}, score="s", ci=0.95
    )
    assert get_bounds(row, "precision") == get_bounds(row, "roc_auc") == (None, None)


def test_metric_without_valid_interval_has_null_bounds_and_note():
    result = sm.classification(
        simulations.simulate_multiclass(n=50),
        predicted="new",
        average="macro",
        metrics=["f1", "mcc"],
        ci=0.95,
    )
    assert get_bounds(result.rows()[0], "mcc") == (None, None)
    assert result.notes[1:] == ["mcc has no valid interval here, so its bounds are NULL."]


def test_confidence_level_in_percent_is_rejected(run_query):
    with pytest.raises(sm.Error, match=r"from 0\.5 to 0\.999999, got 95"):
        run_query("regression", CONFUSION_COUNTS, ci=95)


def test_check_computes_referenced_bound():
    result = sm.classification(simulations.simulate_binary(0.3, n=40), score="new")
    result.check("f1_low > baseline_f1")
    with pytest.raises(sm.CheckFailed, match="recall_low"):
        result.check("recall_low >= recall")


@pytest.mark.parametrize(
    "definition",
    [
        CHURN_EVALUATION | {"weight": "w", "metrics": ["f1", "mcc"]},
        CHURN_EVALUATION | {"actual": "copies", "predicted": "w", "average": "weighted"},
        SPEND_EVALUATION | {"weight": "w", "count": "copies", "baseline_column": "other"},
        CHURN_EVALUATION | {"score": "score", "ci": 0.9},
    ],
)
def test_history_intervals_match_direct_query(job, definition):
    condition = "n > 0 OR rmse_high > 0" if definition["task"] == "regression" else "f1_low < f1"
    checks = [{"check": condition, "by": []}]
    job.write_config(churn=definition | {"checks": checks}).run_evaluations(as_of="2024-01-21")
    for rollup_arguments in ({}, {"by": ["model"], "grain": "week", "totals": True}):
        stored = job.query_history(ci=0.9, from_source="score" in definition, **rollup_arguments)
        assert_same_rows(
            stored, job.query_source(definition, ci=0.9, **rollup_arguments), rtol=1e-6
        )
