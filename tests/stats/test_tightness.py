"""The benchmark's arithmetic, and what the tuned design achieves on the published vote logs."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

from pacsmooth.stats.bounds import sequential_bounds
from pacsmooth.stats.design import design


@pytest.fixture(scope="module")
def tightness():
    """Import benchmarks/tightness.py, which lies in no package, and return the module."""
    path = Path(__file__).parents[2] / "benchmarks" / "tightness.py"
    spec = importlib.util.spec_from_file_location("tightness", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_expectations_match_whole_certificates(tightness):
    rng, radii = np.random.default_rng(0), tightness.RADII
    model = tightness.SimulatedPosterior(1 - rng.random(500) ** 6, n=5000)
    schedule = design(0.5, radii, [200] * 6 + [100] * 5 + [50] * 5, max_votes=512)
    settings = {"trials": schedule.trials, "alpha": schedule.alpha, "kl": 10, "n": 5000, "radii": radii}
    ids, bounds, passes = np.arange(200), [], []
    for _ in range(150):
        drawn = rng.choice(model.probabilities, 200)
        counts = schedule.run(
            ids, lambda positions, votes, drawn=drawn: rng.binomial(votes, drawn[positions])
        )
        losses = schedule.losses(ids, counts)
        result = sequential_bounds(
            losses=losses, delta=0.01, delta_sampling=0.02, simultaneous=False, **settings
        )
        bounds.append(result.bound)
        passes.append(schedule.forward_passes(counts))
    expected = tightness.simulate_schedule(model, schedule, 20_000)
    assert (
        abs(expected.bound - np.mean(bounds, axis=0)) <= 4 * np.std(bounds, axis=0) / 150**0.5 + 1e-9
    ).all()
    assert expected.passes == pytest.approx(np.mean(passes), rel=0.03)


@pytest.mark.parametrize(
    ("name", "limit", "paper", "cheap", "tight", "slack"),
    [
        ("mnist", [0.013, 0.031, 0.078, 0.217], [0.049, 0.079, 0.150, 0.407], 560, 26_000, 0.008),
        ("cifar10", [0.382, 0.517, 0.660, 0.784], [0.479, 0.620, 0.756, 0.890], 610, 13_500, 0.018),
    ],
)
def test_the_tuned_design_on_the_vote_logs(tightness, shared_data, name, limit, paper, cheap, tight, slack):
    probabilities = tightness.read_vote_log(shared_data / "vote-logs" / f"{name}.csv")
    model = tightness.SimulatedPosterior(probabilities, tightness.PAPER_SAMPLE_SIZES[name])
    floor, baseline = tightness.exact_loss_bound(model), tightness.algorithm1_outcome(model)
    assert floor[::5] == pytest.approx(limit, abs=0.0006)
    assert baseline.bound[::5] == pytest.approx(paper, abs=0.003)

    outcome = tightness.simulate_tuned(model, cheap, 100_000)
    assert outcome.passes <= baseline.passes / 50_000
    assert (outcome.bound <= baseline.bound - 0.02).all()

    outcome = tightness.simulate_tuned(model, tight, 50_000)
    assert outcome.passes <= baseline.passes / 1000
    assert tightness.slack(outcome, floor) <= slack
