"""The events of `labels` that fall within `label_window` of each prediction.

A range join would compare each prediction with each event of its key. Instead, both are sorted
into one timeline per key, on which a running minimum finds a prediction's next event.
"""

from sqlmetrics import options as opt
from sqlmetrics.preprocessing.label_rows import (
    EVENT_LABEL,
    KEY_COLUMNS,
    KEY_PREFIX,
    KEYS_MATCH,
    LABELS_PER_KEY,
    LACKS_ACTUAL,
    MAY_ORDER_BY_TEXT,
    format_conflict,
)
from sqlmetrics.preprocessing.periods import (
    DATE_COLUMN,
    UTC_TIME,
    DateColumn,
    add_duration,
    format_date_error,
)
from sqlmetrics.preprocessing.sources import FILTERED_ROWS, HAS_LABEL_ROW
from sqlmetrics.templating import Cte, ForEach, Granularity, Identifier, SqlNode, When
from sqlmetrics.templating import operators as op

# With `labels_latest` on the events' own date, the last event in the window has the label.
SELECTS_LAST_EVENT = op.is_not_null(op.find_index(op.to_list(opt.LABELS_DATE), opt.LABELS_LATEST))
HAS_ORDER_ERRORS = MAY_ORDER_BY_TEXT & ~SELECTS_LAST_EVENT
EVENT_DATE = DateColumn(
    "event_date", opt.LABELS.name, opt.LABELS_DATE, "labels", option=opt.LABELS_DATE
)
_PREDICTION_DATE = DateColumn("prediction_date", original=opt.DATE, table="predictions")

_EVENTS = Cte(
    "label_events",
    "Each event with its time in UTC.",
    t"""SELECT *, {UTC_TIME} AS event_time
    FROM (SELECT *, {EVENT_DATE.time_columns} FROM {LABELS_PER_KEY} AS labels) AS events
    WHERE local_time IS NOT NULL""",
    Granularity.ROWS,
)


def _build_windows() -> Cte:
    keys = ForEach(
        opt.EFFECTIVE_LABELS_KEY, lambda column, _: Identifier(column, KEY_PREFIX, "labels")
    )
    predictions = t"""SELECT DISTINCT {keys}, {DATE_COLUMN.value} AS prediction_date
        FROM {FILTERED_ROWS} AS source
        JOIN (SELECT DISTINCT {KEY_COLUMNS} FROM {LABELS_PER_KEY}) AS labels ON {KEYS_MATCH}"""
    return Cte(
        "label_windows",
        "The window, in UTC, of each prediction date of a key that has events.",
        t"""SELECT {KEY_COLUMNS}, prediction_date, {UTC_TIME} AS window_start,
        {add_duration(opt.LABEL_WINDOW)} AS window_end
        FROM (SELECT *, {_PREDICTION_DATE.time_columns} FROM ({predictions}) AS predictions) AS predictions""",
        Granularity.ROWS,
    )


def _select_changes() -> SqlNode:
    """Give each event the time at which its label is contradicted, by its own rows or the next event."""
    next_label, next_time = (
        t"LEAD({column}) OVER (PARTITION BY {KEY_COLUMNS}, label IS NULL ORDER BY event_time)"
        for column in ("label", "event_time")
    )
    return t"""(SELECT *, CASE WHEN label <> other_label THEN event_time
            WHEN label <> next_label THEN next_time END AS conflict_time,
        COALESCE({format_conflict("label", "other_label")}, {format_conflict("label", "next_label")}) AS conflict
        FROM (SELECT *, {next_label} AS next_label, {next_time} AS next_time FROM {_EVENTS}) AS events)"""


def _select_ties() -> SqlNode:
    """Give each event the labels of its instant, which text can spell in several ways."""
    same_instant = t" OVER (PARTITION BY {KEY_COLUMNS}, event_time)"
    lowest, highest = t"MIN(label)" + same_instant, t"MAX(other_label)" + same_instant
    return t"""(SELECT *, event_time AS conflict_time, {format_conflict("label", "highest")} AS conflict
        FROM (SELECT {KEY_COLUMNS}, event_time, {lowest} AS label, {highest} AS highest FROM {_EVENTS}) AS events)"""


def _build_timeline() -> Cte:
    events = When(SELECTS_LAST_EVENT, _select_ties(), _select_changes())
    return Cte(
        "label_timeline",
        "The events, and each window at the time from which it searches for one.",
        t"""SELECT {KEY_COLUMNS}, event_time AS search_time, NULL AS prediction_date, NULL AS search_limit,
            event_time, label, conflict_time, conflict, {When(HAS_ORDER_ERRORS, "unordered_values")}
        FROM {events} AS events
        UNION ALL SELECT {KEY_COLUMNS},
            {When(SELECTS_LAST_EVENT, "window_end - INTERVAL 1 MICROSECOND", "window_start")}, prediction_date,
            {When(SELECTS_LAST_EVENT, "window_start", "window_end")},
            NULL, NULL, NULL, NULL, {When(HAS_ORDER_ERRORS, "NULL")}
        FROM {_build_windows()}""",
        Granularity.ROWS,
    )


_TIMELINE = _build_timeline()


def _select_first_events() -> SqlNode:
    from_start = t" OVER (PARTITION BY {KEY_COLUMNS} ORDER BY search_time DESC)"

    def is_in_window(time: SqlNode) -> SqlNode:
        return t"MIN({time})" + from_start + t" < search_limit"

    def select_first(column: str, time: SqlNode = None) -> SqlNode:
        time = time or t"CASE WHEN {column} IS NOT NULL THEN event_time END"
        value = t"MIN_BY({column}, {time})" + from_start
        return t"CASE WHEN {is_in_window(time)} THEN {value} END AS {column}"

    # Each running aggregate costs about as much as the sort.
    labels = When(
        LACKS_ACTUAL,
        [t"{EVENT_LABEL} AS label", "CAST(NULL AS VARCHAR) AS conflict"],
        [select_first("label"), select_first("conflict", "conflict_time")],
    )
    return t"""SELECT {KEY_COLUMNS}, prediction_date, {is_in_window("event_time")} AS {HAS_LABEL_ROW}, {labels},
        {When(HAS_ORDER_ERRORS, select_first("unordered_values"))} FROM {_TIMELINE}"""


def _select_last_events() -> SqlNode:
    until_end = t" OVER (PARTITION BY {KEY_COLUMNS} ORDER BY search_time)"
    last_time = t"MAX(event_time)" + until_end

    def select_last(column: str) -> SqlNode:
        # MAX_BY skips a NULL value in DuckDB, but the last event counts even if its label is NULL.
        value_time = t"MAX(CASE WHEN {column} IS NOT NULL THEN event_time END)" + until_end
        value = t"MAX_BY({column}, event_time)" + until_end
        return t"CASE WHEN {value_time} = {last_time} THEN {value} END AS {column}"

    return t"""SELECT {KEY_COLUMNS}, prediction_date, {last_time} >= search_limit AS {HAS_LABEL_ROW},
        {select_last("label")}, {select_last("conflict")} FROM {_TIMELINE}"""


LABELS_PER_WINDOW = Cte(
    "window_labels",
    "One row of labels per key and prediction date whose window has an event.",
    t"""SELECT * FROM ({When(SELECTS_LAST_EVENT, _select_last_events(), _select_first_events())}) AS windows
    WHERE {HAS_LABEL_ROW}""",
    Granularity.ROWS,
)
DATES_MATCH = t"{DATE_COLUMN.value} = labels.prediction_date"
EVENT_DATE_ERRORS = Cte(
    "label_date_errors",
    "Validation: invalid dates of events, even if they match no prediction.",
    t"""SELECT MIN(CASE WHEN ISINF(CAST(local_time AS TIMESTAMP)) THEN {format_date_error(opt.LABELS_DATE)} END)
    AS message FROM {_EVENTS}""",
)
