"""Labels in the aggregate macros: their validation within one group, and the binary counts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.macros.aggregate_parts import (
    bind_variables,
    build_struct,
    raise_or_return,
    render_sql,
    render_tree,
    select_by_types,
)
from sqlmetrics.metrics.confusion.label_validation import MAX_CLASSES, LabelValidation
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.labels import Label
from sqlmetrics.templating import (
    ByType,
    Case,
    CastToType,
    Constant,
    SqlNode,
    StringLiteral,
    Terms,
    substitute_terms,
)
from sqlmetrics.templating.settings import COLLATION

LABEL_COLUMNS = ACTUAL, PREDICTED = Label("actual"), Label("predicted")
INTEGRAL_TYPES = f"{columns.BOOLEAN}|{columns.INTEGER}"
_MAX_BINARY_LABELS = 12
_VALIDATION = LabelValidation(Dataset())
_WITH_POSITIVE = frozendict({opt.POSITIVE.name: ""})
_WITH_SCORE = frozendict({opt.SCORE.name: ("score",)})


def _normalize_labels(values: SqlNode) -> SqlNode:
    normalized = Label("value").normalized
    return t"LIST_DISTINCT(LIST_TRANSFORM(COALESCE({values}, []), lambda value: {normalized}))"


def _find_type_error(examples: Sequence[SqlNode]) -> SqlNode:
    """`examples` have the types of the label columns."""
    message = StringLiteral(
        "A label is a list, struct or map, but must be one value. Pass one element or field, "
        "or unnest the column."
    )
    nested_errors = [ByType(value, None, {columns.NESTED: message}, "NULL") for value in examples]
    collation_error = select_by_types(
        columns.NUMERIC, examples, "NULL", Case(COLLATION.error_branch)
    )
    return t"COALESCE({[nested_errors, collation_error]})"


def _apply_label_rules(
    statistics: Terms, message: SqlNode, arguments: Mapping[str, Any] = frozendict()
) -> SqlNode:
    """Evaluate one of the table macros' messages, which reads `statistics` and `labels`."""
    all_labels, message_tree = (
        render_tree(node, arguments) for node in (_VALIDATION.all_labels, message)
    )
    return bind_variables(
        "statistics",
        statistics,
        lambda terms: bind_variables(
            "combined",
            {"labels": substitute_terms(all_labels, terms)},
            lambda labels: substitute_terms(message_tree, {**terms, **labels}),
        ),
    )


def _find_binary_error(
    examples: Sequence[SqlNode], statistics: Terms, arguments: Mapping[str, Any]
) -> SqlNode:
    message = t"{_VALIDATION.find_violation(Constant(True))} || {_VALIDATION.label_listing}"
    rule_error = _apply_label_rules(statistics, message, arguments)
    return t"COALESCE({_find_type_error(examples)}, {rule_error})"


def _count_has_many_rows() -> SqlNode:
    """Return the table macros' statistic `has_many_rows`, over rows instead of counts."""
    select = render_tree(t"SELECT {_VALIDATION.statistics}")
    (statistic,) = (item.this for item in select.expressions if item.alias == "has_many_rows")
    return substitute_terms(statistic, {}, lambda _: "COUNT(*)")


def find_multiclass_error(
    actuals: SqlNode, predictions: SqlNode = None, *, has_match: SqlNode = "TRUE"
) -> SqlNode:
    """Validate lists of distinct labels. `has_match` is whether any row is predicted correctly."""
    message = _VALIDATION.find_violation(Constant(False))
    has_many_rows: SqlNode = "FALSE"
    if predictions is not None:
        message = t"{message} || {_VALIDATION.label_listing}"
        has_many_rows = _count_has_many_rows()
    lists = {"actuals": actuals, "predictions": actuals if predictions is None else predictions}
    statistics = {name: _normalize_labels(values) for name, values in lists.items()}
    rule_error = _apply_label_rules(statistics | {"has_many_rows": has_many_rows}, message)
    examples = [t"{values}[1]" for values in lists.values()]
    # The rules are slow for many small groups, and integers can violate only these two.
    is_valid = select_by_types(
        INTEGRAL_TYPES,
        examples,
        t"{has_match} AND LEN({actuals}) + LEN({lists['predictions']}) <= {MAX_CLASSES}",
        "FALSE",
    )
    return t"CASE WHEN {is_valid} THEN NULL ELSE COALESCE({_find_type_error(examples)}, {rule_error}) END"


def _find_error_without_positive(labels: Sequence[Label], arguments: Mapping[str, Any]) -> SqlNode:
    is_not_binary = " OR ".join(
        f"({number} <> 0 AND {number} <> 1 AND NOT ISNAN({number}))"
        for number in (f"TRY_CAST({label.column} AS DOUBLE)" for label in labels)
    )
    message = (
        f"This metric is binary, and some labels are neither 0 nor 1. Name the positive one of two labels "
        f"with {opt.POSITIVE}. For scores or more classes, use `classification_metrics`."
    )
    # Numbers need no list of labels, since any but 0 and 1 violates a rule.
    numeric_error = t"CASE WHEN BOOL_OR({is_not_binary}) THEN {StringLiteral(message)} END"
    # DuckDB 2.0 would evaluate a HISTOGRAM even for numbers. approx_top_k is exact for a few labels.
    statistics = {
        name: _normalize_labels(t"main.approx_top_k({label.nan_as_null}, {_MAX_BINARY_LABELS})")
        for name, label in zip(("actuals", "predictions"), labels, strict=False)
    }
    examples = [t"ANY_VALUE({label.column})" for label in labels]
    text_error = _find_binary_error(examples, statistics, arguments)
    return select_by_types(columns.NUMERIC, examples, numeric_error, text_error)


def _match_outcome(outcome: str, are_positive: Sequence[SqlNode]) -> SqlNode:
    actual, predicted = (
        is_positive if expected else t"NOT {is_positive}"
        for is_positive, expected in zip(are_positive, OUTCOMES[outcome], strict=True)
    )
    return t"{actual} AND {predicted}"


def _evaluate_label_pairs(build_value: Callable[[Terms], SqlNode]) -> SqlNode:
    """Count each pair of labels as the table macros do. It is one aggregate, so OVER can apply."""
    examples = [f"histogram['pairs'][1]['key']['{label.column}']" for label in LABEL_COLUMNS]
    cell = {
        **{
            label.column: Label(f"pair['key']['{label.column}']").normalized
            for label in LABEL_COLUMNS
        },
        "n": "pair['value']",
    }

    def finalize_cells(terms: Terms) -> SqlNode:
        cells, positive_label = terms.values()
        labels = [f"cell['{label.column}']" for label in LABEL_COLUMNS]
        are_positive = [t"{label} = {positive_label}" for label in labels]
        counts = {
            name: t"""COALESCE(CAST(LIST_SUM(LIST_TRANSFORM({cells}, lambda cell:
                CASE WHEN {_match_outcome(name, are_positive)} THEN cell['n'] END)) AS DOUBLE), 0)"""
            for name in OUTCOMES
        }
        actuals, predictions = (
            t"LIST_DISTINCT(LIST_TRANSFORM({cells}, lambda cell: {label}))" for label in labels
        )
        statistics = {
            "actuals": actuals,
            "predictions": predictions,
            "positive_label": positive_label,
        }
        error = _find_binary_error(examples, statistics, _WITH_POSITIVE)
        return raise_or_return(error, build_value(counts))

    def normalize_pairs(terms: Terms) -> SqlNode:
        values = {
            "cells": t"LIST_TRANSFORM({terms['pairs']}, lambda pair: {build_struct(cell)})",
            "positive_label": Label(examples[0]).normalized_positive,
        }
        return bind_variables("normalized", values, finalize_cells)

    pair = build_struct({label.column: label.column for label in LABEL_COLUMNS})
    pairs = t"COALESCE(MAP_ENTRIES(HISTOGRAM({pair})), [])"
    return bind_variables("histogram", {"pairs": pairs}, normalize_pairs)


def define_count_overloads(build_value: Callable[[Terms], SqlNode]) -> str:
    """Return a macro's definitions without `positive` and with it. Its value reads the four counts."""
    are_positive = [label.is_positive for label in LABEL_COLUMNS]
    counts = {
        name: t"COALESCE(CAST(COUNT_IF({_match_outcome(name, are_positive)}) AS DOUBLE), 0)"
        for name in OUTCOMES
    }
    by_default = raise_or_return(
        _find_error_without_positive(LABEL_COLUMNS, {}), build_value(counts)
    )
    with_positive = render_sql(_evaluate_label_pairs(build_value), _WITH_POSITIVE)
    return (
        f"(actual, predicted) AS {render_sql(by_default)},\n"
        f"(actual, predicted, positive) AS {with_positive}"
    )


def define_score_overloads(value: SqlNode) -> str:
    """Return a macro's definitions without `positive` and with it. `value` reads `ACTUAL.is_positive`."""
    by_default = raise_or_return(_find_error_without_positive([ACTUAL], _WITH_SCORE), value)
    example = Label("ANY_VALUE(actual)")
    positive_label, arguments = example.normalized_positive, _WITH_SCORE | _WITH_POSITIVE
    statistics = {
        "actuals": _normalize_labels(t"MAP_KEYS(HISTOGRAM({ACTUAL.nan_as_null}))"),
        "positive_label": positive_label,
    }
    # `is_positive` casts `positive` to the column's type, which would turn 0.6 into the label 1.
    message = StringLiteral(f"{opt.POSITIVE} is not a value of the numeric type of `actual`.")
    number = render_sql(CastToType("original['text']", "original['example']", None))
    is_lossy = bind_variables(
        "original",
        {"example": example.column, "text": positive_label},
        lambda terms: t"{Label(number).normalized} IS DISTINCT FROM {terms['text']}",
    )
    cast_error = select_by_types(
        columns.NUMERIC, [example.column], t"CASE WHEN {is_lossy} THEN {message} END", "NULL"
    )
    error = t"COALESCE({_find_binary_error([example.column], statistics, arguments)}, {cast_error})"
    return (
        f"(actual, score) AS {render_sql(by_default)},\n"
        f"(actual, score, positive) AS {render_sql(raise_or_return(error, value), arguments)}"
    )
