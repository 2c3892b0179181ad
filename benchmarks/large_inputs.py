"""Inputs of 10 and 100 times `--rows`, under a memory limit."""

import time

import sqlmetrics as sm
from benchmarks.data import create_large_warehouse

_GENERATED_ROWS_SQL = """SELECT i % 7 AS shop, hash(i) % 5 = 0 AS actual, hash(i) % 4 = 0 AS predicted
FROM range(?) AS ids(i)"""


def _time_single_run(title, query_function, source, memory_limit, **arguments):
    start = time.perf_counter()
    query_function(source, memory_limit=memory_limit, **arguments)
    print(
        f"| {title}, {memory_limit} limit | {1000 * (time.perf_counter() - start):,.0f} | | | | finishes |",
        flush=True,
    )


def run_suite(connection, directory):
    row_count = 10 * connection.table("predictions").shape[0]
    table = {"source": "predictions", "db": create_large_warehouse(directory, row_count)}
    grouped = {**table, "memory_limit": "500MB", "by": ["region", "model", "day"]}
    _time_single_run(
        f"classification, {row_count:,} rows",
        sm.classification,
        **grouped,
        actual="churned",
        predicted="flagged",
    )
    _time_single_run(
        f"regression, {row_count:,} rows",
        sm.regression,
        **grouped,
        actual="spend",
        predicted="forecast",
    )
    _time_single_run(
        f"exact AUC, {row_count:,} rows, ungrouped",
        sm.classification,
        **table,
        memory_limit="2GB",
        actual="churned",
        score="score",
        metrics="roc_auc",
    )
    _time_single_run(
        f"classification, {10 * row_count:,} generated rows",
        sm.classification,
        sm.query(_GENERATED_ROWS_SQL, [10 * row_count]),
        "500MB",
        by="shop",
    )
