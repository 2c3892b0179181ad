"""`compare_groups`."""

from functools import partial

import polars as pl

import sqlmetrics as sm
from benchmarks.harness import Peer, run_benchmark

_REFERENCE = "north"
_FLAGGED, _CHURNED = pl.col("flagged"), pl.col("churned")
_ERROR = pl.col("forecast") - pl.col("spend")
# The columns, and each metric in Polars.
_CASES = {
    "rates": (
        {"actual": "churned", "predicted": "flagged"},
        {
            "share_flagged": _FLAGGED.mean(),
            "recall": (_FLAGGED * _CHURNED).sum() / _CHURNED.sum(),
            "precision": (_FLAGGED * _CHURNED).sum() / _FLAGGED.sum(),
        },
    ),
    "errors": (
        {"actual": "spend", "predicted": "forecast"},
        {"mae": _ERROR.abs().mean(), "bias": _ERROR.mean()},
    ),
}


def _compute_polars_differences(connection, columns, metrics, keys):
    """Compute only the values and their differences, without intervals or tests."""
    names = ", ".join([*keys, "region AS group_value", *columns.values()])
    values = (
        connection.sql(f"SELECT {names} FROM predictions")
        .pl()
        .lazy()
        .drop_nulls(columns.values())
        .group_by(*keys, "group_value")
        .agg(**metrics)
        .unpivot(index=[*keys, "group_value"], variable_name="metric")
    )
    reference = pl.col("value").filter(pl.col("group_value") == _REFERENCE).first()
    difference = pl.col("value") - reference.over(*keys, "metric")
    return values.with_columns(difference=difference).collect()


def run_suite(connection, directory):
    for title, (columns, metrics) in _CASES.items():
        for grouping, keys in {"4 values": [], "4 values by 10 models": ["model"]}.items():
            options = {"group_column": "region", "reference": _REFERENCE, "by": keys, **columns}
            run_query = partial(
                sm.compare_groups, "predictions", db=connection, metrics=list(metrics), **options
            )
            run_peer = partial(_compute_polars_differences, connection, columns, metrics, keys)
            run_benchmark(
                f"compare_groups, {title}, {grouping}",
                lambda run_query=run_query: run_query().df(),
                [Peer("Polars group-bys", run_peer, 2)],
                [*keys, "group_value", "metric"],
                tolerance=1e-7,
            )
