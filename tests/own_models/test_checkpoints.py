"""Checkpoints as training scripts leave them, and damaged ones."""

import argparse
import collections
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save
from torch import nn

from pacsmooth.data.dataset import Examples
from pacsmooth.nets.loading.pt2_reader import read_pt2
from pacsmooth.nets.loading.weights import load_weights
from pacsmooth.nets.modules import hash_state
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.runtime.errors import InputError


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3)).eval()


def state(prefix="", seed=1):
    """Return the state dict of the network with this seed, with a prefix on each name."""
    return {prefix + name: value for name, value in network(seed).state_dict().items()}


class Settings(dict):
    pass


class Marker:
    """An object whose pickle, if it is ever run, creates the file `marker`."""

    def __reduce__(self):
        return open, ("marker", "w")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, key=None, into=None, **options):
        """Save `content` and load it, and return (the seed of the weights that arrived, the notes)."""
        torch.save(content, "file", **options)
        loaded = network(0)
        notes = load_weights(into(loaded) if into else loaded, Path("file"), key)
        assert not Path("marker").exists()
        return {hash_state(network(seed)): seed for seed in (0, 1, 2)}[hash_state(loaded)], " ".join(notes)

    return run


NOT_WEIGHTS = {
    "args": argparse.Namespace(lr=0.1, folder=Path("x")),
    "best": np.float64(0.9),
    "curve": np.arange(3.0),
    "code": Marker(),
    "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}},
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        {"state_dict": state(), **NOT_WEIGHTS},
        {
            "net": state(),
            "cfg": Settings(a=Settings(b=1)),
            "log": collections.defaultdict(list, a=[1]),
            **NOT_WEIGHTS,
        },
        {"anything": {"nested": state("backbone.module.")}},
        [state("_orig_mod."), 3],
        state("module.") | {"n_averaged": torch.tensor(4)},
        state() | {"criterion.weight": torch.ones(3)},
        {name: value for name, value in state().items() if "tracked" not in name},
    ],
)
def test_the_weights_are_found_and_no_code_runs(load, content, zipped):
    assert load(content, _use_new_zipfile_serialization=zipped)[0] == 1


def test_a_factory_may_add_a_first_layer(load):
    seed, notes = load(state(), into=lambda net: nn.Sequential(nn.BatchNorm2d(1, affine=False), net))
    assert seed == 1
    assert "has no '0.running_mean'" in notes


def test_averaged_weights_are_named_and_can_be_chosen(load):
    both = {"state_dict": state(), "state_dict_ema": state("module.", seed=2)}
    seed, notes = load(both)
    assert (seed, "under 'state_dict' in" in notes, "'state_dict_ema'" in notes) == (1, True, True)
    assert load(both, "state_dict_ema")[0] == 2
    assert load({"model_ema": state()}) == (
        1,
        "The weights are those under 'model_ema' in file, which are averaged ones.",
    )


@pytest.mark.parametrize(
    ("content", "key", "message"),
    [
        ({"teacher": state(), "student": state(seed=2)}, None, "'teacher', 'student'.*--weights-key"),
        ({"model": state()}, "ema", "under 'model'.*--weights-key"),
        (state() | {"4.weight": torch.ones(2)}, None, "has the unknown '4.weight'"),
        (
            {name: value for name, value in state().items() if "var" not in name},
            None,
            "lacks '1.running_var'",
        ),
    ],
)
def test_what_is_ambiguous_or_does_not_fit_is_refused(load, content, key, message):
    with pytest.raises(InputError, match=message):
        load(content, key)


def damaged(content, rng, count):
    """Yield copies of the bytes with three changed at random. A fifth of them are also cut short."""
    for _ in range(count):
        changed = np.frombuffer(content, np.uint8).copy()
        changed[rng.integers(len(changed), size=3)] = rng.integers(256, size=3)
        yield changed[: rng.integers(len(changed)) if rng.random() < 0.2 else None].tobytes()


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_a_damaged_checkpoint_loads_or_is_refused(tmp_path, form):
    torch.save(
        {"model": state(), **NOT_WEIGHTS}, file := io.BytesIO(), _use_new_zipfile_serialization=form == "zip"
    )
    refused = 0
    for content in damaged(
        save(state()) if form == "safetensors" else file.getvalue(), np.random.default_rng(0), 80
    ):
        (tmp_path / "file").write_bytes(content)
        try:
            load_weights(network(0), tmp_path / "file")
        except InputError:
            refused += 1
    assert refused > 20


def test_a_damaged_program_runs_or_is_refused(tmp_path):
    """Within its archive, whose checksums would catch nearly all damage from outside."""
    torch.export.save(torch.export.export(network(1), (torch.rand(2, 1, 4, 4),)), whole := io.BytesIO())
    with zipfile.ZipFile(whole) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng, files = np.random.default_rng(0), list(damaged(whole.getvalue(), np.random.default_rng(0), 30))
    for name in [name for name in members if name.endswith(("model.json", "weights_config.json"))] * 60:
        text = np.frombuffer(members[name], np.uint8).copy()
        text[rng.choice(np.flatnonzero((text >= ord("0")) & (text <= ord("9"))))] = rng.integers(48, 58)
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for each, content in (members | {name: text.tobytes()}).items():
                archive.writestr(each, content)
        files.append(file.getvalue())
    spec = DataSpec((1, 4, 4), (1, 4, 4), 3)
    examples = Examples(np.zeros((2, 1, 4, 4), np.uint8), np.array([0, 2]))
    refused = 0
    for content in files:
        (tmp_path / "file").write_bytes(content)
        try:
            prepare_network(read_pt2(tmp_path / "file"), spec, is_fixed=True, check_on=examples)
        except InputError:
            refused += 1
    assert 30 < refused < len(files)
