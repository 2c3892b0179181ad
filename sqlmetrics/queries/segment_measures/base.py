"""The contract between `segments` and a kind of metric."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from sqlmetrics import options as opt
from sqlmetrics.inference.segment_candidates import Candidates
from sqlmetrics.inference.segment_significance import Hypothesis
from sqlmetrics.metrics.base import Metric, MetricFamily, MetricRequest, Role, Validation
from sqlmetrics.metrics.catalog import list_families
from sqlmetrics.preprocessing.clusters import CLUSTER_IDS
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.grouping import build_group_key, hint_low_cardinality
from sqlmetrics.preprocessing.levels import Levels
from sqlmetrics.queries.layout import select_metric_values
from sqlmetrics.templating import (
    Conjunction,
    Constant,
    Cte,
    Granularity,
    Identifier,
    SqlNode,
    When,
)

_SEGMENT_ID = "sqlmetrics segment"
_CLUSTER_IDS = "sqlmetrics clusters"
CLUSTER_IDS_KEY = build_group_key(_CLUSTER_IDS)
REPRESENTED_ROWS = t"{When(opt.COUNT.is_given, 'row_count', '1')} AS represented_rows"


class Comparison(Enum):
    """What a segment's loss is measured against, apart from the other rows' loss."""

    NONE = auto()
    BASELINE = auto()
    CHAMPION = auto()


@dataclass(frozen=True, eq=False)
class Measure(ABC):
    request: MetricRequest
    metric: Metric
    levels: Levels
    comparison: Comparison
    is_clustered: bool
    # As in `Candidates`.
    model_keys: tuple[str, ...]

    @property
    def level_names(self) -> tuple[str, ...]:
        return tuple(column.level_name for column in self.levels.columns)

    @property
    def keys(self) -> list[Identifier]:
        return [build_group_key(name) for name in self.level_names]

    @property
    def row_keys(self) -> SqlNode:
        return [self.model_keys, self.keys, CLUSTER_IDS_KEY if self.is_clustered else None]

    @property
    def roles(self) -> tuple[Role, ...]:
        return (Role.MODEL,) if self.comparison is Comparison.NONE else tuple(Role)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.keys, self.comparison is Comparison.CHAMPION, self.model_keys)

    def create_family(
        self, rows: SqlNode, group_columns: tuple[str, ...], *, is_mergeable: bool = False
    ) -> MetricFamily:
        family_type = next(f for f in list_families() if self.metric.name in f.available_metrics)
        dataset = replace(self.request.dataset, rows=rows, group_columns=Constant(group_columns))
        return family_type(replace(self.request, dataset=dataset, is_mergeable=is_mergeable))

    @cached_property
    def row_family(self) -> MetricFamily:
        """The family whose scan has `row_keys`."""
        if not self.is_clustered:
            return self.create_family(self.levels.rows, self.level_names)
        rows = Cte(
            "rows_with_clusters",
            "Each row's cluster.",
            t"SELECT source.*, {CLUSTER_IDS} AS {Identifier(_CLUSTER_IDS)} FROM {self.levels.rows} AS source",
            Granularity.ROWS,
        )
        return self.create_family(rows, (*self.level_names, _CLUSTER_IDS))

    def evaluate_segments(self, level_totals: Cte, segments: Cte) -> Cte:
        """Return each segment's `id`, `model_keys`, and the family's value and baseline for its rows."""
        keys, segment_id = self.keys, Identifier(_SEGMENT_ID)
        texts = [t"CAST({key} AS VARCHAR)" for key in keys]
        query = t"""SELECT {keys}, id AS {segment_id} FROM (SELECT DISTINCT {keys} FROM {level_totals}) JOIN {segments}
            ON [{texts}][first] IS NOT DISTINCT FROM first_level
            AND [{texts}][second] IS NOT DISTINCT FROM second_level"""
        members = Cte(
            "segment_members",
            "The combinations of levels in each segment.",
            hint_low_cardinality(query),
            is_materialized=True,
        )
        condition = Conjunction(
            [
                t"{SourceColumn(name).value} IS NOT DISTINCT FROM {key.with_table('members')}"
                for name, key in zip(self.level_names, keys, strict=True)
            ]
        )
        rows = Cte(
            "segment_rows",
            "Each row, once for each segment that it is in.",
            t"SELECT source.*, {segment_id} FROM {self.levels.rows} AS source JOIN {members} AS members ON {condition}",
            Granularity.ROWS,
        )
        family = self.create_family(rows, (_SEGMENT_ID,))
        columns: SqlNode = [
            t"{build_group_key(_SEGMENT_ID)} AS id",
            self.model_keys,
            select_metric_values(family),
        ]
        description = "The metric and its baseline per segment."
        return Cte("segment_metrics", description, family.select_groups(columns))

    @property
    def validation(self) -> Validation:
        return self.create_family(self.request.dataset.rows, ()).validation

    @property
    @abstractmethod
    def hypothesis(self) -> Hypothesis: ...

    @property
    @abstractmethod
    def candidate_totals(self) -> Cte:
        """The candidates for `SegmentSearch`, with `excess_errors`.

        With Comparison.BASELINE they also have `beats_baseline`.
        """

    @abstractmethod
    def select_overall_influences(self) -> SqlNode:
        """Return a query for the valid rows.

        It has `row_keys`, `represented_rows`, `overall_influence` and `overall_share`.
        """

    @abstractmethod
    def select_segment_influences(self, rows: SqlNode, segments: Cte) -> SqlNode:
        """Add `influence` and `share` to a query for those rows with a segment's `id`."""

    @abstractmethod
    def select_values(self, segments: Cte) -> SqlNode:
        """Return a query for `segments` with exact values.

        These are `excess_errors`, the metric and its baseline, and for each of `roles`, `rest_value`
        with the role's prefix.
        """
