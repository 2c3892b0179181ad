"""`cluster`, with 20 rows per cluster, against a bare GROUP BY and a cluster bootstrap."""

from functools import partial

import numpy as np
import pandas as pd

import sqlmetrics as sm
from benchmarks.harness import Peer, run_benchmark

_ROUND_COUNT = 200
_TABLE_SQL = """CREATE TEMP TABLE panel AS SELECT churned, flagged, score, spend, forecast,
    CAST(hash(id, 11) % (SELECT count(*) // 20 FROM predictions) AS BIGINT) AS customer FROM predictions"""
# Each case's query, arguments, and the numerator and denominator per row of its last metric.
_CASES = {
    "classification": (
        sm.classification,
        {"actual": "churned", "predicted": "flagged"},
        ("f1", "2 * churned * flagged", "churned + flagged"),
    ),
    "mae": (
        sm.regression,
        {"actual": "spend", "predicted": "forecast", "metrics": "mae", "baseline": "none"},
        ("mae", "abs(forecast - spend)", "1"),
    ),
    "regression": (
        sm.regression,
        {"actual": "spend", "predicted": "forecast"},
        ("mae", "abs(forecast - spend)", "1"),
    ),
}


def _run_bootstrap(connection, metric, numerator, denominator):
    """Resample each cluster's sums, which is faster than resampling its rows."""
    rows = connection.sql(f"""SELECT customer, {numerator} AS numerator, {denominator} AS denominator
        FROM panel WHERE numerator IS NOT NULL""").fetchnumpy()
    customers = rows.pop("customer")
    sums = np.array([np.bincount(customers, values) for values in rows.values()])
    random, count = np.random.default_rng(0), sums.shape[1]
    draws = (
        np.bincount(random.integers(0, count, count), minlength=count) for _ in range(_ROUND_COUNT)
    )
    low, high = np.quantile([np.divide(*(sums @ draw)) for draw in draws], [0.025, 0.975])
    return pd.DataFrame({f"{metric}_low": [low], f"{metric}_high": [high]})


def run_suite(connection, directory):
    connection.execute(_TABLE_SQL)
    bare_sql = "SELECT sum(n * n) FROM (SELECT count(*) AS n FROM panel GROUP BY customer)"
    bare = Peer("a bare GROUP BY", lambda: connection.sql(bare_sql).df(), 0.5, is_comparable=False)
    for name, (query_function, arguments, ratio) in _CASES.items():
        query = partial(query_function, "panel", db=connection, ci=0.95, **arguments)
        run_benchmark(
            f"{name} with cluster",
            lambda query=query: query(cluster="customer").df(),
            [
                bare,
                Peer("without cluster", lambda query=query: query().df(), is_comparable=False),
                Peer("NumPy cluster bootstrap", partial(_run_bootstrap, connection, *ratio), 50),
            ],
            tolerance=0.01,
        )
    auc = partial(
        sm.classification,
        "panel",
        db=connection,
        actual="churned",
        score="score",
        metrics="roc_auc",
        ci=0.95,
    )
    run_benchmark(
        "roc_auc with cluster",
        lambda: auc(cluster="customer").df(),
        [bare, Peer("without cluster", lambda: auc().df(), is_comparable=False)],
    )
    connection.execute("DROP TABLE panel")
