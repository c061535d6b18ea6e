"""`--max-bound`: the exit status that lets a bound decide whether a CI job passes."""

import logging
import sys
from collections.abc import Callable, Sequence
from itertools import cycle

from pacsmooth.certifying import notes
from pacsmooth.certifying.certificate import ENLARGED, Certificate
from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.intervals import round_up

log = logging.getLogger(__name__)

TOO_HIGH_STATUS = 3


def add_gate(add: Callable[..., object]) -> None:
    meaning = f"exit with {TOO_HIGH_STATUS} if a bound is above B; one limit, or one for each radius"
    add("--max-bound", type=float, nargs="+", default=[], metavar="B", help=meaning)


def check_limits(limits: Sequence[float], radii: Sequence[float]) -> None:
    if not all(0 <= limit <= 1 for limit in limits):
        raise InputError("--max-bound takes a risk from 0 to 1, such as 0.2.")
    if len(limits) not in (0, 1, len(radii)):
        listed = ", ".join(f"{radius:g}" for radius in radii)
        raise InputError(f"--max-bound takes one limit, or one for each of the radii {listed}.")


def gate(certificate: Certificate, limits: Sequence[float]) -> None:
    """Exit if a bound is above its limit."""
    check_limits(limits, certificate.radii)
    if not limits:
        return
    if certificate.pixels and certificate.pixels.changed == ENLARGED:
        raise InputError(f"The result cannot pass --max-bound. {notes.ENLARGED}")
    rows = zip(certificate.radii, certificate.bound, cycle(limits))
    too_high = [(radius, bound, limit) for radius, bound, limit in rows if bound > limit]
    for radius, bound, limit in too_high:
        log.error(f"The bound at radius {radius:g} is {round_up(bound, 4):.4f}, above --max-bound {limit:g}.")
    if too_high:
        sys.exit(TOO_HIGH_STATUS)
    log.info("Every bound is within --max-bound.")
