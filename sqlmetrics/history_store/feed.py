"""Daily statistics of the predictions themselves, which need no labels."""

from dataclasses import replace

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.history_store.reading import HistoryRequest
from sqlmetrics.queries.feed import FEED_COLUMNS
from sqlmetrics.stored_format import GROUP_PREFIX, PERIOD


def list_group_aliases(count: int) -> list[str]:
    """Return names for the group columns, whose own could equal that of another column."""
    return [f"{GROUP_PREFIX}{index}" for index in range(count)]


def fetch_daily_feed(request: HistoryRequest) -> Table:
    """Return a row per group of `request` and stored day, sorted by group and day.

    The groups, under `list_group_aliases`, and `period` are followed by these columns, which include unlabelled rows:

    - `n_rows`, and `n_predicted`: the rows that have each prediction and score that is evaluated.
    - `n_flagged` and `flagged_total`: the numerator and denominator of `share_flagged` over those
      rows. They are NULL without binary predicted labels.
    - `score_bins` and `score_counts`: the row count per `stored_sketches.FEED_BIN` of the score, of
      the highest class score, or of a regression's prediction. They are NULL without one.

    All but `n_rows` are NULL if the row includes a partition that was stored in format 1.
    """
    daily = request.with_options({opt.GRAIN: "day", opt.TOTALS: None})
    table = replace(daily, definition=request.queries.feed).fetch_result().table
    group_count = len(daily.group_columns) - 1
    return table.rename_columns([*list_group_aliases(group_count), PERIOD, "n_rows", *FEED_COLUMNS])
