"""The query results of a report, and the metrics that it shows and judges."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import select_values
from sqlmetrics.charts.base import Series
from sqlmetrics.execution import QueryRequest, QueryResult
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.inference.distributions import DEFAULT_CONFIDENCE_LEVEL
from sqlmetrics.metrics.base import ERROR_SUFFIX, Direction
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.output.result_view import Record, ResultView, is_better_than_baseline
from sqlmetrics.preprocessing.clusters import is_routine_note
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.presentation import build_result_view
from sqlmetrics.queries.history import index_history_queries
from sqlmetrics.reports.baselines import has_explicit_baseline

# Unparsed arguments that replace the user's in one query.
type Overrides = Mapping[opt.Option[Any], Any]

CLASS_METRICS = ("precision", "recall", "f1")
_DEFAULT_MODEL_COLUMNS = ("model", "model_name", "model_id", "model_version")
# Enough for a confusion matrix of 500 classes, the largest result that a report reads.
MAX_RESULT_ROWS = 250_000


def select_metrics(metrics: Collection[str]) -> Overrides:
    """Return the overrides that request `metrics`, and remove the options of any other metric."""
    unused = {o: None for name, m in METRICS.items() if name not in metrics for o in m.options}
    return {**unused, opt.METRICS: list(metrics)}


@dataclass
class ReportData:
    """The results that a page is rendered from, by the name under which it lists their SQL."""

    # The task's query with the user's options.
    request: QueryRequest
    # The column that names each row's model, in a long table.
    model_column: str | None
    confidence_level: float
    views: dict[str, ResultView] = field(default_factory=dict)
    results: dict[str, QueryResult] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    grain: str = "day"
    # The first moment of "after", if the rows span several periods.
    split: str | None = None
    # False if a model's AUC is NULL.
    has_auc: bool = True
    # False also if it is merged from history, and therefore has no interval.
    has_auc_test: bool = True

    @classmethod
    def from_request(cls, request: QueryRequest, model_column: str | None) -> ReportData:
        """Return an instance without results. `model_column` defaults to a group named like model."""
        options = request.options
        groups = {name.lower(): name for name in (options[opt.BY] or ())}
        candidates = () if options[Dataset().has_several_models] else _DEFAULT_MODEL_COLUMNS
        default = next((groups[name] for name in candidates if name in groups), None)
        return cls(request, model_column or default, options[opt.CI] or DEFAULT_CONFIDENCE_LEVEL)

    def add_result(self, name: str, result: QueryResult) -> ResultView:
        self.results[name], self.views[name] = result, build_result_view(result, MAX_RESULT_ROWS)
        self.notes += [note for note in result.notes if note not in self.notes]
        return self.views[name]

    def get_rows(self, name: str) -> list[Record]:
        return list(self.views[name].rows) if name in self.views else []

    def get_model_rows(self, name: str, model: str) -> list[Record]:
        return Series(self.series.keys, [model]).filter_rows(self.get_rows(name))

    def is_better_than_baseline(self, row: Record, metric: str) -> bool | None:
        """The one rule for the marks in tables and for the conclusions."""
        is_constant = opt.BASELINE_COLUMN not in self.request.options
        baseline = row.get(f"baseline_{metric}")
        return is_better_than_baseline(METRICS[metric], row[metric], baseline, is_constant)

    @property
    def series(self) -> Series:
        """The models that the page plots."""
        overall = self.views["overall"]
        return Series.from_rows([row for row in overall.rows if row["n"]], overall.group_columns)

    def map_compare_names(self) -> dict[str, str | None]:
        """Map each series name to its name in `compare`, which casts a model column to VARCHAR."""
        names = list(map(self.series.format_name, self.get_rows("overall")))
        if not self.model_column:
            return {name: name for name in names}
        texts = select_values(
            self.results["overall"].table, f"CAST({quote_identifier(self.model_column)} AS VARCHAR)"
        )
        # Reversed, so that the first of two models with the same series name takes precedence.
        return {name: text for name, (text,) in reversed(list(zip(names, texts, strict=False)))}

    @property
    def reads_history(self) -> bool:
        return self.request.definition.reads_history

    @property
    def clustering_note(self) -> str | None:
        """What the intervals assume. History has none for clustered rows, and another note says why."""
        return next(filter(is_routine_note, self.results["overall"].notes), None)

    @property
    def lacks_clustered_intervals(self) -> bool:
        return self.clustering_note is None

    @property
    def replaced_baselines(self) -> list[str]:
        """The metrics whose baseline is not that of the task's query."""
        options = self.request.options
        if has_explicit_baseline(options):
            return []
        return [m for m in self.shown_metrics if m in ("mae", "wape", "pinball")]

    @property
    def model_groups(self) -> list[str]:
        """The value of `by` that gives one group per model."""
        return [self.model_column] if self.model_column else []

    @property
    def other_groups(self) -> list[str]:
        groups = self.request.options[opt.BY] or ()
        return [name for name in groups if name.lower() != (self.model_column or "").lower()]

    @property
    def has_scores(self) -> bool:
        return opt.SCORE in self.request.options or opt.CLASS_SCORES in self.request.options

    @property
    def has_predicted_labels(self) -> bool:
        family = index_history_queries()[self.request.definition.name].family
        return family.predicts_labels and self.request.options[family.summarizes_predictions]

    @property
    def is_binary(self) -> bool:
        return self.has_predicted_labels and self.request.options[opt.AVERAGE] == "binary"

    @property
    def threshold(self) -> float | None:
        """The lowest score that is flagged, if the predicted labels come from a score."""
        options = self.request.options
        applies = self.has_predicted_labels and options[Dataset().predicts_from_score]
        return options[opt.THRESHOLD] if applies else None

    @property
    def threshold_objective(self) -> str:
        return "cost" if opt.FP_COST in self.request.options else "f1"

    @property
    def uses_auc(self) -> bool:
        return self.has_scores and self.has_auc and self.request.options[opt.AVERAGE] != "micro"

    @property
    def requested_metrics(self) -> list[str]:
        """The metrics in `metrics`, or else those that an option such as `quantile` implies."""
        is_explicit = opt.METRICS in self.request.options
        return [name for name in self.request.metrics if is_explicit or METRICS[name].options]

    @property
    def headline_metrics(self) -> list[str]:
        """The metrics on which a model is judged against its baseline."""
        if requested := [
            name
            for name in self.requested_metrics
            if METRICS[name].direction is not Direction.NEITHER
        ]:
            return requested
        if self.request.definition.name == "regression":
            return ["mae", "rmse"]
        if self.uses_auc and self.has_auc_test:
            return ["accuracy", "f1", "roc_auc"]
        return ["accuracy", "f1", *["balanced_accuracy"] * self.is_binary]

    @property
    def primary_metric(self) -> str:
        """The metric that groups and segments are judged by.

        AUC takes precedence, since at one threshold a group's prevalence outweighs its scores' quality.
        """
        if self.uses_auc:
            return "roc_auc"
        is_default = self.headline_metrics[0] not in self.requested_metrics
        return "f1" if is_default and self.is_binary else self.headline_metrics[0]

    @property
    def shown_metrics(self) -> list[str]:
        """The metrics in each table. By default MSE is omitted: it is wide, and redundant with RMSE."""
        names = [m for m in self.request.metrics if m != "mse" or m in self.requested_metrics]
        return list(dict.fromkeys([*names, *self.headline_metrics, self.primary_metric]))


def is_untestable_estimate(row: Record, metric: str) -> bool:
    """Return whether the value is merged from sketches, which give it no confidence interval."""
    return metric + ERROR_SUFFIX in row and row.get(f"{metric}_low") is None
