"""How much work `make gpu` does: on a GPU, and in the tiny run that tests the command on a CPU."""

from dataclasses import dataclass
from typing import Any

# The networks, settings and image shapes of these data sets are used, but never their images.
DATA_SETS = ("mnist", "cifar10")

Json = dict[str, Any]


@dataclass(frozen=True)
class Size:
    """The device, the networks and the amounts of work for one run of `make gpu`."""

    device: str
    # This maps each data set to the name of its built-in network.
    networks: dict[str, str]
    images: int
    # The device and the CPU each cast this many votes for their comparison.
    compared_votes: int
    seconds_per_timing: float
    plain_loop_batches: tuple[int, ...]
    # These settings override the preset `paper` in the timings and in the pipeline.
    overrides: Json
    # These settings shorten the pipeline's runs further.
    pipeline_overrides: Json
    replayed_trials: int


FULL = Size(
    device="cuda",
    networks={"mnist": "mnist_paper", "cifar10": "cifar10_paper"},
    images=2048,
    compared_votes=2048,
    seconds_per_timing=1,
    plain_loop_batches=(400, 1000, 5000),
    overrides={},
    pipeline_overrides={
        "prior": {"epochs": 3, "warmup_epochs": 2},
        "posterior": {"epochs": 1},
        "certify": {"weight_draws": 8, "pairs": 160, "votes": 5000, "trials": 200},
    },
    replayed_trials=20,
)
TINY = Size(
    device="cpu",
    networks={"mnist": "mnist_small", "cifar10": "cifar10_small"},
    images=40,
    compared_votes=512,
    seconds_per_timing=0,
    plain_loop_batches=(16, 64),
    overrides={
        "train": {"batch_size": 4, "steps": 1, "noise_draws": 1},
        "certify": {"radii": [0, 0.25], "selection_votes": 4, "votes": 32, "max_votes": 32},
    },
    pipeline_overrides={
        "prior": {"epochs": 1},
        "posterior": {"epochs": 1},
        "certify": {"weight_draws": 2, "pairs": 6, "trials": 6},
    },
    replayed_trials=6,
)
SIZES = {"full": FULL, "tiny": TINY}
