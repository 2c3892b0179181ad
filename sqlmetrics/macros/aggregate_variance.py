"""A variance in one pass that stays accurate when the values share many leading digits.

VAR_POP does not: its running mean drifts by up to one rounding error per row. Here each value and
its square are split into parts of 26 bits. Values of similar size have parts on a common grid,
whose sums are exact, so subtracting the parts of the mean cancels the shared digits without error.
"""

from sqlmetrics.macros.aggregate_parts import bind_variables, raise_or_return
from sqlmetrics.templating import SqlNode, StringLiteral, Terms, substitute_terms

_MAX_EXACT_ROW_COUNT = 2**26
# The smallest variance, relative to the squared mean, that has a relative error below 1e-6.
_MIN_EXACT_RATIO, _MIN_ROUNDED_RATIO = 1e-25, 1e-9


def _extract_high_bits(value: str) -> str:
    """Veltkamp's split."""
    return f"({value} * 134217729e0 - ({value} * 134217729e0 - {value}))"


_HIGH, _SQUARE = _extract_high_bits("x"), "(x * x)"
_LOW = f"(x - {_HIGH})"
# The first two add up to x, and the others to its unrounded square (Dekker's product).
_PARTS = {
    "high": _HIGH,
    "low": _LOW,
    "square_high": _extract_high_bits(_SQUARE),
    "square_low": f"{_SQUARE} - {_extract_high_bits(_SQUARE)}",
    "square_error": f"{_HIGH} * {_HIGH} - {_SQUARE} + 2 * {_HIGH} * {_LOW} + {_LOW} * {_LOW}",
}
# Each part stands for its sum, minus n times that part of the rounded mean.
_VARIANCE = (
    "(square_high + square_low + square_error - (high + low) * (2 * mean + (high + low) / n)) / n"
)
_MESSAGE = StringLiteral(
    "The actual values differ too little for their size to compute R2 in one pass. Subtract a "
    "constant from both columns, or use `regression_metrics`."
)


def _check_accuracy(variance: SqlNode, mean: SqlNode, row_count: SqlNode) -> SqlNode:
    min_variance = t"""{mean} * {mean} * CASE WHEN {row_count} <= {_MAX_EXACT_ROW_COUNT}
        THEN {_MIN_EXACT_RATIO} ELSE {_MIN_ROUNDED_RATIO} END"""
    return bind_variables(
        "checked",
        {"variance": variance},
        lambda terms: raise_or_return(
            t"CASE WHEN {terms['variance']} < {min_variance} THEN {_MESSAGE} END", terms["variance"]
        ),
    )


def _finalize_sums(sums: Terms) -> SqlNode:
    # The mean is a bare lambda parameter, since the parts repeat it and a struct field binds slowly.
    mean = "rounded_mean"
    differences = {
        name: t"{sums[name]} - {sums['n']} * {substitute_terms(part, {'x': mean})}"
        for name, part in _PARTS.items()
    }
    variance = substitute_terms(_VARIANCE, {**sums, **differences, "mean": mean})
    return t"""CASE WHEN {sums["is_constant"]} THEN 0
        ELSE LIST_TRANSFORM([{substitute_terms("(high + low) / n", sums)}],
        lambda {mean}: {_check_accuracy(variance, mean, sums["n"])})[1] END"""


def build_variance(value: SqlNode) -> SqlNode:
    """Return the population variance of `value`, or raise an error."""

    def aggregate_rows(function: str, formula: str) -> SqlNode:
        return t"{function}({substitute_terms(formula, {'x': value})})"

    sums = {
        **{name: aggregate_rows("FSUM", part) for name, part in _PARTS.items()},
        "n": aggregate_rows("COUNT", "x"),
        "is_constant": t"{aggregate_rows('MIN', 'x')} = {aggregate_rows('MAX', 'x')}",
    }
    return bind_variables("sums", sums, _finalize_sums)
