"""Copy a run's prior or posterior out of the store, under the run's name."""

import shutil

from pacsmooth.jobs.job import publish_output
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import atomic_path
from pacsmooth.settings.stages import PriorFileSettings
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


def copy_weights(store: Store, stage: AnyStage) -> None:
    """Copy a run's prior or posterior to results/weights/<run>/. A link would let edits reach the store."""
    if artifacts.ancestor_diverged(store, stage):
        raise InputError("Training diverged, so there are no weights to take. Lower the learning rate.")
    name = artifacts.WEIGHTS if stage.is_a(PriorFileSettings) else artifacts.POSTERIOR
    with atomic_path(outputs.paths(stage)[0]) as scratch:
        shutil.copyfile(store.file(stage.weights, name), scratch)


if __name__ == "__main__":
    publish_output(PriorFileSettings, copy_weights)
