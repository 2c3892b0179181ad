"""The variance and effective sample size of any label metric, with no formula per metric.

This is the delta method with numeric derivatives. Each confusion count is increased and decreased
slightly, and the change in the metric is the influence of its rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.inference.clusters import INFLUENCE_PREFIX
from sqlmetrics.inference.intervals import MIN_SAMPLE_SIZE, WilsonInterval
from sqlmetrics.metrics.base import Metric, MetricRequest, Role, ScoreInput
from sqlmetrics.metrics.confusion.cost_variance import COST
from sqlmetrics.metrics.confusion.counts import CELL_SQUARED_WEIGHT, CELL_WEIGHT, ConfusionCounts
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.confusion.formulas import (
    build_binary_formula,
    get_count_terms,
    get_metric_terms,
    is_ratio,
    is_share_of_all_rows,
)
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES, BinaryCounts, ClassCounts, is_outcome
from sqlmetrics.stored_format import VARIANCE_PREFIX
from sqlmetrics.templating import (
    Cte,
    OptionExpression,
    SqlNode,
    Switch,
    Terms,
    When,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

RELATIVE_STEP = 0.001
# The metrics with an interval on which the rows of one confusion count have equal influence.
CELL_METRICS = tuple(name for name, m in LABEL_METRICS.items() if m.interval and name != COST)


def _build_effective_size(sum_counts: Callable[[Terms], SqlNode]) -> SqlNode:
    """Return Kish's effective sample size of the rows that a sum of counts includes."""
    weight = sum_counts(get_count_terms(Role.MODEL))
    squared_weight = sum_counts({name: f"squared_{name}" for name in OUTCOMES})
    return When(opt.WEIGHT.is_given, t"{weight} * {weight} / {squared_weight}", weight)


def _build_binary_size(formula: str) -> SqlNode:
    return _build_effective_size(lambda terms: substitute_terms(formula, terms))


GROUP_SIZE = _build_binary_size("tp + fp + fn + tn")
MINORITY_CLASS_SIZE = t"""LEAST(COALESCE({_build_binary_size("tp + fn")}, 0),
    COALESCE({_build_binary_size("fp + tn")}, 0))"""
# An aggregate over one row per class.
MULTICLASS_GROUP_SIZE = _build_binary_size("SUM(tp + fn)")


def build_sample_size(metric: Metric, request: MetricRequest) -> SqlNode:
    """Return the effective sample size of a metric of one class."""
    if not isinstance(metric.interval, WilsonInterval):
        size = GROUP_SIZE if metric.name == COST else MINORITY_CLASS_SIZE
        return t"CASE WHEN {size} >= {MIN_SAMPLE_SIZE} THEN {size} END"
    if not (denominator := metric.interval.denominator):
        return MINORITY_CLASS_SIZE
    size = _build_binary_size(denominator)
    if not request.is_paired:
        return size
    model, reference = (substitute_terms(denominator, get_count_terms(role)) for role in Role)
    return t"{size} * LEAST(1, {reference} / {model})"


def perturb_count(outcome: str, role: Role, sign: SqlNode) -> SqlNode:
    """Return the count, slightly changed if the row's cell has that outcome."""
    return t"""{role}{outcome} + CASE WHEN {is_outcome(outcome, role)}
        THEN {sign} * {RELATIVE_STEP} * cell_weight ELSE 0 END"""


def is_additive_over_classes(metric: Metric) -> bool:
    """Return whether its average is a sum of one term per class, which the delta method here needs."""
    return (
        is_ratio(metric) or is_share_of_all_rows(metric) or metric.score_input is ScoreInput.RANKS
    )


@dataclass(frozen=True)
class LabelVariance:
    confusion: ConfusionCounts
    binary: BinaryCounts
    classes: ClassCounts
    average: OptionExpression[str]
    # Applies a function to each metric that needs a variance.
    map_metrics: Callable[[Callable[[Metric], SqlNode]], SqlNode]

    def _include_if_paired(self, node: SqlNode) -> SqlNode:
        return node if self.confusion.request.is_paired else None

    @property
    def _label_hash(self) -> SqlNode:
        return When(self.confusion.request.is_clustered, "label_hash")

    def _select_cells(self, columns: SqlNode, rows: SqlNode, weight: SqlNode) -> SqlNode:
        return t"""SELECT *, ROW_NUMBER() OVER () AS cell FROM (
            SELECT {self.confusion.keys.columns}, {columns}, {self._label_hash},
            SUM(CAST({weight} AS DOUBLE)) AS cell_weight,
            SUM({CELL_SQUARED_WEIGHT}) AS cell_squared_weight FROM {rows} WHERE is_valid GROUP BY ALL)
            WHERE cell_weight > 0"""

    def _join_cells(
        self, cells: SqlNode, counts: SqlNode, flags: SqlNode, condition: str = "TRUE"
    ) -> SqlNode:
        return t"""SELECT counts.*, cell, cell_weight, cell_squared_weight, {self._label_hash}, {flags}
            FROM ({cells}) AS cells
            JOIN {counts} AS counts ON {self.confusion.keys.match_rows("cells", "counts")} AND {condition}"""

    def _join_binary_cells(self) -> SqlNode:
        reference = self.confusion.dataset.reference
        flags = [
            "is_positive",
            "flagged",
            self._include_if_paired(When(reference.is_per_row, "baseline_flagged")),
        ]
        constant_flag = self._include_if_paired(
            When(reference.is_per_group, "is_baseline_class AS baseline_flagged")
        )
        return self._join_cells(
            self._select_cells(flags, self.binary.flags, CELL_WEIGHT),
            self.binary.rows,
            [flags, constant_flag],
        )

    def _join_class_cells(self) -> SqlNode:
        """A cell affects only the classes that it has as a label."""
        confusion, keys = self.confusion, self.confusion.keys
        pairs: SqlNode = confusion.label_pairs
        if confusion.request.is_paired:
            with_majority = t"""(SELECT pairs.*, majority.label AS baseline_label FROM {pairs} AS pairs
                JOIN {self.classes.rows} AS majority ON {keys.match_rows("pairs", "majority")}
                AND majority.is_baseline_class)"""
            pairs = When(confusion.dataset.reference.is_per_group, with_majority, pairs)
        labels = ["actual_label", "predicted_label", self._include_if_paired("baseline_label")]
        cells = t"""SELECT *, UNNEST(LIST_DISTINCT([{labels}])) AS affected_label
            FROM ({self._select_cells(labels, pairs, "weight")})"""
        class_counts = [
            t"SUM(CAST({role}occurs AS INTEGER)) OVER (PARTITION BY {keys.columns}) AS {role}class_count"
            for role in confusion.request.variance_roles
        ]
        flags = [
            "label = actual_label AS is_positive",
            "label = predicted_label AS flagged",
            self._include_if_paired("label = baseline_label AS baseline_flagged"),
        ]
        return self._join_cells(
            cells,
            t"(SELECT *, {class_counts} FROM {self.classes.rows})",
            flags,
            "affected_label = label",
        )

    def _build_class_term(self, metric: Metric, role: Role) -> SqlNode:
        """Return what one row of counts contributes to the metric."""
        value = build_binary_formula(metric.formula, get_metric_terms(metric, role))
        if not (is_additive_over_classes(metric) and metric.is_multiclass):
            return value
        terms = {
            "binary": value,
            "micro": t"{role}tp / total",
            "macro": t"COALESCE({value}, 0) / {role}class_count",
            "weighted": t"COALESCE({value}, 0) * ({role}tp + {role}fn) / total",
        }
        if not is_ratio(metric):
            return When(op.equals(self.average, "binary"), value, terms["micro"])
        return Switch(self.average, terms, terms.__getitem__)

    def _build_influence(self, metric: Metric) -> SqlNode:
        value = self.confusion.request.subtract_reference(
            lambda role: self._build_class_term(metric, role)
        )
        return t"SUM(sign * {value}) / ({2 * RELATIVE_STEP} * MAX(cell_weight)) AS {INFLUENCE_PREFIX}{metric.name}"

    @staticmethod
    def _build_variance(metric: Metric) -> SqlNode:
        influence = INFLUENCE_PREFIX + metric.name
        mean = t"SUM(cell_weight * {influence}) / SUM(cell_weight)"
        return t"""ABS(SUM(cell_squared_weight * {influence} * {influence}) - 2 * {mean}
            * SUM(cell_squared_weight * {influence})
            + {mean} * {mean} * SUM(cell_squared_weight)) AS {VARIANCE_PREFIX}{metric.name}"""

    @cached_property
    def _influences(self) -> Cte:
        keys = self.confusion.keys
        counts = [
            t"{perturb_count(name, role, 'sign')} AS {role}{name}"
            for role in self.confusion.request.variance_roles
            for name in OUTCOMES
        ]
        cells = When(
            op.equals(self.average, "binary"), self._join_binary_cells(), self._join_class_cells()
        )
        perturbed = Cte(
            "perturbed_counts",
            "The counts with one confusion cell slightly decreased, and slightly increased.",
            t"SELECT * REPLACE ({counts}) FROM ({cells}) CROSS JOIN RANGE(-1, 2, 2) AS signs(sign)",
        )
        return Cte(
            "cell_influences",
            "Each metric's derivative by each cell's weight.",
            t"""SELECT {keys.columns}, cell, {self._label_hash}, MAX(cell_weight) AS cell_weight,
            MAX(cell_squared_weight) AS cell_squared_weight,
            {self.map_metrics(self._build_influence)} FROM {perturbed} GROUP BY ALL""",
        )

    @property
    def centered_influences(self) -> SqlNode:
        """A query with the keys, `label_hash`, and the influence of a row of weight 1 on each metric."""
        keys = self.confusion.keys.columns

        def subtract_mean(metric: Metric) -> SqlNode:
            influence = INFLUENCE_PREFIX + metric.name
            return t"""{influence} - SUM(cell_weight * {influence}) OVER group_cells
                / SUM(cell_weight) OVER group_cells AS {influence}"""

        return t"""SELECT {keys}, label_hash, {self.map_metrics(subtract_mean)} FROM {self._influences}
            WINDOW group_cells AS (PARTITION BY {keys})"""

    def add_variances(self, rows: SqlNode) -> Cte:
        """Return `rows`, which have the group keys, with each metric's variance."""
        keys, influences = self.confusion.keys, self._influences
        query = t"""SELECT counts.*, {self.map_metrics(lambda metric: VARIANCE_PREFIX + metric.name)}
            FROM {rows} AS counts
            LEFT JOIN (SELECT {keys.columns}, {self.map_metrics(self._build_variance)} FROM {influences}
            GROUP BY ALL) AS variances
            ON {keys.match_rows("counts", "variances")}"""
        return Cte(
            "counts_with_variances",
            "The variance of each label metric, by the delta method.",
            query,
        )
