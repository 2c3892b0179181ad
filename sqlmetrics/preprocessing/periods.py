"""Periods and date ranges. Nothing here depends on the connection's time zone."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlmetrics import options as opt
from sqlmetrics.preprocessing import columns
from sqlmetrics.templating import (
    IS_DISTRIBUTED,
    OptionExpression,
    Parameter,
    RaiseError,
    SqlNode,
    StringLiteral,
    Switch,
    When,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

_TIMEZONE = opt.TIMEZONE.parameter
_IS_UTC = op.equals(opt.TIMEZONE, "UTC")
DATE_PATTERN, _TIME_PATTERN = r"\d{4}[-/]\d\d?[-/]\d\d?", r"(T| +)\d\d?:\d\d?(:\d\d?(\.\d*)?)?"
# An offset, UTC or an IANA name. Other abbreviations are ambiguous: DuckDB reads BST as Bangladesh.
ZONE_SUFFIX_PATTERN = (
    r"(?i: ?(Z|UTC|GMT|[+-]\d\d(:?\d\d){0,2})| (UTC|GMT)[+-]\d\d?(:?\d\d)?| [a-z]+/[\w/+-]+)"
)
# For a full match. DuckDB's cast to TIMESTAMP would ignore any suffix, even PM.
NAIVE_TIME_PATTERN = f"{DATE_PATTERN}({_TIME_PATTERN} *)?"
ZONED_TIME_PATTERN = f"{DATE_PATTERN}{_TIME_PATTERN}{ZONE_SUFFIX_PATTERN} *"
_MICROSECONDS_PER_DAY = 86_400_000_000
# The days from 2010 to 2039, counted from 1970. Other days take the slower, general conversion.
_FIRST_CACHED_DAY, _END_CACHED_DAY = 14_610, 25_567


# SQL for the TIMESTAMPTZ of `{x}`, which is text that matches ZONED_TIME_PATTERN. It is NULL for an
# unknown zone. DuckDB rejects a space before an offset, and 1.5 rejects a zone without seconds.
INSTANT_TEMPLATE = r"""COALESCE(TRY_CAST({x} AS TIMESTAMPTZ), TRY_CAST(REGEXP_REPLACE(
    REPLACE(REPLACE(REGEXP_REPLACE({x}, '(?i)(Z|UTC|GMT) *$', '+00'), ' +', '+'), ' -', '-'),
    '([T ]\d+:\d+)([ +-])', '\1:00\2') AS TIMESTAMPTZ))"""


# `start_time`, or if it is NULL the current time in `zone_name`, minus `duration`.
SUBTRACTION_FORMULA = """GREATEST(TIMESTAMP '0001-01-01',
    COALESCE(CAST(start_time AS TIMESTAMP), DATE_TRUNC('second', TIMEZONE(zone_name, NOW())))
    - CAST(duration AS INTERVAL))"""


def format_date_error(column: OptionExpression[str | None]) -> SqlNode:
    message = (
        "Column '{}' holds infinity, or text that is not a date like 2024-01-31. "
        "Convert it to a finite DATE or TIMESTAMP first. A time zone in text must be an offset, "
        "UTC or a name like Europe/Paris."
    )
    return StringLiteral(op.format_text(message, column))


def parse_instant(text: SqlNode) -> SqlNode:
    """Return the TIMESTAMPTZ of ISO text with a zone suffix, and NULL for any other text."""
    instant = substitute_terms(INSTANT_TEMPLATE.format(x="x"), {"x": text})
    return t"CASE WHEN {columns.match_text(text, ZONED_TIME_PATTERN)} THEN {instant} END"


def parse_naive_time(text: SqlNode, type_name: str = "TIMESTAMP") -> SqlNode:
    """Return the TIMESTAMP of an ISO date or time without a suffix, and NULL for any other text."""
    # Spark's cast rejects slashes.
    castable = When(IS_DISTRIBUTED, t"REPLACE({text}, '/', '-')", text)
    return t"""CASE WHEN {columns.match_text(text, NAIVE_TIME_PATTERN)}
        THEN TRY_CAST({castable} AS {type_name}) END"""


def _to_utc_time(instant: SqlNode) -> SqlNode:
    """Ten times as fast as TIMEZONE."""
    return t"MAKE_TIMESTAMP(EPOCH_US(TRY_CAST({instant} AS TIMESTAMPTZ)))"


def _to_local_time(instant: SqlNode) -> SqlNode:
    return When(
        _IS_UTC,
        _to_utc_time(instant),
        t"TIMEZONE({_TIMEZONE}, TRY_CAST({instant} AS TIMESTAMPTZ))",
    )


def _find_first_instant(local_time: SqlNode, *, keeps_minutes: bool = False) -> SqlNode:
    """Return the first instant at which the local time is at least `local_time`.

    TIMEZONE alone returns the second occurrence of a repeated time, and for a skipped time an
    instant after the end of the gap. With `keeps_minutes` that instant is the result, as in Spark.
    """
    latest = t"TIMEZONE({_TIMEZONE}, {local_time})"
    at_previous_offset = t"TIMEZONE({_TIMEZONE}, {local_time} - INTERVAL 1 DAY) + INTERVAL 24 HOUR"
    end_of_gap = t"TIMEZONE({_TIMEZONE}, DATE_TRUNC('hour', {local_time}))"
    candidates = [
        t"CASE WHEN TIMEZONE({_TIMEZONE}, {instant}) >= {local_time} THEN {instant} END"
        for instant in [at_previous_offset, *[end_of_gap] * (not keeps_minutes)]
    ]
    return When(_IS_UTC, latest, t"LEAST({latest}, {candidates})")


def _convert_local_to_utc(local_time: SqlNode) -> SqlNode:
    converted = When(
        IS_DISTRIBUTED,
        t"LOCAL_TO_UTC({_TIMEZONE}, {local_time})",
        _to_utc_time(_find_first_instant(local_time, keeps_minutes=True)),
    )
    return When(_IS_UTC, local_time, converted)


# This and `add_duration` read `DateColumn.time_columns`, and give a TIMESTAMP in UTC.
UTC_TIME = When(
    _IS_UTC, "local_time", t"COALESCE(zoned_time, {_convert_local_to_utc('local_time')})"
)


def add_duration(duration: opt.Option[str | None]) -> SqlNode:
    """Hours are elapsed time. Longer units follow the local calendar, where a day may have 25 hours."""
    interval = t"CAST({duration.parameter} AS INTERVAL)"
    return When(
        op.matches(duration, "h(ours)?$"),
        t"{UTC_TIME} + {interval}",
        _convert_local_to_utc(t"local_time + {interval}"),
    )


def _build_utc_offset(day: str) -> SqlNode:
    midnight = t"{day} * {_MICROSECONDS_PER_DAY}"
    return t"EPOCH_US(TIMEZONE({_TIMEZONE}, MAKE_TIMESTAMPTZ({midnight}))) - {midnight}"


def _convert_zoned_column(column: SqlNode) -> SqlNode:
    """A lookup of the day's offset takes a third as long as TIMEZONE, unless it changes that day."""
    microseconds = t"EPOCH_US(TRY_CAST({column} AS TIMESTAMPTZ))"
    today, tomorrow = _build_utc_offset("day"), _build_utc_offset("day + 1")
    exact = _to_local_time(column)
    by_lookup = t"""COALESCE(MAKE_TIMESTAMP({microseconds} + (
        SELECT LIST(CASE WHEN {today} = {tomorrow} THEN {today} END ORDER BY day ASC)
        FROM RANGE({_FIRST_CACHED_DAY}, {_END_CACHED_DAY}) AS days(day)
    )[GREATEST({microseconds} // {_MICROSECONDS_PER_DAY} - {_FIRST_CACHED_DAY - 1}, 0)]), {exact})"""
    # EPOCH_US is NULL for infinity. A direct cast would fail under `disable_timestamptz_casts`.
    in_utc = t"COALESCE({exact}, TRY_CAST(CAST({column} AS VARCHAR) AS TIMESTAMP))"
    return When(IS_DISTRIBUTED, exact, When(_IS_UTC, in_utc, by_lookup))


def _convert_text_column(text: SqlNode) -> SqlNode:
    """Naive text is a local time. Invalid text becomes infinity, which row validation reports."""
    # The LIKE tests save a regular expression per row on the most common zoned forms.
    naive = t"""CASE WHEN {text} LIKE '%Z' OR {text} LIKE '%+%' THEN NULL ELSE {parse_naive_time(text)} END"""
    return t"""CASE WHEN {text} IS NOT NULL THEN COALESCE({naive},
        {_to_local_time(parse_instant(text))}, CAST('infinity' AS TIMESTAMP)) END"""


def _truncate_time(time: SqlNode, grain: str) -> SqlNode:
    match grain:
        case "all":  # One NULL period, and an infinite one for row validation to report.
            return t"CASE WHEN ISINF({time}) THEN CAST({time} AS DATE) END"
        case "hour":
            return t"DATE_TRUNC('hour', {time})"
        case "day":
            return t"CAST({time} AS DATE)"
    return t"CAST(DATE_TRUNC('{grain}', {time}) AS DATE)"


@dataclass(frozen=True)
class DateColumn(columns.SourceColumn):
    # The option that names it.
    option: opt.Option[str | None] = opt.DATE

    def _select_by_date_type(
        self, use_local_time: Callable[[SqlNode], SqlNode], zoned: SqlNode, text: SqlNode
    ) -> SqlNode:
        cases = {
            columns.DATE: use_local_time(t"TRY_CAST({self.value} AS DATE)"),
            columns.NAIVE_TIMESTAMP: use_local_time(t"TRY_CAST({self.value} AS TIMESTAMP)"),
            columns.ZONED_TIMESTAMP: zoned,
            columns.TEXT: text,
        }
        message = (
            f"Column '{{}}' does not hold dates. Give {self.option} a date or timestamp column."
        )
        return self.select_by_type(cases, RaiseError(op.format_text(message, self.type.columns)))

    @property
    def time_columns(self) -> SqlNode:
        """`local_time`, which is infinite if the value is invalid, and its `zoned_time` in UTC, if any."""
        local_time = self._select_by_date_type(
            lambda time: t"CAST({time} AS TIMESTAMP)",
            _convert_zoned_column(self.value),
            _convert_text_column(self.as_text),
        )
        zoned_time = self._select_by_date_type(
            lambda _: "CAST(NULL AS TIMESTAMP)",
            _to_utc_time(self.value),
            _to_utc_time(parse_instant(self.as_text)),
        )
        return [t"{local_time} AS local_time", When(~_IS_UTC, t"{zoned_time} AS zoned_time")]

    def build_period(self, grain: OptionExpression[str]) -> SqlNode:
        """Return the local start of the row's period."""

        def truncate_time(time: SqlNode) -> SqlNode:
            return Switch(grain, opt.GRAINS, lambda choice: _truncate_time(time, choice))

        zoned, text = _convert_zoned_column(self.value), _convert_text_column(self.as_text)
        return self._select_by_date_type(truncate_time, truncate_time(zoned), truncate_time(text))

    def compare_to_bound(self, bound: Parameter, *, is_start: bool) -> SqlNode:
        """Return whether the row is at or after a start, or else before an end."""
        has_offset = op.matches(bound.value, f"^{ZONED_TIME_PATTERN}$")
        naive_bound = t"CAST({bound} AS TIMESTAMP)"
        instant = When(
            has_offset, t"CAST({bound} AS TIMESTAMPTZ)", _find_first_instant(naive_bound)
        )
        local_bound = When(has_offset, _to_local_time(bound), naive_bound)
        return self._compare_to_time(local_bound, instant, is_start=is_start)

    def is_before(self, local_time: SqlNode) -> SqlNode:
        bound = t"CAST({local_time} AS TIMESTAMP)"
        return self._compare_to_time(bound, _find_first_instant(bound), is_start=False)

    def _compare_to_time(
        self, local_bound: SqlNode, instant: SqlNode, *, is_start: bool
    ) -> SqlNode:
        def compare_time(time: SqlNode, limit: SqlNode = local_bound) -> SqlNode:
            return t"{time} >= {limit}" if is_start else t"{time} < {limit}"

        # A zoned column is compared as it is stored, so that DuckDB can skip row groups.
        zoned = compare_time(t"TRY_CAST({self.value} AS TIMESTAMPTZ)", instant)
        # Invalid text passes, so that row validation reports it.
        text = t"""COALESCE({compare_time(parse_naive_time(self.as_text))},
            {compare_time(parse_instant(self.as_text), instant)}, {self.value} IS NOT NULL)"""
        return self._select_by_date_type(compare_time, zoned, text)


DATE_COLUMN = DateColumn(opt.DATE)
