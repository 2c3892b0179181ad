"""The *design effect* of a segment's test: its variance with clusters over that with independent rows.

A *unit* is a cluster or a row. Its *influence* is its part in a mean's deviation, and its *share* is
its part of that mean's weight. A cluster may have rows inside and outside the segment, so an effect
that it has on both cancels in their difference.
"""

from collections.abc import Callable
from dataclasses import dataclass

from sqlmetrics.templating import Cte, Granularity, SqlNode

# The products from which a sum of squares over the units outside a segment follows.
_OVERALL_PRODUCTS = {
    "influence_squares": ("overall_influence", "overall_influence"),
    "influence_shares": ("overall_influence", "overall_share"),
    "share_squares": ("overall_share", "overall_share"),
}
_OVERALL_VALUES = ("overall_influence", "overall_share")


def _sum_row_products(left: str, right: str) -> SqlNode:
    """With `count`, a row represents several equal rows."""
    return t"SUM({left} * {right} / represented_rows)"


_ROW_PRODUCTS = [
    t"{_sum_row_products(*pair)} AS row_{name}" for name, pair in _OVERALL_PRODUCTS.items()
]
_OVERALL_SUMS = [f"SUM({name}) AS {name}" for name in _OVERALL_VALUES]


def _build_variance_ratio(value: str, inside: SqlNode, outside: SqlNode) -> SqlNode:
    """Return the sum of (inside * a + outside * b)² over clusters, divided by that over rows.

    a and b are a unit's `value` inside and outside the segment.
    """
    clusters, rows = (
        t"{inside} * {inside} * {unit}_inside_{value} + {outside} * {outside} * {unit}_outside_{value}"
        for unit in ("cluster", "row")
    )
    return t"({clusters} + 2 * {inside} * {outside} * cross_{value}) / {rows}"


@dataclass(frozen=True)
class DesignEffects:
    # A relation with each row once per clustering. It has `clustering`, `cluster_id`,
    # `represented_rows`, and `overall_influence` and `overall_share` for the mean of all rows.
    rows: SqlNode
    # From some of `rows` to a query with each one per segment that it is in. It adds the
    # segment's `id`, and `influence` and `share` for the segment's mean.
    assign_segments: Callable[[SqlNode], SqlNode]
    # The relation of the segments.
    segments: Cte
    # A condition on `clustering`, `cluster_count` and `row_count`.
    is_applicable: SqlNode
    # A condition on `clustering`, `first` and `second`.
    applies_to_segment: SqlNode
    min_cluster_count: int
    # Whether a segment's mean is also tested against a constant.
    tests_inside_mean: bool
    # As in `Candidates`. The rows have these too.
    model_keys: tuple[str, ...]

    @property
    def _keys(self) -> tuple[str, ...]:
        return (*self.model_keys, "clustering")

    def _sum_clusters(self) -> tuple[Cte, Cte]:
        # The join skips the scan if there is no segment to test.
        clusters = Cte(
            "cluster_totals",
            "Each cluster's influence on the mean of all rows.",
            t"""SELECT {self._keys}, cluster_id, SUM(represented_rows) AS row_count, {_OVERALL_SUMS}, {_ROW_PRODUCTS}
            FROM {self.rows} CROSS JOIN (SELECT 1 AS has_segments FROM {self.segments} LIMIT 1) GROUP BY ALL""",
            Granularity.ROWS,
            is_materialized=True,
        )
        products = [
            [f"SUM({left} * {right}) AS cluster_{name}", f"SUM(row_{name}) AS row_{name}"]
            for name, (left, right) in _OVERALL_PRODUCTS.items()
        ]
        clusterings = Cte(
            "clusterings",
            "The clusterings that apply. In each, some cluster has several rows.",
            t"""SELECT * FROM (SELECT {self._keys}, COUNT(*) AS cluster_count, SUM(row_count) AS row_count,
            {products} FROM {clusters} GROUP BY ALL) WHERE cluster_count < row_count AND {self.is_applicable}""",
            is_materialized=True,
        )
        return clusters, clusterings

    def _sum_segment_products(self, clusters: Cte, clusterings: Cte) -> Cte:
        rows = t"(SELECT * FROM {self.rows} WHERE clustering IN (SELECT clustering FROM {clusterings}))"
        inside_sums = [
            [f"SUM({name}) AS {name}", t"{_sum_row_products(name, name)} AS row_inside_{name}"]
            for name in ("influence", "share")
        ]
        parts = t"""SELECT id, {self._keys}, cluster_id, {inside_sums}, {_OVERALL_SUMS}, {_ROW_PRODUCTS}
            FROM ({self.assign_segments(rows)}) GROUP BY ALL"""
        # A row with a NULL key has another cluster_id in each scan, so it matches no total.
        outside = [
            f"COALESCE(totals.{name} - parts.{name}, 0) AS outside_{name}"
            for name in _OVERALL_VALUES
        ]
        removed_products = [
            [
                f"SUM({left} * {right} + {left} * outside_{right} + outside_{left} * {right}) AS removed_{name}",
                f"SUM(row_{name}) AS removed_row_{name}",
            ]
            for name, (left, right) in _OVERALL_PRODUCTS.items()
        ]
        inside_products = [
            f"SUM({name} * {name}) AS cluster_inside_{name}" for name in ("influence", "share")
        ]
        query = t"""SELECT id, {self._keys}, {_OVERALL_SUMS}, {inside_products}, {removed_products},
            SUM(row_inside_influence) AS row_inside_influence, SUM(row_inside_share) AS row_inside_share,
            SUM(influence * outside_overall_influence) AS influence_by_influence,
            SUM(influence * outside_overall_share) AS influence_by_share,
            SUM(share * outside_overall_share) AS share_by_share
            FROM (SELECT parts.*, {outside} FROM ({parts}) AS parts
                  LEFT JOIN {clusters} AS totals USING ({self._keys}, cluster_id)) GROUP BY ALL"""
        return Cte("segment_products", "Sums over the clusters that have rows in a segment.", query)

    def _center_outside(self, products: Cte, clusterings: Cte) -> Cte:
        """Outside a segment, a unit's influence is `scale * (overall_influence - shift * overall_share)`."""
        squares = []
        for unit, removed in (("cluster", "removed"), ("row", "removed_row")):
            influence, both, share = (
                f"{unit}_{name} - {removed}_{name}" for name in _OVERALL_PRODUCTS
            )
            squares += [
                t"""scale * scale * ({influence} - 2 * shift * {both} + shift * shift * {share})
                AS {unit}_outside_influence""",
                t"scale * scale * {share} AS {unit}_outside_share",
            ]
        query = t"""SELECT *, {squares}, scale * share_by_share AS cross_share,
            scale * (influence_by_influence - shift * influence_by_share) AS cross_influence
            FROM (SELECT *, -overall_influence * scale AS shift
                  FROM (SELECT *, CASE WHEN overall_share < 1 - 1e-9 THEN 1 / (1 - overall_share) ELSE 0 END AS scale
                        FROM {products} JOIN {clusterings} USING ({self._keys})))"""
        return Cte("segment_variances", "Sums of squares inside and outside each segment.", query)

    def estimate(self) -> Cte:
        """Return `id`, and the highest `design_effect` and lowest `cluster_df` over the clusterings."""
        clusters, clusterings = self._sum_clusters()
        variances = self._center_outside(
            self._sum_segment_products(clusters, clusterings), clusterings
        )
        residuals, sizes = (
            _build_variance_ratio(value, "overall_share", "1 - overall_share")
            for value in ("influence", "share")
        )
        # A few clusters can agree by chance, so the overall intraclass correlation gives a floor.
        effects = [
            [
                _build_variance_ratio("influence", "1", outside),
                t"1 + correlation * ({_build_variance_ratio('share', '1', outside)} - 1)",
            ]
            for outside in ("-1", *["0"] * self.tests_inside_mean)
        ]
        # Satterthwaite's approximation, in which only the variance that clusters add is uncertain.
        cluster_df = """GREATEST(LEAST(1 / cluster_inside_share, 1 / cluster_outside_share) - 1, 1)
            * POWER(design_effect / (design_effect - 1), 2)"""
        query = t"""SELECT id, MAX(design_effect) AS design_effect, MIN({cluster_df}) AS cluster_df
            FROM (SELECT *, CASE WHEN cluster_count < {self.min_cluster_count} THEN CAST('Infinity' AS DOUBLE)
                    ELSE GREATEST(1, {effects}) END AS design_effect
                  FROM (SELECT *, LEAST(GREATEST(({residuals} - 1) / ({sizes} - 1), 0), 1) AS correlation
                        FROM {variances}))
            JOIN (SELECT id, first, second FROM {self.segments}) USING (id) WHERE {self.applies_to_segment}
            GROUP BY ALL"""
        return Cte("design_effects", "How much clusters increase each test's variance.", query)
