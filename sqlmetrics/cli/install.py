"""`sqlmetrics install`."""

import click

from sqlmetrics import options as opt
from sqlmetrics.api.macros import install
from sqlmetrics.cli.options import DB, build_click_options
from sqlmetrics.cli.printing import write_stderr, write_stdout
from sqlmetrics.errors import Error
lazy from sqlmetrics.macros.script import build_script


@click.command("install", params=[DB, *build_click_options((opt.LOCK_TIMEOUT,))])
@click.option("--show-sql", is_flag=True, help="Print the installation script without running it.")
@click.option(
    "--temporary",
    is_flag=True,
    help="With --show-sql: define temporary macros, for a read-only connection.",
)
def install_macros(
    db: str | None, lock_timeout: float | None, show_sql: bool, temporary: bool
) -> None:
    """Install or upgrade the SQL macros in a warehouse."""
    if show_sql:
        write_stdout(build_script(temporary))
        return
    if temporary:
        raise Error(
            "`temporary` requires `show_sql`, since temporary macros end with the connection."
        )
    names = install(db, temporary=temporary, lock_timeout=lock_timeout)
    write_stderr(f"Installed {len(names)} macros in {db}. To list them: FROM sqlmetrics_help();")
