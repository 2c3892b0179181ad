"""The style and Vega-Lite builders that all charts share.

User text appears only as data values, never as field names, which Vega-Lite would parse.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlmetrics.output.result_view import Record, list_group_labels
from sqlmetrics.output.text import format_label

Spec = dict[str, Any]
# The Okabe-Ito palette, which is safe for color-blind readers, with a darker yellow.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#333333", "#999933")
GRAY = "#6b7280"
DASHED: Spec = {"strokeDash": [5, 4], "strokeWidth": 1.25}
# Vega's own labels have an exponent for extreme values.
_TICK_LABEL = """abs(datum.value) >= 1e6 && abs(datum.value) < 1e15
    ? replace(format(datum.value, '.6~s'), 'G', 'B')
    : indexof(datum.label, 'e') >= 0 ? format(datum.value, ',.6~r') : datum.label"""
_CONFIG = {
    "font": "system-ui, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelColor": "#4b5563",
        "titleColor": "#4b5563",
        "titleFontWeight": "normal",
        "labelFontSize": 11,
        "titleFontSize": 12,
        "gridColor": "#eceef1",
        "domainColor": "#c9ced6",
        "tickColor": "#c9ced6",
        "labelLimit": 130,
        "labelOverlap": "greedy",
        "labelSeparation": 6,
    },
    "axisQuantitative": {"tickCount": 5, "labelExpr": _TICK_LABEL},
    "legend": {"orient": "top", "labelFontSize": 12, "columns": 3, "symbolOpacity": 1},
}


@dataclass(frozen=True)
class Series:
    """The data series of a chart, such as one line per model."""

    # The columns that identify a series.
    keys: Sequence[str]
    # The series to plot, in the order of `COLORS`.
    names: Sequence[str]

    @classmethod
    def from_rows(cls, rows: Sequence[Record], keys: Sequence[str]) -> Series:
        """Return the series in `rows`, limited to the `len(COLORS)` with the largest total `n`."""
        row_counts: dict[str, int] = {}
        for row in rows:
            name = cls(keys, ()).format_name(row)
            row_counts[name] = row_counts.get(name, 0) + row["n"]
        largest = sorted(row_counts, key=lambda name: -row_counts[name])[: len(COLORS)]
        return cls(keys, [name for name in row_counts if name in largest])

    def format_name(self, row: Record) -> str:
        labels = (format_label(value) for value in list_group_labels(row, self.keys))
        return ", ".join(labels) or "the model"

    def filter_rows(self, rows: Sequence[Record]) -> list[Record]:
        return [row for row in rows if self.format_name(row) in self.names]

    def get_color(self, name: str) -> str:
        return COLORS[self.names.index(name)] if name in self.names else GRAY

    def encode_color(self, *, has_legend: bool = True) -> Spec:
        scale = {"domain": list(self.names), "range": list(COLORS[: len(self.names)])}
        overrides = {} if has_legend and len(self.names) > 1 else {"legend": None}
        return {"field": "series", "type": "nominal", "title": None, "scale": scale, **overrides}

    def build_points(self, rows: Sequence[Record], **columns: str) -> list[Spec]:
        """Return one data point per plotted row. `columns` maps each field to its result column."""
        return [
            {
                "series": self.format_name(row),
                **{field: row.get(column) for field, column in columns.items()},
            }
            for row in self.filter_rows(rows)
        ]


def encode_quantitative(field: str, title: str | None, **scale: Any) -> Spec:
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": False, **scale},
    }


def encode_nominal(field: str, title: str | None = None, **axis: Any) -> Spec:
    return {
        "field": field,
        "type": "nominal",
        "title": title,
        "sort": None,
        "axis": {"labelOverlap": False, **axis},
    }


def encode_tooltip(*text_fields: str, **numeric_field_titles: str) -> list[Spec]:
    return [
        *({"field": field, "type": "nominal"} for field in text_fields),
        *(
            {"field": field, "title": title, "format": ",.4~r"}
            for field, title in numeric_field_titles.items()
        ),
    ]


def build_layer(
    mark: str,
    encoding: Mapping[str, Any],
    values: Sequence[Spec] | None = None,
    **mark_properties: Any,
) -> Spec:
    data = {} if values is None else {"data": {"values": list(values)}}
    return {**data, "mark": {"type": mark, **mark_properties}, "encoding": dict(encoding)}


def build_diagonal(low: float, high: float) -> Spec:
    endpoints = [{"x": value, "y": value} for value in (low, high)]
    axes = {axis: {"field": axis, "type": "quantitative"} for axis in "xy"}
    return build_layer("line", axes, endpoints, color=GRAY, **DASHED)


def build_chart(values: Sequence[Spec], layers: Sequence[Spec], height: int = 260) -> Spec:
    """Return a layered chart. Layers without a non-NULL point, such as an undefined baseline, are omitted."""

    def has_points(layer: Spec) -> bool:
        points = layer["data"]["values"] if "data" in layer else values
        fields = [
            axis["field"]
            for name, axis in layer["encoding"].items()
            if name in ("x", "y") and "field" in axis
        ]
        return any(all(point[field] is not None for field in fields) for point in points)

    return {
        "data": {"values": list(values)},
        "layer": list(filter(has_points, layers)),
        "width": "container",
        "height": height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "background": "white",
        "config": _CONFIG,
    }
