"""2,000 rows, where fixed overhead dominates: a repeated API call, and a complete CLI process."""

import compileall
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd

import sqlmetrics as sm
from benchmarks import peers
from benchmarks.harness import Peer, run_benchmark

_SKLEARN_SCRIPT = """
import sys
import pandas as pd
from sklearn.metrics import classification_report

print("region,accuracy,f1")
for region, rows in pd.{reader_name}(sys.argv[1]).dropna().groupby("region"):
    report = classification_report(rows.churned.astype(int), rows.flagged, output_dict=True)
    print(region, report["accuracy"], report["1"]["f1-score"], sep=",")
"""


def _run_process(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _benchmark_cli(path, reader_name, output_format):
    command = Path(sys.executable).with_name("sqlmetrics")
    options = f"--actual churned --predicted flagged --by region --format {output_format}".split()

    def run_cli():
        stdout = _run_process(command, "classification", path, *options)
        return pd.read_csv(io.StringIO(stdout)) if output_format == "csv" else stdout

    def run_script():
        return pd.read_csv(
            io.StringIO(
                _run_process(
                    sys.executable, "-c", _SKLEARN_SCRIPT.format(reader_name=reader_name), path
                )
            )
        )

    peer = Peer("pandas + scikit-learn script", run_script, 3, is_comparable=output_format == "csv")
    run_benchmark(
        f"CLI process, 2,000 rows of {path.suffix[1:]}, {output_format} out",
        run_cli,
        [peer],
        ["region"],
    )


def run_suite(connection, directory):
    rows = connection.sql("SELECT region, churned, flagged FROM predictions LIMIT 2000")
    frame = rows.df()
    run_benchmark(
        "repeated call, 2,000-row DataFrame",
        lambda: sm.classification(frame, actual="churned", predicted="flagged", by="region").df(),
        [
            Peer(
                "scikit-learn's report",
                lambda: peers.evaluate_groups(frame, ["region"], peers.compute_sklearn_report),
                2,
            )
        ],
        ["region"],
    )
    compileall.compile_dir(Path(sm.__file__).parent, quiet=1)
    rows.write_csv(str(directory / "small.csv"))
    rows.write_parquet(str(directory / "small.parquet"))
    _benchmark_cli(directory / "small.csv", "read_csv", "csv")
    _benchmark_cli(directory / "small.csv", "read_csv", "table")
    _benchmark_cli(directory / "small.parquet", "read_parquet", "csv")
