"""The metrics of predicted labels.

A formula reads one class's tp, fp, fn and tn, and `SUM(...)` in it runs over all classes. A
formula without one is a ratio: that of the positive class, or averaged as `average` specifies.
"""

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import StudentInterval, WilsonInterval
from sqlmetrics.metrics.base import Direction, Metric, index_metrics

LABEL_METRICS = index_metrics(
    Metric(
        "accuracy",
        "SUM(tp) / SUM(tp + fn)",
        Direction.HIGHER,
        "Share of rows predicted correctly.",
        is_default=True,
        interval=WilsonInterval("tp + fp + fn + tn"),
    ),
    Metric(
        "precision",
        "tp / (tp + fp)",
        Direction.HIGHER,
        "Share of flagged rows that are positive. NULL when nothing is flagged.",
        is_default=True,
        interval=WilsonInterval("tp + fp"),
    ),
    Metric(
        "recall",
        "tp / (tp + fn)",
        Direction.HIGHER,
        "Share of positives that are flagged. NULL without positives.",
        is_default=True,
        interval=WilsonInterval("tp + fn"),
    ),
    Metric(
        "f1",
        "2 * tp / (2 * tp + fp + fn)",
        Direction.HIGHER,
        "Harmonic mean of precision and recall. NULL when nothing is positive or flagged.",
        is_default=True,
        interval=WilsonInterval(
            "tp + fp + fn",
            to_proportion="value / (2 - value)",
            from_proportion="2 * proportion / (1 + proportion)",
        ),
    ),
    Metric(
        "fbeta",
        "(1 + beta * beta) * tp / ((1 + beta * beta) * tp + fp + beta * beta * fn)",
        Direction.HIGHER,
        "F1 with recall counting `beta` times as much as precision. NULL where F1 is.",
        options=(opt.BETA,),
        interval=WilsonInterval(),
    ),
    Metric(
        "specificity",
        "tn / (tn + fp)",
        Direction.HIGHER,
        "Share of negatives that are not flagged. NULL without negatives.",
        is_multiclass=False,
        interval=WilsonInterval("tn + fp"),
    ),
    Metric(
        "npv",
        "tn / (tn + fn)",
        Direction.HIGHER,
        "Share of unflagged rows that are negative. NULL when everything is flagged.",
        is_multiclass=False,
        interval=WilsonInterval("tn + fn"),
    ),
    Metric(
        "fpr",
        "fp / (fp + tn)",
        Direction.LOWER,
        "Share of negatives that are flagged. NULL without negatives.",
        is_multiclass=False,
        interval=WilsonInterval("fp + tn"),
    ),
    Metric(
        "fnr",
        "fn / (fn + tp)",
        Direction.LOWER,
        "Share of positives that are missed. NULL without positives.",
        is_multiclass=False,
        interval=WilsonInterval("fn + tp"),
    ),
    Metric(
        "balanced_accuracy",
        "SUM(COALESCE(tp / (tp + fn), 0)) / SUM(SIGN(tp + fn))",
        Direction.HIGHER,
        "Mean recall of the classes that actually occur.",
        interval=WilsonInterval(),
    ),
    Metric(
        "mcc",
        "SUM(tp * tn - fp * fn) "
        "/ (SQRT(SUM((tp + fp) * (tn + fn))) * SQRT(SUM((tp + fn) * (tn + fp))))",
        Direction.HIGHER,
        "Matthews correlation, -1 to 1. NULL when either column has one class.",
        interval=WilsonInterval(minimum=-1),
    ),
    Metric(
        "kappa",
        "SUM(tp * tn - fp * fn) / SUM((tp + fn) * (tn + fn))",
        Direction.HIGHER,
        "Cohen's kappa: agreement beyond chance. NULL when both columns have the same single class.",
        interval=WilsonInterval(minimum=-1),
    ),
    Metric(
        "prevalence",
        "(tp + fn) / (tp + fp + fn + tn)",
        Direction.NEITHER,
        "Share of rows that are positive.",
        is_multiclass=False,
        interval=WilsonInterval("tp + fp + fn + tn"),
    ),
    Metric(
        "share_flagged",
        "(tp + fp) / (tp + fp + fn + tn)",
        Direction.NEITHER,
        "Share of rows that are flagged.",
        is_multiclass=False,
        interval=WilsonInterval("tp + fp + fn + tn"),
    ),
    Metric(
        "lift",
        "tp * (tp + fp + fn + tn) / ((tp + fp) * (tp + fn))",
        Direction.HIGHER,
        "Precision over prevalence. NULL when nothing is flagged or positive.",
        is_multiclass=False,
        interval=StudentInterval(),
    ),
    Metric(
        "cost",
        "CASE WHEN tp + fp + fn + tn > 0 THEN fp_cost + fn_cost END",
        Direction.LOWER,
        "Total of `fp_cost` over false positives and `fn_cost` over false negatives.",
        options=(opt.FP_COST, opt.FN_COST),
        is_multiclass=False,
        interval=StudentInterval(),
    ),
)
