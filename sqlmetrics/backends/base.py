"""The protocol that an engine implements."""

from collections.abc import Mapping
from typing import Any, Protocol

from arro3.core import Table

from sqlmetrics.backends.duckdb.connections import Connection
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.queries.plan import QueryPlan, Relation
from sqlmetrics.readers.text.scanner import ColumnRoles


class Session(Protocol):
    """An engine's state for one request. Closing it restores the caller's connection."""

    # The DuckDB connection that computes the final result, on Spark too.
    connection: Connection
    is_distributed: bool

    @property
    def has_sampled_types(self) -> bool:
        """Whether a file's types were inferred from a sample. If so, retry a DataError with a full scan."""

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The parameters of the sources that have been opened."""

    def set_timezone(self, name: str) -> None:
        """Set the time zone for the user's own SQL, unless the session is the caller's."""

    def open_source(
        self,
        source: Any,
        name: str,
        columns: ColumnRoles,
        may_merge_rows: bool,
        where: str | None = None,
    ) -> Relation:
        """Open `source`, the value of the option `name`, with a column for each path in `columns`.

        `may_merge_rows` allows merging equal rows with a count. `where` is the condition on its rows.
        """

    def execute_plan(self, plan: QueryPlan) -> Table:
        """Return the rows of `statements.render_for_execution`."""

    def find_inputs(self, other_query: str | None = None) -> Inputs:
        """Return what the opened sources and `other_query` read, other than through a frame."""
