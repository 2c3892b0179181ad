"""Writes are atomic and lossless, including with concurrent writers or a full disk."""

import datetime
import os
import shlex
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import duckdb
import portalocker
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION
from tests.support.processes import COMMAND, is_locked_for_writers, read_files, run_process

APPENDABLE_FILES = ["metrics.csv", "metrics.tsv", "metrics.jsonl", "metrics.parquet"]
LARGE_RESULT_ARGUMENTS = [
    "regression",
    "--by=g",
    "--query=SELECT i AS g, i AS actual, sqrt(i) AS predicted FROM range(3000) t(i)",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duckdb.connect("shop.duckdb").close()
    return tmp_path


def build_query(group):
    return f"SELECT {group} AS g, 1 AS actual, 3 AS predicted"


def compute_result(group, **arguments):
    return sm.regression(
        sm.query(build_query(group)), by="g", metrics="mae", baseline="none", **arguments
    )


def read_groups(destination):
    with duckdb.connect("shop.duckdb", read_only=True) as connection:
        return [
            group
            for (group,) in connection.sql(f"SELECT g FROM '{destination}' ORDER BY g").fetchall()
        ]


@pytest.mark.parametrize("destination", [*APPENDABLE_FILES, "metrics"])
def test_concurrent_threads_append_every_row(destination):
    def append_row(group):
        compute_result(group, db="shop.duckdb").write(destination, "append")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append_row, range(24)))
    assert read_groups(destination) == list(range(24))
    assert {path.name for path in Path().iterdir()} <= {"shop.duckdb", destination}


def test_concurrent_cursors_append_every_row():
    results = [compute_result(group) for group in range(16)]
    with duckdb.connect("shop.duckdb") as db, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda result: result.write("metrics", "append", db=db.cursor()), results))
    assert read_groups("metrics") == list(range(16))


def run_concurrent_processes(*options):
    commands = (
        [*COMMAND, "regression", "--by=g", f"--query={build_query(group)}", *options]
        for group in range(6)
    )
    return [process.wait() for process in list(map(subprocess.Popen, commands))]


@pytest.mark.parametrize(
    "destination",
    [
        "metrics.csv",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in [*APPENDABLE_FILES[1:], "metrics"]
        ),
    ],
)
@pytest.mark.slow
def test_concurrent_processes_append_every_row(destination):
    option = "--output" if "." in destination else "--into"
    assert (
        run_concurrent_processes("--db=shop.duckdb", option, destination, "--mode=append")
        == [0] * 6
    )
    assert read_groups(destination) == list(range(6))


def test_only_one_of_several_writers_creates_a_file():
    def create_file(result):
        try:
            return result.write("metrics.csv").rows()[0]["g"]
        except sm.Error as error:
            return str(error)

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(create_file, [compute_result(group) for group in range(8)]))
    assert [outcome for outcome in outcomes if "exists" not in str(outcome)] == read_groups(
        "metrics.csv"
    )


def test_locked_output_file_times_out_with_exit_code_4():
    with portalocker.TemporaryFileLock(".metrics.csv.sqlmetrics-lock"):
        process = run_cli(
            "regression", "--query", build_query(1), "--output=metrics.csv", "--lock-timeout=0.05"
        )
    assert (process.exit_code, "--lock-timeout" in process.stderr) == (4, True)
    assert not Path("metrics.csv").exists()


@pytest.mark.parametrize("name", ["metrics.csv", "metrics.parquet"])
def test_write_preserves_permissions_and_symbolic_links(name):
    compute_result(1).write(name)
    Path(name).chmod(0o600)
    Path(f"link_{name}").symlink_to(name)
    compute_result(2).write(f"link_{name}", "replace").write(name, "append")
    assert (stat.S_IMODE(Path(name).stat().st_mode), read_groups(name)) == (0o600, [2, 2])


@pytest.mark.parametrize("access_mode", ["READ_WRITE", "READ_ONLY"])
@pytest.mark.parametrize("path", ["shop.duckdb", "hard_link.duckdb"])
def test_lock_on_an_attached_database_is_not_released(access_mode, path):
    Path("hard_link.duckdb").hardlink_to("shop.duckdb")
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH 'shop.duckdb' AS shop ({access_mode})")
        with pytest.raises(sm.WarehouseError, match="Pass the connection that attached it"):
            compute_result(1).write("metrics", db=path)
        if access_mode == "READ_ONLY":
            assert len(compute_result(1, db=path)) == 1
        else:
            with pytest.raises(sm.WarehouseError, match="Pass the connection that attached it"):
                compute_result(1, db=path)
        assert is_locked_for_writers("shop.duckdb")
        connection.execute("DETACH shop")
        assert not is_locked_for_writers("shop.duckdb")


@pytest.mark.parametrize("read_only", [False, True])
def test_lock_on_a_connected_database_is_not_released(read_only):
    with duckdb.connect("shop.duckdb", read_only=read_only):
        compute_result(1, db="shop.duckdb")
        assert is_locked_for_writers("shop.duckdb")
    assert not is_locked_for_writers("shop.duckdb")


@pytest.mark.parametrize("db", [":memory:", "rows.parquet", "rows.csv", "rows.json"])
def test_write_to_a_non_persistent_database_is_rejected(job, working_directory, db):
    if db != ":memory:":
        job.execute_sql(f"COPY predictions TO '{db}'")
    job.write_config(churn=CHURN_EVALUATION)
    original_files = read_files(working_directory)
    for arguments in (
        ["install", "--db", db],
        ["uninstall", "--db", db],
    ):
        process = run_cli(*arguments)
        assert (process.exit_code, "nothing would be stored" in process.stderr) == (2, True)
    # These commands open the database for reading first, and DuckDB cannot open a data file read-only.
    into_arguments = ["regression", "--query", build_query(1), "--db", db, "--into", "metrics"]
    for arguments in (into_arguments, ["run", "--store", db]):
        assert run_cli(*arguments).exit_code == (2 if db == ":memory:" else 4)
    with pytest.raises(sm.Error, match="nothing would be stored"):
        compute_result(1).write("metrics", db=db)
    assert read_files(working_directory) == original_files


@pytest.mark.parametrize(
    ("setup", "name", "stored_name"),
    [
        ("CREATE TEMP TABLE metrics", "metrics", "temp.metrics"),
        ("CREATE SCHEMA s; SET search_path = 'main,s'; CREATE TABLE s.metrics", "metrics", "s.metrics"),
        ("ATTACH 'shop.duckdb'; CREATE TABLE shop.metrics", "shop.metrics", "shop.main.metrics"),
        ("ATTACH 'shop.duckdb'; CREATE SCHEMA shop.s; SET search_path = 'memory.main,shop.s'; CREATE TABLE shop.s.metrics", "s.metrics", "shop.s.metrics"),
    ],
)  # fmt: skip
def test_append_resolves_the_table_name_as_insert_does(setup, name, stored_name):
    with duckdb.connect() as db:
        db.execute(f"{setup} (g INT, n INT, n_skipped INT, mae DOUBLE)")
        compute_result(1).write(name, "append", db=db)
        assert db.sql(f"FROM {stored_name}").fetchall() == [(1, 1, 0, 2)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("shop.metrics", "Write shop.main or shop.shop"),
        ("nope.metrics", "no schema or database 'nope'"),
    ],
)
def test_ambiguous_or_unknown_schema_is_rejected(name, message):
    with duckdb.connect("shop.duckdb") as db:
        db.execute("CREATE SCHEMA shop")
        with pytest.raises(sm.Error, match=message):
            compute_result(1).write(name, db=db)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    "arguments", [[*LARGE_RESULT_ARGUMENTS, "--format=csv"], ["--help"], ["regression", "--help"]]
)
def test_truncated_standard_output_is_an_error(unbuffered, arguments):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with Path("output.txt").open("w") as output:
        process = run_process(*arguments, stdout=output, file_size_limit=512, env=environment)
    assert process.returncode == 2
    assert process.stderr.startswith("Error: ")
    assert process.stderr.count("\n") == 1


@pytest.mark.parametrize(("redirection", "exit_code"), [(">&-", 2), ("2>&-", 0)])
def test_closed_stdout_is_an_error_and_closed_stderr_is_not(redirection, exit_code):
    command = shlex.join([*COMMAND, "regression", "--query", build_query(1)])
    process = subprocess.run(f"{command} {redirection}", shell=True, capture_output=True, text=True)
    assert (process.returncode, "Traceback" in process.stderr) == (exit_code, False)


def test_failed_write_to_stderr_does_not_change_the_exit_code():
    with Path("/dev/full").open("w") as full_device:
        process = run_process(
            "regression", "--query", build_query(1), "--output=metrics.csv", stderr=full_device
        )
    assert (process.returncode, Path("metrics.csv").exists()) == (0, True)


@pytest.mark.parametrize(
    "destination",
    [
        ["--output=metrics.csv"],
        ["--output=metrics.parquet"],
        ["--db=shop.duckdb", "--into=metrics"],
    ],
)
def test_full_disk_leaves_the_destination_unchanged(working_directory, destination):
    assert run_cli("regression", "--by=g", "--query", build_query(1), *destination).exit_code == 0
    process = run_process(
        *LARGE_RESULT_ARGUMENTS, *destination, "--mode=append", file_size_limit=20_000
    )
    assert (process.returncode, process.stderr.startswith("Error: Could not write")) == (2, True)
    assert read_groups(destination[-1].partition("=")[2]) == [1]
    assert list(working_directory.glob(".*")) == []


@pytest.mark.parametrize("file_size_limit", [4096, 300_000])
def test_full_disk_leaves_no_partial_database(working_directory, file_size_limit):
    original_files = read_files(working_directory)
    process = run_process("demo", "new.duckdb", file_size_limit=file_size_limit)
    assert (process.returncode, process.stderr.startswith("Error: Could not write")) == (2, True)
    assert read_files(working_directory) == original_files


@pytest.mark.parametrize("column", ["İl", "ΟΔΟΣ"])
@pytest.mark.parametrize("destination", ["metrics", "m" * 240 + ".parquet"], ids=["table", "file"])
def test_append_supports_non_ascii_columns_and_long_file_names(column, destination):
    query = sm.query(f'SELECT 1 AS "{column}", 1 AS actual, 1 AS predicted')
    with duckdb.connect() as db:
        sm.regression(query, db=db, by=column).write(destination).write(destination, "append")
        assert len(db.sql(f"FROM '{destination}'").fetchall()) == 2


def test_append_matches_columns_by_name_and_uses_defaults_for_the_rest():
    with duckdb.connect() as db:
        db.execute("""CREATE SEQUENCE ids; CREATE TABLE metrics (
            id INTEGER PRIMARY KEY DEFAULT nextval('ids'), MAE DOUBLE, note VARCHAR, n_skipped INTEGER,
            n INTEGER, g BIGINT, doubled DOUBLE GENERATED ALWAYS AS (2 * MAE))""")
        compute_result(7).write("metrics", "append", db=db)
        assert db.sql("FROM metrics").fetchall() == [(1, 2.0, None, 0, 1, 7, 4.0)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("g INT, n INT, n_skipped INT", "lacks the result's columns mae"),
        ("g INT, n INT, n_skipped INT, mae DOUBLE, owner TEXT NOT NULL", "NOT NULL columns owner"),
    ],
)
def test_append_with_mismatched_columns_is_rejected_without_aborting_the_transaction(
    columns, message
):
    with duckdb.connect() as db:
        db.execute(f"BEGIN; CREATE TABLE metrics ({columns})")
        with pytest.raises(sm.Error, match=message):
            compute_result(7).write("metrics", "append", db=db)
        assert db.sql("FROM metrics").fetchall() == []


def append_to_column(value, column_type):
    with duckdb.connect() as db:
        db.execute(f"CREATE TABLE metrics (g {column_type}, n INT, n_skipped INT, mae DOUBLE)")
        compute_result(value).write("metrics", "append", db=db)
        return db.sql("SELECT g FROM metrics").fetchall()


@pytest.mark.parametrize(
    ("value", "column_type"),
    [
        ("1.6", "INTEGER"),
        ("1.25", "DECIMAL(4, 1)"),
        ("0.1::DOUBLE", "FLOAT"),
        ("9007199254740993", "DOUBLE"),
        ("300", "TINYINT"),
        ("2", "BOOLEAN"),
        ("'007'", "INTEGER"),
        ("'north'", "ENUM('south')"),
        ("TIMESTAMP '2024-01-31 08:00'", "DATE"),
        ("TIMESTAMP '2024-01-31 08:00:00.5'", "TIMESTAMP_S"),
        ("TIMESTAMPTZ '2024-01-31 08:00Z'", "TIMESTAMP"),
        ("[1.5]", "INTEGER[]"),
    ],
)
def test_append_with_a_lossy_cast_is_rejected(value, column_type):
    with pytest.raises(sm.Error, match="its column g is .*, which cannot hold"):
        append_to_column(value, column_type)


@pytest.mark.parametrize(
    ("value", "column_type", "expected"),
    [
        ("2.0", "INTEGER", 2),
        ("0.25::DOUBLE", "DECIMAL(4, 3)", Decimal("0.25")),
        ("NULL::TEXT", "DATE", None),
        ("'south'", "ENUM('south')", "south"),
        ("DATE '2024-01-31'", "TIMESTAMP", datetime.datetime(2024, 1, 31)),
    ],
)
def test_append_applies_a_lossless_cast(value, column_type, expected):
    assert append_to_column(value, column_type) == [(expected,)]


@pytest.mark.parametrize(
    "values", [("9007199254740993", "0.5::DOUBLE"), ("0.5::DOUBLE", "9007199254740993")]
)
def test_parquet_append_rejects_a_lossy_cast_of_stored_or_new_values(values):
    stored_result, new_result = map(compute_result, values)
    stored_result.write("metrics.parquet")
    with pytest.raises(sm.Error, match="cannot hold the BIGINT value 9007199254740993"):
        new_result.write("metrics.parquet", "append")
    assert read_groups("metrics.parquet") == [stored_result.rows()[0]["g"]]
