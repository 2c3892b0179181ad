"""Selection of the chart for `Result.plot`, by the query that produced the result."""

from sqlmetrics.charts import changes, classification, metric_values
from sqlmetrics.charts.base import COLORS, Series, Spec
from sqlmetrics.errors import Error, suggest_metric
from sqlmetrics.output.result_view import ResultView
from sqlmetrics.output.text import format_label

_MAX_MATRICES = 12


def _resolve_metric(view: ResultView, metric: str | None, *defaults: str) -> str:
    """Return `metric`, or else the first of `defaults` in the result, or else its first metric."""
    if metric is not None and metric not in view.metrics:
        raise Error(f"This result has no metric '{metric}'. {suggest_metric(metric, view.metrics)}")
    return metric or next(name for name in (*defaults, *view.metrics) if name in view.metrics)


def _with_fixed_width(spec: Spec, title: str | None) -> Spec:
    spec = {key: value for key, value in spec.items() if key != "autosize"}
    return spec | {"width": 440} | ({"title": title} if title else {})


def _concatenate_charts(charts: list[Spec]) -> Spec:
    # Vega-Lite accepts these properties only at the top level.
    top_level = {key: chart.pop(key) for chart in charts for key in ("config", "background")}
    return {"concat": charts, "columns": 2, **top_level}


def _plot_confusion_matrices(view: ResultView) -> Spec:
    keys = view.group_columns
    names = list(dict.fromkeys(map(Series(keys, ()).format_name, view.rows)))
    if len(names) > _MAX_MATRICES:
        raise Error(
            f"A chart shows at most {_MAX_MATRICES} confusion matrices, got {len(names):,}. "
            "Request fewer groups."
        )
    charts = []
    for name in names:
        rows = Series(keys, [name]).filter_rows(view.rows)
        spec = classification.plot_confusion_matrix(rows, COLORS[0])
        charts.append(_with_fixed_width(spec, name if keys else None))
    return _concatenate_charts(charts)


def _plot_waterfalls(view: ResultView) -> Spec:
    keys, (metric,) = view.group_columns, view.metrics
    names = list(dict.fromkeys(map(Series(keys, ()).format_name, view.rows)))
    if len(names) > _MAX_MATRICES:
        raise Error(
            f"A chart shows at most {_MAX_MATRICES} waterfalls, got {len(names):,}. Request fewer groups."
        )
    specs = {
        n: changes.plot_waterfall(Series(keys, [n]).filter_rows(view.rows), metric) for n in names
    }
    charts = [
        _with_fixed_width(s, name if keys else None) for name, s in specs.items() if s["layer"]
    ]
    if not charts:
        raise Error(
            f"{metric} is undefined before or after the split, so there is no change to plot."
        )
    return _concatenate_charts(charts) if keys else charts[0]


def select_chart(view: ResultView, metric: str | None) -> Spec:
    rows, groups = view.rows, view.group_columns
    if not rows:
        raise Error("The result has no rows to plot.")
    models = Series.from_rows(rows, ["model"] if "model" in view.columns else [])
    # `lines` is set for a chart with a line per group. The others have a mark per row.
    title, lines = None, None
    match view.query_name:
        case "confusion":
            return _plot_confusion_matrices(view)
        case "explain_change":
            _resolve_metric(view, metric)
            return _plot_waterfalls(view)
        case "calibration":
            lines = Series.from_rows(rows, groups)
            spec = classification.plot_calibration(rows, lines)
        case "thresholds":
            lines = Series.from_rows(rows, groups)
            objective = view.metrics[_resolve_metric(view, metric, "cost", "f1")]
            spec = classification.plot_by_threshold(rows, objective, lines)
        case "segments":
            spec = metric_values.plot_segments(rows)
        case "compare":
            name = _resolve_metric(view, metric)
            title = f"{name}, difference from the champion"
            rows = [row for row in rows if row["metric"] == name]
            spec = metric_values.plot_differences(rows, models, ["model", *groups])
        case "compare_groups":
            name = _resolve_metric(view, metric)
            title = f"{name}, difference from {format_label(rows[0]['reference'])}"
            rows = [row for row in rows if row["metric"] == name]
            spec = metric_values.plot_group_differences(rows, groups)
        case "classification" | "regression" if "period" in groups:
            title = _resolve_metric(view, metric, "f1")
            lines = Series.from_rows(rows, [name for name in groups if name != "period"])
            spec = metric_values.plot_over_time(rows, title, lines)
        case _:
            title = _resolve_metric(view, metric, "f1")
            spec = metric_values.plot_by_group(rows, title, models, [*view.row_keys, *groups])
    if not spec["layer"]:
        raise Error("Every value to plot is NULL. Choose another metric.")
    group_count = len(set(map(lines.format_name, rows))) if lines else len(rows)
    plotted_count = len({point.get("name") or point["series"] for point in spec["data"]["values"]})
    if plotted_count < group_count:
        title = f"{title or view.query_name} ({plotted_count:,} of {group_count:,} groups)"
    return _with_fixed_width(spec, title)
