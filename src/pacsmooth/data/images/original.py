"""An image as it was given, and what a radius around its prepared pixels is worth in its own."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy.sparse import coo_array

from pacsmooth.data.dataset import Array, Preprocessing, Shape

# Pillow's weights of red, green and blue in grey.
LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)
# Pillow rounds each weight of a resize to 22 bits.
WEIGHT_ERROR = 2**-23


@dataclass(frozen=True)
class Original:
    """An image's own (C, H, W), and whether its values are rounded to 8 bits before all else.

    A change that is longer than `reach` may have the image read on another scale.
    """

    shape: tuple[int, ...]
    rounded: bool = False
    reach: float = math.inf

    @classmethod
    def of(cls, image: Array) -> Self:
        return cls(image.shape, rounded=image.dtype.kind == "f" or image.dtype.type is np.uint16)

    @classmethod
    def of_unknown_white(cls, image: Array) -> Self:
        """A wide image that would have 255 for white, once a change left nothing above that."""
        excess = float(np.linalg.norm(image.clip(min=255) - 255)) / 65535
        return cls(image.shape, rounded=True, reach=excess or math.inf)

    def radius(self, prepared: float, preprocessing: Preprocessing) -> float:
        """A radius within which no image of this shape and type is prepared further than `prepared` away.

        Preparing is a linear map, whose operator norm is `gain`, and roundings. Each rounding moves the
        clean and the changed image by half a level, and later steps only average what it left. So each
        prepared value ends up at most `levels` further apart than the linear map alone would put it.
        """
        # Wide colour is cut to its high byte, which divides by 256 where 257 is due.
        gain, levels = (257 / 256, 1.0) if self.rounded else (1.0, 0.0)
        for old, new in zip(self.shape[1:], preprocessing.shape[1:], strict=True):
            if old != new:
                gain *= resize_norm(old, new)
                levels += 1 + 2 * 255 * WEIGHT_ERROR * _taps(old, new)
        least = 0.0
        if self.shape[0] < preprocessing.channels:
            gain *= math.sqrt(3)
        elif self.shape[0] > preprocessing.channels:
            # A step of whole levels in colour moves the grey, even rounded, by no more than its own length.
            least = 0.0 if levels else prepared
            gain *= math.hypot(*LUMA)
            levels += 1
        slack = levels * math.sqrt(math.prod(preprocessing.shape)) / 255
        return min(max((prepared - slack) / gain, least), self.reach)


@cache
def resize_norm(old: int, new: int) -> float:
    """The operator norm of Pillow's bilinear resize of one side, from `old` pixels to `new`."""
    support = max(old / new, 1)
    centres = (np.arange(new)[:, None] + 0.5) * old / new
    columns = np.floor(centres - support).astype(np.int64) + np.arange(_taps(old, new))
    weights = (1 - abs(columns + 0.5 - centres) / support).clip(min=0) * ((columns >= 0) & (columns < old))
    weights /= weights.sum(axis=1, keepdims=True)
    rows, taps = weights.nonzero()
    matrix = coo_array((weights[rows, taps], (rows, columns[rows, taps])), shape=(new, old))
    return math.sqrt(np.linalg.eigvalsh((matrix @ matrix.T).toarray())[-1])


def _taps(old: int, new: int) -> int:
    """The most old pixels that go into a new one."""
    return 2 * math.ceil(old / new) + 1


# The pixels that get the noise, and so measure a radius: the files' own, wherever that can be.


@dataclass(frozen=True)
class Wanted:
    """The size and the channels that the network takes, where they were named."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    # Whether to leave enlarging, and making grey colour, to the network. Otherwise both precede the noise.
    own_pixels: bool = False

    def may_enlarge(self, shape: Shape) -> bool:
        """Whether an image of this shape could be stored at its own size."""
        return (
            self.own_pixels
            and self.size is not None
            and shape[1] <= self.size[0]
            and shape[2] <= self.size[1]
        )

    def preprocessing(self, found: Collection[Shape]) -> Preprocessing:
        """For files of these shapes."""
        some_shape, sizes = next(iter(found)), {shape[1:] for shape in found}
        depths = {shape[0] for shape in found}
        network: Shape = (self.channels or max(depths), *(self.size or some_shape[1:]))
        if not self.own_pixels:
            return Preprocessing(*network, resize=self.size is not None)
        size = some_shape[1:] if len(sizes) == 1 and self.may_enlarge(some_shape) else network[1:]
        stored: Shape = (1 if depths == {1} else network[0], *size)
        changes = {
            "brought to one size": len(sizes) > 1,
            "shrunk": len(sizes) == 1 and sizes != {size},
            "made colour": min(depths) < stored[0],
            "made grey": max(depths) > stored[0],
        }
        return Preprocessing(
            *stored,
            resize=self.size is not None,
            enlarged=None if stored == network else network,
            changed=" and ".join(change for change in changes if changes[change]) or None,
        )
