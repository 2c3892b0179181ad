"""The *clusterings* of the rows: divisions into clusters, within which rows are not independent.

The option `cluster` names one. Without it, the keys suggest several: the label key, and each column
of a key that has several. A test then takes the widest margin over those and independent rows.
"""

from sqlmetrics import options as opt
from sqlmetrics.options.base import OptionValues
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.keys import is_complete_key
from sqlmetrics.templating import (
    NULL,
    Context,
    ForEach,
    IntegerLiteral,
    Names,
    OptionExpression,
    Shared,
    SqlNode,
    When,
)
from sqlmetrics.templating import operators as op

# A variance from fewer clusters is unreliable, and that of a key column from fewer than 30 costs power.
MIN_CLUSTER_COUNT, _MIN_KEY_VALUE_COUNT = 3, 30
_SUBJECT = "Intervals and tests"
INDEPENDENCE_NOTE = (
    f"{_SUBJECT} assume independent rows. If rows repeat, as a customer's do, set {opt.CLUSTER}."
)


def _select_if_composite(key: OptionExpression[Names]) -> OptionExpression[Names]:
    return op.select(op.exceeds(op.count_items(key), 1), key, NULL)


IS_EXPLICIT = opt.CLUSTER.is_given
_LABEL_KEY = Shared(op.select(opt.LABELS.is_given, opt.EFFECTIVE_LABELS_KEY, NULL))
_COMPOSITE_KEY = op.coalesce(_select_if_composite(opt.KEY), _select_if_composite(_LABEL_KEY))
_KEY_COLUMNS = Shared(op.exclude_name(_COMPOSITE_KEY, op.join_items(_LABEL_KEY, ", ")))
_HAS_LABEL_KEY = opt.LABELS.is_given
IS_INFERRED = (
    ~IS_EXPLICIT
    & ~opt.HAS_INDEPENDENT_ROWS.is_given
    & (_HAS_LABEL_KEY | op.is_not_null(_KEY_COLUMNS))
)
IS_CLUSTERED = Shared(IS_EXPLICIT | IS_INFERRED)
# Whether the arguments alone show that rows repeat. A label key of one column may be unique.
IMPLIES_REPEATED_ROWS = (
    op.is_not_null(_COMPOSITE_KEY)
    | opt.LABELS_DATE.is_given
    | opt.KEY.is_given & opt.LABELS_KEY.is_given & ~op.equals(opt.KEY, opt.LABELS_KEY)
)
_CLUSTERING_COUNT = IntegerLiteral(
    op.add(op.count_items(_KEY_COLUMNS), op.select(_HAS_LABEL_KEY, 1, 0))
)


def _hash_values(values: SqlNode, is_complete: SqlNode) -> SqlNode:
    """A row with a NULL is a cluster of its own."""
    return t"CASE WHEN {is_complete} THEN HASH({values}) ELSE HASH(RANDOM()) END"


def _hash_key(key: OptionExpression[Names]) -> SqlNode:
    return _hash_values(
        ForEach(key, lambda name, _: SourceColumn(name).value), is_complete_key(key)
    )


def _build_cluster_ids() -> SqlNode:
    def hash_column(name: OptionExpression[str], _: object) -> SqlNode:
        column = SourceColumn(name)
        return _hash_values(column.value, t"{column.nan_as_null} IS NOT NULL")

    inferred = [ForEach(_KEY_COLUMNS, hash_column), When(_HAS_LABEL_KEY, _hash_key(_LABEL_KEY))]
    return When(IS_EXPLICIT, _hash_key(opt.CLUSTER), t"[{inferred}]")


# Over the alias `source`: the row's cluster, or if they are inferred, a list with one per clustering.
CLUSTER_IDS = _build_cluster_ids()


def list_inferred_clusterings(context: Context) -> list[tuple[str, ...]]:
    """Return the columns of each inferred clustering, in the order of their numbers."""
    if not IS_INFERRED.evaluate(context):
        return []
    keys = [
        *((name,) for name in _KEY_COLUMNS.evaluate(context) or ()),
        _LABEL_KEY.evaluate(context),
    ]
    return [key for key in keys if key]


def split_clusterings(
    rows: SqlNode, ids: SqlNode, clustering: SqlNode, cluster: SqlNode
) -> SqlNode:
    """Return a query with each of `rows`, aliased `source`, once per clustering.

    `ids` is the value of CLUSTER_IDS, and `clustering` and `cluster` name the added columns.
    """
    inferred = t"""SELECT source.*, clusterings.number AS {clustering}, {ids}[clusterings.number] AS {cluster}
        FROM {rows} AS source CROSS JOIN RANGE(1, {_CLUSTERING_COUNT} + 1) AS clusterings(number)"""
    explicit = t"SELECT source.*, 1 AS {clustering}, {ids} AS {cluster} FROM {rows} AS source"
    return When(IS_EXPLICIT, explicit, inferred)


def is_applicable(clustering: SqlNode, cluster_count: SqlNode, row_count: SqlNode) -> SqlNode:
    """Return whether a clustering applies to a group with these counts."""
    minimum = t"""CASE WHEN {clustering} > {IntegerLiteral(op.count_items(_KEY_COLUMNS))}
        THEN {MIN_CLUSTER_COUNT} ELSE {_MIN_KEY_VALUE_COUNT} END"""
    return When(
        IS_EXPLICIT, "TRUE", t"{cluster_count} >= {minimum} AND {cluster_count} < {row_count}"
    )


def is_routine_note(note: str) -> bool:
    """Return whether `describe_clustering` wrote it."""
    return note.startswith(_SUBJECT)


def describe_clustering(options: OptionValues) -> str:
    """Return the sentence that states what intervals and tests assume."""
    if columns := options[opt.CLUSTER]:
        return f"{_SUBJECT} are clustered by {', '.join(columns)}."
    if not options[IS_INFERRED]:
        return INDEPENDENCE_NOTE
    candidates = [", ".join(options[_LABEL_KEY] or ()), *(options[_KEY_COLUMNS] or ())]
    return (
        f"{_SUBJECT} are clustered by {' or by '.join(filter(None, candidates))} where values "
        "repeat and that gives a wider margin than independent rows."
    )
