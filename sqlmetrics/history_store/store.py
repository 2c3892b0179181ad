"""Reads and writes the schema that holds the history. docs/nightly.md describes its format."""

import datetime
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from arro3.core import Table

from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.connections import IN_MEMORY, Connection, Database
from sqlmetrics.backends.duckdb.lineage import TableIdentity, identify_database
from sqlmetrics.backends.duckdb.results import (
    RESULT_VIEW,
    fetch_table,
    has_table,
    query_tables,
    register_result_view,
    to_records,
)
from sqlmetrics.errors import Error
from sqlmetrics.history_store.alignment import union_tables
from sqlmetrics.identifiers import quote_identifier, quote_string
from sqlmetrics.stored_format import (
    EVALUATIONS_TABLE,
    FORMAT_VERSION,
    LOG_TABLE,
    METADATA_TABLES,
    RUN_ID,
    SCHEMA,
)


@dataclass(frozen=True)
class EvaluationVersion:
    """One definition of an evaluation: a row of `EVALUATIONS_TABLE`, in its column order."""

    name: str
    number: int
    is_current: bool
    task: str
    definition: str
    arguments: str
    base_directory: str
    stored_metrics: Sequence[str]
    # The local time of the latest refresh that `since` and `until` did not restrict.
    refreshed_at: datetime.datetime | None
    last_run_id: str

    @property
    def summary_table(self) -> str:
        return stored_format.SUMMARY_TABLE.format(evaluation=self.name, version=self.number)

    @property
    def archive_table(self) -> str:
        return stored_format.ARCHIVE_TABLE.format(evaluation=self.name, version=self.number)


def to_json(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)


def is_missing_file(store: Database) -> bool:
    if not isinstance(store, str | os.PathLike) or store == IN_MEMORY:
        return False
    return not Path(store).expanduser().exists()


class Store:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Names include the catalog, since the schema alone is ambiguous in sqlmetrics.duckdb.
        ((self._catalog, self._path),) = connection.sql(
            "SELECT database_name, path FROM duckdb_databases() WHERE database_name = current_database()"
        ).fetchall()

    def qualify_name(self, table: str) -> str:
        return quote_identifier(self._catalog, SCHEMA, table)

    def identify_table(self, name: str) -> TableIdentity:
        return TableIdentity(identify_database(self._catalog, self._path), SCHEMA, name)

    def identify_tables(self, versions: Sequence[EvaluationVersion]) -> frozenset[TableIdentity]:
        """Return the metadata tables, and the tables of each of `versions`."""
        names = (
            *METADATA_TABLES,
            *(t for v in versions for t in (v.summary_table, v.archive_table)),
        )
        return frozenset(map(self.identify_table, names))

    def _fetch_format(self) -> int | None:
        """Return the format's number, or None if there is no schema. Raise if it is unsupported."""
        table = self.qualify_name(stored_format.FORMAT_TABLE)
        if not has_table(self._connection, table):
            return None
        query = f"SELECT max({stored_format.VERSION}) FROM {table}"
        ((format_version,),) = self._connection.sql(query).fetchall()
        if format_version not in range(1, FORMAT_VERSION + 1):
            raise Error(
                f"The store has format {format_version}, but this release supports formats up to "
                f"{FORMAT_VERSION}. Upgrade sqlmetrics."
            )
        return int(format_version)

    def list_versions(self, name: str | None = None) -> list[EvaluationVersion]:
        """Return the versions of the evaluation `name`, or of all evaluations."""
        if not self._fetch_format():
            return []
        query = f"""SELECT {", ".join(METADATA_TABLES[EVALUATIONS_TABLE])}
            FROM {self.qualify_name(EVALUATIONS_TABLE)} ORDER BY {stored_format.VERSION}"""
        versions = (EvaluationVersion(*row) for row in self._connection.sql(query).fetchall())
        return [v for v in versions if name is None or v.name.lower() == name.lower()]

    def fetch_summaries(self, version: EvaluationVersion) -> Table | None:
        """Return the summary table, or None if the user has dropped it."""
        table = self.qualify_name(version.summary_table)
        if not has_table(self._connection, table):
            return None
        return fetch_table(self._connection, f"FROM {table}")

    def fetch_archive(self, version: EvaluationVersion, run_id: str) -> Table | None:
        """Return the rows that one run archived, or None if there are none."""
        if not has_table(self._connection, table := self.qualify_name(version.archive_table)):
            return None
        rows = fetch_table(
            self._connection, f"FROM {table} WHERE {RUN_ID} = {quote_string(run_id)}"
        )
        return rows if rows.num_rows else None

    def append_archive(self, version: EvaluationVersion, summaries: Table) -> None:
        connection, table = self._connection, self.qualify_name(version.archive_table)
        query = f"SELECT {quote_string(version.last_run_id)} AS {RUN_ID}, * FROM summaries"
        rows, statement = (
            query_tables(query, summaries=summaries),
            f"CREATE OR REPLACE TABLE {table} AS",
        )
        if has_table(connection, table):
            with register_result_view(rows, connection):
                old, new = (
                    connection.sql(f"DESCRIBE {name}").fetchall() for name in (table, RESULT_VIEW)
                )
            if old == new:
                statement = f"INSERT INTO {table}"
            else:
                rows = union_tables(rows, fetch_table(connection, f"FROM {table}"))
        with register_result_view(rows, connection):
            connection.execute(f"{statement} FROM {RESULT_VIEW}")

    def fetch_log(self, name: str) -> list[dict[str, Any]]:
        """Return an evaluation's log rows, oldest first. Only recent ones have `results`, as JSON text."""
        if not (format_version := self._fetch_format()):
            return []
        excluded = ("groups", *stored_format.ADDED_LOG_COLUMNS)
        names = [name for name in METADATA_TABLES[LOG_TABLE] if name not in excluded]
        results = (
            "if(as_of > max(as_of) OVER () - INTERVAL 5 WEEK, results, NULL)"
            if format_version > 1
            else "NULL"
        )
        query = f"""SELECT {", ".join(map(quote_identifier, names))}, {results} FROM {self.qualify_name(LOG_TABLE)}
            WHERE lower(evaluation) = lower({quote_string(name)}) ORDER BY started_at ASC, rowid ASC"""
        # A connection setting can change the letter case of a result's column names.
        rows = to_records(fetch_table(self._connection, query).rename_columns([*names, "results"]))
        return [row | {"definition": json.loads(row["definition"] or "{}")} for row in rows]

    def fetch_end_date(self, version: EvaluationVersion) -> str | None:
        """Return `max(period) + 1 day` as an ISO date, or None if the table is empty."""
        table = self.qualify_name(version.summary_table)
        query = f"SELECT max({stored_format.PERIOD}) + 1 FROM {table}"
        ((end_date,),) = self._connection.sql(query).fetchall()
        return None if end_date is None else str(end_date)

    def ensure_schema(self) -> None:
        """Create the metadata tables, or migrate them. A refresh migrates its own summaries."""
        execute, format_version = self._connection.execute, self._fetch_format()
        if format_version == 1:
            for column in stored_format.ADDED_LOG_COLUMNS.items():
                execute(f"ALTER TABLE {self.qualify_name(LOG_TABLE)} ADD COLUMN {' '.join(column)}")
            format_table = self.qualify_name(stored_format.FORMAT_TABLE)
            execute(f"UPDATE {format_table} SET {stored_format.VERSION} = {FORMAT_VERSION}")
        if format_version:
            return
        execute(f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(self._catalog, SCHEMA)}")
        for table, columns in METADATA_TABLES.items():
            column_list = ", ".join(map(" ".join, columns.items()))
            execute(f"CREATE TABLE {self.qualify_name(table)} ({column_list})")
        self._insert_rows(stored_format.FORMAT_TABLE, [[FORMAT_VERSION]])

    def save_version(
        self,
        version: EvaluationVersion,
        existing_versions: Sequence[EvaluationVersion],
        summaries: Table | None,
        view_query: str,
    ) -> None:
        """Make `version` current. Replace only a table or view that an earlier run created."""
        execute, evaluations = self._connection.execute, self.qualify_name(EVALUATIONS_TABLE)
        table, view = map(self.qualify_name, (version.summary_table, version.name))
        exists = any(other.number == version.number for other in existing_versions)
        if summaries is not None:
            with register_result_view(summaries, self._connection):
                execute(f"CREATE {'OR REPLACE ' * exists}TABLE {table} AS FROM {RESULT_VIEW}")
        execute(f"CREATE {'OR REPLACE ' * bool(existing_versions)}VIEW {view} AS {view_query}")
        has_name = f"lower({stored_format.NAME}) = lower($1)"
        execute(
            f"UPDATE {evaluations} SET {stored_format.IS_CURRENT} = FALSE WHERE {has_name}",
            [version.name],
        )
        execute(
            f"DELETE FROM {evaluations} WHERE {has_name} AND {stored_format.VERSION} = $2",
            [version.name, version.number],
        )
        self._insert_rows(EVALUATIONS_TABLE, [astuple(version)])

    def append_log(self, records: Sequence[Mapping[str, Any]]) -> None:
        columns = METADATA_TABLES[LOG_TABLE]
        rows = [
            [to_json(row[name]) if columns[name] == "JSON" else row[name] for name in columns]
            for row in records
        ]
        self._insert_rows(LOG_TABLE, rows)

    def _insert_rows(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        placeholders = ", ".join(f"({', '.join('?' * len(row))})" for row in rows)
        statement = f"INSERT INTO {self.qualify_name(table)} VALUES {placeholders}"
        self._connection.execute(statement, [value for row in rows for value in row])
