"""Throughput and growth. Each measurement gets a fresh process, so that none inherits a tuned allocator."""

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
from pacsmooth.certifying.protocol import Task
from pacsmooth.certifying.sequential import Sequential, SequentialSettings
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting import Voter
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import CPU, keep_freed_memory
from pacsmooth.nets.posterior import Posterior
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Certify, PosteriorTraining, Train
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.training.learners import PosteriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.objectives import quadratic
from pacsmooth.training.trainer import Trainer

Result = TypeVar("Result")

CORES, SHAPE, SIGMA, SECONDS = 2, (1, 28, 28), 0.5, 5
ART_BATCHES = (32, 64, 128, 256, 512)
PAPER = Train(sigma=SIGMA)


def apart(measure: Callable[..., Result], *arguments: Any, processes: int = 1) -> list[Result]:
    """Run in `processes` new processes at once, which share the cores."""
    os.environ |= {"OMP_NUM_THREADS": str(CORES // processes), "PACSMOOTH_DEVICE": "cpu"}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, context.Barrier(processes).wait) as pool:
        return [job.result() for job in [pool.submit(measure, *arguments) for _ in range(processes)]]


def matrix_flops() -> float:
    matrix = torch.randn(2048, 2048)
    return _rate(lambda: 2 * len(matrix @ matrix) ** 3, 2)


def our_votes(name: str) -> float:
    """Votes a second in sequential trials, with their weight draws, short looks and noise."""
    images, labels = _examples(16)
    certifier = Sequential(SequentialSettings(trials=3000), Task(SIGMA, Certify().radii, len(images)))
    voter = Voter(Posterior(_always_right(name), 0.01), images, SIGMA, CPU)
    trials = iter(np.random.default_rng(0).permutation(certifier.total)[:, None])
    return _rate(
        lambda: certifier.forward_passes(
            run_trials(certifier, next(trials), voter, labels, Stream((0,)), Checkpoint())
        )
    )


def art_votes(name: str) -> tuple[float, int]:
    """ART's votes a second at its best batch size, and that size."""
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    smoothed = PyTorchRandomizedSmoothing(
        _plain_network(name),
        nn.CrossEntropyLoss(),
        SHAPE,
        10,
        device_type="cpu",
        sample_size=100,
        scale=SIGMA,
    )
    image = _examples(1)[0].astype(np.float32) / 255

    def rate(batch: int, seconds: float) -> float:
        return _rate(lambda: 2148 * len(smoothed.certify(image, 2048, batch)[0]), seconds)

    rates = {batch: rate(batch, 1.5) for batch in ART_BATCHES}
    best = max(rates, key=lambda batch: rates[batch])
    return max(rates[best], rate(best, SECONDS)), best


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

    return _rate(step)


def plain_training() -> float:
    """The same step as one would first write it: default layout, and `backward()` in the attack."""
    pixels, labels = map(torch.from_numpy, _examples(PAPER.batch_size))
    images, draws = pixels / 255, PAPER.noise_draws
    posterior = Posterior(_plain_network("mnist_paper"), 0.03)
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

    return _rate(step, warm_up=False)


def certification(trials: int, examples: int, fixed_votes: bool) -> tuple[float, float]:
    """Seconds and peak megabytes of one call of `pacsmooth.certify`."""
    posterior, (images, labels) = Posterior(_always_right("mnist_small"), 0.01), _examples(examples)
    limits: dict[str, Any] = {"alpha": 0.01, "max_votes": 1024} if fixed_votes else {}
    pacsmooth.certify(posterior, images[:9], labels[:9], sigma=SIGMA, radii=[0], trials=2)
    start = time.perf_counter()
    pacsmooth.certify(posterior, images, labels, sigma=SIGMA, radii=[0, 0.5, 1], trials=trials, **limits)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _rate(work: Callable[[], int], seconds: float = SECONDS, warm_up: bool = True) -> float:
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


def _plain_network(name: str) -> nn.Module:
    """The same layers from torch's own classes."""
    plan, layers, shape = architecture(name, SHAPE), nn.Sequential(), SHAPE
    for conv in plan.convs:
        layers.extend([nn.Conv2d(shape[0], conv.channels, conv.kernel, conv.stride, conv.padding), nn.ReLU()])
        layers.extend([nn.MaxPool2d(2)] * conv.pool)
        shape = conv.output(shape)
    (hidden,) = plan.dense
    return layers.extend(
        [nn.Flatten(), nn.Linear(int(np.prod(shape)), hidden), nn.ReLU(), nn.Linear(hidden, 10)]
    )
