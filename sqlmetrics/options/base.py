"""The `Option` contract, and the parsed option values of one call."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import sqlglot
from sqlglot import Dialect, exp

from sqlmetrics.errors import OptionError, suggest_name
from sqlmetrics.options import types
from sqlmetrics.templating import Condition, Context, OptionExpression, Parameter, SqlNode, any_of
from sqlmetrics.templating import operators as op
from sqlmetrics.templating.expressions import Argument, Delegate, Operand, to_expression

_SCIKIT_LEARN_NAMES = {
    "y_true": "actual",
    "y_pred": "predicted",
    "y_score": "score",
    "pos_label": "positive",
    "sample_weight": "weight",
}


class ColumnRole(Enum):
    """What the columns that an option names contain. A text file's columns are parsed by it."""

    # Labels for classification, and numbers for regression.
    TARGET = auto()
    NUMBER = auto()
    DATE = auto()
    GROUP = auto()
    # Values that are sorted or divided into ranges, so that 1.10 is a number and NA is missing.
    ORDERED = auto()


@dataclass(frozen=True)
class Constraint:
    """A rule for option values, which Python and the macros check before they read any data."""

    is_violated: Condition
    message: Operand[str]
    option: Option[Any] | None = None


@dataclass(frozen=True)
class Range:
    minimum: float
    maximum: float | None = None
    is_integer: bool = False
    excludes_minimum: bool = False

    @property
    def description(self) -> str:
        if self.maximum is None:
            return f"{'greater than' if self.excludes_minimum else 'at least'} {self.minimum}"
        return f"{'an integer ' * self.is_integer}from {self.minimum:,} to {self.maximum:,}"

    def excludes(self, number: OptionExpression[Any]) -> Condition:
        tests = [op.exceeds(self.minimum, number), op.exceeds(number, self.maximum)]
        return any_of(
            [
                *tests[: 1 if self.maximum is None else 2],
                *[op.equals(number, self.minimum)] * self.excludes_minimum,
                *[op.is_fractional(number)] * self.is_integer,
            ]
        )


@dataclass(frozen=True, eq=False)
class Option[T](Delegate[T]):
    """An option for Python, the command line and the macros.

    As an expression it is the given value, or else `default`. In a message it is its name in
    backticks, which each interface formats in its own syntax. A query that needs other `choices`
    or `help` declares a variant with `dataclasses.replace`.
    """

    name: str
    type: types.OptionType
    help: str
    default: Any = None
    choices: tuple[str, ...] = ()
    range: Range | None = None
    is_required: bool = False
    # Other options without which this one is an error.
    requires: tuple[Option[Any], ...] = ()
    # Set if it names columns that the source must have.
    column_role: ColumnRole | None = None
    is_in_macros: bool = True
    # Further values that are parsed from the same argument.
    parts: tuple[Option[Any], ...] = ()

    def __str__(self) -> str:
        return f"`{self.name}`"

    @cached_property
    def target(self) -> OptionExpression[Any]:
        argument = Argument(self.name)
        return argument if self.default is None else op.coalesce(argument, self.default)

    @cached_property
    def is_given(self) -> Condition:
        return op.is_not_null(Argument(self.name))

    @property
    def parameter(self) -> SqlNode:
        """The value as a bound parameter. A number is a DOUBLE."""
        parameter = Parameter(self.name, self)
        is_number = self.type in (types.NUMBER, types.NUMBER_OR_COLUMN)
        return t"CAST({parameter} AS DOUBLE)" if is_number else parameter

    @property
    def help_with_default(self) -> str:
        return self.help if self.default is None else f"{self.help} Default: {self.default}."

    @cached_property
    def value_constraints(self) -> list[Constraint]:
        """The constraints that involve no other option."""
        value, constraints = Argument(self.name), []
        if self.choices:
            message = op.format_text(
                f"{self} must be one of {', '.join(self.choices)}, got '{{}}'.", value
            )
            constraints.append(
                Constraint(self.is_given & ~op.contains(self.choices, value), message, self)
            )
        if self.range:
            number = op.to_number(value) if self.type is types.NUMBER_OR_COLUMN else value
            message = op.format_text(
                f"{self} must be {self.range.description}, got {{}}.", op.format_number(number)
            )
            constraints.append(Constraint(self.range.excludes(number), message, self))
        return constraints

    @property
    def presence_constraints(self) -> list[Constraint]:
        expected = f"one of {', '.join(self.choices)}" if self.choices else self.type.description
        required = [Constraint(~self.is_given, f"{self} is required. It must be {expected}.", self)]
        return required * self.is_required + [
            Constraint(self.is_given & ~other.is_given, f"{self} requires {other}.", self)
            for other in self.requires
        ]


@dataclass(frozen=True)
class OptionValues:
    """The normalized values of the options that were given. It is hashable, to cache SQL."""

    by_name: frozendict[str, Any] = frozendict()

    def __contains__(self, option: Option[Any]) -> bool:
        return option.name in self.by_name

    def __getitem__[T](self, expression: OptionExpression[T]) -> T:
        """Evaluate an option, or any expression over options."""
        return expression.evaluate(Context(self.by_name))

    def __or__(self, other: OptionValues) -> OptionValues:
        return OptionValues(self.by_name | other.by_name)

    def with_values(self, values: Mapping[Option[Any], Any]) -> OptionValues:
        """Return a copy with these normalized values. None removes an option."""
        merged = self.by_name | {option.name: value for option, value in values.items()}
        return OptionValues(
            frozendict({name: value for name, value in merged.items() if value is not None})
        )

    def select_options(self, options: Iterable[Option[Any]]) -> OptionValues:
        return OptionValues().with_values(
            {option: self.by_name.get(option.name) for option in options}
        )

    def check_constraints(self, constraints: Iterable[Constraint]) -> None:
        context = Context(self.by_name)
        for constraint in constraints:
            if constraint.is_violated.evaluate(context):
                message = to_expression(constraint.message).evaluate(context)
                raise OptionError(
                    message, option=None if constraint.option is None else constraint.option.name
                )


def format_flag(option_name: str) -> str:
    """Return an option's name on the command line."""
    return "--" + option_name.replace("_", "-")


def check_option_names(names: Iterable[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            advice = suggest_name(_SCIKIT_LEARN_NAMES.get(name, name), known_names)
            raise OptionError(f"Unknown option '{name}'. {advice}", option=name)


def _parse_arguments(
    options: Sequence[Option[Any]], arguments: Mapping[str, Any]
) -> Iterator[tuple[Option[Any], Any]]:
    declared = {option.name: option for option in options}
    check_option_names(arguments, declared)
    for name, value in arguments.items():
        option = declared[name]
        try:
            yield from (
                (part, part.type.parse_value(value))
                for part in (option, *option.parts)
                if value is not None
            )
        except OverflowError, TypeError, ValueError:
            message = f"{option} must be {option.type.description}, got {value!r}."
            raise OptionError(message, option=name, value=value) from None


def parse_options(options: Sequence[Option[Any]], arguments: Mapping[str, Any]) -> OptionValues:
    """Normalize `arguments` and check each value by itself. None counts as not given."""
    values = OptionValues().with_values(dict(_parse_arguments(options, arguments)))
    values.check_constraints(
        rule for option in options if option in values for rule in option.value_constraints
    )
    return values


def split_arguments(
    options: Sequence[Option[Any]], arguments: Mapping[str, Any]
) -> tuple[OptionValues, dict[str, Any]]:
    """Return the parsed values of `options`, and the other arguments."""
    names = {option.name for option in options}
    values = parse_options(
        options, {name: value for name, value in arguments.items() if name in names}
    )
    return values, {name: value for name, value in arguments.items() if name not in names}


def parse_condition(text: str, option: Option[Any]) -> exp.Expr:
    """Parse a check with sqlglot. DuckDB parses the conditions that are part of a query."""
    try:
        (tree,) = Dialect.get_or_raise("duckdb").parse_into(exp.Condition, text)
    except sqlglot.errors.SqlglotError, ValueError, RecursionError:
        tree = None
    if tree is None or tree.find(exp.Placeholder):
        message = f"{option} must be one SQL condition, such as n >= 100 AND region = 'north', got: {text}"
        raise OptionError(message, option=option.name, value=text)
    return tree
