"""Seeded populations with the predictions of two models, `new` and `old`.

The column `sample` splits a population into samples of `SAMPLE_SIZE` rows, so that one grouped
query evaluates all of them. Parameters that are pairs have the order (new, old).
"""

import numpy as np
import pandas as pd

SAMPLE_COUNT, SAMPLE_SIZE = 3000, 500
ERROR_DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n) - 0.5,
    "lognormal": lambda rng, n: rng.lognormal(size=n) - 1,
}


def _build_sample_frame(n, **columns):
    return pd.DataFrame({"sample": np.arange(n) // SAMPLE_SIZE, **columns})


def simulate_binary(prevalence, separations=(1.5, 1.2), n=SAMPLE_COUNT * SAMPLE_SIZE, seed=7):
    """Simulate correlated scores. `separations` is the gap between the classes' mean logits."""
    rng = np.random.default_rng(seed)
    actual, shared_noise = rng.random(n) < prevalence, rng.normal(size=n)
    scores = {
        name: separation * (actual - 0.5) + 0.7 * shared_noise + 0.7 * rng.normal(size=n) - 0.4
        for name, separation in zip(("new", "old"), separations, strict=True)
    }
    weight = rng.exponential(size=n) + 0.2
    return _build_sample_frame(
        n,
        actual=actual,
        w=weight,
        **{name: 1 / (1 + np.exp(-logits)) for name, logits in scores.items()},
    )


def simulate_multiclass(copy_probabilities=(0.6, 0.5), n=SAMPLE_COUNT * SAMPLE_SIZE, seed=7):
    """Simulate four classes. A model either copies the actual label or draws one uniformly."""
    rng = np.random.default_rng(seed)
    actual = rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05])
    predictions = {
        name: np.where(rng.random(n) < probability, actual, rng.integers(0, 4, n))
        for name, probability in zip(("new", "old"), copy_probabilities, strict=True)
    }
    return _build_sample_frame(n, actual=actual, **predictions)


def simulate_regression(
    distribution, noise_scales=(0.8, 1.0), n=SAMPLE_COUNT * SAMPLE_SIZE, seed=7
):
    rng = np.random.default_rng(seed)
    signal, shared_noise = 2 * rng.normal(size=n), ERROR_DISTRIBUTIONS[distribution](rng, n)
    forecasts = {
        name: signal + scale * 0.5 * ERROR_DISTRIBUTIONS[distribution](rng, n)
        for name, scale in zip(("new", "old"), noise_scales, strict=True)
    }
    return _build_sample_frame(
        n, actual=signal + shared_noise, w=rng.exponential(size=n) + 0.2, **forecasts
    )


def measure_coverage(sample_results, population_value, name):
    """Return the fraction of samples whose interval for `name` contains `population_value`."""
    low, high = (sample_results[f"{name}_{bound}"].to_numpy() for bound in ("low", "high"))
    return np.mean((low <= population_value) & (population_value <= high))


def simulate_panel(sample_count, separations=(1.3, 1.3), persistence=0.8, shape=(300, 12), seed=7):
    """Simulate customers who are scored each week and have one outcome.

    `persistence` is the share of each model's noise that a customer keeps. At 0 the rows are
    independent, and each has its own outcome.
    """
    rng = np.random.default_rng(seed)
    customer_count, week_count = sample_count * shape[0], shape[1]

    def draw_noise(share):
        kept = rng.normal(size=(customer_count, 1))
        weekly = rng.normal(size=(customer_count, week_count))
        return (np.sqrt(share) * kept + np.sqrt(1 - share) * weekly).ravel()

    customer, week = np.divmod(np.arange(customer_count * week_count), week_count)
    target, shared_noise = draw_noise(float(persistence > 0)), draw_noise(persistence)
    columns = {"actual": target > 0.6, "spend": 10 + 2 * target}
    for name, separation in zip(("new", "old"), separations, strict=True):
        noise = 0.7 * shared_noise + 0.7 * draw_noise(persistence)
        columns[name] = 1 / (1 + np.exp(separation * (0.5 - columns["actual"]) + noise + 0.3))
        columns[f"{name}_spend"] = columns["spend"] + noise / separation
    return pd.DataFrame(
        {"sample": customer // shape[0], "customer": customer, "week": week, **columns}
    )
