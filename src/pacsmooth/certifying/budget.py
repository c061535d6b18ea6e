"""Trials whose votes enter no certificate: they fit the real ones to a budget, time a network, or choose σ.

A pilot runs a few trials to learn how fast the network is, and how many votes its examples need: see
"A budget in place of trials" in docs/certificate.md. The effort is the number of trials that a budget would
buy if there were examples enough. A vote probability is the chance that one vote on an example is right.
"""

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
from pacsmooth.certifying.sequential import ScheduledCertifier, Sequential, SequentialSettings, capped_trials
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

# A pilot runs rounds of trials until it has spent this share of the budget, or has reached its limit.
_PILOT_SHARE, _TRIALS_PER_ROUND, _MAX_PILOT_TRIALS = 0.1, 16, 256
_MIN_EFFORT, _MAX_EFFORT, _MAX_VOTE_SCALE = 10, 10**7, 100
_SIMULATED_TRIALS = 2000
# The timing of a network doubles its votes until one round takes this long.
_TIMING_SECONDS = 0.1
# These are the vote probabilities of a typical model, whose examples lie up to 4σ from its boundaries.
TYPICAL_VOTE_PROBABILITIES = ndtr(np.linspace(-1, 4, 100))
# This speed is assumed until the pilot has timed the network.
_ASSUMED_PASSES_PER_MINUTE = 1e6


def fit_trials_to_budget(
    budget: Budget, planned: ScheduledCertifier[Any], voter: Voter, labels: np.ndarray
) -> Json:
    """Run a few pilot trials, and return the settings with which the certifier `planned` fills the budget.

    The settings are `trials` and `vote_scale`, a factor on the most noisy images that one trial classifies.
    The budget is in minutes or forward passes. The pilot takes about a tenth of it, and enters no bound. It
    runs on the voter's images, whose classes are `labels`. For a hold-out certificate, these must not be the
    certified images.
    """
    allowed = budget.passes or _ASSUMED_PASSES_PER_MINUTE * (budget.minutes or 0)
    effort = _affordable_effort(planned, TYPICAL_VOTE_PROBABILITIES, allowed)
    task = replace(planned.task, n=len(labels), holdout=False, stream=planned.task.stream.child("pilot"))
    probabilities, passes, start = list[float](), 0, time.monotonic()
    while len(probabilities) < _MAX_PILOT_TRIALS and passes <= _PILOT_SHARE * allowed:
        task = replace(task, stream=task.stream.child("again"))
        settings = planned.settings.model_copy(update={"trials": max(effort, _TRIALS_PER_ROUND)})
        pilot, trials = type(planned)(settings, task), np.arange(_TRIALS_PER_ROUND)
        rows = run_trials(pilot, trials, voter, labels, task.stream, Checkpoint(), "pilot")
        votes = np.array(pilot.schedule.looks)[(rows >= 0).sum(axis=1) - 1]
        probabilities += (rows.max(axis=1).clip(0) / votes).tolist()
        passes += pilot.forward_passes(rows)
        if budget.minutes:
            allowed = 60 * budget.minutes * passes / (time.monotonic() - start)
            if len(probabilities) == _TRIALS_PER_ROUND:  # The first round replaces the assumed speed.
                effort = _affordable_effort(planned, np.array(probabilities), allowed)
    effort = _affordable_effort(planned, np.array(probabilities), allowed - passes)
    return _settings_for_effort(planned, effort)


def estimate_speed_and_passes(
    certifiers: Sequence[ScheduledCertifier[Any]], voter: Voter
) -> tuple[float, list[float]]:
    """Return (the voter's forward passes a second, the forward passes that each certifier will take).

    The speed is timed on all cores. The certifiers' passes are simulated for a typical model.
    """
    speed = _time_passes_per_second(certifiers[0].task, voter)
    return speed, [_simulate_passes(certifier, TYPICAL_VOTE_PROBABILITIES) for certifier in certifiers]


def estimate_losses(
    network: nn.Module, examples: Examples, sigma: float, radii: Sequence[float]
) -> list[float]:
    """Return, for each radius, the fraction of `examples` that a quick test cannot certify at noise `sigma`.

    The estimates serve to choose σ for a trained network, so its certificate must leave these examples out.
    """
    task = Task(sigma, tuple(radii), len(examples), holdout=True, stream=Stream(("sigma search",)))
    certifier = Sequential(SequentialSettings(trials=task.n, vote_scale=1), task)
    voter = fastest_voter(network, examples.images, device_for(network), "float32", certifier)
    trials = np.arange(task.n)
    rows = run_trials(certifier, trials, voter, examples.labels, task.stream, Checkpoint(), f"σ={sigma:g}")
    losses = certifier.losses(trials, rows)
    return [float(lost) / total for lost, total in zip(losses, certifier.trials, strict=True)]


def _time_passes_per_second(planned: Task, voter: Voter) -> float:
    """Time the voter on its own images, and return how many noisy images it classifies a second.

    `planned` gives σ, the radii and the random stream. Each core gets a group of trials, and the noisy images
    double each round. Only the last round counts, and the earlier ones warm up.
    """
    task = replace(planned, n=len(voter.images), holdout=False, labels=None)
    groups = torch.get_num_threads() if voter.device.type == "cpu" else 1
    trials, labels = np.arange(groups * voter.group_size), np.zeros(task.n, np.int64)
    votes, seconds = 1, 0.0
    while seconds < _TIMING_SECONDS:
        votes *= 2
        certifier = _FixedVotes(Algorithm1Settings(selection_votes=votes, pairs="all"), task)
        start = time.monotonic()
        run_trials(certifier, trials, voter, labels, task.stream, Checkpoint())
        seconds = time.monotonic() - start
    return len(trials) * votes / seconds


class _FixedVotes(Algorithm1):
    """A stand-in certifier for timing, whose trials each cast a fixed number of votes and prove nothing."""

    def run(self, trials: np.ndarray, labels: np.ndarray, count: CountVotes) -> np.ndarray:
        """Cast `selection_votes` votes for each trial, and return two classes' counts as a filler row."""
        return count(np.arange(len(trials)), self.settings.selection_votes)[:, :2]


def _settings_for_effort(planned: ScheduledCertifier[Any], effort: int) -> Json:
    """Return the settings `trials` and `vote_scale` with which `planned` does the work of `effort` trials.

    A hold-out certificate has at most one trial for each example. Effort beyond that raises `vote_scale`, the
    factor on the most noisy images that one trial classifies. A `vote_scale` that the user has set is kept.
    """
    trials = capped_trials(effort, planned.task.n, planned.task.holdout)
    scale = min(_MAX_VOTE_SCALE, round((effort / trials) ** CAP_GROWTH, 2))
    return {"trials": trials, "vote_scale": planned.settings.vote_scale or scale}


def _affordable_effort(planned: ScheduledCertifier[Any], probabilities: np.ndarray, allowed: float) -> int:
    """Return about the most trials' worth of work that fits into `allowed` forward passes, and at least 10.

    The cost is simulated for the certifier `planned`, on examples whose noisy copies are classified rightly
    with these `probabilities`. It grows faster than the trials, since each trial's copies grow with their
    number, so the answer is found by bisection, to within about 5%.
    """
    low, high = _MIN_EFFORT, max(_MIN_EFFORT, min(_MAX_EFFORT, int(allowed / 16)))
    while high > 1.05 * low + 1:
        middle = round(math.sqrt(low * high))
        settings = planned.settings.model_copy(update=_settings_for_effort(planned, middle))
        fits = _simulate_passes(type(planned)(settings, planned.task), probabilities) <= allowed
        low, high = (middle, high) if fits else (low, middle)
    return low


def _simulate_passes(certifier: ScheduledCertifier[Any], probabilities: np.ndarray) -> float:
    """Return the forward passes that all the certifier's trials would take, by simulating some of them.

    Each simulated trial's votes are right with one of the `probabilities`. No network runs.
    """
    trials = np.linspace(0, certifier.total - 1, _SIMULATED_TRIALS).astype(np.int64)
    random = np.random.default_rng(0)
    chances = random.permutation(np.resize(probabilities, len(trials)))
    rows = certifier.play(trials, lambda positions, votes: random.binomial(votes, chances[positions]))
    return certifier.forward_passes(rows) * certifier.total / len(trials)
