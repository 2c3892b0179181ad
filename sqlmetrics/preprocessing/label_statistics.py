"""Statistics of the join to `labels`, from which Python derives its notes."""

import json
from dataclasses import dataclass

from sqlmetrics import options as opt
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.label_join import IS_LABEL_DUE, JOINED_ROWS, MATCHED_KEY_PREFIX
from sqlmetrics.preprocessing.label_rows import HAS_EVENTS
from sqlmetrics.preprocessing.labels import BOOLEAN_LABEL_PAIRS, Label
from sqlmetrics.preprocessing.periods import DATE_COLUMN
from sqlmetrics.preprocessing.sources import HAS_LABEL_ROW
from sqlmetrics.templating import Cte, ForEach, Identifier, SqlNode, StringLiteral, When
from sqlmetrics.templating import operators as op

_ACTUAL = SourceColumn(opt.ACTUAL)
_IS_DATE_IN_KEY = op.is_not_null(op.find_index(opt.EFFECTIVE_LABELS_KEY, opt.DATE))
# Without dates, only a default label suggests that `labels` holds events.
_COUNTS_REPEATED_KEYS = (
    ~HAS_EVENTS & ~_IS_DATE_IN_KEY & (opt.DATE.is_given | opt.LABEL_DEFAULT.is_given)
)


@dataclass(frozen=True)
class LabelStatistics:
    # Every label is the same and not a negative one, and a prediction older than the delay has none.
    lists_only_positives: bool
    # The label keys that match predictions at several dates, or without `date`, several of one group.
    repeated_key_count: int

    @classmethod
    def from_json(cls, text: str) -> LabelStatistics:
        return cls(**json.loads(text))


def _count_repeated_keys(dataset: Dataset) -> SqlNode:
    keys = ForEach(
        opt.EFFECTIVE_LABELS_KEY, lambda column, _: Identifier(column, MATCHED_KEY_PREFIX)
    )
    groups: SqlNode = [
        ForEach(dataset.group_columns, lambda column, _: SourceColumn(column).value),
        When(dataset.is_long, SourceColumn(dataset.model_column).value),
    ]
    is_repeated = When(
        opt.DATE.is_given, t"MIN({DATE_COLUMN.value}) <> MAX({DATE_COLUMN.value})", "COUNT(*) > 1"
    )
    repeated_keys = Cte(
        "repeated_label_keys",
        "The number of label keys that match several predictions.",
        t"""SELECT COUNT(*) AS key_count FROM (SELECT DISTINCT * FROM (
            SELECT {keys} FROM {JOINED_ROWS} AS source WHERE {HAS_LABEL_ROW}
            GROUP BY {keys}, {When(~opt.DATE.is_given, groups)} HAVING {is_repeated}) AS keys) AS keys""",
    )
    return When(_COUNTS_REPEATED_KEYS, t"(SELECT key_count FROM {repeated_keys})", "0")


def _may_be_positive(label: Label) -> SqlNode:
    """Without `positive`, text such as 'fraud' may be a class of a multiclass query."""
    negatives = [StringLiteral(negative) for _, negative in BOOLEAN_LABEL_PAIRS]
    is_other_text = (
        t"STARTS_WITH({label.normalized}, '''') AND LOWER({label.normalized}) NOT IN ({negatives})"
    )
    return When(opt.POSITIVE.is_given, label.is_positive, t"{label.is_positive} OR {is_other_text}")


_LABEL_RANGE = Cte(
    "label_range",
    "The lowest and highest label, and the number of predictions that lack one.",
    t"""SELECT MIN({_ACTUAL.value}) AS lowest, MAX({_ACTUAL.value}) AS highest,
    COUNT(CASE WHEN {IS_LABEL_DUE} AND {_ACTUAL.value} IS NULL THEN 1 END) AS unlabelled_count
    FROM {JOINED_ROWS} AS source""",
)
_LISTS_ONLY_POSITIVES = t"""(unlabelled_count > 0 AND lowest = highest
    AND {_may_be_positive(Label("lowest", _ACTUAL.type))}) IS TRUE"""
DEFAULT_ADVICE = f"If {opt.LABELS} lists only the positives, set {opt.LABEL_DEFAULT}."
ONLY_POSITIVES_MESSAGE = f"Every label is positive. {DEFAULT_ADVICE}"
# A macro has no notes, so for it this is an error.
ONLY_POSITIVES_ERROR = When(
    opt.LABELS.is_given & ~opt.LABEL_DEFAULT.is_given,
    t"(SELECT {StringLiteral(ONLY_POSITIVES_MESSAGE)} FROM {_LABEL_RANGE} WHERE {_LISTS_ONLY_POSITIVES})",
)


def select_label_statistics(dataset: Dataset) -> SqlNode:
    """Return a scalar subquery with the JSON of `LabelStatistics`."""
    return t"""(SELECT CAST(TO_JSON(statistics) AS VARCHAR) FROM (SELECT
        {_LISTS_ONLY_POSITIVES} AS lists_only_positives, {_count_repeated_keys(dataset)} AS repeated_key_count
        FROM {_LABEL_RANGE}) AS statistics)"""
