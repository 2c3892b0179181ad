"""The options of `report`."""

from dataclasses import replace

from sqlmetrics import options as opt
from sqlmetrics.history_store.options import HISTORY_OPTIONS
from sqlmetrics.metrics.catalog import list_families
from sqlmetrics.options import types
from sqlmetrics.queries import calibration, champion, segments
from sqlmetrics.queries.changes import totals
from sqlmetrics.queries.definition import order_options
from sqlmetrics.queries.family_choice import ANY_BASELINE

TASK = opt.Option[str | None](
    "task",
    types.KEYWORD,
    "The model's task.",
    choices=tuple(family.task for family in list_families()),
)
EVALUATION = opt.Option[str | None](
    "evaluation", types.TEXT, "Report on this evaluation's history instead of a source."
)
MODEL = replace(
    champion.MODEL, help="Column with each row's model. Default: a group named like model."
)
CHAMPION = replace(
    champion.CHAMPION, help="Model that the others are compared with. Default: the first."
)
COLUMNS = replace(
    segments.COLUMNS,
    help="Columns to search for weak and changed segments. Default: the groups.",
    is_required=False,
)
SPLIT = replace(
    totals.SPLIT,
    help="First date or time of the later period, for what changed. Default: the clearest step, or the middle.",
    is_required=False,
)
BINS = replace(calibration.BINS, help="Number of calibration bins.")
TITLE = opt.Option[str | None]("title", types.TEXT, "Heading of the page.")
# The options that a report uses itself, and does not forward to its task's query or to `history`.
PAGE_OPTIONS: opt.Options = (TASK, EVALUATION, MODEL, CHAMPION, COLUMNS, SPLIT, BINS, TITLE)

_TASK_OPTIONS = (option for family in list_families() for option in family.options)
REPORT_OPTIONS = order_options(
    [
        option
        for option in (*PAGE_OPTIONS, ANY_BASELINE, *_TASK_OPTIONS, *HISTORY_OPTIONS, *opt.SETTINGS)
        if option is not opt.TOTALS
    ]
)
