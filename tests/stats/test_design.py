"""The design rule gives sound schedules, and keeps the settings that it is given."""

import math

import numpy as np
import pytest

from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.design import design
from pacsmooth.stats.thresholds import largest_radius

RADII = [step / 10 for step in range(16)]


@pytest.mark.parametrize("trials", [1, 8, 600, 200_000])
def test_the_tuned_design_is_sound_and_reaches_three_sigma(trials):
    schedule = design(0.5, [*RADII, 1.65, 1.7, 1e6], trials)
    schedule.audit()
    assert schedule.reachable == (True,) * 17 + (False,) * 2
    assert schedule.trials[0] == schedule.total_trials == trials
    assert list(schedule.trials) == sorted(schedule.trials, reverse=True)
    assert all(look % 16 == 0 for look in schedule.looks)


def test_a_radius_is_tested_the_same_whatever_else_is_listed():
    few, many = design(0.5, [1.2, 0.5], 5000), design(0.5, RADII, 5000)
    for here, there in ((0, 12), (1, 5)):
        assert (few.trials[here], few.alpha[here]) == (many.trials[there], many.alpha[there])
        assert few.pass_at[here] == many.pass_at[there][: len(few.looks)]


def test_the_smallest_radius_gets_all_the_trials():
    assert design(0.5, [1.5, 1.4], 5000).trials[1] == 5000


@pytest.mark.parametrize("max_votes", [1, 10, 64, 1000])
def test_explicit_settings_are_kept(max_votes):
    schedule = design(0.5, RADII, 5000, alpha=0.01, max_votes=max_votes)
    schedule.audit()
    assert (schedule.trials, schedule.alpha) == ((5000,) * 16, (0.01,) * 16)
    assert schedule.reachable == tuple(radius <= largest_radius(0.5, max_votes, 0.01) for radius in RADII)
    assert schedule.looks[-1] == max_votes or not any(schedule.reachable)


def test_each_radius_keeps_to_its_own_cap():
    schedule = design(0.5, [0, 0.5], [2000, 1], alpha=[0.01, 0.02], max_votes=[100, 1000])
    schedule.audit()
    rng = np.random.default_rng(0)
    counts = schedule.run(
        np.arange(1, 2000), lambda positions, votes: rng.binomial(votes, 0.6, len(positions))
    )
    assert max(np.array(schedule.looks)[(counts >= 0).any(axis=0)]) == 100


@pytest.mark.parametrize(("p", "losses"), [(1.0, 0), (0.0, 1)])
def test_clear_cases_stop_early(p, losses):
    schedule = design(0.5, [0, 0.5], 10_000)
    counts = schedule.run([0], lambda positions, votes: [round(p * votes)])
    assert schedule.losses([0], counts).tolist() == [losses] * 2
    assert schedule.forward_passes(counts) <= 64


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"sigma": 0}, "sigma"),
        ({"sigma": math.nan}, "sigma"),
        ({"radii": []}, "radii"),
        ({"radii": [-0.1]}, "radii"),
        ({"radii": [math.inf]}, "radii"),
        ({"trials": 0}, "trials"),
        ({"trials": 10.5}, "trials"),
        ({"trials": True}, "trials"),
        ({"trials": [10]}, "one per radius"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": 0.9}, "alpha"),
        ({"alpha": "small"}, "alpha"),
        ({"max_votes": 0}, "max_votes"),
        ({"max_votes": 10**9}, "max_votes"),
    ],
)
def test_bad_settings_are_refused_by_name(change, name):
    with pytest.raises(InputError, match=name):
        design(**{"sigma": 0.5, "radii": [0, 0.5], "trials": 10} | change)
