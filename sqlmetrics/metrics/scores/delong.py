"""The variance of a score metric, from each row's influence on it. For AUC this is DeLong's method.

A row's influences on the reference's value, and on each class's, are added before they are squared.
"""

from collections.abc import Callable, Mapping
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.inference.clusters import REPRESENTED_ROWS
from sqlmetrics.metrics.base import Role, ScoreInput
from sqlmetrics.metrics.scores.definitions import SCORE_METRICS
from sqlmetrics.metrics.scores.points import CLASS_KEYS, ROW_SCORE, ScorePoints
from sqlmetrics.metrics.scores.precision_influence import (
    add_precision_sums,
    build_precision_influence,
)
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES, IS_WEIGHTED
from sqlmetrics.preprocessing.grouping import hint_low_cardinality
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.templating import (
    IS_DISTRIBUTED,
    Condition,
    Conjunction,
    Cte,
    Granularity,
    SqlNode,
    Terms,
    When,
    any_of,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

# Whether rows can be ranked by counting them, which is faster than summing their weights.
CAN_COUNT_RANKS = ~IS_WEIGHTED & ~IS_DISTRIBUTED


_AVERAGE_PRECISION = "average_precision"


def _get_row_terms(name: str, role: Role) -> Terms:
    """A positive row adds nothing to the AUC's formula, whatever its `tp`."""
    return {
        "positives": "positives",
        "negatives": "negatives",
        "score": f"{role}score",
        "tp": f"{role}tp_above" if name == _AVERAGE_PRECISION else f"{role}weight_above",
        "fp": f"{role}fp_above",
    }


def _build_influence_scale(weight: str, squared_weight: str, is_corrected: bool) -> SqlNode:
    """Return the factor from a row's deviation to its influence, optionally with Bessel's correction."""
    if not is_corrected:
        return t"1 / {weight}"
    return t"SQRT(1 / GREATEST({weight} * {weight} - {squared_weight}, 1e-9 * {squared_weight}))"


def _build_row_influence(name: str, role: Role) -> SqlNode:
    metric = SCORE_METRICS[name]
    if name == _AVERAGE_PRECISION:
        return build_precision_influence(role)
    if metric.score_input is ScoreInput.RANKS:
        return t"""CASE WHEN positives > 0 THEN (1 - {role}weight_above / all_negatives - {role}{name}) * positive_scale
            ELSE ({role}weight_above / all_positives - {role}{name}) * negative_scale END * class_share"""
    row_value = substitute_terms(
        metric.formula, {}, lambda total: substitute_terms(total.this, _get_row_terms(name, role))
    )
    return t"({row_value} - {role}{name}) * row_scale"


class ScoreInfluences:
    """`needs_variance` has a condition for each metric that has an interval."""

    def __init__(self, points: ScorePoints, needs_variance: Mapping[str, Condition]) -> None:
        self._points, self._needs_variance = points, needs_variance
        self._request, self._keys = points.confusion.request, points.keys
        self._class_keys = points.keys + CLASS_KEYS
        self.is_needed = any_of(needs_variance.values())
        self._cluster_columns = When(self._request.is_clustered, ["cluster_id", "represented_rows"])

    def _map_roles(self, build_node: Callable[[Role], SqlNode]) -> SqlNode:
        return [build_node(role) for role in self._request.variance_roles]

    def _sum_weight_above(self, role: Role) -> SqlNode:
        """Return the weight of the other class above the row's score. A tie counts as half."""
        keys = self._class_keys.columns
        negatives, positives = (
            t"""SUM({side}) OVER (PARTITION BY {keys} ORDER BY {role}score DESC)
            - SUM({side}) OVER (PARTITION BY {keys} ORDER BY {role}score DESC RANGE CURRENT ROW) / 2"""
            for side in ("negatives", "positives")
        )
        return (
            t"CASE WHEN positives > 0 THEN {negatives} ELSE {positives} END AS {role}weight_above"
        )

    def _count_rows_above(self, points: SqlNode) -> SqlNode:
        """Compute `weight_above` without weights, as the rank among all rows less that in the class."""

        def rank_rows(role: Role) -> SqlNode:
            # A tie's last rank is a share, which DuckDB computes faster than a count.
            return [
                t"""{function}() OVER (PARTITION BY {[self._points.rank_partition, keys]} ORDER BY {role}score
                DESC) AS {role}{end}_in_{scope}"""
                for scope, keys in (("group", None), ("class", "is_positive"))
                for end, function in (("first", "RANK"), ("last", "CUME_DIST"))
            ]

        def subtract_ranks(role: Role) -> SqlNode:
            return t"""ROUND({role}first_in_group + {role}last_in_group * (all_positives + all_negatives)
                - {role}first_in_class
                - {role}last_in_class * CASE WHEN is_positive THEN all_positives
                ELSE all_negatives END) / 2 AS {role}weight_above"""

        keys, source = self._keys, self._points
        columns = [
            When(HAS_CLASS_SCORES, "row_id"),
            self._cluster_columns,
            self._map_roles(lambda role: f"{role}score"),
        ]
        sizes = t"""SELECT {keys.qualify_columns("counts")}, group_id, {CLASS_KEYS.columns},
            SUM(positives) AS all_positives, SUM(negatives) AS all_negatives
            FROM ({source.split_weight(keys.columns, source.confusion.validated, "is_valid", "n")}) AS counts
            JOIN {source.numbered_groups} AS numbered ON {keys.match_rows("counts", "numbered")} GROUP BY ALL"""
        condition = Conjunction(
            [
                "ranked.group_id = sizes.group_id",
                When(HAS_CLASS_SCORES, "ranked.class = sizes.class"),
            ]
        )
        return t"""SELECT {keys.columns}, {CLASS_KEYS.qualify_columns("ranked")}, {columns},
            {self._map_roles(subtract_ranks)},
            CAST(is_positive AS DOUBLE) AS positives, CAST(NOT is_positive AS DOUBLE) AS negatives, 1 AS squared_weight
            FROM (SELECT *, {self._map_roles(rank_rows)} FROM ({source.number_points(points, columns)})) AS ranked
            LEFT JOIN ({hint_low_cardinality(sizes)}) AS sizes ON {condition}"""

    @cached_property
    def placements(self) -> Cte:
        """A point per row and class, with the reference's score too if the request is paired."""
        source, dataset = self._points, self._points.dataset
        rows = dataset.grouping.add_totals(source.confusion.scan.rows, "rows", Granularity.ROWS)
        numbered_rows = t"(SELECT *, ROW_NUMBER() OVER () AS row_id FROM {rows})"
        if self._request.is_paired:
            with_prior = t"""(SELECT scored.*, prior.score AS reference_score FROM {rows} AS scored
                JOIN ({hint_low_cardinality(t"SELECT * FROM {source.prior_points}")}) AS prior
                ON {(self._keys + dataset.reference.strata_keys).match_rows("scored", "prior")})"""
            rows = When(dataset.reference.has_score_column, rows, with_prior)
        columns = [
            self._keys.columns,
            ROW_SCORE,
            When(HAS_CLASS_SCORES, "row_id"),
            When(self._request.is_clustered, ["cluster_id", REPRESENTED_ROWS]),
            "reference_score AS baseline_score" if self._request.is_paired else None,
            t"{When(opt.WEIGHT.is_given, t'{ROW_WEIGHT} * sample_weight', ROW_WEIGHT)} AS squared_weight",
        ]
        points = source.split_row_weight(columns, When(HAS_CLASS_SCORES, numbered_rows, rows))
        needs_ranks = self._needs_variance["roc_auc"]
        query: SqlNode = When(
            needs_ranks & CAN_COUNT_RANKS,
            self._count_rows_above(points),
            t"SELECT *, {When(needs_ranks, self._map_roles(self._sum_weight_above))} FROM ({points})",
        )
        with_precisions = add_precision_sums(
            query, self._keys.columns, self._request.variance_roles
        )
        query = When(self._needs_variance[_AVERAGE_PRECISION], with_precisions, query)
        description = "Each row's score, and for AUC the weight of the other class above it."
        return Cte("placements", description, query, Granularity.ROWS, is_materialized=True)

    @property
    def ranks(self) -> SqlNode:
        """One query per role, with those columns of `ScoreInput.RANKS` that the AUC reads."""
        return self._map_roles(
            lambda role: (
                t"""SELECT {self._keys.columns}, {role is Role.REFERENCE} AS is_baseline, {CLASS_KEYS.columns},
                positives,
            negatives, {role}weight_above AS tp, NULL AS fp, NULL AS all_positives, NULL AS all_negatives
            FROM {self.placements}"""
            )
        )

    def _select_class_statistics(self, is_corrected: bool) -> SqlNode:
        values = [
            When(
                is_needed,
                t"{substitute_terms(SCORE_METRICS[name].formula, _get_row_terms(name, role))} AS {role}{name}",
            )
            for role in self._request.variance_roles
            for name, is_needed in self._needs_variance.items()
        ]
        weight = When(op.equals(opt.AVERAGE, "weighted"), "all_positives", "1")
        share = t"""{weight} / SUM(CASE WHEN roc_auc IS NOT NULL
            THEN {weight} END) OVER (PARTITION BY {self._keys.columns})"""
        row_scale = _build_influence_scale(
            "all_positives + all_negatives", "positive_squares + negative_squares", is_corrected
        )
        return t"""SELECT *, {When(HAS_CLASS_SCORES, share, "1")} AS class_share,
            {_build_influence_scale("all_positives", "positive_squares", is_corrected)} AS positive_scale,
            {_build_influence_scale("all_negatives", "negative_squares", is_corrected)} AS negative_scale,
            {row_scale} AS row_scale
            FROM (SELECT {self._class_keys.columns}, SUM(positives) AS all_positives, SUM(negatives) AS all_negatives,
                  SUM(SIGN(positives) * squared_weight) AS positive_squares,
                  SUM(SIGN(negatives) * squared_weight) AS negative_squares, {values} FROM {self.placements}
                  GROUP BY ALL)"""

    @property
    def influences(self) -> SqlNode:
        """A query with each row's `squared_weight`, and its derivative under each metric's name."""
        return self._select_derivatives("squared_weight", is_corrected=True)

    @property
    def weighted_influences(self) -> SqlNode:
        """The rows for `get_weighted_influence`. A clustered variance has its own correction."""
        columns: SqlNode = [self._cluster_columns, "positives + negatives AS row_weight"]
        return self._select_derivatives(columns, is_corrected=False)

    def get_weighted_influence(self, name: str) -> SqlNode:
        return When(self._needs_variance[name], t"row_weight * {name}", "NULL")

    def _select_derivatives(self, other_columns: SqlNode, *, is_corrected: bool) -> SqlNode:
        def build_influence(name: str) -> SqlNode:
            value = self._request.subtract_reference(lambda role: _build_row_influence(name, role))
            return t"{When(HAS_CLASS_SCORES, t'SUM({value})', value)} AS {name}"

        columns = [
            When(is_needed, build_influence(name))
            for name, is_needed in self._needs_variance.items()
        ]
        query = t"""SELECT {self._keys.qualify_columns("placed")}, FALSE AS is_baseline, {other_columns},
            {When(HAS_CLASS_SCORES, "row_id")}, {columns} FROM {self.placements} AS placed
            JOIN ({hint_low_cardinality(self._select_class_statistics(is_corrected))}) AS statistics
            ON {self._class_keys.match_rows("placed", "statistics")}"""
        return When(HAS_CLASS_SCORES, query + t" GROUP BY ALL", query)
