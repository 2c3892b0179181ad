"""The query `explain_change`: a metric's change between two periods, by segment, as mix and rate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.inference.multiple_tests import IS_SIGNIFICANT, adjust_p_values
from sqlmetrics.metrics.base import ResultColumn, build_count_column
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.options.base import Constraint
from sqlmetrics.preprocessing import clusters
from sqlmetrics.preprocessing.column_levels import SEGMENT_CONDITION, SEGMENT_LABEL, ColumnLevels
from sqlmetrics.preprocessing.periods import DATE_COLUMN, DateColumn
from sqlmetrics.preprocessing.sources import (
    build_filtered_source,
    list_selection_filters,
)
from sqlmetrics.queries.changes.effects import (
    add_effects,
    finalize_ratio,
    rank_columns,
    sum_over_column,
)
from sqlmetrics.queries.changes.significance import add_tests
from sqlmetrics.queries.changes.totals import (
    COLUMNS,
    DATASET,
    METRIC,
    PERIODS,
    RATIOS,
    REQUEST,
    SPLIT,
    SegmentTotals,
)
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.family_choice import PREDICTION_OPTIONS, FamilyChoice
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.queries.verdicts import UNCLEAR, VERDICTS
from sqlmetrics.templating import SqlNode, StringLiteral, When
from sqlmetrics.templating import operators as op

_MAX_COLUMNS = 20
_CHOICE = FamilyChoice(REQUEST)
COLUMN_CONSTRAINTS = [
    Constraint(
        op.exceeds(op.count_items(COLUMNS), _MAX_COLUMNS),
        f"{COLUMNS} must have at most {_MAX_COLUMNS} columns.",
    ),
    Constraint(op.is_not_null(op.find_duplicate(COLUMNS)), f"Name each of the {COLUMNS} once."),
]


def _build_verdict() -> SqlNode:
    return [
        When(
            op.contains_any(
                REQUEST.metrics, (n for n in RATIOS if METRICS[n].direction is direction)
            ),
            t"""CASE WHEN NOT ({IS_SIGNIFICANT}) THEN '{UNCLEAR}'
            WHEN difference > 0 THEN '{if_higher}' ELSE '{if_lower}' END""",
        )
        for direction, (if_lower, if_higher) in VERDICTS.items()
    ]


def _list_notes(table: Table, _: Sequence[str]) -> Iterator[str]:
    for period in PERIODS:
        if table.column(f"overall_{period}").null_count:
            has_rows = any(table.column(f"n_{period}").to_pylist())
            reason = "where the metric is undefined" if has_rows else "since there is no valid row"
            yield f"The effects are NULL {reason} {period} {SPLIT}."


_LAYOUT = ResultLayout(
    DATASET,
    [
        ResultColumn("column_name", "column_name"),
        ResultColumn("segment", SEGMENT_LABEL),
        *(build_count_column(f"n_{period}") for period in PERIODS),
        *(ResultColumn(f"value_{period}", finalize_ratio(f"ratio_{period}")) for period in PERIODS),
        # Adding 0 removes the sign of a negative zero.
        *(ResultColumn(f"{name}_effect", f"{name} * effect_scale + 0") for name in ("mix", "rate")),
        ResultColumn("p_value", "p_value"),
        ResultColumn("condition", SEGMENT_CONDITION),
        ResultColumn("verdict", t"COALESCE({_build_verdict()})"),
        ResultColumn("column_rank", "column_rank"),
        ResultColumn("metric", "metric"),
        *(
            ResultColumn(f"overall_{period}", finalize_ratio(f"overall_ratio_{period}"))
            for period in PERIODS
        ),
        build_count_column("n", sum_over_column("n_before + n_after")),
        build_count_column("n_skipped", sum_over_column("n_skipped")),
        ResultColumn("n_clusters", "n_clusters", clusters.IS_EXPLICIT),
    ],
    row_keys=("column_name", "segment"),
)


def _build_query(totals: SegmentTotals) -> SqlQuery:
    ranked = rank_columns(add_tests(totals, add_effects(totals.segments)))
    adjusted = adjust_p_values(t"(SELECT *, {StringLiteral(METRIC)} AS metric FROM {ranked})")
    # As a FLOAT, so that rounding errors do not order two equal effects.
    effect_order = "-ABS(TRY_CAST(mix_effect + rate_effect AS FLOAT))"
    return SqlQuery(
        _LAYOUT.build_result(lambda columns: t"SELECT {columns} FROM {adjusted}"),
        [_LAYOUT.group_references, "column_rank", effect_order, "segment"],
        totals.validation,
    )


QUERY = QueryDefinition(
    "explain_change",
    (
        *(METRIC, SPLIT, COLUMNS, replace(opt.DATE, is_required=True)),
        *opt.ROW_OPTIONS,
        opt.BY,
        opt.CLUSTER,
        *PREDICTION_OPTIONS,
        *(option for name in RATIOS for option in METRICS[name].options),
    ),
    _LAYOUT,
    _build_query(SegmentTotals(DATASET, DATE_COLUMN, ColumnLevels(COLUMNS, DATASET.rows))),
    "explain_change",
    {
        "actual": "churned",
        "predicted": "flagged",
        "metric": "f1",
        "date": "scored_at",
        "split": "2024-03-01",
        "columns": ["region", "plan"],
    },
    [
        *COLUMN_CONSTRAINTS,
        *_CHOICE.constraints,
    ],
    _CHOICE.predicts_labels,
    metric_names=REQUEST.metrics,
    has_tests=True,
    list_result_notes=_list_notes,
    runs_on_spark=False,
)


@cache
def define_history_query() -> QueryDefinition:
    """Return the query over stored summaries, in which each value of a group is a segment."""
    period = DateColumn(stored_format.PERIOD)
    dataset = replace(
        DATASET, rows=build_filtered_source(list_selection_filters(period)), row_errors=None
    )
    levels = ColumnLevels(COLUMNS, prefix=stored_format.GROUP_PREFIX)
    query = _build_query(SegmentTotals(dataset, period, levels, is_stored=True))
    return replace(QUERY, query=query, reads_history=True)
