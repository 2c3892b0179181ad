"""The tables and files that a query reads, according to DuckDB's plan for it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import duckdb
import sqlglot
from sqlglot.tokenizer_core import TokenType

from sqlmetrics.identifiers import quote_string, split_qualified_name
from sqlmetrics.readers.files import is_same_file

type FetchRows = Callable[[str], list[tuple[Any, ...]]]

_FILE_READER = re.compile(r"READ_\w+|PARQUET_\w+|SNIFF_CSV", re.IGNORECASE)
_FRAME_READER = re.compile(r"PANDAS_\w+|PYTHON_\w+|ARROW_\w+")
_ARROW_READER = "PYTHON_ARROW_SCAN"
# The optimizer leaves one of these where statistics made a scan unnecessary.
_ELIDED_SCANS = frozenset({"EMPTY_RESULT", "COLUMN_DATA_SCAN"})


@dataclass(frozen=True)
class TableIdentity:
    """A table, independent of the alias under which its database is attached."""

    # The file's path, or the name of an in-memory database. None if the plan omits it.
    database: Path | str | None
    schema: str | None
    name: str

    def matches_table(self, other: Self) -> bool:
        if self.name.lower() != other.name.lower():
            return False
        if self.schema is None or other.schema is None:
            return True
        is_same_database = self.database == other.database or (
            isinstance(self.database, Path)
            and isinstance(other.database, Path)
            and is_same_file(self.database, other.database)
        )
        return is_same_database and self.schema.lower() == other.schema.lower()


@dataclass(frozen=True)
class Inputs:
    """Everything that a query read. Paths are absolute."""

    tables: frozenset[TableIdentity] = frozenset()
    # A directory stands for every file below it.
    files: frozenset[Path] = frozenset()
    # The attached databases, which are read only in part.
    database_files: frozenset[Path] = frozenset()
    has_unlisted_tables: bool = False
    has_unlisted_files: bool = False

    @classmethod
    def from_files(cls, files: Iterable[str | Path]) -> Self:
        return cls(files=frozenset(Path(file).absolute() for file in files))

    def __or__(self, other: Self) -> Self:
        return type(self)(
            self.tables | other.tables,
            self.files | other.files,
            self.database_files | other.database_files,
            self.has_unlisted_tables or other.has_unlisted_tables,
            self.has_unlisted_files or other.has_unlisted_files,
        )

    def contains_file(self, path: Path) -> bool:
        """Return whether writing to `path` would change an input, under any of its names."""
        write_ahead_logs = (f"{database}.wal" for database in self.database_files)
        return self._scans_file(path) or any(
            is_same_file(path, file) for file in (*self.database_files, *write_ahead_logs)
        )

    def contains_table(self, table: TableIdentity) -> bool:
        if any(map(table.matches_table, self.tables)):
            return True
        return isinstance(table.database, Path) and self._scans_file(table.database)

    def _scans_file(self, path: Path) -> bool:
        resolved_path = path.resolve()
        statuses = [entry.stat() for entry in (resolved_path, *resolved_path.parents)]
        existing_files = filter(Path.exists, self.files)
        return any(
            os.path.samestat(file_status, status)
            for file_status in map(Path.stat, existing_files)
            for status in statuses
        )


def identify_database(name: str, path: str | None) -> Path | str:
    return Path(path).absolute() if path else name.lower()


def list_databases(fetch_rows: FetchRows) -> dict[str, Path | str]:
    """Map each attached database's lower-case name to its `TableIdentity.database`."""
    rows = fetch_rows("SELECT database_name, path FROM system.main.duckdb_databases()")
    return {name.lower(): identify_database(name, path) for name, path in rows}


@contextmanager
def _disable_optimizer(fetch_rows: FetchRows) -> Iterator[bool]:
    """Yield whether the optimizer is off, which a locked configuration prevents.

    The optimizer removes the scan of a table whose statistics show that no row passes a filter.
    """
    ((is_enabled, is_locked),) = fetch_rows(
        "SELECT current_setting('enable_optimizer'), current_setting('lock_configuration')"
    )
    if is_locked or not is_enabled:
        yield not is_enabled
        return
    fetch_rows("SET SESSION enable_optimizer = false")
    try:
        yield True
    finally:
        fetch_rows("RESET SESSION enable_optimizer")


def _walk_plan(operators: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for operator in operators:
        yield operator
        yield from _walk_plan(operator["children"])


def _list_operators(fetch_rows: FetchRows, query: str) -> list[dict[str, Any]]:
    plans = fetch_rows(f"EXPLAIN (FORMAT JSON) {query}")
    return [operator for _, plan in plans for operator in _walk_plan(json.loads(plan))]


@dataclass(frozen=True)
class ExplainedQuery:
    """A query's plan, valid within `explain_query`. Each form is fetched once, if it is needed."""

    fetch_rows: FetchRows
    text: str
    is_unoptimized: bool

    @cached_property
    def operators(self) -> list[dict[str, Any]]:
        return _list_operators(self.fetch_rows, self.text)

    @property
    def operator_names(self) -> set[str]:
        return {operator["name"].strip() for operator in self.operators}

    @property
    def is_complete(self) -> bool:
        """Whether the plan has every scan of the query."""
        names = self.operator_names
        return bool(names) and (self.is_unoptimized or names.isdisjoint(_ELIDED_SCANS))

    @cached_property
    def plan_sql(self) -> str | None:
        """The plan as SQL, with views, macros and parameters resolved. None if it has no such form."""
        # The error for a frame would abort a transaction.
        if any(map(_FRAME_READER.fullmatch, self.operator_names)):
            return None
        try:
            ((_, plan_sql),) = self.fetch_rows(f"EXPLAIN (SQL) {self.text}")
        except duckdb.NotImplementedException:
            return None
        return str(plan_sql)


@contextmanager
def explain_query(fetch_rows: FetchRows, query: str) -> Iterator[ExplainedQuery]:
    """Plan `query` without running it."""
    with _disable_optimizer(fetch_rows) as is_unoptimized:
        yield ExplainedQuery(fetch_rows, query, is_unoptimized)


def has_lazy_arrow_scan(query: ExplainedQuery) -> bool:
    """Return whether an Arrow scan may be of a dataset, stream or LazyFrame, whose files are hidden.

    The optimized plan has the row count of a table in memory, and at most 1 for those. So call this
    after `explain_query` has exited.
    """
    if _ARROW_READER not in query.operator_names:
        return False
    row_counts = (
        int(operator["extra_info"].get("Estimated Cardinality", 0))
        for operator in _list_operators(query.fetch_rows, query.text)
        if operator["name"] in (_ARROW_READER, "EMPTY_RESULT")
    )
    return min(row_counts, default=0) <= 1


def _parse_file_patterns(plan_sql: str) -> Iterator[str]:
    """Yield the string literals in the first argument of each file reader."""
    depth = 0
    for previous, token in pairwise(sqlglot.tokenize(plan_sql, dialect="duckdb")):
        if token.token_type is TokenType.L_PAREN:
            depth += bool(depth or _FILE_READER.fullmatch(previous.text))
        elif depth and token.token_type is TokenType.R_PAREN:
            depth -= 1
        elif depth == 1 and token.token_type is TokenType.COMMA:
            depth = 0
        elif depth and token.token_type is TokenType.STRING:
            yield token.text


def _find_files(query: ExplainedQuery) -> Inputs:
    """Only the plan's SQL form has the paths."""
    fetch_rows, plan_sql = query.fetch_rows, query.plan_sql
    if plan_sql is None:
        return Inputs(has_unlisted_files=True)
    local_patterns = [
        pattern
        for pattern in _parse_file_patterns(plan_sql)
        if "://" not in pattern.removeprefix("file://")
    ]
    if not local_patterns:
        return Inputs()
    matches = fetch_rows(f"FROM system.main.glob([{', '.join(map(quote_string, local_patterns))}])")
    directories = filter(os.path.isdir, map(os.path.expanduser, local_patterns))
    return Inputs.from_files([*(file for (file,) in matches), *directories])


def find_query_inputs(query: ExplainedQuery, databases: Mapping[str, Path | str]) -> Inputs:
    """Return what `query` would read. `databases` is from `list_databases`."""

    def identify_table(qualified_name: str) -> TableIdentity:
        *qualifiers, name = split_qualified_name(qualified_name)
        if len(qualifiers) < 2:  # The scans of some extensions have only the table's name.
            return TableIdentity(None, None, name)
        return TableIdentity(databases.get(qualifiers[0].lower()), qualifiers[-1], name)

    tables = filter(None, (operator["extra_info"].get("Table") for operator in query.operators))
    inputs = Inputs(tables=frozenset(map(identify_table, tables)))
    if not query.is_complete:
        return replace(inputs, has_unlisted_tables=True, has_unlisted_files=True)
    reads_files = any(map(_FILE_READER.fullmatch, query.operator_names))
    return inputs | _find_files(query) if reads_files else inputs
