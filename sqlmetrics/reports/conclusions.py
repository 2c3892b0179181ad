"""The conclusions that open a report: each model's difference from its baseline, and its significance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sqlmetrics.charts.classification import find_best_threshold
from sqlmetrics.metrics.base import ERROR_SUFFIX, Role
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.output.ranking import is_ranked_by_ratio
from sqlmetrics.output.result_view import Record
from sqlmetrics.output.text import format_positional, format_rounded
from sqlmetrics.preprocessing.dataset import Reference
from sqlmetrics.presentation import get_baseline_strategy
from sqlmetrics.reports.assumptions import describe_metric_baseline
from sqlmetrics.reports.baselines import get_strategy_key
from sqlmetrics.reports.report_data import ReportData
from sqlmetrics.reports.titles import format_metric_title, format_segment, join_metric_titles

# A high accuracy gets a warning unless the model avoids this share of the majority class's errors.
_MIN_ERROR_REDUCTION = 0.2
_HIGH_ACCURACY = 0.75
# A higher RMSE / MAE gets a warning. It is 1.25 for normal errors and 1.41 for exponential ones.
_MAX_RMSE_TO_MAE_RATIO = 1.6
# Fewer flagged rows per positive row get a warning.
_MIN_FLAGGED_TO_POSITIVE_RATIO = 0.5


@dataclass(frozen=True)
class BaselineComparison:
    metric: str
    value: float | None
    baseline: float | None
    baseline_description: str
    # The error bounds of values that are merged from sketches.
    value_error: float
    baseline_error: float
    # None if there is no order, and then there is no verdict either.
    has_gain: bool | None
    verdict: str | None = None
    # The confidence interval of `value - baseline`.
    low: float | None = None
    high: float | None = None

    def describe_difference(self) -> str:
        """Return the difference and its interval, with the same number of decimals."""
        assert self.value is not None and self.baseline is not None
        numbers = [n for n in (self.value - self.baseline, self.low, self.high) if n is not None]
        decimals = len(format_rounded(max(map(abs, numbers))).partition(".")[2])
        difference, *bounds = (f"{number:+z,.{decimals}f}" for number in numbers)
        return f"{difference}, likely {' to '.join(bounds)}" if bounds else difference


@dataclass(frozen=True)
class ModelConclusion:
    model: str
    css_class: str
    headline: str
    row_count: int
    skipped_count: int
    comparisons: list[BaselineComparison]
    warnings: list[str]
    # The model's rows in the `compare` result against the champion.
    champion_tests: list[Record]
    weakest_segment: str | None


def _find_paired_test(data: ReportData, row: Record, metric: str) -> Record | None:
    """Return the `compare` row that tests the value and the baseline in `row`."""
    name, is_only_model = data.series.format_name(row), not data.views["overall"].group_columns
    compare_name = data.map_compare_names()[name]

    def is_match(test: Record) -> bool:
        pairs = ((test["value"], row[metric]), (test["champion_value"], row[f"baseline_{metric}"]))
        return all(a is not None and math.isclose(a, b, abs_tol=1e-12) for a, b in pairs)

    tests = (
        test
        for result_name in data.views
        if result_name.startswith("against baseline")
        for test in data.get_rows(result_name)
        if test["metric"] == metric and (is_only_model or test["model"] == compare_name)
    )
    return next(filter(is_match, tests), None)


def _compare_with_baseline(data: ReportData, row: Record, metric: str) -> BaselineComparison:
    baseline = row.get(f"baseline_{metric}")
    value_error, baseline_error = (row.get(role + metric + ERROR_SUFFIX) or 0 for role in Role)
    has_gain = data.is_better_than_baseline(row, metric)
    description = describe_metric_baseline(data, row, metric)
    comparison = BaselineComparison(
        metric, row[metric], baseline, description, value_error, baseline_error, has_gain
    )
    if has_gain is None or baseline is None:
        return comparison
    if math.isclose(row[metric], baseline) and not data.lacks_clustered_intervals:
        return replace(comparison, verdict="equal")
    if test := _find_paired_test(data, row, metric):
        low, high = test["difference_low"], test["difference_high"]
        return replace(comparison, verdict=test["verdict"], low=low, high=high)
    low, high = row.get(f"{metric}_low"), row.get(f"{metric}_high")
    if low is None or high is None:
        return replace(comparison, verdict="untested")
    # Without a paired test, treat the baseline's value as a constant, up to its error bound.
    error = value_error + baseline_error
    low, high = low - error - baseline, high + error - baseline
    verdict = "unclear" if low <= 0 <= high else "better" if has_gain else "worse"
    return replace(comparison, verdict=verdict, low=low, high=high)


def _write_headline(data: ReportData, comparisons: Sequence[BaselineComparison]) -> tuple[str, str]:
    """Return the CSS class and the headline."""
    judged = [c for c in comparisons if c.verdict]
    if not judged:
        is_undefined = all(c.value is None for c in comparisons)
        return (
            "unclear",
            "has no defined value to judge"
            if is_undefined
            else "has no baseline to be judged against",
        )
    # That no value is better than its baseline is a fact about these rows, and needs no test.
    has_no_gain = not any(c.has_gain for c in judged) and not data.lacks_clustered_intervals
    if all(c.verdict == "untested" for c in judged) and not has_no_gain:
        return (
            "unclear",
            "cannot be tested against the baseline" + " from history" * data.reads_history,
        )
    better, worse = ([c.metric for c in judged if c.verdict == v] for v in ("better", "worse"))
    if len(better) == len(judged):
        return "good", "beats the baseline"
    if len(worse) == len(judged):
        return "bad", "is worse than the baseline"
    if not better:
        if worse or has_no_gain:
            return "bad", "does not beat the baseline"
        return "unclear", "is not clearly better than the baseline"
    others = worse or [c.metric for c in judged if c.verdict in ("unclear", "equal")]
    contrast = "worse" if worse else "not clearly" if others else "untested"
    others = others or [c.metric for c in judged if c.verdict == "untested"]
    return "mixed", (
        f"is better than the baseline on {join_metric_titles(better)}, "
        f"but {contrast} on {join_metric_titles(others)}"
    )


def _format_percentage(share: float) -> str:
    """Keep two significant digits of a small share."""
    if share >= 0.01 or not share:
        return f"{share:.1%}"
    return f"{format_positional(float(f'{share * 100:.2g}'))}%"


def _describe_underflagging(data: ReportData, row: Record) -> str | None:
    if not data.is_binary:
        return None
    flagged, positives = row["tp"] + row["fp"], row["tp"] + row["fn"]
    if flagged >= _MIN_FLAGGED_TO_POSITIVE_RATIO * positives:
        return None
    total = positives + row["fp"] + row["tn"]
    subject = "The model"
    if data.threshold is not None:
        subject = f"The threshold {format_positional(data.threshold)}"
    amount = f"only {_format_percentage(flagged / total)} of rows" if flagged else "no rows"
    warning = (
        f"{subject} flags {amount}, although {_format_percentage(positives / total)} are positive."
    )
    curve = data.get_model_rows("thresholds", data.series.format_name(row))
    objective = METRICS[data.threshold_objective]
    if best := find_best_threshold(curve, objective):
        warning += (
            f" A threshold of {format_rounded(best['threshold'])} would give "
            f"{format_metric_title(objective.name)} {format_rounded(best[objective.name])}."
        )
    return warning


def _list_warnings(data: ReportData, row: Record) -> Iterator[str]:
    if warning := _describe_underflagging(data, row):
        yield warning
    accuracy, baseline_accuracy = row.get("accuracy") or 0, row.get("baseline_accuracy")
    is_majority = get_baseline_strategy(data.request) == "majority"
    if (
        is_majority
        and baseline_accuracy is not None
        and min(accuracy, baseline_accuracy) >= _HIGH_ACCURACY
        and accuracy - baseline_accuracy < _MIN_ERROR_REDUCTION * (1 - baseline_accuracy)
    ):
        yield (
            f"An accuracy of {accuracy:.1%} looks high, but always predicting the most common class "
            f"gets {baseline_accuracy:.1%}."
        )
    mae, rmse = row.get("mae"), row.get("rmse")
    if (
        mae
        and rmse
        and row.get(get_strategy_key("mae")) == "median"
        and data.is_better_than_baseline(row, "rmse")
        and data.is_better_than_baseline(row, "mae") is False
    ):
        yield (
            "MAE favors a forecast of the median, which is 0 for sparse demand, so a good forecast "
            "of the mean can lose on it. If totals matter, judge by RMSE."
        )
    elif mae and rmse and rmse > _MAX_RMSE_TO_MAE_RATIO * mae:
        yield (
            f"The RMSE of {format_rounded(rmse)} is {rmse / mae:.1f} times the MAE, so a few large errors "
            "outweigh the typical one."
        )


def _describe_weakest_segment(data: ReportData, model: str) -> str | None:
    if not (rows := data.get_rows(name := f"segments of {model}")):
        return None
    row, (metric,) = rows[0], data.views[name].metrics
    if row[metric] is None or row[f"rest_{metric}"] is None:
        return None
    values = (
        f"{format_rounded(row[metric])} against {format_rounded(row[f'rest_{metric}'])} elsewhere"
    )
    # Such a segment is weak relative to its baseline, and its errors may be smaller than the rest's.
    is_relative = (
        is_ranked_by_ratio(METRICS[metric]) or data.request.options[Reference().has_labels]
    )
    baseline = row.get(f"baseline_{metric}")
    if is_relative and baseline is not None and not METRICS[metric].score_input:
        values = f"{format_rounded(row[metric])} where the baseline has {format_rounded(baseline)}"
    return f"{format_segment(row['segment'])}, with {format_metric_title(metric)} {values}."


def build_conclusions(data: ReportData) -> list[ModelConclusion]:
    conclusions, compare_names = [], data.map_compare_names()
    for row in data.series.filter_rows(data.get_rows("overall")):
        name = data.series.format_name(row)
        comparisons = [_compare_with_baseline(data, row, m) for m in data.headline_metrics]
        tests = [t for t in data.get_rows("against champion") if t["model"] == compare_names[name]]
        conclusions.append(
            ModelConclusion(
                name,
                *_write_headline(data, comparisons),
                row["n"],
                row["n_skipped"],
                comparisons,
                list(_list_warnings(data, row)),
                tests,
                _describe_weakest_segment(data, name),
            )
        )
    return conclusions
