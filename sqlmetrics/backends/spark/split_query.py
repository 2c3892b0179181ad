"""Execution of one query on two engines: Spark runs the CTEs that read rows, and DuckDB the others.

Only CTEs of summary granularity are transferred between them.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

from arro3.core import Table
from sqlglot import exp

from sqlmetrics.backends.duckdb.connections import Connection
from sqlmetrics.backends.spark.dialect import (
    Translator,
    quote_spark_name,
    to_spark_sql,
    to_spark_type,
)
from sqlmetrics.backends.spark.windows import distribute_window_sums
from sqlmetrics.errors import Error
from sqlmetrics.queries.statements import RenderedQuery
from sqlmetrics.templating import Granularity

MAX_SUMMARY_ROWS = 5_000_000
_RANGES_PER_PARTITION = 2
_MAX_RANGES = 512


class SplitQuery:
    """`register_view(frame)` creates a temporary view of a Spark DataFrame, and returns its name."""

    def __init__(
        self,
        query: RenderedQuery,
        spark: Any,
        register_view: Callable[[Any], str],
        connection: Connection,
    ) -> None:
        self._query, self._spark, self._connection = query, spark, connection
        self._register_view = register_view
        self._ctes = {cte.name: cte for cte in query.ctes}
        self._translator = Translator(query.parameters)
        row_level_names = {
            cte.name for cte in query.ctes if cte.definition.granularity is not Granularity.SUMMARY
        }
        # The CTEs that Spark computes.
        self._remote_names = row_level_names | {
            cte.name for cte in query.ctes if row_level_names.intersection(cte.inputs)
        }
        self._spark_definitions: dict[str, str] = {}
        # The CTEs whose rows are registered in DuckDB.
        self._fetched_names: set[str] = set()

    def fetch_result(self) -> Table:
        return Table.from_arrow(self._run_in_duckdb(self._query.body, self._query.inputs))

    def _run_in_duckdb(self, query: exp.Expr, inputs: Iterable[str]) -> Any:
        local_trees: dict[str, exp.Expr] = {}

        def collect_inputs(names: Iterable[str]) -> None:
            for name in names:
                if name in self._remote_names:
                    self._fetch_summary(name)
                elif name not in local_trees and name not in self._fetched_names:
                    collect_inputs(self._ctes[name].inputs)
                    local_trees[name] = self._ctes[name].tree

        collect_inputs(inputs)
        # `collect_inputs` may have uploaded a local CTE. Reuse those rows, so both engines agree.
        trees = {
            name: tree for name, tree in local_trees.items() if name not in self._fetched_names
        }
        definitions = ", ".join(f"{name} AS ({tree.sql('duckdb')})" for name, tree in trees.items())
        placeholders = (
            slot for tree in (query, *trees.values()) for slot in tree.find_all(exp.Placeholder)
        )
        parameters = {slot.name: self._query.parameters[slot.name] for slot in placeholders}
        return self._connection.sql(
            f"{'WITH ' * bool(trees)}{definitions} {query.sql('duckdb')}", params=parameters or None
        )

    def _fetch_summary(self, name: str) -> None:
        if name in self._fetched_names:
            return
        if name in self._remote_names:
            self._define_in_spark(name)
            summary = self._run_in_spark(
                f"SELECT * FROM {name} LIMIT {MAX_SUMMARY_ROWS + 1}"
            ).toArrow()
            if summary.num_rows > MAX_SUMMARY_ROWS:
                raise Error(
                    f"The summary has more than {MAX_SUMMARY_ROWS:,} rows, the limit for fetching from "
                    "Spark. Use fewer groups, or round the scores in a view."
                )
        else:
            summary = self._run_in_duckdb(
                self._ctes[name].tree, self._ctes[name].inputs
            ).to_arrow_table()
        self._connection.register(name, summary)
        self._fetched_names.add(name)

    def _define_in_spark(self, name: str) -> None:
        """Define a CTE by its SQL if it reads rows, and otherwise by its contents."""
        if name in self._spark_definitions:
            return
        if name not in self._remote_names:
            self._spark_definitions[name] = f"SELECT * FROM {self._upload_summary(name)}"
            return
        for input_name in self._ctes[name].inputs:
            self._define_in_spark(input_name)
        query = self._translator.translate_tree(self._ctes[name].tree.copy())
        distribute_window_sums(query, self._compute_range_bounds)
        self._spark_definitions[name] = to_spark_sql(query)

    def _upload_summary(self, name: str) -> str:
        self._fetch_summary(name)
        summary = self._connection.sql(f"FROM {name}")
        schema = ", ".join(
            f"{quote_spark_name(column)} {to_spark_type(str(column_type))}"
            for column, column_type in zip(summary.columns, summary.types, strict=True)
        )
        return self._register_view(self._spark.createDataFrame(summary.to_arrow_table(), schema))

    def _run_in_spark(self, query: str) -> Any:
        definitions = ", ".join(
            f"{name} AS ({text})" for name, text in self._spark_definitions.items()
        )
        return self._spark.sql(
            f"WITH {definitions} {query}", args=self._translator.spark_parameters
        )

    def _compute_range_bounds(self, sort_key: str, rows: str) -> list[float]:
        """See `windows.RangePartitioner`."""
        partition_count = int(self._spark.conf.get("spark.sql.shuffle.partitions"))
        range_count = min(_RANGES_PER_PARTITION * max(partition_count, 8), _MAX_RANGES)
        quantiles = ", ".join(f"{index / range_count}D" for index in range(1, range_count))
        bounds = (
            f"PERCENTILE_APPROX(CAST({sort_key} AS DOUBLE), ARRAY({quantiles}), {4 * range_count})"
        )
        query = f"SELECT {bounds} FROM ({rows})"
        return sorted(set(filter(math.isfinite, self._run_in_spark(query).first()[0] or ())))
