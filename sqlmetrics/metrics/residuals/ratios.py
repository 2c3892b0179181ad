"""The regression metrics that are ratios. A term is the name of the metric whose AVG it is."""

from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.metrics.base import Metric, Role, Validation
from sqlmetrics.metrics.partitions import is_stored
from sqlmetrics.metrics.ratios import UNKNOWN_SUM, Ratio, RatioTerms, sum_row_terms
from sqlmetrics.metrics.residuals.family import Regression
from sqlmetrics.preprocessing.rows import IS_VALID_ROW
from sqlmetrics.templating import Cte, Granularity, SqlNode, When

_DENOMINATOR_SUFFIXES = ("", stored_format.PRODUCT_SUFFIX, stored_format.SQUARED_SUFFIX)


def _read_stored_sum(term: str) -> SqlNode:
    column = stored_format.AGGREGATE.format(function="sum", role=Role.MODEL, term=term)
    return When(is_stored(column), t"COALESCE({column}, {UNKNOWN_SUM})", UNKNOWN_SUM)


class RegressionRatios(RatioTerms[Regression]):
    ratios = frozendict(
        {name: Ratio(name) for name in ("mae", "mse", "bias", "mape", "smape", "pinball")},
        rmse=Ratio("mse", is_root=True),
        rmsle=Ratio("rmsle", is_root=True),
        wape=Ratio("mae", "wape"),
    )

    @cached_property
    def row_terms(self) -> SqlNode:
        def build_value(term: str | None) -> SqlNode:
            return (
                self.family.terms[term].build_row_value(Role.MODEL) if term else "CAST(1 AS DOUBLE)"
            )

        def select_pair(metric: Metric) -> SqlNode:
            if not (ratio := self.ratios.get(metric.name)):
                return None
            return [
                t"{build_value(ratio.numerator)} AS x",
                t"{build_value(ratio.denominator)} AS d",
            ]

        query = t"""SELECT *, {IS_VALID_ROW} AS is_valid, {self.family.map_metrics(select_pair)}
            FROM {self.family.row_scan.rows}"""
        return Cte(
            "row_terms", "Each row's numerator x and denominator d.", query, Granularity.ROWS
        )

    @cached_property
    def _sums(self) -> Cte:
        has_denominator = self.family.is_any_requested(
            n for n, r in self.ratios.items() if r.denominator
        )
        sums = When(has_denominator, sum_row_terms(is_mean=False), sum_row_terms(is_mean=True))
        query = t"SELECT {self.keys}, status, {sums} FROM {self.row_terms} GROUP BY ALL"
        return Cte("term_sums", "The pass over the rows: sums per group and row status.", query)

    def select_totals(self) -> SqlNode:
        return t"SELECT *, {IS_VALID_ROW} AS is_valid FROM {self._sums}"

    @property
    def validation(self) -> Validation:
        scan = self.family.row_scan
        return Validation(t"SELECT {scan.select_first_error(scan.error_message)} FROM {self._sums}")

    def select_stored_totals(self) -> SqlNode:
        # History has no sums with squared weights, so a partition has Kish's effective size.
        scale = When(opt.WEIGHT.is_given, t"{stored_format.SQUARED_WEIGHT} / weight", "1")

        def select_sums(metric: Metric) -> SqlNode:
            if not (ratio := self.ratios.get(metric.name)):
                return None
            numerator = _read_stored_sum(ratio.numerator)
            denominator, product, squared_denominator = (
                [_read_stored_sum(ratio.denominator + suffix) for suffix in _DENOMINATOR_SUFFIXES]
                if ratio.denominator
                else ["weight", numerator, "weight"]
            )
            squared_numerator = _read_stored_sum(ratio.numerator + stored_format.SQUARED_SUFFIX)
            sums: dict[str, SqlNode] = {
                "numerator": numerator,
                "denominator": denominator,
                "squared_numerator": t"{scale} * {squared_numerator}",
                "product": t"{scale} * {product}",
                "squared_denominator": t"{scale} * {squared_denominator}",
            }
            return [
                t"CASE WHEN weight > 0 THEN {value} END AS {name}" for name, value in sums.items()
            ]

        return t"""SELECT {self.keys}, is_valid, CASE WHEN is_valid THEN {stored_format.ROW_COUNT}
            ELSE {stored_format.SKIPPED_COUNT} END AS n, weight, {self.family.map_metrics(select_sums)}
            FROM {self.family.dataset.rows} CROSS JOIN (VALUES (TRUE), (FALSE)) AS kinds(is_valid)"""
