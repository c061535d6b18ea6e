"""Any array of images, read a chunk at a time and on one scale."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pacsmooth.data.dataset import Array, Dataset, Examples

# Image files of 16 or 32 bits, whose white is 65,535 unless none of them goes above 255.

TWELVE_BITS = 4095


class WideImages:
    """Judges the scale by all images together, since one dark image looks just like one of 8 bits."""

    def __init__(self) -> None:
        self._peaks: list[int] = []

    def may_be_bytes(self, image: Array) -> bool:
        """Take note of an image, and say whether it is wide but might have 255 for white."""
        if image.dtype != np.uint16:
            return False
        self._peaks.append(int(image.max()))
        return self._peaks[-1] <= 255

    @property
    def are_bytes(self) -> bool:
        return bool(self._peaks) and max(self._peaks) <= 255

    @property
    def white(self) -> int | None:
        """The value that is white in these images, or None if none is wide."""
        if not self._peaks:
            return None
        return 255 if self.are_bytes else 65535

    @property
    def are_black(self) -> bool:
        return bool(self._peaks) and not any(self._peaks)

    def notes(self) -> list[str]:
        if not self._peaks:
            return []
        count, peak, dark = len(self._peaks), max(self._peaks), sum(each <= 255 for each in self._peaks)
        if peak <= 255:
            return [f"The {count:,} image(s) of 16 or 32 bits hold nothing above 255, so 255 is white."]
        if peak <= TWELVE_BITS:
            return [
                f"65,535 is white in images of 16 bits, but these reach only {peak:,}, and come out dark."
            ]
        return [
            f"{dark:,} of the {count:,} images of 16 bits hold nothing above 255, and come out black."
        ] * bool(dark)


# Some of the images of one or more arrays, read only as they are asked for.


class Selection:
    """It stands in for an array, as far as indexing its first axis goes."""

    def __init__(self, parts: list[Array], indices: Array) -> None:
        """The images of each part are numbered after those of the one before."""
        self._parts, self._indices = parts, indices
        self.shape, self.dtype = (len(indices), *parts[0].shape[1:]), parts[0].dtype

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, positions: Any) -> Array:
        indices = np.asarray(self._indices[positions])
        images, start = np.empty((*indices.shape, *self.shape[1:]), self.dtype), 0
        for part in self._parts:
            is_inside = (start <= indices) & (indices < start + len(part))
            images[is_inside] = part[indices[is_inside] - start]
            start += len(part)
        return images

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self[:]


def select(data: Dataset, indices: Array) -> Examples:
    """The test part's examples are numbered after those of the training part."""
    images: Any = Selection([data.train.images, data.test.images], indices)
    return Examples(images, data.labels[indices])


LEVEL = 257  # One of 255 grey levels, in the 16 bits that keep floats apart which 8 bits would not.
CHUNK_VALUES = 2**16  # As floats, a chunk stays in the processor's cache.
LUMA = np.array([77, 150, 29]) / 256  # As in JPEG. Sums with these weights are exact.


def read(images: Any, positions: np.ndarray) -> np.ndarray:
    """The images as uint16, which is the same for uint8 pixels and for those pixels over 255."""
    pixels = np.asarray(images[positions])
    if pixels.dtype == np.uint16:
        return pixels
    if pixels.dtype == np.uint8:
        return pixels.astype(np.uint16) * LEVEL
    return np.rint(pixels.astype(np.float64) * (255 * LEVEL)).astype(np.uint16)


def in_chunks(images: Any, positions: np.ndarray) -> Iterator[np.ndarray]:
    """The positions, as many at a time as are worth reading together."""
    size = max(1, CHUNK_VALUES // math.prod(images.shape[1:]))
    return (positions[start : start + size] for start in range(0, len(positions), size))


def digests(pixels: np.ndarray) -> np.ndarray:
    """64 bits for each image, which only equal images share."""
    rows = np.ascontiguousarray(pixels, "<u2")
    return np.frombuffer(b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows), "<i8")


def image_digest(image: np.ndarray) -> int:
    """64 bits for one image of uint8, which are the same whether a grey one has one channel or several."""
    pixels = image[:1] if (image[1:] == image[0]).all() else image
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], "little", signed=True)


def grey(pixels: np.ndarray) -> np.ndarray:
    """The brightness, of shape (n, 1, H, W)."""
    count, channels, height, width = pixels.shape
    if channels == 1:
        return pixels.astype(np.float64)
    weights = LUMA if channels == 3 else np.full(channels, round(2**16 / channels) / 2**16)
    return np.asarray((weights @ pixels.reshape(count, channels, -1)).reshape(count, 1, height, width))


def shrink(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """The means of so many blocks. A side that is shorter already stays as it is."""
    rows, columns = _blocks(pixels.shape[2], height), _blocks(pixels.shape[3], width)
    return np.asarray(rows @ (pixels @ columns.T) / np.outer(rows.sum(1), columns.sum(1)))


def _blocks(side: int, count: int) -> np.ndarray:
    count = min(side, count)
    return np.equal.outer(np.arange(count), np.arange(side) * count // side).astype(np.float64)
