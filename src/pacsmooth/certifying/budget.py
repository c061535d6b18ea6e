"""From minutes or forward passes to a number of trials, through a pilot whose votes are then discarded."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr
from torch import nn

from pacsmooth.certifying.algorithm1 import Algorithm1, Algorithm1Settings
from pacsmooth.certifying.protocol import CountVotes, Task
from pacsmooth.certifying.sequential import Scheduled, Sequential, SequentialSettings, at_most
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.certifying.voting.voter import Voter
from pacsmooth.data.dataset import Examples
from pacsmooth.nets.modules import device_for
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Budget
from pacsmooth.stats.design import CAP_GROWTH

PILOT_SHARE, PILOT_ROUND, MOST_PILOT_TRIALS = 0.1, 16, 256
FEWEST_TRIALS, MOST_TRIALS, MOST_VOTE_SCALE = 10, 10**7, 100
SIMULATED_TRIALS = 2000
# A probe doubles its votes until one round takes this long.
PROBE_SECONDS = 0.1
# The shares of right votes of a fair model, whose examples lie up to 4σ from its boundaries.
FAIR_SHARES = ndtr(np.linspace(-1, 4, 100))
# Until the pilot has timed the network.
ASSUMED_PASSES_A_MINUTE = 1e6


def spend(budget: Budget, planned: Scheduled[Any], voter: Voter, labels: np.ndarray) -> Json:
    """The settings with which `planned` costs about what the pilot leaves of the budget.

    The pilot runs on the voter's images. For a hold-out certificate, these must be other than its own.
    """
    allowed = budget.passes or ASSUMED_PASSES_A_MINUTE * (budget.minutes or 0)
    effort = _effort(planned, FAIR_SHARES, allowed)
    task = replace(planned.task, n=len(labels), holdout=False, stream=planned.task.stream.child("pilot"))
    shares, passes, start = list[float](), 0, time.monotonic()
    while len(shares) < MOST_PILOT_TRIALS and passes <= PILOT_SHARE * allowed:
        task = replace(task, stream=task.stream.child("again"))
        pilot = type(planned)(planned.settings.model_copy(update={"trials": max(effort, PILOT_ROUND)}), task)
        rows = run_trials(pilot, np.arange(PILOT_ROUND), voter, labels, task.stream, Checkpoint(), "pilot")
        votes = np.array(pilot.schedule.looks)[(rows >= 0).sum(axis=1) - 1]
        shares += (rows.max(axis=1).clip(0) / votes).tolist()
        passes += pilot.forward_passes(rows)
        if budget.minutes:
            allowed = 60 * budget.minutes * passes / (time.monotonic() - start)
            effort = _effort(planned, np.array(shares), allowed) if len(shares) == PILOT_ROUND else effort
    return _settings(planned, _effort(planned, np.array(shares), allowed - passes))


def estimate_cost(certifiers: Sequence[Scheduled[Any]], voter: Voter) -> tuple[float, list[float]]:
    """The forward passes a second on all cores, and those that each certifier takes on a fair model."""
    return _passes_a_second(certifiers[0].task, voter), [_passes(each, FAIR_SHARES) for each in certifiers]


def _passes_a_second(planned: Task, voter: Voter) -> float:
    """Of the last round, in which each core has a group of trials. The earlier ones warm up."""
    task = replace(planned, n=len(voter.images), holdout=False, labels=None)
    groups = torch.get_num_threads() if voter.device.type == "cpu" else 1
    trials, labels = np.arange(groups * voter.group_size), np.zeros(task.n, np.int64)
    votes, seconds = 1, 0.0
    while seconds < PROBE_SECONDS:
        votes *= 2
        probe, start = _Probe(Algorithm1Settings(selection_votes=votes, pairs="all"), task), time.monotonic()
        run_trials(probe, trials, voter, labels, task.stream, Checkpoint())
        seconds = time.monotonic() - start
    return len(trials) * votes / seconds


class _Probe(Algorithm1):
    """Trials of a fixed number of votes."""

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        return count(np.arange(len(trials)), self.settings.selection_votes)[:, :2]


def _settings(planned: Scheduled[Any], effort: int) -> Json:
    """Once each example of a hold-out certificate has its trial, more effort buys more votes."""
    trials = at_most(effort, planned.task.n, planned.task.holdout)
    scale = min(MOST_VOTE_SCALE, round((effort / trials) ** CAP_GROWTH, 2))
    return {"trials": trials, "vote_scale": planned.settings.vote_scale or scale}


def _effort(planned: Scheduled[Any], shares: np.ndarray, allowed: float) -> int:
    """The most that fits. Costs grow faster than the trials, since a trial's votes grow with them."""
    low, high = FEWEST_TRIALS, max(FEWEST_TRIALS, min(MOST_TRIALS, int(allowed / 16)))
    while high > 1.05 * low + 1:
        middle = round(math.sqrt(low * high))
        low, high = (middle, high) if _simulated_passes(planned, middle, shares) <= allowed else (low, middle)
    return low


def _simulated_passes(planned: Scheduled[Any], effort: int, shares: np.ndarray) -> float:
    certifier = type(planned)(planned.settings.model_copy(update=_settings(planned, effort)), planned.task)
    return _passes(certifier, shares)


def _passes(certifier: Scheduled[Any], shares: np.ndarray) -> float:
    trials = np.linspace(0, certifier.total - 1, SIMULATED_TRIALS).astype(np.int64)
    random = np.random.default_rng(0)
    chances = random.permutation(np.resize(shares, len(trials)))
    rows = certifier.play(trials, lambda positions, votes: random.binomial(votes, chances[positions]))
    return certifier.forward_passes(rows) * certifier.total / len(trials)


# Choosing σ for a trained network, on examples that its certificate then leaves out.


def estimate_losses(
    network: nn.Module, spared: Examples, sigma: float, radii: Sequence[float]
) -> list[float]:
    """The share of these examples that fail each radius, with few votes."""
    task = Task(sigma, tuple(radii), len(spared), holdout=True, stream=Stream(("sigma search",)))
    certifier = Sequential(SequentialSettings(trials=task.n, vote_scale=1), task)
    voter, trials = (
        fastest_voter(network, spared.images, device_for(network), "float32", certifier),
        np.arange(task.n),
    )
    rows = run_trials(certifier, trials, voter, spared.labels, task.stream, Checkpoint(), f"σ={sigma:g}")
    return [
        float(lost) / total
        for lost, total in zip(certifier.losses(trials, rows), certifier.trials, strict=True)
    ]
