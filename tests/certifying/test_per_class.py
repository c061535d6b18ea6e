"""A bound for each class."""

import numpy as np
import pytest
import studies
from scipy.stats import beta, binom

import pacsmooth
from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.notes import class_notes, with_cures
from pacsmooth.certifying.per_class import class_bounds
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.records import ClassBound
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.wording import sentence
from pacsmooth.cli import main
from pacsmooth.runtime.streams import Stream
from pacsmooth.stats.claim import Claim

RISKS, DELTA = np.array([0.1, 0.3, 0.8]), 0.1


@pytest.mark.parametrize("dealt", [False, True])
@pytest.mark.parametrize("holdout", [False, True])
def test_each_bound_covers_its_own_class(holdout, dealt):
    rng, trials, bounds = np.random.default_rng(0), np.arange(150), []
    certifier = Sequential(
        SequentialSettings(trials=150, max_votes=16, alpha=0.01), Task(1, (0,), 600, holdout)
    )
    deltas = {"delta": DELTA} if holdout else {"delta": DELTA / 2, "delta_sampling": DELTA / 2}
    for repeat in range(60):
        labels = rng.choice(3, 600, p=[0.8, 0.15, 0.05])
        is_right = rng.random(600) > RISKS[labels]
        certifier.task = Task(1, (0,), 600, holdout, labels=labels if dealt else None)
        examples = certifier.examples(trials, Stream((repeat,)))
        rows = np.column_stack([trials, examples, 16 * is_right[examples]])
        played = TrialCounts.of("sequential", certifier, rows, labels)
        found = class_bounds(played, "abc", None if holdout else 0, Claim(deltas), share=1)
        bounds.append([each.bound[0] for each in found])
        assert not holdout or len(set(examples)) == 150
        assert not dealt or found[2].trials == [min(50, found[2].n) if holdout else 50]
    assert (np.array(bounds) < RISKS).sum(axis=0).max() <= binom.isf(1e-3, 60, DELTA)
    assert np.mean(bounds, axis=0)[0] < 0.3


@pytest.fixture
def unbalanced():
    """Return (images, labels) in which the rare class 2 looks like class 0."""
    images, labels = studies.bars(400)
    images, labels = images[labels < 2], labels[labels < 2]
    labels[np.flatnonzero(labels == 0)[:12]] = 2
    return images, labels


def test_a_failing_class_is_named_and_per_class_tests_all_of_it(reader, unbalanced):
    options = {"sigma": 0.25, "radii": [0], "trials": 40, "max_votes": 16}
    plain, result = (
        pacsmooth.certify(reader, *unbalanced, per_class=each, **options) for each in (False, True)
    )
    first, _, rare = result.details["per_class"]
    assert plain.bound == result.bound
    assert (
        plain.details["per_class"][2]["trials"][0] < rare["trials"][0] == rare["losses"][0] == rare["n"] == 12
    )
    assert 0 < first["bound"][0] - beta.ppf(1 - 0.03 * 0.1 / 3, 1, first["n"]) < 0.002
    assert any("The class '2' fails: 12 of its 12" in note for note in result.notes)
    assert not any("worse than always" in note for note in result.notes)
    assert ["2", "12", "12", "1.0000"] in map(str.split, str(result).splitlines())


@pytest.mark.parametrize(
    ("size", "cure"),
    [
        (10, "Only 10 of its examples are certified, and a useful bound needs about 300 more"),
        (150, "It is rare, so train with --balance"),
        (400, None),
    ],
)
def test_a_failing_class_gets_the_cure_that_suits_its_size(size, cure):
    classes = [
        ClassBound(name=name, n=n, trials=[n], losses=[losses], bound=[1])
        for name, n, losses in (("common", 400, 0), ("failing", size, size))
    ]
    note, *_ = with_cures(class_notes(classes, [0], [0]), classes, certified_share=0.3)
    text = sentence(note.code, **note.values)
    assert "'failing' fails" in text
    assert cure in text if cure else "--balance" not in text


def test_a_bound_that_a_constant_answer_beats_says_so(reader, bars):
    images, labels = (each[[*np.flatnonzero(bars[1] == 0), np.argmax(bars[1] == 1)]] for each in bars)
    notes = pacsmooth.certify(reader, images, labels, sigma=0.25, radii=[0]).notes
    assert any("worse than always answering '0'" in note for note in notes)


def test_a_run_deals_trials_to_its_classes_and_verifies(study):
    studies.write_config(study, certify={"per_class": True, "max_votes": 16, "radii": [0], "test_trials": 0})
    studies.build(study, "mnist")
    result = studies.certificate(study, "mnist")
    assert [each["trials"] for each in result["per_class"]] == [[200]] * 3
    assert sum(each["n"] for each in result["per_class"]) == result["n"]
    first = result["per_class"][0]
    on_sample = beta.ppf(1 - 0.02 / 30, first["losses"][0] + 1, 200 - first["losses"][0]) / (
        1 - 1 / (3 * 600**0.5)
    )
    cost = (result["kl"] + np.log(2 * first["n"] ** 0.5 / (0.01 / 30))) / first["n"]
    assert first["bound"][0] == pytest.approx(pacsmooth.kl_inverse(on_sample, cost))
    main(["verify", str(study / "results/runs/mnist"), "--replay", "5"])
