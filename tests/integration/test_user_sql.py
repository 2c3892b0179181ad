"""The SQL that users write: conditions, queries and their parameters."""

import datetime
import decimal
import functools

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sqlmetrics as sm
from sqlmetrics.backends.duckdb.conditions import MAX_CONDITION_DEPTH, list_filter_columns
from tests.support.interfaces import format_flags, run_cli, run_via_cli
from tests.support.jobs import CHURN_EVALUATION

ROWS = """SELECT i AS id, i AS actual, i + 1 AS predicted, i % 2 AS map, i % 3 AS "drop", 'g' || i % 2 AS g,
    [i, NULL] AS l, {'region': i % 4} AS meta FROM range(12) t(i)"""
# The row count does not need a baseline, whose SQL would take longer to write.
COUNT_ONLY = {"metrics": "mae", "baseline": "none"}


@pytest.fixture
def db():
    with duckdb.connect() as connection:
        yield connection.execute(f"CREATE TABLE t AS {ROWS}")


def count_rows(source, db, **arguments):
    """Return `n`, which the shown SQL must also give in both of its forms."""
    result = sm.regression(source, db=db, **COUNT_ONLY, **arguments)
    assert db.execute(result.inline_sql).to_arrow_table().to_pylist() == result.rows()
    assert db.execute(result.sql, result.params).to_arrow_table().to_pylist() == result.rows()
    return result.rows()[0]["n"]


@pytest.mark.parametrize(
    "where",
    [
        "map = 1 AND drop > 0",
        "t.id > 3 AND main.t.map = 1 -- comment",
        "EXISTS (FROM t AS other WHERE other.id = t.id + 9)",
        "source.id < 2 OR meta.region = 1",
        "id = (SELECT nullif(id, 0) AS k FROM t ORDER BY k NULLS LAST LIMIT 1)",
        "[x FOR x IN l IF x > 8] <> [] OR g.upper() = $$G1$$",
    ],
)
def test_where_selects_the_rows_that_duckdb_does(db, where):
    db.execute("SET default_null_order = 'nulls_first'")
    table = "t AS source" if "source." in where else "t"
    ((expected,),) = db.execute(f"SELECT count(*) FROM {table} WHERE {where}").fetchall()
    assert 0 < count_rows("t", db, where=where) == expected


def test_where_names_the_table_beside_other_filters_and_paths(warehouse):
    warehouse.create_table("t", f"SELECT *, DATE '2024-01-01' + id::INT AS day FROM ({ROWS})")
    arguments = {"where": "t.map = 1 OR drop = 9", "by": "meta.region", "date": "day"}
    rows = run_via_cli(
        warehouse, "regression", "t", arguments | {"since": "2024-01-03", "grain": "all"}
    )
    assert (rows["meta.region"].to_pylist(), rows["n"].to_pylist()) == ([1, 3], [2, 3])


@pytest.mark.slow
def test_history_condition_is_not_rewritten(job):
    job.write_config(churn=CHURN_EVALUATION)
    job.run_evaluations(as_of="2024-01-21")
    rows = job.query_history(where="[x FOR x IN [model.upper()]] = ['V1'] -- comment").rows()
    assert rows == job.query_history(where="model = 'v1'").rows() != []


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "-- only",
            "id >",
            "id > 1;",
            "true) OR (true",
            "id, true",
            "SELECT true",
            "true /* open",
        ),
        *("true THEN 1 WHEN true", "true THEN 1 END; SELECT CASE WHEN true", "id = ?", "id = $x"),
    ],
)
def test_invalid_condition_is_rejected_without_aborting_a_transaction(db, text):
    db.begin()
    with pytest.raises(sm.Error, match="`where` must be one SQL condition"):
        sm.regression("t", db=db, where=text)
    assert db.execute("SELECT 1").fetchall() == [(1,)]


def test_unknown_name_in_a_call_does_not_abort_a_transaction(db):
    db.begin()
    with pytest.raises(sm.Error, match="is_nan"):
        sm.regression("t", db=db, where="is_nan(id)")
    assert db.execute("SELECT 1").fetchall() == [(1,)]


def test_subject_to_is_not_rewritten(run_query):
    columns = {"actual": [0, 1, 0, 1], "s": [0.1, 0.4, 0.6, 0.9]}
    subject_to = "[x FOR x IN [fp]].list_max() = 0 -- no false positives"
    (row,) = run_query("thresholds", columns, score="s", best="recall", subject_to=subject_to)
    assert row["threshold"] == 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "where",
    [
        " OR ".join(f"id = {number}" for number in range(9, 1200)),
        f"id IN ({', '.join(map(str, range(9, 2000)))})",
        functools.reduce(lambda left, number: f"({left} OR id = {number})", range(9, 800), "false"),
        "id" + " + 0" * (MAX_CONDITION_DEPTH - 5) + " > 8",
    ],
    ids=["or", "in", "nested or", "sum"],
)
def test_long_condition_is_accepted(db, where):
    assert sm.regression("t", db=db, where=where, **COUNT_ONLY).rows()[0]["n"] == 3


@pytest.mark.parametrize("depth", [MAX_CONDITION_DEPTH + 1, 20_000])
@pytest.mark.parametrize(("prefix", "suffix"), [("(", ")"), ("NOT ", ""), ("", "::INT")])
def test_deep_condition_is_rejected(db, depth, prefix, suffix):
    with pytest.raises(sm.Error, match="nested more than 900 levels deep") as raised:
        sm.regression("t", db=db, where=f"{prefix * depth}id{suffix * depth}")
    assert len(str(raised.value)) < 200


@pytest.mark.parametrize(
    ("where", "columns"),
    [
        ("map > drop AND t.region = meta.region", ("map", "drop", "t.region", "meta.region")),
        ("list_filter(l, lambda x, i: x.a > i + k) = [y FOR y IN m]", ("l", "k", "m")),
        ("a IN (SELECT b FROM c) AND day < current_date", ("a", "day")),
        ("name.lower() = main.upper(\"x y\") AND (j -> 'k') = '1'", ("name", "x y", "j")),
    ],
)
def test_filter_columns(where, columns):
    assert sorted(list_filter_columns(where)) == sorted(columns)


@pytest.mark.parametrize(
    ("text", "params", "expected"),
    [
        ("FROM t WHERE id > ?2 AND id < ?1::INT AND id <> ?2 + ? LIMIT?", [9, 2, 1, 99], 5),
        ("FROM t WHERE g <> 'é?' AND id>$a+$b; -- $c", {"a": 10, "b": -2}, 3),
        ("FROM t WHERE to_days(id::INT) < ?", [datetime.timedelta(days=2, hours=1)], 3),
        ("FROM t WHERE to_hours(id) < ?", [pd.Timedelta(hours=4)], 4),
        ("FROM t WHERE id IN ? AND id > ?", [np.array([1, 2, 3]), np.int64(1)], 2),
        ("FROM t WHERE id IN ? OR id IN ?", [pd.Series([1, 2]), pa.array([3])], 3),
        ("FROM t WHERE id / 10 IN ? OR g IN ?", [(0.1, 0.3), {"it's", "\0"}], 2),
        ("FROM t WHERE id BETWEEN ? AND ?", np.array([1, 2]), 2),
        ("FROM t WHERE id < ?['a'] * ?", [{"a": 2}, decimal.Decimal("1.5")], 3),
    ],
)
def test_query_parameters(db, text, params, expected):
    assert count_rows(sm.query(text, params), db) == expected


def test_parameter_without_a_sql_type_is_rejected(db):
    with pytest.raises(sm.Error, match="type object has no SQL type"):
        sm.regression(sm.query("FROM t WHERE id = ?", [object()]), db=db)


def test_query_with_an_unclosed_comment_is_rejected(db):
    with pytest.raises(sm.Error, match="Could not read the query"):
        sm.regression(sm.query("FROM t /* WHERE id > 3"), db=db)


def test_pivot_is_a_source(db):
    db.execute(
        """CREATE TABLE long AS UNPIVOT (SELECT id, actual, predicted, DATE '2024-01-01' + id::INT AS day FROM t)
        ON actual, predicted INTO NAME kind VALUE v"""
    )
    source = sm.query("PIVOT (FROM long WHERE id < ?) ON kind USING sum(v);", [5])
    assert count_rows(source, db, date="day", since="2024-01-02", grain="all") == 4
    with pytest.raises(sm.Error, match="input|reads"):
        sm.regression(source, db=db).write("long", "replace")


@pytest.mark.parametrize(
    "text",
    ["CREATE TABLE u AS PIVOT t ON g USING sum(id)", "PIVOT t ON g USING sum(id); DROP TABLE t"],
)
def test_other_statement_with_a_pivot_is_rejected(db, text):
    with pytest.raises(sm.Error, match="exactly one SELECT"):
        sm.regression(sm.query(text), db=db)
    assert db.execute("SHOW TABLES").fetchall() == [("t",)]


@pytest.mark.parametrize("extension", [pytest.param("csv", marks=pytest.mark.slow), "parquet"])
def test_shown_sql_keeps_line_breaks_in_all_text(tmp_path, extension):
    text = "a \n\n  b"
    path = tmp_path / f"{text}.{extension}"
    frame = pd.DataFrame(
        {text: [text, "no", "x"], "s": [0.9, 0.1, 0.2], f"{text}2": [text, text, "x"]}
    )
    duckdb.connect().register("frame", frame).execute(f"COPY frame TO '{path}'")
    arguments = {"actual": text, "score": "s", "positive": text, "by": f"{text}2"}
    arguments["where"] = f"\"{text}2\" = '{text}'"
    labels = sm.query(f'SELECT 0.9::DOUBLE AS s, ? AS "{text}" UNION SELECT 0.1, ?', [text, "no"])
    for extra in ({}, {"labels": labels, "key": "s"}):
        result = sm.classification(path, metrics="f1", **arguments, **extra)
        assert [(row["n"], row["f1"]) for row in result.rows()] == [(2, 1)]
        assert (
            duckdb.connect().execute(result.inline_sql).to_arrow_table().to_pylist()
            == result.rows()
        )
    flags = format_flags(arguments | {"by": [arguments["by"]]})
    shown_sql = run_cli(
        "classification", path, "--metrics=f1", "--show-sql", "--inline", *flags
    ).stdout
    assert duckdb.connect().execute(shown_sql).to_arrow_table().to_pylist() == result.rows()
