"""Metrics that are a function of a loss per row, summed and divided by the rows' *denominators*."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

from sqlmetrics.inference.segment_candidates import sum_columns
from sqlmetrics.inference.segment_significance import (
    EQUAL_LOSS,
    LOSS_TOTALS,
    Hypothesis,
    encode_estimate,
)
from sqlmetrics.metrics.base import MetricFamily, Role, Validation
from sqlmetrics.metrics.confusion.formulas import is_proportion
from sqlmetrics.preprocessing.grouping import hint_low_cardinality
from sqlmetrics.preprocessing.rows import ROW_WEIGHT
from sqlmetrics.queries.segment_measures.base import REPRESENTED_ROWS, Comparison, Measure
from sqlmetrics.templating import Cte, Granularity, SqlNode


def _add_terms(terms: Iterator[SqlNode]) -> SqlNode:
    total = next(terms)
    for term in terms:
        total = t"{total} + {term}"
    return total


def _name_loss(role: Role) -> str:
    return f"{role}row_loss"


def _name_denominator(role: Role) -> str:
    return f"{role}row_denominator"


@dataclass(frozen=True)
class _Ratio:
    """The sum of one row value over that of another. The tested loss adds `factor` times it."""

    numerator: str
    denominator: str
    factor: float = 1

    @property
    def value(self) -> SqlNode:
        return t"sum_{self.numerator} / sum_{self.denominator}"

    @property
    def slopes(self) -> dict[str, SqlNode]:
        """The tested loss's derivative by the sum of each row value."""
        slope = t"{self.factor} / sum_{self.denominator}"
        return {self.numerator: slope, self.denominator: t"-{self.value} * {slope}"}


class LossMeasure(Measure):
    """The tested loss is the model's own, or a paired one, which is EQUAL_LOSS for equal models.

    A paired loss of amounts is the model's share of both losses, so that scale does not decide. That
    of proportions is half the difference, since the two denominators can have different rows.
    """

    @property
    def _is_share(self) -> bool:
        return self.comparison is not Comparison.NONE and not is_proportion(self.metric)

    @cached_property
    def _ratios(self) -> list[_Ratio]:
        if self._is_share:
            return [_Ratio("row_loss", "both_losses")]
        factors = (1,) if self.comparison is Comparison.NONE else (EQUAL_LOSS, -EQUAL_LOSS)
        return [
            _Ratio(_name_loss(role), _name_denominator(role), factor)
            for role, factor in zip(self.roles, factors, strict=True)
        ]

    @property
    def _slopes(self) -> dict[str, SqlNode]:
        return {name: slope for ratio in self._ratios for name, slope in ratio.slopes.items()}

    @property
    def _row_values(self) -> list[str]:
        names = [name(role) for role in self.roles for name in (_name_loss, _name_denominator)]
        return [*names, *["both_losses"] * self._is_share]

    @property
    def _sums(self) -> list[str]:
        return [f"sum_{name}" for name in self._row_values]

    @property
    def _products(self) -> list[tuple[str, str]]:
        return list(combinations_with_replacement(self._slopes, 2))

    @cached_property
    def _rows(self) -> Cte:
        columns = [self.row_keys, REPRESENTED_ROWS, t"{ROW_WEIGHT} AS row_weight"]
        query = self.row_family.select_row_losses(self.metric, self.roles, columns)
        if self._is_share:
            query = t"SELECT *, row_loss + baseline_row_loss AS both_losses FROM ({query})"
        return Cte("row_losses", "Each valid row's loss.", query, Granularity.ROWS)

    @cached_property
    def _summary_family(self) -> MetricFamily | None:
        """The family by levels, if its own summary has the totals. That saves a pass."""
        if self.comparison is not Comparison.NONE or not self.row_family.has_loss_totals(
            self.metric
        ):
            return None
        return self.create_family(self.levels.rows, self.level_names, is_mergeable=True)

    @property
    def validation(self) -> Validation:
        return self._summary_family.validation if self._summary_family else super().validation

    @cached_property
    def _level_totals(self) -> Cte:
        if family := self._summary_family:
            query = t"""SELECT *, loss AS sum_row_loss, weight AS sum_row_denominator
                FROM ({family.build_loss_totals(self.metric, self.keys)})"""
        else:
            sums = [f"SUM(row_weight * {name}) AS sum_{name}" for name in self._row_values]
            products = [
                f"SUM(row_weight * row_weight / represented_rows * {left} * {right}) AS {left}_by_{right}"
                for left, right in self._products
            ]
            query = t"""SELECT {self.model_keys}, {self.keys}, SUM(represented_rows) AS n, {sums}, {products}
                FROM {self._rows} GROUP BY ALL"""
        description = "The loss per combination of levels."
        return Cte("loss_totals", description, query, is_materialized=True)

    def _estimate_losses(self) -> SqlNode:
        """Return a query for the candidates with LOSS_TOTALS, from the delta method."""
        ratios, slopes = self._ratios, self._slopes
        products = [f"{left}_by_{right}" for left, right in self._products]
        totals = self.candidates.sum_totals(self._level_totals, ["n", *self._sums, *products])
        variance = _add_terms(
            t"{1 if left == right else 2} * {slopes[left]} * {slopes[right]} * {left}_by_{right}"
            for left, right in self._products
        )
        mean = _add_terms(t"{ratio.factor} * {ratio.value}" for ratio in ratios)
        denominators = [ratio.denominator for ratio in ratios]
        sizes = [t"sum_{name} * sum_{name} / {name}_by_{name}" for name in denominators]
        weights = [f"sum_{name}" for name in denominators]
        estimates = t"""SELECT *, {t"{EQUAL_LOSS} + {mean}" if len(ratios) > 1 else mean} AS mean,
            {variance} AS variance, LEAST({sizes[0]}, {sizes[1:]}) AS size,
            LEAST({weights[0]}, {weights[1:]}) AS total FROM ({totals})"""
        query = (
            t"SELECT *, {encode_estimate('total', 'mean', 'variance', 'size')} FROM ({estimates})"
        )
        # A candidate whose denominator is 0 has no mean, but its loss counts for its siblings' tests.
        return (
            query if len(ratios) > 1 else t"SELECT * REPLACE (sum_row_loss AS loss) FROM ({query})"
        )

    @property
    def hypothesis(self) -> Hypothesis:
        return Hypothesis(must_lose_to_reference=self.comparison is Comparison.CHAMPION)

    @cached_property
    def candidate_totals(self) -> Cte:
        totals = (
            self.candidates.sum_totals(self._level_totals, ["n", *LOSS_TOTALS, *self._sums])
            if self._summary_family
            else self._estimate_losses()
        )
        rest_sums = [
            t"SUM({name}) OVER (PARTITION BY {self.candidates.sibling_keys}) - {name} AS rest_{name}"
            for name in self._sums
        ]
        reference, rest, rest_reference = (
            t"{side}sum_{_name_loss(role)} / {side}sum_{_name_denominator(role)}"
            for side, role in (
                ("", Role.REFERENCE),
                ("rest_", Role.MODEL),
                ("rest_", Role.REFERENCE),
            )
        )
        # The reference's loss, for the model's denominator.
        reference_loss = (
            "sum_baseline_row_loss" if self._is_share else t"sum_row_denominator * {reference}"
        )
        expected_loss = {
            Comparison.NONE: t"sum_row_denominator * {rest}",
            Comparison.CHAMPION: reference_loss,
            Comparison.BASELINE: t"{reference_loss} * rest_sum_row_loss / rest_sum_baseline_row_loss"
            if self._is_share
            else t"{reference_loss} + sum_row_denominator * ({rest} - {rest_reference})",
        }[self.comparison]
        beats_baseline = t"sum_row_loss < {reference_loss} AS beats_baseline"
        query = t"""SELECT *, sum_row_loss - {expected_loss} AS excess_errors,
            {beats_baseline if self.comparison is Comparison.BASELINE else None}
            FROM (SELECT *, {rest_sums} FROM ({totals}))"""
        return Cte("candidate_losses", "The loss of each level and each pair of levels.", query)

    def _join_influences(
        self, rows: SqlNode, sums: SqlNode, prefix: str, match: SqlNode
    ) -> SqlNode:
        """Add `influence` and `share` to `rows`, for the tested loss of the matching row of `sums`."""
        slopes = [t"{slope} AS {prefix}slope_of_{name}" for name, slope in self._slopes.items()]
        influence = _add_terms(t"{prefix}slope_of_{name} * {name}" for name in self._slopes)
        share = _add_terms(
            t"{ratio.denominator} / sums.sum_{ratio.denominator}" for ratio in self._ratios
        )
        return t"""SELECT scored.*, row_weight * {influence} AS {prefix}influence,
            row_weight * {share} / {len(self._ratios)} AS {prefix}share FROM ({rows}) AS scored
            JOIN ({hint_low_cardinality(t"SELECT *, {slopes} FROM ({sums})")}) AS sums ON {match}"""

    def select_overall_influences(self) -> SqlNode:
        sums = t"SELECT {self.model_keys}, {sum_columns(self._sums)} FROM {self._level_totals} GROUP BY ALL"
        match = self.candidates.match_models("scored", "sums")
        return self._join_influences(t"SELECT * FROM {self._rows}", sums, "overall_", match)

    def select_segment_influences(self, rows: SqlNode, segments: Cte) -> SqlNode:
        sums = t"SELECT id, {self._sums} FROM {segments}"
        return self._join_influences(rows, sums, "", "scored.id = sums.id")

    def select_values(self, segments: Cte) -> SqlNode:
        def select_rest_value(role: Role) -> SqlNode:
            totals = (f"rest_sum_{name(role)}" for name in (_name_loss, _name_denominator))
            return t"{self.row_family.finalize_loss(self.metric, *totals)} AS {role}rest_value"

        rest_values = [select_rest_value(role) for role in self.roles]
        values = self.evaluate_segments(self._level_totals, segments)
        return (
            t"SELECT *, {rest_values} FROM {segments} JOIN {values} USING (id, {self.model_keys})"
        )
