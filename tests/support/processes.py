"""Helpers that run `sqlmetrics` in a subprocess and inspect its locks and files."""

import resource
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "sqlmetrics"]


def run_process(*arguments, file_size_limit=None, **subprocess_options):
    """Run `sqlmetrics`. A write beyond `file_size_limit` bytes fails as on a full disk."""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))

    return subprocess.run(
        [*COMMAND, *arguments],
        text=True,
        preexec_fn=None if file_size_limit is None else limit_file_size,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **subprocess_options},
    )


def is_locked_for_writers(path):
    """Return whether another process is denied the lock that DuckDB takes for writing."""
    program = (
        "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    )
    process = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert process.returncode == 0 or "BlockingIOError" in process.stderr
    return process.returncode != 0


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} s."
        time.sleep(0.01)


def read_files(directory):
    """Return the contents of every file below `directory`, and None for each subdirectory."""
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}
