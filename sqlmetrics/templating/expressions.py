"""Option expressions: values computed from a query's options, in Python or inside a macro."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

# A list that is not given is None, never empty.
type Names = tuple[str, ...] | None
type Condition = OptionExpression[bool]
type Operand[T] = OptionExpression[T] | T


@dataclass(frozen=True)
class PlannerState:
    """What affects a query's SQL, apart from its options. Users cannot set any of it."""

    is_macro: bool = False
    # The rows are on many machines, none of which can hold a whole group.
    is_distributed: bool = False
    # Validation errors are fetched and raised by Python, instead of by DuckDB's `error()`.
    raises_in_python: bool = False
    computes_checksum: bool = False
    # The timestamp before which a prediction is older than `label_delay`.
    label_cutoff: str | None = None
    # `labels` holds events and has no actual column.
    labels_lack_actual: bool = False
    # The source's columns that are read after the join to `labels`.
    joined_columns: Names = None
    # The relations that are read by name, without a CTE of their own, if they are not filtered.
    inlined_relations: frozenset[str] = frozenset()
    # The relations whose rows may differ between two scans, and that are therefore scanned once.
    volatile_relations: frozenset[str] = frozenset()
    # By relation name and lower-case column name.
    column_types: frozendict[tuple[str, str], str] = frozendict()


@dataclass(frozen=True)
class Context:
    """All that an expression can read."""

    arguments: Mapping[str, Any]
    state: PlannerState = PlannerState()
    loop_item: Any = None
    loop_index: int = 0
    shared_values: dict[object, Any] = field(default_factory=dict)


class OptionExpression[T](ABC):
    """A node of an expression tree. A condition is never NULL, so `~` means the same in SQL."""

    @abstractmethod
    def evaluate(self, context: Context) -> T: ...

    def __and__(self: Condition, other: Condition) -> Condition:
        return AND(self, other)

    def __or__(self: Condition, other: Condition) -> Condition:
        return OR(self, other)

    def __invert__(self: Condition) -> Condition:
        return NOT(self)

    def __bool__(self) -> bool:
        raise TypeError("An option expression has no value yet. Use When, &, | or ~.")


class Constant[T](OptionExpression[T]):
    def __init__(self, value: T) -> None:
        self._value = value

    @property
    def value(self) -> T:
        return self._value

    def evaluate(self, context: Context) -> T:
        return self._value


@dataclass(frozen=True, eq=False)
class Argument(OptionExpression[Any]):
    """The value given for an option. None if it is omitted, or if the query lacks the option."""

    name: str

    def evaluate(self, context: Context) -> Any:
        return context.arguments.get(self.name)


class StateValue[T](OptionExpression[T]):
    """A function of the planner state. In a macro it is a constant."""

    def __init__(self, read_state: Callable[[PlannerState], T]) -> None:
        self._read_state = read_state

    def evaluate(self, context: Context) -> T:
        return self._read_state(context.state)


@dataclass(frozen=True, eq=False)
class LoopVariable(OptionExpression[Any]):
    is_index: bool

    def evaluate(self, context: Context) -> Any:
        return context.loop_index if self.is_index else context.loop_item


class Delegate[T](OptionExpression[T]):
    """An object that stands for the expression `target`."""

    @property
    @abstractmethod
    def target(self) -> OptionExpression[T]: ...

    def evaluate(self, context: Context) -> T:
        return self.target.evaluate(context)


class Shared[T](Delegate[T]):
    """An expression that is computed once per call. It cannot read a loop variable."""

    def __init__(self, expression: OptionExpression[T]) -> None:
        self._expression = expression

    @property
    def target(self) -> OptionExpression[T]:
        return self._expression

    def evaluate(self, context: Context) -> T:
        if self not in context.shared_values:
            context.shared_values[self] = self._expression.evaluate(context)
        value: T = context.shared_values[self]
        return value


@dataclass(frozen=True, eq=False)
class Operator:
    """A function with equal results in Python and SQL. It must accept None for any value.

    In `sql`, `{0}` is the first operand, and `{all}` lists them. Without `sql` it is Python-only.
    """

    function: Callable[..., Any]
    sql: str | None = None
    # Returns an equivalent expression where some of the operands are constants, or else None.
    simplify: Callable[..., OptionExpression[Any] | None] = lambda *_: None

    def __call__(self, *operands: Any) -> OptionExpression[Any]:
        expressions = tuple(map(to_expression, operands))
        constants = [operand.value for operand in expressions if isinstance(operand, Constant)]
        if len(constants) == len(expressions):
            return Constant(self.function(*constants))
        simplified = self.simplify(*expressions)
        return Operation(self, expressions) if simplified is None else simplified


@dataclass(frozen=True, eq=False)
class Operation(OptionExpression[Any]):
    operator: Operator
    operands: Sequence[OptionExpression[Any]]

    def evaluate(self, context: Context) -> Any:
        return self.operator.function(*(operand.evaluate(context) for operand in self.operands))


def to_expression[T](operand: Operand[T]) -> OptionExpression[T]:
    return operand if isinstance(operand, OptionExpression) else Constant(operand)


def _build_short_circuit(dominant: bool) -> Callable[..., Condition | None]:
    def simplify_operands(left: Condition, right: Condition) -> Condition | None:
        for operand, other in ((left, right), (right, left)):
            if isinstance(operand, Constant):
                return operand if operand.value == dominant else other
        return None

    return simplify_operands


AND = Operator(lambda left, right: left and right, "({0} AND {1})", _build_short_circuit(False))
OR = Operator(lambda left, right: left or right, "({0} OR {1})", _build_short_circuit(True))
NOT = Operator(lambda condition: not condition, "(NOT {0})")

TRUE: Condition = Constant(True)
FALSE: Condition = Constant(False)
NULL: OptionExpression[Any] = Constant(None)
LOOP_ITEM, LOOP_INDEX = LoopVariable(is_index=False), LoopVariable(is_index=True)
IS_MACRO = StateValue(lambda state: state.is_macro)
IS_DISTRIBUTED = StateValue(lambda state: state.is_distributed)
RAISES_IN_PYTHON = StateValue(lambda state: state.raises_in_python)
COMPUTES_CHECKSUM = StateValue(lambda state: state.computes_checksum)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return reduce(OR, conditions, FALSE)
