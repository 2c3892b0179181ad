"""The metrics of scores.

A formula is an aggregate over a group's *points*. A point has the weights `positives` and
`negatives`, and further columns that depend on the metric's `score_input`:

- ROWS: its `score`.
- BINS: `score_sum`, in one of ten bins of equal width.
- RANKS: `tp` and `fp` at or above its score, which is distinct, and the group's `all_positives`
  and `all_negatives`.
"""

from sqlmetrics.inference.intervals import StudentInterval, WilsonInterval
from sqlmetrics.metrics.base import Direction, Metric, ScoreInput, index_metrics

# As in scikit-learn, a probability is clipped to machine epsilon from 0 and 1.
_LOSS = "-LN(LEAST(GREATEST({}, 2.220446049250313e-16), 1 - 2.220446049250313e-16))"
KS_DIFFERENCE = "tp / all_positives - fp / all_negatives"

SCORE_METRICS = index_metrics(
    Metric(
        "roc_auc",
        "SUM(negatives * (tp - positives / 2)) / (SUM(positives) * SUM(negatives))",
        Direction.HIGHER,
        "Probability that a positive outscores a negative; a tie counts as half. NULL with one class.",
        is_default=True,
        score_input=ScoreInput.RANKS,
        interval=WilsonInterval(is_rank_statistic=True),
    ),
    Metric(
        "average_precision",
        "SUM(positives * tp / (tp + fp)) / SUM(positives)",
        Direction.HIGHER,
        "Precision at each positive's score, averaged. NULL without positives.",
        is_multiclass=False,
        score_input=ScoreInput.RANKS,
        interval=WilsonInterval(is_rank_statistic=True),
    ),
    Metric(
        "ks",
        f"MAX(ABS({KS_DIFFERENCE}))",
        Direction.HIGHER,
        "Largest difference between recall and FPR (Kolmogorov-Smirnov). NULL with one class.",
        is_multiclass=False,
        score_input=ScoreInput.RANKS,
    ),
    Metric(
        "log_loss",
        f"SUM(positives * {_LOSS.format('score')} + negatives * {_LOSS.format('1 - score')}) "
        "/ SUM(positives + negatives)",
        Direction.LOWER,
        "Mean of -ln(the probability given to the actual class).",
        score_input=ScoreInput.ROWS,
        interval=StudentInterval(),
    ),
    Metric(
        "brier",
        "SUM(positives * (1 - score) * (1 - score) + negatives * score * score) "
        "/ SUM(positives + negatives)",
        Direction.LOWER,
        "Mean squared error of the probability.",
        is_multiclass=False,
        score_input=ScoreInput.ROWS,
        interval=StudentInterval(worst=1),
    ),
    Metric(
        "ece",
        "SUM(ABS(score_sum - positives)) / SUM(positives + negatives)",
        Direction.LOWER,
        "Mean absolute difference between score and observed rate, over ten bins of equal width.",
        is_multiclass=False,
        score_input=ScoreInput.BINS,
    ),
)

# With binned ranks, each pair within a bin counts as 0.5, where its true value is from 0 to 1.
ROC_AUC_ERROR = "SUM(positives * negatives) / 2 / (SUM(positives) * SUM(negatives))"
