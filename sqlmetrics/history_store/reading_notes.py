"""Notes on the values of a history result that are estimates or NULL."""

from collections.abc import Collection, Iterator, Sequence

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.history_store.options import FROM_SOURCE
from sqlmetrics.inference.intervals import BOUNDS
from sqlmetrics.metrics.base import ERROR_SUFFIX
from sqlmetrics.output.text import format_error_bound
from sqlmetrics.stored_format import ROW_COUNT

_SEVERAL_PARTITIONS = "a row spans several days or groups"
_SOURCE_DIFFERS = "the source's row counts differ from the stored ones"


def list_null_columns(table: Table, columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that are NULL on a row with n > 0."""
    empty_row_count = list(table.column(ROW_COUNT).to_pylist()).count(0) if columns else 0
    return [name for name in columns if table.column(name).null_count > empty_row_count]


def list_null_notes(
    table: Table, columns: Sequence[str], sketched_columns: Collection[str], *, from_source: bool
) -> Iterator[str]:
    null_columns = list_null_columns(table, columns)
    # A metric's note also covers its bounds.
    bounds = {f"{name}_{side}" for name in null_columns for side in BOUNDS}
    for name in null_columns:
        if from_source:
            reason = (
                f"{_SOURCE_DIFFERS}. If the source has new rows, refresh the history with `run`."
            )
        elif name in sketched_columns:
            reason = (
                "a row includes a day that was stored without the metric or its sketch. "
                f"{FROM_SOURCE} computes it from the source."
            )
        else:
            reason = (
                f"the evaluation's {opt.METRICS} lacked it, or {_SEVERAL_PARTITIONS} and it cannot be merged. "
                f"{FROM_SOURCE} computes it from the source."
            )
        if name not in bounds:
            yield f"{name} is NULL where it is undefined or {reason}"


def list_estimate_notes(
    table: Table, columns: Sequence[str], *, from_source: bool
) -> Iterator[str]:
    """State the largest error bound of each of `columns` that has one above 0."""
    advice = "" if from_source else f" {FROM_SOURCE} computes it exactly."
    for name in columns:
        if (error_column := name + ERROR_SUFFIX) not in table.column_names:
            continue
        if error := max(filter(None, table.column(error_column).to_pylist()), default=0):
            yield (
                f"{name} is approximate where {_SOURCE_DIFFERS if from_source else _SEVERAL_PARTITIONS}, "
                f"with an error of at most {format_error_bound(error)}: see {error_column}.{advice}"
            )
