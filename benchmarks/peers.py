"""Other implementations of the default metrics, each in the fastest form that we measured."""

import numpy as np
import pandas as pd
import polars as pl
from sklearn import metrics


def evaluate_groups(frame, keys, evaluate):
    groups = frame.dropna().groupby(keys)
    return pd.DataFrame(
        [dict(zip(keys, key, strict=True)) | evaluate(rows) for key, rows in groups]
    )


def compute_sklearn_classification(rows):
    actual, predicted = rows.churned.to_numpy(int), rows.flagged.to_numpy(int)
    tn, fp, fn, tp = metrics.confusion_matrix(actual, predicted, labels=[0, 1]).ravel()
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        actual, predicted, average="binary"
    )
    return {
        "tp": tp, "fp": fp, "fn": fn, "tn": tn, "precision": precision, "recall": recall, "f1": f1,
        "accuracy": metrics.accuracy_score(actual, predicted),
        "baseline_accuracy": max(actual.mean(), 1 - actual.mean()),
    }  # fmt: skip


def compute_sklearn_report(rows):
    report = metrics.classification_report(
        rows.churned.to_numpy(int), rows.flagged, output_dict=True
    )
    return {"accuracy": report["accuracy"], "f1": report["1"]["f1-score"]}


def compute_sklearn_regression(rows):
    actual, predicted = rows.spend.to_numpy(), rows.forecast.to_numpy()
    mean = np.full(len(actual), actual.mean())
    return {
        "mae": metrics.mean_absolute_error(actual, predicted),
        "mse": metrics.mean_squared_error(actual, predicted),
        "r2": metrics.r2_score(actual, predicted),
        "baseline_mae": metrics.mean_absolute_error(actual, mean),
        "baseline_mse": metrics.mean_squared_error(actual, mean),
    }


def compute_polars_classification(rows, keys):
    actual, predicted = pl.col("churned"), pl.col("flagged")
    tp, positives, flagged, n = map(pl.col, ("tp", "positives", "flagged", "n"))
    return (
        rows.lazy()
        .drop_nulls(["churned", "flagged"])
        .group_by(keys)
        .agg(n=pl.len(), tp=(actual * predicted).sum(), positives=actual.sum(), flagged=predicted.sum())
        .select(
            *keys, n, tp, fp=flagged - tp, fn=positives - tp,
            accuracy=(n - positives - flagged + 2 * tp) / n,
            precision=tp / flagged, recall=tp / positives, f1=2 * tp / (positives + flagged),
            baseline_accuracy=pl.max_horizontal(positives, n - positives) / n,
        )
        .collect(engine="streaming")
    )  # fmt: skip


def compute_polars_regression(rows, keys):
    """Use two streaming passes, which are about 50% faster than a nested mean inside `agg`."""
    actual = pl.col("spend")
    error = pl.col("forecast") - actual
    rows = rows.lazy().drop_nulls(["spend", "forecast"])
    first_pass = (
        rows.group_by(keys)
        .agg(
            n=pl.len(), mae=error.abs().mean(), mse=(error * error).mean(),
            mean=actual.mean(), baseline_mse=actual.var(0),
        )
        .collect(engine="streaming")
        .lazy()
    )  # fmt: skip
    second_pass = (
        rows.join(first_pass.select(*keys, "mean"), on=keys)
        .group_by(keys)
        .agg(baseline_mae=(actual - pl.col("mean")).abs().mean())
    )
    joined = first_pass.join(second_pass, on=keys).with_columns(
        r2=1 - pl.col("mse") / pl.col("baseline_mse")
    )
    return joined.drop("mean").collect(engine="streaming")


CLASSIFICATION_SQL = """
SELECT *, (tp + tn) / n AS accuracy, tp / nullif(tp + fp, 0) AS precision,
    tp / nullif(tp + fn, 0) AS recall, 2 * tp / nullif(2 * tp + fp + fn, 0) AS f1,
    greatest(tp + fn, fp + tn) / n AS baseline_accuracy
FROM (
    SELECT {keys},
        count(*) FILTER (churned = 1 AND flagged = 1) AS tp, count(*) FILTER (churned = 0 AND flagged = 1) AS fp,
        count(*) FILTER (churned = 1 AND flagged = 0) AS fn, count(*) FILTER (churned = 0 AND flagged = 0) AS tn,
        tp + fp + fn + tn AS n
    FROM predictions GROUP BY ALL)
ORDER BY {keys}
"""

REGRESSION_SQL = """
WITH scored AS NOT MATERIALIZED (
    FROM predictions WHERE spend IS NOT NULL AND forecast IS NOT NULL),
errors AS (
    SELECT {keys}, count(*) AS n, avg(spend) AS mean, var_pop(spend) AS baseline_mse,
        avg(abs(forecast - spend)) AS mae, avg((forecast - spend) * (forecast - spend)) AS mse
    FROM scored GROUP BY ALL),
baseline AS (
    SELECT {keys}, avg(abs(spend - mean)) AS baseline_mae
    FROM scored JOIN errors USING ({keys}) GROUP BY ALL)
SELECT * EXCLUDE (mean), sqrt(mse) AS rmse, 1 - mse / nullif(baseline_mse, 0) AS r2
FROM errors JOIN baseline USING ({keys})
ORDER BY {keys}
"""
