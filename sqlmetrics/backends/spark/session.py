"""One request's use of Spark. It drops its temporary views on exit, and changes no setting."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import sqlglot
from arro3.core import Table
from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql.types import ArrayType, DataType, StructType
from sqlglot import exp

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.spark.conditions import translate_expression
from sqlmetrics.backends.spark.connections import is_spark
from sqlmetrics.backends.spark.dialect import quote_spark_name, to_duckdb_type
from sqlmetrics.backends.spark.split_query import SplitQuery
from sqlmetrics.backends.spark.volatility import is_volatile
from sqlmetrics.errors import ColumnError, Error
from sqlmetrics.identifiers import parenthesize_sql, parse_table_name, quote_identifier
from sqlmetrics.options.base import OptionValues
from sqlmetrics.queries.plan import QueryPlan, Relation
from sqlmetrics.queries.statements import render_for_execution
from sqlmetrics.readers.files import detect_format, is_file
from sqlmetrics.readers.paths import ColumnPath, resolve_named_paths
from sqlmetrics.readers.sql_queries import Query
from sqlmetrics.readers.text.scanner import ColumnRoles
from sqlmetrics.readers.text.value_formats import FieldRole
from sqlmetrics.redaction import mark_row_values

_SHARED_TYPE = re.compile(
    r"BOOLEAN|(TINY|SMALL|BIG)INT|INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)|VARCHAR|DATE|TIMESTAMP[A-Z ]*"
)


@contextmanager
def _translate_spark_errors(action: str) -> Iterator[None]:
    """Raise Spark and DuckDB exceptions as `Error`. `action` completes "Could not ..."."""
    try:
        with translate_errors(action):
            yield
    except (PySparkException, Py4JError) as error:
        cause = re.split(r"\n\s*(?:at |JVM stacktrace)| SQLSTATE", str(error))[0]
        # An analysis error is about the query. Any other error may quote a source row.
        if not isinstance(error, AnalysisException):
            cause = mark_row_values(cause)
        raise Error(f"Could not {action} on Spark: {cause}") from None


def _write_duckdb_type(data_type: DataType) -> str:
    """Return BLOB, which no condition can compare, for a type whose values DuckDB treats differently."""
    if isinstance(data_type, StructType) and data_type.fields:
        fields = (f"{quote_identifier(f.name)} {_write_duckdb_type(f.dataType)}" for f in data_type)
        return f"STRUCT({', '.join(fields)})"
    if isinstance(data_type, ArrayType):
        return f"{_write_duckdb_type(data_type.elementType)}[]"
    name = to_duckdb_type(data_type.simpleString()).replace("NULL", "INTEGER")
    return name if _SHARED_TYPE.fullmatch(name) else "BLOB"


def _write_path(path: ColumnPath) -> str:
    """An index past the end of a list gives NULL, as in DuckDB."""
    sql = quote_spark_name(path.column)
    for step in path.steps:
        sql = (
            f"{sql}.{quote_spark_name(step)}"
            if isinstance(step, str)
            else f"TRY_ELEMENT_AT({sql}, {step})"
        )
    return sql


class SparkSession:
    """See `backends.base.Session`."""

    is_distributed = True
    has_sampled_types = False
    parameters: Mapping[str, Any] = frozendict()

    def __init__(self, spark: Any, cleanup: ExitStack, settings: OptionValues) -> None:
        if unsupported := sorted(settings.by_name.keys() - {opt.LOCK_TIMEOUT.name}):
            raise Error(
                f"`{unsupported[0]}` applies only to DuckDB. Configure the Spark session instead."
            )
        self._spark, self._cleanup = spark, cleanup
        self._source_urls: list[str] = []
        self.connection = cleanup.enter_context(open_memory_cursor())

    def set_timezone(self, name: str) -> None:
        """Do nothing: the session is the caller's, so their SQL uses its time zone."""

    def find_inputs(self, other_query: str | None = None) -> Inputs:
        """Return the local files of the opened sources. No result is written to a Spark table."""
        local_urls = (url for url in self._source_urls if url.startswith("file:"))
        return Inputs.from_files(str(Path.from_uri(url)) for url in local_urls)

    def open_source(
        self,
        source: Any,
        name: str,
        columns: ColumnRoles,
        may_merge_rows: bool,
        where: str | None = None,
    ) -> Relation:
        if isinstance(source, str | os.PathLike):
            description = f"'{source}'"
        else:
            description = "The source" if name == opt.SOURCE.name else f"`{name}`"
        with _translate_spark_errors(f"read {description[0].lower()}{description[1:]}"):
            frame = self._load_frame(source)
            self._source_urls += frame.inputFiles()
            table = (
                parse_table_name(source)[-1]
                if isinstance(source, str) and not is_file(source)
                else ""
            )
            frame = self._select_rows(frame, table, columns, where)
            types = tuple((column, to_duckdb_type(type_name)) for column, type_name in frame.dtypes)
            view = self._register_stable_view(frame, columns)
        date_options = {
            column.lower(): option
            for column, (option, role) in columns.items()
            if role is FieldRole.DATE
        }
        for column, type_name in types:
            if (option := date_options.get(column.lower())) and type_name == "VARCHAR":
                raise ColumnError(
                    f"Column '{column}' is text, but on Spark `{option}` must be a date or timestamp column. Cast it.",
                    column=column,
                    option=option,
                )
        return Relation(description, view, view, types, is_filtered=bool(where))

    def _select_rows(self, frame: Any, table: str, columns: ColumnRoles, where: str | None) -> Any:
        """Return the rows that meet `where`, with a column for each path among `columns`."""
        column_types = {
            field.name: duckdb.sqltype(_write_duckdb_type(field.dataType)) for field in frame.schema
        }
        if where:
            zone = self._spark.conf.get("spark.sql.session.timeZone")
            condition = f"CAST({parenthesize_sql(where)} AS BOOLEAN)"
            frame = frame.where(translate_expression(condition, column_types, table, zone))
        paths = resolve_named_paths(columns, column_types)
        values = (
            f"{_write_path(path)} AS {quote_spark_name(name)}" for name, path in paths.items()
        )
        return frame.selectExpr("*", *values) if paths else frame

    def _register_stable_view(self, frame: Any, columns: ColumnRoles) -> str:
        """Return a view of `columns` that has the same rows in every query."""
        names = {name.lower() for name in columns}
        frame = frame.select(*(quote_spark_name(c) for c in frame.columns if c.lower() in names))
        view = self._register_view(frame)
        if not (names and is_volatile(self._spark, view)):
            return view
        # A cache would recompute a lost partition, with other rows. A checkpoint fails instead.
        return self._register_view(frame.localCheckpoint())

    def _load_frame(self, source: Any) -> Any:
        if is_spark(source):
            return source
        if isinstance(source, Query):
            return self._load_query(source)
        if is_file(source):
            if detect_format(os.fspath(source)) not in ("parquet", None):
                raise Error(
                    f"Cannot read '{source}': on Spark, only Parquet files are supported. "
                    "Load it into a DataFrame first."
                )
            return self._spark.read.parquet(os.fspath(source))
        if isinstance(source, str):
            return self._spark.table(".".join(map(quote_spark_name, parse_table_name(source))))
        raise Error(
            f"Spark cannot read a source of type {type(source).__name__}. "
            "Convert it to a Spark DataFrame, or omit `db`."
        )

    def _load_query(self, source: Query) -> Any:
        """Accept only one SELECT, since `spark.sql` executes any other statement immediately."""
        try:
            trees = sqlglot.parse(source.text, dialect="spark")
        except sqlglot.errors.SqlglotError:
            trees = []
        if len(trees) != 1 or not isinstance(trees[0], exp.Query):
            raise Error(f"The query must be one SELECT statement, got: {source.text}")
        params = source.params
        arguments = dict(params) if isinstance(params, Mapping) else list(params or ())
        return self._spark.sql(source.text, args=arguments)

    def _register_view(self, frame: Any) -> str:
        view = f"sqlmetrics_{os.urandom(8).hex()}"
        # Dropping a view uncaches every DataFrame with the same plan. The no-op filter makes the
        # plan unique, so the caller's DataFrame stays cached.
        frame.where(f"'{view}' IS NOT NULL").createTempView(view)
        self._cleanup.callback(self._spark.catalog.dropTempView, view)
        return view

    def execute_plan(self, plan: QueryPlan) -> Table:
        query = render_for_execution(plan)
        with _translate_spark_errors("run the query"):
            split_query = SplitQuery(query, self._spark, self._register_view, self.connection)
            return split_query.fetch_result()
