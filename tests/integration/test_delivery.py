"""Notifications to a server on the loopback interface, and the output formats of `run`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import junitparser
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION

AS_OF = "2024-01-21"
CHECKED = CHURN_EVALUATION | {"checks": [{"check": "accuracy > 0.5", "by": ["model"]}]}
INVERT_PREDICTIONS = "UPDATE predictions SET predicted = 1 - predicted"


class _RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_rejected = self.path in self.server.failing_paths
        if not is_rejected:
            self.server.messages.append(message | {"path": self.path})
        self.send_response(500 if is_rejected else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), _RecordingHandler) as server:
        server.messages, server.failing_paths = [], set()
        monkeypatch.setenv("HOOK", f"json://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def run_and_receive(job, server, *options):
    server.messages.clear()
    return run_cli("run", job.config_path, "--as-of", AS_OF, *options), list(server.messages)


def test_message_is_sent_only_when_a_check_changes_its_state(job, server):
    job.write_config('notify = ["${HOOK}/t0ken"]', churn=CHECKED)
    assert run_and_receive(job, server)[1] == []
    job.execute_sql(INVERT_PREDICTIONS)
    assert run_and_receive(job, server, "--dry-run")[1] == []
    process, (message,) = run_and_receive(job, server)
    assert (process.exit_code, message["type"]) == (1, "failure")
    assert "model = v1, accuracy = 0." in message["message"]
    assert run_and_receive(job, server)[1] == []
    job.execute_sql(INVERT_PREDICTIONS)
    assert run_and_receive(job, server, "--as-of", "2024-01-15")[1] == []
    _, (message,) = run_and_receive(job, server)
    assert (message["type"], message["message"]) == ("success", "Recovered: accuracy > 0.5")
    assert "t0ken" not in str(job.execute_sql("FROM sqlmetrics.log"))


@pytest.mark.parametrize("recovers", [False, True])
def test_failed_delivery_is_repeated_for_that_url_only(job, server, recovers):
    job.write_config('notify = ["${HOOK}/a", "${HOOK}/b"]', churn=CHECKED)
    job.execute_sql(INVERT_PREDICTIONS)
    server.failing_paths.add("/b")
    process, messages = run_and_receive(job, server)
    assert (process.exit_code, [m["path"] for m in messages], job.count_rows()) == (1, ["/a"], 1200)
    assert "Could not deliver a message to URL 2" in process.stderr
    server.failing_paths.clear()
    if recovers:
        job.execute_sql(INVERT_PREDICTIONS)
    _, messages = run_and_receive(job, server)
    assert [m["path"] for m in messages] == ["/a"] * recovers + ["/b"]
    assert "failed" in messages[-1]["message"]
    assert run_and_receive(job, server)[1] == []


def test_refresh_error_is_sent_without_row_values(job, server):
    job.write_config('notify = "${HOOK}"', churn=CHECKED | {"actual": "region"})
    _, (message,) = run_and_receive(job, server)
    assert "[row values omitted]" in message["message"] and "north" not in message["message"]


@pytest.mark.parametrize(
    ("url", "message"),
    [("${UNSET_HOOK}", "variable UNSET_HOOK"), ("nothing://s3cret", "not a valid Apprise URL")],
)
def test_invalid_url_is_an_error_that_loses_no_history(job, url, message):
    process = run_cli(
        "run", job.write_config(f'notify = "{url}"', churn=CHECKED).config_path, "--as-of", AS_OF
    )
    assert (process.exit_code, message in process.stderr, job.count_rows()) == (2, True, 1200)
    assert "s3cret" not in process.stderr


def test_junit_has_a_case_per_step(job):
    checks = [
        "n > 0",
        "model = '<\x01&'",
        "f1 > NULL",
        {"check": "n < 0", "severity": "warn"},
        "recal > 0",
    ]
    path = job.directory / "checks.xml"
    job.write_config(churn=CHURN_EVALUATION | {"checks": checks})
    assert run_cli("run", job.config_path, "--as-of", AS_OF, "--output", path).exit_code == 2
    (suite,) = junitparser.JUnitXml.fromfile(str(path))
    results = [[type(result).__name__ for result in case.result] for case in suite]
    assert results == [[], [], ["Failure"], ["Failure"], ["Skipped"], ["Error"]]
    assert (suite.name, suite.failures, suite.errors) == ("churn", 2, 1)


def test_prometheus_keeps_the_time_of_the_last_success(job):
    def read_samples():
        process = run_cli("run", job.config_path, "--as-of", AS_OF, "--format", "prometheus")
        families = text_string_to_metric_families(process.stdout)
        return {
            (s.name.removeprefix("sqlmetrics_"), s.labels.get("group")): s.value
            for f in families
            for s in f.samples
        }

    job.write_config(churn=CHECKED)
    first = read_samples()
    job.execute_sql(INVERT_PREDICTIONS)
    second = read_samples()
    assert (first["exit_code", None], second["exit_code", None]) == (0, 1)
    assert first["run_timestamp_seconds", None] == second["last_success_timestamp_seconds", None]
    assert first["check_value", "model=v1"] + second["check_value", "model=v1"] == pytest.approx(1)


def test_invalid_job_file_is_reported_in_the_requested_format(job):
    job.config_path.write_text("db = ")
    process = run_cli("run", job.config_path, "--format", "json")
    (row,) = json.loads(process.stdout)
    assert (process.exit_code, row["outcome"], "not valid TOML" in row["message"]) == (
        2,
        "error",
        True,
    )


@pytest.mark.parametrize("name", ["warehouse.duckdb", "sqlmetrics.toml", "rows.jsonl"])
def test_output_does_not_replace_an_input(job, name):
    job.execute_sql(f"COPY predictions TO '{job.directory / 'rows.jsonl'}'")
    job.write_config('store = "store.duckdb"', churn=CHURN_EVALUATION | {"source": "rows.jsonl"})
    before = (job.directory / name).read_bytes()
    process = run_cli("run", job.config_path, "--output", job.directory / name)
    assert (process.exit_code, (job.directory / name).read_bytes()) == (2, before)
