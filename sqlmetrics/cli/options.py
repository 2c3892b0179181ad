"""The click options that commands share, and the conversion of an `Option` to a click option."""

import csv
from collections.abc import Iterable
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.jobs.options import JOB_FILE
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.options import types
from sqlmetrics.options.base import format_flag
from sqlmetrics.readers.sql_queries import Query

DB = click.Option(
    ["--db"],
    type=click.Path(readable=False),
    envvar="SQLMETRICS_DB",
    show_envvar=True,
    metavar="FILE",
    help="DuckDB database file.",
)
STORE = click.Option(
    ["--store"], metavar="FILE", help="DuckDB file that stores the history. Default: --db."
)
CONFIG = click.Option(
    ["--config"], metavar="FILE", help=f"TOML file that defines the job. Default: {JOB_FILE}."
)
SPARK = click.Option(["--spark"], metavar="URL", help="Run on this Spark master or sc:// address.")
QUERY = click.Option(["--query"], metavar="SELECT", help="SQL query to use as the source.")

LABELS_QUERY = click.Option(
    ["--labels-query"], metavar="SELECT", help="SQL query to use as the labels."
)


def resolve_labels(arguments: dict[str, Any]) -> None:
    """Move the value of --labels-query, if any, to `labels`."""
    if (text := arguments.pop("labels_query", None)) is None:
        return
    if arguments.get(opt.LABELS.name) is not None:
        raise Error(f"Specify {opt.LABELS} or `labels_query`, not both.")
    arguments[opt.LABELS.name] = Query(text)


def _parse_list(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    """Parse each value as a CSV record, so that a name with a comma can be double-quoted."""
    try:
        records = csv.reader(values, skipinitialspace=True, strict=True)
        return [name for record in records for name in record or [""]]
    except csv.Error:
        raise click.BadParameter(
            f"cannot parse {' '.join(values)}. Double-quote a name that has a comma or a quote."
        ) from None


def _parse_optional_list(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[str] | None:
    """Return None if the option is omitted, since an empty list has a meaning."""
    return _parse_list(context, parameter, values) or None


def _parse_list_or_mapping(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> list[str] | dict[str, str]:
    """Return a mapping if there are at least two items and each is label=column."""
    items = _parse_list(context, parameter, values)
    if len(items) < 2 or not all("=" in item for item in items):
        return items
    mapping = dict(item.rsplit("=", 1) for item in items)
    if len(mapping) < len(items):
        raise click.BadParameter("a label is listed twice. Map each label to one column.")
    return mapping


def _parse_number_or_column(
    _: click.Context, __: click.Parameter, value: str | None
) -> float | str | None:
    try:
        return None if value is None else float(value)
    except ValueError:
        return value


_CLICK_SETTINGS_BY_TYPE: dict[types.OptionType, dict[str, Any]] = {
    **{
        list_type: {"multiple": True, "callback": _parse_list}
        for list_type in (types.COLUMNS, types.THRESHOLDS, types.KEYWORDS, types.LABELS)
    },
    types.OPTIONAL_COLUMNS: {"multiple": True, "callback": _parse_optional_list},
    types.SCORES: {"multiple": True, "callback": _parse_list_or_mapping},
    types.NUMBER_OR_COLUMN: {"callback": _parse_number_or_column},
    types.NUMBER: {"type": float},
    types.FLAG: {"is_flag": True},
}


def _list_completions(
    choices: Iterable[str], _: click.Context, __: click.Parameter, text: str
) -> list[str]:
    """Return the shell completions of the last item in the comma-separated `text`."""
    head, comma, prefix = text.rpartition(",")
    return [head + comma + choice for choice in choices if choice.startswith(prefix)]


def _build_click_option(option: opt.Option[Any]) -> click.Option:
    choices = option.choices or (tuple(METRICS) if option.name == opt.METRICS.name else ())
    # There are too many metric names to list in --help.
    lists_choices = not set(choices) <= set(METRICS)
    return click.Option(
        [format_flag(option.name)],
        help=option.help_with_default,
        metavar="|".join(choices) if lists_choices else option.type.metavar,
        shell_complete=partial(_list_completions, choices),
        **_CLICK_SETTINGS_BY_TYPE.get(option.type, {}),
    )


def get_explicit_db(db: str | None) -> str | None:
    """Return `db` only if it came from --db, which overrides the job file. SQLMETRICS_DB does not."""
    source = click.get_current_context().get_parameter_source("db")
    return db if source is ParameterSource.COMMANDLINE else None


def build_click_options(options: opt.Options) -> list[click.Option]:
    return [_build_click_option(option) for option in options]
