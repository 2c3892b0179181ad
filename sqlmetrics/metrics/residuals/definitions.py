"""The metrics of predicted numbers.

A formula has at most one AVG, MAX or MEDIAN over the rows. Within it, the formula can read
`actual`, `predicted`, `error` (predicted minus actual), `mean_error` and the metric's options.
Outside it, the formula can read other metrics and `variance`, which is the target's. `mean_error`
may only be used in a squared distance, which stored history can merge. One NaN makes an AVG NaN.
"""

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import StudentInterval
from sqlmetrics.metrics.base import Direction, Metric, index_metrics

_NAN = "CAST('NaN' AS DOUBLE)"

REGRESSION_METRICS = index_metrics(
    Metric(
        "mae",
        "AVG(ABS(error))",
        Direction.LOWER,
        "Mean absolute error.",
        is_default=True,
        interval=StudentInterval(),
    ),
    Metric(
        "mse",
        "AVG(error * error)",
        Direction.LOWER,
        "Mean squared error.",
        is_default=True,
        interval=StudentInterval(),
    ),
    Metric(
        "rmse",
        "SQRT(mse)",
        Direction.LOWER,
        "Root mean squared error.",
        is_default=True,
        interval=StudentInterval("mse", derivative="1 / (2 * rmse)", power=0.5),
    ),
    Metric(
        "r2",
        "1 - mse / variance",
        Direction.HIGHER,
        "Share of the target's variance that is predicted. NULL for a constant target.",
        is_default=True,
        interval=StudentInterval("mse", "-1 / variance", "mse / (variance * variance)", best=1),
    ),
    Metric(
        "bias",
        "AVG(error)",
        Direction.NEITHER,
        "Mean of predicted minus actual.",
        interval=StudentInterval(best=None),
    ),
    Metric(
        "mape",
        f"NULLIF(AVG(CASE WHEN error = 0 THEN 0 ELSE COALESCE(ABS(error / actual), {_NAN}) END), {_NAN})",
        Direction.LOWER,
        "Mean of |error| / |actual|, as a fraction. NULL when an actual 0 is missed.",
        interval=StudentInterval(),
    ),
    Metric(
        "smape",
        "AVG(COALESCE(2 * ABS(error) / (ABS(actual) + ABS(predicted)), 0))",
        Direction.LOWER,
        "Mean of |error| over the mean of |actual| and |predicted|, 0 to 2.",
        interval=StudentInterval(worst=2),
    ),
    Metric(
        "wape",
        "mae / AVG(ABS(actual))",
        Direction.LOWER,
        "Total |error| over total |actual|. NULL when every actual is 0.",
        interval=StudentInterval(
            "mae", "1 / AVG(ABS(actual))", scale_derivative="-wape / AVG(ABS(actual))"
        ),
    ),
    Metric("median_ae", "MEDIAN(ABS(error))", Direction.LOWER, "Median absolute error."),
    Metric("max_error", "MAX(ABS(error))", Direction.LOWER, "Largest absolute error."),
    Metric(
        "explained_variance",
        "1 - AVG((error - mean_error) * (error - mean_error)) / variance",
        Direction.HIGHER,
        "R² without the penalty for a constant bias. NULL for a constant target.",
    ),
    Metric(
        "rmsle",
        "SQRT(NULLIF(AVG(CASE WHEN actual > -1 AND predicted > -1 "
        f"THEN POWER(LN((1 + predicted) / (1 + actual)), 2) ELSE {_NAN} END), {_NAN}))",
        Direction.LOWER,
        "RMSE of ln(1 + value). NULL when a value is -1 or less.",
    ),
    Metric(
        "pinball",
        "AVG(GREATEST(-quantile * error, (1 - quantile) * error))",
        Direction.LOWER,
        "Loss of a forecast of the quantile `quantile`; half the MAE at 0.5.",
        options=(opt.QUANTILE,),
        interval=StudentInterval(),
    ),
)
