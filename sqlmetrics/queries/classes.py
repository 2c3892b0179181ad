"""The query `classes`."""

from functools import partial

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import NULL_DOUBLE, Uncertainty
from sqlmetrics.metrics.base import (
    Metric,
    MetricRequest,
    ResultColumn,
    build_count_column,
    build_weighted_count_column,
)
from sqlmetrics.metrics.confusion.class_clusters import add_class_variances
from sqlmetrics.metrics.confusion.counts import ConfusionCounts
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.confusion.formulas import (
    SingleClassFormulas,
    finalize_average,
    is_proportion,
    is_ratio,
)
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES, ClassCounts
from sqlmetrics.metrics.confusion.variance import build_sample_size
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.layout import (
    FOOTER_COLUMN,
    ResultLayout,
    alias_columns,
    select_metric_values,
)
from sqlmetrics.stored_format import VARIANCE_PREFIX
from sqlmetrics.templating import Condition, Constant, Identifier, SqlNode, UnionAll, When

_OPTIONS = (
    *opt.CONFUSION_OPTIONS, *opt.BASELINE_OPTIONS, opt.METRICS, opt.BETA, opt.ZERO_DIVISION, opt.CI,
    opt.CLUSTER, opt.declare_baseline("majority"),
)  # fmt: skip


class _ClassFormulas(SingleClassFormulas):
    available_metrics = frozendict(
        {name: metric for name, metric in LABEL_METRICS.items() if is_ratio(metric)}
    )

    def has_interval(self, metric: Metric) -> Condition:
        return Constant(is_proportion(metric))

    def estimate_row_uncertainty(self, metric: Metric) -> Uncertainty:
        if not is_proportion(metric):
            return Uncertainty()
        variance = When(self.request.is_clustered, VARIANCE_PREFIX + metric.name, NULL_DOUBLE)
        return Uncertainty(variance, build_sample_size(metric, self.request))


def define_query(counts: ConfusionCounts) -> QueryDefinition:
    formulas, rows = _ClassFormulas(counts.request), ClassCounts(counts).rows
    columns = [
        ResultColumn("class", "class"),
        *map(build_count_column, ("n", "n_skipped")),
        formulas.cluster_count_column,
        build_weighted_count_column("support", "tp + fn"),
        *map(build_weighted_count_column, OUTCOMES),
    ]
    layout = ResultLayout(
        counts.dataset, columns, formulas, row_keys=("class",), has_intervals=True
    )

    def select_average(average: str) -> SqlNode:
        support = alias_columns([build_weighted_count_column("support", "SUM(tp + fn)")])
        values = select_metric_values(formulas, partial(finalize_average, average=average))
        return t"""SELECT {layout.group_columns}, '{average}' AS {Identifier(FOOTER_COLUMN)}, {support}, {values}
            FROM {rows} GROUP BY ALL"""

    classes = When(counts.request.is_clustered, add_class_variances(formulas, counts, rows), rows)
    query = SqlQuery(
        # A group without a valid row keeps its one row, whose class is NULL.
        layout.build_result(lambda values: t"SELECT {values} FROM {classes} WHERE occurs OR n = 0"),
        layout.order,
        counts.build_validation(counts.dataset.predicts_from_score),
        counts.checksums,
        footer=UnionAll([select_average("macro"), select_average("weighted")]),
    )
    return QueryDefinition(
        "classes",
        _OPTIONS,
        layout,
        query,
        "class_metrics",
        {"actual": "churned", "predicted": "flagged", "by": ["model"]},
        formulas.constraints,
    )


QUERY = define_query(ConfusionCounts(MetricRequest.for_task()))
