"""No write changes a table or file that its own query reads."""

import shutil
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.dataset
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION
from tests.support.processes import read_files, run_process

FRAME = pd.DataFrame({"id": [1, 2], "actual": [1, 0], "predicted": [1, 1]})
SCHEMA = """
CREATE TABLE predictions AS FROM (VALUES (1, 1, 1), (2, 0, 1)) AS rows(id, actual, predicted);
CREATE TABLE other AS FROM predictions;
CREATE SCHEMA staging;
CREATE TABLE staging.predictions AS FROM predictions;
CREATE VIEW inner_view AS FROM predictions;
CREATE VIEW outer_view AS FROM inner_view;
CREATE VIEW no_rows AS FROM predictions WHERE id > 99;
CREATE MACRO read_predictions() AS TABLE FROM predictions;
CREATE MACRO normalize(x) AS x IN (SELECT id FROM predictions);
CREATE MACRO get_max_id() AS (SELECT max(id) FROM predictions);
COPY predictions TO 'data/a.parquet';
COPY predictions TO 'data/b.parquet';
COPY predictions TO 'rows.csv';
COPY predictions TO 'rows.jsonl';
CREATE VIEW file_view AS FROM 'data/*.parquet';
CREATE MACRO read_partition(name) AS TABLE FROM read_parquet('data/' || name || '.parquet');
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(SCHEMA)
    return tmp_path


@pytest.fixture
def db():
    with duckdb.connect("shop.duckdb") as connection:
        yield connection


def assert_write_is_rejected(result, destination, message="is an input", **options):
    for mode in ("replace", "append"):
        with pytest.raises(sm.Error, match=message):
            result.write(destination, mode, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        ["shop.predictions"],
        ["SHOP.main.Predictions"],
        ["outer_view"],
        ["no_rows"],
        ["--query", "FROM predictions LIMIT 0"],
        ["--query", "WITH other AS (FROM predictions) FROM other"],
        ["--query", "FROM query_table('pre' || 'dictions')"],
        ["--query", "FROM read_predictions()"],
        ["--query", "SELECT count(*) AS actual, 1 AS predicted FROM predictions"],
        ["other", "--where", "id IN (SELECT id FROM predictions)"],
        ["other", "--where", "normalize(id)"],
        ["rows.csv", "--where", "id <= get_max_id()"],
        ["other", "--labels", "outer_view", "--key", "id"],
        ["other", "--baseline-from", "outer_view"],
    ],
    ids=" ".join,
)
def test_input_table_is_protected_through_any_reference(working_directory, arguments):
    original_files = read_files(working_directory)
    destination = ["--db", "shop.duckdb", "--into", "predictions", "--mode", "replace"]
    process = run_cli("regression", *arguments, *destination)
    assert (process.exit_code, "is an input" in process.stderr) == (2, True)
    assert read_files(working_directory) == original_files


@pytest.mark.parametrize(
    "name", ["PREDICTIONS", "main.predictions", "shop.predictions", '"shop".main."predictions"']
)
def test_input_table_is_protected_under_any_qualified_name(db, name):
    assert_write_is_rejected(sm.regression("outer_view", db=db), name)


def test_input_table_is_protected_through_other_connections_and_aliases(db):
    assert_write_is_rejected(sm.regression(db.table("outer_view")), "predictions", db=db)
    assert_write_is_rejected(sm.regression(db.table("outer_view"), db=db), "predictions")
    result = sm.regression("predictions", db=db)
    assert_write_is_rejected(result, "predictions", db=db.cursor())
    db.close()
    Path("link.duckdb").symlink_to("shop.duckdb")
    assert_write_is_rejected(result, "predictions", db="link.duckdb")
    with duckdb.connect() as connection:
        connection.execute("ATTACH 'shop.duckdb' AS alias")
        assert_write_is_rejected(result, "alias.predictions", db=connection)
    file_scan_result = sm.regression(
        sm.query("FROM read_duckdb('shop.duckdb', table_name := 'other')")
    )
    assert_write_is_rejected(file_scan_result, "other", db="shop.duckdb")


def test_input_table_is_protected_when_a_temporary_table_shadows_it(db):
    result = sm.regression("shop.main.predictions", db=db)
    db.execute("CREATE TEMP TABLE predictions AS SELECT 1")
    with pytest.raises(sm.Error, match="A temporary table or view 'predictions' exists"):
        result.write("predictions", "replace")
    assert_write_is_rejected(result, "main.predictions")


def test_unrelated_table_with_the_name_of_an_input_can_be_replaced(db):
    sm.regression("staging.predictions", db=db).write("predictions", "replace")
    sm.regression(sm.query("WITH other AS (FROM 'rows.csv') FROM other"), db=db).write(
        "other", "replace"
    )
    assert (
        db.sql("SELECT mae FROM predictions UNION ALL SELECT mae FROM other").fetchall()
        == [(0.5,)] * 2
    )


@pytest.mark.parametrize(
    "setting",
    [
        "explain_output = 'all'",
        "explain_output = 'optimized_only'",
        "enable_optimizer = false",
        "threads = 1",
    ],
)
def test_protection_is_independent_of_settings_and_preserves_them(db, setting):
    db.execute(f"SET {setting}; BEGIN")
    settings = db.sql("FROM duckdb_settings()").fetchall()
    result = sm.regression(sm.query("FROM no_rows UNION ALL FROM file_view"), db=db)
    assert_write_is_rejected(result, "predictions")
    assert_write_is_rejected(result, "data/a.parquet")
    result.write("other", "replace").write("rows.csv", "replace")
    assert db.sql("FROM duckdb_settings()").fetchall() == settings


def test_locked_configuration_rejects_only_writes_to_possible_inputs(db):
    db.execute("SET lock_configuration = true; BEGIN")
    result = sm.regression("outer_view", db=db).write("other", "replace")
    assert_write_is_rejected(result, "predictions")
    assert_write_is_rejected(sm.regression("no_rows", db=db), "predictions", "may be an input")


@pytest.mark.parametrize(
    "create_source",
    [
        lambda db: "data/*.parquet",
        lambda db: "file_view",
        lambda db: sm.query("FROM 'data/b.parquet' WHERE false"),
        lambda db: sm.query("FROM read_parquet(['data/a.parquet', ?])", ["data/b.parquet"]),
        lambda db: sm.query("FROM read_parquet('data')"),
        lambda db: sm.query("FROM read_partition('b')"),
        lambda db: sm.query("FROM other WHERE EXISTS (FROM file_view f WHERE f.id = other.id)"),
        lambda db: db.read_parquet("data/b.parquet"),
        lambda db: pl.scan_parquet("data/*.parquet"),
        lambda db: pl.scan_parquet(["data/a.parquet"] * 9 + ["data/b.parquet"]),
        lambda db: pl.scan_parquet(Path("data/b.parquet").absolute().as_uri()),
        lambda db: pyarrow.dataset.dataset("data"),
        lambda db: pyarrow.dataset.dataset([pyarrow.dataset.dataset("data")]),
    ],
)
def test_input_file_is_protected_through_any_reference(db, create_source):
    result = sm.regression(create_source(db), db=db)
    db.close()
    assert_write_is_rejected(result, "data/b.parquet")
    result.write("rows.csv", "replace")


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_input_file_is_protected_through_relative_paths_and_links(
    working_directory, monkeypatch, name
):
    results = [
        sm.regression(name),
        sm.regression(sm.query(f"FROM '{name}'")),
        sm.regression(duckdb.connect().sql(f"FROM '{name}'")),
        sm.regression("data/a.parquet", where=f"id IN (SELECT id FROM '{name}')"),
        sm.regression(FRAME, where=f"id IN (SELECT id FROM '{name}')"),
        sm.regression((pl.scan_csv if name == "rows.csv" else pl.scan_ndjson)(name)),
    ]
    monkeypatch.chdir("data")
    Path("symbolic.csv").symlink_to(working_directory / name)
    Path("hard.csv").hardlink_to(working_directory / name)
    for result in results:
        for destination in (f"../{name}", "symbolic.csv", "hard.csv"):
            assert_write_is_rejected(result, destination)


def test_table_read_by_where_is_protected_for_any_frame_column_types(db):
    frame = FRAME.assign(
        note=None,
        no_categories=pd.Categorical([None, None], categories=[]),
        category=pd.Categorical(["it's", "b"]),
        fields=[{"a b": 1, "select": [2.5]}] * 2,
    )
    for source in (frame, pyarrow.table(frame.drop(columns="no_categories"))):
        result = sm.regression(source, db=db, where="actual <= get_max_id()")
        assert_write_is_rejected(result, "predictions")


def test_database_file_and_wal_are_protected(db):
    db.execute("INSERT INTO other FROM other")
    for result in (sm.regression("other", db=db), sm.regression(FRAME, db=db)):
        for destination in ("shop.duckdb", "shop.duckdb.wal"):
            assert_write_is_rejected(result, destination, format="csv")


def test_query_over_a_frame_and_a_file_cannot_replace_a_file(db):
    db.register("frame", FRAME).begin()
    result = sm.regression(sm.query("FROM frame UNION ALL FROM 'rows.csv'"), db=db)
    assert_write_is_rejected(result, "rows.csv", "may be an input")
    result.write("new.csv").write("other", "replace")
    sm.regression("frame", db=db).write("rows.csv", "replace")


@pytest.mark.parametrize(
    "create_source",
    [
        lambda db, dataset: pl.scan_pyarrow_dataset(dataset),
        lambda db, dataset: dataset.scanner().to_reader(),
        lambda db, dataset: db.from_arrow(dataset),
        lambda db, dataset: db.from_arrow(dataset).filter("false"),
        lambda db, dataset: db.register("rows", dataset) and "rows",
        lambda db, dataset: db.register("rows", dataset.scanner()) and "rows",
        lambda db, dataset: db.register("rows", pl.scan_parquet(dataset.files)) and "rows",
    ],
)
def test_python_source_with_unknown_files_cannot_replace_a_file(db, create_source):
    source = create_source(db, pyarrow.dataset.dataset("data"))
    result = sm.regression(source, db=db, metrics="mae", baseline="none")
    assert_write_is_rejected(result, "data/a.parquet", "may be an input")
    result.write("new.csv").write("other", "replace")


@pytest.mark.parametrize("create_frame", [pyarrow.table, pl.from_pandas])
def test_registered_in_memory_frame_can_replace_a_file(db, create_frame):
    sm.regression("rows", db=db.register("rows", create_frame(FRAME))).write("rows.csv", "replace")
    assert Path("rows.csv").read_text().startswith("n,n_skipped,")


def test_file_redirected_to_standard_input_is_protected(working_directory):
    original_files = read_files(working_directory)
    with Path("rows.csv").open() as file:
        process = run_process("regression", "-", "--output=rows.csv", "--mode=replace", stdin=file)
    assert (process.returncode, "is an input" in process.stderr) == (2, True)
    assert read_files(working_directory) == original_files


def test_report_does_not_replace_its_input():
    shutil.copy("rows.csv", "rows.html")
    with pytest.raises(sm.Error, match="is an input"):
        sm.report(
            sm.query("FROM read_csv('rows.html')"),
            task="regression",
            output="rows.html",
            mode="replace",
        )
    assert Path("rows.html").read_text() == Path("rows.csv").read_text()


def test_history_result_cannot_replace_the_store_or_the_source(job):
    job.execute_sql("COPY predictions TO 'predictions.parquet'")
    job.write_config(
        churn=CHURN_EVALUATION, from_file=CHURN_EVALUATION | {"source": "predictions.parquet"}
    ).run_evaluations()
    for table in ("churn__v1", "from_file__v1", "evaluations", "format", "log"):
        assert_write_is_rejected(job.query_history(), f"sqlmetrics.{table}")
    assert_write_is_rejected(job.query_history(), "predictions")
    assert_write_is_rejected(job.query_history("from_file"), "predictions.parquet")
    with duckdb.connect(job.db) as connection:
        result = sm.history("churn", db=connection)
    assert_write_is_rejected(result, "predictions", db=job.db)
    job.run_evaluations(store="store.duckdb")
    assert_write_is_rejected(job.query_history(store="store.duckdb"), job.db, format="csv")
    job.query_history().write("sqlmetrics.export").write("sqlmetrics.export", "replace")


def test_run_does_not_replace_summaries_that_its_source_reads(job):
    job.execute_sql("CREATE VIEW source_view AS FROM predictions")
    job.write_config(churn=CHURN_EVALUATION | {"source": "source_view"}).run_evaluations()
    summaries = job.execute_sql("FROM sqlmetrics.churn__v1")
    job.execute_sql("""CREATE OR REPLACE VIEW source_view AS SELECT by_model AS model, by_region AS region,
        period AS scored_at, actual, predicted FROM sqlmetrics.churn__v1""")
    with pytest.raises(sm.Error, match="reads the table churn__v1"):
        job.run_evaluations(rebuild=True)
    assert job.execute_sql("FROM sqlmetrics.churn__v1") == summaries
