"""The query `confusion`. A group's skipped rows are one more row, with NULL labels."""

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import MetricRequest, ResultColumn, build_count_column
from sqlmetrics.metrics.confusion.counts import ROW_COUNTS, ConfusionCounts
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.layout import ResultLayout


def define_query(counts: ConfusionCounts) -> QueryDefinition:
    columns = [
        ResultColumn("actual", "actual"),
        ResultColumn("predicted", "predicted"),
        *(build_count_column(name, count) for name, count in ROW_COUNTS.items()),
        ResultColumn("weight", "SUM(weight)", opt.WEIGHT.is_given),
    ]
    layout = ResultLayout(counts.dataset, columns, row_keys=("actual", "predicted"))
    result = layout.build_result(
        lambda values: t"SELECT {values} FROM {counts.label_pairs} GROUP BY ALL"
    )
    return QueryDefinition(
        "confusion",
        opt.CONFUSION_OPTIONS,
        layout,
        SqlQuery(result, layout.order, counts.build_validation(counts.dataset.predicts_from_score)),
        "confusion_matrix",
        {"actual": "churned", "predicted": "flagged", "by": ["model"]},
    )


QUERY = define_query(ConfusionCounts(MetricRequest()))
