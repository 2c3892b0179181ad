"""The manual documents every command, option and macro, and its examples run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import duckdb
import pytest

from sqlmetrics import options as opt
from sqlmetrics.cli.main import cli
from sqlmetrics.macros.script import list_macros
from sqlmetrics.options.base import format_flag
from sqlmetrics.queries.catalog import list_queries
from tests.support.interfaces import run_cli

PROJECT_ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text("utf-8")
    for path in [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
}
CODE_BLOCKS = [
    pytest.param(language, code, id=f"{page}-{language}-{index}")
    for page, text in PAGES.items()
    for index, (language, code) in enumerate(
        re.findall(r"```(sql|sh|python)\n(.*?)```", text, re.DOTALL)
    )
    if not code.startswith("make ")
]


@pytest.fixture
def demo_directory(tmp_path, monkeypatch, demo_database_path):
    """Change to a directory that contains the demo database and the example configuration."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copy(demo_database_path, tmp_path)
    shutil.copy(PROJECT_ROOT / "examples/sqlmetrics.toml", tmp_path)


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("language", "code"), CODE_BLOCKS)
def test_manual_example_runs(demo_directory, language, code):
    if language == "sql":
        with duckdb.connect("shop.duckdb", read_only=True) as connection:
            assert connection.execute(code).fetchall()
    else:
        run_command(*{"sh": ["sh", "-e"], "python": [sys.executable]}[language], "-c", code)


def test_readme_output_matches_cli_output(demo_directory):
    cli_result = run_cli(
        "classification",
        "predictions",
        "--db=shop.duckdb",
        "--actual=churned",
        "--predicted=flagged",
        "--by=model",
    )
    assert cli_result.stdout in PAGES["README.md"]


def test_analyst_example_finds_region_with_lower_f1(demo_directory):
    stdout = run_command(
        "duckdb",
        "-readonly",
        "-bail",
        "-csv",
        "shop.duckdb",
        input=(PROJECT_ROOT / "examples/analyst.sql").read_text(),
    )
    f1_rows = re.findall(r"^(east|north|south|west),([\d.]+),([\d.]+)$", stdout, re.MULTILINE)
    assert [region for region, v1, v2 in f1_rows if float(v2) < float(v1)] == ["west"]


@pytest.mark.slow
def test_etl_example_promotes_only_better_model(demo_directory):
    def run_promotion(model):
        command = [sys.executable, PROJECT_ROOT / "examples/etl.py", "shop.duckdb", model]
        exit_code = subprocess.run(command, capture_output=True).returncode
        with duckdb.connect("shop.duckdb") as connection:
            return exit_code, connection.sql("FROM live_model").fetchall()

    assert run_promotion("rules") == (1, [("v1",)])
    assert run_promotion("v2") == (0, [("v2",)])


def run_crontab_command():
    lines = (PROJECT_ROOT / "examples/crontab").read_text().splitlines()
    (command,) = [line.split(None, 5)[5] for line in lines if line[:1].isdigit()]
    return subprocess.run(
        command, shell=True, capture_output=True, text=True, env=os.environ | {"JOB": "."}
    )


@pytest.mark.slow
def test_crontab_example_is_silent_on_success_and_fails_on_export_error(demo_directory):
    config_path = Path("sqlmetrics.toml")
    config_path.write_text(config_path.read_text().split("[[evaluations")[0])
    succeeded = run_crontab_command()
    assert (succeeded.returncode, succeeded.stdout, succeeded.stderr) == (0, "", "")
    Path("churn.parquet").unlink()
    Path("churn.parquet").mkdir()
    failed = run_crontab_command()
    assert failed.returncode == 2
    assert "'churn.parquet' is not a regular file" in failed.stderr


@pytest.mark.slow
def test_crontab_example_exports_history_and_exits_3_on_stale_data(demo_directory):
    process = run_crontab_command()
    assert (process.returncode, process.stdout) == (3, "")
    assert "no rows to evaluate" in process.stderr
    assert duckdb.sql("SELECT sum(n + n_skipped) FROM 'churn.parquet'").fetchall() == [(27_000,)]


def test_manual_configuration_matches_example_file():
    documented_config = re.search(r"```toml\n(.*?)```", PAGES["nightly.md"], re.DOTALL)[1]
    assert documented_config in (PROJECT_ROOT / "examples/sqlmetrics.toml").read_text()


def test_every_public_name_is_documented():
    manual = "\n".join(PAGES.values())
    option_names = {option.name for query in list_queries() for option in query.options}
    option_names |= {option.name for option in opt.SETTINGS if option not in opt.ENGINE_SETTINGS}
    context = click.Context(cli)
    commands = {name: cli.get_command(context, name) for name in cli.list_commands(context)}
    flags = {
        flag
        for command in commands.values()
        for parameter in command.params
        for flag in parameter.opts
        if "--" in flag
    }
    public_names = {
        *option_names,
        *commands,
        *(macro.name for macro in list_macros()),
        *flags - set(map(format_flag, option_names)),
    }
    assert [name for name in public_names if not re.search(rf"[` ]{name}[` (]", manual)] == []
