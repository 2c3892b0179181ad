"""From each candidate's loss totals to the segments that are significantly worse."""

from collections.abc import Callable
from dataclasses import dataclass
from string.templatelib import Template

from sqlmetrics.inference.distributions import build_two_sided_p_value
from sqlmetrics.inference.segment_candidates import Candidates, sum_columns
from sqlmetrics.templating import Cte, SqlNode

_ALPHA = 0.05
# The columns of `MetricFamily.build_loss_totals`, after the keys and `n`.
LOSS_TOTALS = ("weight", "squared_weight", "loss", "squared_loss")
# The mean of a paired loss where the model and its reference are equal.
EQUAL_LOSS = 0.5


def encode_estimate(weight: SqlNode, mean: SqlNode, variance: SqlNode, size: SqlNode) -> SqlNode:
    """Return the LOSS_TOTALS of a sample whose mean has this value, variance and effective size.

    An estimate that is not a mean over rows can then be tested and pooled like one.
    """
    values = (
        weight,
        t"{weight} * {weight} / {size}",
        t"{weight} * {mean}",
        t"{weight} * ({variance} * {size} + {mean} * {mean})",
    )
    return [t"COALESCE({v}, 0) AS {name}" for v, name in zip(values, LOSS_TOTALS, strict=True)]


@dataclass(frozen=True)
class Hypothesis:
    """What a weak segment must show, apart from a higher mean loss than its siblings'."""

    # Its paired loss must also exceed EQUAL_LOSS.
    must_lose_to_reference: bool = False
    # A column of the candidates with another mean loss that it must exceed.
    minimum_loss: str | None = None
    # Candidates have `loss_error`, a bound of the error in their `loss`.
    is_approximate: bool = False

    @property
    def totals(self) -> tuple[str, ...]:
        return (*LOSS_TOTALS, *["loss_error"] * self.is_approximate)

    def build_welch_test(
        self,
        columns: SqlNode,
        from_clause: Template,
        get_inside: Callable[[str], str],
        get_outside: Callable[[str], str],
        minimum_loss: str | None = None,
    ) -> SqlNode:
        """Return `columns`, `squared_statistic` and `df`. The statistic is 0 unless the segment is worse.

        The two functions give each of `totals` inside and outside the segment. The segment's variance
        is at least the pooled one. Either alone would give false positives for rare or skewed losses.
        """
        sides = {
            "inside": get_inside,
            "outside": get_outside,
            "pooled": lambda total: f"{get_inside(total)} + {get_outside(total)}",
        }
        statistics: dict[str, SqlNode] = {}
        for side, get_total in sides.items():
            weight, squared_weight, loss, squared_loss = map(get_total, LOSS_TOTALS)
            statistics |= {
                f"{side}_weight": weight,
                f"{side}_mean": t"{loss} / {weight}",
                f"{side}_mean_square": t"{squared_loss} / {weight}",
                f"{side}_size": t"{weight} * {weight} / {squared_weight}",
            }
        inside, outside, pooled = (
            t"ABS({side}_mean_square - {side}_mean * {side}_mean)" for side in sides
        )
        lowest_mean: SqlNode = "inside_mean"
        if self.is_approximate:
            statistics["inside_error"] = t"{get_inside('loss_error')} / {get_inside('weight')}"
            lowest_mean = "inside_mean - inside_error"

        def standardize_gap(limit: SqlNode, variance: SqlNode) -> SqlNode:
            gap = t"{lowest_mean} - {limit}"
            return t"CASE WHEN {gap} > 1e-9 * ABS(pooled_mean) THEN {gap} * {gap} / {variance} ELSE 0 END"

        inside_variance = t"GREATEST({inside}, {pooled}) / inside_size"
        has_outside = "outside_weight > 1e-9 * pooled_weight"
        against_outside = standardize_gap(
            t"GREATEST(outside_mean, {minimum_loss})" if minimum_loss else "outside_mean",
            t"{inside_variance} + {outside} / outside_size",
        )
        statistic: SqlNode = t"CASE WHEN {has_outside} THEN {against_outside} ELSE 0 END"
        if self.must_lose_to_reference:
            # A model that loses by the same share on every row has no variance.
            against_reference = standardize_gap(str(EQUAL_LOSS), t"{inside_variance} + 1e-30")
            statistic = t"LEAST({against_reference}, CASE WHEN first > 0 THEN {statistic} END)"
        aliased = [t"{value} AS {name}" for name, value in statistics.items()]
        rows = t"SELECT {columns}, {aliased} FROM " + from_clause
        return t"""SELECT * EXCLUDE ({list(statistics)}), inside_size - 1 AS df,
            CASE WHEN inside_size >= 2 THEN {statistic} END AS squared_statistic FROM ({rows})"""


def _build_p_value(*, is_clustered: bool) -> SqlNode:
    """Return the one-sided p-value. A statistic below 1 is never significant, so it skips the integral."""
    statistic, df = "squared_statistic", "df"
    if is_clustered:
        statistic, df = f"{statistic} / design_effect", f"LEAST({df}, cluster_df)"
    return t"CASE WHEN {statistic} > 1 THEN {build_two_sided_p_value(statistic, df)} / 2 ELSE 1 END"


class SegmentSearch:
    """`totals` has the columns of `Candidates.sum_totals`, `n`, and the hypothesis's totals.

    `estimate_design_effects(screened)` returns a relation with `id`, `design_effect` and `cluster_df`
    for those candidates in `screened` whose rows are clustered.
    """

    def __init__(
        self,
        candidates: Candidates,
        totals: SqlNode,
        hypothesis: Hypothesis,
        min_size: SqlNode,
        estimate_design_effects: Callable[[Cte], SqlNode] | None = None,
    ) -> None:
        self._hypothesis, self._min_size = hypothesis, min_size
        self._match_models, self._model_keys = candidates.match_models, candidates.model_keys
        self._sibling_keys = candidates.sibling_keys
        self._estimate_design_effects = estimate_design_effects
        self._p_value = _build_p_value(is_clustered=bool(estimate_design_effects))
        self._design_columns = (
            ["significant.design_effect", "significant.cluster_df"]
            if estimate_design_effects
            else None
        )
        self._candidates = Cte(
            "candidate_segments",
            "The totals of each level and each pair of levels, and of all rows.",
            t"SELECT *, {self._sum_over('overall', candidates.sibling_keys)} FROM {totals}",
            is_materialized=True,
        )
        # A weak level has many weak pairs, which would loosen a false discovery rate's cutoff.
        cutoff = Cte(
            "p_value_cutoff",
            "The Bonferroni correction.",
            t"SELECT {_ALPHA} / COUNT(*) AS cutoff FROM {self._candidates} WHERE n >= {min_size}",
        )
        self._cutoff = t"(SELECT cutoff FROM {cutoff})"
        self._significant = self._test_candidates()

    def _sum_over(self, prefix: str, keys: SqlNode) -> SqlNode:
        return [
            t"SUM({total}) OVER (PARTITION BY {keys}) AS {prefix}_{total}"
            for total in self._hypothesis.totals
        ]

    def _test_candidates(self) -> Cte:
        tests = self._hypothesis.build_welch_test(
            "*",
            t"{self._candidates} WHERE n >= {self._min_size}",
            lambda total: total,
            lambda total: f"overall_{total} - {total}",
            self._hypothesis.minimum_loss,
        )

        def select_significant(rows: SqlNode, p_value: SqlNode) -> SqlNode:
            return t"SELECT * FROM (SELECT *, {p_value} AS p_value FROM ({rows})) WHERE p_value <= {self._cutoff}"

        if self._estimate_design_effects:
            screened = Cte(
                "screened_segments",
                "The candidates that would be significant if rows were independent.",
                select_significant(tests, _build_p_value(is_clustered=False)),
                is_materialized=True,
            )
            tests = t"""SELECT screened.* EXCLUDE (p_value), COALESCE(design_effect, 1) AS design_effect, cluster_df
                FROM {screened} AS screened LEFT JOIN {self._estimate_design_effects(screened)} USING (id)"""
        return Cte(
            "significant_segments",
            "The candidates that are worse than the other rows.",
            select_significant(tests, self._p_value),
            is_materialized=True,
        )

    def _test_pairs_within_levels(self) -> Cte:
        orientations = t"""SELECT *, first AS parent_column, first_level AS parent_level, second AS other_column
            FROM {self._candidates} WHERE second > 0
            UNION ALL SELECT *, second, second_level, first FROM {self._candidates} WHERE second > 0"""
        children = t"""SELECT child.*, parent.id AS parent_id,
            COUNT_IF(child.n >= {self._min_size}) OVER () AS test_count
            FROM ({orientations}) AS child JOIN {self._significant} AS parent ON parent.second = 0
            AND {self._match_models("parent", "child")}
            AND parent.first = child.parent_column AND parent.first_level IS NOT DISTINCT FROM child.parent_level"""
        tests = self._hypothesis.build_welch_test(
            ["child.*", self._design_columns],
            t"""(SELECT *, {self._sum_over("parent", ["parent_id", "other_column"])} FROM ({children})) AS child
            JOIN {self._significant} AS significant ON significant.id = child.id""",
            lambda total: f"child.{total}",
            lambda total: f"parent_{total} - child.{total}",
        )
        return Cte(
            "nested_tests",
            "Each significant pair against the rest of each of its significant levels.",
            t"SELECT *, {self._p_value} <= {_ALPHA} / test_count AS is_worse_than_parent FROM ({tests})",
        )

    def _find_explained_levels(self, nested: Cte, pairs: Cte) -> Cte:
        totals = self._hypothesis.totals
        shared = [
            f"MAX({prefix}_{total}) AS {prefix}_{total}"
            for prefix in ("parent", "overall")
            for total in totals
        ]
        tests = self._hypothesis.build_welch_test(
            ["significant.id", "significant.first", self._design_columns],
            t"""{self._significant} AS significant JOIN (
                SELECT parent_id, other_column, {sum_columns(totals)}, {shared} FROM {nested}
                WHERE id IN (SELECT id FROM {pairs}) GROUP BY ALL
            ) AS children ON parent_id = significant.id""",
            lambda total: f"parent_{total} - children.{total}",
            lambda total: f"children.overall_{total} - parent_{total}",
        )
        return Cte(
            "explained_levels",
            "The levels that are significant only through their pairs with one other column.",
            t"SELECT id FROM ({tests}) WHERE {self._p_value} > {self._cutoff}",
        )

    def _find_explained_totals(self, listed: Cte) -> SqlNode:
        """Return a query for each set of all rows that is significant only through some siblings.

        The rest is the sum of the other siblings, since a difference of two ratios is not additive.
        """
        totals = self._hypothesis.totals
        overall = [f"MAX(overall_{total}) AS overall_{total}" for total in totals]
        tests = self._hypothesis.build_welch_test(
            ["significant.id", "significant.first", self._design_columns],
            t"""{self._significant} AS significant JOIN (
                SELECT {self._sibling_keys}, {sum_columns(totals)}, {overall} FROM {listed} WHERE first > 0
                GROUP BY ALL) AS parts ON significant.first = 0 AND {self._match_models("significant", "parts")}""",
            lambda total: f"parts.overall_{total} - parts.{total}",
            lambda total: f"parts.{total}",
        )
        return t"SELECT id FROM ({tests}) WHERE {self._p_value} > {self._cutoff}"

    def find_weak_segments(self, order: SqlNode, max_count: int) -> Cte:
        """Return each model's first segments by `order`, with the candidates' columns and `p_value`.

        The set of all rows comes last.
        """
        significant, nested = self._significant, self._test_pairs_within_levels()
        pairs = Cte(
            "significant_pairs",
            "The significant pairs that no single level explains.",
            t"""SELECT * FROM {significant}
            WHERE second > 0 AND id NOT IN (SELECT id FROM {nested} WHERE NOT is_worse_than_parent)""",
        )
        explained = self._find_explained_levels(nested, pairs)
        query = t"""SELECT * FROM (SELECT * FROM {pairs}
            UNION ALL SELECT * FROM {significant} WHERE second = 0 AND id NOT IN (SELECT id FROM {explained}))"""
        if self._hypothesis.must_lose_to_reference:
            listed = Cte("listed_segments", "The segments that no others explain.", query)
            query = (
                t"SELECT * FROM {listed} WHERE id NOT IN ({self._find_explained_totals(listed)})"
            )
        query = t"""SELECT * FROM ({query}) QUALIFY ROW_NUMBER() OVER (PARTITION BY {self._model_keys}
            ORDER BY first = 0 ASC, {order}, first ASC, second ASC, first_level ASC, second_level ASC) <= {max_count}"""
        return Cte(
            "weak_segments",
            "The segments to report.",
            query,
            is_materialized=True,
        )
