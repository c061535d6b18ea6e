"""Choose the number of trials that a budget buys, from a few trials that count for nothing."""

from pacsmooth.certifying.budget import fit_trials_to_budget
from pacsmooth.certifying.sequential import ScheduledCertifier
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.data.images.chunks import select_examples
from pacsmooth.jobs.job import build_stage
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.stages import PilotSettings
from pacsmooth.steps.design import planned_certifier
from pacsmooth.steps.networks import job_device, read_model, votes_on_gpu
from pacsmooth.store import artifacts, samples
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def pilot(store: Store, stage: Stage[PilotSettings], checkpoint: Checkpoint) -> Json:
    """Find how many trials fit the budget by running a few, write the choice to pilot.json, and return {}.

    After a training that diverged, the choice is one trial.
    """
    settings, device = stage.settings.trials, job_device(checkpoint, votes_on_gpu(stage))
    certified = samples.indices_for(store, stage, settings)
    shape = artifacts.read_description(store, stage).preprocessing.shape
    planned = planned_certifier(settings, stage.stream, len(certified), shape)
    assert isinstance(planned, ScheduledCertifier)
    chosen: Json = {"trials": 1}
    if not artifacts.ancestor_diverged(store, stage):
        # The number of hold-out trials must not depend on the examples that they then run on.
        indices = artifacts.steering_indices(store, stage) if planned.task.holdout else certified
        if not len(indices):
            raise InputError(
                "A budget needs examples for its pilot. Set spared_examples, with `unseen: test`."
            )
        examples = select_examples(artifacts.open_dataset(store, stage), indices)
        model = read_model(store, stage.weights)
        voter = fastest_voter(model, examples.images, device, settings.precision, planned)
        chosen = fit_trials_to_budget(stage.settings.budget, planned, voter, examples.labels)
    return artifacts.write_pilot(store, stage, chosen)


if __name__ == "__main__":
    build_stage(PilotSettings, pilot)
