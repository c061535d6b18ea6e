import copy
import math

import hypothesis
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from scipy.stats import kstest
from studies import bars
from torch import nn
from torch.distributions import Categorical, kl_divergence
from torch.utils._python_dispatch import TorchDispatchMode

from pacsmooth import Posterior
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Descent, PosteriorTraining, Prior, Training
from pacsmooth.training.augment import augment, warp
from pacsmooth.training.learners import PosteriorLearner, PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.muon import Muon, hidden_matrices, orthogonalised
from pacsmooth.training.objectives import quadratic
from pacsmooth.training.trainer import METRICS, Trainer, balanced_order, learning_rate

IMAGES, LABELS = map(torch.from_numpy, bars(96))


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))


def fit(learner, descent, **train):
    train = Training(**{"sigma": 0.5, "steps": 2, "batch_size": 32, **train})
    history = Trainer(learner, IMAGES, LABELS, train, descent, Stream((0,))).run("test", Checkpoint())
    return dict(zip(METRICS, history.T, strict=True))


def test_the_posterior_gets_the_gradient_of_the_papers_objective(linear):
    posterior, n, settings = Posterior(linear, 0.1), 5000, PosteriorTraining(kl_weight=0.3, p_min=0.2)
    with torch.no_grad():
        posterior.mean += 0.05
    logits = posterior(IMAGES / 255, posterior.sample(torch.Generator().manual_seed(1)))
    loss = F.nll_loss(logits.softmax(1).clamp(min=0.2).log(), LABELS) / math.log(5)
    complexity = (0.3 * posterior.kl() + math.log(2 * math.sqrt(n) / 0.01)) / (2 * n)
    objective = ((loss + complexity).sqrt() + complexity.sqrt()) ** 2
    expected = torch.autograd.grad(objective, [posterior.mean, posterior.rho])

    learner = PosteriorLearner(posterior, settings, n, cross_entropy, quadratic)
    learner.begin_step(IMAGES, torch.Generator().manual_seed(1))
    loss = learner.losses(
        learner.trained_forward(IMAGES / 255).log_softmax(1)[:, None], LABELS, Training()
    ).mean()
    loss.backward()
    torch.testing.assert_close(learner.end_step(loss.detach())[0], objective.detach())
    torch.testing.assert_close((posterior.mean.grad, posterior.rho.grad), expected)


def test_the_consistency_loss_is_jeong_and_shins():
    torch.manual_seed(0)
    log_probs, labels = torch.randn(5, 2, 4).log_softmax(2), torch.randint(4, (5,))
    mean, draws = Categorical(log_probs.exp().mean(1)), log_probs.unbind(1)
    terms = [
        F.nll_loss(draw, labels, reduction="none") + 7 * kl_divergence(mean, Categorical(logits=draw))
        for draw in draws
    ]
    torch.testing.assert_close(
        cross_entropy(log_probs, labels, Training(consistency=7), 0), sum(terms) / 2 + 0.5 * mean.entropy()
    )


def test_a_posterior_learns_and_the_kl_term_holds_it_back(linear):
    descents = [PosteriorTraining(epochs=8, learning_rate=0.02, kl_weight=weight) for weight in (0, 1)]
    free, held = (
        fit(PosteriorLearner(Posterior(linear, 0.05), each, 96, cross_entropy, quadratic), each)
        for each in descents
    )
    assert free["error"][-1] < 0.1
    assert held["kl"][-1] < free["kl"][-1] / 2


def test_the_attack_warms_up_and_its_noise_is_reused_for_the_update(linear):
    inputs = []
    linear.register_forward_pre_hook(
        lambda network, given: inputs.append((network.training, given[0].detach()))
    )
    descent = Prior(epochs=6, warmup_epochs=4, learning_rate=1e-9)
    fit(
        PriorLearner(linear, descent, cross_entropy),
        descent,
        radius=0.4,
        steps=1,
        noise_draws=1,
        batch_size=96,
    )
    assert [training for training, _ in inputs] == [False, True] * 6
    moves = [
        (after - before).flatten(1).norm(dim=1).max()
        for (_, before), (_, after) in zip(inputs[::2], inputs[1::2], strict=True)
    ]
    np.testing.assert_allclose(moves, [0.1, 0.2, 0.3, 0.4, 0.4, 0.4], rtol=0.02)
    assert inputs[0][1].min() < -1  # The noisy input is not clipped.


def test_divergence_ends_training_early(linear):
    descent = PosteriorTraining(epochs=50, learning_rate=1e30)
    objective = fit(
        PosteriorLearner(Posterior(linear, 0.05), descent, 96, cross_entropy, quadratic), descent
    )["objective"]
    assert len(objective) == 1
    assert not np.isfinite(objective[0])


def test_learning_rates_follow_their_schedules():
    rates = [learning_rate(Descent(learning_rate=1), epoch) for epoch in (0, 19.9, 20, 99)]
    assert rates == pytest.approx([1, 1, 0.1, 1e-4])
    assert learning_rate(Descent(learning_rate=1, decay_factor=0.5), 45) == 0.25
    rates = [learning_rate(Descent(learning_rate=1, schedule="cosine"), epoch) for epoch in (0, 50, 100)]
    assert rates == pytest.approx([0.1, 0.5, 0])
    rates = [learning_rate(Descent(learning_rate=1, schedule="linear"), epoch) for epoch in (0, 25, 100)]
    assert rates == pytest.approx([0.1, 0.75, 0])


@pytest.mark.parametrize("draws", [2, 3])
def test_paired_noise_is_gaussian_and_comes_in_opposites(linear, draws):
    inputs, descent = [], Prior(epochs=1)
    linear.register_forward_pre_hook(lambda network, given: inputs.append(given[0]))
    train = Training(sigma=0.5, radius=0, noise_draws=draws, paired_noise=True)
    learner = PriorLearner(linear, descent, cross_entropy)
    Trainer(learner, 0 * IMAGES, LABELS, train, descent, Stream((0,))).run("test", Checkpoint())
    noise = inputs[0].view(96, draws, -1)
    assert torch.equal(noise[:, 0], -noise[:, 1])
    assert kstest(noise[:, ::2].flatten(), "norm", (0, 0.5)).pvalue > 0.01


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muons_direction_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalised(left * torch.logspace(0, -1.3, 8) @ right) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.3


@pytest.mark.parametrize("scale", [0.01, 100])
def test_muon_moves_trained_weights_by_the_same_share_at_any_scale(scale):
    torch.manual_seed(0)
    before, gradient = scale * torch.randn(2, 8, 40)
    matrix = nn.Parameter(before.clone())
    matrix.grad, optimizer = gradient, Muon([matrix], keeps_scale=True)
    optimizer.param_groups[0]["lr"] = 0.02
    optimizer.step()
    assert float((matrix.detach() - before).norm() / before.norm()) == pytest.approx(0.02, rel=0.3)


def test_muon_trains_the_hidden_matrices_and_resumes_bit_for_bit(tmp_path, monkeypatch):
    def trained(checkpoint):
        torch.manual_seed(0)
        layers = [nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3).requires_grad_(False), nn.Flatten()]
        network = nn.Sequential(*layers, nn.Linear(256, 8), nn.ReLU(), nn.Linear(8, 3))
        assert list(map(id, hidden_matrices(network))) == [id(network[0].weight), id(network[3].weight)]
        # At this rate, the rest cannot learn the task.
        descent = Prior(epochs=8, optimizer="adam", learning_rate=1e-9, muon_rate=0.1, schedule="linear")
        learner, train = (
            PriorLearner(network, descent, cross_entropy),
            Training(sigma=0.5, radius=0, batch_size=32),
        )
        history = Trainer(learner, IMAGES, LABELS, train, descent, Stream((0,))).run("test", checkpoint)
        return network.state_dict(), history[-1, METRICS.index("error")]

    monkeypatch.setenv("PACSMOOTH_CHECKPOINT_SECONDS", "0")
    (whole, error), (resumed, _) = (trained(Checkpoint(tmp_path / "checkpoint")) for _ in range(2))
    assert error < 0.1
    torch.testing.assert_close(whole, resumed, atol=0, rtol=0)


def test_augmentation_gives_every_crop_and_flip_and_nothing_else():
    image = torch.arange(1, 41, dtype=torch.uint8).view(2, 4, 5)
    crops = [
        F.pad(image, [1] * 4)[:, top : top + 4, left : left + 5] for top in range(3) for left in range(3)
    ]
    expected = {each.numpy().tobytes() for crop in crops for each in (crop, crop.flip(2))}
    augmented = augment(image.expand(400, -1, -1, -1), 1, True, torch.Generator().manual_seed(0))
    assert {each.numpy().tobytes() for each in augmented} == expected


def test_a_warp_moves_the_centre_by_up_to_its_share_of_half_the_side():
    image = torch.zeros(1, 1, 41, 41, dtype=torch.uint8)
    image[..., 19:22, 19:22] = 255
    warped = warp(image.expand(500, -1, -1, -1), 0.1, torch.Generator().manual_seed(0))[:, 0]
    moves = (warped.sum(1) @ (torch.arange(41.0) - 20)) / warped.sum((1, 2))
    assert 1.9 < moves.abs().max() < 2.6
    assert abs(moves.mean()) < 0.2
    assert warped.max() == pytest.approx(1)


class NotingProducts(TorchDispatchMode):
    """Within the block, the type of each dense layer's output is added to `seen`."""

    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        output = operator(*arguments, **(options or {}))
        if operator is torch.ops.aten.addmm.default and len(output) == 128:  # 32 images × 4 noise draws
            self.seen.add(output.dtype)
        return output


@pytest.mark.parametrize("kind", ["prior", "posterior"])
def test_bfloat16_runs_the_layers_and_the_attack_in_it_and_learns_as_float32_does(linear, kind):
    def train(precision):
        network, seen = copy.deepcopy(linear), set()
        if kind == "prior":
            descent = Prior(epochs=2, learning_rate=0.05)
            learner = PriorLearner(network, descent, cross_entropy)
        else:
            descent = PosteriorTraining(epochs=2)
            learner = PosteriorLearner(Posterior(network, 0.01), descent, 96, cross_entropy, quadratic)

        with NotingProducts(seen):
            history = fit(learner, descent, precision=precision)
        assert {weight.dtype for weight in learner.module.parameters()} == {torch.float32}
        return history["loss"], seen

    (unset, _), (exact, exact_types), (rounded, rounded_types) = map(train, (None, "float32", "bfloat16"))
    assert (exact_types, rounded_types) == ({torch.float32}, {torch.bfloat16})
    assert np.array_equal(unset, exact)
    assert rounded == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize(("has_instructions", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_auto_takes_bfloat16_only_where_the_processor_has_it(linear, monkeypatch, has_instructions, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: has_instructions)
    learner = PriorLearner(linear, Prior(), cross_entropy)
    trainer = Trainer(learner, IMAGES, LABELS, Training(precision="auto"), Prior(), Stream((0,)))
    assert trainer.precision == expected


@hypothesis.settings(derandomize=True, max_examples=50)
@hypothesis.given(
    st.lists(st.sampled_from([0, 0, 0, 0, 2, 2, 7]), min_size=1, max_size=60), st.integers(0, 99)
)
def test_a_balanced_epoch_has_all_classes_equally_often_and_all_examples_of_a_class(labels, seed):
    labels = np.array(labels)
    uses = np.bincount(balanced_order(labels, Stream((seed,))), minlength=len(labels))
    by_class = [uses[labels == label] for label in set(labels)]
    assert uses.sum() == len(labels)
    assert np.ptp([each.sum() for each in by_class]) <= 1
    assert all(np.ptp(each) <= 1 for each in by_class)


def test_balanced_epochs_leave_no_example_of_a_common_class_out():
    labels = np.repeat([0, 1], [38, 2])
    assert {i for epoch in range(20) for i in balanced_order(labels, Stream((epoch,)))} == set(range(40))


@pytest.mark.parametrize(("balance", "expected"), [(False, [0.75, 0.125, 0.125]), (True, [1 / 3] * 3)])
def test_on_blank_images_a_prior_learns_how_often_it_met_each_class(linear, balance, expected):
    labels, blank = torch.tensor([0] * 72 + [1, 2] * 12), torch.zeros_like(IMAGES)
    descent = Prior(epochs=40, learning_rate=1, momentum=0, decay_epochs=(), dropout=0, balance=balance)
    learner, train = PriorLearner(linear, descent, cross_entropy), Training(sigma=0, radius=0, batch_size=96)
    Trainer(learner, blank, labels, train, descent, Stream((0,))).run("test", Checkpoint())
    assert linear(blank[:1].float()).softmax(1)[0].tolist() == pytest.approx(expected, abs=0.01)
