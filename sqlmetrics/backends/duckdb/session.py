"""The DuckDB session, which opens one request's sources, runs its query and cleans up."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from arro3.core import Table

from sqlmetrics.backends.duckdb.conditions import inspect_condition
from sqlmetrics.backends.duckdb.connections import (
    Connection,
    Database,
    is_in_transaction,
    open_memory_cursor,
    run_interruptibly,
)
from sqlmetrics.backends.duckdb.errors import extract_cause, translate_errors
from sqlmetrics.backends.duckdb.lineage import (
    Inputs,
    explain_query,
    find_query_inputs,
    has_lazy_arrow_scan,
    list_databases,
)
from sqlmetrics.backends.duckdb.results import fetch_relation, register_table
from sqlmetrics.backends.duckdb.volatility import has_volatile_function, is_volatile
from sqlmetrics.errors import Error, suggest_name
from sqlmetrics.identifiers import (
    parenthesize_sql,
    parse_table_name,
    quote_identifier,
    quote_string,
    quote_table_name,
)
from sqlmetrics.options.base import OptionValues
from sqlmetrics.queries.plan import QueryPlan, Relation
from sqlmetrics.queries.statements import write_for_execution, write_settings_probe
from sqlmetrics.readers.file_reader import FileReader
from sqlmetrics.readers.files import is_file, is_text_file
from sqlmetrics.readers.frames import make_scannable
from sqlmetrics.readers.paths import resolve_named_paths
from sqlmetrics.readers.sql_queries import Query, inline_parameters, to_subquery
from sqlmetrics.readers.text.reader import COUNT_COLUMN
from sqlmetrics.readers.text.scanner import ColumnRoles

_RELATION_VIEW = "sqlmetrics_relation"
_RESULT_TABLE = f"sqlmetrics_result_{os.urandom(4).hex()}"


@lru_cache(maxsize=64)
def _parse_statement(text: str) -> duckdb.Statement:
    with open_memory_cursor() as connection:
        (statement,) = connection.extract_statements(text)
    return statement


def _check_select(text: str, original_text: str) -> bool:
    """Raise unless `text` is one SELECT. Return whether it has a PIVOT whose columns depend on the rows.

    `original_text` is the same without parameter values. Parse on a separate connection, since even
    a syntax error aborts the caller's transaction.
    """
    with open_memory_cursor() as connection, translate_errors("read the query"):
        statement_types = [statement.type for statement in connection.extract_statements(text)]
        if statement_types == [duckdb.StatementType.MULTI]:
            with suppress(duckdb.ParserException):  # Only a query is valid as a subquery.
                return bool(connection.extract_statements(f"FROM {parenthesize_sql(text)}"))
    if statement_types != [duckdb.StatementType.SELECT]:
        raise Error(f"The query must be exactly one SELECT statement, got: {original_text}")
    return False


def _is_table_name(source: Any) -> bool:
    return isinstance(source, str) and not is_file(source)


def _wrap_relation(relation: Relation, prefix: str, suffix: str = "") -> Relation:
    """Return the subquery `prefix FROM relation suffix`."""
    return replace(
        relation,
        sql=f"({prefix} FROM {relation.sql}{suffix})",
        inline_sql=f"({prefix} FROM {relation.inline_sql}{suffix})",
        is_subquery=True,
    )


def _build_stub(column_types: Iterable[tuple[str, str]]) -> str:
    """Return a subquery with these columns. An empty categorical has a type that SQL cannot name."""
    nulls = (
        f"CAST(NULL AS {type_name.replace('ENUM()', 'VARCHAR')}) AS {quote_identifier(name)}"
        for name, type_name in column_types
    )
    return f"(SELECT {', '.join(nulls)})"


class DuckDBSession:
    """See `backends.base.Session`."""

    is_distributed = False

    def __init__(
        self,
        connection: Connection,
        cleanup: ExitStack,
        db: Database,
        settings: OptionValues,
        full_scan: bool,
    ) -> None:
        self._owns_connection = db is not connection
        with translate_errors("use the connection"):
            # A failed statement would abort the caller's transaction, and so prevent a retry.
            self._can_retry = self._owns_connection or not is_in_transaction(connection)
        self._file_reader = FileReader(
            settings, self._get_temporary_directory, full_scan or not self._can_retry
        )
        self._temporary_directory: Path | None = None
        self.connection = connection
        # The parameters of the sources opened so far.
        self._parameters: dict[str, Any] = {}
        self._has_dynamic_pivot = False
        self._cleanup = cleanup
        # What the opened sources and their conditions read, other than the files of `_file_reader`.
        self._inputs = Inputs()
        self._has_database = db is not None
        # A relation does not expose its connection, so without `db` queries run through the relation.
        self._source_relation: duckdb.DuckDBPyRelation | None = None

    @property
    def has_sampled_types(self) -> bool:
        return self._file_reader.has_sampled_types

    @property
    def parameters(self) -> Mapping[str, Any]:
        """See `Relation.has_dynamic_pivot`."""
        return {} if self._has_dynamic_pivot else self._parameters

    def set_timezone(self, name: str) -> None:
        """Override the system time zone for the user's SQL, except on the caller's connection."""
        if self._owns_connection:
            self.connection.execute(f"SET SESSION TimeZone = {quote_string(name)}")

    def open_source(
        self,
        source: Any,
        name: str,
        columns: ColumnRoles,
        may_merge_rows: bool,
        where: str | None = None,
    ) -> Relation:
        """Return a relation with the SQL and column types of `source`, the value of the option `name`."""
        if where and may_merge_rows and is_text_file(source):
            # A volatile condition would select all of the merged rows or none.
            condition = inspect_condition(where)
            may_merge_rows = not (
                condition.has_subquery or has_volatile_function(condition.functions)
            )
        relation = self._build_relation(source, name, columns, may_merge_rows)
        with translate_errors(f"read {relation.description[0].lower()}{relation.description[1:]}"):
            try:
                empty_relation = self._bind_columns(relation.inline_sql)
            except (duckdb.CatalogException, duckdb.InvalidInputException) as error:
                if _is_table_name(source):
                    self._raise_missing_table(source, error)
                raise
            query = f"SELECT * FROM {relation.inline_sql}"
            relation = self._add_path_columns(relation, empty_relation, columns)
            if _is_table_name(source) or isinstance(source, Query | duckdb.DuckDBPyRelation):
                relation = replace(relation, is_volatile=self._inspect_query(query))
            else:
                relation = replace(relation, stub_sql=_build_stub(relation.columns))
        if is_text_file(source) and COUNT_COLUMN in empty_relation.columns:
            relation = replace(relation, count_column=COUNT_COLUMN)
        return self._attach_condition(relation, source, where) if where else relation

    def _build_relation(
        self, source: Any, name: str, columns: ColumnRoles, may_merge_rows: bool
    ) -> Relation:
        """Return the relation without its columns."""
        parameters: dict[str, Any] = {}
        if isinstance(source, Query):
            description = "The query" if name == "source" else f"The query for `{name}`"
            sql, parameters = to_subquery(source, name)
            # DuckDB cannot parse a dynamic PIVOT that has placeholders.
            self._has_dynamic_pivot |= _check_select(
                inline_parameters(sql, parameters)[1:-1], source.text
            )
        elif is_file(source):
            description = f"'{os.fspath(source)}'"
            sql, parameters = self._file_reader.build_scan(
                os.fspath(source), name, columns, may_merge_rows
            )
        elif isinstance(source, str):
            description = f"'{source}'"
            sql = self._resolve_table(source)
        else:
            description = "The frame" if name == "source" else f"`{name}`"
            sql = self._register_frame(source, name)
        self._parameters |= parameters
        return Relation(
            description,
            sql,
            inline_parameters(sql, parameters),
            (),
            is_subquery=isinstance(source, Query),
            has_dynamic_pivot=self._has_dynamic_pivot,
        )

    def _bind_columns(self, sql: str) -> duckdb.DuckDBPyRelation:
        return self._create_relation(f"SELECT * FROM {sql} LIMIT 0", {})

    def _add_path_columns(
        self, relation: Relation, empty_relation: duckdb.DuckDBPyRelation, columns: ColumnRoles
    ) -> Relation:
        """Return `relation` with its column types, and a column for each path among `columns`."""
        column_types = dict(zip(empty_relation.columns, empty_relation.types, strict=True))
        paths = resolve_named_paths(columns, column_types)
        if paths:
            values = (
                f"{quote_identifier(path.column)}{path.subscripts} AS {quote_identifier(name)}"
                for name, path in paths.items()
            )
            relation = _wrap_relation(relation, f"SELECT *, {', '.join(values)}")
            empty_relation = self._bind_columns(relation.inline_sql)
        types = zip(empty_relation.columns, map(str, empty_relation.types), strict=True)
        return replace(relation, columns=tuple(types))

    def _attach_condition(self, relation: Relation, source: Any, where: str) -> Relation:
        """Record what `where` reads and whether it is volatile, and let it name the source's table."""
        condition = inspect_condition(where)
        alias = " AS source"
        table = parse_table_name(source)[-1] if _is_table_name(source) else ""
        if names_table := table.lower() in condition.qualifiers:
            # An alias would hide the table's schema.
            alias = f" AS {quote_identifier(table)}" if relation.is_subquery else ""
        clause = f"{alias} WHERE {parenthesize_sql(where)}"
        # Any function may be a macro with a subquery.
        if condition.functions or condition.has_subquery:
            query = f"SELECT * FROM {relation.stub_sql or relation.inline_sql}{clause}"
            with translate_errors("run the query"):
                # Unlike EXPLAIN, this does not abort the caller's transaction for an unknown name.
                self._create_relation(query, {})
                is_query_volatile = self._inspect_query(query)
            relation = replace(relation, is_volatile=relation.is_volatile or is_query_volatile)
        if not names_table:
            return relation
        return replace(_wrap_relation(relation, "SELECT *", clause), is_filtered=True)

    @cached_property
    def _databases(self) -> dict[str, Path | str]:
        return list_databases(self._fetch_rows)

    def _inspect_query(self, query: str) -> bool:
        """Record what `query` reads, and return whether two scans of it can return different rows."""
        with explain_query(self._fetch_rows, query) as explained:
            self._inputs |= find_query_inputs(explained, self._databases)
            is_query_volatile = is_volatile(explained)
        # It may be a stream, whose second scan is empty.
        if is_lazy := has_lazy_arrow_scan(explained):
            self._inputs |= Inputs(has_unlisted_files=True)
        return is_query_volatile or is_lazy

    def find_inputs(self, other_query: str | None = None) -> Inputs:
        """Return what the opened sources and `other_query` read, other than through a frame."""
        with translate_errors("run the query"):
            if other_query:
                self._inspect_query(other_query)
            is_user_database = self._has_database or self._source_relation is not None
            databases = self._databases.values() if is_user_database else ()
        database_files = frozenset(path for path in databases if isinstance(path, Path))
        files = Inputs.from_files(self._file_reader.opened_files)
        return self._inputs | replace(files, database_files=database_files)

    def _get_temporary_directory(self) -> Path:
        if self._temporary_directory is None:
            self._temporary_directory = Path(
                self._cleanup.enter_context(TemporaryDirectory(prefix="sqlmetrics-"))
            )
        return self._temporary_directory

    def execute_plan(self, plan: QueryPlan) -> Table:
        statement = write_for_execution(plan, inline=self._source_relation is not None)
        parameters = {**self.parameters, **statement.parameters}

        def fetch_ordered_rows(rows: duckdb.DuckDBPyRelation) -> Table:
            return fetch_relation(
                rows if self._is_order_preserved() else rows.order(statement.order)
            )

        def execute_as_relation() -> Table:
            return fetch_ordered_rows(
                self._create_relation(statement.text, parameters).materialize()
            )

        def execute_into_table() -> Table:
            # A relation would bind the query twice, which costs a third of a small request's time.
            text = f"CREATE OR REPLACE TEMP TABLE {_RESULT_TABLE} AS {statement.text}"
            # A setting such as `integer_division` applies to the user's SQL while it is parsed.
            has_user_sql = plan.conditions or any(r.is_subquery for r in plan.relations.values())
            create_statement = (
                text if has_user_sql and not self._owns_connection else _parse_statement(text)
            )
            self.connection.execute(create_statement, parameters).fetchall()
            if not self._owns_connection:
                self._cleanup.callback(self.connection.sql, f"DROP TABLE temp.main.{_RESULT_TABLE}")
            return fetch_ordered_rows(self.connection.table(f"temp.main.{_RESULT_TABLE}"))

        with translate_errors("run the query"):
            if self._has_database or self._source_relation is not None:
                ((setting_error,),) = self._fetch_rows(write_settings_probe(plan))
                if setting_error:
                    raise Error(setting_error)
            if self._source_relation is not None:
                return execute_as_relation()
            return run_interruptibly(
                self.connection,
                execute_into_table if self._can_retry else execute_as_relation,
            )

    def _is_order_preserved(self) -> bool:
        """Return `preserve_insertion_order`, which the user's database may have disabled."""
        setting = "SELECT current_setting('preserve_insertion_order')"
        is_user_database = self._has_database or self._source_relation is not None
        return not is_user_database or self._fetch_rows(setting) == [(True,)]

    def _fetch_rows(self, statement: str) -> list[tuple[Any, ...]]:
        """Run a statement that cannot fail. `execute` takes half the time of a relation."""
        if self._source_relation is not None:
            return self._create_relation(statement, {}).fetchall()
        return self.connection.execute(statement).fetchall()

    def _create_relation(self, text: str, parameters: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
        if self._source_relation is not None:
            relation = self._source_relation.query(_RELATION_VIEW, text)
            assert relation is not None
            return relation
        return self.connection.sql(text, params=parameters or None)

    def _resolve_table(self, name: str) -> str:
        if re.match(r"(?i)\s*(select|with|from)\s", name):
            raise Error(
                "The source is a SQL statement, not a table name. Use sm.query(...) or --query."
            )
        if not self._has_database and self._source_relation is None:
            raise Error(
                f"'{name}' is not a Parquet, CSV or JSON Lines file. If it is a table, specify "
                "its database with `db`. If it is a directory, add a slash."
            )
        return quote_table_name(name)

    def _raise_missing_table(self, name: str, error: Exception) -> None:
        query = "SELECT table_schema, table_name FROM information_schema.tables"
        tables = self._create_relation(query, {}).fetchall()
        name_parts = parse_table_name(name)
        known_names = [
            table if schema == "main" else f"{schema}.{table}" for schema, table in tables
        ]
        # An existing view raises the same error if a table that it reads is missing.
        if len(name_parts) == 1 and name_parts[0].lower() in map(str.lower, known_names):
            raise Error(f"Could not read '{name}': {extract_cause(error)}") from None
        raise Error(
            f"There is no table or view '{name}'. {suggest_name(name, sorted(known_names))}"
        ) from None

    def _register_frame(self, frame: Any, name: str) -> str:
        is_relation = isinstance(frame, duckdb.DuckDBPyRelation)
        if self._source_relation is not None:
            raise Error(f"`db` is required when the source is a relation and `{name}` is a frame.")
        if is_relation and not self._has_database and name == "source":
            self._source_relation = frame
            return _RELATION_VIEW
        view = f"sqlmetrics_{name}_frame"
        with translate_errors("read the frame"):
            register_table(self.connection, view, frame if is_relation else make_scannable(frame))
        if not self._owns_connection:
            self._cleanup.callback(self._unregister_view, view)
        return view

    def _unregister_view(self, view: str) -> None:
        # In an aborted transaction this fails, and the rollback removes the view.
        with suppress(duckdb.Error):
            self.connection.unregister(view)
