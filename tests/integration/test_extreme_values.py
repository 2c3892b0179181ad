"""Nested and long labels, very large scores, and non-finite values in `segments`."""

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import create_table


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("query_name", "rows", "column"),
    [
        ("classes", {"actual": [["a", "b"], ["a"]], "predicted": [["b", "a"], ["a"]]}, "(actual|predicted)"),
        ("confusion", {"actual": [1], "predicted": [{"id": 1}]}, "predicted"),
    ],
)  # fmt: skip
def test_nested_labels_are_rejected(run_query, query_name, rows, column):
    with pytest.raises(sm.Error, match=f"Column '{column}' holds lists, structs or maps"):
        run_query(query_name, rows)


def test_long_label_is_truncated_in_message(run_query):
    labels = ["a" * 1_000_000, "b", "c"]
    with pytest.raises(sm.Error, match=r"actual has 'a{59}\.\.\., 'b', 'c'") as raised:
        run_query("classification", {"actual": labels, "predicted": labels})
    assert len(str(raised.value)) < 500


@pytest.mark.also_on_spark
def test_ranking_metrics_accept_any_finite_score(run_query):
    rows = {"actual": [0, 1, 0, 1], "s": [-1.7e308, 1e299, 1e300, 1.7e308]}
    (row,) = run_query("classification", rows, score="s", metrics=["roc_auc", "ks"])
    assert (row["n"], row["roc_auc"], row["ks"]) == (4, 0.75, 0.5)
    (row,) = run_query("thresholds", score="s", best="f1")
    assert (row["threshold"], row["f1"]) == (1e299, 0.8)


@pytest.mark.parametrize(
    "weak_rows",
    [
        "i % 10 = 0",
        pytest.param("i % 10 > 0 AND i < 150", marks=pytest.mark.slow),
        "i % 10 > 0 AND i >= 850",
    ],
)
def test_segments_treat_nan_as_null_and_condition_selects_same_rows(tmp_path, weak_rows):
    connection = duckdb.connect()

    def find_segments(missing_value):
        rows = f"""SELECT CASE WHEN i % 10 = 0 THEN {missing_value} WHEN i = 1 THEN '-inf' WHEN i = 999 THEN 'inf'
            ELSE CAST(i AS DOUBLE) END AS x, 0 AS actual, i % 3 + 9 * ({weak_rows})::INTEGER AS predicted
            FROM range(1000) t(i)"""
        create_table(connection, "t", rows)
        return sm.segments("t", db=connection, columns="x", metric="mae").rows()

    expected, segments = find_segments("NULL"), find_segments("'nan'")
    assert expected[0]["condition"].count("isfinite") == 0
    connection.execute(f"COPY t TO '{tmp_path}/t.parquet'")
    for segment, expected_segment in zip(segments, expected, strict=True):
        condition, _ = segment.pop("condition"), expected_segment.pop("condition")
        assert segment == pytest.approx(expected_segment)
        for source in ("t", f"'{tmp_path}/t.parquet'"):
            query = f"SELECT count(*), avg(predicted) FROM {source} WHERE {condition}"
            assert connection.sql(query).fetchall() == [
                pytest.approx((segment["n"], segment["mae"]))
            ]


@pytest.mark.slow
def test_segment_names_do_not_depend_on_connection_time_zone():
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'Asia/Tokyo'")
    rows = "SELECT to_timestamp(i // 100 * 3600) AS ts, 0 AS actual, i // 100 * 9 + i % 2 AS predicted FROM range(200) t(i)"
    create_table(connection, "t", rows)
    (row,) = sm.segments("t", db=connection, columns="ts", metric="mae").rows()
    assert row["segment"] == "ts > 1970-01-01 00:00:00+00"
