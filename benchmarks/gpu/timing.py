"""The rates of one network in training, under attack and in each certifier, with the paper's settings."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
import torch

from benchmarks.gpu.agreement import with_gradients
from benchmarks.gpu.findings import Findings
from benchmarks.gpu.machine import peak_memory
from benchmarks.gpu.plain import certified_radius, plain_network
from benchmarks.gpu.report import AIM, PLAIN, TRAINING, VOTING
from benchmarks.gpu.sizes import METHODS, Json, Size
from benchmarks.gpu.stand_ins import (
    CLASSES,
    PRECISIONS,
    STREAM,
    paper_plan,
    stand_in_images,
    untrained_network,
)
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.nets.architectures import architecture
from pacsmooth.nets.attack import pgd
from pacsmooth.nets.devices import choose_device, to_device, unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.planning.cost.work import passes_an_image
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.settings.choices import LOSSES, OBJECTIVES
from pacsmooth.settings.fields import Precision
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.steps.certifiers import planned_certifier
from pacsmooth.store.stage import AnyStage
from pacsmooth.training.learners import Learner, PosteriorLearner, PriorLearner
from pacsmooth.training.trainer import Trainer

# The paper's PGD deals 15,000 examples among 300 weight draws.
ATTACKED_AT_ONCE = 50
MOST_GROWTH = 16


def measure(findings: Findings, size: Size, data: str) -> None:
    runs: dict[str, Json] = {method: {"certify": {"method": method}} for method in METHODS}
    plan = paper_plan(size, data, runs | {"unattacked": {"train": {"radius": 0}}})
    paper, unattacked, bench = plan.run("algorithm1"), plan.run("unattacked"), Bench(size, data)

    def record(table: str, what: Json, timing: Callable[[], Json]) -> None:
        with findings.attempt(f"Timing {', '.join(map(str, what.values()))}"):
            peak_memory(bench.device)
            findings.add(table, {"network": bench.name, **what, **timing(), **peak_memory(bench.device)})

    # The plain loop comes first, while torch's settings are sure to be its defaults.
    for batch in size.plain_batches:
        record(PLAIN, {"batch": batch}, partial(bench.plain_loop, paper, batch))
    plain = [row["votes a second"] for row in findings.rows(PLAIN) if row["network"] == bench.name]

    for stage in (paper.prior, unattacked.prior, paper.posterior, unattacked.posterior):
        record(TRAINING, {"work": work_of(stage), "precision": "default"}, partial(bench.training, stage))
    record(TRAINING, {"work": "PGD", "precision": "default"}, partial(bench.attack, paper))

    for method, precision in product(METHODS, PRECISIONS):
        timing = partial(bench.certifying, plan.run(method), precision, max(plain, default=math.nan))
        record(VOTING, {"certifier": method, "precision": precision}, timing)

    for precision in PRECISIONS:
        timing = partial(bench.training, paper.posterior, precision)
        record(TRAINING, {"work": work_of(paper.posterior), "precision": precision}, timing)


def work_of(stage: AnyStage) -> str:
    """A step without an attack has far fewer passes to share its overhead, so it has a rate of its own."""
    if stage.kind == "attack":
        return "PGD"
    return f"{stage.kind}, {'with' if stage.settings.train.radius else 'without'} attack"


def rate(work: Callable[[int], float], seconds: float, most: int = 10_000) -> float:
    """Passes a second, from the faster of two equal calls that last about `seconds`.

    `work(count)` does so many steps or trials, waits for the device, and returns its passes.
    """

    def timed(count: int) -> tuple[float, float]:
        start = perf_counter()
        return work(count), perf_counter() - start

    work(count := 1)
    passes, taken = timed(count)
    while taken < seconds / 2 and count < most:
        count = min(most, math.ceil(count * min(MOST_GROWTH, seconds / taken)))
        passes, taken = timed(count)
    return passes / min(taken, timed(count)[1])


class Bench:
    """Each method times one kind of work, and returns the columns of its row."""

    def __init__(self, size: Size, data: str) -> None:
        self.size, self.data, self.name = size, data, size.networks[data]
        self.device = choose_device()
        self.images, self.labels = stand_in_images(data, size.images)

    def plain_loop(self, run: AnyStage, batch: int) -> Json:
        shape, settings = self.images.shape[1:], dict(run.find(TrialSettings).settings)
        network = plain_network(architecture(self.name, shape), shape, CLASSES).to(self.device)
        image = unit_range(to_device(self.images[0], self.device))
        selection_votes, votes = settings["selection_votes"], settings["votes"]

        def certify(count: int) -> float:
            for _ in range(count):
                certified_radius(network, image, settings["sigma"], selection_votes, votes, batch)
            return float(count * (selection_votes + votes))

        return {"votes a second": rate(certify, self.size.seconds)}

    def certifying(self, run: AnyStage, precision: Precision, plain_rate: float) -> Json:
        """Every vote is right, so no trial ends early for being lost."""
        network, labels = untrained_network(self.size, self.data), np.zeros_like(self.labels)
        list(network.parameters())[-1].data[0] = 1000
        posterior = Posterior(network, run.posterior.settings.std).requires_grad_(False)
        settings = run.find(TrialSettings).settings
        certifier = planned_certifier(settings, STREAM, len(labels), self.images.shape[1:])
        start = perf_counter()
        voter = fastest_voter(posterior, self.images, self.device, precision, certifier)
        row: Json = {"seconds to start": perf_counter() - start, "batch": voter.batch_size}
        row["channels"] = "last" if voter.channels_last else "first"

        def play(count: int) -> float:
            # Neighbours that share their weights stay together. Other trials get shorter with their number.
            share_weights = certifier.weight_draw(certifier.total - 1) < certifier.total - 1
            trials = np.arange(count) * (1 if share_weights else certifier.total // count)
            votes = certifier.forward_passes(
                run_trials(certifier, trials, voter, labels, STREAM, Checkpoint())
            )
            row.update({"trials timed": count, "votes a trial": votes / count})
            return votes

        found = rate(play, self.size.seconds, certifier.total)
        aim = "met" if found >= AIM * plain_rate else "not met"
        return {"votes a second": found, "× plain": found / plain_rate, "aim": aim, **row}

    def training(self, stage: AnyStage, precision: Precision | None = None) -> Json:
        train, descent = stage.settings.train, stage.settings.descent
        learner = self._learner(stage)
        learner.module.to(self.device)
        images, labels = to_device(self.images, self.device), to_device(self.labels, self.device)
        trainer = Trainer(learner, images, labels, train, descent, STREAM)
        batch = torch.arange(train.batch_size, device=self.device)

        def steps(count: int) -> float:
            with with_gradients(self.device, precision) if precision else nullcontext():
                metrics = torch.stack([trainer.step(batch) for _ in range(count)])
            if not metrics.isfinite().all():
                raise ArithmeticError("A training step is not finite.")
            return float(count * len(batch) * passes_an_image(train))

        return {"passes a second": rate(steps, self.size.seconds)}

    def attack(self, run: AnyStage) -> Json:
        posterior = Posterior(untrained_network(self.size, self.data), run.posterior.settings.std)
        posterior.to(self.device).requires_grad_(False)
        forward = partial(posterior, weights=posterior.sample())
        images = unit_range(to_device(self.images[:ATTACKED_AT_ONCE], self.device))
        labels = to_device(self.labels[:ATTACKED_AT_ONCE], self.device)

        def steps(count: int) -> float:
            pgd(forward, images, labels, torch.zeros_like(images)[:, None], 1, count).cpu()
            return 2 * count * len(images)

        return {"passes a second": rate(steps, self.size.seconds)}

    def _learner(self, stage: AnyStage) -> Learner:
        settings, loss = stage.settings, LOSSES.load(stage.settings.train.loss)
        if stage.kind == "prior":
            network = untrained_network(self.size, self.data, settings.descent.dropout)
            return PriorLearner(network, settings.descent, loss)
        posterior = Posterior(untrained_network(self.size, self.data), settings.std)
        objective = OBJECTIVES.load(settings.descent.objective)
        return PosteriorLearner(posterior, settings.descent, len(self.images), loss, objective)
