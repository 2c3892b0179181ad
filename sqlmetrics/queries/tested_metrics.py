"""The options and constraints of a query that has one row and one test per requested metric."""

from collections.abc import Collection
from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.inference.distributions import DEFAULT_CONFIDENCE_LEVEL
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.options.base import Constraint
from sqlmetrics.queries.family_choice import FamilyChoice
from sqlmetrics.queries.layout import reject_unknown_metrics
from sqlmetrics.templating import ForEach, StringLiteral
from sqlmetrics.templating import operators as op

TEST_LEVEL = replace(
    opt.CI, help="Confidence level of the bounds and verdicts.", default=DEFAULT_CONFIDENCE_LEVEL
)
TESTED_METRICS = replace(
    opt.METRICS, help="Metrics to compare by, such as f1 or mae.", is_required=True
)
METRIC_ORDER = (
    t"LIST_POSITION([{ForEach(opt.METRICS, lambda name, _: StringLiteral(name))}], metric)"
)


def list_test_constraints(
    choice: FamilyChoice, testable: Collection[str], test_name: str
) -> list[Constraint]:
    return [
        reject_unknown_metrics(list(METRICS)),
        Constraint(
            op.contains_any(opt.METRICS, (name for name in METRICS if name not in testable)),
            f"One of the {opt.METRICS} has no {test_name}. Choose from: {', '.join(testable)}.",
        ),
        Constraint(
            op.is_not_null(op.find_duplicate(opt.METRICS)), f"Name each of the {opt.METRICS} once."
        ),
        *choice.constraints,
        *(
            Constraint(
                op.contains_any(opt.METRICS, [name]) & ~family.has_interval(metric),
                f"With {opt.AVERAGE}, the metric {name} has no {test_name}.",
            )
            for family in choice.families
            for name, metric in family.available_metrics.items()
            if name in testable and metric.is_multiclass
        ),
        Constraint(
            ~op.equals(opt.AVERAGE, "binary") & opt.SCORE.is_given,
            f"{opt.SCORE} is for a binary comparison. Omit it or {opt.AVERAGE}.",
        ),
    ]
