"""Seeded simulations of the alarm rates of `anomaly`."""

import datetime

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import sqlmetrics as sm
from sqlmetrics.inference.anomaly import Observation, detect_anomaly, to_z_score

WINDOW_LENGTH, FALL_START = 7, 30
# The positives per day, the standard deviation of recall between days, and the weekend's share of the volume.
FEEDS = {
    "small": (5, 0, 1),
    "large": (200, 0, 1),
    "varying": (2000, 0.03, 1),
    "weekends": (200, 0.01, 0.3),
}


def simulate_recall(random, day_count, feed, fall=0):
    """From FALL_START, recall is lower by `fall` standard errors of a weekday's value."""
    positives, deviation, weekend_share = FEEDS[feed]
    days = np.arange(day_count)
    counts = 1 + random.poisson(positives * np.where(days % 7 > 4, weekend_share, 1))
    recall = 0.7 + random.normal(0, deviation, day_count)
    recall -= fall * (days >= FALL_START) * np.sqrt(0.21 / positives + deviation**2)
    hits = random.binomial(counts, recall.clip(0, 1))
    margins = proportion_confint(hits, counts, method="wilson")[1] - hits / counts
    return list(
        map(
            Observation,
            (hits / counts).tolist(),
            counts.tolist(),
            ((margins / 1.96) ** 2).tolist(),
            strict=True,
        )
    )


def is_failing(series, group_count, window_length=WINDOW_LENGTH):
    return detect_anomaly(series, window_length, -1, group_count).failure_start is not None


@pytest.mark.parametrize("degrees_of_freedom", [2, 4, 30])
@pytest.mark.parametrize("t_statistic", [-3, 0.5, 8])
def test_z_score_has_the_tail_probability_of_students_t(t_statistic, degrees_of_freedom):
    expected = stats.norm.isf(stats.t.sf(t_statistic, degrees_of_freedom))
    assert to_z_score(t_statistic, degrees_of_freedom) == pytest.approx(expected, rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("group_count", [1, 12])
@pytest.mark.parametrize("feed", FEEDS)
def test_healthy_feed_fails_on_at_most_2_nights_in_100(feed, group_count):
    random, outcomes = np.random.default_rng(18), []
    for _ in range(40):
        groups = [simulate_recall(random, 100, feed) for _ in range(group_count)]
        outcomes += [
            any(is_failing(g[:night], group_count) for g in groups) for night in range(12, 101, 4)
        ]
    assert np.mean(outcomes) <= 0.02


@pytest.mark.parametrize("window_length", [1, WINDOW_LENGTH])
@pytest.mark.parametrize("feed", ["large", "varying", "weekends"])
def test_fall_of_5_standard_errors_fails_within_2_nights_and_while_it_lasts(feed, window_length):
    random = np.random.default_rng(18)
    runs = [simulate_recall(random, 90, feed, fall=5) for _ in range(100)]
    for night in (FALL_START + 2, 50, 90):
        assert np.mean([is_failing(run[:night], 1, window_length) for run in runs]) >= 0.95


def test_series_recovers_after_the_fall_has_left_the_window():
    random = np.random.default_rng(18)
    series = simulate_recall(random, 50, "large", fall=5) + simulate_recall(random, 8, "large")
    assert (is_failing(series[:50], 1), is_failing(series, 1)) == (True, False)


@pytest.mark.slow
def test_nightly_runs_are_quiet_until_one_small_group_breaks(tmp_path):
    """Each of 6 groups has about 35 positives in a window."""
    random, row_count = np.random.default_rng(16), 110 * 6 * 25
    rows = pd.DataFrame({"day_index": np.arange(row_count) // 150, "g": np.arange(row_count) % 6})
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.day_index, "D")
    rows["actual"] = (random.random(row_count) < 0.2).astype(int)
    signal = rows.actual.where((rows.g > 0) | (rows.day_index < 85), 0)
    rows["score"] = 1 / (1 + np.exp(1 - 2.2 * signal - random.normal(size=row_count)))
    connection = duckdb.connect()
    connection.register("predictions", rows)
    (path := tmp_path / "job.toml").write_text("""[evaluations.churn]
        task = "classification"\nsource = "predictions"\nscore = "score"\ndate = "day"\nby = ["g"]
        checks = [{anomaly = ["f1", "roc_auc", "score_psi", "share_flagged"]}]""")

    def run_night(night):
        as_of = datetime.date(2024, 1, 1) + datetime.timedelta(night)
        return sm.run(path, db=connection, as_of=as_of, check=False).exit_code

    assert [run_night(night) for night in range(14, 86, 2)] == [0] * 36
    assert [run_night(night) for night in range(95, 111, 3)] == [1] * 6
