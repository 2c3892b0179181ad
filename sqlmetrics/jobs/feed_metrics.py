"""The metrics that need no labels, over the daily feed statistics."""

from collections.abc import Sequence

from arro3.core import Table

from sqlmetrics import options as opt
from sqlmetrics.backends.duckdb.results import query_tables
from sqlmetrics.errors import Error
from sqlmetrics.history_store.days import DateRange
from sqlmetrics.history_store.feed import list_group_aliases
from sqlmetrics.jobs.check_config import SCORE_PSI, SHARE_FLAGGED
from sqlmetrics.jobs.windows import CheckWindows
from sqlmetrics.stored_format import PERIOD

_REFERENCE_WINDOW_COUNT, _REFERENCE_DAY_COUNT = 12, 14
# Half a row in each decile keeps an empty one from making the index infinite.
_PSI_QUERY = """WITH points AS (SELECT * EXCLUDE (score_bins, score_counts), UNNEST(score_bins) AS score_bin,
        UNNEST(score_counts) AS score_count FROM feed),
reference_bins AS (SELECT group_id, score_bin, sum(score_count) AS count FROM points WHERE is_reference GROUP BY ALL),
deciles AS (SELECT group_id, decile, sum(count) AS reference_count, min(score_bin) AS first_bin
    FROM (SELECT *, floor(10 * (sum(count) OVER (PARTITION BY group_id ORDER BY score_bin) - count / 2)
        / sum(count) OVER (PARTITION BY group_id)) AS decile FROM reference_bins) GROUP BY ALL),
ranges AS (SELECT *, lead(first_bin) OVER ordered AS end_bin, row_number() OVER ordered = 1 AS is_first
    FROM deciles WINDOW ordered AS (PARTITION BY group_id ORDER BY first_bin)),
counts AS (SELECT group_id, unit, decile, reference_count + 0.5 AS expected, 0.5 + coalesce(sum(score_count)
        FILTER ((is_first OR score_bin >= first_bin) AND (end_bin IS NULL OR score_bin < end_bin)), 0) AS observed
    FROM points JOIN ranges USING (group_id) WHERE is_compared GROUP BY ALL),
shares AS (SELECT *, observed / sum(observed) OVER units AS observed_share, expected / sum(expected) OVER units
    AS expected_share FROM counts WINDOW units AS (PARTITION BY group_id, unit))
SELECT group_id, unit, sum((observed_share - expected_share) * ln(observed_share / expected_share)) AS score_psi,
    count(*) - 1 AS degrees_of_freedom, sum(expected) AS reference_count FROM shares GROUP BY ALL HAVING count(*) > 1"""


def check_feed_metrics(windows: CheckWindows) -> None:
    request, metrics = windows.direct_request, windows.check.feed_metrics
    has_labels = windows.evaluation.queries.family.predicts_labels
    if (
        SCORE_PSI in metrics
        and has_labels
        and not any(o in request.options for o in (opt.SCORE, opt.CLASS_SCORES))
    ):
        raise Error(
            f"{SCORE_PSI} requires {opt.SCORE} in the evaluation. Without one, check {SHARE_FLAGGED}."
        )
    if SHARE_FLAGGED in metrics:  # This raises unless the evaluation has binary predicted labels.
        windows.build_request(DateRange()).with_options({opt.METRICS: (SHARE_FLAGGED,)})


def _compute_metrics(
    windows: CheckWindows, compared: DateRange, is_reference: str, *, by_day: bool
) -> Table:
    """Return a row per group, or per group and day. `is_reference` may use `group_id`."""
    groups = list_group_aliases(len(windows.groups))
    key_list = "".join(f"{key}, " for key in (*groups, *[PERIOD] * by_day))
    feed = query_tables(
        f"""SELECT *, {compared.condition} AS is_compared, {is_reference} AS is_reference,
        {f"epoch({PERIOD})" if by_day else 0} AS unit
        FROM (SELECT *, dense_rank() OVER (ORDER BY row({", ".join(["TRUE", *groups])})) AS group_id FROM feed)""",
        feed=windows.feed,
    )
    has_psi = SCORE_PSI in windows.check.feed_metrics
    query = f"""SELECT {key_list} n, n_skipped, {SHARE_FLAGGED}, {SCORE_PSI}, degrees_of_freedom, reference_count,
        in_reference FROM (SELECT {key_list} group_id, unit, CAST(sum(coalesce(n_predicted, n_rows)) AS BIGINT) AS n,
            CAST(sum(n_rows) AS BIGINT) - n AS n_skipped, bool_or(is_reference) AS in_reference,
            CASE WHEN count(n_predicted) = count(*) THEN sum(n_flagged) / nullif(sum(flagged_total), 0)
            END AS {SHARE_FLAGGED}
            FROM feed WHERE is_compared GROUP BY ALL)
        LEFT JOIN ({_PSI_QUERY} {"" if has_psi else "LIMIT 0"}) USING (group_id, unit) ORDER BY group_id, unit"""
    return query_tables(query, feed=feed)


def _restore_group_names(windows: CheckWindows, table: Table, columns: Sequence[str]) -> Table:
    groups = table.column_names[: len(windows.groups)]
    return table.select([*groups, *columns]).rename_columns([*windows.groups, *columns])


def compute_window_metrics(windows: CheckWindows, date_range: DateRange) -> Table:
    """Return the groups, `n`, `n_skipped` and the check's feed metrics."""
    assert date_range.since
    length = (windows.latest.until - windows.latest.since).days
    first_day = max(date_range.since.toordinal() - _REFERENCE_WINDOW_COUNT * length, 1)
    reference = DateRange(date_range.since.fromordinal(first_day), date_range.since)
    table = _compute_metrics(windows, date_range, reference.condition, by_day=False)
    return _restore_group_names(windows, table, ["n", "n_skipped", *windows.check.feed_metrics])


def compute_daily_metrics(windows: CheckWindows, date_range: DateRange) -> Table:
    """Return each feed metric per group and day, with its sampling variance as `NAME_variance`.

    The reference for `score_psi` is each group's first days, so that a lasting shift never becomes it.
    """
    earlier = DateRange(date_range.since, windows.latest.since)
    is_candidate = f"({earlier.condition} AND len(score_bins) > 0)"
    is_reference = f"""{is_candidate} AND count_if({is_candidate})
        OVER (PARTITION BY group_id ORDER BY {PERIOD}) <= {_REFERENCE_DAY_COUNT}"""
    table = _compute_metrics(windows, date_range, is_reference, by_day=True)
    # Without a shift, n times the index has a chi-squared distribution, so its mean depends on n.
    query = f"""SELECT * REPLACE ({SCORE_PSI} - degrees_of_freedom * (1 / n + if(in_reference, -1, 1) / reference_count)
            AS {SCORE_PSI}),
        (2 * degrees_of_freedom / n + 4 * greatest({SCORE_PSI} - degrees_of_freedom / n, 0)) / n
            AS {SCORE_PSI}_variance,
        ({SHARE_FLAGGED} * n + 2) * ((1 - {SHARE_FLAGGED}) * n + 2) / pow(n + 4, 3) AS {SHARE_FLAGGED}_variance
        FROM metrics WHERE n > 0"""
    columns = [
        f"{name}{suffix}" for name in windows.check.feed_metrics for suffix in ("", "_variance")
    ]
    return _restore_group_names(
        windows, query_tables(query, metrics=table), [PERIOD, "n", *columns]
    )
