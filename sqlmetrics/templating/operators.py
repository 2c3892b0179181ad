"""The table of operators for option expressions. The tests compare each one's two results."""

import operator
import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from sqlmetrics.errors import METRIC_SYNONYMS, suggest_metric
from sqlmetrics.templating.expressions import (
    Condition,
    Constant,
    Names,
    Operand,
    Operator,
    OptionExpression,
)

type _Names = Operand[Names]
type _Text = Operand[str | None]
type _Number = Operand[float | None]
type _NameList = OptionExpression[Names]

_EXTENSION = r"\.(\w+?)(?:\.gz|\.zst)?$"
# One string binds faster than a list or a map.
_SYNONYM_PAIRS = "".join(f" {synonym}={metric}" for synonym, metric in METRIC_SYNONYMS.items())


def _find_duplicate(names: Names) -> str | None:
    lowered = [name.lower() for name in names or ()]
    return next((name for index, name in enumerate(lowered) if lowered.index(name) < index), None)


def _find_index(names: Names, name: str | None) -> int | None:
    matches = (
        index
        for index, other in enumerate(names or (), 1)
        if name and other.lower() == name.lower()
    )
    return next(matches, None)


def _simplify_select(condition: Condition, then: Any, otherwise: Any) -> Any:
    return (then if condition.value else otherwise) if isinstance(condition, Constant) else None


def _simplify_coalesce(value: Any, default: Any) -> Any:
    return (default if value.value is None else value) if isinstance(value, Constant) else None


SELECT = Operator(
    lambda condition, then, otherwise: then if condition else otherwise,
    "CASE WHEN {0} THEN {1} ELSE {2} END",
    _simplify_select,
)
COALESCE = Operator(
    lambda value, default: default if value is None else value,
    "coalesce({all})",
    _simplify_coalesce,
)
CONCAT_TEXT = Operator(
    lambda *values: "".join(str(value) for value in values if value is not None), "concat({all})"
)
MAKE_LIST = Operator(
    lambda *names: tuple(name for name in names if name is not None),
    "list_filter([{all}], lambda name: name IS NOT NULL)",
)

is_not_null: Callable[[Operand[Any]], Condition] = Operator(
    lambda value: value is not None, "({0} IS NOT NULL)"
)
is_text: Callable[[Operand[Any]], Condition] = Operator(
    lambda value: isinstance(value, str), "(typeof({0}) = 'VARCHAR' AND {0} IS NOT NULL)"
)
equals: Callable[[Operand[Any], Operand[Any]], Condition] = Operator(
    operator.eq, "({0} IS NOT DISTINCT FROM {1})"
)
exceeds: Callable[[_Number, _Number], Condition] = Operator(
    lambda left, right: None not in (left, right) and left > right, "({0} > {1} IS TRUE)"
)
is_fractional: Callable[[_Number], Condition] = Operator(
    lambda number: bool(number and number % 1), "({0} % 1 <> 0 IS TRUE)"
)
matches: Callable[[_Text, str], Condition] = Operator(
    lambda text, pattern: text is not None and bool(re.search(pattern, text)),
    "(regexp_matches({0}, {1}) IS TRUE)",
)
extract_extension: Callable[[_Text], OptionExpression[str | None]] = Operator(
    lambda path: path and "".join(re.findall(_EXTENSION, path.lower())),
    f"regexp_extract(lower({{0}}), '{_EXTENSION}', 1)",
)
add: Callable[[Operand[int], Operand[int]], OptionExpression[int]] = Operator(
    operator.add, "({0} + {1})"
)
# None for text, so that it applies to an option that takes a number or a column.
to_number: Callable[[Operand[Any]], OptionExpression[float | None]] = Operator(
    lambda value: None if value is None or isinstance(value, str) else float(value),
    "CASE WHEN typeof({0}) <> 'VARCHAR' THEN TRY_CAST(CAST({0} AS VARCHAR) AS DOUBLE) END",
)
format_number: Callable[[_Number], OptionExpression[str | None]] = Operator(
    lambda number: None if number is None else repr(float(number)).removesuffix(".0"),
    r"regexp_replace(CAST({0} AS VARCHAR), '\.0$', '')",
)

# Lists of names. An index counts from 1.
count_items: Callable[[_Names], OptionExpression[int]] = Operator(
    lambda names: len(names or ()), "coalesce(len({0}), 0)"
)
get_item: Callable[[_Names, Operand[int | None]], OptionExpression[str | None]] = Operator(
    lambda names, index: names[index - 1] if index and index <= len(names or ()) else None,
    "{0}[{1}]",
)
remove_item: Callable[[_Names, Operand[int | None]], _NameList] = Operator(
    lambda names, removed: (
        names and tuple(name for index, name in enumerate(names, 1) if index != removed)
    ),
    "list_filter({0}, lambda name, position: position IS DISTINCT FROM {1})",
)
exclude_name: Callable[[_Names, _Text], _NameList] = Operator(
    lambda names, excluded: names and tuple(name for name in names if name != excluded),
    "list_filter({0}, lambda name: name IS DISTINCT FROM {1})",
)
to_list: Callable[[Operand[Any]], _NameList] = Operator(
    lambda name: None if name is None else (name,),
    # No option contains NUL, and this binds its operand once.
    "string_split(CAST({0} AS VARCHAR), chr(0))",
)
concat_lists: Callable[..., _NameList] = Operator(
    lambda *lists: tuple(name for names in lists for name in names or ()),
    "list_concat(CAST([] AS VARCHAR[]), {all})",
)
join_items: Callable[[_Names, str], OptionExpression[str | None]] = Operator(
    lambda names, separator: separator.join(names) if names else None,
    "list_aggr({0}, 'string_agg', {1})",
)
format_items: Callable[[_Names, str], _NameList] = Operator(
    lambda names, template: names and tuple(map(template.format, names)),
    "list_transform({0}, lambda name: format({1}, name))",
)
extract_matches: Callable[[_Names, str], _NameList] = Operator(
    lambda names, pattern: (
        names and tuple(m[0] for name in names if (m := re.search(pattern, name)))
    ),
    "list_filter(list_transform({0}, lambda name: regexp_extract(name, {1})), lambda name: name <> '')",
)
sort_numbers: Callable[[_Names], _NameList] = Operator(
    lambda numbers: (
        numbers
        and tuple(
            str(number) for number in sorted({float(text) for text in numbers if text != "all"})
        )
    ),
    "CAST(list_sort(list_distinct(TRY_CAST({0} AS DOUBLE[])), 'ASC') AS VARCHAR[])",
)
contains: Callable[[_Names, _Text], Condition] = Operator(
    lambda names, name: name in (names or ()), "(list_contains({0}, {1}) IS TRUE)"
)
OVERLAPS = Operator(
    lambda names, others: not set(names or ()).isdisjoint(others),
    "(list_has_any({0}, {1}) IS TRUE)",
)
# These two ignore letter case, as SQL does for identifiers.
find_index: Callable[[_Names, _Text], OptionExpression[int | None]] = Operator(
    _find_index,
    "list_position(list_transform({0}, lambda name: lower(name)), coalesce(lower({1}), ''))",
)
find_duplicate: Callable[[_Names], OptionExpression[str | None]] = Operator(
    _find_duplicate,
    "list_transform([list_transform({0}, lambda name: lower(name))], lambda names: "
    "list_filter(names, lambda name, position: list_position(names, name) < position)[1])[1]",
)
find_unknown: Callable[[_Names, _Names], OptionExpression[str | None]] = Operator(
    lambda names, known: next((name for name in names or () if name not in known), None),
    "list_filter({0}, lambda name: NOT list_contains({1}, name))[1]",
)
# For a metric. The two measure similarity differently, so they may differ for several typos.
format_suggestion: Callable[[_Text, _Names], OptionExpression[str]] = Operator(
    lambda name, known: suggest_metric(name or "", known),
    "coalesce('Did you mean ''' || list_filter({1}, lambda known: coalesce(known = nullif(split_part("
    f"split_part('{_SYNONYM_PAIRS}', ' ' || {{0}} || '=', 2), ' ', 1), ''), "
    "damerau_levenshtein(known, {0}) < 2))[1] "
    "|| '''?', 'Choose from: ' || list_aggr({1}, 'string_agg', ', ') || '.')",
)


def select(condition: Condition, then: object, otherwise: object) -> OptionExpression[Any]:
    return SELECT(condition, then, otherwise)


def coalesce(value: OptionExpression[Any], default: object) -> OptionExpression[Any]:
    return COALESCE(value, default)


def format_text(template: str, *values: Operand[Any]) -> OptionExpression[str]:
    """Put one of `values` in each `{}` of `template`."""
    literals = template.split("{}")
    return CONCAT_TEXT(literals[0], *chain.from_iterable(zip(values, literals[1:], strict=True)))


def contains_any(names: _Names, candidates: Iterable[str]) -> Condition:
    candidates = tuple(candidates)
    return OVERLAPS(names, candidates) if candidates else Constant(False)


def select_names(candidates: Iterable[tuple[Condition, str]]) -> _NameList:
    """Return the names whose condition holds."""
    return MAKE_LIST(*(SELECT(condition, name, None) for condition, name in candidates))


def apply_in_python[T](function: Callable[..., T], *operands: Operand[Any]) -> OptionExpression[T]:
    """Apply a function that has no SQL form. Compiling it into a macro is an error."""
    return Operator(function)(*operands)
