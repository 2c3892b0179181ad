"""The clustered variance of each class's own metrics."""

from sqlmetrics.inference.clusters import INFLUENCE_PREFIX, REPRESENTED_ROWS, ClusteredVariance
from sqlmetrics.metrics.base import MetricFormulas, Role
from sqlmetrics.metrics.confusion.counts import CELL_SQUARED_WEIGHT, ConfusionCounts
from sqlmetrics.metrics.confusion.formulas import get_metric_terms
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES
from sqlmetrics.metrics.confusion.variance import RELATIVE_STEP, perturb_count
from sqlmetrics.preprocessing.clusters import IS_EXPLICIT
from sqlmetrics.preprocessing.grouping import Keys
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.stored_format import VARIANCE_PREFIX
from sqlmetrics.templating import TRUE, Cte, SqlNode, When, list_terms, parse_sql, substitute_terms


def _build_cell_influences(
    formulas: MetricFormulas, confusion: ConfusionCounts, classes: SqlNode
) -> Cte:
    def differentiate(name: str) -> SqlNode:
        metric = formulas.available_metrics[name]
        increased, decreased = (
            substitute_terms(
                metric.formula,
                get_metric_terms(metric, Role.MODEL)
                | {o: perturb_count(o, Role.MODEL, sign) for o in OUTCOMES},
            )
            for sign in ("1", "-1")
        )
        return t"({increased} - {decreased}) / ({2 * RELATIVE_STEP} * cell_weight) AS {INFLUENCE_PREFIX}{name}"

    keys = confusion.keys
    reads_tn = formulas.is_any_requested(
        name
        for name, m in formulas.available_metrics.items()
        if "tn" in list_terms(parse_sql(m.formula))
    )
    cells = t"""SELECT {keys.columns}, label_hash, actual_label, predicted_label, SUM(weight) AS cell_weight,
        SUM({CELL_SQUARED_WEIGHT}) AS cell_squared_weight FROM {confusion.label_pairs} WHERE weight > 0 GROUP BY ALL"""
    query = t"""SELECT {keys.columns}, label, label_hash, cell_squared_weight,
        {formulas.map_interval_metrics(differentiate)}
        FROM (SELECT classes.*, label_hash, cell_weight, cell_squared_weight, label = actual_label AS is_positive,
            label = predicted_label AS flagged FROM ({cells}) AS cells
            JOIN {classes} AS classes ON {keys.match_rows("cells", "classes")} WHERE label IS NOT NULL)
        WHERE {When(reads_tn, "TRUE", "is_positive OR flagged")}"""
    return Cte("class_influences", "Each class's derivatives by each cell's weight.", query)


def add_class_variances(
    formulas: MetricFormulas, confusion: ConfusionCounts, classes: SqlNode
) -> SqlNode:
    """Return `classes`, which has a row per group and class, with what a clustered interval reads."""
    keys, map_names = confusion.keys + Keys.from_name("label", TRUE), formulas.map_interval_metrics
    cells = _build_cell_influences(formulas, confusion, classes)
    variances = map_names(
        lambda name: (
            t"SUM(cell_squared_weight * POWER({INFLUENCE_PREFIX}{name}, 2)) AS {VARIANCE_PREFIX}{name}"
        )
    )
    with_variances = t"""(SELECT classes.*, {map_names(lambda name: VARIANCE_PREFIX + name)} FROM {classes} AS classes
        LEFT JOIN (SELECT {keys.columns}, {variances} FROM {cells} GROUP BY ALL) AS variances
        ON {keys.match_rows("classes", "variances")})"""
    influences = map_names(
        lambda name: t"{ROW_WEIGHT} * {INFLUENCE_PREFIX}{name} AS {INFLUENCE_PREFIX}{name}"
    )
    rows = confusion.join_rows(t"SELECT * FROM {cells}", ["label", REPRESENTED_ROWS, influences])
    clustered = ClusteredVariance(keys, rows, map_names).add_variances(with_variances)
    # A class has only the clusters that affect it, and `n_clusters` is the group's.
    counts = Cte(
        "cluster_counts",
        "The number of clusters per group.",
        t"""SELECT {confusion.keys.columns}, COUNT(DISTINCT cluster_id) AS cluster_count
        FROM ({confusion.join_rows(confusion.valid_cells, None)}) GROUP BY ALL""",
    )
    counted = t"""(SELECT classes.* REPLACE (cluster_count AS n_clusters) FROM {clustered} AS classes
        LEFT JOIN {counts} AS counts ON {confusion.keys.match_rows("classes", "counts")})"""
    return When(IS_EXPLICIT, counted, clustered)
