"""Reference values of each metric from scikit-learn, with NaN where sqlmetrics documents NULL.

The formulas use `y` for actual values, `p` for predictions, `s` for scores and `w` for weights.
"""

import warnings
from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sk


def _compute_ratio(function, y, p, w, average, zero_division=None, **options):
    if zero_division is None:
        zero_division = np.nan if average == "binary" else 0
    return function(y, p, sample_weight=w, average=average, zero_division=zero_division, **options)


def _find_weighted_classes(values, w):
    return set(np.asarray(values)[w > 0])


def _compute_mcc(y, p, w, **_):
    is_defined = len(_find_weighted_classes(y, w)) > 1 and len(_find_weighted_classes(p, w)) > 1
    return sk.matthews_corrcoef(y, p, sample_weight=w) if is_defined else np.nan


def _compute_kappa(y, p, w, **_):
    is_defined = len(_find_weighted_classes(y, w) | _find_weighted_classes(p, w)) > 1
    return sk.cohen_kappa_score(y, p, sample_weight=w) if is_defined else np.nan


def _compute_lift(y, p, w, zero_division=np.nan, **_):
    if not (w * y).sum() or not (w * p).sum():
        return zero_division
    return sk.precision_score(y, p, sample_weight=w) / np.average(y, weights=w)


BETA, FP_COST, FN_COST, QUANTILE = 2.0, 1.5, 10.0, 0.9

# Binary labels must be encoded as 0 and 1.
LABEL_METRICS = {
    "accuracy": lambda y, p, w, **_: sk.accuracy_score(y, p, sample_weight=w),
    "precision": partial(_compute_ratio, sk.precision_score),
    "recall": partial(_compute_ratio, sk.recall_score),
    "f1": partial(_compute_ratio, sk.f1_score),
    "fbeta": partial(_compute_ratio, sk.fbeta_score, beta=BETA),
    "specificity": lambda y, p, w, **options: _compute_ratio(
        sk.recall_score, 1 - y, 1 - p, w, **options
    ),
    "npv": lambda y, p, w, **options: _compute_ratio(
        sk.precision_score, 1 - y, 1 - p, w, **options
    ),
    "fpr": lambda y, p, w, **options: _compute_ratio(sk.recall_score, 1 - y, p, w, **options),
    "fnr": lambda y, p, w, **options: _compute_ratio(sk.recall_score, y, 1 - p, w, **options),
    "balanced_accuracy": lambda y, p, w, **_: sk.balanced_accuracy_score(y, p, sample_weight=w),
    "mcc": _compute_mcc,
    "kappa": _compute_kappa,
    "prevalence": lambda y, p, w, **_: np.average(y, weights=w),
    "share_flagged": lambda y, p, w, **_: np.average(p, weights=w),
    "lift": _compute_lift,
    "cost": lambda y, p, w, **_: np.sum(w * (FP_COST * (p > y) + FN_COST * (p < y))),
}


def _wrap_sklearn_metric(function, is_defined=lambda y, p: True, **options):
    return lambda y, p, w: (
        function(y, p, sample_weight=w, **options) if is_defined(y, p) else np.nan
    )


def _has_varying_target(y, p):
    return len(set(y)) > 1


def _compute_smape(y, p, w):
    magnitudes = abs(y) + abs(p)
    return np.average(2 * abs(p - y) / np.where(magnitudes, magnitudes, 1), weights=w)


# The caller must exclude rows with weight 0.
REGRESSION_METRICS = {
    "mae": _wrap_sklearn_metric(sk.mean_absolute_error),
    "mse": _wrap_sklearn_metric(sk.mean_squared_error),
    "rmse": _wrap_sklearn_metric(sk.root_mean_squared_error),
    "r2": _wrap_sklearn_metric(sk.r2_score, _has_varying_target),
    "bias": lambda y, p, w: np.average(p - y, weights=w),
    "mape": _wrap_sklearn_metric(
        sk.mean_absolute_percentage_error, lambda y, p: not any((y == 0) & (p != 0))
    ),
    "smape": _compute_smape,
    "wape": lambda y, p, w: np.sum(w * abs(p - y)) / np.sum(w * abs(y)) if any(y) else np.nan,
    "median_ae": _wrap_sklearn_metric(sk.median_absolute_error),
    "max_error": lambda y, p, w: sk.max_error(y, p),
    "explained_variance": _wrap_sklearn_metric(sk.explained_variance_score, _has_varying_target),
    "rmsle": _wrap_sklearn_metric(sk.root_mean_squared_log_error, lambda y, p: min(*y, *p) > -1),
    "pinball": _wrap_sklearn_metric(sk.mean_pinball_loss, alpha=QUANTILE),
}


def _compute_ks(y, s, w):
    fpr, recall, _ = sk.roc_curve(y, s, sample_weight=w)
    return max(abs(recall - fpr))


def _compute_ece(y, s, w):
    bin_indexes = np.searchsorted(np.linspace(0, 1, 11)[1:-1], s)
    return abs(np.bincount(bin_indexes, w * (s - y))).sum() / w.sum()


# The caller must exclude rows with weight 0.
SCORE_METRICS = {
    "roc_auc": _wrap_sklearn_metric(sk.roc_auc_score, _has_varying_target),
    "average_precision": _wrap_sklearn_metric(sk.average_precision_score, lambda y, s: any(y)),
    "ks": lambda y, s, w: _compute_ks(y, s, w) if _has_varying_target(y, s) else np.nan,
    "log_loss": _wrap_sklearn_metric(sk.log_loss, labels=[0, 1]),
    "brier": _wrap_sklearn_metric(sk.brier_score_loss, pos_label=1),
    "ece": _compute_ece,
}


def compute_expected(metrics, names, y, predictions, w, **options):
    """Return the expected value of each metric in `names`, keyed by result column.

    `predictions` is keyed by column prefix: "" for the model and "baseline_" for the baseline.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            prefix + name: metrics[name](y, p, w, **options) if w.sum() else np.nan
            for name in names
            for prefix, p in predictions.items()
        }


def assert_metric_values(row, expected):
    approximate_values = {
        name: None
        if value is None or np.isnan(value)
        else pytest.approx(value, rel=1e-9, abs=1e-11)
        for name, value in expected.items()
    }
    assert {name: row[name] for name in expected} == approximate_values


def compute_placements(y, s):
    """Return DeLong's placement values of the positives and of the negatives, by brute force.

    A row's placement is the fraction of its positive-negative pairs that are ranked correctly.
    A tie counts as 0.5.
    """
    y, s = np.asarray(y, bool), np.asarray(s)
    pair_scores = (1 + np.sign(s[y][:, None] - s[~y][None, :])) / 2
    return pair_scores.mean(1), pair_scores.mean(0)
