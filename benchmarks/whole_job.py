"""Time a whole process that gets a hold-out bound on real digits, with pacsmooth and with ART.

ART is the Adversarial Robustness Toolbox.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F

import pacsmooth
from benchmarks import networks, user_program
from benchmarks.speed import CORES
from benchmarks.user_program import ART_ALPHA, CONFIDENCE, RADII, SIGMA
from pacsmooth.data.convert import convert_data
from pacsmooth.data.dataset import Examples
from pacsmooth.runtime.files import Json, read_json
from pacsmooth.settings.stages import DataSettings
from pacsmooth.stats.bounds import holdout_bounds
from pacsmooth.stats.intervals import round_up

TEST_DIGITS, EPOCHS = 1000, 3
ART_VOTES = (1000, 10_000)
# These options of `pacsmooth.certify` are tried in turn, from the cheapest to the dearest.
DESIGNS: tuple[Json, ...] = (
    *({"max_votes": votes} for votes in (512, 1024, 2048, 4096, 8192)),
    {},
    {"alpha": ART_ALPHA},
    {"alpha": ART_ALPHA, "max_votes": 32_768},
)
# Importing these modules first compiles them and brings their files into memory, for both libraries alike.
PRELOADED_MODULES = (
    *("art", "statsmodels.stats.proportion"),
    *("pacsmooth.api.call", "pacsmooth.cli.certify", "pacsmooth.runs.trained_model"),
    *("pacsmooth.nets.onnx.conversion", "pacsmooth.reports.charts"),
)


@dataclass(frozen=True)
class TimedBound:
    """One program's bound at each radius, with the forward passes and the seconds that the program took."""

    bound: tuple[float, ...]
    forward_passes: int
    seconds: float

    def is_as_tight_as(self, other: "TimedBound") -> bool:
        """Return whether this bound is equal to or lower than the other bound at every radius."""
        return all(own <= theirs for own, theirs in zip(self.bound, other.bound, strict=True))

    def cells(self) -> tuple[str, ...]:
        """Return the table's cells: each bound rounded up, the forward passes and the seconds."""
        bounds = (f"{round_up(bound, 4):.4f}" for bound in self.bound)
        return *bounds, f"{self.forward_passes:,}", f"{self.seconds:.1f}"

    def speedup_cell(self, other: "TimedBound") -> str:
        """Return as text how many times faster this program was than the other, unless a bound is higher."""
        return (
            f"**{other.seconds / self.seconds:.1f}×**" if self.is_as_tight_as(other) else "a bound is higher"
        )


def rows(data_dir: Path) -> Iterator[tuple[str, ...]]:
    """Yield the header and rows of the table that compares ART's and pacsmooth's time to a bound on MNIST.

    pacsmooth gets a row for its command, for its default call, and for the cheapest design that is as tight
    as each of ART's rows.
    """
    against = [f"Against ART with {votes:,}" for votes in ART_VOTES]
    yield "Program", *(f"R = {radius:g}" for radius in RADII), "Forward passes", "Seconds", *against
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_user_files(data_dir / "mnist", folder)
        art_results = [_time_art(folder, votes) for votes in ART_VOTES]
        for votes, outcome in zip(ART_VOTES, art_results, strict=True):
            yield f"ART with {votes:,} votes", *outcome.cells(), *[""] * len(art_results)

        ours = {"`pacsmooth certify`": _time_command(folder), _row_title({}): _time_call(folder)}
        for art_result in art_results:
            for design in DESIGNS:
                if _time_call(folder, **design).is_as_tight_as(art_result):
                    ours[_row_title(design)] = _time_call(folder, **design)
                    break
        for title, outcome in ours.items():
            yield title, *outcome.cells(), *map(outcome.speedup_cell, art_results)


def _write_user_files(mnist_folder: Path, folder: Path) -> None:
    """Write trained weights, test digits and the user's code into the folder, and warm the import caches."""
    data = convert_data(DataSettings(test_share=0.1), str(mnist_folder), folder / "mnist")
    torch.save(_train_small_network(data.train).state_dict(), folder / "weights.pt")
    np.savez(
        folder / "digits.npz", images=data.test.images[:TEST_DIGITS], labels=data.test.labels[:TEST_DIGITS]
    )
    shutil.copy(networks.__file__, folder / "nets.py")
    shutil.copy(user_program.__file__, folder / "program.py")
    _time_python(folder, "-c", f"import {', '.join(PRELOADED_MODULES)}")


def _train_small_network(examples: Examples) -> torch.nn.Module:
    """Return the 1 MFLOP network, trained on the examples under the noise that it is certified with."""
    torch.manual_seed(0)
    network = networks.small(always_class_0=False)
    images, labels = torch.tensor(examples.images) / 255, torch.tensor(examples.labels)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(128):
            noisy = images[batch] + SIGMA * torch.randn_like(images[batch])
            optimizer.zero_grad()
            torch.autograd.backward(F.cross_entropy(network(noisy), labels[batch]))
            optimizer.step()
    return network


def _time_art(folder: Path, votes: int) -> TimedBound:
    """Time a new process that certifies with ART at `votes` votes an image, and return its bound and cost.

    ART gives a radius for each image. Its counts of losses become a bound by pacsmooth's hold-out formula.
    """
    seconds = _time_python(folder, "program.py", "art", json.dumps({"votes": votes}))
    result = read_json(folder / "result.json")
    bounds = holdout_bounds(
        losses=result["losses"],
        trials=[TEST_DIGITS] * len(RADII),
        alpha=[ART_ALPHA] * len(RADII),
        delta=round(1 - CONFIDENCE, 15),
        radii=RADII,
        simultaneous=True,
    )
    return TimedBound(bounds.bound, result["forward_passes"], seconds)


@cache
def _time_call(folder: Path, **design: float) -> TimedBound:
    """Time a new process that calls `pacsmooth.certify` with these options, and return its bound and cost."""
    seconds = _time_python(folder, "program.py", "pacsmooth", json.dumps(design))
    result = read_json(folder / "result.json")
    return TimedBound(tuple(result["bound"]), result["forward_passes"], seconds)


def _time_command(folder: Path) -> TimedBound:
    """Time the command `pacsmooth certify` on the folder's files, and return its bound and cost."""
    files = "--model", "nets:small", "--weights", "weights.pt", "--data", "digits.npz", "--out", "out"
    claim = "--sigma", str(SIGMA), "--confidence", str(CONFIDENCE), "--radii", *map(str, RADII)
    seconds = _time_python(folder, "-m", "pacsmooth", "certify", *files, *claim)
    certificate = pacsmooth.Certificate.read(folder / "out" / "certificate.json")
    return TimedBound(tuple(certificate.bound), certificate.forward_passes, seconds)


def _row_title(design: Json) -> str:
    """Return the table's first cell for a call of `pacsmooth.certify` with these options."""
    return ", ".join(["`pacsmooth.certify`", *(f"`{name}={value}`" for name, value in design.items())])


def _time_python(folder: Path, *arguments: str) -> float:
    """Run a new Python process with these arguments in the folder, and return its wall-clock seconds."""
    environment = os.environ | {"OMP_NUM_THREADS": str(CORES), "PACSMOOTH_DEVICE": "cpu"}
    environment.pop(
        "PYTHONDONTWRITEBYTECODE", None
    )  # With this set, each process would compile a clone anew.
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True
    )
    return time.perf_counter() - start
