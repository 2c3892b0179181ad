"""DuckDB binds each of a macro's conditions on every call, so their number sets its latency."""

from sqlmetrics.macros.script import list_macros

# Raise a budget only after timing the macro with `make bench ARGS=macros`.
CONDITION_BUDGETS = {
    "classification_metrics": 80,
    "regression_metrics": 53,
    "confusion_matrix": 45,
    "class_metrics": 67,
    "threshold_metrics": 70,
    "calibration_metrics": 45,
    "explain_change": 55,
    "compare_models": 88,
    "compare_groups": 72,
}


def test_condition_counts_are_within_budget():
    counts = {macro.name: macro.condition_count for macro in list_macros() if macro.condition_count}
    assert counts.keys() == CONDITION_BUDGETS.keys()
    assert {name: count for name, count in counts.items() if count > CONDITION_BUDGETS[name]} == {}
