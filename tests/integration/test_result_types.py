"""Groups and labels whose types Arrow lacks keep their type and digits in every output."""

import csv
import io
import json
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION

SIZES = "ENUM('small', 'it''s large')"
GROUPS = {
    SIZES: ["small", "it's large"],
    "UUID": [UUID(int=1), UUID(int=2**127)],
    "HUGEINT": [-(10**30) - 1, 10**30 + 1],
    "UHUGEINT": [1, 2**128 - 1],
    "DECIMAL(30,2)": [Decimal("12345678901234567890.01"), Decimal("12345678901234567890.02")],
}


def build_rows_query(type_name, values):
    literals = ", ".join("'" + str(value).replace("'", "''") + "'" for value in values)
    return f"SELECT CAST(unnest([{literals}]) AS {type_name}) AS g, 1 AS actual, 2 AS predicted"


def compute_groups(type_name, values, **arguments):
    query = sm.query(build_rows_query(type_name, values))
    return sm.regression(query, by="g", metrics="mae", **arguments)


@pytest.mark.parametrize(("type_name", "values"), GROUPS.items())
def test_group_keeps_its_values_in_python_and_in_a_table(type_name, values):
    result, expected = compute_groups(type_name, values, totals=True), [*values, None]
    assert [repr(row["g"]) for row in result.rows()] == list(map(repr, expected))
    assert list(map(repr, result.df().g[:2])) == list(map(repr, values))
    assert result.arrow()["g"].to_pylist() == expected
    assert list(map(str, result.pl()["g"])) == list(map(str, expected))
    with duckdb.connect() as db:
        result.write("stored", db=db).write("stored", "append", db=db)
        stored = db.sql("SELECT g FROM stored")
        assert (str(stored.types[0]), stored.fetchall()) == (
            type_name,
            [(v,) for v in expected] * 2,
        )


def test_each_library_gets_its_own_type():
    sizes, identifiers, integers = (
        compute_groups(name, GROUPS[name]) for name in (SIZES, "UUID", "HUGEINT")
    )
    assert sizes.df().g.dtype == pd.CategoricalDtype(GROUPS[SIZES], ordered=True)
    assert (sizes.pl()["g"].dtype, integers.pl()["g"].dtype) == (pl.Enum(GROUPS[SIZES]), pl.Int128)
    assert identifiers.arrow()["g"].type == pa.uuid()
    assert integers.arrow()["g"].type == pa.decimal128(38)


@pytest.mark.parametrize(("type_name", "values"), GROUPS.items())
def test_group_keeps_its_digits_in_every_format(tmp_path, type_name, values):
    def print_result(*flags):
        query = build_rows_query(type_name, values)
        return run_cli("regression", "--query", query, "--by=g", "--metrics=mae", *flags).stdout

    expected = list(map(str, values))
    assert [str(row["g"]) for row in json.loads(print_result("--format=json"))] == expected
    assert [
        row["g"] for row in csv.DictReader(io.StringIO(print_result("--format=csv")))
    ] == expected
    assert expected[1] in print_result("--format=markdown")
    assert expected[1] in print_result("--format=table").replace(",", "")
    path = tmp_path / "result.parquet"
    for _ in range(2):
        print_result("--output", path, "--mode=append")
    assert [str(g) for (g,) in duckdb.sql(f"SELECT g FROM '{path}'").fetchall()] == expected * 2


@pytest.mark.parametrize("type_name", ["UUID", "HUGEINT", "UHUGEINT"])
def test_labels_keep_their_type(type_name):
    query = sm.query(build_rows_query(type_name, GROUPS[type_name]))
    rows = sm.classes(query, actual="g", predicted="g").rows()
    assert [repr(row["class"]) for row in rows] == list(map(repr, GROUPS[type_name]))


def test_appended_enum_adds_its_new_values_but_text_does_not():
    with duckdb.connect() as db:
        compute_groups(SIZES, ["small"]).write("stored", db=db)
        compute_groups("ENUM('tiny', 'small')", ["tiny"]).write("stored", "append", db=db)
        with pytest.raises(sm.Error, match="cannot hold the VARCHAR value huge"):
            compute_groups("VARCHAR", ["huge"]).write("stored", "append", db=db)
        assert db.sql("SELECT g FROM stored").fetchall() == [("small",), ("tiny",)]


@pytest.mark.slow
def test_history_keeps_uuid_groups_and_continues_when_they_become_text(job):
    job.execute_sql("ALTER TABLE predictions ALTER model TYPE UUID USING md5(model)")
    job.write_config(churn=CHURN_EVALUATION | {"by": "model"}).run_evaluations()
    assert isinstance(job.query_history(grain="all").rows()[0]["model"], UUID)
    job.execute_sql("""ALTER TABLE predictions ALTER model TYPE VARCHAR;
        UPDATE predictions SET model = 'v3' WHERE id = 1""")
    job.run_evaluations()
    assert [row["n"] for row in job.query_history(grain="all").rows() if row["model"] == "v3"] == [
        1
    ]


def test_arrow_settings_of_the_connection_change_no_value():
    with duckdb.connect(config={"arrow_lossless_conversion": True}) as db:
        frame = compute_groups("BOOLEAN", [True], db=db).pl()
    assert frame["g"].dtype == pl.Boolean


@pytest.mark.slow
def test_order_of_tagged_groups_does_not_need_preserve_insertion_order():
    with duckdb.connect(config={"preserve_insertion_order": False, "threads": 4}) as db:
        db.execute("""CREATE TABLE t AS SELECT CAST(i * 7 % 150000 AS HUGEINT) AS g, 1 AS actual,
            2 AS predicted FROM range(150000) t(i)""")
        groups = sm.regression("t", db=db, by="g", metrics="mae", baseline="none").pl()["g"]
    assert groups.is_sorted()
