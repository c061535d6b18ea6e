import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.attack import pgd
from pacsmooth.nets.convnet import ConvNet, Dropout, ImageConv, Normalize
from pacsmooth.settings.choices import MODELS

few = settings(max_examples=40, deadline=None, derandomize=True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [("mnist_paper", (1, 28, 28), 1_199_882), ("cifar10_paper", (3, 32, 32), 10_244_042)],
)
def test_the_papers_networks_have_the_papers_weight_counts(name, shape, weights):
    network = ConvNet(architecture(name, shape), shape, 10)
    assert sum(weight.numel() for weight in network.parameters()) == weights
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    assert len(norms) == (11 if name == "cifar10_paper" else 0)


@pytest.mark.parametrize("name", list(MODELS))
def test_the_planned_cost_is_the_counted_one(name):
    shape = (3, 32, 32)
    with FlopCounterMode(display=False) as counter:
        ConvNet(architecture(name, shape), shape, 2).eval()(torch.rand(1, *shape))
    assert architecture(name, shape).flops(shape) == pytest.approx(counter.get_total_flops(), rel=0.01)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 90), (3, 224, 224)])
@pytest.mark.parametrize("name", ["generic", "silu_small", "silu_medium"])
def test_the_generic_networks_take_any_image(name, shape):
    assert ConvNet(architecture(name, shape), shape, 7).eval()(torch.rand(2, *shape)).shape == (2, 7)


def test_random_weights_are_truncated_normals_with_zero_biases():
    layer = ConvNet(architecture("mnist_small", (1, 28, 28)), (1, 28, 28), 10).head[0]
    scaled = layer.weight.detach() * layer.in_features**0.5
    assert scaled.abs().max() <= 2 + 1e-6
    assert scaled.std() == pytest.approx(0.8796, abs=0.01)
    assert not layer.bias.any()


@few
@given(*(st.integers(*ends) for ends in [(1, 3), (1, 6), (1, 4), (0, 2), (6, 13), (6, 13)]))
def test_the_fast_image_gradient_is_the_true_one(channels, kernel, stride, padding, height, width):
    conv = ImageConv(channels, 4, kernel, stride, padding).requires_grad_(False)
    images = torch.randn(2, channels, height, width, requires_grad=True)
    fast, plain = (
        torch.autograd.grad(output.square().sum(), images)[0]
        for output in (conv(images), nn.Conv2d.forward(conv, images))
    )
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)


def test_normalisation_standardises_each_channel():
    images = (torch.rand(50, 3, 4, 5) * torch.tensor([50, 100, 250]).view(3, 1, 1)).byte()
    layer = Normalize(3)
    layer.fit(images.numpy())
    output = layer(images / 255)
    np.testing.assert_allclose(output.mean((0, 2, 3)), 0, atol=1e-4)
    np.testing.assert_allclose(output.std((0, 2, 3)), 1, atol=1e-2)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.2)(torch.ones(100_000))
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert Dropout(0.2).eval()(torch.ones(9)).tolist() == [1] * 9


@pytest.mark.parametrize("confidence", [1.0, 1e-25])
def test_pgd_finds_the_best_attack_on_a_linear_model(confidence):
    direction = torch.randn(16)
    direction /= direction.norm()

    def forward(images):
        margin = images.flatten(1) @ direction * confidence
        return torch.stack([margin, -margin], 1)

    images, noise = torch.full((1, 1, 4, 4), 0.5), 0.1 * torch.randn(1, 3, 1, 4, 4)
    attacked = pgd(forward, images, torch.tensor([0]), noise, 0.3, 4)
    torch.testing.assert_close((attacked - images).flatten(), -0.3 * direction)


def test_pgd_says_when_a_model_has_no_gradient():
    linear, images = nn.Linear(16, 3), torch.rand(1, 1, 4, 4)
    with pytest.raises(ValueError, match="radius: 0"):
        pgd(lambda x: linear(x.detach().flatten(1)), images, torch.tensor([0]), images[None], 1, 1)


@few
@given(st.sampled_from([0, 0.1, 1, 50]), st.integers(1, 4), st.sampled_from([0, 1, float("nan")]))
def test_pgd_stays_finite_in_the_ball_and_in_the_box(radius, steps, scale):
    linear, images = nn.Linear(16, 3), torch.rand(5, 1, 4, 4)
    noise, labels = torch.randn(5, 2, 1, 4, 4), torch.zeros(5, dtype=torch.int64)
    attacked = pgd(lambda x: linear(x.flatten(1)) * scale, images, labels, noise, radius, steps)
    assert ((attacked >= 0) & (attacked <= 1)).all()
    assert (attacked - images).flatten(1).norm(dim=1).max() <= radius + 1e-5
    assert torch.equal(attacked, images) == (radius == 0 or scale != 1)
    assert linear.weight.grad is None
