"""The label metrics' formulas over tp, fp, fn and tn: for one class, or averaged over all."""

from collections.abc import Mapping

from sqlglot import exp

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import WilsonInterval
from sqlmetrics.metrics.base import Metric, MetricFormulas, Role
from sqlmetrics.metrics.confusion.counts import COST_OPTIONS
from sqlmetrics.metrics.confusion.definitions import LABEL_METRICS
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES
from sqlmetrics.templating import SqlNode, Terms, When, parse_sql, substitute_terms

_NEGATIVE_CLASS_TERMS = {"tp": "tn", "fp": "fn", "fn": "fp", "tn": "tp"}
_AVERAGES = {
    "macro": "AVG(CASE WHEN occurs AND tp + fp + fn + tn > 0 THEN COALESCE(ratio, undefined) END)",
    "weighted": "SUM(COALESCE(ratio, undefined) * (tp + fn)) / SUM(tp + fn)",
}


def is_ratio(metric: Metric) -> bool:
    """Return whether the metric is defined per class."""
    formula = parse_sql(metric.formula)
    return isinstance(formula, exp.Div) and not formula.find(exp.Sum)


def is_proportion(metric: Metric) -> bool:
    return isinstance(metric.interval, WilsonInterval) and metric.interval.denominator is not None


def is_share_of_all_rows(metric: Metric) -> bool:
    """Return whether the metric is a proportion that no class defines, as accuracy is."""
    return is_proportion(metric) and not is_ratio(metric)


def get_count_terms(role: Role) -> dict[str, SqlNode]:
    return {
        name: role + name for name in (*OUTCOMES, "occurs", *(cost.name for cost in COST_OPTIONS))
    }


def get_metric_terms(metric: Metric, role: Role) -> dict[str, SqlNode]:
    return metric.option_terms | get_count_terms(role)


def build_binary_formula(formula: str, terms: Terms) -> SqlNode:
    """A SUM over the classes has two addends, of which the negative class's has mirrored counts."""
    mirrored = {name: terms[_NEGATIVE_CLASS_TERMS.get(name, name)] for name in terms}
    return substitute_terms(
        formula,
        terms,
        lambda total: (
            t"{substitute_terms(total.this, terms)} + {substitute_terms(total.this, mirrored)}"
        ),
    )


def finalize_single_class(metric: Metric, role: Role) -> SqlNode:
    terms = get_metric_terms(metric, role)
    value = build_binary_formula(metric.formula, terms)
    if not is_ratio(metric):
        return value
    # A group without rows stays NULL, so that no check can pass on it.
    has_rows = substitute_terms("tp + fp + fn + tn > 0", terms)
    replaced = t"COALESCE({value}, CASE WHEN {has_rows} THEN {opt.ZERO_DIVISION.parameter} END)"
    return When(opt.ZERO_DIVISION.is_given, replaced, value)


def finalize_average(metric: Metric, role: Role, average: str) -> SqlNode:
    """Return an aggregate over one row per class."""
    terms = get_metric_terms(metric, role)
    if not is_ratio(metric):
        return substitute_terms(metric.formula, terms)
    if average == "micro":
        return substitute_terms(
            metric.formula, terms | {name: t"SUM({terms[name]})" for name in OUTCOMES}
        )
    undefined = When(opt.ZERO_DIVISION.is_given, opt.ZERO_DIVISION.parameter, "0")
    return substitute_terms(
        _AVERAGES[average],
        terms | {"ratio": substitute_terms(metric.formula, terms), "undefined": undefined},
    )


class SingleClassFormulas(MetricFormulas):
    """The label metrics over rows that each have the counts of one class."""

    available_metrics: Mapping[str, Metric] = LABEL_METRICS

    def finalize_metric(self, metric: Metric, role: Role) -> SqlNode:
        return finalize_single_class(metric, role)
