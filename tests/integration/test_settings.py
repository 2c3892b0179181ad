"""Under any DuckDB setting, a query gives the defaults' result or an error that names the setting."""

import re
from functools import cache

import duckdb
import pytest

import sqlmetrics as sm
from sqlmetrics.queries.catalog import get_query
from tests.support.interfaces import fetch_arrow, format_macro_call
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION, assert_same_rows
from tests.support.shell_1_5 import fetch_on_1_5, run_shell_1_5

# NULL groups and labels, tied scores and classes, text that differs only in case, and zoned times.
CREATE_TABLES = """CREATE OR REPLACE TABLE predictions AS
SELECT i AS id, i // 2 AS customer, ['v1', 'V2'][i % 2 + 1] AS model, ['a', 'A', 'b', NULL][i // 2 % 4 + 1] AS region,
    TIMESTAMPTZ '2024-03-09 00:00:00+00' + to_minutes(i // 2 * 23) AS scored_at,
    CAST(timezone('UTC', scored_at) AS DATE) AS day, CAST(timezone('UTC', scored_at) AS VARCHAR) || '+02' AS time_text,
    hash(i, 1) % 11 / 10 AS score, hash(i, 2) % 21 / 20 AS other_score, CAST(score > 0.5 AS INTEGER) AS predicted,
    CASE WHEN customer % 17 > 0 THEN CAST(hash(customer) % 3 = 0 AS INTEGER) END AS actual,
    CASE WHEN region IS NULL THEN 1 - actual ELSE actual END AS damaged,
    ['cat', 'Cat', 'dog'][i // 8 % 3 + 1] AS animal, ['cat', 'Cat', 'dog'][CAST(hash(i, 3) % 3 AS INTEGER) + 1] AS guess,
    ['no', 'yes'][actual + 1] AS answer, ['no', 'yes'][predicted + 1] AS reply,
    CAST(hash(customer, 4) % 9 AS INTEGER) AS spend, CAST(hash(i, 5) % 9 AS INTEGER) AS forecast,
    spend + CASE WHEN i % 100 < 30 THEN 9 WHEN i < 126 THEN 20 ELSE i % 2 END AS estimate, i % 100 AS age,
    date_trunc('day', scored_at) AS batch, CAST(customer % 3 AS INTEGER) AS w, CAST(1 + i % 3 AS INTEGER) AS copies
FROM range(600) t(i);
CREATE OR REPLACE TABLE outcomes AS SELECT id, revision, CAST(hash(id, revision) % 2 AS INTEGER) AS outcome
FROM predictions, (VALUES (1), (2), (NULL)) revisions(revision) WHERE id % 7 > 0;
CREATE OR REPLACE VIEW confused AS SELECT * FROM predictions WHERE region = 'b';"""

AMOUNTS = {"actual": "spend", "predicted": "forecast"}
ANIMALS = {"actual": "animal", "predicted": "guess"}
BY_REGION = {"by": ["region"]}
NEW_YORK = {"timezone": "America/New_York", "since": "2024-03-09", "until": "2024-03-12"}
LABELS = {"labels": "outcomes", "key": "id", "actual": "outcome", "labels_latest": "revision"}
ALL_SCORE_METRICS = ["roc_auc", "average_precision", "ks", "log_loss", "brier", "ece", "f1", "mcc"]
ALL_AMOUNT_METRICS = ["mae", "r2", "mape", "smape", "wape", "median_ae", "rmsle", "pinball"]
QUICK_REQUESTS = [
    ("classification", {"score": "score", "date": "scored_at", "totals": True} | BY_REGION),
    ("classes", ANIMALS | BY_REGION),
    ("classification", LABELS | BY_REGION),
    ("segments", {"predicted": "damaged", "columns": ["region", "age"], "metric": "accuracy"}),
]
REQUESTS = [
    *QUICK_REQUESTS,
    ("classification", {"score": "score", "metrics": ALL_SCORE_METRICS, "ci": 0.9} | BY_REGION),
    ("classification", {"score": "score", "weight": "w", "count": "copies", "ci": 0.9}),
    ("classification", ANIMALS | {"average": "macro", "ci": 0.9, "date": "scored_at"} | NEW_YORK),
    ("classification", {"actual": "answer", "predicted": "reply", "date": "time_text"} | NEW_YORK),
    ("classification", LABELS | {"date": "scored_at", "label_delay": "1 day", "as_of": "2024-03-12"}),
    ("regression", AMOUNTS | {"metrics": ALL_AMOUNT_METRICS, "ci": 0.9, "totals": True} | BY_REGION),
    ("regression", AMOUNTS | {"metrics": ["median_ae", "mae"], "weight": "w", "baseline": "median"}),
    ("regression", AMOUNTS | {"baseline_from": "confused", "baseline_by": "model", "date": "day"}),
    ("confusion", ANIMALS | {"date": "scored_at", "grain": "week", "totals": True} | BY_REGION),
    ("thresholds", {"score": "score"} | BY_REGION),
    ("thresholds", {"score": "score", "at": [0.7, 0.2]} | BY_REGION),
    ("thresholds", {"score": "score", "best": "precision"} | BY_REGION),
    ("calibration", {"score": "score"} | BY_REGION),
    ("compare", {"score": ["score", "other_score"], "metrics": ["roc_auc", "f1", "brier"]} | BY_REGION),
    ("compare", AMOUNTS | {"model": "model", "key": "customer", "champion": "v1", "metrics": "mae"} | BY_REGION),
    ("compare_groups", {"score": "score", "group_column": "region", "metrics": ["f1", "roc_auc"], "cluster": "customer"}),
    ("segments", {"actual": "spend", "predicted": "estimate", "columns": ["age", "batch", "region"], "metric": "mae"}),
]  # fmt: skip
# Separate queries, so that one macro's error does not hide the others' values.
AGGREGATE_QUERIES = [
    f"""SELECT id % 3 AS "part", {", ".join(f'tools.{call} AS "{call}"' for call in calls)}
    FROM predictions GROUP BY ROLLUP ("part") ORDER BY "part" ASC NULLS LAST"""
    for calls in (
        ["accuracy_score(animal, guess)", "matthews_corrcoef(answer, reply)"],
        ["baseline_accuracy(animal)", "confusion_counts(answer, reply, 'no')"],
        ["roc_auc_score(actual, score)"],
        ["f1_score(actual, predicted)", "log_loss(actual, score, 0)", "r2_score(spend, forecast)"],
    )
]

COMBINED_SETTINGS = """default_order = 'desc'; default_null_order = 'nulls_first'; integer_division = true;
    ieee_floating_point_ops = false; preserve_insertion_order = false; TimeZone = 'Pacific/Chatham'"""
COMMON_SETTINGS = [
    *(setting.strip() for setting in COMBINED_SETTINGS.split(";")),
    "default_null_order = 'nulls_last_on_asc_first_on_desc'",
    "default_collation = 'nocase'",
    "default_collation = 'de'",
    "Calendar = 'japanese'",
    "disable_timestamptz_casts = true",
    "old_implicit_casting = true",
    "scalar_subquery_error_on_multiple_rows = false",
    "lambda_syntax = 'DISABLE_SINGLE_ARROW'",
    "prefer_range_joins = true",
]
SETTINGS_1_5 = [*COMMON_SETTINGS, "preserve_identifier_case = false"]
SETTINGS_2_0 = [
    *COMMON_SETTINGS,
    "preserve_identifier_case = 'uppercase'",
    "error_on_division_by_zero = false",
    "regex_match_operator_semantics = 'full'",
    "dialect_compatibility_mode = 'spark'",
    "legacy_disable_null_type = true",
    "table_function_identifier_conversion = 'DISABLE_IMPLICIT_STRING'",
    "enable_optimizer = false",
]
COMBINED_SETTINGS_2_0 = f"{COMBINED_SETTINGS}; preserve_identifier_case = 'uppercase'"
REJECTED_SETTINGS = (
    "default_collation",
    "Calendar",
    "disable_timestamptz_casts",
    "dialect_compatibility_mode",
)


def format_settings(settings):
    return "".join(f"SET {setting};" for setting in settings.split(";") if setting)


def connect_with_settings(settings):
    return duckdb.connect().execute(
        f"SET TimeZone = 'UTC'; {CREATE_TABLES} {format_settings(settings)}"
    )


def attach_macros(connection, path):
    return connection.execute(f"ATTACH '{path}' AS tools (READ_ONLY)")


def run_in_python(connection, index):
    query_name, arguments = REQUESTS[index]
    return getattr(sm, query_name)("predictions", db=connection, **arguments)


@cache
def run_with_defaults(index):
    return run_in_python(connect_with_settings(""), index)


def list_sql_forms(index):
    """Return the request's shown SQL, and its macro call if it has one."""
    query_name, arguments = REQUESTS[index]
    queries = [run_with_defaults(index).inline_sql]
    if get_query(query_name).macro_name and "labels" not in arguments:
        call = format_macro_call(query_name, "predictions", arguments)
        queries.append(call.replace("FROM ", "FROM tools.", 1))
    return queries


def assert_unaffected(settings, expected, fetch_table, *arguments):
    try:
        actual = fetch_table(*arguments)
    except (sm.Error, duckdb.Error, OSError) as error:
        name = settings.partition(" ")[0]
        # In shown SQL, DuckDB's own error for such a calendar can precede the check.
        is_expected = re.search(
            f"Run RESET {name} first|convert TIMESTAMPTZ to local date", str(error)
        )
        if name not in REJECTED_SETTINGS or not is_expected:
            raise
    else:
        assert_same_rows(actual.to_pandas(), expected.to_pandas())


@pytest.mark.parametrize(
    ("settings", "request_count"),
    [
        pytest.param(COMBINED_SETTINGS_2_0, len(QUICK_REQUESTS), id="combined"),
        *(pytest.param(setting, len(REQUESTS), marks=pytest.mark.slow) for setting in SETTINGS_2_0),
    ],
)
def test_queries_ignore_or_reject_settings(macro_database_path, settings, request_count):
    connection = attach_macros(connect_with_settings(settings), macro_database_path)
    for index in range(request_count):
        expected = run_with_defaults(index).arrow()
        assert_unaffected(settings, expected, lambda i: run_in_python(connection, i).arrow(), index)
        for query in list_sql_forms(index):
            assert_unaffected(settings, expected, fetch_arrow, connection, query)
    defaults = attach_macros(connect_with_settings(""), macro_database_path)
    for query in AGGREGATE_QUERIES:
        assert_unaffected(settings, fetch_arrow(defaults, query), fetch_arrow, connection, query)


@pytest.mark.duckdb_1_5
@pytest.mark.parametrize(
    ("settings", "request_count"),
    [
        pytest.param(COMBINED_SETTINGS, len(REQUESTS), id="combined"),
        *((setting, 1) for setting in SETTINGS_1_5),
    ],
)
def test_sql_on_1_5_ignores_or_rejects_settings(
    tmp_path, macro_database_path, settings, request_count
):
    path = tmp_path / "warehouse.duckdb"
    run_shell_1_5(path, f"SET TimeZone = 'UTC'; {CREATE_TABLES}")
    setup = f"ATTACH '{macro_database_path}' AS tools (READ_ONLY);\n{format_settings(settings)}"
    defaults = attach_macros(connect_with_settings(""), macro_database_path)
    queries = [query for index in range(request_count) for query in list_sql_forms(index)]
    for query in queries + AGGREGATE_QUERIES:
        assert_unaffected(settings, fetch_arrow(defaults, query), fetch_on_1_5, path, query, setup)


@pytest.mark.slow
def test_macros_installed_under_other_settings_are_unaffected(macro_database_path):
    connection = connect_with_settings(COMBINED_SETTINGS_2_0)
    connection.execute("ATTACH ':memory:' AS tools; USE tools")
    sm.install(connection)
    connection.execute("USE memory")
    defaults = attach_macros(connect_with_settings(""), macro_database_path)
    for query in [*list_sql_forms(0), *AGGREGATE_QUERIES, "FROM tools.sqlmetrics_help()"]:
        assert_unaffected("", fetch_arrow(defaults, query), fetch_arrow, connection, query)


def read_history(job, connection):
    """Return each evaluation's history by week, and its view."""
    tables = {}
    for name in ("churn", "spend"):
        tables[name] = job.query_history(name, db=connection, grain="week", totals=True).arrow()
        tables[f"{name} view"] = fetch_arrow(connection, f"FROM sqlmetrics.{name}")
    return tables


@pytest.mark.slow
def test_history_ignores_the_settings_of_its_writer_and_its_reader(job):
    job.write_config(
        churn=CHURN_EVALUATION | {"score": "score", "ci": 0.9}, spend=SPEND_EVALUATION | {"ci": 0.9}
    )
    copy_path = job.db.copy(job.directory / "copy.duckdb")
    with duckdb.connect(job.db) as connection:
        job.run_evaluations(db=connection, as_of="2024-01-21")
        expected = read_history(job, connection)
    with duckdb.connect(copy_path) as connection:
        connection.execute(format_settings(COMBINED_SETTINGS_2_0))
        for as_of in ("2024-01-15", "2024-01-21"):
            job.run_evaluations(db=connection, as_of=as_of)
    for settings in ("", COMBINED_SETTINGS_2_0):
        with duckdb.connect(copy_path) as connection:
            connection.execute(f"{format_settings(settings)} SELECT 1").fetchall()
            for name, table in read_history(job, connection).items():
                assert_same_rows(table.to_pandas(), expected[name].to_pandas())
    with duckdb.connect(copy_path) as connection:
        connection.execute("SET default_collation = 'nocase'")
        with pytest.raises(duckdb.Error, match="RESET default_collation"):
            connection.execute("FROM sqlmetrics.churn").fetchall()


def test_unsupported_setting_is_an_error_that_keeps_the_transaction():
    connection = connect_with_settings("default_collation = 'nocase'").begin()
    with pytest.raises(sm.Error, match="RESET default_collation"):
        run_in_python(connection, 1)
    assert connection.execute("SELECT 1").fetchall() == [(1,)]
    with pytest.raises(duckdb.Error, match="RESET default_collation"):
        connection.execute(run_with_defaults(1).inline_sql).fetchall()


def test_where_follows_the_connection():
    connection = connect_with_settings("default_order = 'desc'")
    where = "id > (SELECT id FROM predictions ORDER BY id LIMIT 1) - 2"
    assert sm.regression("predictions", db=connection, where=where, **AMOUNTS).rows()[0]["n"] == 2
