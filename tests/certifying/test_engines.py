"""Every engine, and any number of threads, gives the same votes."""

import threading
import time

import numpy as np
import pytest
import studies
import torch
from torch import nn

import pacsmooth
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting import engine_choice
from pacsmooth.certifying.voting.engines import ONNX_RUNTIME, TORCH
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.cli import main
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.loading.forms import BuiltIn
from pacsmooth.nets.loading.model_form import Blueprint
from pacsmooth.nets.onnx.conversion import to_onnx
from pacsmooth.nets.onnx.quantise import quantise
from pacsmooth.nets.purity.aliases import writes_through_aliases
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.streams import Stream

IMAGES = np.random.default_rng(0).integers(256, size=(4, 3, 8, 8), dtype=np.uint8)


def plain():
    layers = [nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(36, 5, bias=False))


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.net, self.function = nn.Linear(192, 5), function

    def forward(self, x):
        return self.function(self.net, x)


def checks_its_shape(net, x):
    assert x.shape[-1] == 8
    return net(x.flatten(1))


def branches(net, x):
    return torch.stack([net(image) if image[0] > 0.5 else -net(image) for image in x.flatten(1)])


def flips_through_a_view(net, x):
    logits = net(x.flatten(1)).clone()
    logits.view(-1).neg_()
    return logits


NETWORKS = {
    "view": lambda: Around(flips_through_a_view),
    "plain": plain,
    "built-in": lambda: BuiltIn().make(Blueprint("generic", (3, 8, 8), 5)),
    "len": lambda: Around(lambda net, x: net(x.view(len(x), -1))),
    "assert": lambda: Around(checks_its_shape),
    "data": lambda: Around(lambda net, x: x.flatten(1) @ net.weight.data.T),
}


def made(name, drawn):
    torch.manual_seed(0)
    return (
        pacsmooth.Posterior(NETWORKS[name](), 0.1) if drawn else NETWORKS[name]().eval().requires_grad_(False)
    )


def counts(voter):
    voter.open([Ballot(i % 4, Stream(("w", i)), Stream(("n", i))) for i in range(6)])
    return voter.count(np.arange(6), 200)


@pytest.fixture
def threads():
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(1)


@pytest.fixture
def always_convert(monkeypatch):
    costs = ("_CONVERSION_COST", "_CONVERSION_COST_A_WEIGHT", "_SESSION_COST_A_WEIGHT")
    for name in (*costs, "_FEWEST_POSITIONS"):
        monkeypatch.setattr(engine_choice, name, 0)


@pytest.mark.parametrize(
    ("name", "drawn"), [*((name, False) for name in NETWORKS), ("plain", True), ("built-in", True)]
)
def test_onnx_runtime_casts_the_votes_that_torch_does(name, drawn, monkeypatch):
    monkeypatch.setattr("pacsmooth.nets.onnx.conversion.LARGEST_CONSTANT_MATRIX", 1000)
    slow, fast = (Voter(made(name, drawn), IMAGES, 2.0, CPU, engine=each) for each in (TORCH, ONNX_RUNTIME))
    assert (fast.engine.name, fast.engine.note) == (ONNX_RUNTIME, None)
    assert np.abs(counts(slow) - counts(fast)).sum() <= 2
    assert counts(slow).max(axis=1).min() < 190


@pytest.mark.parametrize("votes", [16, 21, 192])
def test_trials_that_share_batches_get_the_counts_that_they_get_alone(votes):
    torch.manual_seed(0)
    network = Around(lambda net, x: net(x.flatten(1)) / (x.flatten(1)[:, :1] + 3).sqrt())  # Some are NaN.
    voter = Voter(network.eval(), IMAGES, 2.0, CPU, engine=ONNX_RUNTIME)
    ballots = [Ballot(i % 4, Stream(("w", i)), Stream(("n", i))) for i in range(voter.group_size)]
    voter.open(ballots)
    together = voter.count(np.arange(len(ballots)), votes)
    assert len(ballots) > 1
    assert together.sum(1).min() < votes
    for ballot, row in zip(ballots, together, strict=True):
        voter.open([ballot])
        assert voter.count(np.arange(1), votes)[0].tolist() == row.tolist()


def test_layers_with_equal_weights_are_quantised_too():
    layers = [
        each for _ in range(3) for each in (nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3), nn.ReLU())
    ]
    noisy = torch.rand(8, 3, 4, 4)
    floats = to_onnx(PureNetwork(nn.Sequential(*layers, nn.Flatten()).eval()), noisy, {})
    assert "Identity" in [node.op_type for node in floats.graph.node]
    nodes = quantise(floats, [noisy.numpy()]).graph.node
    in_integers = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    assert [in_integers.issuperset(node.input) for node in nodes if node.op_type == "Conv"] == [True] * 3


@pytest.mark.parametrize("name", ["len", "data"])
def test_no_engine_ignores_a_draw(name):
    slow, fast = (Voter(made(name, True), IMAGES, 2.0, CPU, engine=each) for each in (TORCH, ONNX_RUNTIME))
    assert np.abs(counts(slow) - counts(fast)).sum() <= 2


@pytest.mark.filterwarnings("ignore:The model collapses")
def test_a_network_that_branches_falls_back_and_says_so(always_convert):
    with pytest.warns(UserWarning, match="ONNX Runtime cannot take this network .*values of tensors"):
        result = pacsmooth.certify(Around(branches), IMAGES, [0, 1, 2, 3], sigma=0.5, radii=[0])
    assert result.details["provenance"]["engines"] == [TORCH]
    assert any("torch ran it" in note for note in result.notes)


def test_only_writes_through_another_view_count_as_such():
    def writes(function):
        return writes_through_aliases(function, torch.ones(2, 3))

    assert not writes(lambda x: (2 * x).relu_().view(-1))
    assert writes(lambda x: (x.view(-1).neg_(), x))
    assert writes(lambda x: (x[0], x.neg_()))
    assert writes(lambda x: x.data + 1)


def test_a_layer_that_is_not_what_it_seems_runs_in_torch():
    class Pair(nn.Linear):
        def forward(self, x):
            return super().forward(x), x

    model = Around(lambda net, x: net(x.flatten(1))[0])
    model.net = Pair(192, 5)
    assert engine_choice.choose_engine(model, (3, 8, 8), CPU, "float32", None) == TORCH


def test_the_choice_follows_the_work_and_the_network():
    def chosen(model, trials, precision="float32", shape=(3, 8, 8)):
        certifier = Sequential(SequentialSettings(trials=trials), Task(0.5, (0, 1), 10**5))
        return engine_choice.choose_engine(model, shape, CPU, precision, certifier)

    tiny_maps = nn.Sequential(nn.Conv2d(3, 64, 7), nn.Flatten()).eval()
    assert [chosen(made("plain", False), trials) for trials in (10, 5000)] == [TORCH, ONNX_RUNTIME]
    assert chosen(made("plain", False), 5000, "tf32") == ONNX_RUNTIME
    assert chosen(made("plain", False), 5000, "bfloat16") == chosen(tiny_maps, 5000) == TORCH


def test_a_run_records_its_engine_and_replays_with_it(study, always_convert, monkeypatch):
    studies.write_config(study, certify={"trials": 12})
    studies.build(study, "mnist")
    assert ONNX_RUNTIME in studies.certificate(study, "mnist")["provenance"]["engines"]
    monkeypatch.undo()
    used, count = set(), Voter.count
    monkeypatch.setattr(Voter, "count", lambda *given: used.add(given[0].engine.name) or count(*given))
    main(["verify", str(study / "results/runs/mnist"), "--replay", "5"])
    assert used == {ONNX_RUNTIME, TORCH}  # The hold-out trials were stored before.


def rows(model, engine=TORCH):
    certifier = Sequential(SequentialSettings(trials=30, max_votes=64), Task(2.0, (0, 0.5), 4))
    voter = Voter(model, IMAGES, 2.0, CPU, engine=engine)
    return run_trials(certifier, np.arange(30), voter, np.arange(4), Stream((0,)), Checkpoint())


@pytest.mark.parametrize("engine", [TORCH, ONNX_RUNTIME])
def test_threads_change_no_count(engine, request, monkeypatch):
    alone, used, count = rows(made("built-in", True), engine), set(), Voter.count
    request.getfixturevalue("threads")

    def spy(*given):
        used.add((threading.get_ident(), torch.get_num_threads()))
        time.sleep(0.001)
        return count(*given)

    monkeypatch.setattr(Voter, "count", spy)
    assert np.array_equal(rows(made("built-in", True), engine), alone)
    assert sorted(own for _, own in used) == [1, 1, 1]


def test_a_users_own_python_never_runs_in_two_threads(threads):
    model, used = made("plain", False), set()
    model.register_forward_hook(lambda *_: used.add(threading.get_ident()))
    rows(model)
    assert used == {threading.get_ident()}


def test_an_interrupt_ends_the_threads(threads, monkeypatch):
    before = threading.active_count()
    monkeypatch.setattr(Progress, "advance", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        rows(made("plain", False))
    assert threading.active_count() == before


def test_under_bfloat16_short_and_long_looks_run_alike():
    """As on a GPU, where one call may serve the short looks of several trials."""
    voter = Voter(made("built-in", True), IMAGES, 2.0, CPU, "bfloat16")
    voter.group_size = 6
    voter._probe_network()
    together = counts(voter)
    voter.group_size = 1
    assert np.array_equal(together, counts(voter))


def test_onnx_runtime_gives_a_vote_with_a_nan_to_no_class():
    model = Around(lambda net, x: net(x.flatten(1)) + x[:, 0, 0, :5].sqrt())
    slow, fast = (counts(Voter(model, IMAGES, 0.5, CPU, engine=each)) for each in (TORCH, ONNX_RUNTIME))
    assert np.abs(slow - fast).sum() <= 2
    assert 0 < fast.sum() < 1000
