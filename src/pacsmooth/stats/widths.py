"""Which named weights are drawn, and the prior's width for each: "Widths by layer" in docs/certificate.md.

Only the settings and the weights' names and shapes decide both, so neither can learn from S.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from pacsmooth.runtime.errors import InputError

Shapes = Mapping[str, Sequence[int]]
_MAX_LAYERS_LISTED = 12


def drawn_weights(names: Collection[str], layers: Collection[str]) -> list[str]:
    """Return those of the weights' `names` that a pattern in `layers` matches, or all if it is empty."""
    check_layer_patterns("layers", layers, names)
    return [name for name in names if not layers or any(_matches(name, pattern) for pattern in layers)]


def prior_widths(
    shapes: Shapes, std: float, layer_std: Mapping[str, float], fan_in: bool, undrawn: Shapes | None = None
) -> dict[str, float]:
    """Return the prior's standard deviation for each weight that `shapes` names.

    A weight takes the value of the longest pattern in `layer_std` that matches its name. Any other weight
    takes `std`, which under `fan_in` is divided by the square root of its layer's number of inputs. If only
    some layers are drawn, `undrawn` has the rest of the network, so that the choice changes no width.
    """
    network = {**shapes, **(undrawn or {})}
    check_layer_patterns("layer_std", layer_std, network)
    widths = {}
    for name in shapes:
        patterns = sorted(pattern for pattern in layer_std if _matches(name, pattern))
        if patterns:
            widths[name] = float(layer_std[max(patterns, key=len)])
        else:
            widths[name] = std / math.sqrt(_fan_in(name, network)) if fan_in else float(std)
    return widths


def check_layer_patterns(setting: str, patterns: Collection[str], names: Collection[str]) -> None:
    """Raise InputError, listing the layers, if a pattern of this `setting` matches no weight in `names`."""
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in names):
            layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))
            if len(layers) > _MAX_LAYERS_LISTED:
                layers[_MAX_LAYERS_LISTED // 2 : -_MAX_LAYERS_LISTED // 2] = ["…"]
            raise InputError(
                f"In `{setting}`, '{pattern}' matches no weight. The layers are: {', '.join(layers)}."
            )


def _matches(name: str, pattern: str) -> bool:
    """Return whether the shell pattern matches a weight's name, or the name of a layer that holds it."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _fan_in(name: str, shapes: Shapes) -> int:
    """Return the number of inputs to each unit of the layer that holds the weight `name`.

    A bias takes the fan-in of its layer's `weight`. A vector in a layer with no matrix takes its own length.
    """
    layer, dot, _ = name.rpartition(".")
    for shape in (shapes[name], shapes.get(f"{layer}{dot}weight", ())):
        if len(shape) > 1:
            return math.prod(shape[1:])
    return math.prod(shapes[name])
