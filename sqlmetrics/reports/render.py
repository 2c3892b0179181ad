"""The entry point of `report`: validate the arguments, run the queries and write the HTML file."""

import datetime
import os
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.connections import Database, get_lock_timeout, open_connection
from sqlmetrics.backends.spark.connections import is_spark
from sqlmetrics.destinations.atomic import write_text_file
from sqlmetrics.destinations.protection import check_output_file
from sqlmetrics.errors import Error, import_from_extra
from sqlmetrics.history_store.options import FROM_SOURCE
from sqlmetrics.jobs.history import open_history_request
from sqlmetrics.options.base import OptionValues, format_flag, split_arguments
from sqlmetrics.output.text import (
    format_error_bound,
    format_label,
    format_positional,
    format_rounded,
)
from sqlmetrics.queries.catalog import get_query
from sqlmetrics.readers.frames import make_rereadable
from sqlmetrics.readers.sql_queries import Query
from sqlmetrics.redaction import redact_credentials
from sqlmetrics.reports.assumptions import list_assumptions, list_notes
from sqlmetrics.reports.conclusions import build_conclusions
from sqlmetrics.reports.history_runner import HistoryRunner
from sqlmetrics.reports.options import (
    CHAMPION,
    COLUMNS,
    EVALUATION,
    PAGE_OPTIONS,
    TASK,
    TITLE,
)
from sqlmetrics.reports.query_runner import ReportQueryRunner
from sqlmetrics.reports.report_data import ReportData
from sqlmetrics.reports.sections import build_sections
from sqlmetrics.reports.titles import format_metric_title
from sqlmetrics.threads import start_in_thread


def _load_chart_library() -> str:
    """Return the Vega-Lite JavaScript bundle, escaped for an inline script element."""
    script: str = import_from_extra("report", "vl_convert", "A report").javascript_bundle()
    return script.replace("</script", "<\\/script")


def _format_command(source: Any, arguments: Mapping[str, Any]) -> str:
    """Return the equivalent shell command, with the placeholder FILE for a frame or a connection."""

    def format_argument(value: Any) -> str:
        if isinstance(value, Mapping):
            return ",".join(f"{key}={column}" for key, column in value.items())
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        if isinstance(value, float):
            return format_positional(value)
        return str(value) if isinstance(value, str | os.PathLike | int | datetime.date) else "FILE"

    def quote_argument(value: Any) -> str:
        return shlex.quote(redact_credentials(format_argument(value)))

    words = []
    if isinstance(source, Query):
        arguments = {"query": source.text, **arguments}
    elif source is not None:
        words.append(quote_argument(source))
    for name, value in arguments.items():
        if name == opt.LABELS.name and isinstance(value, Query):
            name, value = "labels_query", value.text
        flag = format_flag(name)
        words.append(flag if name == FROM_SOURCE.name else f"{flag} {quote_argument(value)}")
    return " ".join(["sqlmetrics report", *words])


def _run_report_queries(
    source: Any,
    db: Database,
    page_options: OptionValues,
    query_arguments: Mapping[str, Any],
    default_db: Database,
) -> ReportData:
    if (evaluation := page_options[EVALUATION]) is not None:
        if source is not None or any(
            option in page_options for option in (TASK, COLUMNS, CHAMPION)
        ):
            raise Error(
                f"{EVALUATION} cannot be combined with a source, {TASK}, {COLUMNS} or {CHAMPION}."
            )
        history_arguments = dict(query_arguments)
        store, config = history_arguments.pop("store", None), history_arguments.pop("config", None)
        with open_history_request(
            evaluation, db, store, config, history_arguments, default_db
        ) as request:
            return HistoryRunner(request, page_options).run_queries()
    if source is None:
        raise Error(
            f"A report requires a source and its {TASK}, or an {EVALUATION} that has history."
        )
    if not (task_name := page_options[TASK]):
        raise Error(f"Set {TASK} to {' or '.join(TASK.choices)}.")
    db = default_db if db is None else db
    if is_spark(db) or is_spark(source):
        raise Error(
            f"A report does not run on Spark. Store history with `run`, and report on that {EVALUATION}."
        )
    # Several queries read each source, and a stream can be read only once.
    query_arguments = dict(query_arguments)
    for option in (opt.LABELS, opt.BASELINE_FROM):
        if option.name in query_arguments:
            query_arguments[option.name] = make_rereadable(query_arguments[option.name])
    engine_settings, _ = split_arguments(opt.ENGINE_SETTINGS, query_arguments)
    # Hold the connection open, so that every query reads the same rows.
    with open_connection(db, engine_settings):
        task = get_query(task_name)
        return ReportQueryRunner(
            task, make_rereadable(source), db, query_arguments, page_options
        ).run_queries()


def _render_html(data: ReportData, heading: str, command: str, chart_library: str) -> str:
    jinja = import_from_extra("report", "jinja2", "A report")
    environment = jinja.Environment(
        loader=jinja.PackageLoader("sqlmetrics.reports", ""),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "label": format_label,
        "error_bound": format_error_bound,
        "rounded": format_rounded,
        "metric_title": format_metric_title,
    }
    html: str = environment.get_template("page.html").render(
        heading=redact_credentials(heading),
        data=data,
        assumptions=list_assumptions(data),
        notes=list_notes(data),
        series=data.series,
        conclusions=build_conclusions(data),
        sections=build_sections(data),
        has_no_gain=lambda row, name: data.is_better_than_baseline(row, name) is False,
        queries={
            name: result.query.write_statement(inline=True).text
            for name, result in data.results.items()
        },
        command=command,
        chart_library=chart_library,
        version=version("sqlmetrics"),
        today=datetime.date.today(),
    )
    return html


def write_report(
    source: Any,
    db: Database,
    output: str | os.PathLike[str],
    mode: str,
    arguments: Mapping[str, Any],
    default_db: Database = None,
) -> Path:
    """Write the report and return its path. `default_db` applies if nothing else names a database."""
    path = Path(output).expanduser()
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if mode not in ("create", "replace"):
        raise Error(f"A report's `mode` must be create or replace, got '{mode}'.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise Error(f"`output` must have the extension .html or .htm, got '{path}'.")
    if path.exists() and mode == "create":
        raise Error(f"The file '{path}' exists. Set `mode` to replace.")
    check_output_file(path, mode)
    import_from_extra("report", "vl_convert", "A report")
    page_options, query_arguments = split_arguments(PAGE_OPTIONS, arguments)
    # Loading takes nearly a second, so overlap it with the queries.
    chart_library = start_in_thread(_load_chart_library)
    data = _run_report_queries(source, db, page_options, query_arguments, default_db)
    subject = page_options[EVALUATION] or (
        Path(source).name if isinstance(source, str | os.PathLike) else "predictions"
    )
    heading = (
        page_options[TITLE] or f"{data.request.definition.name.capitalize()} report: {subject}"
    )
    command_db = db if db is not None or EVALUATION in page_options else default_db
    command = _format_command(
        source, arguments if command_db is None else {"db": command_db, **arguments}
    )
    check_output_file(path, mode, data.results.values())
    html = _render_html(data, heading, command, chart_library.result())
    write_text_file(path, html, mode, get_lock_timeout(data.request.settings))
    return path
