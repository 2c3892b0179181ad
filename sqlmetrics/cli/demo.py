"""`sqlmetrics demo`."""

import shlex
import tempfile
from pathlib import Path

import click

from sqlmetrics.cli.printing import write_stdout
from sqlmetrics.cli.query import build_query_command
from sqlmetrics.demo import build_warehouse
from sqlmetrics.queries.catalog import get_query

_CHURN_ARGUMENTS = "predictions --actual churned --predicted flagged"
# Pairs of a description and a command line.
_EXAMPLES = [
    (
        "Compare each churn model with the majority-class baseline, whose accuracy is about 0.8.",
        f"classification {_CHURN_ARGUMENTS} --by model",
    ),
    (
        "Compute the confusion matrix of v2.",
        f"confusion {_CHURN_ARGUMENTS} --where \"model = 'v2'\"",
    ),
    (
        "Test each model's F1 against that of v1, on the customers that both scored.",
        f"compare {_CHURN_ARGUMENTS} --model model --key customer_id --champion v1 --metrics f1",
    ),
    (
        "Find the segments in which v2 has a significantly lower F1.",
        f"segments {_CHURN_ARGUMENTS} --where \"model = 'v2'\" --columns region,plan,spend --metric f1",
    ),
    (
        "Find the thresholds of lowest cost: 40 per false positive, spend per false negative.",
        "thresholds predictions --actual churned --score score --by model --best cost --fp-cost 40 "
        "--fn-cost spend --metrics cost",
    ),
    (
        "Compare the spend forecasts with the mean of the training rows.",
        "regression predictions --actual spend --predicted forecast --by model "
        "--baseline-from training --metrics mae,rmse,r2",
    ),
    (
        "Check, as a cron job would, that v2 beats the last_month_spend baseline in every month.",
        "regression predictions --actual spend --predicted forecast --where \"model = 'v2'\" "
        "--date scored_at --grain month --baseline-column last_month_spend --metrics mae "
        "--check 'mae < baseline_mae'",
    ),
]


def _wrap_command(command: str, width: int = 96) -> str:
    """Split a shell command between its options into continuation lines."""
    first_line, *options = command.split(" --")
    lines = [first_line]
    for option in options:
        if len(lines[-1]) + len(option) + 3 > width:
            lines.append("   ")
        lines[-1] += f" --{option}"
    return " \\\n".join(lines)


def _print_example(description: str, command: str) -> None:
    click.echo(
        click.style(f"# {description}", fg="cyan")
        + "\n"
        + click.style(_wrap_command(f"$ {command}"), bold=True)
    )
    write_stdout("\n")


@click.command("demo", short_help="Create a sample warehouse and run example queries on it.")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.pass_context
def run_demo(context: click.Context, file: Path | None) -> None:
    """Create a sample warehouse and run example queries on it.

    FILE is the DuckDB file to create, and must not exist. Default: a file in a new temporary
    directory.
    """
    path = file or Path(tempfile.mkdtemp(prefix="sqlmetrics-"), "grocery.duckdb")
    build_warehouse(path)
    _print_example(
        "Synthetic grocery shop data: 3 models, 90 days. Tables: predictions, outcomes, training.",
        f"export SQLMETRICS_DB={shlex.quote(str(path))}",
    )
    root = context.find_root()
    for description, command_line in _EXAMPLES:
        _print_example(description, f"sqlmetrics {command_line}")
        name, *arguments = shlex.split(command_line)
        command = build_query_command(get_query(name))
        with command.make_context(name, [*arguments, "--db", str(path)], root) as command_context:
            command.invoke(command_context)
        write_stdout("\n")
