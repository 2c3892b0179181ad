"""Independence from the settings of the connection that runs a query.

A template's SQL is rewritten to spell out what a setting would otherwise decide. The few settings
that SQL cannot override are errors. A user's own SQL is in a slot, so it is not rewritten.
"""

from dataclasses import dataclass

from sqlglot import exp

from sqlmetrics.templating.expressions import IS_MACRO, TRUE, Argument, Condition
from sqlmetrics.templating.nodes import Branch, Case, SqlNode, StringLiteral, When
from sqlmetrics.templating.operators import is_not_null

_DOUBLE_FUNCTIONS = (exp.Div, exp.Sqrt, exp.Ln, exp.Exp, exp.Pow)
_HAS_DATE = is_not_null(Argument("date"))


@dataclass(frozen=True)
class RequiredSetting:
    name: str
    # A SQL condition, which must also bind in DuckDB 1.5.
    is_unsupported: str
    # What an unsupported value does.
    effect: str
    applies: Condition = TRUE

    @property
    def message(self) -> str:
        return f"The setting `{self.name}` {self.effect}. Run RESET {self.name} first."

    @property
    def error_branch(self) -> SqlNode:
        """A branch of a `Case` whose value is the error message."""
        return When(self.applies, Branch(self.is_unsupported, StringLiteral(self.message)))


COLLATION = RequiredSetting(
    "default_collation",
    "CURRENT_SETTING('default_collation') NOT IN ('', 'binary')",
    "would merge or reorder labels and groups",
)
# DuckDB 1.5 lacks this setting, so the test is for its effect: a lambda's index starts at 0.
DIALECT = RequiredSetting(
    "dialect_compatibility_mode",
    "LIST_TRANSFORM([0], lambda item, position: position) = [0]",
    "changes the meaning of the SQL",
)
REQUIRED_SETTINGS = (
    COLLATION,
    DIALECT,
    RequiredSetting(
        "Calendar",
        "LOWER(CURRENT_SETTING('Calendar')) <> 'gregorian'",
        "would change the dates",
        _HAS_DATE,
    ),
    # A macro does not know the column's type, so it binds the conversion of every type.
    RequiredSetting(
        "disable_timestamptz_casts",
        "CURRENT_SETTING('disable_timestamptz_casts')",
        "prevents a macro from reading `date`",
        _HAS_DATE & IS_MACRO,
    ),
)
# The message for the first setting whose value is unsupported, or NULL.
SETTING_ERROR = Case([setting.error_branch for setting in REQUIRED_SETTINGS])


def force_float_division(division: exp.Div) -> None:
    """Make an operand DOUBLE, since `integer_division` would otherwise truncate the quotient."""
    dividend, divisor = division.this.unnest(), division.expression.unnest()
    if _is_fractional(dividend) or _is_fractional(divisor):
        return
    if literal := next(
        (side for side in (divisor, dividend) if isinstance(side, exp.Literal)), None
    ):
        literal.set("this", f"{literal.name}e0")  # In Spark, 2.0 would give a DECIMAL.
    else:
        division.set("this", exp.Cast(this=dividend, to=exp.DataType.build("DOUBLE")))


def _is_fractional(node: exp.Expr) -> bool:
    match node:
        case exp.Literal():
            return not node.is_int
        case exp.Cast():
            return node.is_type("DOUBLE")
        case exp.Paren() | exp.Neg() | exp.Abs() | exp.Add() | exp.Sub() | exp.Mul():
            return any(map(_is_fractional, node.iter_expressions()))
    return isinstance(node, _DOUBLE_FUNCTIONS)


def copy_with_explicit_defaults(tree: exp.Expr) -> exp.Expr:
    """Override `default_order`, `default_null_order` and `preserve_identifier_case`, for DuckDB only."""
    root = exp.Paren(this=tree.copy())
    for node in list(root.find_all(exp.Ordered, exp.ArraySort, exp.Anonymous, exp.Alias)):
        match node:
            case exp.Ordered():
                node.set("desc", bool(node.args.get("desc")))
                if not node.args.get("nulls_first"):
                    # sqlglot omits it as DuckDB's default, but prints this argument in its position.
                    node.set("with_fill", exp.Var(this="NULLS LAST"))
            case exp.ArraySort():
                arguments = [node.this, *_list_sort_arguments(node)]
                node.replace(exp.Anonymous(this="LIST_SORT", expressions=arguments))
            case exp.Anonymous(expressions=[items, *order]) if node.name.upper().endswith(
                "GRADE_UP"
            ):
                node.set("expressions", [items, *order, *_list_sort_arguments(node)[len(order) :]])
            case exp.Alias() if isinstance(alias := node.args["alias"], exp.Identifier):
                alias.set("quoted", True)
    explicit_tree: exp.Expr = root.this.pop()
    return explicit_tree


def _list_sort_arguments(call: exp.Expr) -> list[exp.Expr]:
    direction = "DESC" if call.args.get("asc") == exp.false() else "ASC"
    nulls = "NULLS FIRST" if call.args.get("nulls_first") == exp.true() else "NULLS LAST"
    return [exp.Literal.string(direction), exp.Literal.string(nulls)]
