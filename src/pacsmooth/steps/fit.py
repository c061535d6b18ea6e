"""Training as a job: on its device, resumable, and with its history stored."""

import logging

import numpy as np
import torch

from pacsmooth.data.dataset import Examples
from pacsmooth.nets.devices import CPU, effective_precision, to_device
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.settings.sections import Descent
from pacsmooth.settings.stages import LearnedPriorSettings, PosteriorSettings
from pacsmooth.steps.networks import job_device
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.training.learners import Learner
from pacsmooth.training.trainer import METRICS, Trainer

log = logging.getLogger(__name__)


def run_training(
    store: Store,
    stage: Stage[LearnedPriorSettings | PosteriorSettings],
    checkpoint: Checkpoint,
    learner: Learner,
    examples: Examples,
    descent: Descent,
) -> Json:
    """Train the learner's module in place on the job's device, resumably, and write history.csv.

    `descent` gives the optimiser and the epochs. Return the facts for the stage's record: whether training
    "diverged", the number of "threads", and any "training_precision" that the settings chose.
    """
    device = job_device(checkpoint)
    learner.module.to(device)
    images = examples.images if device == CPU else to_device(examples.images, device)
    labels = to_device(examples.labels, device)
    trainer = Trainer(learner, images, labels, stage.settings.train, descent, stage.stream)
    with checkpoint.stopping_on_signals():
        history = trainer.run(stage.id, checkpoint)
    rows = np.column_stack([np.arange(1, len(history) + 1), history])
    artifacts.write_csv(store.folder(stage) / artifacts.HISTORY, ["epoch", *METRICS], rows)
    weights = learner.module.parameters()
    is_finite = np.isfinite(history).all() and all(weight.isfinite().all() for weight in weights)
    if not is_finite:
        log.warning(f"Warning: {stage.id} diverged, so its bound is 1. Lower its learning_rate.")
    facts: Json = {"diverged": not is_finite, "threads": torch.get_num_threads()}
    if trainer.precision:
        facts["training_precision"] = effective_precision(device, trainer.precision)
    return facts
