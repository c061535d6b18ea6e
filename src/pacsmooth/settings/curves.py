"""The curves that a figure can draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pacsmooth.runtime.files import Json

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, RED, SKY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"


@dataclass(frozen=True)
class Curve:
    """`dashes` is the line's style where colour is taken by the series.

    `read` takes a certificate as JSON. It gives a value for each radius, or None if there is no such curve.
    """

    label: str
    colour: str
    dashes: object
    read: Callable[[Json], Sequence[float] | None]


def _of(part: str, key: str) -> Callable[[Json], Sequence[float] | None]:
    return lambda certificate: certificate[part][key] if certificate.get(part) else None


CURVES = {
    "bound": Curve("Risk bound", BLUE, "--", lambda certificate: certificate["bound"]),
    "empirical": Curve("Empirical (on S)", ORANGE, ":", lambda certificate: certificate["empirical"]),
    "test": Curve("Test set", GREEN, "-.", _of("test", "empirical")),
    "holdout": Curve("Prior's hold-out bound", PURPLE, (0, (5, 1, 1, 1, 1, 1)), _of("holdout", "bound")),
    "attack": Curve("PGD error, smoothed", RED, "-", _of("attack", "error")),
    # No certificate holds this one: it has stages of its own.
    "pgd": Curve("PGD error, no smoothing", RED, "-", lambda certificate: None),
}
