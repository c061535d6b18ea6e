"""The GPU path, as far as it can be tested without a GPU, and on one where there is."""

import numpy as np
import pytest
import torch

import pacsmooth
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.engine_choice import tune_arrangement
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.nets import composed, devices
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import CPU, choose_device, effective_precision, generator, has_tf32, inference
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import PosteriorTraining, Prior, Training
from pacsmooth.steps.networks import job_device
from pacsmooth.training.learners import PosteriorLearner, PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.objectives import quadratic
from pacsmooth.training.trainer import Trainer

# An easy task: the class says which third of the image is bright. Nothing here imports the workflow.
_random = np.random.default_rng(0)
LABELS = _random.integers(3, size=64)
_bright = np.arange(12) // 4 == LABELS[:, None]
IMAGES = (_random.integers(40, size=(64, 3, 12, 12)) + 200 * _bright[:, None, :, None]).astype(np.uint8)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_no_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.fixture
def network():
    torch.manual_seed(0)
    return ConvNet(architecture("cifar10_small", IMAGES.shape[1:]), IMAGES.shape[1:], 3, dropout=0.1).eval()


def trainer_on(device, network, posterior):
    descent = PosteriorTraining(epochs=2) if posterior else Prior(epochs=8, optimizer="adam", flip=True)
    learner = (
        PosteriorLearner(pacsmooth.Posterior(network, 0.01), descent, 64, cross_entropy, quadratic)
        if posterior
        else PriorLearner(network, descent, cross_entropy)
    )
    learner.module.to(device)
    images, labels = (torch.from_numpy(array).to(device) for array in (IMAGES, LABELS))
    train = Training(sigma=0.5, steps=2, consistency=1, batch_size=16)
    return Trainer(learner, images, labels, train, descent, Stream((0,)))


def counts_of(voter):
    certifier = Sequential(
        SequentialSettings(trials=24, alpha=0.05, max_votes=128), Task(0.5, (0, 0.2), len(IMAGES))
    )
    return run_trials(certifier, np.arange(24), voter, LABELS, Stream((0,)), Checkpoint())


def several_at_once(model):
    voter = Voter(model, IMAGES, 0.5, CPU)
    voter.group_size = 8
    voter._probe_network()
    return voter


@pytest.mark.parametrize("stochastic", [False, True])
def test_several_trials_a_launch_give_the_same_counts(network, stochastic):
    model = pacsmooth.Posterior(network, 0.05) if stochastic else network
    assert np.array_equal(counts_of(several_at_once(model)), counts_of(Voter(model, IMAGES, 0.5, CPU)))


def run_out_of_memory_above(size, network):
    def check(_, inputs):
        if len(inputs[0]) > size:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(check)


def test_voting_shrinks_its_batch_after_running_out_of_memory(network, caplog):
    expected = counts_of(Voter(network, IMAGES, 0.5, CPU))
    run_out_of_memory_above(20, network)
    assert np.array_equal(counts_of(several_at_once(network)), expected)
    assert "Out of memory" in caplog.text


def test_training_splits_its_batch_after_running_out_of_memory(network):
    whole = trainer_on(CPU, network, posterior=True)
    run_out_of_memory_above(20, network)
    split = trainer_on(CPU, network, posterior=True)
    torch.testing.assert_close(split.step(torch.arange(16)), whole.step(torch.arange(16)))
    torch.testing.assert_close(split.learner.module.mean, whole.learner.module.mean)
    assert split.part_size == 4


def test_bfloat16_is_recorded_and_leaves_the_noise_in_float32(network):
    seen = set()
    network.register_forward_hook(lambda _, inputs, output: seen.add((inputs[0].dtype, output.dtype)))
    posterior = pacsmooth.Posterior(network, 0.01)
    certificate = pacsmooth.certify(
        posterior, IMAGES, LABELS, sigma=0.5, radii=[0], trials=4, precision="bfloat16"
    )
    assert certificate.precision == "bfloat16"
    assert (torch.float32, torch.bfloat16) in seen
    assert {given for given, _ in seen} == {torch.float32}


def test_float32_means_float32_whatever_the_caller_has_turned_on(network):
    with torch.autocast("cpu", torch.bfloat16), inference(CPU, "float32"):
        assert network(torch.rand(2, *IMAGES.shape[1:])).dtype == torch.float32
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def switches():
    backends = torch.backends
    kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
    return [kernel.fp32_precision for kernel in kernels]


@pytest.mark.parametrize(
    ("precision", "card_has_it", "inside"),
    [("tf32", True, "tf32"), ("tf32", False, "ieee"), ("float32", True, "ieee")],
)
def test_tf32_is_on_only_where_it_is_asked_for_and_at_hand(precision, card_has_it, inside, monkeypatch):
    monkeypatch.setattr(devices, "has_tf32", lambda _: card_has_it)
    before = switches()
    with inference(CPU, precision):
        assert switches() == [inside, inside, inside, "ieee"]
        for _ in range(2):
            with torch.backends.cudnn.flags(enabled=False):  # As a model may. It raises on mixed switches.
                pass
        assert switches() == [inside, inside, inside, "ieee"]
    assert switches() == before
    assert torch.backends.cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_callers_mixed_switches_come_back():
    with inference(CPU, "float32"):  # It undoes the caller's changes too.
        torch.backends.cudnn.rnn.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "tf32"
        before = switches()
        with inference(CPU, "float32"):
            assert set(switches()) == {"ieee"}
        assert switches() == before


def test_a_normalisation_has_the_same_numbers_on_any_device():
    mean = (0.485, 0.456, 0.406)
    assert torch.equal(
        composed._channel_constants(mean, choose_device()).cpu(), composed.Normalisation(mean, (1,)).mean
    )


def test_on_a_cpu_tf32_is_float32_and_says_so(network, monkeypatch):
    monkeypatch.setenv("PACSMOOTH_DEVICE", "cpu")
    posterior, options = pacsmooth.Posterior(network, 0.05), {"sigma": 0.5, "radii": [0], "trials": 20}
    asked, plain = (
        pacsmooth.certify(posterior, IMAGES, LABELS, precision=each, **options)
        for each in ("tf32", "float32")
    )
    assert asked.precision == "float32"
    assert (asked.counts, asked.forward_passes) == (plain.counts, plain.forward_passes)


def test_a_cpu_generator_takes_its_whole_state_from_the_stream():
    twister = np.random.MT19937()
    key = np.frombuffer(Stream((7,)).entropy(4 * 624), "<u4")
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}
    drawn = torch.rand(1000, generator=generator(Stream((7,)), CPU))
    assert np.array_equal(drawn.numpy(), (twister.random_raw(1000) % 2**24) / 2**24)


@needs_no_cuda
def test_a_gpu_that_cannot_be_used_is_reported(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert job_device(Checkpoint()) == CPU
    assert "WAS GIVEN A GPU" in caplog.text
    monkeypatch.setenv("PACSMOOTH_DEVICE", "cuda")
    with pytest.raises(ValueError, match="no usable GPU"):
        choose_device()


@needs_cuda
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_cuda_trains_and_certifies_as_the_cpu_does(network, precision, monkeypatch):
    trainer_on(choose_device(), network, posterior=False).run("prior", Checkpoint())
    trainer = trainer_on(choose_device(), network, posterior=True)
    assert np.isfinite(trainer.run("posterior", Checkpoint())).all()
    options = {"sigma": 0.5, "radii": [0, 0.5, 1], "trials": 500, "precision": precision}
    on_gpu = pacsmooth.certify(trainer.learner.module, IMAGES, LABELS, **options)
    monkeypatch.setenv("PACSMOOTH_DEVICE", "cpu")
    on_cpu = pacsmooth.certify(trainer.learner.module, IMAGES, LABELS, **options)
    assert on_gpu.empirical == pytest.approx(on_cpu.empirical, abs=0.12)
    assert on_gpu.empirical[0] < 0.5
    assert on_cpu.precision == effective_precision(CPU, precision)
    assert on_gpu.precision == effective_precision(torch.device("cuda"), precision)


@needs_cuda
def test_cuda_trials_replay(network):
    voter = Voter(pacsmooth.Posterior(network, 0.05), IMAGES, 0.5, choose_device())
    assert np.array_equal(counts_of(voter), counts_of(voter))


def long_looks(voter):
    voter.open([Ballot(i, Stream((i // 2,)), Stream(("noise", i))) for i in range(4)])
    return np.stack([voter.count(np.arange(4), votes) for votes in (100, 10_000)])


@needs_cuda
def test_cuda_noise_does_not_depend_on_what_was_measured(network):
    voter = Voter(pacsmooth.Posterior(network, 0.05), IMAGES, 2.0, choose_device())
    expected = long_looks(voter)
    assert expected[1].max(1).min() < 9500  # So other noise would move a count by dozens.
    assert tune_arrangement(voter).votes_a_second > 0
    assert np.abs(long_looks(voter) - expected).max() <= 3
    for channels_last in (False, True):
        voter.arrange(300, channels_last)
        assert np.abs(long_looks(voter) - expected).max() <= 3


@needs_cuda
def test_cuda_rounds_to_tf32_only_when_asked():
    device = choose_device()
    matrix = torch.randn(512, 512, device=device, generator=generator(Stream((0,)), device))
    exact = matrix.double() @ matrix.double()

    def error(precision):
        with inference(device, precision):
            return float((matrix @ matrix - exact).std() / exact.std())

    assert error("float32") < 1e-5
    assert (error("tf32") > 1e-5) == has_tf32(device)


@needs_cuda
def test_cuda_never_waits_within_a_look(network):
    voter = Voter(pacsmooth.Posterior(network, 0.05), IMAGES, 0.5, choose_device(), "tf32")
    long_looks(voter)  # The search for kernels waits.
    torch.cuda.set_sync_debug_mode("error")
    try:
        counts = [voter.count_on_device([0, 1, 2, 3], votes) for votes in (100, 10_000)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [int(each.sum()) for each in counts] == [400, 40_000]
