"""The process entry point: signal handlers, output streams and the exit code."""

import gc
import io
import os
import signal
import sys
lazy import traceback

from sqlmetrics.errors import INTERRUPTED, Error
lazy from sqlmetrics.cli.main import cli
lazy from sqlmetrics.cli.printing import discard_stream, write_stderr

_SIGNAL_EXIT_CODE_BASE = 128
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def _handle_termination_signals() -> list[int]:
    """Make termination signals raise KeyboardInterrupt. The returned list records each signal."""
    received_signals: list[int] = []

    def handle_signal(number: int, _frame: object) -> None:
        received_signals.append(number)
        # `timeout` signals both the process and its group, and raising twice would abort the cleanup.
        if len(received_signals) == 1:
            raise KeyboardInterrupt

    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` ignores SIGHUP.
            signal.signal(number, handle_signal)
    return received_signals


def _configure_output_streams() -> None:
    """Make each failed write to standard output or error raise OSError."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # Closed at startup. Writes to a read-only descriptor fail too.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"))
        elif isinstance(stream.buffer, io.RawIOBase):
            # Under PYTHONUNBUFFERED, a partial write to a full disk raises no error.
            buffer = io.BufferedWriter(stream.buffer)
            setattr(
                sys,
                name,
                io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True),
            )


def main() -> None:
    received_signals = _handle_termination_signals()
    _configure_output_streams()
    try:
        # Resolve the lazy import without garbage collection, which costs a tenth of a short run.
        gc.disable()
        run_command = cli.main
        gc.freeze()
        gc.enable()
        run_command(prog_name="sqlmetrics")
    except KeyboardInterrupt:
        os.write(sys.stderr.fileno(), b"Interrupted.\n")
        sys.exit(INTERRUPTED)
    except Exception as error:  # Python would exit with 1, the code for a failed check.
        if isinstance(error, OSError):  # For example, click could not write --help.
            discard_stream(sys.stdout)
            write_stderr(f"Error: {error}")
        elif not received_signals:
            write_stderr(traceback.format_exc().rstrip())
        sys.exit(Error.exit_code)
    finally:
        if received_signals:
            sys.exit(_SIGNAL_EXIT_CODE_BASE + received_signals[0])


if __name__ == "__main__":
    main()
