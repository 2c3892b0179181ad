"""Job file validation, window checks, and the log and exit code of a run."""

import datetime
import json
import subprocess
import sys

import duckdb
import pytest

import sqlmetrics as sm
from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION, assert_same_rows

AS_OF = "2024-01-21"


def run_check(job, check, definition=CHURN_EVALUATION, as_of=AS_OF, **keys):
    job.write_config(churn=definition | {"checks": [{"check": check, **keys}]})
    return job.run_evaluations(as_of=as_of, check=False).rows()[1]


def test_check_compares_recent_and_previous_window(job):
    entry = run_check(job, "f1 >= previous_f1 + 0.5", by=["model"], last="7 days")
    windows = [
        job.query_source(CHURN_EVALUATION, by="model", grain="all", since=since, until=until).rows()
        for since, until in (("2024-01-14", AS_OF), ("2024-01-07", "2024-01-14"))
    ]
    assert entry["outcome"] == "failed"
    assert entry["groups"] == [
        pytest.approx(
            {
                "model": recent["model"],
                "f1": recent["f1"],
                "previous_f1": previous["f1"],
                "previous_f1 + 0.5": previous["f1"] + 0.5,
            }
        )
        for recent, previous in zip(*windows, strict=True)
    ]
    assert f"model = v1, f1 = {windows[0][0]['f1']:.6g}" in entry["message"]


@pytest.mark.parametrize(
    ("definition", "column"),
    [
        (SPEND_EVALUATION, "baseline_mae"),
        (CHURN_EVALUATION | {"score": "score"}, "roc_auc"),
        (SPEND_EVALUATION, "median_ae"),
    ],
)
def test_check_computes_unmergeable_columns_from_source(job, definition, column):
    entry = run_check(job, f"{column} < 0", definition, by=[])
    direct = job.query_source(
        definition, by=[], grain="all", since="2024-01-14", metrics=column.removeprefix("baseline_")
    )
    assert entry["groups"] == [{column: pytest.approx(direct.rows()[0][column], rel=1e-9)}]


def test_check_is_undecided_on_stale_data(job):
    assert run_check(job, "n < 1000000")["outcome"] == "passed"
    for as_of in ("2024-01-28", None):
        assert run_check(job, "n < 1000000", as_of=as_of)["outcome"] == "undecided"


def test_window_ends_now_without_as_of(job):
    today = datetime.datetime.now(datetime.UTC).date()
    job.execute_sql(f"UPDATE predictions SET scored_at = '{today}' WHERE id < 6")
    assert (
        run_check(job, "n + n_skipped = 6", as_of=None, by=[], last="1 day")["outcome"] == "passed"
    )


def test_empty_group_is_undecided_until_excluded(job):
    job.execute_sql("DELETE FROM predictions WHERE region IS NULL AND id >= 120")
    check_table = {"check": "n < 200 OR f1 > 0.1", "by": ["region"], "last": "3 days"}
    entry = run_check(job, **check_table)
    assert (entry["outcome"], entry["groups"]) == (
        "undecided",
        [{"region": None, "n": 0, "f1": None}],
    )
    assert "forget_after" in entry["notes"][0]
    assert run_check(job, "n > 0", by=["region"])["outcome"] == "failed"
    assert run_check(job, **check_table, where="region IS NOT NULL")["outcome"] == "passed"
    assert run_check(job, **check_table, forget_after="2 weeks")["outcome"] == "passed"


def test_window_ends_at_label_cutoff(job):
    job.execute_sql("CREATE TABLE outcomes AS SELECT id, actual FROM predictions WHERE actual = 1")
    late_labels = CHURN_EVALUATION | {
        "labels": "outcomes",
        "key": "id",
        "label_default": 0,
        "label_delay": "10 days",
    }
    entry = run_check(job, "precision > 0.99", late_labels, by=[])
    assert (str(entry["since"]), str(entry["until"]), entry["outcome"]) == (
        "2024-01-04",
        "2024-01-11",
        "failed",
    )


@pytest.mark.parametrize(
    ("checks", "exit_code"),
    [
        (["n > 0"], 0),
        (["n < 0", "f1 > NULL"], 1),
        (["n < 0", "recal > 0"], 2),
        (["n > 0", "f1 > NULL"], 3),
    ],
)
def test_most_severe_outcome_sets_exit_code_and_all_checks_are_logged(job, checks, exit_code):
    job.write_config(churn=CHURN_EVALUATION | {"checks": checks})
    process = run_cli("run", job.config_path, "--as-of", AS_OF, "--format", "json")
    printed = [(row["step"], row["outcome"], row["n"]) for row in json.loads(process.stdout)]
    assert (process.exit_code, bool(process.stderr)) == (exit_code, bool(exit_code))
    assert job.execute_sql("SELECT step, outcome, n FROM sqlmetrics.log") == printed
    assert job.execute_sql(
        "SELECT definition->>'check' FROM sqlmetrics.log WHERE step = 'check'"
    ) == [(c,) for c in checks]


def test_failed_check_raises_after_history_is_written(job):
    job.write_config(churn=CHURN_EVALUATION | {"checks": ["recall > 0.99"]})
    with pytest.raises(
        sm.CheckFailed, match="churn, 2024-01-14 to 2024-01-20: Check failed on 6 of 6"
    ):
        job.run_evaluations(as_of=AS_OF)
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treshold": 1}, "Unknown key 'treshold'.*Did you mean 'threshold'"),
        ({"task": "ranking"}, "task must be classification or regression, got 'ranking'"),
        ({"query": "SELECT 1"}, "one of source and query"),
        ({"lookback": 7}, "such as '7 days'"),
        ({"source": ["predictions"]}, "Expected 'str', got 'array' - at 'source'"),
        ({"checks": [1]}, "got 'int'.*double brackets"),
        ({"grain": "hour"}, "per day"),
        ({"db": "other.duckdb"}, "top of the file"),
        ({"checks": {"check": "n > 0"}}, "double brackets"),
        ({"checks": [{"chek": "n > 0"}]}, "Did you mean 'check'"),
        ({"checks": [{"check": "n >"}]}, "one SQL condition"),
        ({"checks": [{"check": "n > 0", "lookback": "9 days"}]}, "'lookback' is in a check"),
        ({"predicted": "predictd"}, "no column 'predictd' for predicted"),
        ({"source": "prediction"}, "Did you mean 'predictions'"),
        ({"actual": "spend"}, "more than two labels"),
    ],
)
def test_invalid_evaluation_is_reported_and_others_still_run(job, change, message):
    with pytest.raises(sm.Error, match=f"^invalid: .*{message}"):
        job.write_config(
            invalid=CHURN_EVALUATION | change, churn=CHURN_EVALUATION
        ).run_evaluations()
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION))
    assert job.execute_sql("SELECT evaluation, outcome FROM sqlmetrics.log") == [
        ("invalid", "error"),
        ("churn", "done"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("db = warehouse", "not valid TOML.*line 1"),
        ('stor = "x"', "Did you mean 'store'"),
        ("[evaluation.churn]", "Did you mean 'evaluations'"),
        ('db = "warehouse.duckdb"', "no evaluation"),
        ("[evaluations.a]\n[evaluations.A]", "letter case"),
        ('db = "warehouse.duckdb"\n[evaluations.log]', "Invalid evaluation name 'log'"),
        (
            'db = "warehouse.duckdb"\n[evaluations.a]\ntask = "regression"\nsource = "t"',
            "name a date",
        ),
        (
            'db = "warehouse.duckdb"\n[evaluations.loans]\n[[evaluations.loan.checks]]',
            "checks for 'loan', but no such evaluation. Did you mean 'loans'",
        ),
        ("[evaluations.a]", "No database is set for the history"),
        ("db = 1", "Expected 'str', got 'int' - at 'db'"),
        ('db = "\\u0000"', "Expected 'str' matching .* at 'db'"),
        ("evaluations = 1", "Expected 'object', got 'int' - at 'evaluations'"),
        ('db = "warehouse.duckdb"\n[evaluations]\na = 1', "^a: .*Expected 'object', got 'int'"),
        ('spark = "local"\n[evaluations.a]', "With spark, omit db, and set store"),
    ],
)
def test_invalid_job_file_is_rejected(job, text, message):
    job.config_path.write_text(text)
    with pytest.raises(sm.Error, match=message):
        job.run_evaluations()


def test_dry_run_evaluates_checks_and_writes_nothing(job):
    job.write_config('store = "store.duckdb"', churn=CHURN_EVALUATION | {"checks": ["n > 0"]})
    before = {path: path.read_bytes() for path in job.directory.iterdir()}
    process = run_cli("run", job.config_path, "--dry-run", "--as-of", AS_OF)
    assert (process.exit_code, process.stdout.splitlines()[-1]) == (
        0,
        "Dry run: nothing was written.",
    )
    assert {path: path.read_bytes() for path in job.directory.iterdir()} == before


def test_missing_warehouse_is_not_created_and_error_is_logged(job):
    job.write_config('store = "store.duckdb"', churn=CHURN_EVALUATION).db.unlink()
    assert run_cli("run", job.config_path).exit_code == 4
    assert not job.db.exists()
    assert job.execute_sql(
        "SELECT outcome FROM sqlmetrics.log", job.directory / "store.duckdb"
    ) == [("error",)]


def test_paths_are_relative_to_job_file_with_bom_and_crlf(job, monkeypatch, tmp_path_factory):
    job.execute_sql(f"COPY predictions TO '{job.directory / 'rows.csv'}'")
    job.write_config('store = "store.duckdb"', churn=CHURN_EVALUATION | {"source": "rows.csv"})
    text = (
        job.config_path.read_text().replace('db = "warehouse.duckdb"', "") + "since = 2024-01-05\n"
    )
    job.config_path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path_factory.mktemp("other_directory"))
    job.run_evaluations()
    assert_same_rows(job.query_history(), job.query_source(CHURN_EVALUATION, since="2024-01-05"))


def test_cli_locates_store_through_job_file(job, monkeypatch):
    monkeypatch.chdir(job.directory)
    job.write_config('store = "store.duckdb"', churn=CHURN_EVALUATION, spend=SPEND_EVALUATION)
    assert (
        run_cli("run", "--evaluation", "spend", env={"SQLMETRICS_DB": "other.duckdb"}).exit_code
        == 0
    )
    process = run_cli(
        "history",
        "spend",
        "--by",
        "",
        "--grain",
        "month",
        "--format",
        "json",
        "--check",
        "mae < baseline_mae",
    )
    assert (process.exit_code, [row["n"] for row in json.loads(process.stdout)]) == (0, [1136])
    assert "baseline_mae is approximate where" in process.stderr
    assert "--from-source" in process.stderr
    assert "no history of 'churn'" in run_cli("history", "churn").stderr


def test_run_uses_open_transaction_of_connection(job):
    job.write_config(churn=CHURN_EVALUATION)
    with duckdb.connect(job.db) as connection:
        connection.begin()
        job.run_evaluations(db=connection)
        assert len(sm.history("churn", db=connection)) == 120
        connection.rollback()
    assert job.execute_sql(
        "SELECT count(*) FROM duckdb_tables() WHERE schema_name = 'sqlmetrics'"
    ) == [(0,)]


def test_user_table_with_view_name_is_not_replaced(job):
    job.execute_sql("CREATE SCHEMA sqlmetrics; CREATE TABLE sqlmetrics.churn AS SELECT 42")
    with pytest.raises(sm.Error, match="churn: Could not write the history.*already exists"):
        job.write_config(churn=CHURN_EVALUATION, spend=SPEND_EVALUATION).run_evaluations()
    assert job.execute_sql("FROM sqlmetrics.churn") == [(42,)]
    assert job.execute_sql("SELECT name FROM sqlmetrics.evaluations") == [("spend",)]


def test_help_does_not_import_msgspec():
    """--help imports the module of every command."""
    program = (
        "import sys; sys.modules['msgspec'] = None; from sqlmetrics.__main__ import main; main()"
    )
    process = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True)
    assert (process.returncode, b"history" in process.stdout) == (0, True)
