"""The classification family, which combines the metrics of labels and of scores."""

from collections.abc import Callable, Sequence
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.inference.intervals import (
    MIN_SAMPLE_SIZE,
    NULL_DOUBLE,
    StudentInterval,
    Uncertainty,
    WilsonInterval,
)
from sqlmetrics.metrics.base import (
    Direction,
    FamilyStorage,
    Metric,
    MetricFamily,
    MetricRequest,
    ResultColumn,
    Role,
    ScoreInput,
    Validation,
    build_count_column,
    build_weighted_count_column,
    select_default_metrics,
)
from sqlmetrics.metrics.classification.influences import select_influences
from sqlmetrics.metrics.confusion import variance
from sqlmetrics.metrics.confusion.cost_variance import COST, CostVariance
from sqlmetrics.metrics.confusion.counts import (
    CELL_SQUARED_WEIGHT,
    CELL_WEIGHT,
    COST_OPTIONS,
    ConfusionCounts,
    ScoreBins,
)
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.confusion.formulas import (
    finalize_average,
    finalize_single_class,
    is_proportion,
    is_share_of_all_rows,
)
from sqlmetrics.metrics.confusion.label_validation import CLASSES_QUERY_NAME
from sqlmetrics.metrics.confusion.losses import ERRORS, count_outcomes, select_label_losses
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES, BinaryCounts, ClassCounts, is_outcome
from sqlmetrics.metrics.scores.aggregates import ScoreAggregates, needs_score_input
from sqlmetrics.metrics.scores.definitions import SCORE_METRICS
from sqlmetrics.metrics.scores.points import ScorePoints
from sqlmetrics.metrics.scores.reading import build_equal_width_bin
from sqlmetrics.options.base import Constraint
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES
from sqlmetrics.preprocessing.rows import RowScan
from sqlmetrics.templating import (
    FALSE,
    TRUE,
    Condition,
    Constant,
    Cte,
    Names,
    OptionExpression,
    SqlNode,
    Switch,
    When,
    any_of,
    substitute_terms,
)
from sqlmetrics.templating import operators as op
lazy from sqlmetrics.metrics.classification.storage import ClassificationStorage


class Classification(MetricFamily):
    task = "classification"
    available_metrics = LABEL_METRICS | SCORE_METRICS
    predicts_labels = True
    baseline_strategies = ("majority", "positive")
    prediction_options = opt.LABEL_PREDICTION_OPTIONS
    metric_options = (opt.AVERAGE, opt.BETA, *COST_OPTIONS)
    options = (
        *opt.CONFUSION_OPTIONS, opt.AVERAGE, *opt.BASELINE_OPTIONS, opt.METRICS, opt.BETA, opt.ZERO_DIVISION,
        opt.declare_baseline(*baseline_strategies), *COST_OPTIONS, opt.CI, opt.CLUSTER, opt.BINS,
    )  # fmt: skip

    def __init__(self, request: MetricRequest) -> None:
        super().__init__(request)
        self._flags_all = op.equals(self.dataset.reference.strategy, "positive")
        self._average: OptionExpression[str] = opt.AVERAGE
        if request.infers_average:
            has_positive_class = (
                opt.POSITIVE.is_given | self.dataset.has_score_column | self._flags_all
            )
            is_per_class = self.is_any_requested(
                name for name, m in self.available_metrics.items() if not is_share_of_all_rows(m)
            )
            self._average = op.select(is_per_class | has_positive_class, opt.AVERAGE, "micro")
        self.is_single_class = op.equals(self._average, "binary")
        self._is_micro = op.equals(self._average, "micro")
        self._binary_counts, self._class_counts = (
            BinaryCounts(self.confusion),
            ClassCounts(self.confusion),
        )
        self.scores = ScoreAggregates(self, ScorePoints(self.confusion))

    @property
    def has_scores(self) -> Condition:
        return self.dataset.has_score_column | HAS_CLASS_SCORES

    @property
    def default_metrics(self) -> OptionExpression[Names]:
        return select_default_metrics(self.available_metrics.values(), self.has_scores)

    @property
    def summarizes_predictions(self) -> Condition:
        return (
            ~self.dataset.predicts_from_score
            | opt.THRESHOLD.is_given
            | self.is_any_requested(LABEL_METRICS)
        )

    @cached_property
    def confusion(self) -> ConfusionCounts:
        return ConfusionCounts(
            self.request,
            applies_threshold=self.summarizes_predictions,
            needs_probabilities=needs_score_input(self, ScoreInput.ROWS, ScoreInput.BINS)
            | opt.BINS.is_given,
            bins=ScoreBins(opt.BINS.is_given, build_equal_width_bin(opt.BINS.parameter)),
        )

    @cached_property
    def score_metrics(self) -> Cte:
        return self.scores.merge_parts(self.scores.build_all_parts())

    def _join_score_metrics(self, counts: SqlNode) -> SqlNode:
        return self.scores.join_metrics(counts, self.score_metrics)

    @cached_property
    def _label_variance(self) -> variance.LabelVariance:
        def map_metrics(build_node: Callable[[Metric], SqlNode]) -> SqlNode:
            return self.map_metrics(
                lambda metric: build_node(metric) if metric.name in variance.CELL_METRICS else None
            )

        return variance.LabelVariance(
            self.confusion, self._binary_counts, self._class_counts, self._average, map_metrics
        )

    @cached_property
    def _cost_variance(self) -> CostVariance:
        return CostVariance(self.confusion, self._binary_counts)

    @property
    def influences(self) -> SqlNode:
        return select_influences(
            self, self._label_variance, self._cost_variance, self.scores.influences
        )

    def _add_variances(self, rows: SqlNode) -> SqlNode:
        request, names = self.request, variance.CELL_METRICS
        # A proportion's interval needs only its sample size.
        has_other_metrics = self.is_any_requested(
            name for name in names if not is_proportion(LABEL_METRICS[name])
        )
        needs_variance = (
            Constant(request.is_paired)
            | request.is_clustered
            | ~self.is_single_class & ~self._is_micro
            | has_other_metrics
        )
        rows = When(
            request.needs_variance & self.is_any_requested(names) & needs_variance,
            self._label_variance.add_variances(rows),
            rows,
        )
        rows = When(
            request.needs_variance
            & self.is_any_requested([COST])
            & self.has_interval(LABEL_METRICS[COST]),
            self._cost_variance.add_variance(rows),
            rows,
        )
        return self.add_clustered_variances(rows)

    def select_groups(self, columns: SqlNode) -> SqlNode:
        counts = When(self.is_single_class, self._binary_counts.rows, self._class_counts.rows)
        with_scores = Cte(
            "counts_with_scores",
            "The counts, and the metrics of scores.",
            self._join_score_metrics(counts),
        )
        query = t"SELECT {columns} FROM {self._add_variances(When(self.scores.is_needed, with_scores, counts))}"
        return When(self.is_single_class, query, query + t" GROUP BY ALL")

    def get_group_value(self, column: str) -> SqlNode:
        """Read a column that has the same value for each of a group's classes."""
        return When(self.is_single_class, column, t"MAX({column})")

    @property
    def leading_columns(self) -> Sequence[ResultColumn]:
        has_counts = self.is_single_class & self.summarizes_predictions
        return [
            *(build_count_column(name, self.get_group_value(name)) for name in ("n", "n_skipped")),
            self.cluster_count_column,
            *(build_weighted_count_column(outcome, is_present=has_counts) for outcome in OUTCOMES),
        ]

    @property
    def trailing_columns(self) -> Sequence[ResultColumn]:
        return [
            ResultColumn(
                "roc_auc_error",
                self.get_group_value(stored_format.ROC_AUC_ERROR),
                opt.BINS.is_given,
            )
        ]

    def finalize_metric(self, metric: Metric, role: Role) -> SqlNode:
        if metric.score_input:
            return self.get_group_value(role + metric.name)
        if not metric.is_multiclass:
            return finalize_single_class(metric, role)
        return Switch(
            self._average,
            opt.AVERAGE.choices,
            lambda average: (
                finalize_single_class(metric, role)
                if average == "binary"
                else finalize_average(metric, role, average)
            ),
        )

    def has_interval(self, metric: Metric) -> Condition:
        if metric.interval is None:
            return FALSE
        if metric.name == COST:  # The squares of a column's costs are not stored.
            return ~(Constant(self.request.reads_history) & any_of(map(op.is_text, COST_OPTIONS)))
        return TRUE if variance.is_additive_over_classes(metric) else self.is_single_class

    def _is_proportion(self, metric: Metric) -> Condition:
        """Return whether the metric, as it is averaged, is a proportion of rows."""
        if is_share_of_all_rows(metric):
            return TRUE
        return self._is_micro | self.is_single_class if is_proportion(metric) else self._is_micro

    def estimate_row_uncertainty(self, metric: Metric) -> Uncertainty:
        estimate, group_size = (
            self.get_group_value(stored_format.VARIANCE_PREFIX + metric.name),
            variance.MULTICLASS_GROUP_SIZE,
        )
        is_per_class = op.equals(self._average, "macro") & ~self._is_proportion(metric)
        multiclass_size = When(is_per_class, t"{group_size} / COUNT_IF(occurs)", group_size)
        if metric.score_input:
            rows = (
                variance.MINORITY_CLASS_SIZE
                if metric.score_input is ScoreInput.RANKS
                else variance.GROUP_SIZE
            )
            size = When(
                self.is_single_class,
                t"CASE WHEN {rows} >= {MIN_SAMPLE_SIZE} THEN {rows} END",
                multiclass_size,
            )
            estimate = t"CASE WHEN {size} > 0 THEN {estimate} END"
        else:
            size = When(
                self.is_single_class,
                variance.build_sample_size(metric, self.request),
                multiclass_size,
            )
            estimate = (
                estimate
                if self.request.is_paired
                else When(
                    self._is_proportion(metric) & ~self.request.is_clustered, NULL_DOUBLE, estimate
                )
            )
            if isinstance(metric.interval, StudentInterval):
                # At a value of 0 the variance is 0, however few rows there are.
                value = "1" if self.request.is_paired else self.finalize_metric(metric, Role.MODEL)
                estimate = t"CASE WHEN {value} > 0 AND {size} > 0 THEN {estimate} END"
        return Uncertainty(
            *(When(self.has_interval(metric), value, NULL_DOUBLE) for value in (estimate, size))
        )

    @property
    def constraints(self) -> list[Constraint]:
        dataset, is_averaged, is_binned = self.dataset, ~self.is_single_class, opt.BINS.is_given
        binary_metrics = [
            name for name, metric in self.available_metrics.items() if not metric.is_multiclass
        ]
        has_auc = self.is_any_requested(["roc_auc"])
        return [
            *super().constraints,
            Constraint(
                is_averaged & self.is_any_requested(binary_metrics),
                op.format_text(
                    f"These metrics are binary only: {', '.join(binary_metrics)}. "
                    f"Omit {opt.AVERAGE}, or see each class with {{}}.",
                    CLASSES_QUERY_NAME,
                ),
            ),
            Constraint(
                is_averaged & (self._flags_all | opt.POSITIVE.is_given & ~dataset.has_score_column),
                op.format_text(
                    f"With {opt.AVERAGE} '{{}}' there is no positive class. Omit one or the other.",
                    self._average,
                ),
            ),
            Constraint(
                self.scores.is_needed & ~self.has_scores,
                f"A metric of scores requires {opt.SCORE}.",
            ),
            Constraint(
                HAS_CLASS_SCORES & (self.is_single_class | self._is_micro & has_auc),
                f"With a {opt.SCORE} for each class, set {opt.AVERAGE} to macro or weighted.",
            ),
            Constraint(
                dataset.reference.has_prediction_column
                & Constant(not self.request.is_paired)
                & ~self.is_any_requested(LABEL_METRICS),
                f"{opt.BASELINE_COLUMN} holds labels, and the baseline for metrics of scores is the class prior. "
                f"To compare two columns of scores, name both in {opt.SCORE}.",
            ),
            Constraint(
                is_binned & (opt.CI.is_given | opt.CLUSTER.is_given),
                f"{opt.CI} or {opt.CLUSTER} requires the exact roc_auc, so omit {opt.BINS}.",
            ),
            Constraint(
                is_binned
                & (
                    HAS_CLASS_SCORES | ~has_auc | self.is_any_requested(["average_precision", "ks"])
                ),
                f"{opt.BINS} applies only to the roc_auc of one class's {opt.SCORE}. "
                "Request other ranking metrics without it.",
            ),
        ]

    @property
    def validation(self) -> Validation:
        return self.confusion.build_validation(self.is_single_class | self.dataset.has_score_column)

    @property
    def row_scan(self) -> RowScan:
        return self.confusion.scan

    @property
    def checksums(self) -> SqlNode:
        return self.confusion.checksums

    @classmethod
    def has_row_loss(cls, metric: Metric) -> bool:
        is_error_rate = is_proportion(metric) and metric.direction is not Direction.NEITHER
        return is_error_rate or metric.name == COST

    def select_row_losses(self, metric: Metric, roles: Sequence[Role], columns: SqlNode) -> SqlNode:
        return select_label_losses(self.confusion, self.is_single_class, metric, roles, columns)

    def has_loss_totals(self, metric: Metric) -> bool:
        return is_proportion(metric)

    def build_loss_totals(self, metric: Metric, keys: SqlNode) -> SqlNode:
        multiclass_tests = {
            "tp": "actual_label = predicted_label",
            "fn": "actual_label <> predicted_label",
        }

        def has_outcome(name: str) -> SqlNode:
            return When(self.is_single_class, is_outcome(name), multiclass_tests.get(name, "FALSE"))

        def sum_outcomes(weight: SqlNode, included: Sequence[str] = tuple(OUTCOMES)) -> SqlNode:
            return t"SUM({weight} * {count_outcomes(metric, has_outcome, included)})"

        loss = sum_outcomes(CELL_WEIGHT, ERRORS)
        return t"""SELECT {keys}, SUM(n) AS n, {sum_outcomes(CELL_WEIGHT)} AS weight,
            {sum_outcomes(CELL_SQUARED_WEIGHT)} AS squared_weight, {loss} AS loss, {loss} AS squared_loss
            FROM {When(self.is_single_class, self._binary_counts.flags, self.confusion.validated)}
            WHERE is_valid GROUP BY ALL"""

    def finalize_loss(self, metric: Metric, loss: SqlNode, denominator: SqlNode) -> SqlNode:
        if metric.name == COST:
            return t"CASE WHEN {denominator} > 0 THEN {loss} END"
        mean_loss = t"{loss} / {denominator}"
        assert isinstance(metric.interval, WilsonInterval)
        proportion = t"1 - {mean_loss}" if metric.direction is Direction.HIGHER else mean_loss
        return substitute_terms(metric.interval.from_proportion, {"proportion": proportion})

    @classmethod
    def get_storage_type(cls) -> type[FamilyStorage]:
        return ClassificationStorage
