"""The query `classification`."""

from sqlmetrics.metrics.base import MetricRequest
from sqlmetrics.metrics.classification.family import Classification
from sqlmetrics.queries.definition import define_task_query

QUERY = define_task_query(
    Classification(MetricRequest.for_task()),
    "classification_metrics",
    {"actual": "churned", "predicted": "flagged", "by": ["model"]},
)
