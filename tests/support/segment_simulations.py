"""Seeded tables of customers who are scored every week, for the tests of `segments`."""

import numpy as np
import pandas as pd

WEEK_COUNT = 12
# `region`, `plan` and `age` are constant within a customer. `channel` and `week` are not.
COLUMNS = ["region", "plan", "age", "channel", "week"]
KEY = ["customer_id", "week"]
ARGUMENTS = {
    "accuracy": {"score": "score"},
    "recall": {"score": "score"},
    "f1": {"score": "score"},
    "cost": {"score": "score", "fp_cost": 1, "fn_cost": "w"},
    "wape": {"actual": "spend", "predicted": "forecast"},
    "roc_auc": {"score": "score"},
    "mae": {"actual": "spend", "predicted": "forecast"},
    "rmse": {"actual": "spend", "predicted": "forecast"},
}


def compute_sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def simulate_customers(
    seed, *, is_persistent, is_weak=None, damage=1.0, customer_count=1000, prevalence=0.25
):
    """Simulate two equal models: `score` and `forecast`, and `old_score` and `old_forecast`.

    With `is_persistent`, a customer has one outcome, and 80% of each model's noise variance. In the
    rows that `is_weak(rows)` selects, the first model loses the share `damage` of its separation of
    the classes, and its forecast errors grow by that share.
    """
    rng = np.random.default_rng(seed)
    row_count = customer_count * WEEK_COUNT
    customers = np.arange(row_count) // WEEK_COUNT
    units = customers if is_persistent else np.arange(row_count)

    def draw_noise():
        return 0.8**0.5 * rng.normal(size=row_count)[units] + 0.2**0.5 * rng.normal(size=row_count)

    rows = pd.DataFrame(
        {
            "customer_id": customers,
            "week": np.arange(row_count) % WEEK_COUNT,
            "region": rng.choice(["north", "south", "east", "west"], customer_count)[customers],
            "plan": rng.choice(["a", "b", "c"], customer_count, p=[0.6, 0.3, 0.1])[customers],
            "age": rng.normal(40, 12, customer_count)[customers],
            "channel": rng.choice(["web", "shop", "phone"], row_count),
            "actual": (rng.random(row_count) < prevalence)[units],
            "spend": rng.normal(size=row_count)[units],
            "w": rng.exponential(size=row_count),
        }
    )
    losses = damage * is_weak(rows).to_numpy() if is_weak else 0
    shared_noise = draw_noise()
    for prefix, loss in (("", losses), ("old_", 0)):
        noise = 0.7 * shared_noise + 0.7 * draw_noise()
        rows[f"{prefix}score"] = compute_sigmoid(1.8 * (1 - loss) * (rows.actual - 0.5) + noise)
        rows[f"{prefix}forecast"] = rows.spend + (1 + loss) * noise
    return rows
