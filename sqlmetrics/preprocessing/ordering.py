"""The order of the values in a column such as `labels_latest`.

Text is ordered by the number or time that it holds. Two values are comparable only if they have
the same *format*, since a text sort would put 9/30/24 after 10/1/24, and v9 after v10.
"""

from dataclasses import dataclass

from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.columns import SourceColumn, match_text
from sqlmetrics.preprocessing.periods import parse_instant, parse_naive_time
from sqlmetrics.templating import SqlNode

# One integer, as in v2, or a year and an integer, as in 2024-Q1. At equal width they sort as text.
_COUNTER_PATTERN = r"\D*\d+\D*|\d{4}\D+\d+"


@dataclass(frozen=True)
class OrderColumn(SourceColumn):
    @property
    def text_format(self) -> SqlNode:
        """For a text column. It is NULL only for NULL, and unrecognized text is its own format."""
        text = self.as_text
        has_declared_order = self.select_by_type({columns.ENUM: match_text(text, r"\D*")}, "FALSE")
        return rt"""CASE WHEN {match_text(text, columns.NUMBER_PATTERN)} THEN 'number'
            WHEN {parse_naive_time(text)} IS NOT NULL THEN 'naive time'
            WHEN {parse_instant(text)} IS NOT NULL THEN 'instant'
            WHEN {has_declared_order} THEN 'enum'
            WHEN {match_text(text, _COUNTER_PATTERN)} THEN ':' || REGEXP_REPLACE({text}, '\d', '0', 'g')
            ELSE ':' || {text} END"""

    def select_last_rows(self, rows: SqlNode, keys: SqlNode) -> SqlNode:
        """Return a subquery for each key's rows with the highest value, or for text, the highest per format.

        NULL and NaN are lower than any other value.
        """
        text, text_format = self.as_text, self.text_format
        is_number = match_text(text, columns.NUMBER_PATTERN)
        # The DECIMAL separates the integers that are equal as DOUBLE.
        is_last_text = t"""RANK() OVER (PARTITION BY {keys}, {text_format} ORDER BY
            CASE WHEN {is_number} THEN TRY_CAST({text} AS DOUBLE) END DESC,
            CASE WHEN {is_number} THEN TRY_CAST({text} AS DECIMAL(38, 0)) END DESC,
            {parse_naive_time(text)} DESC, {parse_instant(text)} DESC,
            CASE WHEN {text_format} NOT IN ('number', 'naive time', 'instant') THEN {self.value} END DESC) = 1
            AND (COUNT({self.value}) OVER (PARTITION BY {keys}, {text_format}) > 0
            OR COUNT({self.value}) OVER (PARTITION BY {keys}) = 0)"""
        is_last = (
            t"RANK() OVER (PARTITION BY {keys} ORDER BY {self.nan_as_null} DESC NULLS LAST) = 1"
        )
        condition = self.select_by_type({columns.TEXT: is_last_text}, is_last)
        return t"(SELECT * FROM {rows} AS {self.table} QUALIFY {condition})"
