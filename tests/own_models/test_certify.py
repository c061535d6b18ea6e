"""`pacsmooth.certify` leaves its caller's things alone, and catches the usual mistakes."""

import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pacsmooth
from pacsmooth.nets.modules import hash_state

SMALL = {"sigma": 0.25, "radii": [0, 0.25], "trials": 20}


class Around(nn.Module):
    """A module whose forward pass is `function(self, x)`, with a buffer and a counter to change."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function
        self.register_buffer("seen", torch.zeros(()))
        self.calls = 0

    def forward(self, x):
        return self.function(self, x)


def test_a_good_model_gets_a_useful_certificate(reader, bars):
    certificate = pacsmooth.certify(reader, *bars, sigma=0.25, radii=[0, 0.25])
    assert (certificate.kind, certificate.confidence, certificate.deltas) == (
        "hold-out",
        0.97,
        {"delta": 0.03},
    )
    assert certificate.counts["trials"] == [60, 60]
    assert max(certificate.bound) < 0.1
    assert "never saw" in certificate.notes[-1]


def test_equal_input_in_any_form_gives_equal_counts(reader, bars):
    images, labels = bars
    options = {"sigma": 1.5, "radii": [0, 3.5], "trials": 20, "max_votes": 512}
    first = pacsmooth.certify(reader, images, labels, **options)
    options |= {"sigma": np.float32(1.5), "radii": torch.tensor([0, 3.5]), "trials": np.int64(20)}
    tensors = (torch.from_numpy(images) / 255).requires_grad_(), torch.from_numpy(labels).half()
    second = pacsmooth.certify(reader, *tensors, **options)
    assert (first.counts, first.forward_passes) == (second.counts, second.forward_passes)


@pytest.mark.filterwarnings("ignore:The model collapses")
@pytest.mark.parametrize("wrap", [lambda model: model, pacsmooth.Posterior])
def test_the_callers_things_are_left_alone(reader, bars, wrap):
    network = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(1), nn.Dropout(), reader)
    network[1].bias.requires_grad_(False)
    network[2].eval()
    model, images = wrap(network), torch.from_numpy(bars[0]) / 255

    def state():
        flags = [(each.requires_grad, each.device, each.grad) for each in model.parameters()]
        modes = [each.training for each in model.modules()]
        randomness = torch.get_rng_state().tolist(), random.getstate()
        return hash_state(model), flags, modes, randomness, images.tolist(), torch.is_grad_enabled()

    before = state()
    pacsmooth.certify(model, images, bars[1], **SMALL)
    assert state() == before


def counting(self, x):
    self.calls += 1
    return self.inner(x) + self.calls


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: m.inner(x - x.mean(0)), "rest of the batch"),
        (lambda m, x: m.inner(x - 1e-7 * x.mean().detach()), "rest of the batch"),
        (lambda m, x: m.inner(x / 255 if x.max() > 10 else x), "rest of the batch"),
        (lambda m, x: m.inner(x.clamp(0, 1) if x.max() > 1 else x - 1), "rest of the batch"),
        (lambda m, x: m.inner(x if len(x) < 100 else -x), "rest of the batch"),
        (lambda m, x: m.inner(x) + torch.arange(len(x))[:, None], "rest of the batch"),
        (lambda m, x: m.inner(F.batch_norm(x, None, None, training=True)), "rest of the batch"),
        (lambda m, x: m.inner(F.dropout(x)), "random numbers"),
        (lambda m, x: m.inner(-x if torch.rand(()) < 1e-3 else x), "random numbers"),
        (counting, "different outputs"),
        (lambda m, x: m.inner(x) + 0 * m.seen.add_(1), "changes its own state"),
        (lambda m, x: str(x), "returns str"),
        (lambda m, x: m.inner(x)[:, :2], "only 2 classes"),
        (lambda m, x: m.inner(x[:, :, 1:]), "size and channels"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda model: model, pacsmooth.Posterior])
def test_a_model_that_is_no_fixed_classifier_is_refused(reader, bars, function, message, wrap):
    model = wrap(Around(reader, function))
    randomness = torch.get_rng_state()
    with pytest.raises(ValueError, match=message):
        pacsmooth.certify(model, *bars, **SMALL)
    assert torch.equal(torch.get_rng_state(), randomness)


def test_a_posterior_needs_float32_and_its_logits_first(reader, bars):
    features_first = Around(reader, lambda m, x: (x.flatten(1), m.inner(x)))
    with pytest.raises(ValueError, match="another fits the 3 classes"):
        pacsmooth.certify(pacsmooth.Posterior(features_first), *bars, **SMALL)
    with pytest.raises(ValueError, match=r"model\.float\(\)"):
        pacsmooth.Posterior(reader.double())


def test_a_layer_that_escapes_the_copy_is_refused_before_it_runs(reader, bars):
    norm = nn.BatchNorm2d(1)
    model = Around(nn.ModuleList([norm, reader]), lambda m, x: m.inner[1](norm(x)))
    with pytest.raises(ValueError, match="BatchNorm2d that is not among its submodules"):
        pacsmooth.certify(model, *bars, **SMALL)
    assert norm.num_batches_tracked == 0


def test_a_model_may_refuse_nan(reader, bars):
    def careful(self, x):
        assert x.isfinite().all()
        return self.inner(x)

    assert max(pacsmooth.certify(Around(reader, careful), *bars, **SMALL).bound) < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trials": 61}, "at most 60 trials"),
        ({"trials": 0}, "trials"),
        ({"sigma": 0}, "sigma"),
        ({"sigma": float("nan")}, "sigma"),
        ({"radii": []}, "radii"),
        ({"radii": [-1]}, "radii"),
        ({"radii": 0.5}, "radii"),
        ({"confidence": 97}, "confidence"),
        ({"labels": np.arange(60) % 3 + 1}, "only 3 classes"),
        ({"labels": np.arange(60) % 3 - 1}, "from 0"),
        ({"labels": np.full(60, 1e30)}, "from 0"),
        ({"labels": np.full(60, 0.5)}, "whole numbers"),
        ({"labels": ["cat"] * 60}, "whole numbers"),
        ({"labels": [0, 1]}, "60 images"),
        ({"images": np.full((60, 1, 12, 12), 2.0)}, r"\[0, 1\]"),
        ({"images": np.zeros((60, 12, 12))}, "shape"),
        ({"model": torch.relu}, "nn.Module"),
        ({"model": nn.Sequential(pacsmooth.Posterior(nn.Linear(2, 2)))}, "wraps a Posterior"),
    ],
)
def test_bad_input_is_refused(reader, bars, change, message):
    with pytest.raises(ValueError, match=message):
        pacsmooth.certify(**{"model": reader, "images": bars[0], "labels": bars[1], **SMALL, **change})


def test_a_model_that_cannot_be_copied_is_refused(reader, bars):
    reader.lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot be copied"):
        pacsmooth.certify(reader, *bars, **SMALL)


def test_too_few_votes_give_a_warning_a_note_and_a_bound_of_one(reader, bars):
    with pytest.warns(UserWarning, match="too few votes"):
        certificate = pacsmooth.certify(reader, *bars, sigma=0.25, radii=[0, 0.7], max_votes=64)
    assert certificate.bound[0] < certificate.bound[1] == 1
    assert "too few votes" in certificate.notes[0]


def test_collapse_under_noise_gives_the_hints(reader, bars):
    def brittle(self, x):
        return self.inner(x) - 100 * x.clamp(max=0).sum((1, 2, 3))[:, None] * torch.tensor([1, 0, 0])

    with pytest.warns(
        UserWarning, match="100% of clean.*normalisation as `mean`.*smaller σ.*trained with noise of this σ.$"
    ):
        certificate = pacsmooth.certify(Around(reader, brittle), *bars, **SMALL)
    assert "collapses" in certificate.notes[0]


def test_classes_in_another_order_give_that_hint(reader, bars):
    with pytest.warns(UserWarning, match="numbers the classes"):
        pacsmooth.certify(reader, bars[0], (bars[1] + 1) % 3, **SMALL)
