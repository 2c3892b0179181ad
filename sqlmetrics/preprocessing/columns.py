"""References to the columns of a user's relation, and patterns for DuckDB's type names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.templating import (
    IS_MACRO,
    ByType,
    ColumnType,
    Condition,
    Identifier,
    OptionExpression,
    RaiseError,
    SqlNode,
    StateValue,
    StringLiteral,
)
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.expressions import Operand

# The type of a column that has only NULLs.
UNTYPED = '"?NULL"?'
BOOLEAN = "BOOLEAN"
INTEGER = f"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|{UNTYPED}"
FLOAT, DOUBLE = "FLOAT", "DOUBLE"
FLOATING_POINT = f"{FLOAT}|{DOUBLE}"
DECIMAL = r"DECIMAL\([0-9,]*\)"
FRACTIONAL = f"{FLOATING_POINT}|{DECIMAL}"
NUMERIC = f"{BOOLEAN}|{INTEGER}|{FRACTIONAL}"
ENUM = r"ENUM\((?s:.*)\)"
TEXT = rf"VARCHAR[^\]]*|{ENUM}"
DATE = "DATE"
NAIVE_TIMESTAMP = f"TIMESTAMP(_S|_MS|_NS)?|{UNTYPED}"
NAIVE_TIME = f"{DATE}|{NAIVE_TIMESTAMP}"
ZONED_TIMESTAMP = r"TIMESTAMP.* WITH TIME ZONE|TIMESTAMPTZ\w*"
# The forms with angle brackets are Spark's.
NUMERIC_LIST = rf"({NUMERIC})\[\d*\]|ARRAY<({NUMERIC})>"
NESTED = r"(?s:.*\]|(ARRAY|MAP|STRUCT|TUPLE)[(<].*)"
# For a full match on a text value. DuckDB's cast would also accept 0x10 and 1_0.
NUMBER_PATTERN = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*"


def match_text(text: SqlNode, pattern: str) -> SqlNode:
    return t"REGEXP_FULL_MATCH({text}, {StringLiteral(pattern)})"


def mask_nan(number: SqlNode, value: SqlNode) -> SqlNode:
    """Return `value`, or NULL if `number` is NULL or NaN."""
    return t"CASE WHEN NOT ISNAN(TRY_CAST({number} AS DOUBLE)) THEN {value} END"


@dataclass(frozen=True)
class SourceColumn:
    """A column of a relation that a query has under the alias `table`."""

    name: Operand[Any]
    # The option that supplies the relation.
    relation: str = opt.SOURCE.name
    # For a column that a join adds, the column whose type it has.
    original: OptionExpression[Any] | None = None
    table: str = "source"
    # Of the column's name within `table`.
    prefix: str = ""

    @property
    def value(self) -> Identifier:
        return Identifier(self.name, self.prefix, self.table)

    @property
    def type(self) -> ColumnType:
        return ColumnType(self.relation, self.name if self.original is None else self.original)

    @property
    def as_double(self) -> SqlNode:
        message = op.format_text(
            "Column '{}' is not numeric. Name a numeric column, or cast it.", self.name
        )
        return self.select_by_type(
            {NUMERIC: t"TRY_CAST({self.value} AS DOUBLE)"}, RaiseError(message)
        )

    @property
    def as_text(self) -> SqlNode:
        return t"CAST({self.value} AS VARCHAR)"

    @property
    def as_label(self) -> SqlNode:
        message = op.format_text(
            "Column '{}' holds lists, structs or maps, but a label must be one value. "
            "Name one element or field, or unnest the column.",
            self.name,
        )
        return self.select_by_type({NESTED: self.raise_error(message)}, self.value)

    @property
    def nan_as_null(self) -> SqlNode:
        return self.select_by_type({FLOATING_POINT: mask_nan(self.value, self.value)}, self.value)

    def may_have_type(self, pattern: str) -> Condition:
        """Return whether the type matches `pattern`. It is true in a macro, which cannot know."""

        def has_type(name: str | None, column_types: Mapping[tuple[str, str], str]) -> bool:
            type_name = column_types.get((self.relation, (name or "").lower()), "")
            return bool(re.fullmatch(pattern, type_name))

        column_types = StateValue(lambda state: state.column_types)
        return IS_MACRO | op.apply_in_python(has_type, self.type.columns, column_types)

    def raise_error(self, message: Operand[str]) -> SqlNode:
        """Return a case for `select_by_type` that rejects the column's type."""
        return self.select_by_type({}, RaiseError(message))

    def select_by_type(self, cases: Mapping[str, SqlNode], otherwise: SqlNode = None) -> SqlNode:
        return ByType(self.value, self.type, cases, otherwise)
