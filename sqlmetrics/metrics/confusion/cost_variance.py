"""The variance of `cost`, a total of losses that can differ between the rows of one confusion count."""

from dataclasses import dataclass
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.metrics.confusion.counts import CELL_SQUARED_WEIGHT, CELL_WEIGHT, ConfusionCounts
from sqlmetrics.metrics.confusion.outcomes import BinaryCounts, build_cell_cost
from sqlmetrics.stored_format import VARIANCE_PREFIX
from sqlmetrics.templating import Cte, SqlNode, When
from sqlmetrics.templating import operators as op

COST = "cost"
# A row's influence on `cost`, from the scan's row and its row of `CostVariance.coefficients`.
ROW_INFLUENCE = t"""fp_sign * {When(op.is_text(opt.FP_COST), "fp_cost", opt.FP_COST.parameter)}
    + fn_sign * {When(op.is_text(opt.FN_COST), "fn_cost", opt.FN_COST.parameter)} - mean_cost"""


def _sum_squares(cost: opt.Option[object]) -> SqlNode:
    constant = t"{cost.parameter} * {cost.parameter} * {CELL_WEIGHT}"
    return When(op.is_text(cost), f"squared_{cost.name}", constant)


@dataclass(frozen=True)
class CostVariance:
    confusion: ConfusionCounts
    binary: BinaryCounts

    @cached_property
    def _cells(self) -> Cte:
        """A sign is 1 if only the model has that error, and -1 if only the reference has."""
        confusion, reference = self.confusion, self.confusion.dataset.reference
        is_reference_flagged = When(
            reference.is_per_row, "cells.baseline_flagged", "counts.is_baseline_class"
        )

        def build_sign(is_positive: bool) -> SqlNode:
            errors = [
                t"CAST(is_positive = {is_positive} AND {flagged} <> is_positive AS INTEGER)"
                for flagged in ("flagged", is_reference_flagged)
            ]
            return t"{errors[0]} - {errors[1]}" if confusion.request.is_paired else errors[0]

        query = t"""SELECT cells.*, {build_sign(False)} AS fp_sign, {build_sign(True)} AS fn_sign
            FROM {self.binary.flags} AS cells JOIN {self.binary.rows} AS counts
            ON {confusion.keys.match_rows("cells", "counts")} WHERE is_valid"""
        return Cte("cost_cells", "The error that each confusion count is.", query)

    @property
    def _total(self) -> SqlNode:
        return (
            t"fp_sign * {build_cell_cost(opt.FP_COST)} + fn_sign * {build_cell_cost(opt.FN_COST)}"
        )

    @property
    def coefficients(self) -> SqlNode:
        """A query with the keys, `label_hash`, and what ROW_INFLUENCE reads."""
        keys = self.confusion.keys.columns
        return t"""SELECT DISTINCT {keys}, label_hash, fp_sign, fn_sign, SUM({self._total}) OVER (PARTITION BY {keys})
            / SUM({CELL_WEIGHT}) OVER (PARTITION BY {keys}) AS mean_cost FROM {self._cells}"""

    def add_variance(self, rows: SqlNode) -> Cte:
        keys = self.confusion.keys
        squares = t"ABS(fp_sign) * {_sum_squares(opt.FP_COST)} + ABS(fn_sign) * {_sum_squares(opt.FN_COST)}"
        sums = t"""SELECT {keys.columns}, CAST(SUM({CELL_WEIGHT}) AS DOUBLE) AS all_weight, SUM({self._total}) AS loss,
            SUM({squares}) AS squared_loss, SUM({CELL_SQUARED_WEIGHT}) AS all_squared_weight
            FROM {self._cells} GROUP BY ALL"""
        query = t"""SELECT counts.*, ABS(all_weight * squared_loss - loss * loss)
            / (all_weight * all_weight / all_squared_weight - 1) AS {VARIANCE_PREFIX}{COST}
            FROM {rows} AS counts LEFT JOIN ({sums}) AS sums ON {keys.match_rows("counts", "sums")}"""
        return Cte("counts_with_cost_variance", "The variance of the total cost.", query)
