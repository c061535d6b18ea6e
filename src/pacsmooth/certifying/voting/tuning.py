"""A short measurement that chooses a voter's layout and batch. Neither changes any trial's noise."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pacsmooth.certifying.voting.voter import PROBE, Ballot, Voter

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
