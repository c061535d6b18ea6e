"""Paired trials, other inequalities, widths by layer, and a user's loss and objective, in a stored study."""

import math

import pytest
import studies
from scipy.stats import norm
from studies import build, certificate, first_of, plan_of, write_config

import pacsmooth
from pacsmooth.stats.inequalities import CATONI_CONSTANTS
from pacsmooth.store import artifacts
from pacsmooth.store.run import Run

IDEAS = """
import json, math, pathlib

def mcallester(loss, kl, n, delta):
    pathlib.Path("ran").touch()
    return loss + math.sqrt((kl + math.log(2 * math.sqrt(n) / delta)) / (2 * n))

def scaled(log_probs, labels, train, p_min, *, factor, word="none"):
    pathlib.Path("got.json").write_text(json.dumps([factor, word]))
    return -factor * log_probs[range(len(labels)), :, labels].mean(1)

def free_head(loss, kl, n, delta, layers):
    return loss + 1e4 * sum(layer.kl for name, layer in layers.items() if not name.startswith("head"))
"""
RUN = "results/runs/mnist"


@pytest.fixture
def study(study, monkeypatch):
    (study / "ideas.py").write_text(IDEAS)
    monkeypatch.chdir(study)
    return study


def kinds_to_run(study, **changes):
    """Change the config, and return the kinds of stage that the run then has yet to build."""
    write_config(study, **changes)
    return {stage.kind for stage in studies.still_to_run(study, "mnist")}


def streams(study, target="mnist", **changes):
    """Change the config, and return the random streams of the target's trials."""
    write_config(study, **changes)
    return {
        stage.stream for stage in plan_of(study).target(target).with_ancestors() if "trials" in stage.kind
    }


def test_runs_on_one_sample_and_seed_share_their_trials_and_no_others_do(study):
    shared = streams(study)
    assert len(shared) == 3
    assert streams(study, prior={"std": 0.02, "epochs": 3}, sigma=0.3) == shared
    for other in (
        {"seed": 1},
        {"split_seed": 1},
        {"certify": {"trial_seed": 1}},
        {"certify": {"paired": False}},
    ):
        assert not streams(study, **other) & shared
    assert not streams(study, "results/exports/mnist/model.onnx") & shared
    write_config(study, certify={"passes": 10_000})
    assert (
        not {stage.stream for stage in plan_of(study).run("mnist").with_ancestors() if stage.kind != "trials"}
        & shared
    )


@pytest.mark.parametrize("paired", [True, False])
def test_another_trial_seed_gives_fresh_trials_and_trains_nothing(study, paired):
    assert not streams(study, certify={"paired": paired}) & streams(
        study, certify={"paired": paired, "trial_seed": 1}
    )
    assert kinds_to_run(study, certify={"paired": paired, "trial_seed": 1}) == {"trials", "bound", "run"}


def test_show_pairs_the_runs_that_share_their_trials(study, command):
    others = {"wide": {"prior": {"std": 0.02}}, "fresh": {"certify": {"trial_seed": 1}}}
    write_config(study, runs={name: {"base": "mnist"} | own for name, own in others.items()})
    for name in others:
        build(study, name)
    said = command("show", "mnist", "wide", "fresh")
    assert ("B − A, paired" in said, "C − A, paired" in said, "C − A" in said) == (True, False, True)


@pytest.mark.parametrize("constant", [None, 2.0])
def test_catonis_inequality_casts_no_vote_and_is_stated_and_verified(study, command, constant):
    before = certificate(study, "mnist")
    assert kinds_to_run(study, bound={"inequality": "catoni", "catoni_c": constant}) == {"bound", "run"}
    build(study, "mnist")
    found, constants = certificate(study, "mnist"), [constant] if constant else list(CATONI_CONSTANTS)
    assert found["inequality"] == {"name": "catoni", "constants": constants}
    assert (found["counts"], found["sample_bound"]) == (before["counts"], before["sample_bound"])
    cost = (found["kl"] + math.log(len(constants) / (0.01 * found["delta_share"]))) / found["n"]
    bounds = [(1 - math.exp(-c * found["sample_bound"][0] - cost)) / (1 - math.exp(-c)) for c in constants]
    assert found["bound"][0] == pytest.approx(min(bounds))
    assert found["bound"][0] < 1
    assert [each["bound"] for each in found["per_class"]] != [each["bound"] for each in before["per_class"]]
    assert "Catoni's inequality" in command("verify", RUN)


def test_a_users_inequality_runs_only_where_it_is_trusted(study, command):
    assert kinds_to_run(study, bound={"inequality": "ideas:mcallester"}) == {"bound", "run"}
    build(study, "mnist")
    (study / "ran").unlink()
    command("show", "mnist", "mnist")
    pacsmooth.load(RUN)
    assert "--trust ideas:mcallester" in command("verify", RUN, fails=True)
    assert not (study / "ran").exists()
    assert "The inequality is proven" in command("verify", RUN, "--trust", "ideas:mcallester")
    (study / "ideas.py").write_text(IDEAS.replace("(2 * n)", "(9 * n)"))
    assert "differs from the code" in command("verify", RUN, "--trust", "ideas:mcallester", fails=True)


def test_python_takes_an_inequality_by_name_or_as_a_function(reader, bars):
    def certify(model, **options):
        return pacsmooth.certify(model, *bars, sigma=0.25, radii=[0], trials=30, max_votes=64, **options)

    posterior = pacsmooth.Posterior(reader)
    own = certify(posterior, inequality=lambda loss, kl, n, delta: loss + 0.25)
    assert own.bound == [own.sample_bound[0] + 0.25]
    assert certify(posterior, inequality="catoni", catoni_c=1).inequality.constants == [1]
    with pytest.raises(ValueError, match="needs a Posterior"):
        certify(reader, inequality="catoni")


def test_widths_by_layer_reach_the_kl_and_the_draws_and_an_objective_reads_the_layers(study, command):
    changes = {
        "prior": {"layer_std": {"head": 0.05}, "fan_in": True},
        "posterior": {"objective": "ideas:free_head"},
    }
    assert "prior" not in kinds_to_run(study, **changes)
    store, run = build(study, "mnist")
    command("verify", RUN, "--replay", 3)
    posterior = pacsmooth.load(RUN)._model
    layers = posterior.layers()
    assert {layer.prior_std for name, layer in layers.items() if name.startswith("head")} == {0.05}
    assert next(iter(layers.values())).prior_std == pytest.approx(Run.of(run).posterior.settings.std / 5)
    assert certificate(study, "mnist")["kl"] == pytest.approx(
        sum(each.kl.item() for each in layers.values()), rel=1e-3
    )
    draw, ratio = artifacts.shipped_draw(store, Run.of(run).posterior)
    expected = sum(
        (
            norm.logpdf(draw[name], each.mean, each.std)
            - norm.logpdf(draw[name], each.prior_mean, each.prior_std)
        ).sum()
        for name, each in layers.items()
    )
    assert ratio == pytest.approx(expected, abs=0.05, rel=1e-3)


def test_a_losss_settings_reach_it_as_numbers_and_can_be_swept(study):
    train = {"loss": "ideas:scaled", "loss_settings": {"factor": "5e-1", "word": "Soft"}}
    sweep = {"train.loss_settings.factor": [1, 2], "prior.layer_std.head.3": [0.1]}
    write_config(
        study, train=train, prior={"epochs": 1}, figures={"swept": {"runs": ["mnist"], "sweep": sweep}}
    )
    line = plan_of(study).figure("swept").with_ancestors()
    assert [each.settings.train.loss_settings["factor"] for each in line if each.kind == "prior"] == [1, 2]
    assert first_of(line[-1], "posterior").settings.layer_std == {"head.3": 0.1}
    build(study, "mnist")
    assert (study / "got.json").read_text() == '[0.5, "Soft"]'


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        (
            {"loss": "ideas:scaled", "loss_settings": {"factr": 1}},
            "no argument 'factr'. Did you mean 'factor'",
        ),
        ({"loss": "ideas:scaled"}, "nothing gives it 'factor'"),
        ({"loss_settings": {"factor": 1}}, "cross_entropy takes no settings"),
    ],
)
def test_settings_that_the_loss_cannot_take_are_refused_at_once(study, train, cause):
    write_config(study, train=train)
    with pytest.raises(ValueError, match=cause):
        plan_of(study)


def test_a_sweep_can_set_the_built_in_loss_beside_one_with_settings(study):
    train = {"loss": "ideas:scaled", "loss_settings": {"factor": 2, "word": "inf"}}
    sweep = {"train.loss": ["cross_entropy", "ideas:scaled"]}
    write_config(study, train=train, figures={"both": {"runs": ["mnist"], "sweep": sweep}})
    priors = [each for each in plan_of(study).figure("both").with_ancestors() if each.kind == "prior"]
    assert [each.settings.train.loss_settings for each in priors] == [{}, train["loss_settings"]]


def test_another_inequality_is_refused_where_a_certifier_has_its_own_last_step(study):
    own = "from pacsmooth.certifying.sequential import Sequential\n"
    own += "class Own(Sequential):\n    def bounds(self, *_): ..."
    (study / "own.py").write_text(own)
    write_config(study, certify={"method": "own:Own"}, bound={"inequality": "catoni"})
    with pytest.raises(ValueError, match="cannot tell how"):
        plan_of(study)
