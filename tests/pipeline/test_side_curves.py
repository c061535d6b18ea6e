"""A run gets a test curve and a hold-out bound only where an output uses them, and then keeps them."""

import re
from pathlib import Path

import pytest
from studies import TINY, assumed_costs, certificate, new_study, snakemake

from pacsmooth.cli import main
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.state import Completion, CurrentResults, find_leftovers
from pacsmooth.planning.study import PAPER_FIGURES, Study
from pacsmooth.store.run import runs_of

BOTH = {"test", "holdout"}
FEW = TINY["certify"] | {"route": "pac-bayes", "method": "sequential"}


def side_curves(config, *targets):
    """Return, by run, the side curves that the first of these targets is planned with."""
    study = Study(config)
    plan = Plan(study, targets=list(map(study.output_called, targets)))
    stage = plan.target(targets[0])
    return {
        run.labels.run: {each.settings.subset for each in (*run.test_trials, *run.prior_trials)}
        for run in runs_of(stage)
    }


@pytest.mark.parametrize(
    ("targets", "learned", "random"),
    [
        (["fig4"], set(), set()),
        (["results/reports/fig4.html"], set(), set()),
        (["fig4", "fig1"], {"test"}, set()),
        (["fig4", "results/reports/mnist_random_prior.html"], set(), BOTH),
        (["fig4", "results/runs.csv"], BOTH, BOTH),
    ],
)
def test_a_run_gets_what_any_of_the_targets_uses(targets, learned, random):
    assert side_curves({}, *targets) == {"mnist": learned, "mnist_random_prior": random}


@pytest.mark.parametrize(("target", "expected"), [("fig1", set()), ("results/reports/fig1.html", {"test"})])
def test_a_claim_gets_the_curve_that_its_figure_leaves_out(target, expected):
    config = {"runs": {"mnist": {}}, "figures": {"fig1": {"runs": ["mnist"], "curves": ["bound"]}}}
    assert side_curves(config, target) == {"mnist": expected}


def test_a_users_data_weights_and_networks_keep_their_check_against_the_test_part():
    new_study(Path())
    Path("weights.pt").touch()
    runs = {"own": {"data": "bars"}, "stand_in": {"data": "mnist"}}
    runs["loaded"] = {"data": "mnist", "checkpoint": "weights.pt", "model": "mnist_small", "unseen": "train"}
    Path("nets.py").write_text("def net(): ...")
    runs["coded"] = {"data": "mnist", "model": "nets:net"}
    config = {"sources": dict.fromkeys(["bars", "mnist"], "bars.npz"), "certify": FEW}
    config |= {"runs": runs, "figures": {"all": {"runs": list(runs)}}}
    assert side_curves(config, "all") == {"stand_in": set()} | {
        name: {"test"} for name in ("own", "loaded", "coded")
    }


@pytest.mark.parametrize(("figures", "most_hours"), [(PAPER_FIGURES, 110), (["fig2"], 14)])
def test_the_papers_figures_keep_to_their_budget(figures, most_hours):
    plan = Plan(Study({}), targets=[("figure", name) for name in figures])
    stages = Completion().still_to_run(list(map(plan.figure, figures)))
    assert assumed_costs().total(stages).gpu_seconds / 3600 <= most_hours
    assert len(stages) <= 300


def test_asking_later_casts_only_the_missing_votes_and_changes_no_bound():
    best = {"runs": ["mnist", {"run": "mnist", "settings": {"bound.delta": 0.001}}], "best_of": "run"}
    folder = new_study(Path().absolute(), prior={"epochs": 1}, figures={"one": best})

    def trials():
        return {
            path.parent.name: path.stat().st_mtime_ns for path in folder.glob("results/store/trials/*/done")
        }

    snakemake(folder, "-c1", "figures/one.pdf")
    lean, first = certificate(folder, "mnist"), trials()
    assert (lean["test"], lean["holdout"], len(first)) == (None, None, 1)
    assert CurrentResults().output("figure", "one")
    main(["verify", "results/runs/mnist"])

    snakemake(folder, "-c2", "results/runs/mnist/certificate.json")
    full = certificate(folder, "mnist")
    assert full["test"]
    assert full["holdout"]
    assert (full["bound"], full["delta_share"]) == (lean["bound"], lean["delta_share"])
    assert (len(trials()), trials().items() > first.items()) == (3, True)

    assert set(re.findall(r"rule (\w+):", snakemake(folder, "-n", "figures/one.pdf").stdout)) == {
        "bound",
        "plot",
    }
    assert not find_leftovers(CurrentResults()).receipts
    assert not [each for each in find_leftovers(CurrentResults()).stages if each.startswith("trials")]
