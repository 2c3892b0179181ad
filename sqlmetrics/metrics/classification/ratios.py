"""The classification metrics that are ratios. A term is a formula over one row's outcomes or score."""

from collections.abc import Iterator
from functools import cached_property

import sqlglot
from sqlglot import exp

from sqlmetrics import stored_format
from sqlmetrics.metrics.base import Metric, ScoreInput
from sqlmetrics.metrics.classification.family import Classification
from sqlmetrics.metrics.confusion.counts import CELL_SQUARED_WEIGHT, CELL_WEIGHT
from sqlmetrics.metrics.confusion.formulas import build_binary_formula
from sqlmetrics.metrics.confusion.outcomes import OUTCOMES, BinaryCounts, is_outcome
from sqlmetrics.metrics.partitions import is_stored
from sqlmetrics.metrics.ratios import (
    SQUARED_SUMS,
    UNKNOWN_SUM,
    Ratio,
    RatioTerms,
    sum_row_terms,
    sum_terms,
)
from sqlmetrics.metrics.scores.aggregates import needs_score_input
from sqlmetrics.preprocessing.labels import Label
from sqlmetrics.templating import (
    Conjunction,
    Cte,
    Granularity,
    SqlNode,
    When,
    list_terms,
    substitute_terms,
)

_LABEL_RATIOS = (
    "accuracy", "precision", "recall", "f1", "fbeta", "specificity", "npv", "fpr", "fnr",
    "prevalence", "share_flagged",
)  # fmt: skip
_SCORE_MEANS = ("log_loss", "brier")


def _list_ratios() -> Iterator[tuple[str, Ratio]]:
    for name in (*_LABEL_RATIOS, *_SCORE_MEANS):
        formula = sqlglot.parse_one(Classification.available_metrics[name].formula, "duckdb")
        assert isinstance(formula, exp.Div)
        terms = list_terms(formula.expression)
        # A prediction moves a row between tp and fn, or between fp and tn.
        depends_on_model = any(len(terms & pair) == 1 for pair in ({"tp", "fn"}, {"fp", "tn"}))
        numerator, denominator = (part.sql("duckdb") for part in (formula.this, formula.expression))
        yield name, Ratio(numerator, denominator, depends_on_model=depends_on_model)


class ClassificationRatios(RatioTerms[Classification]):
    ratios = frozendict(_list_ratios())

    def _select_terms(self, is_correct: SqlNode, *, has_scores: bool) -> SqlNode:
        """Return `x` and `d`, from `is_positive`, `flagged` and any `score`."""
        family = self.family
        outcomes: dict[str, SqlNode] = {
            name: t"CAST({is_outcome(name)} AS DOUBLE)" for name in OUTCOMES
        }
        point: dict[str, SqlNode] = {
            "positives": "CAST(is_positive AS DOUBLE)",
            "negatives": "CAST(NOT is_positive AS DOUBLE)",
            "score": "score",
        }

        def select_pair(metric: Metric) -> SqlNode:
            if not (ratio := self.ratios.get(metric.name)) or (
                metric.score_input and not has_scores
            ):
                return None
            assert ratio.denominator
            numerator, denominator = (
                substitute_terms(part, point, lambda total: substitute_terms(total.this, point))
                if metric.score_input
                else build_binary_formula(part, outcomes | metric.option_terms)
                for part in (ratio.numerator, ratio.denominator)
            )
            binary: SqlNode = [t"{numerator} AS x", t"{denominator} AS d"]
            if metric.name != "accuracy":
                return binary
            has_two_classes = family.is_single_class | family.dataset.predicts_from_score
            multiclass: SqlNode = [t"CAST({is_correct} AS DOUBLE) AS x", "CAST(1 AS DOUBLE) AS d"]
            return When(has_two_classes, binary, multiclass)

        return family.map_metrics(select_pair)

    @cached_property
    def row_terms(self) -> SqlNode:
        confusion = self.family.confusion
        actual, predicted, _ = confusion.labels

        def is_positive(label: Label) -> SqlNode:
            return t"({label.is_positive}) IS TRUE"

        flagged = When(self.family.dataset.predicts_from_score, "predicted", is_positive(predicted))
        terms = self._select_terms(t"{actual.normalized} = {predicted.normalized}", has_scores=True)
        query = t"""SELECT *, {terms} FROM (SELECT *, {is_positive(actual)} AS is_positive, {flagged} AS flagged,
            {Conjunction([confusion.scan.is_valid, confusion.has_all_labels])} AS is_valid
            FROM {confusion.scan.rows})"""
        return Cte(
            "row_terms", "Each row's numerator x and denominator d.", query, Granularity.ROWS
        )

    def _select_label_totals(self) -> SqlNode:
        terms = self._select_terms("actual_label = predicted_label", has_scores=False)
        return t"""SELECT {self.keys}, is_valid, SUM(n) AS n, {sum_terms(CELL_WEIGHT, CELL_SQUARED_WEIGHT)}
            FROM (SELECT *, {terms} FROM {BinaryCounts(self.family.confusion).flags}) GROUP BY ALL"""

    def select_totals(self) -> SqlNode:
        return When(
            needs_score_input(self.family, ScoreInput.ROWS),
            t"SELECT {self.keys}, is_valid, {sum_row_terms(is_mean=True)} FROM {self.row_terms} GROUP BY ALL",
            self._select_label_totals(),
        )

    def select_stored_totals(self) -> SqlNode:
        def select_numerator(metric: Metric) -> SqlNode:
            mean = When(
                is_stored(metric.name), t"COALESCE({metric.name}, {UNKNOWN_SUM})", UNKNOWN_SUM
            )
            return t"CASE WHEN weight > 0 THEN weight * {mean} END AS numerator"

        # A stored row has only valid rows or only skipped ones, and the mean of its partition.
        means = t"""SELECT {self.keys}, {stored_format.ROW_COUNT} > 0 AS is_valid,
            {stored_format.ROW_COUNT} + {stored_format.SKIPPED_COUNT} AS n, weight,
            {self.family.map_metrics(select_numerator)}, weight AS denominator,
            {[t"{UNKNOWN_SUM} AS {name}" for name in SQUARED_SUMS]} FROM {self.family.dataset.rows}"""
        return When(
            needs_score_input(self.family, ScoreInput.ROWS), means, self._select_label_totals()
        )
