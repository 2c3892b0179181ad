"""The options of `history` and of a refresh."""

from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.options import types

FROM_SOURCE = opt.Option[bool | None](
    "from_source", types.FLAG, "Compute from the source what stored summaries cannot provide."
)
VERSION = opt.Option[float | None](
    "version", types.NUMBER, "Read the history of an earlier definition."
)
# Each option defaults to its value in the evaluation.
HISTORY_OPTIONS: opt.Options = (
    opt.METRICS,
    replace(opt.BY, help="Any of the evaluation's groups, or '' for none."),
    replace(opt.GRAIN, default=None, choices=opt.GRAINS[1:]),
    opt.CI,
    opt.CLUSTER,
    replace(opt.SINCE, type=types.DATE, help="Inclusive start date."),
    replace(opt.UNTIL, type=types.DATE, help="Exclusive end date."),
    replace(opt.WHERE, help="SQL condition on the groups."),
    opt.TOTALS,
    FROM_SOURCE,
    VERSION,
)

REBUILD = opt.Option[bool | None](
    "rebuild", types.FLAG, "Replace each day that the source has, even if it has lost rows."
)
SETTLE = opt.Option[str | None](
    "settle", types.KEYWORD, "Which is right for the unresolved days.", choices=("source", "stored")
)
RESTORE = opt.Option[str | None](
    "restore", types.NON_EMPTY_TEXT, "Restore the days that the run with this run_id archived."
)
CARRY_OVER = opt.Option[float | None](
    "carry_over", types.NUMBER, "Copy the purged days from this earlier version."
)
REFRESH_OPTIONS: opt.Options = (
    replace(opt.AS_OF, help="Run as if at the start of this day. Default: now."),
    replace(opt.SINCE, type=types.DATE, help="First day to refresh."),
    replace(opt.UNTIL, type=types.DATE, help="Refresh only the days before this one."),
    REBUILD,
    SETTLE,
    RESTORE,
    CARRY_OVER,
)
