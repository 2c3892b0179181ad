"""The rules for the set of labels. A metric over labels that violate one would be misleading."""

from dataclasses import dataclass

from sqlmetrics import options as opt
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.labels import BOOLEAN_LABEL_PAIRS
from sqlmetrics.preprocessing.messages import join_values, mark_row_values, truncate_value
from sqlmetrics.templating import (
    IS_MACRO,
    TRUE,
    Branch,
    Case,
    Condition,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.expressions import Operand

MAX_CLASSES = 10_000
CLASSES_QUERY_NAME = op.select(IS_MACRO, "the query `class_metrics`", "the query `classes`")
_MAX_LABELS_LISTED = 12
# With fewer rows, a model can miss every class by chance.
_MIN_ROWS_FOR_DISJOINT_LABELS = 20


def _count_variants(labels: str) -> SqlNode:
    """Count the labels that differ from another only in spaces, case, accents, `.0`, or as yes and true."""
    return rt"""LEN({labels}) - LIST_UNIQUE(LIST_TRANSFORM({labels}, lambda label:
        REGEXP_REPLACE(REGEXP_REPLACE(
            LOWER(NFC_NORMALIZE(REGEXP_REPLACE(label, '^[''\s\pZ]+|(\.0+)?[''\s\pZ]+$', '', 'g'))),
            '^(yes|true)$', '1'), '^(no|false)$', '0')))"""


def _has_fractions(labels: str) -> SqlNode:
    return t"LEN(LIST_FILTER({labels}, lambda label: REGEXP_MATCHES(label, '^[-0-9]+[.]'))) > 0"


def _format_labels(column_name: Operand[str | None], labels: str, other_labels: SqlNode) -> SqlNode:
    """If there are many labels, list those that the other column lacks."""
    listed = t"""CASE WHEN LEN({labels}) BETWEEN {_MAX_LABELS_LISTED + 1} AND {MAX_CLASSES}
        AND LEN(labels) <= {MAX_CLASSES} AND NOT LIST_HAS_ALL({other_labels}, {labels})
        THEN LIST_FILTER({labels}, lambda label: NOT LIST_CONTAINS({other_labels}, label)) ELSE {labels} END"""
    return t"""{StringLiteral(op.format_text("{} has ", column_name))}
        || COALESCE(NULLIF({join_values(listed, _MAX_LABELS_LISTED)}, ''), 'none')
        || CASE WHEN LEN({labels}) > {_MAX_LABELS_LISTED} THEN ' and others' ELSE '' END"""


@dataclass(frozen=True)
class LabelValidation:
    """`statistics` are aggregates over normalized labels. The rest reads those, and `labels`."""

    dataset: Dataset

    @property
    def _has_predicted_labels(self) -> Condition:
        return ~self.dataset.predicts_from_score

    @property
    def statistics(self) -> SqlNode:
        def list_distinct(column: str, alias: str) -> SqlNode:
            return t"LIST_DISTINCT(LIST(DISTINCT {column})[:{MAX_CLASSES + 2}]) AS {alias}"

        return [
            list_distinct("actual_label", "actuals"),
            When(self._has_predicted_labels, list_distinct("predicted_label", "predictions")),
            When(self.dataset.reference.has_labels, list_distinct("baseline_label", "baselines")),
            When(opt.POSITIVE.is_given, "ANY_VALUE(positive_label) AS positive_label"),
            t"SUM(n) >= {_MIN_ROWS_FOR_DISJOINT_LABELS} AS has_many_rows",
        ]

    @property
    def all_labels(self) -> SqlNode:
        """The value of `labels`."""
        others = [
            When(self._has_predicted_labels, "predictions"),
            When(self.dataset.reference.has_labels, "baselines"),
            When(opt.POSITIVE.is_given, "[positive_label]"),
        ]
        return t"LIST_SORT(LIST_DISTINCT(FLATTEN([actuals, {others}])))"

    def find_violation(self, is_binary: Condition) -> SqlNode:
        """Return the cause and the fix for the first rule that is violated, or NULL."""
        # Variants that both columns have, such as 'a' and 'A', are separate classes.
        shared_variants = t"LEAST({_count_variants('actuals')}, {_count_variants('predictions')})"
        pairs = [t"[{[StringLiteral(label) for label in pair]}]" for pair in BOOLEAN_LABEL_PAIRS]
        rules: list[tuple[Condition, SqlNode, Operand[str]]] = [
            (
                TRUE,
                t"LEN(labels) > {MAX_CLASSES}",
                f"There are more than {MAX_CLASSES:,} classes, so a column holds IDs or scores instead of "
                f"labels. Pass scores as {opt.SCORE}, and use regression for amounts.",
            ),
            (
                TRUE,
                "LIST_HAS_ANY(labels, ['inf', '-inf'])",
                "A label is infinite. Correct those rows, or set them to NULL to skip them.",
            ),
            (
                TRUE,
                "STARTS_WITH(labels[1], '''') <> STARTS_WITH(labels[-1], '''')",
                "Text labels cannot be compared with numbers. Convert one column to the other's labels.",
            ),
            (
                TRUE,
                t"{_count_variants('labels')} > {When(is_binary, '0', shared_variants)}",
                "A label is spelled in more than one way. Use one spelling in the options and the "
                "columns, for example with lower() and trim().",
            ),
            (
                self._has_predicted_labels,
                t"{_has_fractions('predictions')} AND NOT {_has_fractions('actuals')} AND LEN(actuals) > 0",
                f"The predictions have fractions and the actual labels do not. Pass scores as {opt.SCORE}.",
            ),
            (
                is_binary,
                "LEN(labels) > 2",
                op.format_text(
                    "This query is binary, but there are more than two labels. For more classes, set "
                    f"{opt.AVERAGE} to macro, weighted or micro, or see each class with {{}}.",
                    CLASSES_QUERY_NAME,
                ),
            ),
            (
                is_binary & ~opt.POSITIVE.is_given,
                t"""LEN(labels) > 0 AND LEN(LIST_FILTER([{pairs}], lambda pair:
                LIST_HAS_ALL(pair, LIST_TRANSFORM(labels, lambda label: LOWER(label))))) = 0""",
                f"The positive label is ambiguous. Name it with {opt.POSITIVE}.",
            ),
            (
                ~is_binary,
                "has_many_rows AND LEN(actuals) > 1 AND LEN(predictions) > 1 "
                "AND NOT LIST_HAS_ANY(actuals, predictions)",
                "The actual and the predicted labels have none in common. Use the same labels in both.",
            ),
        ]
        return Case(
            [
                When(applies, Branch(test, StringLiteral(message)))
                for applies, test, message in rules
            ]
        )

    @property
    def label_listing(self) -> SqlNode:
        """A sentence with each column's labels."""
        reference = self.dataset.reference
        reference_name = op.select(reference.is_trained, "the baseline", reference.prediction.name)
        columns = [
            _format_labels(
                opt.ACTUAL, "actuals", When(self._has_predicted_labels, "predictions", "actuals")
            ),
            When(
                self._has_predicted_labels,
                _format_labels(
                    op.join_items(self.dataset.models, " or "), "predictions", "actuals"
                ),
            ),
            When(reference.has_labels, _format_labels(reference_name, "baselines", "actuals")),
            When(
                opt.POSITIVE.is_given,
                t"{StringLiteral(f'{opt.POSITIVE} is ')} || {truncate_value('positive_label')}",
            ),
        ]
        return t"' Labels: ' || {mark_row_values(t"CONCAT_WS('; ', {columns})")} || '.'"

    def build_error_query(self, statistics: SqlNode, is_binary: Condition) -> SqlNode:
        return t"""SELECT COALESCE(row_error,
            CASE WHEN label_error IS NOT NULL THEN label_error || {self.label_listing} END) AS message
        FROM (SELECT *, {self.find_violation(is_binary)} AS label_error
              FROM (SELECT *, {self.all_labels} AS labels FROM {statistics}))"""
