"""Choosing σ for a trained network, on examples that its certificate then leaves out."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.data.dataset import Examples
from pacsmooth.nets.modules import device_for
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream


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
