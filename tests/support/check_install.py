"""Smoke-test the installed package on each source type in the command-line arguments.

install.sh runs this script in an environment without the package's extras.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
lazy import polars as pl

import sqlmetrics as sm

COLUMNS = {"model": ["a", "a", "b", "b"], "actual": [1, 0, 1, 0], "predicted": [1, 1, 1, 0]}


def create_source(source_type, connection):
    if source_type == "pandas":
        return {"source": pd.DataFrame(COLUMNS)}
    if source_type in ("polars", "polars-lazy"):
        frame = (pl.DataFrame if source_type == "polars" else pl.LazyFrame)(COLUMNS)
        return {"source": frame.with_columns(note=None), "where": "note IS NULL"}
    if source_type == "connection":
        return {"source": "predictions", "db": connection}
    connection.execute(f"COPY predictions TO 'predictions.{source_type}'")
    return {"source": f"predictions.{source_type}"}


def check_source(source_type, connection):
    arguments = create_source(source_type, connection) | {"by": "model"}
    result = sm.classification(**arguments).check("accuracy >= 0.5", "specificity >= 0")
    assert result.df().accuracy.tolist() == [0.5, 1]
    assert "0.500" in repr(result)
    assert [row["mae"] for row in sm.regression(**arguments).rows()] == [0.5, 0]
    if source_type == "connection":
        query = sm.query("SELECT *, TIMESTAMPTZ '2024-01-31 08:00Z' AS seen FROM predictions")
        assert sm.regression(query, db=connection, by="seen").rows()[0]["seen"].hour == 8
    if source_type == "polars":
        assert result.pl()["accuracy"].to_list() == [0.5, 1]
    for destination in ("metrics.csv", "metrics.parquet", "metrics"):
        result.write(destination, "replace", db=connection).write(
            destination, "append", db=connection
        )
        assert connection.sql(f"SELECT sum(n) FROM '{destination}'").fetchall() == [(8,)]
    if source_type in ("csv", "parquet"):
        command = [Path(sys.executable).with_name("sqlmetrics"), "regression", arguments["source"]]
        assert "0.250" in subprocess.check_output(command, text=True)


def main():
    assert "site-packages" in sm.__file__
    assert importlib.util.find_spec("pyarrow") is None
    with duckdb.connect() as connection:
        connection.from_df(pd.DataFrame(COLUMNS)).create("predictions")
        for source_type in sys.argv[1:]:
            check_source(source_type, connection)
            print(f"Smoke test passed for source type {source_type}.")


if __name__ == "__main__":
    main()
