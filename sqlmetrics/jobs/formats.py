"""A run's outcome as JSON, JUnit XML or Prometheus text."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlmetrics import stored_format
from sqlmetrics.errors import format_names, import_from_extra
from sqlmetrics.jobs.log import LogEntry, Run
from sqlmetrics.options.base import format_flag
from sqlmetrics.output import text
from sqlmetrics.redaction import redact_credentials
from sqlmetrics.stored_format import DONE, ERROR, FAILED, PASSED, UNDECIDED


def _clean_text(message: str) -> str:
    """XML cannot hold control characters."""
    lines = redact_credentials(format_names(message, format_flag)).split("\n")
    return (
        "\n".join(map(text.escape_control_characters, lines))
        .replace("\ufffe", "")
        .replace("\uffff", "")
    )


def _format_rows(output_format: str, run: Run) -> str:
    rows = run.rows()
    for row in rows:
        row[stored_format.MESSAGE] = format_names(row[stored_format.MESSAGE], format_flag)
    return text.FORMATS[output_format](list(rows[0]), [list(row.values()) for row in rows])


def _format_junit(run: Run) -> str:
    junit = import_from_extra("junit", "junitparser", "The format junit")
    report, suites = junit.JUnitXml("sqlmetrics"), dict[str, Any]()
    for entry in run.entries:
        name = _clean_text(entry.evaluation)
        case = junit.TestCase(_clean_text(entry.title), name)
        case.system_out = _clean_text("\n".join(entry.format_lines(0)))
        if entry.outcome not in (DONE, PASSED):
            message = _clean_text(entry.format_problem(for_log=True))
            # A warning must not fail a build.
            result_type = junit.Error if entry.outcome == ERROR else junit.Failure
            result = (result_type if entry.error_type else junit.Skipped)(
                message.split("\n")[0], entry.outcome
            )
            result.text = message
            case.result = [result]
        suites.setdefault(name, junit.TestSuite(name)).add_testcase(case)
    for suite in suites.values():
        report.add_testsuite(suite)
    report.update_statistics()
    report.write(buffer := io.BytesIO(), pretty=True)
    return buffer.getvalue().decode()


def _list_check_values(entry: LogEntry) -> Sequence[tuple[str, str, float]]:
    """Return the group, the column and the value of each number that a check has compared."""
    keys = [*entry.group_columns, "metric"]
    return [
        (
            ", ".join(f"{key}={text.format_label(row[key])}" for key in keys if key in row),
            column,
            value,
        )
        for row in entry.results
        for column, value in row.items()
        if column not in keys and isinstance(value, int | float)
    ]


def _format_prometheus(run: Run) -> str:
    client = import_from_extra("prometheus", "prometheus_client", "The format prometheus")
    registry = client.CollectorRegistry()
    create_gauge = partial(client.Gauge, namespace="sqlmetrics", registry=registry)
    create_gauge("exit_code", "The exit code of the run.").set(run.exit_code)
    create_gauge("run_timestamp_seconds", "When the run started.").set(run.started_at.timestamp())
    last_success = create_gauge(
        "last_success_timestamp_seconds",
        "When the evaluation last ran with exit code 0, or else 0.",
        ["evaluation"],
    )
    for name, time in run.last_successes.items():
        last_success.labels(_clean_text(name)).set(time.timestamp() if time else 0)
    # Two checks can differ only in their groups, so `number` is the position in the job file.
    labels = ["evaluation", "number", "step"]
    outcomes = create_gauge(
        "outcome", "1 for the outcome of a refresh or check.", [*labels, "outcome"]
    )
    row_counts = create_gauge("rows", "The rows that a refresh or check has evaluated.", labels)
    values = create_gauge(
        "check_value", "A value that a check has compared.", [*labels, "group", "column"]
    )
    for entry in run.entries:
        if entry.number is None:
            continue
        step = _clean_text(entry.evaluation), entry.number, _clean_text(entry.title)
        for outcome in (PASSED, FAILED, UNDECIDED, ERROR) if entry.number else (DONE, ERROR):
            outcomes.labels(*step, outcome).set(outcome == entry.outcome)
        if entry.row_count is not None:
            row_counts.labels(*step).set(entry.row_count)
        for group, column, value in _list_check_values(entry):
            values.labels(*step, _clean_text(group), _clean_text(column)).set(value)
    return str(client.generate_latest(registry).decode())


FORMATTERS: dict[str, Callable[[Run], str]] = {
    "text": lambda run: _clean_text(repr(run)) + "\n",
    "json": partial(_format_rows, "json"),
    "jsonl": partial(_format_rows, "jsonl"),
    "junit": _format_junit,
    "prometheus": _format_prometheus,
}
