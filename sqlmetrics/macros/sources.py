"""The relation that a table macro reads: a table, a view or a CTE, or files."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.macros.event_sources import FILE_FALLBACK, TABLE_FALLBACK, CsvEventSource
from sqlmetrics.macros.source_columns import JsonColumns, SourceColumns, fill_slots
from sqlmetrics.macros.text_sources import CsvSource, check_json_keys, convert_json_columns
from sqlmetrics.options.base import Constraint
from sqlmetrics.queries.definition import QueryDefinition
from sqlmetrics.readers import parquet
from sqlmetrics.readers.files import (
    FILE_COLUMN,
    FILENAME,
    FORMATS_BY_EXTENSION,
    TABLE_FORMAT_ERROR,
    TABLE_METADATA_GLOBS,
)
from sqlmetrics.templating import Condition, Identifier, SqlNode, When
from sqlmetrics.templating import operators as op


def _has_format(option: opt.Option[Any], file_format: str) -> Condition:
    extension = op.extract_extension(option)
    return op.contains_any(
        op.to_list(extension),
        (key for key, value in FORMATS_BY_EXTENSION.items() if value == file_format),
    )


def reject_workbook(option: opt.Option[Any]) -> Constraint:
    """DuckDB would download an extension for it."""
    message = "A table macro cannot read an .xlsx file. Use the command line or Python, or save it as CSV."
    return Constraint(_has_format(option, "xlsx"), message)


def _find_table_format(source: SourceColumns) -> SqlNode:
    """Return a query for an error message if a glob is over the files of a Delta or Iceberg table."""
    # This removes the wildcards, the partitions and Iceberg's directory `data`.
    root = r"regexp_replace($path, '(^|/)((data|[^/]*[*?[=][^/]*)/)*[^/]*$', '\1')"
    patterns = ", ".join(f"{root} || '{pattern}'" for pattern in TABLE_METADATA_GLOBS)
    return fill_slots(
        f"""SELECT 'The source {TABLE_FORMAT_ERROR}' FROM glob([{patterns}])
        WHERE regexp_matches($path, '[*?[]') LIMIT 1""",
        path=source.source_name,
    )


def _add_path_columns(
    source: SourceColumns,
    reader: str,
    condition: SqlNode = "TRUE",
    check_scan: Callable[[SqlNode], SqlNode] = lambda scan: scan,
) -> SqlNode:
    """Add `filename` and the partition keys. DuckDB would prefer those to the file's own columns."""
    fallback = FILE_FALLBACK if source.option is opt.LABELS else None

    def read_files(options: str) -> SqlNode:
        scan = fill_slots(
            f"{reader}, union_by_name = true, filename = '{FILE_COLUMN}'{options})",
            path=source.source_name,
        )
        return source.expand_paths(
            t"(SELECT *, {FILE_COLUMN} AS {FILENAME}, {fallback} FROM {check_scan(scan)})"
        )

    types = source.define_cte("types", source.select_columns(read_files("")))

    def select_partition(column: Identifier, name: SqlNode) -> SqlNode:
        value = parquet.convert_partition_value("$key", "$example")
        return (
            t"{fill_slots(value, key=name, example=t'(SELECT {column} FROM {types})')} AS {column}"
        )

    return t"""(SELECT *, {source.map_columns(select_partition)} FROM {read_files(", hive_partitioning = false")}
        WHERE {source.is_final_file} AND {condition})"""


def read_relation(definition: QueryDefinition, option: opt.Option[Any]) -> SqlNode:
    source = SourceColumns(definition, option)
    type_error = fill_slots(
        parquet.build_type_check("$path", "$names", "$amounts"),
        path=source.source_name,
        names=source.name_list,
        amounts=source.amount_list,
    )
    parquet_rows = _add_path_columns(
        source,
        "READ_PARQUET($path, can_have_nan = true",
        t"(SELECT ERROR(COALESCE(({_find_table_format(source)}), ({type_error})))) IS NULL",
    )
    # Dates stay text, since DuckDB would guess their format.
    json_rows = _add_path_columns(
        source,
        """READ_JSON($path, sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0,
        dateformat = 'none', timestampformat = 'none'""",
        check_scan=partial(check_json_keys, source),
    )
    # A view may have a sample or a volatile function, so every pass reads one copy of its rows.
    table: SqlNode = t"QUERY_TABLE({source.source_name})"
    is_labels = option is opt.LABELS
    table = source.expand_paths(
        t"(SELECT *, {TABLE_FALLBACK} FROM {table})" if is_labels else table
    )
    rows: SqlNode = source.define_cte("table", source.select_columns(table), is_materialized=True)
    for file_format, file_rows in (
        ("parquet", t"({source.select_columns(parquet_rows)})"),
        ("json", convert_json_columns(JsonColumns(definition, option), json_rows)),
        ("csv", (CsvEventSource if is_labels else CsvSource)(source).rows),
    ):
        rows = When(_has_format(option, file_format), file_rows, rows)
    return rows
