"""Metrics as aggregate macros, under scikit-learn's names, for an analyst's own GROUP BY."""

from collections.abc import Iterator

from sqlmetrics.macros.aggregate_labels import (
    ACTUAL,
    INTEGRAL_TYPES,
    PREDICTED,
    define_count_overloads,
    define_score_overloads,
    find_multiclass_error,
)
from sqlmetrics.macros.aggregate_parts import (
    bind_variables,
    build_struct,
    raise_or_return,
    read_number,
    render_sql,
    render_tree,
    select_by_types,
)
from sqlmetrics.macros.aggregate_variance import build_variance
from sqlmetrics.macros.macro import Macro
from sqlmetrics.metrics.base import Metric, ScoreInput
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.metrics.confusion.formulas import build_binary_formula
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES
from sqlmetrics.metrics.residuals.terms import (
    build_regression_formula,
    find_aggregate,
    get_row_terms,
)
from sqlmetrics.preprocessing.rows import IS_FINITE
from sqlmetrics.templating import (
    Case,
    Conjunction,
    SqlNode,
    StringLiteral,
    Terms,
    list_terms,
    substitute_terms,
)
from sqlmetrics.templating.settings import DIALECT

_BINARY_MACROS = {
    "precision_score": "precision",
    "recall_score": "recall",
    "f1_score": "f1",
    "matthews_corrcoef": "mcc",
}
_SCORE_MACROS = {"roc_auc_score": "roc_auc", "log_loss": "log_loss", "brier_score_loss": "brier"}
_REGRESSION_MACROS = {
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "r2_score": "r2",
}
_IS_TOO_LARGE = f"NOT {IS_FINITE} AND NOT ISNAN(x)"


def _define_binary_metric(metric: Metric) -> str:
    formula = render_tree(build_binary_formula(metric.formula, {name: name for name in OUTCOMES}))

    def evaluate_formula(counts: Terms) -> SqlNode:
        """Each count appears once, since it is slow to bind."""
        used = {name: count for name, count in counts.items() if name in list_terms(formula)}
        return bind_variables("counts", used, lambda terms: substitute_terms(formula, terms))

    return define_count_overloads(evaluate_formula)


def _pack_counts(counts: Terms) -> SqlNode:
    return build_struct({name: t"CAST({count} AS BIGINT)" for name, count in counts.items()})


def _define_accuracy() -> str:
    as_text = t"{ACTUAL.normalized} = {PREDICTED.normalized}"
    as_integers = (
        t"COALESCE(TRY_CAST(actual AS HUGEINT) = TRY_CAST(predicted AS HUGEINT), {as_text})"
    )
    across_types = select_by_types(INTEGRAL_TYPES, ["actual", "predicted"], as_integers, as_text)
    is_correct = t"""CASE WHEN TYPEOF(actual) = TYPEOF(predicted)
        THEN {ACTUAL.nan_as_null} = CAST_TO_TYPE({PREDICTED.nan_as_null}, actual) ELSE {across_types} END"""
    # Summed over the classes, tp is the correct rows and tp + fn is all rows.
    sums = {"tp": t"COUNT_IF({is_correct})", "tp + fn": t"COUNT({is_correct})"}
    value = substitute_terms(METRICS["accuracy"].formula, {}, lambda total: sums[total.this.sql()])
    error = find_multiclass_error(
        "LIST(DISTINCT actual)", "LIST(DISTINCT predicted)", has_match=t"{sums['tp']} > 0"
    )
    return f"(actual, predicted) AS {render_sql(raise_or_return(error, value))}"


def _define_baseline_accuracy() -> str:
    def finalize_histogram(terms: Terms) -> SqlNode:
        labels, counts = t"MAP_KEYS({terms['counts']})", t"MAP_VALUES({terms['counts']})"
        return raise_or_return(
            find_multiclass_error(labels), t"LIST_MAX({counts}) / LIST_SUM({counts})"
        )

    all_rows, predicted_rows = (
        render_sql(
            bind_variables("histogram", {"counts": t"HISTOGRAM({label})"}, finalize_histogram)
        )
        for label in (
            ACTUAL.nan_as_null,
            t"CASE WHEN {PREDICTED.is_present} THEN {ACTUAL.nan_as_null} END",
        )
    )
    return f"(actual) AS {all_rows},\n(actual, predicted) AS {predicted_rows}"


def _define_regression_metric(metric: Metric) -> str:
    terms = get_row_terms(read_number("actual"), read_number("predicted"))
    numbers = [{"x": terms[name]} for name in ("actual", "predicted")]
    is_valid = Conjunction([substitute_terms(IS_FINITE, number) for number in numbers])
    is_invalid = t"{substitute_terms(_IS_TOO_LARGE, numbers[0])} OR {substitute_terms(_IS_TOO_LARGE, numbers[1])}"
    message = StringLiteral(
        "A value is infinite (or beyond 1e90). Correct those rows, or set them to NULL to skip them."
    )

    def check_mean(values: Terms) -> SqlNode:
        mean = values["mean"]
        return raise_or_return(t"CASE WHEN ISINF({mean}) THEN {message} END", mean)

    def aggregate_rows(owner: Metric) -> SqlNode:
        """An invalid row makes the mean infinite, since OVER allows only one aggregate."""
        aggregate = find_aggregate(owner)
        assert aggregate
        mean = t"""AVG(CASE WHEN {is_valid} THEN {substitute_terms(aggregate.this, terms)}
            WHEN {is_invalid} THEN CAST('inf' AS DOUBLE) END)"""
        return bind_variables("average", {"mean": mean}, check_mean)

    # The mean checks the types, which takes too long to bind for each of the variance's sums.
    unchecked = get_row_terms("TRY_CAST(actual AS DOUBLE)", "TRY_CAST(predicted AS DOUBLE)")
    variance = build_variance(
        substitute_terms("CASE WHEN ISFINITE(error) THEN actual END", unchecked)
    )
    value = build_regression_formula(metric, aggregate_rows, variance)
    return f"(actual, predicted) AS {render_sql(value)}"


def _count_ordered_pairs(first: SqlNode, second: SqlNode) -> SqlNode:
    """Count the pairs of scores in which that from the list `first` is strictly higher.

    The tie-break is in the sort key, because DuckDB 1.5's list sort is not stable.
    """
    entries = t"""LIST_TRANSFORM(LIST_CONCAT({first}, {second}),
        lambda item, position: {{'score': item, 'is_second': position > LEN({first})}})"""
    return t"""LIST_SUM(LIST_TRANSFORM(LIST_SORT({entries}),
        lambda entry, position: CASE WHEN NOT entry['is_second'] THEN position END)) - LEN({first})
        * (LEN({first}) + 1) / 2"""


def _build_score_metric(metric: Metric) -> SqlNode:
    score, is_positive = read_number("score"), ACTUAL.is_positive
    is_valid = t"{is_positive} IS NOT NULL AND NOT ISNAN({score})"

    def finalize_ranks(lists: Terms) -> SqlNode:
        """Treat the group as one rank, whose tp is the mean over the negatives. A tie counts as half."""
        positives, negatives = lists.values()
        net_pairs = t"{_count_ordered_pairs(positives, negatives)} - {_count_ordered_pairs(negatives, positives)}"
        terms = {
            "positives": t"LEN({positives})",
            "negatives": t"LEN({negatives})",
            "tp": t"{net_pairs} / 2 / LEN({negatives}) + LEN({positives})",
        }
        value = substitute_terms(
            metric.formula, {}, lambda total: substitute_terms(total.this, terms)
        )
        return raise_or_return(Case(DIALECT.error_branch), value)

    value: SqlNode
    if metric.score_input is ScoreInput.ROWS:
        is_invalid, message = (
            t"{score} < 0 OR {score} > 1",
            f"A score is outside 0 to 1, and {metric.name} needs probabilities.",
        )
        terms = {
            "score": score,
            "positives": t"CAST({is_positive} AS DOUBLE)",
            "negatives": t"1 - CAST({is_positive} AS DOUBLE)",
        }
        value = substitute_terms(
            metric.formula,
            {},
            lambda total: t"SUM({substitute_terms(total.this, terms)}) FILTER (WHERE {is_valid})",
        )
    else:
        is_invalid, message = (
            t"ISINF({score})",
            "A score is infinite. Correct those rows, or set them to NULL.",
        )
        tests = {"positives": is_positive, "negatives": t"NOT {is_positive}"}
        value = bind_variables(
            "scores",
            {
                name: t"LIST({score}) FILTER (WHERE {is_valid} AND {test})"
                for name, test in tests.items()
            },
            finalize_ranks,
        )
    return raise_or_return(
        t"CASE WHEN BOOL_OR({is_invalid} AND NOT ISNAN({score})) THEN {StringLiteral(message)} END",
        value,
    )


def build_aggregate_macros() -> Iterator[Macro]:
    def create_macro(
        name: str,
        description: str,
        definition: str,
        parameters: str,
        example: str = "churned, flagged",
    ) -> Macro:
        return Macro(
            name,
            "aggregate",
            description,
            f"SELECT model, {name}({example}) FROM predictions GROUP BY ALL",
            definition,
            parameters,
        )

    binary_parameters = "actual, predicted [, positive]"
    yield create_macro(
        "accuracy_score", METRICS["accuracy"].description, _define_accuracy(), "actual, predicted"
    )
    description = "Accuracy of always predicting the majority class. With `predicted`, on the rows that have one."
    yield create_macro(
        "baseline_accuracy", description, _define_baseline_accuracy(), "actual [, predicted]"
    )
    for name, metric in ((name, METRICS[metric]) for name, metric in _BINARY_MACROS.items()):
        yield create_macro(
            name,
            metric.description,
            _define_binary_metric(metric),
            binary_parameters,
        )
    yield create_macro(
        "confusion_counts",
        "A struct of tp, fp, fn and tn.",
        define_count_overloads(_pack_counts),
        binary_parameters,
    )
    for name, metric in ((name, METRICS[metric]) for name, metric in _SCORE_MACROS.items()):
        definition = define_score_overloads(_build_score_metric(metric))
        yield create_macro(
            name, metric.description, definition, "actual, score [, positive]", "churned, score"
        )
    for name, metric in ((name, METRICS[metric]) for name, metric in _REGRESSION_MACROS.items()):
        yield create_macro(
            name,
            metric.description,
            _define_regression_metric(metric),
            "actual, predicted",
            "spend, forecast",
        )
