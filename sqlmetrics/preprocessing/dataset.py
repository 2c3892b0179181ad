"""What a query evaluates: the rows, their groups, the models, and the reference they are compared to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.options.base import Constraint, Option
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.grouping import Grouping, Keys
from sqlmetrics.preprocessing.label_join import LABEL_CONSTRAINTS, LABEL_JOIN_ERROR, LABELLED_ROWS
from sqlmetrics.templating import (
    NULL,
    Condition,
    ForEach,
    Names,
    OptionExpression,
    Shared,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op

# The columns that a relation must have, by the option that names them.
type RequiredColumns = Mapping[Option[Any], OptionExpression[Names]]

STRATUM_PREFIX = "stratum_"
IS_WEIGHTED = opt.WEIGHT.is_given | opt.COUNT.is_given
# A score per class comes from a mapping in `score`, or from one list column with `classes`.
HAS_SCORE_LIST = opt.CLASSES.is_given
CLASS_LABELS = Shared(op.coalesce(opt.CLASSES, opt.CLASS_LABELS))
CLASS_SCORE_COLUMNS = op.select(HAS_SCORE_LIST, opt.SCORE, opt.CLASS_SCORES)
HAS_CLASS_SCORES = op.is_not_null(CLASS_LABELS)
_MODEL_SCORES = Shared(op.select(HAS_SCORE_LIST, NULL, opt.SCORE))


@dataclass(frozen=True, eq=False)
class Reference:
    """The predictor that each model is compared to: a baseline, or the champion of a comparison.

    It is a constant per group, unless it has a column or is fitted on `baseline_from`.
    """

    strategy: OptionExpression[str | None] = opt.BASELINE
    prediction: SourceColumn = SourceColumn(opt.BASELINE_COLUMN)
    score: SourceColumn = SourceColumn(NULL)
    is_trained: Condition = opt.BASELINE_FROM.is_given
    # With `is_trained`, one constant is fitted for each value of these columns.
    strata: OptionExpression[Names] = opt.BASELINE_BY
    required_columns: RequiredColumns = field(
        default_factory=lambda: {opt.BASELINE_COLUMN: op.to_list(opt.BASELINE_COLUMN)}
    )

    @property
    def exists(self) -> Condition:
        return ~op.equals(self.strategy, "none")

    @property
    def has_prediction_column(self) -> Condition:
        return op.is_not_null(self.prediction.name)

    @property
    def has_score_column(self) -> Condition:
        return op.is_not_null(self.score.name)

    @property
    def has_labels(self) -> Condition:
        """Whether it has a prediction for each row that does not come from a score."""
        return self.is_trained | self.has_prediction_column

    @property
    def is_per_row(self) -> Condition:
        return self.has_labels | self.has_score_column

    @property
    def is_per_group(self) -> Condition:
        return self.exists & ~self.is_per_row

    @property
    def strata_keys(self) -> Keys:
        return Keys.from_list(self.strata, STRATUM_PREFIX)

    @property
    def constraints(self) -> list[Constraint]:
        is_unfitted = ~self.exists | op.equals(self.strategy, "positive")
        return [
            Constraint(
                self.has_prediction_column & (op.is_not_null(self.strategy) | self.is_trained),
                f"{opt.BASELINE_COLUMN} cannot be combined with {opt.BASELINE} or {opt.BASELINE_FROM}.",
            ),
            Constraint(
                self.is_trained & is_unfitted,
                op.format_text(
                    f"The baseline '{{}}' is not fitted, so omit {opt.BASELINE_FROM}.",
                    self.strategy,
                ),
            ),
        ]


@dataclass(frozen=True, eq=False)
class Dataset:
    """By default each field is its option. A query that derives its own replaces that field."""

    rows: SqlNode = LABELLED_ROWS
    # Messages, as scalar subqueries, that are not NULL if `rows` could not be built correctly.
    row_errors: SqlNode = LABEL_JOIN_ERROR
    group_columns: OptionExpression[Names] = opt.BY
    grain: OptionExpression[str] = opt.GRAIN
    predicted: OptionExpression[Names] = opt.PREDICTED
    scores: OptionExpression[Names] = _MODEL_SCORES
    # In a long table, the column that names each row's model.
    model_column: OptionExpression[str | None] = NULL
    reference: Reference = field(default_factory=Reference)

    @cached_property
    def models(self) -> OptionExpression[Names]:
        """One column per model: its predictions, or else its scores."""
        return Shared(op.coalesce(self.predicted, op.coalesce(self.scores, ("predicted",))))

    @property
    def has_several_models(self) -> Condition:
        return op.exceeds(op.count_items(self.models), 1)

    @property
    def is_long(self) -> Condition:
        return op.is_not_null(self.model_column)

    @property
    def has_score_column(self) -> Condition:
        return op.is_not_null(self.scores)

    @property
    def predicts_from_score(self) -> Condition:
        """Whether the predicted label comes from a score and a threshold."""
        return self.has_score_column & ~op.is_not_null(self.predicted)

    @property
    def predicts_from_class_scores(self) -> Condition:
        return HAS_CLASS_SCORES & ~op.is_not_null(self.predicted)

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(self.group_columns, self.grain, self.has_several_models | self.is_long)

    def get_model_name(self, columns: OptionExpression[Names]) -> SqlNode:
        """Return the one of `columns`, which has one per model, that a summary row is about."""
        names = ForEach(columns, lambda column, _: StringLiteral(column))
        return When(self.has_several_models, t"[{names}][model]", names)

    @property
    def required_columns(self) -> RequiredColumns:
        """The columns of the options that this class interprets."""
        has_no_column = self.predicts_from_score | self.predicts_from_class_scores
        return {
            opt.PREDICTED: op.select(has_no_column, NULL, self.models),
            opt.SCORE: op.concat_lists(self.scores, CLASS_SCORE_COLUMNS),
            **self.reference.required_columns,
        }

    @property
    def constraints(self) -> list[Constraint]:
        duplicate, grouping = Shared(op.find_duplicate(self.models)), self.grouping
        return [
            *LABEL_CONSTRAINTS,
            Constraint(
                opt.TOTALS.is_given & ~op.is_not_null(grouping.columns) & ~grouping.has_periods,
                f"{opt.TOTALS} requires {opt.BY} or {opt.DATE}.",
            ),
            Constraint(
                op.is_not_null(duplicate),
                op.format_text("The model '{}' is listed twice.", duplicate),
            ),
            Constraint(
                op.equals(op.count_items(opt.KEY), 1) & ~opt.LABELS.is_given & ~self.is_long,
                f"A {opt.KEY} of one column requires {opt.LABELS}. If its values repeat, pass it as {opt.CLUSTER}.",
            ),
            Constraint(
                HAS_SCORE_LIST & ~op.equals(op.count_items(opt.SCORE), 1),
                f"{opt.CLASSES} requires one list column in {opt.SCORE}.",
            ),
            Constraint(
                HAS_SCORE_LIST & opt.THRESHOLD.is_given,
                f"{opt.THRESHOLD} cannot be combined with {opt.CLASSES}, since the highest score decides.",
            ),
            Constraint(
                HAS_CLASS_SCORES & self.has_several_models,
                f"With a {opt.SCORE} for each class, {opt.PREDICTED} must name one column.",
            ),
            Constraint(
                opt.THRESHOLD.is_given & op.is_not_null(self.predicted),
                f"{opt.THRESHOLD} cannot be combined with {opt.PREDICTED}, which already has the labels.",
            ),
            Constraint(
                self.has_score_column
                & ~op.equals(op.count_items(self.scores), op.count_items(self.models)),
                f"{opt.PREDICTED} and {opt.SCORE} must each have one column per model, in the same order.",
            ),
            *self.reference.constraints,
        ]
