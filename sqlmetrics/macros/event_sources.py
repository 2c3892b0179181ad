"""Events without an actual column, in a table macro, which cannot test whether a column exists.

A fallback column follows the relation's own columns, and a reference means the first with its name.
"""

from dataclasses import replace
from typing import override

from sqlmetrics import options as opt
from sqlmetrics.macros.source_columns import fill_slots
from sqlmetrics.macros.text_sources import CsvSource
from sqlmetrics.preprocessing.label_rows import EVENT_LABEL, IS_ACTUAL_OPTIONAL
from sqlmetrics.readers.files import build_partition_value
from sqlmetrics.templating import Cte, Identifier, SqlNode, StringLiteral, When

_ACTUAL = Identifier(opt.ACTUAL.default)
TABLE_FALLBACK = When(IS_ACTUAL_OPTIONAL, t"{EVENT_LABEL} AS {_ACTUAL}")
_PARTITION_VALUE = fill_slots(build_partition_value("$key"), key=StringLiteral(opt.ACTUAL.default))
# It would hide a partition key of its name, so it has that key's value.
FILE_FALLBACK = When(
    IS_ACTUAL_OPTIONAL,
    t"COALESCE(CAST_TO_TYPE({_PARTITION_VALUE}, {EVENT_LABEL}), {EVENT_LABEL}) AS {_ACTUAL}",
)


class CsvEventSource(CsvSource):
    @override
    def _define_types(self, suffix: str, null_words: tuple[str, ...]) -> Cte:
        types = super()._define_types(suffix, null_words)
        return replace(types, query=t"SELECT *, {TABLE_FALLBACK} FROM ({types.query})")

    @override
    def _select_fields(self) -> SqlNode:
        """A field is NULL only if its file lacks the column."""
        field = t"COALESCE({_ACTUAL}, CAST({EVENT_LABEL} AS VARCHAR)) AS {_ACTUAL}"
        return t"SELECT {When(IS_ACTUAL_OPTIONAL, field)}, * FROM ({super()._select_fields()})"
