"""The projection and validation of the rows that a summary aggregates.

Invalid data never raises an error within the scan, which would abort the caller's transaction.
Each row gets a `status`, the summary groups by it, and `RowScan.error_message` reports it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.errors import DataError
from sqlmetrics.preprocessing.columns import SourceColumn
from sqlmetrics.preprocessing.dataset import IS_WEIGHTED, STRATUM_PREFIX, Dataset
from sqlmetrics.preprocessing.grouping import build_group_key
from sqlmetrics.preprocessing.periods import DATE_COLUMN, format_date_error
from sqlmetrics.preprocessing.sources import TRAINING_SOURCE
from sqlmetrics.templating import (
    COMPUTES_CHECKSUM,
    RAISES_IN_PYTHON,
    TRUE,
    Branch,
    Case,
    Condition,
    Conjunction,
    Cte,
    ForEach,
    Granularity,
    Identifier,
    IntegerLiteral,
    Names,
    OptionExpression,
    SqlNode,
    StringLiteral,
    Terms,
    When,
    alias_expression,
    any_of,
    substitute_terms,
)
from sqlmetrics.templating import operators as op

_VALID, _SKIPPED, _FIRST_ERROR = 0, 1, 2
IS_VALID_ROW = f"status = {_VALID}"


@dataclass(frozen=True)
class InvalidValue:
    """A condition on `x` that makes a number invalid. `message` follows "Column 'name' holds"."""

    formula: str
    message: str
    applies: Condition = TRUE
    error_type: type[DataError] = DataError


# True below 1e90, where no sum of weighted squares can overflow. A comparison would accept NaN,
# since DuckDB evaluates it from Parquet statistics.
IS_FINITE = "ISFINITE(x * 1.8e218)"
_ADVICE = "Correct those rows, or set them to NULL to skip them."
_TOO_LARGE = InvalidValue(f"NOT {IS_FINITE}", f"an infinite value (or one beyond 1e90). {_ADVICE}")
INFINITE = InvalidValue("NOT ISFINITE(x)", f"an infinite value. {_ADVICE}")
NEGATIVE = InvalidValue("x < 0", "a negative value. Correct or filter out those rows.")
_INVALID_COUNT = InvalidValue(
    "x % 1 > 0 OR x > 1e15", f"a count that is not an integer up to 1e15. Pass it as {opt.WEIGHT}."
)


@dataclass(frozen=True)
class NumericInput:
    """A column that is read as DOUBLE under `alias`. NULL or NaN skips the row."""

    alias: str
    column: SourceColumn
    is_read: Condition = TRUE
    invalid_values: Sequence[InvalidValue] = ()
    # If so, `column` is a list with one name per model.
    is_per_model: bool = False
    # It runs before validation, so it must pass NULL, NaN and infinity through.
    read_value: Callable[[SourceColumn], SqlNode] = attrgetter("as_double")
    # It must hold for NaN too. A number that is only compared, and never summed, needs no limit.
    non_finite: InvalidValue = _TOO_LARGE
    # The terms other than `x` that the formulas of `invalid_values` read.
    terms: Terms = frozendict()

    def apply_formula(self, formula: str) -> SqlNode:
        return substitute_terms(formula, {"x": self.alias, **self.terms})


def list_weight_inputs(relation: str = opt.SOURCE.name) -> list[NumericInput]:
    return [
        NumericInput(
            "sample_weight", SourceColumn(opt.WEIGHT, relation), opt.WEIGHT.is_given, [NEGATIVE]
        ),
        NumericInput(
            "row_count",
            SourceColumn(opt.COUNT, relation),
            opt.COUNT.is_given,
            [NEGATIVE, _INVALID_COUNT],
        ),
    ]


def sum_weighted(value: SqlNode, function: str = "SUM") -> SqlNode:
    """A row of weight 0 adds nothing, even if its value is NaN."""
    weighted = t"{function}(CASE WHEN {ROW_WEIGHT} > 0 THEN {ROW_WEIGHT} * {value} END)"
    return When(IS_WEIGHTED, weighted, t"{function}({value})")


# These read a scan's rows.
ROW_WEIGHT = When(
    opt.WEIGHT.is_given,
    When(opt.COUNT.is_given, "sample_weight * row_count", "sample_weight"),
    When(opt.COUNT.is_given, "row_count", "1"),
)
TOTAL_ROW_COUNT = When(
    opt.COUNT.is_given, "SUM(COALESCE(TRY_CAST(row_count AS BIGINT), 1))", "COUNT(*)"
)
TOTAL_WEIGHT = When(IS_WEIGHTED, t"FSUM({ROW_WEIGHT})", "CAST(COUNT(*) AS DOUBLE)")
# A row with a count represents that many rows of its sample weight.
TOTAL_SQUARED_WEIGHT = When(opt.WEIGHT.is_given, sum_weighted("sample_weight"), TOTAL_WEIGHT)


def select_model_value(
    dataset: Dataset,
    columns: OptionExpression[Names],
    read_column: Callable[[SourceColumn], SqlNode],
) -> SqlNode:
    """Read the one of `columns` that belongs to the model of this copy of the row."""

    def build_branch(column: OptionExpression[str], index: OptionExpression[int]) -> SqlNode:
        return Branch(t"models.model = {IntegerLiteral(index)}", read_column(SourceColumn(column)))

    only_column = SourceColumn(op.get_item(columns, 1))
    return When(
        dataset.has_several_models, Case(ForEach(columns, build_branch)), read_column(only_column)
    )


def build_hash(values: SqlNode) -> SqlNode:
    """Return a 24-bit hash, so that sums and products of hashes do not overflow."""
    return t"CAST(HASH({values}) >> 40 AS INTEGER)"


def build_summary_checksum(summary: SqlNode, keys: SqlNode) -> SqlNode:
    """Return a scalar subquery over a summary that has `keys` and `RowScan.build_checksum`.

    It is a sum over the rows, so it depends neither on their order nor on the summary's bins.
    """
    return t"(SELECT SUM(CAST({build_hash(['1', keys])} AS HUGEINT) * checksum) FROM {summary})"


class RowScan:
    """`rows` has the group keys, `columns`, each of `inputs`, and a `status` if any input is read."""

    _RELATION, _PREFIX, _MESSAGE_SUFFIX = opt.SOURCE.name, "", ""

    def __init__(self, dataset: Dataset, columns: SqlNode, inputs: Sequence[NumericInput]) -> None:
        self._dataset, self._inputs = dataset, inputs
        self._errors = [
            (number, rule)
            for number in inputs
            for rule in (number.non_finite, *number.invalid_values)
        ]
        self._has_status = any_of(number.is_read for number in inputs)
        self.status = When(self._has_status, "status")
        self.is_valid = When(self._has_status, IS_VALID_ROW)
        self.is_invalid = When(self._has_status, f"status >= {_FIRST_ERROR}", "FALSE")
        # A cheaper test for a second pass, when invalid values have been reported already.
        self.is_complete = Conjunction(
            [When(number.is_read, t"ISFINITE({number.alias})") for number in inputs]
        )

        strata = ForEach(
            dataset.reference.strata,
            lambda column, _: alias_expression(
                SourceColumn(column, self._RELATION).nan_as_null, Identifier(column, STRATUM_PREFIX)
            ),
        )
        numbers = [When(n.is_read, alias_expression(self._read_input(n), n.alias)) for n in inputs]
        projected = Cte(
            f"projected_{self._PREFIX}rows",
            "The columns that the query reads, under internal names.",
            self._project_columns([strata, columns, numbers]),
            Granularity.ROWS,
        )
        validated = Cte(
            f"validated_{self._PREFIX}rows",
            f"Each row's status: {_VALID} is valid, {_SKIPPED} has a missing value, and any other is an error.",
            t"""SELECT *, {self._build_status()} AS status FROM {projected}
            WHERE {Conjunction(When(opt.COUNT.is_given, "row_count IS DISTINCT FROM 0"))}""",
            Granularity.ROWS,
        )
        self.rows = When(self._has_status, validated, projected)

    def _read_input(self, number: NumericInput) -> SqlNode:
        if number.is_per_model:
            return select_model_value(self._dataset, number.column.name, number.read_value)
        return number.read_value(number.column)

    def _project_columns(self, values: SqlNode) -> SqlNode:
        dataset = self._dataset
        keys = [
            When(
                dataset.is_long,
                t"CAST({SourceColumn(dataset.model_column).value} AS VARCHAR) AS model",
            ),
            build_source_keys(dataset),
        ]
        model_count = IntegerLiteral(op.count_items(dataset.models))
        return When(
            dataset.has_several_models,
            t"""SELECT models.model, {keys}, {values}
            FROM {dataset.rows} AS source CROSS JOIN RANGE(1, {model_count} + 1) AS models(model)""",
            t"SELECT {keys}, {values} FROM {dataset.rows} AS source",
        )

    def _build_status(self) -> SqlNode:
        valid = [
            When(
                number.is_read & rule.applies,
                number.apply_formula(f"NOT ({rule.formula})"),
            )
            for number, rule in self._errors
        ]
        errors = [
            When(
                number.is_read & rule.applies,
                Branch(number.apply_formula(f"({rule.formula}) AND NOT ISNAN(x)"), str(status)),
            )
            for status, (number, rule) in enumerate(self._errors, _FIRST_ERROR)
        ]
        return Case([Branch(Conjunction(valid), str(_VALID)), errors], str(_SKIPPED))

    def _map_errors(self, build_value: Callable[[NumericInput, InvalidValue], SqlNode]) -> SqlNode:
        return [
            When(
                number.is_read & rule.applies,
                Branch(t"status = {status}", build_value(number, rule)),
            )
            for status, (number, rule) in enumerate(self._errors, _FIRST_ERROR)
        ]

    def _format_error(self, number: NumericInput, rule: InvalidValue) -> SqlNode:
        template = f"Column '{{}}'{self._MESSAGE_SUFFIX} holds {rule.message}"
        if not number.is_per_model:
            return StringLiteral(op.format_text(template, number.column.name))
        return (
            t"FORMAT({StringLiteral(template)}, {self._dataset.get_model_name(number.column.name)})"
        )

    def _build_date_error(self) -> SqlNode:
        return When(opt.DATE.is_given, Branch("ISINF(period)", format_date_error(opt.DATE)))

    @property
    def error_message(self) -> SqlNode:
        """An aggregate over a summary that groups by `status`. NULL if every row is valid."""
        return t"MAX({Case([self._map_errors(self._format_error), self._build_date_error()])})"

    @property
    def error_type(self) -> SqlNode:
        """The aggregate `row_error_type`, which names the exception class for `error_message`."""
        names = self._map_errors(lambda _, rule: StringLiteral(rule.error_type.__name__))
        return When(RAISES_IN_PYTHON, t"CAST(MIN({Case(names)}) AS VARCHAR) AS row_error_type")

    def select_first_error(self, errors: SqlNode) -> SqlNode:
        """Return the column `row_error`. An error in building the rows precedes `errors`."""
        return t"CAST(COALESCE({[self._dataset.row_errors, errors]}) AS VARCHAR) AS row_error"

    def build_checksum(self, other_values: SqlNode = None) -> SqlNode:
        """Return the aggregate `checksum`, over the numeric inputs and `other_values`.

        Numbers are rounded to FLOAT, since a view's parallel sums vary in their last bits.
        """
        rounded = [
            When(number.is_read, t"TRY_CAST({number.alias} AS FLOAT)") for number in self._inputs
        ]
        checksum = When(self._has_status, t"SUM({build_hash([rounded, other_values])})", "COUNT(*)")
        return When(COMPUTES_CHECKSUM, t"{checksum} AS checksum")


class TrainingScan(RowScan):
    """The rows of `baseline_from`, which have strata but no groups."""

    _RELATION = opt.BASELINE_FROM.name
    _PREFIX, _MESSAGE_SUFFIX = "training_", f" of {opt.BASELINE_FROM}"

    def _project_columns(self, values: SqlNode) -> SqlNode:
        return t"SELECT {values} FROM {TRAINING_SOURCE} AS source"

    def _build_date_error(self) -> SqlNode:
        return None


def build_source_keys(dataset: Dataset) -> SqlNode:
    """Return the select list that computes `Grouping.source_keys` from `source`."""

    def alias_group(column: OptionExpression[Any], _: object) -> SqlNode:
        return alias_expression(SourceColumn(column).value, build_group_key(column))

    period = When(opt.DATE.is_given, t"{DATE_COLUMN.build_period(dataset.grain)} AS period")
    return [ForEach(dataset.group_columns, alias_group), period]
