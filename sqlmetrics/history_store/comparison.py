"""Compares the stored summaries with fresh ones, per partition: one group on one day."""

from dataclasses import dataclass

from arro3.core import DataType, Table

from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.results import query_tables
from sqlmetrics.history_store.alignment import align_tables
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.metrics.catalog import list_families
from sqlmetrics.stored_format import (
    GROUP_PREFIX,
    LABELS,
    MODEL,
    PERIOD,
    REPEATED_KEYS,
    RETENTION_STATE,
    ROW_COUNT,
)
from sqlmetrics.stored_sketches import PREDICTED_COUNT

_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Comparison:
    # The rows of both summary tables, with `is_fresh`.
    cells: Table
    # Has `keys`, `differs`, `has_grown`, the stored `state`, and stored_rows, fresh_rows and so on for each count.
    partitions: Table
    keys: list[str]
    label_keys: list[str]


def _build_difference_clause(name: str, is_list: bool) -> str:
    """Return an OR clause that is true if the column differs between a stored and a fresh cell."""
    column = quote_identifier(name)
    if is_list:  # The cast removes the rounding error of a sketch's sums.
        rounded = f"hash(TRY_CAST({column} AS FLOAT[]))"
        return f"OR min({rounded}) <> max({rounded})"
    scales = {
        scaled_column: scale
        for family in list_families()
        for scaled_column, scale in family.get_storage_type().rounding_scales.items()
    }
    tolerance = f"{_RELATIVE_TOLERANCE} * abs(min({scales.get(name, column)}))"
    is_close = f"max({column}) - min({column}) < {tolerance}"
    return f"OR count({column}) = 1 OR (min({column}) <> max({column}) AND NOT {is_close}) IS TRUE"


def list_key_columns(summaries: Table) -> list[str]:
    """Return the columns that identify a partition."""
    return [n for n in summaries.column_names if n in (MODEL, PERIOD) or n.startswith(GROUP_PREFIX)]


def compare_summaries(stored: Table | None, fresh: Table, *, has_label_source: bool) -> Comparison:
    tables = align_tables(
        {"fresh": fresh} if stored is None else {"stored": stored, "fresh": fresh}
    )
    selects = [f"SELECT *, {name == 'fresh'} AS is_fresh FROM {name}" for name in tables]
    selects.append(
        f"SELECT CAST(NULL AS BIGINT) AS {PREDICTED_COUNT}, CAST(NULL AS VARCHAR) AS {RETENTION_STATE} WHERE FALSE"
    )
    cells = query_tables(" UNION ALL BY NAME ".join(selects), **tables)
    names = cells.column_names
    keys = list_key_columns(cells)
    label_keys = [name for name in names if name in LABELS]
    differences = (
        _build_difference_clause(
            field.name, DataType.is_list(field.type) or DataType.is_large_list(field.type)
        )
        for field in map(cells.field, names)
        if field.name not in (*keys, *LABELS, RETENTION_STATE, REPEATED_KEYS, "is_fresh")
    )
    # Each count's value in a cell, and the aggregate over a partition's cells.
    rows = f"{ROW_COUNT} + {stored_format.SKIPPED_COUNT}"
    # A row without a prediction is skipped too, but has not lost its label.
    not_unlabelled = f"{ROW_COUNT} + coalesce({rows} - {PREDICTED_COUNT}, 0)"
    counts = {
        "rows": (rows, "sum"),
        "labels": (stored_format.MATCHED_COUNT, "max")
        if has_label_source
        else (not_unlabelled, "sum"),
        "evaluated": (ROW_COUNT, "sum"),
    }
    cell_counts, partition_counts = [], []
    for name, (value, aggregate) in counts.items():
        for side, condition in (("stored", "NOT is_fresh"), ("fresh", "is_fresh")):
            alias = f"{side}_{name}"
            cell_counts.append(f"max({value}) FILTER ({condition}) AS {alias}")
            partition_counts.append(f"CAST(coalesce({aggregate}({alias}), 0) AS BIGINT) AS {alias}")
    key_list = ", ".join(map(quote_identifier, keys))
    query = f"""SELECT {key_list}, bool_or(differs) AS differs, max(state) AS state, {", ".join(partition_counts)},
            bool_or(fresh_evaluated > coalesce(stored_evaluated, 0)) IS TRUE AS has_grown
        FROM (SELECT {", ".join([key_list, *label_keys])}, count(*) <> 2 {" ".join(differences)} AS differs,
            max({RETENTION_STATE}) AS state, {", ".join(cell_counts)} FROM cells GROUP BY ALL)
        GROUP BY ALL"""
    return Comparison(cells, query_tables(query, cells=cells), keys, label_keys)
