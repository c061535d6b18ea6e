"""Choose the number of trials that a budget buys, from a few trials that count for nothing."""

from pacsmooth.certifying.budget import spend
from pacsmooth.certifying.engine_choice import fastest_voter
from pacsmooth.certifying.lookup import planned_certifier
from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.stored import job_device, read_model, runs_in_onnx_runtime
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, write_json
from pacsmooth.settings.stages import PilotSettings
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def pilot(store: Store, stage: Stage[PilotSettings], checkpoint: Checkpoint) -> Json:
    settings, device = stage.settings.trials, job_device(checkpoint, not runs_in_onnx_runtime(stage))
    planned = planned_certifier(
        settings,
        stage.stream,
        artifacts.sample_size(store, stage),
        artifacts.description(store, stage).preprocessing.shape,
    )
    assert isinstance(planned, Scheduled)
    chosen: Json = {"trials": 1}
    if not artifacts.diverged(store, stage):
        # The number of hold-out trials must not depend on the examples that they then run on.
        indices = (
            artifacts.outside_sample(store, stage)
            if planned.task.holdout
            else artifacts.split(store, stage)["sample"]
        )
        if not len(indices):
            raise InputError(
                "A budget needs examples for its pilot. Set spared_examples, with `unseen: test`."
            )
        examples = artifacts.examples(artifacts.dataset(store, stage), indices)
        model = read_model(store, stage.parents[0])
        voter = fastest_voter(model, examples.images, device, settings.precision, planned)
        chosen = spend(stage.settings.budget, planned, voter, examples.labels)
    write_json(store.folder(stage) / artifacts.PILOT, {"format": artifacts.PILOT_FORMAT, "chosen": chosen})
    return {}


if __name__ == "__main__":
    build_stage(PilotSettings, pilot)
