"""Counting the lead over the runner-up, in the worst case: rivals that lie exactly on the boundary."""

import numpy as np
import pytest
import studies
import torch
from scipy.stats import binom, norm
from torch import nn

import pacsmooth
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.runtime.streams import Stream
from pacsmooth.stats.lead import LeadCounter, count_heads

SIGMA, RADIUS, ALPHA = 0.5, 0.05, 0.2
GAP = 2 * norm.cdf(RADIUS / SIGMA) - 1


def probabilities_on_boundary(classes, tied, rival):
    """Return vote probabilities by class, in which class 0 leads by just the gap that the radius needs.

    Each of `tied` rivals has the probability `rival`, and the other classes share the rest.
    """
    rest = 1 - GAP - (tied + 1) * rival
    others = classes - 1 - tied
    found = np.array([rival + GAP, *[rival] * tied, *[rest / max(1, others)] * others])
    assert found.sum() == pytest.approx(1)
    assert found[1:].max() == rival
    return found


CASES = {
    "two": probabilities_on_boundary(2, 1, (1 - GAP) / 2),
    "ten, one rival": probabilities_on_boundary(10, 1, 0.13),
    "ten, all tied": probabilities_on_boundary(10, 9, (1 - GAP) / 10),
    # A first look often mistakes a weaker rival for the runner-up.
    "ten, nearly tied": probabilities_on_boundary(10, 1, (1 - GAP) / 5),
    "a thousand, one rival": probabilities_on_boundary(1000, 1, 0.02),
    "a thousand, three tied": probabilities_on_boundary(1000, 3, 0.1),
}


def certifier(trials, lead=True, seed=0):
    """Return a hold-out `sequential` certifier for RADIUS, with as many examples as trials."""
    settings = SequentialSettings(trials=trials, alpha=ALPHA, max_votes=256, lead=lead)
    return Sequential(settings, Task(SIGMA, (RADIUS,), trials, True, Stream((seed,))))


def losses(sequential, probabilities, seed=0):
    """Simulate the certifier's trials with these vote probabilities by class, and return the losses."""
    rng, trials = np.random.default_rng(seed), np.arange(sequential.total)
    rows = sequential.run(
        trials, 0 * trials, lambda at, votes: rng.multinomial(votes, probabilities, len(at))
    )
    return int(sequential.losses(trials, rows)[0])


@pytest.mark.parametrize("case", CASES)
def test_a_rival_on_the_boundary_passes_no_more_often_than_alpha(case):
    """Every trial is a true loss, so a bound below 1 would be false."""
    sequential = certifier(1500)
    lost = losses(sequential, CASES[case])
    assert 1500 - lost <= binom.isf(1e-3, 1500, ALPHA)
    assert sequential.bounds([lost], 0, {"delta": 1e-3}, False).bound == (1,)
    if "tied" not in case:  # The test is sharp, and so can tell a biased coin.
        assert 1500 - lost > 0.4 * ALPHA * 1500


def test_the_rival_may_change_from_look_to_look():
    lead = LeadCounter(0, Stream((0,)))
    gains = [lead.add(np.array(votes)) for votes in ([10, 40, 0], [10, 0, 4000])]
    assert gains[0] == 10
    assert 20 < sum(gains) <= 60


def test_the_count_is_the_least_of_the_rivals_scores_and_never_below_the_right_votes():
    rng, lead, right, tossed = np.random.default_rng(0), LeadCounter(2, Stream((0,))), 0, np.zeros(6, int)
    count = 0
    for look in range(30):
        votes = rng.multinomial(16, np.full(6, 1 / 6))
        count, right = count + lead.add(votes), right + votes[2]
        tossed += count_heads(np.where(np.arange(6) == 2, 0, votes), Stream((0, look)))
        assert count == min(right + tossed.sum() - tossed[rival] for rival in (0, 1, 3, 4, 5)) >= right


def test_the_coins_are_fair_and_independent():
    tossed = np.array([count_heads(np.array([3, 0, 100, 9]), Stream((i,))) for i in range(4000)])
    assert tossed.mean(axis=0) == pytest.approx([1.5, 0, 50, 4.5], rel=0.03)
    assert abs(tossed[:, 2].mean() - 50) < 0.3
    assert tossed.var(axis=0) == pytest.approx([0.75, 0, 25, 2.25], rel=0.1)


def test_a_lead_without_a_majority_passes():
    leading = np.array([0.45, *[0.55 / 9] * 9])
    assert losses(certifier(100), leading) <= 2
    assert losses(certifier(100, lead=False), leading) >= 95


class Brightest(nn.Module):
    """A model that answers with its brightest pixel, so the nearest boundary lies (x₀ − x₁)/√2 away."""

    def forward(self, x):
        return x[:, 0, 0]


def test_bounds_cover_the_true_risk_of_ten_classes():
    images = torch.rand(300, 1, 2, 10)  # The second row only keeps them from being copies.
    images[:, 0, 0] = 0.6 * torch.eye(10)[0]
    result = pacsmooth.certify(Brightest(), images, [0] * 300, sigma=SIGMA, radii=[0.05, 0.43])
    assert result.counts["lead"]
    assert (result.bound[0] < 0.05, result.bound[1] > 0.98) == (True, True)


def test_predict_gives_a_radius_to_a_lead_and_never_more_than_it_has(built_study, monkeypatch):
    rng, probabilities = np.random.default_rng(0), [0.48, 0.26, 0.26]
    monkeypatch.setattr(Voter, "count", lambda _, at, votes: rng.multinomial(votes, probabilities, len(at)))
    classifier = pacsmooth.load(built_study / "results/runs/mnist", prior=True)
    found = classifier.predict(studies.bars(200)[0], votes=2000, alpha=0.1, seed=0)
    radii, most = np.array([each.radius for each in found]), SIGMA * norm.ppf((1 + 0.48 - 0.26) / 2)
    assert np.median(radii) > 0.75 * most
    assert (radii > most).sum() <= binom.isf(1e-3, 200, 0.1)
