"""Row values within the error messages that a query builds."""

from sqlmetrics.redaction import ROW_VALUE_MARKER
from sqlmetrics.templating import RAISES_IN_PYTHON, SqlNode, StringLiteral, When, substitute_terms

_MAX_VALUE_LENGTH = 60
_TRUNCATED = f"""LEFT(x, {_MAX_VALUE_LENGTH})
    || CASE WHEN SUBSTRING(x, {_MAX_VALUE_LENGTH + 1}, 1) = '' THEN '' ELSE '...' END"""


def truncate_value(value: SqlNode) -> SqlNode:
    """Return the text of `value`, with an ellipsis in place of the end of a long one."""
    return substitute_terms(_TRUNCATED, {"x": t"CAST({value} AS VARCHAR)"})


def join_values(texts: SqlNode, max_count: int) -> SqlNode:
    """Return the first `max_count` of a list's sorted texts, truncated and separated by commas."""
    formula = f"ARRAY_TO_STRING(LIST_TRANSFORM(texts, lambda x: {_TRUNCATED}), ', ')"
    return substitute_terms(formula, {"texts": t"LIST_SORT({texts})[:{max_count}]"})


def mark_row_values(message_part: SqlNode) -> SqlNode:
    """Delimit row values in a message that Python raises. DuckDB would print the markers."""
    marker = StringLiteral(ROW_VALUE_MARKER)
    return When(RAISES_IN_PYTHON, t"{marker} || {message_part} || {marker}", message_part)
