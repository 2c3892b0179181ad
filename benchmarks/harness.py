"""Timing of sqlmetrics against its peers, after verifying that they return the same values."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

# An implementation is repeated until its runs total this many seconds. `--quick` lowers it.
TIME_BUDGET_SECONDS = 0.8
# A regex that selects the cases of the `matrix` suite. `--cases` sets it.
CASE_PATTERN = ""
# A run that is faster than this is repeated at least once, whatever the time budget.
_SINGLE_RUN_SECONDS = 10
_MAX_ROUNDS = 40


@dataclass
class Peer:
    """Another implementation of the benchmarked computation."""

    name: str
    run: Callable[[], object]
    # The minimum speedup to aim for: the peer's time divided by that of sqlmetrics.
    target_speedup: float | None = None
    # False if the peer computes other values than sqlmetrics, as a bare scan does.
    is_comparable: bool = True


def _to_sorted_frame(result, keys):
    frame = result if isinstance(result, pd.DataFrame) else result.to_pandas()
    return frame.sort_values(keys).reset_index(drop=True) if keys else frame


def _normalize_keys(keys):
    return (keys.astype(float).round(9) if keys.dtype.kind in "biuf" else keys).astype(str)


def assert_same_values(result, peer_result, keys, peer_name, tolerance):
    """Compare every column of `peer_result` with `result`, matching rows by `keys`."""
    actual, expected = _to_sorted_frame(result, keys), _to_sorted_frame(peer_result, keys)
    value_columns = [name for name in expected.columns if name not in keys]
    assert value_columns, f"{peer_name} returned no value columns"
    for name in keys:
        assert _normalize_keys(actual[name]).equals(_normalize_keys(expected[name])), (
            f"{peer_name}: {name}"
        )
    for name in value_columns:
        np.testing.assert_allclose(
            actual[name].astype(float), expected[name].astype(float).replace(-np.inf, np.nan),
            rtol=tolerance, atol=1e-12, err_msg=f"{peer_name}: {name}",
        )  # fmt: skip


def _time_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_best_times(functions, verify_results, budget_seconds):
    """Return each function's minimum time in seconds. Runs are interleaved, so noise affects all.

    `verify_results` receives the results of the first round.
    """
    best_times, results = map(list, zip(*map(_time_call, functions), strict=True))
    verify_results(results)
    del results
    total_times = list(best_times)
    for round_index in range(_MAX_ROUNDS):
        for index, function in enumerate(functions):
            if total_times[index] < (_SINGLE_RUN_SECONDS if round_index == 0 else budget_seconds):
                seconds, _ = _time_call(function)
                best_times[index] = min(best_times[index], seconds)
                total_times[index] += seconds
    return best_times


def run_benchmark(title, run_sqlmetrics, peers, keys=(), tolerance=1e-9):
    """Print a table row per peer, and return the peers' times in seconds."""

    def verify_results(results):
        for peer, peer_result in zip(peers, results[1:], strict=True):
            if peer.is_comparable:
                assert_same_values(results[0], peer_result, list(keys), peer.name, tolerance)

    functions = [run_sqlmetrics, *(peer.run for peer in peers)]
    sqlmetrics_seconds, *peer_times = measure_best_times(
        functions, verify_results, TIME_BUDGET_SECONDS
    )
    for peer, seconds in zip(peers, peer_times, strict=True):
        speedup = seconds / sqlmetrics_seconds
        target = "" if peer.target_speedup is None else f"{round(peer.target_speedup, 2):g}x"
        if peer.target_speedup is not None and speedup < peer.target_speedup:
            target += ", **missed**"
        cells = [
            title,
            f"{sqlmetrics_seconds * 1000:,.1f}",
            peer.name,
            f"{seconds * 1000:,.1f}",
            f"{speedup:.2f}x",
            target,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return peer_times


def print_header():
    print("| Job | Ours, ms | Peer | Peer, ms | Speed-up | Target |\n|---|--:|---|--:|--:|---|")


def measure_latency(title, function, max_ms):
    """Print a table row with the minimum time of `function`, against the target `max_ms`."""
    ms = 1000 * min(_time_call(function)[0] for _ in range(_MAX_ROUNDS))
    print(
        f"| {title} | {ms:,.1f} | | | | under {max_ms} ms{', **missed**' * (ms > max_ms)} |",
        flush=True,
    )
