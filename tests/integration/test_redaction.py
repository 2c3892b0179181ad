"""No output has a credential, and the stored log has no value from a source row."""

import json
import traceback

import duckdb
import pytest

import sqlmetrics as sm
from sqlmetrics.redaction import redact_credentials
from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION, assert_same_rows

SECRET = "wJalr/K7MD+xyz"
URL = f"s3://AKIAKEY:{SECRET}@bucket/p.csv"
# DuckDB treats this URL as a local path, so no test can open a network connection.
UNSUPPORTED_URL = URL.replace("s3", "unsupported")
QUERY = f"SELECT * FROM predictions WHERE model <> '{URL}'"
EMAIL = "private@example.com"


def assert_has_no_credential(text):
    assert "REDACTED" in text
    assert [token for token in ("AKIAKEY", *SECRET.split("/")) if token in text] == []


def dump_store(job):
    return str([job.execute_sql(f"FROM sqlmetrics.{table}") for table in ("log", "evaluations")])


@pytest.mark.parametrize(
    "template",
    [
        "s3://{}@bucket/p.csv",
        "'s3:/{}@bucket' is a path",
        "https://host/p.csv?X-Amz-Credential={}&X-Amz-Signature={}&partNumber=1",
        "https://account.blob.core.windows.net/p.csv?sv=2024&sig={}",
        "md:shop?motherduck_token={}",
        "sc://host:443/;use_ssl=true;token={};user_id=etl",
        "host=db user=etl password={} dbname=shop",
        "AccountName=shop;AccountKey={};EndpointSuffix=net",
        "CREATE SECRET (TYPE s3, KEY_ID '{}', SECRET '{}', REGION 'eu')",
        "CREATE SECRET (TYPE huggingface, TOKEN '{}')",
        "SET s3_secret_access_key = '{}'",
        "ATTACH 'shop.duckdb' (ENCRYPTION_KEY '{}')",
        "{{'password': '{}', \"api_key\": \"{}\"}}",
        "Authorization: Basic {}",
        "BEARER_TOKEN '{}', headers := ['Bearer {}']",
        "ATTACH 'host=db password=''{}'' user=etl'",
        "(host=db password = {})",
        "postgres://db/shop?password={}&sslmode=require",
        "CREATE SECRET (SECRET $${}$$)",
        "-- $source_password = '{}'",
    ],
)
def test_each_form_of_credential_is_redacted(template):
    redacted = template.format("REDACTED", "REDACTED")
    assert redact_credentials(template.format(*["c2VjcmV0.c2VjcmV0-x"] * 2)) == redacted
    assert redact_credentials(redacted) == redacted


@pytest.mark.parametrize("password", ["a/b+c", "p@ss@", "it's", "8080/x", "%2F#?"])
def test_url_password_with_punctuation_is_redacted(password):
    assert (
        redact_credentials(f"in 'postgres://etl:{password}@db/shop'")
        == "in 'postgres://REDACTED@db/shop'"
    )


@pytest.mark.parametrize("value", ["hun&ter2", "{a;b}"])
def test_connection_string_password_with_separators_is_redacted(value):
    assert redact_credentials(f"UID=etl PWD={value};Port=1") == "UID=etl PWD=REDACTED;Port=1"


@pytest.mark.parametrize(
    "text",
    [
        "WHERE forgot_password = 'yes' AND is_secret = 'no' AND monkey_id = 'a' AND (key_id=3)",
        "WHERE password = $1 OR password = '' OR a.password = b.password",
        "WHERE token = 'the' AND n_tokens=5 AND a.key=b.key",
        "Column 'password' holds 'x', and 'secret' has 'y'",
        "url IN ('http://host:8080/path','user@example.com')",
        "abfss://container@account.dfs.core.windows.net/p.parquet",
        r"C:/Users/me@work/p.csv file:///data/2024-01-31T08:00@v1.csv",
    ],
)
def test_text_without_credentials_is_unchanged(text):
    assert redact_credentials(text) == text


@pytest.mark.parametrize(
    "arguments",
    [
        ["regression", URL],
        ["regression", "t", "--db", URL],
        ["regression", "--query", f"FROM read_csv('{UNSUPPORTED_URL}')"],
        ["regression", "--query", f"CREATE SECRET (TYPE s3, KEY_ID 'AKIAKEY', SECRET '{SECRET}')"],
        ["regression", "--query", "SELECT 1", "--output", URL],
        ["regression", "t", "--where", f"url = '{URL}' AND"],
        ["regression", "t", URL],
        ["regression", "t", "--mode", URL],
        ["run", URL],
        ["install", "--db", URL],
        ["demo", URL],
        [URL],
    ],
    ids=" ".join,
)
def test_cli_error_has_no_credential(arguments):
    process = run_cli(*arguments)
    assert process.exit_code in (2, 4)
    assert_has_no_credential(process.output)


@pytest.mark.parametrize(
    "query",
    [
        f"FROM read_csv('{UNSUPPORTED_URL}')",
        f"SELECT '{URL}'; SELECT 2",
        f"SELECT '{URL}'::INT AS actual, 1 AS predicted",
    ],
)
def test_traceback_has_no_credential(query):
    with pytest.raises(sm.Error) as raised:
        sm.regression(sm.query(query))
    assert_has_no_credential("".join(traceback.format_exception(raised.value)))


def test_generated_sql_and_reports_have_no_credential(job, tmp_path):
    result = sm.classification(sm.query(QUERY), db=job.db)
    printed_sql = run_cli("classification", "--query", QUERY, "--db", job.db, "--show-sql").stdout
    for text in (result.sql, result.inline_sql, printed_sql):
        assert_has_no_credential(text)
        assert text.startswith("Restore each REDACTED credential")
    with pytest.raises(duckdb.ParserException):
        job.execute_sql(result.inline_sql)
    process = run_cli(
        "classification", "predictions", "--db", job.db, "--positive", URL, "--show-sql"
    )
    assert_has_no_credential(process.stdout)
    report_path = sm.report(
        sm.query(QUERY), db=job.db, task="classification", output=tmp_path / "report.html"
    )
    assert_has_no_credential(report_path.read_text())


def test_query_with_a_credential_in_a_parameter_is_executable(job):
    with duckdb.connect(job.db) as db:
        result = sm.classification(sm.query("FROM predictions WHERE model <> ?", [URL]), db=db)
        assert_same_rows(db.sql(result.sql, params=result.params).df(), result)
    assert URL in result.params.values()
    assert_has_no_credential(result.inline_sql)


@pytest.mark.parametrize("output_format", ["text", "json"])
def test_run_prints_and_stores_no_credential(job, output_format):
    without_source = {key: value for key, value in CHURN_EVALUATION.items() if key != "source"}
    checks = [{"check": f"model = '{URL}'"}]
    job.write_config(
        broken=CHURN_EVALUATION | {"source": URL},
        churn=without_source | {"query": QUERY, "checks": checks},
    )
    process = run_cli("run", job.config_path, "--as-of=2024-01-21", "--format", output_format)
    assert process.exit_code == 2
    assert_has_no_credential(process.stdout)
    assert_has_no_credential(process.stderr)
    assert_has_no_credential(dump_store(job))


def test_redacted_definition_keeps_its_version_and_supports_from_source(job):
    definition = SPEND_EVALUATION | {"where": f"model <> '{URL}'"}
    job.write_config(spend=definition).run_evaluations()
    # The first release stored `definition` and `arguments` without redaction.
    ((stored_json,),) = job.execute_sql("SELECT definition FROM sqlmetrics.evaluations")
    unredacted = {
        key: value for key, value in json.loads(stored_json).items() if key != "credentials"
    }
    with duckdb.connect(job.db) as db:
        values = [json.dumps(unredacted | {"where": definition["where"]}), json.dumps(definition)]
        db.execute("UPDATE sqlmetrics.evaluations SET definition = ?, arguments = ?", values)
    assert job.run_evaluations().rows()[0]["version"] == 1
    assert_has_no_credential(dump_store(job))
    assert_same_rows(
        job.query_history("spend", grain="all", from_source=True),
        job.query_source(definition, grain="all"),
    )
    with pytest.raises(sm.Error, match="credentials, which are not stored.*`config`"):
        sm.history("spend", db=job.db, from_source=True)
    changed_definition = SPEND_EVALUATION | {
        "where": definition["where"].replace("AKIAKEY", "OTHER")
    }
    assert job.write_config(spend=changed_definition).run_evaluations().rows()[0]["version"] == 2


@pytest.mark.parametrize(
    ("setup", "arguments", "logged_cause"),
    [
        (
            f"CREATE TABLE outcomes AS SELECT '{EMAIL}' AS model, unnest([0, 1]) AS actual; UPDATE predictions SET model = '{EMAIL}'",
            {"labels": "outcomes", "key": "model"},
            "has two labels for",
        ),
        (f"UPDATE predictions SET region = '{EMAIL}' WHERE id = 1", {"actual": "region", "predicted": "model"}, "more than two labels"),
        (f"UPDATE predictions SET region = '{EMAIL}'", {"actual": "region", "predicted": "model", "average": "macro", "score": {"v1": "score", "v2": "score"}}, "has no column in score"),
        (f"UPDATE predictions SET model = chr(64979) || '{EMAIL}'", {"where": "model::INT > 0"}, "Could not run the query"),
        (f"COPY (SELECT * REPLACE ('{EMAIL}' AS score) FROM predictions) TO 'rows.csv'", {"source": "rows.csv", "score": "score"}, "on line 2 of"),
        (f"COPY (SELECT unnest(['model,region,scored_at,actual,predicted', '{EMAIL},1'])) TO 'rows.csv' (HEADER false, QUOTE '')", {"source": "rows.csv"}, "has 2 fields"),
        (f"COPY (SELECT '{EMAIL}', 1) TO 'rows.csv' (HEADER false)", {"source": "rows.csv"}, "has no column"),
    ],
)  # fmt: skip
def test_error_cause_is_logged_and_row_values_appear_only_on_stderr(
    job, tmp_path, monkeypatch, setup, arguments, logged_cause
):
    monkeypatch.chdir(tmp_path)
    job.execute_sql(setup)
    job.write_config(churn=CHURN_EVALUATION | arguments)
    process = run_cli("run", "--format=json")
    assert (process.exit_code, EMAIL in process.stderr) == (2, True)
    assert "\ufdd3" not in process.output
    for text in (dump_store(job), process.stdout):
        assert (logged_cause in text, EMAIL in text) == (True, False)


def test_shortened_condition_has_no_part_of_a_credential():
    """The message ends within the URL, before the @ that identifies its password."""
    with pytest.raises(sm.Error) as raised:
        sm.regression(sm.query("SELECT 1"), where=f"{' ' * 170}url = '{URL}' AND")
    assert_has_no_credential(str(raised.value))
