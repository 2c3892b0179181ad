"""The SQL that users read, and the other files that `make generate` writes."""

import re

import duckdb
import pytest

import sqlmetrics as sm
from scripts.generate import ROOT, generate_files


def test_generated_files_are_current():
    generated = generate_files()
    stale = [path for path, text in generated.items() if (ROOT / path).read_text("utf-8") != text]
    assert stale == [], "run `make generate`"
    assert {f"sql/queries/{path.name}" for path in ROOT.glob("sql/queries/*")} <= generated.keys()


@pytest.mark.parametrize("path", sorted(ROOT.glob("sql/queries/*")), ids=lambda path: path.stem)
def test_each_shown_cte_has_a_comment_and_does_some_work(path):
    ctes = re.findall(r"(?ms)^([^\n]*)\n(\w+) AS [A-Z ]*\(\n(.*?)^\)", path.read_text("utf-8"))
    assert len(ctes) > 5
    for previous_line, name, body in ctes:
        assert previous_line.startswith("-- "), name
        assert not re.fullmatch(r"\s*SELECT\s+\*\s+FROM \S+( AS \w+)?\s*", body), name
    assert [name for _, name, _ in ctes[-2:]] == ["validation_statistics", "validation_error"]


@pytest.mark.parametrize("table", ["predictions", "projected_rows", "training_sums", "result"])
def test_shown_sql_reads_a_table_that_has_the_name_of_a_cte(table):
    connection = duckdb.connect().execute(
        f"CREATE TABLE {table} AS SELECT i AS actual, 2 * i AS predicted FROM range(9) t(i)"
    )
    result = sm.regression(table, db=connection, baseline_from=table)
    assert connection.execute(result.inline_sql).to_arrow_table().to_pylist() == result.rows()


def test_shown_sql_keeps_line_breaks_in_string_literals():
    source = sm.query("SELECT 'a\nb' AS g, 1 AS actual, 2 AS predicted")
    result = sm.regression(source, by="g", where="g = 'a\nb'")
    assert duckdb.connect().execute(result.inline_sql).fetchall()[0][:2] == ("a\nb", 1)


def test_shown_sql_runs_with_a_score_per_class():
    source = sm.query("SELECT i % 3 AS actual, 0.2 AS a, 0.3 AS b, 0.5 AS c FROM range(9) t(i)")
    result = sm.confusion(source, score={0: "a", 1: "b", 2: "c"})
    assert duckdb.connect().execute(result.inline_sql).to_arrow_table().to_pylist() == result.rows()
