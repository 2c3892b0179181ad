"""Suggestions for the synonyms of metrics, and the marker for a value that does not beat its baseline."""

import pandas as pd
import pytest

import sqlmetrics as sm
from sqlmetrics.errors import METRIC_SYNONYMS
from sqlmetrics.metrics.catalog import METRICS
from tests.support.interfaces import run_cli

ROWS = {
    "actual": [0, 0, 0, 0, 0, 0, 0, 1, 1, 1],
    "predicted": [0, 0, 0, 0, 0, 0, 1, 1, 1, 0],
    "cautious": [0, 0, 0, 0, 0, 0, 0, 1, 0, 0],
}
FRAME = pd.DataFrame(ROWS)


def test_each_synonym_resolves_to_a_metric_and_is_not_one():
    assert set(METRIC_SYNONYMS.values()) <= METRICS.keys()
    assert METRICS.keys().isdisjoint(METRIC_SYNONYMS)


@pytest.mark.parametrize(
    ("query_name", "name", "expected"),
    [
        ("classification", "TPR", "Did you mean 'recall'"),
        ("classification", "sensitivity", "Did you mean 'recall'"),
        ("classification", "pr_auc", "Did you mean 'average_precision'"),
        ("classification", "tnr", "Did you mean 'specificity'"),
        ("classification", "recal", "Did you mean 'recall'"),
        ("compare", "auc", "Did you mean 'roc_auc'"),
        ("regression", "me", "Did you mean 'bias'"),
        ("regression", "f2", "Choose from: mae"),
    ],
)
def test_unknown_metric_suggests_the_metric_that_it_means(run_query, query_name, name, expected):
    with pytest.raises(sm.Error, match=expected):
        run_query(query_name, ROWS, metrics=[name])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("tpr", "recall"),
        ("tpr_low", "recall_low"),
        ("baseline_pr_auc", "baseline_average_precision"),
    ],
)
def test_check_suggests_the_metric_that_it_means(column, expected):
    with pytest.raises(sm.Error, match=f"Did you mean '{expected}'"):
        sm.classification(FRAME, metrics="fpr").check(f"{column} > 0.5")


def test_command_line_check_suggests_the_metric_that_it_means():
    result = run_cli("classification", "-", "--check=tpr > 0.5", input=FRAME.to_csv(index=False))
    assert (result.exit_code, "Did you mean 'recall'" in result.stderr) == (2, True)


def test_plot_does_not_suggest_another_metric_for_a_synonym():
    with pytest.raises(sm.Error, match="no metric 'tpr'. Choose from: fpr."):
        sm.classification(FRAME, metrics="fpr").plot("tpr")


@pytest.mark.parametrize(
    ("query_function", "arguments"),
    [
        (sm.classification, {"metrics": ["fpr", "specificity", "recall", "fnr"]}),
        (sm.classification, {"metrics": ["fpr", "specificity", "recall", "fnr"], "baseline": "positive"}),
        (sm.classes, {"metrics": "recall"}),
    ],
)  # fmt: skip
def test_no_marker_where_a_constant_is_perfect_by_construction(query_function, arguments):
    assert "!" not in repr(query_function(FRAME, **arguments))


def test_marker_remains_for_a_baseline_column_and_for_other_metrics():
    assert "!0.143" in repr(sm.classification(FRAME, metrics="fpr", baseline_column="cautious"))
    text = repr(sm.classification(FRAME.assign(predicted=0), metrics=["accuracy", "recall", "fpr"]))
    assert "!0.700" in text and text.count("!0.000") == 1
