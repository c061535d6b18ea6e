"""Choosing the fastest way to vote: the engine, and on a GPU the batch's size and memory layout.

A rule chooses the engine and no clock, so that a repeated run gets the same one. A short measurement chooses
the size and the layout, which change no trial's noise.
"""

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

log = logging.getLogger(__name__)

# Costs are in operations of a forward pass. A vote has this cost whatever its network.
_VOTE_COST = 1e6
# It takes this much work to repay a conversion to ONNX, and a session for each draw of the weights.
_CONVERSION_COST, _CONVERSION_COST_A_WEIGHT, _SESSION_COST_A_WEIGHT = 3e10, 2e4, 2000
# An empty session costs as much as this many weights.
_EMPTY_SESSION_WEIGHTS = 100_000
# ONNX Runtime convolves one image at a time, which is slow where a kernel meets fewer positions.
_FEWEST_POSITIONS = 8

_SECONDS_A_TIMING = 0.1
# A smaller batch serves fewer short looks at once, so it must be this much faster on a long one.
_CLEAR_GAIN = 1.05

_Clock = Callable[[], float]


def fastest_voter(
    model: nn.Module,
    images: np.ndarray,
    device: torch.device,
    precision: Precision,
    certifier: Certifier[Any],
) -> Voter:
    """Return a Voter, which classifies noisy copies of `images`, set up to run the certifier's trials fast.

    It gets the likely faster of torch and ONNX Runtime, and on a GPU the fastest batch size and memory
    layout.
    """
    engine = choose_engine(model, images.shape[1:], device, precision, certifier)
    voter = Voter(model, images, certifier.task.sigma, device, precision, engine)
    if device.type == "cuda":
        tune_arrangement(voter)
    return voter


def choose_engine(
    model: nn.Module, shape: Shape, device: torch.device, precision: str, certifier: Certifier[Any]
) -> str:
    """Return ONNX_RUNTIME if the model is ONNX, or if on a CPU the votes repay converting it. Else TORCH.

    `shape` is that of one image. The rule looks at all of the certifier's trials, so that all the jobs that
    share them make the same choice.
    """
    network = composed_network(model)
    if is_onnx(network.network):
        return ONNX_RUNTIME
    if device.type != "cpu" or precision == "bfloat16":
        return TORCH
    try:
        counts = count_products(network, shape)
    except Exception:  # A layer may not be what its class suggests.
        return TORCH
    weights = counts.weights
    trial_cost = certifier.typical_votes() * (_VOTE_COST + 2 * counts.products)
    repays = certifier.total * trial_cost > _CONVERSION_COST + _CONVERSION_COST_A_WEIGHT * weights
    if isinstance(model, Posterior):
        repays &= trial_cost > _SESSION_COST_A_WEIGHT * (weights + _EMPTY_SESSION_WEIGHTS)
    suits = counts.conv_products >= _FEWEST_POSITIONS * counts.conv_weights
    return ONNX_RUNTIME if repays and suits else TORCH


@dataclass(frozen=True)
class Timing:
    """A Timing is the measured speed of voting with one batch size and memory layout."""

    batch_size: int
    channels_last: bool
    votes_a_second: float


def tune_arrangement(voter: Voter, clock: _Clock = time.perf_counter) -> Timing:
    """Time the voter's batch sizes and layouts, set it to the fastest that fits, and return that Timing."""
    layouts = (True, False) if voter.takes_channels_last else (False,)
    timings = [timing for layout in layouts for timing in _time_batch_sizes(voter, layout, clock)]
    if not timings:
        raise torch.OutOfMemoryError("The GPU is out of memory with a batch of one image. Use a larger card.")
    best = max(timings, key=lambda timing: timing.votes_a_second)
    voter.arrange(best.batch_size, best.channels_last)
    log.debug(f"Chose {best} among {timings}")
    return best


def _time_batch_sizes(voter: Voter, channels_last: bool, clock: _Clock) -> Iterator[Timing]:
    """Yield a Timing for the largest batch that fits in memory, and for each halving while that is faster."""
    fastest = 0.0
    for halvings in range(voter.block_size.bit_length()):
        try:
            voter.arrange(voter.block_size >> halvings, channels_last)
            rate = _votes_a_second(voter, clock)
        except torch.OutOfMemoryError:
            continue
        if rate <= _CLEAR_GAIN * fastest:
            return
        fastest = rate
        yield Timing(voter.batch_size, channels_last, rate)


def _votes_a_second(voter: Voter, clock: _Clock) -> float:
    """Measure how many votes a second the voter casts as it is arranged now.

    `count` waits for the device. Its first call is not timed, since that loads and picks the kernels.
    """
    only = np.zeros(1, np.int64)
    look = voter.block_size - voter.block_size % voter.batch_size
    voter.open([Ballot(0, PROBE, PROBE)])
    voter.count(only, voter.batch_size)
    start, votes = clock(), 0
    while not votes or clock() - start < _SECONDS_A_TIMING:
        voter.count(only, look)
        votes += look
    return votes / (clock() - start)
