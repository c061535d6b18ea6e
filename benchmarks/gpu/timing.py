"""The parts of `make gpu` that time a network at the paper's settings, and forecast the figures' hours.

The baseline is the *plain loop*: CERTIFY of Cohen et al. (2019) as one would first write it, with none of
pacsmooth's code.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from time import perf_counter

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from benchmarks.gpu import CHECKOUT
from benchmarks.gpu.device import take_peak_gpu_memory
from benchmarks.gpu.report import FORECAST, PLAIN, TARGET_SPEEDUP, TRAINING, VOTING, Findings
from benchmarks.gpu.sizes import Json, Size
from benchmarks.gpu.stand_ins import (
    CLASSES,
    PRECISIONS,
    STREAM,
    paper_plan,
    posterior_of,
    stand_in_images,
    untrained_network,
)
from pacsmooth.certifying.trials import run_trials
from pacsmooth.certifying.voting.engine_choice import fastest_voter
from pacsmooth.nets.architectures import Architecture, Shape, architecture
from pacsmooth.nets.attack import pgd
from pacsmooth.nets.devices import choose_device, to_device, to_unit_range
from pacsmooth.nets.posterior import Posterior
from pacsmooth.planning.cost.estimates import CostEstimator
from pacsmooth.planning.cost.rates import MeasuredRates
from pacsmooth.planning.cost.work import training_passes_per_image
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import PAPER_FIGURES, Study
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.settings.choices import LOSSES, OBJECTIVES
from pacsmooth.settings.fields import Precision
from pacsmooth.settings.layers import read_shipped_yaml
from pacsmooth.settings.stages import TrialSettings
from pacsmooth.steps.design import planned_certifier
from pacsmooth.store.outputs import STORE
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store
from pacsmooth.training.learners import Learner, PosteriorLearner, PriorLearner
from pacsmooth.training.trainer import Trainer

# Each certifier is timed, and its hours are forecast for the preset that uses it.
CERTIFIER_PRESETS = {"algorithm1": "paper", "sequential": "paper-fast"}
# The paper's PGD deals 15,000 examples among 300 weight draws.
ATTACKED_AT_ONCE = 50
# From one timed call to the next, the work grows by at most this factor.
MAX_GROWTH = 16


def time_network(findings: Findings, size: Size, data: str) -> None:
    """Time the network `size.networks[data]` on the device, and add its passes a second to `findings`.

    It is timed in a plain PyTorch loop of Cohen et al.'s CERTIFY, in training, in PGD and in each of our
    certifiers.
    """
    runs: dict[str, Json] = {method: {"certify": {"method": method}} for method in CERTIFIER_PRESETS}
    plan = paper_plan(size, data, runs | {"unattacked": {"train": {"radius": 0}}})
    paper, unattacked = Run.of(plan.run("algorithm1")), Run.of(plan.run("unattacked"))
    bench = _Bench(size, data)

    def record(table: str, labels: Json, timing: Callable[[], Json]) -> None:
        """Run one timing, and add a row with `labels`, the timing's columns and the peak GPU memory."""
        with findings.catching_errors(f"Timing {', '.join(map(str, labels.values()))}"):
            take_peak_gpu_memory(bench.device)
            row = {"network": bench.network_name, **labels, **timing()}
            findings.add(table, row | take_peak_gpu_memory(bench.device))

    # The plain loop comes first, while torch's settings are sure to be its defaults.
    for batch in size.plain_loop_batches:
        record(PLAIN, {"batch": batch}, partial(bench.time_plain_loop, paper, batch))
    plain_rows = [row for row in findings.rows(PLAIN) if row["network"] == bench.network_name]
    plain_rate = max((row["votes a second"] for row in plain_rows), default=math.nan)

    for stage in (paper.prior, unattacked.prior, posterior_of(paper), posterior_of(unattacked)):
        timing = partial(bench.time_training, stage)
        record(TRAINING, {"work": _work_label(stage), "precision": "default"}, timing)
    record(TRAINING, {"work": "PGD", "precision": "default"}, partial(bench.time_attack, paper))

    for method, precision in product(CERTIFIER_PRESETS, PRECISIONS):
        timing = partial(bench.time_certifier, Run.of(plan.run(method)), precision, plain_rate)
        record(VOTING, {"certifier": method, "precision": precision}, timing)

    for precision in PRECISIONS:
        timing = partial(bench.time_training, posterior_of(paper), precision)
        record(TRAINING, {"work": _work_label(posterior_of(paper)), "precision": precision}, timing)


def forecast_figures(findings: Findings, size: Size) -> None:
    """Add to `findings` the GPU hours that reproducing each of the paper's figures would take.

    The hours are the estimated forward passes divided by the rates that earlier timings put in `findings`.
    """
    costs = CostEstimator(Store(STORE), MeasuredRates())
    paper_study = read_shipped_yaml(CHECKOUT / "config.yaml")
    studies = {
        method: Study(paper_study | {"preset": preset}) for method, preset in CERTIFIER_PRESETS.items()
    }
    rates = {(r["network"], r["work"], r["precision"]): r["passes a second"] for r in findings.rows(TRAINING)}
    rates |= {
        (r["network"], r["certifier"], r["precision"]): r["votes a second"] for r in findings.rows(VOTING)
    }

    def hours(stages: Iterable[AnyStage], precision: str = "default") -> float | None:
        """Return the hours that these pipeline steps need at the timed rates, or None if one is missing.

        `precision` applies only to the steps that certify.
        """
        total = 0.0
        for stage in stages:
            network, is_voting = size.networks[stage.data.context["name"]], stage.is_a(TrialSettings)
            work = stage.settings.method if is_voting else _work_label(stage)
            rate = rates.get((network, work, precision if is_voting else "default"))
            if rate is None:
                return None
            total += costs.of(stage).passes / rate / 3600
        return total

    for name, figures in [*((figure, [figure]) for figure in PAPER_FIGURES), ("all", PAPER_FIGURES)]:
        jobs = {method: _heavy_stages(study, figures) for method, study in studies.items()}
        paper = jobs["algorithm1"]
        planned = costs.total(paper)
        row: Json = {"figure": name, "GPU jobs": len(paper), "passes": planned.passes}
        row["`plan` assumes"] = planned.gpu_seconds / 3600
        row["training and PGD"] = hours(stage for stage in paper if not stage.is_a(TrialSettings))
        row |= {f"{method}, {each}": hours(jobs[method], each) for method in jobs for each in PRECISIONS}
        findings.add(FORECAST, row)


class _Bench:
    """A timer for one data set's network on stand-in images. Its timings return the columns of a row."""

    def __init__(self, size: Size, data: str) -> None:
        """Choose the device, and generate `size.images` images in the shape of the data set named `data`.

        The network to be timed is the one named by `size.networks[data]`.
        """
        self.size, self.data, self.network_name = size, data, size.networks[data]
        self.device = choose_device()
        self.images, self.labels = stand_in_images(data, size.images)

    def time_plain_loop(self, run: Run, batch: int) -> Json:
        """Return {"votes a second": …} for Cohen et al.'s CERTIFY in plain PyTorch, at this batch size.

        A vote is a forward pass on a noisy copy of an image. The run's settings give σ and the numbers of
        votes.
        """
        shape, settings = self.images.shape[1:], dict(run.trial_settings)
        network = plain_network(architecture(self.network_name, shape), shape, CLASSES).to(self.device)
        image = to_unit_range(to_device(self.images[0], self.device))
        selection_votes, votes = settings["selection_votes"], settings["votes"]

        def certify(count: int) -> float:
            """Run plain CERTIFY on the image `count` times, and return the number of votes cast."""
            for _ in range(count):
                _plain_certify(network, image, settings["sigma"], selection_votes, votes, batch)
            return float(count * (selection_votes + votes))

        return {"votes a second": passes_per_second(certify, self.size.seconds_per_timing)}

    def time_certifier(self, run: Run, precision: Precision, plain_rate: float) -> Json:
        """Time the run's certifier, and return a row with its votes a second and their ratio to `plain_rate`.

        A vote is a forward pass on a noisy image, and `plain_rate` is a plain PyTorch loop's votes a second.
        Further columns describe the start-up, the batches and the examples that were timed. Every vote is
        right, so no example's test ends early for being lost.
        """
        network, labels = untrained_network(self.size, self.data), np.zeros_like(self.labels)
        list(network.parameters())[-1].data[0] = 1000
        posterior = Posterior(network, posterior_of(run).settings.std).requires_grad_(False)
        settings = run.trial_settings
        certifier = planned_certifier(settings, STREAM, len(labels), self.images.shape[1:])
        start = perf_counter()
        voter = fastest_voter(posterior, self.images, self.device, precision, certifier)
        row: Json = {"seconds to start": perf_counter() - start, "batch": voter.batch_size}
        row["channels"] = "last" if voter.channels_last else "first"

        def run_some_trials(count: int) -> float:
            """Test `count` typical (example, weight draw) pairs, fill in `row`, and return their passes."""
            # Trials that share a weight draw stay together. Otherwise the trials are spread over all the
            # ids, since later trials are shorter.
            share_weights = certifier.weight_draw(certifier.total - 1) < certifier.total - 1
            trials = np.arange(count) * (1 if share_weights else certifier.total // count)
            votes = certifier.forward_passes(
                run_trials(certifier, trials, voter, labels, STREAM, Checkpoint())
            )
            row.update({"trials timed": count, "votes a trial": votes / count})
            return votes

        rate = passes_per_second(run_some_trials, self.size.seconds_per_timing, certifier.total)
        aim = "met" if rate >= TARGET_SPEEDUP * plain_rate else "not met"
        return {"votes a second": rate, "× plain": rate / plain_rate, "aim": aim, **row}

    def time_training(self, stage: AnyStage, precision: Precision | None = None) -> Json:
        """Return {"passes a second": …} for training with the settings of a prior's or posterior's `stage`.

        The passes are the work counted in forward passes of one image. `precision` None means torch's
        defaults.
        """
        train = stage.settings.train.model_copy(update={"precision": precision})
        learner = self._make_learner(stage)
        learner.module.to(self.device)
        images, labels = to_device(self.images, self.device), to_device(self.labels, self.device)
        trainer = Trainer(learner, images, labels, train, stage.settings.descent, STREAM)
        batch = torch.arange(train.batch_size, device=self.device)

        def take_steps(count: int) -> float:
            """Take `count` training steps and return their passes. Raise if a metric is not finite."""
            metrics = torch.stack([trainer.step(batch) for _ in range(count)])
            if not metrics.isfinite().all():
                raise ArithmeticError("A training step is not finite.")
            return float(count * len(batch) * training_passes_per_image(train))

        return {"passes a second": passes_per_second(take_steps, self.size.seconds_per_timing)}

    def time_attack(self, run: Run) -> Json:
        """Return {"passes a second": …} for PGD against one draw from an untrained posterior."""
        posterior = Posterior(untrained_network(self.size, self.data), posterior_of(run).settings.std)
        posterior.to(self.device).requires_grad_(False)
        forward = partial(posterior, weights=posterior.sample())
        images = to_unit_range(to_device(self.images[:ATTACKED_AT_ONCE], self.device))
        labels = to_device(self.labels[:ATTACKED_AT_ONCE], self.device)

        def take_steps(count: int) -> float:
            """Run `count` steps of PGD on the images, and return their passes at two an image and step."""
            pgd(forward, images, labels, torch.zeros_like(images)[:, None], 1, count).cpu()
            return 2 * count * len(images)

        return {"passes a second": passes_per_second(take_steps, self.size.seconds_per_timing)}

    def _make_learner(self, stage: AnyStage) -> Learner:
        """Return the learner for a prior or posterior stage's settings, around a new, untrained network."""
        settings, loss = stage.settings, LOSSES.load(stage.settings.train.loss)
        if stage.kind == "prior":
            network = untrained_network(self.size, self.data, settings.descent.dropout)
            return PriorLearner(network, settings.descent, loss)
        posterior = Posterior(untrained_network(self.size, self.data), settings.std)
        objective = OBJECTIVES.load(settings.descent.objective)
        return PosteriorLearner(posterior, settings.descent, len(self.images), loss, objective)


def passes_per_second(work: Callable[[int], float], seconds: float, max_count: int = 10_000) -> float:
    """Return the forward passes a second of `work`, from the faster of two equal calls of about `seconds`.

    `work(count)` does that many steps or trials, waits for the device, and returns its passes. The first call
    is a warm-up, and the count then grows up to `max_count`.
    """

    def timed(count: int) -> tuple[float, float]:
        """Call `work(count)`, and return its passes and the seconds that it took."""
        start = perf_counter()
        return work(count), perf_counter() - start

    work(count := 1)
    passes, taken = timed(count)
    while taken < seconds / 2 and count < max_count:
        count = min(max_count, math.ceil(count * min(MAX_GROWTH, seconds / taken)))
        passes, taken = timed(count)
    return passes / min(taken, timed(count)[1])


def plain_network(architecture: Architecture, shape: Shape, classes: int) -> nn.Module:
    """Build a built-in architecture's network from torch.nn alone, in the default layout and eval mode."""
    layers: list[nn.Module] = [nn.BatchNorm2d(shape[0], affine=False)] if architecture.normalize else []
    for conv in architecture.convs:
        layers += [nn.Conv2d(shape[0], conv.channels, conv.kernel, conv.stride, conv.padding), nn.ReLU()]
        if architecture.batch_norm:
            layers.append(nn.BatchNorm2d(conv.channels, affine=False))
        if conv.pool:
            layers.append(nn.MaxPool2d(2))
        shape = conv.output_shape(shape)
    layers.append(nn.Flatten())
    width = shape[0] * shape[1] * shape[2]
    for index, hidden in enumerate(architecture.dense):
        layers += [nn.Linear(width, hidden), nn.ReLU()]
        if architecture.batch_norm and index == 0:
            layers.append(nn.BatchNorm1d(hidden, affine=False))
        width = hidden
    return nn.Sequential(*layers, nn.Linear(width, classes)).eval()


def _plain_certify(
    network: nn.Module, image: Tensor, sigma: float, selection_votes: int, votes: int, batch: int
) -> float:
    """Return the radius that Cohen et al.'s CERTIFY gives the image at α = 0.001, or 0 if it abstains."""
    selected = np.bincount(_plain_votes(network, image, sigma, selection_votes, batch)).argmax()
    agreeing = np.count_nonzero(_plain_votes(network, image, sigma, votes, batch) == selected)
    share = stats.beta.ppf(0.001, agreeing, votes - agreeing + 1)
    return float(sigma * stats.norm.ppf(share)) if share > 0.5 else 0


def _plain_votes(network: nn.Module, image: Tensor, sigma: float, votes: int, batch: int) -> np.ndarray:
    """Return the network's class for each of `votes` noisy copies of the image, run `batch` at a time."""
    answers = []
    with torch.no_grad():
        for done in range(0, votes, batch):
            copies = image.repeat(min(batch, votes - done), 1, 1, 1)
            answers.append(network(copies + sigma * torch.randn_like(copies)).argmax(1).cpu().numpy())
    return np.concatenate(answers)


def _heavy_stages(study: Study, figures: Iterable[str]) -> list[AnyStage]:
    """Return the pipeline steps that the named figures need and that would be GPU jobs, each step once."""
    plan = Plan(study, targets=[("figure", figure) for figure in figures], has_gpu=True)
    stages = {stage.id: stage for figure in figures for stage in plan.figure(figure).with_ancestors()}
    return [stage for stage in stages.values() if stage.kind_info.is_heavy]


def _work_label(stage: AnyStage) -> str:
    """Return the name under which a training or attack stage's rate is filed, such as "prior, with attack".

    A step without an attack has far fewer passes to share its overhead, so it has a rate of its own.
    """
    if stage.kind == "attack":
        return "PGD"
    return f"{stage.kind}, {'with' if stage.settings.train.radius else 'without'} attack"
