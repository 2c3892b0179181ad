"""The classification summary in stored history.

A partition has a row per pair of labels, and one for its skipped rows. Its score metrics are
repeated on each of those rows, and its sketches are on the first.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics import stored_format, stored_sketches
from sqlmetrics.inference.intervals import BOUNDS, Uncertainty
from sqlmetrics.metrics.base import (
    ERROR_SUFFIX,
    FamilyStorage,
    Metric,
    MetricRequest,
    ResultColumn,
    Role,
    ScoreInput,
)
from sqlmetrics.metrics.classification.family import Classification
from sqlmetrics.metrics.confusion.counts import CELL_WEIGHT, ROW_COUNTS, ConfusionCounts
from sqlmetrics.metrics.confusion.outcomes import BinaryCounts
from sqlmetrics.metrics.feed import attach_feed_sketch
from sqlmetrics.metrics.partitions import get_single_partition_value, is_stored, merge_if_complete
from sqlmetrics.metrics.scores.aggregates import ScoreColumn, needs_score_input
from sqlmetrics.metrics.scores.definitions import SCORE_METRICS
from sqlmetrics.metrics.scores.sketch_bins import (
    build_calibration_bins,
    build_prior_bins,
    build_score_bins,
)
from sqlmetrics.metrics.scores.sketch_ranges import ScoreRanges
from sqlmetrics.metrics.sketches import (
    POOLS_PARTITIONS,
    SketchedColumn,
    add_estimates,
    attach_sketch,
)
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES, IS_WEIGHTED
from sqlmetrics.preprocessing.labels import Label
from sqlmetrics.stored_sketches import BASELINE_SCORE_SKETCH, CALIBRATION_SKETCH, SCORE_SKETCH
from sqlmetrics.templating import (
    TRUE,
    ColumnType,
    Condition,
    Conjunction,
    Cte,
    Granularity,
    Names,
    OptionExpression,
    SqlNode,
    When,
)
from sqlmetrics.templating import operators as op

# A prior that was fitted on training rows is stored like a model's scores. Any other is recomputed.
_HAS_STORED_PRIOR = opt.BASELINE_FROM.is_given


def _list_stored_labels(confusion: ConfusionCounts) -> list[tuple[Condition, str]]:
    return list(
        zip((TRUE, TRUE, confusion.dataset.reference.is_per_row), stored_format.LABELS, strict=True)
    )


def _merge_optional_sums(confusion: ConfusionCounts) -> SqlNode:
    return [
        When(exists, t"SUM({name}) AS {stored_format.CELL_SUMS[name]}")
        for exists, name, _ in confusion.optional_sums
    ]


def _sum_feed_statistics(family: Classification) -> SqlNode:
    """Return aggregates over `BinaryCounts.flags`."""
    is_predicted = Conjunction(
        [
            When(~family.dataset.predicts_from_score, "predicted_label IS NOT NULL"),
            When(family.has_scores, "has_score"),
        ]
    )
    is_weighed = Conjunction([is_predicted, When(IS_WEIGHTED, "has_weight")])
    weights = [
        t"CAST(SUM(CASE WHEN {condition} THEN {CELL_WEIGHT} ELSE 0 END) AS DOUBLE) AS {column}"
        for column, condition in (
            (stored_sketches.FLAGGED_WEIGHT, t"{is_weighed} AND flagged"),
            (stored_sketches.PREDICTED_WEIGHT, is_weighed),
        )
    ]
    return [
        t"CAST(SUM(CASE WHEN {is_predicted} THEN n ELSE 0 END) AS BIGINT) AS {stored_sketches.PREDICTED_COUNT}",
        When(family.summarizes_predictions, weights),
    ]


def _attach_sketches(family: Classification, cells: SqlNode) -> SqlNode:
    confusion, keys = family.confusion, family.confusion.keys
    labels = [When(*label) for label in _list_stored_labels(confusion)]
    rows: SqlNode = t"""SELECT *, ROW_NUMBER() OVER (PARTITION BY {keys.columns} ORDER BY {labels}) AS cell_index
        FROM ({cells})"""
    # `class_score` is NULL or NaN if any class's score is.
    highest_score = "CASE WHEN ISFINITE(class_score) THEN LIST_MAX(class_scores) END"
    score = When(HAS_CLASS_SCORES, highest_score, "score")
    rows = attach_feed_sketch(rows, confusion.scan.rows, score, keys, "cell_index")
    points, needs_ranks = family.scores.points, needs_score_input(family, ScoreInput.RANKS)
    needs_calibration = needs_score_input(family, ScoreInput.BINS)
    # Unlike AUC, these depend on the order within a rare class.
    resolves_each_class = family.is_any_requested(["average_precision", "ks"])
    for is_needed, sketch, bins in (
        (needs_ranks, SCORE_SKETCH, build_score_bins(points, resolves_each_class)),
        (needs_calibration, CALIBRATION_SKETCH, build_calibration_bins(family.scores)),
        (
            (needs_ranks | needs_calibration) & _HAS_STORED_PRIOR,
            BASELINE_SCORE_SKETCH,
            build_prior_bins(points),
        ),
    ):
        rows = When(is_needed, attach_sketch(rows, sketch, bins, keys, "cell_index"), rows)
    return t"SELECT * EXCLUDE (cell_index) FROM ({rows})"


class StoredConfusionCounts(ConfusionCounts):
    """The counts merged from partitions, whose rows were validated before they were stored."""

    @cached_property
    def labels(self) -> tuple[Label, Label, Label]:
        actual, predicted, reference = (
            Label(name, ColumnType(opt.SOURCE.name, name)) for name in stored_format.LABELS
        )
        return actual, predicted, reference

    @cached_property
    def counts(self) -> Cte:
        query = t"""SELECT {self.dataset.grouping.row_keys.columns},
            {[When(*label) for label in _list_stored_labels(self)]},
            0 AS status, SUM({stored_format.ROW_COUNT} + {stored_format.SKIPPED_COUNT}) AS n,
            SUM({stored_format.WEIGHT}) AS weight, {_merge_optional_sums(self)} FROM {self.dataset.rows} GROUP BY ALL"""
        return Cte(
            "confusion_counts", "Stored row counts, merged per group and pair of labels.", query
        )

    @property
    def row_error_columns(self) -> SqlNode:
        return "CAST(NULL AS VARCHAR) AS row_error"


class _StoredClassification(Classification):
    @cached_property
    def confusion(self) -> ConfusionCounts:
        return StoredConfusionCounts(self.request)

    @cached_property
    def _partitions(self) -> SqlNode:
        return self.dataset.grouping.add_totals(self.dataset.rows, "partitions", Granularity.ROWS)

    @cached_property
    def score_metrics(self) -> Cte:
        scores, partitions = self.scores, self._partitions

        def merge_column(column: ScoreColumn, role: Role) -> SqlNode:
            name = role + column.name
            if role is Role.REFERENCE and column.name not in SCORE_METRICS:
                return "NULL"
            if column.score_input is ScoreInput.ROWS:
                return merge_if_complete(name, t"SUM(weight * {name}) / SUM(weight)")
            return get_single_partition_value(name, stored_format.PARTITION_ROW_COUNT)

        def select_stored(role: Role) -> SqlNode:
            values = [
                When(c.is_needed, t"{merge_column(c, role)} AS {c.name}") for c in scores.columns
            ]
            keys = self.confusion.keys.columns
            return t"SELECT {keys}, {role is Role.REFERENCE} AS is_baseline, {values} FROM {partitions} GROUP BY ALL"

        prior = scores.select_points(scores.points.prior_points, Role.REFERENCE)
        recomputed = When(
            self.dataset.reference.exists, scores.build_parts(scores.rank_points(prior), prior)
        )
        return scores.merge_parts(
            [
                select_stored(Role.MODEL),
                When(_HAS_STORED_PRIOR, select_stored(Role.REFERENCE), recomputed),
            ]
        )

    @cached_property
    def _model_estimates(self) -> list[SketchedColumn]:
        ranges = ScoreRanges(self.scores, self._partitions)
        auc_error = When(opt.BINS.is_given, stored_format.ROC_AUC_ERROR, "0")
        return [
            SketchedColumn(name, self.is_any_requested([name]), sketch, value_range, stored_error)
            for name, sketch, value_range, stored_error in (
                ("roc_auc", SCORE_SKETCH, ranges.roc_auc, auc_error),
                ("average_precision", SCORE_SKETCH, ranges.average_precision, "0"),
                ("ks", SCORE_SKETCH, ranges.ks, "0"),
                ("ece", CALIBRATION_SKETCH, ranges.ece, "0"),
            )
        ]

    @cached_property
    def sketched_columns(self) -> list[SketchedColumn]:
        values = ScoreRanges(self.scores, self._partitions).prior_metrics
        return self._model_estimates + [
            SketchedColumn(
                name,
                column.is_needed & _HAS_STORED_PRIOR,
                BASELINE_SCORE_SKETCH,
                t"SELECT {self.confusion.keys.columns}, {name} AS minimum, {name} AS maximum FROM {values}",
            )
            for column in self._model_estimates
            for name in [Role.REFERENCE + column.name]
        ]

    def _join_score_metrics(self, counts: SqlNode) -> SqlNode:
        estimates = add_estimates(
            self.score_metrics, self.sketched_columns, self._partitions, self.confusion.keys
        )
        errors = [
            When(column.is_needed & POOLS_PARTITIONS.is_given, column.error_column)
            for column in self._model_estimates
        ]
        return self.scores.join_metrics(counts, estimates, errors)

    def estimate_row_uncertainty(self, metric: Metric) -> Uncertainty:
        """A score metric has no interval without a stored variance, although it has a value."""
        uncertainty = super().estimate_row_uncertainty(metric)
        if not metric.score_input:
            return uncertainty
        size = t"CASE WHEN {uncertainty.variance} IS NOT NULL THEN {uncertainty.sample_size} END"
        return replace(uncertainty, sample_size=size)

    @property
    def trailing_columns(self) -> Sequence[ResultColumn]:
        is_pooled = POOLS_PARTITIONS.is_given
        return [
            *(replace(c, is_present=c.is_present & ~is_pooled) for c in super().trailing_columns),
            *(
                ResultColumn(
                    c.name + ERROR_SUFFIX,
                    self.get_group_value(c.error_column),
                    c.is_needed & is_pooled,
                )
                for c in self._model_estimates
            ),
        ]


class ClassificationStorage(FamilyStorage):
    separately_stored_metrics = tuple(SCORE_METRICS)

    @staticmethod
    def build_stored_rows(family: Classification) -> SqlNode:
        confusion, keys = family.confusion, family.confusion.keys.columns
        labels = [
            When(exists, t"CASE WHEN is_valid THEN {name} END AS {name}")
            for exists, name in _list_stored_labels(confusion)
        ]
        cells = t"""SELECT {keys}, {labels}, CAST({ROW_COUNTS["n"]} AS BIGINT) AS {stored_format.ROW_COUNT},
            CAST({ROW_COUNTS["n_skipped"]} AS BIGINT) AS {stored_format.SKIPPED_COUNT},
            CAST(SUM(CASE WHEN is_valid THEN {CELL_WEIGHT} END) AS DOUBLE) AS {stored_format.WEIGHT},
            {_merge_optional_sums(confusion)}, {_sum_feed_statistics(family)}
            FROM {BinaryCounts(confusion).flags} GROUP BY ALL"""
        with_size = t"""(SELECT *, CAST(SUM({stored_format.ROW_COUNT}) OVER (PARTITION BY {keys}) AS BIGINT)
            AS {stored_format.PARTITION_ROW_COUNT} FROM ({cells}))"""
        rows = When(
            family.scores.is_needed,
            family.scores.join_metrics(with_size, family.score_metrics),
            cells,
        )
        return When(family.has_scores, _attach_sketches(family, rows), rows)

    @staticmethod
    def get_minimum_metrics(family: Classification) -> OptionExpression[Names]:
        return op.select_names([(family.summarizes_predictions, "accuracy")])

    def __init__(self, request: MetricRequest) -> None:
        self._family = _StoredClassification(request)

    @property
    def family(self) -> Classification:
        return self._family

    @property
    def unmergeable_columns(self) -> OptionExpression[Names]:
        names: list[tuple[Condition, str]] = []
        for is_needed, name, score_input, _ in self._family.scores.columns:
            if score_input is None:
                names += [
                    (is_needed, f"{name.removeprefix(stored_format.VARIANCE_PREFIX)}_{bound}")
                    for bound in BOUNDS
                ]
                continue
            is_unmergeable = (
                is_needed & ~is_stored(name) if score_input is ScoreInput.ROWS else is_needed
            )
            names.append((is_unmergeable, name))
            if name in SCORE_METRICS:
                names.append((is_unmergeable & _HAS_STORED_PRIOR, Role.REFERENCE + name))
        return op.select_names(names)

    @property
    def sketched_columns(self) -> OptionExpression[Names]:
        return op.select_names((c.is_needed, c.name) for c in self._family.sketched_columns)
