"""Charts of metric values: by group, over time, as differences, and by segment."""

from collections.abc import Sequence

from sqlmetrics.charts.base import (
    COLORS,
    DASHED,
    GRAY,
    Series,
    Spec,
    build_chart,
    build_layer,
    encode_nominal,
    encode_quantitative,
    encode_tooltip,
)
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.output.ranking import sort_differences_worst_first, sort_worst_first
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_plain

_MAX_DOT_PLOT_ROWS = 50
_ROW_HEIGHT = 26
_ZERO_TICK = build_layer(
    "tick", {"x": {"datum": 0, "type": "quantitative"}}, color=GRAY, size=_ROW_HEIGHT
)
_VERDICT_COLORS = {
    "better": COLORS[0],
    "worse": COLORS[5],
    "higher": COLORS[1],
    "lower": COLORS[3],
    "unclear": "#9ca3af",
    "reference": COLORS[6],
}


def _map_interval_fields(name: str) -> dict[str, str]:
    return {"value": name, "low": f"{name}_low", "high": f"{name}_high", "n": "n"}


def _build_dot_plot(points: list[Spec], title: str, color: Spec, reference: Spec) -> Spec:
    y_encoding = {
        "y": encode_nominal("name", ticks=False, domain=False, labelPadding=8, labelLimit=170)
    }
    tooltip = encode_tooltip(
        "name", value=title, low="from", high="to", baseline="baseline", n="rows"
    )
    x = encode_quantitative("value", None, padding=14)
    return build_chart(
        points[:_MAX_DOT_PLOT_ROWS],
        [
            reference | {"encoding": {**y_encoding, **reference["encoding"]}},
            build_layer(
                "rule",
                {**y_encoding, "x": x | {"field": "low"}, "x2": {"field": "high"}, "color": color},
                strokeWidth=2.5,
            ),
            build_layer(
                "circle",
                {**y_encoding, "x": x, "color": color, "tooltip": tooltip},
                size=90,
                opacity=1,
            ),
        ],
        _ROW_HEIGHT * min(len(points), _MAX_DOT_PLOT_ROWS) + 8,
    )


def _build_labeled_points(
    rows: Sequence[Record], series: Series, keys: Sequence[str], **columns: str
) -> list[Spec]:
    """Return data points whose `name`, the y-axis label, is formed from the columns `keys`."""
    points, names = series.build_points(rows, **columns), Series(keys, ())
    return [
        point | {"name": names.format_name(row)}
        for point, row in zip(points, series.filter_rows(rows), strict=True)
    ]


def plot_by_group(rows: Sequence[Record], metric: str, series: Series, keys: Sequence[str]) -> Spec:
    """Return a dot plot of each row's value, interval and baseline, labeled by the columns `keys`.

    Of more than `_MAX_DOT_PLOT_ROWS` rows, it has the worst.
    """
    if len(rows) > _MAX_DOT_PLOT_ROWS:
        rows = sort_worst_first(rows, METRICS[metric])
    points = _build_labeled_points(
        rows, series, keys, **_map_interval_fields(metric), baseline=f"baseline_{metric}"
    )
    baseline = build_layer(
        "tick", {"x": encode_quantitative("baseline", None)}, color=GRAY, thickness=2, size=18
    )
    return _build_dot_plot(points, metric, series.encode_color(has_legend=False), baseline)


def plot_differences(rows: Sequence[Record], series: Series, keys: Sequence[str]) -> Spec:
    """Return a dot plot of the differences in the `compare` rows of one metric."""
    if len(rows) > _MAX_DOT_PLOT_ROWS:
        rows = sort_differences_worst_first(rows, METRICS[rows[0]["metric"]])
    points = _build_labeled_points(rows, series, keys, **_map_interval_fields("difference"))
    return _build_dot_plot(points, "difference", series.encode_color(has_legend=False), _ZERO_TICK)


def plot_group_differences(rows: Sequence[Record], groups: Sequence[str]) -> Spec:
    """Return a dot plot of the `compare_groups` rows of one metric, colored by verdict."""
    series = Series(["verdict"], list(dict.fromkeys(row["verdict"] for row in rows)))
    points = _build_labeled_points(
        rows, series, [*groups, "group_value"], **_map_interval_fields("difference")
    )
    verdicts = [verdict for verdict in _VERDICT_COLORS if verdict in series.names]
    scale = {"domain": verdicts, "range": [_VERDICT_COLORS[verdict] for verdict in verdicts]}
    color = {"field": "series", "type": "nominal", "title": None, "scale": scale}
    return _build_dot_plot(points, "difference", color | {"legend": {"columns": 4}}, _ZERO_TICK)


def _compute_y_scale(points: Sequence[Spec]) -> Spec:
    """Return a y scale that clips interval bands at half the lines' range above and below them.

    Otherwise the wide interval of one period with few rows would flatten the lines.
    """

    def list_values(*fields: str) -> list[float]:
        return [point[field] for point in points for field in fields if point[field] is not None]

    line_values = list_values("value", "baseline")
    all_values = list_values("value", "baseline", "low", "high")
    if not line_values or not (line_range := max(line_values) - min(line_values)):
        return {}
    return {
        "domain": [
            max(min(all_values), min(line_values) - line_range / 2),
            min(max(all_values), max(line_values) + line_range / 2),
        ]
    }


def _select_time_format(rows: Sequence[Record]) -> str:
    """Vega's default mixes years, months and weekdays on one axis."""
    periods = [row["period"] for row in rows]
    day_count = (max(periods) - min(periods)).days if periods else 0
    return "%b %Y" if day_count > 180 else "%b %-d" if day_count > 4 else "%b %-d %H:%M"


def plot_over_time(rows: Sequence[Record], metric: str, series: Series) -> Spec:
    """Return a line chart by period, with interval bands and dashed baselines."""
    dated_rows = [row for row in rows if row["period"] is not None]
    points = series.build_points(
        dated_rows, **_map_interval_fields(metric), baseline=f"baseline_{metric}", period="period"
    )
    for point in points:
        # An explicit UTC time makes the browser show the same date in every time zone.
        point["period"] = period = format_plain(point["period"])
        point["timestamp"] = f"{period}{'' if 'T' in period else 'T00:00:00'}Z"
    x = {
        "field": "timestamp",
        "type": "temporal",
        "title": None,
        "scale": {"type": "utc"},
        "axis": {"tickCount": 5, "grid": False, "format": _select_time_format(dated_rows)},
    }
    y, color = encode_quantitative("value", None, **_compute_y_scale(points)), series.encode_color()
    tooltip = encode_tooltip(
        "series", "period", value=metric, low="from", high="to", baseline="baseline", n="rows"
    )
    return build_chart(
        points,
        [
            build_layer(
                "area",
                {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, "color": color},
                opacity=0.13,
                clip=True,
            ),
            build_layer(
                "line",
                {"x": x, "y": y | {"field": "baseline"}, "detail": {"field": "series"}},
                color=GRAY,
                **DASHED,
            ),
            build_layer("line", {"x": x, "y": y, "color": color}, strokeWidth=2),
            build_layer(
                "circle",
                {"x": x, "y": y, "color": color, "tooltip": tooltip},
                size=28 if len(points) < 200 else 6,
                opacity=1,
            ),
        ],
        220,
    )


def plot_segments(rows: Sequence[Record]) -> Spec:
    has_models = len({row.get("model") for row in rows}) > 1
    points = [
        {
            "name": f"{row['model']}: {row['segment']}" if has_models else row["segment"],
            "excess": row["excess_errors"],
            "n": row["n"],
        }
        for row in rows
    ]
    title = "excess errors" + " over the champion" * any("difference" in row for row in rows)
    encoding = {
        "y": encode_nominal("name", labelLimit=260),
        "x": encode_quantitative("excess", title, zero=True),
        "tooltip": encode_tooltip("name", excess=title, n="rows"),
    }
    return build_chart(
        points, [build_layer("bar", encoding, color=COLORS[0])], _ROW_HEIGHT * len(points) + 8
    )
