"""Classification charts: the confusion matrix, threshold curves and calibration."""

from collections import Counter
from collections.abc import Sequence

from sqlmetrics.charts.base import (
    DASHED,
    GRAY,
    Series,
    Spec,
    build_chart,
    build_diagonal,
    build_layer,
    encode_nominal,
    encode_quantitative,
    encode_tooltip,
)
from sqlmetrics.metrics.base import Direction, Metric
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_label

MAX_MATRIX_CLASSES = 15
_MAX_ANNOTATED_CLASSES = 7
_OTHERS_LABEL = "(others)"
_UNIT_SCALE = {"domain": [0, 1]}


def plot_confusion_matrix(cells: Sequence[Record], color: str) -> Spec:
    """Return a heat map that is normalized by actual class.

    The `MAX_MATRIX_CLASSES` classes with the most errors are shown, and the others are merged.
    """
    count_column = "weight" if cells and "weight" in cells[0] else "n"
    pairs = [(cell["actual"], cell["predicted"], cell[count_column]) for cell in cells if cell["n"]]
    error_counts = Counter[object]()
    for actual, predicted, count in pairs:
        for label in (actual, predicted):
            error_counts[label] += count * (actual != predicted)
    labels = [label for label, _ in error_counts.most_common(MAX_MATRIX_CLASSES)]
    labels.sort(key=lambda label: (label is None, label))
    name_by_label = {label: format_label(label) for label in labels}
    names = [*name_by_label.values(), *[_OTHERS_LABEL] * (len(error_counts) > len(labels))]
    counts, totals = Counter[tuple[str, str]](), Counter[str]()
    for actual, predicted, count in pairs:
        pair = name_by_label.get(actual, _OTHERS_LABEL), name_by_label.get(predicted, _OTHERS_LABEL)
        counts[pair] += count
        totals[pair[0]] += count
    points = [
        {
            "actual": actual,
            "predicted": predicted,
            "count": counts[actual, predicted],
            "share": counts[actual, predicted] / (totals[actual] or 1),
        }
        for actual in names
        for predicted in names
    ]
    shows_counts = len(names) <= _MAX_ANNOTATED_CLASSES
    axis_style = {"ticks": False, "domain": False, "labelPadding": 6, "labelLimit": 80}
    has_horizontal_labels = shows_counts and max(map(len, names), default=0) * len(names) < 40
    axes = {
        "x": encode_nominal(
            "predicted", "predicted", labelAngle=0 if has_horizontal_labels else -90, **axis_style
        ),
        "y": encode_nominal("actual", "actual", **axis_style),
    }
    scale = {
        "domain": [0, 1.4 if shows_counts else 1],  # Keeps cells light enough for dark text.
        "range": ["#f6f7f9", color],
        "interpolate": "lab",
        "type": "linear" if shows_counts else "sqrt",
    }
    color_encoding = {"field": "share", "type": "quantitative", "scale": scale, "legend": None}
    tooltip = encode_tooltip("actual", "predicted", count="rows", share="share of the actual class")
    is_integer_format = count_column == "n" or max(totals.values(), default=0) > 100
    text = {"field": "count", "format": ",.0f" if is_integer_format else ".3~r"}
    # A row of cells has room for about 35 digits on a phone.
    if len(f"{max(counts.values(), default=0):,.0f}") * len(names) > 30:
        text["format"] = ".2~s" if is_integer_format else ".2~r"
    layers = [
        build_layer(
            "rect",
            {**axes, "color": color_encoding, "tooltip": tooltip},
            stroke="white",
            strokeWidth=2 if shows_counts else 0.5,
        )
    ]
    if shows_counts:
        layers.append(
            build_layer("text", {**axes, "text": text}, fontSize=14 if len(names) < 4 else 11)
        )
    return build_chart(points, layers, min(80 * len(names), 280))


def _build_curve_chart(
    points: list[Spec], series: Series, x: Spec, y: Spec, *extra_layers: Spec
) -> Spec:
    encoding = {"x": x, "y": y, "color": series.encode_color()}
    tooltip = encode_tooltip("series", threshold="threshold", x=x["title"], y=y["title"])
    order = {"order": {"field": "threshold", "type": "quantitative"}}
    layers = [
        build_layer("line", encoding | order, strokeWidth=2),
        build_layer("circle", encoding | {"tooltip": tooltip}, size=60, opacity=0),
    ]
    return build_chart(points, [*layers, *extra_layers])


def plot_roc(rows: Sequence[Record], series: Series) -> Spec:
    points = series.build_points(rows, x="fpr", y="recall", threshold="threshold")
    # Each curve ends at the origin, with a threshold above every score.
    origin_threshold = 1 + max((point["threshold"] or 0 for point in points), default=0)
    points += [
        {"series": name, "x": 0, "y": 0, "threshold": origin_threshold} for name in series.names
    ]
    x = encode_quantitative("x", "false positive rate", **_UNIT_SCALE)
    y = encode_quantitative("y", "recall", **_UNIT_SCALE)
    return _build_curve_chart(points, series, x, y, build_diagonal(0, 1))


def plot_precision_recall(rows: Sequence[Record], series: Series) -> Spec:
    points = series.build_points(rows, x="recall", y="precision", threshold="threshold")
    # A random classifier's precision equals the prevalence.
    prevalences = {
        (row["tp"] + row["fn"]) / (row["tp"] + row["fn"] + row["fp"] + row["tn"])
        for row in series.filter_rows(rows)
        if row["tp"]
    }
    baseline_points = [{"y": value} for value in {round(value, 3) for value in prevalences}]
    baseline_layer = build_layer(
        "rule", {"y": {"field": "y", "type": "quantitative"}}, baseline_points, color=GRAY, **DASHED
    )
    x = encode_quantitative("x", "recall", **_UNIT_SCALE)
    y = encode_quantitative("y", "precision", zero=True)
    return _build_curve_chart(points, series, x, y, baseline_layer)


def find_best_threshold(rows: Sequence[Record], metric: Metric) -> Record | None:
    """Return the best of one series' `thresholds` rows. A tie goes to the highest threshold."""
    sign = -1 if metric.direction is Direction.LOWER else 1
    defined = (row for row in rows if None not in (row[metric.name], row["threshold"]))
    return max(defined, key=lambda row: (sign * row[metric.name], row["threshold"]), default=None)


def plot_by_threshold(rows: Sequence[Record], metric: Metric, series: Series) -> Spec:
    """Return `metric` by threshold, with each series' best point marked."""
    columns = {"x": "threshold", "y": metric.name, "threshold": "threshold"}
    points = series.build_points(rows, **columns)
    best_rows = (
        find_best_threshold(Series(series.keys, [name]).filter_rows(rows), metric)
        for name in series.names
    )
    best = series.build_points(
        list(filter(None, best_rows)), **columns, baseline=f"baseline_{metric.name}"
    )
    x, y = encode_quantitative("x", "threshold"), encode_quantitative("y", metric.name, padding=22)
    marker_encoding = {"x": x, "y": y, "color": series.encode_color()}
    extra_layers = [
        build_layer("rule", {"y": y | {"field": "baseline"}}, best, color=GRAY, **DASHED),
        build_layer(
            "point", marker_encoding, best, size=110, strokeWidth=2, opacity=1, fill="white"
        ),
    ]
    # The labels of several series would overlap.
    if len(best) == 1:
        text = {"text": {"field": "x", "format": ",.3~r"}}
        offset = 14 if metric.direction is Direction.LOWER else -14
        extra_layers.append(
            build_layer("text", marker_encoding | text, best, dy=offset, fontWeight="bold")
        )
    return _build_curve_chart(points, series, x, y, *extra_layers)


def plot_calibration(rows: Sequence[Record], series: Series) -> Spec:
    points = series.build_points(
        [row for row in rows if row["n"]], x="mean_score", y="observed_rate", n="n"
    )
    # With rare positives, every point would be in one corner of the unit square.
    highest = max((point[axis] or 0 for point in points for axis in "xy"), default=0)
    limit = min(1.1 * highest, 1) or 1
    encoding = {
        "x": encode_quantitative("x", "mean score", domain=[0, limit], nice=False),
        "y": encode_quantitative("y", "observed rate", domain=[0, limit], nice=False),
        "color": series.encode_color(),
    }
    size = {"field": "n", "type": "quantitative", "legend": None, "scale": {"range": [15, 220]}}
    tooltip = encode_tooltip("series", x="mean score", y="observed rate", n="rows")
    return build_chart(
        points,
        [
            build_layer("line", encoding, strokeWidth=1.5),
            build_layer("circle", encoding | {"size": size, "tooltip": tooltip}, opacity=1),
            build_diagonal(0, limit),
        ],
    )
