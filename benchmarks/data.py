"""Seeded predictions in random row order, with a label missing on 1 row in 1,000."""

from functools import cache

import duckdb

GROUPINGS = {"4 groups": ["region"], "3,600 groups": ["region", "model", "day"]}

_CREATE_TABLE_SQL = """
CREATE TEMP MACRO uniform(i, salt) AS (hash(i * 16 + salt) % 1000000007 + 0.5) / 1000000007;
CREATE TABLE predictions AS SELECT {columns} FROM (SELECT i AS id,
    ['north', 'south', 'east', 'west'][1 + CAST(floor(4 * uniform(i, 0)) AS INTEGER)] AS region,
    'model ' || CAST(floor(10 * uniform(i, 1)) AS INTEGER) AS model,
    DATE '2024-01-01' + CAST(floor(90 * {time_fraction}) AS INTEGER) AS day,
    uniform(i, 3) AS score,
    CAST(score >= 0.7 AS INTEGER) AS flagged,
    if(uniform(i, 4) < 0.001, NULL, CAST(uniform(i, 5) < pow(score, 4) AS INTEGER)) AS churned,
    -100 * ln(uniform(i, 6)) AS forecast,
    if(uniform(i, 4) < 0.001, NULL, forecast * (0.5 + uniform(i, 7))) AS spend
FROM range({row_count}) AS numbers(i));
DROP MACRO uniform;
"""


def create_predictions(connection, row_count, columns="*", is_sorted_by_day=False):
    """With `is_sorted_by_day`, the rows are in date order, as after daily appends."""
    time_fraction = f"i / {row_count}" if is_sorted_by_day else "uniform(i, 2)"
    connection.execute(
        _CREATE_TABLE_SQL.format(columns=columns, row_count=row_count, time_fraction=time_fraction)
    )


def create_daily_warehouse(path, row_count, columns="*"):
    with duckdb.connect(path) as connection:
        connection.execute("SET enable_progress_bar = false")
        create_predictions(connection, row_count, columns, is_sorted_by_day=True)
    return path


@cache
def create_large_warehouse(directory, row_count):
    """Cached, so that the suites share one file."""
    return create_daily_warehouse(directory / "large.duckdb", row_count, "* EXCLUDE (id)")
