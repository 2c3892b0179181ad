"""A temporary database and configuration file for tests of `sm.run` and `sm.history`."""

import json
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd

import sqlmetrics as sm

# 60 rows per day for 20 days from 2024-01-01. `region`, `actual` and `spend` contain NULLs.
PREDICTIONS_QUERY = """SELECT i AS id, TIMESTAMP '2024-01-01 06:00' + INTERVAL (i // 60) DAY AS scored_at,
    ['v1', 'v2'][i % 2 + 1] AS model, ['north', 'south', NULL][i % 3 + 1] AS region,
    hash(i, 1) % 1000 / 1000 AS score, CAST(score > 0.6 AS INTEGER) AS predicted,
    CASE WHEN i % 17 > 0 THEN CAST(hash(i, 2) % 1000 / 1000 < score AS INTEGER) END AS actual,
    hash(i, 3) % 1000 / 7 + 1 AS forecast,
    CASE WHEN i % 19 > 0 THEN forecast * (0.6 + hash(i, 4) % 1000 / 1000) END AS spend,
    CAST(hash(i, 5) % 4 AS DOUBLE) AS w, CAST(1 + hash(i, 6) % 3 AS INTEGER) AS copies,
    CAST(hash(i, 7) % 2 AS INTEGER) AS other
FROM range(1200) t(i)"""
CHURN_EVALUATION = {
    "task": "classification",
    "source": "predictions",
    "by": ["model", "region"],
    "date": "scored_at",
}
SPEND_EVALUATION = CHURN_EVALUATION | {
    "task": "regression",
    "actual": "spend",
    "predicted": "forecast",
}

# 1,000 rows per day for 30 days from 2024-01-01, in the table `scored`, with labels in `outcomes`.
MONTH_SCRIPT = """CREATE TABLE scored AS SELECT i AS id, i // 1000 AS day_index,
    TIMESTAMP '2024-01-01' + INTERVAL (i * 86400 // 1000) SECOND AS scored_at,
    ['v1', 'v2'][i % 2 + 1] AS model, ['north', 'south', 'east', 'west', 'centre'][i % 5 + 1] AS region,
    CAST(hash(i, 1) % 10 < 3 AS INTEGER) AS actual,
    (0.4 * actual + 0.6 * (hash(i, 2) % 10000 / 10000)) AS score, CAST(score >= 0.5 AS INTEGER) AS predicted,
    hash(i, 3) % 100 AS spend, spend + 5.0 AS forecast FROM range(30000) t(i);
CREATE TABLE outcomes AS SELECT id, actual FROM scored"""
MONTH_END = "2024-01-31"
MONTH_EVALUATION = CHURN_EVALUATION | {"source": "scored"}
JOINED_EVALUATION = MONTH_EVALUATION | {"labels": "outcomes", "key": "id"}


def format_toml(value):
    if isinstance(value, dict):
        entries = (f"{json.dumps(key)} = {format_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    return (
        f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value)
    )


@dataclass
class Job:
    directory: Path

    def __post_init__(self):
        self.db, self.config_path = (
            self.directory / "warehouse.duckdb",
            self.directory / "sqlmetrics.toml",
        )
        self.execute_sql(f"CREATE TABLE predictions AS {PREDICTIONS_QUERY}")

    def execute_sql(self, statement, database_path=None):
        with duckdb.connect(database_path or self.db) as connection:
            return connection.execute(statement).fetchall()

    def write_config(self, top_level_toml="", **evaluations):
        """Write the configuration file, with one TOML table per evaluation."""
        tables = [
            f"[evaluations.{name}]\n"
            + "".join(f"{key} = {format_toml(value)}\n" for key, value in definition.items())
            for name, definition in evaluations.items()
        ]
        self.config_path.write_text(
            "\n".join([f'db = "warehouse.duckdb"\n{top_level_toml}', *tables])
        )
        return self

    def run_evaluations(self, **options):
        return sm.run(self.config_path, **options)

    def query_history(self, name="churn", **arguments):
        return sm.history(name, config=self.config_path, **arguments)

    def count_rows(self, name="churn", **arguments):
        (row,) = self.query_history(name, by=[], grain="all", **arguments).rows()
        return row["n"] + row["n_skipped"]

    def query_source(self, definition, **arguments):
        """Run an evaluation's query on its source, without the stored history."""
        query_arguments = {
            key: value
            for key, value in (definition | arguments).items()
            if key not in ("checks", "lookback", "retention")
        }
        query_function = getattr(sm, query_arguments.pop("task"))
        return query_function(query_arguments.pop("source"), db=self.db, **query_arguments)


def assert_same_rows(actual, expected, ignored_columns=(), rtol=1e-9):
    actual, expected = (
        result if isinstance(result, pd.DataFrame) else result.df() for result in (actual, expected)
    )
    assert len(expected)
    # History adds an error bound for each column that it may estimate. Here it must be exact.
    error_columns = [name for name in actual if name.endswith("_error") and name not in expected]
    for name in error_columns:
        assert name.removesuffix("_error") in ignored_columns or not actual[name].any()
    actual = actual.drop(columns=error_columns)
    assert list(actual.columns) == list(expected.columns)
    pd.testing.assert_frame_equal(
        actual.drop(columns=list(ignored_columns)),
        expected.drop(columns=list(ignored_columns)),
        rtol=rtol,
        atol=1e-11,
    )
