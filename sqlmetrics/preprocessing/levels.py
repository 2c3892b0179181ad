"""The *levels* of the columns that `segments` searches: a category, or the index of a range."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.preprocessing import columns
from sqlmetrics.templating import Branch, Case, Cte, Granularity, Identifier, SqlNode, StringLiteral

DEFAULT_RANGE_COUNT, MAX_RANGE_COUNT = 5, 10
_SAMPLE_ROW_COUNT = 100_000
_ORDERED_TYPES = "|".join(
    (
        columns.INTEGER,
        columns.FRACTIONAL,
        columns.DATE,
        columns.NAIVE_TIMESTAMP,
        columns.ZONED_TIMESTAMP,
    )
)


def build_sample(values: SqlNode, rows: SqlNode) -> Cte:
    """Sample by row number, so that the same table always gives the same sample."""
    query = t"""SELECT {values} FROM {rows} AS source QUALIFY HASH(ROW_NUMBER() OVER ()) % (
        SELECT CAST(1 + COUNT(*) // {_SAMPLE_ROW_COUNT} AS UBIGINT) FROM {rows}) = 0"""
    return Cte(
        "sampled_rows", "A deterministic sample, for quantiles.", query, is_materialized=True
    )


@dataclass(frozen=True)
class LevelColumn:
    """A column to search. The names that it adds to the user's rows have spaces, to be unique."""

    name: str
    type_name: str
    # Its position in `columns`, from 1.
    index: int

    def _has_type(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.type_name))

    @property
    def has_ranges(self) -> bool:
        return self._has_type(_ORDERED_TYPES)

    @property
    def may_have_nan(self) -> bool:
        return self._has_type(columns.FLOATING_POINT)

    @property
    def has_nan(self) -> Identifier:
        return Identifier(f"sqlmetrics has nan {self.index}")

    @property
    def level_name(self) -> str:
        return f"sqlmetrics level {self.index}"

    @property
    def edges(self) -> Identifier:
        return Identifier(f"sqlmetrics edges {self.index}")

    def get_edge(self, number: int) -> Identifier:
        return Identifier(f"sqlmetrics edge {self.index} {number}")

    def build_edges(self, sample: Cte, range_count: int) -> SqlNode:
        """Return the upper ends of all ranges but the last. With few values, each is a range."""
        quantiles = [str(number / range_count) for number in range(1, range_count)]
        # Rounded to a tenth of the narrowest range, so that a segment is easy to read.
        rounded = """LIST_TRANSFORM(cuts, lambda cut: CAST_TO_TYPE(ROUND(CAST(cut AS DOUBLE), CAST(1 - FLOOR(LOG10(
            COALESCE(LIST_MIN(LIST_TRANSFORM(cuts[2:], lambda later, position: CAST(later AS DOUBLE) - cuts[position])),
            NULLIF(ABS(cuts[1]), 0), 1))) AS INTEGER)), highest))"""
        return t"""(SELECT LIST_FILTER(LIST_SORT(LIST_DISTINCT(CASE WHEN LEN(distinct_values) <= {MAX_RANGE_COUNT}
                THEN distinct_values ELSE {rounded if self._has_type(columns.FRACTIONAL) else "cuts"} END)),
                lambda edge: edge < highest)
            FROM (SELECT LIST(DISTINCT x) AS distinct_values, MAX(x) AS highest,
                    LIST_SORT(LIST_DISTINCT(QUANTILE_DISC(x, [{quantiles}]))) AS cuts
                  FROM (SELECT {Identifier(self.name)} AS x FROM {sample}) WHERE ISFINITE(x)))"""

    def build_level(self) -> SqlNode:
        value = Identifier(self.name, table="source")
        if not self.has_ranges:
            return value

        def count_exceeded_edges(range_count: int) -> SqlNode:
            """A sum has no branches, and is faster than a CASE."""
            tests = (
                t"CAST(({value} > {self.get_edge(n)}) IS TRUE AS TINYINT)"
                for n in range(1, range_count)
            )
            return reduce(lambda left, right: t"{left} + {right}", tests)

        return t"""CASE WHEN {columns.SourceColumn(self.name).nan_as_null} IS NULL THEN NULL
            WHEN {self.get_edge(DEFAULT_RANGE_COUNT)} IS NULL THEN {count_exceeded_edges(DEFAULT_RANGE_COUNT)}
            ELSE {count_exceeded_edges(MAX_RANGE_COUNT)} END"""

    def _format_value(self, value: SqlNode, as_sql: bool) -> SqlNode:
        text = t"CAST({value} AS VARCHAR)"
        if self._has_type(columns.ZONED_TIMESTAMP):  # The cast would use the connection's zone.
            text = t"CAST(MAKE_TIMESTAMP(EPOCH_US({value})) AS VARCHAR) || '+00'"
        if as_sql and self._has_type(columns.DOUBLE):
            # With all its digits, a DECIMAL literal can round to the next DOUBLE.
            return rt"REGEXP_REPLACE({text}, '^([-0-9.]{{15,}})$', '\1e0')"
        if as_sql and not self._has_type(columns.NUMERIC):
            return t"'''' || REPLACE({text}, '''', '''''') || ''''"
        return text

    def describe_level(self, level: str, *, as_sql: bool) -> SqlNode:
        """Describe a level, given as text, in words or as a SQL condition. It reads `Levels.statistics`."""
        name = StringLiteral(quote_identifier(self.name) if as_sql else self.name)
        description = t"{name} || ' = ' || {self._format_value(level, as_sql)}"
        if self.has_ranges:
            low, high = (t"{self.edges}[CAST({level} AS INTEGER) + {offset}]" for offset in (0, 1))
            low_text, high_text = (self._format_value(edge, as_sql) for edge in (low, high))
            lower_bound = (
                t"{name} || ' > ' || {low_text} || ' AND '" if as_sql else t"{low_text} || ' < '"
            )
            is_one_value = t"{low} + 1 = {high}" if self._has_type(columns.INTEGER) else "FALSE"
            description = t"""CASE WHEN {is_one_value} THEN {name} || ' = ' || {high_text}
                WHEN {low} IS NULL AND {high} IS NULL THEN {name} || ' IS NOT NULL'
                WHEN {low} IS NULL THEN {name} || ' <= ' || {high_text}
                WHEN {high} IS NULL THEN {name} || ' > ' || {low_text}
                ELSE {lower_bound} || {name} || ' <= ' || {high_text} END"""
        description = t"CASE WHEN {level} IS NULL THEN {name} || ' IS NULL' ELSE {description} END"
        if not (as_sql and self.may_have_nan):
            return description
        # NaN is in the NULL level. On Parquet, isnan() and comparisons use statistics that omit NaN.
        is_number = StringLiteral(
            "(isfinite({0}) OR isinf({0}))".format(quote_identifier(self.name))
        )
        return t"""CASE WHEN {self.has_nan} IS NOT TRUE THEN {description}
            WHEN {level} IS NULL THEN {is_number} || ' IS NOT TRUE'
            ELSE {description} || ' AND ' || {is_number} END"""


class Levels:
    """`rows` has the source's columns and each column's level. `edges` and `statistics` have one row."""

    def __init__(
        self, source: SqlNode, level_columns: Sequence[LevelColumn], range_count: int
    ) -> None:
        self.columns = level_columns
        ranged = [column for column in level_columns if column.has_ranges]
        sample = build_sample(
            [Identifier(column.name, table="source") for column in ranged], source
        )
        lists = [
            t"{column.build_edges(sample, range_count)} AS {column.edges}" for column in ranged
        ]
        items = [
            t"{column.edges}[{number}] AS {column.get_edge(number)}"
            for column in ranged
            for number in range(1, MAX_RANGE_COUNT)
        ]
        self.edges = Cte(
            "range_edges",
            "The quantiles that divide each numeric or date column into ranges.",
            t"""SELECT *, {items} FROM (SELECT 0 AS "sqlmetrics edges", {lists})""",
            is_materialized=True,
        )
        nan_tests = [
            t"BOOL_OR(ISNAN({Identifier(column.name)})) AS {column.has_nan}"
            for column in ranged
            if column.may_have_nan
        ]
        with_nan_tests = Cte(
            "level_statistics",
            "The edges, and whether each floating-point column has NaN.",
            t"SELECT * FROM {self.edges} CROSS JOIN (SELECT {nan_tests} FROM {source})",
        )
        self.statistics = with_nan_tests if nan_tests else self.edges
        levels = [
            t"{column.build_level()} AS {Identifier(column.level_name)}" for column in level_columns
        ]
        query = t"SELECT source.*, {levels} FROM {source} AS source CROSS JOIN {self.edges}"
        self.rows = Cte(
            "rows_with_levels",
            "Each row's category or range in each column.",
            query,
            Granularity.ROWS,
        )

    def describe_level(self, column_index: str, level: str, *, as_sql: bool) -> SqlNode:
        """Describe a level of the column whose index is in `column_index`."""
        return Case(
            [
                Branch(t"{column_index} = {c.index}", c.describe_level(level, as_sql=as_sql))
                for c in self.columns
            ]
        )
