"""Regression charts, from the bin counts of `queries.error_bins`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlmetrics.charts.base import (
    DASHED,
    GRAY,
    Series,
    Spec,
    build_chart,
    build_diagonal,
    build_layer,
    encode_quantitative,
    encode_tooltip,
)
from sqlmetrics.output.result_view import Record
from sqlmetrics.queries.error_bins import BIN_COUNT


@dataclass(frozen=True)
class _BinScale:
    """The scale of one binned axis. `start` and `step` are in transformed units."""

    # The symlog constant, beyond which the axis is logarithmic. None for a linear axis.
    knee: float | None
    start: float
    step: float

    @classmethod
    def from_row(cls, row: Record, axis: str) -> _BinScale:
        return cls(*(row[f"{axis}_{suffix}"] for suffix in ("knee", "start", "step")))

    def to_value(self, bin_index: float) -> float:
        """Return the data value at `bin_index`. An integer is the lower edge of its bin."""
        value = self.start + bin_index * self.step
        return (
            value if self.knee is None else math.copysign(self.knee * math.expm1(abs(value)), value)
        )

    def encode_axis(self, field: str, title: str) -> Spec:
        low, high = self.to_value(0), self.to_value(BIN_COUNT)
        if self.knee is None:
            return encode_quantitative(field, title, domain=[low, high], nice=False)
        powers = range(math.ceil(math.log10(self.knee)), math.ceil(math.log10(max(-low, high))))
        factors = (-3, -1, 1, 3) if len(powers) < 3 else (-1, 1)
        values = sorted([0, *(factor * 10.0**power for power in powers for factor in factors)])
        # The default format has the same decimals for every tick, which shows 0.1 as 0.
        ticks = {"values": values, "tickCount": len(values), "format": ",.3~r"}
        scale = {"domain": [low, high], "nice": False, "type": "symlog", "constant": self.knee}
        return encode_quantitative(field, f"{title} (log scale)", **scale) | {"axis": ticks}


def plot_predicted_vs_actual(rows: Sequence[Record], color: str) -> Spec:
    """Return a heat map of predicted against actual values."""
    bins, counts = _BinScale.from_row(rows[0], "amount"), Counter[tuple[int, int]]()
    for row in rows:
        counts[row["actual_bin"], row["predicted_bin"]] += row["weight"]
    points = [
        {
            "x": bins.to_value(x),
            "x2": bins.to_value(x + 1),
            "y": bins.to_value(y),
            "y2": bins.to_value(y + 1),
            "count": count,
        }
        for (x, y), count in counts.items()
        if count
    ]
    color_scale = {"range": ["#dfe4ea", color], "interpolate": "lab", "type": "sqrt"}
    encoding = {
        "x": bins.encode_axis("x", "actual"),
        "y": bins.encode_axis("y", "predicted"),
        "x2": {"field": "x2"},
        "y2": {"field": "y2"},
        "color": {"field": "count", "type": "quantitative", "scale": color_scale, "legend": None},
        "tooltip": encode_tooltip(x="actual, from", y="predicted, from", count="rows"),
    }
    return build_chart(
        points,
        [
            build_layer("rect", encoding),
            build_diagonal(bins.to_value(0), bins.to_value(BIN_COUNT)),
        ],
        280,
    )


def plot_error_distribution(rows: Sequence[Record], series: Series) -> Spec:
    """Return a normalized histogram of the errors for each series."""
    bins = _BinScale.from_row(rows[0], "error")
    counts, totals = Counter[tuple[str, int]](), Counter[str]()
    for row in series.filter_rows(rows):
        counts[series.format_name(row), row["error_bin"]] += row["weight"]
        totals[series.format_name(row)] += row["weight"]
    points = [
        {
            "series": name,
            "x": bins.to_value(bin_index + 0.5),
            "y": counts[name, bin_index] / total,
        }
        for name, total in totals.items()
        for bin_index in range(BIN_COUNT)
        if total
    ]
    encoding = {
        "x": bins.encode_axis("x", "predicted minus actual"),
        "y": encode_quantitative("y", "share of rows", zero=True)
        | {"stack": None, "axis": {"format": ".0%"}},
        "color": series.encode_color(),
    }
    tooltip = encode_tooltip("series", x="error", y="share of rows")
    return build_chart(
        points,
        [
            build_layer("area", encoding | {"tooltip": tooltip}, opacity=0.12, interpolate="step"),
            build_layer("line", encoding, strokeWidth=2, interpolate="step"),
            build_layer(
                "rule",
                {"x": {"datum": 0, "type": "quantitative"}},
                [{}],
                color=GRAY,
                clip=True,
                **DASHED,
            ),
        ],
    )
