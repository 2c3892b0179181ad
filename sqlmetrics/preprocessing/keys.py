"""Equality of key columns whose types differ between two relations.

Keys match by value. Where an engine's implicit cast would round a value or assume a time zone,
the keys are an error instead.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.columns import SourceColumn, match_text
from sqlmetrics.preprocessing.messages import mark_row_values, truncate_value
from sqlmetrics.preprocessing.periods import (
    NAIVE_TIME_PATTERN,
    ZONED_TIME_PATTERN,
    parse_instant,
    parse_naive_time,
)
from sqlmetrics.templating import (
    IS_DISTRIBUTED,
    IS_MACRO,
    Condition,
    Conjunction,
    ForEach,
    Names,
    OptionExpression,
    RaiseError,
    SqlNode,
    StateValue,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op

_MAX_DECIMAL_WIDTH = 38
# By floating-point type, the magnitude below which it holds every integer.
_EXACT_INTEGER_LIMITS = {columns.FLOAT: 2**24, columns.DOUBLE: 2**53}
_COMPARABLE_TYPES = (columns.NUMERIC, columns.NAIVE_TIME, columns.ZONED_TIMESTAMP)


def _have_same_digits(left: SqlNode, right: SqlNode) -> SqlNode:
    """Compare the significant digits of a number and of its conversion, which may be rounded."""
    left, right = (
        rt"TRIM(REGEXP_REPLACE(CAST({number} AS VARCHAR), '[eE].*|\D', '', 'g'), '0')"
        for number in (left, right)
    )
    return t"{left} = {right}"


def _cast_to_integer(value: SqlNode) -> SqlNode:
    """Spark has no HUGEINT."""
    as_decimal = t"TRY_CAST({value} AS DECIMAL({_MAX_DECIMAL_WIDTH}, 0))"
    return When(IS_DISTRIBUTED, as_decimal, t"TRY_CAST({value} AS HUGEINT)")


def _parse_exact_number(text: SqlNode, scale: int | None) -> SqlNode:
    """Return an integer, or a DECIMAL with `scale`. It is NULL if the cast would round."""
    number = (
        _cast_to_integer(text)
        if scale is None
        else t"TRY_CAST({text} AS DECIMAL({_MAX_DECIMAL_WIDTH}, {scale}))"
    )
    return t"""CASE WHEN {match_text(text, "[0-9]+")} THEN {number}
        WHEN {match_text(text, columns.NUMBER_PATTERN)} THEN CASE WHEN {_have_same_digits(text, number)}
        THEN {number} END END"""


def format_key(names: OptionExpression[Names]) -> SqlNode:
    """Return the key of a row of `source`, for a message."""

    def format_column(column: OptionExpression[str], _: object) -> SqlNode:
        name = StringLiteral(op.format_text("{} = ", column))
        return t"{name} || {truncate_value(SourceColumn(column).value)}"

    return t"CONCAT_WS(', ', {ForEach(names, format_column)})"


def is_complete_key(names: OptionExpression[Names]) -> SqlNode:
    return Conjunction(
        ForEach(names, lambda column, _: t"{SourceColumn(column).nan_as_null} IS NOT NULL")
    )


def needs_key_validation(names: OptionExpression[Names], *relations: str) -> Condition:
    """Return whether `KeyPair` may report an error for one of `names`. A macro cannot know."""

    def has_mixed_types(names: Names, column_types: Mapping[tuple[str, str], str]) -> bool:
        pairs = ({column_types[r, name.lower()] for r in relations} for name in names or ())
        # These types hold every integer exactly.
        exact_types = f"{columns.INTEGER}|{columns.TEXT}"
        return any(
            len(pair) > 1 and not all(re.fullmatch(exact_types, name) for name in pair)
            for pair in pairs
        )

    column_types = StateValue(lambda state: state.column_types)
    return IS_MACRO | op.apply_in_python(has_mixed_types, names, column_types)


@dataclass(frozen=True)
class KeyPair:
    """One side of a join on a key column. Only the type of `other` is read."""

    column: SourceColumn
    other: SourceColumn

    def _select_by_types(
        self, cases: Mapping[str, Mapping[str, SqlNode]], otherwise: SqlNode
    ) -> SqlNode:
        """`cases` is indexed by the type of `column`, and then by that of `other`."""
        by_type = {
            pattern: self.other.select_by_type(by_other_type, otherwise)
            for pattern, by_other_type in cases.items()
        }
        return self.column.select_by_type(by_type, otherwise)

    @property
    def converted(self) -> SqlNode:
        """The value to join on. A file's text 007 and a table's integer 7 are one ID.

        A macro cannot choose an expression's type by a column's, so it converts nothing.
        """
        value, text = self.column.value, self.column.as_text
        is_number = match_text(text, columns.NUMBER_PATTERN)
        # Via text, since DuckDB's cast from DECIMAL does not always return the nearest value.
        to_floating_point: dict[str, SqlNode] = {
            name: t"CASE WHEN {is_number} THEN TRY_CAST({text} AS {name}) END"
            for name in _EXACT_INTEGER_LIMITS
        }
        from_text: dict[str, SqlNode] = {
            columns.INTEGER: _parse_exact_number(text, None),
            **{
                rf"DECIMAL\(\d+,{scale}\)": _parse_exact_number(text, scale)
                for scale in range(_MAX_DECIMAL_WIDTH + 1)
            },
            **to_floating_point,
            "TIMESTAMP_NS": parse_naive_time(text, "TIMESTAMP_NS"),
            columns.NAIVE_TIME: parse_naive_time(text),
            columns.ZONED_TIMESTAMP: parse_instant(text),
            **{name: t"TRY_CAST({text} AS {name})" for name in (columns.BOOLEAN, "TIME", "UUID")},
        }
        cases: dict[str, Mapping[str, SqlNode]] = {
            columns.TEXT: from_text,
            columns.DECIMAL: to_floating_point,
            # DuckDB would compare it with a signed integer as DOUBLE.
            "UHUGEINT": {"(TINY|SMALL|BIG|HUGE)INT|INTEGER": t"TRY_CAST({value} AS HUGEINT)"},
        }
        unconverted = self.column.nan_as_null
        return When(IS_MACRO, unconverted, self._select_by_types(cases, unconverted))

    def _format_message(self, template: str) -> OptionExpression[str]:
        """Fill the `{}` of `template` with the column's name, its relation and the other relation."""
        relations = (
            "the source" if side.relation == "source" else f"`{side.relation}`"
            for side in (self.column, self.other)
        )
        return op.format_text(template, self.column.name, *relations)

    def _report_value(self, is_invalid: SqlNode, cause: str) -> SqlNode:
        message = self._format_message(
            f"Column '{{}}' of {{}} has a key that cannot be matched in {{}}, {cause}. "
            "Give both columns the same type. Key: "
        )
        value = mark_row_values(truncate_value(self.column.value))
        return t"CASE WHEN {is_invalid} THEN {StringLiteral(message)} || {value} END"

    def check_types(self, node: SqlNode, *, converts_text: bool) -> SqlNode:
        """Return `node`, or raise an error if the two types cannot be compared."""
        message = self._format_message(
            "Column '{}' has incompatible types in {} and in {}, such as a number and a date, "
            f"{'' if converts_text else 'text and a number, '}"
            "or timestamps with and without a time zone. Cast one."
        )
        also_comparable = f"{columns.UNTYPED}|{columns.TEXT}" if converts_text else columns.UNTYPED
        cases: dict[str, SqlNode] = {also_comparable: node}
        for pattern in _COMPARABLE_TYPES:
            cases[pattern] = self.other.select_by_type(
                {f"{pattern}|{also_comparable}": node}, RaiseError(message)
            )
        return self.column.select_by_type(cases, node)

    @property
    def rounding_error(self) -> SqlNode:
        """A message if the other column's floating-point type rounds the row's value, or else NULL."""
        value, text = self.column.value, self.column.as_text
        as_double = t"TRY_CAST({value} AS DOUBLE)"

        def changes_digits(type_name: str) -> SqlNode:
            is_exact = _have_same_digits(text, t"TRY_CAST({text} AS {type_name})")
            return t"{match_text(text, columns.NUMBER_PATTERN)} AND NOT {is_exact}"

        def changes_integer(type_name: str) -> SqlNode:
            round_trip = _cast_to_integer(t"TRY_CAST({value} AS {type_name})")
            return t"""ABS({as_double}) >= {_EXACT_INTEGER_LIMITS[type_name]}
                AND {round_trip} IS DISTINCT FROM {_cast_to_integer(value)}"""

        cases: dict[str, Mapping[str, SqlNode]] = {
            columns.INTEGER: {name: changes_integer(name) for name in _EXACT_INTEGER_LIMITS},
            f"{columns.DECIMAL}|{columns.TEXT}": {
                name: changes_digits(name) for name in _EXACT_INTEGER_LIMITS
            },
            columns.DOUBLE: {
                columns.FLOAT: t"CAST(TRY_CAST({value} AS FLOAT) AS DOUBLE) <> {as_double}"
            },
        }
        is_rounded = self._select_by_types(cases, "FALSE")
        return self._report_value(is_rounded, "whose floating-point type rounds it")

    @property
    def time_zone_error(self) -> SqlNode:
        """A message if the row's text has a zone and the other column has none, or the reverse."""
        text = self.column.as_text
        cases = {
            columns.NAIVE_TIME: match_text(text, ZONED_TIME_PATTERN),
            columns.ZONED_TIMESTAMP: match_text(text, NAIVE_TIME_PATTERN),
        }
        is_mismatched = self._select_by_types({columns.TEXT: cases}, "FALSE")
        return self._report_value(is_mismatched, "since only one of them has a time zone")
