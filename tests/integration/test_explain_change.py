"""`explain_change` through each interface: its segments, its accounting, its errors and its output."""

import datetime

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import fetch_arrow, format_macro_call, run_cli

SPLIT = {"date": "day", "split": "2024-01-16"}
# 30 days. From the 16th, predictions in the west are random.
ROWS = """SELECT i AS id, DATE '2024-01-01' + CAST(i % 30 AS INTEGER) AS day,
    ['north', 'south', 'west', NULL][CAST(hash(i || '/1') % 4 AS INTEGER) + 1] AS region,
    ['a', 'it''s'][CAST(hash(i || '/2') % 2 AS INTEGER) + 1] AS plan,
    CAST(hash(i || '/3') % 3 = 0 AS INTEGER) AS actual,
    CASE WHEN region = 'west' AND i % 30 >= 15 OR hash(i || '/4') % 5 = 0 THEN CAST(hash(i || '/5') % 2 AS INTEGER)
        ELSE actual END AS predicted,
    CAST(hash(i || '/6') % 60 AS INTEGER) AS age, hash(i || '/7') % 100000 / 7 AS spend, i % 200 AS customer
    FROM range(3000) t(i)"""


def sum_effects(rows, column_name):
    return sum(r["mix_effect"] + r["rate_effect"] for r in rows if r["column_name"] == column_name)


def assert_equal_rows(actual, expected):
    assert len(actual) == len(expected) > 0
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row == {
            name: pytest.approx(value, rel=1e-7, abs=1e-12) if isinstance(value, float) else value
            for name, value in expected_row.items()
        }


def test_the_cause_is_first_and_each_column_adds_up(run_query):
    columns = ["plan", "age", "region", "spend"]
    rows = run_query("explain_change", ROWS, metric="f1", columns=columns, **SPLIT)
    first = rows[0]
    assert list(first)[:10] == [
        *("column_name", "segment", "n_before", "n_after", "value_before", "value_after"),
        *("mix_effect", "rate_effect", "p_value", "condition"),
    ]
    assert (first["column_name"], first["segment"], first["verdict"]) == ("region", "west", "worse")
    for name in columns:
        change = first["overall_after"] - first["overall_before"]
        assert sum_effects(rows, name) == pytest.approx(change, abs=1e-12)
        effects = [
            abs(r["mix_effect"] + r["rate_effect"]) for r in rows if r["column_name"] == name
        ]
        assert effects == sorted(effects, reverse=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"metric": "wape", "actual": "spend", "predicted": "age", "weight": "customer"},
        {
            "metric": "recall",
            "cluster": "customer",
            "by": "plan",
            "predicted": ["predicted", "actual"],
        },
        {"metric": "accuracy", "key": ["customer", "day"], "actual": "plan", "predicted": "plan"},
    ],
)
def test_interfaces_agree(run_query, warehouse, arguments):
    arguments |= {"columns": ["region", "spend"], **SPLIT}
    rows = run_query("explain_change", ROWS, **arguments)
    assert_equal_rows(rows, sm.explain_change("predictions", db=warehouse.path, **arguments).rows())


TYPED_VALUES = {
    "text": "CASE WHEN id % 7 > 0 THEN ['', 'NULL', 'o''k'][id % 3 + 1] END",
    'quoted "name"': "id % 2 = 0",
    "few": "CAST(id % 4 / 10 AS FLOAT)",
    "integer": "CASE WHEN id % 9 > 0 THEN id * 1000003 - 99999 END",
    "special": "CASE id % 11 WHEN 0 THEN 'nan' WHEN 1 THEN 'inf' WHEN 2 THEN '-inf' WHEN 3 THEN NULL ELSE spend END",
    "tiny": "1 + spend / 1e16",
    "single": "CAST(spend AS FLOAT)",
    "decimal": "CAST(spend AS DECIMAL(7, 2))",
    "saturated": "least(id, 50)",
    "date": "day",
    "zoned": "TIMESTAMPTZ '2024-01-01 00:00:00+02' + to_minutes(id)",
    "enum": "CAST(plan AS ENUM('it''s', 'a'))",
    "list": "[plan]",
    "uuid": "CAST(md5(plan) AS UUID)",
    "time": "TIME '08:00' + to_hours(id % 2)",
    "empty": "CAST(NULL AS DOUBLE)",
}


def test_conditions_select_each_segments_rows(run_query, warehouse):
    values = ", ".join(
        f'{sql} AS "{name.replace('"', '""')}"' for name, sql in TYPED_VALUES.items()
    )
    source = f"SELECT day, actual, predicted, {values} FROM ({ROWS})"
    arguments = {"metric": "accuracy", "columns": list(TYPED_VALUES), **SPLIT}
    rows = run_query("explain_change", source, **arguments)
    counts = ", ".join(
        f"count(*) FILTER ({row['condition']}) AS n{i}" for i, row in enumerate(rows)
    )
    (expected,) = warehouse.fetch_arrow(f"SELECT {counts} FROM predictions").to_pylist()
    assert [row["n_before"] + row["n_after"] for row in rows] == list(expected.values())
    segment_counts = {name: sum(r["column_name"] == name for r in rows) for name in TYPED_VALUES}
    assert [segment_counts[name] for name in ("text", "few", "integer", "decimal")] == [4, 4, 6, 5]
    assert_equal_rows(rows, sm.explain_change("predictions", db=warehouse.path, **arguments).rows())


def test_rows_without_a_label_or_a_date_are_skipped(run_query):
    source = f"""SELECT * REPLACE (CASE WHEN id % 7 > 0 THEN day END AS day,
        CASE WHEN id % 11 > 0 THEN actual END AS actual) FROM ({ROWS})"""
    skipped_count = sum(not (i % 7 and i % 11) for i in range(3000))
    for metric in ("recall", "mae"):
        rows = run_query("explain_change", source, metric=metric, columns="region", **SPLIT)
        assert {(row["n"], row["n_skipped"]) for row in rows} == {
            (3000 - skipped_count, skipped_count)
        }
        assert sum(row["n_before"] + row["n_after"] for row in rows) == 3000 - skipped_count


def test_the_split_is_the_first_moment_of_the_later_period(run_query):
    times = ["2024-01-15 22:59:59+00", "2024-01-15 23:00:00+00", "2024-01-16 00:00:00+00"]
    columns = {
        "day::TIMESTAMPTZ": times,
        "actual": [1] * 3,
        "predicted": [1] * 3,
        "plan": ["a"] * 3,
    }
    arguments = {"metric": "accuracy", "columns": "plan", "timezone": "Europe/Paris", **SPLIT}
    (row,) = run_query("explain_change", columns, **arguments)
    assert (row["n_before"], row["n_after"], row["p_value"]) == (1, 2, None)


def test_an_empty_period_has_no_effects(run_query):
    rows = run_query(
        "explain_change", ROWS, metric="f1", columns="plan", date="day", split="2025-01-01"
    )
    assert {(r["n_after"], r["mix_effect"], r["rate_effect"], r["p_value"]) for r in rows} == {
        (0, None, None, None)
    }


def test_one_undefined_row_leaves_the_change_undefined(run_query):
    source = (
        f"SELECT * REPLACE (CASE WHEN id = 20 THEN 0 ELSE spend + 1 END AS spend) FROM ({ROWS})"
    )
    arguments = {"metric": "mape", "actual": "spend", "predicted": "id", "columns": "plan", **SPLIT}
    rows = run_query("explain_change", source, **arguments)
    assert sorted(row["value_after"] is None for row in rows) == [False, True]
    assert {(r["overall_after"], r["mix_effect"], r["rate_effect"]) for r in rows} == {(None,) * 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "roc_auc"}, "metric.? must be one of accuracy"),
        ({"split": "soon"}, "split.? must be a date"),
        ({"split": None}, "split.? is required"),
        ({"date": None}, "date.? is required"),
        ({"date": "plan"}, "not a date"),
        ({"columns": ["plan", "PLAN"]}, "once"),
        ({"columns": "regoin"}, "regoin"),
        ({"metric": "mae", "positive": 1}, "is for classification"),
        ({"metric": "mae", "weight": "negative"}, "negative value"),
        ({"metric": "brier", "score": "age"}, "outside 0 to 1"),
        ({"predicted": "age"}, "age"),
        ({"by": "segment"}, "two columns named"),
    ],
)
def test_invalid_input_is_an_error(run_query, arguments, message):
    arguments = {"metric": "f1", "columns": "plan", **SPLIT} | arguments
    source = f"SELECT *, -1 AS negative, plan AS segment FROM ({ROWS})"
    with pytest.raises(sm.Error, match=message):
        run_query("explain_change", source, **{k: v for k, v in arguments.items() if v is not None})


def test_labels_are_joined(run_query, warehouse):
    warehouse.create_table("joined", ROWS)
    warehouse.create_table("outcomes", "SELECT id, actual FROM joined")
    arguments = {"metric": "f1", "columns": ["region", "spend", "actual"], **SPLIT}
    source = "SELECT * EXCLUDE (actual) FROM joined"
    rows = run_query("explain_change", source, labels="outcomes", key="id", **arguments)
    assert_equal_rows(rows, sm.explain_change("joined", db=warehouse.path, **arguments).rows())


def test_a_count_stands_for_that_many_rows(warehouse):
    warehouse.create_table("counted", f"SELECT *, id % 4 AS copies FROM ({ROWS})")
    warehouse.create_table(
        "expanded", "SELECT counted.* FROM counted, range(3) t(i) WHERE i < copies"
    )
    for metric in ("f1", "mae"):
        arguments = {"metric": metric, "columns": ["region", "age"], "db": warehouse.path, **SPLIT}
        assert_equal_rows(
            sm.explain_change("counted", count="copies", **arguments).rows(),
            sm.explain_change("expanded", **arguments).rows(),
        )


@pytest.fixture
def arguments(warehouse):
    warehouse.create_table("predictions", ROWS)
    return {
        "db": warehouse.path,
        "metric": "f1",
        "date": "day",
        "split": datetime.date(2024, 1, 16),
    }


def test_the_command_prints_a_table_and_checks_it(arguments):
    flags = [f"--{name}={value}" for name, value in arguments.items()]
    command = ["explain-change", "predictions", *flags, "--columns=plan,region"]
    failed = run_cli(*command, "--check", "verdict <> 'worse'")
    assert failed.exit_code == 1
    assert failed.stdout.startswith("f1 fell from 0.")
    assert failed.stdout.index("west") < failed.stdout.index("it's")
    assert "column_name = region, segment = west, verdict = worse" in failed.stderr
    assert run_cli(*command, "--check", "mix_effect > -0.02").exit_code == 0
    assert "never equals 'wrose'" in run_cli(*command, "--check", "verdict <> 'wrose'").stderr
    assert "no valid row after --split" in run_cli(*command, "--split=2030-01-01").stderr


def test_the_waterfall_leads_from_one_value_to_the_other(arguments):
    source = sm.query("SELECT *, 'c' || customer AS name FROM predictions")
    result = sm.explain_change(source, columns="name", **arguments)
    assert "... and 140 more rows" in repr(result)
    spec, first = result.plot().to_dict(), result.rows()[0]
    bars = spec["data"].get("values") or spec["datasets"][spec["data"]["name"]]
    assert bars[-1]["segment"] == "193 others"
    assert [bar["x"] for bar in bars[1:]] == [bar["x2"] for bar in bars[:-1]]
    assert (bars[0]["x"], bars[-1]["x2"]) == pytest.approx(
        (first["overall_before"], first["overall_after"])
    )
    assert (
        len(sm.explain_change(source, columns="region", by="plan", **arguments).plot().concat) == 2
    )
    with pytest.raises(sm.Error, match="no change to plot"):
        sm.explain_change(source, columns="plan", **arguments | {"split": "2030-01-01"}).plot()


FILE_VALUES = {
    "price": "printf('%.2f', spend)",
    "integer_or_na": "CASE WHEN id % 9 = 0 THEN 'NA' ELSE CAST(age AS VARCHAR) END",
    "float_or_nan": "CASE WHEN id % 9 = 0 THEN 'NaN' ELSE CAST(spend - 99 AS VARCHAR) END",
    "code": "lpad(CAST(age AS VARCHAR), 3, '0')",
    "country": "['NA', ' DE', 'FR', ''][id % 4 + 1]",
    "answer": "['yes', 'no'][id % 2 + 1]",
    "flag": "['True', 'false'][id % 2 + 1]",
    "iso_date": "CAST(day AS VARCHAR)",
}
LOCALIZED_VALUES = {
    "comma": "replace(printf('%.2f', spend), '.', ',')",
    "local": "strftime(day, '%d.%m.%Y')",
}


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_a_macro_reads_a_file_like_python_or_raises(connection, tmp_path, extension):
    path, values = str(tmp_path / f"rows.{extension}"), FILE_VALUES | LOCALIZED_VALUES
    columns = ", ".join(f"{sql} AS {name}" for name, sql in values.items())
    file_format = extension.removesuffix("l")
    connection.execute(
        f"COPY (SELECT *, {columns} FROM ({ROWS})) TO '{path}' (FORMAT {file_format})"
    )
    rejected = {
        "csv": [*LOCALIZED_VALUES],
        "jsonl": ["price", "integer_or_na", "float_or_nan", "flag", "iso_date", *LOCALIZED_VALUES],
        "parquet": [],
    }[extension]

    def run_macro(**arguments):
        return fetch_arrow(
            connection, format_macro_call("explain_change", path, arguments)
        ).to_pylist()

    arguments = {"metric": "f1", **SPLIT}
    names = ["spend", "age", "region", *(name for name in values if name not in rejected)]
    expected = sm.explain_change(path, columns=names, **arguments).rows()
    assert_equal_rows(run_macro(columns=names, **arguments), expected)
    for name in rejected:
        with pytest.raises(duckdb.Error, match=f"Column '{name}' has"):
            run_macro(columns=name, **arguments)
