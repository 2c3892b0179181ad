"""For each family, the query whose result is stored as history, and the query that reads it."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from sqlmetrics import options as opt
from sqlmetrics import stored_format
from sqlmetrics.metrics.base import FamilyStorage, MetricFamily, MetricRequest
from sqlmetrics.metrics.catalog import list_families
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import Dataset, Reference
from sqlmetrics.preprocessing.periods import DATE_COLUMN, DateColumn
from sqlmetrics.preprocessing.rows import build_hash, build_source_keys
from sqlmetrics.preprocessing.sources import (
    HAS_LABEL_ROW,
    build_filtered_source,
    list_selection_filters,
)
from sqlmetrics.queries.catalog import get_query
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery, define_task_query
from sqlmetrics.queries.layout import ResultLayout
from sqlmetrics.templating import (
    FALSE,
    NULL,
    Cte,
    Granularity,
    Names,
    OptionExpression,
    Parameter,
    SqlNode,
    When,
)
from sqlmetrics.templating import operators as op
lazy from sqlmetrics.metrics.classification.storage import StoredConfusionCounts
lazy from sqlmetrics.queries import classes, confusion
lazy from sqlmetrics.queries.feed import build_feed_query
lazy from sqlmetrics.queries.invalid_rows import build_invalid_row_query

# Internal. `until` would also exclude the rows whose date is NULL.
UNDATED_OR_UNTIL = replace(opt.UNTIL, name="undated_or_until")
_PERIOD = DateColumn(stored_format.PERIOD)
_STORED_ROWS = build_filtered_source(list_selection_filters(_PERIOD))
_STORED_REQUEST = MetricRequest(
    Dataset(
        Cte(
            "partitions",
            "The stored rows, under the requested period.",
            t"SELECT * REPLACE ({_PERIOD.build_period(opt.GRAIN)} AS period) FROM {_STORED_ROWS} AS source",
            Granularity.ROWS,
        ),
        row_errors=None,
        # A trained baseline's predictions are stored like those of a baseline column.
        reference=Reference(
            op.select(opt.BASELINE_FROM.is_given, NULL, opt.BASELINE),
            SourceColumn(op.select(Reference().has_labels, stored_format.BASELINE, NULL)),
            is_trained=FALSE,
            strata=NULL,
        ),
    ),
    reads_history=True,
)


def _read_history(definition: QueryDefinition) -> QueryDefinition:
    assert isinstance(definition.query, SqlQuery)
    checksum = t"(SELECT SUM({build_hash('stored_row')}) FROM {_STORED_ROWS} AS stored_row)"
    return replace(
        definition, query=replace(definition.query, checksums=checksum), reads_history=True
    )


def _add_matched_count(rows: SqlNode, dataset: Dataset) -> SqlNode:
    """Add the number of rows that `labels` lists, from which a purge of labels is detected."""
    count = stored_format.MATCHED_COUNT
    matches = Cte(
        "matched_counts",
        "The rows that have a label row, per partition.",
        t"""SELECT {build_source_keys(dataset)}, COUNT({HAS_LABEL_ROW}) AS {count} FROM {dataset.rows} AS source
        GROUP BY ALL""",
    )
    condition = dataset.grouping.source_keys.match_rows("summary", "matches")
    return When(
        opt.LABELS.is_given,
        t"SELECT summary.*, {count} FROM ({rows}) AS summary JOIN {matches} AS matches ON {condition}",
        t"SELECT *, CAST(0 AS BIGINT) AS {count} FROM ({rows})",
    )


@dataclass(frozen=True, eq=False)
class HistoryQueries:
    """`family` is for a mergeable request on the source's rows."""

    family: MetricFamily

    @property
    def direct(self) -> QueryDefinition:
        return get_query(self.family.task)

    @cached_property
    def direct_with_undated(self) -> QueryDefinition:
        """The direct query under UNDATED_OR_UNTIL."""
        is_earlier = DATE_COLUMN.compare_to_bound(
            Parameter(UNDATED_OR_UNTIL.name, UNDATED_OR_UNTIL), is_start=False
        )
        rows = Cte(
            "stored_days",
            "The rows that have no date, or that of a stored day.",
            t"SELECT * FROM {Dataset().rows} AS source WHERE {DATE_COLUMN.value} IS NULL OR {is_earlier}",
            Granularity.ROWS,
        )
        family = type(self.family)(MetricRequest.for_task(Dataset(rows)))
        return replace(self.direct, query=define_task_query(family, "", {}).query)

    @cached_property
    def undated_count(self) -> QueryDefinition:
        """The number of stored rows without a date. The grain must not be `all`."""
        count = t"(SELECT COUNT(*) AS n FROM {_STORED_REQUEST.dataset.rows} WHERE period IS NULL)"
        return _read_history(replace(self.reading, query=SqlQuery(count, "n")))

    @cached_property
    def storage(self) -> FamilyStorage:
        return self.family.get_storage_type()(_STORED_REQUEST)

    @cached_property
    def storing(self) -> QueryDefinition:
        dataset = self.family.dataset
        rows = Cte(
            "result",
            "The rows to store.",
            _add_matched_count(self.storage.build_stored_rows(self.family), dataset),
        )
        query = SqlQuery(rows, dataset.grouping.row_keys.columns, self.family.validation)
        return replace(self.direct, layout=ResultLayout(dataset), query=query)

    @cached_property
    def invalid_row(self) -> QueryDefinition:
        return replace(self.storing, query=build_invalid_row_query(self.family))

    @cached_property
    def reading(self) -> QueryDefinition:
        return _read_history(define_task_query(self.storage.family, "", self.direct.example))

    @cached_property
    def feed(self) -> QueryDefinition:
        family = self.storage.family
        layout = ResultLayout(family.dataset, metrics=family)
        return _read_history(
            replace(self.reading, layout=layout, query=build_feed_query(family, layout))
        )

    @cached_property
    def minimum_metrics(self) -> OptionExpression[Names]:
        return self.storage.get_minimum_metrics(self.family)

    @cached_property
    def unmergeable_columns(self) -> OptionExpression[Names]:
        return self.storage.unmergeable_columns

    @cached_property
    def sketched_columns(self) -> OptionExpression[Names]:
        return self.storage.sketched_columns


@cache
def index_history_queries() -> dict[str, HistoryQueries]:
    """Return the queries by task."""
    return {
        family.task: HistoryQueries(family(MetricRequest(is_mergeable=True, is_stored=True)))
        for family in list_families()
    }


@cache
def list_stored_label_queries() -> list[QueryDefinition]:
    """Return `confusion` and `classes` over a classification's history."""
    counts = StoredConfusionCounts(_STORED_REQUEST)
    return [
        _read_history(define_query(counts))
        for define_query in (confusion.define_query, classes.define_query)
    ]
