"""Compilation of option expressions to SQL over a macro's parameters.

DuckDB binds every operator in a macro on every call, so the compiler minimizes them. It folds
constants, computes each `Shared` expression once, and evaluates AND, OR and NOT as data:

The string `facts` lists what holds for a call. It starts with `+1003 ` or `-1003 ` for each atomic
condition. Then each *rule* appends its fact if the string so far is LIKE its pattern.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlmetrics.identifiers import quote_string
from sqlmetrics.templating import operators
from sqlmetrics.templating.expressions import (
    AND,
    NOT,
    NULL,
    OR,
    Argument,
    Condition,
    Constant,
    Context,
    Delegate,
    LoopVariable,
    Operation,
    OptionExpression,
    PlannerState,
    Shared,
    StateValue,
)

_GROUP_SIZE = 1000
_MACRO_CONTEXT = Context({}, PlannerState(is_macro=True))


class Fact(NamedTuple):
    """Facts sort in the order in which they appear in the string."""

    stage: int
    number: int
    text: str


ATOM_STAGE, CONDITION_STAGE, CTE_STAGE, LOOP_STAGE = range(4)
# A conjunction of facts.
type Guard = frozenset[Fact]


def build_pattern(guard: Guard) -> str:
    return "%" + "".join(f"{fact.text} %" for fact in sorted(guard))


def bind_variable(name: str, value: str, body: str) -> str:
    """Return SQL for `body` in which `name` is `value`. SQL has variables only in lambdas."""
    return f"list_transform([{value}], lambda {name}:\n{body}\n)[1]"


def format_constant(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case str():
            return quote_string(value)
        case ():
            return "CAST([] AS VARCHAR[])"
        case tuple() | list():
            return f"[{', '.join(map(format_constant, value))}]"
    return str(value)


class MacroExpression(OptionExpression[Any]):
    """SQL that reads the macro's parameters. It is NULL exactly when `parameter`, if any, is."""

    def __init__(self, sql: str, parameter: str | None = None) -> None:
        self.sql, self.parameter = sql, parameter

    def evaluate(self, context: Context) -> Any:
        raise TypeError("A macro expression has no value in Python.")


class ExpressionCompiler:
    """`arguments` has an expression for each option of the macro. Any other option is NULL."""

    def __init__(self, arguments: Mapping[str, OptionExpression[Any]]) -> None:
        self._arguments = arguments
        self._simplified: dict[OptionExpression[Any], OptionExpression[Any]] = {}
        # The SQL of each shared value, in levels that read only earlier levels.
        self._shared_levels: list[dict[str, int]] = []
        # By the list that they test for names, so that it is bound once. Other atoms are SQL, under "".
        self._atoms: dict[str, dict[str, int]] = {"": {}}
        self._alternatives: dict[frozenset[Guard], Fact] = {}
        self._rules: list[tuple[Guard, Fact]] = []

    @property
    def atom_count(self) -> int:
        """The number of conditions to bind. The tests on one list count once."""
        return len(self._atoms[""]) + len(self._atoms) - 1

    def simplify(self, expression: OptionExpression[Any]) -> OptionExpression[Any]:
        """Return an equivalent tree with the constants folded."""
        if expression not in self._simplified:
            self._simplified[expression] = self._fold_constants(expression)
        return self._simplified[expression]

    def _fold_constants(self, expression: OptionExpression[Any]) -> OptionExpression[Any]:
        match expression:
            case StateValue():
                return Constant(expression.evaluate(_MACRO_CONTEXT))
            case Argument(name):
                return self._arguments.get(name, NULL)
            case Shared():
                target = self.simplify(expression.target)
                return target if isinstance(target, Constant | Shared) else Shared(target)
            case Delegate():
                return self.simplify(expression.target)
            case Operation(operator, operands):
                return operator(*map(self.simplify, operands))
        return expression

    def compile_value(self, expression: OptionExpression[Any]) -> str:
        return self._compile_with_depth(self.simplify(expression))[0]

    def _compile_with_depth(self, expression: OptionExpression[Any]) -> tuple[str, int]:
        """Return the SQL of a simplified expression, and the number of shared levels it needs."""
        match expression:
            case Constant(value=tuple(names)) if len(names) > 4 and all(
                map(str.isidentifier, names)
            ):
                return f"string_split('{','.join(names)}', ',')", 0  # It binds faster than a list.
            case Constant():
                return format_constant(expression.value), 0
            case MacroExpression():
                return expression.sql, 0
            case Shared():
                sql, level = self._compile_with_depth(expression.target)
                if level == len(self._shared_levels):
                    self._shared_levels.append({})
                number = self._shared_levels[level].setdefault(sql, len(self._shared_levels[level]))
                return f"shared_{level}['value_{number}']", level + 1
            case Operation(operators.is_not_null, [MacroExpression(parameter=str(parameter))]):
                return f"({parameter} IS NOT NULL)", 0
            case Operation(operator, operands) if operator.sql:
                sqls, depths = zip(*map(self._compile_with_depth, operands), strict=True)
                return operator.sql.format(*sqls, all=", ".join(sqls)), max(depths)
            case LoopVariable():
                raise TypeError("In a macro, a loop variable can only be inserted or formatted.")
        raise TypeError("A macro cannot contain a Python-only expression.")

    def add_condition(self, guard: Guard, condition: Condition, value: bool) -> Guard | None:
        """Return `guard` and that `condition` has `value`, or None if that is impossible."""
        facts = self._compile_guard(self.simplify(condition), value)
        return None if facts is None else _combine_guards([guard, facts])

    def _compile_guard(self, condition: Condition, value: bool) -> Guard | None:
        match condition:
            case Constant():
                return frozenset() if condition.value == value else None
            case Operation(operator, [operand]) if operator is NOT:
                return self._compile_guard(operand, not value)
            case Operation(operator, operands) if operator in (AND, OR):
                guards = [self._compile_guard(operand, value) for operand in operands]
                possible = [guard for guard in guards if guard is not None]
                if (operator is AND) == value:
                    return _combine_guards(possible) if possible == guards else None
                return self._define_alternatives(frozenset(possible))
        return frozenset([self._define_atom(condition, value)])

    def _define_atom(self, condition: Condition, value: bool) -> Fact:
        match condition:
            case Operation(operators.OVERLAPS, [names, Constant(value=tuple(candidates))]):
                subject, atom = self._compile_with_depth(names)[0], ",".join(candidates)
            case Operation(operators.equals, [text, Constant(value=str(atom))]) if (
                atom.isidentifier()
            ):
                subject = f"[{self._compile_with_depth(text)[0]}]"
            case _:
                subject, atom = "", self._compile_with_depth(condition)[0]
        atoms = self._atoms.setdefault(subject, {})
        number = (list(self._atoms).index(subject) + 1) * _GROUP_SIZE + atoms.setdefault(
            atom, len(atoms) + 1
        )
        return Fact(ATOM_STAGE, number, f"{'+' if value else '-'}{number}")

    def _define_alternatives(self, guards: frozenset[Guard]) -> Guard | None:
        if len(guards) < 2:
            return next(iter(guards), None)
        if guards not in self._alternatives:
            number = len(self._alternatives)
            self._alternatives[guards] = Fact(CONDITION_STAGE, number, f"d{number}")
            self._rules += [
                (guard, self._alternatives[guards]) for guard in sorted(guards, key=sorted)
            ]
        return frozenset([self._alternatives[guards]])

    def compile_facts(self, later_rules: Iterable[tuple[Guard, Fact]]) -> str:
        """Return the SQL for `facts`. Call it after every condition has been added."""
        groups = ",\n".join(
            f"list_transform(string_split({quote_string(';'.join(atoms))}, ';'), "
            f"lambda names: list_has_any({subject}, string_split(names, ',')))"
            if subject
            else f"[{',\n'.join(atoms) or 'TRUE'}]"
            for subject, atoms in self._atoms.items()
        )
        rules = ";".join(
            f"{build_pattern(guard)}:{fact.text} " for guard, fact in [*self._rules, *later_rules]
        )
        return f"""list_reduce(string_split('{rules}', ';'),
lambda facts, rule: CASE WHEN facts LIKE split_part(rule, ':', 1) THEN facts || split_part(rule, ':', 2) ELSE facts END,
list_aggr(flatten(list_transform([\n{groups}], lambda atoms, group_number: list_transform(atoms, lambda holds, number:
concat(CASE WHEN holds THEN '+' ELSE '-' END, group_number * {_GROUP_SIZE} + number, ' ')))), 'string_agg', ''))"""

    def bind_shared_values(self, body: str) -> str:
        """Wrap `body` in the definitions of the shared values. Call it last."""
        for level, values in reversed(list(enumerate(self._shared_levels))):
            fields = ",\n".join(f"'value_{number}': {sql}" for sql, number in values.items())
            body = bind_variable(f"shared_{level}", f"{{\n{fields}\n}}", body)
        return body


def _combine_guards(guards: Iterable[Guard]) -> Guard | None:
    facts = frozenset[Fact]().union(*guards)
    is_contradictory = len({(fact.stage, fact.number) for fact in facts}) < len(facts)
    return None if is_contradictory else facts
