"""The regression summary: sums over each group's errors.

The first pass computes the sums that can be merged across groups, and each group's mean. A second
pass runs only for what depends on that mean or cannot be merged: the target's variance, a baseline
fitted on the group, and medians. Two passes also keep the variance accurate for large values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import MetricRequest, Role, Validation
from sqlmetrics.metrics.residuals.medians import (
    USES_RUNNING_SHARE,
    build_median,
    build_running_share,
)
from sqlmetrics.metrics.residuals.quantile_baseline import (
    QUANTILE_COLUMN,
    QUANTILE_TERM,
    fit_quantile,
)
from sqlmetrics.metrics.residuals.terms import CROSS_MOMENT, Moment, Term, aggregate_valid_rows
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import Dataset
from sqlmetrics.preprocessing.grouping import hint_low_cardinality
from sqlmetrics.preprocessing.rows import (
    IS_VALID_ROW,
    TOTAL_ROW_COUNT,
    TOTAL_SQUARED_WEIGHT,
    TOTAL_WEIGHT,
    NumericInput,
    RowScan,
    TrainingScan,
    build_summary_checksum,
    list_weight_inputs,
    sum_weighted,
)
from sqlmetrics.preprocessing.training import TrainedBaseline
from sqlmetrics.templating import TRUE, Condition, Cte, Granularity, SqlNode, When, any_of
from sqlmetrics.templating import operators as op

type _RoleTerms = list[tuple[Condition, Term, Role]]


def scan_numeric_predictions(dataset: Dataset, columns: SqlNode = None) -> RowScan:
    reference, prediction = (
        dataset.reference,
        NumericInput("predicted", SourceColumn(dataset.models)),
    )
    inputs = [
        NumericInput("actual", SourceColumn(opt.ACTUAL)),
        replace(prediction, is_per_model=True),
        # A champion or a baseline column is read in the same way as a model's prediction.
        replace(
            prediction,
            alias="baseline",
            column=reference.prediction,
            is_read=reference.has_prediction_column,
        ),
        *list_weight_inputs(),
    ]
    return RowScan(dataset, columns, inputs)


def _sum_column(column: str) -> SqlNode:
    # Kahan summation, since any error in the mean changes a baseline's MAE.
    return t"{sum_weighted(column, 'FSUM')} AS sum_{column}"


def _compute_mean(column: str) -> SqlNode:
    return t"{aggregate_valid_rows('FSUM', f'sum_{column}')} / {aggregate_valid_rows('FSUM', 'weight')}"


def _fit_median(keys: SqlNode, rows: SqlNode) -> SqlNode:
    # With sample weights, scikit-learn's DummyRegressor takes the lower of the two middle values.
    return t"""SELECT {keys}, {build_median("actual", "share", opt.WEIGHT.is_given)} AS baseline
        FROM (SELECT *, {build_running_share("share", "actual", keys)} FROM {rows} WHERE {IS_VALID_ROW}) GROUP BY ALL"""


class ResidualSums:
    """`summary` has one row per group, and a column for each needed term and moment."""

    def __init__(
        self, request: MetricRequest, terms: Sequence[Term], moments: Mapping[Moment, Condition]
    ) -> None:
        self._request, self._terms, self._moments = request, terms, moments
        self._grouping, self._reference = request.dataset.grouping, request.dataset.reference
        self._is_median_baseline = op.equals(self._reference.strategy, "median")
        self._is_centered = any_of(term.is_needed for term in terms if term.is_centered)
        self._has_second_pass = any_of(
            [
                *moments.values(),
                self._reference.is_per_group,
                *(term.is_needed for term in terms if term.needs_second_pass),
            ]
        )
        self.scan = scan_numeric_predictions(request.dataset, request.cluster_column)
        needs_quantile = any_of(term.is_needed for term in terms if term.name == QUANTILE_TERM)
        self._has_group_quantile = needs_quantile & self._reference.is_per_group
        self._training_sums, self._baseline, quantile = self._train_baselines()
        rows = self._baseline.add_predictions(self.scan.rows, Granularity.ROWS)
        self._rows = When(
            needs_quantile, quantile.add_predictions(rows, Granularity.ROWS, QUANTILE_COLUMN), rows
        )

    def _train_baselines(self) -> tuple[Cte, TrainedBaseline, TrainedBaseline]:
        """Return the training rows' summary, the baseline, and that of `pinball`."""
        relation = opt.BASELINE_FROM.name
        inputs = [
            NumericInput("actual", SourceColumn(opt.ACTUAL, relation)),
            *list_weight_inputs(relation),
        ]
        scan = TrainingScan(self._request.dataset, None, inputs)
        sums = Cte(
            "training_sums",
            "The total of the training rows' actual values.",
            t"""SELECT {self._reference.strata_keys.columns}, status, {TOTAL_WEIGHT} AS weight, {_sum_column("actual")},
            {scan.build_checksum()} FROM {scan.rows} GROUP BY ALL""",
        )

        def fit_baseline(keys: SqlNode) -> SqlNode:
            mean = t"SELECT {keys}, {_compute_mean('actual')} AS baseline FROM {sums} GROUP BY ALL"
            return When(self._is_median_baseline, _fit_median(keys, scan.rows), mean)

        baseline, quantile = (
            TrainedBaseline(self._reference, scan, sums, fit)
            for fit in (fit_baseline, partial(fit_quantile, rows=scan.rows))
        )
        return sums, baseline, quantile

    def _list_first_pass_terms(self) -> _RoleTerms:
        applies = {Role.MODEL: TRUE, Role.REFERENCE: self._reference.is_per_row}
        return [
            (term.is_needed & applies[role], term, role)
            for term in self._terms
            if not term.needs_second_pass
            for role in term.roles
        ]

    def _list_second_pass_terms(self) -> _RoleTerms:
        reference = self._reference
        return [
            (term.is_needed & applies, term, role)
            for term in self._terms
            for role, applies in (
                {Role.MODEL: TRUE, Role.REFERENCE: reference.exists}
                if term.needs_second_pass
                else {Role.REFERENCE: reference.is_per_group}
            ).items()
            if role in term.roles
        ]

    @property
    def _means(self) -> dict[str, Condition]:
        return {
            "actual": self._has_second_pass,
            "predicted": self._is_centered,
            "baseline": self._is_centered & self._reference.is_per_row,
        }

    @cached_property
    def _sums(self) -> Cte:
        sums = [
            When(self._request.keeps_squared_weights, t"{TOTAL_SQUARED_WEIGHT} AS squared_weight"),
            [When(is_needed, _sum_column(column)) for column, is_needed in self._means.items()],
            [
                When(is_needed, term.aggregate_rows(role))
                for is_needed, term, role in self._list_first_pass_terms()
            ],
            self.scan.build_checksum(self._reference.strata_keys.columns),
        ]
        query = t"""SELECT {self._grouping.row_keys.columns}, status, {TOTAL_ROW_COUNT} AS n,
            {TOTAL_WEIGHT} AS weight, {sums}
            FROM {self._rows} GROUP BY ALL"""
        return Cte("error_sums", "The first pass: sums per group and row status.", query)

    @cached_property
    def merged_sums(self) -> Cte:
        sums = [
            When(
                self._request.keeps_squared_weights,
                t"{aggregate_valid_rows('SUM', 'squared_weight')} AS squared_weight",
            ),
            [
                When(is_needed, t"{_compute_mean(column)} AS mean_{column}")
                for column, is_needed in self._means.items()
            ],
            [
                When(
                    is_needed,
                    t"{aggregate_valid_rows(term.merge_function, term.get_column(role))} AS {term.get_column(role)}",
                )
                for is_needed, term, role in self._list_first_pass_terms()
            ],
        ]
        query = t"""SELECT {self._grouping.keys.columns}, {aggregate_valid_rows("SUM", "n")} AS n,
            SUM(CASE WHEN {IS_VALID_ROW} THEN 0 ELSE n END) AS n_skipped,
            {aggregate_valid_rows("SUM", "weight")} AS weight, {sums}
            FROM {self._grouping.add_totals(self._sums, "sums")} GROUP BY ALL"""
        return Cte("group_sums", "The valid rows' sums and means per group.", query)

    @property
    def valid_rows(self) -> SqlNode:
        """The scan's valid rows, with the `baseline` if that is fitted on training rows."""
        return t"(SELECT * FROM {self._rows} WHERE {IS_VALID_ROW})"

    @cached_property
    def _rows_with_totals(self) -> SqlNode:
        return self._grouping.add_totals(self._rows, "rows", Granularity.ROWS)

    @cached_property
    def numbered_groups(self) -> Cte:
        keys, rows = self._grouping.keys, self._rows_with_totals
        medians = Cte(
            "group_medians", "The median baseline per group.", _fit_median(keys.columns, rows)
        )
        query = When(
            self._reference.is_per_group & self._is_median_baseline,
            t"""SELECT sums.*, ROW_NUMBER() OVER () AS group_id, medians.baseline AS median_actual
            FROM {self.merged_sums} AS sums LEFT JOIN {medians} AS medians ON {keys.match_rows("sums", "medians")}""",
            t"SELECT *, ROW_NUMBER() OVER () AS group_id FROM {self.merged_sums}",
        )
        quantiles = Cte(
            "group_quantiles",
            "The baseline of pinball per group.",
            fit_quantile(keys.columns, rows),
        )
        with_quantiles = t"""SELECT sums.*, quantiles.baseline AS {QUANTILE_COLUMN} FROM ({query}) AS sums
            LEFT JOIN {quantiles} AS quantiles ON {keys.match_rows("sums", "quantiles")}"""
        query = When(self._has_group_quantile, with_quantiles, query)
        description = "An integer per group, which is faster to group by than the keys."
        return Cte(
            "numbered_groups", description, hint_low_cardinality(query), is_materialized=True
        )

    @cached_property
    def rows_with_means(self) -> Cte:
        rows, groups = self._rows_with_totals, self.numbered_groups
        reference, constant = (
            self._reference,
            When(self._is_median_baseline, "median_actual", "mean_actual"),
        )
        reference_mean = When(
            reference.is_per_row,
            "mean_baseline",
            When(reference.exists, t"{constant} AS mean_baseline"),
        )
        return Cte(
            "rows_with_group_means",
            "Each valid row with its group's mean.",
            t"""SELECT scored.*, group_id, mean_actual, {When(reference.is_per_group, t"{constant} AS baseline")},
            {When(self._has_group_quantile, QUANTILE_COLUMN)},
            {When(self._is_centered, ["mean_predicted", reference_mean])} FROM {rows} AS scored
            JOIN {groups} AS numbered ON {self._grouping.keys.match_rows("scored", "numbered")}
            WHERE {self.scan.is_complete}""",
            Granularity.ROWS,
        )

    def join_rows(self, group_values: SqlNode, columns: SqlNode) -> SqlNode:
        """Return the keys and `columns` of each valid row, with `group_values` of its `summary`."""
        keys, reference = self._grouping.keys, self._reference
        constant = When(self._is_median_baseline, "median_actual", "mean_actual")
        values = t"""SELECT {keys.columns}, {When(self._has_second_pass, "mean_actual")},
            {When(self._has_group_quantile, QUANTILE_COLUMN)},
            {When(reference.is_per_group, t"{constant} AS baseline")}, {group_values} FROM {self.summary}"""
        table = Cte("group_values", "Values per group.", hint_low_cardinality(values))
        return t"""SELECT {keys.qualify_columns("scored")}, {columns} FROM {self._rows_with_totals} AS scored
            JOIN {table} AS constants ON {keys.match_rows("scored", "constants")} WHERE {self.scan.is_complete}"""

    def _add_running_shares(self, rows: Cte) -> SqlNode:
        medians = [entry for entry in self._list_second_pass_terms() if entry[1].is_median]
        shares = [
            When(is_needed, term.build_running_share(role)) for is_needed, term, role in medians
        ]
        ranked = Cte(
            "ranked_rows",
            "The running share of weight, for medians.",
            t"SELECT *, {shares} FROM {rows}",
            Granularity.ROWS,
        )
        return When(
            USES_RUNNING_SHARE & any_of(is_needed for is_needed, _, _ in medians), ranked, rows
        )

    @cached_property
    def summary(self) -> SqlNode:
        rows, groups = self._add_running_shares(self.rows_with_means), self.numbered_groups
        sums = [
            [
                When(is_needed, moment.aggregate_rows())
                for moment, is_needed in self._moments.items()
            ],
            When(self._moments[CROSS_MOMENT], CROSS_MOMENT.aggregate_rows(Role.REFERENCE))
            if self._request.is_paired
            else None,
            [
                When(is_needed, term.aggregate_rows(role))
                for is_needed, term, role in self._list_second_pass_terms()
            ],
        ]
        second_pass = Cte(
            "centered_sums",
            "The second pass: medians, and sums that depend on the group's mean.",
            t"SELECT group_id, {sums} FROM {rows} GROUP BY ALL",
        )
        joined = Cte(
            "regression_summary",
            "The results of both passes.",
            t"SELECT * FROM {groups} LEFT JOIN {second_pass} USING (group_id)",
        )
        return When(self._has_second_pass, joined, self.merged_sums)

    @property
    def validation(self) -> Validation:
        errors = [self.scan.error_message, self._baseline.list_errors(self.scan.rows)]
        return Validation(t"SELECT {self.scan.select_first_error(errors)} FROM {self._sums}")

    @property
    def checksums(self) -> SqlNode:
        training = build_summary_checksum(self._training_sums, self._reference.strata_keys.columns)
        return [
            build_summary_checksum(self._sums, self._grouping.row_keys.columns),
            When(self._reference.is_trained, training),
        ]
