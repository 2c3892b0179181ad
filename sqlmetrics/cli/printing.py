"""Results go to standard output, and messages and progress to standard error."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

lazy from rich.console import Console
lazy from rich.progress import Progress

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Connection, create_progress_meter
from sqlmetrics.errors import Error, format_names
from sqlmetrics.options.base import format_flag
from sqlmetrics.output.text import escape_control_characters
from sqlmetrics.queries.catalog import QUERY_DESCRIPTIONS
from sqlmetrics.redaction import redact_credentials
lazy from sqlmetrics.output.terminal import WIDTH

_PROGRESS_DELAY_SECONDS = 0.5


def format_command_name(query_name: str) -> str:
    return query_name.replace("_", "-")


def format_option_names(message: str) -> str:
    """Convert each option or command name in backticks to its command-line syntax.

    `classes` is both. It is the command after "the query", and otherwise the option.
    """

    def format_name(name: str) -> str:
        is_command = name in (*QUERY_DESCRIPTIONS, "run") and name != opt.CLASSES.name
        return f"'sqlmetrics {format_command_name(name)}'" if is_command else format_flag(name)

    message = message.replace(
        f"the query {opt.CLASSES}", f"the query 'sqlmetrics {opt.CLASSES.name}'"
    )
    return format_names(message, format_name)


def _write_stream(stream: TextIO, text: str) -> None:
    """Write all of `text` as UTF-8, or raise OSError."""
    try:
        stream.buffer.write(text.encode(errors="backslashreplace"))
        stream.buffer.flush()
    except OSError:
        discard_stream(stream)
        raise


def discard_stream(stream: TextIO) -> None:
    """Redirect a failed stream to the null device, so that the flush at exit does not fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write_stderr(message: str) -> None:
    """Write a redacted message. A failed write is ignored, so that the exit code is unchanged."""
    lines = redact_credentials(message).split("\n")
    with suppress(OSError):
        _write_stream(sys.stderr, "".join(f"{escape_control_characters(line)}\n" for line in lines))


def write_stdout(text: str) -> None:
    """Write `text`. A broken pipe, as from `head`, is ignored, so the checks set the exit code."""
    try:
        with suppress(BrokenPipeError):
            _write_stream(sys.stdout, text)
    except OSError as error:
        raise Error(f"Could not write to standard output: {error.strerror}.") from None


def write_rendered(render: Callable[[Console], None]) -> None:
    """Capture what `render` prints to a rich console, and pass it to `write_stdout`."""
    console = Console(width=None if sys.stdout.isatty() else WIDTH, highlight=False)
    with console.capture() as capture:
        render(console)
    write_stdout(capture.get())


def _render_progress(get_percentage: Callable[[], float], stop_event: threading.Event) -> None:
    if stop_event.wait(_PROGRESS_DELAY_SECONDS):
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Evaluating", total=None)
        while not stop_event.wait(0.1):
            if (percentage := get_percentage()) > 0:
                bar.update(task, total=100, completed=percentage)


@contextmanager
def show_progress(connection: Connection) -> Iterator[None]:
    """Show a progress bar during a slow query, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    stop_event = threading.Event()
    thread = threading.Thread(
        target=_render_progress, args=(create_progress_meter(connection), stop_event)
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
