"""The rows of `labels`, grouped by key, and the condition that matches them to a prediction."""

from collections.abc import Callable
from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.keys import KeyPair, needs_key_validation
from sqlmetrics.preprocessing.labels import normalize_numeric_text
from sqlmetrics.preprocessing.messages import truncate_value
from sqlmetrics.preprocessing.ordering import OrderColumn
from sqlmetrics.preprocessing.sources import FILTERED_ROWS, HAS_LABEL_ROW
from sqlmetrics.templating import (
    IS_MACRO,
    Conjunction,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    OptionExpression,
    SqlNode,
    StateValue,
    UserSql,
    When,
    alias_expression,
)
from sqlmetrics.templating import operators as op

KEY_PREFIX = "key_"
HAS_EVENTS = opt.LABEL_WINDOW.is_given
# A column that the user has named must exist, so that a typo cannot make every event a positive.
IS_ACTUAL_OPTIONAL = HAS_EVENTS & op.equals(opt.ACTUAL, opt.ACTUAL.default)
LACKS_ACTUAL = StateValue(lambda state: state.labels_lack_actual)
IS_POSITIVE_TEXT = opt.POSITIVE.is_given & ~op.matches(
    opt.POSITIVE, r"(?i)^(true|false|-?\d{1,18}(\.0*)?)$"
)
# The label of an event if `labels` has no actual column.
EVENT_LABEL = When(
    IS_POSITIVE_TEXT,
    t"CAST({opt.POSITIVE.parameter} AS VARCHAR)",
    t"CAST({When(opt.POSITIVE.is_given, normalize_numeric_text(opt.POSITIVE.parameter), '1')} AS BIGINT)",
)
VALIDATES_KEYS = needs_key_validation(opt.EFFECTIVE_LABELS_KEY, opt.SOURCE.name, opt.LABELS.name)
# The key columns of a relation that is derived from `labels`.
KEY_COLUMNS = ForEach(opt.EFFECTIVE_LABELS_KEY, lambda column, _: Identifier(column, KEY_PREFIX))
_LATEST = OrderColumn(opt.LABELS_LATEST, opt.LABELS.name, table="labels")
MAY_ORDER_BY_TEXT = opt.LABELS_LATEST.is_given & _LATEST.may_have_type(columns.TEXT)


def pair_source_key(column: OptionExpression[str]) -> KeyPair:
    label_key = SourceColumn(column, opt.LABELS.name, table="labels", prefix=KEY_PREFIX)
    return KeyPair(SourceColumn(column), label_key)


def _pair_label_key(column: OptionExpression[str]) -> KeyPair:
    return KeyPair(SourceColumn(column, opt.LABELS.name, table="labels"), SourceColumn(column))


def find_key_error(pair_key: Callable[[OptionExpression[str]], KeyPair]) -> SqlNode:
    def list_errors(column: OptionExpression[str], _: object) -> SqlNode:
        pair = pair_key(column)
        return [pair.rounding_error, When(~IS_MACRO, pair.time_zone_error)]

    return t"COALESCE({ForEach(opt.EFFECTIVE_LABELS_KEY, list_errors)})"


def _check_key_types(column: OptionExpression[str], _: object) -> SqlNode:
    pair = _pair_label_key(column)
    sides = (KeyPair(pair.other, pair.column), pair)
    return [side.check_types("NULL", converts_text=False) for side in sides]


def _match_key(column: OptionExpression[str], _: object) -> SqlNode:
    pair = pair_source_key(column)
    is_equal = t"{pair.converted} = {pair.other.value}"
    # In a macro the check is a CASE, with which DuckDB would compare every pair of rows.
    return When(IS_MACRO, is_equal, pair.check_types(is_equal, converts_text=True))


# For a join of `source` to a relation `labels` that has KEY_COLUMNS.
KEYS_MATCH = Conjunction(ForEach(opt.EFFECTIVE_LABELS_KEY, _match_key))


def format_conflict(label: str, other_label: str) -> SqlNode:
    """Return both labels for a message, or NULL unless they differ."""
    return t"""CASE WHEN {label} <> {other_label}
        THEN {truncate_value(label)} || ' and ' || {truncate_value(other_label)} END"""


def _select_unordered_values(label: SqlNode) -> SqlNode:
    """The order matters only if it selects among different labels, of which NULL is one."""
    text_format = _LATEST.select_by_type({columns.TEXT: _LATEST.text_format}, "NULL")
    return t"""CASE WHEN MIN({text_format}) <> MAX({text_format})
        AND (MIN({label}) <> MAX({label}) OR COUNT({label}) BETWEEN 1 AND COUNT(*) - 1)
        THEN {truncate_value(t"MIN({_LATEST.as_text})")} || ' and ' || {truncate_value(t"MAX({_LATEST.as_text})")}
        END AS unordered_values"""


def _build_labels_per_key() -> SqlNode:
    """Group the labels before the join, so that no mistake in the key can multiply the predictions."""
    rows: SqlNode = UserSql(opt.LABELS.name, is_relation=True)
    rows = When(
        LACKS_ACTUAL,
        t"(SELECT *, {EVENT_LABEL} AS {Identifier(opt.ACTUAL)} FROM {rows} AS labels)",
        rows,
    )
    event_date = Identifier(opt.LABELS_DATE, table="labels")
    partition: SqlNode = [
        ForEach(opt.EFFECTIVE_LABELS_KEY, lambda column, _: _pair_label_key(column).converted),
        When(HAS_EVENTS, event_date),
    ]
    rows = When(opt.LABELS_LATEST.is_given, _LATEST.select_last_rows(rows, partition), rows)
    keys = ForEach(
        opt.EFFECTIVE_LABELS_KEY,
        lambda column, _: alias_expression(
            _pair_label_key(column).converted, Identifier(column, KEY_PREFIX)
        ),
    )
    label = SourceColumn(opt.ACTUAL, opt.LABELS.name, table="labels").nan_as_null
    key_errors = [
        When(IS_MACRO, ForEach(opt.EFFECTIVE_LABELS_KEY, _check_key_types)),
        find_key_error(_pair_label_key),
    ]
    values = [
        keys,
        When(HAS_EVENTS, t"{event_date} AS event_date"),
        t"MIN({label}) AS label",
        t"MAX({label}) AS other_label",
        t"TRUE AS {HAS_LABEL_ROW}",
        When(MAY_ORDER_BY_TEXT, _select_unordered_values(label)),
        When(VALIDATES_KEYS, t"MIN(COALESCE({key_errors})) AS invalid_key"),
    ]
    query = When(
        IS_MACRO,
        # The join only provides the types of the source's keys.
        t"""SELECT {values} FROM {rows} AS labels
        LEFT JOIN (SELECT * FROM {FILTERED_ROWS} LIMIT 0) AS source ON FALSE GROUP BY ALL""",
        t"SELECT {values} FROM {rows} AS labels GROUP BY ALL",
    )
    labels = Cte(
        "sqlmetrics_labels",
        "One row of labels per key, or for events per key and date.",
        query,
        Granularity.SOURCE,
    )
    # In these cases it has several readers.
    return When(VALIDATES_KEYS | HAS_EVENTS, replace(labels, is_materialized=True), labels)


LABELS_PER_KEY = _build_labels_per_key()
