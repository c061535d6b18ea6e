"""Run one shard of trials, and store their raw counts of noisy votes."""

from pathlib import Path

import numpy as np

from pacsmooth.certifying.notes import unreachable_note
from pacsmooth.certifying.trials import run_both_readings, run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.devices import CPU, effective_precision
from pacsmooth.nets.probes import collapse_warning
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import log
from pacsmooth.runtime.files import Json, write_json
from pacsmooth.settings.stages import GivenPriorSettings, TrialSettings
from pacsmooth.steps.counts import joined_precisions, stored_certifier
from pacsmooth.steps.design import design_record
from pacsmooth.steps.networks import job_device, read_model, votes_on_gpu
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def certify(store: Store, stage: Stage[TrialSettings], checkpoint: Checkpoint) -> Json:
    """Run this job's trials, which each classify noisy copies of an image, and write the vote counts.

    The trials' plan is written beside them in the stage's folder. Return entries for the stage's record.json,
    such as the precision and the inference engine that really ran.
    """
    settings, folder = stage.settings, store.folder(stage)
    device = job_device(checkpoint, wants_gpu=votes_on_gpu(stage))
    data, readings = artifacts.open_dataset(store, stage), samples.readings_for(store, stage, settings)
    examples = select_examples(data, readings.by_group)
    of_both = select_examples(data, readings.concatenated)
    if not len(examples):  # These are test trials, and the data have no test part.
        return {}
    certifier = stored_certifier(store, stage, len(examples), examples.labels)
    if settings.shard == 0:
        artifacts.write_csv(folder / artifacts.LABELS, ["label"], examples.labels[:, None])
    write_json(folder / artifacts.CERTIFIER, design_record(settings, certifier))
    facts: Json = {"precision": effective_precision(device, settings.precision)}

    def cast_votes(trials: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Run these trials on the images with these indices, and return a row of counts for each trial.

        How they ran is added to `facts`. If training diverged, no vote is cast, and every count is −1.
        """
        if artifacts.ancestor_diverged(store, stage) or not len(trials):
            return np.full((len(trials), len(certifier.columns)), -1)
        model = read_model(store, stage.weights)
        voter = fastest_voter(model, of_both.images, device, settings.precision, certifier)
        notes = [voter.engine.note]
        if stage.weights.is_a(GivenPriorSettings) and not (settings.shard or settings.by_class):
            notes.append(collapse_warning(model, examples.images, examples.labels, settings.sigma, device))
        facts.update(engine=voter.engine.name, notes=list(filter(None, notes)))
        unreachable = None if settings.shard else unreachable_note(certifier)
        for note in filter(None, [*notes, unreachable and unreachable.text()]):
            log.warning(f"Warning: {note}")
        with checkpoint.stopping_on_signals():
            counts = run_trials(
                certifier, trials, voter, of_both.labels, stage.stream, checkpoint, stage.id, images
            )
        facts["precision"] = joined_precisions(voter.precisions_used)
        if device != CPU:
            facts["arrangement"] = {"batch_size": voter.batch_size, "channels_last": voter.channels_last}
        return counts

    # `verify --max-bound` may name a file in which an earlier release stored these very trials by group.
    known = artifacts.read_integer_csv(Path(stage.context["counts"])) if "counts" in stage.context else None
    trials = certifier.shard(settings.shard, settings.shards)
    columns = ["trial", "example", *certifier.columns]
    by_group, by_image = run_both_readings(certifier, trials, readings, cast_votes, known)
    artifacts.write_csv(folder / artifacts.COUNTS, columns, by_group)
    if readings.differs.any():
        artifacts.write_csv(folder / artifacts.COUNTS_BY_IMAGE, columns, by_image)
    return facts


if __name__ == "__main__":
    build_stage(TrialSettings, certify)
