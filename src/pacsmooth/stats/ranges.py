"""Checks that the formulas' arguments are in range. Each is written so that NaN fails it."""

import math
from collections.abc import Sequence, Sized
from numbers import Integral, Real

from pacsmooth.runtime.errors import InputError


def check_level(name: str, value: float) -> None:
    """Raise InputError, naming the argument `name`, unless `value` lies strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < value < 1):
        raise InputError(f"{name} is {value!r}. Give a probability strictly between 0 and 1.")


def check_count(name: str, value: object, least: int, most: float = math.inf) -> None:
    """Raise InputError, naming the argument `name`, unless `value` is an integer from `least` to `most`."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}. Give a whole number {limits}.")


def check_sigma(sigma: float) -> None:
    """Raise InputError unless the noise's standard deviation is positive and finite."""
    if not (isinstance(sigma, Real) and 0 < sigma < math.inf):
        raise InputError(f"sigma is {sigma!r}. Give a positive, finite standard deviation.")


def check_radii(radii: Sequence[float]) -> None:
    """Raise InputError unless there is at least one radius, and all are finite and not negative."""
    if len(radii) == 0 or not all(isinstance(r, Real) and 0 <= r < math.inf for r in radii):
        raise InputError(f"radii is {radii!r}. Give one or more finite radii, none negative.")


def check_per_radius(radii: Sized, **columns: Sized) -> None:
    """Raise InputError unless each keyword argument has exactly one entry for each radius."""
    for name, column in columns.items():
        if len(column) != len(radii):
            raise InputError(f"{name} has {len(column)} entries for {len(radii)} radii. Give one per radius.")
