"""The curves that a figure can draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pacsmooth.runtime.files import Json
from pacsmooth.stats.conversions import average_radius, certified_accuracy

# These are from Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, RED, SKY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"


@dataclass(frozen=True)
class Curve:
    """A kind of curve that a figure can draw: its label, its style, and how to read it from a certificate.

    - `dashes` is the line's style in figures where the colour tells the runs apart.
    - `read` takes a certificate as JSON. It returns a value for each radius, or None if the curve is absent.
    - `samples` is set for an estimate. It returns the estimate's effective sample size at each radius.
    - `is_proven` tells a bound from an estimate.
    - A curve whose `quantity` is "radius" sums up all the radii, and so has a single value.
    """

    label: str
    colour: str
    dashes: object
    read: Callable[[Json], Sequence[float] | None]
    samples: Callable[[Json], list[int]] | None = None
    is_proven: bool = False
    quantity: Literal["loss", "accuracy", "radius"] = "loss"


def independent_trials(counts: Json) -> list[int]:
    """Return the effective sample size at each radius of the trials that a certificate's `counts` describe.

    That is the number of trials, or of weight draws where trials share them. If the trials are a random
    sample of all (draw, example) pairs, the two variances add, which gives 1 / (1/draws + 1/trials).
    """
    if "grid" in counts:
        return [max(1, int(1 / (1 / counts["weight_draws"] + 1 / trials))) for trials in counts["trials"]]
    return [counts.get("weight_draws", trials) for trials in counts["trials"]]


def _sizes_on_sample(certificate: Json) -> list[int]:
    """Return the effective sample size of the empirical loss on the bound's own examples, at each radius."""
    return independent_trials(certificate["counts"])


def _sizes_on_test_set(certificate: Json) -> list[int]:
    """Return the effective sample size of the loss on the test set, at each radius.

    The variance from sampling its n examples adds to that of the trials, which gives 1 / (1/trials + 1/n).
    """
    test = certificate["test"]
    return [max(1, int(1 / (1 / trials + 1 / test["n"]))) for trials in independent_trials(test["counts"])]


def _sizes_of_attack(certificate: Json) -> list[int]:
    """Return the number of examples that the smoothed attack tried, repeated for each radius."""
    return [certificate["attack"]["n"]] * len(certificate["radii"])


def _reader_of(part: str, key: str) -> Callable[[Json], Sequence[float] | None]:
    """Return a function that reads `certificate[part][key]`, or gives None if that part is absent."""
    return lambda certificate: certificate[part][key] if certificate.get(part) else None


def _accuracy(certificate: Json) -> list[float]:
    """Return the certified accuracy at each radius, which is 1 minus the bound."""
    return list(map(certified_accuracy, certificate["bound"]))


def _average_radius(certificate: Json) -> list[float] | None:
    """Return a list of one lower bound on the average certified radius.

    Return None unless the certificate's bounds hold for all radii simultaneously.
    """
    if not certificate["simultaneous"]:
        return None
    return [average_radius(certificate["radii"], certificate["bound"])]


CURVES = {
    "bound": Curve("Risk bound", BLUE, "--", lambda certificate: certificate["bound"], is_proven=True),
    "empirical": Curve(
        "Empirical (on S)",
        ORANGE,
        (0, (1, 1)),
        lambda certificate: certificate["empirical"],
        _sizes_on_sample,
    ),
    "test": Curve("Test set", GREEN, "-.", _reader_of("test", "empirical"), _sizes_on_test_set),
    "holdout": Curve(
        "Prior's hold-out bound",
        PURPLE,
        (0, (5, 1, 1, 1, 1, 1)),
        _reader_of("holdout", "bound"),
        is_proven=True,
    ),
    "attack": Curve("PGD error, smoothed", RED, "-", _reader_of("attack", "error"), _sizes_of_attack),
    # No certificate holds this curve, since its attack has stages of its own.
    "pgd": Curve("PGD error, no smoothing", RED, "-", lambda certificate: None),
    "accuracy": Curve("Certified accuracy", BLUE, "-", _accuracy, is_proven=True, quantity="accuracy"),
    "acr": Curve("ACR", BLUE, "-", _average_radius, is_proven=True, quantity="radius"),
}
