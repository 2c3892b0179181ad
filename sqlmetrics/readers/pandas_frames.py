"""pandas frames and dicts of arrays, in dtypes that DuckDB reads exactly."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any

lazy import numpy
lazy import pandas

from sqlmetrics.errors import Error
from sqlmetrics.readers.python_objects import build_object_series, convert_objects

# For an object column that has one kind of value, by the result of pandas' `infer_dtype`.
_NATIVE_DTYPES = {"boolean": "boolean", "floating": "float64", "integer": "Int64"}


def _build_series(name: str, values: Any) -> Any:
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
        raise Error(f"The dict's '{name}' must be an array, got {type(values).__name__}.")
    if getattr(values, "ndim", None) == 1:
        return pandas.Series(values).reset_index(drop=True)
    for method in ("to_pylist", "to_list"):  # Arrow and Polars
        if hasattr(values, method):
            return build_object_series(getattr(values, method)())
    return build_object_series(values)


def build_pandas_frame(columns: Mapping[Any, Any]) -> pandas.DataFrame:
    """Pair the values of a dict of arrays by position. A 2-D array is a column of lists."""
    series = {name: _build_series(name, values) for name, values in columns.items()}
    if len(set(map(len, series.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in series.items())
        raise Error(f"The dict's arrays must have one length: {lengths}.")
    indexes = [values.index for values in columns.values() if isinstance(values, pandas.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise Error(
            "The dict's Series have different indexes. Pass a DataFrame to pair them by index, or "
            "NumPy arrays to pair them by position."
        )
    return pandas.DataFrame(series)


def reset_named_index(frame: Any) -> Any:
    """After set_index or groupby, users expect named index levels to be available as columns."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _is_supported(dtype: Any) -> bool:
    if isinstance(dtype, numpy.dtype):
        return dtype.isnative and dtype.kind in "biufmMO" and dtype.itemsize <= 8
    if isinstance(dtype, pandas.ArrowDtype):
        return not re.search(r"halffloat|decimal256|dense_union", dtype.name)
    return type(dtype).__module__.partition(".")[0] == "pandas"


def _convert_column(column: Any) -> Any:
    """Return `column` itself if it needs no conversion."""
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = dtype.categories
        if isinstance(categories, pandas.IntervalIndex | pandas.PeriodIndex):
            return column.cat.rename_categories(str)
        if categories.dtype.kind in "iu":  # With a missing value, DuckDB would read them as DOUBLE.
            integers = pandas.Series(categories).convert_dtypes().array
            values = integers.take(column.cat.codes.to_numpy(), allow_fill=True)
            return pandas.Series(values, column.index)
        is_mixed = categories.dtype == object and categories.inferred_type != "string"
        return column.astype(object) if is_mixed else column
    if isinstance(dtype, pandas.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pandas.IntervalDtype):
        return _convert_column(column.astype("category"))
    if isinstance(dtype, pandas.SparseDtype):
        return column.sparse.to_dense()
    if column.dtype == object and (
        native := _NATIVE_DTYPES.get(pandas.api.types.infer_dtype(column))
    ):
        with suppress(OverflowError, TypeError):  # An integer exceeds 64 bits, or a float is pd.NA.
            return column.astype(native)
    return column if _is_supported(dtype) else column.astype(float if dtype.kind == "f" else object)


def _needs_full_scan(column: Any) -> bool:
    """Return whether DuckDB could infer a type from a sample that does not hold every value."""
    if column.dtype != object or pandas.api.types.infer_dtype(column) in ("string", "empty"):
        return False
    return set(map(type, column.dropna().to_numpy())) != {date}


def convert_pandas_frame(frame: Any) -> Any:
    frame, needs_full_scan = reset_named_index(frame).copy(deep=False), False
    for index, (_, column) in enumerate(list(frame.items())):
        if (converted := _convert_column(column)) is not column:
            frame.isetitem(index, converted)
        needs_full_scan = needs_full_scan or _needs_full_scan(converted)
    return convert_objects(frame) if needs_full_scan else frame
