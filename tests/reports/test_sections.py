"""The cells of the reports, without a kernel."""

import json
from contextlib import chdir

import numpy as np
import pytest
import studies
from bs4 import BeautifulSoup

from pacsmooth.bundle import BUNDLE
from pacsmooth.reports.claims import smoothing_beats_pgd_error
from pacsmooth.reports.figure import FigureReport
from pacsmooth.reports.paper import PaperReport
from pacsmooth.reports.run import RunReport

WILD = {"learning_rate": 1e30, "optimizer": "sgd", "epochs": 2}
ALGORITHM1 = {"method": "algorithm1", "weight_draws": 1, "selection_votes": 2, "votes": 16}
# Each case has a run's overrides, and the phrases that its report must then hold.
UNUSUAL = {
    "diverged_prior": ({"prior": WILD}, ["because the prior's training diverged", "has no parts"]),
    "diverged_posterior": ({"posterior": WILD}, ["Training diverged in epoch", "has no parts"]),
    "random_prior": ({"prior": {"kind": "random"}}, ["The prior is random"]),
    "algorithm1": ({"certify": ALGORITHM1}, ["algorithm1, in float32"]),
    "bare": (
        {"posterior": {"epochs": 0}, "certify": {"test_trials": 0, "holdout_trials": 0, "radii": [0.25]}},
        ["0 epochs", "no test curve", "no hold-out bound", "No attack"],
    ),
}


def parse_block(block):
    return BeautifulSoup(block._repr_html_(), "html.parser")


def table_rows(block):
    """Return the text of each cell in the block's tables, row by row."""
    return [[cell.text for cell in row("td")] for row in parse_block(block).select("tbody tr")]


@pytest.fixture(scope="module")
def report(built_study):
    """Return the report on the built run `mnist`."""
    return RunReport(*studies.build(built_study, "mnist"))


@pytest.mark.parametrize("name", UNUSUAL)
def test_every_cell_copes_with_an_unusual_run(study, name):
    overrides, phrases = UNUSUAL[name]
    studies.write_config(study, runs={name: {"base": "mnist", **overrides}})
    report = RunReport(*studies.build(study, name))
    sources = [
        "".join(c["source"]) for c in json.loads((BUNDLE / "notebooks/run.ipynb").read_text())["cells"]
    ]
    sections = [source[len("report.") : -len("()")] for source in sources if source.startswith("report.")]
    text = " ".join(parse_block(getattr(report, section)()).text for section in sections)
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_the_parts_add_up_to_the_bound(report):
    rows = np.array([row[1:5] for row in table_rows(report.split())], float)
    assert rows[:, :3].sum(1) == pytest.approx(report.certificate.bound, abs=3e-4)
    assert rows[:, 0] == pytest.approx(report.certificate.empirical, abs=1e-4)
    assert (rows[:, 3] >= report.certificate.bound).all()


def test_the_better_bound_is_named_with_its_price(report):
    rows = table_rows(section := report.holdout())
    for _, ours, holdout, tighter in rows:
        assert tighter == ("neither" if ours == holdout else "PAC-Bayes" if ours < holdout else "hold-out")
    assert "Both hold together with 97% confidence" in parse_block(section).text


def test_the_cost_is_set_against_the_papers(report):
    text, certificate = parse_block(report.cost()).text, report.certificate
    assert f"took {certificate.forward_passes:,} " in text
    assert f"up to {certificate.n * 300 * 10_100:,} " in text


def test_an_attack_that_beats_the_bound_draws_a_warning(report):
    attack = {"radii": report.certificate.radii, "error": [0.21, 0.5, 0.1], "n": 200}
    beaten = RunReport(report.store, report.stage)
    beaten.certificate = report.certificate.but(bound=[0.2] * 3, attack=attack)
    assert parse_block(beaten.attack()).select_one(".note").text.startswith("At R = 0.25 the attack")


def test_the_paper_report_sets_figure_3s_pgd_error_against_its_empirical_loss(study):
    studies.write_config(study)
    store, figure = studies.build(study, "fig3", "figure")
    with chdir(study):
        report = PaperReport(store, studies.plan_of(study).report("paper"))
    report.figure_reports = [FigureReport(store, figure)]
    points = report.figure_reports[0].frame().query("radius == 0.5")
    attacked, certified = (points.loc[points["curve"] == each, "value"] for each in ("pgd", "empirical"))
    found = [each.estimate.value for each in smoothing_beats_pgd_error(report.results)]
    assert found == pytest.approx(attacked.to_numpy() - certified.to_numpy())
    assert any(found)
    checks = smoothing_beats_pgd_error(report.results)
    assert table_rows(report.figure_reports[0].claims()) == [
        [c.description, c.numbers, c.requirement, c.verdict] for c in checks
    ]


@pytest.mark.parametrize(("run", "judged"), [("mnist", True), ("own", False)])
def test_only_a_figure_of_the_papers_runs_is_set_against_its_claims(study, run, judged):
    runs = {"own": {"data": "mnist"}}
    studies.write_config(study, runs=runs, figures={"fig1": {"panels": [{"runs": [run]}]}})
    text = parse_block(FigureReport(*studies.build(study, "fig1", "figure")).claims()).text
    assert ("Figure 1, with adversarial training" in text) == judged
    assert "No evidence" not in text


def test_a_figure_shows_its_seeds_and_names_what_diverged(study):
    runs = {"twice": {"base": "mnist", "seeds": [0, 1]}, "wild": {"base": "mnist", "posterior": WILD}}
    mixed = {"runs": ["twice", "wild", {"run": "mnist", "curves": ["pgd"]}]}
    studies.write_config(study, runs=runs, figures={"mixed": mixed})
    report = FigureReport(*studies.build(study, "mixed", "figure"))
    assert "Training diverged in wild." in parse_block(report.figure()).text
    assert [row[0] for row in table_rows(report.runs())] == ["twice-seed-0", "twice-seed-1", "wild", "mnist"]
    _, twice, wild = table_rows(report.numbers())[0]
    assert float(twice.split()[0]) == pytest.approx(
        np.mean([each.bound[0] for each in report.certificates[:2]]), abs=1e-4
    )
    assert " to " in twice
    assert wild == "1.0000"
