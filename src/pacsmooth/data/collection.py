"""What every reader hands to the converter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pacsmooth.data.dataset import Array, Labels
from pacsmooth.data.parts import Part


@dataclass(frozen=True)
class Collection:
    classes: tuple[str, ...]
    # One of each for every example, in canonical order.
    labels: Labels
    # None where the source names no part.
    parts: Sequence[Part | None]
    # Each example's position in that order, name for messages and pixels, in whichever order reads fastest.
    # The pixels are uint8, or uint16 from a wide image file.
    images: Iterator[tuple[int, str, Array]]
    notes: list[str] = field(default_factory=list)
