"""The command line. Tests of locks, pipes and signals start a subprocess."""

import csv
import io
import json
import os
import pty
import select
import signal
import subprocess

import duckdb
import pytest

import sqlmetrics as sm
from sqlmetrics.demo import build_warehouse
from sqlmetrics.metrics.catalog import list_metrics
from tests.support.interfaces import run_cli
from tests.support.processes import COMMAND

CSV_TEXT = "g,actual,predicted\na,1,1\na,0,0\na,0,0\nb,1,0\nb,0,1\nb,0,\n"
SLOW_QUERY = "SELECT i % 7 AS actual, i % 5 AS predicted FROM range(100000000000) AS t(i)"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text(CSV_TEXT)
    return tmp_path


def test_table_marks_values_that_do_not_beat_the_baseline():
    process = run_cli("classification", "rows.csv", "--by", "g", "--metrics", "accuracy")
    header, _, first_row, second_row, *_, legend = process.stdout.splitlines()
    assert header.split() == ["g", "n", "n_skipped", "tp", "fp", "fn", "tn", "accuracy"]
    assert first_row.endswith(" 1.000 (0.667)")
    assert second_row.endswith("!0.000 (0.500)")
    assert "majority class.  ! does not beat it." in legend
    assert process.stderr == "Skipped 1 row with a missing value: see n_skipped.\n"


def test_wide_table_fits_100_columns_without_truncation():
    names = [name for name, task, *_ in list_metrics() if task == "regression"]
    query = (
        "SELECT repeat('long name ', 9) AS g, i * 1e5 AS actual, i AS predicted FROM range(9) t(i)"
    )
    output = run_cli(
        "regression", "--query", query, "--by", "g", "--metrics", ",".join(names)
    ).stdout
    assert max(map(len, output.splitlines())) <= 100
    assert set(names) <= set(output.split())
    assert "…" not in output


def test_confusion_is_printed_as_a_matrix():
    lines = run_cli("confusion", "rows.csv").stdout.splitlines()
    assert [line.split() for line in lines[:2] + lines[3:]] == [
        ["5", "rows,", "1", "skipped"],
        ["actual", "\\", "predicted", "0", "1"],
        ["0", "2", "1"],
        ["1", "1", "1"],
    ]


def test_classes_footer_matches_classification_averages():
    lines = run_cli(
        "classes", "rows.csv", "--metrics", "f1", "--by", "g", "--totals"
    ).stdout.splitlines()
    for average in ("macro", "weighted"):
        rows = sm.classification("rows.csv", average=average, by="g", totals=True).rows()
        footer_values = [
            line.replace("!", "").split()[2:4] for line in lines if line.startswith(average)
        ]
        assert footer_values == [
            [f"{row['f1']:.3f}", f"({row['baseline_f1']:.3f})"] for row in rows
        ]


def test_csv_json_and_markdown_output():
    def format_result(output_format):
        options = ["--metrics", "mae", "--baseline", "none", "--format", output_format]
        return run_cli("regression", "rows.csv", *options).stdout

    assert format_result("csv") == "n,n_skipped,mae\n5,1,0.4\n"
    assert json.loads(format_result("json")) == [{"n": 5, "n_skipped": 1, "mae": 0.4}]
    assert (
        format_result("markdown")
        == "| n | n_skipped | mae |\n| ---: | ---: | ---: |\n| 5 | 1 | 0.4 |\n"
    )


def test_labels_are_escaped_in_each_format():
    def format_result(label, output_format):
        query = f"SELECT {label} AS g, -1 AS actual, -3 AS predicted"
        options = ["--by", "g", "--metrics", "bias", "--format", output_format]
        return run_cli("regression", "--query", query, *options).stdout

    for label, expected in [("=1+1", "'=1+1"), (" @x", "' @x"), ("-5", "-5"), ("a\rb", "a\rb")]:
        _, row = csv.reader(io.StringIO(format_result(f"'{label}'", "csv"), newline=""))
        assert (row[0], row[3]) == (expected, "-2.0")
    assert "[red]x\\x1b[2J\\n" in format_result("'[red]x' || chr(27) || '[2J' || chr(10)", "table")
    assert r"| \<b\>\|\*x\*\\n |" in format_result("'<b>|*x*' || chr(10)", "markdown")


@pytest.mark.parametrize(
    ("checks", "exit_code", "message"),
    [
        (["n > 1", "specificity >= 0"], 0, ""),
        (["accuracy > baseline_accuracy"], 1, "g = b, accuracy = 0, baseline_accuracy = 0.5"),
        (["baseline_precision > 0"], 3, "g = a, baseline_precision = NULL"),
        (["baseline_precision > 0", "n > 2"], 1, "Check undecided"),
        (["recal > 0"], 2, "Did you mean 'recall'"),
    ],
)
def test_checks_determine_the_exit_code(working_directory, checks, exit_code, message):
    options = [f"--check={check}" for check in checks]
    process = run_cli("classification", "rows.csv", "--by", "g", "--output", "out.csv", *options)
    assert (process.exit_code, (working_directory / "out.csv").exists()) == (
        exit_code,
        exit_code != 2,
    )
    assert message in process.stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["row.csv"], 2, "no file 'row.csv'. Did you mean 'rows.csv'?"),
        (["broken.parquet"], 2, "Could not read 'broken.parquet'"),
        (["predictions"], 2, "specify its database with --db"),
        ([], 2, "Specify exactly one source"),
        (["t", "--db", "typo.duckdb"], 4, "no DuckDB file 'typo.duckdb'"),
        (["rows.csv", "--db", "typo.duckdb", "--into", "t"], 4, "no DuckDB file"),
        (["t", "--db", "broken.parquet.duckdb"], 4, "Could not open"),
        (["rows.csv", "--actual", "y", "--output", "out.csv"], 2, "no column 'y' for --actual"),
        (["rows.csv", "--output", "rows.csv", "--mode", "replace"], 2, "is an input"),
        (["rows.csv", "--output", "missing/out.csv"], 2, "its directory does not exist"),
        (["rows.csv", "--output", "out.xls"], 2, "from the extension of 'out.xls'"),
        (["rows.csv", "--into", "t"], 2, "table 't' requires --db"),
        (["rows.csv", "--memory-limit", "lots"], 2, "settings"),
        (["rows.csv", "--threads", "0"], 2, "--threads must be"),
        (
            ["--query", "SELECT i, 1 actual, 1 predicted FROM range(6000) t(i)", "--by", "i"],
            2,
            "--output",
        ),
        (
            [
                "--query",
                "SELECT 1 actual, if(i < 9000, '1', 'x')::INT predicted FROM range(9001) t(i)",
            ],
            2,
            "'x'",
        ),
    ],
)
def test_invalid_input_prints_one_error_and_changes_no_file(
    working_directory, arguments, exit_code, message
):
    for name in ("broken.parquet", "broken.parquet.duckdb"):
        (working_directory / name).write_text("invalid file contents" * 500)
    original_files = {path: path.read_bytes() for path in working_directory.iterdir()}
    process = run_cli("classification", *arguments)
    assert (process.exit_code, process.stdout, process.stderr.count("Error: ")) == (
        exit_code,
        "",
        1,
    )
    assert message in process.stderr
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_files


def test_into_uses_the_warehouse_from_the_environment(warehouse):
    warehouse.create_table("t", "FROM 'rows.csv'")
    for mode in ("create", "append"):
        process = run_cli(
            "regression",
            "t",
            "--into",
            "scores",
            "--mode",
            mode,
            env={"SQLMETRICS_DB": str(warehouse.path)},
        )
        assert (process.exit_code, process.stdout) == (0, "")
    assert warehouse.fetch_arrow("FROM scores").to_pylist() == sm.regression("rows.csv").rows() * 2


def test_standard_input_supports_a_two_pass_query():
    process = run_cli("regression", "-", "--format", "json", input=CSV_TEXT)
    assert json.loads(process.stdout) == sm.regression("rows.csv").rows()


def test_show_sql_prints_parameters_without_running_the_query():
    process = run_cli("regression", "--query", SLOW_QUERY, "--quantile", "0.9", "--show-sql")
    assert process.stdout.startswith("-- $quantile = 0.9\nWITH\n-- ")


def test_metrics_lists_every_metric():
    output = run_cli("metrics").stdout
    assert {name for name, *_ in list_metrics()} <= set(output.split())


def test_lock_error_includes_the_pid_of_the_lock_holder(warehouse):
    with duckdb.connect(warehouse.path):
        arguments = ["regression", "t", "--db", warehouse.path, "--lock-timeout", "0.2"]
        process = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert process.returncode == 4
    assert f"PID {os.getpid()}" in process.stderr


def test_broken_pipe_is_ignored_and_checks_determine_the_exit_code():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [*COMMAND, "regression", "rows.csv", "--where", "g = 'a'"]
    process = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")
    assert (
        subprocess.run(
            [*command, "--check", "n > 9"], stdout=write_fd, stderr=subprocess.PIPE
        ).returncode
        == 1
    )
    os.close(write_fd)


def test_slow_query_shows_progress_on_a_terminal_and_stops_on_sigint():
    master_fd, slave_fd = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "regression", "--query", SLOW_QUERY],
        stderr=slave_fd,
        stdout=subprocess.PIPE,
        env=os.environ | {"TERM": "xterm"},
        # A background shell job would inherit SIG_IGN.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        terminal_output = b""
        while b"Evaluating" not in terminal_output:
            assert select.select([master_fd], [], [], 60)[0]
            terminal_output += os.read(master_fd, 4096)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 130)
    finally:
        process.kill()
        os.close(master_fd)
        os.close(slave_fd)


def test_demo_does_not_overwrite_a_file(working_directory):
    process = run_cli("demo", "shop.duckdb")
    assert process.exit_code == 0
    assert "$ sqlmetrics classification predictions" in process.stdout
    assert run_cli("demo", "rows.csv").exit_code == 2
    assert (working_directory / "rows.csv").read_text() == CSV_TEXT


def test_demo_data_is_deterministic(working_directory):
    build_warehouse(working_directory / "shop.duckdb")
    result = sm.classification(
        "predictions", db="shop.duckdb", actual="churned", predicted="flagged", by="model"
    )
    rows = result.rows()
    assert rows[0]["tp"] + rows[0]["fn"] == 1819
    assert [row["accuracy"] > row["baseline_accuracy"] for row in rows] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("cl", "classification classes"),
        ("regression --metrics mae,rm", "mae,rmse mae,rmsle"),
        ("history --grain w", "week"),
    ],
)
def test_shell_completion_lists_commands_and_values(command_line, expected):
    environment = {
        "COMP_WORDS": f"sqlmetrics {command_line}",
        "COMP_CWORD": str(len(command_line.split())),
    }
    process = run_cli(
        prog_name="sqlmetrics", env={"_SQLMETRICS_COMPLETE": "bash_complete", **environment}
    )
    assert process.stdout.split() == [f"plain,{completion}" for completion in expected.split()]
