"""The macros, the CLI and the Python API return the same columns, types, rows and row order."""

import re

import duckdb
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sqlmetrics as sm
from sqlmetrics.demo import build_warehouse
from tests.support.interfaces import INTERFACES, Warehouse, create_table, format_flags, run_cli
from tests.support.shell_1_5 import fetch_on_1_5, run_macro_on_1_5

CHURN = {"actual": "churned", "predicted": "flagged"}
SCORED = {"actual": "churned", "score": "score"}
SPEND = {"actual": "spend", "predicted": "forecast"}
QUERY_CASES = [
    ("classification", CHURN),
    ("classification", CHURN | {"by": ["model"], "date": "scored_at", "grain": "week"}),
    ("classification", CHURN | {"by": ["model", "region"], "totals": True, "weight": "spend"}),
    ("classification", {"actual": "churned", "score": "score", "threshold": 0.3, "positive": True}),
    ("classification", CHURN | {"fp_cost": 10, "fn_cost": "spend", "baseline": "positive"}),
    ("classification", CHURN | {"average": "macro", "beta": 0.5, "baseline": "none", "by": "plan"}),
    ("classification", CHURN | {"baseline_from": "training", "baseline_by": ["region", "plan"]}),
    (
        "classification",
        SCORED | {"by": "model", "metrics": ["ks", "ece", "log_loss"], "totals": True},
    ),
    ("classification", SCORED | {"bins": 20, "baseline_from": "training", "baseline_by": "plan"}),
    ("thresholds", SCORED | {"by": "plan"}),
    ("thresholds", SCORED | {"at": [0.5, 0.25], "weight": "spend"}),
    (
        "thresholds",
        SCORED
        | {"best": "cost", "fp_cost": 10, "fn_cost": "spend", "subject_to": "precision > 0.3"},
    ),
    ("calibration", SCORED | {"by": "model", "strategy": "quantile", "bins": 5}),
    ("confusion", CHURN | {"by": "model", "weight": "spend", "totals": True}),
    ("confusion", {"actual": "churned", "score": "score", "date": "scored_at", "grain": "year"}),
    (
        "classes",
        {"actual": "region", "predicted": "region", "by": "plan", "metrics": ["f1", "npv"]},
    ),
    (
        "regression",
        SPEND | {"date": "scored_at", "since": "2024-02-01", "until": "2024-02-03 12:00"},
    ),
    ("regression", SPEND | {"baseline": "median", "baseline_from": "training", "quantile": 0.8}),
    (
        "regression",
        {"actual": "spend", "predicted": ["forecast", "last_month_spend"], "by": "plan"},
    ),
    ("regression", SPEND | {"baseline_column": "last_month_spend", "count": "customer_id"}),
]


@pytest.fixture(scope="module")
def demo_warehouse(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "shop.duckdb"
    build_warehouse(path)
    return Warehouse(path)


def assert_same_table(actual, expected):
    assert (actual.schema.names, actual.schema.types) == (
        expected.schema.names,
        expected.schema.types,
    )
    assert actual.to_pylist() == [
        {
            name: pytest.approx(value) if isinstance(value, float) else value
            for name, value in row.items()
        }
        for row in expected.to_pylist()
    ]


@pytest.mark.parametrize(("query_name", "arguments"), QUERY_CASES)
def test_interfaces_return_same_result(demo_warehouse, query_name, arguments):
    python_table, *other_tables = (
        run_query(demo_warehouse, query_name, "predictions", arguments)
        for run_query in INTERFACES.values()
    )
    assert python_table.num_rows
    show_sql_result = run_cli(
        query_name,
        "predictions",
        "--db",
        demo_warehouse.path,
        *format_flags(arguments),
        "--show-sql",
        "--inline",
    )
    result = getattr(sm, query_name)("predictions", db=demo_warehouse.path, **arguments)
    with duckdb.connect(demo_warehouse.path, read_only=True) as connection:
        parameterized_table = connection.sql(result.sql, params=result.params).to_arrow_table()
    for table in (
        *other_tables,
        demo_warehouse.fetch_arrow(show_sql_result.stdout),
        parameterized_table,
    ):
        assert_same_table(table, python_table)


@pytest.mark.duckdb_1_5
@pytest.mark.parametrize(("query_name", "arguments"), QUERY_CASES)
def test_duckdb_1_5_returns_same_result(demo_warehouse, macro_database_path, query_name, arguments):
    result = getattr(sm, query_name)("predictions", db=demo_warehouse.path, **arguments)
    macro_table = run_macro_on_1_5(
        macro_database_path, demo_warehouse, query_name, "predictions", arguments
    )
    assert_same_table(macro_table, result.arrow())
    assert_same_table(fetch_on_1_5(demo_warehouse.path, result.inline_sql), result.arrow())


@pytest.mark.parametrize(
    ("query_name", "arguments"),
    [
        ("classification", {"actual": "region", "predicted": "region"}),
        ("classification", {"actual": "plan", "predicted": "plan"}),
        ("classification", {"actual": "plan", "predicted": "flagged"}),
        ("classification", {"actual": "churned", "score": "spend"}),
        ("classification", CHURN | {"by": "model", "predicted": ["flagged", "churned"]}),
        ("classification", CHURN | {"metrics": "recal"}),
        ("classes", CHURN | {"baseline": "mean"}),
        ("regression", SPEND | {"weight": "region"}),
    ],
)
def test_interfaces_raise_same_error(demo_warehouse, query_name, arguments):
    def capture_normalized_error(run_query):
        with pytest.raises(sm.Error) as exception_info:
            run_query(demo_warehouse, query_name, "predictions", arguments)
        message = re.sub(
            r"'sqlmetrics classes'|`class_metrics`", "`classes`", str(exception_info.value)
        )
        return re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", message)

    assert len({capture_normalized_error(run_query) for run_query in INTERFACES.values()}) == 1


@pytest.mark.parametrize("query_name", ["classification", "regression", "confusion", "classes"])
@pytest.mark.parametrize(
    "column_names",
    [
        ["my group", 'say "hi"', "it's", "select"],
        ["weight", "predicted", "actual", "status"],
        ["source", "label", "baseline", "n"],
        ["by_x", "validation_statistics", "confusion_counts", "x"],
        ["a,b", "a.b", "$positive", "{0} ⟪%⟫∎ ?"],
    ],
)
def test_special_column_names_are_supported(run_query, query_name, column_names):
    group, actual, predicted, count = column_names
    columns = [[2, 1, 1], [1, 0, 1], [1, 1, 0], [1, 2, 3]]
    reference_rows = run_query(
        query_name,
        dict(zip("gapc", columns, strict=True)),
        by="g",
        actual="a",
        predicted="p",
        count="c",
    )
    table = dict(zip(column_names, columns, strict=True))
    rows = run_query(
        query_name, table, by=[group], actual=actual, predicted=[predicted], count=count
    )
    assert rows == [
        {group if name == "g" else name: value for name, value in row.items()}
        for row in reference_rows
    ]


TEXT = st.text(
    st.sampled_from([*"'\"\\%{}$?;-/*⟪⟫∎, \n"]) | st.characters(codec="utf-8", min_codepoint=1),
    min_size=1,
    max_size=8,
)


@settings(max_examples=60)
@given(group=TEXT, model=TEXT, label=TEXT, via_macro=st.booleans())
def test_user_text_is_escaped_in_identifiers_and_literals(
    connection, fetch_rows, group, model, label, via_macro
):
    group, model, label = f"g{group}", f"m{model}", f"x{label}"
    assume("::" not in group + model)
    table = {group: [label, label], "actual": [label, "other"], model: [label, label]}
    create_table(connection, "t", table)
    rows = fetch_rows(
        "classification",
        via_macro,
        by=group,
        predicted=[model, "actual"],
        positive=label,
    )
    assert [(row["model"], row[group], row["fp"]) for row in rows] == [
        ("actual", label, 0),
        (model, label, 1),
    ]


# `error_sums`, `result` and `projected_rows` are also CTE names in the generated SQL.
@pytest.mark.parametrize(
    "table_name", ["error_sums", "result", "source", "projected_rows", '"a.b"', "other.error_sums"]
)
def test_special_table_names_are_supported(warehouse, table_name):
    with duckdb.connect(warehouse.path) as connection:
        connection.execute("CREATE SCHEMA other")
    warehouse.create_table(table_name, {"actual": [1, 3], "predicted": [1, 4]})
    for run_query in INTERFACES.values():
        (row,) = run_query(
            warehouse, "regression", table_name, {"baseline_from": table_name}
        ).to_pylist()
        assert (row["mae"], row["baseline_mae"]) == (0.5, 1)
