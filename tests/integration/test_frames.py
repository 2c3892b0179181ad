"""Frames as sources: their types, unused columns, streams and lazy frames."""

import datetime
import subprocess
import sys
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import sqlmetrics as sm
from sqlmetrics.readers.frames import make_rereadable, project_frame

COLUMNS = {"actual": [1.0, 3.0, 5.0], "predicted": [2.0, 3.0, 7.0], "g": ["a", "a", "b"]}


class OneShotStream:
    def __init__(self, table):
        self._reader = pa.table(table).to_reader()

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__()


def build_values_with_outlier(common_value, rare_value):
    """Return an object column whose one rare value is outside DuckDB's sample."""
    return pd.Series([*[common_value] * 5001, rare_value, *[common_value] * 5001], dtype=object)


def compute_row(source, **arguments):
    (row,) = sm.regression(source, **arguments).rows()
    return row


@pytest.mark.parametrize(
    ("common_value", "rare_value", "expected"),
    [
        (1, 1.4, 0.4),
        (Decimal(1), Decimal("1.4"), 0.4),
        (Decimal(1), 1.4, 0.4),
        (1, Decimal(1001), 1000),
        (True, 1.4, 0.4),
        (True, 3, 2),
        (1, 2**40 + 1, 2**40),
        (np.int64(1), np.float32(1.5), 0.5),
        (Decimal(1), Decimal("NaN"), 0),
        (pd.NA, 1.4, 0.4),
        (1, 2**63 + 1, 2**63),
        (1.0, np.array(1.4), 0.4),
    ],
)
def test_type_of_an_object_column_holds_every_row(common_value, rare_value, expected):
    frame = pd.DataFrame(
        {"actual": build_values_with_outlier(common_value, rare_value), "predicted": 1}
    )
    assert compute_row(frame, metrics="max_error")["max_error"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("common_value", "rare_value", "condition"),
    [
        ({"a": 1}, {"a": 1.4}, "x.a = 1.4"),
        ({"a": None}, {"b": "text", "a": 1.4}, "x.a + 1 > 2"),
        ({"a": {"b": [1]}}, {"a": {"b": [1, np.float64(1.4)]}}, "x.a.b[2] = 1.4"),
        ([1, 1], (1, 1.4), "x[2] = 1.4"),
        ([], [1, 1.4], "x[2] = 1.4"),
        (np.array([1, 1]), np.array([1, 1.4]), "x[2] = 1.4"),
        (1, "1.4", "x = '1.4'"),
        (np.nan, 2**53 + 1, "x % 2 = 1"),
        (None, datetime.date(2024, 1, 2), "day(x) = 2"),
        (datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 5), "hour(x) = 5"),
    ],
)
def test_rare_nested_text_or_time_value_is_kept(common_value, rare_value, condition):
    frame = pd.DataFrame(
        {"x": build_values_with_outlier(common_value, rare_value), "actual": 1, "predicted": 1}
    )
    with duckdb.connect(config={"pandas_analyze_sample": 1}) as db:
        assert compute_row(frame, where=condition, metrics="mae", db=db)["n"] == 1


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype([2**53, 2**53 + 1])])
def test_large_integer_groups_beside_a_missing_value_stay_distinct(dtype):
    groups = [2**53, 2**53 + 1, None]
    frame = pd.DataFrame(
        {"g": pd.Series(groups, dtype=object).astype(dtype), "actual": 1, "predicted": 1}
    )
    assert [row["g"] for row in sm.regression(frame, by="g").rows()] == groups


def create_frames_with_unsupported_columns():
    arrow_table = pa.table(
        COLUMNS
        | {
            "x_half": pa.array([[1.0]] * 3, pa.list_(pa.float16())),
            "x_decimal": pa.array([Decimal(1)] * 3, pa.decimal256(50, 1)),
        }
    )
    polars_frame = pl.DataFrame(COLUMNS).with_columns(
        x_object=pl.Series([object()] * 3, dtype=pl.Object),
        x_integer=pl.lit(1, pl.Int128),
        x_null=None,
    )
    return {
        "pandas": pd.DataFrame(COLUMNS).assign(
            x_complex=1j,
            x_sparse=pd.arrays.SparseArray([0, 0, 1]),
            x_mixed=[{"a": 1, "A": 2}, [1], object()],
            x_swapped=np.ones(3, ">f8"),
        ),
        "polars": polars_frame,
        "lazy": polars_frame.lazy(),
        "arrow": arrow_table,
        "stream": OneShotStream(arrow_table),
        "dataset": pyarrow.dataset.dataset(arrow_table),
        "dict": COLUMNS | {"x_complex": np.full(3, 1j)},
    }


@pytest.mark.parametrize("kind", list(create_frames_with_unsupported_columns()))
def test_unused_column_of_an_unsupported_type_has_no_effect(kind):
    def create_frame():
        return create_frames_with_unsupported_columns()[kind]

    assert compute_row(create_frame(), actual="ACTUAL")["mae"] == 1
    for condition in ("G = 'a'", "COLUMNS('^g$') = 'a'", "source.g = 'a'"):
        assert compute_row(create_frame(), where=condition)["mae"] == 0.5
    with pytest.raises(sm.Error, match="Did you mean 'actual'"):
        compute_row(create_frame(), actual="actul")
    with pytest.raises(sm.Error, match='"g"'):
        compute_row(create_frame(), where="gg = 'a'")


def test_wildcard_condition_reads_the_columns_that_no_option_names():
    frame = pd.DataFrame(COLUMNS).assign(note=[None, "x", "y"])
    assert compute_row(frame, where="COLUMNS(*) IS NOT NULL")["n"] == 2


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_projection_keeps_the_root_column_of_a_path(create_frame):
    columns = {"Meta": [{"a": 1}], "p": [[1, 2]], "other": [1], "x.y": [1], "x": [1]}
    projected = project_frame(create_frame(columns), {"meta.a", "p[2]", "x.y"})
    assert pa.table(projected).column_names == ["Meta", "p", "x.y"]


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(COLUMNS).cast({"actual": pl.Float16, "predicted": pl.Int128}),
        pa.table(COLUMNS | {"actual": np.array(COLUMNS["actual"], "float16")}),
        pd.DataFrame(COLUMNS).astype({"actual": "float16[pyarrow]", "predicted": "Sparse[float]"}),
        COLUMNS,
        {"actual": pd.Series([1, 3, 5], index=[7, 8, 9]), "predicted": np.array([2, 3, 7]), "k": 5},
        {"actual": pl.Series([1, 3, 5]), "predicted": pa.array([2, 3, 7])},
    ],
)
def test_uncommon_numeric_types_and_dicts_of_arrays_are_read(frame):
    assert compute_row(frame)["mae"] == 1


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"actual": [1, 2], "predicted": [1]}, "actual has 2, predicted has 1"),
        ({"actual": [1], "predicted": 1}, "'predicted' must be an array, got int"),
        ({"actual": pd.Series([1], [5]), "predicted": pd.Series([1])}, "different indexes"),
        (pd.DataFrame([[1, 2, 1]], columns=["actual", "actual", "predicted"]), "named 'actual'"),
        (pa.table([[1], [2], [1]], names=["actual", "actual", "predicted"]), "named 'actual'"),
        (pl.LazyFrame(COLUMNS).with_columns(actual=pl.col("g").cast(int)), "read the frame"),
    ],
)
def test_invalid_frame_is_an_error(frame, message):
    with pytest.raises(sm.Error, match=message):
        sm.regression(frame)


def test_repeated_column_with_equal_values_is_accepted():
    frame = pd.DataFrame([[1, 1, 3]], columns=["actual", "actual", "predicted"])
    assert compute_row(frame)["mae"] == 2


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_label_column_without_values_skips_every_row(create_frame):
    for labels in (["a", "b"], [1, 2]):
        frame = create_frame({"actual": [None, None], "predicted": labels})
        (row,) = sm.classification(frame, positive=labels[0]).rows()
        assert (row["n"], row["n_skipped"]) == (0, 2)


def test_stream_has_its_rows_in_every_pass_and_for_every_option():
    expected = compute_row(pa.table(COLUMNS))
    assert compute_row(OneShotStream(COLUMNS)) == expected
    stream = OneShotStream(COLUMNS)
    assert compute_row(stream, baseline_from=stream) == pytest.approx(expected)


def test_stream_has_its_rows_when_the_query_is_retried(tmp_path):
    (path := tmp_path / "labels.csv").write_text(
        "id,actual\n" + "".join(f"{index},1\n" for index in range(9_999)) + "9999,NA\n"
    )
    row = compute_row(OneShotStream({"id": [1], "predicted": [3]}), labels=path, key="id")
    assert (row["n"], row["mae"]) == (1, 2)


@pytest.mark.parametrize(
    ("raised", "expected"), [(ValueError, sm.Error), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_exception_in_a_streams_producer(raised, expected):
    def generate_batches():
        yield from pa.table(COLUMNS).to_batches()
        raise raised("in the producer")

    with pytest.raises(expected):
        sm.regression(
            pa.RecordBatchReader.from_batches(pa.table(COLUMNS).schema, generate_batches())
        )


def test_lazy_frame_is_evaluated_once(tmp_path):
    pl.DataFrame({"actual": np.arange(1000.0) ** 2}).write_parquet(path := tmp_path / "p.parquet")
    sample = pl.scan_parquet(path).select(pl.col("actual").sample(2))
    # For any two rows, the mean's MAE is its RMSE.
    row = compute_row(sample.with_columns(predicted=0), metrics=["mae", "rmse"])
    assert row["baseline_mae"] == pytest.approx(row["baseline_rmse"])
    assert isinstance(
        make_rereadable(project_frame(pl.scan_parquet(path), {"actual"})), pl.LazyFrame
    )


@pytest.mark.slow
def test_frames_are_read_without_pyarrow():
    program = """
import sys; sys.modules["pyarrow"] = None
import pandas, polars, sqlmetrics as sm
columns = {"actual": [1, 3], "predicted": [2, 3], "g": ["a", "a"], "empty": [None, None]}
frame = polars.DataFrame(columns).cast({"actual": polars.Float16, "g": polars.Categorical})
for source in (frame, frame.lazy(), columns, pandas.DataFrame(columns)):
    result = sm.regression(source, by=["g", "empty"])
    print(result.pl()["mae"][0], result.df().mae[0])"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"0.5"] * 8


def test_object_columns_keep_their_types_and_the_order_of_categories():
    sizes, identifier = ["small", "large"], uuid.UUID(int=1)
    frame = pd.DataFrame(
        {"size": pd.Categorical(sizes, sizes), "id": identifier, "actual": 2**70, "predicted": 0}
    )
    rows = sm.regression(frame, by=["size", "id"]).rows()
    assert [(row["size"], row["id"], row["mae"]) for row in rows] == [
        (size, identifier, 2**70) for size in sizes
    ]
