"""Validate, plan and execute: the path of every request, from Python and from the command line."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Self

from arro3.core import Table

from sqlmetrics import checks
from sqlmetrics import options as opt
from sqlmetrics.backends.base import Session
from sqlmetrics.backends.duckdb.clock import check_timezone, subtract_duration
from sqlmetrics.backends.duckdb.conditions import (
    check_conditions,
    inspect_condition,
)
from sqlmetrics.backends.duckdb.connections import (
    Connection,
    Database,
    DuckDBRelation,
    reject_resource_limits,
)
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.duckdb.results import evaluate_error_query, has_same_values
from sqlmetrics.backends.sessions import open_session
from sqlmetrics.backends.spark.connections import is_spark
from sqlmetrics.errors import DataError, Error, OptionError, ScoreRangeError
from sqlmetrics.inference.distributions import DEFAULT_CONFIDENCE_LEVEL
from sqlmetrics.metrics.base import Metric
from sqlmetrics.options import types
from sqlmetrics.options.base import (
    Option,
    OptionValues,
    parse_options,
    split_arguments,
)
from sqlmetrics.preprocessing.clusters import describe_clustering
from sqlmetrics.preprocessing.label_statistics import LabelStatistics
from sqlmetrics.queries import statements
from sqlmetrics.queries.definition import QueryDefinition
from sqlmetrics.queries.label_notes import LabelNote, list_label_notes
from sqlmetrics.queries.layout import (
    CHECKSUM_COLUMN,
    FOOTER_COLUMN,
    LABEL_STATISTICS_COLUMN,
    STATISTICS_COLUMN,
)
from sqlmetrics.queries.notes import list_cluster_count_notes, list_date_notes
from sqlmetrics.queries.plan import QueryPlan, validate_options
from sqlmetrics.readers.files import get_working_directory, is_text_file
from sqlmetrics.readers.frame_inputs import find_frame_inputs
from sqlmetrics.redaction import REDACTED, redact_credentials
from sqlmetrics.source_loading import Sources, load_frames, open_sources
from sqlmetrics.templating import PlannerState

_INTERNAL_COLUMNS = (STATISTICS_COLUMN, LABEL_STATISTICS_COLUMN, FOOTER_COLUMN, CHECKSUM_COLUMN)
# A context in which a query runs, such as a progress bar.
type QueryMonitor = Callable[[Connection], AbstractContextManager[object]]


@dataclass(frozen=True)
class PreparedQuery:
    """A plan with its sources' parameters. Its SQL is written on demand."""

    plan: QueryPlan
    source_parameters: Mapping[str, Any]

    def write_statement(self, *, inline: bool = False) -> statements.Statement:
        if self.plan.state.is_distributed:
            raise Error(
                "On Spark a request is several queries, so there is no one SQL text. Spark's UI shows them."
            )
        statement = statements.write_standalone(self.plan, inline=inline)
        text = redact_credentials(statement.text)
        if text != statement.text:
            # This is not a comment, since a filter on a redacted value would run and select other rows.
            text = f"Restore each {REDACTED} credential, and delete this line.\n{text}"
        return statements.Statement(
            text, {} if inline else {**self.source_parameters, **statement.parameters}
        )


@dataclass(frozen=True)
class QueryRequest:
    """A query with valid options, and the location of its rows."""

    definition: QueryDefinition
    options: OptionValues
    sources: Sources
    db: Database
    settings: OptionValues
    # See `PlannerState.label_cutoff`.
    label_cutoff: str | None = None
    # Set for a result that may have to be extended with more metrics later.
    computes_checksum: bool = False
    # Inputs that the query's plan does not show.
    known_inputs: Inputs = field(default_factory=Inputs)
    working_directory: Path = field(default_factory=get_working_directory)

    @classmethod
    def from_arguments(
        cls, definition: QueryDefinition, source: Any, db: Database, arguments: Mapping[str, Any]
    ) -> QueryRequest:
        settings, arguments = split_arguments(opt.SETTINGS, arguments)
        options, label_cutoff = parse_options(definition.options, arguments), None
        validate_options(definition, options)
        check_conditions(definition.options, options)
        if opt.TIMEZONE in options:
            check_timezone(options[opt.TIMEZONE])
        if delay := options[opt.EFFECTIVE_LABEL_DELAY]:
            label_cutoff = str(subtract_duration(options[opt.AS_OF], options[opt.TIMEZONE], delay))
        sources = {opt.SOURCE: source} | {
            o: arguments[o.name]
            for o in definition.options
            if o.type is types.SOURCE and o in options
        }
        if opt.MISSING in settings and not any(map(is_text_file, sources.values())):
            raise OptionError(
                f"{opt.MISSING} is for text files. For other sources, exclude such rows with {opt.WHERE}.",
                option=opt.MISSING.name,
            )
        if (
            (where := options[opt.WHERE])
            and is_text_file(source)
            and inspect_condition(where).has_wildcard
        ):
            message = (
                f"Only the named columns of a text file are read, so name each one in {opt.WHERE}."
            )
            raise OptionError(message, option=opt.WHERE.name)
        if isinstance(source, DuckDBRelation) and db is None:
            reject_resource_limits(settings)
        if is_spark(source) and db is None:
            db = source.sparkSession
        if is_spark(db) and not (definition.macro_name and definition.runs_on_spark):
            raise Error(
                f"`{definition.name}` does not run on Spark. Give it a Parquet file or a sample."
            )
        return cls(definition, options, sources, db, settings, label_cutoff)

    @property
    def metrics(self) -> tuple[str, ...]:
        formulas = self.definition.layout.metrics
        return (formulas and self.options[formulas.requested_metrics]) or ()

    @property
    def available_metrics(self) -> Mapping[str, Metric]:
        formulas = self.definition.layout.metrics
        return formulas.available_metrics if formulas else {}

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The result's columns that identify a group."""
        return self.options[self.definition.layout.group_names] or ()

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The result's columns that identify a row."""
        return (*self.group_columns, *self.definition.layout.row_keys)

    def with_options(self, values: Mapping[Option[Any], Any]) -> Self:
        """Return a validated copy with these normalized values. None removes an option."""
        request = replace(self, options=self.options.with_values(values))
        request.validate_options()
        return request

    def with_checked_columns(self, conditions: Iterable[str]) -> Self:
        return self.with_columns(
            name for condition in conditions for name in checks.list_checked_columns(condition)
        )

    def with_columns(self, columns: Iterable[str]) -> Self:
        """Return this request with the metrics and bounds that `columns` need, added at the end."""
        needs_bounds = checks.find_checked_metrics(
            columns, self.available_metrics, self.group_columns
        )
        changes: dict[Option[Any], Any] = {}
        if not needs_bounds.keys() <= set(self.metrics):
            changes[opt.METRICS] = tuple(dict.fromkeys((*self.metrics, *needs_bounds)))
        if (
            any(needs_bounds.values())
            and self.definition.has_option(opt.CI)
            and opt.CI not in self.options
        ):
            changes[opt.CI] = DEFAULT_CONFIDENCE_LEVEL
        return self.with_options(changes) if changes else self

    def validate_options(self) -> None:
        validate_options(self.definition, self.options)

    def _open_sources(self, session: Session) -> PreparedQuery:
        state = PlannerState(is_distributed=session.is_distributed, label_cutoff=self.label_cutoff)
        plan = open_sources(
            session, QueryPlan(self.definition, self.options, state=state), self.sources
        )
        return PreparedQuery(plan, session.parameters)

    def prepare_query(self) -> PreparedQuery:
        with open_session(self.db, self.settings, full_scan=True) as session:
            return self._open_sources(session)

    def _fetch_table(
        self, monitor: QueryMonitor, *, full_scan: bool = False
    ) -> tuple[Table, PreparedQuery, Inputs]:
        with open_session(self.db, self.settings, full_scan=full_scan) as session:
            query = self._open_sources(session)
            plan = replace(
                query.plan,
                state=replace(query.plan.state, computes_checksum=self.computes_checksum),
            )
            try:
                with monitor(session.connection):
                    table = session.execute_plan(plan)
                return (
                    table,
                    query,
                    self.known_inputs
                    | session.find_inputs(statements.write_condition_probe(query.plan)),
                )
            except DataError:
                if not session.has_sampled_types:
                    raise
        return self._fetch_table(monitor, full_scan=True)

    def fetch_result(self, monitor: QueryMonitor = nullcontext) -> QueryResult:
        """Run the query and validate its data. The result has no notes."""
        sources = load_frames(QueryPlan(self.definition, self.options), self.sources)
        table, query, inputs = replace(self, sources=sources)._fetch_table(monitor)
        last_index = table.num_rows - 1
        _validate_data(query.plan, table.column(STATISTICS_COLUMN)[last_index].as_py())
        row_count = table.num_rows - table.column("n").null_count
        names = [name for name in table.column_names if name not in _INTERNAL_COLUMNS]
        footer = (
            table.slice(row_count, last_index - row_count)
            if row_count and FOOTER_COLUMN in table.column_names
            else None
        )
        checksums = (
            (table.column(CHECKSUM_COLUMN)[last_index].as_py(),) if self.computes_checksum else ()
        )
        label_statistics = (
            LabelStatistics.from_json(table.column(LABEL_STATISTICS_COLUMN)[last_index].as_py())
            if LABEL_STATISTICS_COLUMN in table.column_names
            else None
        )
        rows = table.select(names).slice(0, row_count)
        return QueryResult(
            self, rows, footer, query, inputs, checksums, label_statistics=label_statistics
        )

    def run_query(self, monitor: QueryMonitor = nullcontext) -> QueryResult:
        result = self.fetch_result(monitor)
        notes = (
            *filter(None, [self.describe_assumption()]),
            *self.list_interval_notes(),
            *list_cluster_count_notes(self.options, result.table),
            *(note.text for note in result.label_notes),
            *list_date_notes(result.query.plan),
            *self.definition.list_result_notes(result.table, self.group_columns),
        )
        return replace(result, notes=notes)

    def require_repeatable_rows(self) -> None:
        """Raise if two queries would read different rows, as they do from a sample without a seed."""
        request = replace(self, computes_checksum=True)
        if request.fetch_result().checksums != request.fetch_result().checksums:
            raise Error(
                "This needs several queries, and the source returns different rows each time. "
                "Store its rows in a table or a file first."
            )

    def describe_assumption(self) -> str | None:
        """State what the intervals and tests assume about the rows, if there are any."""
        has_tests = self.definition.has_tests or opt.CI in self.options
        return describe_clustering(self.options) if has_tests else None

    def list_interval_notes(self) -> Iterator[str]:
        if (formulas := self.definition.layout.metrics) and opt.CI in self.options:
            for name in self.metrics:
                if not self.options[formulas.has_interval(self.available_metrics[name])]:
                    yield f"{name} has no valid interval here, so its bounds are NULL."


def _validate_data(plan: QueryPlan, statistics: str) -> None:
    type_name, values = statistics.split("\n", 1)
    if message := evaluate_error_query(statements.write_error_query(plan), type_name, values):
        is_score_error = json.loads(values).get("row_error_type") == ScoreRangeError.__name__
        raise ScoreRangeError(message) if is_score_error else DataError(message)


@dataclass(frozen=True)
class QueryResult:
    request: QueryRequest
    table: Table
    footer: Table | None
    query: PreparedQuery
    # Recorded with the result, since its connection may be closed by the time it is written.
    inputs: Inputs
    # One for each query that contributed rows, if the request computes them.
    checksums: tuple[str, ...]
    # What the result assumes, and why a column is NULL where a user would not expect it.
    notes: tuple[str, ...] = ()
    # Set if the query joined `labels`, which one on stored history does not.
    label_statistics: LabelStatistics | None = None

    @property
    def label_notes(self) -> list[LabelNote]:
        return list_label_notes(self.request.options, self.table, self.label_statistics)

    def collect_inputs(self) -> Inputs:
        """Return all that a write of this result must not change.

        A lazy frame's files are slow to list, so that is deferred until now.
        """
        request = self.request
        frame_inputs = (
            find_frame_inputs(source, request.working_directory)
            for source in request.sources.values()
        )
        return reduce(operator.or_, frame_inputs, self.inputs)

    def extend_for_checks(self, conditions: Iterable[str]) -> QueryResult:
        """Return this result with every column that `conditions` name, from the same rows."""
        request = self.request.with_checked_columns(conditions)
        if request is self.request:
            return self
        extended = request.run_query()
        if extended.checksums != self.checksums or not has_same_values(self.table, extended.table):
            missing = (
                name for name in extended.table.column_names if name not in self.table.column_names
            )
            raise Error(
                f"Cannot check {', '.join(missing)}: the result lacks them, and the source no longer "
                f"returns the rows that it was computed from. Request them with {opt.METRICS} or {opt.CI}."
            )
        return extended

    def raise_for_checks(self, conditions: Iterable[str]) -> None:
        keys, metrics = self.request.key_columns, self.request.available_metrics
        reason = " ".join(note.text for note in self.label_notes if note.blocks_checks)

        def evaluate_check(condition: str) -> checks.CheckResult:
            result = checks.evaluate_check(condition, self.table, keys, metrics)
            if reason and result.outcome is checks.CheckOutcome.PASSED:
                message = f"Check undecided, as the labels are incomplete: {condition}\n  {reason}"
                return checks.CheckResult(checks.CheckOutcome.UNDECIDED, message)
            return result

        checks.raise_for_checks(list(map(evaluate_check, conditions)))
