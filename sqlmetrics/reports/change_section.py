"""The section "What changed": the metrics before and after the split, and the segments behind that."""

from collections.abc import Iterator, Sequence

from sqlmetrics.charts.changes import plot_waterfall
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.output.changes import count_decimals, describe_change, format_value, split_columns
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_label, format_rounded
from sqlmetrics.reports.components import Chart, Section, Table
from sqlmetrics.reports.report_data import ReportData
from sqlmetrics.reports.titles import format_metric_title, format_segment

_MAX_SEGMENTS = 8
# A mix effect has no test, so it is mentioned only above this share of the earlier value.
_MIN_MIX_EFFECT = 0.05


def _build_period_table(data: ReportData) -> Table:
    rows = [
        {**row, "period": period}
        for model in data.series.names
        for period in ("before", "after")
        for row in data.get_model_rows(period, model)
    ]
    metrics = list(dict.fromkeys([data.primary_metric, *data.headline_metrics]))
    return Table("change", rows, [*data.series.keys, "period"], metrics, ["n"])


def _describe_primary_change(data: ReportData, model: str) -> str:
    metric = data.primary_metric
    title = format_metric_title(metric)
    rows = [row for period in ("before", "after") for row in data.get_model_rows(period, model)]
    if len(rows) < 2 or any(row[metric] is None for row in rows):
        return f"There is no {title} for one of the two periods."
    before, after = (format_rounded(row[metric]) for row in rows)
    sentence = f"{title[0].upper()}{title[1:]} went from {before} to {after}"
    lows, highs = ([row.get(f"{metric}_{bound}") for row in rows] for bound in ("low", "high"))
    if None in (*lows, *highs):
        return f"{sentence}."
    is_clear = max(low or 0 for low in lows) > min(high or 0 for high in highs)
    return f"{sentence}, {'which is more than noise' if is_clear else 'and the two intervals overlap'}."


def _is_range(row: Record) -> bool:
    column = quote_identifier(row["column_name"])
    return bool(row["condition"].startswith((f"{column} > ", f"{column} <= ")))


def _name_segment(row: Record) -> str:
    """Return a description in the form that `segments` uses."""
    name, label = row["column_name"], format_label(row["segment"])
    if not _is_range(row):
        return f"{name} = {label}"
    low, _, high = label[1:-1].partition(", ")
    return format_segment(f"{low} < {name} <= {high}" if label[0] == "(" else f"{name} {label}")


def _list_clear_changes(rows: Sequence[Record]) -> list[Record]:
    return [row for row in rows if row["verdict"] not in (None, "unclear")]


def _describe_causes(data: ReportData, rows: Sequence[Record], metric: str) -> Iterator[str]:
    title, decimals = format_metric_title(metric), count_decimals(rows)
    if metric != data.primary_metric:
        yield f"{describe_change(title[0].upper() + title[1:], rows[0], decimals)}."
    if clear_rows := _list_clear_changes(rows):
        row = clear_rows[0]
        before, after = (format_value(row[f"value_{p}"], decimals) for p in ("before", "after"))
        yield f"The largest clear change is in {_name_segment(row)}, where {title} went from {before} to {after}."
    elif any(row["p_value"] is not None for row in rows):
        yield "No segment's own change is more than noise."
    segments = split_columns(rows)[0]
    mix, rate = (sum(row[f"{name}_effect"] or 0 for row in segments) for name in ("mix", "rate"))
    if abs(mix) > max(abs(rate), _MIN_MIX_EFFECT * abs(rows[0]["overall_before"])):
        yield (
            f"A shift in the mix of {segments[0]['column_name']} accounts for "
            f"{format_value(mix, decimals, is_signed=True)}."
        )


def _build_segment_table(
    data: ReportData, rows_by_model: dict[str, list[Record]], title: str
) -> Table:
    """Each model has the segments of one column, since the other columns repeat the same change."""
    before, after, keys = f"{title} before", f"{title} after", data.series.keys
    rows = [
        {
            **row,
            "segment": _name_segment(row),
            before: row["value_before"],
            after: row["value_after"],
        }
        for model_rows in rows_by_model.values()
        for segments in split_columns(_list_clear_changes(model_rows))[:1]
        for row in segments[:_MAX_SEGMENTS]
    ]
    columns = ["verdict", before, after, "rate_effect", "mix_effect", "p_value"]
    return Table("changed segments", rows, [*keys, "segment"], (), columns)


def build_change_section(data: ReportData) -> Section:
    series, tables, charts = data.series, [_build_period_table(data)], []
    sentences = {model: [_describe_primary_change(data, model)] for model in series.names}
    moment = str(data.split).removesuffix(" 00:00:00")
    description = f"The rows before {moment}, against those from then on."
    if data.get_rows("explain_change"):
        (metric,) = data.views["explain_change"].metrics
        title = format_metric_title(metric)
        rows_by_model = {
            model: rows
            for model in series.names
            if (rows := data.get_model_rows("explain_change", model))
            and None not in (rows[0]["overall_before"], rows[0]["overall_after"])
        }
        for model, rows in rows_by_model.items():
            sentences[model] += _describe_causes(data, rows, metric)
            labelled = [{**r, "segment": _name_segment(r)} if _is_range(r) else r for r in rows]
            charts.append(
                Chart(
                    model if series.keys else title,
                    plot_waterfall(labelled, title),
                    has_legend=True,
                )
            )
        if (table := _build_segment_table(data, rows_by_model, title)).rows:
            tables.append(table)
        if metric != data.primary_metric:
            description += (
                f" {format_metric_title(data.primary_metric)} cannot be split among segments, so the "
                f"breakdown is of {title}, where {METRICS[metric].direction.value} is better."
            )
        description += " A rate effect is a change within a segment, and a mix effect one in its share of the rows."
    findings = [
        f"{model}: " * bool(series.keys) + " ".join(parts) for model, parts in sentences.items()
    ]
    return Section("What changed", description, charts, tables, findings=findings)
