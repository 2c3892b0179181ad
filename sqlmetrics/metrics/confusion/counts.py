"""The confusion summary: a row count and a weight per group and pair of actual and predicted label.

It takes one pass over the rows. Label validation, skipped rows, totals and baselines derive from it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.errors import ScoreRangeError
from sqlmetrics.metrics.base import MetricRequest, Validation
from sqlmetrics.metrics.confusion.label_validation import LabelValidation
from sqlmetrics.metrics.scores import class_scores, reading
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES, IS_WEIGHTED
from sqlmetrics.preprocessing.grouping import hint_low_cardinality
from sqlmetrics.preprocessing.labels import BOOLEAN_LABEL_PAIRS, Label, is_positive_label
from sqlmetrics.preprocessing.rows import (
    INFINITE,
    NEGATIVE,
    ROW_WEIGHT,
    TOTAL_ROW_COUNT,
    TOTAL_SQUARED_WEIGHT,
    TOTAL_WEIGHT,
    InvalidValue,
    NumericInput,
    RowScan,
    TrainingScan,
    build_summary_checksum,
    list_weight_inputs,
    select_model_value,
    sum_weighted,
)
from sqlmetrics.preprocessing.training import TrainedBaseline
from sqlmetrics.templating import (
    COMPUTES_CHECKSUM,
    FALSE,
    TRUE,
    Branch,
    Case,
    ColumnType,
    Condition,
    Conjunction,
    Cte,
    Granularity,
    SqlNode,
    StringLiteral,
    When,
    alias_expression,
)
from sqlmetrics.templating import operators as op

COST_OPTIONS = (opt.FP_COST, opt.FN_COST)
# These read the rows of `ConfusionCounts.validated`.
CELL_WEIGHT = When(IS_WEIGHTED, "weight", "n")
CELL_SQUARED_WEIGHT = When(opt.WEIGHT.is_given, "squared_weight", "n")
ROW_COUNTS = {
    "n": "SUM(CASE WHEN is_valid THEN n ELSE 0 END)",
    "n_skipped": "SUM(CASE WHEN is_valid THEN 0 ELSE n END)",
}


@dataclass(frozen=True)
class ScoreBins:
    """A finer summary, by the column `bin`, from which the confusion counts are then merged."""

    is_used: Condition = FALSE
    bin: SqlNode = None
    aggregates: SqlNode = None
    # Whether `bin` reads `is_float`, which is true if the score column is a FLOAT.
    reads_type: Condition = FALSE


class TrainingCounts:
    """The weight of each label in `baseline_from`, and the majority class as the baseline."""

    label = Label("baseline", ColumnType(opt.BASELINE_FROM.name, opt.ACTUAL))

    def __init__(self, request: MetricRequest) -> None:
        relation, reference = opt.BASELINE_FROM.name, request.dataset.reference
        label = t"{SourceColumn(opt.ACTUAL, relation).as_label} AS baseline"
        scan = TrainingScan(request.dataset, label, list_weight_inputs(relation))
        self.counts = Cte(
            "training_counts",
            "The weight of each label in the training rows.",
            t"""SELECT {reference.strata_keys.columns}, {scan.status}, baseline, {TOTAL_WEIGHT} AS weight,
            {scan.build_checksum()} FROM {scan.rows} GROUP BY ALL""",
        )
        self.is_valid = Conjunction([scan.is_valid, self.label.is_present])
        self.baseline = TrainedBaseline(reference, scan, self.counts, self._fit_majority)

    def _fit_majority(self, keys: SqlNode) -> SqlNode:
        return t"""SELECT {keys}, FIRST(baseline ORDER BY weight DESC, baseline ASC) AS baseline
        FROM (SELECT {keys}, baseline, SUM(weight) AS weight FROM {self.counts} WHERE {self.is_valid} GROUP BY ALL)
        WHERE weight > 0 GROUP BY ALL"""


class ConfusionCounts:
    """Without `applies_threshold`, a prediction that comes from a score is always false."""

    def __init__(
        self,
        request: MetricRequest,
        *,
        applies_threshold: Condition = TRUE,
        needs_probabilities: Condition = FALSE,
        bins: ScoreBins = ScoreBins(),
    ) -> None:
        self.request, self.dataset = request, request.dataset
        self._applies_threshold, self._needs_probabilities, self._bins = (
            applies_threshold,
            needs_probabilities,
            bins,
        )
        self._reference = reference = self.dataset.reference
        self._has_predicted_labels = ~self.dataset.predicts_from_score
        self._has_reference_column = reference.has_prediction_column | reference.has_score_column
        self.keys = self.dataset.grouping.keys
        self.training = TrainingCounts(request)

    @cached_property
    def labels(self) -> tuple[Label, Label, Label]:
        """The actual, the predicted and the reference's label."""
        dataset, is_trained = self.dataset, self._reference.is_trained
        predicted_columns = op.select(
            dataset.predicts_from_class_scores, op.to_list(opt.ACTUAL), dataset.models
        )
        reference_type = ColumnType(
            op.select(is_trained, opt.BASELINE_FROM.name, opt.SOURCE.name),
            op.select(is_trained, opt.ACTUAL, self._reference.prediction.type.columns),
        )
        return (
            Label("actual", SourceColumn(opt.ACTUAL).type),
            Label("predicted", ColumnType(opt.SOURCE.name, predicted_columns)),
            Label("baseline", reference_type),
        )

    @property
    def has_all_labels(self) -> SqlNode:
        """Conditions on the scan's rows or on `binned`, where labels are not yet normalized."""
        actual, predicted, reference = (label.is_present for label in self.labels)
        return [
            actual,
            When(self._has_predicted_labels, predicted),
            When(self._reference.has_prediction_column, reference),
        ]

    def _list_numeric_inputs(self) -> list[NumericInput]:
        dataset = self.dataset
        not_for_threshold = InvalidValue(
            "x < 0 OR x > 1",
            "scores outside 0 to 1, for which the default threshold of 0.5 is meaningless. "
            f"Pass {opt.THRESHOLD}, or request only ranking {opt.METRICS}.",
            self._applies_threshold & dataset.predicts_from_score & ~opt.THRESHOLD.is_given,
            ScoreRangeError,
        )
        not_probability = InvalidValue(
            not_for_threshold.formula,
            f"scores outside 0 to 1. Calibration, log_loss, brier, ece and {opt.BINS} need probabilities.",
            self._needs_probabilities,
            ScoreRangeError,
        )
        score = NumericInput(
            "score",
            SourceColumn(dataset.scores),
            dataset.has_score_column,
            [not_for_threshold, not_probability],
            read_value=reading.read_score,
            non_finite=INFINITE,
        )
        return [
            *list_weight_inputs(),
            replace(score, is_per_model=True),
            replace(
                score,
                alias="reference_score",
                column=self._reference.score,
                is_read=self._reference.has_score_column,
            ),
            class_scores.build_numeric_input(not_probability),
            *(
                NumericInput(cost.name, SourceColumn(cost), op.is_text(cost), [NEGATIVE])
                for cost in COST_OPTIONS
            ),
        ]

    @cached_property
    def scan(self) -> RowScan:
        dataset, reference, applies_threshold = (
            self.dataset,
            self._reference,
            self._applies_threshold,
        )
        predicted = When(
            dataset.predicts_from_score,
            When(
                applies_threshold,
                select_model_value(dataset, dataset.models, reading.apply_threshold),
                "FALSE",
            ),
            When(
                dataset.predicts_from_class_scores,
                class_scores.HIGHEST_SCORING_CLASS,
                select_model_value(dataset, dataset.models, lambda column: column.as_label),
            ),
        )
        reference_prediction = When(
            reference.has_prediction_column,
            reference.prediction.as_label,
            When(applies_threshold, reading.apply_threshold(reference.score), "FALSE"),
        )
        columns: SqlNode = [
            t"{SourceColumn(opt.ACTUAL).as_label} AS actual",
            t"{predicted} AS predicted",
            When(self._has_reference_column, t"{reference_prediction} AS baseline"),
            When(HAS_CLASS_SCORES, t"{class_scores.SCORES} AS class_scores"),
            self.request.cluster_column,
            When(
                self._bins.reads_type,
                t"{select_model_value(dataset, dataset.scores, reading.is_float_column)} AS is_float",
            ),
        ]
        return RowScan(dataset, columns, self._list_numeric_inputs())

    @property
    def optional_sums(self) -> list[tuple[Condition, str, SqlNode]]:
        """When each further column of the summary exists, its name, and its aggregate over rows."""
        return [
            (self.request.keeps_squared_weights, "squared_weight", TOTAL_SQUARED_WEIGHT),
            *((op.is_text(cost), cost.name, sum_weighted(cost.name)) for cost in COST_OPTIONS),
        ]

    @property
    def _sums(self) -> list[tuple[Condition, str, SqlNode]]:
        return [
            (TRUE, "n", TOTAL_ROW_COUNT),
            (IS_WEIGHTED, "weight", t"SUM({ROW_WEIGHT})"),
            *self.optional_sums,
            *(
                (
                    op.is_text(cost) & self.request.needs_variance,
                    f"squared_{cost.name}",
                    sum_weighted(f"{cost.name} * {cost.name}"),
                )
                for cost in COST_OPTIONS
            ),
        ]

    @property
    def _presence_flags(self) -> list[tuple[Condition, str, SqlNode]]:
        """Further keys of a stored summary, which tell what a skipped row does have."""
        flags: list[tuple[Condition, str, SqlNode]] = [
            (self.dataset.has_score_column, "has_score", "score"),
            (HAS_CLASS_SCORES, "has_score", "class_score"),
            (IS_WEIGHTED, "has_weight", ROW_WEIGHT),
        ]
        return [
            (exists, name, t"COALESCE(ISFINITE({value}), FALSE)")
            for exists, name, value in flags
            if self.request.is_stored
        ]

    def _group_by_labels(self, aggregates: SqlNode, rows: SqlNode) -> SqlNode:
        keys = [
            (self.dataset.grouping.row_keys + self._reference.strata_keys).columns,
            "actual",
            # DuckDB would hash even a constant column.
            When(
                self._has_predicted_labels | self._applies_threshold,
                "predicted",
                "FALSE AS predicted",
            ),
            When(self._has_reference_column, "baseline"),
            self.scan.status,
            When(self.request.is_clustered, t"{self._label_hash} AS label_hash"),
        ]
        return t"SELECT {keys}, {aggregates} FROM {rows} GROUP BY ALL"

    @property
    def _label_hash(self) -> SqlNode:
        """It identifies a valid row's confusion count within its group."""
        labels = [
            self._reference.strata_keys.columns,
            "actual",
            When(self._has_predicted_labels | self._applies_threshold, "predicted"),
            When(self._has_reference_column, "baseline"),
        ]
        return t"HASH({labels})"

    @property
    def valid_cells(self) -> SqlNode:
        return (
            t"SELECT DISTINCT {self.keys.columns}, label_hash FROM {self.validated} WHERE is_valid"
        )

    def join_rows(self, cells: SqlNode, columns: SqlNode) -> SqlNode:
        """Return the keys, `cluster_id` and `columns` of each valid row, joined to its `cells`.

        `cells` is a query with the keys and `label_hash`, for a clustered request.
        """
        rows = self.dataset.grouping.add_totals(self.scan.rows, "rows", Granularity.ROWS)
        table = Cte("cell_values", "Values per confusion count.", hint_low_cardinality(cells))
        return t"""SELECT {self.keys.qualify_columns("scored")}, cluster_id, {columns}
            FROM (SELECT *, {self._label_hash} AS label_hash FROM {rows} WHERE {self.scan.is_complete}) AS scored
            JOIN {table} AS cells ON {self.keys.match_rows("scored", "cells")}
            AND scored.label_hash = cells.label_hash"""

    def _aggregate_rows(self, other_columns: SqlNode = None) -> SqlNode:
        sums = [When(exists, alias_expression(value, name)) for exists, name, value in self._sums]
        checksum = self.scan.build_checksum(
            When(HAS_CLASS_SCORES, "TRY_CAST(class_scores AS FLOAT[])")
        )
        flags = [
            When(exists, alias_expression(value, name))
            for exists, name, value in self._presence_flags
        ]
        return self._group_by_labels([flags, sums, checksum, other_columns], self.scan.rows)

    @cached_property
    def binned(self) -> Cte:
        query = self._aggregate_rows([t"{self._bins.bin} AS bin", self._bins.aggregates])
        return Cte("binned_counts", "Row counts per group, pair of labels and score bin.", query)

    @cached_property
    def counts(self) -> Cte:
        merged = [When(exists, t"SUM({name}) AS {name}") for exists, name, _ in self._sums]
        flags = [When(exists, name) for exists, name, _ in self._presence_flags]
        from_bins = self._group_by_labels(
            [flags, merged, When(COMPUTES_CHECKSUM, "SUM(checksum) AS checksum")], self.binned
        )
        query = When(self._bins.is_used, from_bins, self._aggregate_rows())
        return Cte("confusion_counts", "Row counts per group and pair of labels.", query)

    @cached_property
    def _normalized(self) -> Cte:
        actual, predicted, reference = self.labels
        labels = [
            t"{actual.normalized} AS actual_label",
            When(self._has_predicted_labels, t"{predicted.normalized} AS predicted_label"),
            When(self._reference.has_labels, t"{reference.normalized} AS baseline_label"),
            When(opt.POSITIVE.is_given, t"{actual.normalized_positive} AS positive_label"),
        ]
        rows = self.training.baseline.add_predictions(self.counts, Granularity.SUMMARY)
        return Cte(
            "normalized_labels",
            "Labels as text, so that 1, 1.0 and true are equal.",
            t"SELECT *, {labels} FROM {rows}",
        )

    @cached_property
    def validated(self) -> Cte:
        """The counts with normalized labels, totals and `is_valid`."""
        conditions: SqlNode = [
            self.scan.is_valid,
            "actual_label IS NOT NULL",
            When(self._has_predicted_labels, "predicted_label IS NOT NULL"),
            When(self._reference.has_labels, "baseline_label IS NOT NULL"),
        ]
        rows = self.dataset.grouping.add_totals(self._normalized, "counts")
        query = t"SELECT *, {Conjunction(conditions)} AS is_valid FROM {rows}"
        return Cte(
            "validated_counts",
            "Rows with a missing value are not valid, and count as skipped.",
            query,
        )

    def _build_threshold_labels(self) -> SqlNode:
        """Return one row with the label for each side of the threshold, even if no row has it."""

        def find_label(is_positive: bool) -> SqlNode:
            matches = (
                is_positive_label("label") if is_positive else t"NOT {is_positive_label('label')}"
            )
            opposites = [
                Branch(
                    t"LOWER(labels[1]) = {StringLiteral(pair[is_positive])}",
                    StringLiteral(pair[not is_positive]),
                )
                for pair in BOOLEAN_LABEL_PAIRS
            ]
            opposite = Case(opposites, "'''not ' || SUBSTRING(labels[1], 2)")
            return t"COALESCE(LIST_FILTER(labels, lambda label: {matches})[1], {opposite})"

        validation = LabelValidation(self.dataset)
        return t"""SELECT {find_label(True)} AS flagged_label, {find_label(False)} AS unflagged_label
        FROM (SELECT *, {validation.all_labels} AS labels FROM (SELECT {validation.statistics}
        FROM {self._normalized}))"""

    @cached_property
    def label_pairs(self) -> Cte:
        from_threshold = t"""(SELECT * REPLACE (TRY(CAST_TO_TYPE(
            REGEXP_REPLACE(predicted_label, '^''|''$', '', 'g'), actual)) AS predicted)
        FROM (SELECT *, CASE WHEN predicted THEN flagged_label ELSE unflagged_label END AS predicted_label
              FROM {self.validated} CROSS JOIN ({self._build_threshold_labels()})))"""
        *labels, reference_label = (
            t"CASE WHEN is_valid THEN {name} END AS {name}"
            for name in ("actual", "actual_label", "predicted", "predicted_label", "baseline_label")
        )
        query = t"""SELECT {self.keys.columns}, {labels}, {When(self._reference.has_labels, reference_label)},
            {When(self.request.keeps_squared_weights, "squared_weight")}, is_valid, n,
            {When(self.request.is_clustered, "label_hash")},
            CASE WHEN is_valid THEN CAST({CELL_WEIGHT} AS DOUBLE) ELSE 0 END AS weight
            FROM {When(self._has_predicted_labels, self.validated, from_threshold)}"""
        return Cte(
            "label_pairs", "Each count with both labels, or with none if it is skipped.", query
        )

    @property
    def row_error_columns(self) -> SqlNode:
        errors = [
            self.scan.error_message,
            When(HAS_CLASS_SCORES, class_scores.list_label_errors(self.labels[0])),
            self.training.baseline.list_errors(self.counts),
        ]
        return [self.scan.select_first_error(errors), self.scan.error_type]

    def build_validation(self, is_binary: Condition) -> Validation:
        labels = LabelValidation(self.dataset)
        return Validation(
            t"SELECT {labels.statistics}, {self.row_error_columns} FROM {self._normalized}",
            lambda statistics: labels.build_error_query(statistics, is_binary),
        )

    @property
    def checksums(self) -> SqlNode:
        strata = self._reference.strata_keys.columns
        # A prediction from a score is omitted, since only some metrics compute it.
        labels: SqlNode = [
            "actual",
            When(self._has_predicted_labels, "predicted"),
            When(self._reference.has_prediction_column, "baseline"),
        ]
        return [
            build_summary_checksum(
                self.counts, [self.dataset.grouping.row_keys.columns, strata, labels]
            ),
            When(
                self._reference.is_trained,
                build_summary_checksum(self.training.counts, [strata, "baseline"]),
            ),
        ]
