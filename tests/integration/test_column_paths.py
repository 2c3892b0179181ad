"""Paths into struct and list columns, wherever a column is named."""

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_via_cli

ROWS = """SELECT i AS id, {'Y': i, 'g': 'a', 'it''s': 2} AS meta, [{'b': i + 1}] AS a,
    [i, i + 2][:i % 2 + 1] AS p, [i]::INT[1] AS fixed, 'text' AS s, 0 AS "meta.z" FROM range(4) t(i)"""
ARGUMENTS = {"actual": "meta.y", "predicted": ["a[1].b", "p[2]"], "by": "meta.g", "metrics": "mae"}
EXPECTED = [("a", "a[1].b", 4, 1), ("a", "p[2]", 2, 2)]


@pytest.fixture(scope="module")
def db():
    return duckdb.connect().execute(f"CREATE TABLE t AS {ROWS}; CREATE VIEW result AS FROM t")


def select_values(rows):
    return [(row["meta.g"], row["model"], row["n"], row["mae"]) for row in rows]


@pytest.mark.parametrize(
    "kind", ["table", "view", "query", "relation", "pandas", "polars", "parquet"]
)
def test_paths_in_each_kind_of_source(db, tmp_path, kind):
    db.table("t").write_parquet(path := str(tmp_path / "t.parquet"))
    source = {
        "table": lambda: "t",
        "view": lambda: "result",
        "query": lambda: sm.query("FROM t WHERE id > ?", [-1]),
        "relation": lambda: db.table("t"),
        "pandas": lambda: db.table("t").df(),
        "polars": lambda: db.table("t").pl(),
        "parquet": lambda: path,
    }[kind]()
    result = sm.regression(source, db=None if kind == "relation" else db, **ARGUMENTS)
    assert select_values(result.rows()) == EXPECTED
    if kind in ("view", "parquet"):
        assert db.execute(result.inline_sql).to_arrow_table().to_pylist() == result.rows()


def test_paths_on_the_command_line(warehouse):
    warehouse.create_table("t", ROWS)
    assert (
        select_values(run_via_cli(warehouse, "regression", "t", ARGUMENTS).to_pylist()) == EXPECTED
    )


def test_paths_in_labels_and_baseline_from(db):
    labels = sm.query("SELECT {'y': id + 4} AS meta, fixed FROM t")
    arguments = {"actual": "meta.y", "predicted": "id", "key": "fixed[1]", "metrics": "mae"}
    (row,) = sm.regression("t", db=db, labels=labels, baseline_from="t", **arguments).rows()
    assert (row["mae"], row["baseline_mae"]) == (4, 5.5 - 1.5)


def test_column_with_the_exact_name_wins(db):
    source = sm.query("""SELECT {'y': 5} AS meta, 1 AS "meta.y", 0 AS predicted""")
    assert sm.regression(source, actual="meta.y", metrics="mae").rows()[0]["mae"] == 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("meta.score", r"for `actual`: 'meta' has no field 'score'. Choose from: Y, g, it's\."),
        ("a[1].c", r"'a\[1\]' has no field 'c'. Choose from: b\."),
        ("s[1]", "'s' is VARCHAR, not a struct or a list"),
        ("meta.g[1]", "'meta.g' is VARCHAR"),
        ("id.x", "'id' is BIGINT"),
        ("meta[1]", "is a struct. Name a field, as in meta.Y"),
        ("a.b", r"is a list. Name an element by its index from 1, as in a\[1\]"),
        ("p[0]", "list indexes start at 1"),
        ("fixed[2]", "has only 1 element"),
        (
            "metas",
            r"no column 'metas'.* Did you mean 'meta'\? Choose from: id, meta, a, p, fixed, s, meta.z\.",
        ),
    ],
)
def test_invalid_path_is_rejected(db, path, message):
    with pytest.raises(sm.Error, match=message):
        sm.regression("t", db=db, actual=path, predicted="id")


def test_list_of_columns_is_short():
    source = sm.query(f"SELECT {', '.join(f'1 AS c{index}' for index in range(500))}")
    with pytest.raises(sm.Error, match=r"Choose from: c0, c1, .*, c11 and 488 more\.$"):
        sm.regression(source)
