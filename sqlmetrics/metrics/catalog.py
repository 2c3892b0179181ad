"""Every metric and family. The families are imported on first use."""

from sqlmetrics.metrics.base import MetricFamily
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.metrics.scores.definitions import SCORE_METRICS
lazy from sqlmetrics.metrics.classification.family import Classification
lazy from sqlmetrics.metrics.residuals.family import Regression

METRICS = LABEL_METRICS | SCORE_METRICS | REGRESSION_METRICS
LISTING_COLUMNS = ("metric", "task", "default", "better", "interval", "description")


def list_families() -> tuple[type[MetricFamily], ...]:
    return Classification, Regression


def list_metrics() -> list[tuple[str, str, bool, str, str, str]]:
    """Return a row of LISTING_COLUMNS for each metric."""
    tasks = {
        **{
            name: "classification" if m.is_multiclass else "binary"
            for name, m in LABEL_METRICS.items()
        },
        **dict.fromkeys(SCORE_METRICS, "scores"),
        **dict.fromkeys(REGRESSION_METRICS, "regression"),
    }
    return [
        (
            name,
            tasks[name],
            m.is_default,
            m.direction.value,
            m.interval.method_name if m.interval else "none",
            m.description,
        )
        for name, m in METRICS.items()
    ]
