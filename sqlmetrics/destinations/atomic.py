"""Replacing a file atomically and durably, one writer at a time."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import portalocker

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import create_database
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.errors import Error, WarehouseError

_LOCK_POLL_SECONDS = 0.02
# In characters, so that the name of a lock file stays within 255 bytes.
_MAX_LOCK_NAME_PREFIX = 50


class OutputExistsError(Error):
    """`mode` is create, and the output file exists."""


def check_output_path(path: Path, mode: str) -> None:
    if not path.parent.is_dir():
        raise Error(f"Cannot write '{path}': its directory does not exist.")
    if path.exists() and not path.is_file():
        raise Error(f"'{path}' is not a regular file. Specify the path of a file.")
    if path.exists() and mode == "create":
        raise OutputExistsError(f"The file '{path}' exists. Set `mode` to replace or append.")


@contextmanager
def _lock_file(path: Path, timeout: float) -> Iterator[None]:
    """Lock a separate file, since each write replaces the inode of `path`."""
    lock_path = path.with_name(f".{path.name[:_MAX_LOCK_NAME_PREFIX]}.sqlmetrics-lock")
    try:
        with portalocker.TemporaryFileLock(
            lock_path, timeout, _LOCK_POLL_SECONDS, fail_when_locked=False
        ):
            yield
    except portalocker.AlreadyLocked:
        raise WarehouseError(
            f"'{path}' is still locked by another writer after {timeout:g} s. Increase "
            "`lock_timeout`."
        ) from None
    except portalocker.LockException as error:
        raise Error(f"Could not lock '{path}': {error}") from None


def _flush_to_disk(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(
    path: Path, mode: str, lock_timeout: float = opt.LOCK_TIMEOUT.default
) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block succeeds.

    A lock excludes other writers until the block ends, so the block can read `path` to append.
    """
    target = path.resolve()
    with (
        translate_errors(f"write '{path}'"),
        _lock_file(target, lock_timeout),
        TemporaryDirectory(prefix=".sqlmetrics-", dir=target.parent) as private_directory,
    ):
        check_output_path(path, mode)
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        temporary_path = Path(private_directory, "output.tmp")
        yield temporary_path
        _flush_to_disk(temporary_path, os.O_RDWR)
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
        if os.name == "posix":  # The rename is durable only once its directory is synced.
            _flush_to_disk(target.parent, os.O_RDONLY)


def write_text_file(path: Path, text: str, mode: str, lock_timeout: float) -> None:
    """Create or replace a UTF-8 file."""
    with write_atomically(path, mode, lock_timeout) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def create_database_file(path: Path, script: str = "") -> None:
    """Create a DuckDB file from `script`, or raise OutputExistsError."""
    with write_atomically(path, "create") as temporary_path:
        create_database(temporary_path, script)
