"""Votes a second on a user's network: our public calls, with all their set-up, against ART."""

import io
import resource
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from torch import nn

import pacsmooth
from benchmarks import networks
from benchmarks.speed import SIGMA, apart, rate
from pacsmooth.cli import main
from pacsmooth.jobs.job import build_as_planned, step_of
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.store import outputs
from pacsmooth.store.store import Store

RADII = [0, 0.5, 1]
# Votes a second, the seconds that they took, and the peak megabytes.
Timing = tuple[float, float, float]


@dataclass(frozen=True)
class Case:
    title: str
    network: Callable[[], nn.Module]
    shape: tuple[int, int, int]
    trials: int
    art_batches: tuple[int, ...]
    ways: tuple[str, ...]

    def examples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        images = np.random.default_rng(0).integers(256, size=(count, *self.shape), dtype=np.uint8)
        return images, np.zeros(count, np.int64)


CASES = (
    Case(
        "the paper's MNIST network",
        networks.paper,
        (1, 28, 28),
        500,
        (32, 128, 512),
        ("float32", "posterior", "int8"),
    ),
    Case("a 1 MFLOP network", networks.small, (1, 28, 28), 3000, (128, 256, 512), ("float32",)),
    Case("ResNet-18, 96 px", networks.resnet18, (3, 96, 96), 100, (16, 64), ("float32", "int8")),
    Case("ResNet-18, 224 px", networks.resnet18, (3, 224, 224), 40, (4, 16), ("float32", "int8")),
)


def rows() -> Iterator[tuple[str, ...]]:
    yield "Network", "ART (batch)", "As", "pacsmooth", "Ratio", "Seconds", "Peak memory"
    for case in CASES:
        art, batch = apart(art_votes, case)
        for way in case.ways:
            with TemporaryDirectory() as folder:
                if way == "int8":
                    apart(build_run, case, Path(folder))
                    ours, seconds, memory = apart(exported, case, Path(folder))
                else:
                    ours, seconds, memory = apart(certified, case, way == "posterior")
            figures = f"{ours:,.0f}", f"**{ours / art:.2f}×**", f"{seconds:.0f}", f"{memory:,.0f} MB"
            yield case.title, f"{art:,.0f} ({batch})", way, *figures


def art_votes(case: Case) -> tuple[float, int]:
    """At its best batch size, and without its set-up."""
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    image, network = case.examples(1)[0].astype(np.float32) / 255, case.network().eval()

    def at(batch: int, seconds: float) -> float:
        options = {"device_type": "cpu", "sample_size": batch, "scale": SIGMA}
        smoothed = PyTorchRandomizedSmoothing(network, nn.CrossEntropyLoss(), case.shape, 10, **options)
        votes = batch * (15 if image.size < 1000 else 1)
        return rate(lambda: (batch + votes) * len(smoothed.certify(image, votes, batch)[0]), seconds)

    rates = {batch: at(batch, 1.5) for batch in case.art_batches}
    best = max(rates, key=lambda batch: rates[batch])
    return max(rates[best], at(best, 5)), best


def certified(case: Case, drawn: bool) -> Timing:
    network, examples, start = case.network(), case.examples(case.trials), time.perf_counter()
    with _silently():
        model = pacsmooth.Posterior(network) if drawn else network
        return _timing(
            pacsmooth.certify(model, *examples, sigma=SIGMA, radii=RADII, trials=case.trials), start
        )


def build_run(case: Case, folder: Path) -> None:
    """A run whose prior is the untrained network."""
    shutil.copy(networks.__file__, folder / "nets.py")
    images, labels = case.examples(2 * case.trials)
    labels[0] = 1
    np.savez(folder / "data.npz", images=images, labels=labels)
    certify = {"radii": RADII, "trials": 1, "test_trials": 0, "holdout_trials": 0}
    run = {"model": f"nets:{case.network.__name__}", "sigma": SIGMA, "certify": certify}
    run |= {"prior": {"epochs": 0, "share": 0.5}, "posterior": {"epochs": 0}}
    config = {"sources": {"own": {"path": "data.npz", "test_share": 0}}, "runs": {"own": run}, "figures": {}}
    with chdir(folder), _silently():
        store, target = Store(outputs.STORE), Plan(Study(config)).run("own")
        for stage in target.ancestors:
            store.write_settings(stage)
            build_as_planned(store, stage, step_of(stage))
        step_of(target)(store, target)


def exported(case: Case, folder: Path) -> Timing:
    with chdir(folder), _silently():
        start = time.perf_counter()
        # The bound for many attempts takes far more votes, among which the set-up would vanish.
        options = ["--int8", "--attempts", "1", "--trials", str(case.trials), "--out", "out"]
        main(["export", "results/runs/own", *options])
        return _timing(pacsmooth.Certificate.read("out/certificate.json"), start)


def _timing(certificate: "pacsmooth.Certificate", start: float) -> Timing:
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return certificate.forward_passes / seconds, seconds, peak * 1024 / 1e6


@contextmanager
def _silently() -> Iterator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        yield
