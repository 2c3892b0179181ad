"""Sources, connections and results in the Python API."""

import datetime
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import sqlmetrics as sm
from sqlmetrics.readers.text.reader import COUNT_COLUMN
from tests.support.interfaces import create_table

NAN = float("nan")
COLUMNS = {
    "g": ["a", "a", "b", "a"],
    "actual": [1.0, 3.0, 5.0, NAN],
    "predicted": [2.0, 3.0, 5.0, 1.0],
}
EXPECTED_ROWS = [("a", 2, 1, 0.5, 1.0), ("b", 1, 0, 0.0, 0.0)]


@pytest.fixture
def db():
    with duckdb.connect() as connection:
        create_table(connection, "t", COLUMNS)
        yield connection


def compute_mae_rows(source, **arguments):
    result = sm.regression(source, by="g", metrics="mae", **arguments)
    return [tuple(row.values()) for row in result.rows()]


def get_connection_state(connection):
    queries = ("FROM duckdb_settings()", "SELECT table_name FROM information_schema.tables")
    return [connection.sql(query).fetchall() for query in queries]


@pytest.mark.parametrize(
    "create_frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).astype({"g": "category"}).set_index("g"),
        lambda columns: pd.DataFrame(columns).assign(
            cut=pd.cut([1, 2, 3, 4], 2), month=pd.Period("2024-01")
        ),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        lambda columns: pa.table(columns).to_reader(),
    ],
)
def test_frame_source_is_read_without_changing_the_connection(db, create_frame):
    original_state = get_connection_state(db)
    assert (
        compute_mae_rows(create_frame(COLUMNS))
        == compute_mae_rows(create_frame(COLUMNS), db=db)
        == EXPECTED_ROWS
    )
    assert get_connection_state(db) == original_state


@pytest.mark.parametrize("pass_db", [False, True])
def test_relation_source_is_read_without_changing_the_connection(db, pass_db):
    original_state = get_connection_state(db)
    arguments = {"db": db} if pass_db else {}
    assert compute_mae_rows(db.table("t").filter("true"), **arguments) == EXPECTED_ROWS
    assert (
        sm.regression(db.table("t"), quantile=0.5, baseline_from="t", **arguments).rows()[0]["n"]
        == 3
    )
    assert get_connection_state(db) == original_state


def test_nan_in_a_parquet_file_or_glob_is_skipped(tmp_path):
    pyarrow.parquet.write_table(pa.table(COLUMNS), tmp_path / "rows [1].parquet")
    assert (
        compute_mae_rows(tmp_path / "rows [1].parquet")
        == compute_mae_rows(f"{tmp_path}/*.parquet")
        == EXPECTED_ROWS
    )


@pytest.mark.parametrize("role", ["actual", "score", "weight", "count"])
def test_nan_omitted_from_parquet_statistics_is_skipped(connection, tmp_path, role):
    path = tmp_path / "rows.parquet"
    pyarrow.parquet.write_table(
        pa.table({"actual": [1.0] * 3, "predicted": [1] * 3, "x": [1, 1, NAN]}), path
    )
    (row,) = sm.classification(path, **{role: "x"}).rows()
    assert (row["tp"], row["n"], row["n_skipped"]) == (2, 2, 1)
    select_list = "mean_absolute_error(x, predicted), accuracy_score(x, predicted), confusion_counts(x, predicted).tp"
    assert connection.sql(f"SELECT {select_list} FROM '{path}'").fetchall() == [(0, 1, 2)]


@pytest.mark.parametrize(
    "query",
    [
        sm.query("FROM t; -- all of it"),
        sm.query("FROM t WHERE g <> ? AND g <> '?' AND predicted > ?::INT -- ?", ["it's", -1]),
        sm.query(
            "FROM t WHERE g IN $groups AND predicted < $quantile",
            {"groups": ["a", "b"], "quantile": 9.5},
        ),
        sm.query("FROM t WHERE DATE '2024-01-02' > $1", [datetime.date(2024, 1, 1)]),
    ],
)
def test_query_source_supports_parameters_and_comments(db, query):
    assert compute_mae_rows(query, db=db) == EXPECTED_ROWS
    result = sm.regression(query, db=db, quantile=0.1)
    expected = [tuple(row.values()) for row in result.rows()]
    assert (
        db.execute(result.sql, result.params).fetchall()
        == db.execute(result.inline_sql).fetchall()
        == expected
    )


def test_option_values_are_bound_as_parameters(db):
    result = sm.classification("t", db=db, actual="g", predicted="g", positive="a")
    assert result.params == {"positive": "a"}
    assert "$positive" in result.sql


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("tt", {}, "no table or view 'tt'. Did you mean 't'"),
        ("source", {}, "no table or view 'source'"),
        ("t", {"by": "gg"}, "no column 'gg' for `by`. Did you mean 'g'"),
        (
            "t",
            {"baseline_from": pd.DataFrame({"y": [1]})},
            "`baseline_from` has no column 'actual'",
        ),
        (
            "t",
            {"baseline_from": pd.DataFrame({"actual": [1], "g": [1]}), "baseline_by": "g"},
            "'g' is VARCHAR in the source and BIGINT",
        ),
        ("t", {"bye": "g"}, "Unknown option 'bye'.*Did you mean 'by'"),
        ("t", {"by": 3}, "`by` must be a column name"),
        ("t", {"actual": ["a", "b"]}, "`actual` must be a column name"),
        ("t", {"where": "true; DROP TABLE t"}, "one SQL condition"),
        ("t", {"where": "true) OR (true"}, "one SQL condition"),
        ("t", {"where": "g = 'a' UNION SELECT 1"}, "one SQL condition"),
        ("t", {"where": ""}, "one SQL condition"),
        ("t", {"where": "nope > 1"}, "nope"),
        ("t", {"date": "g", "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ("t", {"threads": 1}, "would change your connection"),
        ("t", {"predicted": ["g", "actual"]}, "'g' is not numeric"),
        ("SELECT * FROM t", {}, "sm.query"),
        (sm.query("FROM t; DROP TABLE t"), {}, "one SELECT"),
        (sm.query("DELETE FROM t"), {}, "one SELECT"),
        (sm.query("FROM t WHERE g = ?"), {}, "parameter 1 has no value"),
        ("missing.parquet", {}, "no file 'missing.parquet'"),
        ("s3://bucket/rows.parquet", {}, "no network call"),
        ([1, 2], {}, "got list"),
        (pd.DataFrame({"actual": [float("inf")], "predicted": [1]}), {}, "infinite"),
    ],
)
def test_error_does_not_abort_the_callers_transaction(db, source, arguments, message):
    original_state = get_connection_state(db)
    db.begin()
    db.execute("INSERT INTO t VALUES ('c', 1, 1)")
    with pytest.raises(sm.Error, match=message):
        sm.regression(source, db=db, **arguments)
    assert len(compute_mae_rows("t", db=db)) == 3
    db.rollback()
    assert compute_mae_rows("t", db=db) == EXPECTED_ROWS
    assert get_connection_state(db) == original_state


def test_predicted_columns_of_incompatible_types_are_rejected(db):
    with pytest.raises(sm.Error, match="incompatible types"):
        sm.classes("t", db=db, predicted=["g", "actual"])


@pytest.mark.parametrize("read_only", [False, True])
def test_database_already_open_in_this_process_is_readable(warehouse, read_only):
    warehouse.create_table("t", COLUMNS)
    with duckdb.connect(warehouse.path, read_only=read_only) as connection:
        original_state = get_connection_state(connection)
        assert compute_mae_rows("t", db=warehouse.path) == EXPECTED_ROWS
        assert get_connection_state(connection) == original_state


def test_query_leaves_the_database_file_unchanged_and_unlocked(warehouse):
    warehouse.create_table("t", COLUMNS)
    original_bytes = warehouse.path.read_bytes()
    result = sm.regression("t", db=warehouse.path)
    assert warehouse.path.read_bytes() == original_bytes
    subprocess.run(
        [sys.executable, "-c", f"import duckdb; duckdb.connect({str(warehouse.path)!r})"],
        check=True,
    )
    assert len(result.df()) == 1


def test_concurrent_queries_return_their_own_results():
    frames = [pd.DataFrame({"actual": [0, 0], "predicted": [index, index]}) for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda frame: sm.regression(frame).rows()[0]["mae"], frames)) == list(
            range(12)
        )


def test_result_conversions_agree_after_the_source_is_dropped(db):
    result = sm.regression("t", db=db, by="g")
    db.execute("DROP TABLE t")
    assert result.arrow().to_pylist() == result.pl().to_dicts() == result.rows()
    assert list(result.df().columns) == result.columns
    assert [str(dtype) for dtype in result.df().dtypes[1:4]] == ["int64", "int64", "float64"]
    assert len(result) == 2
    assert "0.500 (1.000)" in repr(result)


def test_html_repr_escapes_markup():
    html = sm.regression(pd.DataFrame(COLUMNS).assign(g="<b>[red]x"), by="g")._repr_html_()
    assert "&lt;b&gt;[red]x" in html


def test_signature_and_docstring_list_the_options():
    assert "baseline_from" in inspect.signature(sm.regression).parameters
    assert "grain: Length of a period" in sm.regression.__doc__


@pytest.mark.parametrize(
    ("arguments", "expected_scan_count"), [({"metrics": "mae", "baseline": "none"}, 1), ({}, 2)]
)
def test_scan_count_depends_only_on_the_requested_metrics(db, arguments, expected_scan_count):
    def count_scans(result):
        return (
            db.execute(f"EXPLAIN (FORMAT JSON) {result.inline_sql}")
            .fetchall()[0][1]
            .count("SEQ_SCAN")
        )

    create_table(
        db, "t", "SELECT i % 3 AS g, i % 2 AS actual, i % 5 AS a, i % 7 AS b FROM range(9999) t(i)"
    )
    shared_options = {"predicted": ["a", "b"], "by": "g", "totals": True}
    assert (
        count_scans(sm.regression("t", db=db, **shared_options, **arguments)) == expected_scan_count
    )
    assert count_scans(sm.classification("t", db=db, average="macro", **shared_options)) == 1


def test_check_returns_the_result_or_raises_failed_or_undecided(db):
    result = sm.regression("t", db=db, by="g")
    assert result.check("mae <= baseline_mae", "n < 2 OR max_error <= baseline_max_error") is result
    with pytest.raises(sm.CheckFailed, match="1 of 2 rows: mae < 0.1\n  g = a, mae = 0.5"):
        result.check("r2 > 0", "mae < 0.1")
    with pytest.raises(sm.CheckUndecided, match="g = b, r2 = NULL"):
        result.check("r2 > 0")
    with pytest.raises(sm.CheckUndecided, match="no rows"):
        sm.regression("t", db=db, where="false").check("n < 200 OR mae < 1")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("maee < 1", "Did you mean 'mae'"),
        ("mae", "not a condition"),
        ("avg(mae) < 1", "one row at a time"),
    ],
)
def test_invalid_check_has_exit_code_2(db, condition, message):
    with pytest.raises(sm.Error, match=message) as raised:
        sm.regression("t", db=db).check(condition)
    assert raised.value.exit_code == 2


@pytest.mark.parametrize("name", ["scores", "out.csv", "out.tsv", "out.jsonl", "out.parquet"])
def test_existing_destination_requires_replace_or_append_mode(db, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    result = sm.regression("t", db=db, by="g")

    def read_destination():
        return db.sql(f"SELECT g, mae FROM '{name}'").fetchall()

    result.write(name)
    with pytest.raises(sm.Error, match="exists.*replace or append"):
        result.write(name)
    result.write(name, mode="append")
    with pytest.raises(sm.Error, match="Cannot append"):
        sm.regression("t", db=db, by="g", metrics="bias").write(name, mode="append")
    assert read_destination() == [("a", 0.5), ("b", 0)] * 2
    result.write(name, mode="replace")
    assert read_destination() == [("a", 0.5), ("b", 0)]
    assert [path.name for path in tmp_path.iterdir()] == [name] * ("." in name)


def test_append_with_a_lossy_cast_or_to_json_is_rejected(db, tmp_path):
    sm.classification("t", db=db, where="actual = 5", positive=5).write("counts")
    weighted = sm.query("SELECT *, 0.5 AS w FROM t WHERE actual = 5")
    with pytest.raises(sm.Error, match="tp is BIGINT, which cannot hold the DOUBLE value 0.5"):
        sm.classification(weighted, db=db, positive=5, weight="w").write("counts", "append")
    with pytest.raises(sm.Error, match="Cannot append to json"):
        sm.regression("t", db=db).write(tmp_path / "new.json", "append")


def test_write_to_an_input_is_rejected(db, tmp_path):
    with pytest.raises(sm.Error, match="is an input"):
        sm.regression("t", db=db).write("main.T", mode="replace")
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(sm.Error, match="is an input"):
        sm.regression(f"{tmp_path}/*.csv").write(tmp_path / "rows.csv", mode="replace")


def test_json_has_null_and_iso_dates(tmp_path):
    frame = pd.DataFrame(
        {"actual": [1], "predicted": [1], "d": pd.to_datetime(["2024-01-31 08:30Z"])}
    )
    sm.regression(frame, by="d", date="d", metrics="r2").write(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {
            "d": "2024-01-31T08:30:00+00:00",
            "period": "2024-01-31",
            "n": 1,
            "n_skipped": 0,
            "r2": None,
            "baseline_r2": None,
        }
    ]


def test_extras_are_imported_lazily_and_errors_name_the_install_command(tmp_path):
    (tmp_path / "rows.csv").write_text("actual,predicted\n1,1\n")
    block_imports = (
        "import sys; sys.modules.update(pyspark=None, vl_convert=None, jinja2=None, altair=None)"
    )
    program = f"{block_imports}; from sqlmetrics.__main__ import main; main()"
    for arguments, install_command in (
        (["regression"], ""),
        (["regression", "--spark", "local"], 'pip install ".[spark]"'),
        (["report", "--task", "regression"], 'pip install ".[report]"'),
    ):
        command = [sys.executable, "-c", program, *arguments, "rows.csv"]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert (process.returncode, install_command in process.stderr) == (
            2 * bool(install_command),
            True,
        )


@pytest.mark.parametrize("timezone", ["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"])
def test_hourly_periods_follow_timezone_transitions_in_any_year(timezone):
    years = (1969, 2009, 2011, 2024, 2040)
    timestamps = pd.DatetimeIndex(
        np.concatenate([pd.date_range(str(year), periods=12_000, freq="47min") for year in years]),
        tz="UTC",
    )
    frame = pd.DataFrame({"timestamp": timestamps, "actual": 1, "predicted": 1})
    hours = sm.classification(frame, date="timestamp", grain="hour", timezone=timezone).df()
    expected = timestamps.tz_convert(timezone).tz_localize(None).floor("h").value_counts()
    assert dict(zip(hours.period, hours.n, strict=True)) == expected.to_dict()


def test_two_pass_query_does_not_materialize_file_rows(tmp_path):
    path = str(tmp_path / "rows.parquet")
    rows = "SELECT 'shop ' || i % 9 AS shop, i % 7 AS actual, i % 7 + 2 AS predicted FROM range(4000000) t(i)"
    duckdb.sql(rows).write_parquet(path)
    with duckdb.connect(config={"memory_limit": "60MB", "temp_directory": "", "threads": 2}) as db:
        for baseline in ({}, {"baseline_from": path, "baseline_by": "shop"}):
            assert list(sm.regression(path, db=db, by="shop", **baseline).df().mae) == [2] * 9


def test_column_names_that_differ_only_in_case_are_not_confused():
    frame = pd.DataFrame({"actual": [1], "Actual": [5], "predicted": [1]})
    with pytest.raises(sm.Error, match="'actual' or 'Actual_1'"):
        sm.regression(frame, actual="Actual")
    assert sm.regression(frame, actual="Actual_1").rows()[0]["mae"] == 4


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin"])
def test_infinite_timestamp_is_rejected_in_any_timezone(timezone):
    rows = sm.query("SELECT 1 AS actual, 1 AS predicted, TIMESTAMPTZ 'infinity' AS scored_at")
    with pytest.raises(sm.Error, match="'scored_at' holds infinity"):
        sm.classification(rows, date="scored_at", timezone=timezone)


def test_unused_polars_column_is_not_converted():
    frame = pl.DataFrame(COLUMNS).with_columns(note=pl.Series([object()] * 4, dtype=pl.Object))
    assert compute_mae_rows(frame) == EXPECTED_ROWS
    with pytest.raises(sm.Error, match="Did you mean 'actual'"):
        compute_mae_rows(pl.DataFrame(COLUMNS), actual="actul")


@pytest.mark.parametrize("in_transaction", [False, True])
def test_type_inference_retry_leaves_the_callers_connection_unchanged(db, tmp_path, in_transaction):
    path = tmp_path / "late.csv"
    path.write_text("actual,predicted\n" + "1,1\n" * 9_999 + ",\n" + "1,0\n")
    original_state = get_connection_state(db)
    if in_transaction:
        db.begin()
    assert sm.classification(path, db=db).rows()[0]["accuracy"] == 0.9999
    assert get_connection_state(db) == original_state


def test_csv_numbers_match_python_repr(tmp_path):
    generator = np.random.default_rng(0)
    errors = [
        0.0,
        1e15,
        1e16,
        1e-4,
        1e-5,
        *(generator.normal(size=300) * 10.0 ** generator.integers(-30, 30, 300)),
    ]
    rows = pd.DataFrame({"g": range(-305, 0), "actual": 0.0, "predicted": errors})
    sm.regression(rows, by="g", metrics="bias", baseline="none").write(tmp_path / "r.csv")
    expected = [f"{g},1,0,{float(error)!r}" for g, error in zip(rows.g, errors, strict=True)]
    assert (tmp_path / "r.csv").read_text().splitlines()[1:] == expected


@pytest.mark.parametrize("scenario", ["autocommit", "transaction", "relation"])
def test_rows_are_sorted_without_preserve_insertion_order(scenario):
    with duckdb.connect(config={"preserve_insertion_order": False, "threads": 4}) as db:
        create_table(
            db,
            "t",
            "SELECT i * 7 % 300000 AS g, 1 AS actual, 2 AS predicted FROM range(300000) t(i)",
        )
        if scenario == "transaction":
            db.begin()
        source = {"source": db.table("t")} if scenario == "relation" else {"source": "t", "db": db}
        frame = sm.regression(**source, by="g", metrics="mae", baseline="none").df()
    assert np.array_equal(frame.g, np.arange(300_000))


def test_callers_pending_result_is_not_discarded(db):
    assert db.execute("FROM range(3)").fetchone() == (0,)
    with pytest.raises(sm.Error, match="unfinished result"):
        compute_mae_rows("t", db=db)
    assert db.fetchall() == [(1,), (2,)]


def test_absolute_path_works_after_the_working_directory_is_deleted(tmp_path, monkeypatch):
    pd.DataFrame(COLUMNS).to_parquet(tmp_path / "rows.parquet")
    (deleted := tmp_path / "deleted").mkdir()
    monkeypatch.chdir(deleted)
    deleted.rmdir()
    assert compute_mae_rows(tmp_path / "rows.parquet") == EXPECTED_ROWS


def test_table_format_is_rejected_for_a_file(tmp_path):
    result = sm.regression(sm.query("SELECT 1 AS actual, 2 AS predicted"))
    with pytest.raises(sm.Error, match="`format` must be .* got 'table'"):
        result.write(tmp_path / "result.txt", format="table")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_a_column_named_like_the_readers_row_count_is_ignored(tmp_path, name):
    duckdb.execute(
        f"COPY (SELECT 1 AS actual, 2 AS predicted, 5 AS {COUNT_COLUMN}) TO '{tmp_path / name}'"
    )
    assert sm.regression(tmp_path / name).rows()[0]["n"] == 1
