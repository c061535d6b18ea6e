"""The work of the prior and posterior stages."""

import logging
import math

import numpy as np
import torch
from torch import nn

from pacsmooth.data.dataset import Examples, count_repeated_images, count_shared_images
from pacsmooth.data.split import split_examples
from pacsmooth.nets.convnet import Normalize
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.probes import check_network, check_posterior
from pacsmooth.nets.stored import job_device, new_network, read_prior, write_posterior, write_prior
from pacsmooth.runtime.arrays import write_arrays
from pacsmooth.runtime.files import Json
from pacsmooth.settings.sections import Descent, PosteriorTraining, Prior, Train
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store
from pacsmooth.training.learners import Learner, PosteriorLearner, PriorLearner
from pacsmooth.training.trainer import METRICS, Trainer

log = logging.getLogger(__name__)


def make_prior(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    """Split the training set, and learn the prior's mean from its share. A random prior has no share."""
    data = artifacts.dataset(store, stage)
    share, sample = split_examples(len(data.train), **stage.settings["split"])
    facts: Json = {"diverged": False, "duplicates": count_shared_images(data.train.images, share, sample)}
    facts["repeats"] = count_repeated_images(data.train.images, sample)
    for note in artifacts.copies_notes(facts):
        log.warning(f"Warning: {note}")
    network = new_network(store, stage)
    grey = np.full((2, *data.preprocessing.shape), 128, np.uint8)
    check_posterior(Posterior(network), grey, len(data.classes), CPU)
    if stage.kind == "prior":
        examples = artifacts.examples(data, share)
        for layer in network.modules():
            if isinstance(layer, Normalize):
                layer.fit(torch.from_numpy(examples.images))
        descent = Prior(**stage.settings["descent"])
        facts |= _train(store, stage, checkpoint, PriorLearner(network, descent), descent, examples)
    write_arrays(store.folder(stage) / artifacts.SPLIT, {"share": share, "sample": sample})
    write_prior(store.folder(stage), network)
    return facts | {"weights": sum(weight.numel() for weight in network.parameters())}


def make_posterior(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    if artifacts.diverged(store, stage):
        return {"diverged": True}
    data = artifacts.dataset(store, stage)
    examples = artifacts.examples(data, artifacts.split(store, stage)["sample"])
    posterior = Posterior(read_prior(store, stage.prior), stage.settings["std"])
    check_network(posterior.network, examples.images, len(data.classes), CPU)
    descent = PosteriorTraining(**stage.settings["descent"])
    facts = _train(
        store, stage, checkpoint, PosteriorLearner(posterior, descent, len(examples)), descent, examples
    )
    kl = posterior.exact_kl()
    log.debug(f"KL {kl:.6g}")
    write_posterior(store.folder(stage), posterior)
    return facts | {"diverged": facts["diverged"] or not math.isfinite(kl)}


def _train(
    store: Store, stage: Stage, checkpoint: Checkpoint, learner: Learner, descent: Descent, examples: Examples
) -> Json:
    device = job_device(checkpoint)
    learner.module.to(device)
    images, labels = (torch.from_numpy(array).to(device) for array in (examples.images, examples.labels))
    trainer = Trainer(learner, images, labels, Train(**stage.settings["train"]), descent, stage.stream)
    with checkpoint.on_signals():
        history = trainer.run(stage.id, checkpoint)
    rows = np.column_stack([np.arange(1, len(history) + 1), history])
    artifacts.write_table(store.folder(stage) / artifacts.HISTORY, ["epoch", *METRICS], rows)
    diverged = not (np.isfinite(history).all() and _is_finite(learner.module))
    if diverged:
        log.warning(f"Warning: {stage.id} diverged, so its bound is 1. Lower its learning_rate.")
    return {"diverged": diverged, "threads": torch.get_num_threads()}


def _is_finite(module: nn.Module) -> bool:
    return all(bool(weight.isfinite().all()) for weight in module.parameters())
