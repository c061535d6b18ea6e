"""Test a config with a user's data and network: what is read, what is planned, and how a step fails."""

import errno
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.console import exiting_on_errors
from pacsmooth.settings.config import NAME_PATTERN
from pacsmooth.settings.layers import read_yaml
from pacsmooth.store.store import Store


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_repeated_key_is_refused_by_line():
    (path := Path("config.yaml")).write_text("a: &x {b: 1}\nruns:\n  c: {<<: *x, b: 2}\n  d:\n  c: {}\n")
    with pytest.raises(ValueError, match="line 5: 'c' is given already in line 3"):
        read_yaml(path)
    path.write_text("a: &x {b: 1}\nc: {<<: *x, b: 2}\n")
    assert read_yaml(path)["c"] == {"b": 2}


@pytest.mark.parametrize(
    ("text", "cure"), [("```\na: 1\n```", "Remove the lines"), ("a:\xa01\nb: 2", "non-breaking")]
)
def test_a_pasted_config_gets_its_cure(text, cure):
    (path := Path("config.yaml")).write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=cure):
        read_yaml(path)


def test_estimates_take_the_real_size_of_data_and_network():
    for number in range(20):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((9, 9, 3), number, np.uint8)).save(f"photos/{number % 2}/{number}.png")
    Path("net.py").write_text("from torch import nn\ndef build(): return nn.Conv2d(3, 1000, 7)")
    run = {"model": "net:build", "train": {"radius": 0}, "prior": {"epochs": 1, "share": 0.5}}
    study = Study({"sources": {"photos": {"path": "photos", "resize": 100}}, "runs": {"photos": run}})
    may_inspect = True
    cost = CostEstimator(Store(Path("store")), MeasuredRates("none"), may_inspect).of(
        Plan(study).run("photos").prior
    )
    assert cost.passes == 9 * 3
    assert cost.core_seconds == pytest.approx(4 + 27 * 2 * 94**2 * 1000 * 3 * 7**2 / 50e9, rel=0.01)


def out_of_memory():
    torch.empty(2**60, dtype=torch.uint8)


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fail", "cure"),
    [
        (lambda: throw(KeyboardInterrupt()), "the same command goes on"),
        (lambda: np.empty(2**60, np.uint8), "out of memory"),
        (out_of_memory, "out of memory"),
        (lambda: throw(OSError(errno.ENOSPC, "No space left on device")), "Free some space"),
        (lambda: throw(RuntimeError("I/O error: No space left on device (os error 28)")), "Free some space"),
    ],
)
def test_ordinary_misfortunes_end_in_one_line(fail, cure, caplog):
    with pytest.raises(SystemExit), exiting_on_errors():
        fail()
    (record,) = caplog.records
    assert (cure in record.message, record.exc_info) == (True, None)


def own_run(**settings):
    """Return the complete settings of a run on a user's own data."""
    return Study({"sources": {"own": "bars.npz"}, "runs": {"own": settings}}).runs["own"]


def test_own_data_get_the_tuned_recipe_where_it_overrules_nothing():
    tuned = own_run(recipe="tuned")
    assert (tuned.model, tuned.prior.muon_rate, tuned.train.consistency) == ("silu_small", 0.08, 2)
    assert own_run(prior={"learning_rate": 1e-4}).prior.muon_rate == 0
    assert own_run(train={"radius": 0}).train.consistency == 0
    plain, trained = own_run(recipe="plain"), own_run(recipe="tuned", checkpoint="w.pt", unseen="test")
    assert (trained.model, trained.train, trained.prior) == (plain.model, plain.train, plain.prior)
    assert (plain.model, plain.prior.muon_rate, plain.train.radius) == ("generic", 0, 0.5)


def test_a_figure_that_mixes_recipes_draws_a_warning_and_any_swept_value_names_a_run(caplog):
    sweep = {"checkpoint": ["m/a.pt", 200 * "b"], "unseen": ["test"]}
    config = {"sources": {"own": "bars.npz"}, "runs": {"own": {}}}
    study = Study(config | {"figures": {"f": {"runs": ["own"], "sweep": sweep}}})
    assert all(re.fullmatch(NAME_PATTERN, name) for name in study.runs)
    assert not caplog.text
    Study(config | {"figures": {"f": {"runs": ["own"], "sweep": {"prior.kind": ["learned", "random"]}}}})
    assert "different parts of the tuned recipe" in caplog.text
