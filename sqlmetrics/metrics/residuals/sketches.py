"""Sketches of a partition's errors, and the ranges of the terms that cannot be merged from sums."""

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.metrics.base import Role
from sqlmetrics.metrics.residuals.family import Regression
from sqlmetrics.metrics.residuals.medians import (
    build_weighted_median,
    build_weighted_quantile,
    build_weighted_share,
)
from sqlmetrics.metrics.residuals.quantile_baseline import (
    PINBALL,
    QUANTILE_TERM,
    has_quantile_baseline,
)
from sqlmetrics.metrics.residuals.terms import PREDICTION_COLUMNS, Term, get_row_terms
from sqlmetrics.metrics.sketches import (
    SketchedColumn,
    attach_sketch,
    restore_group_keys,
    unnest_sketch,
)
from sqlmetrics.preprocessing.dataset import Reference
from sqlmetrics.preprocessing.grouping import Keys
from sqlmetrics.preprocessing.rows import ROW_WEIGHT, sum_weighted
from sqlmetrics.stored_sketches import (
    BASELINE_ERROR_SKETCH,
    DEVIATION_BINS,
    DEVIATION_SKETCH,
    ERROR_BINS,
    ERROR_SKETCH,
    LogarithmicBins,
    SketchFormat,
)
from sqlmetrics.templating import FALSE, TRUE, Condition, SqlNode, When, substitute_terms
from sqlmetrics.templating import operators as op

_MEDIAN_TERM = "median_ae"
_ERROR_SKETCHES = {Role.MODEL: ERROR_SKETCH, Role.REFERENCE: BASELINE_ERROR_SKETCH}
# Shifted bins no longer coincide, so they are rounded outward to these, which leaves few to sort.
_MERGED_BINS = LogarithmicBins(1000)


def is_mean_baseline(reference: Reference) -> Condition:
    return reference.is_per_group & ~op.equals(reference.strategy, "median")


def _has_error_sketch(reference: Reference, role: Role) -> Condition:
    return TRUE if role is Role.MODEL else reference.is_per_row | is_mean_baseline(reference)


def _find_bin(bins: LogarithmicBins, value: SqlNode) -> SqlNode:
    return substitute_terms(bins.index, {"value": value})


def attach_error_sketches(rows: SqlNode, family: Regression) -> SqlNode:
    """Return `rows`, a query with a row per partition, with the sketches that its metrics need."""
    reference, keys, sums = family.dataset.reference, family.dataset.grouping.keys, family.sums

    def attach_errors(sketch: SketchFormat, bins: LogarithmicBins, value: SqlNode) -> SqlNode:
        total = t"{sum_weighted(value)} AS sum" if "sum" in sketch.fields else None
        by_id = t"""SELECT group_id, {_find_bin(bins, value)} AS bin, SUM({ROW_WEIGHT}) AS weight, {total}
            FROM {sums.rows_with_means} WHERE {ROW_WEIGHT} > 0 GROUP BY ALL"""
        with_keys = restore_group_keys(by_id, sums.numbered_groups, keys)
        return attach_sketch(rows, sketch, with_keys, keys)

    errors = {role: get_row_terms("actual", PREDICTION_COLUMNS[role])["error"] for role in Role}
    deviations = attach_errors(DEVIATION_SKETCH, DEVIATION_BINS, errors[Role.REFERENCE])
    rows = When(is_mean_baseline(reference), deviations, rows)
    for role, sketch in _ERROR_SKETCHES.items():
        value: SqlNode = t"ABS({errors[role]})"
        if role is Role.REFERENCE:
            value = When(reference.is_per_group, errors[role], value)
        is_needed = family.terms[_MEDIAN_TERM].is_needed & _has_error_sketch(reference, role)
        rows = When(is_needed, attach_errors(sketch, ERROR_BINS, value), rows)
    return rows


def build_piecewise_linear_range(term: Term, keys: Keys, partitions: SqlNode) -> SqlNode:
    """The term must be convex, and linear on each side of 0. Only the bin with the constant is inexact.

    Its sum is least if its errors all equal their mean, and greatest if they are at its edges.
    """

    def evaluate_term(error: SqlNode) -> SqlNode:
        return substitute_terms(term.aggregate.this, {"error": error, **term.option_terms})

    low, high = (t"{DEVIATION_BINS.build_edge(direction)} - shift" for direction in (-1, 1))
    columns = [keys.columns, "shift", t"{_find_bin(DEVIATION_BINS, 'shift')} AS central_bin"]
    mean = "sum / weight - shift"
    at_edges = t"""(({high} - {mean}) * {evaluate_term(low)} + ({mean} - {low}) * {evaluate_term(high)})
        / ({high} - {low})"""
    return t"""SELECT {keys.columns}, SUM(weight * {evaluate_term(mean)}) AS minimum,
        minimum + SUM(CASE WHEN bin = central_bin AND bin <> 0 THEN weight * ({at_edges} - {evaluate_term(mean)})
        ELSE 0 END) AS maximum FROM ({unnest_sketch(DEVIATION_SKETCH, columns, partitions)}) GROUP BY ALL"""


def shift_to_quantile(keys: Keys, partitions: SqlNode, level: SqlNode) -> SqlNode:
    """Add `shift`, for the constant whose loss is least if each bin's values equal their mean.

    No constant has a lower loss on the true values, so the range at it holds the true quantile's.
    """
    mean = stored_format.MEAN_ACTUAL
    bins = t"""SELECT *, {mean} - sum / weight AS actual
        FROM ({unnest_sketch(DEVIATION_SKETCH, [keys.columns, mean], partitions)})"""
    quantile = build_weighted_quantile("actual", "share", level)
    quantiles = t"""SELECT {keys.columns}, {quantile} AS quantile
        FROM (SELECT *, {build_weighted_share("actual", keys.columns, "weight")} AS share FROM ({bins})) GROUP BY ALL"""
    return t"""(SELECT part.*, part.{mean} - quantile AS shift FROM {partitions} AS part
        JOIN ({quantiles}) AS quantiles ON {keys.match_rows("part", "quantiles")})"""


def _build_median_range(
    sketch: SketchFormat, is_shifted: Condition, keys: Keys, partitions: SqlNode
) -> SqlNode:
    """A median is monotonic, so its range is from that of the lower edges to that of the upper ones."""
    low, high = (t"{ERROR_BINS.build_edge(direction)} - shift" for direction in (-1, 1))
    stored = unnest_sketch(sketch, [keys.columns, When(is_shifted, "shift")], partitions)
    shifted = t"""SELECT {keys.columns}, {_find_bin(_MERGED_BINS, "value")} AS bin, direction, SUM(weight) AS weight
        FROM (SELECT *, CASE WHEN direction = 1 THEN GREATEST(-low, high) ELSE GREATEST(low, -high, 0) END AS value
              FROM (SELECT *, {low} AS low, {high} AS high FROM ({stored}))
              CROSS JOIN (VALUES (-1), (1)) AS directions(direction)) GROUP BY ALL"""
    unshifted = t"""SELECT * FROM (SELECT {keys.columns}, bin, SUM(weight) AS weight FROM ({stored}) GROUP BY ALL)
        CROSS JOIN (VALUES (-1), (1)) AS directions(direction)"""
    edge = When(is_shifted, *(bins.build_edge("direction") for bins in (_MERGED_BINS, ERROR_BINS)))
    side_keys = [keys.columns, "direction"]
    return t"""SELECT {keys.columns}, MIN(median) AS minimum, MAX(median) AS maximum
        FROM (SELECT {side_keys}, {build_weighted_median(edge, "share")} AS median
              FROM (SELECT *, {build_weighted_share("bin", side_keys, "weight")} AS share
                    FROM ({When(is_shifted, shifted, unshifted)})) GROUP BY ALL) GROUP BY ALL"""


def list_sketched_terms(
    family: Regression, partitions: SqlNode, merged_sums: SqlNode
) -> list[tuple[Term, Role, SketchedColumn]]:
    """`family` reads stored `partitions`, and `merged_sums` has each group's mean."""
    reference, keys, mean = (
        family.dataset.reference,
        family.dataset.grouping.keys,
        stored_format.MEAN_ACTUAL,
    )
    # The error of the group's mean is that of the partition's mean, less `shift`.
    shifted = t"""(SELECT part.*, part.{mean} - merged.mean_actual AS shift FROM {partitions} AS part
        JOIN {merged_sums} AS merged ON {keys.match_rows("part", "merged")})"""

    def declare_term(
        term: Term, role: Role, applies: Condition, sketch: SketchFormat, value_range: SqlNode
    ) -> tuple[Term, Role, SketchedColumn]:
        is_needed = family.is_any_requested([term.metric_name]) & applies
        return term, role, SketchedColumn(term.get_column(role), is_needed, sketch, value_range)

    uses_quantile = has_quantile_baseline(reference)
    entries = [
        declare_term(
            family.terms[name],
            Role.REFERENCE,
            is_mean_baseline(reference) & applies,
            DEVIATION_SKETCH,
            build_piecewise_linear_range(family.terms[name], keys, rows),
        )
        for name, applies, rows in (
            ("mae", TRUE, shifted),
            (PINBALL, ~uses_quantile, shifted),
            (
                QUANTILE_TERM,
                uses_quantile,
                shift_to_quantile(keys, partitions, opt.QUANTILE.parameter),
            ),
        )
    ]
    for role, sketch in _ERROR_SKETCHES.items():
        is_shifted = FALSE if role is Role.MODEL else reference.is_per_group
        value_range = _build_median_range(sketch, is_shifted, keys, shifted)
        applies = _has_error_sketch(reference, role)
        entries.append(declare_term(family.terms[_MEDIAN_TERM], role, applies, sketch, value_range))
    return entries
