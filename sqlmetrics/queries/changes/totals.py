"""From rows or stored partitions to each segment's sums before and after the split.

The rows are grouped once by all the columns together, and that summary is merged per column.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.metrics.base import MetricFamily, MetricRequest, Validation
from sqlmetrics.metrics.classification.family import Classification
from sqlmetrics.metrics.classification.ratios import ClassificationRatios
from sqlmetrics.metrics.ratios import LINEAR_SUMS, SQUARED_SUMS, RatioTerms
from sqlmetrics.metrics.residuals.family import Regression
from sqlmetrics.metrics.residuals.ratios import RegressionRatios
from sqlmetrics.options import types
from sqlmetrics.options.base import ColumnRole
from sqlmetrics.preprocessing.column_levels import ColumnLevels
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import Dataset, Reference
from sqlmetrics.preprocessing.periods import DateColumn
from sqlmetrics.templating import (
    FALSE,
    NULL,
    Constant,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    IntegerLiteral,
    Names,
    OptionExpression,
    Parameter,
    Shared,
    SqlNode,
    UnionAll,
    When,
)
from sqlmetrics.templating import operators as op

RATIOS = ClassificationRatios.ratios | RegressionRatios.ratios
COLUMNS = opt.Option[Names](
    "columns",
    types.COLUMNS,
    "Columns whose segments may explain the change.",
    is_required=True,
    column_role=ColumnRole.ORDERED,
)
METRIC = opt.Option[str](
    "metric",
    types.KEYWORD,
    "Metric whose change to explain.",
    choices=tuple(RATIOS),
    is_required=True,
)
SPLIT = opt.Option[str](
    "split", types.TIMESTAMP, "First date or time of the later period.", is_required=True
)

DATASET = Dataset(
    grain=Constant("all"),
    reference=Reference(
        Constant("none"), SourceColumn(NULL), is_trained=FALSE, strata=NULL, required_columns={}
    ),
)
REQUEST = MetricRequest(
    DATASET, op.to_list(METRIC), needs_variance=FALSE, is_mergeable=True, infers_average=True
)
KEYS = DATASET.grouping.row_keys
# The same columns within a loop, since a macro cannot nest loops.
KEY_PATTERN = f"COLUMNS('(?s)^({stored_format.MODEL}|{stored_format.PERIOD}|{stored_format.GROUP_PREFIX}.*)$')"
PERIODS = {"before": "NOT is_after", "after": "is_after"}
LEVEL_PREFIX = "level of "
_SUMS = ("n", *LINEAR_SUMS, *SQUARED_SUMS)
# The names of the groups that the family sees. They have spaces, to be unique.
_LEVEL_GROUP, _PERIOD_GROUP = "sqlmetrics level ", "sqlmetrics is after"
_IS_CLASSIFICATION = op.contains_any(REQUEST.metrics, Classification.available_metrics)


def get_internal_key(name: Any, prefix: str = "") -> Identifier:
    return Identifier(name, stored_format.GROUP_PREFIX + prefix)


# From the family's keys to KEYS, `is_after` and each column's level.
RENAMED_KEYS: SqlNode = [
    KEYS.columns,
    t"{get_internal_key(_PERIOD_GROUP)} AS is_after",
    ForEach(
        COLUMNS,
        lambda name, _: (
            t"{get_internal_key(name, _LEVEL_GROUP)} AS {Identifier(name, LEVEL_PREFIX)}"
        ),
    ),
]


def select_by_task(
    terms: tuple[RatioTerms[Any], ...], build_node: Callable[[RatioTerms[Any]], SqlNode]
) -> SqlNode:
    classification, regression = map(build_node, terms)
    return When(_IS_CLASSIFICATION, classification, regression)


@dataclass(frozen=True, eq=False)
class SegmentTotals:
    dataset: Dataset
    date: DateColumn
    levels: ColumnLevels
    is_stored: bool = False

    def build_terms(self, extra_groups: dict[str, SqlNode]) -> tuple[RatioTerms[Any], ...]:
        """Return each task's terms, by the groups, the period, all the levels and `extra_groups`."""
        # A family reads stored groups under their stored names.
        prefix = self.levels.prefix
        is_after = self.date.compare_to_bound(Parameter(SPLIT.name, SPLIT), is_start=True)
        groups = {_PERIOD_GROUP: is_after, **extra_groups}
        columns = [
            ForEach(
                COLUMNS,
                lambda name, _: (
                    t"{self.levels.build_level(name)} AS {Identifier(name, prefix + _LEVEL_GROUP)}"
                ),
            ),
            [t"{value} AS {Identifier(name, prefix)}" for name, value in groups.items()],
        ]
        source = "source.* REPLACE (NULL AS period)" if self.is_stored else "source.*"
        rows = Cte(
            "rows_with_levels",
            "Each row's period, and its category or range in each column.",
            t"SELECT {source}, {columns} FROM {self.dataset.rows} AS source CROSS JOIN {self.levels.profiles}",
            Granularity.ROWS,
        )
        names = op.concat_lists(
            opt.BY, op.format_items(COLUMNS, _LEVEL_GROUP + "{}"), tuple(groups)
        )
        request = replace(
            REQUEST,
            reads_history=self.is_stored,
            dataset=replace(self.dataset, rows=rows, group_columns=Shared(names)),
        )

        def create_family(family_type: type[MetricFamily]) -> Any:
            return (
                family_type.get_storage_type()(request).family
                if self.is_stored
                else family_type(request)
            )

        return ClassificationRatios(create_family(Classification)), RegressionRatios(
            create_family(Regression)
        )

    @cached_property
    def _terms(self) -> tuple[RatioTerms[Any], ...]:
        return self.build_terms({})

    @property
    def validation(self) -> Validation:
        def get_validation(terms: RatioTerms[Any]) -> Validation:
            return terms.family.validation if self.is_stored else terms.validation

        return Validation(
            select_by_task(self._terms, lambda terms: get_validation(terms).statistics),
            lambda statistics: select_by_task(
                self._terms, lambda terms: get_validation(terms).build_error_query(statistics)
            ),
        )

    @cached_property
    def cells(self) -> Cte:
        """One or more rows per combination of levels, with each sum for each period."""
        totals = select_by_task(
            self._terms,
            lambda terms: terms.select_stored_totals() if self.is_stored else terms.select_totals(),
        )
        sums = [
            t"""CASE WHEN is_valid AND {is_in_period} THEN COALESCE(CAST({name} AS DOUBLE), 0) ELSE 0 END
            AS {name}_{period}"""
            for period, is_in_period in PERIODS.items()
            for name in _SUMS
        ]
        query = t"""SELECT * EXCLUDE ({list(_SUMS)}), {sums},
            CASE WHEN is_valid AND is_after IS NOT NULL THEN 0 ELSE n END AS n_skipped
            FROM (SELECT {RENAMED_KEYS}, is_valid, {list(_SUMS)} FROM ({totals}))"""
        description = "The sums per combination of levels. A row without a date is skipped."
        return Cte("level_combinations", description, query, is_materialized=True)

    @cached_property
    def segments(self) -> Cte:
        names = [*(f"{name}_{period}" for period in PERIODS for name in _SUMS), "n_skipped"]
        sums = [f"FSUM({name}) AS {name}" for name in names]

        def merge_column(name: OptionExpression[str], index: OptionExpression[int]) -> SqlNode:
            return t"""SELECT merged.* EXCLUDE (level), {IntegerLiteral(index)} AS column_index,
                {self.levels.describe_level(name, "level")}
                FROM (SELECT {KEY_PATTERN}, {Identifier(name, LEVEL_PREFIX)} AS level, {sums}
                    FROM {self.cells} GROUP BY ALL) AS merged CROSS JOIN {self.levels.profiles}"""

        return Cte(
            "segment_totals",
            "The sums per group, column and segment.",
            UnionAll(ForEach(COLUMNS, merge_column)),
            is_materialized=True,
        )
