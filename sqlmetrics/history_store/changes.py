"""The query `explain_change` over stored summaries."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.execution import QueryMonitor, QueryResult
from sqlmetrics.history_store.reading import HistoryRequest
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.metrics.confusion.formulas import is_ratio
from sqlmetrics.metrics.partitions import LACKS_CLUSTERS
from sqlmetrics.options import types
from sqlmetrics.options.base import OptionValues
from sqlmetrics.preprocessing.clusters import INDEPENDENCE_NOTE
from sqlmetrics.queries.changes.totals import COLUMNS, METRIC, SPLIT
from sqlmetrics.queries.explain_change import COLUMN_CONSTRAINTS, define_history_query

CHANGE_OPTIONS: opt.Options = (
    METRIC,
    replace(SPLIT, type=types.DATE),
    replace(COLUMNS, is_required=False),
)
# The metrics whose summaries have no sums of squares.
_UNTESTABLE = ("log_loss", "brier", "rmsle")


@dataclass(frozen=True, kw_only=True)
class ChangeRequest(HistoryRequest):
    @classmethod
    def from_history(cls, request: HistoryRequest, options: OptionValues) -> Self:
        """`options` are CHANGE_OPTIONS. By default the columns are the groups that `request` pools."""
        options.check_constraints(rule for o in CHANGE_OPTIONS for rule in o.presence_constraints)
        groups = {name.lower() for name in request.options[opt.BY] or ()}
        stored_groups = request.direct_request.options[opt.BY] or ()
        columns = options[COLUMNS] or tuple(n for n in stored_groups if n.lower() not in groups)
        if not columns:
            raise Error(
                f"History can explain a change only by a group of the evaluation that is not in {opt.BY}, "
                "and there is none. Query the source instead."
            )
        fields: dict[str, Any] = vars(request) | {"definition": define_history_query()}
        values: dict[opt.Option[Any], Any] = {
            **{option: options[option] for option in (METRIC, SPLIT)},
            **{COLUMNS: columns, opt.GRAIN: "all", opt.TOTALS: None, opt.CI: None},
        }
        return cls(**fields).with_options(values)

    @property
    def metrics(self) -> tuple[str, ...]:
        return (self.options[METRIC],)

    def validate_options(self) -> None:
        metric, average = METRICS[self.options[METRIC]], self.options[opt.AVERAGE]
        if metric.name not in self.queries.family.available_metrics:
            raise Error(
                f"The evaluation's task is {self.queries.family.task}, which has no metric {metric.name}."
            )
        super().validate_options()
        self.options.check_constraints(COLUMN_CONSTRAINTS)
        for name in self.options[COLUMNS] or ():
            self._require_group(name, COLUMNS)
        if average != "binary" and not metric.score_input and is_ratio(metric):
            raise Error(
                f"The evaluation's {metric.name} is a {average} average over classes, whose change has no "
                f"exact split. Set {METRIC} to accuracy."
            )

    def _list_notes(self, result: QueryResult) -> Iterator[str]:
        (metric,) = self.metrics
        if LACKS_CLUSTERS.evaluate(result.query.plan.create_context()):
            yield (
                f"p_value is NULL: the rows are not independent, as {opt.CLUSTER} or the keys show, and stored "
                f"summaries cannot give a clustered test. Query the source, or set {opt.CLUSTER} to ''."
            )
        elif metric in _UNTESTABLE:
            yield f"p_value is NULL, since history has no variance for {metric}. Query the source for it."
        else:
            yield INDEPENDENCE_NOTE
        if any(
            result.table.column(f"overall_{period}").null_count for period in ("before", "after")
        ):
            yield (
                f"The effects are NULL where {metric} is undefined in a period, or where a period has a day "
                "that was stored without it."
            )

    def run_query(self, monitor: QueryMonitor = nullcontext) -> QueryResult:
        result = self.fetch_result(monitor)
        return replace(
            result, notes=(*self._list_notes(result), *(n.text for n in result.label_notes))
        )
