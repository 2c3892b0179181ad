"""`sqlmetrics uninstall`."""

import click

from sqlmetrics import options as opt
from sqlmetrics.api.macros import uninstall
from sqlmetrics.cli.options import DB, build_click_options
from sqlmetrics.cli.printing import write_stderr


@click.command("uninstall", params=[DB, *build_click_options((opt.LOCK_TIMEOUT,))])
def uninstall_macros(db: str | None, lock_timeout: float | None) -> None:
    """Remove the SQL macros from a warehouse."""
    write_stderr(f"Removed {len(uninstall(db, lock_timeout=lock_timeout))} macros from {db}.")
