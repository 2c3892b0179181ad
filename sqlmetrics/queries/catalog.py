"""The public queries by name. Each is imported on first use, so a command loads only its own."""

from importlib import import_module

from sqlmetrics.queries.definition import QueryDefinition

# Each key is a module of this package that defines QUERY.
QUERY_DESCRIPTIONS = frozendict(
    classification="Compute classification metrics, with one row per group.",
    regression="Compute regression metrics, with one row per group.",
    confusion="Compute the confusion matrix, with one row per group and pair of labels.",
    classes="Compute per-class metrics, with one row per group and class.",
    thresholds="Compute metrics at many thresholds, with one row per group and threshold.",
    calibration="Compare scores with observed rates, with one row per group and bin.",
    compare="Test models against a champion, with one row per group, model and metric.",
    compare_groups="Test groups against a reference group, with one row per value and metric.",
    segments="Find the segments that are significantly worse than the other rows, the worst first.",
    explain_change="Split a metric's change between two periods into mix and rate effects per segment.",
)


def get_query(name: str) -> QueryDefinition:
    definition: QueryDefinition = import_module(f"sqlmetrics.queries.{name}").QUERY
    return definition


def list_queries() -> list[QueryDefinition]:
    return [get_query(name) for name in QUERY_DESCRIPTIONS]
