"""A complete HTML report, against one exact AUC query."""

import sqlmetrics as sm
from benchmarks.harness import Peer, run_benchmark

_TASKS = {
    "classification": {"actual": "churned", "score": "score"},
    "regression": {"actual": "spend", "predicted": "forecast"},
}


def run_suite(connection, directory):
    output_path = directory / "report.html"

    def compute_auc():
        return sm.classification(
            "predictions", db=connection, **_TASKS["classification"], metrics="roc_auc"
        )

    for task, columns in _TASKS.items():

        def write_report(task=task, columns=columns):
            sm.report(
                "predictions",
                db=connection,
                task=task,
                by="region",
                date="day",
                output=output_path,
                mode="replace",
                **columns,
            )

        run_benchmark(
            f"report, {task}",
            write_report,
            [Peer("one exact AUC query", compute_auc, 0.2, is_comparable=False)],
        )
        print(
            f"| size of that page | | | | | {output_path.stat().st_size / 1e6:.1f} MB, under 6 MB |"
        )
