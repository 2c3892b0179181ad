"""The source's filtered rows, and the rows that a baseline is fitted on.

A CTE hides a table of its name from later CTEs, so those that read a user's relation have the
prefix `sqlmetrics_`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.preprocessing.periods import DATE_COLUMN, DateColumn
from sqlmetrics.templating import (
    FALSE,
    Condition,
    Conjunction,
    Cte,
    Granularity,
    Parameter,
    SqlNode,
    StateValue,
    UserSql,
    When,
    any_of,
)

# A column of the joined rows that is true where `labels` has a row for the prediction.
HAS_LABEL_ROW = "sqlmetrics_matched"


def _read_relation(option: opt.Option[Any], cte: Cte, is_filtered: Condition = FALSE) -> SqlNode:
    is_inlined = StateValue(lambda state: option.name in state.inlined_relations)
    return When(
        StateValue(lambda state: option.name in state.volatile_relations),
        replace(cte, is_materialized=True),
        When(is_inlined & ~is_filtered, UserSql(option.name, is_relation=True), cte),
    )


def list_selection_filters(date: DateColumn) -> list[When]:
    """Return the filters that also apply to stored history."""
    return [
        When(opt.WHERE.is_given, UserSql(opt.WHERE.name, is_relation=False)),
        When(
            opt.SINCE.is_given,
            date.compare_to_bound(Parameter(opt.SINCE.name, opt.SINCE), is_start=True),
        ),
        When(
            opt.UNTIL.is_given,
            date.compare_to_bound(Parameter(opt.UNTIL.name, opt.UNTIL), is_start=False),
        ),
    ]


def build_filtered_source(filters: Sequence[When]) -> SqlNode:
    query = t"SELECT * FROM {UserSql(opt.SOURCE.name, is_relation=True)} AS source WHERE {Conjunction(filters)}"
    filtered = Cte(
        "sqlmetrics_source", "The source's rows that pass the filters.", query, Granularity.SOURCE
    )
    return _read_relation(
        opt.SOURCE, filtered, any_of(row_filter.condition for row_filter in filters)
    )


_ROW_FILTERS = [*list_selection_filters(DATE_COLUMN)]
FILTERED_ROWS = build_filtered_source(_ROW_FILTERS)
_TRAINING_ROWS = Cte(
    "sqlmetrics_training",
    "The rows that the baseline is fitted on.",
    t"SELECT * FROM {UserSql(opt.BASELINE_FROM.name, is_relation=True)} AS source",
    Granularity.SOURCE,
)
TRAINING_SOURCE = _read_relation(opt.BASELINE_FROM, _TRAINING_ROWS)
