"""Time zones and calendar arithmetic, evaluated in DuckDB so that they agree with the queries."""

import datetime

import duckdb

from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.errors import Error, suggest_name
from sqlmetrics.preprocessing.periods import SUBTRACTION_FORMULA


def check_timezone(name: str) -> None:
    """Reject an unknown time zone before it can fail a query on the caller's connection."""
    with open_memory_cursor() as connection:
        try:
            connection.execute("SELECT timezone($1, now())", [name]).fetchall()
        except duckdb.Error:
            zones = connection.execute("SELECT name FROM pg_timezone_names()").fetchall()
            advice = suggest_name(name, (zone for (zone,) in zones))
            raise Error(f"`timezone` must be a known time zone, got '{name}'. {advice}") from None


def subtract_duration(start: object, zone: str, duration: str = "0 days") -> datetime.datetime:
    """Return `start` minus `duration`. If `start` is None, use the current time in `zone`."""
    query = f"""SELECT {SUBTRACTION_FORMULA}
        FROM (SELECT $1 AS start_time, $2 AS zone_name, $3 AS duration)"""
    with open_memory_cursor() as connection:
        ((timestamp,),) = connection.execute(query, [start, zone, duration]).fetchall()
    assert isinstance(timestamp, datetime.datetime)
    return timestamp
