"""Which engine is likely to be fastest. A rule decides and no clock, so a repeated run gets the same one."""

from typing import Any

import numpy as np
import torch
from torch import nn

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.voting.engines import ONNX_RUNTIME, TORCH
from pacsmooth.certifying.voting.tuning import tune
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.flops import count_products
from pacsmooth.nets.modules import is_onnx
from pacsmooth.nets.posterior import Posterior
from pacsmooth.settings.fields import Precision

# Costs, in operations of a forward pass: of a vote whatever its network, and what it takes to repay a
# conversion, or a session for each draw of the weights.
VOTE, CONVERSION, CONVERSION_A_WEIGHT, SESSION_A_WEIGHT = 1e6, 3e10, 2e4, 2000
# An empty session costs as much as this many weights.
SESSION_WEIGHTS = 100_000
# ONNX Runtime convolves one image at a time, which is slow where a kernel meets fewer positions.
FEWEST_POSITIONS = 8


def fastest_voter(
    model: nn.Module,
    images: np.ndarray,
    device: torch.device,
    precision: Precision,
    certifier: Certifier[Any],
) -> Voter:
    """On a GPU, a short measurement also chooses its layout and its batch."""
    engine = choose_engine(model, images.shape[1:], device, precision, certifier)
    voter = Voter(model, images, certifier.task.sigma, device, precision, engine)
    if device.type == "cuda":
        tune(voter)
    return voter


def choose_engine(
    model: nn.Module, shape: Shape, device: torch.device, precision: str, certifier: Certifier[Any]
) -> str:
    """It looks at all of the certifier's trials, so that each shard makes the same choice."""
    if is_onnx(model):
        return ONNX_RUNTIME
    if device.type != "cpu" or precision == "bfloat16":
        return TORCH
    network = model.network if isinstance(model, Posterior) else model
    try:
        counts = count_products(network, shape)
    except Exception:  # Layers that are not what their class suggests.
        return TORCH
    weights = counts["weights"]
    a_trial = certifier.typical_votes() * (VOTE + 2 * counts["products"])
    repays = certifier.total * a_trial > CONVERSION + CONVERSION_A_WEIGHT * weights
    if isinstance(model, Posterior):
        repays &= a_trial > SESSION_A_WEIGHT * (weights + SESSION_WEIGHTS)
    suits = counts["convolved"] >= FEWEST_POSITIONS * counts["kernels"]
    return ONNX_RUNTIME if repays and suits else TORCH
