"""The prior's width for each named weight. Only names and shapes decide it, so it cannot learn from S."""

import math
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from pacsmooth.runtime.errors import InputError

Shapes = Mapping[str, Sequence[int]]
MOST_NAMED = 12


def prior_widths(
    shapes: Shapes, std: float, layer_std: Mapping[str, float], fan_in: bool
) -> dict[str, float]:
    """Each weight's width: that of the longest pattern that matches its name, or else `std`."""
    check_patterns(layer_std, shapes)
    widths = {}
    for name in shapes:
        patterns = sorted(pattern for pattern in layer_std if _matches(name, pattern))
        if patterns:
            widths[name] = float(layer_std[max(patterns, key=len)])
        else:
            widths[name] = std / math.sqrt(_fan_in(name, shapes)) if fan_in else float(std)
    return widths


def check_patterns(patterns: Collection[str], names: Collection[str]) -> None:
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in names):
            layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))
            listed = ", ".join(layers[:MOST_NAMED]) + (", …" if len(layers) > MOST_NAMED else ".")
            raise InputError(f"In `layer_std`, '{pattern}' matches no weight. The layers are: {listed}")


def _matches(name: str, pattern: str) -> bool:
    """A layer's name stands for all that it holds."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _fan_in(name: str, shapes: Shapes) -> int:
    """A bias has that of its layer's `weight`. A vector in a layer with no matrix has its own length."""
    layer, dot, _ = name.rpartition(".")
    for shape in (shapes[name], shapes.get(f"{layer}{dot}weight", ())):
        if len(shape) > 1:
            return math.prod(shape[1:])
    return math.prod(shapes[name])
