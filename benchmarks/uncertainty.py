"""`ci`, `compare` and `segments`."""

from itertools import combinations

import polars as pl
from fairlearn.metrics import MetricFrame
from sklearn import metrics as sk

import sqlmetrics as sm
from benchmarks.data import GROUPINGS
from benchmarks.harness import Peer, run_benchmark

_TASKS = {
    sm.classification: {"actual": "churned", "predicted": "flagged"},
    sm.regression: {"actual": "spend", "predicted": "forecast"},
}
# Adds a second model and more segment columns. `flagged` is random for region 'west' and age < 30.
_EXTENDED_TABLE_SQL = """CREATE TEMP TABLE extended AS SELECT
    region, model AS shop, day, churned, spend, forecast, score,
    ['basic', 'plus', 'family'][CAST(hash(id, 1) % 3 AS INTEGER) + 1] AS plan,
    CAST(18 + hash(id, 2) % 60 AS INTEGER) AS age, hash(id, 3) % 1000003 / 1000 AS basket,
    CAST(if(region = 'west' AND age < 30, hash(id, 4) % 2 = 0, score >= 0.7) AS INTEGER) AS flagged,
    (score + hash(id, 5) % 1000003 / 4000012) / 1.25 AS old_score, CAST(old_score >= 0.65 AS INTEGER) AS old_flag,
    forecast * 0.9 AS old_forecast, id // 20 AS customer_id
FROM predictions"""
_SEGMENT_COLUMNS = ["region", "shop", "plan", "day", "age", "basket"]


def _benchmark_intervals(connection):
    for query_function, columns in _TASKS.items():
        for grouping, keys in GROUPINGS.items():

            def run_query(query_function=query_function, options=columns | {"by": keys}, **ci):
                return query_function("predictions", db=connection, **options, **ci).df()

            run_benchmark(
                f"{query_function.__name__} with ci, {grouping}",
                lambda run_query=run_query: run_query(ci=0.95),
                [Peer("without ci", run_query, 0.8)],
                keys,
            )


def _benchmark_bootstrap(connection):
    rows = connection.sql(
        "SELECT region, churned, flagged FROM predictions WHERE churned IS NOT NULL LIMIT 200000"
    ).df()
    metrics = {
        name: getattr(sk, f"{name}_score") for name in ("accuracy", "precision", "recall", "f1")
    }

    def run_bootstrap():
        frame = MetricFrame(
            metrics=metrics,
            y_true=rows.churned.astype(int),
            y_pred=rows.flagged,
            sensitive_features=rows.region,
            n_boot=100,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        )
        low, high = frame.by_group_ci
        return low.add_suffix("_low").join(high.add_suffix("_high")).reset_index()

    run_benchmark(
        "ci, 200,000-row DataFrame",
        lambda: sm.classification(
            rows, actual="churned", predicted="flagged", by="region", ci=0.95
        ).df(),
        [Peer("fairlearn, 100 rounds", run_bootstrap, 100)],
        ["region"],
        tolerance=0.01,
    )


def _benchmark_compare(connection):
    label_metrics = ["accuracy", "precision", "recall", "f1"]
    cases = [
        (
            sm.classification,
            {"actual": "churned", "predicted": ["old_flag", "flagged"], "metrics": label_metrics},
        ),
        (
            sm.regression,
            {
                "actual": "spend",
                "predicted": ["old_forecast", "forecast"],
                "metrics": ["mae", "rmse", "r2"],
            },
        ),
        (
            sm.classification,
            {"actual": "churned", "score": ["old_score", "score"], "metrics": ["roc_auc"]},
        ),
    ]
    for query_function, arguments in cases:
        for grouping, keys in GROUPINGS.items():
            options = {
                "db": connection,
                "by": [key.replace("model", "shop") for key in keys],
                **arguments,
            }
            run_benchmark(
                f"compare, {arguments['metrics'][-1]}, {grouping}",
                lambda options=options: sm.compare("extended", **options).df(),
                [
                    Peer(
                        f"{query_function.__name__} of both",
                        lambda query_function=query_function, options=options: query_function(
                            "extended", **options
                        ).df(),
                        0.5,
                        is_comparable=False,
                    )
                ],
            )


def _compute_polars_segments(connection, error):
    """Compute only the group-bys, without significance tests or baselines."""
    rows = (
        connection.sql(f"SELECT {', '.join(_SEGMENT_COLUMNS)}, {error} AS error FROM extended")
        .pl()
        .lazy()
    )
    ranges = [
        sum(
            (pl.col(name) > pl.col(name).quantile(index / 5)).cast(pl.Int8) for index in range(1, 5)
        ).alias(name)
        for name in _SEGMENT_COLUMNS[3:]
    ]
    levels = rows.with_columns(ranges).drop_nulls("error").collect().lazy()
    grouping_sets = [*combinations(_SEGMENT_COLUMNS, 1), *combinations(_SEGMENT_COLUMNS, 2)]
    return pl.collect_all(
        [levels.group_by(keys).agg(pl.len(), pl.col("error").mean()) for keys in grouping_sets]
    )


def _benchmark_segments(connection):
    errors = {"accuracy": "churned <> flagged", "mae": "abs(spend - forecast)"}
    for columns, (metric, error) in zip(_TASKS.values(), errors.items(), strict=True):
        run_benchmark(
            f"segments, 6 columns, {metric}",
            lambda columns=columns, metric=metric: sm.segments(
                "extended", db=connection, columns=_SEGMENT_COLUMNS, metric=metric, **columns
            ).df(),
            [
                Peer(
                    "Polars group-bys",
                    lambda error=error: _compute_polars_segments(connection, error),
                    2,
                    is_comparable=False,
                )
            ],
        )


def _benchmark_segment_searches(connection):
    """Time each other kind of search against the plain one by accuracy."""

    def find_segments(metric="accuracy", **arguments):
        return sm.segments(
            "extended", db=connection, columns=_SEGMENT_COLUMNS, actual="churned", metric=metric, **arguments
        ).df()  # fmt: skip

    searches = {
        "roc_auc": {"metric": "roc_auc", "score": "score"},
        "roc_auc, champion": {"metric": "roc_auc", "score": "old_score", "champion": "score"},
        "accuracy, champion": {"predicted": "flagged", "champion": "old_flag"},
        "accuracy, clustered": {"predicted": "flagged", "cluster": "customer_id"},
    }
    plain_search = Peer(
        "by accuracy", lambda: find_segments(predicted="flagged"), is_comparable=False
    )
    for name, arguments in searches.items():
        run_benchmark(
            f"segments, 6 columns, {name}",
            lambda arguments=arguments: find_segments(**arguments),
            [plain_search],
        )


def run_suite(connection, directory):
    connection.execute(_EXTENDED_TABLE_SQL)
    for benchmark in (
        _benchmark_intervals,
        _benchmark_compare,
        _benchmark_segments,
        _benchmark_segment_searches,
        _benchmark_bootstrap,
    ):
        benchmark(connection)
    connection.execute("DROP TABLE extended")
