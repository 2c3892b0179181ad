"""The query `regression`."""

from sqlmetrics.metrics.base import MetricRequest
from sqlmetrics.metrics.residuals.family import Regression
from sqlmetrics.queries.definition import define_task_query

QUERY = define_task_query(
    Regression(MetricRequest.for_task()),
    "regression_metrics",
    {"actual": "spend", "predicted": "forecast", "by": ["model"]},
)
