"""The groups that `compare_groups` compares, and the choice of the reference among them."""

from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.metrics.base import Validation
from sqlmetrics.options import types
from sqlmetrics.options.base import ColumnRole, Constraint
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.dataset import Dataset, Reference
from sqlmetrics.preprocessing.grouping import Keys, build_group_key
from sqlmetrics.preprocessing.labels import Label
from sqlmetrics.preprocessing.messages import join_values, mark_row_values
from sqlmetrics.templating import (
    NULL,
    ByType,
    CastToType,
    Constant,
    Cte,
    IntegerLiteral,
    Shared,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op

GROUP_COLUMN = opt.Option[str](
    "group_column",
    types.COLUMN,
    "Column whose values are compared. For the date column, its periods are compared.",
    is_required=True,
    column_role=ColumnRole.GROUP,
)
REFERENCE = opt.Option[str | None](
    "reference", types.LABEL, "Value to compare the others with. Default: the most frequent."
)

_MAX_VALUES_LISTED = 30
_COMPARES_PERIODS = Shared(
    op.is_not_null(op.find_index(op.to_list(opt.DATE), GROUP_COLUMN)) & ~op.equals(opt.GRAIN, "all")
)
_NO_BASELINE = Reference(Constant("none"), columns.SourceColumn(NULL), required_columns={})
# The groups of the result, within each of which the values are compared.
RESULT_DATASET = Dataset(
    grain=op.select(_COMPARES_PERIODS, "all", opt.GRAIN), reference=_NO_BASELINE
)
# `group_column` is first, so that only the highest rollup level sums over it.
SUMMARY_DATASET = Dataset(
    group_columns=Shared(
        op.concat_lists(op.select(_COMPARES_PERIODS, NULL, op.to_list(GROUP_COLUMN)), opt.BY)
    ),
    reference=_NO_BASELINE,
)
RESULT_KEYS = (
    Keys.from_name(stored_format.MODEL, RESULT_DATASET.has_several_models)
    + Keys.from_list(opt.BY, stored_format.GROUP_PREFIX)
    + Keys.from_name(stored_format.PERIOD, opt.DATE.is_given & ~_COMPARES_PERIODS)
    + Keys.from_name("rollup_level", opt.TOTALS.is_given)
)
# These two read a row that has the keys of SUMMARY_DATASET.
COMPARED_VALUE = When(_COMPARES_PERIODS, stored_format.PERIOD, build_group_key(GROUP_COLUMN))
_RESULT_DEPTH = op.add(op.count_items(opt.BY), op.select(RESULT_DATASET.grouping.has_periods, 1, 0))
HAS_COMPARED_VALUE = When(
    opt.TOTALS.is_given, t"rollup_level <= {IntegerLiteral(_RESULT_DEPTH)}", "TRUE"
)

CONSTRAINTS = [
    Constraint(
        op.is_not_null(op.find_index(opt.BY, GROUP_COLUMN)),
        f"The {GROUP_COLUMN} is also in {opt.BY}, which leaves nothing to compare. Remove it there.",
    ),
    Constraint(
        _COMPARES_PERIODS & opt.TOTALS.is_given,
        f"{opt.TOTALS} does not apply where {GROUP_COLUMN} is the {opt.DATE} column. Omit it.",
    ),
]


def _match_reference() -> SqlNode:
    """The option is text, so 1 must match 1.0 and true, and a date its timestamp at midnight."""
    label, text = Label("compared_value"), REFERENCE.parameter
    as_time = t"CAST({CastToType(text, label.column, None)} AS VARCHAR)"
    return ByType(
        label.column,
        None,
        {columns.NAIVE_TIMESTAMP: t"CAST({label.column} AS VARCHAR) = {as_time}"},
        t"{label.normalized} = {label.normalize_text(text)}",
    )


class ReferenceGroup:
    """`rows` has the `reference`, which is the same for all of a result's groups, or no row.

    `summary` has `compared_value` and `n`.
    """

    def __init__(self, summary: SqlNode) -> None:
        self._frequencies = Cte(
            "value_frequencies",
            "The number of rows of each value that can be the reference.",
            t"""SELECT compared_value, SUM(n) AS n FROM {summary}
            WHERE {Label("compared_value").is_present} GROUP BY ALL""",
        )
        self.rows = Cte(
            "reference_group",
            "The named value, or else the most frequent, and of several the lowest.",
            t"""SELECT compared_value AS reference FROM {self._frequencies}
            WHERE {When(REFERENCE.is_given, _match_reference(), "TRUE")}
            ORDER BY n DESC, compared_value LIMIT 1""",
        )

    def extend_validation(self, validation: Validation) -> Validation:
        """Add the error for a `reference` that no row has."""
        message = op.format_text(
            f"No row has the {REFERENCE} '{{}}' in column '{{}}'. The values are: ",
            REFERENCE,
            GROUP_COLUMN,
        )
        values = join_values("LIST(CAST(compared_value AS VARCHAR))", _MAX_VALUES_LISTED)
        error = t"""(SELECT {StringLiteral(message)} || {mark_row_values(values)}
            || CASE WHEN COUNT(*) > {_MAX_VALUES_LISTED} THEN ', ...' ELSE '.' END
            FROM {self._frequencies} HAVING COUNT(*) > 0 AND (SELECT COUNT(*) FROM {self.rows}) = 0)"""
        statistics = t"""SELECT * REPLACE (COALESCE(row_error, {error}) AS row_error)
            FROM ({validation.statistics})"""
        return replace(
            validation, statistics=When(REFERENCE.is_given, statistics, validation.statistics)
        )
