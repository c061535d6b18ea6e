"""A budget of minutes or forward passes chooses the number of trials."""

import itertools
import json
from contextlib import chdir

import numpy as np
import pytest
import studies
import torch
from torch import nn

import pacsmooth
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.cli import main

OPTIONS = {"sigma": 0.5, "radii": [0, 0.25, 0.5]}


@pytest.fixture
def task():
    """Return (model, images, labels). The first pixel decides, at a uniform distance from the boundary."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False))
    model[1].weight.data = torch.tensor([[0.0, 0], [1, 0]])
    return model, np.random.default_rng(0).random((2000, 1, 1, 2), np.float32), np.ones(2000, int)


@pytest.mark.parametrize("passes", [30_000, 200_000])
def test_the_trials_cost_about_the_budget(task, passes):
    model, images, labels = task
    result = pacsmooth.certify(pacsmooth.Posterior(model), images, labels, passes=passes, **OPTIONS)
    assert 0.5 * passes < result.forward_passes < 1.5 * passes
    assert result.details["settings"]["trials"] == result.counts["trials"][0]
    assert np.all(result.bound > np.array(OPTIONS["radii"]))


def test_a_hold_out_pilot_has_examples_of_its_own_and_the_rest_buys_votes(task, monkeypatch):
    (model, images, labels), seen, open_ballots = task, {"pilot": set(), "trial": set()}, Voter.open

    def spy(voter, ballots):
        if (path := ballots[0].noise.path)[0] == "certify":
            seen["pilot" if "pilot" in path else "trial"].add(voter.images[ballots[0].example].tobytes())
        open_ballots(voter, ballots)

    monkeypatch.setattr(Voter, "open", spy)
    result = pacsmooth.certify(model, images[:100], labels[:100], passes=10**6, **OPTIONS)
    assert (result.n, result.counts["trials"][0], len(seen["trial"])) == (90, 90, 90)
    assert seen["pilot"]
    assert seen["pilot"].isdisjoint(seen["trial"])
    assert result.details["settings"]["vote_scale"] > 5


def test_trials_and_a_budget_cannot_be_given_together(task):
    with pytest.raises(ValueError, match="only one of trials, minutes and passes"):
        pacsmooth.certify(*task, trials=10, minutes=1, **OPTIONS)


@pytest.mark.parametrize("route", ["pac-bayes", "holdout"])
def test_a_run_keeps_the_number_that_its_pilot_chose(study, route, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr("pacsmooth.certifying.budget.time", type("Clock", (), {"monotonic": ticks.__next__}))
    certify = {"minutes": 0.05, "route": route, "shards": 2, "test_trials": 0}
    studies.write_config(study, runs={"paid": {"base": "mnist", "certify": certify}})
    store, run = studies.build(study, "paid")
    first, pilot = studies.certificate(study, "paid"), studies.first_of(run, "pilot")
    chosen = json.loads(store.file(pilot, "pilot.json").read_text())["chosen"]["trials"]
    assert first["counts"]["trials"][0] == chosen
    assert 20 < chosen < 100
    assert chosen != 40

    monkeypatch.undo()
    (store.folder(studies.first_of(run, "trials")) / "counts.csv").unlink()
    with chdir(study):
        assert "pilot" not in {stage.kind for stage in studies.still_to_run(study, "paid")}
    studies.build(study, "paid")
    assert studies.certificate(study, "paid")["counts"] == first["counts"]
    main(["verify", str(study / "results/runs/paid"), "--replay", "5"])
