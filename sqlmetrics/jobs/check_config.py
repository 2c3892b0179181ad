"""One check of a job file: a condition or an anomaly test, over a recent window."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlmetrics import checks
from sqlmetrics import options as opt
from sqlmetrics.errors import Error
from sqlmetrics.options import types
from sqlmetrics.options.base import OptionValues, Range, parse_options
from sqlmetrics.templating import Names

ANOMALY = opt.Option[Names]("anomaly", types.KEYWORDS, "")
LAST = opt.Option[str]("last", types.DURATION, "", "7 days")
FORGET_AFTER = opt.Option[str | None]("forget_after", types.DURATION, "")
LEARN_FROM = opt.Option[str | None]("learn_from", types.DATE, "", requires=(ANOMALY,))
SEVERITY = opt.Option[str]("severity", types.KEYWORD, "", "error", choices=("error", "warn"))
MIN_VOLUME = opt.Option[float]("min_volume", types.NUMBER, "", 1 / 3, range=Range(0, 1))
MAX_GAP = opt.Option[str | None]("max_gap", types.DURATION, "")
CHECK_OPTIONS: opt.Options = (
    *(checks.CHECK, ANOMALY, opt.BY, LAST, opt.WHERE, FORGET_AFTER),
    *(LEARN_FROM, SEVERITY, MIN_VOLUME, MAX_GAP),
)
PREVIOUS_PREFIX = "previous_"
# These need no labels, so their window is not shifted by `label_delay`.
FEED_METRICS = SCORE_PSI, SHARE_FLAGGED = ("score_psi", "share_flagged")


def format_check_title(table: Mapping[str, Any]) -> str:
    names = table.get(ANOMALY.name, ())
    listed = names if isinstance(names, str) else ", ".join(names)
    return str(table.get(checks.CHECK.name) or f"anomaly in {listed}")


@dataclass(frozen=True)
class WindowCheck:
    options: OptionValues
    # The result columns that the condition names, or the metrics in `anomaly`.
    columns: list[str]
    # As in the job file.
    table: Mapping[str, Any]

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> WindowCheck:
        options = parse_options(CHECK_OPTIONS, table)
        condition, metrics = options[checks.CHECK], options[ANOMALY]
        if (condition is None) == (metrics is None):
            raise Error(
                'A check requires either a condition, such as check = "recall >= 0.5", or metrics '
                'to monitor, such as anomaly = ["recall"].'
            )
        options.check_constraints(LEARN_FROM.presence_constraints)
        columns = checks.list_checked_columns(condition) if condition else metrics
        return cls(options, list(dict.fromkeys(columns or ())), table)

    @property
    def required_columns(self) -> list[str]:
        """The columns that the stored history must provide."""
        names = (name.removeprefix(PREVIOUS_PREFIX) for name in self.columns)
        return [name for name in dict.fromkeys(names) if name not in FEED_METRICS]

    @property
    def feed_metrics(self) -> list[str]:
        names = {name.removeprefix(PREVIOUS_PREFIX) for name in self.columns}
        return [name for name in FEED_METRICS if name in names]

    @property
    def is_warning(self) -> bool:
        return self.options[SEVERITY] == "warn"
