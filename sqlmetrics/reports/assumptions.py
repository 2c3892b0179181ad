"""The sentences under a report's heading, which state what its values and verdicts depend on."""

from collections.abc import Iterator

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import Direction
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_positional
from sqlmetrics.presentation import describe_baseline
from sqlmetrics.reports import baselines
from sqlmetrics.reports.report_data import ReportData
from sqlmetrics.reports.titles import join_metric_titles, join_phrases


def describe_metric_baseline(data: ReportData, row: Record, metric: str) -> str:
    """Return a noun phrase for the baseline of `metric` in `row`."""
    options = data.request.options
    if strategy := row.get(baselines.get_strategy_key(metric)):
        return baselines.describe_strategy(strategy, options)
    if METRICS[metric].score_input:
        return baselines.describe_strategy("prior", options)
    description = describe_baseline(data.request, [metric])
    return description.replace("which flags", "flagging").replace("each group's", "the")


def _describe_baselines(data: ReportData) -> Iterator[str]:
    options, overall = data.request.options, data.views["overall"]
    if options[opt.BASELINE] == "none":
        return
    metrics_by_description: dict[str, list[str]] = {}
    unjudged = []
    for name in overall.metrics:
        rows = [row for row in overall.rows if row["n"]]
        if METRICS[name].direction is Direction.NEITHER:
            continue
        if f"baseline_{name}" not in rows[0]:
            unjudged.append(name)
            continue
        phrases = dict.fromkeys(describe_metric_baseline(data, row, name) for row in rows)
        metrics_by_description.setdefault(" or ".join(phrases), []).append(name)
    parts = [
        f"{description} for {join_metric_titles(names)}"
        for description, names in metrics_by_description.items()
    ]
    if parts and baselines.has_explicit_baseline(options):
        yield f"The baseline was chosen for this report: {'; '.join(parts)}."
    elif parts:
        yield f"The baseline is the best constant prediction for each metric: {'; '.join(parts)}."
        if names := [name for name in overall.metrics if name in baselines.APPROXIMATE_METRICS]:
            yield f"For {join_metric_titles(names)}, only the mean and the median were tried."
    if unjudged:
        yield f"There is none for {join_metric_titles(unjudged)}, where a constant is perfect."


def _describe_parameters(data: ReportData) -> Iterator[str]:
    options = data.request.options

    def format_option(option: opt.Option[float]) -> str:
        value = format_positional(options[option]).removesuffix(".0")
        return f"{value}{'' if option in options else ' (the default)'}"

    if data.threshold is not None:
        yield f"Rows are flagged at a score threshold of {format_option(opt.THRESHOLD)}."
    if "pinball" in data.shown_metrics:
        yield f"Pinball loss is at the quantile {format_option(opt.QUANTILE)}."
    if opt.BETA in options and "fbeta" in data.shown_metrics:
        yield f"F-beta has a beta of {format_positional(options[opt.BETA] or 0).removesuffix('.0')}."
    if "cost" in data.shown_metrics:
        costs = [
            f"the column {value} per false {outcome}"
            if isinstance(value := options[option], str)
            else f"{format_positional(value or 0).removesuffix('.0')} per false {outcome}"
            for option, outcome in ((opt.FP_COST, "positive"), (opt.FN_COST, "negative"))
        ]
        yield f"The cost is {join_phrases(costs)}."


def _describe_uncertainty(data: ReportData) -> str:
    if data.clustering_note is None:
        return (
            "Rows are clustered, and stored history has no sums per cluster, so there are no "
            "intervals and no verdicts."
        )
    # Any second sentence is advice for the page's author, and is among the notes.
    assumption = data.clustering_note.split(". If ")[0].removesuffix(".")
    return f"The confidence level is {data.confidence_level * 100:g}%. {assumption}."


def list_assumptions(data: ReportData) -> list[str]:
    """Return one paragraph each on the parameters, the baselines and the intervals."""
    paragraphs = (
        " ".join(_describe_parameters(data)),
        " ".join(_describe_baselines(data)),
        _describe_uncertainty(data),
    )
    return list(filter(None, paragraphs))


def list_notes(data: ReportData) -> list[str]:
    """Return the queries' notes, without those that the page states or that are about unused values."""
    stated = _describe_uncertainty(data)
    replaced = tuple(f"baseline_{name} " for name in data.replaced_baselines)
    return [
        note.replace("`", "")
        for note in data.notes
        if note not in stated and not note.startswith(replaced)
    ]
