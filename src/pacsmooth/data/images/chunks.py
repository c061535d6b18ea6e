"""Reading any array of images a chunk at a time and on one scale, and summarising its images.

An array of images is anything with a `shape` of (n, C, H, W), a length, and indexing along its first axis.
"""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pacsmooth.data.dataset import Array, Dataset, Examples

# One step of an 8-bit value, in the 16 bits that keep floats apart which 8 bits would not.
GREY_LEVEL = 257
# A chunk of this many floats stays in the processor's cache.
_CHUNK_VALUES = 2**16
# These are JPEG's weights of red, green and blue in grey. Sums with them are exact.
_LUMA = np.array([77, 150, 29]) / 256


class ImageSelection:
    """Some of the images of several arrays, indexable like one array and read only when asked for."""

    def __init__(self, arrays: list[Array], indices: Array) -> None:
        """Select the images at `indices`, where each array's images are numbered after the previous one's."""
        self._arrays, self._indices = arrays, indices
        self.shape, self.dtype = (len(indices), *arrays[0].shape[1:]), arrays[0].dtype

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, positions: Any) -> Array:
        """Copy the selected images at an index, slice or array of positions into a new array."""
        indices = np.asarray(self._indices[positions])
        images, start = np.empty((*indices.shape, *self.shape[1:]), self.dtype), 0
        for array in self._arrays:
            is_inside = (start <= indices) & (indices < start + len(array))
            images[is_inside] = array[indices[is_inside] - start]
            start += len(array)
        return images

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Copy all the selected images into a new array, as `np.asarray` asks."""
        return self[:]


def select_examples(data: Dataset, indices: Array) -> Examples:
    """Return the examples at `indices`, read lazily. The test part is numbered after the training part."""
    images: Any = ImageSelection([data.train.images, data.test.images], indices)
    return Examples(images, data.labels[indices])


def read_uint16(images: Any, positions: np.ndarray) -> np.ndarray:
    """Return the images at `positions` as uint16 with 65,535 for white, from uint8 or floats in [0, 1].

    Pixels of uint8, and those pixels divided by 255, give the same result.
    """
    pixels = np.asarray(images[positions])
    if pixels.dtype == np.uint16:
        return pixels
    if pixels.dtype == np.uint8:
        return pixels.astype(np.uint16) * GREY_LEVEL
    return np.rint(pixels.astype(np.float64) * (255 * GREY_LEVEL)).astype(np.uint16)


def in_chunks(images: Any, positions: np.ndarray) -> Iterator[np.ndarray]:
    """Yield consecutive slices of `positions`, each of as many images as are worth reading together."""
    size = max(1, _CHUNK_VALUES // math.prod(images.shape[1:]))
    return (positions[start : start + size] for start in range(0, len(positions), size))


def pixel_digests(pixels: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each uint16 image in a batch, which only equal images share."""
    rows = np.ascontiguousarray(pixels, "<u2")
    return np.frombuffer(b"".join(hashlib.sha256(row.data).digest()[:8] for row in rows), "<i8")


def image_digest(image: np.ndarray) -> int:
    """Return a 64-bit hash of one uint8 image, the same whether a grey image has one channel or several."""
    pixels = image[:1] if (image[1:] == image[0]).all() else image
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], "little", signed=True)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Return the brightness of images of shape (n, C, H, W), as floats of shape (n, 1, H, W)."""
    count, channels, height, width = pixels.shape
    if channels == 1:
        return pixels.astype(np.float64)
    weights = _LUMA if channels == 3 else np.full(channels, round(2**16 / channels) / 2**16)
    return np.asarray((weights @ pixels.reshape(count, channels, -1)).reshape(count, 1, height, width))


def block_means(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Shrink images of shape (n, C, H, W) to `height` × `width` by averaging blocks. Shorter sides stay."""
    rows, columns = _block_matrix(pixels.shape[2], height), _block_matrix(pixels.shape[3], width)
    return np.asarray(rows @ (pixels @ columns.T) / np.outer(rows.sum(1), columns.sum(1)))


def _block_matrix(side: int, count: int) -> np.ndarray:
    """Return a 0/1 matrix whose rows mark the pixels of each of at most `count` blocks along one side."""
    count = min(side, count)
    return np.equal.outer(np.arange(count), np.arange(side) * count // side).astype(np.float64)
