"""The waterfall chart of `explain_change`."""

from collections.abc import Sequence

from sqlmetrics.charts.base import (
    COLORS,
    DASHED,
    GRAY,
    Spec,
    build_chart,
    build_layer,
    encode_quantitative,
    encode_tooltip,
)
from sqlmetrics.output.changes import (
    count_decimals,
    format_value,
    list_largest_segments,
    split_columns,
)
from sqlmetrics.output.result_view import Record

_MAX_SEGMENTS = 8
_ROW_HEIGHT = 32
# Each effect's label, and the top and bottom of its bar relative to the middle of the row.
_EFFECTS = {"mix_effect": ("mix effect", -0.36, 0.0), "rate_effect": ("rate effect", 0.0, 0.36)}
_LABEL_LIMIT = 170


def plot_waterfall(rows: Sequence[Record], metric: str) -> Spec:
    """Return the steps from the earlier value to the later one, for the first column of `rows`.

    `rows` are those of one group. The chart has no layers if the change is undefined.
    """
    segments = split_columns(rows)[0]
    before, after = (segments[0][f"overall_{period}"] for period in ("before", "after"))
    if before is None or after is None:
        return build_chart([], [])
    decimals, level = count_decimals(segments), before
    bars: list[Spec] = []
    connectors: list[Spec] = [{"x": before, "y": 0, "y2": 1}]
    labels = [("before", format_value(before, decimals))]
    for index, segment in enumerate(list_largest_segments(segments, _MAX_SEGMENTS), 1):
        for column, (effect, top, bottom) in _EFFECTS.items():
            end = level + segment[column]
            bar = {"x": level, "x2": end, "y": index + top, "y2": index + bottom}
            bars.append(
                bar | {"segment": segment["label"], "effect": effect, "value": segment[column]}
            )
            level = end
        connectors.append({"x": level, "y": index, "y2": index + 1})
        total = segment["mix_effect"] + segment["rate_effect"]
        labels.append((segment["label"], format_value(total, decimals, is_signed=True)))
    labels.append(("after", format_value(after, decimals)))

    # Rows are numbered, since a segment may be named "before", or have the label of another.
    scale = {"domain": [-0.5, len(labels) - 0.5], "reverse": True, "nice": False}
    y = encode_quantitative("y", None, **scale) | {"axis": None}
    x = encode_quantitative("x", f"{metric}, by {segments[0]['column_name']}", padding=12)
    x["axis"] = {"format": f",.{decimals + 1}~f", "labelSeparation": 8}
    color = {
        "field": "effect",
        "type": "nominal",
        "title": None,
        "scale": {
            "domain": [name for name, _, _ in _EFFECTS.values()],
            "range": [COLORS[1], COLORS[0]],
        },
    }
    texts = [{"y": i, "name": name, "value": value} for i, (name, value) in enumerate(labels)]
    endpoints = [{"x": before, "y": 0}, {"x": after, "y": len(labels) - 1}]
    extent = {"x": x, "y": y, "y2": {"field": "y2"}}
    tooltip = encode_tooltip("segment", "effect", value="change")

    def build_labels(field: str, position: int | str, align: str, offset: int) -> Spec:
        encoding = {"x": {"value": position}, "y": y, "text": {"field": field, "type": "nominal"}}
        return build_layer(
            "text", encoding, texts, align=align, dx=offset, limit=_LABEL_LIMIT, color="#4b5563"
        )

    return build_chart(
        bars,
        [
            build_layer("rule", extent, connectors, color=GRAY, **DASHED),
            build_layer(
                "rect", extent | {"x2": {"field": "x2"}, "color": color, "tooltip": tooltip}
            ),
            build_layer("circle", {"x": x, "y": y}, endpoints, color=COLORS[6], size=90, opacity=1),
            build_labels("name", 0, "right", -8),
            build_labels("value", "width", "left", 8),
        ],
        _ROW_HEIGHT * len(labels),
    )
