"""The HTML report, rendered in Chromium, and `Result.plot`."""

import re
import shutil
from contextlib import contextmanager

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import vl_convert
from playwright.sync_api import sync_playwright
from pytest import approx

import sqlmetrics as sm
from sqlmetrics.demo import build_warehouse
from tests.support import simulations
from tests.support.interfaces import run_cli
from tests.support.jobs import CHURN_EVALUATION, SPEND_EVALUATION
from tests.support.report_tables import simulate_churn, simulate_sparse_demand

CHROMIUM = shutil.which("chromium")
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
MARKUP_TEXT = '</script><b>x"{{7*7}}'
CHURN_COLUMNS = {"actual": "churned", "score": "score"}
# Returns each pair of visible labels in one chart whose boxes intersect by more than a pixel.
FIND_OVERLAPS = """charts => charts.flatMap(chart => {
    const labels = [...chart.querySelectorAll("text")]
        .filter(label => label.textContent && label.getAttribute("opacity") !== "0")
        .map(label => [label.textContent, label.getBoundingClientRect()]);
    return labels.flatMap(([text, a], index) => labels.slice(index + 1)
        .filter(([, b]) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1)
        .map(([other]) => [text, other]));
})"""


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="module")
def demo_warehouse(tmp_path_factory):
    build_warehouse(path := tmp_path_factory.mktemp("shop") / "shop.duckdb")
    return path


@contextmanager
def open_report(browser, path, chart_count, width=1200):
    """Yield the page. Assert that `chart_count` charts render legibly, with no console output or request."""
    page, events = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-rendered-charts]")
    mark_counts = page.eval_on_selector_all(
        ".chart", "all => all.map(c => c.querySelectorAll('.role-mark > *').length)"
    )
    assert chart_count in (None, len(mark_counts))
    assert min(mark_counts) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.eval_on_selector_all(".chart", FIND_OVERLAPS) == []
    assert re.findall(r"\S*\de[-+−]?\d+", page.locator("main").inner_text()) == []
    yield page
    assert events == [path.as_uri()]
    page.close()


def read_column(page, result_name, column_name):
    cells = page.locator(f'[data-result="{result_name}"] [data-column="{column_name}"]')
    return [
        float(value) for value in cells.evaluate_all("all => all.map(cell => cell.dataset.value)")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 360])
def test_classification_report_renders_and_matches_api_values(
    browser, demo_warehouse, tmp_path, width
):
    arguments = {
        "db": demo_warehouse,
        "by": ["model", "region"],
        "date": "scored_at",
        **CHURN_COLUMNS,
    }
    path = sm.report(
        "predictions",
        task="classification",
        key="customer_id",
        champion="v1",
        output=tmp_path / "r.html",
        **arguments,
    )
    overall = sm.classification(
        "predictions", db=demo_warehouse, by="model", ci=0.95, **CHURN_COLUMNS
    ).df()
    groups = sm.classification("predictions", **arguments, grain="all").df()
    with open_report(browser, path, chart_count=23, width=width) as page:
        assert page.locator("article h2").all_inner_texts() == [
            "rules does not beat the baseline",
            "v1 beats the baseline",
            "v2 beats the baseline",
        ]
        assert (
            "the majority class for accuracy; flagging everyone for"
            in page.locator("header").inner_text()
        )
        assert page.locator(".warning").count() == 1
        assert page.locator(".champion-tests").last.inner_text().strip() == (
            "Against v1: accuracy better F1 better AUC better"
        )
        compare_arguments = {
            "model": "model",
            "key": "customer_id",
            "champion": "v1",
            "metrics": "roc_auc",
        }
        by_region = sm.compare(
            "predictions", db=demo_warehouse, by="region", **CHURN_COLUMNS, **compare_arguments
        ).df()
        assert sorted(read_column(page, "against champion, by group", "difference")) == approx(
            sorted(by_region.difference)
        )
        assert "81.2% looks high" in page.locator("article").nth(1).inner_text()
        assert read_column(page, "overall", "roc_auc") == approx(list(overall.roc_auc), rel=1e-12)
        first = overall.iloc[0]
        assert f"{first.f1:.3f} (0.336) {first.f1_low:.3f} to {first.f1_high:.3f}" in " ".join(
            page.locator("table").first.inner_text().split()
        )
        assert read_column(page, "groups", "roc_auc")[-4] == approx(
            groups[groups.model == "v2"].roc_auc.min()
        )
        page.locator('[data-result="groups"] th', has_text="F1").click()
        assert read_column(page, "groups", "f1") == approx(sorted(groups.f1))
        assert page.locator('[data-result="segments"] td').all_inner_texts()[:2] == [
            "v2",
            "region = west",
        ]


@pytest.mark.slow
def test_regression_report_warns_of_heavy_tailed_errors(browser, tmp_path):
    rows = simulations.simulate_regression("lognormal", n=5000)
    stream = pa.Table.from_pandas(rows).to_reader()
    path = sm.report(
        stream, task="regression", predicted=["old", "new"], output=tmp_path / "r.html"
    )
    with open_report(browser, path, chart_count=6) as page:
        assert read_column(page, "overall", "mae") == approx(
            list(sm.regression(rows, predicted=["old", "new"]).df().mae)
        )
        assert "a few large errors" in page.locator("article").first.inner_text()
        bins = (
            page.locator("figure script")
            .nth(3)
            .evaluate("s => JSON.parse(s.textContent).data.values")
        )
        assert sum(cell["count"] for cell in bins) == 5000


@pytest.mark.slow
@pytest.mark.parametrize("prevalence", [0.1, 0.01])
def test_rare_positives_render_legibly(browser, tmp_path, prevalence):
    rows = simulate_churn(prevalence).assign(rival=lambda rows: rows.score * 0.99)
    arguments = {"score": ["score", "rival"], "by": "region", "date": "scored_at"}
    path = sm.report(rows, task="classification", output=tmp_path / "r.html", **arguments)
    for width in (1200, 360):
        with open_report(browser, path, None, width) as page:
            assert page.locator(".warning", has_text="The threshold 0.5 flags").count() == 2


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e-8, 1e13])
def test_sparse_demand_renders_legibly_at_any_scale(browser, tmp_path, unit):
    rows = simulate_sparse_demand(4000)
    rows[["actual", "forecast"]] *= unit
    arguments = {"predicted": "forecast", "by": "store", "date": "sold_at", "columns": "forecast"}
    path = sm.report(rows, task="regression", output=tmp_path / "r.html", **arguments)
    for width in (1200, 360):
        with open_report(browser, path, None, width) as page:
            labels = page.locator("figure").last.locator(".role-axis-label").first.locator("text")
            assert len(set(labels.all_text_contents())) == labels.count() > 2


@pytest.mark.slow
def test_user_text_is_escaped_with_100_classes_and_50_groups(browser, tmp_path):
    rows = duckdb.execute(
        """SELECT if(i % 100 < 9, $1, 'class ' || i % 100) AS actual, if(i % 3 = 0, 'class ' || 9 + i % 91, actual) AS predicted,
        if(i % 7 < 3, $1, 'plain') AS model, $1 || i // 400 AS "<i>shop" FROM range(20000) t(i)""",
        [MARKUP_TEXT],
    ).df()
    path = sm.report(
        rows,
        task="classification",
        average="macro",
        by=["model", "<i>shop"],
        title=MARKUP_TEXT,
        output=tmp_path / "r.html",
    )
    with open_report(browser, path, chart_count=8) as page:
        assert page.title() == page.locator("article h2 b").first.inner_text() == MARKUP_TEXT
        assert page.locator("i, td b b, svg b").count() == 0
        assert page.locator("svg text", has_text="</script>").count() > 0
        assert len(read_column(page, "groups", "f1")) == 100
        assert page.locator("svg text", has_text="(others)").count() == 4


@pytest.mark.slow
def test_history_report_renders_after_source_is_deleted(browser, job):
    job.write_config(
        'store = "history.duckdb"', churn=CHURN_EVALUATION, spend=SPEND_EVALUATION
    ).run_evaluations()
    expected = job.query_source(CHURN_EVALUATION, by="model", grain="all").df()
    job.db.unlink()
    for name, chart_count in (("spend", 10), ("churn", 16)):
        path = job.directory / f"{name}.html"
        assert (
            run_cli(
                "report", "--evaluation", name, "--config", job.config_path, "--output", path
            ).exit_code
            == 0
        )
        with open_report(browser, path, chart_count) as page:
            # With half the rows positive, F1 is too close to that of flagging everyone.
            css_class = "mixed" if name == "churn" else "good"
            assert page.locator(f"article.{css_class}").count() == 2
            if name == "churn":
                assert read_column(page, "overall", "f1") == approx(list(expected.f1))


def test_history_report_falls_back_from_auc_to_balanced_accuracy(job):
    job.execute_sql("ALTER TABLE predictions RENAME model TO model_version")
    job.write_config(
        churn=CHURN_EVALUATION | {"score": "score", "by": ["model_version"]}
    ).run_evaluations()
    page = sm.report(
        evaluation="churn", config=job.config_path, output=job.directory / "r.html"
    ).read_text()
    assert page.count('<span class="muted">balanced accuracy</span>') == 2
    assert "the majority class for accuracy" in page


@pytest.mark.parametrize(
    "extra_arguments", [{"metrics": "roc_auc"}, {"by": "value"}, {"by": "model_version"}]
)
def test_score_columns_are_compared_regardless_of_metrics_and_groups(tmp_path, extra_arguments):
    rows = simulations.simulate_binary(0.3, n=5000).assign(value=1, model_version=2)
    arguments = {
        "task": "classification",
        "score": ["new", "old"],
        "champion": "old",
        **extra_arguments,
    }
    assert (
        "AUC better</span>" in sm.report(rows, output=tmp_path / "r.html", **arguments).read_text()
    )


def test_champion_without_other_models_is_rejected(demo_warehouse, tmp_path):
    arguments = {
        "db": demo_warehouse,
        "task": "classification",
        "output": tmp_path / "r.html",
        **CHURN_COLUMNS,
    }
    with pytest.raises(sm.Error, match="`champion` needs other models"):
        sm.report("predictions", by="region", champion="v1", **arguments)


def test_report_size_is_independent_of_row_count(tmp_path):
    sizes = [
        sm.report(
            simulations.simulate_binary(0.3, n=n),
            task="classification",
            score="new",
            output=tmp_path / f"{n}.html",
        )
        .stat()
        .st_size
        for n in (2_000, 200_000)
    ]
    assert sizes[1] < 1.02 * sizes[0] < 6e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": None}, "Set `task`"),
        ({"evaluation": "churn"}, "cannot be combined with a source"),
        ({"output": "shop.duckdb"}, "must have the extension .html"),
        ({"where": "FALSE"}, "nothing to report"),
        ({"columns": "regoin"}, "Did you mean 'region'"),
        ({"treshold": 1}, "Did you mean 'threshold'"),
    ],
)
def test_invalid_argument_is_rejected_without_writing_a_file(
    demo_warehouse, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sm.Error, match=message):
        sm.report(
            "predictions",
            db=demo_warehouse,
            **{"task": "classification", **CHURN_COLUMNS, **arguments},
        )
    assert list(tmp_path.iterdir()) == []


def test_existing_report_is_overwritten_only_in_replace_mode(demo_warehouse, tmp_path):
    (path := tmp_path / "r.html").write_text("existing")
    command = [
        "report",
        "predictions",
        "--db",
        demo_warehouse,
        "--task",
        "classification",
        "--actual=churned",
        "--score=spend",
        "--metrics=roc_auc",
        "--output",
        path,
    ]
    assert (run_cli(*command).exit_code, path.read_text()) == (2, "existing")
    assert run_cli(*command, "--mode", "replace").exit_code == 0
    assert "not probabilities" in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("query_name", "arguments", "expected_text"),
    [
        ("classification", {"by": ["model", "region"], "totals": True, "ci": 0.95}, "v2, total"),
        ("classification", {"by": "model", "date": "scored_at", "grain": "week"}, "Feb 1"),
        ("classification", {"by": "customer_id"}, "50 of 9,000 groups"),
        ("classes", {}, "true"),
        ("confusion", {"by": "model"}, "6,725"),
        ("thresholds", {"by": "model"}, "threshold"),
        ("calibration", {}, "observed rate"),
        (
            "compare",
            {"model": "model", "champion": "baseline", "metrics": "f1"},
            "difference from the champion",
        ),
        ("segments", {"columns": "model", "metric": "f1"}, "model = rules"),
    ],
)
def test_plot_renders_for_each_query(demo_warehouse, query_name, arguments, expected_text):
    chart = getattr(sm, query_name)(
        "predictions", db=demo_warehouse, **CHURN_COLUMNS, **arguments
    ).plot()
    assert expected_text in vl_convert.vegalite_to_svg(chart.to_dict())


def test_timestamp_model_column_is_supported(tmp_path):
    rows = simulations.simulate_binary(0.3, n=5000).reset_index(names="id")
    training_times = {"old": "2024-01-01 08:30", "new": "2024-02-01 08:30:00.5"}
    long_table = pd.concat(
        rows[["id", "actual"]].assign(model=pd.Timestamp(time), score=rows[name])
        for name, time in training_times.items()
    )
    arguments = {"task": "classification", "score": "score", "model": "model", "key": "id"}
    assert (
        "AUC better</span>"
        in sm.report(long_table, output=tmp_path / "r.html", **arguments).read_text()
    )
