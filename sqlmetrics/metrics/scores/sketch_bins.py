"""From a partition's scores to the bins of its sketches.

A first pass finds the range and the weight of the scores in each *cell* of a fixed coarse grid. A
second divides each cell into as many bins as its weight requires, so that the resolution follows
the scores wherever they are concentrated.
"""

from sqlmetrics import options as opt
from sqlmetrics.metrics.scores.aggregates import ScoreAggregates
from sqlmetrics.metrics.scores.points import CLASS_KEYS, ScorePoints
from sqlmetrics.metrics.sketches import restore_group_keys
from sqlmetrics.preprocessing.dataset import HAS_CLASS_SCORES
from sqlmetrics.preprocessing.grouping import Keys, hint_low_cardinality
from sqlmetrics.stored_sketches import build_scale_free_bin
from sqlmetrics.templating import TRUE, Condition, Cte, Granularity, SqlNode, UnionAll, When

_CELL = build_scale_free_bin(8)
# A bin gets about 1 / count of the weight or less, and AUC's error bound is under half of that.
# A count is not round, so that no weight is exactly at a limit, where the order of summation would decide.
_BIN_COUNT, _BIN_COUNT_PER_CLASS = 400.123457, 600.123457
# A bin with this many times its expected weight is searched for tied scores.
_MIN_EXCESS = 3
_LABEL = When(HAS_CLASS_SCORES, "class AS label", "1 AS label")
_WEIGHT_SUMS = ["SUM(positives) AS positive", "SUM(negatives) AS negative"]


def _separate_tied_scores(binned_rows: SqlNode, id_keys: Keys) -> SqlNode:
    """Return the bins. A score that would fill a bin by itself gets one of width 0, so it adds no error."""
    bin_keys = id_keys + Keys.from_name("low", TRUE) + Keys.from_name("width", TRUE)
    sums = ["MIN(bin_weight) AS bin_weight", *_WEIGHT_SUMS]
    bins = Cte(
        "score_bins",
        "The weight in each bin, and its score if it has only one.",
        t"""SELECT {bin_keys.columns}, CASE WHEN MIN(score) = MAX(score) THEN MIN(score) END AS score, {sums}
        FROM ({binned_rows}) GROUP BY ALL""",
        Granularity.ROWS,
        is_materialized=True,
    )

    def select_bins(rows: SqlNode) -> SqlNode:
        return t"""SELECT group_id, {_LABEL}, CASE WHEN is_exact THEN score ELSE low END AS low,
            CASE WHEN is_exact THEN 0 ELSE width END AS width, positive, negative
            FROM (SELECT *, score IS NOT NULL AND positive + negative >= bin_weight AS is_exact FROM ({rows}))"""

    is_heavy = f"(score IS NULL AND positive + negative >= {_MIN_EXCESS} * bin_weight)"
    heavy_bins = hint_low_cardinality(t"SELECT {bin_keys.columns} FROM {bins} WHERE {is_heavy}")
    # Without heavy bins, DuckDB skips this pass.
    scores = t"""SELECT {bin_keys.qualify_columns("binned")}, score, {sums} FROM ({binned_rows}) AS binned
        JOIN ({heavy_bins}) AS heavy ON {bin_keys.match_rows("binned", "heavy")} GROUP BY ALL"""
    refined = t"""SELECT group_id, label, low, width, SUM(positive) AS positive, SUM(negative) AS negative
        FROM ({select_bins(scores)}) GROUP BY ALL"""
    return UnionAll([select_bins(t"SELECT * FROM {bins} WHERE NOT {is_heavy}"), refined])


def _build_adaptive_bins(points: ScorePoints, resolves_each_class: Condition) -> SqlNode:
    id_keys = Keys.from_name("group_id", TRUE) + CLASS_KEYS
    keys = id_keys.columns
    rows = t"""SELECT {keys}, score, positives, negatives FROM {points.row_points} AS scored
        JOIN {points.numbered_groups} AS numbered ON {points.keys.match_rows("scored", "numbered")}
        WHERE positives + negatives > 0"""
    cell_sums = Cte(
        "score_cells",
        "The range and the weight of the scores in each cell.",
        t"""SELECT {keys}, {_CELL} AS cell, MIN(score) AS lowest, MAX(score) AS highest, {_WEIGHT_SUMS}
        FROM ({rows}) GROUP BY ALL""",
        Granularity.ROWS,
        is_materialized=True,
    )

    def compute_share(weight: str) -> SqlNode:
        return t"{weight} / SUM({weight}) OVER (PARTITION BY {keys})"

    bin_count = When(
        resolves_each_class,
        t"{_BIN_COUNT_PER_CLASS} * GREATEST({compute_share('positive')}, {compute_share('negative')})",
        t"{_BIN_COUNT} * {compute_share('positive + negative')}",
    )
    # Beyond 1e300, a bin's edge could overflow.
    width = t"""CASE WHEN lowest < highest AND ABS(lowest) < 1e300
        THEN POWER(2, FLOOR((LN(highest - lowest) - LN(GREATEST(bin_count, 1))) / LN(2))) ELSE 0 END"""
    cells = t"""SELECT {keys}, cell, {width} AS width, (positive + negative) / bin_count AS bin_weight
        FROM (SELECT *, {bin_count} AS bin_count FROM {cell_sums})"""
    binned_rows = t"""SELECT scores.*, width, bin_weight,
        CASE WHEN width = 0 THEN score ELSE FLOOR(score / width) * width END AS low
        FROM (SELECT *, {_CELL} AS cell FROM ({rows})) AS scores JOIN ({hint_low_cardinality(cells)}) AS cells
        ON {id_keys.match_rows("scores", "cells")} AND scores.cell = cells.cell"""
    bins = _separate_tied_scores(binned_rows, id_keys)
    return restore_group_keys(bins, points.numbered_groups, points.keys)


def build_score_bins(points: ScorePoints, resolves_each_class: Condition) -> SqlNode:
    """With `resolves_each_class`, a rare class gets as many bins as a frequent one."""
    requested_bins = t"""SELECT {points.keys.columns}, {_LABEL}, bin AS low, 1 AS width, positives AS positive,
        negatives AS negative FROM {points.build_bin_points()}"""
    return When(
        opt.BINS.is_given, requested_bins, _build_adaptive_bins(points, resolves_each_class)
    )


def build_prior_bins(points: ScorePoints) -> SqlNode:
    return t"""SELECT {points.keys.columns}, {_LABEL}, score AS low, 0 AS width, {_WEIGHT_SUMS}
        FROM {points.prior_points} WHERE positives + negatives > 0 GROUP BY ALL"""


def build_calibration_bins(scores: ScoreAggregates) -> SqlNode:
    bins = scores.group_by_calibration_bin(scores.select_points(scores.points.row_points))
    return t"""SELECT {scores.points.keys.columns}, bin, positives AS positive, negatives AS negative,
        score_sum AS sum FROM ({bins})"""
