"""Logits, gradients and the shares of votes on the device, against the CPU's."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.gpu.findings import Findings
from benchmarks.gpu.report import AGREEMENT
from benchmarks.gpu.sizes import DATA, Size
from benchmarks.gpu.stand_ins import CLASSES, PRECISIONS, STREAM, stand_in_images, untrained_network
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.nets.devices import choose_device, inference
from pacsmooth.nets.posterior import Posterior
from pacsmooth.settings.fields import Precision

SIGMA, BATCH, BALLOTS = 0.5, 32, 8
# The limit of float32 lies under TF32's rounding, so a card that rounds unasked fails.
LOGIT_LIMITS = {"float32": 5e-5, "tf32": 1e-2, "bfloat16": 1e-1}
# Rounding flips a few ReLUs, so a gradient errs by about the square root of what logits do.
GRADIENT_LIMITS = {"float32": 2e-2, "default": 0.3}
STANDARD_ERRORS = 6


def compare(findings: Findings, size: Size) -> None:
    for data in DATA:
        name = size.networks[data]
        with findings.attempt(f"Comparing {name}"):
            network, (image, _) = untrained_network(size, data), stand_in_images(data, 1)
            for what, precision, gap, limit in gaps(network, image, size.compared_votes, choose_device()):
                row = {"network": name, "of": what, "precision": precision, "gap": gap, "limit": limit}
                findings.add(AGREEMENT, row)
                if not gap <= limit:
                    findings.fail(f"The {what} of {name} in {precision} differ from the CPU's by {gap:.2g}.")


def gaps(
    network: nn.Module, image: np.ndarray, votes: int, device: torch.device
) -> Iterator[tuple[str, str, float, float]]:
    """What was compared, in which precision, the gap and its limit. `image` is a batch of one."""
    noise = np.random.default_rng(1).normal(0, SIGMA, (votes, *image.shape[1:]))
    noisy = torch.from_numpy(image / 255 + noise).float()
    exact_network, exact_batch = copy.deepcopy(network).double(), noisy[:BATCH].double()
    moved, batch = copy.deepcopy(network).to(device), noisy[:BATCH].to(device)

    exact_logits = exact_network(exact_batch).detach()
    for precision in PRECISIONS:
        with inference(device, precision):
            logits = moved(batch)
        yield "logits", precision, _relative_error(logits, exact_logits), LOGIT_LIMITS[precision]

    exact_gradients = _gradients(exact_network, exact_batch)
    for name, limit in GRADIENT_LIMITS.items():
        with with_gradients(device, "float32") if name == "float32" else nullcontext():
            gradients = _gradients(moved, batch)
        for what, gradient in gradients.items():
            yield what, name, _relative_error(gradient, exact_gradients[what]), limit

    with torch.no_grad():
        # An untrained network gives one class every vote, until its logits are centred.
        list(network.parameters())[-1].sub_(exact_logits.mean(0))
        chosen = torch.cat([network(part).argmax(1) for part in noisy.split(256)])
    expected = np.bincount(chosen.numpy(), minlength=CLASSES)
    for precision in PRECISIONS:
        counts = _votes(network, image, votes, device, precision)
        gap = np.abs(counts - expected) / np.sqrt(np.maximum(1, counts + expected))
        yield "votes", precision, float(gap.max()), STANDARD_ERRORS


@contextmanager
def with_gradients(device: torch.device, precision: Precision) -> Iterator[None]:
    """The certifiers' arithmetic, for a backward pass too."""
    with inference(device, precision), torch.enable_grad():
        yield


def _gradients(network: nn.Module, batch: Tensor) -> dict[str, Tensor]:
    batch = batch.clone().requires_grad_()
    loss = F.cross_entropy(network(batch), torch.arange(len(batch), device=batch.device) % CLASSES)
    of_images, *of_weights = torch.autograd.grad(loss, [batch, *network.parameters()])
    return {"image gradients": of_images, "weight gradients": torch.cat([w.flatten() for w in of_weights])}


def _votes(
    network: nn.Module, image: np.ndarray, votes: int, device: torch.device, precision: Precision
) -> np.ndarray:
    """By class, from a posterior of no width, which is one network whatever the device draws."""
    posterior = Posterior(network)
    posterior.fix(posterior.prior_mean, torch.zeros_like(posterior.prior_mean))
    voter = Voter(posterior, image, SIGMA, device, precision)
    voter.open([Ballot(0, STREAM.child("weights", i), STREAM.child("noise", i)) for i in range(BALLOTS)])
    return np.asarray(voter.count(np.arange(BALLOTS), votes // BALLOTS).sum(0))


def _relative_error(found: Tensor, exact: Tensor) -> float:
    return float((found.cpu().double() - exact).norm() / exact.norm())
