"""DuckDB connections. Opening one creates no file, downloads nothing and keeps the caller's settings."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import duckdb

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.database_files import open_database_file
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.temporary import get_spill_directory
from sqlmetrics.backends.spark.connections import is_spark
from sqlmetrics.errors import Error
from sqlmetrics.options.base import OptionValues
from sqlmetrics.threads import start_in_thread

Connection = duckdb.DuckDBPyConnection
DuckDBRelation = duckdb.DuckDBPyRelation


class _SparkSession(Protocol):
    def createDataFrame(self, data: Any) -> Any: ...


Database = Connection | _SparkSession | str | os.PathLike[str] | None

IN_MEMORY = ":memory:"
NO_SETTINGS = OptionValues()


def select_lock_settings(settings: OptionValues) -> OptionValues:
    """Return the settings that also apply to a database other than `db`."""
    return settings.select_options([opt.LOCK_TIMEOUT])


def get_lock_timeout(settings: OptionValues) -> float:
    return settings[opt.LOCK_TIMEOUT]


def _build_config(settings: OptionValues) -> dict[str, Any]:
    config: dict[str, Any] = {"autoinstall_known_extensions": False}
    if threads := settings[opt.THREADS]:
        config["threads"] = int(threads)
    if opt.MEMORY_LIMIT in settings:
        config["memory_limit"] = settings[opt.MEMORY_LIMIT]
    return config


def _connect_in_memory(settings: OptionValues) -> Connection:
    # By default DuckDB spills into the working directory, and caches scanned files in memory.
    config: dict[str, Any] = {
        "temp_directory": get_spill_directory(os.urandom(8).hex()),
        "enable_external_file_cache": False,
    }
    with translate_errors("start DuckDB with these settings"):
        return duckdb.connect(config=config | _build_config(settings))


@cache
def _get_shared_connection(process_id: int) -> Connection:
    """Cache one instance per process, forks included, since startup takes longer than a small query."""
    return _connect_in_memory(NO_SETTINGS)


def open_memory_cursor() -> Connection:
    """Return a connection to the shared in-memory database, for files, frames and results."""
    return _get_shared_connection(os.getpid()).cursor()


def create_database(path: Path, script: str) -> None:
    """Create a database file that DuckDB 1.5 can also open, and run `script` in it."""
    with duckdb.connect(path, config={"storage_compatibility_version": "v1.5.0"}) as connection:
        # The checkpoint on closing ignores errors, and would leave the data in the write-ahead log.
        connection.execute(f"{script}\n;CHECKPOINT").fetchall()


def run_interruptibly[T](connection: Connection, task: Callable[[], T]) -> T:
    """Run `task` in a worker thread, and interrupt `connection` if this thread receives a signal.

    On the main thread, DuckDB can ignore Ctrl-C until a scan finishes.
    """
    future = start_in_thread(task)
    try:
        return future.result()
    except BaseException:
        while not future.done():
            connection.interrupt()
            wait([future], timeout=0.02)
        raise


def create_progress_meter(connection: Connection) -> Callable[[], float]:
    """Return a function that another thread can poll for the query's progress: a percentage, or -1."""
    # DuckDB would draw its own bar on standard output, where the results go.
    connection.execute(
        "SET enable_progress_bar = true; SET enable_progress_bar_print = false; "
        "SET progress_bar_time = 0"
    )
    return connection.query_progress


def is_in_transaction(connection: Connection) -> bool:
    # `execute` would discard a result that the caller is still fetching, where `sql` raises.
    first, second = (connection.sql("SELECT txid_current()").fetchall() for _ in range(2))
    return first == second


@contextmanager
def run_in_transaction(connection: Connection) -> Iterator[None]:
    """Begin a transaction, or join the caller's open one, which a second BEGIN would abort."""
    if is_in_transaction(connection):
        yield
        return
    connection.begin()
    try:
        yield
    except BaseException:
        connection.rollback()
        raise
    connection.commit()


def _require_persistent(connection: Connection, db: Database) -> None:
    """DuckDB opens a Parquet, CSV or JSON file as an in-memory database with a view over it."""
    query = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
    if connection.sql(query).fetchall() == [(None,)]:
        raise Error(f"Cannot write to '{db}': it is not a DuckDB file, so nothing would be stored.")


def reject_resource_limits(settings: OptionValues) -> None:
    """Raise if `settings` has a limit, for a query that runs on the caller's DuckDB instance."""
    if opt.THREADS in settings or opt.MEMORY_LIMIT in settings:
        raise Error(
            f"{opt.THREADS} and {opt.MEMORY_LIMIT} would change your connection's settings. "
            "Configure them with SET on that connection."
        )


@contextmanager
def open_connection(
    db: Database, settings: OptionValues, *, write: bool = False
) -> Iterator[Connection]:
    """Yield `db` unchanged if it is a connection. Otherwise open one, and close it on exit.

    Any DuckDB exception in the block is raised as an `Error`.
    """
    context: AbstractContextManager[Connection]
    if isinstance(db, Connection):
        reject_resource_limits(settings)
        context = nullcontext(db)
    elif db is None or db == IN_MEMORY:
        has_resource_limits = opt.THREADS in settings or opt.MEMORY_LIMIT in settings
        context = _connect_in_memory(settings) if has_resource_limits else open_memory_cursor()
    elif isinstance(db, str | os.PathLike):
        context = open_database_file(
            Path(db).expanduser(),
            _build_config(settings),
            write=write,
            lock_timeout=get_lock_timeout(settings),
        )
    elif is_spark(db):
        raise Error(
            "This operation is not supported on Spark. Set `db` or `store` to a DuckDB file."
        )
    else:
        raise Error(f"`db` must be a DuckDB file or connection, got {type(db).__name__}.")
    with translate_errors("use the database"), context as connection:
        if write and connection is not db:
            _require_persistent(connection, db)
        yield connection
