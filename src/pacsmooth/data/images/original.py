"""How images as they were given relate to the pixels that get the noise, and so measure a radius.

That covers the shape in which they are stored, their value of white, and a radius in their own pixels.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.sparse import coo_array

from pacsmooth.data.dataset import Array, Preprocessing, Shape

# Pillow makes grey with these weights of red, green and blue.
_PILLOW_LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)
# Pillow rounds each weight of a resize to 22 bits.
_WEIGHT_ERROR = 2**-23
_LARGEST_12_BIT_VALUE = 4095


@dataclass(frozen=True)
class NetworkInput:
    """The (height, width) and the channels that the network takes, each None unless the user named it."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    # Whether the network itself enlarges images and makes grey ones colour. Otherwise both precede the noise.
    own_pixels: bool = False

    def may_enlarge(self, shape: Shape) -> bool:
        """Return whether an image of this (C, H, W) can be stored at its size, for the network to enlarge."""
        return (
            self.own_pixels
            and self.size is not None
            and shape[1] <= self.size[0]
            and shape[2] <= self.size[1]
        )

    def preprocessing(self, shapes: Collection[Shape]) -> Preprocessing:
        """Return the shape to store images of these (C, H, W) `shapes` in, and the one the network takes.

        The two are equal unless `self.own_pixels` is set. Then the images are stored in their own size and
        channels wherever they can be, and the network enlarges them.
        """
        any_shape, sizes = next(iter(shapes)), {shape[1:] for shape in shapes}
        channels = {shape[0] for shape in shapes}
        network: Shape = (self.channels or max(channels), *(self.size or any_shape[1:]))
        if not self.own_pixels:
            return Preprocessing(*network, resize=self.size is not None)
        size = any_shape[1:] if len(sizes) == 1 and self.may_enlarge(any_shape) else network[1:]
        stored: Shape = (1 if channels == {1} else network[0], *size)
        changes = {
            "brought to one size": len(sizes) > 1,
            "shrunk": len(sizes) == 1 and sizes != {size},
            "made colour": min(channels) < stored[0],
            "made grey": max(channels) > stored[0],
        }
        return Preprocessing(
            *stored,
            resize=self.size is not None,
            enlarged=None if stored == network else network,
            changed=" and ".join(change for change in changes if changes[change]) or None,
        )


class WhiteLevel:
    """Decides which value is white in image files of 16 or 32 bits: 65,535, or 255 if none goes above that.

    All images are judged together, since one dark image looks just like an image of 8 bits.
    """

    def __init__(self) -> None:
        """Start with no images observed, to decide later whether 255 or 65,535 is white in uint16 images."""
        self._peaks: list[int] = []

    def observe(self, image: Array) -> bool:
        """Record a uint16 image's peak, and return whether the image is uint16 with no value over 255."""
        if image.dtype != np.uint16:
            return False
        self._peaks.append(int(image.max()))
        return self._peaks[-1] <= 255

    @property
    def white(self) -> int | None:
        """The value that is white in the uint16 images so far, 255 or 65,535, or None if there were none."""
        if not self._peaks:
            return None
        return 255 if max(self._peaks) <= 255 else 65535

    @property
    def is_all_black(self) -> bool:
        """Whether there were uint16 images, and all their values were 0."""
        return bool(self._peaks) and not any(self._peaks)

    def notes(self) -> list[str]:
        """Return at most one sentence, which says that 255 is white or that some images come out dark."""
        if not self._peaks:
            return []
        count, peak, dark = len(self._peaks), max(self._peaks), sum(each <= 255 for each in self._peaks)
        if peak <= 255:
            return [f"The {count:,} image(s) of 16 or 32 bits hold nothing above 255, so 255 is white."]
        if peak <= _LARGEST_12_BIT_VALUE:
            return [
                f"65,535 is white in images of 16 bits, but these reach only {peak:,}, and come out dark."
            ]
        if dark:
            return [
                f"{dark:,} of the {count:,} images of 16 bits hold nothing above 255, and come out black."
            ]
        return []


@dataclass(frozen=True)
class OriginalImage:
    """The form of an image before it was prepared, from which a radius in its own pixels follows."""

    # The image's own (C, H, W).
    shape: tuple[int, ...]
    # Whether its values are rounded to 8 bits before all else.
    is_rounded: bool = False
    # A change that is longer than this may have the image read with another value of white.
    max_radius: float = math.inf

    @classmethod
    def of(cls, image: Array) -> Self:
        """Record a (C, H, W) image's shape, and whether it gets rounded to 8 bits (floats and uint16 do)."""
        return cls(image.shape, is_rounded=image.dtype.kind == "f" or image.dtype.type is np.uint16)

    @classmethod
    def of_unknown_white(cls, image: Array) -> Self:
        """Record the shape of a uint16 image whose white may be 255 or 65,535, and cap its robust radius.

        The cap is the L2 norm, with 65,535 as 1, of the least change that leaves no value above 255. After
        such a change, the image would be read with 255 for white. An image with no such value has no cap.
        """
        excess = float(np.linalg.norm(image.clip(min=255) - 255)) / 65535
        return cls(image.shape, is_rounded=True, max_radius=excess or math.inf)

    def radius(self, prepared: float, preprocessing: Preprocessing) -> float:
        """Convert the L2 radius `prepared`, valid after `preprocessing`, to one in the original's pixels.

        No image of this shape and type within the returned radius ends up further than `prepared` away.
        Preprocessing is a linear map, whose operator norm is `gain`, and roundings. Each rounding moves the
        clean and the changed image by half a level, and later steps only average what it left. So each value
        ends up at most `levels` further apart than the linear map alone would put it.
        """
        # Colour of 16 bits is cut to its high byte, which divides by 256 where 257 is due.
        gain, levels = (257 / 256, 1.0) if self.is_rounded else (1.0, 0.0)
        for old, new in zip(self.shape[1:], preprocessing.shape[1:], strict=True):
            if old != new:
                gain *= resize_norm(old, new)
                levels += 1 + 2 * 255 * _WEIGHT_ERROR * _filter_taps(old, new)
        least = 0.0
        if self.shape[0] < preprocessing.channels:
            gain *= math.sqrt(3)
        elif self.shape[0] > preprocessing.channels:
            # A step of whole levels in colour moves the grey, even rounded, by no more than its own length.
            least = 0.0 if levels else prepared
            gain *= math.hypot(*_PILLOW_LUMA)
            levels += 1
        slack = levels * math.sqrt(math.prod(preprocessing.shape)) / 255
        return min(max((prepared - slack) / gain, least), self.max_radius)


@cache
def resize_norm(old: int, new: int) -> float:
    """Return the operator norm of Pillow's bilinear resize of one side, from `old` pixels to `new`."""
    support = max(old / new, 1)
    centres = (np.arange(new)[:, None] + 0.5) * old / new
    columns = np.floor(centres - support).astype(np.int64) + np.arange(_filter_taps(old, new))
    weights = (1 - abs(columns + 0.5 - centres) / support).clip(min=0) * ((columns >= 0) & (columns < old))
    weights /= weights.sum(axis=1, keepdims=True)
    rows, taps = weights.nonzero()
    matrix = coo_array((weights[rows, taps], (rows, columns[rows, taps])), shape=(new, old))
    return math.sqrt(np.linalg.eigvalsh((matrix @ matrix.T).toarray())[-1])


def _filter_taps(old: int, new: int) -> int:
    """Return the most old pixels that go into one new pixel when a side is resized from `old` to `new`."""
    return 2 * math.ceil(old / new) + 1
