"""Notes that follow from a plan's options and column types, or from a result's counts."""

from collections.abc import Iterator

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.options.base import OptionValues
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.clusters import MIN_CLUSTER_COUNT
from sqlmetrics.preprocessing.label_events import EVENT_DATE
from sqlmetrics.preprocessing.periods import DATE_COLUMN
from sqlmetrics.queries.plan import QueryPlan


def _has_type(plan: QueryPlan, column: columns.SourceColumn, pattern: str) -> bool:
    return column.may_have_type(pattern).evaluate(plan.create_context())


def list_cluster_count_notes(options: OptionValues, table: Table) -> Iterator[str]:
    if opt.CLUSTER not in options or "n_clusters" not in table.column_names:
        return
    if any(count and count < MIN_CLUSTER_COUNT for count in table.column("n_clusters").to_pylist()):
        yield f"A row whose n_clusters is under {MIN_CLUSTER_COUNT} has no interval or test."


def list_date_notes(plan: QueryPlan) -> Iterator[str]:
    if opt.DATE not in plan.options or plan.definition.reads_history:
        return
    has_events = opt.LABELS_DATE in plan.options
    if (
        opt.TIMEZONE in plan.options
        and _has_type(plan, DATE_COLUMN, columns.NAIVE_TIME)
        and (not has_events or _has_type(plan, EVENT_DATE, columns.NAIVE_TIME))
    ):
        advice = " If its values are in UTC, convert it with AT TIME ZONE 'UTC'."
        yield (
            f"{opt.TIMEZONE} does not convert column '{plan.options[opt.DATE]}', which has no time zone."
            + advice * (not _has_type(plan, DATE_COLUMN, columns.DATE))
        )
    if (
        has_events
        and _has_type(plan, EVENT_DATE, columns.DATE)
        and _has_type(plan, DATE_COLUMN, f"{columns.NAIVE_TIMESTAMP}|{columns.ZONED_TIMESTAMP}")
    ):
        yield (
            f"Column '{plan.options[opt.LABELS_DATE]}' has no time of day, so an event does not count for "
            f"a prediction after midnight on its day. To count it, cast '{plan.options[opt.DATE]}' to DATE."
        )
