"""Installation and removal of the SQL macros."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlmetrics.backends.duckdb.connections import (
    Connection,
    Database,
    open_connection,
    run_in_transaction,
)
from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.errors import Error
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.macros.script import (
    list_create_statements,
    list_macros,
    select_name_conflicts,
    select_visible_macros,
)
from sqlmetrics.options.base import OptionValues


@contextmanager
def _open_transaction(
    db: Database, temporary: bool, settings: OptionValues, action: str
) -> Iterator[Connection]:
    """Yield a connection on which macros can be changed. `action` appears in error messages."""
    if db is None:
        raise Error(f"`db` is required to {action}.")
    if temporary and not isinstance(db, Connection):
        raise Error(
            "`temporary` requires an open connection as `db`, since temporary macros are dropped "
            "when it closes. In the DuckDB shell, load sql/macros_temporary.sql instead."
        )
    with open_connection(db, settings, write=True) as connection, translate_errors(action):
        read_only_query = (
            "SELECT readonly FROM duckdb_databases() WHERE database_name = current_database()"
        )
        if not temporary and connection.sql(read_only_query).fetchall() == [(True,)]:
            raise Error(
                "The connection is read-only. Set `temporary`, or open the file for writing."
            )
        with run_in_transaction(connection):
            yield connection


def _drop_installed_macros(connection: Connection, temporary: bool) -> list[str]:
    """Drop either the temporary or the persistent sqlmetrics macros, and return their names."""
    visible_macros = connection.sql(select_visible_macros(temporary)).fetchall()
    ((schema,),) = connection.sql("SELECT current_schema()").fetchall()
    dropped_names = []
    for name, macro_type, database, is_sqlmetrics_macro in visible_macros:
        if is_sqlmetrics_macro and (database == "temp") == temporary:
            path = quote_identifier(database, "main" if temporary else schema, name)
            connection.execute(f"DROP MACRO {'TABLE ' * (macro_type == 'table_macro')}{path}")
            dropped_names.append(name)
    return sorted(dropped_names)


def install(db: Database, temporary: bool, settings: OptionValues) -> list[str]:
    statements = list_create_statements(temporary)  # Slow, so build them before locking.
    with _open_transaction(db, temporary, settings, "install the macros") as connection:
        ((conflict_message,),) = connection.sql(select_name_conflicts(temporary)).fetchall()
        if conflict_message:
            raise Error(conflict_message)
        _drop_installed_macros(connection, temporary)
        for statement in statements:
            connection.execute(statement)
    return sorted(macro.name for macro in list_macros())


def uninstall(db: Database, temporary: bool, settings: OptionValues) -> list[str]:
    with _open_transaction(db, temporary, settings, "remove the macros") as connection:
        return _drop_installed_macros(connection, temporary)
