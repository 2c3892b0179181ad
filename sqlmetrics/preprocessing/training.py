"""A baseline that is fitted on training rows, as a prediction beside the model's."""

from collections.abc import Callable
from itertools import permutations

from sqlmetrics import options as opt
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import STRATUM_PREFIX, Reference
from sqlmetrics.preprocessing.grouping import hint_low_cardinality
from sqlmetrics.preprocessing.keys import KeyPair, needs_key_validation
from sqlmetrics.preprocessing.rows import TrainingScan
from sqlmetrics.templating import (
    Cte,
    ForEach,
    Granularity,
    OptionExpression,
    SqlNode,
    StringLiteral,
    When,
)
from sqlmetrics.templating import operators as op


def _validate_strata(reference: Reference, rows: SqlNode, training_summary: Cte) -> SqlNode:
    """Return scalar subqueries with a message for a stratum that the join would mismatch."""

    def select_error(relation: str, other_relation: str) -> SqlNode:
        def find_error(name: OptionExpression[str], _: object) -> SqlNode:
            pair = KeyPair(
                SourceColumn(name, relation, table="checked", prefix=STRATUM_PREFIX),
                SourceColumn(name, other_relation, table="other", prefix=STRATUM_PREFIX),
            )
            return [pair.check_types("NULL", converts_text=False), pair.rounding_error]

        message = t"COALESCE({ForEach(reference.strata, find_error)})"
        # For equal types the filter is constant, so a macro scans nothing.
        query = t"""SELECT MIN(error) AS message FROM (SELECT {message} AS error FROM {relations[relation]} AS checked
            CROSS JOIN (SELECT * FROM {relations[other_relation]} LIMIT 1) AS other) WHERE error IS NOT NULL"""
        errors = Cte(
            f"{relation}_stratum_errors",
            "Validation: strata that the other relation's type cannot represent.",
            query,
        )
        return t"(SELECT message FROM {errors})"

    relations = {opt.SOURCE.name: rows, opt.BASELINE_FROM.name: training_summary}
    return When(
        op.is_not_null(reference.strata) & needs_key_validation(reference.strata, *relations),
        [select_error(*pair) for pair in permutations(relations)],
    )


class TrainedBaseline:
    """`fit(keys)` is a query with the column `baseline` per key. `summary` groups by the status."""

    def __init__(
        self,
        reference: Reference,
        scan: TrainingScan,
        summary: Cte,
        fit: Callable[[SqlNode], SqlNode],
    ) -> None:
        self._reference, self._scan, self._summary = reference, scan, summary
        self._overall_fit = Cte(
            "overall_baseline", "The baseline fitted on all training rows.", fit(None)
        )
        self._stratum_fits = Cte(
            "stratum_baselines",
            "The baseline fitted on each stratum of the training rows.",
            hint_low_cardinality(fit(reference.strata_keys.columns)),
        )

    def list_errors(self, rows: SqlNode) -> SqlNode:
        """Return scalar subqueries for messages. `rows` are as for `add_predictions`."""
        reference, summary = self._reference, self._summary
        is_empty_message = op.format_text(
            f"{opt.BASELINE_FROM} has no row with a value in '{{}}', so no baseline can be fitted.",
            opt.ACTUAL,
        )
        return When(
            reference.is_trained,
            [
                t"(SELECT {self._scan.error_message} FROM {summary} LIMIT 1)",
                _validate_strata(reference, rows, summary),
                t"""CASE WHEN (SELECT baseline FROM {self._overall_fit}) IS NULL
                THEN {StringLiteral(is_empty_message)} END""",
            ],
        )

    def add_predictions(
        self, rows: SqlNode, granularity: Granularity, column: str = "baseline"
    ) -> SqlNode:
        """Return `rows`, with the predictions in `column` if the reference is trained."""
        reference = self._reference
        # A stratum that the training rows lack gets the overall fit.
        by_stratum = t"""SELECT scored.*, COALESCE(stratum.baseline, overall.baseline) AS {column}
            FROM {rows} AS scored LEFT JOIN {self._stratum_fits} AS stratum
            ON {reference.strata_keys.match_rows("scored", "stratum")} CROSS JOIN {self._overall_fit} AS overall"""
        query = When(
            op.is_not_null(reference.strata),
            by_stratum,
            t"""SELECT scored.*, overall.baseline AS {column}
            FROM {rows} AS scored CROSS JOIN {self._overall_fit} AS overall""",
        )
        return When(
            reference.is_trained,
            Cte("with_baseline", "The fitted baseline's prediction.", query, granularity),
            rows,
        )
