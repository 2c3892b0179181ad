"""Time on a valid CSV file with half the table's rows, and peak memory at 1 and 10 times that size."""

import subprocess
import sys

import pandas as pd

import sqlmetrics as sm
from benchmarks import peers
from benchmarks.harness import Peer, run_benchmark

COLUMNS = ["region", "churned", "flagged"]
# A child process inherits its parent's ru_maxrss, so read the peak from VmHWM in /proc instead.
_PEAK_MEMORY_SCRIPT = """
import re, sys, sqlmetrics as sm
sm.classification(sys.argv[1], actual="churned", predicted="flagged", by="region")
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def _write_csv(connection, path, copy_count):
    half_rows = """SELECT region, model, day, churned, flagged, round(score, 4) AS score
        FROM predictions WHERE rowid % 2 = 0"""
    connection.execute(
        f"COPY (SELECT half.* FROM ({half_rows}) AS half, range({copy_count})) TO '{path}'"
    )


def run_suite(connection, directory):
    path = directory / "predictions.csv"
    _write_csv(connection, path, 1)
    aggregate_sql = f"SELECT {', '.join(COLUMNS)}, count(*) FROM read_csv('{path}') GROUP BY ALL"

    def run_sklearn():
        return peers.evaluate_groups(
            pd.read_csv(path, usecols=COLUMNS), ["region"], peers.compute_sklearn_classification
        )

    def run_api():
        return sm.classification(path, actual="churned", predicted="flagged", by="region").df()

    run_benchmark(
        "classification, CSV file",
        run_api,
        [
            Peer(
                "bare read_csv aggregate",
                lambda: connection.execute(aggregate_sql).df(),
                1 / 1.3,
                is_comparable=False,
            ),
            Peer("pandas + scikit-learn", run_sklearn, 4),
        ],
        ["region"],
    )
    sm.install(connection, temporary=True)
    macro_call = f"FROM classification_metrics('{path}', actual := 'churned', predicted := 'flagged', by := 'region')"
    run_benchmark(
        "classification_metrics, CSV file",
        lambda: connection.execute(macro_call).df(),
        [Peer("the Python API", run_api, 1 / 1.5)],
        ["region"],
    )
    if sys.platform == "linux":
        for copy_count in (1, 10):
            _write_csv(connection, path, copy_count)
            peak_mb = subprocess.check_output(
                [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, path], text=True
            ).strip()
            print(
                f"| peak memory, CSV file of {path.stat().st_size // 2**20:,} MB | | | | | {peak_mb} MB |"
            )
    path.unlink()
