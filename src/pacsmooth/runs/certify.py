"""The work of one shard of trials."""

import numpy as np

from pacsmooth.certifying.trials import run_trials
from pacsmooth.nets.stored import job_device, read_model
from pacsmooth.nets.voting import Voter
from pacsmooth.runs.bound import planned_certifier
from pacsmooth.runtime.files import Json, write_json
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import FORMAT, Store


def count_votes(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    settings, device = stage.settings, job_device(checkpoint)
    examples = artifacts.subset(store, stage, artifacts.dataset(store, stage))
    if not len(examples):  # Data without a test set.
        return {}
    certifier = planned_certifier(settings, len(examples))
    trials = artifacts.shard_of(stage, certifier.total)
    if artifacts.diverged(store, stage):
        counts = np.full((len(trials), len(certifier.columns)), -1)
    else:
        model = read_model(store, stage.parents[0])
        voter = Voter(model, examples.images, settings["sigma"], device, settings["precision"])
        with checkpoint.on_signals():
            counts = run_trials(certifier, trials, voter, examples.labels, stage.stream, checkpoint, stage.id)
    rows = np.column_stack([trials, certifier.examples(trials, stage.stream), counts])
    artifacts.write_table(
        store.folder(stage) / artifacts.COUNTS, ["trial", "example", *certifier.columns], rows
    )
    write_json(store.folder(stage) / artifacts.CERTIFIER, {"format": FORMAT, **certifier.to_json()})
    return {}
