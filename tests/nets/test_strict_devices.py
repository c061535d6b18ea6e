"""Every operator of the inner loops, checked for its devices. `meta` stands in for a GPU.

By itself, `meta` lets CPU weights into a convolution and CPU indices into a gather, which CUDA refuses.
"""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from studies import bars
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pacsmooth
from pacsmooth.certifying.algorithm1 import Algorithm1, Algorithm1Settings
from pacsmooth.certifying.majority import Majority, MajoritySettings
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.attack import withstands_attack
from pacsmooth.nets.composed import Normalisation
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import generator
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.choices import LOSSES, OBJECTIVES
from pacsmooth.settings.sections import PosteriorTraining, Prior, Training
from pacsmooth.settings.stages import AttackSettings
from pacsmooth.training.learners import PosteriorLearner, PriorLearner
from pacsmooth.training.trainer import Trainer

META, STREAM = torch.device("meta"), Stream((0,))
IMAGES, LABELS = bars(16, channels=3)
SHAPE = IMAGES.shape[1:]
aten = torch.ops.aten


class Operators(TorchDispatchMode):
    """Lists each upload, each wait for the device, and each operator with a stray CPU tensor."""

    def __init__(self):
        super().__init__()
        self.faults, self.convolved = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_host = [each for each in tensors if each.is_cpu]
        on_device = len(on_host) < len(tensors)
        target = args[0].device if func is aten.copy_.default else kwargs.get("device")
        if func in (aten._to_copy.default, aten.copy_.default):
            if on_host and target == META:
                self.faults.append("upload")
            elif on_device and target == torch.device("cpu"):
                self.faults.append("wait")
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
        elif func is aten._local_scalar_dense.default and on_device:
            self.faults.append("wait")
            return 0
        # CUDA takes a lone CPU number only in arithmetic.
        elif on_device and any(each.ndim or torch.Tag.pointwise not in func.tags for each in on_host):
            self.faults.append(f"CPU tensor in {func.overloadpacket.__name__}")
        if func is aten.convolution.default:
            self.convolved.append(args[0])
        # An operator whose shape depends on values, such as a mask's selection, raises on `meta`.
        return func(*args, **kwargs)


class HostValues(TorchFunctionMode):
    """On `meta`, these uploads reach no operator."""

    def __init__(self, faults):
        super().__init__()
        self.faults = faults

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            if result.is_meta and not isinstance(args[func is Tensor.new_tensor], Tensor):
                self.faults.append("upload")
        elif func in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_meta:
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            self.faults += ["upload" for index in indices if isinstance(index, list | np.ndarray)]
        return result


@contextmanager
def strictly():
    with Operators() as operators, HostValues(operators.faults):
        yield operators


PLANTED = {
    "CPU tensor in convolution": lambda x: F.conv2d(x, torch.ones(1, 3, 1, 1)),
    "CPU tensor in mm": lambda x: F.linear(x.flatten(1), torch.ones(2, 432)),
    "CPU tensor in gather": lambda x: x.gather(0, torch.zeros(1, 1, 1, 1, dtype=torch.int64)),
    "CPU tensor in index": lambda x: x[torch.arange(2)],
    "upload: to": lambda x: x + torch.ones(1).to(x.device),
    "upload: copy": lambda x: x.clone().copy_(torch.ones(1)),
    "upload: numbers": lambda x: x + torch.tensor([1.0], device=x.device),
    "upload: list": lambda x: x[[0, 1]],
    "wait: item": lambda x: x.sum().item(),
    "wait: if": lambda x: bool(x.isnan().any()),
    "wait: list": lambda x: x.tolist(),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found(fault):
    images = torch.empty(2, *SHAPE, device=META)
    with strictly() as seen:
        PLANTED[fault](images)
    assert set(seen.faults) == {fault.partition(":")[0]}


def built_in(name, shape=SHAPE):
    return ConvNet(architecture(name, shape), shape, 3, dropout=0.1)


def users_network():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4 * 14 * 14, 3))
    spec = DataSpec(SHAPE, (3, 16, 16), 3, mean=(0.4, 0.5, 0.6), std=(0.2,))
    return prepare_network(network, spec, is_fixed=False)[0]


NETWORKS = {
    "channel dropout": lambda: built_in("mnist_small"),
    "batch norm": lambda: built_in("cifar10_small"),
    "silu": lambda: built_in("silu_small"),
    "user's": users_network,
}
TRAINING = {
    "attacked": Training(sigma=0.5, steps=2, batch_size=8),
    "consistent": Training(
        sigma=0.5, radius=0, consistency=1, paired_noise=True, noise_draws=3, batch_size=8
    ),
    "bare": Training(sigma=0, steps=1, batch_size=8),
}
DESCENTS = {
    "prior, sgd": Prior(crop_padding=2, flip=True, weight_decay=0.1),
    "prior, adam": Prior(optimizer="adam", warp=0.1, schedule="cosine"),
    "prior, muon": Prior(muon_rate=0.08),
    "posterior, sgd": PosteriorTraining(objective="quadratic"),
    "posterior, adam": PosteriorTraining(objective="kl", optimizer="adam"),
}


def trainer_of(network, descent, train):
    loss = LOSSES.load(train.loss)
    if isinstance(descent, Prior):
        learner = PriorLearner(network, descent, loss)
    else:
        objective = OBJECTIVES.load(descent.objective)
        learner = PosteriorLearner(pacsmooth.Posterior(network), descent, 16, loss, objective)
    learner.module.to(META)
    images, labels = (torch.from_numpy(each).to(META) for each in (IMAGES, LABELS))
    if isinstance(learner, PosteriorLearner):
        learner.module.function(images.float())
    return Trainer(learner, images, labels, train, descent.model_copy(update={"epochs": 1}), STREAM)


def faults_of_an_epoch(trainer):
    with strictly() as seen:
        trainer.run("training", Checkpoint())
    assert trainer.steps_done == 2
    return seen.faults


# The order goes up, and the epoch's metrics and then the history come down.
AN_EPOCH = ["upload", "wait", "wait"]


@pytest.mark.parametrize("descent", DESCENTS)
@pytest.mark.parametrize("train", TRAINING)
def test_training_meets_the_host_only_between_epochs(descent, train):
    assert faults_of_an_epoch(trainer_of(users_network(), DESCENTS[descent], TRAINING[train])) == AN_EPOCH


@pytest.mark.parametrize("descent", ["prior, muon", "posterior, sgd"])
@pytest.mark.parametrize("name", ["channel dropout", "batch norm", "silu"])
def test_the_built_in_networks_train_on_their_device(name, descent):
    trainer = trainer_of(NETWORKS[name](), DESCENTS[descent], TRAINING["attacked"])
    assert faults_of_an_epoch(trainer) == AN_EPOCH


CERTIFIERS = {
    "algorithm1": lambda task: Algorithm1(Algorithm1Settings(weight_draws=2, pairs=6, votes=5000), task),
    "sequential": lambda task: Sequential(SequentialSettings(trials=6, max_votes=128), task),
    "majority": lambda task: Majority(MajoritySettings(trials=6, max_votes=128, classifier_votes=5), task),
}


def faults_and_looks(model, method, channels_last=True):
    """`meta` has no values, so each vote is taken to be right, which leads on to the long looks."""
    voter, looks = Voter(model, IMAGES, 0.5, META), []
    voter.arrange(1024, channels_last)
    count = voter.count

    def all_right(positions, votes):
        looks.append(votes)
        return count(positions, votes) + np.array([votes, 0, 0])

    voter.count = all_right
    certifier = CERTIFIERS[method](Task(0.5, (0, 0.5), len(IMAGES)))
    with strictly() as seen:
        run_trials(certifier, np.arange(6), voter, 0 * LABELS, STREAM, Checkpoint())
    assert len(looks) > 1
    return seen.faults, len(looks)


@pytest.mark.parametrize("method", CERTIFIERS)
@pytest.mark.parametrize("name", ["batch norm", "user's"])
@pytest.mark.parametrize("drawn", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_certifier_meets_the_host_only_for_each_looks_counts(method, name, drawn, channels_last):
    network = NETWORKS[name]().eval()
    faults, looks = faults_and_looks(
        pacsmooth.Posterior(network) if drawn else network, method, channels_last
    )
    assert faults == ["wait"] * looks


def test_a_normalisation_that_uploads_is_found(monkeypatch):
    monkeypatch.setattr(Normalisation, "__call__", lambda self, images: images - self.mean.to(META))
    assert "upload" in faults_and_looks(users_network().eval(), "algorithm1")[0]


@pytest.mark.parametrize(("sigma", "draws", "votes"), [(0, 1, 1), (0.5, 4, 100)], ids=["bare", "smoothed"])
@pytest.mark.parametrize("name", ["batch norm", "user's"])
def test_pgd_never_meets_the_host_within_a_radius(name, sigma, draws, votes):
    settings = AttackSettings(
        subset="test",
        sigma=sigma,
        radii=(1,),
        steps=2,
        examples=4,
        weight_draws=1,
        noise_draws=draws,
        votes=votes,
    )
    posterior = pacsmooth.Posterior(NETWORKS[name]()).to(META).requires_grad_(False)
    images, labels = torch.empty(4, *SHAPE, device=META), torch.zeros(4, dtype=torch.int64, device=META)
    source = generator(STREAM, META)
    forward = posterior.bind(posterior.sample(source), images)
    with strictly() as seen:
        standing = withstands_attack(forward, images, labels, 1, settings, source)
    assert (seen.faults, standing.shape) == ([], (4,))
    assert seen.convolved


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_chosen_layout_and_batch_reach_the_convolutions(channels, channels_last):
    images = IMAGES[:, :channels]
    voter = Voter(pacsmooth.Posterior(built_in("cifar10_small", images.shape[1:])), images, 0.5, META)
    voter.arrange(500, channels_last)
    voter.open([Ballot(0, STREAM, STREAM)])
    with strictly() as seen:
        voter.count_on_device([0], 1000)
    first_layer = [each for each in seen.convolved if each.shape[1] == channels]
    assert [(len(each), each.stride(1) == 1) for each in first_layer] == [(500, channels_last)] * 2
