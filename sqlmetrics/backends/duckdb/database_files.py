"""Opening a DuckDB file that other processes, threads or the caller's connections may have open."""

import os
import struct
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
lazy import fcntl

import duckdb
lazy import tenacity

from sqlmetrics.backends.duckdb.errors import extract_cause
from sqlmetrics.backends.duckdb.temporary import get_spill_directory
from sqlmetrics.errors import Error, WarehouseError


class _FileLockedError(Exception):
    """Another process or thread holds the file, so a retry may succeed."""


@dataclass
class _ProcessState:
    lock: threading.Lock = field(default_factory=threading.Lock)
    # By file, the open connections to an instance that sqlmetrics created.
    connection_counts: Counter[Path] = field(default_factory=Counter)


# By process ID, since a forked child must not inherit a held lock.
_PROCESS_STATES: dict[int, _ProcessState] = {}


def _find_open_descriptors(path: Path) -> list[int]:
    status, descriptors = path.stat(), []
    for entry in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # It was closed after the listing.
            if os.path.samestat(status, os.fstat(int(entry.name))):
                descriptors.append(int(entry.name))
    return descriptors


def _has_cached_instance(path: Path) -> bool:
    """Return whether `duckdb.connect(path)` would reuse an instance, without opening the file.

    DuckDB compares the configuration with that of a cached instance first. If there is none, it
    fails to allocate a pool of this size, before it opens the file.
    """
    try:
        duckdb.connect(path, config={"http_client_pool_capacity": 10**15}).close()
    except duckdb.Error as error:
        return isinstance(error, duckdb.ConnectionException)
    return False


def _preserve_attached_lock(path: Path, write: bool) -> None:
    """Keep the lock of a file that the caller has attached, or raise if that is impossible.

    Closing any descriptor of a file releases all of the process's POSIX locks on it, so a second
    instance would unlock the file, even if it failed to start. Linux can instead tie a read lock to
    the caller's descriptor. That fails if the file is attached for writing.
    """
    descriptors = _find_open_descriptors(path)
    if not descriptors or _has_cached_instance(path):
        return
    if sys.platform == "linux" and not write:
        whole_file_read_lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
        with suppress(OSError):
            for descriptor in descriptors:
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, whole_file_read_lock)
            return
    raise WarehouseError(
        f"'{path}' is attached or open in this process, and opening it again would release its "
        "lock. Pass the connection that attached it as `db`, or close it."
    )


def _connect_to_existing_instance(path: Path, config: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    """Connect to the caller's instance, which requires the same configuration and access mode."""
    if limits := [f"`{name}`" for name in ("threads", "memory_limit") if name in config]:
        raise Error(
            f"'{path}' is already open in this process, so {' and '.join(limits)} would change your "
            "connection's settings. Use SET on that connection instead, or close it."
        )
    for read_only in (False, True):
        with suppress(duckdb.ConnectionException):
            return duckdb.connect(path, read_only=read_only)
    raise WarehouseError(
        f"'{path}' is already open in this process with other settings. Pass that connection as `db`."
    )


def _connect_once(
    path: Path, config: dict[str, Any], write: bool, state: _ProcessState
) -> tuple[duckdb.DuckDBPyConnection, bool]:
    """Return a connection, and whether its instance is one that sqlmetrics created."""
    with state.lock:
        thread_conflict = _FileLockedError("Another thread of this process has it open.")
        if write and state.connection_counts[path]:
            raise thread_conflict
        _preserve_attached_lock(path, write)
        try:
            connection = duckdb.connect(path, read_only=not write, config=config)
        except duckdb.ConnectionException:
            if state.connection_counts[path]:
                raise thread_conflict from None
            return _connect_to_existing_instance(path, config), False
        except duckdb.IOException as error:
            if "Could not set lock" in str(error) or "being used by another process" in str(error):
                raise _FileLockedError(extract_cause(error)) from None
            raise
        state.connection_counts[path] += 1
        return connection, True


@contextmanager
def open_database_file(
    path: Path, config: dict[str, Any], *, write: bool, lock_timeout: float
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an existing file, and wait up to `lock_timeout` seconds for its lock."""
    if not path.is_file():
        raise WarehouseError(f"There is no DuckDB file '{path}'. Check the path in `db`.")
    resolved_path, state = path.resolve(), _PROCESS_STATES.setdefault(os.getpid(), _ProcessState())
    config = config | {"temp_directory": get_spill_directory(f"{hash(resolved_path):x}")}
    arguments = resolved_path, config, write, state
    try:
        try:
            connection, is_own_instance = _connect_once(*arguments)
        except _FileLockedError:  # tenacity is slow to import, so the first attempt is without it.
            connection, is_own_instance = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(_FileLockedError),
                wait=tenacity.wait_random_exponential(multiplier=0.05, max=1),
                stop=tenacity.stop_after_delay(lock_timeout),
                reraise=True,
            )(_connect_once, *arguments)
    except _FileLockedError as error:
        raise WarehouseError(
            f"'{path}' is still locked after {lock_timeout:g} s. Close the process that holds the "
            f"lock, or increase `lock_timeout`. {error}"
        ) from None
    except duckdb.ParserException as error:
        raise Error(f"Could not start DuckDB with these settings: {extract_cause(error)}") from None
    except duckdb.Error as error:
        raise WarehouseError(f"Could not open '{path}': {extract_cause(error)}") from None
    try:
        yield connection
    finally:
        with state.lock:
            state.connection_counts[resolved_path] -= is_own_instance
            connection.close()
