"""What each part of the tuned recipe gains at equal training time, within the prior's share."""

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
from pacsmooth.data.split import split_of
from pacsmooth.jobs.job import build_stages
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet, Normalize
from pacsmooth.nets.devices import keep_freed_memory
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.layers import merge
from pacsmooth.settings.sections import Prior, Train
from pacsmooth.settings.split import Split
from pacsmooth.store import outputs
from pacsmooth.store.store import Store
from pacsmooth.training.learners import PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.trainer import Trainer

CIFAR10 = "cifar10-jpeg.tar.xz"
SECONDS, HELD_OUT = 60, 5000
# Radii, with their trials and most votes. A pass at 1.5 takes thousands of votes, so fewer examples count.
TESTS = [([0, 0.5, 1], HELD_OUT, 512), ([1.5], 2000, 4096)]
# The tuned runs' shares, where they split the training part.
SHARES = {"cifar10": 0.8, "mnist": 0.75}
PLAIN: Json = {
    "model": "generic",
    "train": {"sigma": SIGMA, "radius": 0.5, "steps": 1, "noise_draws": 1, "batch_size": 128},
    "prior": {"optimizer": "adam", "learning_rate": 3e-3, "schedule": "cosine", "warmup_epochs": 1},
}
# Each changes the one before it.
STEPS: dict[str, dict[str, Json]] = {
    "cifar10": {
        "`plain`, with crops and flips": merge(PLAIN, {"prior": {"crop_padding": 2, "flip": True}}),
        "consistency in place of the attack": {"train": {"radius": 0, "noise_draws": 2, "consistency": 2}},
        "and Muon": {"prior": {"muon_rate": 0.08}},
        "and paired noise": {"train": {"paired_noise": True}},
        "and the linear schedule": {"prior": {"schedule": "linear"}},
        "and `silu_small`, which makes `tuned`": {"model": "silu_small"},
        "and a consistency weight of 7": {"train": {"consistency": 7}},
    },
    "mnist": {
        "`plain`": PLAIN,
        "`tuned`": {
            "model": "silu_small",
            "train": {"radius": 0, "noise_draws": 2, "consistency": 2, "paired_noise": True},
            "prior": {"muon_rate": 0.08, "schedule": "linear"},
        },
        "and warps": {"prior": {"warp": 0.06}},
        "and an attack of radius 0.2": {"train": {"radius": 0.2}},
    },
}


def rows(data_dir: Path) -> Iterator[tuple[str, ...]]:
    sources = {"cifar10": str(data_dir / CIFAR10)}
    plan = Plan(Study({"preset": "laptop", "data_dir": str(data_dir), "sources": sources}))
    store = Store(outputs.STORE)
    yield (
        "Data",
        "Recipe",
        "Epochs",
        "Seconds",
        *(f"R = {radius:g}" for radii, *_ in TESTS for radius in radii),
    )
    data = {name: plan.run(name).data for name in STEPS}
    build_stages(store, data.values())
    with ThreadPoolExecutor(CORES) as pool:
        jobs = {
            (name, title): pool.submit(apart, measure, store.folder(data[name]), SHARES[name], recipe)
            for name, steps in STEPS.items()
            for title, recipe in zip(steps, accumulate(steps.values(), merge), strict=True)
        }
        for names, job in jobs.items():
            epochs, seconds, losses = job.result()
            yield *names, f"{epochs:.1f}", f"{seconds:.0f}", *(f"{loss:.3f}" for loss in losses)


def measure(folder: Path, fraction: float, recipe: Json) -> tuple[float, float, list[float]]:
    """The epochs and seconds of training on one thread, and the certified loss on held-out examples."""
    torch.set_num_threads(1)
    keep_freed_memory()
    data = Dataset.open(folder).train
    split = split_of(len(data), 0, Split(seed=0, share=fraction, tuning_examples=HELD_OUT))
    share, held_out = split["share"], split["sample"]
    # Only a part may be affordable, and the data may be sorted by class.
    share = np.random.default_rng(0).permutation(share)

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
    losses: list[float] = []
    for radii, trials, max_votes in TESTS:
        with warnings.catch_warnings(action="ignore"):
            losses += pacsmooth.certify(
                network,
                data.images[held_out],
                data.labels[held_out],
                sigma=SIGMA,
                radii=radii,
                trials=trials,
                max_votes=max_votes,
                alpha=0.05,
            ).empirical
    return affordable / len(share), seconds, losses
