"""Zone suffixes in text, bounds at a change of offset, and `timezone` on a naive column."""

import datetime

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import create_table, run_cli

NEW_YORK = {"date": "ts", "timezone": "America/New_York"}


def build_rows(times, sql_type="VARCHAR"):
    return {f"ts::{sql_type}": times, "actual": [1] * len(times), "predicted": [1] * len(times)}


def test_text_with_zone_suffix_is_an_instant_and_naive_text_is_local(run_query):
    times = [
        *("2024-03-01 02:00:00" + zone for zone in (" UTC", "UTC", " gmt", "Z", " Z", "+00", " Europe/London")),
        *("2024-02-29 18:00:00.000 -0800", "2024-03-01T11:00+09:00", "2024-03-01 02:00Z", "2024-03-01 03:00 +01"),
        *("2024-03-01 03:00 Europe/Paris", "2024-03-01 02:00 UTC", "2024-02-29 21:30:00"),
    ]  # fmt: skip
    (row,) = run_query("regression", build_rows(times), **NEW_YORK, grain="hour")
    assert (row["period"], row["n"]) == (datetime.datetime(2024, 2, 29, 21), len(times))


@pytest.mark.parametrize("suffix", ["BST", "PM", "Mars/Olympus"])
@pytest.mark.slow
def test_ambiguous_or_unknown_suffix_is_rejected(run_query, suffix):
    with pytest.raises(sm.Error, match="'ts' holds .*time zone in text must be"):
        run_query(
            "regression",
            build_rows([f"2024-07-01 02:00:00 {suffix}"]),
            date="ts",
            since="2025-01-01",
        )


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("timezone", "since", "until", "hour_count"),
    [
        ("Atlantic/Azores", "2024-10-27", "2024-10-28", 25),
        pytest.param("America/Santiago", "2024-09-08", "2024-09-09", 23, marks=pytest.mark.slow),
        pytest.param(
            "America/New_York", "2024-03-10 02:30", "2024-03-10 04:00", 1, marks=pytest.mark.slow
        ),
        pytest.param("Atlantic/Azores", "2024-10-26", "2024-10-27", 24, marks=pytest.mark.slow),
    ],
)
def test_bound_is_first_instant_of_repeated_or_skipped_time(
    run_query, timezone, since, until, hour_count
):
    rows = f"""SELECT TIMESTAMPTZ '{since[:10]} 00:00:00+00' + to_hours(i) AS ts, 1 AS actual, 1 AS predicted
        FROM range(-48, 48) t(i)"""
    (row,) = run_query("regression", rows, date="ts", timezone=timezone, since=since, until=until)
    assert row["n"] == hour_count


@pytest.mark.slow
def test_zoned_text_is_compared_as_an_instant_within_repeated_hour(run_query):
    rows = build_rows(["2024-11-03 01:45:00-04:00", "2024-11-03 01:15:00-05:00"]) | {
        "actual": [2, 4]
    }
    (row,) = run_query("regression", rows, **NEW_YORK, since="2024-11-03 01:00:00-05:00")
    assert (row["n"], row["mae"]) == (1, 3)


@pytest.mark.parametrize(
    ("sql_type", "arguments", "note_count"),
    [("TIMESTAMP", NEW_YORK, 1), ("DATE", NEW_YORK, 1), ("TIMESTAMPTZ", NEW_YORK, 0), ("TIMESTAMP", {"date": "ts"}, 0)],
)  # fmt: skip
def test_timezone_on_naive_column_adds_note(sql_type, arguments, note_count):
    create_table(connection := duckdb.connect(), "t", build_rows(["2024-03-01"], sql_type))
    notes = sm.regression("t", db=connection, **arguments).notes
    assert ["`timezone` does not convert column 'ts'" in note for note in notes] == [
        True
    ] * note_count


def test_timezone_note_goes_to_stderr(warehouse):
    warehouse.create_table("t", build_rows(["2024-03-01"], "TIMESTAMP"))
    result = run_cli(
        "regression", "t", "--db", warehouse.path, "--date=ts", "--timezone=Asia/Tokyo"
    )
    assert "--timezone does not convert column 'ts'" in result.stderr
