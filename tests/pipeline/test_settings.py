"""A config resolves to the documented settings, and a bad one is refused with the name of the fault."""

import pytest

from pacsmooth.planning.study import Study
from pacsmooth.runtime.errors import InputError
from pacsmooth.steps.design import certifier_class


def deltas(run):
    return certifier_class(run.certify.method).deltas(run.bound)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"presett": "demo"}, ["'presett'", "Did you mean 'preset'"]),
        ({"preset": "lapto"}, ["'preset'", "Did you mean 'laptop'"]),
        ({"preset": "LAPTOP"}, ["Did you mean 'laptop'"]),
        ({"prior": {"dropuot": 0.1}}, ["'prior.dropuot'", "Did you mean 'dropout'"]),
        ({"kl_weight": 0}, ["Did you mean 'posterior.kl_weight'"]),
        ({"runs": {"mnist": {"certify": {"trails": 5}}}}, ["runs.mnist.certify.trails", "'trials'"]),
        ({"prior": {"epochs": "many"}}, ["'prior.epochs'", "'many'", "integer"]),
        ({"prior": {"epochs": 1.5}}, ["'prior.epochs'", "integer"]),
        ({"prior": {"epochs": True}}, ["'prior.epochs'", "not true or false"]),
        ({"prior": {"share": 1}}, ["'prior.share'", "less than 1"]),
        ({"prior": 3}, ["'prior'", "dictionary"]),
        ({"sigma": "nan"}, ["'sigma'", "finite"]),
        ({"bound": {"delta": 0}}, ["'bound.delta'", "greater than"]),
        ({"bound": {"delta": 0.3, "delta_sampling": 0.3}}, ["add up"]),
        ({"certify": {"radii": [0, -1]}}, ["certify.radii.1"]),
        ({"certify": {"radii": [1, 0.5]}}, ["must increase"]),
        ({"certify": {"max_votes": 10**8}}, ["certify.max_votes"]),
        ({"model": "mnist_smal"}, ["Did you mean 'mnist_small'"]),
        ({"runs": {"mine": {"data": "cifar"}}}, ["run 'mine'", "Did you mean 'cifar10'"]),
        ({"runs": {"mine": {"base": "mnsit"}}}, ["Did you mean 'mnist'"]),
        ({"runs": {"a": {"base": "b"}, "b": {"base": "a"}}}, ["its own base"]),
        ({"runs": {"fig1": {"base": "mnist"}}}, ["'fig1' would name two reports"]),
        ({"runs": {"../up": {"base": "mnist"}}}, ["../up", "file name"]),
        ({"runs": {"$(touch x)": {"base": "mnist"}}}, ["file name"]),
        ({"figures": {"f": {"runs": ["mnits"]}}}, ["figure 'f'", "Did you mean 'mnist'"]),
        ({"figures": {"f": {"runs": ["mnist"], "curves": ["bounds"]}}}, ["Did you mean 'bound'"]),
        ({"figures": {"f": {}}}, ["either `runs` or `panels`"]),
        ({"figures": {"f": {"runs": ["mnist"], "sweep": {"prior.st": [1]}}}}, ["figure 'f'", "'std'"]),
        ({"figures": {"f": {"runs": ["mnist"], "sweep": {"prior.std": [-1]}}}}, ["'prior.std'"]),
        (
            {
                "figures": {
                    "f": {"runs": ["mnist"], "sweep": dict.fromkeys(["seed", "split_seed"], (1,) * 999)}
                }
            },
            ["998,001 runs", "limit is 500"],
        ),
    ],
)
def test_bad_settings_are_refused_by_name(config, words):
    with pytest.raises(InputError) as refusal:
        Study(config if "figures" not in config else {"runs": {"mnist": None}, **config})
    assert all(word in str(refusal.value) for word in words), refusal.value
    assert len(str(refusal.value)) < 250


def in_figure(**figure):
    """Return a config whose one figure, `f`, has these settings."""
    return {"runs": {"mnist": None}, "figures": {"f": {"runs": ["mnist"], **figure}}}


@pytest.mark.parametrize(
    ("config", "answer"),
    [
        ({"prior": {"sdt": 1}}, "'std'? Its place is 'prior.std'."),
        ({"kl_wieght": 0}, "'posterior.kl_weight'?"),
        ({"prior": {"kl_weight": 0}}, "'posterior.kl_weight'?"),
        ({"train": {"seed": 1}}, "'seed' (outside 'train')?"),
        ({"train": {"epochs": 1}}, "'prior.epochs' or 'posterior.epochs'?"),
        ({"certify": {"radius": 1}}, "'train.radius' or 'certify.radii'?"),
        ({"posterior.dropout": 0}, "'prior.dropout'? Nest it, as in `prior: {dropout: …}`."),
        ({"runs": {"prior": {"flip": 1}}}, "'runs.prior.prior.flip'?"),
        ({"runs": {"a": {"prior": {"model": "generic"}}}}, "'runs.a.model' (outside 'prior')?"),
        ({"runs": {"a": {"test_share": 0}}}, "'sources.<name>.test_share'?"),
        ({"sources": {"a": {"pth": "x"}}}, "'path'? Its place is 'sources.a.path'."),
        ({"tables": {"t": {"figure": "fig1", "digts": 1}}}, "'digits'? Its place is 'tables.t.digits'."),
        (in_figure(**{"prior.std": [1]}), "'figures.f.sweep.prior.std'?"),
        (in_figure(sweep={"posterior.dropout": [0]}), "'prior.dropout'?"),
        (in_figure(sweep={"posterior.layer_std.head.1": [1]}), "'prior.layer_std' or 'posterior.layers'?"),
        (in_figure(runs=[{"run": "mnist", "settings": {"kl_wieght": 1}}]), "'posterior.kl_weight'?"),
        (in_figure(runs=[{"run": "mnist", "seed": 1}]), "'figures.f.runs.0.settings.seed'?"),
        (in_figure(runs=[{"run": "mnist", "ylim": [0, 1]}]), "'figures.f.ylim' (outside 'runs')?"),
    ],
)
def test_a_mistyped_or_misplaced_setting_gets_its_name_and_its_place(config, answer):
    with pytest.raises(InputError) as refusal:
        Study(config)
    assert str(refusal.value).endswith(f"Did you mean {answer}")


def test_a_dotted_key_on_the_command_line_gets_its_name_and_its_form(command):
    said = command("plan", "--config", "prior.stdd=0.01", fails=True)
    assert "Did you mean 'prior.std'?" in said
    assert "'prior={std: 0.01}'" in said


def test_values_are_read_as_yaml_and_the_command_line_give_them():
    text = {
        "prior": {"learning_rate": "1e-3", "flip": "false"},
        "certify": {"trials": "1e4", "alpha": "null"},
    }
    typed = {"prior": {"learning_rate": 0.001, "flip": False}, "certify": {"trials": 10_000, "alpha": None}}
    assert Study({**text, "sources": None}).runs == Study(typed).runs


def test_a_run_beats_the_top_level_which_beats_the_preset():
    runs = Study({"preset": "laptop", "posterior": {"kl_weight": 2, "epochs": 9}}).runs
    assert [runs[name].posterior.kl_weight for name in ("cifar10", "cifar10_no_kl")] == [2, 0]
    assert runs["mnist_random_prior"].posterior.epochs == 9
    assert runs["cifar10_no_kl"].model == "cifar10_small"


@pytest.mark.parametrize("preset", ["paper", "paper-fast", "paper-text", "narrow", "laptop", "demo"])
def test_every_preset_speaks_at_97_percent(preset):
    assert {round(sum(deltas(run).values()), 9) for run in Study({"preset": preset}).runs.values()} == {0.03}


@pytest.mark.parametrize(
    ("run", "model", "prior", "rates", "decay", "augmentation"),
    [
        ("mnist", "mnist_paper", (0.5, 0.03, 0.5), (1e-3, 5e-2), (20, 40, 60, 80), (0, False)),
        ("cifar10", "cifar10_paper", (0.7, 0.01, 0.2), (5e-3, 1e-3), (60,), (4, True)),
    ],
)
def test_paper_text_has_the_settings_in_the_papers_text(run, model, prior, rates, decay, augmentation):
    s = Study({"preset": "paper-text"}).runs[run]
    assert (s.model, s.sigma, (s.prior.share, s.prior.std, s.prior.dropout)) == (model, 0.5, prior)
    assert (s.train.radius, s.train.steps, s.train.noise_draws, s.train.batch_size) == (1, 10, 4, 256)
    assert (s.prior.learning_rate, s.posterior.learning_rate) == rates
    assert (s.prior.momentum, s.posterior.momentum, s.prior.weight_decay) == (0.9, 0.95, 0)
    assert (s.prior.crop_padding, s.prior.flip) == augmentation
    for stage in (s.prior, s.posterior):
        assert (stage.epochs, stage.warmup_epochs, stage.optimizer) == (100, 10, "sgd")
        assert (stage.schedule, stage.decay_epochs) == ("steps", decay)
    assert (s.posterior.kl_weight, s.posterior.p_min, s.train.consistency) == (0.1, 1e-5, 0)
    c = s.certify
    assert (c.method, c.weight_draws, c.selection_votes) == ("algorithm1", 300, 100)
    assert (c.votes, c.vote_alpha, s.attack.steps) == (10_000, 0.001, 100)
    assert deltas(s) == {"delta": 0.01, "delta_sampling": 0.01, "delta_votes": 0.01}


@pytest.mark.parametrize("preset", ["paper", "paper-fast"])
@pytest.mark.parametrize(
    ("run", "schedule", "weight_decay", "kl_weight"),
    [("mnist", (50, (20, 40), 0.5), 1e-4, 0.2), ("cifar10", (100, (60,), 0.1), 0, 0.1)],
)
def test_paper_trains_as_the_authors_commands_do(preset, run, schedule, weight_decay, kl_weight):
    s = Study({"preset": preset}).runs[run]
    assert (s.model, s.train.batch_size, s.train.noise_draws) == (f"{run}_paper", 64, 4)
    assert (s.prior.learning_rate, s.prior.momentum, s.prior.dropout) == (5e-3, 0.95, 0.2)
    assert (s.posterior.learning_rate, s.posterior.momentum) == (1e-3, 0.9)
    assert (s.prior.weight_decay, s.posterior.kl_weight) == (weight_decay, kl_weight)
    assert {(each.epochs, each.decay_epochs, each.decay_factor) for each in (s.prior, s.posterior)} == {
        schedule
    }


@pytest.mark.parametrize("title", [None, "CIFAR-10"])
def test_a_stand_in_cannot_pass_for_the_real_data(title):
    study = Study({"sources": {"cifar10": {"path": "some/copy.tar", "title": title}}})
    assert study.data_title(study.runs["cifar10"]) == "copy.tar (stand-in for CIFAR-10)"


def test_a_changed_run_cannot_pass_for_the_presets():
    study = Study({"seed": 3, "runs": {"cifar10": {"prior": {"epochs": 1}}}})
    assert [study.preset_title(run) for run in ("mnist", "cifar10")] == ["paper", "paper (modified)"]


def test_a_users_own_run_is_called_neither_a_preset_nor_a_change_to_one():
    runs = {"pets": {}, "mine": {"data": "mnist"}, "mnist": {"data": "pets"}, "wider": {"base": "cifar10"}}
    study = Study({"sources": {"pets": "pets.npz"}, "runs": runs})
    assert [study.preset_title(run) for run in runs] == ["custom", "custom", "custom", "paper (modified)"]
