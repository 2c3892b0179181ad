"""Default metrics from a DuckDB table through the Python API."""

import sqlmetrics as sm
from benchmarks import peers
from benchmarks.data import GROUPINGS
from benchmarks.harness import Peer, run_benchmark

# The actual column, the predicted column, and the target speedup over scikit-learn.
TASKS = {
    "classification": ("churned", "flagged", 50),
    "regression": ("spend", "forecast", 12),
}


def _benchmark_task(connection, task, grouping):
    keys = GROUPINGS[grouping]
    actual, predicted, sklearn_target = TASKS[task]
    key_list = ", ".join(keys)

    def select_rows():
        return connection.sql(f"SELECT {key_list}, {actual}, {predicted} FROM predictions")

    handwritten_sql = getattr(peers, f"{task.upper()}_SQL").format(keys=key_list)
    scan_sql = f"SELECT {key_list}, count(*), sum({actual}), sum({predicted}) FROM predictions GROUP BY ALL"
    run_benchmark(
        f"{task}, {grouping}",
        lambda: getattr(sm, task)(
            "predictions", db=connection, actual=actual, predicted=predicted, by=keys
        ).df(),
        [
            Peer(
                "pandas + scikit-learn",
                lambda: peers.evaluate_groups(
                    select_rows().df(), keys, getattr(peers, f"compute_sklearn_{task}")
                ),
                sklearn_target,
            ),
            Peer(
                "Polars",
                lambda: getattr(peers, f"compute_polars_{task}")(select_rows().pl(), keys),
                2,
            ),
            Peer("hand-written SQL", lambda: connection.execute(handwritten_sql).df(), 1),
            Peer("bare scan", lambda: connection.execute(scan_sql).df(), is_comparable=False),
        ],
        keys,
    )


def run_suite(connection, directory):
    for task in TASKS:
        for grouping in GROUPINGS:
            _benchmark_task(connection, task, grouping)
