"""Time training, and how certifying grows with its size. The other benchmarks share this module's timers.

Each measurement gets a fresh process, so that none inherits a tuned memory allocator.
"""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

import pacsmooth
from benchmarks import networks
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet, draw_random_weights
from pacsmooth.nets.devices import keep_freed_memory
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import PosteriorTraining, Training
from pacsmooth.training.learners import PosteriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.objectives import quadratic
from pacsmooth.training.trainer import Trainer

Result = TypeVar("Result")

CORES, SIGMA = 2, 0.5
MNIST_SHAPE = (1, 28, 28)
PAPER_TRAINING = Training(sigma=SIGMA)


def training_rows() -> Iterator[tuple[str, ...]]:
    """Yield the header and the row of the table that compares our training speed with a plain loop's."""
    yield "What", "Baseline", "pacsmooth", "Ratio"
    plain, ours = in_new_process(_plain_training_rate), in_new_process(_our_training_rate)
    title = "SmoothAdv posterior training, images a second"
    yield title, f"{plain:.1f} (plain loop)", f"{ours:.1f}", f"**{ours / plain:.2f}×**"


def growth_rows() -> Iterator[tuple[str, ...]]:
    """Yield the header and rows of the table of how certifying's time and memory grow with its size."""
    yield "From", "To", "Time", "Peak memory"
    more_data = f"600,000 images (+{540_000 * (28 * 28 + 8) / 1e6:.0f} MB)"
    # A case has two titles, whether the votes are fixed, and the larger call's trials and images.
    cases = [
        ("200 trials, fixed `alpha` and `max_votes`", "2,000 trials", True, 2000, 60_000),
        ("200 trials, tuned design", "2,000 trials", False, 2000, 60_000),
        ("60,000 images", more_data, True, 200, 600_000),
    ]
    for smaller, larger, fixed_votes, trials, images in cases:
        seconds, memory = in_new_process(_certify_cost, 200, 60_000, fixed_votes)
        more_seconds, more_memory = in_new_process(_certify_cost, trials, images, fixed_votes)
        time_cell = f"**{more_seconds / seconds:.1f}×**"
        yield smaller, larger, time_cell, f"{memory:.0f} MB, **{more_memory - memory:+.0f} MB**"


def in_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call the function in a new Python process with CORES threads and no GPU, and return its result."""
    os.environ |= {"OMP_NUM_THREADS": str(CORES), "PACSMOOTH_DEVICE": "cpu"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def items_per_second(work: Callable[[], int], seconds: float = 5, warm_up: bool = True) -> float:
    """Call `work`, which returns how many items it did, repeatedly for `seconds`, and return the rate."""
    if warm_up:
        work()
    start, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        done += work()
    return done / elapsed


def peak_megabytes() -> float:
    """Return the most resident memory that this process has had so far, in megabytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def random_examples(count: int, shape: tuple[int, int, int] = MNIST_SHAPE) -> tuple[np.ndarray, np.ndarray]:
    """Return random uint8 images, and labels that are all 0. Speed does not depend on what images show."""
    images = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    return images, np.zeros(count, np.int64)


def _our_training_rate() -> float:
    """Return the images a second at which our Trainer does SmoothAdv steps on the paper's MNIST posterior."""
    keep_freed_memory()
    images, labels = map(torch.from_numpy, random_examples(PAPER_TRAINING.batch_size))
    descent = PosteriorTraining()
    posterior = Posterior(ConvNet(architecture("mnist_paper", MNIST_SHAPE), MNIST_SHAPE, 10), 0.03)
    learner = PosteriorLearner(posterior, descent, 30_000, cross_entropy, quadratic)
    trainer = Trainer(learner, images, labels, PAPER_TRAINING, descent, Stream((0,)))

    def step() -> int:
        """Take one training step, and return the number of images in it."""
        trainer.step(torch.arange(len(images)))
        return len(images)

    return items_per_second(step)


def _plain_training_rate() -> float:
    """Return the images a second of SmoothAdv posterior training, written as one would first write it.

    This baseline has torch's default memory layout, and calls `backward()` in the attack.
    """
    pixels, labels = map(torch.from_numpy, random_examples(PAPER_TRAINING.batch_size))
    images, draws = pixels / 255, PAPER_TRAINING.noise_draws
    network = networks.paper()
    draw_random_weights(network)
    posterior = Posterior(network, 0.03)
    optimizer = torch.optim.SGD(posterior.parameters(), 0.05, momentum=0.95)

    def step() -> int:
        """Attack the batch by PGD, take an SGD step on the PAC-Bayes objective, and return the batch size."""
        noise = SIGMA * torch.randn(len(images), draws, *MNIST_SHAPE)
        weights = posterior.sample()
        attacked_weights, change = weights.detach().requires_grad_(), torch.zeros_like(images)
        for _ in range(PAPER_TRAINING.steps):
            change.requires_grad_()
            logits = posterior(((images + change)[:, None] + noise).flatten(0, 1), attacked_weights)
            torch.autograd.backward(F.nll_loss(logits.softmax(1).view(-1, draws, 10).mean(1).log(), labels))
            assert change.grad is not None
            direction = F.normalize(change.grad.flatten(1)).view_as(change)
            moved = change.detach() + direction * 2 * PAPER_TRAINING.radius / PAPER_TRAINING.steps
            change = (images + moved.renorm(2, 0, PAPER_TRAINING.radius)).clamp(0, 1) - images
        logits = posterior(((images + change)[:, None] + noise).flatten(0, 1), weights)
        loss = F.cross_entropy(logits, labels.repeat_interleave(draws)) / np.log(1e5)
        complexity = (0.1 * posterior.kl() + 10) / 60_000
        optimizer.zero_grad()
        ((loss + complexity).sqrt() + complexity.sqrt()).square().backward()
        optimizer.step()
        return len(images)

    return items_per_second(step, warm_up=False)


def _certify_cost(trials: int, examples: int, fixed_votes: bool) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of one call of `pacsmooth.certify` on a small posterior.

    It is given `examples` random images, and tests `trials` (image, weight draw) pairs. With `fixed_votes`,
    `alpha` and `max_votes` are given, and otherwise `certify` chooses them.
    """
    network = ConvNet(architecture("mnist_small", MNIST_SHAPE), MNIST_SHAPE, 10)
    # Every vote goes to class 0, as nearly all votes go to the label on MNIST.
    network.state_dict()[f"head.{len(network.head) - 1}.bias"][0] = 100
    posterior, (images, labels) = Posterior(network, 0.01), random_examples(examples)
    limits: dict[str, Any] = {"alpha": 0.01, "max_votes": 1024} if fixed_votes else {}
    pacsmooth.certify(posterior, images[:9], labels[:9], sigma=SIGMA, radii=[0], trials=2)
    start = time.perf_counter()
    pacsmooth.certify(posterior, images, labels, sigma=SIGMA, radii=[0, 0.5, 1], trials=trials, **limits)
    return time.perf_counter() - start, peak_megabytes()
