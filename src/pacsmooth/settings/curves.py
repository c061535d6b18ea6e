"""The curves that a figure can draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pacsmooth.runtime.files import Json
from pacsmooth.stats.conversions import average_radius, certified_accuracy

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, RED, SKY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"


@dataclass(frozen=True)
class Curve:
    """`dashes` is the line's style where colour is taken by the series.

    `read` takes a certificate as JSON. It gives a value for each radius, or None if there is no such curve.
    An estimate also has `samples`, which gives for each radius the independent samples that it is worth.
    A curve whose `quantity` is a radius sums up all the radii, and so has a single value.
    """

    label: str
    colour: str
    dashes: object
    read: Callable[[Json], Sequence[float] | None]
    samples: Callable[[Json], list[int]] | None = None
    is_proven: bool = False
    quantity: Literal["loss", "accuracy", "radius"] = "loss"


def independent_trials(counts: Json) -> list[int]:
    """How many independent trials they are worth. Of trials that share their weights, only the draws count.

    Sampling the grid of draws and examples adds its own error to that of the draws.
    """
    if "grid" in counts:
        return [max(1, int(1 / (1 / counts["weight_draws"] + 1 / trials))) for trials in counts["trials"]]
    return [counts.get("weight_draws", trials) for trials in counts["trials"]]


def _on_sample(certificate: Json) -> list[int]:
    return independent_trials(certificate["counts"])


def _on_test_set(certificate: Json) -> list[int]:
    """The test set is itself a sample, and its error adds to that of the trials."""
    test = certificate["test"]
    return [max(1, int(1 / (1 / trials + 1 / test["n"]))) for trials in independent_trials(test["counts"])]


def _attacked(certificate: Json) -> list[int]:
    return [certificate["attack"]["n"]] * len(certificate["radii"])


def _of(part: str, key: str) -> Callable[[Json], Sequence[float] | None]:
    return lambda certificate: certificate[part][key] if certificate.get(part) else None


def _accuracy(certificate: Json) -> list[float]:
    return list(map(certified_accuracy, certificate["bound"]))


def _average_radius(certificate: Json) -> list[float] | None:
    return (
        [average_radius(certificate["radii"], certificate["bound"])] if certificate["simultaneous"] else None
    )


CURVES = {
    "bound": Curve("Risk bound", BLUE, "--", lambda certificate: certificate["bound"], is_proven=True),
    "empirical": Curve(
        "Empirical (on S)", ORANGE, ":", lambda certificate: certificate["empirical"], _on_sample
    ),
    "test": Curve("Test set", GREEN, "-.", _of("test", "empirical"), _on_test_set),
    "holdout": Curve(
        "Prior's hold-out bound", PURPLE, (0, (5, 1, 1, 1, 1, 1)), _of("holdout", "bound"), is_proven=True
    ),
    "attack": Curve("PGD error, smoothed", RED, "-", _of("attack", "error"), _attacked),
    # No certificate holds this one: it has stages of its own.
    "pgd": Curve("PGD error, no smoothing", RED, "-", lambda certificate: None),
    "accuracy": Curve("Certified accuracy", BLUE, "-", _accuracy, is_proven=True, quantity="accuracy"),
    "acr": Curve("ACR", BLUE, "-", _average_radius, is_proven=True, quantity="radius"),
}
