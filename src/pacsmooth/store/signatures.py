"""Recognising images without keeping them, by a signature of each: a digest and a sketch.

The *digest* is a hash of the pixels, and finds exact copies. The *sketch* is 35 low cosine coefficients of
the brightness, as in a perceptual hash, and finds copies that were resized, made grey or compressed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pacsmooth.data.groups.neighbours import significant_ratio
from pacsmooth.data.images.chunks import GREY_LEVEL, in_chunks, pixel_digests, read_uint16, to_grey

# A sketch takes this many cosine waves along each side. So few outlast resizing and JPEG, and hold no detail.
_WAVES = 6
# This is the squared frequency of each two-dimensional wave but the constant one.
_FREQUENCIES = np.add.outer(np.arange(_WAVES) ** 2, np.arange(_WAVES) ** 2).ravel()[1:]
_TARGET_FREQUENCY = 14
# At this Euclidean length, sums of products of sketches stay below 2^24, so they are exact in float32.
_SKETCH_NORM = 2000
_MAX_SQUARED_DISTANCE = (_SKETCH_NORM // 4) ** 2
# A match is judged against this many nearest neighbours, and chance must give it once in 2^_HALVINGS at most.
_NEIGHBOURS, _HALVINGS = 4, 10
# This share of the sketches may find a match among independent images.
_FALSE_MATCH_RATE = 0.005
# Images with fewer pixels may be equal by chance.
_FEWEST_PIXELS = 64
_DISTANCES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class Signatures:
    """The signatures of a set of images: a digest and a sketch of each, by which their copies are found."""

    digests: np.ndarray
    sketches: np.ndarray
    # This is the shape (C, H, W) of one image.
    shape: np.ndarray

    @classmethod
    def of(cls, images: Any) -> Self:
        """Compute an exact and a perceptual hash of each image of an (n, C, H, W) uint8 or [0, 1] array."""
        digests = np.empty(len(images), np.int64)
        sketches = np.empty((len(images), len(_FREQUENCIES)), np.int16)
        for chunk in in_chunks(images, np.arange(len(images))):
            pixels = read_uint16(images, chunk)
            is_grey = (pixels == pixels[:, :1]).all((1, 2, 3))
            digests[chunk[is_grey]] = pixel_digests(pixels[is_grey, 0])
            digests[chunk[~is_grey]] = pixel_digests(pixels[~is_grey])
            sketches[chunk] = _sketch_images(pixels)
        return cls(digests, sketches, np.array(images.shape[1:], np.int64))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild the signatures from the named arrays that `to_arrays` gave."""
        return cls(arrays["digests"], arrays["sketches"], arrays["shape"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the digests, the sketches and the image shape as named arrays, for storing."""
        return {"digests": self.digests, "sketches": self.sketches, "shape": self.shape}

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.digests)

    def found_in(self, other: Self) -> np.ndarray:
        """Return a mask of this set's images that `other` holds: as they are, resized, grey or compressed.

        Each image of `other` is sought in this set. The other way round, a whole class could match one image.
        """
        indices, sketch_ids = self.indices_of(other), np.unique(self.sketches, axis=0, return_inverse=True)[1]
        has_matched_sketch = np.isin(sketch_ids, sketch_ids[indices[indices >= 0]])
        return np.asarray(np.isin(self.digests, other.digests) | has_matched_sketch)

    def indices_of(self, other: Self) -> np.ndarray:
        """Return for each image of `other` the index of its exact or altered copy in this set, or −1."""
        index_of = {digest: index for index, digest in enumerate(self.digests.tolist())}
        indices = np.array([index_of.get(digest, -1) for digest in other.digests.tolist()], np.int64)
        sketches, firsts = np.unique(self.sketches, axis=0, return_index=True)
        indices[indices < 0] = np.append(firsts, -1)[_clear_matches(other.sketches[indices < 0], sketches)]
        return indices

    def overlaps(self, other: Self) -> bool:
        """Return whether this set and `other` share more images than two independent sets would.

        One exact copy is enough, unless the images are tiny. Altered copies must be too many for chance.
        """
        fewer, more = sorted((self, other), key=len)
        shared = np.isin(fewer.digests, more.digests)
        if shared.any():
            is_large = self.shape[1:].prod() >= _FEWEST_PIXELS
            is_same_set = np.array_equal(np.sort(self.digests), np.sort(other.digests))
            expected = _expected_equal_images(fewer, more)
            if is_large or is_same_set or _is_beyond_chance(shared.sum(), expected):
                return True
        # An image counts once, since its copies would match by the same accident.
        sketches = np.unique(fewer.sketches[~shared], axis=0)
        matches = _clear_matches(sketches, np.unique(more.sketches, axis=0))
        return _is_beyond_chance(int((matches >= 0).sum()), _FALSE_MATCH_RATE * len(sketches))


def _sketch_images(pixels: np.ndarray) -> np.ndarray:
    """Return a sketch of each image in an (n, C, H, W) batch: 35 low cosine coefficients, rounded.

    The coefficients are those of the brightness, normalised so that its mean, contrast and blur drop out.
    """
    rows, columns = map(_cosine_basis, pixels.shape[2:])
    waves = (rows @ (to_grey(pixels) @ columns.T)).reshape(len(pixels), -1)[:, 1:]
    # Resizing blurs, so each image is blurred or sharpened until all have about the same mean frequency.
    for _ in range(2):
        energy = waves**2 + 1e-9
        mean_frequency = energy @ _FREQUENCIES / energy.sum(1)
        waves *= np.exp(np.outer(_TARGET_FREQUENCY - mean_frequency, _FREQUENCIES) / (2 * _FREQUENCIES.var()))
    lengths = np.linalg.norm(waves, axis=1, keepdims=True)
    return np.asarray(np.rint(waves * _SKETCH_NORM / np.maximum(lengths, GREY_LEVEL / 100)))


def _cosine_basis(side: int) -> np.ndarray:
    """Return a matrix with a row for each slow cosine wave, and a column for each of `side` pixels.

    An entry is the wave's integral over the pixel, so that the size of an image does not matter.
    """
    frequencies = np.pi * np.arange(1, _WAVES)[:, None]
    integrals = np.diff(np.sin(frequencies * np.linspace(0, 1, side + 1))) * math.sqrt(2) / frequencies
    return np.vstack([np.full(side, 1 / side), integrals])


def _clear_matches(sketches: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return for each row of `sketches`, a perceptual hash, the index of its match in `others`, or −1.

    The rows of `others` are distinct. The nearest is a match only if it is close, and far closer than the
    second nearest.
    """
    if not len(sketches) or len(others) < _NEIGHBOURS:
        return np.full(len(sketches), -1)
    nearest, distances = _nearest_neighbours(sketches.astype(np.float32), others.astype(np.float32))
    needed_ratio = max(4, significant_ratio(distances, _HALVINGS))
    is_close = distances[:, 0] <= _MAX_SQUARED_DISTANCE
    stands_out = distances[:, 1] > needed_ratio * (distances[:, 0] + len(_FREQUENCIES))
    return np.where(is_close & stands_out, nearest[:, 0], -1)


def _nearest_neighbours(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (indices, squared distances) of each point's few nearest `others`, the nearest first."""
    left = np.column_stack([-2 * points, np.ones(len(points), np.float32)])
    right = np.vstack([others.T, (others**2).sum(1)])
    indices, squared = np.empty((len(points), _NEIGHBOURS), np.int64), np.empty((len(points), _NEIGHBOURS))
    size = max(1, _DISTANCES_AT_ONCE // len(others))
    for start in range(0, len(points), size):
        chunk = slice(start, start + size)
        distances = left[chunk] @ right  # This lacks each point's own squared norm, which changes no rank.
        for rank in range(_NEIGHBOURS):
            best = np.arange(len(distances)), distances.argmin(1)
            indices[chunk, rank], squared[chunk, rank] = best[1], distances[best]
            distances[best] = np.inf
    return indices, squared + (points**2).sum(1, keepdims=True)


def _expected_equal_images(fewer: Signatures, more: Signatures) -> float:
    """Return how many images of `fewer` would have an exact copy in `more` by chance alone.

    The chance is estimated as the share of the images in `more` that are repeated within that set.
    """
    counts = np.unique(more.digests, return_counts=True)[1]
    return float(len(fewer) * counts[counts > 1].sum() / len(more))


def _is_beyond_chance(count: int, expected: float) -> bool:
    """Return whether a count exceeds its expected value by over five Poisson standard deviations, plus 2."""
    return bool(count > expected + 5 * math.sqrt(expected) + 2)
