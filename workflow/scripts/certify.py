"""Run one shard of trials, and store their raw counts of noisy votes."""

import numpy as np

from pacsmooth.certifying.notes import unreachable_note
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.devices import CPU, precision_on
from pacsmooth.nets.probes import collapse_warning
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import log
from pacsmooth.runtime.files import Json, write_json
from pacsmooth.settings.stages import GivenPriorSettings, TrialSettings
from pacsmooth.steps.certifiers import design_record
from pacsmooth.steps.counts import stored_certifier
from pacsmooth.steps.networks import job_device, read_model, votes_on_gpu
from pacsmooth.steps.precisions import named_together
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def certify(store: Store, stage: Stage[TrialSettings], checkpoint: Checkpoint) -> Json:
    settings, folder = stage.settings, store.folder(stage)
    device = job_device(checkpoint, wants_gpu=votes_on_gpu(stage))
    examples = samples.examples_for(store, stage, artifacts.dataset(store, stage))
    if not len(examples):  # Data without a test set.
        return {}
    certifier = stored_certifier(store, stage, len(examples), examples.labels)
    if settings.shard == 0:
        artifacts.write_table(folder / artifacts.LABELS, ["label"], examples.labels[:, None])
    write_json(folder / artifacts.CERTIFIER, design_record(settings, certifier))
    trials = certifier.shard(settings.shard, settings.shards)

    facts: Json = {"precision": precision_on(device, settings.precision)}
    if artifacts.diverged(store, stage):
        counts = np.full((len(trials), len(certifier.columns)), -1)
    else:
        model = read_model(store, stage.parents[0])
        voter = fastest_voter(model, examples.images, device, settings.precision, certifier)
        notes = [voter.engine.note]
        if stage.parents[0].has(GivenPriorSettings) and not (settings.shard or settings.by_class):
            notes.append(collapse_warning(model, examples.images, examples.labels, settings.sigma, device))
        facts |= {"engine": voter.engine.name, "notes": list(filter(None, notes))}
        for note in filter(None, [*notes, None if settings.shard else unreachable_note(certifier)]):
            log.warning(f"Warning: {note}")
        with checkpoint.on_signals():
            counts = run_trials(certifier, trials, voter, examples.labels, stage.stream, checkpoint, stage.id)
        facts["precision"] = named_together(voter.precisions_used)
        if device != CPU:
            facts["arrangement"] = {"batch_size": voter.batch_size, "channels_last": voter.channels_last}

    rows = np.column_stack([trials, certifier.examples(trials, stage.stream), counts])
    artifacts.write_table(folder / artifacts.COUNTS, ["trial", "example", *certifier.columns], rows)
    return facts


if __name__ == "__main__":
    build_stage(TrialSettings, certify)
