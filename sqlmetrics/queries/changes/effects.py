"""Each segment's mix and rate effect, and the order of the columns.

The metric is R = N / D. A segment has the share w of a *base*, and the sums x and d per unit of its
base. With bars for the mean of the two periods, ΔR = (ΔN - R̄ΔD) / D̄ holds exactly, and splits into

    rate = w̄ (Δx - R̄Δd) / D̄        mix = Δw (x̄ - R̄d̄) / D̄

The base is the denominator, so that d = 1. If that depends on the model, the base is the rows'
weight, since otherwise a change in the model would move the shares and count as mix.
"""

from collections.abc import Callable

from sqlmetrics.queries.changes.totals import KEYS, PERIODS, RATIOS, REQUEST
from sqlmetrics.templating import Cte, SqlNode, When
from sqlmetrics.templating import operators as op

_IS_ROOT = op.contains_any(REQUEST.metrics, (name for name, r in RATIOS.items() if r.is_root))
_DEPENDS_ON_MODEL = op.contains_any(
    REQUEST.metrics, (name for name, ratio in RATIOS.items() if ratio.depends_on_model)
)
# A column's localization must exceed that of noise by this many standard deviations.
_NOISE_MARGIN = 2


def map_periods(build_node: Callable[[str], SqlNode]) -> SqlNode:
    return [build_node(period) for period in PERIODS]


def keep_finite(value: SqlNode) -> SqlNode:
    return t"CASE WHEN ISFINITE({value}) THEN {value} END"


def finalize_ratio(ratio: SqlNode) -> SqlNode:
    return When(_IS_ROOT, t"SQRT({ratio})", ratio)


def sum_over_column(value: SqlNode) -> SqlNode:
    return t"FSUM({value}) OVER (PARTITION BY {KEYS.columns}, column_index)"


def sum_squared_residuals(ratio: str, period: str) -> SqlNode:
    """Return the sum of (w (x - ratio d))² over a segment's rows."""
    return t"""ABS(squared_numerator_{period} - 2 * {ratio} * product_{period}
        + {ratio} * {ratio} * squared_denominator_{period})"""


def _select_totals(period: str) -> SqlNode:
    base = When(_DEPENDS_ON_MODEL, f"weight_{period}", f"denominator_{period}")
    return [
        t"{base} AS base_{period}",
        t"{sum_over_column(base)} AS total_base_{period}",
        t"{sum_over_column(f'numerator_{period}')} AS total_numerator_{period}",
        t"{sum_over_column(f'denominator_{period}')} AS total_denominator_{period}",
        t"{keep_finite(f'numerator_{period} / denominator_{period}')} AS ratio_{period}",
    ]


def _select_means(period: str) -> SqlNode:
    """A segment without a base in this period has the other period's means, so it is all mix."""
    (other,) = PERIODS.keys() - {period}
    overall = t"total_numerator_{period} / total_denominator_{period}"
    return [
        t"base_{period} / total_base_{period} AS share_{period}",
        t"{keep_finite(overall)} AS overall_ratio_{period}",
        [
            t"COALESCE({name}_{period} / base_{period}, {name}_{other} / base_{other}, 0) AS mean_{name}_{period}"
            for name in ("numerator", "denominator")
        ],
        # In wape, a segment whose actual values are all 0 has errors but no base.
        t"CASE WHEN base_{period} = 0 THEN numerator_{period} / total_base_{period} ELSE 0 END AS remainder_{period}",
    ]


def add_effects(segments: Cte) -> Cte:
    """Add `mix` and `rate`, which are effects on the ratio, and `effect_scale`, which converts them."""
    shares = Cte(
        "segment_shares",
        "Each segment's share and means in each period.",
        t"SELECT *, {map_periods(_select_means)} FROM (SELECT *, {map_periods(_select_totals)} FROM {segments})",
    )
    # √a - √b = (a - b) / (√a + √b)
    scale = When(
        _IS_ROOT, "COALESCE(1 / (SQRT(overall_ratio_before) + SQRT(overall_ratio_after)), 0)", "1"
    )
    query = t"""SELECT *, {scale} AS effect_scale,
        ((share_after - share_before) * (mean_numerator_before + mean_numerator_after
            - midpoint * (mean_denominator_before + mean_denominator_after)) / 2
            + (remainder_after - remainder_before) * (1 - is_in_both)) / divisor AS mix,
        ((share_before + share_after) / 2 * (mean_numerator_after - mean_numerator_before
            - midpoint * (mean_denominator_after - mean_denominator_before))
            + (remainder_after - remainder_before) * is_in_both) / divisor AS rate
        FROM (SELECT *, (overall_ratio_before + overall_ratio_after) / 2 AS midpoint,
            (total_denominator_before / total_base_before + total_denominator_after / total_base_after) / 2 AS divisor,
            CAST(weight_before > 0 AND weight_after > 0 AS INTEGER) AS is_in_both FROM {shares})"""
    return Cte("segment_effects", "The mix effect and the rate effect.", query)


def _select_mean_variance(period: str) -> SqlNode:
    """Return what a segment's rows add to the square of its mean residual, each by itself.

    A pooled variance would not do, since its bias adds up over thousands of small segments.
    """
    return t"""COALESCE({sum_squared_residuals("midpoint", period)}
        / POWER(base_{period} * divisor, 2), 0) AS mean_variance_{period}"""


def rank_columns(tested: Cte) -> Cte:
    """Add `column_rank`. `tested` has the effects, and the `variance` of each segment's change.

    In a column that is unrelated to the change, there is no mix effect and the rate effects are
    proportional to the segments' shares. A column's *localization* is its chi-square distance from
    that, less what noise adds, which grows with the number of segments.
    """
    # `factor` is the sum of the squared coefficients of a period's mean in the two effects.
    deviations = t"""SELECT *,
        (POWER(rate - mean_share * total_rate, 2) + mix * mix) / mean_share AS distance,
        (1 - mean_share) / mean_share * GREATEST(mean_share * mean_share * variance,
            {keep_finite("factor * (mean_variance_before + mean_variance_after)")}, 0) AS noise
        FROM (SELECT *, {sum_over_column("rate")} AS total_rate, {map_periods(_select_mean_variance)},
            (share_before * share_before + share_after * share_after) / (1 + is_in_both) AS factor,
            (denominator_before / total_denominator_before + denominator_after / total_denominator_after) / 2
            AS mean_share FROM {tested})"""
    # As a FLOAT, so that rounding errors do not order two equivalent columns.
    localization = t"""CASE WHEN {sum_over_column("SIGN(mean_share)")} > 1
        THEN TRY_CAST({sum_over_column("distance - noise")}
        - {_NOISE_MARGIN} * SQRT(2 * {sum_over_column("noise * noise")}) AS FLOAT) END"""
    query = t"""SELECT *, DENSE_RANK() OVER (PARTITION BY {KEYS.columns} ORDER BY localization DESC, column_index ASC)
        AS column_rank FROM (SELECT *, {localization} AS localization FROM ({deviations}))"""
    return Cte("ranked_columns", "The columns by how much of the change they localize.", query)
