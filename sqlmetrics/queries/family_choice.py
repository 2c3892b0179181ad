"""For a query that accepts the metrics of any one family."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import MetricFamily, MetricRequest, Validation
from sqlmetrics.metrics.catalog import list_families
from sqlmetrics.options.base import Constraint
from sqlmetrics.templating import Condition, OptionExpression, SqlNode, When, any_of
from sqlmetrics.templating import operators as op

PREDICTION_OPTIONS = tuple(
    option for family in list_families() for option in family.prediction_options
)
METRIC_OPTIONS = tuple(option for family in list_families() for option in family.metric_options)
ANY_BASELINE = opt.declare_baseline(
    *(strategy for family in list_families() for strategy in family.baseline_strategies),
    default=" or ".join(family.baseline_strategies[0] for family in list_families()),
)


class FamilyChoice:
    """The requested metrics select the family."""

    def __init__(self, request: MetricRequest) -> None:
        self.request = request
        self.families = {
            family(request): op.contains_any(request.metrics, family.available_metrics)
            for family in list_families()
        }

    def select_node(self, build_node: Callable[[MetricFamily], SqlNode]) -> SqlNode:
        first, *others = self.families
        node = build_node(first)
        for family in others:
            node = When(self.families[family], build_node(family), node)
        return node

    @property
    def predicts_labels(self) -> Condition:
        return any_of(
            is_selected for family, is_selected in self.families.items() if family.predicts_labels
        )

    @property
    def default_baseline(self) -> OptionExpression[str | None]:
        defaults = (
            (is_selected, f.baseline_strategies[0]) for f, is_selected in self.families.items()
        )
        return op.get_item(op.select_names(defaults), 1)

    @property
    def validation(self) -> Validation:
        return Validation(
            self.select_node(lambda family: family.validation.statistics),
            lambda statistics: self.select_node(
                lambda family: family.validation.build_error_query(statistics)
            ),
        )

    @property
    def constraints(self) -> list[Constraint]:
        strategy, pairs = (
            self.request.dataset.reference.strategy,
            list(permutations(self.families, 2)),
        )
        constraints = [
            Constraint(
                self.families[family] & self.families[other],
                f"The metrics are of both {family.task} and {other.task}. Request one kind at a time.",
            )
            for family, other in pairs
        ]
        for family, other in pairs:
            suffix = f"is for {other.task}, and the metric is for {family.task}."
            is_selected = self.families[family]
            constraints += [
                Constraint(is_selected & o.is_given, f"{o} {suffix}", o)
                for o in (*other.prediction_options, *other.metric_options)
                if o not in (*family.prediction_options, *family.metric_options)
            ]
            strategies = tuple(
                name for name in other.baseline_strategies if name not in family.baseline_strategies
            )
            constraints.append(
                Constraint(
                    is_selected & op.contains(strategies, strategy),
                    op.format_text(f"The {opt.BASELINE} '{{}}' {suffix}", strategy),
                )
            )
        return constraints + [
            replace(constraint, is_violated=is_selected & constraint.is_violated)
            for family, is_selected in self.families.items()
            for constraint in family.constraints
        ]
