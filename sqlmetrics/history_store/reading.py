"""Queries over stored summaries."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.backends.base import Session
from sqlmetrics.backends.duckdb.conditions import list_filter_columns
from sqlmetrics.backends.duckdb.connections import Database, select_lock_settings
from sqlmetrics.backends.duckdb.results import build_key_condition, query_tables
from sqlmetrics.errors import Error, suggest_name
from sqlmetrics.execution import PreparedQuery, QueryMonitor, QueryRequest, QueryResult
from sqlmetrics.history_store.evaluation import reject_hourly_grain
from sqlmetrics.history_store.options import FROM_SOURCE, HISTORY_OPTIONS
from sqlmetrics.history_store.reading_notes import (
    list_estimate_notes,
    list_null_columns,
    list_null_notes,
)
from sqlmetrics.identifiers import parenthesize_sql, quote_identifier
from sqlmetrics.inference.intervals import BOUNDS
from sqlmetrics.metrics.base import ERROR_SUFFIX
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.metrics.partitions import LACKS_CLUSTERS
from sqlmetrics.metrics.sketches import POOLS_PARTITIONS
from sqlmetrics.options.base import OptionValues, parse_options
from sqlmetrics.preprocessing.clusters import INDEPENDENCE_NOTE, describe_clustering
from sqlmetrics.queries import statements
from sqlmetrics.queries.history import UNDATED_OR_UNTIL, HistoryQueries
from sqlmetrics.queries.plan import QueryPlan, validate_options
from sqlmetrics.stored_format import GROUP_PREFIX, ROW_COUNT, SKIPPED_COUNT
from sqlmetrics.templating import Names, OptionExpression

# The options that are valid only with one metric, and that metric.
_METRIC_BY_OPTION = {
    option: name for name, metric in METRICS.items() for option in metric.options
} | {opt.BINS: "roc_auc"}


@dataclass(frozen=True, kw_only=True)
class HistoryRequest(QueryRequest):
    """A query over summaries. Its `options` would give the same result on the source's rows."""

    queries: HistoryQueries
    # The evaluation's own query, which has its sources.
    direct_request: QueryRequest
    # The `where` argument: a condition on the groups, without the stored prefix.
    group_condition: str | None = None
    from_source: bool = False
    # The day after the last stored one. `from_source` must not read the source's later days.
    stored_until: str | None = None

    @classmethod
    def from_summaries(
        cls,
        summaries: Table | str,
        store: Database,
        queries: HistoryQueries,
        direct_request: QueryRequest,
        arguments: Mapping[str, Any],
    ) -> HistoryRequest:
        """Return a request with the evaluation's options, overridden by `arguments`."""
        options = parse_options(HISTORY_OPTIONS, arguments)
        overridable = (opt.GRAIN, opt.SINCE, opt.UNTIL, opt.TOTALS, opt.METRICS, opt.CI)
        overrides: dict[opt.Option[Any], Any] = {
            option: options[option] for option in overridable if option in options
        }
        if arguments.get(opt.BY.name) is not None:  # An empty list is parsed to None.
            overrides[opt.BY] = options[opt.BY]
        if opt.CLUSTER in options or opt.HAS_INDEPENDENT_ROWS in options:
            overrides |= {o: options[o] for o in (opt.CLUSTER, opt.HAS_INDEPENDENT_ROWS)}
        if opt.TOTALS not in options and overrides.keys() & {opt.BY, opt.GRAIN}:
            overrides[opt.TOTALS] = None
        settings = direct_request.settings
        return cls(
            queries.reading,
            direct_request.options,
            {opt.SOURCE: summaries},
            store,
            settings if direct_request.db is store else select_lock_settings(settings),
            queries=queries,
            direct_request=direct_request,
            group_condition=options[opt.WHERE],
            from_source=FROM_SOURCE in options,
        ).with_options(overrides)

    def with_minimal_metrics(self) -> Self:
        """Return this request for its counts and its validation, without merging any sketch."""
        names = self.direct_request.options[self.queries.minimum_metrics] or self.metrics
        return self.with_options({opt.METRICS: names[-1:], opt.CI: None})

    def _get_effective_options(self) -> OptionValues:
        """Return the options with explicit `metrics`, and without those of any other metric."""
        metrics = self.metrics
        unused = {option: None for option, name in _METRIC_BY_OPTION.items() if name not in metrics}
        return self.options.with_values({**unused, opt.METRICS: metrics})

    def validate_options(self) -> None:
        validate_options(self.queries.direct, self._get_effective_options())
        reject_hourly_grain(self.options)
        for name in self.options[opt.BY] or ():
            self._require_group(name, opt.BY)
        has_predictions = self.queries.family.summarizes_predictions
        if self.options[has_predictions] and not self.direct_request.options[has_predictions]:
            raise Error(
                "The history has no predicted labels, because the evaluation has only score "
                f"metrics. Set {opt.THRESHOLD} in the evaluation."
            )

    def _require_group(self, name: str, option: opt.Option[Any]) -> None:
        groups = self.direct_request.options[opt.BY] or ()
        if name.lower() not in map(str.lower, groups):
            advice = " Put string literals in single quotes." * (option is opt.WHERE)
            raise Error(
                f"{option} must name only the evaluation's group columns, got '{name}'. "
                f"{suggest_name(name, groups)}{advice}"
            )

    def _build_stored_condition(self) -> str | None:
        """Return `group_condition` in a subquery that has each stored column under its group's name."""
        if self.group_condition is None:
            return None
        for name in list_filter_columns(self.group_condition):
            self._require_group(name, opt.WHERE)
        aliases = ", ".join(
            f"{quote_identifier(GROUP_PREFIX + name)} AS {quote_identifier(name)}"
            for name in self.direct_request.options[opt.BY] or ()
        )
        return f"(SELECT {parenthesize_sql(self.group_condition)} FROM (SELECT {aliases or 1}))"

    @property
    def _pools_partitions(self) -> bool:
        group_count, stored_count = (
            len(options[opt.BY] or ()) for options in (self.options, self.direct_request.options)
        )
        return (
            self.options[opt.GRAIN] != "day"
            or group_count < stored_count
            or opt.TOTALS in self.options
        )

    def _open_sources(self, session: Session) -> PreparedQuery:
        where = self._build_stored_condition()
        relation = session.open_source(
            self.sources[opt.SOURCE], opt.SOURCE.name, {}, may_merge_rows=False, where=where
        )
        options = self._get_effective_options().with_values(
            {opt.WHERE: where, POOLS_PARTITIONS: self._pools_partitions or None}
        )
        return PreparedQuery(
            QueryPlan(self.definition, options, frozendict({opt.SOURCE: relation})), {}
        )

    def write_view_query(self, table: str) -> str:
        """Return a view's SQL. `table` is unqualified, so the store can be attached by any name."""
        plan = self.prepare_query().plan
        relation = replace(plan.relations[opt.SOURCE], inline_sql=quote_identifier(table))
        plan = replace(plan, relations=frozendict({opt.SOURCE: relation}))
        return statements.write_view_query(plan)

    def run_query(self, monitor: QueryMonitor = nullcontext) -> QueryResult:
        result = self.complete_result(self.fetch_result(monitor), monitor)
        return replace(result, notes=(*result.notes, *(note.text for note in result.label_notes)))

    def list_unmergeable_columns(self, result: QueryResult) -> list[str]:
        """Return the columns that only the source gives exactly, if a row spans several partitions."""
        columns = _select_result_columns(self.queries.unmergeable_columns, result)
        return list(dict.fromkeys([*columns, *self._list_clustered_columns(result)]))

    def _list_clustered_columns(self, result: QueryResult) -> list[str]:
        """Return the columns that are NULL because summaries do not record clusters."""
        if not _lacks_clusters(result.query.plan):
            return []
        names = (f"{name}_{bound}" for name in self.metrics for bound in BOUNDS)
        return [name for name in ("n_clusters", *names) if name in result.table.column_names]

    def _list_cluster_notes(self, result: QueryResult) -> Iterator[str]:
        if not self._list_clustered_columns(result):
            yield from [INDEPENDENCE_NOTE] * (opt.CI in self.options)
        elif self.from_source:
            yield describe_clustering(self.options)
        else:
            yield (
                f"The rows are not independent, as {opt.CLUSTER} or the keys show, and stored summaries "
                f"cannot give a clustered interval. {FROM_SOURCE} computes it. To assume independent "
                f"rows, set {opt.CLUSTER} to ''."
            )

    def complete_result(
        self, result: QueryResult, monitor: QueryMonitor = nullcontext
    ) -> QueryResult:
        """Fill unmergeable columns if `from_source` is set, and note each that is NULL or estimated."""
        unmergeable = self.list_unmergeable_columns(result)
        sketched = _select_result_columns(self.queries.sketched_columns, result)
        has_estimates = sketched and self._pools_partitions
        if self.from_source and (has_estimates or list_null_columns(result.table, unmergeable)):
            result = self._fill_from_source(result, monitor)
        # With `bins`, the source's own roc_auc has the same error.
        estimated = [name for name in sketched if name != "roc_auc" or opt.BINS not in self.options]
        explained = () if self.from_source else self._list_clustered_columns(result)
        unmergeable = [name for name in unmergeable if name not in explained]
        notes = (
            *self._list_cluster_notes(result),
            *self.list_interval_notes(),
            *list_estimate_notes(result.table, estimated, from_source=self.from_source),
            *list_null_notes(result.table, unmergeable, sketched, from_source=self.from_source),
        )
        return replace(result, notes=notes)

    def _has_undated_rows(self) -> bool:
        """Return whether the request selects a stored partition whose date is NULL."""
        if opt.SINCE in self.options or opt.UNTIL in self.options:
            return False
        daily = replace(
            self,
            definition=self.queries.undated_count,
            options=self.options.with_values({opt.GRAIN: "day"}),
        )
        return bool(daily.fetch_result().table.column(ROW_COUNT)[0].as_py())

    def _build_source_request(self) -> QueryRequest:
        """Return the direct query for the same rows, without the days after the last stored one."""
        conditions = filter(None, (self.direct_request.options[opt.WHERE], self.group_condition))
        end_date = min(filter(None, (self.options[opt.UNTIL], self.stored_until)), default=None)
        keeps_undated = end_date is not None and self._has_undated_rows()
        options = self._get_effective_options().with_values(
            {
                opt.WHERE: " AND ".join(f"({condition}\n)" for condition in conditions) or None,
                UNDATED_OR_UNTIL if keeps_undated else opt.UNTIL: end_date,
            }
        )
        return replace(
            self.direct_request,
            definition=self.queries.direct_with_undated if keeps_undated else self.queries.direct,
            options=options,
            computes_checksum=self.computes_checksum,
        )

    def _fill_from_source(self, result: QueryResult, monitor: QueryMonitor) -> QueryResult:
        """Replace each row for which the source has as many predictions and no fewer labels."""
        fresh = self._build_source_request().fetch_result(monitor)

        def read_fresh(name: str) -> str:
            if name in fresh.table.column_names:
                return f"fresh.{quote_identifier(name)}"
            return f"if({read_fresh(name.removesuffix(ERROR_SUFFIX))} IS NULL, NULL, 0)"

        groups = self.group_columns
        replacements = ", ".join(
            f"if(fresh.{ROW_COUNT} IS NULL, stored.{column}, {read_fresh(name)}) AS {column}"
            for name in result.table.column_names[len(groups) :]
            for column in [quote_identifier(name)]
        )
        order = ", ".join(f"stored.{quote_identifier(name)}" for name in (*groups, ROW_COUNT))
        # A total must remain the sum of its groups, although only some of them may be replaced.
        comparison = "=" if opt.TOTALS in self.options else ">="
        query = f"""SELECT stored.* REPLACE ({replacements}) FROM stored LEFT JOIN fresh
            ON {build_key_condition("stored", "fresh", groups)}
            AND fresh.{ROW_COUNT} {comparison} stored.{ROW_COUNT}
            AND fresh.{ROW_COUNT} + fresh.{SKIPPED_COUNT} = stored.{ROW_COUNT} + stored.{SKIPPED_COUNT}
            ORDER BY {order}"""
        return replace(
            result,
            table=query_tables(query, stored=result.table, fresh=fresh.table),
            inputs=result.inputs | fresh.inputs,
            checksums=result.checksums + fresh.checksums,
        )


@lru_cache(maxsize=128)
def _evaluate_names(names: OptionExpression[Names], plan: QueryPlan) -> tuple[str, ...]:
    return names.evaluate(plan.create_context()) or ()


@lru_cache(maxsize=128)
def _lacks_clusters(plan: QueryPlan) -> bool:
    return LACKS_CLUSTERS.evaluate(plan.create_context())


def _select_result_columns(names: OptionExpression[Names], result: QueryResult) -> list[str]:
    columns = result.table.column_names
    return [name for name in _evaluate_names(names, result.query.plan) if name in columns]
