"""The options of the queries, each declared once. Import this package as `opt`.

The options of other commands are declared beside those commands.
"""

from dataclasses import replace
from typing import Any

from sqlmetrics.options import types
from sqlmetrics.options.base import ColumnRole, Range
from sqlmetrics.options.base import Option as Option
from sqlmetrics.templating import Names, OptionExpression
from sqlmetrics.templating import operators as op

type Options = tuple[Option[Any], ...]

GRAINS = ("hour", "day", "week", "month", "quarter", "year", "all")
MAX_BINS = 1_000_000

# The source and its columns.
SOURCE = Option[Any]("source", types.SOURCE, "A table, view, file, glob, frame, relation or query.")
ACTUAL = Option[str](
    "actual", types.COLUMN, "Column of true values.", "actual", column_role=ColumnRole.TARGET
)
PREDICTED = Option[Names](
    "predicted",
    types.COLUMNS,
    "Prediction columns, one per model. Default: predicted.",
    column_role=ColumnRole.TARGET,
)
SCORE = Option[Names](
    "score",
    types.COLUMNS,
    "Score columns, one per model. Higher means positive.",
    column_role=ColumnRole.NUMBER,
)
CLASS_LABELS = Option[Names](
    "class_labels", types.MAPPING_KEYS, "The keys of a mapping in `score`."
)
CLASS_SCORES = Option[Names]("class_scores", types.MAPPING_VALUES, "The values of that mapping.")
SCORE_OR_MAPPING = replace(
    SCORE,
    type=types.SCORES,
    help=f"{SCORE.help} Or a mapping from each class to its column (label=column on the command line).",
    parts=(CLASS_LABELS, CLASS_SCORES),
)
CLASSES = Option[Names](
    "classes", types.LABELS, "With a list column in `score`, the label of each position."
)
WEIGHT = Option[str | None](
    "weight", types.COLUMN, "Column of sample weights.", column_role=ColumnRole.NUMBER
)
COUNT = Option[str | None](
    "count",
    types.COLUMN,
    "Column with the number of rows that each row represents.",
    column_role=ColumnRole.NUMBER,
)
WHERE = Option[str | None](
    "where", types.CONDITION, "SQL condition that rows must meet.", is_in_macros=False
)

# Grouping and time.
BY = Option[Names]("by", types.COLUMNS, "Columns to group by.", column_role=ColumnRole.GROUP)
DATE = Option[str | None](
    "date", types.COLUMN, "Date or timestamp column.", column_role=ColumnRole.DATE
)
GRAIN = Option[str]("grain", types.KEYWORD, "Length of a period.", "day", GRAINS, requires=(DATE,))
TIMEZONE = Option[str](
    "timezone", types.TIME_ZONE, "Time zone for zoned timestamps.", "UTC", requires=(DATE,)
)
SINCE = Option[str | None](
    "since", types.TIMESTAMP, "Inclusive start date or time.", requires=(DATE,)
)
UNTIL = Option[str | None](
    "until", types.TIMESTAMP, "Exclusive end date or time.", requires=(DATE,)
)
TOTALS = Option[bool | None]("totals", types.FLAG, "Add subtotal and grand total rows.")

# Labels in another source.
KEY = Option[Names](
    "key", types.COLUMNS, "Columns that identify a prediction.", column_role=ColumnRole.GROUP
)
LABELS = Option[Any]("labels", types.SOURCE, "Source that has the actual column, or the events.")
LABELS_KEY = Option[Names](
    "labels_key",
    types.COLUMNS,
    "Columns that join the labels. Default: the key.",
    requires=(LABELS,),
    column_role=ColumnRole.GROUP,
)
LABELS_LATEST = Option[str | None](
    "labels_latest",
    types.COLUMN,
    "Column whose highest value selects among a key's labels.",
    requires=(LABELS,),
    column_role=ColumnRole.ORDERED,
)
LABELS_DATE = Option[str | None](
    "labels_date",
    types.COLUMN,
    "For labels that are events, their date or timestamp column.",
    requires=(LABELS,),
    column_role=ColumnRole.DATE,
)
LABEL_WINDOW = Option[str | None](
    "label_window",
    types.DURATION,
    "An event counts if it occurs less than this long after the prediction.",
    requires=(LABELS_DATE, DATE),
)
LABEL_DEFAULT = Option[str | None](
    "label_default", types.LABEL, "Label of a prediction that has none.", requires=(LABELS,)
)
LABEL_DELAY = Option[str | None](
    "label_delay",
    types.DURATION,
    "Maximum delay of a label. More recent predictions are skipped. Default: the label window.",
    requires=(DATE, LABELS),
)
AS_OF = Option[str | None](
    "as_of", types.DATE, "Date from which the delay is counted back. Default: now."
)
EFFECTIVE_LABELS_KEY: OptionExpression[Names] = op.coalesce(LABELS_KEY, KEY)
EFFECTIVE_LABEL_DELAY: OptionExpression[str | None] = op.coalesce(LABEL_DELAY, LABEL_WINDOW)
HAS_LABEL_DELAY = LABEL_DELAY.is_given | LABEL_WINDOW.is_given

# Baselines. Each query declares its own choices for BASELINE.
BASELINE = Option[str | None]("baseline", types.KEYWORD, "Baseline strategy.")
BASELINE_FROM = Option[Any](
    "baseline_from",
    types.SOURCE,
    "Training rows to fit the baseline on, instead of each group's rows.",
)
BASELINE_BY = Option[Names](
    "baseline_by",
    types.COLUMNS,
    "Fit a separate baseline for each value of these columns.",
    requires=(BASELINE_FROM,),
    column_role=ColumnRole.GROUP,
)
BASELINE_COLUMN = Option[str | None](
    "baseline_column",
    types.COLUMN,
    "Column with the baseline's predictions.",
    column_role=ColumnRole.TARGET,
)

# Metrics and their parameters.
METRICS = Option[Names]("metrics", types.KEYWORDS, "Metrics to compute.")
CI = Option[float | None](
    "ci",
    types.NUMBER,
    "Add confidence intervals at this level, such as 0.95.",
    range=Range(0.5, 0.999999),
)
HAS_INDEPENDENT_ROWS = Option[bool | None](
    "has_independent_rows", types.EMPTY_LIST, "Whether `cluster` is empty."
)
CLUSTER = Option[Names](
    "cluster",
    types.OPTIONAL_COLUMNS,
    "Columns whose rows are not independent, such as a customer, for intervals and tests. "
    "Empty means independent rows. Default: inferred from the keys.",
    column_role=ColumnRole.GROUP,
    parts=(HAS_INDEPENDENT_ROWS,),
)
POSITIVE = Option[str | None]("positive", types.LABEL, "Positive label. Default: 1, true or yes.")
THRESHOLD = Option[float](
    "threshold", types.NUMBER, "Lowest score that is predicted positive.", 0.5, requires=(SCORE,)
)
AVERAGE = Option[str](
    "average",
    types.KEYWORD,
    "Averaging over classes. binary uses the positive class only.",
    "binary",
    ("binary", "macro", "weighted", "micro"),
)
BETA = Option[float | None](
    "beta",
    types.NUMBER,
    "Weight of recall relative to precision, for fbeta.",
    range=Range(0, excludes_minimum=True),
)
ZERO_DIVISION = Option[float | None](
    "zero_division",
    types.NUMBER,
    "0 or 1, to replace NULL for an undefined ratio.",
    range=Range(0, 1, is_integer=True),
)
FP_COST, FN_COST = (
    Option[float | str | None](
        name,
        types.NUMBER_OR_COLUMN,
        f"Cost of a false {outcome}: a number or a column.",
        range=Range(0),
        column_role=ColumnRole.NUMBER,
    )
    for name, outcome in (("fp_cost", "positive"), ("fn_cost", "negative"))
)
BINS = Option[float | None](
    "bins",
    types.NUMBER,
    "Approximate roc_auc in one pass with this many bins, and add roc_auc_error.",
    range=Range(1, MAX_BINS, is_integer=True),
)
QUANTILE = Option[float](
    "quantile", types.NUMBER, "Predicted quantile, for pinball.", 0.5, range=Range(0, 1)
)

# Settings affect how a query runs and how files are parsed, but not its SQL.
THREADS = Option[float | None](
    "threads",
    types.NUMBER,
    "Threads for DuckDB. Default: all cores.",
    range=Range(1, 1024, is_integer=True),
)
MEMORY_LIMIT = Option[str | None](
    "memory_limit", types.TEXT, "Memory limit for DuckDB, such as 2GB."
)
LOCK_TIMEOUT = Option[float]("lock_timeout", types.NUMBER, "Seconds to wait for a locked file.", 30)
DELIMITER = Option[str | None](
    "delimiter", types.TEXT, "Delimiter of a text file, if not , ; | or tab."
)
DECIMAL = Option[str | None](
    "decimal", types.NON_EMPTY_TEXT, "Decimal separator of a text file: . or ,"
)
DATE_FORMAT = Option[str | None](
    "date_format", types.TEXT, "Date format of a text file, such as %d/%m/%Y."
)
MISSING = Option[str | None](
    "missing", types.TEXT, "Values that mean missing in a text file, such as NA,-999."
)
ENCODING = Option[str | None](
    "encoding", types.NON_EMPTY_TEXT, "Encoding of a text file. Default: UTF-8."
)
SHEET = Option[str | None]("sheet", types.TEXT, "Sheet to read in an .xlsx file.")

# The lists that queries are declared with. Of two options with one name, the earlier one applies.
LABEL_OPTIONS: Options = (
    LABELS,
    KEY,
    LABELS_KEY,
    LABELS_LATEST,
    LABELS_DATE,
    LABEL_WINDOW,
    LABEL_DEFAULT,
    LABEL_DELAY,
    AS_OF,
)
ROW_OPTIONS: Options = (ACTUAL, DATE, TIMEZONE, SINCE, UNTIL, WHERE, WEIGHT, COUNT, *LABEL_OPTIONS)
GROUPING_OPTIONS: Options = (BY, GRAIN, TOTALS)
# These define what a model predicts, so every query that reads such predictions takes them.
LABEL_PREDICTION_OPTIONS: Options = (PREDICTED, POSITIVE, THRESHOLD, SCORE)
NUMERIC_PREDICTION_OPTIONS: Options = (PREDICTED,)
CONFUSION_OPTIONS: Options = (
    *ROW_OPTIONS,
    *GROUPING_OPTIONS,
    SCORE_OR_MAPPING,
    *LABEL_PREDICTION_OPTIONS,
    CLASSES,
)
SCORE_OPTIONS: Options = (
    *ROW_OPTIONS,
    *GROUPING_OPTIONS,
    POSITIVE,
    replace(SCORE, is_required=True),
)
BASELINE_OPTIONS: Options = (BASELINE_FROM, BASELINE_BY, BASELINE_COLUMN)
ENGINE_SETTINGS: Options = (THREADS, MEMORY_LIMIT, LOCK_TIMEOUT)
SETTINGS: Options = (*ENGINE_SETTINGS, DELIMITER, DECIMAL, DATE_FORMAT, MISSING, ENCODING, SHEET)


def declare_baseline(*strategies: str, default: str | None = None) -> Option[str | None]:
    """Return BASELINE with these strategies and none. The first one is the default."""
    help_text = f"{BASELINE.help} Default: {default or strategies[0]}."
    return replace(BASELINE, help=help_text, choices=(*strategies, "none"))
