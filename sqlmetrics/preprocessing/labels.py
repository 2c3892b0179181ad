"""Label equality, and the choice of the positive label.

A *normalized label* is text: a number in its shortest form, with true as 1, and any other value
in single quotes. Two labels are equal if their normalized forms are, and messages show that form.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlmetrics import options as opt
from sqlmetrics.preprocessing import columns
from sqlmetrics.templating import ByType, CastToType, ColumnType, SqlNode, StringLiteral, When

# The normalized labels, in lower case, that need no `positive`: each positive one and its opposite.
BOOLEAN_LABEL_PAIRS = (("1", "0"), ("'1'", "'0'"), ("'true'", "'false'"), ("'yes'", "'no'"))


def _quote_value(value: SqlNode) -> SqlNode:
    return t"'''' || CAST({value} AS VARCHAR) || ''''"


def _trim_zeros(number: SqlNode) -> SqlNode:
    return rt"REGEXP_REPLACE(CAST({number} AS VARCHAR), '^-(0)\.0*$|\.0*$|(\.\d*[1-9])0+$', '\1\2')"


def normalize_numeric_text(text: SqlNode) -> SqlNode:
    """Normalize a label from an option, which is text, for a numeric or boolean column."""
    return t"""CASE WHEN TRY_CAST({text} AS DOUBLE) IS NOT NULL THEN {_trim_zeros(text)}
        ELSE COALESCE(CAST(CAST(TRY_CAST({text} AS BOOLEAN) AS INTEGER) AS VARCHAR), {_quote_value(text)}) END"""


def is_positive_label(normalized_label: SqlNode) -> SqlNode:
    """With `positive`, the row must have its normalized form in the column `positive_label`."""
    defaults = [StringLiteral(positive) for positive, _ in BOOLEAN_LABEL_PAIRS]
    return When(
        opt.POSITIVE.is_given,
        t"{normalized_label} = positive_label",
        t"LOWER({normalized_label}) IN ({defaults})",
    )


@dataclass(frozen=True)
class Label:
    """A column of labels in a CTE."""

    column: str
    type: ColumnType | None = None

    def _select_by_type(self, cases: Mapping[str, SqlNode], otherwise: SqlNode) -> SqlNode:
        return ByType(self.column, self.type, cases, otherwise)

    @property
    def nan_as_null(self) -> SqlNode:
        return self._select_by_type(
            {columns.FRACTIONAL: columns.mask_nan(self.column, self.column)}, self.column
        )

    @property
    def is_present(self) -> SqlNode:
        return t"{self.nan_as_null} IS NOT NULL"

    @property
    def normalized(self) -> SqlNode:
        """NULL for a NULL or NaN label."""
        cases: dict[str, SqlNode] = {
            columns.INTEGER: t"CAST({self.column} AS VARCHAR)",
            columns.BOOLEAN: t"CAST(TRY_CAST({self.column} AS INTEGER) AS VARCHAR)",
            columns.FRACTIONAL: columns.mask_nan(self.column, _trim_zeros(self.column)),
        }
        return self._select_by_type(cases, _quote_value(self.column))

    def normalize_text(self, text: SqlNode) -> SqlNode:
        """Normalize a label from an option as a value of this column."""
        return self._select_by_type(
            {columns.NUMERIC: normalize_numeric_text(text)}, _quote_value(text)
        )

    @property
    def normalized_positive(self) -> SqlNode:
        return self.normalize_text(opt.POSITIVE.parameter)

    def _equals_number(self, text: SqlNode) -> SqlNode:
        return t"{self.nan_as_null} = {CastToType(text, self.column, self.type)}"

    def equals_text(self, text: SqlNode) -> SqlNode:
        """Compare in the column's own type, since normalizing the label of every row is slow."""
        return self._select_by_type(
            {columns.NUMERIC: self._equals_number(normalize_numeric_text(text))},
            t"CAST({self.column} AS VARCHAR) = {text}",
        )

    @property
    def is_positive(self) -> SqlNode:
        by_default = self._select_by_type(
            {columns.NUMERIC: self._equals_number("'1'")},
            is_positive_label(_quote_value(self.column)),
        )
        return When(opt.POSITIVE.is_given, self.equals_text(opt.POSITIVE.parameter), by_default)
