"""What the public functions do with their arguments."""

import annotationlib
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

from sqlmetrics.backends.duckdb.errors import translate_errors
from sqlmetrics.errors import Error
from sqlmetrics.execution import QueryRequest
from sqlmetrics.jobs.options import CHANGE_EVALUATION, reject_store_arguments
from sqlmetrics.options.base import check_option_names, parse_options
from sqlmetrics.queries.catalog import get_query
from sqlmetrics.result import Result
lazy from sqlmetrics.jobs import runner
lazy from sqlmetrics.jobs.changes import open_change_request
lazy from sqlmetrics.jobs.history import open_history_request
lazy from sqlmetrics.jobs.log import Run
lazy from sqlmetrics.reports import render


def check_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make an unknown or missing option an `sm.Error` with advice, instead of a TypeError.

    It also translates any DuckDB exception that no inner `translate_errors` covers.
    """
    parameters = inspect.signature(
        function, annotation_format=annotationlib.Format.STRING
    ).parameters
    required = {
        name: None
        for name, p in parameters.items()
        if p.kind is p.KEYWORD_ONLY and p.default is p.empty
    }

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        check_option_names(kwargs, parameters)
        kwargs.update(required | kwargs)
        with translate_errors(f"complete sm.{function.__name__}"):
            return function(*args, **kwargs)

    return call_function


def _compute_result(request: QueryRequest) -> Result:
    """`Result.check` can add a metric only if the query has a choice of metrics."""
    return Result(replace(request, computes_checksum=bool(request.available_metrics)).run_query())


def run_query(name: str, /, source: Any, db: Any, **options: Any) -> Result:
    return _compute_result(QueryRequest.from_arguments(get_query(name), source, db, options))


def explain_change(
    source: Any, db: Any, store: Any, config: Any, evaluation: Any, **options: Any
) -> Result:
    if evaluation is not None:
        name = parse_options([CHANGE_EVALUATION], {CHANGE_EVALUATION.name: evaluation})[
            CHANGE_EVALUATION
        ]
        with open_change_request(name or "", source, db, store, config, options) as request:
            return _compute_result(request)
    if source is None:
        raise Error(f"Specify a source or {CHANGE_EVALUATION}.")
    reject_store_arguments(store, config)
    return run_query("explain_change", source, db, **options)


def run_job(file: Any, db: Any, store: Any, check: bool, **options: Any) -> Run:
    run = runner.run_job(file, db, store, options)
    return run.check() if check else run


def read_history(evaluation: str, db: Any, store: Any, config: Any, **options: Any) -> Result:
    with open_history_request(evaluation, db, store, config, options) as request:
        return _compute_result(request)


def write_report(source: Any, db: Any, output: Any, mode: str, **options: Any) -> Path:
    return render.write_report(source, db, output, mode, options)
