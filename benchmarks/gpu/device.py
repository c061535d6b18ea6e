"""The parts of `make gpu` that describe the device, and compare its arithmetic with the CPU's."""

import copy
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.gpu.report import AGREEMENT, MACHINE, Findings
from benchmarks.gpu.sizes import DATA_SETS, Json, Size
from benchmarks.gpu.stand_ins import CLASSES, PRECISIONS, STREAM, stand_in_images, untrained_network
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.nets.cuda import gpu_problem
from pacsmooth.nets.devices import choose_device, device_name, has_tf32, inference, to_device, to_unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.provenance import commits, versions
from pacsmooth.settings.fields import Precision

SIGMA, BATCH, BALLOTS = 0.5, 32, 8
# The limit of float32 lies under TF32's rounding, so a card that rounds unasked fails.
LOGIT_LIMITS = {"float32": 5e-5, "tf32": 1e-2, "bfloat16": 1e-1}
# Rounding flips a few ReLUs, so a gradient errs by about the square root of what logits do.
GRADIENT_LIMITS = {"float32": 2e-2, "default": 0.3}
# A class's counts of votes may differ by this many standard errors.
VOTE_LIMIT = 6


class Gap(NamedTuple):
    """How far one quantity on the device, in one precision, is from the CPU's, and how far it may be."""

    quantity: str
    precision: str
    gap: float
    limit: float


def warm_up(findings: Findings, size: Size) -> None:
    """Load the libraries and the device's kernels once, or record a failure if a needed GPU is unusable.

    A new machine may take minutes to read them from its disk, which no timed part should pay for.
    """
    if size.device == "cuda" and (problem := gpu_problem()):
        findings.add_failure(f"There is no usable GPU. {problem} To try this on the CPU: make gpu SIZE=tiny")
        return
    for module in ("benchmarks.gpu.timing", "benchmarks.gpu.pipeline"):
        import_module(module)
    device = choose_device()
    for data in DATA_SETS:
        network, (images, _) = untrained_network(size, data), stand_in_images(data, 2)
        for precision in PRECISIONS:
            with precision_with_gradients(device, precision):
                _gradients(network.to(device), to_unit_range(to_device(images, device)))


def describe_machine(findings: Findings, size: Size) -> None:
    """Record the device, its memory and the libraries' versions."""
    device = choose_device()
    facts: Json = {"date": time.strftime("%Y-%m-%d"), "device": device_name(device), "cores": os.cpu_count()}
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        facts |= {"GPU GB": total / 1e9, "free GPU GB": free / 1e9, "CUDA": torch.version.cuda}
    facts["TF32"] = "yes" if has_tf32(device) else "no, so tf32 runs as float32"
    facts |= versions() | {"commit": commits().get("pacsmooth")}
    for name, value in facts.items():
        findings.add(MACHINE, {"what": name, "value": value})


def compare_with_cpu(findings: Findings, size: Size) -> None:
    """Add to `findings` how far the device's logits, gradients and noisy predictions are from the CPU's.

    `size` names the networks and the number of noisy copies. A gap above its limit is recorded as a failure.
    """
    for data in DATA_SETS:
        name = size.networks[data]
        with findings.catching_errors(f"Comparing {name}"):
            network, (image, _) = untrained_network(size, data), stand_in_images(data, 1)
            gaps = gaps_from_cpu(network, image, size.compared_votes, choose_device())
            for quantity, precision, gap, limit in gaps:
                row = {"network": name, "of": quantity, "precision": precision, "gap": gap, "limit": limit}
                findings.add(AGREEMENT, row)
                if not gap <= limit:
                    findings.add_failure(
                        f"The {quantity} of {name} in {precision} differ from the CPU's by {gap:.2g}."
                    )


def gaps_from_cpu(network: nn.Module, image: np.ndarray, votes: int, device: torch.device) -> Iterator[Gap]:
    """Yield how far the device is from the CPU in logits, gradients and class counts, in each precision.

    The inputs are `votes` noisy copies of `image`, which is a uint8 batch of one. Logits and gradients give a
    relative error against float64, and the counts the largest difference of a class in standard errors. The
    network's last bias is changed in place.
    """
    noise = np.random.default_rng(1).normal(0, SIGMA, (votes, *image.shape[1:]))
    noisy = torch.from_numpy(image / 255 + noise).float()
    exact_network, exact_batch = copy.deepcopy(network).double(), noisy[:BATCH].double()
    on_device, batch = copy.deepcopy(network).to(device), noisy[:BATCH].to(device)

    exact_logits = exact_network(exact_batch).detach()
    for precision in PRECISIONS:
        with inference(device, precision):
            logits = on_device(batch)
        yield Gap("logits", precision, _relative_error(logits, exact_logits), LOGIT_LIMITS[precision])

    exact_gradients = _gradients(exact_network, exact_batch)
    for name, limit in GRADIENT_LIMITS.items():
        with precision_with_gradients(device, "float32") if name == "float32" else nullcontext():
            gradients = _gradients(on_device, batch)
        for quantity, gradient in gradients.items():
            yield Gap(quantity, name, _relative_error(gradient, exact_gradients[quantity]), limit)

    with torch.no_grad():
        # An untrained network gives one class every vote, until its logits are centred.
        list(network.parameters())[-1].sub_(exact_logits.mean(0))
        cpu_answers = torch.cat([network(part).argmax(1) for part in noisy.split(256)])
    cpu_counts = np.bincount(cpu_answers.numpy(), minlength=CLASSES)
    for precision in PRECISIONS:
        counts = _count_votes(network, image, votes, device, precision)
        gap = np.abs(counts - cpu_counts) / np.sqrt(np.maximum(1, counts + cpu_counts))
        yield Gap("votes", precision, float(gap.max()), VOTE_LIMIT)


def take_peak_gpu_memory(device: torch.device) -> Json:
    """Return {"peak GPU GB": the most that tensors took since the last call}, or {} on a CPU."""
    if device.type != "cuda":
        return {}
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return {"peak GPU GB": peak / 1e9}


@contextmanager
def precision_with_gradients(device: torch.device, precision: Precision) -> Iterator[None]:
    """Within the block, compute in this precision as the certifiers do, but with gradients turned on."""
    with inference(device, precision), torch.enable_grad():
        yield


def _gradients(network: nn.Module, batch: Tensor) -> dict[str, Tensor]:
    """Return the "image gradients" and the flat "weight gradients" of a cross-entropy on arbitrary labels."""
    batch = batch.clone().requires_grad_()
    loss = F.cross_entropy(network(batch), torch.arange(len(batch), device=batch.device) % CLASSES)
    of_images, *of_weights = torch.autograd.grad(loss, [batch, *network.parameters()])
    return {"image gradients": of_images, "weight gradients": torch.cat([w.flatten() for w in of_weights])}


def _count_votes(
    network: nn.Module, image: np.ndarray, votes: int, device: torch.device, precision: Precision
) -> np.ndarray:
    """Classify about `votes` noisy copies of the image as certifying does, and return each class's count.

    The network is wrapped as a posterior of zero variance, so that it is the same whatever weights the device
    draws.
    """
    posterior = Posterior(network)
    posterior.set_stored(posterior.prior_mean, torch.zeros_like(posterior.prior_mean))
    voter = Voter(posterior, image, SIGMA, device, precision)
    voter.open([Ballot(0, STREAM.child("weights", i), STREAM.child("noise", i)) for i in range(BALLOTS)])
    return np.asarray(voter.count(np.arange(BALLOTS), votes // BALLOTS).sum(0))


def _relative_error(computed: Tensor, exact: Tensor) -> float:
    """Return the L2 norm of the difference between the tensors, divided by the L2 norm of `exact`."""
    return float((computed.cpu().double() - exact).norm() / exact.norm())
