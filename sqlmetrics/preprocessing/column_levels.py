"""The *level* of each value of a list of columns, whose types need not be known, as in a macro.

A level has its column's type. It is the value itself, or for a number or a date with many values
the upper *edge* of the value's range. The last edge stands for all higher values, and is
repeated if there are fewer ranges.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

from sqlmetrics import options as opt
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.templating import (
    FALSE,
    ByType,
    Condition,
    Cte,
    ForEach,
    Identifier,
    Names,
    OptionExpression,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op

_RANGE_COUNT, _MAX_CATEGORY_COUNT, _SAMPLE_VALUE_COUNT = 5, 10, 100_000
_NUMBERS = f"{columns.INTEGER}|{columns.FRACTIONAL}"
_ORDERED = f"{_NUMBERS}|{columns.NAIVE_TIME}|{columns.ZONED_TIMESTAMP}"
_PROFILE_PREFIX = "sqlmetrics profile "
# Rounded to a tenth of the narrowest range, so that a segment is easy to read.
_ROUNDED_CUTS = """LIST_TRANSFORM(cuts, lambda cut: COALESCE(TRY(CAST_TO_TYPE(ROUND(TRY_CAST(cut AS DOUBLE),
    TRY_CAST(1 - FLOOR(LOG10(COALESCE(NULLIF(LIST_MIN(LIST_TRANSFORM(cuts[2:],
        lambda later, position: TRY_CAST(later AS DOUBLE) - TRY_CAST(cuts[position] AS DOUBLE))), 0),
    NULLIF(ABS(TRY_CAST(cuts[1] AS DOUBLE)), 0), 1))) AS INTEGER)), cut)), cut))"""

type _Name = OptionExpression[str]


def _format_literal(text: str) -> SqlNode:
    """Quote a long number too, since as a DECIMAL literal it could round to the next DOUBLE."""
    return t"""CASE WHEN is_number AND REGEXP_FULL_MATCH({text}, '[-0-9.]{{1,14}}') THEN {text}
        ELSE '''' || REPLACE({text}, '''', '''''') || '''' END"""


# These two read `ColumnLevels.describe_level`.
SEGMENT_LABEL = """CASE WHEN NOT is_range THEN level_text
    WHEN low_text IS NULL THEN COALESCE('<= ' || high_text, 'not NULL')
    ELSE COALESCE('(' || low_text || ', ' || high_text || ']', '> ' || low_text) END"""
_COLUMN = """'"' || REPLACE(column_name, '"', '""') || '"'"""
# On Parquet, isnan() and comparisons use statistics that omit NaN.
_IS_NOT_NAN = t"'(isfinite(' || {_COLUMN} || ') OR isinf(' || {_COLUMN} || '))'"
SEGMENT_CONDITION = t"""CASE WHEN level_text IS NULL AND has_nan THEN {_IS_NOT_NAN} || ' IS NOT TRUE'
    WHEN level_text IS NULL THEN {_COLUMN} || ' IS NULL'
    WHEN NOT is_range THEN {_COLUMN} || ' = ' || {_format_literal("level_text")}
    ELSE CONCAT_WS(' AND ', {_COLUMN} || ' > ' || {_format_literal("low_text")},
        {_COLUMN} || ' <= ' || {_format_literal("high_text")},
        CASE WHEN has_nan THEN {_IS_NOT_NAN}
        WHEN low_text IS NULL AND high_text IS NULL THEN {_COLUMN} || ' IS NOT NULL' END) END"""


@dataclass(frozen=True, eq=False)
class ColumnLevels:
    """The expressions read `profiles`, so a query must join that."""

    names: OptionExpression[Names]
    # The rows that the ranges are fitted on. Without them, each value is a level.
    rows: SqlNode = None
    # Of each column's name within the rows.
    prefix: str = ""

    def _get_column(self, name: _Name) -> SourceColumn:
        original = op.format_text(self.prefix + "{}", name) if self.prefix else None
        return SourceColumn(name, original=original, prefix=self.prefix)

    def _may_have_ranges(self, name: _Name) -> Condition:
        return FALSE if self.rows is None else SourceColumn(name).may_have_type(_ORDERED)

    def _build_profile(self, name: _Name) -> SqlNode:
        """Return a struct with `edges`, which is NULL if each value is a level, and `has_nan`."""
        column = SourceColumn(name)
        row_count = When(opt.COUNT.is_given, SourceColumn(opt.COUNT).as_double, "1")

        def select_values(pattern: str) -> SqlNode:
            """DuckDB reads no row for any other type."""
            return t"""(SELECT {column.value} AS x, {row_count} AS row_count FROM {self.rows} AS source
                WHERE {column.select_by_type({pattern: "TRUE"}, "FALSE")})"""

        values, floats = select_values(_ORDERED), select_values(columns.FLOATING_POINT)
        is_finite = ByType(
            "x", column.type, {columns.FLOATING_POINT: "ISFINITE(TRY_CAST(x AS DOUBLE))"}, "TRUE"
        )
        # A sample of values, unlike one of row numbers, does not depend on the order of the rows.
        # As a filter on the rows, it would be a slow nested loop join.
        sample = t"""SELECT CASE WHEN HASH(x) % (SELECT CAST(1 + APPROX_COUNT_DISTINCT(x)
                // {_SAMPLE_VALUE_COUNT} AS UBIGINT) FROM {values}) = 0 THEN x END AS x, row_count
            FROM {values} WHERE row_count > 0 AND {is_finite}"""
        counts = (
            t"SELECT x, SUM(row_count) AS row_count FROM ({sample}) GROUP BY x HAVING COUNT(x) > 0"
        )
        quantiles = [
            t"MIN(CASE WHEN {_RANGE_COUNT} * cumulative_count >= {number} * total_count THEN x END)"
            for number in range(1, _RANGE_COUNT)
        ]
        cuts = ByType("highest", column.type, {columns.FRACTIONAL: _ROUNDED_CUTS}, "cuts")
        return t"""(SELECT {{'edges': CASE WHEN value_count > {_MAX_CATEGORY_COUNT} THEN LIST_RESIZE(
                LIST_FILTER(LIST_SORT(LIST_DISTINCT({cuts})), lambda edge: edge < highest),
                {_RANGE_COUNT}, highest) END,
                'has_nan': (SELECT BOOL_OR(ISNAN(TRY_CAST(x AS DOUBLE))) IS TRUE FROM {floats})}}
            FROM (SELECT COUNT(*) AS value_count, MAX(x) AS highest, LIST_SORT(LIST_DISTINCT([{quantiles}])) AS cuts
                FROM (SELECT x, SUM(row_count) OVER (ORDER BY x ASC ROWS UNBOUNDED PRECEDING) AS cumulative_count,
                    SUM(row_count) OVER () AS total_count FROM ({counts}))))"""

    @cached_property
    def profiles(self) -> Cte:
        profiles = ForEach(
            self.names,
            lambda name, _: When(
                self._may_have_ranges(name),
                t"{self._build_profile(name)} AS {Identifier(name, _PROFILE_PREFIX)}",
            ),
        )
        return Cte(
            "column_profiles",
            "The quantiles that divide each numeric or date column into ranges.",
            t"""SELECT 0 AS "sqlmetrics profiles", {profiles}""",
            is_materialized=True,
        )

    @staticmethod
    def _get_profile_field(name: _Name, field: str) -> SqlNode:
        return t"STRUCT_EXTRACT({Identifier(name, _PROFILE_PREFIX)}, '{field}')"

    def build_level(self, name: _Name) -> SqlNode:
        """Return the level of a row of `source`. That of NaN is NULL."""
        column, edges = self._get_column(name), self._get_profile_field(name, "edges")
        value = column.nan_as_null
        # A sum has no branches, and is faster than a CASE.
        index = reduce(
            lambda total, number: t"{total} + CAST({value} > {edges}[{number}] AS INTEGER)",
            range(1, _RANGE_COUNT),
            t"1",
        )
        level = t"CASE WHEN {edges} IS NULL THEN {value} ELSE LIST_EXTRACT({edges}, {index}) END"
        ranged = column.select_by_type({_ORDERED: level}, column.value)
        return When(self._may_have_ranges(name), ranged, column.nan_as_null)

    def format_value(self, name: _Name, value: SqlNode) -> SqlNode:
        # The cast of a zoned timestamp would use the connection's zone.
        in_utc = (
            t"CAST(MAKE_TIMESTAMP(EPOCH_US(TRY_CAST({value} AS TIMESTAMPTZ))) AS VARCHAR) || '+00'"
        )
        text = t"CAST({value} AS VARCHAR)"
        zoned = t"COALESCE({in_utc}, {text})"
        return ByType(value, self._get_column(name).type, {columns.ZONED_TIMESTAMP: zoned}, text)

    def describe_level(self, name: _Name, level: SqlNode) -> SqlNode:
        """Return the columns that SEGMENT_LABEL and SEGMENT_CONDITION read."""
        edges = self._get_profile_field(name, "edges")
        position = t"LIST_POSITION({edges}, {level})"
        low, high = (
            t"{edges}[{position} - 1]",
            t"CASE WHEN {level} < LIST_LAST({edges}) THEN {level} END",
        )
        range_columns = {
            "is_range": (t"{level} IS NOT NULL AND {edges} IS NOT NULL", "FALSE"),
            "low_text": (self.format_value(name, low), "CAST(NULL AS VARCHAR)"),
            "high_text": (self.format_value(name, high), "CAST(NULL AS VARCHAR)"),
            "has_nan": (self._get_profile_field(name, "has_nan"), "FALSE"),
        }
        is_number = ByType(level, self._get_column(name).type, {_NUMBERS: "TRUE"}, "FALSE")
        return [
            t"{StringLiteral(name)} AS column_name",
            t"{self.format_value(name, level)} AS level_text",
            t"{is_number} AS is_number",
            [
                t"{When(self._may_have_ranges(name), *values)} AS {alias}"
                for alias, values in range_columns.items()
            ],
        ]
