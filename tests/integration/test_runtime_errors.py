"""Connection settings, threads and interpreter shutdown, and the errors that they cause."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.jobs import CHURN_EVALUATION

COLUMNS = {"g": ["a", "b"], "actual": [1.0, 3.0], "predicted": [2.0, 3.0]}


def test_max_execution_time_is_an_error():
    query = sm.query("SELECT hash(i) % 7 AS actual, 1 AS predicted FROM range(10000000000) t(i)")
    with duckdb.connect(config={"max_execution_time": 200}) as db:
        with pytest.raises(sm.Error, match="exceeded the connection's max_execution_time"):
            sm.regression(query, db=db)
        assert db.sql("SELECT 1").fetchall() == [(1,)]


def test_resource_limit_that_cannot_apply_is_an_error(warehouse):
    warehouse.create_table("t", COLUMNS)
    with duckdb.connect(warehouse.path) as connection:
        for source, db in (("t", warehouse.path), (connection.table("t"), None)):
            with pytest.raises(sm.Error, match="`memory_limit` would change your connection"):
                sm.regression(source, db=db, memory_limit="100MB")


def test_database_file_spills_outside_its_directory(warehouse):
    warehouse.create_table("t", COLUMNS)
    query = sm.query("SELECT *, current_setting('temp_directory') AS directory FROM t")
    (row,) = sm.regression(query, db=warehouse.path, by="directory").rows()
    assert "/sqlmetrics-" in row["directory"] and str(warehouse.path.parent) not in row["directory"]


@pytest.mark.slow
def test_threads_query_and_append_through_a_database_path(warehouse):
    warehouse.create_table("t", COLUMNS)

    def append_result(_):
        sm.regression("t", db=warehouse.path, by="g").write("results", "append")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append_result, range(4)))
    assert warehouse.fetch_arrow("FROM results").num_rows == 8


@pytest.mark.slow
def test_query_runs_after_the_main_thread_ends_and_in_an_exit_handler():
    program = """
import atexit, threading, sqlmetrics as sm
def print_mae():
    print(sm.regression(sm.query("SELECT 1 AS actual, 3 AS predicted")).rows()[0]["mae"], flush=True)
atexit.register(print_mae)
threading.Thread(target=lambda: (threading.main_thread().join(), print_mae())).start()"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("2.0\n2.0\n", "")


def test_check_with_columns_expression_holds_for_every_matched_column():
    result = sm.regression(COLUMNS, by="g", metrics=["mae", "rmse", "r2"], baseline="none")
    result.check("COLUMNS('^(mae|rmse)$') - n <= 0")
    with pytest.raises(sm.CheckFailed, match="1 of 2 rows.*\n  g = b"):
        result.check("COLUMNS(['n', 'mae']) > 0")
    with pytest.raises(sm.CheckUndecided):
        result.check("COLUMNS(['n', 'r2']) > 0")
    with pytest.raises(sm.Error, match="No matching columns"):
        result.check("COLUMNS('unknown') > 0")


def test_open_result_and_closed_connection_are_errors(job):
    job.write_config(churn=CHURN_EVALUATION)
    result = sm.regression(COLUMNS)
    with duckdb.connect(job.db) as db:
        operations = [
            lambda: sm.run(job.config_path, db=db),
            lambda: sm.history("churn", db=db),
            lambda: result.write("results", db=db),
        ]
        assert db.execute("FROM range(3)").fetchone() == (0,)
        for operation in operations:
            with pytest.raises(sm.Error, match="unfinished result"):
                operation()
        assert db.fetchall() == [(1,), (2,)]
    for operation in operations:
        with pytest.raises(sm.Error, match="closed"):
            operation()


@pytest.mark.parametrize(
    "condition", ["date_trunc(actual) > 1", "CAST(repeat(g, 5000) AS INTEGER) > 1"]
)
def test_message_that_quotes_duckdb_is_short(condition):
    with pytest.raises(sm.Error) as raised:
        sm.regression(COLUMNS, where=condition)
    assert len(str(raised.value)) < 600 and len(str(raised.value).splitlines()) == 1


@pytest.mark.parametrize(("filler", "max_length"), [("x", 1_000), ("x\n", 10_000)])
def test_long_message_keeps_its_start_and_end_and_no_credential(filler, max_length):
    error = sm.Error(f"Cause: s3://key:{'SECRET' * 300}@bucket {filler * 20_000} The fix.")
    for message in (str(error), error.log_message):
        assert message.startswith("Cause: ") and message.endswith("The fix.")
        assert len(message) <= max_length and "SECRET" not in message
