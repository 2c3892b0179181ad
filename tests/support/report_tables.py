"""Seeded tables on which a report can mislead."""

import numpy as np
import pandas as pd
from scipy.special import expit

REGIONS = ("central", "east", "north", "south", "west")
FIRST_WEEK, WEEK_COUNT = pd.Timestamp("2024-01-01"), 12


def simulate_churn(prevalence, row_count=30_000, first_damaged_week=0, seed=0):
    """Return calibrated scores, except that most of those in `west` are shuffled.

    `east` has the fewest positives, and so the lowest F1 at a threshold of 0.5.
    """
    rng = np.random.default_rng(seed)
    region, week = rng.choice(REGIONS, row_count), rng.integers(WEEK_COUNT, size=row_count)
    logit = rng.normal(size=row_count) + np.select(
        [region == "east", region == "west"], [-1.2, 0.4]
    )
    intercept = min(np.arange(-8, 2, 0.02), key=lambda b: abs(expit(logit + b).mean() - prevalence))
    score = expit(logit + intercept)
    actual = (rng.random(row_count) < score).astype(int)
    is_damaged = (region == "west") & (week >= first_damaged_week) & (rng.random(row_count) < 0.9)
    score[is_damaged] = rng.permutation(score[is_damaged])
    return pd.DataFrame(
        {
            "region": region,
            "plan": rng.choice(["basic", "plus"], row_count),
            "scored_at": FIRST_WEEK + pd.to_timedelta(7 * week, "D"),
            "actual": actual,
            "score": score,
        }
    )


def simulate_sparse_demand(row_count=12_000, seed=0):
    """Return sales that are 0 on about 80% of rows, an all-zero forecast, and the true mean."""
    rng = np.random.default_rng(seed)
    store = rng.integers(30, size=row_count)
    rate = rng.gamma(0.5, 0.4, row_count) * (0.5 + store / 20)
    return pd.DataFrame(
        {
            "store": [f"store {number:02}" for number in store],
            "sold_at": FIRST_WEEK + pd.to_timedelta(rng.integers(28, size=row_count), "D"),
            "actual": rng.poisson(rate).astype(float),
            "zero": 0.0,
            "forecast": rate,
        }
    )
