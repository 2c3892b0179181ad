"""Converts a summary table of format 1, so that the next refresh classifies each day again."""

from arro3.core import Table

from sqlmetrics import stored_format
from sqlmetrics.backends.duckdb.results import build_key_condition, query_tables
from sqlmetrics.history_store.comparison import list_key_columns
from sqlmetrics.identifiers import quote_identifier
from sqlmetrics.stored_format import FORMAT_1_PURGED, PERIOD, RETENTION_STATE

_ERROR_SUM = stored_format.AGGREGATE.format(function="sum", role="", term="mae")
# If a group value was renamed on a day that also lost a row, format 1 stored it under both names.
# The old name's partitions are then marked as purged, and nearly all have a near copy that is not.
_RENAME_QUERY = """WITH cells AS (SELECT *, n + n_skipped AS row_count, {error_sum} AS error_sum,
        hash({other_keys}) AS peers, {value} AS value, hash({labels}) AS cell FROM summaries),
partitions AS (SELECT {period}, peers, value, bool_or({purged}) AS is_purged, sum(row_count) AS row_count,
    sum(error_sum) AS error_sum FROM cells GROUP BY ALL),
candidates AS (FROM partitions WHERE is_purged AND {period} IN (SELECT {period} FROM partitions WHERE NOT is_purged)),
pairs AS (SELECT old.*, new.value AS new_value, old.row_count - new.row_count AS lost_count,
        abs(old.error_sum - new.error_sum) * old.row_count / greatest(old.error_sum, 1e-300) AS error_distance
    FROM candidates AS old JOIN partitions AS new USING ({period}, peers)
    WHERE NOT new.is_purged AND lost_count BETWEEN 0 AND 2 + sqrt(old.row_count) / 5),
copies AS (SELECT {period}, peers, pairs.value, new_value, lost_count FROM pairs
    JOIN cells AS new USING ({period}, peers) LEFT JOIN cells AS old
        ON (old.{period}, old.peers, old.value, old.cell) = (new.{period}, new.peers, pairs.value, new.cell)
    WHERE new.value = new_value GROUP BY ALL
    HAVING bool_and(new.row_count <= coalesce(old.row_count, 0)) AND max(error_distance) <= 5 * lost_count + 1e-6),
renames AS (SELECT value, new_value FROM copies WHERE value NOT IN (SELECT {value} FROM fresh) GROUP BY ALL
    HAVING count(*) >= greatest(5, 0.9 * (SELECT count(*) FROM candidates WHERE value = copies.value))
    -- Two models with equal predictions are copies too, but then no other row of the day is lost.
    AND (sum(lost_count) > 0 OR EXISTS (FROM candidates WHERE value <> copies.value)))
SELECT summaries.* FROM summaries ANTI JOIN (
    -- On a partly purged day, only the old name's partition has all of the rows.
    SELECT {period}, peers, CASE WHEN count(lost_count) = count(*) THEN candidates.value
        WHEN count(lost_count) = count(*) - 1 THEN min(new_value) FILTER (lost_count IS NULL) END AS extra_value
    FROM candidates JOIN renames USING (value) LEFT JOIN copies USING ({period}, peers, value, new_value)
    GROUP BY {period}, peers, candidates.value) AS extra
ON (extra.{period}, extra.peers, extra_value) = (summaries.{period}, hash({other_keys}), {value})"""


def is_format_1(summaries: Table) -> bool:
    return RETENTION_STATE not in summaries.column_names


def _remove_renamed_copies(summaries: Table, fresh: Table) -> Table:
    """Return format 1's `summaries` with one partition for each that it has under two names."""
    names = summaries.column_names
    keys = [quote_identifier(name) for name in list_key_columns(summaries) if name != PERIOD]
    for key in keys:
        query = _RENAME_QUERY.format(
            value=f"hash(CAST({key} AS VARCHAR))",
            other_keys=", ".join(["1", *(other for other in keys if other != key)]),
            labels=", ".join(["1", *(name for name in names if name in stored_format.LABELS)]),
            error_sum=f"coalesce({_ERROR_SUM}, 0)" if _ERROR_SUM in names else "0",
            period=PERIOD,
            purged=FORMAT_1_PURGED,
        )
        summaries = query_tables(query, summaries=summaries, fresh=fresh)
    return summaries


def add_retention_state(summaries: Table) -> Table:
    if not is_format_1(summaries):
        return summaries
    query = f"""SELECT * EXCLUDE ({FORMAT_1_PURGED}), CAST(NULL AS VARCHAR) AS {RETENTION_STATE}
        FROM summaries"""
    return query_tables(query, summaries=summaries)


def migrate_summaries(summaries: Table, fresh: Table) -> tuple[Table, Table]:
    """Return the summaries in the current format, and the original rows of each day that lost some."""
    remaining = _remove_renamed_copies(summaries, fresh)
    counts = f"SELECT {PERIOD}, count(*) FROM {{}} GROUP BY ALL".format
    query = f"""FROM summaries SEMI JOIN ({counts("summaries")} EXCEPT {counts("remaining")}) AS reduced
        ON {build_key_condition("summaries", "reduced", [PERIOD])}"""
    originals = query_tables(query, summaries=summaries, remaining=remaining)
    return add_retention_state(remaining), add_retention_state(originals)
