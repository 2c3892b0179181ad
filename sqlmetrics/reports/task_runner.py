"""The queries that a report runs on both a source and stored history."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.execution import QueryResult
from sqlmetrics.options.base import OptionValues
from sqlmetrics.output.result_view import Record, ResultView
from sqlmetrics.reports import baselines
from sqlmetrics.reports.change_point import find_split
from sqlmetrics.reports.options import SPLIT
from sqlmetrics.reports.report_data import (
    Overrides,
    ReportData,
    is_untestable_estimate,
    select_metrics,
)

# Without `grain`, the report uses the first of these that gives at most `_MAX_PERIODS` periods.
_AUTOMATIC_GRAINS = ("day", "week", "month", "quarter")
_MAX_PERIODS = 60


def format_group_key(row: Record, columns: Sequence[str]) -> str:
    """Return text, since a group's value may be NaN or a list."""
    return repr([row[name] for name in columns])


class TaskRunner(ABC):
    """Runs the task's query overall, by group, by period, and on each side of the split."""

    def __init__(self, data: ReportData, page_options: OptionValues) -> None:
        self._data, self._page_options = data, page_options
        self._options = data.request.options

    @abstractmethod
    def _run_task_query(self, overrides: Overrides) -> QueryResult:
        """Run the task's query with the user's options and `overrides`."""

    def _fetch_baselines(self, name: str, overrides: Overrides) -> dict[str, Sequence[Record]]:
        """Return the rows for each strategy that the result `name` needs but does not have."""
        metrics, rows_by_strategy = self._data.views[name].metrics, {}
        for strategy, names in baselines.group_by_strategy(metrics, self._options).items():
            if strategy:
                result = self._run_task_query(
                    {**overrides, **select_metrics(names), opt.BASELINE: strategy, opt.CI: None}
                )
                view = self._data.add_result(f"{name}, baseline {strategy}", result)
                rows_by_strategy[strategy] = view.rows
        return rows_by_strategy

    def _apply_best_baselines(self, name: str, overrides: Overrides) -> None:
        if baselines.has_explicit_baseline(self._options):
            return
        view = self._data.views[name]
        indexes = {
            strategy: {format_group_key(row, view.group_columns): row for row in rows}
            for strategy, rows in self._fetch_baselines(name, overrides).items()
        }
        rows = []
        for row in view.rows:
            key = format_group_key(row, view.group_columns)
            matches = {strategy: index.get(key, {}) for strategy, index in indexes.items()}
            rows.append(baselines.merge_baselines(row, matches, list(view.metrics), self._options))
        self._data.views[name] = replace(view, rows=rows)

    def _add_task_result(self, name: str, overrides: Overrides = frozendict()) -> ResultView:
        """By default the result has one row per model."""
        data = self._data
        overrides = {
            opt.BY: data.model_groups,
            opt.GRAIN: "all" if opt.DATE in self._options else None,
            opt.METRICS: data.shown_metrics,
            opt.CI: data.confidence_level,
            **overrides,
        }
        data.add_result(name, self._run_task_query(overrides))
        self._apply_best_baselines(name, overrides)
        return data.views[name]

    def _add_overall_result(self) -> None:
        data, metrics = self._data, self._data.shown_metrics
        rows = [row for row in self._add_task_result("overall").rows if row["n"]]
        if not rows:
            raise Error(
                "There are no rows with both a label and a prediction, so there is nothing to report."
            )
        data.has_auc = all(row.get("roc_auc") is not None for row in rows)
        data.has_auc_test = not any(is_untestable_estimate(row, "roc_auc") for row in rows)
        if data.shown_metrics != metrics:
            self._add_task_result("overall")

    def _select_grain(self) -> str:
        if opt.GRAIN in self._options:
            return self._options[opt.GRAIN]
        # Any metric gives the periods, and one that needs no sort is faster.
        data = self._data
        metrics = select_metrics(data.shown_metrics[:1])
        for grain in _AUTOMATIC_GRAINS[:-1]:
            result = self._run_task_query({**metrics, opt.BY: [], opt.GRAIN: grain, opt.CI: None})
            if len(set(result.table.column("period").to_pylist()) - {None}) <= _MAX_PERIODS:
                return grain
        return _AUTOMATIC_GRAINS[-1]

    def _add_period_results(self) -> None:
        data = self._data
        data.grain = self._select_grain()
        self._add_task_result("periods", {opt.GRAIN: data.grain})
        rows_by_model = [data.get_model_rows("periods", name) for name in data.series.names]
        if period := find_split(rows_by_model, data.primary_metric):
            data.split = str(period)

    def _add_split_results(self) -> None:
        data = self._data
        for period, bound in (("before", opt.UNTIL), ("after", opt.SINCE)):
            if not any(row["n"] for row in self._add_task_result(period, {bound: data.split}).rows):
                raise Error(
                    f"No labelled rows are {period} the {SPLIT}, {data.split}. Choose another."
                )

    def _add_task_results(self) -> None:
        data = self._data
        self._add_overall_result()
        if data.other_groups:
            self._add_task_result("groups", {opt.BY: [*data.model_groups, *data.other_groups]})
        if opt.DATE in self._options and self._options[opt.GRAIN] != "all":
            self._add_period_results()
        if SPLIT in self._page_options and opt.DATE not in self._options:
            raise Error(f"{SPLIT} requires {opt.DATE}.")
        data.split = self._page_options[SPLIT] or data.split
        if data.split:
            self._add_split_results()

    def _select_metric(self, choices: Container[str], *preferred: str) -> str | None:
        """Return the first of `preferred` among `choices`, or else one close to what the page judges."""
        data = self._data
        names = [data.primary_metric, *preferred, *data.requested_metrics]
        if data.request.definition.name == "regression":
            names.append("rmse" if data.primary_metric in ("r2", "explained_variance") else "mae")
        elif self._options[opt.AVERAGE] == "binary":
            names.append("f1")
        else:
            names = ["accuracy"]
        return next((name for name in names if name in choices), None)
