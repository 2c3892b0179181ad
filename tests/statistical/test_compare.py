"""Verify `compare` against statsmodels, SciPy, a brute-force DeLong test and seeded simulations."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import sqlmetrics as sm
from sqlmetrics.inference.distributions import build_two_sided_p_value
from sqlmetrics.templating import Context
from sqlmetrics.templating.tree_renderer import TreeRenderer
from tests.support import simulations
from tests.support.interfaces import run_cli
from tests.support.oracle import compute_placements

ROWS = simulations.simulate_binary(0.3, n=300).round(2)
ROWS = ROWS.assign(id=range(300), new_flag=ROWS.new >= 0.5, old_flag=ROWS.old >= 0.5)
RESULT_COLUMNS = "model champion metric n n_unpaired value champion_value difference difference_low difference_high p_value verdict"


def get_difference_bounds(row):
    return row["difference_low"], row["difference_high"]


def convert_to_long_format(rows, **column_suffixes):
    model_frames = [
        rows.assign(
            model=name,
            **{column: rows[name + suffix] for column, suffix in column_suffixes.items()},
        )
        for name in ("old", "new")
    ]
    return pd.concat(model_frames).drop(columns=["new", "old"])


def test_accuracy_and_recall_use_mcnemar_test_and_agresti_min_interval(run_query):
    result = run_query(
        "compare",
        ROWS.to_dict("list"),
        predicted=["old_flag", "new_flag"],
        metrics=["recall", "accuracy"],
    )
    assert list(result[0]) == RESULT_COLUMNS.split()
    for row, rows in zip(result, (ROWS[ROWS.actual], ROWS), strict=True):
        contingency_table = pd.crosstab(
            rows.new_flag == rows.actual, rows.old_flag == rows.actual
        ).to_numpy()
        assert row["p_value"] == approx(mcnemar(contingency_table, exact=True).pvalue, rel=1e-5)
        wins, losses, n = (
            contingency_table[1, 0] + 0.5,
            contingency_table[0, 1] + 0.5,
            len(rows) + 2,
        )
        standard_error = np.sqrt(wins + losses - (wins - losses) ** 2 / n) / n
        assert get_difference_bounds(row) == approx(
            stats.norm.interval(0.95, (wins - losses) / n, standard_error), rel=1e-5
        )
        assert (row["model"], row["champion"], row["n"]) == ("new_flag", "old_flag", 300)


@pytest.mark.parametrize(("wins", "losses"), [(4, 0), (6, 0), (9, 2), (3, 3), (501_800, 500_000)])
def test_p_value_is_exact_and_verdict_agrees_with_interval(run_query, wins, losses):
    table = {"actual": [1] * 3, "old": [0, 1, 1], "new": [1, 0, 1], "rows": [wins, losses, 60]}
    (row,) = run_query("compare", table, predicted=["old", "new"], count="rows", metrics="accuracy")
    expected = stats.binomtest(wins, wins + losses).pvalue
    assert row["p_value"] == approx(expected, rel=1e-6)
    assert (row["verdict"] == "better") == (expected < 0.05 and row["difference_low"] > 0)


def test_auc_uses_paired_delong_test(run_query):
    (row,) = run_query("compare", ROWS.to_dict("list"), score=["old", "new"], metrics="roc_auc")
    placement_differences = [
        new - old
        for new, old in zip(
            compute_placements(ROWS.actual, ROWS.new),
            compute_placements(ROWS.actual, ROWS.old),
            strict=True,
        )
    ]
    standard_error = np.sqrt(
        sum(differences.var(ddof=1) / len(differences) for differences in placement_differences)
    )
    assert (row["value"], row["champion_value"]) == approx(
        [sk.roc_auc_score(ROWS.actual, ROWS[column]) for column in ("new", "old")]
    )
    assert get_difference_bounds(row) == approx(
        stats.norm.interval(0.95, placement_differences[0].mean(), standard_error),
        rel=1e-7,
    )
    assert row["p_value"] == approx(
        2 * stats.norm.sf(abs(placement_differences[0].mean()) / standard_error),
        rel=1e-8,
    )


@pytest.mark.parametrize(
    ("metric", "prediction_option", "loss"),
    [("mae", "predicted", np.abs), ("mse", "predicted", np.square), ("brier", "score", np.square)],
)
@pytest.mark.parametrize("row_count", [15, 300])
def test_mean_loss_uses_paired_t_test(run_query, metric, prediction_option, loss, row_count):
    rows = ROWS[:row_count]
    (row,) = run_query(
        "compare",
        rows.to_dict("list"),
        metrics=metric,
        ci=0.9,
        **{prediction_option: ["old", "new"]},
    )
    expected = stats.ttest_rel(*(loss(rows[name] - rows.actual) for name in ("new", "old")))
    assert row["p_value"] == approx(expected.pvalue, rel=1e-8)
    assert get_difference_bounds(row) == approx(expected.confidence_interval(0.9), rel=1e-4)


@pytest.mark.parametrize("metrics", [["f1", "precision", "roc_auc", "log_loss"], ["mae", "r2"]])
def test_long_and_wide_formats_match_on_paired_rows(run_query, metrics):
    prediction_option = "score" if "f1" in metrics else "predicted"
    wide = ROWS.assign(
        new=ROWS.new.where(ROWS.id % 7 > 0), old=ROWS.old.where(ROWS.id % 5 > 0), g=ROWS.id % 2
    )
    wide = wide.dropna(subset=["new", "old"], how="all")
    common_arguments = {
        "metrics": metrics,
        "by": "g",
        "totals": True,
        "weight": "w",
        "champion": "old",
    }
    from_wide = run_query(
        "compare", wide.to_dict("list"), **{prediction_option: ["new", "old"]}, **common_arguments
    )
    long = convert_to_long_format(wide, value="").dropna()
    from_long = run_query(
        "compare",
        long.to_dict("list"),
        model="model",
        key="id",
        **{prediction_option: "value"},
        **common_arguments,
    )
    assert from_long == [approx(row) for row in from_wide]
    assert [from_long[-1][name] for name in ("n", "n_unpaired")] == [
        len(wide.dropna()),
        len(wide) - len(wide.dropna()),
    ]


@pytest.mark.parametrize(
    ("query_name", "arguments"),
    [
        ("classification", {"score": "new", "metrics": ["accuracy", "f1", "roc_auc", "log_loss"]}),
        ("classification", {"predicted": "new_flag", "metrics": ["f1"], "average": "macro"}),
        ("classification", {"predicted": "new_flag", "metrics": ["f1"], "baseline": "positive"}),
        (
            "classification",
            {
                "score": "new",
                "metrics": ["brier", "recall"],
                "baseline_from": "predictions",
                "baseline_by": "old_flag",
            },
        ),
        ("regression", {"predicted": "new", "metrics": ["mae", "r2"]}),
        ("regression", {"predicted": "new", "metrics": ["mae"], "baseline": "median"}),
        ("regression", {"predicted": "new", "metrics": ["rmse"], "baseline_column": "old"}),
    ],
)
def test_baseline_can_be_champion(run_query, query_name, arguments):
    (expected,) = run_query(query_name, ROWS.to_dict("list"), **arguments)
    for row in run_query("compare", champion="baseline", **arguments):
        assert (row["value"], row["champion_value"]) == approx(
            (expected[row["metric"]], expected[f"baseline_{row['metric']}"])
        )
        assert row["difference_low"] < row["difference"] < row["difference_high"]


def test_verdict_follows_metric_direction_and_is_unclear_for_small_samples_or_equal_models(
    run_query,
):
    table = simulations.simulate_regression("normal", (0.1, 2), n=200).assign(
        same=lambda rows: rows.old
    )
    result = run_query(
        "compare", table.to_dict("list"), predicted=["old", "new", "same"], metrics=["mae", "r2"]
    )
    assert [(row["verdict"], row["difference"] > 0) for row in result] == [
        ("better", False),
        ("better", True),
        ("unclear", False),
        ("unclear", False),
    ]
    assert result[-1]["p_value"] == 1
    assert (
        run_query("compare", predicted="old", champion="new", metrics="mae")[0]["verdict"]
        == "worse"
    )
    small_table = {"actual": [1, 0, 1], "old": [0, 1, 0], "new": [1, 0, 1]}
    assert {
        row["verdict"]
        for row in run_query(
            "compare", small_table, predicted=["old", "new"], metrics=["accuracy", "f1", "mcc"]
        )
    } == {"unclear"}


def test_verdicts_use_holm_correction():
    result = sm.compare(
        simulations.simulate_regression("normal", (0.7, 1), n=20_000),
        predicted=["old", "new"],
        by="sample",
        metrics=["mae", "mse"],
    ).df()
    for _, rows in result.groupby("metric"):
        rejected = multipletests(rows.p_value, 0.05, "holm")[0]
        assert list(rows.verdict != "unclear") == list(rejected)
        assert 0 < rejected.sum() < (rows.p_value < 0.05).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulate_rows", "null_parameters", "arguments"),
    [
        (
            lambda **parameters: simulations.simulate_binary(0.05, **parameters),
            {"separations": (1.5, 1.5)},
            {
                "score": ["old", "new"],
                "metrics": ["accuracy", "precision", "recall", "f1", "roc_auc"],
            },
        ),
        (
            simulations.simulate_multiclass,
            {"copy_probabilities": (0.6, 0.6)},
            {"predicted": ["old", "new"], "average": "macro", "metrics": ["precision", "f1"]},
        ),
        (
            lambda **parameters: simulations.simulate_regression("lognormal", **parameters),
            {"noise_scales": (1, 1)},
            {"predicted": ["old", "new"], "metrics": ["mae", "rmse", "r2"]},
        ),
    ],
    ids=["5% positives", "classes", "lognormal"],
)
def test_interval_coverage_and_type_1_error_rate_are_nominal(
    simulate_rows, null_parameters, arguments
):
    sample_results = sm.compare(simulate_rows(), by="sample", **arguments).df()
    for population_row in sm.compare(simulate_rows(), **arguments).rows():
        coverage = simulations.measure_coverage(
            sample_results[sample_results.metric == population_row["metric"]],
            population_row["difference"],
            "difference",
        )
        assert coverage == approx(0.95, abs=0.02), population_row["metric"]
    null_results = sm.compare(simulate_rows(**null_parameters), by="sample", **arguments).df()
    false_rates = (null_results.p_value <= 0.05).groupby(null_results.metric).mean()
    # DeLong's test is slightly liberal with 25 positives.
    assert all(rate <= (0.07 if name == "roc_auc" else 0.06) for name, rate in false_rates.items())


LONG_TABLE = {
    "model": ["a", "a", "b", "b"],
    "id": [1, 2, 1, 2],
    "actual": [1, 0, 1, 0],
    "predicted": [1, 1, 1, 0],
}
PAIRING_ARGUMENTS = {"model": "model", "key": "id", "champion": "a", "metrics": "accuracy"}


@pytest.mark.parametrize(
    ("column_overrides", "arguments", "message"),
    [
        ({"id": [1, 2, 1, 1]}, {}, "model b has several rows for id = 1"),
        ({"actual": [1, 0, 1, 1]}, {}, "rows for id = 2 have different actual values"),
        ({"w": [1, 2, 1, 3]}, {"weight": "w"}, "rows for id = 2 differ in .*weight"),
        ({}, {"champion": "A"}, "The models are: a, b"),
        ({}, {"champion": None}, "model.* requires .*champion"),
        ({}, {"key": None}, "columns that pair"),
        ({}, {"metrics": None}, "metrics.* is required"),
        ({}, {"metrics": ["f1", "mae"]}, "one kind at a time"),
        ({}, {"metrics": "max_error"}, "no paired test"),
        ({}, {"metrics": "mcc", "average": "macro"}, "has no paired test"),
        ({}, {"metrics": "mae", "positive": 1}, "is for classification"),
        ({}, {"baseline": "majority"}, "to baseline"),
        (
            {},
            {"model": None, "key": None, "predicted": "predicted", "champion": "predicted"},
            "only model",
        ),
        (
            {"model": ["a", "a", "baseline", "baseline"]},
            {"champion": "baseline"},
            "A model is named baseline",
        ),
    ],
)
def test_invalid_comparison_is_rejected(run_query, column_overrides, arguments, message):
    query_arguments = {
        name: value for name, value in (PAIRING_ARGUMENTS | arguments).items() if value is not None
    }
    with pytest.raises(sm.Error, match=message):
        run_query("compare", LONG_TABLE | column_overrides, **query_arguments)


def test_model_named_baseline_can_be_champion(run_query):
    table = LONG_TABLE | {"model": ["baseline", "baseline", "b", "b"]}
    (row,) = run_query(
        "compare", table, **PAIRING_ARGUMENTS | {"champion": "baseline", "baseline": "none"}
    )
    assert (row["model"], row["value"], row["champion_value"]) == ("b", 1, 0.5)


def test_key_applies_to_label_join_and_pairing():
    connection = duckdb.connect()
    connection.register("scored", convert_to_long_format(ROWS, score="").drop(columns="actual"))
    joined_result = sm.compare(
        "scored",
        db=connection,
        labels=ROWS[["id", "actual"]],
        score="score",
        **PAIRING_ARGUMENTS | {"champion": "old"},
    )
    assert joined_result.rows()[0] == approx(
        sm.compare(ROWS, score=["old", "new"], metrics="accuracy").rows()[0]
    )


def test_verdict_check_sets_exit_code(tmp_path):
    simulations.simulate_regression("normal", (0.1, 2), n=200).to_csv(tmp_path / "rows.csv")
    command = [
        "compare",
        tmp_path / "rows.csv",
        "--metrics",
        "mae",
        "--check",
        "verdict = 'better'",
        "--predicted",
    ]
    passed, failed = (run_cli(*command, order) for order in ("old,new", "new,old"))
    assert (passed.exit_code, failed.exit_code) == (0, 1)
    assert "The champion is old." in passed.stdout
    assert "model = old, champion = new, metric = mae, verdict = worse" in failed.stderr


@pytest.mark.parametrize("check", ["verdict <> 'Worse'", "verdict NOT IN ('unclear', 'worst')"])
def test_check_with_unknown_verdict_is_rejected(check):
    rows = simulations.simulate_regression("normal", n=500)
    comparison = sm.compare(rows, predicted=["new", "old"], metrics="mae")
    with pytest.raises(sm.Error, match="never .* Did you mean 'worse'"):
        comparison.check(check)


def test_duplicate_csv_row_is_rejected(tmp_path):
    rows = pd.DataFrame(LONG_TABLE)
    pd.concat([rows, rows.tail(1)]).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(sm.Error, match="has several rows"):
        sm.compare(tmp_path / "rows.csv", **PAIRING_ARGUMENTS)


@pytest.mark.parametrize("degrees_of_freedom", [None, 1, 5, 300, 1e6])
def test_p_values_have_8_significant_digits_in_extreme_tails(connection, degrees_of_freedom):
    statistics = np.concatenate([10.0 ** np.arange(-9, 0, 0.25), np.arange(1, 37, 0.5)])
    p_value_sql = (
        TreeRenderer(Context({}))
        .render_one(build_two_sided_p_value("statistic * statistic", "degrees_of_freedom"))
        .sql("duckdb")
    )
    query = f"SELECT {p_value_sql} FROM (SELECT unnest($1) AS statistic, $2::DOUBLE AS degrees_of_freedom)"
    p_values = [
        p_value
        for (p_value,) in connection.execute(
            query, [list(statistics), degrees_of_freedom]
        ).fetchall()
    ]
    expected = (
        stats.t.sf(statistics, degrees_of_freedom)
        if degrees_of_freedom
        else stats.norm.sf(statistics)
    )
    assert p_values == approx(2 * expected, rel=1e-8, abs=0)
