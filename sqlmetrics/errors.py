"""The exception types. A message has option names in backticks, which each interface formats."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any, Self

from sqlmetrics.redaction import ROW_VALUE_MARKER, omit_row_values, redact_credentials

MAX_NAMES_LISTED = 30
_MAX_COLUMNS_LISTED, _MAX_NAME_LENGTH = 12, 40
# The exit code after Ctrl-C. Each error below has its own.
INTERRUPTED = 130
_MAX_LINE_LENGTH = 1_000
# This leaves room for the failed checks of a whole job.
_MAX_MESSAGE_LENGTH = 10_000
_SYNONYMS_BY_METRIC = {
    "accuracy": "acc accuracy_score",
    "precision": "ppv positive_predictive_value precision_score",
    "recall": "tpr sensitivity true_positive_rate recall_score",
    "f1": "f1_score fscore f_score f_measure dice",
    "fbeta": "f2 fbeta_score",
    "specificity": "tnr selectivity true_negative_rate",
    "npv": "negative_predictive_value",
    "fpr": "fallout false_positive_rate",
    "fnr": "miss_rate false_negative_rate",
    "mcc": "phi matthews_corrcoef",
    "kappa": "cohen_kappa cohen_kappa_score",
    "prevalence": "base_rate",
    "share_flagged": "selection_rate",
    "roc_auc": "auc auroc auc_roc roc roc_auc_score c_statistic",
    "average_precision": "pr_auc prauc auc_pr aucpr aupr auprc ap",
    "log_loss": "cross_entropy nll",
    "brier": "brier_score brier_score_loss",
    "mae": "l1 mean_absolute_error",
    "mse": "l2 mean_squared_error",
    "rmse": "rmsd root_mean_squared_error",
    "r2": "r_squared rsquared r2_score",
    "bias": "me mbe mean_error",
    "mape": "mean_absolute_percentage_error",
    "wape": "wmape",
    "median_ae": "medae mdae median_absolute_error",
    "pinball": "quantile_loss mean_pinball_loss",
}
# The nearest spelling of a synonym is often another metric, as fpr is for tpr.
METRIC_SYNONYMS = frozendict(
    (synonym, metric)
    for metric, synonyms in _SYNONYMS_BY_METRIC.items()
    for synonym in synonyms.split()
)


def shorten_text(text: str, max_length: int) -> str:
    """Omit the middle of a long text, since the cause is at its start and the fix at its end.

    Redact `text` first, since part of a credential would no longer be recognized.
    """
    if len(text) <= max_length:
        return text
    part_length = (max_length - len(" [...] ")) // 2
    return f"{text[:part_length]} [...] {text[-part_length:]}"


def _format_message(message: str) -> str:
    lines = redact_credentials(message).split("\n")
    short_lines = (shorten_text(line, _MAX_LINE_LENGTH) for line in lines)
    return shorten_text("\n".join(short_lines), _MAX_MESSAGE_LENGTH)


class Error(Exception):
    """The base class of every error that sqlmetrics raises.

    The message has no credentials, and `log_message` also has no source row values. Raise it
    `from None`, since a traceback would print the cause's message unredacted.
    """

    exit_code = 2

    def __init__(self, message: str = "") -> None:
        super().__init__(_format_message(message.replace(ROW_VALUE_MARKER, "")))
        self.log_message = _format_message(omit_row_values(message))

    def with_suffix(self, text: str) -> Self:
        error = type(self)(f"{self}{text}")
        error.log_message = self.log_message + Error(text).log_message
        return error


class OptionError(Error):
    """An option is unknown, has an invalid value, or conflicts with another."""

    def __init__(self, message: str = "", *, option: str | None = None, value: Any = None) -> None:
        super().__init__(message)
        self.option, self.value = option, value


class ColumnError(Error):
    """A source lacks a column, or the column has the wrong type."""

    def __init__(
        self, message: str = "", *, column: str | None = None, option: str | None = None
    ) -> None:
        super().__init__(message)
        self.column, self.option = column, option


class DataError(Error):
    """A value in a source is invalid."""


class ScoreRangeError(DataError):
    """A score is outside 0 to 1, where probabilities are required."""


class CheckError(Error):
    """A check did not pass. `rows` has the keys and the compared values of each such row."""

    def __init__(self, message: str = "", *, rows: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(message)
        self.rows = [dict(row) for row in rows]


class CheckFailed(CheckError):
    """A check is false on some row of the result."""

    exit_code = 1


class CheckUndecided(CheckError):
    """A check cannot be evaluated, because there are no rows or a metric is NULL."""

    exit_code = 3


class WarehouseError(Error):
    """The warehouse or an output file is locked, or the warehouse cannot be opened."""

    exit_code = 4


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the known name nearest to `name`, or else with all known names."""
    names = {candidate.lower(): candidate for candidate in known}
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return _format_choices(list(names.values()))


def _format_choices(names: Sequence[str]) -> str:
    if not names:
        return "There are none."
    listed = ", ".join(names[:MAX_NAMES_LISTED])
    return f"Choose from: {listed}{', ...' if len(names) > MAX_NAMES_LISTED else '.'}"


def suggest_metric(name: str, known: Iterable[str]) -> str:
    """Like `suggest_name`, but resolve METRIC_SYNONYMS, also in a column such as baseline_tpr."""
    names = list(dict.fromkeys(known))
    parts = re.fullmatch(r"((?:previous_|baseline_)*)(.*?)(_low|_high|)", name.lower(), re.DOTALL)
    assert parts
    prefix, synonym, suffix = parts.groups()
    if synonym not in METRIC_SYNONYMS:
        return suggest_name(name, names)
    metric = METRIC_SYNONYMS[synonym]
    return (
        f"Did you mean '{prefix}{metric}{suffix}'?" if metric in names else _format_choices(names)
    )


def describe_names(name: str, known: Sequence[str]) -> str:
    """Return sentences with the known name nearest to `name`, if any, and the first known names."""
    listed = ", ".join(other[:_MAX_NAME_LENGTH] for other in known[:_MAX_COLUMNS_LISTED])
    if (omitted_count := len(known) - _MAX_COLUMNS_LISTED) > 0:
        listed += f" and {omitted_count:,} more"
    has_nearest = get_close_matches(name.lower(), map(str.lower, known), n=1)
    return f"{suggest_name(name, known)} " * bool(has_nearest) + f"Choose from: {listed}."


def format_names(message: str, format_name: Callable[[str], str]) -> str:
    """Replace each name in backticks with its form in one interface."""
    return re.sub(r"`([a-z_]+)`", lambda match: format_name(match[1]), message)


def import_optional(module: str, feature: str, fix: str | None = None) -> Any:
    """Import a module that `feature` needs and that may not be installed."""
    try:
        return import_module(module)
    except ImportError:
        raise Error(f"{feature} needs {module}: {fix or f'pip install {module}'}") from None


def import_from_extra(extra: str, module: str, feature: str) -> Any:
    fix = f'in the sqlmetrics source directory, run pip install ".[{extra}]"'
    return import_optional(module, feature, fix)
