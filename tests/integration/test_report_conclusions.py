"""What a report concludes, read from its HTML without a browser."""

import html
import re
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

import sqlmetrics as sm
from sqlmetrics.output.text import format_error_bound, format_label, format_rounded
from sqlmetrics.reports.change_point import find_split
from sqlmetrics.reports.titles import format_segment
from tests.support.interfaces import run_cli
from tests.support.report_tables import simulate_churn, simulate_sparse_demand

CHURN = {"task": "classification", "score": "score"}


def strip_tags(markup):
    text = re.sub(r"<script.*?</script>|<[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


@dataclass
class Page:
    markup: str

    def find_all(self, pattern):
        return re.findall(pattern, self.markup, re.DOTALL)

    @property
    def header(self):
        return strip_tags(self.find_all("<header>(.*?)</header>")[0])

    @property
    def cards(self):
        return list(map(strip_tags, self.find_all("<article.*?</article>")))

    @property
    def verdicts(self):
        """The first model's verdict by metric title."""
        card = self.find_all("<article.*?</article>")[0]
        pattern = (
            r'class="comparison">\s*<span class="muted">([^<]*)<(?:(?!"comparison").)*?"badge (\w+)'
        )
        return dict(re.findall(pattern, card, re.DOTALL))

    def read_section(self, title):
        return strip_tags(self.find_all(f"<h2>{title}</h2>(.*?)</section>")[0])

    def read_table(self, name):
        """Return each row's cells as text, by column title."""
        (table,) = self.find_all(f'<table data-result="{name}">(.*?)</table>')
        titles, *rows = (
            list(map(strip_tags, re.findall("<t[hd][ >].*?</t[hd]>", row, re.DOTALL)))
            for row in re.findall("<tr>(.*?)</tr>", table, re.DOTALL)
        )
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def read_baseline(self, title, table="overall", index=0):
        return float(
            re.search(r"\(([-\d.,]+)", self.read_table(table)[index][title])[1].replace(",", "")
        )


@pytest.fixture
def write_page(tmp_path):
    def write_report(source=None, **arguments):
        path = sm.report(source, output=tmp_path / "r.html", mode="replace", **arguments)
        return Page(path.read_text())

    return write_report


@pytest.fixture
def write_history_page(job, write_page):
    def write_report(rows, evaluation, **arguments):
        with duckdb.connect(job.db) as connection:
            connection.from_df(rows).create("scored")
        job.write_config(stored={"source": "scored", **evaluation}).run_evaluations()
        job.execute_sql("DROP TABLE scored")
        return write_page(evaluation="stored", config=job.config_path, **arguments)

    return write_report


@pytest.mark.slow
@pytest.mark.parametrize("prevalence", [0.1, 0.01])
def test_region_with_damaged_scores_is_named(write_page, prevalence):
    rows = simulate_churn(prevalence, 60_000)
    page = write_page(rows, by="region", **CHURN)
    west = rows[rows.region == "west"]
    worst = page.read_table("groups")[0]
    assert worst["region"] == "west"
    assert worst["AUC"].startswith(f"{sk.roc_auc_score(west.actual, west.score):.3f}")
    assert [row["segment"] for row in page.read_table("segments")] == ["region = west"]
    assert "Weakest segment: region = west, with AUC" in page.cards[0]
    assert "threshold of 0.5 (the default)" in page.header
    assert "The threshold 0.5 flags" in page.cards[0]
    assert f"{rows.actual.mean():.1%} are positive" in page.cards[0]


def test_adequate_threshold_is_stated_without_warning(write_page):
    page = write_page(simulate_churn(0.1, 5000), threshold=0.15, **CHURN)
    assert "threshold of 0.15." in page.header
    assert "are positive" not in page.cards[0]


@pytest.mark.parametrize("metrics", [None, "f1"])
def test_f1_below_that_of_flagging_everyone_gets_no_credit(tmp_path, metrics):
    rows = simulate_churn(0.1, 10_000)
    rows.to_parquet(source := tmp_path / "rows.parquet")
    flags = ["--task=classification", "--score=score", *[f"--metrics={metrics}"] * bool(metrics)]
    assert run_cli("report", source, *flags, "--output", tmp_path / "r.html").exit_code == 0
    page = Page((tmp_path / "r.html").read_text())
    assert page.verdicts["F1"] == "worse"
    assert "beats the baseline" not in page.cards[0]
    assert page.read_table("overall")[0]["F1"].startswith(
        f"{sk.f1_score(rows.actual, rows.score >= 0.5):.3f} ({sk.f1_score(rows.actual, rows.score >= 0):.3f})"
    )
    assert page.find_all(r'data-column="f1"[^>]*>\s*<b class="no-gain"')


@pytest.mark.parametrize("metrics", [None, "mae", "wape"])
@pytest.mark.parametrize("from_history", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_all_zero_forecast_of_sparse_demand_gets_no_credit(
    write_page, write_history_page, metrics, from_history
):
    rows = simulate_sparse_demand(3000)
    arguments = {"task": "regression", "predicted": "zero"} | (
        {"metrics": metrics} if metrics else {}
    )
    page = (
        write_history_page(rows, arguments | {"date": "sold_at"})
        if from_history
        else write_page(rows, **arguments)
    )
    title, expected = ("WAPE", 1) if metrics == "wape" else ("MAE", rows.actual.mean())
    assert page.cards[0].startswith("The model does not beat the baseline")
    assert page.verdicts[title] == "equal"
    assert page.read_baseline(title) == approx(expected, abs=5e-4)
    assert page.find_all(rf'data-column="{title.lower()}"[^>]*>\s*<b class="no-gain"')


@pytest.mark.parametrize(
    ("arguments", "quantile", "statement"),
    [
        ({"quantile": 0.9, "metrics": "pinball"}, 0.9, "quantile 0.9."),
        ({"quantile": 0.1}, 0.1, "quantile 0.1."),
        ({"metrics": "pinball"}, 0.5, "quantile 0.5 (the default)."),
    ],
)
@pytest.mark.parametrize("from_history", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_pinball_is_judged_against_its_stated_quantile(
    write_page, write_history_page, arguments, quantile, statement, from_history
):
    rng = np.random.default_rng(0)
    level, noise = rng.uniform(50, 150, 3000), rng.exponential(30, 3000)
    rows = pd.DataFrame(
        {"actual": level + noise, "predicted": level + np.quantile(noise, quantile)}
    )
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index % 3, "D")
    arguments = {"task": "regression", **arguments}
    page = (
        write_history_page(rows, arguments | {"date": "day"})
        if from_history
        else write_page(rows, **arguments)
    )
    constant = np.full(len(rows), np.quantile(rows.actual, quantile))
    expected = sk.mean_pinball_loss(rows.actual, constant, alpha=quantile)
    assert page.verdicts == {"pinball loss": "better"}
    assert page.read_baseline("pinball loss") == approx(expected, rel=2e-3)
    assert statement in page.header


@pytest.mark.parametrize(
    ("arguments", "legend"),
    [
        ({"metrics": "pinball"}, "each group's 0.5 quantile."),
        ({"quantile": 0.9}, "each group's mean, or for pinball each group's 0.9 quantile."),
        ({"metrics": "pinball", "baseline": "mean"}, "mean (pinball is at the quantile 0.5)."),
    ],
)
def test_printed_table_states_the_quantile(arguments, legend):
    result = sm.regression(simulate_sparse_demand(100), predicted="forecast", **arguments)
    assert legend in " ".join(str(result).split())


@pytest.mark.slow
def test_median_baseline_from_history_is_within_its_bound(write_history_page):
    rows = simulate_sparse_demand(3000)
    rows = rows.assign(actual=rows.forecast * 1000 + rows.actual, weight=rows.index % 3)
    evaluation = {"task": "regression", "predicted": "zero", "weight": "weight", "date": "sold_at"}
    page = write_history_page(rows, evaluation | {"by": ["store"]})
    actual = rows.actual.repeat(rows.weight)
    error = float(re.search(r"±([\d.]+)", page.read_table("overall")[0]["MAE"])[1])
    expected = (actual - actual.median()).abs().mean()
    assert -0.005 <= expected - page.read_baseline("MAE") <= error + 0.005 < 0.01 * expected


def test_explicit_baseline_applies_to_every_metric(write_page):
    rows = simulate_sparse_demand(3000)
    page = write_page(rows, task="regression", predicted="zero", baseline="mean")
    assert page.verdicts == {"MAE": "better", "RMSE": "worse"}
    assert page.read_baseline("MAE") == approx(
        (rows.actual - rows.actual.mean()).abs().mean(), abs=5e-4
    )
    assert "was chosen for this report" in page.header


@pytest.mark.parametrize(
    ("prevalence", "fp_cost", "fn_cost"), [(0.1, 1, 2), (0.1, 1, 50), (0.7, 9, 1)]
)
def test_cost_is_judged_against_the_cheaper_constant(write_page, prevalence, fp_cost, fn_cost):
    rows = simulate_churn(prevalence, 3000)
    page = write_page(rows, fp_cost=fp_cost, fn_cost=fn_cost, **CHURN)
    expected = min(fp_cost * (1 - rows.actual).sum(), fn_cost * rows.actual.sum())
    assert list(page.verdicts) == ["cost"]
    assert page.read_baseline("cost") == approx(expected)


def test_metric_on_which_a_constant_is_perfect_has_no_verdict_or_mark(write_page):
    page = write_page(simulate_churn(0.3, 3000), metrics=["recall", "fpr", "mcc"], **CHURN)
    assert page.verdicts == {"MCC": "better"}
    assert "none for recall and FPR" in page.header
    assert not page.find_all(r'<b class="no-gain" title')


@pytest.mark.slow
def test_table_and_chart_keep_the_worst_of_many_groups(write_page):
    """Group 599 is last and small, and group 0 has the largest values and errors."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(600), [40] * 599 + [35])
    scale = np.where(group == 0, 100, 1)
    actual = rng.normal(size=len(group)) * scale
    error = rng.normal(size=len(group)) * scale * np.where(group == 599, 1.5, 0.3)
    rows = pd.DataFrame({"store": group, "actual": actual, "predicted": actual + error})
    page = write_page(rows, task="regression", by="store")
    assert page.read_table("groups")[0]["store"] == "599"
    assert "100 groups that rank better are left out" in page.read_section("By store")
    chart = sm.regression(rows, by="store").plot("mae").to_dict()
    assert '"599"' in str(chart).replace("'", '"')


@pytest.mark.slow
def test_history_ranks_groups_by_auc_and_states_its_threshold(write_history_page):
    evaluation = CHURN | {"by": ["region"], "date": "scored_at"}
    rows = simulate_churn(0.1, 10_000)
    page = write_history_page(rows, evaluation)
    assert page.read_table("groups")[0]["region"] == "west"
    assert page.verdicts["F1"] == "worse"
    assert page.read_baseline("F1") == approx(sk.f1_score(rows.actual, rows.score >= 0), abs=5e-4)
    assert "The threshold 0.5 flags only" in page.cards[0]


@pytest.mark.slow
def test_what_changed_names_the_week_and_region_of_the_damage(write_page):
    rows = simulate_churn(0.1, 60_000, first_damaged_week=9)
    page = write_page(rows, date="scored_at", columns=["plan", "region"], **CHURN)
    text, later = page.read_section("What changed"), rows[rows.scored_at >= "2024-03-04"]
    assert "The rows before 2024-03-04" in text
    assert f"to {sk.roc_auc_score(later.actual, later.score):.3f}, which is more than noise" in text
    assert "The largest clear change is in region = west" in text


@pytest.mark.slow
def test_what_changed_from_history_names_the_store(write_history_page):
    rows = simulate_sparse_demand(6000)
    rows.loc[(rows.store == "store 07") & (rows.sold_at >= "2024-01-22"), "forecast"] += 9
    evaluation = {"task": "regression", "predicted": "forecast", "by": ["store"], "date": "sold_at"}
    text = write_history_page(rows, evaluation, split="2024-01-22").read_section("What changed")
    assert "The rows before 2024-01-22" in text
    assert "The largest clear change is in store = store 07" in text


@pytest.mark.slow
def test_what_changed_uses_the_given_split_and_needs_no_columns(write_page):
    rows = simulate_sparse_demand(2000)
    arguments = {"task": "regression", "predicted": "forecast", "date": "sold_at"}
    page = write_page(rows, split="2024-01-05", since="2024-01-03", **arguments)
    assert [int(row["n"].replace(",", "")) for row in page.read_table("change")] == [
        rows.sold_at.between("2024-01-03", "2024-01-04").sum(),
        (rows.sold_at >= "2024-01-05").sum(),
    ]
    with pytest.raises(sm.Error, match="No labelled rows are after the `split`"):
        write_page(rows, split="2025-01-01", **arguments)


def simulate_weekly_scores():
    """Return 150 customers in 12 weeks, each with one outcome and a persistent score."""
    rng = np.random.default_rng(0)
    customers = simulate_churn(0.3, 150).drop(columns="scored_at").reset_index(names="customer")
    weeks = pd.DataFrame({"week": pd.date_range("2024-01-01", periods=12, freq="7D")})
    rows = customers.merge(weeks, how="cross")
    return rows.assign(score=rows.score * rng.uniform(0.9, 1, len(rows)), rival=rows.score.round(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "statement"),
    [
        ({}, "assume independent rows"),
        ({"cluster": "customer"}, "are clustered by customer."),
        ({"key": ["week", "customer"]}, "are clustered by week or by customer"),
        ({"key": ["week", "customer"], "cluster": []}, "assume independent rows"),
    ],
)
def test_every_interval_and_test_is_clustered_as_stated(write_page, arguments, statement):
    rows, arguments = simulate_weekly_scores(), {"score": ["score", "rival"], **arguments}
    page = write_page(rows, task="classification", by="region", date="week", **arguments)
    assert statement in page.header
    expected = sm.classification(rows, ci=0.95, **arguments).rows()[0]
    bounds = f"{expected['roc_auc_low']:.3f} to {expected['roc_auc_high']:.3f}"
    assert bounds in page.read_table("overall")[0]["AUC"]
    queries = dict(page.find_all("<summary>SQL: ([^<]*)</summary><pre>(.*?)</pre>"))
    tests = (
        *("groups", "periods", "before", "after", "classes", "segments of score", "explain_change"),
        *("against baseline", "against baseline positive"),
        *("against champion", "against champion, by group"),
    )
    clustered = {name for name in tests if "customer" in queries[name]}
    assert clustered == (set(tests) if "clustered" in statement else set())


@pytest.mark.slow
def test_clustered_history_has_no_verdict(write_history_page):
    evaluation = CHURN | {"by": ["region"], "date": "week", "cluster": "customer"}
    page = write_history_page(simulate_weekly_scores(), evaluation)
    assert "no intervals and no verdicts" in page.header
    assert page.cards[0].startswith("The model cannot be tested against the baseline from history")
    assert set(page.find_all(r'class="badge (\w+)')) == {"untested"}
    assert "more than noise" not in page.read_section("What changed")


def test_split_is_at_a_step_and_otherwise_rarely_off_the_middle():
    rng = np.random.default_rng(0)

    def split_series(values):
        return find_split(
            [[{"period": i + 1, "n": 9, "mae": v} for i, v in enumerate(values)]], "mae"
        )

    assert split_series(rng.normal(size=12) + 8 * (np.arange(12) >= 10)) == 11
    assert (split_series([1]), split_series([2] * 12)) == (None, 7)
    for count in (6, 12, 60):
        splits = [split_series(rng.normal(size=count)) for _ in range(500)]
        assert np.mean(np.array(splits) != count // 2 + 1) < 0.08


def test_numbers_have_no_exponent():
    assert [format_rounded(value) for value in (4.56e-5, -1e-9, 3.2e15)] == [
        "0.0000456",
        "-0.00000000100",
        "3,200,000,000,000,000",
    ]
    assert (format_error_bound(4.41e-5), format_error_bound(1.21e7)) == ("0.000045", "13000000")
    assert format_label(1e-5) == "0.00001"
    assert format_segment("1.5e-07 < rate <= 0.123456789, code = 1e+05") == (
        "0.00000015 < rate <= 0.123457, code = 1e+05"
    )
