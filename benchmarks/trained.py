"""The vote probabilities of a trained posterior, estimated from its run's stored trials."""

from pathlib import Path

import numpy as np

from benchmarks.tightness import Model
from pacsmooth.certifying.sequential import Sequential
from pacsmooth.runs.folder import open_run
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.steps.counts import StoredTrials, trial_shards


def read_run(folder: Path) -> Model:
    """Each trial that counted for all radii gives its share of right votes at its last look."""
    store, run, certificate = open_run(folder)
    trials = StoredTrials.open(store, trial_shards(run.parents[0], run.find(TrialSettings).settings.subset))
    certifier = trials.certifier
    if not isinstance(certifier, Sequential) or certificate.diverged or certificate.sigma != 0.5:
        raise SystemExit(f"{folder} is not a finished sequential run at σ=0.5.")
    rows = np.concatenate([trials.rows(shard) for shard in trials.shards])
    counts = rows[rows[:, 0] < min(certifier.trials), 2:]
    votes = np.array(certifier.schedule.looks)[(counts >= 0).sum(axis=1) - 1]
    return Model(counts.max(axis=1) / votes, certificate.n, certificate.kl or 0)
