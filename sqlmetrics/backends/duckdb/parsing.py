"""DuckDB's own parser, tokenizer and literals, for the SQL that users write.

Parsing uses a separate connection, since even a syntax error aborts the caller's transaction.
"""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import duckdb

from sqlmetrics.backends.duckdb.connections import open_memory_cursor

# A JSON object of a syntax tree or a plan.
type Node = dict[str, Any]

_SERIALIZE = "SELECT json_serialize_sql($1, skip_null := true, skip_empty := true)"


def parse_statements(text: str) -> list[Node]:
    """Return the syntax tree of each SELECT statement. Raise ValueError with the parser's message."""
    with open_memory_cursor() as connection:
        ((serialized,),) = connection.execute(_SERIALIZE, [text]).fetchall()
    result = json.loads(serialized)
    if result["error"]:
        raise ValueError(result["error_message"])
    statements: list[Node] = result.get("statements", [])
    return statements


def list_children(node: Node) -> list[Node]:
    values = (value if isinstance(value, list) else [value] for value in node.values())
    return [item for items in values for item in items if isinstance(item, dict)]


def walk_tree(root: Node) -> Iterator[Node]:
    """Yield every node without recursion, since a user's expression may be deep."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += list_children(node)


def split_tokens(text: str) -> list[str]:
    """Return the tokens and comments, each with the whitespace that follows it."""
    encoded = text.encode()
    offsets = [offset for offset, _ in duckdb.tokenize(text)]
    return [encoded[start:end].decode() for start, end in pairwise([*offsets, len(encoded)])]


def format_literal(value: object) -> str:
    """Return SQL with the value and type of a bound parameter. Raise TypeError if it has no type."""
    try:
        literal = str(duckdb.ConstantExpression(value))
    except duckdb.Error as error:
        raise TypeError from error
    # The parser would stop at a NUL.
    escaped = literal.replace("\0", "' || chr(0) || '")
    is_atomic = literal == escaped and (isinstance(value, str) or literal.isalnum())
    # Parentheses would turn `x IN [1, 2]` into a comparison with the whole list.
    return escaped if is_atomic or isinstance(value, list) else f"({escaped})"


def normalize_query(text: str) -> str:
    """Return the query as DuckDB prints it, without comments. Raise ValueError if it is invalid."""
    parse_statements(text)
    with open_memory_cursor() as connection:
        query = "SELECT json_deserialize_sql(json_serialize_sql($1))"
        return str(connection.execute(query, [text]).fetchall()[0][0])
