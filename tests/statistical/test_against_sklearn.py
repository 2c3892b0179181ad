"""Compare every metric and baseline with scikit-learn on random tables."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier, DummyRegressor

from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.metrics.scores.definitions import SCORE_METRICS
from tests.support import oracle
from tests.support.interfaces import create_table
from tests.support.tables import (
    FRACTIONAL_TYPES,
    INTEGER_TYPES,
    add_column_types,
    allow_nulls,
    count_groups,
    draw_options,
    draw_table,
    expand_counts,
    predict_constant,
    select_group_rows,
)

pytestmark = pytest.mark.also_on_spark
NUMBER_TYPES = st.sampled_from(INTEGER_TYPES + FRACTIONAL_TYPES)
BINARY_TYPES = st.sampled_from([*INTEGER_TYPES, *FRACTIONAL_TYPES, "BOOLEAN"])
MULTICLASS_METRICS = [name for name, metric in LABEL_METRICS.items() if metric.is_multiclass]
COLUMNS = ["actual", "predicted"]


def build_label_table_strategy(class_count):
    label = allow_nulls(st.integers(0, class_count - 1))
    return draw_table(actual=label, predicted=label, other=label)


def extract_arrays(rows, *column_names):
    return [rows[name].to_numpy(float) for name in column_names]


def draw_baseline(connection, draw, table_strategy, options, estimator, **types):
    """Draw a baseline. Return its arguments and a function from rows to its predictions."""
    baseline_type = draw(
        st.sampled_from(["source", "source", "column", "training table", "training table by group"])
    )
    is_weighted = "weight" in options
    if baseline_type == "source":
        return {}, lambda valid_rows: predict_constant(
            estimator, valid_rows, len(valid_rows), is_weighted
        )
    if baseline_type == "column":
        return {"baseline_column": "other"}, lambda valid_rows: valid_rows.other.to_numpy(float)
    table = draw(table_strategy)
    training_rows = expand_counts(table, options).dropna(subset=["actual", "w"])
    assume(training_rows.w.sum() > 0)
    create_table(connection, "train", add_column_types(table, **types))
    if baseline_type == "training table":
        return {"baseline_from": "train"}, lambda valid_rows: predict_constant(
            estimator, training_rows, len(valid_rows), is_weighted
        )

    def fit_group(group):
        group_rows = training_rows[training_rows.g.fillna("") == group]
        return predict_constant(
            estimator, group_rows if group_rows.w.sum() else training_rows, 1, is_weighted
        )[0]

    group_predictions = {group: fit_group(group) for group in ("a", "b", "")}
    arguments = {"baseline_from": "train", "baseline_by": "g"}
    return (
        arguments,
        lambda valid_rows: valid_rows.g.fillna("").map(group_predictions).to_numpy(float),
    )


def iter_group_rows(result, table, options):
    """Yield each result row with its valid input rows, and assert its `n` and `n_skipped`."""
    frame = expand_counts(table, options)
    for row in result:
        valid_rows, skipped_count = select_group_rows(
            row, frame, COLUMNS + ["other"] * ("baseline_column" in options)
        )
        assert (row["n"], row["n_skipped"]) == (len(valid_rows), skipped_count)
        yield row, valid_rows


def test_every_metric_has_an_oracle():
    assert list(oracle.LABEL_METRICS) == list(LABEL_METRICS)
    assert list(oracle.SCORE_METRICS) == list(SCORE_METRICS)
    assert list(oracle.REGRESSION_METRICS) == list(REGRESSION_METRICS)


@pytest.mark.parametrize("average", ["binary", "macro", "weighted", "micro"])
@given(data=st.data(), options=draw_options(), via_macro=st.booleans())
def test_classification_matches_sklearn(connection, fetch_rows, average, data, options, via_macro):
    is_binary = average == "binary"
    table_strategy, type_strategy = (
        (build_label_table_strategy(2), BINARY_TYPES)
        if is_binary
        else (build_label_table_strategy(4), NUMBER_TYPES)
    )
    table = data.draw(table_strategy)
    types = {name: data.draw(type_strategy) for name in (*COLUMNS, "other")}
    create_table(connection, "t", add_column_types(table, **types))
    arguments, predict_baseline = draw_baseline(
        connection, data.draw, table_strategy, options, DummyClassifier(), **types
    )
    if is_binary and not arguments and data.draw(st.booleans()):
        arguments, predict_baseline = (
            {"baseline": "positive"},
            lambda valid_rows: np.ones(len(valid_rows)),
        )
    if is_binary:
        arguments |= {"fp_cost": oracle.FP_COST, "fn_cost": oracle.FN_COST}
    zero_division = data.draw(st.sampled_from([{}, {}, {"zero_division": 0}, {"zero_division": 1}]))
    metric_names = list(LABEL_METRICS) if is_binary else MULTICLASS_METRICS
    options |= arguments | zero_division

    result = fetch_rows(
        "classification",
        via_macro,
        average=average,
        metrics=metric_names,
        beta=oracle.BETA,
        **options,
    )

    assert len(result) == count_groups(table, options)
    for row, valid_rows in iter_group_rows(result, table, options):
        y, p, w = extract_arrays(valid_rows, *COLUMNS, "w")
        predictions = {"": p, "baseline_": predict_baseline(valid_rows)}
        expected = oracle.compute_expected(
            oracle.LABEL_METRICS, metric_names, y, predictions, w, average=average, **zero_division
        )
        if is_binary and w.sum():
            counts = sk.confusion_matrix(y, p, labels=[0, 1], sample_weight=w).ravel()
            expected |= dict(zip(["tn", "fp", "fn", "tp"], counts, strict=True))
        oracle.assert_metric_values(row, expected)


@given(data=st.data(), options=draw_options(), via_macro=st.booleans())
def test_per_class_metrics_match_sklearn(connection, fetch_rows, data, options, via_macro):
    table = data.draw(build_label_table_strategy(4))
    types = {name: data.draw(NUMBER_TYPES) for name in (*COLUMNS, "other")}
    create_table(connection, "t", add_column_types(table, **types))
    arguments, predict_baseline = draw_baseline(
        connection, data.draw, build_label_table_strategy(4), options, DummyClassifier(), **types
    )
    metric_names = ["precision", "recall", "f1", "specificity"]

    result = fetch_rows("classes", via_macro, metrics=metric_names, **options, **arguments)

    for row, valid_rows in iter_group_rows(result, table, options | arguments):
        y, p, w = extract_arrays(valid_rows, *COLUMNS, "w")
        group_results = [
            other_row
            for other_row in result
            if all(other_row.get(key) == row.get(key) for key in ("g", "rollup_level"))
        ]
        assert [other_row["class"] for other_row in group_results] == (sorted({*y, *p}) or [None])
        if len(valid_rows):
            y, p, baseline = (
                (labels == float(row["class"])).astype(int)
                for labels in (y, p, predict_baseline(valid_rows))
            )
            expected = oracle.compute_expected(
                oracle.LABEL_METRICS,
                metric_names,
                y,
                {"": p, "baseline_": baseline},
                w,
                average="binary",
            )
            oracle.assert_metric_values(
                row, expected | {"support": np.sum(w * y), "tp": np.sum(w * y * p)}
            )


@given(
    table=build_label_table_strategy(3),
    options=draw_options(),
    via_macro=st.booleans(),
    sql_type=NUMBER_TYPES,
)
def test_confusion_matrix_matches_sklearn(
    connection, fetch_rows, table, options, via_macro, sql_type
):
    create_table(connection, "t", add_column_types(table, actual=sql_type, predicted="INTEGER"))
    result = fetch_rows("confusion", via_macro, **options)

    frame = expand_counts(table, options)
    assert sum(row["n"] + row["n_skipped"] for row in result) == len(frame) * (
        1 + ("totals" in options)
    )
    for row in result:
        valid_rows, skipped_count = select_group_rows(row, frame, COLUMNS)
        if row["actual"] is None:
            assert (row["predicted"], row["n"], row["n_skipped"]) == (None, 0, skipped_count)
            continue
        y, p, w = extract_arrays(valid_rows, *COLUMNS, "w")
        cell = int(row["actual"]), row["predicted"]
        assert row["n"] == sk.confusion_matrix(y, p, labels=[0, 1, 2])[cell]
        if "weight" in options and w.sum():
            assert (
                row["weight"] == sk.confusion_matrix(y, p, labels=[0, 1, 2], sample_weight=w)[cell]
            )


@pytest.mark.parametrize("strategy", ["mean", "median"])
@pytest.mark.parametrize("is_integer", [True, False])
@given(data=st.data(), options=draw_options(), via_macro=st.booleans())
def test_regression_matches_sklearn(
    connection, fetch_rows, strategy, is_integer, data, options, via_macro
):
    # Integers go up to the TINYINT maximum. Fractions are multiples of 1/8, exact in FLOAT.
    value_strategy = (
        st.integers(0, 127)
        if is_integer
        else st.integers(-12, 8000).map(lambda eighths: eighths / 8)
    )
    table_strategy = draw_table(**dict.fromkeys([*COLUMNS, "other"], allow_nulls(value_strategy)))
    table = data.draw(table_strategy)
    type_strategy = NUMBER_TYPES if is_integer else st.sampled_from(FRACTIONAL_TYPES)
    types = {name: data.draw(type_strategy) for name in (*COLUMNS, "other")}
    create_table(connection, "t", add_column_types(table, **types))
    estimator = DummyRegressor(strategy=strategy)
    arguments, predict_baseline = draw_baseline(
        connection, data.draw, table_strategy, options, estimator, **types
    )
    if "baseline_column" not in arguments:
        arguments["baseline"] = strategy
    # Draw subsets too, since the requested metrics determine the structure of the query.
    available_metrics = list(REGRESSION_METRICS)
    metric_names = data.draw(
        st.just(available_metrics)
        | st.lists(st.sampled_from(available_metrics), min_size=1, unique=True)
    )
    if "pinball" in metric_names:
        arguments["quantile"] = oracle.QUANTILE

    result = fetch_rows("regression", via_macro, metrics=metric_names, **options, **arguments)

    assert len(result) == count_groups(table, options)
    for row, valid_rows in iter_group_rows(result, table, options | arguments):
        valid_rows = valid_rows[valid_rows.w > 0]
        y, p, w = extract_arrays(valid_rows, *COLUMNS, "w")
        predictions = {"": p, "baseline_": predict_baseline(valid_rows)}
        oracle.assert_metric_values(
            row, oracle.compute_expected(oracle.REGRESSION_METRICS, metric_names, y, predictions, w)
        )


@pytest.mark.parametrize(
    ("query_name", "arguments"),
    [
        ("classification", {"average": "macro", "metrics": ["f1", "mcc"]}),
        ("classes", {}),
        ("regression", {"metrics": list(REGRESSION_METRICS)}),
    ],
)
@given(table=build_label_table_strategy(3), via_macro=st.booleans())
def test_merged_partitions_equal_ungrouped_result(
    connection, fetch_rows, query_name, arguments, table, via_macro
):
    create_table(connection, "t", add_column_types(table, **dict.fromkeys(COLUMNS, "INTEGER")))
    ungrouped = fetch_rows(query_name, via_macro, weight="w", **arguments)
    grouped = fetch_rows(query_name, via_macro, weight="w", by=["g", "c"], totals=True, **arguments)
    merged = [row for row in grouped if row["rollup_level"] == 2]
    assert len(merged) == len(ungrouped)
    for row, expected in zip(merged, ungrouped, strict=True):
        oracle.assert_metric_values(row, expected)


@pytest.mark.parametrize("query_name", ["classification", "confusion", "classes", "regression"])
@given(table=build_label_table_strategy(2), options=draw_options(), via_macro=st.booleans())
def test_multi_model_query_equals_single_model_queries(
    connection, fetch_rows, query_name, table, options, via_macro
):
    create_table(
        connection,
        "t",
        add_column_types(table, actual="INTEGER", predicted="TINYINT", other="DOUBLE"),
    )
    multi_model_rows = fetch_rows(
        query_name, via_macro, predicted=["predicted", "other"], **options
    )
    single_model_rows = [
        {"model": model, **row}
        for model in ("other", "predicted")
        for row in fetch_rows(query_name, via_macro, predicted=model, **options)
    ]
    assert multi_model_rows == [pytest.approx(row) for row in single_model_rows]
