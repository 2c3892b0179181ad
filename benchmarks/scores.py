"""Exact and binned AUC, and the default thresholds, on three score distributions."""

import polars as pl
import polars_ds
from sklearn.metrics import roc_auc_score

import sqlmetrics as sm
from benchmarks.data import GROUPINGS
from benchmarks.harness import Peer, run_benchmark
from benchmarks.peers import evaluate_groups

SCORE_DISTRIBUTIONS = {"even": "score", "skewed": "pow(score, 20)", "tied": "round(score, 2)"}

TEXTBOOK_SQL = """
SELECT {keys}, sum(positives * (negatives_below - negatives / 2)) / sum(positives) / sum(negatives) AS roc_auc
FROM (
    SELECT *, sum(negatives) OVER (PARTITION BY {keys} ORDER BY score ROWS UNBOUNDED PRECEDING) AS negatives_below
    FROM (
        SELECT {keys}, score, sum(churned)::DOUBLE AS positives, sum(1 - churned)::DOUBLE AS negatives
        FROM scored WHERE churned IS NOT NULL GROUP BY ALL))
GROUP BY ALL
"""


def _build_rank_auc():
    actual = pl.col("churned").cast(pl.Float64)
    positives = actual.sum()
    ordered_pairs = (pl.col("score").rank() * actual).sum() - positives * (positives + 1) / 2
    return ordered_pairs / positives / (pl.len() - positives)


def _benchmark_scores(connection, distribution, grouping):
    keys = GROUPINGS[grouping]
    key_list = ", ".join(keys)
    arguments = {"db": connection, "actual": "churned", "score": "score", "by": keys}

    def select_rows():
        return connection.sql(
            f"SELECT {key_list}, churned, score FROM scored WHERE churned IS NOT NULL"
        )

    def build_polars_runner(auc):
        return lambda: select_rows().pl().group_by(keys).agg(roc_auc=auc)

    def run_sklearn():
        return evaluate_groups(
            select_rows().df(),
            keys,
            lambda rows: {"roc_auc": roc_auc_score(rows.churned, rows.score)},
        )

    peers = [
        Peer(
            "textbook SQL", lambda: connection.execute(TEXTBOOK_SQL.format(keys=key_list)).df(), 2
        ),
        Peer("scikit-learn", run_sklearn, 3),
        Peer("Polars", build_polars_runner(_build_rank_auc()), 1),
        Peer("polars-ds", build_polars_runner(polars_ds.query_roc_auc("churned", "score")), 1),
    ]
    title = f"{distribution} scores, {grouping}"
    times = run_benchmark(
        f"exact AUC, {title}",
        lambda: sm.classification("scored", metrics="roc_auc", **arguments).df(),
        peers,
        keys,
    )
    if len(keys) == 1:
        fastest = peers[times.index(min(times))]
        exact_peers = [Peer(f"{fastest.name}, exact AUC", fastest.run, 8, is_comparable=False)]
        binned = {"metrics": "roc_auc", "bins": 1024}
        run_benchmark(
            f"binned AUC, {title}",
            lambda: sm.classification("scored", **binned, **arguments).df(),
            exact_peers,
        )
        run_benchmark(
            f"thresholds, {title}", lambda: sm.thresholds("scored", **arguments).df(), exact_peers
        )


def run_suite(connection, directory):
    for distribution, score in SCORE_DISTRIBUTIONS.items():
        columns = f"region, model, day, churned, {score} AS score"
        connection.execute(
            f"CREATE OR REPLACE TABLE scored AS SELECT {columns} FROM predictions; CHECKPOINT"
        )
        for grouping in GROUPINGS:
            _benchmark_scores(connection, distribution, grouping)
