"""Runs that start from other runs, gain adapters, and draw only some layers."""

import json
import logging
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from studies import FAINT, bars, build, certificate, save_config, write_bars
from torch import nn

import pacsmooth
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.layers import merge_settings
from pacsmooth.store import artifacts, samples
from pacsmooth.store.run import Run

NETS = """
from collections import OrderedDict
from torch import nn

def build(num_classes, width=8, adapter=False):
    layers = OrderedDict(flat=nn.Flatten(), hidden=nn.Linear(144, width), relu=nn.ReLU())
    if adapter:
        layers["adapter"] = nn.Linear(width, width)
        nn.init.eye_(layers["adapter"].weight)
    return nn.Sequential(layers | {"head": nn.Linear(width, num_classes)})
"""
AS_IT_IS = {"start_from": "first", "prior": {"epochs": 0}}
CONFIG = {
    "sources": {"first": "bars.npz", "grown": "grown.npz"},
    "train": {"batch_size": 16},
    "certify": {"radii": [0, 0.25], "trials": 30, "test_trials": 0, "max_votes": 64},
    "runs": {
        "first": {
            "model": "nets:build",
            "model_settings": {"width": 6},
            "sigma": 0.25,
            "prior": {"epochs": 4},
        },
        "adapted": AS_IT_IS
        | {
            "model_settings": {"adapter": True},
            "posterior": {"layers": ["adapter"]},
            "certify": {"holdout_trials": 10},
        },
    },
    "figures": {},
}


def plan_with(**changes):
    return Plan(Study(merge_settings(CONFIG, changes)))


def built(name, **runs):
    """Build a run of the config with these further runs, and return its store and its view."""
    save_config(Path(), merge_settings(CONFIG, {"runs": runs}))
    store, stage = build(Path.cwd(), name)
    return store, Run.of(stage)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("finished")):
        write_bars("bars.npz", faint=FAINT)
        Path("nets.py").write_text(NETS)
        built("adapted")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))


def test_only_the_named_layers_are_stored_and_paid_for(command):
    store, run = built("adapted")
    first, prior = (
        load_file(store.file(each, artifacts.WEIGHTS)) for each in (run.prior.starting_prior, run.prior)
    )
    assert sorted(prior.keys() - first.keys()) == ["adapter.bias", "adapter.weight"]
    assert all(np.array_equal(prior[name], weight) for name, weight in first.items())
    gaussian = load_file(store.file(run.posterior, artifacts.POSTERIOR))
    assert {name.partition("/")[2] for name in gaussian} == {"adapter.bias", "adapter.weight"}
    with mpmath.workdps(40):
        width = mpmath.mpf(0.003)
        truth = mpmath.fsum(
            mpmath.log(width / std)
            + (mpmath.mpf(std) ** 2 + (mpmath.mpf(mean) - centre) ** 2) / (2 * width**2)
            - 0.5
            for name in ("adapter.weight", "adapter.bias")
            for mean, std, centre in zip(
                *(
                    each.ravel().tolist()
                    for each in (gaussian[f"mean/{name}"], gaussian[f"std/{name}"], prior[name])
                ),
                strict=True,
            )
        )
    assert 0 < certificate(Path(), "adapted")["kl"] == pytest.approx(float(truth), rel=1e-7)
    assert "Verified." in command("verify", "results/runs/adapted", "--replay", 2)
    stored = merge_settings(run.posterior.stored, {"descent": {"layers": ["*.bias"]}})
    narrower = replace(run.posterior, stored=stored)
    vars(narrower)["id"] = run.posterior.id
    with pytest.raises(InputError, match=r"draws 'adapter\.weight', which its setting `layers` does not"):
        artifacts.stored_kl(store, narrower)


def test_one_draw_of_the_named_layers_ships(command):
    command("export", "results/runs/adapted", "--network", "draw", "--attempts", 1, "--out", "shipped")
    assert "Verified." in command("verify", "shipped", "--replay", 2)
    store, run = built("adapted")
    network = pacsmooth.load("results/runs/adapted").network
    draw, ratio = artifacts.shipped_draw(store, run.posterior)
    network.load_state_dict({name: torch.from_numpy(each) for name, each in draw.items()}, strict=False)
    images = torch.rand(4, 1, 12, 12)
    assert torch.allclose(pacsmooth.load("shipped").network(images), network(images), atol=1e-5)
    assert json.loads(Path("shipped/certificate.json").read_text())["log_ratio"] == ratio


def test_load_gives_the_network_the_posterior_and_the_trials():
    classifier, of_prior = (pacsmooth.load("results/runs/adapted", prior=each) for each in (False, True))
    assert [name for name, _ in classifier.network.named_children()][1::2] == ["hidden", "adapter"]
    assert list(classifier.posterior.layers()) == ["adapter.weight", "adapter.bias"]
    assert classifier.posterior.exact_kl() == pytest.approx(classifier.certificate.kl)
    assert of_prior.posterior is None
    for each in (classifier, of_prior):
        by_radius, counts = each.trials.groupby("radius").lost, each.certificate.counts
        assert (by_radius.sum().tolist(), by_radius.size().tolist()) == (counts["losses"], counts["trials"])
        assert each.trials.drop_duplicates("trial").votes.sum() == each.certificate.forward_passes
    before = of_prior.predict(bars(6)[0], votes=50, seed=0)
    nn.init.zeros_(of_prior.network.head.weight)
    assert of_prior.predict(bars(6)[0], votes=50, seed=0) == before


@pytest.mark.parametrize("epochs", [0, 1])
def test_what_any_earlier_prior_saw_stays_out_under_another_split(epochs, command):
    second = {"start_from": "first", "split_seed": 1, "prior": {"epochs": 1, "share": 0.8}}
    third = {"start_from": "second", "split_seed": 2, "prior": {"epochs": epochs, "share": 0.1}}
    store, run = built("third", second=second, third=third)
    trained = np.concatenate(
        [artifacts.read_split(store, each)["share"] for each in run.prior.earlier_priors]
    )
    certified = pacsmooth.load("results/runs/third").trials.example
    assert (len(set(trained)), certified.nunique(), set(certified) & set(trained)) == (160, 30, set())
    assert "Verified, " in command("verify", "results/runs/third")


def test_on_other_data_the_seen_images_are_recognised_and_the_rest_is_on_the_users_word():
    images, labels = (
        np.concatenate(pair)[::-1] for pair in zip(bars(200, faint=FAINT), bars(100, seed=5), strict=True)
    )
    np.savez(
        "grown.npz", x_train=images, y_train=labels, x_test=bars(9, seed=6)[0], y_test=bars(9, seed=6)[1]
    )
    store, run = built("later", later=AS_IT_IS | {"data": "grown", "prior": {"epochs": 0, "share": 0.1}})
    trained = 299 - artifacts.read_split(store, run.prior.starting_prior)["share"]
    assert set(artifacts.read_split(store, run.prior)["sample"]) == set(range(300)) - set(trained)
    assert "unseen.outside" in [each["finding"]["code"] for each in certificate(Path(), "later")["premises"]]


def test_resized_copies_are_recognised_through_a_run_on_other_data():
    def photos(seed, side):
        grains = torch.rand(120, 1, 6, 6, generator=torch.Generator().manual_seed(seed))
        large = nn.functional.interpolate(grains, 24, mode="bilinear")
        images = (255 * nn.functional.interpolate(large, side, mode="area")).byte().numpy()
        return {
            "x_train": images[:100],
            "y_train": np.arange(100) % 3,
            "x_test": images[100:],
            "y_test": np.arange(20) % 3,
        }

    for name, arrays in {"a": photos(0, 24), "b": photos(1, 24), "c": photos(0, 20)}.items():
        np.savez(f"{name}.npz", **arrays)
    Path("pooled.py").write_text(
        "from torch import nn\n"
        "def build(): return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4, 3))"
    )
    runs = {
        "a": {"model": "pooled:build", "prior": {"epochs": 1}},
        "b": {"start_from": "a", "data": "b", "prior": {"epochs": 1}},
        "c": {"start_from": "b", "data": "c", "split_seed": 1, "prior": {"epochs": 0, "share": 0.1}},
    }
    save_config(Path(), CONFIG | {"sources": {name: f"{name}.npz" for name in runs}, "runs": runs})
    store, stage = build(Path.cwd(), "c", "prior_file")
    trained = artifacts.read_split(store, stage.earlier_priors[-1])["share"]
    assert set(artifacts.read_split(store, stage)["sample"]) == set(range(100)) - set(trained)


def test_a_tuning_run_that_starts_from_one_never_reads_the_real_s():
    tuned = {"first": {"tuning_examples": 20}}
    tuning, real = (
        artifacts.read_split(store, run.prior)["sample"]
        for store, run in (built("later", later=AS_IT_IS, **tuned), built("adapted"))
    )
    assert (len(tuning), set(tuning) & set(real)) == (20, set())


def test_a_split_that_forgets_what_the_start_saw_is_refused(monkeypatch):
    store, run = built("adapted")
    read = artifacts.read_split
    monkeypatch.setattr(artifacts, "read_split", lambda *given: read(*given) | {"inherited": np.arange(3)})
    with pytest.raises(InputError, match="does not set aside all the examples that trained prior/"):
        samples.checked_split(store, run.prior)


def test_the_data_do_not_steer_a_prior_through_its_start():
    before = plan_with().run("adapted").prior
    write_bars("bars.npz")
    after = plan_with().run("adapted").prior
    assert (before.id != after.id, before.stream.path) == (True, after.stream.path)


def test_the_word_on_outside_weights_carries_over():
    Path("weights.pt").touch()
    outside = {"checkpoint": "weights.pt", "unseen": "test", "prior": {"epochs": 0}}
    for later in ({}, {"base": "first"}):
        assert (
            plan_with(runs={"first": outside, "adapted": later}).run("adapted").prior.settings.split.unseen
            == "test"
        )
    for later, cure in [
        ({"unseen": "train"}, "Say the same here"),
        ({"data": "grown"}, "Say which"),
    ]:
        with pytest.raises(InputError, match=cure):
            plan_with(runs={"first": outside, "adapted": later})
    back = {"start_from": "adapted", "data": "again", "unseen": "train"}
    runs = {"first": outside, "adapted": {"data": "grown", "unseen": "train"}, "back": back}
    with pytest.raises(InputError, match="Say the same here"):
        plan_with(runs=runs, sources={"again": "./bars.npz"})


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ({"adapted": {"start_from": "frist"}}, "Did you mean 'first'"),
        ({"first": {"start_from": "adapted"}}, "Break the circle"),
        ({"first": {"tuning_examples": 9}, "adapted": {"split_seed": 1}}, "must tune on the same"),
        ({"first": {"tuning_examples": 9}, "adapted": {"tuning_examples": 0}}, "must tune on the same"),
        ({"adapted": {"tuning_examples": 9}}, "or raise 'prior.share' here"),
        (
            {"first": {"unseen": "test", "spared_examples": 9}, "adapted": {"split_seed": 1}},
            "must stay out of S",
        ),
        ({"first": {"model_settings": {"dropout": 0.1}}}, "gives the factory its 'dropout'"),
        ({"adapted": {"checkpoint": "other.pt"}}, "not both"),
        ({"adapted": {"prior": {"kind": "random"}}}, "A random prior takes no trained weights"),
        ({"first": {"model_settings": {"widht": 3}}}, "no argument 'widht'. Did you mean 'width'"),
        ({"first": {"model": "generic"}}, "'model_settings' go with a factory"),
        ({"adapted": {"posterior": {"train": {"loss": "focal"}}}}, "no loss 'focal'"),
        (
            {"adapted": {"posterior": {"layers": "lora"}}},
            "'lora' matches no weight. The layers are: hidden, adapter",
        ),
        ({"adapted": {"prior": {"std": {"head": 1}}}}, "'runs.adapted.prior.std' cannot be"),
    ],
)
def test_a_mistake_is_named_before_any_work(runs, message):
    with pytest.raises(InputError, match=message):
        plan_with(runs=runs).run("adapted")


def test_only_a_run_that_trains_may_have_new_weights(caplog):
    caplog.set_level(logging.INFO, "pacsmooth")
    wider = {"start_from": "first", "model_settings": {"adapter": True}}
    built("tuned", tuned=wider | {"prior": {"epochs": 1}})
    assert "keep their initial values: adapter.weight, adapter.bias." in caplog.text
    with pytest.raises(InputError, match=r"lacks 'adapter\.weight'"):
        built("fixed", fixed=wider | AS_IT_IS)


def test_new_weights_may_come_first_and_last_but_no_saved_weight_may_be_left_over():
    def network(*names):
        return nn.ModuleDict({name: nn.Linear(2, 2) for name in names})

    saved, extended = network("a", "b"), network("new", "a", "b", "newer")
    torch.save({"state_dict": saved.state_dict(), "loss": torch.ones(1)}, "saved.pt")
    load_weights(extended, Path("saved.pt"), may_lack=True)
    assert torch.equal(extended.b.weight, saved.b.weight)
    for other in (
        network("a", "new"),
        network("x", "y"),
        nn.ModuleDict({"a": nn.Linear(2, 2), "b": network("base")}),
    ):
        with pytest.raises(InputError, match="does not fit"):
            load_weights(other, Path("saved.pt"), may_lack=True)


@pytest.mark.parametrize(
    ("sweep", "priors"),
    [
        ({"model_settings.width": [4, "5"]}, 2),
        ({"posterior.train.radius": [0, 0.5]}, 1),
        ({"posterior.layers": ["head", "*"]}, 1),
    ],
)
def test_the_new_settings_are_swept_and_reach_only_their_stages(sweep, priors):
    plan = plan_with(
        runs={"first": {"posterior": {"epochs": 1}}}, figures={"f": {"runs": ["first"], "sweep": sweep}}
    )
    runs = [Run.of(stage) for stage in plan.figure("f").parents]
    assert (len({run.prior.id for run in runs}), len({run.posterior.id for run in runs})) == (priors, 2)


def test_the_posteriors_own_training_settings_lie_over_the_shared_ones():
    def posterior(**train):
        return Run.of(plan_with(runs={"adapted": {"posterior": {"train": train}}}).run("adapted")).posterior

    assert posterior(batch_size=16).id == posterior().id
    changed = posterior(radius=1, sigma=0.5).settings.train
    assert (changed.radius, changed.sigma, changed.batch_size) == (1, 0.5, 16)


def test_a_posterior_trains_under_its_own_settings_and_has_a_named_file():
    store, run = built("attacked", attacked={"base": "adapted", "posterior": {"train": {"radius": 0.5}}})
    build(Path.cwd(), "attacked", "posterior_file")
    plain = built("adapted")[1]
    named = Path("results/weights/attacked/posterior.safetensors").read_bytes()
    assert (run.prior.id, named) == (
        plain.prior.id,
        store.file(run.posterior, artifacts.POSTERIOR).read_bytes(),
    )
    assert named != store.file(plain.posterior, artifacts.POSTERIOR).read_bytes()
