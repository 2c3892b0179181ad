"""Table macros against the Python API, and aggregate macros against hand-written SQL."""

import sqlmetrics as sm
from benchmarks.data import GROUPINGS
from benchmarks.default_metrics import TASKS
from benchmarks.harness import Peer, measure_latency, run_benchmark

_COUNT = "count(*) FILTER (churned = {} AND flagged = {})"
_TP, _FP, _FN = _COUNT.format(1, 1), _COUNT.format(0, 1), _COUNT.format(1, 0)
HANDWRITTEN_AGGREGATES = {
    "f1_score(churned, flagged)": f"2 * {_TP} / (2 * {_TP} + {_FP} + {_FN})",
    "accuracy_score(churned, flagged)": "avg(CAST(churned = flagged AS INTEGER))",
    "mean_absolute_error(spend, forecast)": "avg(abs(forecast - spend))",
    "r2_score(spend, forecast)": "1 - avg((forecast - spend) * (forecast - spend)) / var_pop(spend)",
}


def _build_macro_runner(connection, task, table, keys):
    actual, predicted, _ = TASKS[task]
    macro_call = f"FROM {task}_metrics('{table}', actual := '{actual}', predicted := '{predicted}', by := {keys})"
    return lambda: connection.execute(macro_call).df()


def _benchmark_table_macro(connection, task, grouping):
    actual, predicted, _ = TASKS[task]
    keys = GROUPINGS[grouping]

    def run_api():
        return getattr(sm, task)(
            "predictions", db=connection, actual=actual, predicted=predicted, by=keys
        ).df()

    run_macro = _build_macro_runner(connection, task, "predictions", keys)
    run_benchmark(
        f"{task}_metrics, {grouping}", run_macro, [Peer("the Python API", run_api, 1 / 1.2)], keys
    )


def _benchmark_aggregate_macro(connection, macro_call, grouping):
    keys = GROUPINGS[grouping]

    def build_runner(value):
        query = f"SELECT {', '.join(keys)}, {value} AS value FROM predictions GROUP BY ALL"
        return lambda: connection.execute(query).df()

    handwritten_peer = Peer(
        "by hand, no checks", build_runner(HANDWRITTEN_AGGREGATES[macro_call]), 1 / 1.5
    )
    run_benchmark(
        f"{macro_call.split('(')[0]}, {grouping}",
        build_runner(macro_call),
        [handwritten_peer],
        keys,
    )


def run_suite(connection, directory):
    sm.install(connection, temporary=True)
    connection.execute("CREATE OR REPLACE TEMP TABLE small_table AS FROM predictions LIMIT 2000")
    for task in TASKS:
        for grouping in GROUPINGS:
            _benchmark_table_macro(connection, task, grouping)
        measure_latency(
            f"{task}_metrics, 2,000 rows",
            _build_macro_runner(connection, task, "small_table", ["region"]),
            30,
        )
    for macro_call in HANDWRITTEN_AGGREGATES:
        for grouping in GROUPINGS:
            _benchmark_aggregate_macro(connection, macro_call, grouping)
