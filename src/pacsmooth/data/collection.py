"""What every reader hands to the converter."""

from collections.abc import Iterator
from dataclasses import dataclass

from pacsmooth.data.dataset import Labels, Pixels
from pacsmooth.data.names import Part


@dataclass(frozen=True)
class Collection:
    classes: tuple[str, ...]
    # One of each for every example, in canonical order.
    labels: Labels
    parts: list[Part]
    # Each example's position in that order, name for messages and pixels, in whichever order reads fastest.
    images: Iterator[tuple[int, str, Pixels]]
