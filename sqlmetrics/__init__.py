"""Model evaluation that runs where the predictions already are."""

# pandas imports this module, which fails in a thread that has outlived the main thread.
import concurrent.futures.thread  # noqa: F401

from sqlmetrics.errors import CheckFailed, CheckUndecided, Error, WarehouseError

# Lazy, so that the command line can configure the process before DuckDB loads.
lazy from sqlmetrics.api.functions import (
    calibration,
    classes,
    classification,
    compare,
    compare_groups,
    confusion,
    explain_change,
    history,
    regression,
    report,
    run,
    segments,
    thresholds,
)
lazy from sqlmetrics.api.macros import install, uninstall
lazy from sqlmetrics.readers.sql_queries import query
lazy from sqlmetrics.result import Result

__version__ = "0.1.0"
__all__ = [
    "CheckFailed",
    "CheckUndecided",
    "Error",
    "Result",
    "WarehouseError",
    "calibration",
    "classes",
    "classification",
    "compare",
    "compare_groups",
    "confusion",
    "explain_change",
    "history",
    "install",
    "query",
    "regression",
    "report",
    "run",
    "segments",
    "thresholds",
    "uninstall",
]
