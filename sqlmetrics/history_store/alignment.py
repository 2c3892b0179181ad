"""Makes the summaries of different runs comparable, when a column's type has changed between them."""

from collections.abc import Mapping

from arro3.core import DataType, Table

from sqlmetrics.backends.duckdb.results import get_tagged_types, query_tables
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.stored_format import GROUP_PREFIX


def _list_uuid_columns(table: Table) -> dict[str, int]:
    tags = get_tagged_types(table).items()
    return {table.column_names[index]: index for index, tag in tags if tag == "UUID"}


def _align_uuid_columns(table: Table, other: Table) -> Table:
    """Read a column as text unless it is a UUID in both tables, since UNION would cast text to UUID."""
    for column, index in _list_uuid_columns(table).items():
        if column not in _list_uuid_columns(other):
            table = table.set_column(index, table.field(index).remove_metadata(), table[index])
    return table


def _align_numeric_groups(table: Table, other: Table) -> Table:
    """Spell a numeric group as `other` does if it is text there, so that 1 and 1.0 stay one group."""
    text_columns = {
        field.name.lower()
        for index, field in enumerate(map(other.field, other.column_names))
        if index not in get_tagged_types(other)
        and (DataType.is_string(field.type) or DataType.is_large_string(field.type))
    }
    for field in map(table.field, table.column_names):
        is_text_group = field.name.startswith(GROUP_PREFIX) and field.name.lower() in text_columns
        if is_text_group and DataType.is_numeric(field.type):
            column = quote_identifier(field.name)
            shortest = rf"regexp_replace(CAST({column} AS VARCHAR), '(\.\d*[1-9])0+$|\.0+$', '\1')"
            table = query_tables(
                f"""SELECT numbers.* REPLACE (coalesce(spelling, {shortest}) AS {column}) FROM numbers
                LEFT JOIN (SELECT {shortest} AS shortest, min({column}) AS spelling FROM texts GROUP BY ALL)
                ON shortest = {shortest}""",
                numbers=table,
                texts=other,
            )
    return table


def align_tables(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Return those of `tables` that have rows, or else the last, with types that a UNION can combine."""
    # The column types of an empty file are arbitrary, and must not widen those of another table.
    aligned = {name: table for name, table in tables.items() if table.num_rows}
    for name in aligned:
        for other in tables.keys() & aligned.keys() - {name}:
            table = _align_uuid_columns(aligned[name], tables[other])
            aligned[name] = _align_numeric_groups(table, tables[other])
    return aligned or dict([*tables.items()][-1:])


def union_tables(*tables: Table) -> Table:
    aligned = align_tables({f"part_{index}": table for index, table in enumerate(tables)})
    return query_tables(" UNION ALL BY NAME ".join(f"FROM {name}" for name in aligned), **aligned)
