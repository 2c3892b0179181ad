"""Conversion of pandas, Polars and Arrow frames to objects that DuckDB can scan repeatedly."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from arro3.core import DataType, RecordBatchReader, Table

from sqlmetrics.backends.duckdb.connections import DuckDBRelation
from sqlmetrics.backends.duckdb.errors import extract_cause
from sqlmetrics.backends.spark.connections import is_spark
from sqlmetrics.errors import Error
from sqlmetrics.readers.pandas_frames import (
    build_pandas_frame,
    convert_pandas_frame,
    reset_named_index,
)
from sqlmetrics.readers.paths import resolve_path
from sqlmetrics.readers.python_objects import build_object_series, convert_objects
from sqlmetrics.redaction import mark_row_values

# DuckDB rejects a whole frame for one column that contains such a type. Each matches a type's repr.
_UNSUPPORTED_ARROW_TYPE = re.compile(r"Float16|Decimal256|Decimal\d+\(\d+, -|Union\(Dense")
_UNSUPPORTED_POLARS_TYPE = re.compile(r"\b(Object|U?Int128|Null)\b")
# The plan of a LazyFrame that only selects columns of files, and so has the same rows in every scan.
_PLAIN_SCAN = re.compile(
    r'(\s*SELECT \[(col\("[^"]*"\)(, )?)*\]\n)*\s*(?!PYTHON)\w+ SCAN .*(\n\s*(PROJECT|ESTIMATED) .*)*'
)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Test the class without importing its library."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, getattr(library, name))


def _is_polars(source: Any) -> bool:
    return _is_instance(source, "polars", "DataFrame") or _is_instance(
        source, "polars", "LazyFrame"
    )


def is_dataset(source: Any) -> bool:
    return hasattr(type(source), "scanner")


def is_frame(source: Any) -> bool:
    if isinstance(source, str | DuckDBRelation) or is_spark(source):
        return False
    is_arrow = hasattr(source, "__arrow_c_stream__") or is_dataset(source)
    return is_arrow or isinstance(source, Mapping) or _is_polars(source)


def is_stream(source: Any) -> bool:
    """Return whether `source` exports Arrow rows that it does not hold, perhaps only once."""
    if not is_frame(source) or isinstance(source, Mapping):
        return False
    return not (_is_polars(source) or is_dataset(source) or hasattr(source, "shape"))


@contextmanager
def _translate_library_errors() -> Iterator[None]:
    """A frame's library or a stream's producer can raise any exception."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if "KeyboardInterrupt" in str(error):  # Arrow wraps one that its producer receives.
            raise KeyboardInterrupt from None
        cause = extract_cause(error) or type(error).__name__
        raise Error(f"Could not read the frame: {mark_row_values(cause)}") from None


def _find_used_indexes(columns: Sequence[object], names: set[str]) -> list[int]:
    """Return all indexes if a name is unknown or ambiguous, so that its error can list the columns."""
    lower_names = [str(column).lower() for column in columns]
    paths = [resolve_path(name, lower_names) for name in names]
    used_names = {path.column for path in paths if path}
    keeps_all = None in paths or not paths
    return [index for index, name in enumerate(lower_names) if keeps_all or name in used_names]


def _reject_duplicates(columns: Iterable[tuple[Any, Any]], names: set[str]) -> None:
    """Raise if a used column repeats with other values, since DuckDB would read the first."""
    first_columns: dict[str, Any] = {}
    for name, column in columns:
        first_column = first_columns.setdefault(name, column)
        if name in names and first_column is not column and not first_column.equals(column):
            raise Error(f"The frame has different columns named '{name}'. Give each a unique name.")


@_translate_library_errors()
def project_frame(frame: Any, names: set[str]) -> Any:
    """Select the columns that `names` refer to, so that no other column is converted or stored."""
    if isinstance(frame, Mapping):
        items = list(frame.items())
        return dict(items[index] for index in _find_used_indexes(list(frame), names))
    if _is_instance(frame, "pandas", "DataFrame"):
        frame = reset_named_index(frame)
        if not frame.columns.is_unique:
            _reject_duplicates(frame.items(), names)
        return frame.iloc[:, _find_used_indexes(frame.columns, names)]
    if _is_polars(frame):
        indexes = _find_used_indexes(frame.collect_schema().names(), names)
        return frame.select(sys.modules["polars"].nth(indexes))
    if is_dataset(frame):  # DuckDB reads only the used columns, if it supports every type.
        if not _has_unsupported_type(frame.schema.empty_table()):
            return frame
        columns = frame.schema.names
        return frame.to_table(columns=[columns[i] for i in _find_used_indexes(columns, names)])
    if _is_instance(frame, "pyarrow", "Table"):
        table = frame.select(_find_used_indexes(frame.column_names, names))
    else:
        reader = RecordBatchReader.from_arrow(frame)
        indexes = _find_used_indexes(reader.schema.names, names)
        schema = reader.schema.empty_table().select(indexes).schema
        table = Table.from_batches([batch.select(indexes) for batch in reader], schema=schema)
    _reject_duplicates(zip(table.column_names, table.columns, strict=True), names)
    return table


@_translate_library_errors()
def make_rereadable(source: Any) -> Any:
    """Materialize a source whose rows may differ between two scans. Return any other unchanged."""
    if _is_instance(source, "polars", "LazyFrame"):
        # DuckDB pushes filters into a scan that stays lazy.
        return (
            source if _PLAIN_SCAN.fullmatch(source.explain(optimized=False)) else source.collect()
        )
    return Table.from_arrow(source) if is_stream(source) else source


def _has_unsupported_type(table: Any) -> bool:
    types = RecordBatchReader.from_arrow(table).schema.types
    return any(_UNSUPPORTED_ARROW_TYPE.search(repr(data_type)) for data_type in types)


def _replace_with_objects(table: Table, index: int, values: Any) -> Table:
    column = convert_objects(build_object_series(values).to_frame("value"))
    field = column.field(0).with_name(table.column_names[index])
    return table.set_column(index, field, column.column(0))


def _convert_arrow_table(frame: Any) -> Table:
    table = Table.from_arrow(frame)
    for index, data_type in enumerate(table.schema.types):
        column = table.column(index)
        if data_type == DataType.float16():
            field = table.field(index).with_type(DataType.float32())
            table = table.set_column(index, field, column.cast(field))
        elif _UNSUPPORTED_ARROW_TYPE.search(repr(data_type)):
            table = _replace_with_objects(table, index, column.to_pylist())
    return table


def _convert_polars_frame(frame: Any) -> Any:
    schema = frame.collect_schema()
    names = [name for name, dtype in schema.items() if _UNSUPPORTED_POLARS_TYPE.search(repr(dtype))]
    # DuckDB's own Polars scan needs PyArrow, which Polars does not.
    if not names and "Float16" not in repr(schema) and find_spec("pyarrow"):
        return frame
    frame = frame.lazy().collect()
    placeholders = dict.fromkeys(names, sys.modules["polars"].lit(False))
    table = _convert_arrow_table(frame.with_columns(**placeholders))
    for name in names:
        table = _replace_with_objects(table, frame.columns.index(name), frame[name].to_list())
    return table


@_translate_library_errors()
def make_scannable(frame: Any) -> Any:
    """Return `frame` in a form for `register_table`, with a type that holds each column's values."""
    if not is_frame(frame):
        raise Error(
            "A source must be a table name, a file, a pandas, Polars or Arrow table, a dict of arrays, "
            f"a DuckDB relation or sm.query(...), got {type(frame).__name__}."
        )
    frame = build_pandas_frame(frame) if isinstance(frame, Mapping) else make_rereadable(frame)
    if _is_instance(frame, "pandas", "DataFrame"):
        return convert_pandas_frame(frame)
    if _is_polars(frame):
        return _convert_polars_frame(frame)
    if is_dataset(frame):
        is_supported = not _has_unsupported_type(frame.schema.empty_table())
        return frame if is_supported else _convert_arrow_table(frame.to_table())
    if _is_instance(frame, "pyarrow", "Table") and not _has_unsupported_type(frame):
        return frame  # DuckDB plans its joins with the row count.
    return _convert_arrow_table(frame)
