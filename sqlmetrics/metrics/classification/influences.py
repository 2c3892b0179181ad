"""Each row's influence on each requested metric of a classification, for a clustered variance."""

from collections.abc import Callable

from sqlmetrics.inference.clusters import INFLUENCE_PREFIX, REPRESENTED_ROWS
from sqlmetrics.metrics.base import Metric, MetricFormulas
from sqlmetrics.metrics.confusion import cost_variance
from sqlmetrics.metrics.confusion.cost_variance import COST, CostVariance
from sqlmetrics.metrics.confusion.variance import CELL_METRICS, LabelVariance
from sqlmetrics.metrics.scores.delong import ScoreInfluences
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.templating import SqlNode, UnionAll, When


def select_influences(
    formulas: MetricFormulas, labels: LabelVariance, cost: CostVariance, scores: ScoreInfluences
) -> SqlNode:
    """Return a union of *parts*, each with every row once, and 0 for the metrics of the other parts."""
    confusion = labels.confusion
    has_cells, has_cost = formulas.is_any_requested(CELL_METRICS), formulas.is_any_requested([COST])

    def select_part(
        rows: SqlNode, is_counted: SqlNode, get_influence: Callable[[Metric], SqlNode]
    ) -> SqlNode:
        values = formulas.map_interval_metrics(
            lambda name: (
                t"{get_influence(formulas.available_metrics[name]) or '0'} AS {INFLUENCE_PREFIX}{name}"
            )
        )
        return t"""SELECT {confusion.keys.qualify_columns("scored")}, cluster_id,
            CASE WHEN {is_counted} THEN represented_rows ELSE 0 END AS represented_rows, {values}
            FROM ({rows}) AS scored"""

    def join_rows(cells: SqlNode, columns: SqlNode) -> SqlNode:
        return confusion.join_rows(
            cells, [REPRESENTED_ROWS, t"{ROW_WEIGHT} AS row_weight", columns]
        )

    cell_part = select_part(
        join_rows(
            labels.centered_influences, labels.map_metrics(lambda m: INFLUENCE_PREFIX + m.name)
        ),
        "TRUE",
        lambda m: t"row_weight * {INFLUENCE_PREFIX}{m.name}" if m.name in CELL_METRICS else None,
    )
    cost_part = select_part(
        join_rows(cost.coefficients, t"{cost_variance.ROW_INFLUENCE} AS cost_deviation"),
        When(has_cells, "FALSE", "TRUE"),
        lambda metric: "row_weight * cost_deviation" if metric.name == COST else None,
    )
    score_part = select_part(
        scores.weighted_influences,
        When(has_cells | has_cost, "FALSE", "TRUE"),
        lambda metric: scores.get_weighted_influence(metric.name) if metric.score_input else None,
    )
    # Without any influence, the clusters are still counted.
    count_part = select_part(join_rows(confusion.valid_cells, None), "TRUE", lambda _: None)
    return When(
        has_cells | has_cost | scores.is_needed,
        UnionAll(
            [
                When(has_cells, cell_part),
                When(has_cost, cost_part),
                When(scores.is_needed, score_part),
            ]
        ),
        count_part,
    )
