"""Run one shard of trials, and store their raw counts of noisy votes."""

import numpy as np

from pacsmooth.certifying.engine_choice import fastest_voter
from pacsmooth.certifying.lookup import design_record, planned_certifier
from pacsmooth.certifying.trials import run_trials
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.stored import job_device, read_model
from pacsmooth.runtime.console import log
from pacsmooth.runtime.files import Json, write_json
from pacsmooth.settings.stages import OnnxTrialSettings, TrialSettings
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def certify(store: Store, stage: Stage[TrialSettings], checkpoint: Checkpoint) -> Json:
    settings, folder = stage.settings, store.folder(stage)
    device = job_device(checkpoint, wants_gpu=not stage.has(OnnxTrialSettings))
    examples = artifacts.subset(store, stage, artifacts.dataset(store, stage))
    if not len(examples):  # Data without a test set.
        return {}
    certifier = planned_certifier(artifacts.trial_settings(store, stage), stage.stream, len(examples))
    write_json(folder / artifacts.CERTIFIER, design_record(settings, certifier))
    trials = artifacts.shard_of(stage, certifier.total)

    facts = {}
    if artifacts.diverged(store, stage):
        counts = np.full((len(trials), len(certifier.columns)), -1)
    else:
        model = read_model(store, stage.parents[0])
        voter = fastest_voter(model, examples.images, device, settings.precision, certifier)
        facts["engine"] = voter.engine.name
        if voter.engine.note:
            log.warning(voter.engine.note)
        with checkpoint.on_signals():
            counts = run_trials(certifier, trials, voter, examples.labels, stage.stream, checkpoint, stage.id)

    rows = np.column_stack([trials, certifier.examples(trials, stage.stream), counts])
    artifacts.write_table(folder / artifacts.COUNTS, ["trial", "example", *certifier.columns], rows)
    return facts


if __name__ == "__main__":
    build_stage(TrialSettings, certify)
