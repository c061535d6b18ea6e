"""The work of one shard of trials."""

import numpy as np

from pacsmooth.certifying.certifiers import Algorithm1, Certifier, Sequential
from pacsmooth.certifying.trials import run_trials
from pacsmooth.checkpoint import Checkpoint
from pacsmooth.files import Json, write_json
from pacsmooth.nets.devices import device_name
from pacsmooth.nets.voting import Voter
from pacsmooth.pipeline import artifacts
from pacsmooth.pipeline.models import job_device, read_model
from pacsmooth.pipeline.stage import Stage
from pacsmooth.pipeline.store import FORMAT, Store
from pacsmooth.stats.design import design


def count_votes(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    settings, device = stage.settings, job_device()
    examples = artifacts.subset(store, stage, artifacts.dataset(store, stage))
    if not len(examples):  # Data without a test set.
        return {}
    certifier = _certifier(settings, len(examples))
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
    return {"device": device_name(device)}


def _certifier(settings: Json, n: int) -> Certifier:
    sigma, radii = settings["sigma"], tuple(settings["radii"])
    if settings["method"] == Algorithm1.name:
        sizes = (settings[key] for key in ("weight_draws", "selection_votes", "votes", "vote_alpha"))
        return Algorithm1(sigma, radii, n, *sizes)
    distinct = settings["subset"] == "holdout"
    trials = min(n, settings["trials"]) if distinct else settings["trials"]
    return Sequential(design(sigma, radii, trials, settings["alpha"], settings["max_votes"]), n, distinct)
