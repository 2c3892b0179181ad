"""The root `sqlmetrics` command, which loads subcommands and maps errors to exit codes."""

import io
import sys
from pkgutil import resolve_name
from typing import Any

import click

from sqlmetrics import __version__
from sqlmetrics.cli.printing import format_command_name, format_option_names, write_stderr
from sqlmetrics.cli.query import build_query_command
from sqlmetrics.errors import INTERRUPTED, CheckError, Error, suggest_name
from sqlmetrics.queries.catalog import QUERY_DESCRIPTIONS, get_query

# The module and function of each command that is not a query.
_COMMAND_PATHS = {
    "run": "run:run_job",
    "history": "history:print_history",
    "report": "report:generate_report",
    "metrics": "metrics:print_metrics",
    "install": "install:install_macros",
    "uninstall": "uninstall:uninstall_macros",
    "demo": "demo:run_demo",
}
# The queries whose commands have further options.
_QUERY_COMMAND_PATHS = {"explain-change": "explain_change:explain_change"}
_QUERY_NAMES = {format_command_name(name): name for name in QUERY_DESCRIPTIONS}


class _LazyGroup(click.Group):
    """Imports each command on first use, since imports dominate the run time on small inputs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_QUERY_NAMES, *_COMMAND_PATHS]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if path := (_COMMAND_PATHS | _QUERY_COMMAND_PATHS).get(name):
            command: click.Command = resolve_name(f"sqlmetrics.cli.{path}")
            return command
        if name not in _QUERY_NAMES and not ctx.resilient_parsing:
            ctx.fail(f"Unknown command '{name}'. {suggest_name(name, self.list_commands(ctx))}")
        return build_query_command(get_query(_QUERY_NAMES[name])) if name in _QUERY_NAMES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the queries without importing them."""
        commands = {name: self.get_command(ctx, name) for name in _COMMAND_PATHS}
        descriptions = {
            name: command.get_short_help_str(formatter.width)
            for name, command in commands.items()
            if command
        }
        queries = [(command, QUERY_DESCRIPTIONS[name]) for command, name in _QUERY_NAMES.items()]
        with formatter.section("Commands"):
            formatter.write_dl([*queries, *descriptions.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            prefix = "" if isinstance(error, CheckError) else "Error: "
            write_stderr(prefix + format_option_names(str(error)))
            sys.exit(error.exit_code)
        except click.ClickException as error:  # Redact it, since it may quote an argument.
            error.show(message := io.StringIO())
            write_stderr(message.getvalue().rstrip())
            sys.exit(error.exit_code)
        except KeyboardInterrupt:  # click would exit with 1, the code for a failed check.
            write_stderr("Interrupted.")
            sys.exit(INTERRUPTED)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="sqlmetrics")
def cli() -> None:
    """Evaluate model predictions in a database or file, with a baseline for every metric.

    \b
    Exit codes: 0 success, 1 check failed, 2 invalid arguments or data,
    3 check undecided, 4 file locked or warehouse cannot be opened,
    130 interrupted, 143 terminated.
    """
