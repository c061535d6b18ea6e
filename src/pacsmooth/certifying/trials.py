"""Running trials. A trial's counts depend on its number alone, not on its shard or on what ran before."""

from typing import Any

import numpy as np
import torch

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.voting import Ballot, Voter
from pacsmooth.runtime.progress import Progress
from pacsmooth.runtime.streams import Stream
from pacsmooth.store.checkpoint import Checkpoint


def ballot(certifier: Certifier[Any], trial: int, example: int, stream: Stream) -> Ballot:
    return Ballot(
        example, stream.child("weights", certifier.weight_draw(trial)), stream.child("noise", trial)
    )


def run_trials(
    certifier: Certifier[Any],
    trials: np.ndarray,
    voter: Voter,
    labels: np.ndarray,
    stream: Stream,
    checkpoint: Checkpoint,
    label: str = "certify",
) -> np.ndarray:
    """One row of raw counts for each of `trials`."""
    examples = certifier.examples(trials, stream)
    counts = np.empty((len(trials), len(certifier.columns)), np.int32)
    done = 0
    if saved := checkpoint.load():
        done = len(saved["counts"])
        counts[:done] = saved["counts"]
    progress = Progress(label, len(trials), done)
    while done < len(trials):
        if checkpoint.due():
            checkpoint.save({"counts": counts[:done]})
        group = slice(done, done + voter.group_size)
        pairs = zip(trials[group].tolist(), examples[group].tolist(), strict=True)
        ballots = [ballot(certifier, trial, example, stream) for trial, example in pairs]
        try:
            voter.open(ballots)
            counts[group] = certifier.run(trials[group], labels[examples[group]], voter.count)
        except torch.OutOfMemoryError:
            if not voter.use_less_memory():
                raise
            continue
        done += len(ballots)
        progress.advance(len(ballots))
    return counts
