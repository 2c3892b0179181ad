"""Quoting for SQL, and table names: `table`, `schema.table`, or with parts in double quotes."""

import csv

from sqlmetrics.errors import Error


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def parenthesize_sql(text: str) -> str:
    """Put a user's SQL in parentheses. A line break ends any trailing comment."""
    return f"({text}\n)" if "--" in text else f"({text})"


def split_qualified_name(name: str) -> list[str]:
    return next(csv.reader([name], delimiter="."), [])


def parse_table_name(name: str) -> list[str]:
    parts = split_qualified_name(name) if name.isprintable() else [name]
    if not 1 <= len(parts) <= 3 or not all(parts):
        raise Error(
            f"'{name}' is not a valid table name. Put a name that has dots in double quotes."
        )
    return parts


def quote_table_name(name: str) -> str:
    return quote_identifier(*parse_table_name(name))
