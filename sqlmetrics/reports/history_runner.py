"""The queries that a report runs on stored history."""

from collections.abc import Sequence
from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import to_records
from sqlmetrics.execution import QueryResult
from sqlmetrics.history_store.changes import CHANGE_OPTIONS, ChangeRequest
from sqlmetrics.history_store.options import HISTORY_OPTIONS
from sqlmetrics.history_store.reading import HistoryRequest
from sqlmetrics.metrics.base import ERROR_SUFFIX, Role
from sqlmetrics.options.base import OptionValues, parse_options
from sqlmetrics.output.result_view import Record
from sqlmetrics.queries.changes import totals
from sqlmetrics.queries.history import list_stored_label_queries
from sqlmetrics.reports.options import MODEL
from sqlmetrics.reports.report_data import CLASS_METRICS, Overrides, ReportData
from sqlmetrics.reports.stored_quantiles import define_quantile_query
from sqlmetrics.reports.task_runner import TaskRunner, format_group_key


class HistoryRunner(TaskRunner):
    def __init__(self, request: HistoryRequest, page_options: OptionValues) -> None:
        super().__init__(ReportData.from_request(request, page_options[MODEL]), page_options)
        self._request = request

    def _build_request(self, overrides: Overrides) -> HistoryRequest:
        """A request on history removes the options of unused metrics itself."""
        names = {option.name for option in HISTORY_OPTIONS} - {opt.BY.name}
        arguments = {o.name: value for o, value in overrides.items() if o.name in names}
        values = parse_options(HISTORY_OPTIONS, arguments)
        changes = {o: values.by_name.get(o.name) for o in overrides if o.name in names}
        if opt.BASELINE in overrides:
            changes[opt.BASELINE] = overrides[opt.BASELINE]
        groups = tuple(overrides[opt.BY]) or None
        return self._request.with_options({**changes, opt.BY: groups, opt.TOTALS: None})

    def _run_task_query(self, overrides: Overrides) -> QueryResult:
        return self._build_request(overrides).run_query()

    def _fetch_quantile_losses(
        self, name: str, metric: str, overrides: Overrides
    ) -> Sequence[Record]:
        request = self._build_request({**overrides, opt.METRICS: [metric], opt.CI: None})
        result = replace(request, definition=define_quantile_query(metric)).fetch_result()
        return self._data.add_result(f"{name}, best constant for {metric}", result).rows

    def _fetch_baselines(self, name: str, overrides: Overrides) -> dict[str, Sequence[Record]]:
        """Stored counts give any constant label's values, but stored sums only those of the mean."""
        if self._request.definition.name != "regression":
            return super()._fetch_baselines(name, overrides)
        view, rows_by_strategy = self._data.views[name], {}
        if "pinball" in view.metrics:
            rows_by_strategy["quantile"] = self._fetch_quantile_losses(name, "pinball", overrides)
        if view.metrics.keys() & {"mae", "wape"}:
            rows = self._fetch_quantile_losses(name, "mae", overrides)
            rows_by_strategy["median"] = (
                self._add_wape_baselines(rows, overrides) if "wape" in view.metrics else rows
            )
        return rows_by_strategy

    def _add_wape_baselines(self, rows: Sequence[Record], overrides: Overrides) -> list[Record]:
        """The ratio of WAPE to MAE is the same for the model and for any baseline."""
        request = self._build_request({**overrides, opt.METRICS: ["mae", "wape"], opt.CI: None})
        keys = request.group_columns
        ratios = {
            format_group_key(row, keys): row["wape"] / row["mae"]
            for row in to_records(request.fetch_result().table)
            if row["wape"]
        }

        def add_baseline(row: Record) -> Record:
            ratio, mae_column = ratios.get(format_group_key(row, keys)), f"{Role.REFERENCE}mae"
            if ratio is None or row[mae_column] is None:
                return row
            return dict(row) | {
                f"{Role.REFERENCE}wape{suffix}": row[mae_column + suffix] * ratio
                for suffix in ("", ERROR_SUFFIX)
            }

        return list(map(add_baseline, rows))

    def _explain_change(self) -> None:
        data = self._data
        if not (data.split and data.other_groups):
            return
        overall = self._build_request({opt.BY: data.model_groups})
        # History has log loss only if the evaluation lists it.
        for preferred in (["log_loss"], []) if data.uses_auc else ([],):
            metric = self._select_metric(totals.METRIC.choices, *preferred)
            arguments = {totals.METRIC.name: metric, totals.SPLIT.name: data.split[:10]}
            options = parse_options(CHANGE_OPTIONS, arguments)
            result = ChangeRequest.from_history(overall, options).run_query()
            if result.table.column("overall_before").null_count < result.table.num_rows:
                data.add_result("explain_change", result)
                return

    def run_queries(self) -> ReportData:
        data = self._data
        self._add_task_results()
        if data.has_predicted_labels:
            overall = self._build_request(
                {
                    opt.BY: data.model_groups,
                    opt.METRICS: CLASS_METRICS,
                    opt.GRAIN: "all",
                    opt.CI: data.confidence_level,
                }
            )
            for definition in list_stored_label_queries():
                result = replace(overall, definition=definition).run_query()
                data.add_result(definition.name, result)
        self._explain_change()
        data.notes.append(
            "Curves, error plots and weak segments need the rows, so a report from history has none."
        )
        return data
