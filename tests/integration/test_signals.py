"""A process stopped by a signal removes its temporary files, which only its owner can read."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.processes import COMMAND, wait_until

# The subquery has so many distinct values that DuckDB spills long before it finishes.
SPILLING_FILTER = "actual < (SELECT count(DISTINCT hash(i)) FROM range(100000000000) t(i))"


@contextmanager
def start_process(*arguments, temporary_directory, ignored_signals=()):
    def set_signal_handlers():
        for signal_number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(
                signal_number,
                signal.SIG_IGN if signal_number in ignored_signals else signal.SIG_DFL,
            )

    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        preexec_fn=set_signal_handlers,
        umask=0o022,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM])
def test_signal_during_query_removes_stdin_copy_and_spill_files(tmp_path, signal_number):
    duckdb.connect(db := tmp_path / "warehouse.duckdb").close()
    options = ["--db", db] if signal_number == signal.SIGTERM else []
    arguments = [
        "regression",
        "-",
        "--where",
        SPILLING_FILTER,
        "--memory-limit=200MB",
        "--threads=1",
    ]
    with start_process(*arguments, *options, temporary_directory=tmp_path) as process:
        process.stdin.write(b"actual,predicted\n1,2\n")
        process.stdin.close()
        wait_until(lambda: any(tmp_path.rglob("duckdb_temp*")))
        assert any(tmp_path.rglob("*.csv"))
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir() if path != db} == {
            0o700
        }
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number
        assert process.stderr.read() == b"Interrupted.\n"
    assert list(tmp_path.iterdir()) == [db]


@pytest.mark.parametrize("file_name", ["metrics.csv", "metrics.parquet"])
def test_sigterm_during_write_preserves_existing_file_and_removes_temporary_files(
    tmp_path, file_name
):
    (output := tmp_path / file_name).write_text("old")
    query = "SELECT i AS g, i AS actual, sqrt(i) AS predicted FROM range(600000) t(i)"
    arguments = ["regression", "--by=g", "--query", query, "--output", output, "--mode=replace"]
    with start_process(*arguments, temporary_directory=tmp_path) as process:
        wait_until(lambda: any(tmp_path.glob(".sqlmetrics-*")))
        process.terminate()
        process.terminate()
        assert process.wait(60) == 143
        assert process.stderr.read() == b"Interrupted.\n"
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "old")


def test_interrupt_during_arrow_scan_raises_keyboard_interrupt():
    class InterruptedFrame:
        def __arrow_c_stream__(self, requested_schema=None):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sm.regression(InterruptedFrame())


def test_inherited_sig_ign_for_sighup_is_preserved(tmp_path):
    with start_process(
        "regression", "-", temporary_directory=tmp_path, ignored_signals=[signal.SIGHUP]
    ) as process:
        wait_until(lambda: any(tmp_path.iterdir()))
        process.send_signal(signal.SIGHUP)
        process.communicate(b"actual,predicted\n1,2\n", timeout=60)
        assert process.returncode == 0


def test_forked_child_does_not_remove_parent_spill_directory(tmp_path):
    program = """
import os, sys, sqlmetrics as sm
sm.regression(sm.query("SELECT 1 AS actual, 1 AS predicted"), threads=1)
if not os.fork():
    import atexit
    atexit._run_exitfuncs()
    os._exit(0)
os.wait()
print(len(os.listdir(os.environ["TMPDIR"])))"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1\n"
    assert list(tmp_path.iterdir()) == []
