"""The public functions that install and remove the SQL macros."""

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Database
from sqlmetrics.options.base import parse_options
lazy from sqlmetrics import installation


def install(
    db: Database, *, temporary: bool = False, lock_timeout: float | None = None
) -> list[str]:
    """Store the SQL macros in a warehouse, or upgrade them.

    Args:
        db: A DuckDB file or connection.
        temporary: Keep the macros only as long as the connection, which may be read-only.
        lock_timeout: Seconds to wait for a locked file. Default: 30.

    Returns:
        The names of the macros.

    Raises:
        Error: One of your own macros has the name of one of these. Nothing is installed.
        WarehouseError: The warehouse is locked or cannot be opened.

    Example:
        sm.install("warehouse.duckdb")
    """
    return installation.install(
        db, temporary, parse_options(opt.ENGINE_SETTINGS, {"lock_timeout": lock_timeout})
    )


def uninstall(
    db: Database, *, temporary: bool = False, lock_timeout: float | None = None
) -> list[str]:
    """Remove the macros that `install` stored.

    Args:
        db: A DuckDB file or connection.
        temporary: Remove the connection's temporary macros instead of the stored ones.
        lock_timeout: Seconds to wait for a locked file. Default: 30.

    Returns:
        The names of the macros that were removed.

    Raises:
        WarehouseError: The warehouse is locked or cannot be opened.

    Example:
        sm.uninstall("warehouse.duckdb")
    """
    return installation.uninstall(
        db, temporary, parse_options(opt.ENGINE_SETTINGS, {"lock_timeout": lock_timeout})
    )
