"""The interval of a difference between two runs, on trials whose true difference is known."""

from base64 import b64encode

import numpy as np
import pytest
from scipy.stats import norm

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.counts import MOST_KEPT
from pacsmooth.certifying.records import Outcomes
from pacsmooth.runs.estimates import are_paired, curve_difference
from pacsmooth.stats.bounds import pac_bayes_bound
from pacsmooth.stats.intervals import clopper_pearson_upper

N, DELTA = 30_000, 0.01


def bound_of(losses, trials, kl):
    """Return (the Clopper–Pearson limit on the loss, the PAC-Bayes bound that follows from it)."""
    limit = clopper_pearson_upper(losses, trials, DELTA)
    return limit, pac_bayes_bound(limit, kl, N, DELTA)


def certificate(lost, kl, pairing="same", seed=0):
    """Return a certificate for one radius, whose trials were losses where `lost` is true."""
    losses, trials = int(lost.sum()), len(lost)
    limit, bound = bound_of(losses, trials, kl)
    outcomes = Outcomes(pairing=pairing, lost=[b64encode(np.packbits(lost[:MOST_KEPT]).tobytes()).decode()])
    fields = {
        "format": 3,
        "kind": "pac-bayes",
        "certifier": "sequential",
        "sigma": 1,
        "radii": [0],
        "notes": [],
    }
    fields |= {"confidence": 0.98, "simultaneous": True, "n": N, "forward_passes": 0, "precision": "float32"}
    return Certificate(
        **fields,
        bound=[bound],
        sample_bound=[limit],
        empirical=[losses / trials],
        kl=kl,
        deltas={"delta": DELTA},
        counts={"losses": [losses], "trials": [trials]},
        outcomes=outcomes,
        settings={"seed": seed},
    )


def simulate_paired_losses(random, risks, sizes, own_luck):
    """Return, for each of two runs with these true risks and numbers of trials, which trials were losses.

    Each trial has a difficulty that both runs share, and some luck of its own in each.
    """
    shared = random.normal(size=max(sizes))
    return [
        (shared[:size] + own_luck * random.normal(size=size)) / np.hypot(1, own_luck) < norm.ppf(risk)
        for risk, size in zip(risks, sizes, strict=True)
    ]


@pytest.mark.parametrize(
    ("risks", "sizes", "own_luck"),
    [
        ((0.32, 0.3), (1000, 1000), 0.1),
        ((0.306, 0.3), (1000, 1000), 0),
        ((0.03, 0.02), (200, 200), 0.05),
        ((0.3, 0.3), (500, 2000), 0.1),
        ((0.5, 0.49), (10_000, 10_000), 0.02),
        ((0.4, 0.3), (500, 500), 30),
    ],
)
def test_the_interval_covers_the_true_difference(risks, sizes, own_luck):
    random, kls, worlds, misses = np.random.default_rng(0), (300, 20), 300, 0
    first, second = (
        bound_of(round(r * size), size, kl)[1] for r, size, kl in zip(risks, sizes, kls, strict=True)
    )
    for _ in range(worlds):
        runs = [
            [certificate(lost, kl)]
            for lost, kl in zip(simulate_paired_losses(random, risks, sizes, own_luck), kls, strict=True)
        ]
        found = curve_difference(*runs, [0])
        misses += not found.low <= first - second <= found.high
    assert misses <= 0.05 * worlds + 2 * np.sqrt(0.05 * worlds)


def test_the_interval_is_far_narrower_for_paired_runs_that_agree_than_for_unpaired_ones():
    first, second = simulate_paired_losses(np.random.default_rng(0), (0.32, 0.3), (3000, 3000), 0.1)
    run, paired, apart = [certificate(first, 9)], [certificate(second, 9)], [certificate(second, 9, "other")]
    assert (are_paired(run, paired), are_paired(run, apart)) == (True, False)
    narrow, wide = curve_difference(run, paired, [0]), curve_difference(run, apart, [0])
    assert narrow.value == wide.value
    assert wide.above == pytest.approx(1.96 * np.sqrt((0.32 * 0.68 + 0.3 * 0.7) / 3000), rel=0.1)
    assert narrow.above < wide.above / 2.5


def test_seeds_pair_up_by_their_number_and_all_must():
    lost = simulate_paired_losses(np.random.default_rng(0), (0.3, 0.3), (100, 100), 0)[0]
    seeds = [certificate(lost, 9, f"seed {seed}", seed) for seed in range(3)]
    assert are_paired(seeds, seeds[::-1])
    assert not are_paired(seeds, seeds[:2])
    assert not are_paired(seeds[1:], seeds[:2])


def test_seeds_that_share_their_examples_do_not_narrow_the_interval():
    first, second = simulate_paired_losses(np.random.default_rng(0), (0.3, 0.3), (1000, 1000), 0.3)

    def width(pairings):
        runs = (
            [certificate(lost, 9, each, seed) for seed, each in enumerate(pairings)]
            for lost in (first, second)
        )
        return curve_difference(*runs, [0]).above

    assert width("aaaa") == pytest.approx(width("a"))
    assert width("abcd") == pytest.approx(width("a") / 2)
