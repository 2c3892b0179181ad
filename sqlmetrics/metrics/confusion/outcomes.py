"""From confusion counts to tp, fp, fn and tn: for the positive class, or for every class.

The reference gets the same counts, under the prefix `baseline_`.
"""

from functools import cached_property
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import Role
from sqlmetrics.metrics.confusion.counts import CELL_WEIGHT, ROW_COUNTS, ConfusionCounts
from sqlmetrics.preprocessing.labels import is_positive_label
from sqlmetrics.templating import Cte, SqlNode, UnionAll, When, alias_expression
from sqlmetrics.templating import operators as op

# For each outcome, whether the row is of the class and whether it is predicted to be.
OUTCOMES = {"tp": (True, True), "fp": (False, True), "fn": (True, False), "tn": (False, False)}
HAS_COSTS = opt.FP_COST.is_given


def _test_flag(column: str, expected: bool) -> str:
    return column if expected else f"NOT {column}"


def is_outcome(outcome: str, role: Role = Role.MODEL) -> str:
    is_positive, is_flagged = OUTCOMES[outcome]
    return (
        f"{_test_flag('is_positive', is_positive)} AND {_test_flag(f'{role}flagged', is_flagged)}"
    )


def subtract_weights(total: SqlNode, part: SqlNode) -> SqlNode:
    """Treat a difference of at most `1e-13 * total` as 0, so that an undefined ratio stays NULL."""
    return t"CASE WHEN {total} - {part} <= 1e-13 * {total} THEN 0 ELSE {total} - {part} END"


def build_cell_cost(cost: opt.Option[Any]) -> SqlNode:
    """Return the cost if every row of a confusion count were this kind of error."""
    return When(op.is_text(cost), cost.name, t"{cost.parameter} * {CELL_WEIGHT}")


def _sum_if(condition: SqlNode, value: SqlNode, alias: str) -> SqlNode:
    return t"SUM(CASE WHEN is_valid AND {condition} THEN CAST({value} AS DOUBLE) ELSE 0 END) AS {alias}"


def _add_constant_baseline(
    confusion: ConfusionCounts, counts: Cte, is_predicted: SqlNode, other_columns: SqlNode
) -> SqlNode:
    """Add the counts of a constant prediction. `is_predicted` is true if that is the row's class."""
    outcomes = [
        f"CASE WHEN {_test_flag('is_baseline_class', is_flagged)} "
        f"THEN {'tp + fn' if is_positive else 'fp + tn'} ELSE 0 END AS baseline_{outcome}"
        for outcome, (is_positive, is_flagged) in OUTCOMES.items()
    ]
    query = t"SELECT *, {outcomes}, {other_columns} FROM (SELECT *, {is_predicted} AS is_baseline_class FROM {counts})"
    with_baseline = Cte(
        f"{counts.name}_with_baseline", "The counts of a constant prediction per group.", query
    )
    return When(confusion.dataset.reference.is_per_group, with_baseline, counts)


class BinaryCounts:
    """`rows` has one row per group."""

    def __init__(self, confusion: ConfusionCounts) -> None:
        self._confusion, self._reference = confusion, confusion.dataset.reference

    @cached_property
    def flags(self) -> Cte:
        is_flagged = When(
            self._confusion.dataset.predicts_from_score,
            "predicted",
            is_positive_label("predicted_label"),
        )
        is_reference_flagged = When(
            self._reference.has_labels, is_positive_label("baseline_label"), "baseline"
        )
        query = t"""SELECT *, {is_positive_label("actual_label")} AS is_positive, {is_flagged} AS flagged,
            {When(self._reference.is_per_row, t"{is_reference_flagged} AS baseline_flagged")}
            FROM {self._confusion.validated}"""
        return Cte("binary_labels", "Whether each label is the positive one.", query)

    @staticmethod
    def _sum_outcomes(role: Role) -> SqlNode:
        costs = [
            _sum_if(is_outcome(outcome, role), build_cell_cost(cost), role + cost.name)
            for outcome, cost in (("fp", opt.FP_COST), ("fn", opt.FN_COST))
        ]
        return [
            [_sum_if(is_outcome(name, role), CELL_WEIGHT, role + name) for name in OUTCOMES],
            When(HAS_COSTS, costs),
        ]

    @cached_property
    def rows(self) -> SqlNode:
        squared_weights = [
            _sum_if(is_outcome(name), "squared_weight", f"squared_{name}") for name in OUTCOMES
        ]
        constant_costs = [
            _sum_if("NOT is_positive", build_cell_cost(opt.FP_COST), "cost_of_flagging_all"),
            _sum_if("is_positive", build_cell_cost(opt.FN_COST), "cost_of_flagging_none"),
        ]
        columns = [
            [alias_expression(count, name) for name, count in ROW_COUNTS.items()],
            self._sum_outcomes(Role.MODEL),
            When(self._confusion.request.keeps_squared_weights, squared_weights),
            When(self._reference.is_per_row, self._sum_outcomes(Role.REFERENCE)),
            When(HAS_COSTS, constant_costs),
            When(
                self._reference.is_per_group,
                "ARG_MIN(is_positive, CASE WHEN is_valid THEN actual END) AS is_positive_smaller",
            ),
        ]
        query = t"SELECT {self._confusion.keys.columns}, {columns} FROM {self.flags} GROUP BY ALL"
        flags_all = When(
            op.equals(self._reference.strategy, "positive"),
            "TRUE",
            # As in scikit-learn, the smaller label wins a tie.
            "CASE WHEN tp + fn = fp + tn THEN is_positive_smaller IS TRUE ELSE tp + fn > fp + tn END",
        )
        baseline_costs = [
            "CASE WHEN is_baseline_class THEN cost_of_flagging_all ELSE 0 END AS baseline_fp_cost",
            "CASE WHEN is_baseline_class THEN 0 ELSE cost_of_flagging_none END AS baseline_fn_cost",
        ]
        counts = Cte("binary_counts", "tp, fp, fn and tn per group.", query)
        return _add_constant_baseline(
            self._confusion, counts, flags_all, When(HAS_COSTS, baseline_costs)
        )


class ClassCounts:
    """`rows` has one row per group and class, and one without a class for the skipped rows.

    `occurs` marks the classes that an average includes.
    """

    def __init__(self, confusion: ConfusionCounts) -> None:
        self._confusion, self._keys = confusion, confusion.keys.columns
        self._is_reference_per_row = confusion.dataset.reference.is_per_row
        self._keeps_squared_weights = confusion.request.keeps_squared_weights

    def _select_label_column(self, column: str, class_value: str) -> SqlNode:
        return t"""SELECT {self._keys}, '{column}' AS label_column, {column}_label AS label, {class_value} AS class,
            is_valid, n, weight, {When(self._keeps_squared_weights, "squared_weight")},
            actual_label = predicted_label AS is_correct,
            {When(self._is_reference_per_row, "actual_label = baseline_label AS baseline_is_correct")}
            FROM {self._confusion.label_pairs}"""

    @staticmethod
    def _sum_outcomes(column: str, is_correct: str, value: str, prefix: str) -> SqlNode:
        return [
            _sum_if(t"label_column = 'actual' AND {is_correct}", value, f"{prefix}tp"),
            _sum_if(t"label_column = '{column}' AND NOT {is_correct}", value, f"{prefix}fp"),
            _sum_if(t"label_column = 'actual' AND NOT {is_correct}", value, f"{prefix}fn"),
        ]

    def _build_class_totals(self) -> Cte:
        def sum_outcomes(column: str, role: Role) -> SqlNode:
            occurs = t"BOOL_OR(is_valid AND label_column IN ('actual', '{column}')) AS {role}occurs"
            return [self._sum_outcomes(column, f"{role}is_correct", "weight", role), occurs]

        queries = [
            self._select_label_column("actual", "actual"),
            self._select_label_column("predicted", "predicted"),
            When(self._is_reference_per_row, self._select_label_column("baseline", "NULL")),
        ]
        unpivoted = Cte(
            "unpivoted_labels", "One copy of each count per label column.", UnionAll(queries)
        )
        sums = [
            sum_outcomes("predicted", Role.MODEL),
            When(
                self._keeps_squared_weights,
                self._sum_outcomes("predicted", "is_correct", "squared_weight", "squared_"),
            ),
            When(self._is_reference_per_row, sum_outcomes("baseline", Role.REFERENCE)),
        ]
        query = t"""SELECT {self._keys}, label, ANY_VALUE(class) AS class,
            SUM(CASE WHEN label_column = 'actual' THEN n ELSE 0 END) AS class_row_count, {sums}
            FROM {unpivoted} GROUP BY ALL"""
        return Cte("class_totals", "tp, fp and fn per group and class.", query)

    @cached_property
    def rows(self) -> SqlNode:
        keys = self._keys
        model_tn, reference_tn = (
            t"{subtract_weights('total', t'{role}tp + {role}fp + {role}fn')} AS {role}tn"
            for role in Role
        )
        squared_tn = t"""SUM(squared_tp + squared_fn) OVER (PARTITION BY {keys}) - squared_tp - squared_fp
            - squared_fn AS squared_tn"""
        query = t"""SELECT *, {model_tn}, {When(self._is_reference_per_row, reference_tn)},
            {When(self._keeps_squared_weights, squared_tn)}
        FROM (SELECT *, SUM(tp + fn) OVER (PARTITION BY {keys}) AS total,
              SUM(CASE WHEN label IS NULL THEN 0 ELSE class_row_count END) OVER (PARTITION BY {keys}) AS n,
              SUM(CASE WHEN label IS NULL THEN class_row_count ELSE 0 END) OVER (PARTITION BY {keys}) AS n_skipped
              FROM {self._build_class_totals()})"""
        counts = Cte("class_counts", "tn per class, and the group's row counts.", query)
        is_majority = (
            t"ROW_NUMBER() OVER (PARTITION BY {keys} ORDER BY tp + fn DESC, class ASC) = 1"
        )
        return _add_constant_baseline(
            self._confusion,
            counts,
            is_majority,
            "occurs AND class_row_count > 0 AS baseline_occurs",
        )
