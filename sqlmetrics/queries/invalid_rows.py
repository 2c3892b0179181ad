"""The query that finds the row to blame for a validation error. It runs only after one."""

from sqlmetrics.metrics.base import MetricFamily
from sqlmetrics.queries.definition import SqlQuery
from sqlmetrics.templating import Cte


def build_invalid_row_query(family: MetricFamily) -> SqlQuery:
    """Return the group keys of a row with an invalid number, or else of one with the rarest label.

    It has no row if the error is in a label join, whose message names the key.
    """
    scan, dataset = family.row_scan, family.dataset
    actual, predicted = (
        t"CASE WHEN {name} IS NOT NULL THEN COUNT(*) OVER (PARTITION BY {name}) END"
        for name in ("actual", "predicted")
    )
    frequency = t"LEAST({actual}, {predicted})" if family.predicts_labels else "NULL"
    query = t"""SELECT 1 AS n, is_invalid, {dataset.grouping.source_keys.columns}
        FROM (SELECT *, {scan.is_invalid} AS is_invalid, {frequency} AS frequency FROM {scan.rows})
        WHERE (is_invalid OR frequency > 0) AND COALESCE({[dataset.row_errors, "NULL"]}) IS NULL
        ORDER BY is_invalid DESC, frequency ASC LIMIT 1"""
    return SqlQuery(Cte("result", "The row to report.", query), "n")
