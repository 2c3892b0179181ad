"""Compare metrics with values published by yardstick, scoringutils and NIST."""

import pytest
from pytest import approx

import sqlmetrics as sm
from tests.support.interfaces import SHARED_DATA, run_cli

pytestmark = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="the SHARED_DATA directory is missing"
)

TWO_CLASS_PATH = SHARED_DATA / "two_class_example.csv"
HPC_ARGUMENTS = {"source": SHARED_DATA / "hpc_cv.csv", "actual": "obs", "predicted": "pred"}


def assert_published_values(result, expected, **tolerance):
    (row,) = result.rows()
    assert {name: row[name] for name in expected} == approx(
        expected, **(tolerance or {"rel": 1e-12})
    )


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (None, [0.8194945848375451, 0.8798449612403101, 0.8485981308411216, 0.6768475603492129]),
        (
            "weight",
            [0.8213564699175796, 0.8739872972993387, 0.8468549389732611, 0.6698106242518632],
        ),
    ],
)
@pytest.mark.parametrize("prediction", [{"predicted": "predicted"}, {"score": "Class1"}])
def test_binary_metrics_match_published_values(weight, expected, prediction):
    metric_names = ["precision", "recall", "f1", "mcc"]
    result = sm.classification(
        TWO_CLASS_PATH,
        actual="truth",
        positive="Class1",
        weight=weight,
        metrics=metric_names,
        **prediction,
    )
    assert_published_values(result, dict(zip(metric_names, expected, strict=True)))


def test_binary_metrics_match_values_computed_in_r():
    expected = {"accuracy": 0.838, "kappa": 0.675, "specificity": 0.793, "npv": 0.861}
    result = sm.classification(
        TWO_CLASS_PATH, actual="truth", positive="Class1", metrics=list(expected)
    )
    assert_published_values(result, expected, abs=5e-4)
    class_2_result = sm.classification(TWO_CLASS_PATH, actual="truth", positive="Class2")
    assert_published_values(class_2_result, {"recall": 0.7933884, "f1": 0.8258065}, abs=5e-8)


@pytest.mark.parametrize(
    ("average", "weight", "expected"),
    [
        ("micro", None, {"f1": 0.7086818575137006, "mcc": 0.5153081350747803}),
        ("micro", "weight", {"accuracy": 0.7002822422941428, "mcc": 0.5051919516643101}),
        ("macro", None, {"precision": 0.6314220024637845, "f1": 0.5704512090730992}),
        ("macro", "weight", {"recall": 0.5609114084795206, "f1": 0.5709155871368574}),
        ("weighted", None, {"precision": 0.6910084073425566, "f1": 0.6857986836396771}),
        ("weighted", "weight", {"precision": 0.6825666298825945, "f1": 0.6780644232932465}),
    ],
)
def test_multiclass_metrics_match_published_values(average, weight, expected):
    assert_published_values(
        sm.classification(**HPC_ARGUMENTS, average=average, weight=weight, metrics=list(expected)),
        expected,
    )


@pytest.mark.parametrize(
    ("weight", "expected_binary", "expected_macro", "expected_weighted"),
    [
        (
            None,
            [0.9393138573899673, 0.9465570239988341, 0.3283096498853139],
            [0.8692636277122696, 0.8021367509155384],
            0.8683178673528015,
        ),
        (
            "weight",
            [0.9324405222925298, 0.9422031682413736, 0.34861892245670795],
            [0.8681372604961263, 0.800277836886356],
            0.8643468830399875,
        ),
    ],
)
def test_score_metrics_match_published_values(
    weight, expected_binary, expected_macro, expected_weighted
):
    for name, value in zip(
        ["roc_auc", "average_precision", "log_loss"], expected_binary, strict=True
    ):
        options = {"actual": "truth", "score": "Class1", "positive": "Class1"}
        assert_published_values(
            sm.classification(TWO_CLASS_PATH, **options, weight=weight, metrics=name), {name: value}
        )
    options = HPC_ARGUMENTS | {
        "score": {name: name for name in ("VF", "L", "F", "M")},
        "weight": weight,
    }
    metric_names = ["roc_auc", "log_loss"]
    assert_published_values(
        sm.classification(**options, average="macro", metrics=metric_names),
        dict(zip(metric_names, expected_macro, strict=True)),
    )
    assert_published_values(
        sm.classification(**options, average="weighted"), {"roc_auc": expected_weighted}
    )


def test_cli_prints_published_metrics_per_fold():
    options = ["--actual", "obs", "--predicted", "pred", "--average", "macro", "--by", "Resample"]
    lines = run_cli("classification", HPC_ARGUMENTS["source"], *options).stdout.splitlines()
    folds = [line.split() for line in lines if line.startswith("Fold")]
    accuracy, recall, f1 = (" ".join(fold[index] for fold in folds) for index in (2, 6, 8))
    assert accuracy == "0.726 0.712 0.758 0.712 0.712 0.697 0.675 0.721 0.673 0.699"
    assert recall == "0.548 0.541 0.634 0.570 0.550 0.540 0.531 0.584 0.568 0.537"
    assert f1 == "0.563 0.542 0.641 0.593 0.570 0.554 0.516 0.601 0.555 0.560"


def test_first_fold_confusion_matrix_matches_published_counts():
    rows = sm.confusion(**HPC_ARGUMENTS, where="Resample = 'Fold01'").rows()
    cells = {(row["actual"], row["predicted"]): row["n"] for row in rows}
    labels = ["VF", "F", "M", "L"]
    matrix = [[cells.get((actual, predicted), 0) for predicted in labels] for actual in labels]
    assert matrix == [[166, 11, 0, 0], [33, 71, 3, 1], [8, 24, 5, 4], [1, 7, 3, 10]]


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        (None, {"rmse": 0.7221106503844962, "mae": 0.5450709063415856, "r2": 0.8789135289831741}),
        ("weight", {"rmse": 0.7538961785445598, "mae": 0.5682938341166234, "r2": 0.87379334808769}),
    ],
)
def test_solubility_regression_matches_published_values(weight, expected):
    source = SHARED_DATA / "solubility_test.csv"
    assert_published_values(
        sm.regression(source, actual="solubility", predicted="prediction", weight=weight), expected
    )


def test_covid_forecast_errors_match_published_values():
    rows = sm.regression(SHARED_DATA / "covid_hub_point.csv", actual="observed", by="model").rows()
    assert [(row["n"], row["n_skipped"]) for row in rows] == [
        (256, 0),
        (256, 0),
        (128, 0),
        (247, 0),
        (0, 144),
    ]
    assert [row["mae"] for row in rows[:4]] == approx(
        [19353.42969, 12077.10156, 78.47656, 14521.10526]
    )
    assert [row["mse"] for row in rows[:4]] == approx(
        [2.883446e9, 1.945118e9, 1.170976e4, 2.680928e9]
    )


def test_r2_matches_nist_values_with_constant_leading_digits():
    rows = sm.regression(SHARED_DATA / "nist_anova.csv", actual="observed", by="dataset").rows()
    r2 = [row["r2"] for row in rows]
    assert r2[:3] == approx([0.257426544538321, 0.471830985915493, 0.471830985915493], rel=1e-9)
    # The last data set has 13 constant leading digits, so parsing it as DOUBLE loses precision.
    # The expected value is the result of exact arithmetic on the parsed values.
    assert r2[3] == approx(0.47184702132971673, abs=1e-6)


def test_compare_evaluates_only_paired_rows():
    result = sm.compare(
        SHARED_DATA / "covid_hub_point.csv",
        actual="observed",
        model="model",
        champion="EuroCOVIDhub-ensemble",
        key=["location", "target_end_date", "target_type", "horizon"],
        metrics="mae",
    )
    (row,) = [row for row in result.rows() if row["model"] == "UMass-MechBayes"]
    assert (row["n"], row["n_unpaired"], row["verdict"]) == (128, 128, "worse")
    assert (row["value"], row["champion_value"]) == approx((78.47656, 53.13281), abs=1e-5)
