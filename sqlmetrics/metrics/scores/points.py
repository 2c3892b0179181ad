"""The score summary: *points*, each with the weight of positives and negatives at a score or bin.

With a score per class, each class is evaluated against the rest, under the key `class`.
"""

from functools import cached_property

from sqlmetrics.metrics.confusion.counts import CELL_WEIGHT, ConfusionCounts
from sqlmetrics.metrics.scores.class_scores import CLASS_COUNT, find_class_index
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES
from sqlmetrics.preprocessing.grouping import Keys, hint_low_cardinality
from sqlmetrics.preprocessing.labels import Label
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.templating import Conjunction, Cte, Granularity, SqlNode, When
from sqlmetrics.templating import operators as op

CLASS_KEYS = Keys.from_name("class", HAS_CLASS_SCORES)
ROW_SCORE = When(HAS_CLASS_SCORES, "class_scores[class] AS score", "score")


def build_running_sum(column: str, keys: SqlNode, order_column: str) -> SqlNode:
    """Return the sum from the highest `order_column` down to the current row."""
    return t"SUM({column}) OVER (PARTITION BY {keys} ORDER BY {order_column} DESC ROWS UNBOUNDED PRECEDING)"


def rank_points(points: SqlNode, keys: SqlNode) -> SqlNode:
    """From a query for points to one with the columns of `ScoreInput.RANKS`."""
    return t"""SELECT {keys}, positives, negatives,
        {build_running_sum("positives", keys, "score")} AS tp, {build_running_sum("negatives", keys, "score")} AS fp,
        SUM(positives) OVER (PARTITION BY {keys}) AS all_positives,
        SUM(negatives) OVER (PARTITION BY {keys}) AS all_negatives
        FROM (SELECT {keys}, score, SUM(positives) AS positives, SUM(negatives) AS negatives FROM ({points})
        GROUP BY ALL)"""


class ScorePoints:
    def __init__(self, confusion: ConfusionCounts) -> None:
        self.confusion, self.dataset, self.keys = confusion, confusion.dataset, confusion.keys

    def split_weight(
        self,
        columns: SqlNode,
        rows: SqlNode,
        conditions: SqlNode,
        weight: SqlNode,
        label: Label | None = None,
    ) -> SqlNode:
        """Return a query with `columns`, `positives` and `negatives`, for each of `rows` and each class."""
        label = label or self.confusion.labels[0]
        is_positive = When(
            HAS_CLASS_SCORES, t"{find_class_index(label)} = class", label.is_positive
        )
        share = t"COALESCE(CAST({is_positive} AS DOUBLE), 0)"
        values = [
            columns,
            CLASS_KEYS.columns,
            t"{weight} * {share} AS positives",
            t"{weight} * (1 - {share}) AS negatives",
        ]
        condition = Conjunction(conditions)
        return When(
            HAS_CLASS_SCORES,
            t"SELECT {values} FROM {rows} CROSS JOIN RANGE(1, {CLASS_COUNT} + 1) AS classes(class) WHERE {condition}",
            t"SELECT {values} FROM {rows} WHERE {condition}",
        )

    def split_row_weight(self, columns: SqlNode, rows: SqlNode) -> SqlNode:
        """`split_weight` for the valid ones of the scan's rows."""
        return self.split_weight(
            columns,
            rows,
            [self.confusion.scan.is_complete, self.confusion.has_all_labels],
            ROW_WEIGHT,
        )

    @cached_property
    def row_points(self) -> SqlNode:
        grouping = self.dataset.grouping
        query = self.split_row_weight(
            [grouping.row_keys.columns, ROW_SCORE], self.confusion.scan.rows
        )
        points = Cte(
            "row_points",
            "Each row's score, and its weight as a positive or a negative.",
            query,
            Granularity.ROWS,
        )
        return grouping.add_totals(points, "points", Granularity.ROWS)

    def build_bin_points(self, aggregates: SqlNode = None) -> Cte:
        confusion = self.confusion
        conditions = [confusion.scan.is_valid, confusion.has_all_labels]
        split = Cte(
            "binned_weights",
            "Each binned count's weight as positives or negatives.",
            self.split_weight(
                "* EXCLUDE (actual, predicted)", confusion.binned, conditions, CELL_WEIGHT
            ),
        )
        query = t"""SELECT {self.keys.columns}, bin, SUM(positives) AS positives, SUM(negatives) AS negatives,
            {aggregates}
            FROM {self.dataset.grouping.add_totals(split, "bins")} GROUP BY ALL"""
        return Cte("bin_points", "Positives and negatives per group and score bin.", query)

    @cached_property
    def prior_points(self) -> Cte:
        def select_prior(keys: SqlNode, rows: SqlNode) -> SqlNode:
            return t"""SELECT {keys}, {CLASS_KEYS.columns}, SUM(positives) AS positives, SUM(negatives) AS negatives,
                SUM(positives) / SUM(positives + negatives) AS score FROM ({rows}) GROUP BY ALL"""

        reference, training = self.dataset.reference, self.confusion.training
        strata, keys = reference.strata_keys, (self.keys + reference.strata_keys).columns
        per_group = select_prior(
            keys, self.split_weight(keys, self.confusion.validated, "is_valid", CELL_WEIGHT)
        )
        training_rows = self.split_weight(
            strata.columns, training.counts, training.is_valid, "weight", training.label
        )
        trained = t"""SELECT scored.* REPLACE (COALESCE(stratum.score, overall.score) AS score)
            FROM ({per_group}) AS scored
            LEFT JOIN ({select_prior(strata.columns, training_rows)}) AS stratum
            ON {(strata + CLASS_KEYS).match_rows("scored", "stratum")}
            LEFT JOIN ({select_prior(None, training_rows)}) AS overall
            ON {CLASS_KEYS.match_rows("scored", "overall")}"""
        return Cte(
            "prior_points",
            "The baseline's score, which is the share of positives.",
            When(reference.is_trained, trained, per_group),
        )

    @cached_property
    def numbered_groups(self) -> Cte:
        query = t"""SELECT *, CAST(ROW_NUMBER() OVER () AS INTEGER) AS group_id
            FROM (SELECT {self.keys.columns}, COUNT(*) AS cell_count FROM {self.confusion.validated} GROUP BY ALL)"""
        description = "An integer per group, which sorts twice as fast as several keys."
        return Cte(
            "numbered_groups", description, hint_low_cardinality(query), is_materialized=True
        )

    @property
    def rank_partition(self) -> SqlNode:
        """The keys within which numbered rows are ranked. Even one partition halves the sort's speed."""
        grouping = self.dataset.grouping
        has_groups = (
            grouping.has_model_key | op.is_not_null(grouping.columns) | grouping.has_periods
        )
        return [When(has_groups, "group_id"), CLASS_KEYS.columns]

    def number_points(self, points: SqlNode, columns: SqlNode) -> SqlNode:
        """Return unweighted points with `group_id` instead of their keys, to be sorted."""
        return t"""SELECT group_id, {CLASS_KEYS.columns}, {columns}, positives > 0 AS is_positive
            FROM ({points}) AS scored
            LEFT JOIN {self.numbered_groups} AS numbered ON {self.keys.match_rows("scored", "numbered")}"""

    def collapse_to_one_rank(self, points: SqlNode) -> SqlNode:
        """Return one rank per group with the same AUC as its unweighted points, without grouping by score.

        Its `tp` is the mean, over the negatives, of the `tp` that each would have.
        """
        keys, partition = ["group_id", CLASS_KEYS.columns], self.rank_partition
        sums = t"""SELECT {keys}, COUNT(*) AS size, CAST(COUNT_IF(is_positive) AS DOUBLE) AS positives,
            SUM(first_rank * CAST(is_positive AS INTEGER)) AS rank_sum, FSUM(share * CAST(is_positive
            AS INTEGER)) AS share_sum
            FROM (SELECT {keys}, is_positive, RANK() OVER (PARTITION BY {partition} ORDER BY score ASC) AS first_rank,
                  CUME_DIST() OVER (PARTITION BY {partition} ORDER BY score ASC) AS share
                  FROM ({self.number_points(points, "score")})) GROUP BY ALL"""
        # The mean of a tie's first and last rank counts each of its pairs as 0.5.
        ordered_pairs = "ROUND(rank_sum + size * share_sum) / 2 - positives * (positives + 1) / 2"
        return t"""SELECT {self.keys.columns}, FALSE AS is_baseline, {CLASS_KEYS.columns}, positives,
            size - positives AS negatives,
            {ordered_pairs} / (size - positives) + positives / 2 AS tp, NULL AS fp, NULL AS all_positives,
            NULL AS all_negatives
            FROM ({sums}) JOIN {self.numbered_groups} USING (group_id)"""
