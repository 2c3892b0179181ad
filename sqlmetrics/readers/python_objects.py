"""Conversion of columns of Python objects to types that hold every one of their values."""

from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from arro3.core import Table
lazy import numpy
lazy import pandas

from sqlmetrics.backends.duckdb.connections import open_memory_cursor
from sqlmetrics.backends.duckdb.results import fetch_relation

# Dicts with more distinct keys than this become a MAP instead of a STRUCT.
_MAX_STRUCT_FIELDS = 1000
_MAX_EXACT_FLOAT_INTEGER = 2**53


def build_object_series(values: Iterable[Any]) -> pandas.Series[Any]:
    """Return `values` unconverted. pandas would make a float of every integer if one is missing."""
    return pandas.Series(numpy.fromiter(values, dtype=object), dtype=object)


def _unwrap_scalar(value: Any) -> Any:
    if isinstance(value, numpy.datetime64):  # With nanoseconds, `item` gives an integer.
        return pandas.Timestamp(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _unify_numbers(values: list[Any], types: set[type]) -> list[Any]:
    if types == {Decimal} and all(map(Decimal.is_finite, values)):
        return values
    if types <= {int, bool}:
        return list(map(int, values))
    needs_decimal = Decimal in types or any(
        isinstance(value, int) and abs(value) > _MAX_EXACT_FLOAT_INTEGER for value in values
    )
    if needs_decimal:
        decimals = [Decimal(str(value) if isinstance(value, float) else value) for value in values]
        if all(map(Decimal.is_finite, decimals)):
            return decimals
    return list(map(float, values))


def _unify_dicts(values: list[dict[Any, Any]]) -> list[Any]:
    keys = dict.fromkeys(chain.from_iterable(values))
    field_names = {key.lower() for key in keys if isinstance(key, str)}
    if 0 < len(field_names) == len(keys) <= _MAX_STRUCT_FIELDS:
        fields = [_unify_values([value.get(key) for value in values]) for key in keys]
        return [dict(zip(keys, row, strict=True)) for row in zip(*fields, strict=True)]
    entries = _unify_lists([value.values() for value in values])
    return [dict(zip(*pair, strict=True)) for pair in zip(values, entries, strict=True)]


def _unify_lists(values: list[Any]) -> list[Any]:
    items = iter(_unify_values(list(chain.from_iterable(values))))
    return [list(islice(items, len(value))) for value in values]


def _unify_present_values(values: list[Any]) -> list[Any]:
    types = set(map(type, values))

    def has_only_types(*bases: type) -> bool:
        return all(issubclass(value_type, bases) for value_type in types)

    if any(issubclass(value_type, numpy.generic | numpy.ndarray) for value_type in types):
        values = list(map(_unwrap_scalar, values))
        types = set(map(type, values))
    if types == {numpy.ndarray}:
        (dtype, ndim), *others = {(value.dtype, value.ndim) for value in values}
        if dtype.kind in "biuf" and ndim == 1 and not others:
            return values
    if has_only_types(dict):
        return _unify_dicts(values)
    if has_only_types(list, tuple, numpy.ndarray):
        return _unify_lists(values)
    if has_only_types(int, float, Decimal):
        is_uniform = len(types) == 1 and Decimal not in types
        return values if is_uniform else _unify_numbers(values, types)
    has_zones = {getattr(value, "tzinfo", None) is not None for value in values}
    if len(has_zones) == 1 and (len(types) == 1 or has_only_types(date)):
        return values
    # As text, 1.0 must remain the same label as 1.
    return [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]


def _unify_values(values: Sequence[Any]) -> list[Any]:
    """Convert `values` to one Python type, at every depth, with None for NaN, NA and NaT."""
    series = build_object_series(values)
    is_present = series.notna()
    present_values = iter(
        _unify_present_values(series[is_present].tolist()) if is_present.any() else ()
    )
    return [next(present_values) if flag else None for flag in is_present.tolist()]


def convert_objects(frame: Any) -> Table:
    """Return `frame` as Arrow. DuckDB's own scan types objects by a sample, and rounds the rest."""
    frame = frame.copy(deep=False)
    for index, (_, column) in enumerate(frame.items()):
        if column.dtype == object:
            frame.isetitem(
                index, build_object_series(_unify_values(column.tolist())).set_axis(frame.index)
            )
    with open_memory_cursor() as connection:
        connection.execute(f"SET SESSION pandas_analyze_sample = {len(frame) + 1}")
        return fetch_relation(connection.from_df(frame))
