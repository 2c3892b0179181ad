"""The public result of a query."""

import html
import os
from pathlib import Path
from typing import Any, Literal, Self

lazy import altair
lazy import pandas
lazy import polars
lazy import pyarrow

from sqlmetrics.backends.duckdb import exports, results
from sqlmetrics.backends.duckdb.connections import Database, get_lock_timeout
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.destinations.files import FORMAT_BY_EXTENSION, resolve_format, write_file
from sqlmetrics.destinations.protection import check_output_file, write_output_table
from sqlmetrics.errors import import_from_extra, import_optional
from sqlmetrics.execution import QueryResult
from sqlmetrics.presentation import build_result_view
from sqlmetrics.readers.files import is_file
lazy from sqlmetrics.charts.selection import select_chart
lazy from sqlmetrics.output import terminal

Mode = Literal["create", "replace", "append"]
_MAX_REPR_ROWS = 60


class Result:
    """The rows that a query returned. They are in memory, so they outlive the connection."""

    def __init__(self, result: QueryResult) -> None:
        self._result = result
        self._table = result.table

    @property
    def columns(self) -> list[str]:
        """The column names, in order."""
        return self._table.column_names

    @property
    def notes(self) -> list[str]:
        """Messages that say what the tests assume, why a value is NULL, or why a join to `labels` looks wrong."""
        return list(self._result.notes)

    def __len__(self) -> int:
        """Return the number of rows."""
        return self._table.num_rows

    @translate_errors("convert the result")
    def df(self) -> pandas.DataFrame:
        """Return the rows as a pandas DataFrame."""
        return exports.to_pandas(self._table)

    def pl(self) -> polars.DataFrame:
        """Return the rows as a Polars DataFrame. Raises `sm.Error` if Polars is not installed."""
        frame: polars.DataFrame = exports.to_polars(
            self._table, import_optional("polars", "Result.pl()")
        )
        return frame

    def arrow(self) -> pyarrow.Table:
        """Return the rows as a PyArrow Table. Raises `sm.Error` if PyArrow is not installed."""
        return exports.to_pyarrow(self._table, import_optional("pyarrow", "Result.arrow()"))

    def rows(self) -> list[dict[str, Any]]:
        """Return one dict per row, from column name to value. NULL is None."""
        return results.to_records(self._table)

    @property
    def sql(self) -> str:
        """The SQL text, with credentials redacted. Execute it with `params`.

        Like `params` and `inline_sql`, it raises `sm.Error` for a result from Spark.
        """
        return self._result.query.write_statement().text

    @property
    def params(self) -> dict[str, Any]:
        """The values of the parameters in `sql`, by name. They are not redacted."""
        return dict(self._result.query.write_statement().parameters)

    @property
    def inline_sql(self) -> str:
        """`sql` with literals instead of parameters, for a SQL shell, a view or a dbt model."""
        return self._result.query.write_statement(inline=True).text

    def write(
        self,
        target: str | os.PathLike[str],
        mode: Mode = "create",
        *,
        db: Database = None,
        format: str | None = None,
    ) -> Self:
        """Write the rows to a file or a table.

        Args:
            target: File path or table name. It is a file if it is a path object, has a path
                separator or a data file's extension, or if `format` is set.
            mode: "create" fails if `target` exists. "replace" overwrites it, and "append" adds
                rows to it. JSON and Markdown files cannot be appended to.
            db: DuckDB file or connection for a table. Default: the query's `db`.
            format: "csv", "tsv", "json", "jsonl", "markdown" or "parquet". Default: inferred from
                the extension.

        Returns:
            This result, for chaining.

        Raises:
            Error: `target` is an input of the query, or cannot be written in `mode`.
            WarehouseError: The database or the output file is locked.
        """
        request = self._result.request
        if format or is_file(target) or Path(target).suffix.lower() in FORMAT_BY_EXTENSION:
            path = Path(target).expanduser()
            check_output_file(path, mode, [self._result])
            lock_timeout = get_lock_timeout(request.settings)
            write_file(self._table, path, resolve_format(path, format, mode), mode, lock_timeout)
        else:
            write_output_table(self._result, str(target), mode, request.db if db is None else db)
        return self

    @translate_errors("check the result")
    def check(self, condition: str, *others: str) -> Self:
        """Verify that each SQL condition is true on every row.

        A metric that the result lacks is computed by a second query, which must read the same rows.

        Args:
            condition: SQL condition on the result's columns, such as "f1 > baseline_f1".
            *others: More conditions.

        Returns:
            This result, for chaining.

        Raises:
            CheckFailed: A condition is false on some row.
            CheckUndecided: The result has no rows, a checked value is NULL, or `labels` lists
                only positives and there is no `label_default`.
            Error: A condition is invalid, or the second query read different rows.
        """
        conditions = (condition, *others)
        self._result.extend_for_checks(conditions).raise_for_checks(conditions)
        return self

    def plot(self, metric: str | None = None) -> altair.TopLevelMixin:
        """Return an Altair chart of the result. The type of chart depends on the query.

        Args:
            metric: Metric to plot. Default: cost (for `thresholds`) or f1 (except for `compare`)
                if the result has it, or else its first metric. The charts of `confusion`,
                `calibration` and `segments` ignore it.

        Raises:
            Error: The `report` extra is not installed, the result lacks `metric`, every value is
                NULL, or the result has no rows or more than 12 confusion matrices.
        """
        altair_module = import_from_extra("report", "altair", "Result.plot()")
        chart: altair.TopLevelMixin = altair_module.Chart.from_dict(
            select_chart(build_result_view(self._result, len(self)), metric)
        )
        return chart

    def __repr__(self) -> str:
        return "\n".join(
            [terminal.render_text(build_result_view(self._result, _MAX_REPR_ROWS)), *self.notes]
        )

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return terminal.render_html(build_result_view(self._result, _MAX_REPR_ROWS)) + notes
