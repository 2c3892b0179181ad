"""`run` and `history` against a direct query of the source. All three open the warehouse file."""

import subprocess
import sys

import duckdb

import sqlmetrics as sm
from benchmarks.data import create_daily_warehouse, create_large_warehouse
from benchmarks.harness import Peer, run_benchmark

_GROUPS = {"by": ["model", "region"], "date": "day"}
# Each evaluation's task and columns.
_EVALUATIONS = {
    "classification": ("classification", {"actual": "churned", "predicted": "flagged"}),
    "scores": ("classification", {"actual": "churned", "score": "score"}),
    "regression": ("regression", {"actual": "spend", "predicted": "forecast"}),
}
_LABEL_COLUMNS, _NUMERIC_COLUMNS = (
    _EVALUATIONS[name][1] for name in ("classification", "regression")
)
_LABEL_JOIN = {"labels": "outcomes", "key": "id"}
_HANDWRITTEN_JOIN_SQL = """
SELECT model, region, day AS period, count(outcomes.churned) AS n,
    count(*) FILTER (outcomes.churned = 1 AND flagged = 1) AS tp
FROM predictions LEFT JOIN {outcomes} AS outcomes USING (id) GROUP BY ALL"""
_UNIQUE_LABELS_SQL = """(SELECT id, if(min(churned) <> max(churned), error('two labels'), min(churned)) AS churned
    FROM outcomes GROUP BY id)"""
_EVENT_JOIN = {
    "labels": "events", "labels_key": "account", "date": "scored_at", "grain": "all",
    "labels_date": "occurred_at", "label_window": "30 days", "label_default": 0,
}  # fmt: skip
_WEEKLY_SCORES_SQL = """
CREATE TABLE scores AS SELECT range % 200000 AS account, CAST(hash(range) % 5 = 0 AS INTEGER) AS predicted,
    TIMESTAMP '2024-01-01' + to_weeks(CAST(range // 200000 AS INTEGER)) AS scored_at FROM range(4000000)"""
_EVENTS_SQL = """
CREATE OR REPLACE TABLE events AS SELECT CAST(hash(range) % 200000 AS BIGINT) AS account,
    TIMESTAMP '2024-01-01' + to_seconds(hash(range + 7) % (140 * 86400)) AS occurred_at FROM range({})"""
_HANDWRITTEN_EVENT_SQL = {
    "SQL with EXISTS": """SELECT count(*) AS n, count(*) FILTER (predicted = 1 AND has_event) AS tp
        FROM (SELECT predicted, EXISTS (FROM events WHERE events.account = scores.account
        AND occurred_at >= scored_at AND occurred_at < scored_at + INTERVAL 30 DAY) AS has_event FROM scores)""",
    "SQL with ASOF JOIN": """SELECT count(*) AS n,
        count(*) FILTER (predicted = 1 AND occurred_at < scored_at + INTERVAL 30 DAY) AS tp
        FROM scores ASOF LEFT JOIN events ON events.account = scores.account AND occurred_at >= scored_at""",
}


def _write_job_config(db, task, arguments):
    config_path = db.with_name(f"{db.stem} {task} {' '.join(arguments)}.toml")
    keys = {"task": task, "source": "predictions", **arguments}
    lines = [f'db = "{db.name}"', f'store = "{config_path.stem}.duckdb"', "[evaluations.model]"]
    config_path.write_text(
        "\n".join([*lines, *(f"{key} = {value!r}" for key, value in keys.items())])
    )
    return config_path


def _build_cli_runner(*arguments):
    return lambda: subprocess.run(
        [sys.executable, "-m", "sqlmetrics", *map(str, arguments)], check=True, capture_output=True
    )


def _benchmark_full_refresh(db, title, task, arguments):
    """Delete the store before each run, so that the run writes every summary."""
    config_path = _write_job_config(db, task, arguments)
    flags = [
        f"--{name}={','.join(value) if isinstance(value, list) else value}"
        for name, value in arguments.items()
    ]
    interfaces = {
        "Python": (
            lambda: sm.run(config_path),
            lambda: getattr(sm, task)("predictions", db=db, **arguments).df(),
        ),
        "CLI": (
            _build_cli_runner("run", config_path),
            _build_cli_runner(task, "predictions", "--db", db, "--format=csv", *flags),
        ),
    }
    for interface, (refresh, run_direct_query) in interfaces.items():

        def refresh_empty_store(refresh=refresh):
            config_path.with_suffix(".duckdb").unlink(missing_ok=True)
            refresh()

        run_benchmark(
            f"full refresh, {title}, {interface}",
            refresh_empty_store,
            [Peer("the direct query", run_direct_query, 0.4, is_comparable=False)],
        )


def _benchmark_label_join(db):
    arguments = _GROUPS | _LABEL_COLUMNS | _LABEL_JOIN
    with duckdb.connect(db, read_only=True) as connection:

        def build_sql_runner(outcomes):
            return lambda: connection.sql(_HANDWRITTEN_JOIN_SQL.format(outcomes=outcomes)).df()

        run_benchmark(
            "classification with a label join",
            lambda: sm.classification("predictions", db=connection, **arguments).df(),
            [
                Peer("SQL that checks the keys", build_sql_runner(_UNIQUE_LABELS_SQL), 1),
                Peer("SQL that does not", build_sql_runner("outcomes")),
            ],
            ["model", "region", "period"],
        )


def _benchmark_event_join():
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(_WEEKLY_SCORES_SQL)
        for event_count in (60_000, 2_000_000):
            connection.execute(_EVENTS_SQL.format(event_count))
            run_benchmark(
                f"4,000,000 weekly scores, {event_count:,} events",
                lambda: sm.classification("scores", db=connection, **_EVENT_JOIN).df(),
                [
                    Peer(name, lambda sql=sql: connection.sql(sql).df())
                    for name, sql in _HANDWRITTEN_EVENT_SQL.items()
                ],
            )


def _print_store_size(title, config_path):
    partition_count = len(sm.history("model", config=config_path).rows())
    size = config_path.with_suffix(".duckdb").stat().st_size / partition_count
    print(f"| {title}: {size:,.0f} bytes per day and group | | | | | |", flush=True)


def _verify_estimates(title, estimates, exact):
    """Print each estimate's largest error and bound, and return the names of those columns."""
    names = [name.removesuffix("_error") for name in estimates if name not in exact]
    for name in names:
        errors, bounds = abs(estimates[name] - exact[name]), estimates[f"{name}_error"]
        assert (errors <= bounds + 1e-12 * exact[name]).all(), name
        print(
            f"| {title}: {name} is off by {errors.max():.1e}, with a bound of {bounds.max():.1e} | | | | | |"
        )
    return names


def _benchmark_history(db, row_count, name):
    task, columns = _EVALUATIONS[name]
    arguments, label = _GROUPS | columns, f"history, {name}, {row_count:,} rows"
    config_path = _write_job_config(db, task, arguments)
    sm.run(config_path)
    monthly = {"by": "model", "grain": "month"}

    def run_direct_query():
        return getattr(sm, task)("predictions", db=db, **arguments | monthly).df()

    _print_store_size(label, config_path)
    estimates = sm.history("model", config=config_path, **monthly).df()
    estimated_columns = _verify_estimates(label, estimates, run_direct_query())

    def benchmark_store(title, **store_arguments):
        run_benchmark(
            f"{label}, {title}",
            lambda: sm.history("model", **store_arguments, **monthly).df(),
            [
                Peer(
                    "the direct query",
                    lambda: run_direct_query().drop(columns=estimated_columns),
                    20,
                )
            ],
            ["model", "period"],
        )

    benchmark_store("from closed files", config=config_path)
    with (
        duckdb.connect(config_path.with_suffix(".duckdb"), read_only=True) as store,
        duckdb.connect(db, read_only=True) as db,
    ):
        benchmark_store("on open connections", db=store)


def _benchmark_lookback(db, row_count):
    arguments = _GROUPS | _NUMERIC_COLUMNS
    full_config, lookback_config = (
        _write_job_config(db, "regression", arguments | extra)
        for extra in ({}, {"lookback": "9 days"})
    )
    sm.run(lookback_config, as_of="2024-03-31")
    run_benchmark(
        f"refresh of 9 days in 90, {row_count:,} rows",
        lambda: sm.run(lookback_config, as_of="2024-03-31"),
        [Peer("a full refresh", lambda: sm.run(full_config), is_comparable=False)],
    )


def run_suite(connection, directory):
    ((row_count,),) = connection.sql("SELECT count(*) FROM predictions").fetchall()
    db = create_daily_warehouse(directory / "jobs.duckdb", row_count)
    with duckdb.connect(db) as writer:
        writer.execute("CREATE TABLE outcomes AS SELECT id, churned FROM predictions")
    _benchmark_label_join(db)
    _benchmark_event_join()
    for name, (task, columns) in _EVALUATIONS.items():
        _benchmark_full_refresh(db, name, task, _GROUPS | columns)
    _benchmark_full_refresh(
        db, "label join", "classification", _GROUPS | _LABEL_COLUMNS | _LABEL_JOIN
    )
    large_db = create_large_warehouse(directory, 10 * row_count)
    for name in _EVALUATIONS:
        _benchmark_history(large_db, 10 * row_count, name)
    _benchmark_lookback(large_db, 10 * row_count)
