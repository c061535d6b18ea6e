"""Measure what each part of the tuned training recipe gains, at equal training time.

Training and evaluation both stay within the prior's share of the data.
"""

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
from benchmarks.speed import CORES, SIGMA, in_new_process
from pacsmooth.data.dataset import Dataset
from pacsmooth.data.split import split_by_group
from pacsmooth.jobs.job import build_stages
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet, Normalize
from pacsmooth.nets.devices import keep_freed_memory
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.files import Json
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.layers import merge_settings
from pacsmooth.settings.sections import Prior, Training
from pacsmooth.settings.split import Split
from pacsmooth.store import outputs
from pacsmooth.store.store import Store
from pacsmooth.training.learners import PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.trainer import Trainer

CIFAR10_ARCHIVE = "cifar10-jpeg.tar.xz"
# Copies of an image serve only one trial, so more examples are held out than an evaluation has trials.
TRAINING_SECONDS, HELD_OUT_EXAMPLES = 60, 5100
# An evaluation has radii, trials and a limit on votes. A pass at radius 1.5 takes thousands of votes, so
# fewer examples count there.
EVALUATIONS = [([0, 0.5, 1], 5000, 512), ([1.5], 2000, 4096)]
# The tuned runs give the prior these shares, where they split the training part.
PRIOR_SHARES = {"cifar10": 0.8, "mnist": 0.75}
PLAIN_RECIPE: Json = {
    "model": "generic",
    "train": {"sigma": SIGMA, "radius": 0.5, "steps": 1, "noise_draws": 1, "batch_size": 128},
    "prior": {"optimizer": "adam", "learning_rate": 3e-3, "schedule": "cosine", "warmup_epochs": 1},
}
# Each row's recipe is the recipe of the row above, with these changes.
RECIPE_CHANGES: dict[str, dict[str, Json]] = {
    "cifar10": {
        "`plain`, with crops and flips": merge_settings(
            PLAIN_RECIPE, {"prior": {"crop_padding": 2, "flip": True}}
        ),
        "consistency in place of the attack": {"train": {"radius": 0, "noise_draws": 2, "consistency": 2}},
        "and Muon": {"prior": {"muon_rate": 0.08}},
        "and paired noise": {"train": {"paired_noise": True}},
        "and the linear schedule": {"prior": {"schedule": "linear"}},
        "and `silu_small`, which makes `tuned`": {"model": "silu_small"},
        "and a consistency weight of 7": {"train": {"consistency": 7}},
    },
    "mnist": {
        "`plain`": PLAIN_RECIPE,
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
    """Yield the header and rows of the table that compares training settings, given about a minute each.

    A row has the epochs, the seconds and the share of held-out examples not certified at each radius.
    `data_dir` has MNIST and CIFAR-10.
    """
    sources = {"cifar10": str(data_dir / CIFAR10_ARCHIVE)}
    plan = Plan(Study({"preset": "laptop", "data_dir": str(data_dir), "sources": sources}))
    store = Store(outputs.STORE)
    radius_titles = (f"R = {radius:g}" for radii, *_ in EVALUATIONS for radius in radii)
    yield "Data", "Recipe", "Epochs", "Seconds", *radius_titles
    data = {name: plan.run(name).data for name in RECIPE_CHANGES}
    build_stages(store, data.values())
    with ThreadPoolExecutor(CORES) as pool:
        jobs = {
            (name, title): pool.submit(
                in_new_process, _evaluate_recipe, store.folder(data[name]), PRIOR_SHARES[name], recipe
            )
            for name, changes in RECIPE_CHANGES.items()
            for title, recipe in zip(changes, accumulate(changes.values(), merge_settings), strict=True)
        }
        for names, job in jobs.items():
            epochs, seconds, losses = job.result()
            yield *names, f"{epochs:.1f}", f"{seconds:.0f}", *(f"{loss:.3f}" for loss in losses)


def _evaluate_recipe(data_folder: Path, prior_share: float, recipe: Json) -> tuple[float, float, list[float]]:
    """Train a network for about a minute on one thread, and certify it on held-out examples.

    `recipe` has the settings `model`, `train` and `prior`, and `prior_share` is the fraction of the training
    set that it may train on. Returns the epochs, the CPU seconds of training, and the empirical share of
    examples that are not certified at each radius of EVALUATIONS.
    """
    torch.set_num_threads(1)
    keep_freed_memory()
    data = Dataset.open(data_folder).train
    split = split_by_group(len(data), 0, Split(seed=0, share=prior_share, tuning_examples=HELD_OUT_EXAMPLES))
    share, held_out = split["share"], split["sample"]
    # The share is shuffled, since only a part may fit the time, and the data may be sorted by class.
    share = np.random.default_rng(0).permutation(share)

    def train_network(indices: np.ndarray, epochs: int) -> tuple[ConvNet, float]:
        """Train a new network on the examples at these indices, and return it with the CPU seconds taken."""
        torch.manual_seed(0)
        images, labels = data.images[indices], torch.from_numpy(data.labels[indices])
        network = ConvNet(architecture(recipe["model"], images.shape[1:]), images.shape[1:], 10)
        assert isinstance(network.normalize, Normalize)
        network.normalize.fit(images[:1000])
        prior, train = Prior(**recipe["prior"], epochs=epochs), Training(**recipe["train"])
        trainer = Trainer(
            PriorLearner(network, prior, cross_entropy), images, labels, train, prior, Stream((0,))
        )
        start = time.process_time()
        trainer.run("training", Checkpoint())
        return network, time.process_time() - start

    train_network(share[:512], 1)  # This call only warms torch up.
    affordable_images = TRAINING_SECONDS * 8192 / train_network(share[:8192], 1)[1]
    epochs = math.ceil(affordable_images / len(share))
    network, seconds = train_network(share[: round(affordable_images / epochs)], epochs)
    losses: list[float] = []
    for radii, trials, max_votes in EVALUATIONS:
        with warnings.catch_warnings(action="ignore"):
            losses += pacsmooth.certify(
                network,
                data.images[held_out],
                data.labels[held_out],
                groups="none",
                sigma=SIGMA,
                radii=radii,
                trials=trials,
                max_votes=max_votes,
                alpha=0.05,
            ).empirical
    return affordable_images / len(share), seconds, losses
