"""Job processes that are killed, run concurrently, or fail to write."""

import bisect
import os
import random
import shutil
import signal
import subprocess
import sys

import duckdb
import pytest

from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION, assert_same_rows
from tests.support.processes import COMMAND, run_process

RUN_COMMAND = [*COMMAND, "run"]
# Counts the executed lines of JobRunner and Store, and sends SIGKILL `delay` seconds after line
# `kill_line`. With a delay, the signal can also arrive during DuckDB's commit or checkpoint.
KILL_PROGRAM = """
import os, signal, sys, threading
import sqlmetrics as sm
kill_line, delay, line_count = int(sys.argv[2]), float(sys.argv[3]), 0
def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)
def trace_line(frame, event, _):
    global line_count
    if frame.f_code.co_qualname.startswith(("Store.", "JobRunner.")):
        line_count += event == "line"
        if event == "line" and line_count == kill_line:
            threading.Timer(delay, kill_process).start() if delay else kill_process()
        return trace_line
sys.settrace(trace_line)
sm.run(sys.argv[1])
print(line_count)
"""


def read_state(job):
    queries = [
        "FROM sqlmetrics.churn",
        "SELECT version, is_current FROM sqlmetrics.evaluations ORDER BY 1",
        "SELECT count(*) FROM sqlmetrics.log",
    ]
    history = (
        job.query_history().rows()
    )  # Read-only, and first, so the WAL is not yet checkpointed.
    return history, [job.execute_sql(query) for query in queries]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{}, {"where": "id % 7 > 0"}], ids=["new labels", "new definition"]
)
def test_sigkill_leaves_either_old_or_new_history(job, change):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    job.execute_sql("UPDATE predictions SET actual = other")
    job.write_config(churn=CHURN_EVALUATION | change)
    old_state, backup = read_state(job), shutil.copy(job.db, job.directory / "backup")

    def run_from_backup(kill_line, delay):
        shutil.copy(backup, job.db)
        command = [sys.executable, "-c", KILL_PROGRAM, job.config_path, str(kill_line), str(delay)]
        return subprocess.run(command, capture_output=True, text=True)

    line_count, new_state = int(run_from_backup(0, 0).stdout), read_state(job)
    assert old_state[0] != new_state[0]
    observed_states = []

    def is_committed_after_kill(kill_line, delay=0):
        assert run_from_backup(kill_line, delay).returncode == -signal.SIGKILL
        observed_states.append(read_state(job))
        assert observed_states[-1] in (old_state, new_state)
        return observed_states[-1] == new_state

    # A kill without a delay is synchronous, so regardless of machine load this search kills the
    # process on the last line before the commit and on the first line after it.
    bisect.bisect_left(range(1, line_count + 1), True, key=is_committed_after_kill)
    generator = random.Random(len(change))
    for _ in range(25):
        # The distribution favors the last lines, which write.
        kill_line = round(generator.triangular(1, line_count, line_count))
        is_committed_after_kill(kill_line, generator.uniform(0, 0.01))
    assert old_state in observed_states
    assert new_state in observed_states
    job.run_evaluations()
    assert job.query_history().rows() == new_state[0]


@pytest.mark.slow
@pytest.mark.parametrize("top_level_keys", ["", 'store = "store.duckdb"'])
def test_concurrent_runs_all_succeed_without_duplicate_rows(job, top_level_keys):
    job.write_config(top_level_keys, churn=CHURN_EVALUATION, spend=SPEND_EVALUATION)
    processes = [
        subprocess.Popen([*RUN_COMMAND, job.config_path], stdout=subprocess.DEVNULL)
        for _ in range(3)
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))
    store = job.directory / "store.duckdb" if top_level_keys else job.db
    assert job.execute_sql(
        "SELECT count(DISTINCT run_id), count(*), max(version) FROM sqlmetrics.log", store
    ) == [(3, 6, 1)]
    assert job.execute_sql("SELECT count(*) FROM sqlmetrics.evaluations", store) == [(2,)]


@pytest.mark.slow
def test_read_lock_blocks_write_but_not_checks_or_separate_store(job):
    definition = CHURN_EVALUATION | {"checks": ["recall > 0.99"]}
    command = [*RUN_COMMAND, job.config_path, "--as-of", "2024-01-21", "--lock-timeout", "0.2"]
    with duckdb.connect(job.db, read_only=True):
        job.write_config(churn=definition)
        blocked = subprocess.run(command, capture_output=True, text=True)
        job.write_config('store = "store.duckdb"', churn=definition)
        with_separate_store = subprocess.run(command, capture_output=True, text=True)
    assert (blocked.returncode, with_separate_store.returncode) == (4, 1)
    assert f"PID {os.getpid()}" in blocked.stderr
    assert "Check failed" in blocked.stderr


def test_failed_write_leaves_history_unmodified(job):
    job.write_config(churn=CHURN_EVALUATION).run_evaluations()
    old_state = read_state(job)
    job.execute_sql("UPDATE predictions SET actual = other")
    process = run_process("run", job.config_path, file_size_limit=4096)
    assert process.returncode == 2
    assert "Could not write the history" in process.stderr
    assert "Traceback" not in process.stderr
    assert read_state(job)[0] == old_state[0]
