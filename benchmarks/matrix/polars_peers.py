"""Each query's main metrics in Polars, without data validation."""

from itertools import combinations

import polars as pl
import polars_ds

from benchmarks.matrix.cases import THRESHOLDS

_N, _TP, _FP, _FN = map(pl.col, ("n", "tp", "fp", "fn"))
_F1 = 2 * _TP / (2 * _TP + _FP + _FN)


def _aggregate_groups(rows, keys, **aggregates):
    return rows.group_by(keys).agg(**aggregates) if keys else rows.select(**aggregates)


def _apply_per_group(value, keys):
    return value.over(keys) if keys else value


def _sum_weights(case):
    return pl.col(case.weight).sum() if case.weight else pl.len()


def _compute_weighted_sum(case, value):
    return (value * pl.col(case.weight) if case.weight else value).sum()


def _compute_weighted_mean(case, value):
    return _compute_weighted_sum(case, value) / _sum_weights(case) if case.weight else value.mean()


def _is_positive(case, column):
    return pl.col(column) == case.positive


def _concat_models(case, build_for_model):
    if len(case.models) == 1:
        return build_for_model(case.models[0])
    return pl.concat(build_for_model(name).with_columns(model=pl.lit(name)) for name in case.models)


def _count_cells(rows, case, model):
    labels = {"actual": case.actual, "predicted": model}
    return rows.group_by(*case.keys, **labels).agg(n=_sum_weights(case).cast(pl.Float64))


def _compute_confusion(rows, case, model):
    return _count_cells(rows, case, model).rename({"n": "weight" if case.weight else "n"})


def _compute_classes(rows, case, model):
    cells, is_correct = _count_cells(rows, case, model), pl.col("actual") == pl.col("predicted")

    def select_counts(label, tp, fp, fn):
        return cells.select(*case.keys, pl.col(label).alias("class"), tp=tp, fp=fp, fn=fn)

    class_counts = pl.concat(
        [
            select_counts("actual", _N * is_correct, 0.0, _N * ~is_correct),
            select_counts("predicted", 0.0, _N * ~is_correct, 0.0),
        ],
        how="vertical_relaxed",
    )
    return class_counts.group_by(*case.keys, "class").sum().with_columns(f1=_F1)


def _derive_binary_metrics(counts):
    positives, flagged = pl.col("positives"), pl.col("flagged")
    return (
        counts.cast(dict.fromkeys(("n", "tp", "positives", "flagged"), pl.Float64))
        .with_columns(fp=flagged - _TP, fn=positives - _TP)
        .with_columns(
            accuracy=1 - (_FP + _FN) / _N, f1=_F1, precision=_TP / flagged, recall=_TP / positives,
            baseline_accuracy=pl.max_horizontal(positives, _N - positives) / _N,
        )
        .drop("n", "positives", "flagged")
    )  # fmt: skip


def _compute_classification(rows, case, model):
    if case.has_classes:
        accuracy = _TP.sum() / (_TP + _FN).sum()
        return _aggregate_groups(
            _compute_classes(rows, case, model), case.keys, accuracy=accuracy, f1=_F1.mean()
        )
    actual, flagged = _is_positive(case, "actual"), _is_positive(case, "predicted")
    sums = {"n": 1, "tp": actual & flagged, "positives": actual, "flagged": flagged}
    counts = {name: (_N * counted).sum() for name, counted in sums.items()}
    return _derive_binary_metrics(
        _aggregate_groups(_count_cells(rows, case, model), case.keys, **counts)
    )


def _aggregate_all_models(rows, case, shared, build_for_model):
    """Return a row per group and model, from one pass over `rows`."""
    model_aggregates = {
        f"{model} {name}": value
        for model in case.models
        for name, value in build_for_model(model).items()
    }
    wide = (
        _aggregate_groups(rows, case.keys, **shared, **model_aggregates)
        .collect(engine="streaming")
        .lazy()
    )
    return _concat_models(
        case,
        lambda model: wide.select(
            *case.keys, *shared, **{name: f"{model} {name}" for name in build_for_model(model)}
        ),
    )


def _compute_classification_by_sums(rows, case):
    actual = _is_positive(case, case.actual)

    def build_for_model(model):
        flagged = _is_positive(case, model)
        return {
            "tp": _compute_weighted_sum(case, actual & flagged),
            "flagged": _compute_weighted_sum(case, flagged),
        }

    shared = {"n": _sum_weights(case), "positives": _compute_weighted_sum(case, actual)}
    return _derive_binary_metrics(_aggregate_all_models(rows, case, shared, build_for_model))


def _compute_regression(rows, case):
    actual, keys = pl.col(case.actual), case.keys
    distance = actual - pl.col("mean")

    def build_for_model(model):
        error = pl.col(model) - actual
        return {
            "mae": _compute_weighted_mean(case, error.abs()),
            "mse": _compute_weighted_mean(case, error * error),
        }

    first_pass = _aggregate_all_models(
        rows, case, {"mean": _compute_weighted_mean(case, actual)}, build_for_model
    )
    means = first_pass.filter(model=case.models[0]) if len(case.models) > 1 else first_pass
    join_arguments = {"on": keys} if keys else {"how": "cross"}
    second_pass = _aggregate_groups(
        rows.join(means.select(*keys, "mean"), **join_arguments), keys,
        baseline_mae=_compute_weighted_mean(case, distance.abs()),
        baseline_mse=_compute_weighted_mean(case, distance * distance),
    )  # fmt: skip
    r2 = 1 - pl.col("mse") / pl.col("baseline_mse")
    return first_pass.join(second_pass, **join_arguments).with_columns(r2=r2).drop("mean")


def _compute_auc(rows, case, model):
    actual = _is_positive(case, case.actual).cast(pl.Float64)
    if case.weight:
        # The scores are almost all distinct, so ties are not handled.
        positive_weights, negative_weights = (
            (indicator * pl.col(case.weight)).sort_by(model) for indicator in (actual, 1 - actual)
        )
        value = (
            (positive_weights * negative_weights.cum_sum()).sum()
            / positive_weights.sum()
            / negative_weights.sum()
        )
    else:
        positives = actual.sum()
        pairs = (pl.col(model).rank() * actual).sum() - positives * (positives + 1) / 2
        value = pairs / positives / (pl.len() - positives)
    return _aggregate_groups(rows, case.keys, roc_auc=value)


def _compute_polars_ds_auc(rows, case, model):
    value = polars_ds.query_roc_auc(_is_positive(case, case.actual).cast(pl.UInt32), model)
    return _aggregate_groups(rows, case.keys, roc_auc=value)


def _compute_thresholds(rows, case, model):
    """Bin the scores arithmetically, which relies on THRESHOLDS being evenly spaced."""
    step_count, keys = len(THRESHOLDS) + 1, case.keys
    step = (pl.col(model).cast(pl.Float64) * step_count).cast(pl.Int32)
    bins = (
        rows.group_by(*keys, step=step)
        .agg(n=_sum_weights(case), tp=_compute_weighted_sum(case, _is_positive(case, case.actual)))
        .cast({"n": pl.Float64, "tp": pl.Float64})
    )
    all_steps = pl.LazyFrame({"step": range(step_count)}, schema={"step": pl.Int32})
    if keys:
        all_steps = bins.select(keys).unique().join(all_steps, how="cross")
    return (
        all_steps.join(bins, on=[*keys, "step"], how="left")
        .fill_null(0)
        .sort("step", descending=True)
        .select(
            *keys, threshold=pl.col("step") / step_count, tp=_apply_per_group(_TP.cum_sum(), keys),
            fp=_apply_per_group((_N - _TP).cum_sum(), keys), fn=_apply_per_group(_TP.sum() - _TP.cum_sum(), keys),
        )
        .filter(pl.col("threshold") > 0)
        .with_columns(f1=_F1)
    )  # fmt: skip


def _compute_calibration(rows, case, model):
    score = pl.col(model).cast(pl.Float64)
    return rows.group_by(*case.keys, bin=(score * 10).cast(pl.Int32) + 1).agg(
        n=pl.len(),
        mean_score=_compute_weighted_mean(case, score),
        observed_rate=_compute_weighted_mean(case, _is_positive(case, case.actual)),
    )


def _compute_comparison(rows, case, model):
    """Compute accuracies from the four counts of McNemar's test, without the test itself."""
    model_correct, champion_correct = (
        pl.col(name) == pl.col(case.actual) for name in (model, case.champion)
    )
    cells = rows.group_by(
        *case.keys, model_correct=model_correct, champion_correct=champion_correct
    ).agg(n=_sum_weights(case))
    value, champion = (
        (_N * pl.col(indicator)).sum() / _N.sum()
        for indicator in ("model_correct", "champion_correct")
    )
    return _aggregate_groups(cells, case.keys, value=value, champion_value=champion)


def _compute_segments(rows, case, model):
    """Count the errors for each level and pair of levels, without significance tests or baselines."""
    columns = case.segment_columns
    ranges = {
        f"{name} range": sum(
            (pl.col(name) > pl.col(name).quantile(index / 5)).cast(pl.Int8) for index in range(1, 5)
        )
        for name in columns
        if name not in case.by
    }
    levels = [*case.by, *ranges]
    error_count = _compute_weighted_sum(case, pl.col(case.actual) != pl.col(model))
    cells = (
        rows.with_columns(**ranges)
        .group_by(levels)
        .agg(n=_sum_weights(case), error_count=error_count)
    )
    cells = cells.collect().lazy()
    grouping_sets = [*combinations(levels, 1), *combinations(levels, 2)]
    return pl.concat(
        cells.group_by(keys).agg(pl.sum("n", "error_count")).drop(keys) for keys in grouping_sets
    )


def _repeat_per_model(implementation):
    return lambda rows, case: _concat_models(case, lambda model: implementation(rows, case, model))


_IMPLEMENTATIONS = {
    "confusion": _repeat_per_model(_compute_confusion),
    "classes": _repeat_per_model(_compute_classes),
    "classification": _repeat_per_model(_compute_classification),
    "auc": _repeat_per_model(_compute_auc),
    "thresholds": _repeat_per_model(_compute_thresholds),
    "calibration": _repeat_per_model(_compute_calibration),
    "compare": _repeat_per_model(_compute_comparison),
    "segments": _repeat_per_model(_compute_segments),
    "regression": _compute_regression,
}


def list_implementations(case):
    """Return (library, function) pairs for `case`. Each is the fastest in at least one case."""
    implementations = [("Polars", _IMPLEMENTATIONS[case.query_name])]
    if case.query_name == "classification" and not case.has_classes:
        implementations.append(("Polars", _compute_classification_by_sums))
    if case.query_name == "auc" and not case.weight:
        implementations.append(("polars-ds", _repeat_per_model(_compute_polars_ds_auc)))
    return implementations


def run_implementation(implementation, case, rows):
    if case.timezone:
        rows = rows.with_columns(
            period=pl.col("scored_at").dt.convert_time_zone(case.timezone).dt.date()
        )
    return implementation(rows, case).collect(
        engine="in-memory" if case.query_name == "auc" else "streaming"
    )
