"""Coverage of whole certificates, on half-space classifiers, whose risk has a closed form.

An example is its distance from the boundary, and is lost at each radius that reaches that far.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.stats import binom, chisquare, norm

from pacsmooth.certifying.core import Evidence, Subject, certificate_of, unless_contradicted
from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.majority import Majority, MajoritySettings
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.records import PixelSpace
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_both_readings
from pacsmooth.data.groups.groups import Groups, join_groups
from pacsmooth.data.sample import select_sample
from pacsmooth.data.split import split_by_group, split_for_both_readings
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.stages import Split
from pacsmooth.stats.claim import Claim

SIGMA, DELTA, FAR = 0.5, 0.1, 9.0
CLAIM = Claim({"delta": DELTA})
SUBJECT = Subject(
    "outside", list(map(str, range(40))), PixelSpace(shape=[1], changed=None), None, "float32", "l2"
)


@cache
def sequential(n, radii, holdout=True, trials=None):
    settings = SequentialSettings(trials=trials or n, alpha=0.001, max_votes=256, lead=False)
    return Sequential(settings, Task(SIGMA, radii, n, holdout, shuffled=True))


def played(certifier, distances, rng, labels=None):
    trials = np.arange(certifier.total)
    examples = trials if certifier.task.holdout else rng.integers(len(distances), size=len(trials))
    right = norm.cdf(distances[examples] / SIGMA)
    counts = certifier.play(trials, lambda positions, votes: rng.binomial(votes, right[positions]))
    return TrialCounts.of("sequential", certifier, np.column_stack([trials, examples, counts]), labels)


def assert_covers(misses):
    assert sum(misses) <= binom.isf(1e-3, len(misses), DELTA), f"{np.mean(misses):.0%} are false"


@pytest.mark.parametrize("route", ["hold-out", "pac-bayes"])
def test_groups(route):
    """Half of the patients are hard, and 80% of their photos fail, though never the first one.

    The network is right on each patient whom it has seen, and easy patients have more photos.
    """
    rng, misses, bounds = np.random.default_rng(0), [], []
    for repeat in range(100):
        is_hard = rng.random(120) < 0.5
        patients = np.repeat(np.arange(120), np.where(is_hard, 5, 15))
        is_first = np.diff(patients, prepend=-1) > 0
        groups = Groups(join_groups([patients]), np.arange(len(patients)))
        settings = Split(seed=repeat, share=0.5, tuning_examples=0)
        split = split_by_group(len(patients), 0, settings, groups.ids)
        fails = is_hard[patients] & ~is_first & ~np.isin(patients, patients[split["share"]])
        examples = select_sample(groups, patients % 2, len(patients), settings, split).examples

        distances = np.where(fails[examples], -FAR, FAR)
        if route == "hold-out":
            evidence, claim = Evidence(played(sequential(len(examples), (0,)), distances, rng)), CLAIM
        else:
            evidence = Evidence(played(sequential(len(examples), (0,), False, 2000), distances, rng), cost=0)
            claim = Claim({"delta": DELTA / 2, "delta_sampling": DELTA / 2})
        bounds += certificate_of(evidence, claim, SUBJECT).bound
        misses.append(bounds[-1] < 0.4)
    assert_covers(misses)
    assert np.mean(bounds) < 0.7


def both_readings(route, groups, settings, is_lost, rng, held_back=0):
    """The bounds by group and by image. `is_lost` says for a split which images the network fails on."""
    count = len(groups.ids)
    split = split_for_both_readings(count - held_back, held_back, settings, groups, {})
    readings = select_sample(groups, np.zeros(count, int), count - held_back, settings, split).overall
    distances, n = np.where(is_lost(split), -FAR, FAR), len(readings.by_group)
    certifier = sequential(n, (0,)) if route == "hold-out" else sequential(n, (0,), False, 1000)

    def cast(trials, images):
        right = norm.cdf(distances[readings.concatenated[images]] / SIGMA)
        return certifier.play(trials, lambda positions, votes: rng.binomial(votes, right[positions]))

    rows, own_rows = run_both_readings(certifier, np.arange(certifier.total), readings, cast)
    trials = TrialCounts.of("sequential", certifier, rows, None).with_reading_by_image(
        readings, own_rows, np.zeros(count)
    )
    evidence, claim = Evidence(replace(trials, labels=None)), CLAIM
    if route == "pac-bayes":
        evidence, claim = replace(evidence, cost=0), Claim({"delta": DELTA / 2, "delta_sampling": DELTA / 2})
    made = certificate_of(evidence, claim, SUBJECT)
    by_group, by_image = (
        (made.readings.by_group[0], made.readings.by_image[0]) if made.readings else made.bound * 2
    )
    assert made.bound == [max(by_group, by_image)]
    return by_group, by_image


def assert_needs(reading, bounds, risk):
    """The larger bound covers the risk, and the other reading alone does not."""
    bounds = np.array(bounds)
    assert_covers(bounds.max(axis=1) < risk)
    assert np.mean(bounds[:, 1 - reading] < risk) > 0.5
    assert np.mean(bounds.max(axis=1)) < risk + 0.2


TRAINED_WEIGHTS, TRAINING = {"share": 0, "unseen": "all"}, {"share": 0.5}
WAYS = [("hold-out", TRAINED_WEIGHTS), ("hold-out", TRAINING), ("pac-bayes", TRAINING)]


@pytest.mark.parametrize(("route", "way"), WAYS)
def test_independent_groups_need_the_reading_by_group(route, way):
    """A third of the patients are hard and have one photo. The others have eight."""
    rng, bounds = np.random.default_rng(0), []
    for repeat in range(60):
        is_hard = rng.random(300) < 1 / 3
        patients = np.repeat(np.arange(300), np.where(is_hard, 1, 8))
        groups, settings = (
            Groups(join_groups([patients]), np.arange(len(patients))),
            Split(seed=repeat, tuning_examples=0, **way),
        )
        fails = is_hard[patients]
        bounds.append(both_readings(route, groups, settings, lambda split, fails=fails: fails, rng))
    assert_needs(0, bounds, 1 / 3)


@pytest.mark.parametrize(("route", "way"), [*WAYS, ("hold-out", TRAINED_WEIGHTS | {"spared": 150})])
def test_independent_images_need_the_reading_by_image(route, way):
    """An eighth of the images look alike and form one cluster, which may land in any part of the split.

    The network fails on each of them, unless it was trained on that very image.
    """
    rng, bounds = np.random.default_rng(0), []
    for repeat in range(60):
        is_dark = rng.random(1000) < 1 / 8
        held_back = 0 if way.get("unseen") else 200
        # Whole groups are held back, so the cluster lies in the test part or in the training part.
        if held_back:
            is_dark = (
                np.sort(is_dark)
                if rng.random() < 0.2
                else np.append(rng.permutation(np.sort(is_dark)[200:]), [False] * 200)
            )
        ids = join_groups([np.where(is_dark, -1, np.arange(1000))])

        def is_lost(split, is_dark=is_dark):
            return is_dark & ~np.isin(np.arange(1000), split["share"])

        groups, settings = Groups(ids, ids, held_back=True), Split(seed=repeat, tuning_examples=0, **way)
        bounds.append(both_readings(route, groups, settings, is_lost, rng, held_back))
    assert_needs(1, bounds, 1 / 8)


def test_the_sample_by_image_is_uniform_in_every_place_and_shares_most_trials():
    ids, counts, shared = (
        join_groups([np.array([0] * 8 + [1, 1, 2, 2, *range(3, 51)])]),
        np.zeros((2, 60)),
        [],
    )
    for seed in range(1500):
        settings, groups = Split(seed=seed, share=0.5, tuning_examples=0), Groups(ids, ids, held_back=True)
        split = split_for_both_readings(54, 6, settings, groups, {})
        sample = select_sample(groups, np.arange(60) % 2, 54, settings, split)
        readings = sample.overall
        assert not np.isin(readings.concatenated, split["share"]).any()
        assert len(np.unique(readings.by_image)) == len(readings.by_group) == 23
        assert np.array_equal(sample.by_class.by_image % 2, sample.by_class.by_group % 2)
        counts[[0, 1], readings.by_image[[0, -1]]] += 1
        shared.append(1 - readings.differs.mean())
    assert (chisquare(counts, axis=1).pvalue > 1e-3).all()
    assert np.mean(shared) > 0.45


def test_tuning_sees_neither_sample_of_the_real_run():
    ids = join_groups([np.arange(400) // 4])
    real, tuning = (
        split_for_both_readings(400, 0, Split(seed=0, share=0.7, tuning_examples=count), Groups(ids, ids), {})
        for count in (0, 20)
    )
    assert np.isin(np.concatenate(list(tuning.values())), real["share"]).all()
    assert not np.isin(tuning["share"], np.append(tuning["sample"], tuning["by_image"])).any()


def test_a_whole_table():
    """Forty classes at four radii. The distances lie midway between those, so that no vote is in doubt."""
    radii, n, rng, misses = (0, 0.3, 0.6, 0.9), 2000, np.random.default_rng(0), []
    risk = np.array([0.2, 0.4, 0.6, 0.8])
    for _ in range(30):
        distances = rng.choice([-0.15, 0.15, 0.45, 0.75, FAR], n)
        trials = played(sequential(n, radii), distances, rng, labels=rng.integers(40, size=n))
        certificate = certificate_of(Evidence(trials), CLAIM, SUBJECT)
        table = np.array([certificate.bound, *(each.bound for each in certificate.per_class)])
        assert table.shape == (41, 4)
        misses.append((table < risk).any())
    assert_covers(misses)


def test_a_whole_curve():
    radii, n, rng, misses = tuple(np.arange(12) / 20), 400, np.random.default_rng(0), []
    certifier, risk = sequential(n, radii), np.arange(1, 13) / 13
    for _ in range(150):
        # As if each trial had endless votes, which is the worst case for the bound.
        losses = (rng.random(n)[:, None] < risk).sum(axis=0).tolist()
        trials = TrialCounts(
            "sequential", certifier, np.zeros((0, 2 + len(certifier.columns)), int), None, losses
        )
        misses.append((certificate_of(Evidence(trials), CLAIM, SUBJECT).bound < risk).any())
    assert_covers(misses)


def test_the_best_of_ten_tries():
    """Ten checkpoints with a risk of 0.3, each failing on examples of its own."""
    n, rng, misses = 300, np.random.default_rng(0), []
    for _ in range(100):
        tries = [
            played(sequential(n, (0,)), rng.choice([-FAR, FAR], n, p=[0.3, 0.7]), rng) for _ in range(10)
        ]
        bounds = [
            certificate_of(Evidence(each), replace(CLAIM, try_number=number), SUBJECT).bound[0]
            for number, each in enumerate(tries, 1)
        ]
        misses.append(min(bounds) < 0.3)
    assert_covers(misses)


@pytest.mark.parametrize("attempts", [None, 30])
def test_attempts(attempts):
    radii, votes, n, population = (0, 0.25), 7, 300, np.array([0.2, 0.6, 0.9, 1.3, FAR])
    once = binom.cdf(votes // 2, votes, norm.cdf((population[:, None] - np.array(radii)) / SIGMA))
    risks = {count: (1 - (1 - once) ** count).mean(axis=0) for count in (1, 30, 1000)}
    settings = MajoritySettings(
        trials=n, alpha=0.01, max_votes=4096, classifier_votes=votes, attempts=attempts
    )
    certifier, rng, misses, slacks = (
        Majority(settings, Task(SIGMA, radii, n, True)),
        np.random.default_rng(0),
        [],
        [],
    )
    for repeat in range(40):
        certifier.task = replace(certifier.task, stream=Stream((repeat,)))
        made = certificate_of(Evidence(played(certifier, rng.choice(population, n), rng)), CLAIM, SUBJECT)
        assert (made.attempts, made.other_attempts.attempts) == ((30, 1) if attempts else (1, 1000))
        slacks.append([each.bound - risks[each.attempts] for each in (made, made.other_attempts)])
        misses.append(np.min(slacks[-1]) < 0)
    assert_covers(misses)
    assert np.mean(slacks, axis=0).max() < 0.15


@pytest.mark.parametrize(("test_risk", "withheld"), [(0.1, 0), (0.4, 40)])
def test_only_a_false_bound_is_withheld(test_risk, withheld):
    rng, count = np.random.default_rng(0), 0
    for _ in range(40):
        main = played(sequential(2000, (0,)), rng.choice([-FAR, FAR], 2000, p=[0.1, 0.9]), rng)
        distances = rng.choice([-FAR, FAR], 300, p=[test_risk, 1 - test_risk])
        test = played(sequential(300, (0,), False, 2000), distances, rng)
        made = unless_contradicted(certificate_of(Evidence(main), CLAIM, SUBJECT), test, SUBJECT)
        assert bool(made.withheld) == (made.bound == [1])
        count += bool(made.withheld)
    assert count == withheld


@pytest.mark.parametrize(("columns", "classes"), [(0, 0), (0, 10), (1, 3), (2, 1000)])
def test_all_shares_of_all_tries_sum_to_at_most_one(columns, classes):
    shares = [Claim({"delta": DELTA}, "all", k).delta_shares(columns, classes) for k in range(1, 2000)]
    total = sum(each.main + columns * each.column + classes * each.each_class for each in shares)
    assert total == pytest.approx(1 - 1 / 2000)


@pytest.mark.parametrize("spread", [0.3, 1, 3])
@pytest.mark.parametrize("count", [9, 16])
def test_a_first_try_costs_little_beside_each_radius_alone(spread, count):
    radii, rng = tuple(np.linspace(0, 2 * SIGMA, count)), np.random.default_rng(0)
    certifier = Sequential(SequentialSettings(trials=1000), Task(SIGMA, radii, 1000, True))
    evidence = Evidence(played(certifier, rng.normal(0.5, spread, 1000), rng, rng.integers(10, size=1000)))
    alone, first = (
        certificate_of(evidence, claim, SUBJECT).bound
        for claim in (Claim({"delta": 0.03}, "each"), Claim({"delta": 0.03}, "all", 1))
    )
    assert 0 < np.max(np.subtract(first, alone)) <= 0.025
