"""The queries that a report runs on a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Database
from sqlmetrics.errors import Error, ScoreRangeError
from sqlmetrics.execution import QueryRequest, QueryResult
from sqlmetrics.identifiers import quote_identifier, quote_string
from sqlmetrics.metrics.base import Direction, Role, ScoreInput
from sqlmetrics.metrics.catalog import METRICS, list_families
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES
from sqlmetrics.options.base import OptionValues, parse_options
from sqlmetrics.output.ranking import is_ranked_by_ratio, sort_worst_first
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_plain
from sqlmetrics.preprocessing.dataset import Reference
from sqlmetrics.queries import calibration, compare, error_bins, segments
from sqlmetrics.queries.catalog import get_query
from sqlmetrics.queries.changes import totals
from sqlmetrics.queries.definition import QueryDefinition
from sqlmetrics.reports import baselines
from sqlmetrics.reports.options import BINS, CHAMPION, COLUMNS, MODEL, SPLIT
from sqlmetrics.reports.report_data import CLASS_METRICS, Overrides, ReportData
from sqlmetrics.reports.task_runner import TaskRunner

_BASELINE_OPTIONS: opt.Options = (opt.BASELINE, *opt.BASELINE_OPTIONS)
_MAX_SEGMENTS, _MAX_CANDIDATE_SEGMENTS = 8, 100
# A segment's error relative to its baseline must be this many times that of all rows.
_MIN_RELATIVE_ERROR = 1.1
_RARE_PREVALENCE = 0.05


class ReportQueryRunner(TaskRunner):
    """Runs a report's queries. Each inherits the user's `task_arguments` that apply to it."""

    def __init__(
        self,
        task: QueryDefinition,
        source: Any,
        db: Database,
        task_arguments: Mapping[str, Any],
        page_options: OptionValues,
    ) -> None:
        self._task, self._source, self._db = task, source, db
        self._task_arguments = task_arguments
        # The options that every query inherits, if it has them.
        self._shared_options = {*opt.ROW_OPTIONS, opt.CLUSTER}
        key = parse_options([opt.KEY], {opt.KEY.name: task_arguments.get(opt.KEY.name)})[opt.KEY]
        if task_arguments.get(opt.LABELS.name) is None and len(key or ()) < 2:
            # Without `labels`, a key of one column only pairs the models' rows in `compare`.
            self._shared_options.remove(opt.KEY)
            task_arguments = {**task_arguments, opt.KEY.name: None}
        request = QueryRequest.from_arguments(task, source, db, task_arguments)
        super().__init__(ReportData.from_request(request, page_options[MODEL]), page_options)

    def _run_query(
        self, query: QueryDefinition, inherited: Iterable[opt.Option[Any]], overrides: Overrides
    ) -> QueryResult:
        """Run `query` with `overrides` and the user's values of the shared and `inherited` options."""
        shared = filter(query.has_option, self._shared_options)
        names = {option.name for option in (*opt.SETTINGS, *shared, *inherited)}
        arguments = {name: value for name, value in self._task_arguments.items() if name in names}
        if opt.DATE in self._options and query.has_option(opt.GRAIN):
            arguments[opt.GRAIN.name] = "all"
        arguments |= {o.name: value for o, value in overrides.items() if query.has_option(o)}
        return QueryRequest.from_arguments(query, self._source, self._db, arguments).run_query()

    def _run_task_query(self, overrides: Overrides) -> QueryResult:
        inherited = [option for option in self._task.options if option.name != opt.KEY.name]
        return self._run_query(self._task, inherited, overrides)

    def _add_per_model_result(
        self, query: QueryDefinition, inherited: opt.Options, overrides: Overrides = frozendict()
    ) -> None:
        result = self._run_query(query, inherited, {opt.BY: self._data.model_groups, **overrides})
        self._data.add_result(query.name, result)

    def run_queries(self) -> ReportData:
        data = self._data
        self._add_task_results()
        overall = data.results["overall"]
        if any(relation.is_volatile for relation in overall.query.plan.relations.values()):
            overall.request.require_repeatable_rows()
        if data.has_predicted_labels:
            label_options = (*opt.LABEL_PREDICTION_OPTIONS, opt.CLASSES)
            self._add_per_model_result(get_query("confusion"), label_options)
            overrides: Overrides = {opt.METRICS: CLASS_METRICS, opt.CI: data.confidence_level}
            self._add_per_model_result(get_query("classes"), label_options, overrides)
        if self._has_binary_scores:
            self._add_curves()
        if self._task.name == "regression":
            self._add_per_model_result(error_bins.QUERY, opt.NUMERIC_PREDICTION_OPTIONS)
        self._compare_with_baseline()
        self._compare_with_champion()
        self._add_segments()
        self._explain_change()
        return data

    @property
    def _has_binary_scores(self) -> bool:
        return opt.SCORE in self._options and self._options[opt.AVERAGE] == "binary"

    @property
    def _prediction_options(self) -> opt.Options:
        """The options that define a model's predictions for `compare` and `segments`."""
        family = next(family for family in list_families() if family.task == self._task.name)
        return tuple(
            o for o in family.prediction_options if self._has_binary_scores or o is not opt.SCORE
        )

    def _list_inherited_options(self, metrics: Iterable[str]) -> opt.Options:
        metric_options = (option for name in metrics for option in METRICS[name].options)
        return (*self._prediction_options, *metric_options)

    def _can_compute(self, metric: str) -> bool:
        """Return whether `_prediction_options` give the metric. They lack per-class scores."""
        if METRICS[metric].score_input:
            return self._has_binary_scores
        return (
            self._has_binary_scores or opt.PREDICTED in self._options or not self._data.has_scores
        )

    def _list_testable_metrics(self, metrics: Iterable[str]) -> list[str]:
        formulas = self._task.layout.metrics
        assert formulas
        return [
            name
            for name in dict.fromkeys(metrics)
            if self._can_compute(name)
            and self._options[formulas.has_interval(METRICS[name])]
            and METRICS[name].direction is not Direction.NEITHER
        ]

    def _list_choices(self, option: opt.Option[str]) -> list[str]:
        return list(filter(self._can_compute, option.choices))

    def _add_curves(self) -> None:
        metrics = ["precision", "recall", "fpr", "f1", *["cost"] * (opt.FP_COST in self._options)]
        inherited = (opt.SCORE, opt.POSITIVE)
        self._add_per_model_result(
            get_query("thresholds"),
            (*inherited, opt.FP_COST, opt.FN_COST),
            {opt.METRICS: metrics, opt.BASELINE: "positive"},
        )
        # With rare positives, one bin of equal width would have nearly all rows.
        is_rare = any(
            row["tp"] + row["fn"] < _RARE_PREVALENCE * sum(row[name] for name in OUTCOMES)
            for row in self._data.get_rows("thresholds")
            if row["n"]
        )
        overrides: Overrides = {
            BINS: self._page_options[BINS],
            calibration.STRATEGY: "quantile" if is_rare else None,
        }
        try:
            self._add_per_model_result(calibration.QUERY, inherited, overrides)
        except ScoreRangeError:
            self._data.notes.append("The scores are not probabilities, so there is no calibration.")

    def _add_comparison(
        self, name: str, metrics: list[str], inherited: opt.Options, overrides: Overrides
    ) -> None:
        data = self._data
        inherited = (*self._list_inherited_options(metrics), opt.AVERAGE, *inherited)
        defaults = {MODEL: data.model_column, opt.CI: data.confidence_level, opt.METRICS: metrics}
        data.add_result(name, self._run_query(compare.QUERY, inherited, {**defaults, **overrides}))

    def _compare_with_baseline(self) -> None:
        data = self._data
        # If a model is named "baseline", that value of `champion` is ambiguous.
        is_ambiguous = data.model_column and "baseline" in data.series.names
        if self._options[opt.BASELINE] == "none" or is_ambiguous:
            return
        # A constant score's rank metrics need no paired test, and `baseline_column` has no scores.
        has_column = opt.BASELINE_COLUMN in self._options
        unpaired_inputs = list(ScoreInput) if has_column else [ScoreInput.RANKS]
        metrics = self._list_testable_metrics(
            m for m in data.headline_metrics if METRICS[m].score_input not in unpaired_inputs
        )
        for strategy, names in baselines.group_by_strategy(metrics, self._options).items():
            overrides = {CHAMPION: "baseline", **({opt.BASELINE: strategy} if strategy else {})}
            name = f"against baseline {strategy or ''}".strip()
            self._add_comparison(name, names, _BASELINE_OPTIONS, overrides)

    def _compare_with_champion(self) -> None:
        data, names = self._data, self._data.series.names
        metrics = self._list_testable_metrics([*data.headline_metrics, data.primary_metric])
        lacks_key = data.model_column and not self._task_arguments.get(opt.KEY.name)
        if not metrics or len(names) < 2 or lacks_key:
            if CHAMPION in self._page_options:
                raise Error(
                    f"{CHAMPION} needs other models to compare with: several {opt.PREDICTED} or "
                    f"{opt.SCORE} columns, or a {MODEL} column and a {opt.KEY} that pairs the "
                    "models' rows. Per-class scores, and metrics without an interval, cannot be compared."
                )
            return
        champion = self._page_options[CHAMPION]
        if champion is None and data.model_column:
            champion = data.map_compare_names()[names[0]]
        overrides: Overrides = {CHAMPION: champion, opt.BASELINE: "none"}
        self._add_comparison("against champion", metrics, (opt.KEY,), overrides)
        reserved_names = {column.name for column in compare.QUERY.layout.leading_columns}
        if groups := [name for name in data.other_groups if name.lower() not in reserved_names]:
            metric = data.primary_metric if data.primary_metric in metrics else metrics[0]
            overrides = {**overrides, opt.BY: groups}
            self._add_comparison("against champion, by group", [metric], (opt.KEY,), overrides)

    def _add_segments(self) -> None:
        data = self._data
        columns = self._page_options[COLUMNS] or data.other_groups
        if not (columns and (metric := self._select_metric(self._list_choices(segments.METRIC)))):
            return
        inherited = self._list_inherited_options([metric])
        for row in data.series.filter_rows(data.get_rows("overall")):
            overrides = {
                COLUMNS: columns,
                segments.METRIC: metric,
                segments.TOP: _MAX_CANDIDATE_SEGMENTS,
                **self._select_model(row),
            }
            if not METRICS[metric].score_input:
                overrides |= self._select_baseline(metric)
            result = self._run_query(segments.QUERY, inherited, overrides)
            view = data.add_result(name := f"segments of {data.series.format_name(row)}", result)
            rows = self._rank_segments(view.rows, metric, row)
            data.views[name] = replace(view, rows=rows[:_MAX_SEGMENTS])

    def _explain_change(self) -> None:
        data, query = self._data, get_query("explain_change")
        # Any change is a shift in the mix of the date column itself.
        columns = [
            name
            for name in self._page_options[COLUMNS] or data.other_groups
            if name.lower() != (self._options[opt.DATE] or "").lower()
        ]
        # Like AUC, log loss needs no threshold. It needs probabilities, as calibration does.
        preferred = ["log_loss"] * ("calibration" in data.views)
        metric = self._select_metric(self._list_choices(totals.METRIC), *preferred)
        if data.split and columns and metric:
            overrides = {totals.METRIC: metric, SPLIT: data.split, COLUMNS: columns}
            self._add_per_model_result(query, self._list_inherited_options([metric]), overrides)

    def _rank_segments(
        self, rows: Sequence[Record], metric: str, overall: Record
    ) -> Sequence[Record]:
        """Omit the segments whose errors are large only because their actual values are."""
        column = Role.REFERENCE + metric
        # With `baseline_column` or `baseline_from`, `segments` itself is relative to the baseline.
        if (
            not is_ranked_by_ratio(METRICS[metric])
            or self._options[Reference().has_labels]
            or not overall.get(column)
        ):
            return rows
        limit = _MIN_RELATIVE_ERROR * overall[metric] / overall[column]
        weak_rows = [row for row in rows if row[metric] > limit * (row.get(column) or 0)]
        return sort_worst_first(weak_rows, METRICS[metric])

    def _select_baseline(self, metric: str) -> Overrides:
        """Return the user's baseline, or else the best constant if one strategy gives it."""
        if baselines.has_explicit_baseline(self._options):
            return {option: self._task_arguments.get(option.name) for option in _BASELINE_OPTIONS}
        if len(baselines.list_candidates(metric, self._options)) != 1:
            return {opt.BASELINE: "none"}
        return {opt.BASELINE: next(iter(baselines.group_by_strategy([metric], self._options)))}

    def _select_model(self, row: Record) -> Overrides:
        """Return the overrides that restrict a query to the model in `row` of the overall result."""
        options, column = self._options, self._data.model_column
        if column is None:
            models = options[opt.PREDICTED] or options[opt.SCORE] or ()
            return {
                option: names[models.index(row["model"])]
                for option in (opt.PREDICTED, opt.SCORE)
                if option in self._prediction_options and len(names := options[option] or ()) > 1
            }
        value = row[column]
        test = "IS NULL" if value is None else f"= {quote_string(format_plain(value))}"
        condition = f"{quote_identifier(column)} {test}"
        if opt.WHERE in options:
            # The newline ends a trailing SQL comment in the user's condition.
            condition = f"({options[opt.WHERE]}\n) AND {condition}"
        return {opt.WHERE: condition}
