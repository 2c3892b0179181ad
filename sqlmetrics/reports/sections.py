"""The sections of charts and tables that follow a report's conclusions."""

from collections.abc import Iterator

from sqlmetrics.charts import classification, metric_values, regression
from sqlmetrics.metrics.base import Direction, Role
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.output.ranking import (
    is_ranked_by_ratio,
    sort_differences_worst_first,
    sort_worst_first,
)
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_rounded
from sqlmetrics.reports.change_section import build_change_section
from sqlmetrics.reports.components import MAX_TABLE_ROWS, Chart, Section, Table
from sqlmetrics.reports.options import COLUMNS
from sqlmetrics.reports.report_data import ReportData
from sqlmetrics.reports.titles import format_metric_title, format_segment, join_phrases

# The limit for one time series chart, over all of its models.
_MAX_CHART_POINTS = 4_000
_MAX_PLOTTED_GROUPS = 10
_DOT_PLOT_LEGEND = "A dot is the value, its line the interval, and the grey tick its baseline."


def _iter_model_rows(data: ReportData, result_name: str) -> Iterator[tuple[str, list[Record], str]]:
    """Yield the name, rows and color of each model that has rows in the result."""
    series = data.series
    for name in series.names:
        if rows := data.get_model_rows(result_name, name):
            yield name, rows, series.get_color(name)


def _build_overall_section(data: ReportData) -> Section:
    overall, series = data.views["overall"], data.series
    has_several_models = len(series.names) > 1
    charts = [
        Chart(
            format_metric_title(name),
            metric_values.plot_by_group(overall.rows, name, series, overall.group_columns),
        )
        for name in overall.metrics
        if has_several_models and any(row[name] is not None for row in overall.rows)
    ]
    largest = sorted(overall.rows, key=lambda row: -row["n"])[:MAX_TABLE_ROWS]
    omitted_count = len(overall.rows) + overall.omitted_row_count - len(largest)
    table = Table.from_view(
        "overall",
        overall,
        largest if omitted_count else overall.rows,
        footnote=f"The {omitted_count:,} models with the fewest rows are left out."
        * bool(omitted_count),
    )
    if has_several_models:
        return Section("Models side by side", _DOT_PLOT_LEGEND, charts, [table])
    return Section("Overall metrics", "", tables=[table])


def _build_champion_section(data: ReportData) -> Section:
    def build_table(name: str) -> Table:
        rows, groups = data.get_rows(name), data.views[name].group_columns
        if groups:
            rows = sort_differences_worst_first(rows, *data.views[name].metrics.values())
        columns = ["verdict", "difference", "value", "champion_value", "p_value", "n"]
        keys = ["model", *groups, "metric"]
        display_rows = [
            {**row, "metric": format_metric_title(row["metric"])} for row in rows[:MAX_TABLE_ROWS]
        ]
        return Table(name, display_rows, keys, (), columns)

    description = (
        "On the rows that both scored. Verdicts are adjusted for the number of comparisons."
    )
    tables = [build_table("against champion")]
    if "against champion, by group" in data.views:
        tables.append(build_table("against champion, by group"))
        description += f" The second table has up to {MAX_TABLE_ROWS} groups, worst first."
    return Section(
        f"Against {data.get_rows('against champion')[0]['champion']}", description, tables=tables
    )


def _build_period_section(data: ReportData) -> Section:
    rows = data.series.filter_rows(data.get_rows("periods"))
    periods = sorted({row["period"] for row in rows} - {None})
    recent_periods = set(periods[-_MAX_CHART_POINTS // len(data.series.names) :])
    recent_rows = [row for row in rows if row["period"] in recent_periods]
    undated_count = sum(row["n"] for row in rows if row["period"] is None)
    description = f"By {data.grain}. Bands are the intervals, and dashed lines the baselines."
    if len(recent_rows) < sum(row["period"] is not None for row in rows):
        description += f" Only the last {len(recent_periods):,} periods are shown."
    charts = [
        Chart(
            format_metric_title(name), metric_values.plot_over_time(recent_rows, name, data.series)
        )
        for name in sorted(data.views["periods"].metrics, key=lambda m: m != data.primary_metric)
        if any(row[name] is not None for row in recent_rows)
    ]
    return Section(
        "Over time",
        description + f" {undated_count:,} rows have no date." * bool(undated_count),
        charts,
        has_legend=True,
    )


def _build_confusion_section(data: ReportData) -> Section:
    classes = data.views["classes"]
    description = "Each row is an actual class, shaded by the share of each predicted class."
    if len({row["class"] for row in classes.rows}) > classification.MAX_MATRIX_CLASSES:
        description += (
            f" The {classification.MAX_MATRIX_CLASSES} classes with the most errors are shown."
        )
    charts = [
        Chart(
            name if data.series.keys else "Confusion matrix",
            classification.plot_confusion_matrix(rows, color),
        )
        for name, rows, color in _iter_model_rows(data, "confusion")
    ]
    # These baselines are all the majority class's, which is not the best constant for a class's F1.
    rows: list[Record] = [
        {key: value for key, value in row.items() if not key.startswith(Role.REFERENCE)}
        | {key: row[key] for key in classes.group_columns}
        for row in classes.rows
    ]
    footnote = ""
    if len(rows) > MAX_TABLE_ROWS:
        footnote = f"The {len(rows) - MAX_TABLE_ROWS:,} rows with the fewest errors are left out."
        rows = sorted(rows, key=lambda row: -row["fp"] - row["fn"])[:MAX_TABLE_ROWS]
    table = Table.from_view("classes", classes, rows, count_columns=["support"], footnote=footnote)
    return Section("Confusion between classes", description, charts, [table])


def _build_score_section(data: ReportData) -> Section:
    rows, series = data.get_rows("thresholds"), data.series
    objective = METRICS[data.threshold_objective]
    # The curve's own baseline flags everyone. The page's may differ, for a cost or by choice.
    column, baseline_by_model = Role.REFERENCE + objective.name, {}
    for row in data.get_rows("overall"):
        if objective.name in row:
            baseline_by_model[series.format_name(row)] = row.get(column)
    rows = [
        {**row, column: baseline_by_model.get(series.format_name(row), row[column])} for row in rows
    ]
    best_points = [
        f"{format_rounded(best['threshold'])}{f' for {name}' * bool(series.keys)}"
        for name, model_rows, _ in _iter_model_rows(data, "thresholds")
        if (best := classification.find_best_threshold(model_rows, objective))
    ]
    charts = [
        Chart("ROC curve", classification.plot_roc(rows, series)),
        Chart("Precision and recall", classification.plot_precision_recall(rows, series)),
        Chart(
            f"{format_metric_title(objective.name)} by threshold",
            classification.plot_by_threshold(rows, objective, series),
        ),
    ]
    if "calibration" in data.views:
        spec = classification.plot_calibration(data.get_rows("calibration"), series)
        charts.append(Chart("Calibration", spec))
    description = "Dashed lines are the baselines, or perfect calibration."
    if best_points:
        description += (
            f" A ring marks the best {format_metric_title(objective.name)} of about 100 thresholds: "
            f"{join_phrases(best_points)}."
        )
    return Section("Scores and thresholds", description, charts, has_legend=True)


def _build_error_section(data: ReportData) -> Section:
    charts = [
        *(
            Chart(
                name if data.series.keys else "Predicted against actual",
                regression.plot_predicted_vs_actual(rows, color),
            )
            for name, rows, color in _iter_model_rows(data, "error_bins")
        ),
        Chart(
            "Error distribution",
            regression.plot_error_distribution(data.get_rows("error_bins"), data.series),
        ),
    ]
    description = (
        "Darker cells hold more rows, and a perfect model lies on the dashed line. The outer bins "
        "also hold all that lies beyond them."
    )
    return Section("Where the errors are", description, charts, has_legend=True)


def _build_group_section(data: ReportData) -> Section:
    view, metric = data.views["groups"], METRICS[data.primary_metric]
    title, series = format_metric_title(metric.name), data.series
    rows_by_model: dict[str, list[Record]] = {}
    for row in view.rows:
        rows_by_model.setdefault(series.format_name(row), []).append(row)
    ranked = {name: sort_worst_first(rows, metric) for name, rows in rows_by_model.items()}
    charts = [
        Chart(
            f"{title}{f', {name}' * bool(series.keys)}"
            + f": the worst {_MAX_PLOTTED_GROUPS} of {len(rows):,}"
            * (len(rows) > _MAX_PLOTTED_GROUPS),
            metric_values.plot_by_group(
                rows[:_MAX_PLOTTED_GROUPS],
                metric.name,
                series,
                [key for key in view.group_columns if key not in series.keys],
            ),
        )
        for name, rows in ranked.items()
        if name in series.names
    ]
    limit = max(MAX_TABLE_ROWS // len(ranked), 1)
    rows = [row for model_rows in ranked.values() for row in model_rows[:limit]][:MAX_TABLE_ROWS]
    omitted_count = len(view.rows) - len(rows)
    footnote = f"{omitted_count:,} groups that rank better are left out. " * bool(omitted_count)
    if view.omitted_row_count:
        footnote += f"Only the first {len(view.rows):,} groups were ranked. Use a coarser by."
    has_baseline = Role.REFERENCE + metric.name in rows[0]
    criterion = title + " relative to the baseline" * (is_ranked_by_ratio(metric) and has_baseline)
    if metric.direction is Direction.NEITHER:
        criterion = f"the size of {title}"
    description = f"Worst first, by {criterion}."
    if any(row.get(f"{metric.name}_low") is not None for row in rows):
        description += " The order uses the favorable end of each interval, so that small groups do not lead by chance."
    table = Table.from_view("groups", view, rows, metric.name, footnote=footnote)
    return Section(
        f"By {join_phrases(data.other_groups)}",
        f"{description} {_DOT_PLOT_LEGEND}",
        charts,
        [table],
    )


def _build_segment_sections(data: ReportData) -> Iterator[Section]:
    views_by_model = {
        name: data.views[key]
        for name in data.series.names
        if (key := f"segments of {name}") in data.views
    }
    if not views_by_model:
        return
    rows = [
        {"model": name, **row, "segment": format_segment(row["segment"])}
        for name, view in views_by_model.items()
        for row in view.rows
    ]
    (metric,) = next(iter(views_by_model.values())).metrics
    columns = data.results[f"segments of {next(iter(views_by_model))}"].request.options[COLUMNS]
    models_without_segments = [name for name, view in views_by_model.items() if not view.rows]
    description = (
        f"Where {format_metric_title(metric)} is clearly worse than on the model's other rows, "
        f"by {join_phrases(columns or ())}."
    )
    if (
        is_ranked_by_ratio(METRICS[metric])
        and Role.REFERENCE + metric in data.get_rows("overall")[0]
    ):
        description += (
            " It must also be worse relative to the baseline, so that scale alone does not count."
        )
    if models_without_segments:
        scope = f" for {join_phrases(models_without_segments)}" * bool(data.series.keys)
        description += f" None was found{scope}."
    keys = ["model", "segment"][len(views_by_model) == 1 :]
    table = Table("segments", rows, keys, [metric], [f"rest_{metric}", "p_value", "n"])
    yield Section("Weakest segments", description, tables=[table] if rows else [])


def build_sections(data: ReportData) -> list[Section]:
    """The sections that locate a problem come before those that describe the model."""
    leading = {
        "overall": _build_overall_section,
        "against champion": _build_champion_section,
        "groups": _build_group_section,
    }
    trailing = {
        "after": build_change_section,
        "periods": _build_period_section,
        "confusion": _build_confusion_section,
        "thresholds": _build_score_section,
        "error_bins": _build_error_section,
    }
    return [
        *(build_section(data) for name, build_section in leading.items() if data.get_rows(name)),
        *_build_segment_sections(data),
        *(build_section(data) for name, build_section in trailing.items() if data.get_rows(name)),
    ]
