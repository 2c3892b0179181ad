"""Parameterized SQL: a user's query as a source, and the inlining of parameters as literals."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlmetrics.backends.duckdb.parsing import format_literal, split_tokens
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import parenthesize_sql


@dataclass(frozen=True)
class Query:
    """A SELECT statement and its parameter values. See `query`."""

    text: str
    params: Mapping[str, Any] | Sequence[Any] | None = None


def query(text: str, params: Mapping[str, Any] | Sequence[Any] | None = None) -> Query:
    """Create a source from a SELECT statement.

    The statement is not validated or run until a function such as `sm.regression` reads the source.

    Args:
        text: One SELECT statement, in DuckDB's SQL, or in Spark's if `db` is a Spark session.
        params: Values for the placeholders in `text`: a sequence for `?` and `?1`, or a mapping for `$name`
            (`:name` on Spark).

    Returns:
        A source for `source`, `labels` or `baseline_from`. If it reads tables, pass `db` with it.

    Raises:
        Error: Raised by the function that reads the source, if `text` is not exactly one SELECT
            statement, a placeholder has no value, or (on DuckDB) a value has no placeholder.

    Example:
        source = sm.query("SELECT * FROM predictions WHERE model = $model", {"model": "v1"})
        sm.classification(source, db="demo.duckdb", actual="churned", predicted="flagged")
    """
    return Query(text, params)


def _tokenize_statement(text: str) -> list[str]:
    """Return the tokens of one statement, without trailing semicolons and comments."""
    tokens = split_tokens(text)
    while tokens and re.fullmatch(r"(;|--.*|/\*.*\*/)\s*", tokens[-1], re.DOTALL):
        tokens.pop()
    depth = 0
    for token in tokens:
        depth += {"(": 1, ")": -1}.get(token[:1], 0)
        if depth < 0 or token.startswith(";"):
            raise Error(f"The query must be exactly one SELECT statement, got: {text}")
    if not tokens:
        raise Error("The query is empty. Expected one SELECT statement.")
    return tokens


def _replace_placeholders(text: str, get_replacement: Callable[[str], str]) -> str:
    """Replace each placeholder by its name or number. A bare `?` follows the highest number so far."""
    tokens, highest_number = _tokenize_statement(text), 0
    for index, token in enumerate(tokens):
        next_token = "".join(tokens[index + 1 : index + 2])
        if token == "$" or (token == "?" and next_token[:1].isdecimal()):
            name = next_token.rstrip()
            tokens[index + 1] = next_token.removeprefix(name)
        elif token.rstrip() == "?":
            name = str(highest_number + 1)
        else:
            continue
        highest_number = max(highest_number, int(name) if name.isdecimal() else 0)
        # Without a space, `LIMIT?` would become one word.
        separator = " " * bool(index and re.search(r"(\w|[^\0-\x7f])\Z", tokens[index - 1]))
        tokens[index] = separator + get_replacement(name) + token[1:]
    return "".join(tokens).rstrip()


def _convert_parameter(value: Any) -> Any:
    """Return the value of an array or scalar of NumPy, pandas, Polars or Arrow as DuckDB can bind it."""
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if hasattr(value, "as_py"):
        return value.as_py()
    if getattr(value, "ndim", None) == 0:
        # `item` would turn a time in nanoseconds into an integer.
        return value if value.dtype.kind in "mM" else value.item()
    if isinstance(value, Iterable) and not isinstance(
        value, str | bytes | bytearray | memoryview | Mapping
    ):
        return list(map(_convert_parameter, value))
    return value


def to_subquery(source: Query, prefix: str) -> tuple[str, dict[str, Any]]:
    """Return the query in parentheses and its parameters, with `prefix` to avoid name collisions."""
    values = {} if source.params is None else source.params
    if not isinstance(values, Mapping):
        values = {str(position): value for position, value in enumerate(values, 1)}
    parameters: dict[str, Any] = {}

    def rename_parameter(name: str) -> str:
        if name not in values:
            raise Error(f"Query parameter {name} has no value. Add it to the params of sm.query.")
        parameters[f"{prefix}_{name}"] = _convert_parameter(values[name])
        return f"${prefix}_{name}"

    text = _replace_placeholders(source.text, rename_parameter)
    if len(parameters) < len(values):
        raise Error(f"The query has {len(parameters)} parameters, but got {len(values)} values.")
    return parenthesize_sql(text), parameters


def inline_parameters(text: str, parameters: Mapping[str, Any]) -> str:
    def format_parameter(name: str) -> str:
        try:
            return format_literal(parameters[name])
        except TypeError:
            raise Error(
                f"A query parameter of type {type(parameters[name]).__name__} has no SQL type. "
                "Convert it to text, a number, a date or a list of one of those."
            ) from None

    return _replace_placeholders(text, format_parameter) if parameters else text
