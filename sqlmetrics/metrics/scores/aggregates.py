"""From points to one row per group with its score metrics."""

from functools import cached_property
from typing import NamedTuple

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.metrics.base import MetricFormulas, Role, ScoreInput
from sqlmetrics.metrics.scores.definitions import ROC_AUC_ERROR, SCORE_METRICS
from sqlmetrics.metrics.scores.delong import CAN_COUNT_RANKS, ScoreInfluences
from sqlmetrics.metrics.scores.points import CLASS_KEYS, ScorePoints, rank_points
from sqlmetrics.metrics.scores.reading import build_equal_width_bin
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES
from sqlmetrics.templating import (
    TRUE,
    Condition,
    Cte,
    SqlNode,
    UnionAll,
    When,
    list_terms,
    parse_sql,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

_ECE_BIN_COUNT = 10


def needs_score_input(formulas: MetricFormulas, *inputs: ScoreInput) -> Condition:
    return formulas.is_any_requested(
        name for name, metric in SCORE_METRICS.items() if metric.score_input in inputs
    )


def average_classes(name: str) -> SqlNode:
    """A class that the group lacks has a NULL value, which the average ignores."""
    metric = SCORE_METRICS.get(name)
    if not (metric and metric.is_multiclass and metric.score_input is ScoreInput.RANKS):
        return "NULL"
    weighted = f"SUM(support * {name}) / SUM(support)"
    return When(op.equals(opt.AVERAGE, "weighted"), weighted, f"AVG({name})")


class ScoreColumn(NamedTuple):
    is_needed: Condition
    name: str
    # None for an aggregate over the rows' influences.
    score_input: ScoreInput | None
    value: SqlNode


class ScoreAggregates:
    """Each *part* is a query with every needed column, per group and role, so parts can be stacked."""

    def __init__(self, formulas: MetricFormulas, points: ScorePoints) -> None:
        self._formulas, self.points = formulas, points
        self._keys = points.keys.columns
        self._role_keys = [self._keys, "is_baseline"]
        self.is_needed = formulas.is_any_requested(SCORE_METRICS)
        self._needs_variance = {
            name: formulas.request.needs_variance
            & formulas.is_any_requested([name])
            & (TRUE if metric.score_input is ScoreInput.RANKS else ~HAS_CLASS_SCORES)
            for name, metric in SCORE_METRICS.items()
            if metric.interval
        }
        self.influences = ScoreInfluences(points, self._needs_variance)

    @cached_property
    def columns(self) -> list[ScoreColumn]:
        def bind_options(name: str) -> SqlNode:
            metric = SCORE_METRICS[name]
            if not metric.options:
                return metric.formula
            terms: dict[str, SqlNode] = {
                term: term for term in list_terms(parse_sql(metric.formula))
            }
            return substitute_terms(metric.formula, terms | metric.option_terms)

        return [
            *(
                ScoreColumn(
                    self._formulas.is_any_requested([name]),
                    name,
                    metric.score_input,
                    bind_options(name),
                )
                for name, metric in SCORE_METRICS.items()
            ),
            ScoreColumn(
                opt.BINS.is_given, stored_format.ROC_AUC_ERROR, ScoreInput.RANKS, ROC_AUC_ERROR
            ),
            *(
                ScoreColumn(
                    is_needed,
                    stored_format.VARIANCE_PREFIX + name,
                    None,
                    t"SUM(squared_weight * {name} * {name})",
                )
                for name, is_needed in self._needs_variance.items()
            ),
        ]

    def select_points(
        self,
        rows: SqlNode,
        role: Role = Role.MODEL,
        score: str = "score",
        condition: SqlNode = "TRUE",
    ) -> SqlNode:
        return t"""SELECT {self._keys}, {role is Role.REFERENCE} AS is_baseline, {CLASS_KEYS.columns}, {score} AS score,
            positives, negatives FROM {rows} WHERE {condition}"""

    def rank_points(self, points: SqlNode) -> SqlNode:
        return rank_points(points, [self._role_keys, CLASS_KEYS.columns])

    def _aggregate_input(
        self, score_input: ScoreInput | None, rows: SqlNode, other_columns: SqlNode = None
    ) -> SqlNode:
        values = [
            When(
                column.is_needed,
                t"{column.value if column.score_input is score_input else 'NULL'} AS {column.name}",
            )
            for column in self.columns
        ]
        return t"SELECT {self._role_keys}, {other_columns}, {values} FROM ({rows}) GROUP BY ALL"

    def _aggregate_ranks(self, ranks: SqlNode) -> SqlNode:
        values = [When(c.is_needed, t"{average_classes(c.name)} AS {c.name}") for c in self.columns]
        per_class = self._aggregate_input(
            ScoreInput.RANKS, ranks, ["class", "SUM(positives) AS support"]
        )
        averaged = t"SELECT {self._role_keys}, {values} FROM ({per_class}) GROUP BY ALL"
        return When(HAS_CLASS_SCORES, averaged, self._aggregate_input(ScoreInput.RANKS, ranks))

    def group_by_calibration_bin(self, points: SqlNode) -> SqlNode:
        return t"""SELECT {self._role_keys}, {build_equal_width_bin(str(_ECE_BIN_COUNT))} AS bin,
            SUM(positives) AS positives,
            SUM(negatives) AS negatives, SUM(score * (positives + negatives)) AS score_sum FROM ({points})
            GROUP BY ALL"""

    def build_parts(self, ranks: SqlNode, points: SqlNode) -> SqlNode:
        # Of a row's class scores, only that of its actual class counts.
        rows = When(HAS_CLASS_SCORES, t"SELECT * REPLACE (0 AS negatives) FROM ({points})", points)
        bins = self.group_by_calibration_bin(points)
        parts = {
            ScoreInput.RANKS: self._aggregate_ranks(ranks),
            ScoreInput.ROWS: self._aggregate_input(ScoreInput.ROWS, rows),
            ScoreInput.BINS: self._aggregate_input(ScoreInput.BINS, bins),
        }
        return [
            When(needs_score_input(self._formulas, score_input), part)
            for score_input, part in parts.items()
        ]

    def build_all_parts(self) -> SqlNode:
        """Return the parts from the source's rows, by the fastest method that serves the request."""
        formulas, points = self._formulas, self.points
        delong, rows = self.influences, points.row_points
        needs_variance, is_binned = delong.is_needed, opt.BINS.is_given
        # A paired request has the reference's score on each row instead.
        prior = (
            None
            if formulas.request.is_paired
            else self.select_points(points.prior_points, Role.REFERENCE)
        )
        has_prior = formulas.dataset.reference.exists
        placed = [
            self.select_points(delong.placements, role, f"{role}score")
            for role in formulas.request.variance_roles
        ]
        scored = When(needs_variance, placed, self.select_points(rows))
        other_rank_metrics = (
            n
            for n, m in SCORE_METRICS.items()
            if m.score_input is ScoreInput.RANKS and n != "roc_auc"
        )
        is_auc_only = (
            formulas.is_any_requested(["roc_auc"])
            & ~is_binned
            & ~formulas.is_any_requested(other_rank_metrics)
        )
        can_sort = is_auc_only & ~needs_variance & CAN_COUNT_RANKS
        ties = Cte(
            "score_ties",
            "Whether grouping by score is faster than sorting the rows. The result is the same.",
            t"""SELECT 4 * APPROX_COUNT_DISTINCT(score) < COUNT(*) AS has_ties FROM (SELECT score
            FROM {rows} LIMIT 100000)""",
            is_materialized=True,
        )
        grouped = When(
            is_binned,
            self.select_points(points.build_bin_points(), score="bin"),
            When(
                can_sort,
                self.select_points(rows, condition=t"(SELECT has_ties FROM {ties})"),
                scored,
            ),
        )
        ungrouped = self.select_points(rows, condition=t"(SELECT NOT has_ties FROM {ties})")
        ranks = [
            When(
                is_auc_only & needs_variance,
                [delong.ranks, prior and When(has_prior, self.rank_points(prior))],
                self.rank_points(UnionAll([grouped, When(has_prior, prior)])),
            ),
            When(can_sort, points.collapse_to_one_rank(ungrouped)),
        ]
        return [
            self.build_parts(UnionAll(ranks), UnionAll([scored, When(has_prior, prior)])),
            When(needs_variance, self._aggregate_input(None, delong.influences)),
        ]

    def _list_role_columns(self) -> list[tuple[Role, ScoreColumn]]:
        return [
            (role, column)
            for role in Role
            for column in self.columns
            if role is Role.MODEL or column.name in SCORE_METRICS
        ]

    def merge_parts(self, parts: SqlNode) -> Cte:
        values = [
            When(
                column.is_needed,
                t"""CAST(MAX(CASE WHEN is_baseline = {role is Role.REFERENCE} THEN {column.name} END) AS DOUBLE)
                AS {role}{column.name}""",
            )
            for role, column in self._list_role_columns()
        ]
        query = t"SELECT {self._keys}, {values} FROM ({UnionAll(parts)}) GROUP BY ALL"
        return Cte("score_metrics", "The metrics of scores per group.", query)

    def join_metrics(
        self, rows: SqlNode, score_metrics: SqlNode, other_columns: SqlNode = None
    ) -> SqlNode:
        """Return a query for `rows`, which have the group keys, with their group's score metrics."""
        columns = [
            When(column.is_needed, role + column.name) for role, column in self._list_role_columns()
        ]
        return t"""SELECT counts.*, {columns}, {other_columns} FROM {rows} AS counts
            LEFT JOIN {score_metrics} AS scores ON {self.points.keys.match_rows("counts", "scores")}"""
