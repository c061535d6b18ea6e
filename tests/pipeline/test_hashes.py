"""Every setting either moves a hash or is declared inert, and the release lists its own code."""

import shutil
from functools import reduce

import pytest
from pydantic import BaseModel
from studies import save_config, write_bars

from pacsmooth.bundle import BUNDLE
from pacsmooth.planning import list_code
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import SHIPPED_RUNS_FILE, Study, config_schema
from pacsmooth.runtime.files import read_json
from pacsmooth.settings.config import Source
from pacsmooth.settings.layers import merge_settings, read_yaml
from pacsmooth.store.outputs import is_named_output

# These decide no stored result.
INERT = {"data_dir": "elsewhere", "allow_slow": True, "preflight": False, "sources.own.title": "A title"}
INERT |= {"user": {"sigma": 3}, "sources.own.needs": ["other.npz"]}
# These hold other settings, or name runs and figures.
CONTAINERS = {"sources", "runs", "figures", "tables", "reports"}
# These give a value other than the default, where doubling a number or flipping a flag will not do.
OTHER_VALUES = {
    "preset": "laptop",
    "model": "generic",
    "recipe": "plain",
    "train.loss": "ideas:loss",
    "posterior.objective": "kl",
    "train.loss_settings": {"gamma": 2},
    "prior.layer_std": {"head": 0.1},
    "posterior.layers": ["head"],
    "posterior.train": {"radius": 0.3},
    "model_settings": {"width": 2},
    "bound.inequality": "catoni",
    "certify.paired": False,
    "prior.kind": "random",
    "certify.method": "sequential",
    "certify.radii": [0],
    "certify.classifier_votes": 15,
    "certify.precision": "bfloat16",
    "train.precision": "auto",
    "certify.route": "holdout",
    "certify.norm": "linf",
    "checkpoint": "other.npz",
    "checkpoint_key": "ema",
    "unseen": "train",
    "mean": 0.5,
    "std": 0.5,
    "sources.own.group": "none",
    **{f"sources.own.{role}": "dx" for role in ("label", "split", "ignore")},
    "sources.own.classes": "imagefolder",
    "export.network": "draw",
    "sources.own.path": "other.npz",
    "sources.own.resize": [8, 8],
    **dict.fromkeys(
        ["prior.share", "prior.warp", "prior.dropout", "prior.momentum", "posterior.momentum"], 0.3
    ),
    **dict.fromkeys(["certify.alpha", "bound.delta_sampling"], 0.03),
    **{f"{part}.optimizer": "adam" for part in ("prior", "posterior")},
    **{f"{part}.schedule": "cosine" for part in ("prior", "posterior")},
    **{f"{part}.decay_epochs": [3] for part in ("prior", "posterior")},
}
# The paper's certifier refuses these.
SEQUENTIAL_ONLY = [
    f"certify.{key}" for key in ("classifier_votes", "route", "minutes", "passes", "per_class")
]
OF_TRAINED_WEIGHTS = ["checkpoint", "checkpoint_key", "unseen", "spared_examples"]
GOES_WITH = {
    "model_settings": {"model": "ideas:net"},
    "train.loss_settings": {"train": {"loss": "ideas:loss"}},
    "bound.catoni_c": {"bound": {"inequality": "catoni"}},
}
BASE = {
    "sources": {"own": {"path": "bars.npz"}},
    "attack": {"smoothed": True},
    "certify": {"shards": 1, "weight_draws": 2, "route": "pac-bayes"},
    "runs": {
        "mnist": {},
        "own": {},
        "taken": {"data": "own", "checkpoint": "bars.npz", "unseen": "test"},
        "quick": {"data": "mnist", "preset": "paper-fast"},
    },
    "figures": {"all": {"runs": ["mnist", "own", "quick"], "curves": ["bound", "pgd"]}},
}


def defaults_by_dotted_key(model, prefix=""):
    """Yield (dotted key, default) for each setting of a pydantic model, at any depth."""
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from defaults_by_dotted_key(type(field.default), f"{prefix}{name}.")
        elif prefix + name not in CONTAINERS:
            yield prefix + name, field.default


SETTINGS = dict(
    [*defaults_by_dotted_key(config_schema().config), *defaults_by_dotted_key(Source, "sources.own.")]
)


def stage_ids(key=None, value=None):
    """Return the ids of the computed stages that BASE plans, with one setting changed."""
    change = reduce(lambda inner, part: {part: inner}, key.split(".")[::-1], value) if key else {}
    if key in GOES_WITH:
        change = merge_settings(change, GOES_WITH[key])
    if key == "certify.attempts":
        change["certify"]["classifier_votes"] = 15
    if key in (*SEQUENTIAL_ONLY, "certify.attempts"):
        change = {"runs": {"quick": change}}
    if key in OF_TRAINED_WEIGHTS:
        change = {"runs": {"taken": change}}
    if key in ("tuning_examples", "prior.kind"):  # Trained weights refuse these.
        change = {"runs": {"mnist": change}}
    plan = Plan(Study(merge_settings(BASE, change)))
    stages = [
        *plan.run("taken").with_ancestors(),
        *plan.figure("all").with_ancestors(),
        *plan.named("export", "quick").with_ancestors(),
    ]
    return {stage.id for stage in stages if not is_named_output(stage)}


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    """Enter a folder with the files that the settings name, and yield the ids that BASE itself plans."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("hashes"))
        write_bars("bars.npz")
        write_bars("other.npz", 50)
        (folder / "ideas.py").write_text(
            "def loss(log_probs, labels, train, p_min, gamma=1): ...\ndef net(width=1): ..."
        )
        yield stage_ids()


@pytest.mark.parametrize("key", SETTINGS)
def test_a_setting_moves_a_hash_or_is_declared_inert(unchanged, key):
    default = BASE["attack"]["smoothed"] if key == "attack.smoothed" else SETTINGS[key]
    if key in INERT:
        assert stage_ids(key, INERT[key]) == unchanged
    else:
        other = OTHER_VALUES.get(key) or (not default if isinstance(default, bool) else 2 * (default or 1.5))
        assert stage_ids(key, other) != unchanged, (
            "Pass it to its stage in planning/plan.py, or declare it inert."
        )


def test_attempts_move_a_hash_beyond_the_votes_that_they_need(unchanged):
    assert stage_ids("certify.attempts", 5) != stage_ids("certify.classifier_votes", 15)


def test_a_functions_settings_and_catonis_constant_move_a_hash_beyond_what_they_go_with(unchanged):
    assert stage_ids("train.loss_settings", {"gamma": 2}) != stage_ids("train.loss_settings", {"gamma": 3})
    assert stage_ids("model_settings", {"width": 2}) != stage_ids("model_settings", {"width": 3})
    assert stage_ids("bound.catoni_c", 1) != stage_ids("bound.catoni_c", 2)


def test_a_later_setting_at_its_default_moves_none(unchanged):
    for key in ("train.loss", "posterior.objective"):
        assert stage_ids(f"runs.mnist.{key}", SETTINGS[key]) == unchanged


def test_the_release_lists_its_runs():
    assert list_code.shipped_runs() == read_json(SHIPPED_RUNS_FILE), (
        "Run `python -m pacsmooth.planning.list_code`."
    )


def test_an_edit_to_a_clones_own_config_marks_the_preset(tmp_path, monkeypatch):
    shutil.copytree(BUNDLE / "workflow", tmp_path / "workflow")
    edited = merge_settings(read_yaml(BUNDLE / "config.yaml"), {"runs": {"mnist": {"sigma": 0.4}}})
    save_config(tmp_path, edited)
    monkeypatch.setattr("pacsmooth.planning.study.BUNDLE", tmp_path)
    assert [Study(edited).preset_title(run) for run in ("mnist", "cifar10")] == ["paper (modified)", "paper"]


def test_the_release_lists_its_code():
    assert list_code.unlisted_fingerprints() == {}, (
        "The library's code has changed. If stored results stay the same, run `python -m "
        "pacsmooth.planning.list_code`. If not, add `--changed KIND` for each kind of stage that changes."
    )
