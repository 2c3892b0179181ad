"""Verify score metrics, thresholds and calibration against scikit-learn and brute force."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import sqlmetrics as sm
from tests.support import oracle
from tests.support.interfaces import create_table, fetch_arrow
from tests.support.tables import (
    add_column_types,
    allow_nulls,
    count_groups,
    draw_options,
    draw_table,
    expand_counts,
    select_group_rows,
)

pytestmark = pytest.mark.also_on_spark
LABELS = allow_nulls(st.integers(0, 1))
PROBABILITIES = st.sampled_from([0, 0.1, 0.25, 0.3, 0.5, 0.7, 1]) | st.floats(0.001, 0.999)
UNBOUNDED_SCORES = st.sampled_from(
    [-40.0, -1e-300, -0.0, 0.0, 1e-300, 2e-300, 1 - 1e-15, 1.0, 7.0, 1e50]
) | st.floats(-9, 9)
COLUMNS = ["actual", "s"]
COSTS = {"fp_cost": oracle.FP_COST, "fn_cost": oracle.FN_COST}


def build_score_table_strategy(scores):
    return draw_table(actual=LABELS, s=allow_nulls(scores))


def create_score_table(connection, table, name="t"):
    create_table(connection, name, add_column_types(table, actual="INTEGER", s="DOUBLE"))


def iter_group_rows(result, table, options):
    """Yield (result row, valid input rows, skipped count, labels, scores, weights) per row."""
    for row in result:
        valid_rows, skipped_count = select_group_rows(row, expand_counts(table, options), COLUMNS)
        y, s, w = (valid_rows[name].to_numpy(float) for name in (*COLUMNS, "w"))
        yield row, valid_rows, skipped_count, y, s, w


def compute_confusion_counts(threshold, y, s, w):
    is_flagged = s >= threshold
    return {
        "tp": w[is_flagged & (y == 1)].sum(), "fp": w[is_flagged & (y == 0)].sum(),
        "fn": w[~is_flagged & (y == 1)].sum(), "tn": w[~is_flagged & (y == 0)].sum(),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("scores", "metric_names"),
    [
        (PROBABILITIES, list(oracle.SCORE_METRICS)),
        (UNBOUNDED_SCORES, ["average_precision", "ks", "roc_auc"]),
        (UNBOUNDED_SCORES, ["roc_auc"]),
    ],
)
@given(
    data=st.data(),
    options=draw_options(),
    via_macro=st.booleans(),
    uses_training_table=st.booleans(),
)
def test_score_metrics_match_sklearn(
    connection, fetch_rows, scores, metric_names, data, options, via_macro, uses_training_table
):
    table_strategy = build_score_table_strategy(scores)
    table, training_table = data.draw(table_strategy), data.draw(table_strategy)
    create_score_table(connection, table)
    create_score_table(connection, training_table, "train")
    training_rows = expand_counts(training_table, options).dropna(subset=["actual", "w"])
    assume(training_rows.w.sum() or not uses_training_table)
    arguments = {"baseline_from": "train", "baseline_by": "g"} if uses_training_table else {}

    def compute_prior(rows):
        return np.average(rows.actual.astype(float), weights=rows.w) if rows.w.sum() else None

    def compute_training_prior(group):
        group_prior = compute_prior(training_rows[training_rows.g.fillna("") == group])
        return compute_prior(training_rows) if group_prior is None else group_prior

    result = fetch_rows(
        "classification", via_macro, score="s", metrics=metric_names, **options, **arguments
    )

    assert len(result) == count_groups(table, options)
    for row, valid_rows, skipped_count, y, s, w in iter_group_rows(result, table, options):
        assert (row["n"], row["n_skipped"], "tp" in row) == (len(valid_rows), skipped_count, False)
        priors = [
            compute_training_prior(group) if uses_training_table else compute_prior(valid_rows)
            for group in valid_rows.g.fillna("")
        ]
        predictions = {"": s[w > 0], "baseline_": np.array(priors, float)[w > 0]}
        oracle.assert_metric_values(
            row,
            oracle.compute_expected(
                oracle.SCORE_METRICS, metric_names, y[w > 0], predictions, w[w > 0]
            ),
        )


@pytest.mark.parametrize("digits", [1, 9])
def test_auc_matches_sklearn_with_and_without_ties(connection, digits):
    score = f"round(hash(i) % 1000003 / 1e6, {digits})"
    create_table(
        connection,
        "t",
        f"SELECT i % 3 AS g, {score} AS s, hash(-i) % 100 < 100 * s AS actual FROM range(9000) t(i)",
    )
    frame = connection.table("t").df()
    result = sm.classification("t", db=connection, score="s", by="g", metrics="roc_auc").df()
    assert list(result.roc_auc) == pytest.approx(
        [sk.roc_auc_score(rows.actual, rows.s) for _, rows in frame.groupby("g")]
    )


@given(
    table=build_score_table_strategy(PROBABILITIES),
    options=draw_options(),
    via_macro=st.booleans(),
    bins=st.sampled_from([1, 3, 1000]),
)
def test_binned_auc_is_within_error_bound(connection, fetch_rows, table, options, via_macro, bins):
    create_score_table(connection, table)
    result = fetch_rows("classification", via_macro, score="s", bins=bins, **options)
    for row, _, _, y, s, w in iter_group_rows(result, table, options):
        oracle.assert_metric_values(row, compute_confusion_counts(0.5, y, s, w))
        if len(set(y[w > 0])) == 2:
            assert (
                abs(row["roc_auc"] - sk.roc_auc_score(y, s, sample_weight=w))
                <= row["roc_auc_error"] + 1e-12
            )
            assert row["roc_auc_error"] <= 0.5 + 1e-12
        else:
            assert row["roc_auc"] is row["roc_auc_error"] is None


@pytest.mark.parametrize("average", ["macro", "weighted"])
@given(
    table=draw_table(
        min_size=12,
        actual=allow_nulls(st.integers(0, 2)),
        **dict.fromkeys("xyz", st.integers(1, 4)),
    ),
    options=draw_options(),
    via_macro=st.booleans(),
)
def test_per_class_scores_match_sklearn(connection, fetch_rows, average, table, options, via_macro):
    score_sums = np.sum([table[name] for name in "xyz"], axis=0)
    table |= {name: list(table[name] / score_sums) for name in "xyz"}
    create_table(connection, "t", add_column_types(table, actual="INTEGER"))
    metric_names = ["roc_auc", "log_loss", "accuracy"]
    score_columns = {2: "z", 0: "x", 1: "y"}
    for row in fetch_rows(
        "classification",
        via_macro,
        score=score_columns,
        average=average,
        metrics=metric_names,
        **options,
    ):
        valid_rows, _ = select_group_rows(row, expand_counts(table, options), ["actual"])
        valid_rows = valid_rows[valid_rows.w > 0]
        if valid_rows.actual.nunique() < 2:
            assert row["roc_auc"] is None
            continue
        y, s, w = (
            valid_rows.actual.to_numpy(int),
            valid_rows[list("xyz")].to_numpy(),
            valid_rows.w.to_numpy(),
        )
        support = np.bincount(y, w, 3)
        class_aucs = [
            sk.roc_auc_score(y == label, s[:, label], sample_weight=w) for label in np.unique(y)
        ]
        expected = {
            "roc_auc": np.average(
                class_aucs, weights=support[support > 0] if average == "weighted" else None
            ),
            "baseline_roc_auc": 0.5,
            "log_loss": sk.log_loss(y, s, sample_weight=w, labels=[0, 1, 2]),
            "baseline_log_loss": sk.log_loss(
                y, [support / w.sum()] * len(y), sample_weight=w, labels=[0, 1, 2]
            ),
            "accuracy": sk.accuracy_score(y, s.argmax(axis=1), sample_weight=w),
        }
        oracle.assert_metric_values(row, expected)


@pytest.mark.parametrize("threshold_arguments", [{}, {"at": "all"}, {"at": [7.0, -3.0, 0.0, 1e60]}])
@given(
    table=build_score_table_strategy(UNBOUNDED_SCORES),
    options=draw_options(),
    via_macro=st.booleans(),
)
def test_threshold_counts_match_brute_force(
    connection, fetch_rows, threshold_arguments, table, options, via_macro
):
    create_score_table(connection, table)
    result = fetch_rows(
        "thresholds", via_macro, score="s", **COSTS, **threshold_arguments, **options
    )
    assert len({(row.get("g"), row.get("rollup_level")) for row in result}) == count_groups(
        table, options
    )
    for row, valid_rows, skipped_count, y, s, w in iter_group_rows(result, table, options):
        assert (row["n"], row["n_skipped"]) == (len(valid_rows), skipped_count)
        thresholds = [
            other_row["threshold"]
            for other_row in result
            if all(other_row.get(key) == row.get(key) for key in ("g", "rollup_level"))
        ]
        if threshold_arguments:
            assert thresholds == (
                sorted(set(s)) or [None]
                if threshold_arguments["at"] == "all"
                else sorted(threshold_arguments["at"])
            )
        if row["threshold"] is not None:
            predictions = {"": (s >= row["threshold"]).astype(float)}
            expected_metrics = oracle.compute_expected(
                oracle.LABEL_METRICS, ["lift", "cost"], y, predictions, w
            )
            oracle.assert_metric_values(
                row, compute_confusion_counts(row["threshold"], y, s, w) | expected_metrics
            )


@pytest.mark.parametrize(
    "score", ["u", "pow(u, 12)", "1 - pow(u, 4) / 1000", "40 * u - 30", "floor(300 + 550 * u)"]
)
def test_default_curve_samples_about_100_sklearn_points(connection, score):
    create_table(
        connection,
        "t",
        f"SELECT hash(i) % 999983 / 999983 AS u, {score} AS s, i % 3 = 0 AS actual FROM range(20000) t(i)",
    )
    frame = connection.table("t").df()
    fpr, recall, thresholds = sk.roc_curve(frame.actual, frame.s, drop_intermediate=False)
    curve = sm.thresholds("t", db=connection, score="s").df()
    assert 90 <= len(curve) <= 100
    indexes = len(thresholds) - 1 - np.searchsorted(thresholds[::-1], curve.threshold)
    assert list(curve.fpr) == pytest.approx(list(fpr[indexes]))
    assert list(curve.recall) == pytest.approx(list(recall[indexes]))


@pytest.mark.parametrize(
    ("best", "sign", "subject_to", "is_feasible"),
    [
        ("cost", -1, None, lambda counts: True),
        ("mcc", 1, None, lambda counts: True),
        (
            "recall",
            1,
            "precision >= 0.6",
            lambda counts: counts["tp"] > 0 and counts["tp"] / (counts["tp"] + counts["fp"]) >= 0.6,
        ),
        ("f1", 1, "tp + fp <= 4", lambda counts: counts["tp"] + counts["fp"] <= 4),
    ],
)
@given(
    table=build_score_table_strategy(UNBOUNDED_SCORES),
    options=draw_options(),
    via_macro=st.booleans(),
)
def test_best_threshold_matches_brute_force(
    connection, fetch_rows, best, sign, subject_to, is_feasible, table, options, via_macro
):
    create_score_table(connection, table)
    arguments = COSTS | options | ({"subject_to": subject_to} if subject_to else {})
    result = fetch_rows("thresholds", via_macro, score="s", best=best, **arguments)
    assert len(result) == count_groups(table, options)
    for row, _, _, y, s, w in iter_group_rows(result, table, options):
        values = [
            oracle.compute_expected(
                oracle.LABEL_METRICS,
                [best],
                y,
                {"": (s >= threshold).astype(float)},
                w,
                average="binary",
            )[best]
            for threshold in {*s, np.inf}
            if is_feasible(compute_confusion_counts(threshold, y, s, w))
        ]
        objective_values = [sign * value for value in values if not np.isnan(value)]
        oracle.assert_metric_values(
            row, {best: sign * max(objective_values) if objective_values else None}
        )
        if objective_values:
            baseline_costs = {
                "cost_flag_none": oracle.FN_COST * (w * y).sum(),
                "cost_flag_all": oracle.FP_COST * (w * (1 - y)).sum(),
            }
            oracle.assert_metric_values(
                row, compute_confusion_counts(row["threshold"], y, s, w) | baseline_costs
            )


@pytest.mark.parametrize("sql_type", ["FLOAT", "DOUBLE", "DECIMAL(18, 9)"])
@pytest.mark.parametrize(("scale", "fn_cost"), [(1, 4), (1, 0), (1e8, 0)])
def test_best_threshold_reproduces_counts_in_classification(run_query, sql_type, scale, fn_cost):
    table = {
        "actual": [0, 1, 0, 1, 0],
        f"s::{sql_type}": [scale * s for s in (0.1, 0.3, 0.4, 0.7, 0.9)],
    }
    (threshold_row,) = run_query(
        "thresholds", table, score="s", best="cost", fp_cost=1, fn_cost=fn_cost
    )
    (classification_row,) = run_query(
        "classification", score="s", threshold=threshold_row["threshold"]
    )
    assert (
        (threshold_row["tp"], threshold_row["fp"])
        == (classification_row["tp"], classification_row["fp"])
        == ((2, 2) if fn_cost else (0, 0))
    )


@given(
    table=build_score_table_strategy(PROBABILITIES),
    via_macro=st.booleans(),
    bins=st.sampled_from([1, 4, 10]),
    uses_count=st.booleans(),
)
def test_calibration_matches_sklearn(connection, fetch_rows, table, via_macro, bins, uses_count):
    create_score_table(connection, table)
    options = {"count": "c"} if uses_count else {}
    result = fetch_rows("calibration", via_macro, score="s", bins=bins, **options)
    valid_rows, skipped_count = select_group_rows({}, expand_counts(table, options), COLUMNS)
    assert [sum(row[name] for row in result) for name in ("n", "n_skipped")] == [
        len(valid_rows),
        skipped_count,
    ]
    assume(len(valid_rows))
    observed_rates, mean_scores = calibration_curve(
        valid_rows.actual.astype(int), valid_rows.s.astype(float), n_bins=bins, strategy="uniform"
    )
    bin_rows = [row for row in result if row["bin"]]
    assert [row["observed_rate"] for row in bin_rows] == pytest.approx(list(observed_rates))
    assert [row["mean_score"] for row in bin_rows] == pytest.approx(list(mean_scores))
    assert bin_rows[0]["baseline_rate"] == pytest.approx(valid_rows.actual.mean())


def test_quantile_calibration_matches_sklearn(run_query):
    scores = np.random.default_rng(0).beta(1, 9, 400)
    actual = np.arange(400) % 3 == 0
    rows = run_query(
        "calibration", {"actual": actual, "s": scores}, score="s", strategy="quantile", bins=8
    )
    observed_rates, mean_scores = calibration_curve(actual, scores, n_bins=8, strategy="quantile")
    assert [(row["n"], row["observed_rate"], row["mean_score"]) for row in rows] == [
        pytest.approx((50, *pair)) for pair in zip(observed_rates, mean_scores, strict=True)
    ]


@pytest.mark.parametrize(
    ("actual", "positive"), [("actual", ""), ("['ok', 'fraud'][actual + 1]", ", 'fraud'")]
)
@given(table=build_score_table_strategy(PROBABILITIES))
def test_score_aggregate_macros_match_sklearn(connection, actual, positive, table):
    create_score_table(connection, table)
    macros = {"roc_auc": "roc_auc_score", "log_loss": "log_loss", "brier": "brier_score_loss"}
    projections = ", ".join(
        f"{macro}({actual}, coalesce(s, 'nan'){positive}) AS {name}"
        for name, macro in macros.items()
    )
    query = f"SELECT g, grouping(g) AS rollup_level, {projections} FROM t GROUP BY ROLLUP (g)"
    result = fetch_arrow(connection, query).to_pylist()
    for row, _, _, y, s, w in iter_group_rows(result, table, {}):
        oracle.assert_metric_values(
            row, oracle.compute_expected(oracle.SCORE_METRICS, macros, y, {"": s}, w)
        )


def test_explicit_thresholds_are_deduplicated_sorted_and_compared_at_float_precision(run_query):
    rows = {"actual": [1, 0, 1, 0], "score::FLOAT": [0.7, 0.3, 10.0, 9.0]}
    result = run_query("thresholds", rows, score="score", at=[10.0, 0.7, 9.0, 0.7, -1e39, 1e39])
    assert [(row["threshold"], row["tp"], row["fp"]) for row in result] == [
        (-1e39, 2, 2), (0.7, 2, 1), (9, 1, 1), (10, 1, 0), (1e39, 0, 0),
    ]  # fmt: skip
