"""Training speed and growth. Each measurement gets a fresh process, so none inherits a tuned allocator."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import pacsmooth
from benchmarks import networks
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet, draw_random_weights
from pacsmooth.nets.devices import keep_freed_memory
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import PosteriorTraining, Train
from pacsmooth.training.learners import PosteriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.objectives import quadratic
from pacsmooth.training.trainer import Trainer

Result = TypeVar("Result")

CORES, SHAPE, SIGMA, SECONDS = 2, (1, 28, 28), 0.5, 5
PAPER = Train(sigma=SIGMA)


def apart(measure: Callable[..., Result], *arguments: Any) -> Result:
    """Run in a new process."""
    os.environ |= {"OMP_NUM_THREADS": str(CORES), "PACSMOOTH_DEVICE": "cpu"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def our_training() -> float:
    """Images a second."""
    keep_freed_memory()
    images, labels = map(torch.from_numpy, _examples(PAPER.batch_size))
    descent = PosteriorTraining()
    learner = PosteriorLearner(
        Posterior(ConvNet(architecture("mnist_paper", SHAPE), SHAPE, 10), 0.03),
        descent,
        30_000,
        cross_entropy,
        quadratic,
    )
    trainer = Trainer(learner, images, labels, PAPER, descent, Stream((0,)))

    def step() -> int:
        trainer.step(torch.arange(len(images)))
        return len(images)

    return rate(step)


def plain_training() -> float:
    """The same step as one would first write it: default layout, and `backward()` in the attack."""
    pixels, labels = map(torch.from_numpy, _examples(PAPER.batch_size))
    images, draws = pixels / 255, PAPER.noise_draws
    network = networks.paper()
    draw_random_weights(network)
    posterior = Posterior(network, 0.03)
    optimizer = torch.optim.SGD(posterior.parameters(), 0.05, momentum=0.95)

    def step() -> int:
        noise = SIGMA * torch.randn(len(images), draws, *SHAPE)
        weights = posterior.sample()
        fixed, change = weights.detach().requires_grad_(), torch.zeros_like(images)
        for _ in range(PAPER.steps):
            change.requires_grad_()
            logits = posterior(((images + change)[:, None] + noise).flatten(0, 1), fixed)
            torch.autograd.backward(F.nll_loss(logits.softmax(1).view(-1, draws, 10).mean(1).log(), labels))
            assert change.grad is not None
            direction = F.normalize(change.grad.flatten(1)).view_as(change)
            moved = change.detach() + direction * 2 * PAPER.radius / PAPER.steps
            change = (images + moved.renorm(2, 0, PAPER.radius)).clamp(0, 1) - images
        logits = posterior(((images + change)[:, None] + noise).flatten(0, 1), weights)
        loss = F.cross_entropy(logits, labels.repeat_interleave(draws)) / np.log(1e5)
        complexity = (0.1 * posterior.kl() + 10) / 60_000
        optimizer.zero_grad()
        ((loss + complexity).sqrt() + complexity.sqrt()).square().backward()
        optimizer.step()
        return len(images)

    return rate(step, warm_up=False)


def certification(trials: int, examples: int, fixed_votes: bool) -> tuple[float, float]:
    """Seconds and peak megabytes of one call of `pacsmooth.certify`."""
    posterior, (images, labels) = Posterior(_always_right("mnist_small"), 0.01), _examples(examples)
    limits: dict[str, Any] = {"alpha": 0.01, "max_votes": 1024} if fixed_votes else {}
    pacsmooth.certify(posterior, images[:9], labels[:9], sigma=SIGMA, radii=[0], trials=2)
    start = time.perf_counter()
    pacsmooth.certify(posterior, images, labels, sigma=SIGMA, radii=[0, 0.5, 1], trials=trials, **limits)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def rate(work: Callable[[], int], seconds: float = SECONDS, warm_up: bool = True) -> float:
    if warm_up:
        work()
    start, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        done += work()
    return done / elapsed


def _examples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Random pixels, since speed does not depend on what the images show."""
    return np.random.default_rng(0).integers(256, size=(count, *SHAPE), dtype=np.uint8), np.zeros(
        count, np.int64
    )


def _always_right(name: str) -> nn.Module:
    """Every vote goes to class 0, as nearly all go to the label on MNIST."""
    network = ConvNet(architecture(name, SHAPE), SHAPE, 10)
    network.state_dict()[f"head.{len(network.head) - 1}.bias"][0] = 100
    return network
