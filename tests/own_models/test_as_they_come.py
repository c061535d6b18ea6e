"""Models and examples in the forms that people have them."""

import copy
import warnings
from collections import OrderedDict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import pacsmooth
from pacsmooth.nets.modules import hash_state
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.settings.sections import Prior
from pacsmooth.training.learners import PriorLearner

pytestmark = pytest.mark.filterwarnings("ignore:The model", "ignore:.*weight_norm", "ignore:.*torch.jit")
# So much noise that the counts tell networks apart.
OPTIONS = {"sigma": 3, "radii": [0, 3], "trials": 12, "max_votes": 64}


class Around(nn.Module):
    """A module whose forward pass is `function(inner, x)`."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, x):
        return self.function(self.inner, x)


def votes(*arguments, **options):
    """Certify, and return (the counts, the forward passes), which tell two networks apart."""
    result = pacsmooth.certify(*arguments, **OPTIONS | options)
    return result.counts, result.forward_passes


def prepared(network, is_fixed=False, **normalisation):
    return prepare_network(
        network, DataSpec((1, 12, 12), (1, 12, 12), 3, **normalisation), is_fixed=is_fixed
    )[0]


def normed(net, norm):
    """Return a copy of the network with `norm` applied to its linear layer, after one forward pass."""
    norm((net := copy.deepcopy(net))[1])
    net(torch.zeros(1, 144))
    return net


FORMS = {
    "tuple": lambda net: Around(net, lambda net, x: (net(x), x.flatten(1))),
    "auxiliary": lambda net: Around(net, lambda net, x: [net(x), -net(x)]),
    "attribute": lambda net: Around(net, lambda net, x: SimpleNamespace(loss=x.sum(), logits=net(x))),
    "mapping": lambda net: Around(net, lambda net, x: {"features": x, "logits": net(x)}),
    "squeezed": lambda net: Around(net, lambda net, x: net(x).squeeze()),
    "unsqueezed": lambda net: Around(net, lambda net, x: net(x)[..., None, None]),
    "only one image": lambda net: Around(net, lambda net, x: net(x.reshape(1, 144))),
    "parallel": nn.DataParallel,
    "compiled": torch.compile,
    "scripted": torch.jit.script,
    "program": lambda net: torch.export.export(net, (torch.rand(2, 1, 12, 12),)).module(),
    "weight_norm": lambda net: normed(net, nn.utils.weight_norm),
    "spectral_norm": lambda net: normed(net, nn.utils.spectral_norm),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_votes_as_the_plain_network_does(reader, bars, form):
    assert votes(FORMS[form](reader), *bars, max_votes=17) == votes(reader, *bars, max_votes=17)


def test_one_logit_speaks_for_two_classes(reader, bars):
    images, labels = (each[bars[1] < 2] for each in bars)
    two = Around(reader, lambda net, x: net(x)[:, :2])
    for shape in ((-1,), (-1, 1)):
        one = Around(two, lambda net, x, shape=shape: net(x).diff().view(shape))
        assert votes(one, images, labels) == votes(two, images, labels)
    probability = Around(one, lambda net, x: net(x).sigmoid())
    assert votes(probability, images, labels) == votes(two, images, labels)
    with pytest.raises(ValueError, match="before the sigmoid"):
        votes(pacsmooth.Posterior(probability), images, labels)


def test_training_takes_the_first_of_several_heads(reader):
    network = prepared(FORMS["auxiliary"](reader)).train()
    assert torch.equal(network(images := torch.rand(2, 1, 12, 12)), reader(images))


@pytest.mark.parametrize("wrap", [lambda model: model, pacsmooth.Posterior])
def test_mean_and_std_act_after_the_noise(reader, bars, wrap):
    reader[1].bias.data = torch.tensor([0.0, 0.3, -0.3])
    by_hand = nn.Sequential(nn.BatchNorm2d(1, eps=1e-12, affine=False), reader).eval()
    by_hand[0].running_mean[:], by_hand[0].running_var[:] = 0.25, 4
    given = wrap(reader)
    assert votes(given, *bars, mean=0.25, std=[2]) == votes(wrap(by_hand), *bars) != votes(given, *bars)


class OwnCall(nn.Sequential):
    def __call__(self, x):
        return self.forward(x)


@pytest.mark.parametrize("wrap", [OwnCall, torch.fx.symbolic_trace, partial(torch.compile, backend="eager")])
def test_no_kind_of_module_loses_its_normalisation(reader, wrap):
    network, images = copy.deepcopy(prepared(wrap(reader), mean=[0.5], std=[2])), torch.rand(2, 1, 12, 12)
    torch.testing.assert_close(network(images), reader((images - 0.5) / 2))


def test_a_prepared_module_gets_no_hook_and_no_attribute(reader):
    attributes = set(vars(reader))
    assert prepared(reader, is_fixed=True, mean=[0.5], std=[2]).network is reader
    assert set(vars(reader)) == attributes
    assert not reader._forward_hooks | reader._forward_pre_hooks


def test_a_networks_own_eval_and_to_still_run():
    class Own(nn.Identity):
        def eval(self):
            calls.append("eval")

        def to(self, device):
            calls.append(device)

    calls = []
    prepared(Own()).eval().to("cpu")
    assert calls == ["eval", "cpu"]


@pytest.mark.parametrize(("form", "prefix"), [("only one image", "network.inner."), ("scripted", "0.")])
def test_the_two_prefixes_of_stored_weights_stay(reader, form, prefix):
    network = prepared(FORMS[form](reader.requires_grad_(False)), is_fixed=True, std=[2])
    assert list(network.network.state_dict()) == [f"{prefix}1.weight", f"{prefix}1.bias"]


def test_normalising_renames_no_weight_and_must_fit_the_channels(reader, bars):
    network = prepared(reader, mean=[0.5], std=[2])
    assert hash_state(network) == hash_state(reader)
    assert pacsmooth.Posterior(network).state_dict().keys() == pacsmooth.Posterior(reader).state_dict().keys()
    assert list(pacsmooth.Posterior(network, layer_std={"1.bias": 0.1}).layers()) == ["1.weight", "1.bias"]
    with pytest.raises(ValueError, match="3 values, but the images have 1 channel"):
        votes(reader, *bars, mean="imagenet", std="imagenet")
    with pytest.raises(ValueError, match="inside the model"):
        votes(reader, bars[0] / 64 - 2, bars[1])


class Items(Dataset):
    """A Dataset whose items are `item(image, label)`."""

    def __init__(self, examples, item):
        self.examples, self.item = examples, item

    def __len__(self):
        return len(self.examples[1])

    def __getitem__(self, index):
        return self.item(*(each[index] for each in self.examples))


def test_datasets_loaders_and_one_hot_labels(reader, bars):
    expected, dataset = votes(reader, *bars), TensorDataset(*map(torch.from_numpy, bars))
    assert votes(reader, bars[0], F.one_hot(torch.from_numpy(bars[1])).float()) == expected
    assert votes(reader, dataset) == votes(reader, DataLoader(dataset, 7), bars[1]) == expected
    assert votes(reader, Items(bars, lambda x, y: {"image": Image.fromarray(x[0]), "label": y})) == expected
    part = DataLoader(dataset, 7, sampler=SubsetRandomSampler(range(20)))
    assert pacsmooth.certify(reader, part, **OPTIONS).n == 20

    for cause, examples in {
        "repeats or weights": (DataLoader(dataset, sampler=WeightedRandomSampler([1] * 60, 60)),),
        "or weights": (
            DataLoader(dataset, batch_sampler=BatchSampler(WeightedRandomSampler([1] * 60, 9), 3, False)),
        ),
        "augments": (Items(bars, lambda x, y: (x[..., ::-1] if torch.rand(()) < 0.5 else x, y)),),
        "differ from those": (dataset, bars[1][::-1]),
        "one-hot": (bars[0], np.full((60, 3), 1 / 3)),
        "are missing": (bars[0],),
    }.items():
        with pytest.raises(ValueError, match=cause):
            votes(reader, *examples)


def test_a_frozen_layers_statistics_stay():
    frozen = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False)).requires_grad_(False)
    network = nn.Sequential(OrderedDict(frozen=frozen, alone=nn.BatchNorm1d(2), trained=nn.BatchNorm1d(2)))
    network.alone.requires_grad_(False)
    PriorLearner(network, Prior(), None).trained_forward(torch.rand(4, 2))
    assert [int(each.num_batches_tracked) for each in (frozen[1], network.alone, network.trained)] == [
        0,
        0,
        1,
    ]


def test_linf_radii_are_certified_as_the_l2_ball_around_them(reader, bars):
    options = {"sigma": 0.25, "trials": 12, "max_votes": 64}
    result = pacsmooth.certify(reader, *bars, radii=[0, "4/255"], norm="linf", **options)
    assert result.radii == pytest.approx([0, 12 * 4 / 255])
    assert result.radii[1] >= 12 * 4 / 255
    assert "at most 4/255 in L∞ norm" in result.meaning()
    assert "10.62/255" in str(pacsmooth.certify(reader, *bars, radii=[0.5], **options))
    with pytest.raises(ValueError, match=r"^A radius such as 8/255 needs its `norm`"):
        pacsmooth.certify(reader, *bars, radii=["8/255"], **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        pacsmooth.certify(reader, *bars, radii=["70.125/255"], norm="linf", **options)
    assert "out of reach. Use a larger σ: radius 3.3 takes at least 1" in str(caught[0].message)
