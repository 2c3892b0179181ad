"""Paths into a struct or list column, such as `meta.score` and `probability[2]`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from sqlmetrics import options as opt
from sqlmetrics.errors import ColumnError, describe_names
from sqlmetrics.identifiers import quote_string

_STEP = r"\.([^.\[]+)|\[([1-9]\d{0,8})\]"


class NestedType(Protocol):
    """The parts of a DuckDB type that a path needs."""

    @property
    def id(self) -> str: ...

    @property
    def children(self) -> Sequence[tuple[str, Any]]: ...


class ColumnPath(NamedTuple):
    column: str
    # A struct's field name, or a list's index from 1.
    steps: tuple[str | int, ...] = ()

    @property
    def subscripts(self) -> str:
        """The steps in DuckDB's SQL, to follow a reference to the column."""
        return "".join(f"[{quote_string(s) if isinstance(s, str) else s}]" for s in self.steps)


def resolve_path(name: str, columns: Iterable[str]) -> ColumnPath | None:
    """Return the longest of `columns` that `name` starts with, and the steps after it.

    A column with exactly that name therefore wins. Letter case is ignored.
    """
    for column in sorted(columns, key=len, reverse=True):
        head, tail = name[: len(column)], name[len(column) :]
        if head.lower() == column.lower() and re.fullmatch(f"(?:{_STEP})*", tail):
            steps = (field or int(index) for field, index in re.findall(_STEP, tail))
            return ColumnPath(column, tuple(steps))
    return None


def _check_steps(path: ColumnPath, column_type: NestedType) -> ColumnPath:
    """Return `path` with the fields' own letter case. Raise ValueError if the type lacks a step."""
    steps, parent = list[str | int](), path.column
    for step in path.steps:
        if isinstance(step, str) and column_type.id == "struct":
            fields = dict(column_type.children)
            field = next((name for name in fields if name.lower() == step.lower()), None)
            if field is None:
                advice = describe_names(step, list(fields))
                raise ValueError(f"'{parent}' has no field '{step}'. {advice}")
            steps.append(field)
            column_type, parent = fields[field], f"{parent}.{field}"
        elif isinstance(step, int) and column_type.id in ("list", "array"):
            children = dict(column_type.children)
            if step > children.get("size", step):
                raise ValueError(f"'{parent}' has only {children['size']} elements.")
            steps.append(step)
            column_type, parent = children["child"], f"{parent}[{step}]"
        else:
            raise ValueError(_describe_mismatch(parent, column_type))
    return ColumnPath(path.column, tuple(steps))


def _describe_mismatch(name: str, column_type: NestedType) -> str:
    if column_type.id == "struct":
        return f"'{name}' is a struct. Name a field, as in {name}.{column_type.children[0][0]}."
    if column_type.id in ("list", "array"):
        return f"'{name}' is a list. Name an element by its index from 1, as in {name}[1]."
    type_name = str(column_type).partition("(")[0]
    return f"'{name}' is {type_name}, not a struct or a list. Extract the value in a query or view."


def resolve_named_paths(
    columns: Mapping[str, tuple[str, object]], column_types: Mapping[str, NestedType]
) -> dict[str, ColumnPath]:
    """Return the path for each name that is not a column, but starts with one.

    `columns` has the option that gave each name, and its role. Raise ColumnError for an invalid path.
    """
    paths = {}
    for name, (option, _) in columns.items():
        if option == opt.WHERE.name:  # DuckDB resolves the references in a condition.
            continue
        path = resolve_path(name, column_types)
        try:
            if path and path.steps:
                paths[name] = _check_steps(path, column_types[path.column])
            elif not path and re.search(r"\[(0|-\d+)\]", name):
                raise ValueError("list indexes start at 1.")
        except ValueError as error:
            message = f"Cannot read '{name}' for `{option}`: {error}"
            raise ColumnError(message, column=name, option=option) from None
    return paths
