"""The names that a report's text uses for metrics and segments."""

import re
from collections.abc import Sequence

from sqlmetrics.output.text import format_positional

_METRIC_TITLES = {
    **{name: name.upper() for name in ("mae", "mse", "rmse", "rmsle", "mape", "wape")},
    **{name: name.upper() for name in ("f1", "mcc", "npv", "fpr", "fnr", "ks", "ece")},
    "r2": "R²",
    "p_value": "p-value",
    "roc_auc": "AUC",
    "fbeta": "F-beta",
    "smape": "sMAPE",
    "median_ae": "median AE",
    "brier": "Brier score",
    "pinball": "pinball loss",
}
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"
# The edge of a numeric range, as DuckDB casts it to text. A value after `=` may be the user's text.
_RANGE_EDGE = re.compile(rf"(?:(?<= <= )|(?<= > )){_NUMBER}(?=,|$)|(?:^|(?<=, )){_NUMBER}(?= < )")


def format_metric_title(metric: str) -> str:
    if metric.startswith("rest_"):
        return f"{format_metric_title(metric.removeprefix('rest_'))} of the rest"
    return _METRIC_TITLES.get(metric, metric.replace("_", " "))


def join_phrases(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def join_metric_titles(metrics: Sequence[str]) -> str:
    return join_phrases([format_metric_title(name) for name in metrics])


def format_segment(description: str) -> str:
    """Write the edges of a segment's ranges without an exponent, and with at most 6 digits."""

    def format_edge(match: re.Match[str]) -> str:
        if match[0].lstrip("-").isdigit():
            return match[0]
        value = float(match[0])
        rounded = float(f"{value:.6g}") if abs(value) < 1e5 else round(value, 2)
        return format_positional(rounded).removesuffix(".0")

    return _RANGE_EDGE.sub(format_edge, description)
