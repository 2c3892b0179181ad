"""The contracts for a metric and for a family of metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cache, cached_property
from typing import Any, ClassVar

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.inference.clusters import ClusteredVariance, adjust_uncertainty
from sqlmetrics.inference.intervals import StudentInterval, Uncertainty, WilsonInterval
from sqlmetrics.metrics.partitions import LACKS_CLUSTERS
from sqlmetrics.options.base import Constraint
from sqlmetrics.preprocessing.clusters import CLUSTER_IDS, IS_CLUSTERED, IS_EXPLICIT
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.rows import RowScan
from sqlmetrics.templating import (
    FALSE,
    TRUE,
    Condition,
    Constant,
    Cte,
    ForEach,
    Names,
    OptionExpression,
    Shared,
    SqlNode,
    Switch,
    When,
    any_of,
)
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.nodes import Deferred

# Follows a result column's name, in that of the column with the bound of its error.
ERROR_SUFFIX = "_error"


class Direction(Enum):
    """Which values of a metric are better."""

    HIGHER = "higher"
    LOWER = "lower"
    NEITHER = "neither"


class ScoreInput(Enum):
    """The form of scores that a score metric's formula aggregates."""

    ROWS = auto()
    BINS = auto()
    RANKS = auto()


class Role(StrEnum):
    """Whose predictions a summary column is about. The value is the column's prefix."""

    MODEL = ""
    REFERENCE = stored_format.BASELINE_PREFIX


@dataclass(frozen=True)
class Metric:
    """A formula over its family's summary, in which division by zero gives NULL."""

    name: str
    formula: str
    direction: Direction
    description: str
    is_default: bool = False
    # Options that are terms of the formula. Giving one adds the metric to the defaults.
    options: opt.Options = ()
    is_multiclass: bool = True
    score_input: ScoreInput | None = None
    # None if it has no valid interval, and therefore no paired test.
    interval: WilsonInterval | StudentInterval | None = None

    @property
    def option_terms(self) -> dict[str, SqlNode]:
        return {option.name: option.parameter for option in self.options}


def index_metrics(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


def select_default_metrics(
    metrics: Iterable[Metric], has_scores: Condition = FALSE
) -> OptionExpression[Names]:
    metrics = list(metrics)
    defaults = [
        (has_scores if m.score_input else TRUE, m.name)
        for m in metrics
        if m.is_default and not m.score_input
    ]
    implied = [
        (has_scores if m.is_default else any_of(option.is_given for option in m.options), m.name)
        for m in metrics
        if m.options or (m.is_default and m.score_input)
    ]
    return op.select_names(defaults + implied)


def list_metric_constraints(
    metrics: Iterable[Metric], requested: OptionExpression[Names]
) -> list[Constraint]:
    """Require each metric with its options. An option that has a default may be omitted."""
    constraints = []
    for metric, option in [(owner, option) for owner in metrics for option in owner.options]:
        is_requested = op.contains_any(requested, [metric.name])
        message = f"{option} applies only to {metric.name}. Add that to {opt.METRICS}."
        constraints.append(Constraint(option.is_given & ~is_requested, message, option))
        if option.default is None:
            constraints.append(
                Constraint(
                    is_requested & ~option.is_given,
                    f"The metric {metric.name} requires {option}.",
                    option,
                )
            )
    return constraints


@dataclass(frozen=True)
class ResultColumn:
    name: str
    value: SqlNode
    is_present: Condition = TRUE


def build_count_column(name: str, value: SqlNode = None) -> ResultColumn:
    return ResultColumn(name, t"CAST(COALESCE({value or name}, 0) AS BIGINT)")


def build_weighted_count_column(
    name: str, value: SqlNode = None, is_present: Condition = TRUE
) -> ResultColumn:
    """Return a count that is fractional if there are sample weights."""
    weighted = t"COALESCE({value or name}, 0)"
    return ResultColumn(
        name, When(opt.WEIGHT.is_given, weighted, build_count_column(name, value).value), is_present
    )


@dataclass(frozen=True)
class Validation:
    """The checks of a query's data, in two steps, so that Python can run the second one itself."""

    # A query with one row, which includes `row_error` and may include `row_error_type`.
    statistics: SqlNode = "SELECT CAST(NULL AS VARCHAR) AS row_error"
    # From a relation with that row to a query with one `message`, which is NULL for valid data.
    build_error_query: Callable[[SqlNode], SqlNode] = lambda rows: (
        t"SELECT row_error AS message FROM {rows}"
    )


@dataclass(frozen=True, eq=False)
class MetricRequest:
    """What a query needs from a family."""

    dataset: Dataset = field(default_factory=Dataset)
    # Where this is NULL, the family's defaults apply.
    metrics: OptionExpression[Names] = opt.METRICS
    needs_variance: Condition = opt.CI.is_given
    # The variance is that of the difference between the model's value and the reference's.
    is_paired: bool = False
    # The summary includes the terms for merging it and for a later variance, though none is needed now.
    is_mergeable: bool = False
    # The summary is stored as history, whose feed statistics also describe the skipped rows.
    is_stored: bool = False
    # Without `positive`, a metric that has no use for a positive class accepts any number of classes.
    infers_average: bool = False
    # The rows are stored summaries.
    reads_history: bool = False
    # The query reads `cluster_sums` too, so they are materialized.
    rereads_cluster_sums: bool = False

    @classmethod
    def for_task(cls, dataset: Dataset | None = None) -> MetricRequest:
        """Return the request of a query that has `n_clusters` even without `ci`."""
        return cls(dataset or Dataset(), needs_variance=opt.CI.is_given | IS_EXPLICIT)

    @cached_property
    def is_clustered(self) -> Condition:
        is_stored = self.is_stored or self.reads_history
        return FALSE if is_stored else Shared(self.needs_variance & IS_CLUSTERED)

    @property
    def cluster_column(self) -> SqlNode:
        """The column `cluster_id` of a scan."""
        return When(self.is_clustered, t"{CLUSTER_IDS} AS cluster_id")

    @property
    def keeps_variance_terms(self) -> Condition:
        return TRUE if self.is_mergeable else self.needs_variance

    @property
    def keeps_squared_weights(self) -> Condition:
        return self.keeps_variance_terms & opt.WEIGHT.is_given

    @property
    def variance_roles(self) -> tuple[Role, ...]:
        return tuple(Role) if self.is_paired else (Role.MODEL,)

    def subtract_reference(self, build_value: Callable[[Role], SqlNode]) -> SqlNode:
        """Return the model's value, less the reference's if the request is paired."""
        value = build_value(Role.MODEL)
        return t"{value} - {build_value(Role.REFERENCE)}" if self.is_paired else value


class MetricFormulas(ABC):
    """Metrics as expressions over the rows of a summary."""

    available_metrics: Mapping[str, Metric]
    # Whether the counts are those of one class, so that a ratio of them is a proportion.
    is_single_class: Condition = TRUE

    def __init__(self, request: MetricRequest) -> None:
        self.request, self.dataset = request, request.dataset

    @property
    def default_metrics(self) -> OptionExpression[Names]:
        return select_default_metrics(self.available_metrics.values())

    @cached_property
    def requested_metrics(self) -> OptionExpression[Names]:
        return Shared(op.coalesce(self.request.metrics, self.default_metrics))

    def is_any_requested(self, names: Iterable[str]) -> Condition:
        return op.contains_any(self.requested_metrics, names)

    def map_metrics(self, build_node: Callable[[Metric], SqlNode]) -> SqlNode:
        """Return `build_node(metric)` for each requested metric, in the order of the request."""
        available = self.available_metrics
        return ForEach(
            self.requested_metrics,
            lambda name, _: Switch(name, available, lambda choice: build_node(available[choice])),
        )

    @property
    def constraints(self) -> list[Constraint]:
        return list_metric_constraints(self.available_metrics.values(), self.requested_metrics)

    @abstractmethod
    def finalize_metric(self, metric: Metric, role: Role) -> SqlNode:
        """Return the metric's value."""

    def has_interval(self, metric: Metric) -> Condition:
        return Constant(metric.interval is not None)

    def estimate_row_uncertainty(self, metric: Metric) -> Uncertainty:
        """Return the uncertainty for independent rows. A clustered request needs its variance."""
        return Uncertainty()

    def get_group_value(self, column: str) -> SqlNode:
        """Read a column of the summary that has one value per group."""
        return column

    def estimate_uncertainty(self, metric: Metric) -> Uncertainty:
        """Return the variance and effective sample size of a metric that declares an interval."""
        assert metric.interval
        independent, request = self.estimate_row_uncertainty(metric), self.request
        if request.reads_history:
            applies, other = LACKS_CLUSTERS, Uncertainty()
        else:
            applies = request.is_clustered
            other = adjust_uncertainty(
                independent, metric.name, metric.interval, self.get_group_value
            )
        pairs = zip(vars(other).values(), vars(independent).values(), strict=True)
        return Uncertainty(*(When(applies, *pair) for pair in pairs))

    def map_interval_metrics(self, build_node: Callable[[str], SqlNode]) -> SqlNode:
        """Return `build_node(name)` for each requested metric that declares an interval."""
        return self.map_metrics(lambda metric: build_node(metric.name) if metric.interval else None)

    @property
    def cluster_count_column(self) -> ResultColumn:
        count = t"COALESCE({self.get_group_value('n_clusters')}, 0)"
        value = "NULL" if self.request.reads_history else count
        return ResultColumn("n_clusters", t"CAST({value} AS BIGINT)", IS_EXPLICIT)


class MetricFamily(MetricFormulas):
    """A task's metrics, with the mergeable summary that they are computed from.

    The task's own query, `compare`, `segments` and history use only this interface. Totals need
    no method: a family passes its summary through `Grouping.add_totals`, and merges by the keys.
    """

    task: ClassVar[str]
    predicts_labels: ClassVar[bool]
    # The options of the task's own query, in the order of its macro's parameters.
    options: ClassVar[opt.Options]
    # The first is the default.
    baseline_strategies: ClassVar[tuple[str, ...]]
    # Options that define a model's predictions. `compare`, `segments` and the report take them too.
    prediction_options: ClassVar[opt.Options]
    # Options that define a metric. `compare` takes them too.
    metric_options: ClassVar[opt.Options]

    @abstractmethod
    def select_groups(self, columns: SqlNode) -> SqlNode:
        """Return a query with one row per group, whose `columns` may use this class's expressions."""

    @property
    @abstractmethod
    def leading_columns(self) -> Sequence[ResultColumn]:
        """The result's columns before the metrics. They start with `n`, `n_skipped` and `n_clusters`."""

    @property
    def trailing_columns(self) -> Sequence[ResultColumn]:
        return ()

    @property
    def summarizes_predictions(self) -> Condition:
        """False if the summary has only what metrics of scores need."""
        return TRUE

    @property
    @abstractmethod
    def row_scan(self) -> RowScan:
        """The rows that the summary aggregates, with the columns `actual` and `predicted`."""

    @property
    @abstractmethod
    def influences(self) -> SqlNode:
        """The query for `ClusteredVariance.influences`."""

    @cached_property
    def _clustered_variance(self) -> ClusteredVariance:
        return ClusteredVariance(
            self.dataset.grouping.keys,
            self.influences,
            self.map_interval_metrics,
            self.request.rereads_cluster_sums,
        )

    @property
    def cluster_sums(self) -> Cte:
        """The group keys, `clustering`, `cluster_id`, `represented_rows` and each metric's influence."""
        return self._clustered_variance.sums

    def add_clustered_variances(self, summary: SqlNode) -> SqlNode:
        clustered = Deferred(cache(lambda: self._clustered_variance.add_variances(summary)))
        return When(self.request.is_clustered, clustered, summary)

    @property
    @abstractmethod
    def validation(self) -> Validation: ...

    @property
    @abstractmethod
    def checksums(self) -> SqlNode:
        """Scalar subqueries that change if any row that was read changes."""

    @classmethod
    @abstractmethod
    def has_row_loss(cls, metric: Metric) -> bool:
        """Return whether the metric is a function of the sums of a loss and a denominator per row."""

    @abstractmethod
    def select_row_losses(self, metric: Metric, roles: Sequence[Role], columns: SqlNode) -> SqlNode:
        """Return a query with `columns` of each valid row of `row_scan`.

        It adds the unweighted `row_loss` and `row_denominator`, with the prefix of each of `roles`.
        """

    @abstractmethod
    def has_loss_totals(self, metric: Metric) -> bool:
        """Return whether `build_loss_totals` supports this metric, which has a row loss."""

    @abstractmethod
    def build_loss_totals(self, metric: Metric, keys: SqlNode) -> SqlNode:
        """Return a query with `keys`, `n`, `weight`, `squared_weight`, `loss` and `squared_loss`.

        The weight is that of the rows that the metric is over. The request must be mergeable.
        """

    @abstractmethod
    def finalize_loss(self, metric: Metric, loss: SqlNode, denominator: SqlNode) -> SqlNode:
        """Return the metric's value for rows with these sums."""

    @classmethod
    @abstractmethod
    def get_storage_type(cls) -> type[FamilyStorage]: ...


class FamilyStorage(ABC):
    """A family's summary as it is stored per group and day, which is one *partition*."""

    # The metrics that have stored columns of their own.
    separately_stored_metrics: ClassVar[Sequence[str]]
    # By stored column, SQL for the magnitude that its rounding error is relative to, if not its own.
    rounding_scales: ClassVar[Mapping[str, str]] = frozendict()

    @staticmethod
    @abstractmethod
    def build_stored_rows(family: Any) -> SqlNode:
        """Return a query for the rows to store, from the family for a mergeable request."""

    @staticmethod
    @abstractmethod
    def get_minimum_metrics(family: Any) -> OptionExpression[Names]:
        """Return the metrics whose terms are stored whatever the evaluation requests.

        The last one must need no sketch.
        """

    @abstractmethod
    def __init__(self, request: MetricRequest) -> None:
        """The request's rows are stored partitions."""

    @property
    @abstractmethod
    def family(self) -> MetricFamily:
        """The family, with its summary merged from the partitions."""

    @property
    @abstractmethod
    def unmergeable_columns(self) -> OptionExpression[Names]:
        """The result's columns that are NULL or estimated where a row spans several partitions."""

    @property
    @abstractmethod
    def sketched_columns(self) -> OptionExpression[Names]:
        """Those of `unmergeable_columns` that are computed from sketches."""
