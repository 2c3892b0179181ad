"""A query as a table macro, which validates its arguments, builds the query's text, and runs it."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.identifiers import quote_identifier, quote_string
from sqlmetrics.macros.macro import Macro
from sqlmetrics.macros.sources import read_relation, reject_workbook
from sqlmetrics.options import types
from sqlmetrics.options.base import Option
from sqlmetrics.queries.catalog import QUERY_DESCRIPTIONS
from sqlmetrics.queries.definition import QueryDefinition, SqlQuery
from sqlmetrics.queries.statements import select_standalone
from sqlmetrics.templating import OptionExpression, Shared
from sqlmetrics.templating.macro_expressions import MacroExpression, format_constant
from sqlmetrics.templating.macro_renderer import MacroRenderer

_SOURCE_OPTIONS = (opt.SOURCE, opt.BASELINE_FROM, opt.LABELS)


def _compile_arguments(
    options: Iterable[Option[Any]],
) -> Iterator[tuple[str, OptionExpression[Any]]]:
    for option in options:
        for part in (option, *option.parts):
            parameter = quote_identifier(option.name)
            value = part.type.compile_value(parameter)
            if part.type.is_list:  # A list takes long to bind, so it is converted once.
                yield part.name, Shared(MacroExpression(value))
            else:
                is_derived = part.type in (types.FLAG, types.EMPTY_LIST)
                yield (
                    part.name,
                    MacroExpression(value, None if is_derived else parameter),
                )


def _compile_type_error(options: opt.Options) -> str:
    """Return SQL for the message about the first argument of the wrong type, or NULL.

    Each type's check appears once, since DuckDB binds each function call on every call of the macro.
    """
    option_types = list(dict.fromkeys(option.type for option in options))
    arguments = ",\n".join(
        f"[CAST({quote_identifier(option.name)} AS VARCHAR), typeof({quote_identifier(option.name)}), "
        f"'{option_types.index(option.type)}', {quote_string(f'{option} must be {option.type.description}')}]"
        for option in options
    )
    checks = "\n".join(
        f"WHEN '{index}' THEN {option_type.compile_check('argument[2]', 'argument[1]')}"
        for index, option_type in enumerate(option_types)
    )
    return f"""list_aggr(list_transform([{arguments}], lambda argument: CASE WHEN argument[1] IS NULL THEN NULL
WHEN contains(argument[1], chr(0)) THEN 'An option contains a NUL character.'
WHEN CASE argument[3] {checks} END IS NOT TRUE
THEN concat(argument[4], ', got ''', argument[1], '''.') END), 'any_value')"""


def build_table_macro(definition: QueryDefinition) -> Macro:
    assert definition.macro_name and isinstance(definition.query, SqlQuery)
    options = tuple(option for option in definition.options if option.is_in_macros)
    constraints = [
        *(rule for option in options for rule in option.value_constraints),
        *definition.all_constraints,
        *map(reject_workbook, _SOURCE_OPTIONS),
    ]
    relations = {option.name: read_relation(definition, option) for option in _SOURCE_OPTIONS}
    renderer = MacroRenderer(dict(_compile_arguments((opt.SOURCE, *options))), relations)
    text = renderer.render_macro(
        select_standalone(definition.query),
        ((rule.is_violated, rule.message) for rule in constraints),
    )
    type_error = _compile_type_error(options)
    parameters = ", ".join(
        ["source", *(f"{quote_identifier(option.name)} := NULL" for option in options)]
    )
    example = ", ".join(
        f"{name} := {format_constant(value)}" for name, value in definition.example.items()
    )
    return Macro(
        definition.macro_name,
        "table",
        QUERY_DESCRIPTIONS[definition.name],
        f"FROM {definition.macro_name}('predictions', {example})",
        f"({parameters}) AS TABLE\nFROM query(CASE WHEN error({type_error}) IS NULL THEN {text} END)",
        ", ".join(["source", *(option.name for option in options)]),
        renderer.condition_count,
    )
