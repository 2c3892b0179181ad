"""A local Spark session on the loopback interface, with copies of the tests' DuckDB tables."""

import os
import re
import sys
import tempfile
from functools import cache

import duckdb
import pytest
from pyspark.sql import SparkSession

import sqlmetrics as sm
from sqlmetrics.backends.spark.dialect import to_spark_type
from sqlmetrics.errors import ColumnError

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
# For each pattern of DuckDB types that Spark lacks, the closest type that it supports.
_FALLBACK_TYPES = {
    "U(TINY|SMALL)INT|UINTEGER": "BIGINT",
    "UBIGINT|U?HUGEINT": "DECIMAL(38,0)",
    r"ENUM.*|UUID": "VARCHAR",
    "TIMESTAMP_.*": "TIMESTAMP",
}


def start_session(master, **settings):
    defaults = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": tempfile.mkdtemp(),
        # Not UTC, so that tests fail if a result depends on the session time zone.
        "spark.sql.session.timeZone": "America/New_York",
    }
    return SparkSession.builder.master(master).config(map=defaults | settings).getOrCreate()


@cache
def get_local_session():
    """Code generation and adaptive planning are off, since they cost more than they save on few rows."""
    return start_session(
        "local[2]",
        **{"spark.sql.codegen.wholeStage": "false", "spark.sql.adaptive.enabled": "false"},
    )


def _choose_supported_type(type_name):
    matches = (
        fallback
        for pattern, fallback in _FALLBACK_TYPES.items()
        if re.fullmatch(pattern, type_name)
    )
    return next(matches, type_name)


def _format_spark_type(type_name):
    if type_name.endswith("[]"):
        return f"ARRAY<{_format_spark_type(type_name.removesuffix('[]'))}>"
    return re.sub(r"^STRUCT\((.*)\)$", r"STRUCT<\1>", to_spark_type(type_name))


def copy_tables(connection, spark):
    for (name,) in connection.sql("SHOW TABLES").fetchall():
        table = connection.table(f'"{name}"')
        type_names = [_choose_supported_type(str(column_type)) for column_type in table.types]
        rows = table.select(
            ", ".join(
                f"CAST(#{index} AS {type_name}) AS c{index}"
                for index, type_name in enumerate(type_names, 1)
            )
        )
        schema = ", ".join(
            f"c{index} {_format_spark_type(type_name)}"
            for index, type_name in enumerate(type_names, 1)
        )
        spark.createDataFrame(rows.to_arrow_table(), schema).toDF(
            *table.columns
        ).createOrReplaceTempView(name)


def _is_text_column(table, column):
    return (column, "string") in get_local_session().table(table).dtypes


def run_via_spark(warehouse, query_name, source, arguments):
    with duckdb.connect(warehouse.path, read_only=True) as connection:
        copy_tables(connection, get_local_session())
    try:
        return getattr(sm, query_name)(source, db=get_local_session(), **arguments).arrow()
    except ColumnError as error:
        if error.option == "date" and _is_text_column(source, error.column):
            pytest.skip("Text date columns are not supported on Spark")
        raise


def fetch_rows(connection, query_name, via_macro, **arguments):
    copy_tables(connection, get_local_session())
    return getattr(sm, query_name)("t", db=get_local_session(), **arguments).rows()
