"""Conversion of a `QueryResult` to the view and descriptions that tables, charts and reports use."""

from collections.abc import Collection

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import to_records
from sqlmetrics.execution import QueryRequest, QueryResult
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.metrics.residuals.quantile_baseline import PINBALL, has_quantile_baseline
from sqlmetrics.output.result_view import ResultView
from sqlmetrics.output.text import format_positional
from sqlmetrics.preprocessing.dataset import Dataset, Reference
from sqlmetrics.queries.layout import FOOTER_COLUMN


def get_baseline_strategy(request: QueryRequest) -> str | None:
    """Return None if the baseline is a column, or if the query has no baseline."""
    definition, options = request.definition, request.options
    option = definition.find_option(opt.BASELINE)
    if opt.BASELINE_COLUMN in options or option is None:
        return None
    return options[opt.BASELINE] or options[definition.default_baseline] or option.choices[0]


def _describe_scope(request: QueryRequest) -> str:
    return "the training rows'" if opt.BASELINE_FROM in request.options else "each group's"


def _describe_strategy(request: QueryRequest) -> str:
    options, strategy = request.options, get_baseline_strategy(request)
    if strategy is None:
        return (
            f"the column {options[opt.BASELINE_COLUMN]}"
            if opt.BASELINE_COLUMN in options
            else "none"
        )
    if strategy == "positive":
        return "which flags everyone"
    return f"{_describe_scope(request)} {'majority class' if strategy == 'majority' else strategy}"


def describe_baseline(request: QueryRequest, metrics: Collection[str]) -> str:
    """Return a phrase that follows "the baseline, " in a legend. It states the quantile of pinball."""
    description = _describe_strategy(request)
    if PINBALL not in metrics:
        return description
    quantile = format_positional(request.options[opt.QUANTILE])
    if not request.options[has_quantile_baseline(Reference())]:
        return f"{description} (pinball is at the quantile {quantile})"
    constant = f"{_describe_scope(request)} {quantile} quantile"
    return constant if len(metrics) == 1 else f"{description}, or for pinball {constant}"


def describe_skipped_rows(result: QueryResult) -> str | None:
    """Return a sentence with the number of skipped rows, or None if there are none."""
    table, options, groups = result.table, result.request.options, result.request.group_columns
    if "group_value" in result.request.definition.layout.row_keys:
        groups = (*groups, "group_value")
    if "n_skipped" not in table.column_names or not any(table.column("n_skipped").to_pylist()):
        return None
    # A group's rows repeat its count, and total rows would count it again.
    skipped_by_group: dict[str, int] = {}
    for row in to_records(table.select([*groups, "n_skipped"])):
        if not (opt.TOTALS in options and row["rollup_level"]):
            group = repr([row[name] for name in groups])
            skipped_by_group[group] = max(skipped_by_group.get(group, 0), row["n_skipped"])
    count = sum(skipped_by_group.values())
    unit = "prediction" if options[Dataset().has_several_models] else "row"
    cause = "a missing value" + " or no label yet" * (opt.LABELS in options)
    return f"Skipped {count:,} {unit}{'' if count == 1 else 's'} with {cause}: see n_skipped."


def build_result_view(result: QueryResult, max_rows: int) -> ResultView:
    request, row_count = result.request, min(max_rows, result.table.num_rows)
    definition, options = request.definition, request.options
    declared_names = options[definition.metric_names]
    metric_names = request.metrics or declared_names or ()
    return ResultView(
        definition.name,
        result.table.column_names,
        to_records(result.table.slice(0, row_count)),
        request.group_columns,
        definition.layout.row_keys,
        {name: METRICS[name] for name in metric_names},
        describe_baseline(request, metric_names),
        []
        if result.footer is None
        else [{**row, "class": row[FOOTER_COLUMN]} for row in to_records(result.footer)],
        omitted_row_count=result.table.num_rows - row_count,
        confidence_level=options[opt.CI],
        legend=options[definition.legend],
        has_constant_baseline=opt.BASELINE_COLUMN not in options,
    )
