"""Take a trained model as it is, as the mean of a prior."""

import shutil
from pathlib import Path

import numpy as np

from pacsmooth.jobs.job import build_stage
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.probes import check_network
from pacsmooth.nets.stored import write_prior
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import MODEL_FILES
from pacsmooth.settings.stages import GivenPriorSettings
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.training.priors import starting_network, store_split


def take_prior(store: Store, stage: Stage[GivenPriorSettings], checkpoint: Checkpoint) -> Json:
    model, data = stage.settings.model, artifacts.dataset(store, stage)
    split, facts = store_split(store, stage, data)
    network, notes = starting_network(store, stage, data)
    sample = artifacts.examples(data, split["sample"])
    notes += check_network(network.eval(), sample.images, int(np.max(sample.labels)) + 1, CPU)
    if model == MODEL_FILES[".onnx"]:
        from pacsmooth.nets.onnx_files import copy_whole

        copy_whole(Path(stage.context["start"]), store.folder(stage) / model)
    elif model in MODEL_FILES.values():
        shutil.copyfile(stage.context["start"], store.folder(stage) / model)
    else:
        facts |= write_prior(store.folder(stage), network)
    return {"weights": 0} | facts | {"diverged": False, "notes": notes}


if __name__ == "__main__":
    build_stage(GivenPriorSettings, take_prior)
