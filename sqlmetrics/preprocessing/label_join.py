"""The source's rows, each with its label from `labels`."""

from sqlmetrics import options as opt
from sqlmetrics.options.base import Constraint
from sqlmetrics.preprocessing import columns, label_events
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.keys import format_key, is_complete_key
from sqlmetrics.preprocessing.label_rows import (
    HAS_EVENTS,
    KEY_PREFIX,
    KEYS_MATCH,
    LABELS_PER_KEY,
    VALIDATES_KEYS,
    find_key_error,
    format_conflict,
    pair_source_key,
)
from sqlmetrics.preprocessing.labels import normalize_numeric_text
from sqlmetrics.preprocessing.messages import mark_row_values
from sqlmetrics.preprocessing.periods import DATE_COLUMN, SUBTRACTION_FORMULA
from sqlmetrics.preprocessing.sources import FILTERED_ROWS, HAS_LABEL_ROW
from sqlmetrics.templating import (
    IS_MACRO,
    RAISES_IN_PYTHON,
    Branch,
    Case,
    CastToType,
    Conjunction,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    Parameter,
    SqlNode,
    StateValue,
    StringLiteral,
    When,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

# Columns of the joined rows that only `label_statistics` reads.
IS_LABEL_DUE, MATCHED_KEY_PREFIX = "sqlmetrics_label_due", "sqlmetrics_key_"

_LABEL = SourceColumn("label", opt.LABELS.name, opt.ACTUAL, "labels")
_FORMATTED_KEY = format_key(opt.EFFECTIVE_LABELS_KEY)
_HAS_COMPLETE_KEY = is_complete_key(opt.EFFECTIVE_LABELS_KEY)
_NUMERIC_DEFAULT = normalize_numeric_text(opt.LABEL_DEFAULT.parameter)
_DEFAULT_TEXT = _LABEL.select_by_type(
    {columns.NUMERIC: _NUMERIC_DEFAULT}, opt.LABEL_DEFAULT.parameter
)
_TYPED_DEFAULT = CastToType(_DEFAULT_TEXT, _LABEL.value, _LABEL.type)

LABEL_CONSTRAINTS = [
    Constraint(
        opt.LABELS.is_given & ~opt.KEY.is_given & ~opt.LABELS_KEY.is_given,
        f"{opt.LABELS} requires {opt.KEY} or {opt.LABELS_KEY}.",
        opt.LABELS,
    ),
    Constraint(
        opt.AS_OF.is_given & ~opt.HAS_LABEL_DELAY,
        f"{opt.AS_OF} requires {opt.LABEL_DELAY} or {opt.LABEL_WINDOW}.",
        opt.AS_OF,
    ),
    Constraint(
        opt.LABELS_DATE.is_given & ~opt.LABEL_WINDOW.is_given,
        f"{opt.LABELS_DATE} requires {opt.LABEL_WINDOW}, such as '30 days'.",
        opt.LABELS_DATE,
    ),
    Constraint(
        op.matches(opt.LABEL_WINDOW, "^0+ *[a-z]"),
        f"{opt.LABEL_WINDOW} must be greater than 0, since its end is excluded.",
        opt.LABEL_WINDOW,
    ),
]


def _build_maturity_test() -> SqlNode:
    """Return whether the prediction is older than the delay. Python has computed the cutoff."""
    terms: dict[str, SqlNode] = {
        "start_time": When(opt.AS_OF.is_given, opt.AS_OF.parameter, "NULL"),
        "zone_name": opt.TIMEZONE.parameter,
        "duration": Parameter(opt.LABEL_DELAY.name, opt.EFFECTIVE_LABEL_DELAY),
    }
    cutoff = Parameter("label_cutoff", StateValue(lambda state: state.label_cutoff))
    return DATE_COLUMN.is_before(
        When(IS_MACRO, substitute_terms(SUBTRACTION_FORMULA, terms), cutoff)
    )


_IS_MATURE = _build_maturity_test()


def _build_joined_label() -> SqlNode:
    typed_label = t"COALESCE(labels.label, {_TYPED_DEFAULT})"
    # As text, so that an ENUM need not have the default. A macro cannot choose the result's type.
    text_label = t"COALESCE({_LABEL.as_text}, {opt.LABEL_DEFAULT.parameter})"
    with_default = When(
        IS_MACRO, typed_label, _LABEL.select_by_type({columns.NUMERIC: typed_label}, text_label)
    )
    label = When(
        opt.LABEL_DEFAULT.is_given,
        t"CASE WHEN {_HAS_COMPLETE_KEY} THEN {with_default} END",
        "labels.label",
    )
    # Early labels are a biased sample: where only positives are listed, they give precision 1.
    return When(opt.HAS_LABEL_DELAY, t"CASE WHEN {_IS_MATURE} THEN {label} END", label)


def _report_conflict() -> SqlNode:
    conflict = When(
        HAS_EVENTS, "labels.conflict", format_conflict("labels.label", "labels.other_label")
    )
    tie_advice = StringLiteral(
        op.format_text(", with the same '{}'. Remove one.", opt.LABELS_LATEST)
    )
    event_advice = op.format_text(
        f", within one {opt.LABEL_WINDOW}. Filter {opt.LABELS} to the events that count, or set "
        f"{opt.LABELS_LATEST} to '{{}}' to use the last one.",
        opt.LABELS_DATE,
    )
    key_advice = (
        f". Remove one, add a column to the key, or name an ordering column in {opt.LABELS_LATEST}. "
        f"If they are events, set {opt.LABELS_DATE} and {opt.LABEL_WINDOW}."
    )
    advice = When(
        HAS_EVENTS,
        When(label_events.SELECTS_LAST_EVENT, tie_advice, StringLiteral(event_advice)),
        When(opt.LABELS_LATEST.is_given, tie_advice, StringLiteral(key_advice)),
    )
    message = t"""{StringLiteral(f"{opt.LABELS} has two labels for ")}
        || {mark_row_values(t"{_FORMATTED_KEY} || ': ' || {conflict}")} || {advice}"""
    has_conflict = When(
        HAS_EVENTS, "labels.conflict IS NOT NULL", "labels.label <> labels.other_label"
    )
    return Branch(has_conflict, message)


def _report_unordered_values() -> SqlNode:
    prefix = op.format_text(
        f"Cannot order the text in column '{{}}' of {opt.LABELS_LATEST} for ", opt.LABELS_LATEST
    )
    message = t"""{StringLiteral(prefix)}
        || {mark_row_values(t"{_FORMATTED_KEY} || ': ' || labels.unordered_values")}
        || '. Convert the column to a number, date or timestamp, for example with strptime().'"""
    return Branch("labels.unordered_values IS NOT NULL", message)


def _report_invalid_default() -> SqlNode:
    is_changed = t"(TRY_CAST({_TYPED_DEFAULT} AS DOUBLE) = TRY_CAST({_NUMERIC_DEFAULT} AS DOUBLE)) IS NOT TRUE"
    is_invalid = _LABEL.select_by_type(
        {columns.NUMERIC: is_changed}, When(IS_MACRO, t"{_TYPED_DEFAULT} IS NULL", "FALSE")
    )
    message = op.format_text(
        f"{opt.LABEL_DEFAULT} '{{}}' is not a value that the column '{{}}' can hold.",
        opt.LABEL_DEFAULT,
        opt.ACTUAL,
    )
    event_advice = f" If {opt.LABELS} has no such column, name an event's label in {opt.POSITIVE}."
    return Branch(
        is_invalid,
        When(
            HAS_EVENTS,
            StringLiteral(op.format_text(f"{{}}{event_advice}", message)),
            StringLiteral(message),
        ),
    )


def _build_join_error() -> SqlNode:
    key_error = find_key_error(pair_source_key)
    return Case(
        [
            When(VALIDATES_KEYS, Branch(t"{key_error} IS NOT NULL", key_error)),
            When(label_events.HAS_ORDER_ERRORS, _report_unordered_values()),
            _report_conflict(),
            When(opt.LABEL_DEFAULT.is_given, _report_invalid_default()),
        ]
    )


def _build_label_join() -> Cte:
    named_columns = ForEach(
        StateValue(lambda state: state.joined_columns), lambda column, _: SourceColumn(column).value
    )
    is_due = Conjunction([_HAS_COMPLETE_KEY, When(opt.HAS_LABEL_DELAY, _IS_MATURE)])
    matched_keys = ForEach(
        opt.EFFECTIVE_LABELS_KEY,
        lambda column, _: (
            t"{Identifier(column, KEY_PREFIX, 'labels')} AS {Identifier(column, MATCHED_KEY_PREFIX)}"
        ),
    )
    labels = When(HAS_EVENTS, label_events.LABELS_PER_WINDOW, LABELS_PER_KEY)
    # A macro's source has only the named columns.
    query = t"""SELECT {When(IS_MACRO, "source.*", named_columns)},
        {_build_joined_label()} AS {Identifier(opt.ACTUAL)}, labels.{HAS_LABEL_ROW},
        {_build_join_error()} AS sqlmetrics_error, {When(RAISES_IN_PYTHON, matched_keys)},
        {When(RAISES_IN_PYTHON | IS_MACRO, t"{is_due} AS {IS_LABEL_DUE}")}
        FROM {FILTERED_ROWS} AS source LEFT JOIN {labels} AS labels
        ON {Conjunction([KEYS_MATCH, When(HAS_EVENTS, label_events.DATES_MATCH)])}"""
    # Materialized, since a second pass would repeat the join.
    return Cte(
        "labelled_rows",
        "Each prediction with its label.",
        query,
        Granularity.ROWS,
        is_materialized=True,
    )


JOINED_ROWS = _build_label_join()
_JOIN_ERRORS = Cte(
    "label_join_errors",
    "Validation: invalid keys, and conflicting labels for a key.",
    t"SELECT MIN(sqlmetrics_error) AS message FROM {JOINED_ROWS}",
)
_LABEL_KEY_ERRORS = Cte(
    "label_key_errors",
    "Validation: invalid keys of the labels, even if they match no prediction.",
    t"SELECT MIN(invalid_key) AS message FROM {LABELS_PER_KEY}",
)
LABELLED_ROWS = When(opt.LABELS.is_given, JOINED_ROWS, FILTERED_ROWS)
LABEL_JOIN_ERROR = When(
    opt.LABELS.is_given,
    [
        When(VALIDATES_KEYS, t"(SELECT message FROM {_LABEL_KEY_ERRORS})"),
        When(HAS_EVENTS, t"(SELECT message FROM {label_events.EVENT_DATE_ERRORS})"),
        t"(SELECT message FROM {_JOIN_ERRORS})",
    ],
)
