"""Labels that are events, with `labels_date` and `label_window`, against a brute-force search."""

import datetime
import random
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import pytest
from dateutil.relativedelta import relativedelta
from sklearn.metrics import roc_auc_score

import sqlmetrics as sm
from tests.support.interfaces import (
    INTERFACES,
    create_table,
    format_flags,
    format_macro_call,
    run_cli,
)

EVENT_ARGUMENTS = {
    "labels": "events",
    "labels_key": ["account"],
    "date": "scored_at",
    "grain": "all",
    "labels_date": "occurred_at",
    "label_window": "7 days",
    "label_default": 0,
}
ONE_PREDICTION = {"account": [1], "scored_at::DATE": ["2024-01-10"], "predicted": [1]}
WINDOWS = {
    "30 hours": datetime.timedelta(hours=30),
    "2 days": relativedelta(days=2),
    "1 month": relativedelta(months=1),
}


@pytest.fixture
def run_event_join(run_query, warehouse):
    """A function that runs a query with `events` as its labels, through each interface."""

    def run_via_interface(events, predictions=ONE_PREDICTION, query="classification", **arguments):
        warehouse.create_table("events", events)
        arguments = {
            name: value
            for name, value in (EVENT_ARGUMENTS | arguments).items()
            if value is not None
        }
        return run_query(query, predictions, **arguments)

    return run_via_interface


def get_counts(row):
    return tuple(row[name] for name in ("n", "n_skipped", "tp", "fp", "fn", "tn"))


def draw_times(generator, count, type_name, zone):
    """Return values of this type, and their instants. They cluster around the end of daylight saving."""
    start = datetime.datetime(2024, 10, 27, tzinfo=datetime.UTC)
    days = generator.choices([-31, -30, -2, -1, 0, 0, 0, 1, 2, 31], k=count)
    instants = [start + datetime.timedelta(day, 1800 * generator.randint(-5, 5)) for day in days]
    local_times = [instant.astimezone(zone) for instant in instants]
    if type_name in ("TIMESTAMPTZ", "VARCHAR"):
        return [time.isoformat() for time in local_times], local_times
    local_times = [time.replace(fold=0) for time in local_times]
    if type_name == "DATE":
        local_times = [time.replace(hour=0, minute=0) for time in local_times]
        return [str(time.date()) for time in local_times], local_times
    return [str(time.replace(tzinfo=None)) for time in local_times], local_times


def is_in_window(event_time, start, window):
    utc_start = start.astimezone(datetime.UTC)
    is_elapsed = isinstance(window, datetime.timedelta)
    end = utc_start + window if is_elapsed else (start + window).replace(fold=0)
    return start.timestamp() <= event_time.timestamp() < end.timestamp()


@pytest.mark.also_on_spark
@pytest.mark.parametrize(
    ("date_type", "event_type", "zone_name", "window"),
    [
        ("DATE", "DATE", "UTC", "2 days"),
        ("TIMESTAMP", "DATE", "UTC", "1 month"),
        ("TIMESTAMPTZ", "TIMESTAMP", "UTC", "30 hours"),
        ("TIMESTAMPTZ", "TIMESTAMPTZ", "Europe/Berlin", "2 days"),
        ("TIMESTAMPTZ", "TIMESTAMPTZ", "Europe/Berlin", "30 hours"),
        ("DATE", "TIMESTAMPTZ", "Europe/Berlin", "1 month"),
        ("TIMESTAMP", "TIMESTAMPTZ", "Europe/Berlin", "2 days"),
        ("VARCHAR", "VARCHAR", "Europe/Berlin", "2 days"),
    ],
)
def test_each_label_matches_brute_force(run_event_join, date_type, event_type, zone_name, window):
    generator, zone = random.Random(1), ZoneInfo(zone_name)
    accounts, event_accounts = (generator.choices(range(40), k=count) for count in (600, 120))
    dates, starts = draw_times(generator, len(accounts), date_type, zone)
    event_dates, event_times = draw_times(generator, len(event_accounts), event_type, zone)
    rows = run_event_join(
        {"account": event_accounts, f"occurred_at::{event_type}": event_dates},
        {
            "id": range(len(accounts)),
            "account": accounts,
            f"scored_at::{date_type}": dates,
            "predicted": [1] * len(accounts),
        },
        by=["id"],
        label_window=window,
        timezone=zone_name,
    )
    expected = [
        any(
            event_account == account and is_in_window(time, start, WINDOWS[window])
            for event_account, time in zip(event_accounts, event_times, strict=True)
        )
        for account, start in zip(accounts, starts, strict=True)
    ]
    assert 0.1 < sum(expected) / len(expected) < 0.95
    assert [(row["n"], row["tp"]) for row in rows] == [(1, label) for label in expected]


@pytest.mark.also_on_spark
def test_last_event_in_window_matches_brute_force(run_event_join):
    generator = random.Random(2)
    labels = {
        (account, day): generator.choice([None, 1.0, 2.0, 3.0])
        for account in range(10)
        for day in generator.sample(range(1, 29), 5)
    }
    predictions = [(account, day) for account in range(11) for day in range(1, 29)]
    rows = run_event_join(
        {
            "account": [account for account, _ in labels],
            "occurred_at": [datetime.date(2024, 1, day) for _, day in labels],
            "actual": list(labels.values()),
        },
        {
            "account": [account for account, _ in predictions],
            "scored_at": [datetime.date(2024, 1, day) for _, day in predictions],
            "predicted": [0.0] * len(predictions),
        },
        "regression",
        by=["account"],
        grain="day",
        labels_latest="occurred_at",
    )
    windows = (
        [labels[account, day] for day in range(start, start + 7) if (account, day) in labels]
        for account, start in predictions
    )
    assert [row["mae"] for row in rows] == [(window and window[-1]) or 0 for window in windows]


@pytest.mark.also_on_spark
def test_only_different_labels_within_one_window_conflict(run_event_join):
    def list_events(*labels_by_day):
        days, labels = zip(*labels_by_day, strict=True)
        dates = [datetime.date(2024, 1, day) for day in days]
        return {"account": [1] * len(days), "occurred_at": dates, "actual": labels}

    (row,) = run_event_join(list_events((9, 0), (10, None), (11, 1), (11, 1), (16, 1), (17, 0)))
    assert get_counts(row) == (1, 0, 1, 0, 0, 0)
    for events in ([(10, 1), (11, 1), (12, None), (16, 0)], [(10, 1), (16, 1), (16, 0)]):
        with pytest.raises(sm.Error, match=r"two labels for account = 1: . and ., within one"):
            run_event_join(list_events(*events))
    with pytest.raises(sm.Error, match="0 and 1, with the same 'occurred_at'"):
        run_event_join(list_events((16, 1), (16, 0)), labels_latest="occurred_at")


def test_labels_latest_selects_among_corrections_of_one_event(run_event_join):
    events = {"account": [1, 1], "occurred_at::DATE": ["2024-01-11"] * 2, "actual": [1, 0]}
    (row,) = run_event_join(events | {"revision": ["9", "10"]}, labels_latest="revision")
    assert get_counts(row) == (1, 0, 0, 1, 0, 0)
    with pytest.raises(sm.Error, match="Cannot order the text in column 'revision'"):
        run_event_join(events | {"revision": ["draft", "final"]}, labels_latest="revision")


@pytest.mark.also_on_spark
def test_delay_defaults_to_window_and_null_dates_never_match(run_event_join):
    events = {"account": [1, 2, 3, 4], "occurred_at::DATE": [None, *["2024-01-12"] * 3]}
    predictions = {
        "account": [1, 2, 3, 4, None],
        "scored_at::DATE": ["2024-01-09", "2024-01-09", "2024-01-10", None, "2024-01-09"],
        "predicted": [1] * 5,
    }
    (row,) = run_event_join(events, predictions, as_of="2024-01-17")
    assert get_counts(row) == (2, 3, 1, 1, 0, 0)
    (row,) = run_event_join(events, predictions, as_of="2024-01-17", label_delay="6 days")
    assert get_counts(row) == (3, 2, 2, 1, 0, 0)


@pytest.mark.also_on_spark
@pytest.mark.parametrize(("positive", "negative"), [("churn", "stay"), (0, 1), (True, False)])
def test_event_without_actual_has_the_positive_label(run_event_join, positive, negative):
    predictions = {
        "account": [1, 2],
        "scored_at::DATE": ["2024-01-10"] * 2,
        "predicted": [positive, negative],
        "actual": [negative, positive],
    }
    events = {"account": [1], "occurred_at::DATE": ["2024-01-10"]}
    (row,) = run_event_join(events, predictions, positive=positive, label_default=negative)
    assert get_counts(row) == (2, 0, 1, 0, 0, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"actual": "churned"}, "churned"),
        ({"labels_date": "account"}, r"does not hold dates. Give .{1,2}labels.date"),
        ({"labels_date": "note"}, "Column 'note' holds infinity, or text that is not a date"),
        ({"labels_date": None}, r"label.window.? requires .{1,2}labels.date"),
        ({"label_window": None}, r"labels.date.? requires .{1,2}label.window"),
        ({"label_window": "0 days"}, "greater than 0"),
        ({"label_window": "7"}, "such as '7 days'"),
        ({"date": None, "grain": None}, r"label.window.? requires .{1,2}date"),
        ({"labels_key": None}, r"labels.? requires .{1,2}key"),
        ({"label_default": "stay"}, r"name an event's label in .{1,2}positive"),
    ],
)
def test_invalid_argument_is_rejected(run_event_join, arguments, message):
    events = {"account": [9], "occurred_at::DATE": ["2024-01-10"], "note": ["last week"]}
    with pytest.raises(sm.Error, match=message):
        run_event_join(events, **arguments)


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_events_in_a_file(warehouse, tmp_path, interface, extension):
    warehouse.create_table(
        "predictions",
        {"account": [1, 2, 3], "scored_at::DATE": ["2024-01-10"] * 3, "predicted": [1, 1, 1]},
    )
    events = """FROM (VALUES (1, '2024-01-16 23:59:59', 1), (2, '2024-01-10 00:00:00', 0),
        (3, '2024-01-17 00:00:00', 1), (3, NULL, 1)) AS events(account, occurred_at, actual)"""
    for columns, true_positive_count in (("*", 1), ("account, occurred_at", 2)):
        path = tmp_path / f"events{true_positive_count}.{extension}"
        duckdb.execute(f"COPY (SELECT {columns}, 1 AS revision {events}) TO '{path}'")
        arguments = EVENT_ARGUMENTS | {"labels": str(path), "labels_latest": "revision"}
        result = INTERFACES[interface](warehouse, "classification", "predictions", arguments)
        assert [(row["n"], row["tp"]) for row in result.to_pylist()] == [(3, true_positive_count)]


def test_glob_in_which_only_some_files_lack_actual_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("account,occurred_at\n1,2024-01-10\n")
    (tmp_path / "b.csv").write_text("account,occurred_at,actual\n1,2024-01-11,0\n")
    predictions = pd.DataFrame({"account": [1], "scored_at": ["2024-01-10"], "predicted": [1]})
    with pytest.raises(sm.Error, match=r"a\.csv' has no column 'actual'"):
        sm.classification(predictions, **EVENT_ARGUMENTS | {"labels": tmp_path / "*.csv"})


@pytest.mark.parametrize("has_window", [False, True])
def test_macro_joins_by_hash(connection, has_window):
    """DuckDB chooses a join that is quadratic in the rows if a key's comparison is within a CASE."""
    create_table(connection, "predictions", ONE_PREDICTION)
    create_table(connection, "events", {"account": [1], "occurred_at::DATE": [None], "actual": [1]})
    omitted = () if has_window else ("labels_date", "label_window")
    arguments = {name: value for name, value in EVENT_ARGUMENTS.items() if name not in omitted}
    call = format_macro_call("classification", "predictions", arguments)
    ((_, plan),) = connection.execute(f"EXPLAIN (FORMAT JSON) {call}").fetchall()
    assert "HASH_JOIN" in plan
    assert "BLOCKWISE_NL_JOIN" not in plan


def test_one_key_with_many_events_fits_in_little_memory(warehouse):
    """A range join would have 10 billion pairs."""
    seconds = "SELECT 1 AS account, TIMESTAMP '2024-01-01' + to_seconds(range) AS"
    warehouse.create_table("predictions", f"{seconds} scored_at, 1 AS predicted FROM range(150000)")
    warehouse.create_table("events", f"{seconds} occurred_at FROM range(100000)")
    result = sm.classification(
        "predictions", db=warehouse.path, memory_limit="300MB", threads=2, **EVENT_ARGUMENTS
    )
    assert get_counts(result.rows()[0]) == (150_000, 0, 100_000, 50_000, 0, 0)


@pytest.fixture
def weekly_scores(warehouse):
    """Weekly scores that rise in the 14 days before an account churns. Returns them with their labels."""
    generator, rows, events = random.Random(3), [], []
    for account in range(150):
        churn_day = generator.randrange(140)
        if churn_day < 84:
            events.append((account, datetime.date(2024, 1, 1) + datetime.timedelta(churn_day), 1))
        for day in range(0, 70, 7):
            label = int(day <= churn_day < day + 14)
            date = datetime.date(2024, 1, 1) + datetime.timedelta(day)
            score = (generator.random() + 0.7 * label) / 1.7
            rows.append((account, date, score, f"r{account % 2}", label))
    frame = pd.DataFrame(rows, columns=["account", "scored_at", "score", "region", "actual"])
    warehouse.create_table("prejoined", frame.to_dict("list"))
    warehouse.create_table("predictions", "SELECT * EXCLUDE (actual) FROM prejoined")
    columns = ["account", "occurred_at", "actual"]
    warehouse.create_table("events", pd.DataFrame(events, columns=columns).to_dict("list"))
    return frame


WEEKLY_ARGUMENTS = EVENT_ARGUMENTS | {"label_window": "14 days", "score": "score"}


@pytest.mark.also_on_spark
def test_auc_of_weekly_scores_matches_sklearn(run_query, weekly_scores):
    (row,) = run_query("classification", metrics=["roc_auc"], **WEEKLY_ARGUMENTS)
    assert row["roc_auc"] == pytest.approx(roc_auc_score(weekly_scores.actual, weekly_scores.score))


def test_events_joined_without_a_window_get_a_note(warehouse, weekly_scores):
    assert sm.classification("predictions", db=warehouse.path, **WEEKLY_ARGUMENTS).notes == []
    arguments = WEEKLY_ARGUMENTS | {"labels_date": None, "label_window": None, "label_delay": "14d"}
    (note,) = sm.classification("predictions", db=warehouse.path, **arguments).notes
    account_count = warehouse.fetch_arrow("FROM events").num_rows
    assert note.startswith(f"{account_count} label keys match predictions at different dates")


@pytest.mark.parametrize(
    ("query_name", "arguments"),
    [
        ("regression", {"score": None, "predicted": "score"}),
        ("confusion", {"by": "region"}),
        ("classes", {}),
        ("thresholds", {}),
        ("calibration", {}),
        ("compare", {"metrics": "brier"}),
        ("segments", {"metric": "accuracy", "columns": "score"}),
    ],
)
def test_each_query_matches_query_on_prejoined_table(
    warehouse, weekly_scores, query_name, arguments
):
    shared = {"score": "score", "date": "scored_at"} | arguments
    shared = {name: value for name, value in shared.items() if value is not None}
    joined = {name: value for name, value in EVENT_ARGUMENTS.items() if name != "grain"}
    joined |= shared | {"label_window": "14 days"}
    expected = getattr(sm, query_name)("prejoined", db=warehouse.path, **shared).arrow().to_pandas()
    assert len(expected)
    for interface in ("python",) if query_name == "segments" else ("python", "sql"):
        result = INTERFACES[interface](warehouse, query_name, "predictions", joined)
        pd.testing.assert_frame_equal(result.to_pandas(), expected)


def test_report_evaluates_events_from_a_query(warehouse, weekly_scores, tmp_path):
    arguments = {name: value for name, value in WEEKLY_ARGUMENTS.items() if name != "labels"}
    arguments |= {"labels_query": "FROM events", "task": "classification", "grain": "month"}
    path = tmp_path / "report.html"
    flags = format_flags(arguments | {"db": warehouse.path, "output": path})
    assert run_cli("report", "predictions", *flags).exit_code == 0
    auc = roc_auc_score(weekly_scores.actual, weekly_scores.score)
    assert f"{auc:.3f}" in path.read_text() and "--labels-query" in path.read_text()


def test_history_counts_the_predictions_that_match_an_event(warehouse, weekly_scores, tmp_path):
    keys = WEEKLY_ARGUMENTS | {"task": "classification", "source": "predictions", "threshold": 0.5}
    lines = [f"db = {warehouse.path.name!r}", "[evaluations.churn]"]
    lines += (f"{name} = {value!r}" for name, value in keys.items())
    (config_path := tmp_path / "sqlmetrics.toml").write_text("\n".join(lines))
    sm.run(config_path)
    (row,) = sm.history("churn", config=config_path, metrics="recall").rows()
    positive_count = weekly_scores.actual.sum()
    assert (row["n"], row["tp"] + row["fn"]) == (len(weekly_scores), positive_count)
    matches = warehouse.fetch_arrow("SELECT DISTINCT period, n_matched FROM sqlmetrics.churn__v1")
    assert sum(matches["n_matched"].to_pylist()) == positive_count


def test_labels_can_be_a_query(warehouse, weekly_scores, connection):
    text = "SELECT account, occurred_at FROM events WHERE account < {}"
    expected = [int(weekly_scores.actual[weekly_scores.account < 75].sum())]
    arguments = {name: value for name, value in WEEKLY_ARGUMENTS.items() if name != "labels"}

    def count_positives(frame):
        return list(frame.tp + frame.fn)

    result = sm.classification(
        sm.query("FROM predictions WHERE account < ?", [999]),
        db=warehouse.path,
        labels=sm.query(text.format("?"), [75]),
        **arguments,
    )
    assert count_positives(result.df()) == expected
    command = ["classification", "predictions", "--db", warehouse.path, *format_flags(arguments)]
    command += ["--labels-query", text.format(75)]
    output_path = warehouse.path.with_name("result.csv")
    assert run_cli(*command, "--output", output_path).exit_code == 0
    assert count_positives(pd.read_csv(output_path)) == expected
    assert "--labels or --labels-query, not both" in run_cli(*command, "--labels=events").stderr
    for table in ("predictions", "events"):
        create_table(connection, table, warehouse.fetch_arrow(f"FROM {table}").to_pydict())
    call = format_macro_call("classification", "predictions", arguments | {"labels": "churns"})
    frame = connection.execute(f"WITH churns AS ({text.format(75)}) {call}").df()
    assert count_positives(frame) == expected
    pd.testing.assert_frame_equal(connection.sql(result.inline_sql).df(), frame, check_dtype=False)
