"""A score per class, from a mapping of columns or from one list column, and its validation."""

from sqlmetrics import options as opt
from sqlmetrics.preprocessing import columns
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import (
    CLASS_LABELS,
    CLASS_SCORE_COLUMNS,
    HAS_CLASS_SCORES,
    HAS_SCORE_LIST,
)
from sqlmetrics.preprocessing.labels import Label, normalize_numeric_text
from sqlmetrics.preprocessing.messages import mark_row_values, truncate_value
from sqlmetrics.preprocessing.rows import INFINITE, InvalidValue, NumericInput
from sqlmetrics.templating import (
    Branch,
    Case,
    CastToType,
    ForEach,
    IntegerLiteral,
    OptionExpression,
    RaiseError,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op

CLASS_COUNT = IntegerLiteral(op.count_items(CLASS_LABELS))


def _read_score_list(column: SourceColumn) -> SqlNode:
    message = op.format_text(
        f"Column '{{}}' does not hold lists of numbers. Name such a column in {opt.SCORE}, or omit {opt.CLASSES}.",
        column.name,
    )
    return column.select_by_type(
        {f"{columns.NUMERIC_LIST}|{columns.UNTYPED}": t"TRY_CAST({column.value} AS DOUBLE[])"},
        RaiseError(message),
    )


def _convert_class_label(label: OptionExpression[str], _: object) -> SqlNode:
    actual, text = SourceColumn(opt.ACTUAL), StringLiteral(label)
    normalized = actual.select_by_type({columns.NUMERIC: normalize_numeric_text(text)}, text)
    # COALESCE converts an ENUM, which may lack the label, to text.
    return CastToType(normalized, t"COALESCE({actual.value}, '0')", actual.type)


def find_class_index(label: Label) -> SqlNode:
    """Return the position of a label among the classes that have a score, or NULL."""
    return Case(
        ForEach(
            CLASS_LABELS,
            lambda name, index: Branch(
                label.equals_text(StringLiteral(name)), IntegerLiteral(index)
            ),
        )
    )


# A row's score for each class, in the order of CLASS_LABELS.
SCORES = When(
    HAS_SCORE_LIST,
    _read_score_list(SourceColumn(op.get_item(opt.SCORE, 1))),
    t"[{ForEach(opt.CLASS_SCORES, lambda column, _: SourceColumn(column).as_double)}]",
)
# The smallest label wins a tie, whatever the order of the classes.
HIGHEST_SCORING_CLASS = t"""LIST_TRANSFORM(
    [STRUCT_PACK(labels := [{ForEach(CLASS_LABELS, _convert_class_label)}], scores := {SCORES},
    highest := LIST_MAX({SCORES}))],
    lambda classes: LIST_MIN(LIST_FILTER(classes['labels'], lambda label, position:
    classes['scores'][position] = classes['highest'])))[1]"""
# The one score that decides the row's status: a missing one, a negative one, or else the highest.
_MOST_EXTREME_SCORE = Case(
    [
        # Any number, so that the row is an error even if it has a missing score.
        When(HAS_SCORE_LIST, Branch(t"LEN({SCORES}) <> {CLASS_COUNT}", "0")),
        Branch(t"LIST_COUNT({SCORES}) < {CLASS_COUNT}", "NULL"),
        Branch(t"LIST_MIN({SCORES}) < 0 AND NOT ISNAN(LIST_MAX({SCORES}))", t"LIST_MIN({SCORES})"),
    ],
    t"LIST_MAX({SCORES})",
)
# The sum may be off by 0.01, or by as much as rounding each score to 2 or 3 decimals explains.
# The margins of 1e-6 and 1e-4 are for FLOAT scores.
_IS_UNNORMALIZED = """CASE WHEN ABS(LIST_SUM(scores) - 1) > 0.01 + 1e-6
    THEN ABS(LIST_SUM(scores) - 1) > 1e-6 + class_count * CASE
        WHEN LIST_MAX(LIST_TRANSFORM(scores, lambda p: ABS(100 * p - ROUND(100 * p)))) < 1e-4 THEN 0.005
        ELSE 0.0005 END
    ELSE FALSE END"""


def build_numeric_input(not_probability: InvalidValue) -> NumericInput:
    """Return the input that validates a scan's column `class_scores`."""
    wrong_length = InvalidValue(
        "LEN(scores) <> class_count",
        f"a list whose length is not the number of {opt.CLASSES}. List one label for each position.",
        HAS_SCORE_LIST,
    )
    unnormalized = InvalidValue(
        _IS_UNNORMALIZED,
        "class scores that do not add up to 1, which log_loss requires. Divide each by the row's "
        f"sum, or request other {opt.METRICS}.",
        not_probability.applies,
        not_probability.error_type,
    )
    return NumericInput(
        "class_score",
        SourceColumn(op.join_items(CLASS_SCORE_COLUMNS, "' or '")),
        HAS_CLASS_SCORES,
        [wrong_length, not_probability, unnormalized],
        read_value=lambda _: _MOST_EXTREME_SCORE,
        non_finite=INFINITE,
        terms={"scores": "class_scores", "class_count": CLASS_COUNT},
    )


def list_label_errors(actual: Label) -> SqlNode:
    """Return aggregates over normalized labels, for a duplicate class and for a label without a score."""
    option = op.select(HAS_SCORE_LIST, str(opt.CLASSES), str(opt.SCORE))
    # Whether 1 and 1.0 are duplicates depends on the type of `actual`.
    labels = (
        t"[{ForEach(CLASS_LABELS, lambda name, _: actual.normalize_text(StringLiteral(name)))}]"
    )
    duplicate = t"""LIST_TRANSFORM([{labels}], lambda names:
        LIST_FILTER(names, lambda name, position: LIST_POSITION(names, name) < position)[1])[1]"""
    duplicate_advice = op.format_text(" is listed twice in {}.", option)
    unscored_advice = op.select(
        HAS_SCORE_LIST,
        f" is not in {opt.CLASSES}. List every class.",
        f" has no column in {opt.SCORE}. Give each class one.",
    )
    return [
        t"MIN('The label ' || {duplicate} || {StringLiteral(duplicate_advice)})",
        t"""MIN(CASE WHEN {find_class_index(actual)} IS NULL THEN 'The label '
        || {mark_row_values(truncate_value("actual_label"))} || {StringLiteral(unscored_advice)} END)""",
    ]
