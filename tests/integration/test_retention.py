"""What a refresh keeps, replaces and archives when the source loses rows or labels."""

import re

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import JOINED_EVALUATION, MONTH_END, MONTH_EVALUATION, assert_same_rows

PASSING_CHECK = {"checks": [{"check": "recall >= 0.6", "by": []}]}
SPEND = MONTH_EVALUATION | {"task": "regression", "actual": "spend", "predicted": "forecast"}


def run_month(job, **options):
    return job.run_evaluations(**{"as_of": MONTH_END, "check": False} | options).rows()


def store_and_change(job, definition, change, **options):
    """Return the history before `change`, and the log rows of the run after it."""
    job.write_config(churn=definition)
    run_month(job)
    before = job.query_history().rows()
    job.execute_sql(change)
    return before, run_month(job, **options)


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM scored WHERE id % 500 = 0",
        "DELETE FROM scored WHERE id BETWEEN 15000 AND 15009",
        "DELETE FROM scored WHERE id = 0",
        "DELETE FROM scored WHERE id % 3 = 0",
        "UPDATE scored SET region = 'N' WHERE region = 'north'; DELETE FROM scored WHERE id % 1000 = 1",
        "DELETE FROM outcomes WHERE id % 1000 = 0 AND id < 21000 OR id BETWEEN 5001 AND 5009",
        "DELETE FROM outcomes WHERE id = 0",
        "UPDATE scored SET predicted = NULL WHERE day_index = 20",
    ],
)
def test_source_wins_after_a_correction(month_job, change):
    _, (refresh,) = store_and_change(month_job, JOINED_EVALUATION, change)
    assert "lost rows or labels" in refresh["message"] and not refresh["notes"]
    assert_same_rows(month_job.query_history(), month_job.query_source(JOINED_EVALUATION))


def test_labels_arrive_on_days_that_lost_rows(month_job):
    month_job.execute_sql("""UPDATE scored SET predicted = (id % 5 = 0)::INTEGER WHERE day_index >= 15;
        CREATE TABLE late AS FROM outcomes WHERE id >= 15000; DELETE FROM outcomes WHERE id >= 15000""")
    definition = JOINED_EVALUATION | {
        "checks": [{"check": "recall >= 0.6", "by": [], "last": "20 days"}]
    }
    change = "DELETE FROM scored WHERE id % 500 = 1; INSERT INTO outcomes FROM late"
    assert store_and_change(month_job, definition, change)[1][1]["outcome"] == "failed"


@pytest.mark.parametrize("batch", ["day_index = 12", "day_index = 0", "id < 200"])
def test_removing_duplicates_is_a_correction(month_job, batch):
    month_job.execute_sql(f"INSERT INTO scored FROM scored WHERE {batch}")
    store_and_change(
        month_job, SPEND, "CREATE OR REPLACE TABLE scored AS SELECT DISTINCT * FROM scored"
    )
    assert month_job.count_rows() == 30_000


@pytest.mark.parametrize("lookback", [{}, {"lookback": "10 days"}])
@pytest.mark.parametrize("table", ["scored", "outcomes"])
def test_nightly_purges_keep_every_day_without_a_warning(month_job, table, lookback):
    before, _ = store_and_change(
        month_job, JOINED_EVALUATION | PASSING_CHECK | lookback, "SELECT 1"
    )
    for first_id in (19_003, 20_003, 21_300, 21_900, 23_000, 25_600):
        month_job.execute_sql(f"DELETE FROM {table} WHERE id < {first_id}")
        refresh, check = run_month(month_job)
        assert (refresh["notes"], check["outcome"]) == ([], "passed")
    assert month_job.query_history().rows() == before


def test_purge_of_labels_by_their_own_date_keeps_every_day(month_job):
    before, _ = store_and_change(month_job, JOINED_EVALUATION, "SELECT 1")
    for day in (4, 5, 12, 13):
        month_job.execute_sql(f"DELETE FROM outcomes WHERE id // 1000 + hash(id) % 6 < {day}")
        run_month(month_job)
        assert month_job.query_history().rows() == before


def test_day_after_a_purge_is_still_corrected(month_job):
    store_and_change(month_job, MONTH_EVALUATION, "DELETE FROM scored WHERE id < 10400")
    month_job.execute_sql("DELETE FROM scored WHERE id BETWEEN 11000 AND 11099")
    run_month(month_job)
    assert month_job.count_rows() == 29_900


def test_first_purge_of_part_of_a_day_is_unresolved(month_job):
    before, (refresh,) = store_and_change(month_job, SPEND, "DELETE FROM scored WHERE id < 200")
    assert "1 day (2024-01-01)" in refresh["notes"][0]
    assert month_job.query_history("churn").rows() == before


def test_boundary_day_is_refreshed_after_a_backfill_with_corrections(month_job):
    change = "CREATE TABLE backup AS FROM scored; DELETE FROM scored WHERE id < 10500"
    store_and_change(month_job, MONTH_EVALUATION, change)
    month_job.execute_sql("CREATE OR REPLACE TABLE scored AS FROM backup WHERE id % 31 > 0")
    run_month(month_job)
    assert_same_rows(month_job.query_history(), month_job.query_source(MONTH_EVALUATION))


def test_check_does_not_pass_on_a_boundary_day_whose_rows_have_changed(month_job):
    change = "DELETE FROM scored WHERE id < 26100"
    _, (_, check) = store_and_change(month_job, MONTH_EVALUATION | PASSING_CHECK, change)
    assert check["outcome"] == "passed"
    month_job.execute_sql("UPDATE scored SET predicted = 0 WHERE day_index = 26")
    assert "1 day (2024-01-27) whose history is stale" in run_month(month_job)[1]["message"]


def test_purge_boundary_is_unresolved_beside_a_large_correction(month_job):
    change = "DELETE FROM scored WHERE id < 3150 OR id % 8 = 0 AND day_index > 3"
    _, (refresh,) = store_and_change(month_job, MONTH_EVALUATION, change)
    assert ("1 day (2024-01-04)" in refresh["notes"][0], month_job.count_rows()) == (True, 26_750)


def test_retention_states_the_boundary(month_job):
    change = "DELETE FROM scored WHERE id % 1000 < if(day_index < 10, 900, 0) OR id BETWEEN 10000 AND 10199"
    _, (refresh,) = store_and_change(month_job, MONTH_EVALUATION | {"retention": "20 days"}, change)
    assert (month_job.count_rows(), refresh["notes"]) == (29_800, [])
    month_job.execute_sql("DELETE FROM scored WHERE day_index <= 10")
    assert "1 day (2024-01-11)" in run_month(month_job)[0]["notes"][0]


AMBIGUOUS_LOSSES = [
    ("DELETE FROM scored WHERE day_index = 27 AND id % 10 < 7", "1 day (2024-01-28)"),
    ("DELETE FROM scored WHERE day_index IN (26, 29)", "2 days (2024-01-27, 2024-01-30)"),
    ("DELETE FROM scored WHERE model = 'v1'", "30 days (2024-01-01 to 2024-01-30)"),
    ("DELETE FROM scored WHERE region = 'east' AND day_index > 24", "5 days"),
    ("DELETE FROM outcomes WHERE hash(id) % 2 = 0", "30 days"),
    ("DELETE FROM outcomes WHERE id >= 15000", "15 days (2024-01-16 to 2024-01-30)"),
    ("DELETE FROM outcomes", "30 days"),
    ("DELETE FROM scored", "30 days"),
]


@pytest.mark.parametrize(("change", "days"), AMBIGUOUS_LOSSES)
def test_ambiguous_loss_is_kept_and_blocks_checks_until_settled(month_job, change, days):
    before, (refresh, check) = store_and_change(
        month_job, JOINED_EVALUATION | PASSING_CHECK, change
    )
    assert (
        days in refresh["notes"][0] and "--evaluation churn --settle source" in refresh["notes"][0]
    )
    assert (check["outcome"], month_job.query_history().rows()) == ("undecided", before)
    assert not month_job.run_evaluations(settle="source", check=False).list_warnings()
    assert month_job.query_history().rows() == month_job.query_source(JOINED_EVALUATION).rows()


@pytest.mark.parametrize("change", [AMBIGUOUS_LOSSES[index][0] for index in (0, 2, 4)])
def test_settling_for_the_stored_history_is_permanent(month_job, change):
    before, _ = store_and_change(
        month_job, JOINED_EVALUATION | PASSING_CHECK, change, settle="stored"
    )
    refresh, check = run_month(month_job)
    assert (refresh["notes"], check["outcome"], month_job.query_history().rows()) == (
        [],
        "passed",
        before,
    )


def test_finished_load_resolves_days_outside_lookback(month_job):
    definition = JOINED_EVALUATION | PASSING_CHECK | {"lookback": "3 days"}
    store_and_change(month_job, definition, "DELETE FROM outcomes WHERE id % 2 = 0")
    month_job.execute_sql("INSERT INTO outcomes SELECT id, 1 FROM scored WHERE id % 2 = 0")
    assert not run_month(month_job)[0]["notes"]
    assert_same_rows(month_job.query_history(), month_job.query_source(definition))


@pytest.mark.parametrize("table", ["scored", "outcomes"])
def test_source_wins_on_purged_days_that_are_reloaded(month_job, table):
    change = f"CREATE TABLE backup AS FROM {table}; DELETE FROM {table} WHERE id < 29000"
    store_and_change(month_job, JOINED_EVALUATION, change)
    month_job.execute_sql(f"""INSERT INTO {table} FROM backup WHERE id < 29000 AND id % 1000 > 0;
        UPDATE outcomes SET actual = 1 - actual""")
    run_month(month_job)
    assert_same_rows(month_job.query_history(), month_job.query_source(JOINED_EVALUATION))


def test_purged_days_that_return_under_other_names_are_unresolved(month_job):
    store_and_change(
        month_job,
        MONTH_EVALUATION,
        "CREATE TABLE backup AS FROM scored; DELETE FROM scored WHERE id < 5000",
    )
    month_job.execute_sql(
        "INSERT INTO scored FROM backup WHERE id < 5000; UPDATE scored SET region = upper(region)"
    )
    for _ in range(2):
        assert "5 days (2024-01-01 to 2024-01-05)" in run_month(month_job)[0]["notes"][0]
    run_month(month_job, settle="source")
    assert month_job.count_rows() == 30_000


def test_labels_with_a_shorter_retention_than_the_rows_need_no_settling(month_job):
    before, _ = store_and_change(month_job, JOINED_EVALUATION, "SELECT 1")
    for day in (3, 4, 5, 6):
        month_job.execute_sql(f"""DELETE FROM scored WHERE day_index < {day};
            DELETE FROM outcomes WHERE id // 1000 + hash(id) % 5 < {day + 3}""")
        assert not run_month(month_job)[0]["notes"]
    assert month_job.query_history().rows() == before


def test_check_does_not_pass_on_restored_days_that_differ_from_the_source(month_job):
    _, (refresh, _) = store_and_change(
        month_job, MONTH_EVALUATION | PASSING_CHECK, "DELETE FROM scored WHERE id = 29000"
    )
    check = run_month(month_job, restore=refresh["run_id"])[1]
    assert (check["outcome"], "1 day (2024-01-30) whose history is stale" in check["message"]) == (
        "undecided",
        True,
    )


def test_days_that_lost_only_their_labels_are_carried_over(month_job):
    store_and_change(
        month_job, JOINED_EVALUATION | {"by": ["model"]}, "DELETE FROM outcomes WHERE id < 10000"
    )
    month_job.execute_sql("DELETE FROM scored WHERE id < 2500")
    run_month(month_job.write_config(churn=JOINED_EVALUATION), carry_over=1)
    assert month_job.query_history(by=[], grain="all").rows()[0]["n"] == 30_000


def test_backfill_of_one_day_is_not_taken_for_a_purge(month_job):
    change = "DELETE FROM scored WHERE id % 1000 < 200 AND day_index IN (5, 6)"
    store_and_change(month_job, MONTH_EVALUATION, change, since="2024-01-07", until="2024-01-08")
    assert month_job.count_rows() == 29_800


def test_rebuild_keeps_missing_days_and_can_be_undone(month_job):
    before, _ = store_and_change(month_job, MONTH_EVALUATION, "DELETE FROM scored WHERE id < 20250")
    message = run_month(month_job, rebuild=True, dry_run=True)[0]["message"]
    assert "1 day (2024-01-21) would lose rows" in message and month_job.count_rows() == 30_000
    message = run_month(month_job, rebuild=True)[0]["message"]
    assert month_job.count_rows() == 29_750
    options = re.search("'sqlmetrics run (.*?)'", message)[1].split()
    process = run_cli("run", month_job.config_path, *options)
    assert "Restored 1 day (2024-01-21)" in process.stdout
    run_month(month_job)
    assert month_job.query_history().rows() == before


def test_restore_undoes_a_rename_and_is_itself_archived(month_job):
    before, (refresh,) = store_and_change(
        month_job, SPEND, "UPDATE scored SET region = upper(region)"
    )
    after = month_job.query_history().rows()
    (restore,) = run_month(month_job, restore=refresh["run_id"])
    assert month_job.query_history().rows() == before
    run_month(month_job, restore=restore["run_id"])
    assert month_job.query_history().rows() == after
    with pytest.raises(sm.Error, match="run_id of a run that archived days.*got 'abc'"):
        month_job.run_evaluations(restore="abc")


def test_purged_days_are_discarded_only_for_an_explicit_range(month_job):
    store_and_change(
        month_job, MONTH_EVALUATION, "DELETE FROM scored WHERE id < 3000", settle="source"
    )
    assert month_job.count_rows() == 30_000
    run_month(month_job, settle="source", since="2024-01-01", until="2024-01-02")
    assert month_job.count_rows() == 29_000


@pytest.mark.parametrize(
    "edit",
    [
        {"source": "main.scored"},
        {"source": 'warehouse."Scored"', "labels": "warehouse.main.outcomes"},
        {"label_delay": "11 days"},
        {"where": "id>=0 /* all */"},
    ],
)
def test_edit_with_the_same_meaning_continues_the_history(month_job, edit):
    where = "(id >= 0)" if "where" in edit else "region <> 's3://key:secret@bucket'"
    definition = JOINED_EVALUATION | {"label_delay": "10 days", "where": where}
    store_and_change(month_job, definition, "DELETE FROM scored WHERE id < 5000")
    month_job.write_config(churn=definition | edit)
    assert run_month(month_job)[0]["version"] == 1
    assert month_job.execute_sql("SELECT sum(n + n_skipped) FROM sqlmetrics.churn") == [(30_000,)]


def test_table_in_another_schema_starts_a_version(month_job):
    store_and_change(
        month_job, MONTH_EVALUATION, "CREATE SCHEMA other; CREATE TABLE other.scored AS FROM scored"
    )
    month_job.write_config(churn=MONTH_EVALUATION | {"source": "other.scored"})
    assert run_month(month_job)[0]["version"] == 2


def test_purged_days_are_carried_over_on_request(month_job):
    definition = MONTH_EVALUATION | {"by": ["model"]}
    store_and_change(month_job, definition, "DELETE FROM scored WHERE id < 5500")
    edit = {"where": "id % 1000 < 1000", "checks": ["recall >= 0.6"]}
    month_job.write_config(churn=MONTH_EVALUATION | edit)
    assert "--carry-over 1" in run_month(month_job)[0]["message"]
    assert month_job.count_rows() == 24_500
    assert "Carried over 6 days" in run_month(month_job, carry_over=1)[0]["message"]
    refresh, check = run_month(month_job)
    assert (refresh["notes"], check["outcome"]) == ([], "passed")
    assert (month_job.count_rows(), month_job.count_rows(where="region IS NULL")) == (30_000, 6_000)


@pytest.mark.parametrize(
    ("edit", "version", "message"),
    [
        ({"weight": "spend"}, 1, "change to 'weight'"),
        ({"by": ["model"]}, 1, "change to 'by'"),
        ({}, 1, "another version"),
    ],
)
def test_incompatible_version_is_not_carried_over(month_job, edit, version, message):
    store_and_change(month_job, MONTH_EVALUATION, "SELECT 1")
    with pytest.raises(sm.Error, match=message):
        month_job.write_config(churn=MONTH_EVALUATION | edit).run_evaluations(carry_over=version)


def test_future_as_of_is_rejected(month_job):
    with pytest.raises(sm.Error, match="as_of` must be at most one day from now, got 2162-07-01"):
        month_job.write_config(churn=MONTH_EVALUATION).run_evaluations(as_of="2162-07-01")
    assert month_job.execute_sql("FROM sqlmetrics.evaluations") == []


def test_group_keeps_its_identity_when_its_type_changes(month_job):
    month_job.execute_sql("ALTER TABLE scored ALTER region TYPE INTEGER USING id % 2 * 10")
    month_job.write_config(churn=MONTH_EVALUATION | {"by": ["region"]})
    for first_id, type_name in (
        (0, "INTEGER"),
        (5000, "DOUBLE"),
        (9000, "VARCHAR"),
        (12_000, "DOUBLE"),
    ):
        month_job.execute_sql(
            f"DELETE FROM scored WHERE id < {first_id}; ALTER TABLE scored ALTER region TYPE {type_name}"
        )
        run_month(month_job)
        assert [row["n"] for row in month_job.query_history(grain="all").rows()] == [15_000, 15_000]


@pytest.mark.parametrize(
    ("definition", "change", "message"),
    [
        (SPEND | {"checks": ["mae < 6"]}, "forecast = 'inf'", "infinite"),
        (MONTH_EVALUATION | PASSING_CHECK, "actual = 2", "more than two labels"),
    ],
)
def test_day_with_an_invalid_value_is_reported_and_the_rest_runs(
    month_job, definition, change, message
):
    month_job.execute_sql(
        f"ALTER TABLE scored ALTER forecast TYPE DOUBLE; UPDATE scored SET {change} WHERE id = 2345"
    )
    month_job.write_config(churn=definition | {"lookback": "2 days"})
    for _ in range(2):
        run = month_job.run_evaluations(as_of=MONTH_END, check=False)
        assert [row["outcome"] for row in run.rows()] == ["done", "error", "passed"]
        with pytest.raises(
            sm.Error, match=f"(?s)churn, 2024-01-03: .*{message}.*scored_at = 2024-01-03T08:16:48"
        ):
            run.check()
    assert month_job.count_rows() == 29_000
    assert "08:16:48" not in str(month_job.execute_sql("FROM sqlmetrics.log"))
    assert run_month(month_job, as_of="2024-01-06")[2]["outcome"] == "undecided"
    month_job.execute_sql("DELETE FROM scored WHERE id = 2345")
    run_month(month_job)
    assert month_job.count_rows() == 29_999


def test_invalid_row_without_a_key_is_named_by_its_values(month_job):
    month_job.execute_sql("""ALTER TABLE scored ALTER scored_at TYPE DATE; ALTER TABLE scored ALTER forecast TYPE DOUBLE;
        UPDATE scored SET forecast = 'inf', spend = 123 WHERE id = 2345""")
    with pytest.raises(sm.Error, match=r"The row has spend = 123, .*model = v2.*forecast = inf"):
        month_job.write_config(churn=SPEND).run_evaluations(as_of=MONTH_END)


@pytest.mark.parametrize("name", ["n_rows", "n_predicted", "score_bins", "score_psi_variance"])
def test_checks_accept_a_group_with_the_name_of_a_feed_column(month_job, name):
    month_job.execute_sql(f"ALTER TABLE scored RENAME region TO {name}")
    checks = ["share_flagged > 0.1", {"anomaly": ["recall", "score_psi"]}]
    month_job.write_config(
        churn=MONTH_EVALUATION | {"by": name, "score": "score", "checks": checks}
    )
    assert [row["outcome"] for row in run_month(month_job)] == ["done", "passed", "passed"]


def convert_to_format_1(job, frozen_condition):
    """Remove what format 2 adds."""
    job.execute_sql(f"""CREATE OR REPLACE TABLE sqlmetrics.churn__v1 AS SELECT COLUMNS(lambda name: name NOT SIMILAR TO
            '(feed|deviation)_.*s|n_predicted|(flagged|predicted)_weight|retention_state'), {frozen_condition} AS purged FROM sqlmetrics.churn__v1;
        ALTER TABLE sqlmetrics.log DROP results; ALTER TABLE sqlmetrics.log DROP notes;
        UPDATE sqlmetrics.format SET version = 1""")


def test_migration_keeps_purged_days_and_heals_frozen_ones(month_job):
    definition = JOINED_EVALUATION | {"lookback": "2 days"}
    before, _ = store_and_change(month_job, definition, "SELECT 1")
    convert_to_format_1(month_job, "TRUE")
    month_job.execute_sql("""DELETE FROM scored WHERE id < 4300 OR id % 500 = 0; UPDATE outcomes SET actual = 1;
        UPDATE sqlmetrics.evaluations SET refreshed_at = '2162-07-01'""")
    assert month_job.query_history().rows() == before
    assert not run_month(month_job)[0]["notes"]
    assert month_job.execute_sql("FROM sqlmetrics.format") == [(2,)]
    assert month_job.query_history(until="2024-01-06").rows() == [
        row for row in before if row["period"].day < 6
    ]
    assert_same_rows(
        month_job.query_history(since="2024-01-06"),
        month_job.query_source(definition, since="2024-01-06"),
    )


@pytest.mark.parametrize(
    "definition", [MONTH_EVALUATION, SPEND], ids=["classification", "regression"]
)
@pytest.mark.parametrize("lost_id", [0, 1])
def test_migration_removes_a_renamed_group_that_was_counted_twice(month_job, definition, lost_id):
    change = f"UPDATE scored SET region = 'N' WHERE region = 'north'; DELETE FROM scored WHERE id % 1000 = {lost_id}"
    store_and_change(month_job, definition, change)
    is_frozen = (
        f"(by_region = 'north' OR by_region = 'south' AND by_model = 'v2' AND {lost_id} = 1)"
    )
    month_job.execute_sql(f"""DELETE FROM sqlmetrics.churn__v1 WHERE {is_frozen};
        INSERT INTO sqlmetrics.churn__v1 SELECT * EXCLUDE (run_id) FROM sqlmetrics.churn__v1$archive WHERE {is_frozen}""")
    convert_to_format_1(month_job, is_frozen)
    month_job.execute_sql("""DELETE FROM scored WHERE id < 1400;
        UPDATE sqlmetrics.churn__v1 SET n = n // 2 WHERE by_region = 'N' AND period = '2024-01-02'""")
    assert month_job.count_rows() > 35_000
    (refresh,) = run_month(month_job)
    # The purged days keep a lost row if it was not in a renamed group's complete copy.
    assert (month_job.count_rows(), refresh["notes"]) == (29_971 + lost_id, [])
    run_month(month_job, restore=refresh["run_id"])
    assert month_job.count_rows() > 35_000


@pytest.mark.parametrize("copies_model", [False, True])
def test_migration_keeps_a_purged_model(month_job, copies_model):
    if copies_model:
        month_job.execute_sql("""DELETE FROM scored WHERE model = 'v2';
            INSERT INTO scored SELECT * REPLACE ('v2' AS model) FROM scored""")
    before, _ = store_and_change(
        month_job, MONTH_EVALUATION, "DELETE FROM scored WHERE model = 'v1'"
    )
    convert_to_format_1(month_job, "by_model = 'v1'")
    run_month(month_job)
    assert month_job.query_history().rows() == before


def test_rolled_back_migration_leaves_format_1(month_job):
    before, _ = store_and_change(month_job, JOINED_EVALUATION, "SELECT 1")
    convert_to_format_1(month_job, "FALSE")
    with duckdb.connect(month_job.db) as connection:
        connection.begin()
        month_job.run_evaluations(db=connection)
        connection.rollback()
    assert (month_job.execute_sql("FROM sqlmetrics.format"), month_job.query_history().rows()) == (
        [(1,)],
        before,
    )
