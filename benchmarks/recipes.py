"""What each part of the tuned recipe gains at equal training time, on CIFAR-10, within the prior's share."""

import math
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

import pacsmooth
from benchmarks.speed import CORES, SIGMA, apart
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.split import split_examples
from pacsmooth.jobs.job import build_stages
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet, Normalize
from pacsmooth.nets.devices import keep_freed_memory
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.layers import merge
from pacsmooth.settings.sections import Prior, Train
from pacsmooth.store import outputs
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.store import Store
from pacsmooth.training.learners import PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.trainer import Trainer

SECONDS, SHARE, HELD_OUT, RADII = 90, 0.8, 4000, [0, 0.5, 1]
# Each changes the one before it.
STEPS: dict[str, Json] = {
    "`plain`: `generic`, Adam, one attack step": {
        "model": "generic",
        "train": {"sigma": SIGMA, "radius": 0.5, "steps": 1, "noise_draws": 1, "batch_size": 128},
        "prior": {"optimizer": "adam", "learning_rate": 3e-3, "schedule": "cosine", "warmup_epochs": 1}
        | {"crop_padding": 2, "flip": True},
    },
    "consistency in place of the attack": {"train": {"radius": 0, "noise_draws": 2, "consistency": 2}},
    "and Muon": {"train": {"batch_size": 256}, "prior": {"muon_rate": 0.08}},
    "and paired noise": {"train": {"paired_noise": True}},
    "and the linear schedule": {"prior": {"schedule": "linear"}},
    "and `silu_small`, which is `tuned`": {"model": "silu_small"},
}


def rows(source: Path) -> Iterator[tuple[str, ...]]:
    study = Study({"preset": "laptop", "sources": {"cifar10": str(source)}})
    store, data = Store(outputs.STORE), Plan(study).run("cifar10").data
    build_stages(store, [data])
    yield "Recipe", "Epochs", "Seconds", *(f"R = {radius:g}" for radius in RADII)
    with ThreadPoolExecutor(CORES) as pool:
        recipes = accumulate(STEPS.values(), merge)
        measured = pool.map(lambda recipe: apart(measure, store.folder(data), recipe), recipes)
        for title, (epochs, seconds, losses) in zip(STEPS, measured, strict=True):
            yield title, f"{epochs:.1f}", f"{seconds:.0f}", *(f"{loss:.3f}" for loss in losses)


def measure(folder: Path, recipe: Json) -> tuple[float, float, list[float]]:
    """The epochs and seconds of training on one thread, and the certified loss on held-out examples."""
    torch.set_num_threads(1)
    keep_freed_memory()
    data = Dataset.open(folder).train
    share, held_out = split_examples(len(data), 0, SHARE, HELD_OUT)

    def trained(examples: np.ndarray, epochs: int) -> tuple[ConvNet, float]:
        torch.manual_seed(0)
        images, labels = data.images[examples], torch.from_numpy(data.labels[examples])
        network = ConvNet(architecture(recipe["model"], images.shape[1:]), images.shape[1:], 10)
        assert isinstance(network.normalize, Normalize)
        network.normalize.fit(images[:1000])
        prior, train = Prior(**recipe["prior"], epochs=epochs), Train(**recipe["train"])
        trainer = Trainer(
            PriorLearner(network, prior, cross_entropy), images, labels, train, prior, Stream((0,))
        )
        start = time.process_time()
        trainer.run("training", Checkpoint())
        return network, time.process_time() - start

    trained(share[:512], 1)
    affordable = SECONDS * 8192 / trained(share[:8192], 1)[1]
    epochs = math.ceil(affordable / len(share))
    network, seconds = trained(share[: round(affordable / epochs)], epochs)
    with warnings.catch_warnings(action="ignore"):
        certificate = pacsmooth.certify(
            network,
            data.images[held_out],
            data.labels[held_out],
            sigma=SIGMA,
            radii=RADII,
            trials=HELD_OUT,
            max_votes=512,
            alpha=0.05,
        )
    return affordable / len(share), seconds, certificate.empirical
