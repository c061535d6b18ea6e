"""How much each part does: on a GPU, and in the tiny run that keeps this command working without one."""

from dataclasses import dataclass
from typing import Any

# The named sets whose networks, settings and image shapes are used. Their images never are.
DATA = ("mnist", "cifar10")
METHODS = ("algorithm1", "sequential")

Json = dict[str, Any]


@dataclass(frozen=True)
class Size:
    device: str
    networks: dict[str, str]
    images: int
    # Votes on each side of the comparison with the CPU.
    compared_votes: int
    # About how long a timed call lasts.
    seconds: float
    plain_batches: tuple[int, ...]
    # What departs from the preset `paper` in the timings, and what does so besides in the brief pipeline.
    timed: Json
    brief: Json
    replayed: int


FULL = Size(
    device="cuda",
    networks={"mnist": "mnist_paper", "cifar10": "cifar10_paper"},
    images=2048,
    compared_votes=2048,
    seconds=1,
    plain_batches=(400, 1000, 5000),
    timed={},
    brief={
        "prior": {"epochs": 3, "warmup_epochs": 2},
        "posterior": {"epochs": 1},
        "certify": {"weight_draws": 8, "pairs": 160, "votes": 5000, "trials": 200},
    },
    replayed=20,
)
TINY = Size(
    device="cpu",
    networks={"mnist": "mnist_small", "cifar10": "cifar10_small"},
    images=40,
    compared_votes=512,
    seconds=0,
    plain_batches=(16, 64),
    timed={
        "train": {"batch_size": 4, "steps": 1, "noise_draws": 1},
        "certify": {"radii": [0, 0.25], "selection_votes": 4, "votes": 32, "max_votes": 32},
    },
    brief={
        "prior": {"epochs": 1},
        "posterior": {"epochs": 1},
        "certify": {"weight_draws": 2, "pairs": 6, "trials": 6},
    },
    replayed=6,
)
SIZES = {"full": FULL, "tiny": TINY}
