"""The same rows as tables, files and frames, with a reader for each implementation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import duckdb
import polars as pl

import sqlmetrics as sm
from benchmarks.matrix.cases import BASE_COLUMNS, ROWS_SQL


@dataclass(frozen=True)
class Source:
    # The `source` argument of the Python API.
    api_argument: object
    # Its name in SQL, and on the command line unless it is a frame.
    name: str
    # Takes column names, and returns a LazyFrame.
    read_polars: Callable


def create_warehouse(path, row_count, sizes):
    with duckdb.connect(path) as db:
        db.execute("SET enable_progress_bar = false")
        db.execute(f"CREATE TABLE wide AS {ROWS_SQL}", {"rows": row_count})
        for size, table in sizes.items():
            db.execute(
                f"CREATE TABLE {table} AS SELECT {BASE_COLUMNS} FROM ({ROWS_SQL})", {"rows": size}
            )
        db.execute(
            "CREATE TABLE outcomes AS SELECT id, churned, spend AS spent FROM wide ORDER BY hash(id)"
        )
        db.execute(
            f"CREATE TABLE unlabelled AS SELECT * EXCLUDE (churned) FROM (SELECT id, {BASE_COLUMNS} FROM wide)"
        )
        sm.install(db)


def build_source_opener(db, directory):
    """Return a cached function that creates the Source for a case's `source`."""

    def build_table_reader(table):
        return lambda columns: db.sql(f"SELECT {', '.join(columns)} FROM {table}").pl().lazy()

    def register_frame(name, rows, read_polars):
        db.register(f"{name}_frame", rows)
        return Source(rows, f"{name}_frame", read_polars)

    @cache
    def open_source(name):
        rows, path = (
            db.sql(f"SELECT {BASE_COLUMNS} FROM wide"),
            str(directory / f"rows.{name.lower()}"),
        )
        match name:
            case "Parquet":
                rows.write_parquet(path)
                return Source(path, path, lambda _: pl.scan_parquet(path))
            case "CSV":
                rows.write_csv(path)
                return Source(path, path, lambda columns: pl.read_csv(path, columns=columns).lazy())
            case "pandas":
                frame = rows.df()
                return register_frame(
                    name, frame, lambda columns: pl.from_pandas(frame[columns]).lazy()
                )
            case "Polars":
                frame = rows.pl()
                return register_frame(name, frame, lambda _: frame.lazy())
            case "Arrow":
                frame = rows.to_arrow_table()
                return register_frame(
                    name,
                    frame,
                    lambda names: pl.from_arrow(frame.select(names), rechunk=False).lazy(),
                )
        return Source(name, name, build_table_reader(name))

    return open_source
