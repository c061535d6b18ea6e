"""Compare the votes a second of our public calls, with all their set-up, and of ART, on a user's networks.

ART is the Adversarial Robustness Toolbox.
"""

import io
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import pacsmooth
from benchmarks import networks
from benchmarks.speed import SIGMA, in_new_process, items_per_second, peak_megabytes, random_examples
from pacsmooth.certifying.voting.engines import ONNX_RUNTIME
from pacsmooth.certifying.voting.voter import PROBE, Ballot, Voter
from pacsmooth.cli import main
from pacsmooth.jobs.job import build_stages, step_function_of
from pacsmooth.nets.architectures import architecture, block_and_network_shape
from pacsmooth.nets.convnet import ConvNet
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.preparation import DataSpec, prepare_network
from pacsmooth.planning.plan import Plan
from pacsmooth.planning.study import Study
from pacsmooth.settings.fields import InputSize
from pacsmooth.store import outputs
from pacsmooth.store.run import Run
from pacsmooth.store.store import Store

RADII = [0, 0.5, 1]


class Timing(NamedTuple):
    """The speed, the duration and the peak memory of one public call of pacsmooth."""

    votes_per_second: float
    seconds: float
    peak_megabytes: float


@dataclass(frozen=True)
class Case:
    """A network to time, with its images' shape, our trials, and the batch sizes that ART may choose from."""

    title: str
    make_network: Callable[[], nn.Module]
    shape: tuple[int, int, int]
    trials: int
    art_batches: tuple[int, ...]
    # pacsmooth certifies the network in each of these forms: "float32", "posterior" or "int8".
    forms: tuple[str, ...]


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
    """Yield the header and rows of the table of ART's and our noisy forward passes (votes) a second.

    Each network has a row for each form that we certify it in: float32, as a posterior, or as an int8 export.
    """
    yield "Network", "ART (batch)", "As", "pacsmooth", "Ratio", "Seconds", "Peak memory"
    for case in CASES:
        art, batch = in_new_process(_best_art_rate, case)
        for form in case.forms:
            if form == "int8":
                with TemporaryDirectory() as folder:
                    in_new_process(_build_run, case, Path(folder))
                    ours, seconds, memory = in_new_process(_time_int8_export, case, Path(folder))
            else:
                ours, seconds, memory = in_new_process(_time_certify, case, form == "posterior")
            cells = f"{ours:,.0f}", f"**{ours / art:.2f}×**", f"{seconds:.0f}", f"{memory:,.0f} MB"
            yield case.title, f"{art:,.0f} ({batch})", form, *cells


def shrinking_rows() -> Iterator[tuple[str, ...]]:
    """Yield the table of the built-in network's votes a second on one core, with and without shrinking."""
    yield "Images", "`silu_small`, whole", "`silu_small`, shrunk", "`silu_pooled`, shrunk (the default)"
    for side in (64, 128, 224):
        whole, *shrunk = (
            in_new_process(_built_in_rate, model, (3, side, side), input_size)
            for model, input_size in (("silu_small", None), ("silu_small", "auto"), ("silu_pooled", "auto"))
        )
        yield (
            f"3×{side}×{side}",
            f"{whole:,.0f}",
            *(f"{rate:,.0f} (**{rate / whole:.1f}×**)" for rate in shrunk),
        )


def _built_in_rate(model: str, shape: tuple[int, int, int], input_size: InputSize) -> float:
    """Return a built-in network's votes a second on one core, in trials of 256 votes on images of `shape`."""
    torch.set_num_threads(1)
    block, inner = block_and_network_shape(shape, shape, input_size)
    bare = ConvNet(architecture(model, inner), inner, 5).eval()
    network, _ = prepare_network(bare, DataSpec(shape, inner, 5, block=block), is_fixed=False)
    voter = Voter(network, random_examples(1, shape)[0], SIGMA, CPU, engine=ONNX_RUNTIME)

    def trial() -> int:
        """Load an image and cast a trial's votes on it, and return their number."""
        voter.open([Ballot(0, PROBE, PROBE)])
        return int(voter.count(np.array([0]), 256).sum())

    return items_per_second(trial, 3)


def _best_art_rate(case: Case) -> tuple[float, int]:
    """Return ART's votes a second at its best batch size, without its set-up, and that batch size."""
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    image = random_examples(1, case.shape)[0].astype(np.float32) / 255
    network = case.make_network().eval()

    def rate_at(batch: int, seconds: float) -> float:
        """Return ART's votes a second at this batch size, measured for about `seconds`."""
        options = {"device_type": "cpu", "sample_size": batch, "scale": SIGMA}
        smoothed = PyTorchRandomizedSmoothing(network, nn.CrossEntropyLoss(), case.shape, 10, **options)
        votes = batch * (15 if image.size < 1000 else 1)
        return items_per_second(
            lambda: (batch + votes) * len(smoothed.certify(image, votes, batch)[0]), seconds
        )

    rates = {batch: rate_at(batch, 1.5) for batch in case.art_batches}
    best = max(rates, key=lambda batch: rates[batch])
    return max(rates[best], rate_at(best, 5)), best


def _time_certify(case: Case, as_posterior: bool) -> Timing:
    """Time one whole call of `pacsmooth.certify` on the case's network, or on a Posterior over it."""
    network, examples = case.make_network(), random_examples(case.trials, case.shape)
    start = time.perf_counter()
    with _silently():
        model = pacsmooth.Posterior(network) if as_posterior else network
        certificate = pacsmooth.certify(model, *examples, sigma=SIGMA, radii=RADII, trials=case.trials)
        return _timing_since(certificate, start)


def _build_run(case: Case, folder: Path) -> None:
    """Run the pipeline in `folder` on random images with no training, to make results/runs/own for export.

    The run's prior is the case's untrained network.
    """
    shutil.copy(networks.__file__, folder / "nets.py")
    images, labels = random_examples(2 * case.trials, case.shape)
    labels[0] = 1
    np.savez(folder / "data.npz", images=images, labels=labels)
    certify = {"radii": RADII, "trials": 1, "test_trials": 0, "holdout_trials": 0}
    run = {"model": f"nets:{case.make_network.__name__}", "sigma": SIGMA, "certify": certify}
    run |= {"prior": {"epochs": 0, "share": 0.5}, "posterior": {"epochs": 0}}
    config = {"sources": {"own": {"path": "data.npz", "test_share": 0}}, "runs": {"own": run}, "figures": {}}
    with chdir(folder), _silently():
        store, target = Store(outputs.STORE), Plan(Study(config)).run("own")
        build_stages(store, Run.of(target).steps)
        step_function_of(target)(store, target)


def _time_int8_export(case: Case, folder: Path) -> Timing:
    """Time `pacsmooth export --int8`, which converts and certifies the run that was built in the folder."""
    with chdir(folder), _silently():
        start = time.perf_counter()
        # The bound for many attempts takes far more votes, among which the set-up would vanish.
        options = ["--int8", "--attempts", "1", "--trials", str(case.trials), "--out", "out"]
        main(["export", "results/runs/own", *options])
        return _timing_since(pacsmooth.Certificate.read("out/certificate.json"), start)


def _timing_since(certificate: "pacsmooth.Certificate", start: float) -> Timing:
    """Return the Timing of a call that began at the `perf_counter` time `start` and made this certificate."""
    seconds = time.perf_counter() - start
    return Timing(certificate.forward_passes / seconds, seconds, peak_megabytes())


@contextmanager
def _silently() -> Iterator[None]:
    """Within the block, discard warnings and all that Python prints."""
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        yield
