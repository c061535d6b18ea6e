"""Which engine is likely to be fastest. A rule decides and no clock, so a repeated run gets the same one."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.voting.engines import ONNX_RUNTIME, TORCH
from pacsmooth.certifying.voting.voter import PROBE, Ballot, Voter
from pacsmooth.nets.architectures import Shape
from pacsmooth.nets.flops import count_products
from pacsmooth.nets.modules import is_onnx
from pacsmooth.nets.posterior import Posterior, composed_network
from pacsmooth.settings.fields import Precision

# A short measurement that chooses a voter's layout and batch. Neither changes any trial's noise.

log = logging.getLogger(__name__)

SECONDS_EACH = 0.1
# A smaller batch serves fewer short looks at once, so it must be this much faster on a long one.
CLEAR_GAIN = 1.05

Clock = Callable[[], float]


@dataclass(frozen=True)
class Timing:
    batch_size: int
    channels_last: bool
    votes_a_second: float


def tune(voter: Voter, clock: Clock = time.perf_counter) -> Timing:
    """The fastest arrangement that fits in memory, which the voter keeps."""
    layouts = (True, False) if voter.takes_channels_last else (False,)
    timings = [timing for layout in layouts for timing in _while_gaining(voter, layout, clock)]
    if not timings:
        raise torch.OutOfMemoryError("The GPU is out of memory with a batch of one image. Use a larger card.")
    best = max(timings, key=lambda timing: timing.votes_a_second)
    voter.arrange(best.batch_size, best.channels_last)
    log.debug(f"Chose {best} among {timings}")
    return best


def _while_gaining(voter: Voter, channels_last: bool, clock: Clock) -> Iterator[Timing]:
    """From the largest batch that fits, and halving it for as long as that pays."""
    fastest = 0.0
    for halvings in range(voter.block_size.bit_length()):
        try:
            voter.arrange(voter.block_size >> halvings, channels_last)
            rate = _votes_a_second(voter, clock)
        except torch.OutOfMemoryError:
            continue
        if rate <= CLEAR_GAIN * fastest:
            return
        fastest = rate
        yield Timing(voter.batch_size, channels_last, rate)


def _votes_a_second(voter: Voter, clock: Clock) -> float:
    """`count` waits for the device. The first call is not timed, since it loads and picks the kernels."""
    only = np.zeros(1, np.int64)
    look = voter.block_size - voter.block_size % voter.batch_size
    voter.open([Ballot(0, PROBE, PROBE)])
    voter.count(only, voter.batch_size)
    start, votes = clock(), 0
    while not votes or clock() - start < SECONDS_EACH:
        voter.count(only, look)
        votes += look
    return votes / (clock() - start)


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
    network = composed_network(model)
    if is_onnx(network.network):
        return ONNX_RUNTIME
    if device.type != "cpu" or precision == "bfloat16":
        return TORCH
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
