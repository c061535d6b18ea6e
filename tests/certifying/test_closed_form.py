"""The certifiers, from pixels to bound, on a linear model whose true risk is known in closed form."""

from queue import SimpleQueue

import numpy as np
import pytest
import torch
from scipy.stats import binom, norm
from torch import nn

import pacsmooth
from pacsmooth.certifying.algorithm1 import Algorithm1, Algorithm1Settings
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.nets.devices import CPU
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream

pytestmark = pytest.mark.filterwarnings("ignore:The model collapses")

SIGMA = 0.5


class Halfspace(nn.Module):
    """A model that answers 1 if the first pixel exceeds `edge`. Smoothed, it is robust up to that gap."""

    def __init__(self, edge=0.0):
        super().__init__()
        self.edge = nn.Parameter(torch.tensor(edge))

    def forward(self, images):
        margin = images[:, 0, 0, 0] - self.edge
        return torch.stack([-margin, margin], 1)


def at_distances(distances):
    """Return (images, labels) of class 1, whose first pixels lie at these distances from the edge 0."""
    images = np.random.default_rng(0).random((len(distances), 1, 2, 2), np.float32)
    images[:, 0, 0, 0] = distances
    return images, np.ones(len(distances), np.int64)


def sequential(radii, trials, alpha=None, max_votes=None, *, n, holdout=False):
    """Return the certifier `sequential` for these radii and `n` examples, at the noise SIGMA."""
    settings = SequentialSettings(trials=trials, alpha=alpha, max_votes=max_votes)
    return Sequential(settings, Task(SIGMA, tuple(radii), n, holdout))


def run_on_cpu(certifier, model, images, labels, trials=None):
    """Run these trials, or all the certifier's, on the CPU, and return their rows of counts."""
    trials = np.arange(certifier.total) if trials is None else trials
    return run_trials(certifier, trials, Voter(model, images, SIGMA, CPU), labels, Stream((0,)), Checkpoint())


def test_one_weight_draw_serves_all_votes_of_a_trial():
    # Redrawn for each look, the weights would average out, and the loss of 0.30 would read far lower.
    radii, distance, std = np.array([0, 0.5]), 0.26, 0.5
    truth = norm.cdf((radii - distance) / std)
    posterior = pacsmooth.Posterior(Halfspace(), std=std)
    data = at_distances([distance] * 20_000)
    certificate = pacsmooth.certify(posterior, *data, sigma=SIGMA, radii=radii, trials=1200, seed=0)
    assert certificate.empirical == pytest.approx(truth + 0.02, abs=0.04)
    assert np.all(truth <= certificate.bound)
    assert np.all(certificate.bound <= truth + 0.11)


def test_a_posterior_over_one_layer_covers_the_population_risk():
    """Only the edge is drawn, from N(m, s²), where m is fitted to the sample.

    A drawn shift would raise the risk. For a first pixel that is uniform on [0, 1], the risk at R is the
    mean of Φ((R + m − x) / s) over x.
    """

    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift, self.head = nn.Parameter(torch.zeros(())), Halfspace()

        def forward(self, images):
            return self.head(images + 10 * self.shift)

    def integral(z):
        return z * norm.cdf(z) + norm.pdf(z)

    radii, std, rng, misses, excess = np.array([0.2, 0.5]), 0.1, np.random.default_rng(0), 0, []
    for seed in range(8):
        distances = rng.random(400)
        posterior = pacsmooth.Posterior(Shifted(), std, layers=["head"])
        mean = distances.mean() - 0.6
        posterior.mean.data.fill_(mean)
        truth = std * (integral((radii + mean) / std) - integral((radii + mean - 1) / std))
        options = {"sigma": SIGMA, "radii": radii, "trials": 100, "max_votes": 256, "seed": seed}
        certificate = pacsmooth.certify(posterior, *at_distances(distances), **options)
        assert certificate.kl == pytest.approx(mean**2 / (2 * std**2), rel=1e-4)
        misses += np.any(certificate.bound < truth)
        excess.append(certificate.empirical - truth)
    assert misses <= 1
    # With so few votes, examples just beyond the radius are lost too. A drawn shift would add 0.3 at R = 0.2.
    assert 0 < np.mean(excess, axis=0)[0] < 0.12


def test_the_weights_stay_through_every_batch_and_look():
    queue = SimpleQueue()  # A list would be put back as it was before each call.

    class Spy(Halfspace):
        def forward(self, images):
            queue.put(float(self.edge))
            return super().forward(images)

    certifier = sequential([1.5], 3, 0.01, 4096, n=1)
    images, labels = at_distances([1.0])
    voter = Voter(pacsmooth.Posterior(Spy(-5.0), std=0.1), images, SIGMA, CPU)
    probes = queue.qsize()
    run_trials(certifier, np.arange(3), voter, labels, Stream((0,)), Checkpoint())
    seen = [queue.get() for _ in range(queue.qsize())][probes:]
    assert len(seen) > 30
    assert len(set(seen)) == 3


def test_coverage_with_every_example_exactly_on_the_threshold():
    # The true robust loss is 1. A fifth of the trials pass falsely, and only /(1 − α) makes up for that.
    options = {"sigma": SIGMA, "radii": [0.25], "trials": 100, "alpha": 0.2, "max_votes": 32}
    data = at_distances([0.25] * 100)
    certificates = [pacsmooth.certify(Halfspace(), *data, seed=seed, **options) for seed in range(30)]
    assert sum(each.bound[0] < 1 for each in certificates) <= binom.ppf(0.999, 30, 0.03)
    assert np.mean([each.counts["losses"][0] for each in certificates]) == pytest.approx(83, abs=5)


def test_hold_out_bounds_cover_the_population_risk():
    radii, rng, misses = np.array([0.2, 0.5]), np.random.default_rng(0), np.zeros(2)
    for seed in range(20):
        data = at_distances(rng.random(100))  # The risk at radius R is then R.
        certificate = pacsmooth.certify(Halfspace(), *data, sigma=SIGMA, radii=radii, trials=100, seed=seed)
        misses += certificate.bound < radii
        assert np.all(certificate.bound < radii + 0.4)
    assert misses.max() <= 2


def test_algorithm1_shares_each_draw_among_all_examples_and_covers_the_truth():
    certifier = Algorithm1(
        Algorithm1Settings(weight_draws=150, selection_votes=20, votes=500, vote_alpha=0.01),
        Task(SIGMA, (0.0, 0.5), n=4),
    )
    counts = run_on_cpu(certifier, pacsmooth.Posterior(Halfspace(), std=0.5), *at_distances([0.26] * 4))
    shares = np.where(counts[:, 1] < 0, np.nan, counts[:, 1] / 500).reshape(150, 4)
    complete = shares[~np.isnan(shares).any(1)]
    assert complete.std(axis=1).mean() < 0.03 < 0.1 < complete.mean(axis=1).std()

    deltas = {"delta": 0.01, "delta_sampling": 0.01, "delta_votes": 0.01}
    losses = certifier.losses(np.arange(600), counts).tolist()
    truth = norm.cdf((np.array([0, 0.5]) - 0.26) / 0.5)
    assert np.array(losses) / 600 == pytest.approx(truth + 0.04, abs=0.1)
    assert np.all(truth <= certifier.bounds(losses, 0.0, deltas, False).sample)
    assert certifier.forward_passes(counts) == 600 * 20 + 500 * np.count_nonzero(counts[:, 1] >= 0)


def test_a_trial_does_not_depend_on_its_shard_and_shares_no_randomness():
    certifier = sequential([0, 0.5], 60, 0.01, 256, n=30)
    model, data = pacsmooth.Posterior(Halfspace(), std=0.2), at_distances(np.linspace(0, 1, 30))
    whole = run_on_cpu(certifier, model, *data)
    for shard in range(3):
        assert np.array_equal(run_on_cpu(certifier, model, *data, np.arange(shard, 60, 3)), whole[shard::3])

    alike = sequential([0], 40, 0.01, 4096, n=1)
    assert len(np.unique(run_on_cpu(alike, Halfspace(), *at_distances([0.0])), axis=0)) > 30


def test_examples_are_drawn_with_replacement_unless_held_out():
    trials = np.arange(1000)
    assert len(set(sequential([0], 1000, n=1000).examples(trials, Stream((0,))))) == pytest.approx(
        632, abs=40
    )
    assert sorted(sequential([0], 1000, n=1000, holdout=True).examples(trials, Stream((0,)))) == list(trials)


def test_nan_logits_are_wrong_votes():
    images, _ = at_distances([0.5] * 50)
    labels = np.zeros(50, np.int64)  # argmax gives this class to a row of NaN.
    certificate = pacsmooth.certify(
        Halfspace(float("nan")), images, labels, sigma=SIGMA, radii=[0], trials=50
    )
    assert certificate.bound == [1]


def test_a_certificate_survives_its_file(tmp_path):
    posterior = pacsmooth.Posterior(Halfspace(), std=0.1)
    certificate = pacsmooth.certify(posterior, *at_distances([1] * 50), sigma=SIGMA, radii=[0], trials=20)
    certificate.save(path := tmp_path / "certificate.json")
    assert pacsmooth.Certificate.read(path) == certificate
    assert certificate.confidence == pytest.approx(0.97, abs=1e-12)
    path.write_text(path.read_text().replace('"format": 4', '"format": 5'))
    with pytest.raises(ValueError, match="Upgrade"):
        pacsmooth.Certificate.read(path)
