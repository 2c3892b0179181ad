"""Summarizes a date range of the source. A day with an invalid value is reported and left out."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from operator import or_

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.lineage import Inputs
from sqlmetrics.backends.duckdb.results import query_tables, to_records
from sqlmetrics.errors import DataError, Error
from sqlmetrics.execution import QueryRequest, QueryResult
from sqlmetrics.history_store.alignment import union_tables
from sqlmetrics.history_store.days import DateRange, add_days
from sqlmetrics.output.text import format_label
from sqlmetrics.queries.definition import QueryDefinition
from sqlmetrics.queries.label_notes import LabelNote
from sqlmetrics.queries.plan import QueryPlan
from sqlmetrics.redaction import mark_row_values
from sqlmetrics.stored_format import GROUP_PREFIX, REPEATED_KEYS

# With more, the whole refresh fails. Finding each takes up to 24 queries.
MAX_INVALID_DAYS = 5
_SEARCHED_DAY_COUNT = 4096


@dataclass(frozen=True)
class SourceSummaries:
    table: Table
    inputs: Inputs
    date_range: DateRange
    label_notes: Sequence[LabelNote]
    invalid_days: Mapping[datetime.date, DataError] = field(default_factory=dict)


def restrict_dates(request: QueryRequest, date_range: DateRange) -> QueryRequest:
    since, until = (day and str(day) for day in (date_range.since, date_range.until))
    return replace(
        request, options=request.options.with_values({opt.SINCE: since, opt.UNTIL: until})
    )


def _bisect_range(
    request: QueryRequest, date_range: DateRange, searched: tuple[datetime.date, datetime.date]
) -> Iterator[tuple[DateRange, QueryResult | DataError]]:
    """Yield the parts of a range that has failed. An open end is not divided beyond `searched`."""
    start, end = date_range.since or searched[0], date_range.until or searched[1]
    middle = add_days(start, (end - start).days // 2)
    for part in (replace(date_range, until=middle), replace(date_range, since=middle)):
        try:
            yield part, restrict_dates(request, part).fetch_result()
        except DataError as error:
            if ((part.until or searched[1]) - (part.since or searched[0])).days > 1:
                yield from _bisect_range(request, part, searched)
            else:
                yield part, error


def _describe_invalid_row(request: QueryRequest) -> str:
    """Group by every column that is read, so that the row's group keys are its values."""
    options = request.options
    columns = QueryPlan(request.definition, options).list_named_columns(opt.SOURCE)
    names = chain(columns.get(opt.KEY, ()), *columns.values())
    groups = tuple({name.lower(): name for name in names}.values())
    try:
        rows = to_records(
            replace(request, options=options.with_values({opt.BY: groups})).fetch_result().table
        )
    except Error:  # The day's own error is still reported.
        return ""
    for row in rows:
        values = ", ".join(f"{name} = {format_label(row[GROUP_PREFIX + name])}" for name in groups)
        return f"\n  {'The row' if row['is_invalid'] else 'A row with the rarest label'} has {mark_row_values(values)}."
    return ""


def _mark_repeated_keys(result: QueryResult) -> Table:
    if not (result.label_statistics and result.label_statistics.repeated_key_count):
        return result.table
    return query_tables(f"SELECT *, TRUE AS {REPEATED_KEYS} FROM summaries", summaries=result.table)


def summarize_source(
    request: QueryRequest, row_query: QueryDefinition, date_range: DateRange, today: datetime.date
) -> SourceSummaries:
    try:
        result = restrict_dates(request, date_range).fetch_result()
        return SourceSummaries(
            _mark_repeated_keys(result), result.inputs, date_range, result.label_notes
        )
    except DataError as error:
        first_error = error
    end = date_range.until or add_days(today, 2)
    searched = datetime.date.fromordinal(max(end.toordinal() - _SEARCHED_DAY_COUNT, 1)), end
    results, invalid_days = [], dict[datetime.date, DataError]()
    for part, outcome in _bisect_range(request, date_range, searched):
        if isinstance(outcome, QueryResult):
            results.append(outcome)
        elif part.since and part.until and len(invalid_days) < MAX_INVALID_DAYS:
            invalid_days[part.since] = outcome
        else:
            raise first_error from None
    if not invalid_days or not any(result.table.num_rows for result in results):
        raise first_error from None
    for day, day_error in invalid_days.items():
        day_request = restrict_dates(
            replace(request, definition=row_query), DateRange(day, add_days(day, 1))
        )
        invalid_days[day] = day_error.with_suffix(_describe_invalid_row(day_request))
    notes = max(results, key=lambda result: result.table.num_rows).label_notes
    table = union_tables(*map(_mark_repeated_keys, results))
    return SourceSummaries(
        table, reduce(or_, (r.inputs for r in results)), date_range, notes, invalid_days
    )
