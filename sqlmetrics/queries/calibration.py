"""The query `calibration`. Empty bins are omitted, and skipped rows are one more row with a NULL bin."""

from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import MetricRequest, ResultColumn, build_count_column
from sqlmetrics.metrics.confusion.counts import ConfusionCounts, ScoreBins
from sqlmetrics.metrics.scores.points import ScorePoints
from sqlmetrics.metrics.scores.reading import build_equal_width_bin
from sqlmetrics.options import types
from sqlmetrics.preprocessing.rows import sum_weighted
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.templating import FALSE, TRUE, Cte, When
from sqlmetrics.templating import operators as op

BINS = replace(opt.BINS, help="Number of bins.", default=10)
STRATEGY = opt.Option[str](
    "strategy",
    types.KEYWORD,
    "Bins of equal width or of equal count.",
    "uniform",
    ("uniform", "quantile"),
)

_USES_QUANTILES = op.equals(STRATEGY, "quantile")
_COUNTS = ConfusionCounts(
    MetricRequest(),
    applies_threshold=FALSE,
    needs_probabilities=TRUE,
    bins=ScoreBins(
        TRUE,
        When(_USES_QUANTILES, "score", build_equal_width_bin(BINS.parameter)),
        [t"{sum_weighted('score')} AS score_sum", "MIN(score) AS lowest", "MAX(score) AS highest"],
    ),
)
_KEYS = _COUNTS.keys.columns
_SUMS = [
    "SUM(n) AS n",
    "SUM(score_sum) AS score_sum",
    "MIN(lowest) AS lowest",
    "MAX(highest) AS highest",
]
_POINTS = ScorePoints(_COUNTS).build_bin_points(_SUMS)
_QUANTILE_BINS = Cte(
    "quantile_bins",
    "A score's bin follows from the weight below it, so equal scores share a bin.",
    t"""SELECT {_KEYS}, quantile_bin AS bin, SUM(positives) AS positives, SUM(negatives) AS negatives, {_SUMS}
    FROM (SELECT *, LEAST({BINS.parameter}, 1 + COALESCE(FLOOR(1e-9 + {BINS.parameter} * (
              SUM(positives + negatives) OVER (PARTITION BY {_KEYS} ORDER BY bin ASC ROWS UNBOUNDED PRECEDING)
              - positives - negatives) / SUM(positives + negatives) OVER (PARTITION BY {_KEYS})), 0)) AS quantile_bin
          FROM {_POINTS}) GROUP BY ALL""",
)
_ALL_BINS = Cte(
    "calibration_bins",
    "The bins with their group's prevalence, and a row for the skipped rows.",
    t"""SELECT *, SUM(positives) OVER (PARTITION BY {_KEYS}) / SUM(positives + negatives) OVER (PARTITION BY
    {_KEYS}) AS prevalence
    FROM {When(_USES_QUANTILES, _QUANTILE_BINS, _POINTS)} UNION ALL BY NAME
    SELECT {_KEYS}, SUM(n) AS n_skipped FROM {_COUNTS.validated} WHERE NOT is_valid GROUP BY ALL HAVING COUNT(*) > 0""",
)
_LAYOUT = ResultLayout(
    _COUNTS.dataset,
    [
        ResultColumn("bin", "CAST(bin AS INTEGER)"),
        *map(build_count_column, ("n", "n_skipped")),
        ResultColumn("lowest_score", "lowest"),
        ResultColumn("highest_score", "highest"),
        ResultColumn("mean_score", "score_sum / (positives + negatives)"),
        ResultColumn("observed_rate", "positives / (positives + negatives)"),
        ResultColumn("baseline_rate", "prevalence"),
    ],
    row_keys=("bin",),
)

QUERY = QueryDefinition(
    "calibration",
    (*opt.SCORE_OPTIONS, BINS, STRATEGY),
    _LAYOUT,
    SqlQuery(
        _LAYOUT.build_result(lambda values: t"SELECT {values} FROM {_ALL_BINS}"),
        _LAYOUT.order,
        _COUNTS.build_validation(TRUE),
    ),
    "calibration_metrics",
    {"actual": "churned", "score": "score", "by": ["model"]},
)
