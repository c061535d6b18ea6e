"""The bound for N votes, on a linear model: its best attack moves an image straight to the boundary."""

import numpy as np
import pytest
import studies
import torch
from scipy.stats import beta, binom, norm
from torch import nn

import pacsmooth
from pacsmooth.certifying.majority import Majority, MajoritySettings
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.cli import main
from pacsmooth.planning.study import Study
from pacsmooth.runtime.streams import Stream
from pacsmooth.stats.thresholds import LEVEL_STEP, level_steps

SIGMA, RADII = 0.5, (0.0, 0.26, 0.5)


def risk(distances, votes, radii=RADII):
    """Return the mean chance that most votes are wrong on an attacked image, at each radius."""
    right = norm.cdf((np.asarray(distances)[:, None] - np.asarray(radii)) / SIGMA)
    return binom.cdf(votes // 2, votes, right).mean(axis=0)


@pytest.mark.parametrize("votes", [1, 7, 101])
def test_levels_lie_above_the_vote_probability_at_least_as_often_as_the_classifier_errs(votes):
    """The check is exact, with no sampling. It fails if the offset is left out or rounded down."""
    uniforms = np.arange(1, 20_001) / 20_000
    levels = LEVEL_STEP * level_steps(np.array(RADII) / SIGMA, votes, uniforms)
    for distance in np.linspace(-0.6, 1.3, 77):
        share, truth = (distance / SIGMA <= levels).mean(axis=0), risk([distance], votes)
        assert np.all(truth <= share + 1e-12)
        assert np.all(share <= risk([distance - SIGMA * LEVEL_STEP], votes) + 1e-4)


@pytest.mark.parametrize("votes", [1, 7, 101])
def test_bounds_cover_the_risk_under_the_best_attack(votes):
    distances, trials, delta, repeats = np.array([-0.05, 0.3, 0.55, 0.9]), np.arange(400), 0.1, 60
    settings = MajoritySettings(trials=400, alpha=0.2, max_votes=4096, classifier_votes=votes)
    certifier, rng, bounds = (
        Majority(settings, Task(SIGMA, RADII, 400, holdout=True)),
        np.random.default_rng(0),
        [],
    )
    for repeat in range(repeats):
        certifier.task = Task(SIGMA, RADII, 400, True, Stream((repeat,)))
        p = norm.cdf(rng.choice(distances, len(trials)) / SIGMA)
        rows = certifier.play(trials, lambda positions, count, p=p: rng.binomial(count, p[positions]))
        losses = certifier.losses(trials, rows).tolist()
        bounds.append(np.array(losses) / 400)
    truth = risk(distances, votes)
    limits = beta.ppf(1 - delta, 400 * np.array(bounds) + 1, 400 * (1 - np.array(bounds))) / 0.8
    assert certifier.bounds(losses, 0, {"delta": delta}, False).bound == pytest.approx(limits[-1])
    assert (limits < truth).sum(axis=0).max() <= binom.isf(1e-3, repeats, delta)
    assert np.mean(bounds, axis=0) == pytest.approx(truth, abs=0.07)


def test_the_column_for_many_attempts_stays_true_on_fewer_trials_and_saves_votes():
    rng, trials = np.random.default_rng(0), np.arange(1200)
    distances = rng.uniform(0, 3, len(trials))
    radii, p, votes_cast = (0.0, 0.5, 1.0), norm.cdf(distances / SIGMA), {}
    for thinned in (False, True):
        settings = MajoritySettings(trials=len(trials), classifier_votes=15, thinned=thinned)
        certifier, cast = Majority(settings, Task(SIGMA, radii, len(trials), True, Stream((0,)))), []

        def count_right(positions, count, cast=cast):
            cast.append(np.broadcast_to(count, len(positions)).sum())
            return rng.binomial(count, p[positions])

        rows, votes_cast[thinned] = certifier.play(trials, count_right), sum(cast)
    assert votes_cast[True] < votes_cast[False] / 2

    many = certifier.for_other_attempts()
    assert (certifier.trials[0], many.trials[0]) == (1200, 1200)
    assert 100 <= many.trials[2] < certifier.trials[2] / 4
    one_attempt = binom.cdf(7, 15, norm.cdf((distances[:, None] - radii) / SIGMA))
    for judge, truth in ((certifier, one_attempt), (many, 1 - (1 - one_attempt) ** 1000)):
        bound = judge.bounds(judge.losses(trials, rows).tolist(), 0, {"delta": 0.01}, False).bound
        assert np.all((truth.mean(axis=0) < bound) & (bound < truth.mean(axis=0) + 0.2))


@pytest.mark.filterwarnings("ignore:The model collapses")
def test_one_vote_errs_where_endless_votes_never_do(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 2, bias=False))
    model[1].weight.data = torch.tensor([[0.0] * 4, [1.0, 0, 0, 0]])
    images = np.random.default_rng(0).random((500, 1, 2, 2), np.float32)
    images[:, 0, 0, 0] = 0.45
    arguments = {"model": model, "images": images, "labels": [1] * 500, "sigma": SIGMA, "radii": [0, 0.2]}
    endless, single = pacsmooth.certify(**arguments), pacsmooth.certify(**arguments, votes=1)
    truth = risk([0.45], 1, [0, 0.2])
    assert np.all((endless.bound < truth) & (truth < single.bound) & (single.bound < truth + 0.17))

    assert "commonest of 1 votes" in single.meaning()
    assert any("fresh" in note for note in single.notes)
    assert "for one attempt" in single.meaning()
    single.save(tmp_path / "one.json")
    assert pacsmooth.Certificate.read(tmp_path / "one.json") == single
    assert [(each.to_json()["format"], each.votes) for each in (endless, single)] == [(4, None), (4, 1)]
    for votes in (0, 4):
        with pytest.raises(ValueError, match="'votes' cannot be"):
            pacsmooth.certify(**arguments, votes=votes)


def test_a_run_reuses_its_models_verifies_and_predicts_with_just_so_many_votes(study, monkeypatch):
    studies.write_config(study, certify={"classifier_votes": 7, "shards": 2})
    studies.build(study, "mnist")
    result, run = studies.certificate(study, "mnist"), study / "results/runs/mnist"
    assert (result["certifier"], result["votes"], result["holdout"]["votes"]) == ("majority", 7, 7)
    assert len(list(study.glob("results/store/posterior/*"))) == 1
    main(["verify", str(run), "--replay", "10"])

    classifier, (images, labels), cast = pacsmooth.load(run), studies.bars(5), []
    count = Voter.count
    monkeypatch.setattr(Voter, "count", lambda *given: cast.append(given[2]) or count(*given))
    assert [each.label for each in classifier.predict(images, seed=0)] == labels.tolist()
    assert set(cast) == {7}
    with pytest.raises(ValueError, match="exactly 7 votes"):
        classifier.predict(images, votes=100)


@pytest.mark.parametrize("certify", [{"classifier_votes": 7}, {"method": "majority"}])
def test_classifier_votes_and_the_method_majority_must_agree(certify):
    with pytest.raises(ValueError, match="classifier_votes"):
        Study({"certify": certify})
