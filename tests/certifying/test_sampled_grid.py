"""`algorithm1` on a sample of its grid of weight draws and examples."""

import numpy as np
import pytest
import studies
from mpmath import betainc, findroot, log, mp
from scipy.stats import binom, chisquare, norm

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.algorithm1 import Algorithm1, Algorithm1Settings
from pacsmooth.certifying.protocol import Task
from pacsmooth.figures.footer import footer_text
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import PAPER_FIGURES, Study
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.curves import independent_trials
from pacsmooth.settings.layers import read_yaml

SIGMA, RADII, DELTA = 0.5, (0, 0.25, 0.5), 0.1
TINY = {"method": "algorithm1", "weight_draws": 5, "selection_votes": 8, "votes": 64, "holdout_trials": 0}


def certifier(n, seed=0, **settings):
    """Return the certifier `algorithm1` with these settings, for `n` examples."""
    return Algorithm1(Algorithm1Settings(**settings), Task(SIGMA, RADII, n, stream=Stream((seed,))))


def pairs_of(sampled):
    """Return (the weight draw of each of the certifier's trials, the example of each)."""
    trials = np.arange(sampled.total)
    return np.array(list(map(sampled.weight_draw, trials))), sampled.examples(trials, sampled.task.stream)


def test_pairs_are_uniform_and_drawn_with_replacement():
    draws, examples = pairs_of(certifier(100, weight_draws=30, pairs=2999))
    counts = np.bincount(100 * draws + examples, minlength=3000)
    assert chisquare(counts).pvalue > 0.001
    assert np.mean(counts == 0) == pytest.approx(1 / np.e, abs=0.03)


@pytest.mark.parametrize("shards", [1, 3, 8])
def test_each_draw_is_one_stretch_of_one_shard(shards):
    sampled = certifier(50, weight_draws=7, pairs=100)
    dealt = [sampled.shard(number, shards) for number in range(shards)]
    draws = pairs_of(sampled)[0][np.concatenate(dealt)]
    assert sorted(np.concatenate(dealt)) == list(range(100))
    assert np.count_nonzero(np.diff(draws)) == 6


@pytest.mark.parametrize("pairs", ["all", 35, 1000])
def test_a_grid_that_is_no_larger_than_the_sample_is_filled(pairs):
    whole = certifier(5, weight_draws=7, pairs=pairs)
    assert list(zip(*pairs_of(whole), strict=True)) == [(w, x) for w in range(7) for x in range(5)]
    assert "grid" not in whole.summary([0, 0, 0])


def test_the_bound_on_the_sample_agrees_with_mpmath():
    deltas = {"delta": 0.01, "delta_sampling": 0.01, "delta_votes": 0.01}
    found = certifier(15_000, pairs=2000).bounds([600] * 3, 10, deltas, False)
    with mp.workdps(30):
        limit = findroot(lambda p: betainc(601, 1400, 0, p, regularized=True) - 0.99, (0.3, 0.35), "illinois")
        q = limit / 0.999
        sample = findroot(lambda p: q * log(q / p) + (1 - q) * log((1 - q) / (1 - p)) - log(200) / 300, 0.4)
    assert 0 <= found.sample[0] - sample < 1e-8


def test_a_sample_covers_the_loss_on_the_grid():
    """Each pair lies on a threshold, or is always right. So many draws cost nothing, and hide no fault."""
    shares, truth = np.array([*norm.cdf(np.array(RADII) / SIGMA), 1, 1]), np.array([0.2, 0.4, 0.6])
    deltas = {"delta": 0.01, "delta_sampling": 0.5, "delta_votes": DELTA}
    rng, bounds = np.random.default_rng(0), []
    for seed in range(150):
        sampled = certifier(1, seed, weight_draws=10**8, pairs=200, votes=200, vote_alpha=0.3)
        right = shares[pairs_of(sampled)[0] * 5 // 10**8]

        def count(positions, votes, right=right):
            drawn = rng.binomial(votes, right[positions])
            # The selection is always right, which is the worst case.
            return np.column_stack([drawn if votes == 200 else 0 * drawn + votes, 0 * drawn])

        trials = np.arange(200)
        losses = sampled.losses(trials, sampled.run(trials, 0 * trials, count)).tolist()
        bounds.append(sampled.bounds(losses, 0, deltas, False).sample)
    assert (np.array(bounds) < truth).sum(axis=0).max() <= binom.isf(1e-3, 150, DELTA)
    assert np.all(np.mean(bounds, axis=0) < 1.4 * truth + 0.1)


def test_intervals_count_both_the_draws_and_the_pairs():
    assert independent_trials(certifier(1000, weight_draws=300, pairs=600).summary([0] * 3)) == [200] * 3


def test_a_sample_is_of_the_very_grid_that_all_fills():
    plans = [Plan(Study({"certify": {"pairs": pairs}})) for pairs in ("all", 100)]
    whole, sampled = (studies.first_of(plan.run("mnist"), "trials") for plan in plans)
    assert whole.id != sampled.id
    assert whole.stream == sampled.stream


def test_a_run_agrees_across_shards_replays_and_names_the_departure(study, command):
    results = []
    for shards in (1, 7):
        figures = {"one": {"runs": ["mnist"]}}
        studies.write_config(study, certify=TINY | {"pairs": 40, "shards": shards}, sigma=2, figures=figures)
        store, figure = studies.build(study, "one", "figure", plot=False)
        results.append(studies.certificate(study, "mnist"))
    for part in (results[0], results[0]["test"]):
        assert (part["counts"]["trials"], part["counts"]["grid"]) == ([40] * 3, 5 * part["n"])
    assert 0 < results[0]["counts"]["losses"][-1] < 40
    assert all(results[0][key] == results[1][key] for key in ("counts", "bound", "forward_passes"))
    assert "40 trials" in command("verify", study / "results/runs/mnist", "--replay", 40)
    assert "algorithm1 on 40 pairs sampled from the paper's grid" in footer_text(store, figure)


@pytest.mark.parametrize(("figures", "hours", "jobs"), [(["fig2"], 20, 70), (PAPER_FIGURES, 250, 1000)])
def test_the_papers_figures_are_affordable(figures, hours, jobs):
    plan = Plan(Study(read_yaml(BUNDLE / "config.yaml")))
    stages = {stage.id: stage for name in figures for stage in plan.figure(name).with_ancestors()}
    assert len(stages) <= jobs
    assert studies.assumed_costs().total(stages.values()).gpu_seconds <= hours * 3600
