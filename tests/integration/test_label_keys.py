"""Keys and ordering columns of any type, in the join to `labels` and in `baseline_by`."""

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import create_table

pytestmark = pytest.mark.also_on_spark
NAN, LIMIT = float("nan"), 2**53


@pytest.fixture
def join_labels(connection, fetch_rows):
    """A function that returns the result row of a regression on zero predictions."""

    def run_regression(keys, outcomes, **arguments):
        row_count = len(next(iter(keys.values())))
        create_table(connection, "t", {**keys, "predicted": [0] * row_count})
        create_table(connection, "outcomes", outcomes)
        (row,) = fetch_rows(
            "regression",
            False,
            labels="outcomes",
            key="id",
            metrics="mae",
            baseline="none",
            **arguments,
        )
        return row

    return run_regression


@pytest.fixture
def select_latest(join_labels):
    """A function that returns the index of the value whose label `labels_latest` selects."""

    def get_selected_index(sql_type, values, labels=None):
        labels = labels or list(range(len(values)))
        outcomes = {"id": [1] * len(values), "actual": labels, f"seen::{sql_type}": values}
        return join_labels({"id": [1]}, outcomes, labels_latest="seen")["mae"]

    return get_selected_index


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("VARCHAR", ["9", "10", None, "-11", "9.5"]),
        ("VARCHAR", [str(LIMIT), str(LIMIT + 1)]),
        ("VARCHAR", ["2024-9-30", "2024-10-1 08:00", "2024-10-01T07:00:00"]),
        ("VARCHAR", ["2024-03-01T09:00:00 GMT+9", "2024-02-29 18:00:00 -0800", "2024-03-01 01:00:00 UTC"]),
        ("VARCHAR", ["2023-Q4", "2024-Q1"]),
        ("ENUM('10', '9')", ["9", "10"]),
        ("DOUBLE", [1.0, 2.0, NAN, None]),
    ],
)  # fmt: skip
def test_labels_latest_orders_by_value(select_latest, sql_type, values):
    assert select_latest(sql_type, values) == 1


@pytest.mark.slow
def test_labels_latest_uses_declared_order_of_enum():
    connection = duckdb.connect()
    create_table(connection, "t", {"id": [1], "predicted": [0]})
    stages = {"stage::ENUM('open', 'closed')": ["open", "closed"]}
    create_table(connection, "outcomes", {"id": [1, 1], "actual": [3, 7], **stages})
    result = sm.regression("t", db=connection, labels="outcomes", key="id", labels_latest="stage")
    assert result.rows()[0]["mae"] == 7


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["9/30/24", "10/1/24"], [0, 1]),
        (["12/31/23", "01/01/24"], [0, None]),
        (["v9", "v10"], [0, 1]),
        (["2024-03-01 02:00:00", "2024-03-01 01:00:00-05:00"], [0, 1]),
    ],
)
def test_labels_latest_rejects_text_of_unknown_order(select_latest, values, labels):
    with pytest.raises(
        sm.Error, match=f"Cannot order .*'seen'.* id = 1: {min(values)} and .*strptime"
    ):
        select_latest("VARCHAR", values, labels)


def test_labels_latest_needs_no_order_for_equal_labels(select_latest):
    assert select_latest("VARCHAR", ["9/30/24", "10/1/24", None], [4, 4, 5]) == 4
    assert select_latest("VARCHAR", [None], [4]) == 4


# In each case only the first key of each side matches.
@pytest.mark.parametrize(
    ("left_type", "left_keys", "right_type", "right_keys"),
    [
        ("BIGINT", [LIMIT, LIMIT - 1], "DOUBLE", [float(LIMIT), 0.5]),
        ("DECIMAL(38,20)", ["0.1", "0.2"], "FLOAT", [0.1, 0.3]),
        ("DECIMAL(38,0)", [str(LIMIT + 1), "2"], "VARCHAR", [f"0{LIMIT + 1}.0", str(LIMIT)]),
        ("DECIMAL(9,1)", ["1.5", "2.5"], "VARCHAR", ["1.50", "2.54"]),
        ("BIGINT", [100_000, 0, 16, 12], "VARCHAR", ["1e+05", "1e-1", "0x10", "1_2"]),
        ("FLOAT", [0.1, 0.2], "VARCHAR", ["0.10", "x"]),
        ("DOUBLE", [1.0, NAN], "DOUBLE", [1.0, NAN]),
        ("UHUGEINT", [LIMIT + 1, LIMIT + 3], "HUGEINT", [LIMIT + 1, LIMIT + 4]),
        ("DATE", ["2024-01-01", "2024-01-02"], "VARCHAR", ["2024/01/01", "2024-01-02 10:00:00"]),
        ("TIMESTAMPTZ", ["2024-01-01 08:00:00+00"], "VARCHAR", ["2024-01-01 00:00:00 -0800"]),
    ],
)
@pytest.mark.parametrize("is_swapped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_keys_match_by_value(join_labels, left_type, left_keys, right_type, right_keys, is_swapped):
    sides = [{f"id::{left_type}": left_keys}, {f"id::{right_type}": right_keys}]
    keys, label_keys = sides[::-1] if is_swapped else sides
    row = join_labels(keys, {**label_keys, "actual": list(range(1, len(left_keys) + 1))})
    assert (row["n"], row["mae"]) == (1, 1)


@pytest.mark.parametrize(
    ("left_type", "left_key", "right_type", "right_key", "message"),
    [
        ("BIGINT", LIMIT + 1, "DOUBLE", float(LIMIT), f"type rounds it.*{LIMIT + 1}"),
        ("INTEGER", 2**24 + 1, "FLOAT", 2.0**24, "type rounds it"),
        ("DECIMAL(20,2)", "90071992547409.93", "DOUBLE", 90071992547409.94, "type rounds it"),
        ("VARCHAR", str(LIMIT + 1), "DOUBLE", float(LIMIT), "type rounds it"),
        ("DOUBLE", 0.1, "FLOAT", 0.1, "type rounds it"),
        ("VARCHAR", "2024-01-01 00:00:00+02", "TIMESTAMP", "2024-01-01", "only one .* time zone"),
        ("VARCHAR", "2024-01-01 00:00:00", "TIMESTAMPTZ", "2024-01-01", "only one .* time zone"),
        ("TIMESTAMP", "2024-01-01", "TIMESTAMPTZ", "2024-01-01", "incompatible types"),
        ("INTEGER", 20240101, "DATE", "2024-01-01", "incompatible types"),
    ],
)
@pytest.mark.parametrize("is_swapped", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_key_that_other_type_cannot_represent_is_rejected(
    join_labels, left_type, left_key, right_type, right_key, message, is_swapped
):
    sides = [{f"id::{left_type}": [left_key]}, {f"id::{right_type}": [right_key]}]
    keys, label_keys = sides[::-1] if is_swapped else sides
    with pytest.raises(sm.Error, match=f"Column 'id'.*{message}"):
        join_labels(keys, {**label_keys, "actual": [1]})


def test_nan_label_is_missing_in_join(join_labels):
    outcomes = {"id": [1, 1, 2], "actual": [3.0, NAN, NAN]}
    assert join_labels({"id": [1, 2]}, outcomes, label_default=5)["mae"] == 4


def test_conflict_message_truncates_key_and_labels(join_labels):
    key = "k" * 1_000_000
    with pytest.raises(sm.Error, match=r"id = k{60}\.\.\.: 0 and 1") as raised:
        join_labels({"id": [key]}, {"id": [key, key], "actual": [0, 1]})
    assert len(str(raised.value)) < 300


@pytest.fixture
def fit_strata(run_query, warehouse):
    def get_result_row(query_name, keys, training_keys):
        warehouse.create_table("training", {**training_keys, "actual": [1, 0]})
        rows = {**keys, "actual": [1, 0], "predicted": [1, 1]}
        return run_query(query_name, rows, baseline_from="training", baseline_by=["shop"])[0]

    return get_result_row


def test_strata_match_by_value(fit_strata):
    row = fit_strata("regression", {"shop": [LIMIT, None]}, {"shop": [float(LIMIT), NAN]})
    assert (row["n"], row["baseline_mae"]) == (2, 0)


@pytest.mark.parametrize(
    ("query_name", "keys", "training_keys", "message"),
    [
        ("regression", {"shop": [LIMIT, LIMIT + 1]}, {"shop": [float(LIMIT), 1.0]}, "'shop' of the source.*type rounds"),
        ("classification", {"shop": [float(LIMIT), 1.0]}, {"shop": [LIMIT, LIMIT + 1]}, "'shop' of .*baseline.from.*rounds"),
        ("regression", {"shop": ["0.6", "2"]}, {"shop": [1, 2]}, "'shop' .*Cast one"),
        ("classification", {"shop::DATE": ["2024-01-01", None]}, {"shop::TIMESTAMPTZ": ["2024-01-01", None]}, "incompatible"),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_strata_of_mismatched_types_are_rejected(
    fit_strata, query_name, keys, training_keys, message
):
    with pytest.raises(sm.Error, match=message):
        fit_strata(query_name, keys, training_keys)
