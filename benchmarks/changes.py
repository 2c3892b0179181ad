"""`explain_change`, against the same group-bys after a fetch into Polars."""

import datetime
from functools import partial

import polars as pl

import sqlmetrics as sm
from benchmarks.harness import Peer, run_benchmark

_SPLIT = datetime.date(2024, 3, 1)
_TABLE_SQL = """CREATE TEMP TABLE segmented AS SELECT
    region, model AS shop, day, churned, flagged, spend, forecast,
    ['basic', 'plus', 'family'][CAST(hash(id || 'plan') % 3 AS INTEGER) + 1] AS plan,
    ['web', 'app', 'phone', 'store', 'partner'][CAST(hash(id || 'channel') % 5 AS INTEGER) + 1] AS channel,
    CAST(18 + hash(id || 'age') % 60 AS INTEGER) AS age
FROM predictions"""
_COLUMN_SETS = {
    "4 text columns": ["region", "shop", "plan", "channel"],
    "3 text columns and a number": ["region", "shop", "plan", "age"],
}
_KEYS = ["column_name", "segment"]
# Each metric's actual and predicted column, and its aggregate.
_METRICS = {
    "f1": (
        "churned",
        "flagged",
        2
        * (pl.col("churned") * pl.col("flagged")).sum()
        / (pl.col("churned") + pl.col("flagged")).sum(),
    ),
    "mae": ("spend", "forecast", (pl.col("spend") - pl.col("forecast")).abs().mean()),
}


def _compute_with_sqlmetrics(connection, metric, columns):
    actual, predicted, _ = _METRICS[metric]
    arguments = {"actual": actual, "predicted": predicted, "date": "day", "split": _SPLIT}
    return sm.explain_change(
        "segmented", db=connection, metric=metric, columns=columns, **arguments
    ).df()


def _compute_with_polars(connection, metric, columns):
    """Compute each segment's rows and value per period, without effects or tests."""
    actual, predicted, value = _METRICS[metric]
    frame = connection.sql(
        f"SELECT {', '.join(columns)}, day, {actual}, {predicted} FROM segmented"
    ).pl()
    period = pl.col("day") >= _SPLIT
    ranges = [
        sum(
            (pl.col(name) > pl.col(name).quantile(index / 5)).cast(pl.Int8) for index in range(1, 5)
        ).alias(name)
        for name in columns
        if frame.schema[name].is_numeric()
    ]
    rows = frame.lazy().with_columns(period.alias("is_after"), *ranges).drop_nulls(actual)
    totals = pl.collect_all(
        rows.group_by(name, "is_after")
        .agg(n=pl.len(), value=value)
        .select(
            "is_after", "n", "value", column_name=pl.lit(name), segment=pl.col(name).cast(pl.String)
        )
        for name in columns
    )
    periods = pl.col("is_after").replace_strict({False: "before", True: "after"})
    return (
        pl.concat(totals)
        .with_columns(periods)
        .pivot("is_after", index=_KEYS, values=["n", "value"])
    )


def run_suite(connection, directory):
    connection.execute(_TABLE_SQL)
    for title, columns in _COLUMN_SETS.items():
        for metric in _METRICS:
            run_polars = partial(_compute_with_polars, connection, metric, columns)
            run_benchmark(
                f"explain_change, {title}, {metric}",
                partial(_compute_with_sqlmetrics, connection, metric, columns),
                # Polars numbers its ranges, so they cannot be matched by name.
                [Peer("Polars group-bys", run_polars, 2, is_comparable="age" not in columns)],
                _KEYS,
            )
    connection.execute("DROP TABLE segmented")
