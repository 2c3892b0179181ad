"""The best constant prediction for each metric, which a report judges that metric against.

A query has one baseline strategy, so a report runs one query per strategy and merges their rows.
"""

from collections.abc import Iterable, Sequence

from sqlmetrics import options as opt
from sqlmetrics.metrics.base import ERROR_SUFFIX, Role
from sqlmetrics.metrics.catalog import METRICS
from sqlmetrics.metrics.residuals.definitions import REGRESSION_METRICS
from sqlmetrics.options.base import OptionValues
from sqlmetrics.output.result_view import Record, is_better_than_baseline
from sqlmetrics.output.text import format_positional

# The strategies that a query uses if `baseline` is not given. Pinball's is its quantile.
DEFAULT_STRATEGIES = ("majority", "mean", "quantile", "prior")
# No query has these. Their values follow from a row's counts.
_NEGATIVE, _CHANCE = "negative", "chance"
# Of several candidates, a row takes the one with the best value.
_BINARY_CANDIDATES = {
    **dict.fromkeys(("precision", "f1", "fbeta", "lift"), ("positive",)),
    "cost": ("majority", "positive", _NEGATIVE),
    "npv": ("majority", _NEGATIVE),
    # Flagging everyone or nobody is perfect on these, so that no model could be better.
    **dict.fromkeys(("recall", "fnr", "specificity", "fpr"), ()),
}
# For these, another constant may be better than each candidate.
APPROXIMATE_METRICS = ("mape", "smape", "median_ae", "max_error", "rmsle")
_CANDIDATES = {
    **dict.fromkeys(("mae", "wape"), ("median",)),
    **dict.fromkeys(APPROXIMATE_METRICS, ("mean", "median")),
    "pinball": ("quantile",),
    # The MCC of a constant is NULL.
    "mcc": (_CHANCE,),
}
_STRATEGY_TITLES = {
    "majority": "the majority class",
    "positive": "flagging everyone",
    _NEGATIVE: "flagging nobody",
    _CHANCE: "guessing",
    "prior": "a constant score",
    "mean": "the mean",
    "median": "the median",
}


def has_explicit_baseline(options: OptionValues) -> bool:
    return any(option in options for option in (opt.BASELINE, *opt.BASELINE_OPTIONS))


def list_candidates(metric: str, options: OptionValues) -> tuple[str, ...]:
    """Return the strategies among which is the best constant for `metric`."""
    if options[opt.AVERAGE] == "binary" and metric in _BINARY_CANDIDATES:
        return _BINARY_CANDIDATES[metric]
    default = "prior" if METRICS[metric].score_input else "majority"
    return _CANDIDATES.get(metric, ("mean" if metric in REGRESSION_METRICS else default,))


def group_by_strategy(metrics: Iterable[str], options: OptionValues) -> dict[str | None, list[str]]:
    """Return the metrics for each value of `baseline` that they need. None keeps the user's value."""
    groups: dict[str | None, list[str]] = {}
    for metric in metrics:
        if has_explicit_baseline(options):
            groups.setdefault(None, []).append(metric)
            continue
        for strategy in list_candidates(metric, options):
            if strategy not in (_NEGATIVE, _CHANCE):
                argument = None if strategy in DEFAULT_STRATEGIES else strategy
                groups.setdefault(argument, []).append(metric)
    return groups


def describe_strategy(strategy: str, options: OptionValues) -> str:
    if strategy == "quantile":
        return f"the {format_positional(options[opt.QUANTILE])} quantile"
    return _STRATEGY_TITLES[strategy]


def get_strategy_key(metric: str) -> str:
    """Return the key under which a merged row has the strategy of its baseline."""
    return f"sqlmetrics strategy of {metric}"


def _compute_from_counts(
    strategy: str, metric: str, row: Record, options: OptionValues
) -> float | None:
    if strategy == _CHANCE:
        return 0.0
    positives, negatives = row["tp"] + row["fn"], row["fp"] + row["tn"]
    # Unless most rows are positive, the majority class already flags nobody.
    if not positives or positives < negatives:
        return None
    if metric == "npv":
        return float(negatives / (positives + negatives))
    unit_cost = options[opt.FN_COST]
    return None if unit_cost is None or isinstance(unit_cost, str) else float(unit_cost * positives)


def merge_baselines(
    row: Record, rows_by_strategy: dict[str, Record], metrics: Sequence[str], options: OptionValues
) -> Record:
    """Return `row`, which has the default strategy's baselines, with the best one for each metric."""
    merged = dict(row)
    for metric in metrics:
        column, best = Role.REFERENCE + metric, None
        for key in (column, column + ERROR_SUFFIX):
            merged.pop(key, None)
        for strategy in list_candidates(metric, options):
            if strategy in (_NEGATIVE, _CHANCE):
                source: Record = {column: _compute_from_counts(strategy, metric, row, options)}
            else:
                source = rows_by_strategy.get(
                    strategy, row if strategy in DEFAULT_STRATEGIES else {}
                )
            value = source.get(column)
            if best is None or is_better_than_baseline(METRICS[metric], value, best):
                best = merged[column] = value
                merged[column + ERROR_SUFFIX] = source.get(column + ERROR_SUFFIX)
                merged[get_strategy_key(metric)] = strategy
    return merged
