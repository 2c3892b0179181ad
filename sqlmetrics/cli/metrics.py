"""`sqlmetrics metrics`."""

import click
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table

from sqlmetrics.cli.printing import format_option_names, write_rendered, write_stdout
from sqlmetrics.metrics.catalog import LISTING_COLUMNS, list_metrics
from sqlmetrics.output.text import FORMATS


def _render_metric_table(console: Console) -> None:
    table = Table(
        "metric",
        "task",
        "better",
        "interval",
        "",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for name, task, is_default, direction, interval, description in list_metrics():
        table.add_row(
            f"[bold]{name} *" if is_default else name,
            task,
            direction,
            interval,
            format_option_names(description),
        )
    console.print(table, width=min(console.width, 100))
    console.print("\n* Computed by default. Select any metric with --metrics.", style="dim")


@click.command("metrics")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", *FORMATS]),
    default="table",
    help="Output format. Default: table.",
)
def print_metrics(output_format: str) -> None:
    """List the available metrics."""
    if output_format == "table":
        write_rendered(_render_metric_table)
    else:
        write_stdout(FORMATS[output_format](LISTING_COLUMNS, list_metrics()))
