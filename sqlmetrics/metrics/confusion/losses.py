"""A label metric as a loss per row: an error among the rows in its denominator, or a cost."""

from collections.abc import Callable, Sequence

from sqlmetrics import options as opt
from sqlmetrics.inference.intervals import WilsonInterval
from sqlmetrics.metrics.base import Metric, Role
from sqlmetrics.metrics.confusion.cost_variance import COST
from sqlmetrics.metrics.confusion.counts import ConfusionCounts
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES, is_outcome
from sqlmetrics.templating import (
    Condition,
    Conjunction,
    Granularity,
    SqlNode,
    When,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

ERRORS = ("fp", "fn")


def count_outcomes(
    metric: Metric, has_outcome: Callable[[str], SqlNode], included: Sequence[str]
) -> SqlNode:
    """Return 1 for a row in a proportion's denominator that has an included outcome, or else 0."""
    assert isinstance(metric.interval, WilsonInterval) and metric.interval.denominator
    indicators: dict[str, SqlNode] = dict.fromkeys(OUTCOMES, "0") | {
        name: t"CAST({has_outcome(name)} AS DOUBLE)" for name in included
    }
    return substitute_terms(metric.interval.denominator, indicators)


def _select_loss(metric: Metric, role: Role) -> SqlNode:
    loss: SqlNode
    denominator: SqlNode
    if metric.name == COST:
        fp_cost, fn_cost = (
            When(op.is_text(cost), cost.name, cost.parameter) for cost in (opt.FP_COST, opt.FN_COST)
        )
        loss = t"""CAST(CASE WHEN {is_outcome("fp", role)} THEN {fp_cost}
            WHEN {is_outcome("fn", role)} THEN {fn_cost} ELSE 0 END AS DOUBLE)"""
        denominator = "1"
    else:
        loss, denominator = (
            count_outcomes(metric, lambda name: is_outcome(name, role), included)
            for included in (ERRORS, tuple(OUTCOMES))
        )
    return [t"{loss} AS {role}row_loss", t"{denominator} AS {role}row_denominator"]


def select_label_losses(
    confusion: ConfusionCounts,
    is_binary: Condition,
    metric: Metric,
    roles: Sequence[Role],
    columns: SqlNode,
) -> SqlNode:
    """Return the query for `MetricFamily.select_row_losses`."""
    dataset = confusion.dataset
    actual, predicted, reference = confusion.labels
    # A prediction that comes from a score is already a boolean.
    labels = {
        Role.MODEL: (predicted, ~dataset.predicts_from_score),
        Role.REFERENCE: (reference, dataset.reference.has_labels),
    }
    # With several classes, a correct row counts as a tp, and any other as a fn.
    flags = [t"{When(is_binary, actual.is_positive, 'TRUE')} AS is_positive"]
    for role in roles:
        label, is_label = labels[role]
        is_flagged = When(is_binary, label.is_positive, t"{label.normalized} = {actual.normalized}")
        flags.append(t"{When(is_label, is_flagged, label.column)} AS {role}flagged")
    rows = confusion.training.baseline.add_predictions(confusion.scan.rows, Granularity.ROWS)
    is_valid = Conjunction([confusion.scan.is_valid, confusion.has_all_labels])
    return t"""SELECT {columns}, {[_select_loss(metric, role) for role in roles]}
        FROM (SELECT *, {flags} FROM {rows} WHERE {is_valid})"""
