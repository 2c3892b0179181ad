"""A segment's own AUC, as the loss 1 - AUC.

The rows are ranked once. A row's *placement* is the share of the other class that it is misordered
with, among all rows or within a candidate. A tie counts as half. Candidates are screened on
bins of those ranks, and the segments that are found get exact values.

The AUC of all other rows is raised by differences in base rate among them, so a candidate must also
be below its siblings' mean AUC.
"""

from functools import cached_property

from sqlmetrics.inference.segment_significance import EQUAL_LOSS, Hypothesis, encode_estimate
from sqlmetrics.metrics.base import Role
from sqlmetrics.metrics.classification.family import Classification
from sqlmetrics.metrics.scores.points import build_running_sum, rank_points
from sqlmetrics.preprocessing.grouping import hint_low_cardinality
from sqlmetrics.queries.segment_measures.base import REPRESENTED_ROWS, Comparison, Measure
from sqlmetrics.templating import Cte, Granularity, SqlNode, When

_BIN_COUNT = 1024
_CLASSES = ("positives", "negatives")
_CLASS_SUMS = [f"SUM({name}) AS {name}" for name in _CLASSES]


def _select_placement(table: str) -> SqlNode:
    """Read the placement of a row of `scored` from the matching point in `table`."""
    return t"CASE WHEN scored.positives > 0 THEN {table}.positives_placement ELSE {table}.negatives_placement END"


def _add_placements(points: SqlNode, keys: SqlNode) -> SqlNode:
    """Add each class's placement to a relation with one point per `keys` and `score`."""
    above = {
        name: t"""({build_running_sum(name, keys, "score")} - {name} / 2) / SUM({name}) OVER (PARTITION BY {keys})"""
        for name in _CLASSES
    }
    return t"""SELECT *, {above["negatives"]} AS positives_placement, 1 - {above["positives"]} AS negatives_placement
        FROM {points}"""


def _build_rest_auc(role: Role, auc: SqlNode) -> SqlNode:
    """Return the AUC outside a candidate, by inclusion and exclusion of misordered pairs."""
    positives, negatives = (f"overall_{name}" for name in _CLASSES)
    misordered = t"""{negatives} * (overall_{role}positives_misordered - {role}positives_misordered)
        - {positives} * {role}negatives_misordered + positives * negatives * (1 - {auc})"""
    is_defined = t"positives < (1 - 1e-12) * {positives} AND negatives < (1 - 1e-12) * {negatives}"
    return t"""CASE WHEN {is_defined}
        THEN 1 - {misordered} / (({positives} - positives) * ({negatives} - negatives)) END"""


class AucMeasure(Measure):
    @property
    def _is_paired(self) -> bool:
        return self.comparison is Comparison.CHAMPION

    def _build_tested_loss(self, model: SqlNode, champion: SqlNode) -> SqlNode:
        return t"{EQUAL_LOSS} * (1 + {model} - {champion})" if self._is_paired else model

    @cached_property
    def _rows(self) -> Cte:
        family = self.row_family
        assert isinstance(family, Classification)
        columns = [
            self.row_keys,
            REPRESENTED_ROWS,
            "score",
            "reference_score AS baseline_score" if self._is_paired else None,
        ]
        scored = Cte(
            "scored_rows",
            "Each valid row's score, and its weight as a positive or a negative.",
            family.scores.points.split_row_weight(columns, family.row_scan.rows),
            Granularity.ROWS,
            is_materialized=True,
        )
        # By the mean of both classes' quantiles, so that a rare class has many bins too.
        score_bin = t"CAST(FLOOR({_BIN_COUNT // 2} * (negatives_placement - positives_placement)) AS SMALLINT)"
        query: SqlNode = t"SELECT * FROM {scored}"
        for role in self.roles:
            weights = t"(SELECT {self.model_keys}, {role}score AS score, {_CLASS_SUMS} FROM {scored} GROUP BY ALL)"
            points = (
                t"SELECT *, {score_bin} AS bin FROM ({_add_placements(weights, self.model_keys)})"
            )
            query = t"""SELECT scored.*, points.bin AS {role}bin, {_select_placement("points")} AS {role}placement
                FROM ({query}) AS scored LEFT JOIN ({points}) AS points
                ON scored.{role}score = points.score AND {self.candidates.match_models("scored", "points")}"""
        description = (
            "Each row's score bin, and the share of the other class that it is misordered with."
        )
        return Cte("ranked_rows", description, query, Granularity.ROWS, is_materialized=True)

    @property
    def _sums(self) -> dict[str, SqlNode]:
        sums: dict[str, SqlNode] = {"n": "represented_rows"}
        for name in _CLASSES:
            sums |= {name: name, f"squared_{name}": f"{name} * {name} / represented_rows"}
            sums |= {f"{role}{name}_misordered": f"{name} * {role}placement" for role in self.roles}
        return sums

    @cached_property
    def _level_totals(self) -> Cte:
        sums = [t"SUM({value}) AS {name}" for name, value in self._sums.items()]
        return Cte(
            "class_weights",
            "Positives and negatives per combination of levels.",
            t"SELECT {self.model_keys}, {self.keys}, {sums} FROM {self._rows} GROUP BY ALL",
            is_materialized=True,
        )

    def _rank_bins(self, role: Role) -> Cte:
        bins = t"""(SELECT id, {role}bin AS score, {_CLASS_SUMS},
            MIN(repeated.{role}score) < MAX(repeated.{role}score) AS has_several_scores
            FROM ({self.candidates.repeat_rows(self._rows)}) AS repeated GROUP BY ALL)"""
        return Cte(
            f"{role}candidate_bins",
            "Positives and negatives per candidate and score bin, and their placements within it.",
            _add_placements(bins, "id"),
            is_materialized=True,
        )

    @cached_property
    def _bins(self) -> dict[Role, Cte]:
        return {role: self._rank_bins(role) for role in self.roles}

    def _join_losses(self, rows: SqlNode) -> SqlNode:
        """Add `tested_loss` to a query for rows with a candidate's `id`, from its own placements."""
        query = t"""SELECT scored.*, {self._build_tested_loss(*(_select_placement(f"{role}points") for role in Role))}
            AS tested_loss FROM ({rows}) AS scored"""
        # Every row matches. DuckDB underestimates an inner join, and would then hash the rows.
        for role, points in self._bins.items():
            query += t""" LEFT JOIN {points} AS {role}points
                ON {role}points.id = scored.id AND {role}points.score = scored.{role}bin"""
        return query

    def _select_moments(self) -> SqlNode:
        """Return a query with each candidate's mean loss, and the mean square of each class's."""
        if self._is_paired:
            # The two models' placements are correlated, which their bins do not show.
            rows: SqlNode = t"({self._join_losses(self.candidates.repeat_rows(self._rows))})"
        else:
            rows = self._bins[Role.MODEL]
        losses = {
            name: "tested_loss" if self._is_paired else f"{name}_placement" for name in _CLASSES
        }
        squares = [
            f"SUM({name} * {loss} * {loss}) / SUM({name}) AS {name}_mean_square"
            for name, loss in losses.items()
        ]
        return t"""SELECT id, SUM(positives * {losses["positives"]}) / SUM(positives) AS mean, {squares}
            FROM {rows} GROUP BY ALL"""

    @property
    def hypothesis(self) -> Hypothesis:
        minimum_loss = None if self._is_paired else "rest_loss"
        return Hypothesis(self._is_paired, minimum_loss, is_approximate=True)

    @cached_property
    def candidate_totals(self) -> Cte:
        overall = [
            t"SUM({name}) OVER (PARTITION BY {self.candidates.sibling_keys}) AS overall_{name}"
            for name in (*_CLASSES, *(f"{role}positives_misordered" for role in self.roles))
        ]
        totals = t"SELECT *, {overall} FROM ({self.candidates.sum_totals(self._level_totals, list(self._sums))})"
        # Pairs with equal scores are true ties, which binning does not change.
        errors = t"""SELECT id, SUM(CASE WHEN has_several_scores THEN positives * negatives ELSE 0 END) / 2
            / (SUM(positives) * SUM(negatives)) AS bin_error FROM {self._bins[Role.MODEL]} GROUP BY ALL"""
        inverse_sizes = {name: t"squared_{name} / ({name} * {name})" for name in _CLASSES}
        positive_variance, negative_variance = (
            t"({name}_mean_square - mean * mean) * {inverse_sizes[name]}" for name in _CLASSES
        )
        estimates = t"""SELECT *, {positive_variance} + {negative_variance} AS variance,
            1 / ({inverse_sizes["positives"]} + {inverse_sizes["negatives"]}) AS size,
            1 - {_build_rest_auc(Role.MODEL, "1 - mean")} AS rest_loss
            FROM ({totals}) JOIN ({self._select_moments()}) USING (id) JOIN ({errors}) USING (id)"""
        excess = f"mean / {EQUAL_LOSS} - 1" if self._is_paired else "mean - rest_loss"
        query = t"""SELECT *, {encode_estimate("size", "mean", "variance", "size")},
            COALESCE(size * bin_error, 0) AS loss_error, positives * {excess} AS excess_errors FROM ({estimates})"""
        return Cte("candidate_aucs", "Each candidate's binned AUC and DeLong's variance.", query)

    @staticmethod
    def _join_influences(rows: SqlNode, totals: SqlNode, prefix: str, match: SqlNode) -> SqlNode:
        """The smaller class has the larger share, since it has most of the variance."""
        class_share = "(scored.positives / totals.positives + scored.negatives / totals.negatives)"
        share = """(scored.positives * totals.negatives / totals.positives
            + scored.negatives * totals.positives / totals.negatives) / (totals.positives + totals.negatives)"""
        return t"""SELECT scored.* EXCLUDE (tested_loss), {class_share} * (tested_loss - totals.mean)
            AS {prefix}influence, {share} AS {prefix}share FROM ({rows}) AS scored JOIN {totals} AS totals ON {match}"""

    def select_overall_influences(self) -> SqlNode:
        loss = self._build_tested_loss("placement", "baseline_placement")
        rows = t"SELECT *, {loss} AS tested_loss FROM {self._rows}"
        totals = t"""(SELECT {self.model_keys}, {_CLASS_SUMS}, SUM(positives * tested_loss) / SUM(positives) AS mean
            FROM ({rows}) GROUP BY ALL)"""
        match = self.candidates.match_models("scored", "totals")
        return self._join_influences(rows, totals, "overall_", match)

    def select_segment_influences(self, rows: SqlNode, segments: Cte) -> SqlNode:
        totals = hint_low_cardinality(t"SELECT id, {_CLASSES}, mean FROM {segments}")
        match = "scored.id = totals.id"
        return self._join_influences(self._join_losses(rows), t"({totals})", "", match)

    def select_values(self, segments: Cte) -> SqlNode:
        name, reference = self.metric.name, self.request.dataset.reference
        rows = Cte(
            "segment_scores",
            "Each row's score, once for each segment that it is in.",
            self.candidates.repeat_rows(self._rows, segments),
            Granularity.ROWS,
        )
        query: SqlNode = t"SELECT * EXCLUDE (excess_errors) FROM {segments}"
        for role in self.roles:
            points = t"SELECT id, {role}score AS score, positives, negatives FROM {rows}"
            aucs = t"SELECT id, {self.metric.formula} AS {role}{name} FROM ({rank_points(points, 'id')}) GROUP BY ALL"
            query = t"""SELECT *, {_build_rest_auc(role, role + name)} AS {role}rest_value
                FROM ({query}) JOIN ({aucs}) USING (id)"""
        if self._is_paired:
            return (
                t"SELECT *, positives * (baseline_{name} - {name}) AS excess_errors FROM ({query})"
            )
        # A prior that is fitted per stratum is not constant within a segment.
        fitted = t"""(SELECT baseline_{name} FROM {self.evaluate_segments(self._level_totals, segments)} AS fitted
            WHERE fitted.id = segments.id)"""
        return t"""SELECT *, positives * (rest_value - {name}) AS excess_errors,
            {When(reference.is_trained, fitted, "CAST(0.5 AS DOUBLE)")} AS baseline_{name} FROM ({query}) AS segments"""
