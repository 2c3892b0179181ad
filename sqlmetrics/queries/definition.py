"""The declaration of a query: its options, its constraints, its result and its SQL."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import MetricFamily, Validation
from sqlmetrics.options import types
from sqlmetrics.options.base import Constraint, Option
from sqlmetrics.preprocessing.dataset import RequiredColumns
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.templating import (
    NULL,
    TRUE,
    Condition,
    Constant,
    Context,
    Names,
    OptionExpression,
    SqlNode,
)
from sqlmetrics.templating import operators as op

_LISTED_FIRST = (opt.ACTUAL, opt.PREDICTED, opt.SCORE, opt.METRICS, opt.BY, opt.DATE, opt.GRAIN)


@dataclass(frozen=True)
class SqlQuery:
    # A relation, in which the column `n` is never NULL.
    result: SqlNode
    order: SqlNode
    validation: Validation = Validation()
    # Scalar subqueries that change if any row that was read changes.
    checksums: SqlNode = None
    # A query for further rows that only the printed table has.
    footer: SqlNode = None


def order_options(options: Sequence[Option[Any]]) -> opt.Options:
    """Put the most used options first. Of two with the same name, keep the earlier one."""
    by_name = {option.name: option for option in reversed(options)}
    return tuple(
        by_name[name]
        for name in dict.fromkeys(o.name for o in (*_LISTED_FIRST, *options))
        if name in by_name
    )


def _list_column_names(option: Option[Any]) -> OptionExpression[Names]:
    if option.type is types.NUMBER_OR_COLUMN:
        return op.select(op.is_text(option), op.to_list(option), NULL)
    return option if option.type.is_list else op.to_list(option)


def _map_column_names(*options: Option[Any]) -> dict[Option[Any], OptionExpression[Names]]:
    return {option: _list_column_names(option) for option in options}


_OTHER_RELATION_COLUMNS: dict[Option[Any], RequiredColumns] = {
    opt.BASELINE_FROM: _map_column_names(opt.ACTUAL, opt.BASELINE_BY, opt.WEIGHT, opt.COUNT),
    opt.LABELS: {
        **_map_column_names(opt.ACTUAL, opt.LABELS_KEY, opt.LABELS_LATEST, opt.LABELS_DATE),
        opt.KEY: op.select(opt.LABELS_KEY.is_given, NULL, opt.KEY),
    },
}
_JOINED_COLUMN = op.select(opt.LABELS.is_given, opt.ACTUAL, NULL)


def exclude_joined_column(
    relation: Option[Any], names: OptionExpression[Names]
) -> OptionExpression[Names]:
    """Return `names` without the column that the join to `labels` adds to the source."""
    return op.exclude_name(names, _JOINED_COLUMN) if relation is opt.SOURCE else names


@dataclass(frozen=True, eq=False)
class QueryDefinition:
    name: str
    declared_options: opt.Options
    layout: ResultLayout
    # A query without a macro may be built from the call's options and column types.
    query: SqlQuery | Callable[[Context], SqlQuery]
    macro_name: str | None = None
    # Options for the demo warehouse's table `predictions`, for help texts.
    example: Mapping[str, Any] = frozendict()
    # Checked after each option's own constraints, and before those of the dataset and the layout.
    constraints: Sequence[Constraint] = ()
    predicts_labels: Condition = TRUE
    # The metrics that the result is about, if its layout has no formulas.
    metric_names: OptionExpression[Names] = opt.METRICS
    # Where this is NULL, the default is the first choice of the query's `baseline` option.
    default_baseline: OptionExpression[str | None] = NULL
    # If so, a reader may not merge equal rows.
    needs_each_row: bool = False
    # If so, the source is a summary table instead of the user's rows.
    reads_history: bool = False
    # If so, its result depends on the clustering even without `ci`.
    has_tests: bool = False
    # From the result's rows and the names of its group columns.
    list_result_notes: Callable[[Table, Sequence[str]], Iterable[str]] = lambda *_: ()
    # A sentence that follows the printed table.
    legend: OptionExpression[str | None] = NULL
    # A query without a macro never does.
    runs_on_spark: bool = True

    @cached_property
    def options(self) -> opt.Options:
        return order_options(self.declared_options)

    def find_option(self, option: Option[Any]) -> Option[Any] | None:
        """Return this query's variant of `option`."""
        return next((declared for declared in self.options if declared.name == option.name), None)

    def has_option(self, option: Option[Any]) -> bool:
        return self.find_option(option) is not None

    @cached_property
    def all_constraints(self) -> list[Constraint]:
        """All but the options' value constraints, in the order in which they are checked."""
        presence = [rule for option in self.options for rule in option.presence_constraints]
        layout = self.layout
        return [
            *presence,
            *layout.metric_name_constraints,
            *self.constraints,
            *layout.dataset.constraints,
            *layout.constraints,
        ]

    def get_required_columns(self, relation: Option[Any]) -> RequiredColumns:
        """Return the columns that the relation in this option must have."""
        return _OTHER_RELATION_COLUMNS.get(relation) or self._source_columns

    @cached_property
    def _source_columns(self) -> RequiredColumns:
        if self.reads_history:
            return {}
        derived = self.layout.dataset.required_columns
        excluded = {option.name for option in (*derived, opt.LABELS_LATEST, opt.LABELS_DATE)}
        return {
            **{
                o: _list_column_names(o)
                for o in self.options
                if o.column_role and o.name not in excluded
            },
            **derived,
        }


def define_task_query(
    family: MetricFamily, macro_name: str, example: Mapping[str, Any]
) -> QueryDefinition:
    """Return the query for a family's metrics, with one row per group."""
    layout = ResultLayout(
        family.dataset, family.leading_columns, family, family.trailing_columns, has_intervals=True
    )
    query = SqlQuery(
        layout.build_result(family.select_groups), layout.order, family.validation, family.checksums
    )
    return QueryDefinition(
        family.task,
        family.options,
        layout,
        query,
        macro_name,
        example,
        family.constraints,
        Constant(family.predicts_labels),
    )
