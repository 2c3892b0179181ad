"""Selection of the engine for a request."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sqlmetrics.backends.base import Session
from sqlmetrics.backends.duckdb.connections import Database, open_connection
from sqlmetrics.backends.duckdb.session import DuckDBSession
from sqlmetrics.backends.spark.connections import is_spark
from sqlmetrics.options.base import OptionValues
lazy from sqlmetrics.backends.spark.session import SparkSession


@contextmanager
def open_session(
    db: Database, settings: OptionValues, *, full_scan: bool = False
) -> Iterator[Session]:
    """Open a session on `db`. With `full_scan`, a text file's types are inferred from all rows."""
    if is_spark(db):
        with ExitStack() as cleanup:
            yield SparkSession(db, cleanup, settings)
        return
    with open_connection(db, settings) as connection, ExitStack() as cleanup:
        yield DuckDBSession(connection, cleanup, db, settings, full_scan)
