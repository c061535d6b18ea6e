"""What is kept of a set of images to recognise them later: a digest and 35 numbers for each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pacsmooth.data.groups.neighbours import significant_ratio
from pacsmooth.data.images.chunks import GREY_LEVEL, in_chunks, pixel_digests, read_uint16, to_grey

WAVES = 6  # Along each side. So few outlast resizing and JPEG, and hold no detail.
RATES = np.add.outer(np.arange(WAVES) ** 2, np.arange(WAVES) ** 2).ravel()[1:]  # Squared, of each wave.
USUAL_RATE = 14
LENGTH = 2000  # Of a sketch. Sums of products stay below 2^24, so they are exact in float32.
FARTHEST = (LENGTH // 4) ** 2
NEIGHBOURS, HALVINGS, CHANCE = 4, 10, 0.005
FEWEST_PIXELS = 64  # With fewer, images may be equal by chance.
CHUNK_PAIRS = 2**19


@dataclass(frozen=True, eq=False)
class Marks:
    digests: np.ndarray
    sketches: np.ndarray
    shape: np.ndarray  # Of one image.

    @classmethod
    def of(cls, images: Any) -> "Marks":
        """`images` has the shape (n, C, H, W), and is uint8 or in [0, 1]. It is read in chunks."""
        keys, sketches = np.empty(len(images), np.int64), np.empty((len(images), len(RATES)), np.int16)
        for chunk in in_chunks(images, np.arange(len(images))):
            pixels = read_uint16(images, chunk)
            is_grey = (pixels == pixels[:, :1]).all((1, 2, 3))
            keys[chunk[is_grey]] = pixel_digests(pixels[is_grey, 0])
            keys[chunk[~is_grey]] = pixel_digests(pixels[~is_grey])
            sketches[chunk] = _sketches(pixels)
        return cls(keys, sketches, np.array(images.shape[1:], np.int64))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Marks":
        return cls(arrays["digests"], arrays["sketches"], arrays["shape"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"digests": self.digests, "sketches": self.sketches, "shape": self.shape}

    def __len__(self) -> int:
        return len(self.digests)

    def found_in(self, other: "Marks") -> np.ndarray:
        """For each image, whether the other set holds it: as it is, or resized, grey or compressed.

        Each of the others is sought among these. The other way round, a whole class could match one image.
        """
        places, kinds = self.places_of(other), np.unique(self.sketches, axis=0, return_inverse=True)[1]
        return np.asarray(np.isin(self.digests, other.digests) | np.isin(kinds, kinds[places[places >= 0]]))

    def places_of(self, other: "Marks") -> np.ndarray:
        """For each image of the other set, the index of an image here that matches it, or −1."""
        place_of = {digest: place for place, digest in enumerate(self.digests.tolist())}
        places = np.array([place_of.get(digest, -1) for digest in other.digests.tolist()], np.int64)
        sketches, firsts = np.unique(self.sketches, axis=0, return_index=True)
        places[places < 0] = np.append(firsts, -1)[_matches(other.sketches[places < 0], sketches)]
        return places

    def overlaps(self, other: "Marks") -> bool:
        """Whether the two sets share more than two sets of independent images would."""
        fewer, more = sorted((self, other), key=len)
        shared = np.isin(fewer.digests, more.digests)
        if shared.any():
            large = self.shape[1:].prod() >= FEWEST_PIXELS
            same = np.array_equal(np.sort(self.digests), np.sort(other.digests))
            if large or same or _beyond_chance(shared.sum(), _equal_by_chance(fewer, more)):
                return True
        # An image counts once, since its copies would match by the same accident.
        sketches = np.unique(fewer.sketches[~shared], axis=0)
        matches = _matches(sketches, np.unique(more.sketches, axis=0))
        return _beyond_chance(int((matches >= 0).sum()), CHANCE * len(sketches))


def _sketches(pixels: np.ndarray) -> np.ndarray:
    """The slowest cosine waves in each image's brightness, whatever its mean, contrast and blur."""
    rows, columns = map(_waves, pixels.shape[2:])
    waves = (rows @ (to_grey(pixels) @ columns.T)).reshape(len(pixels), -1)[:, 1:]
    # Resizing blurs. So blur or sharpen every image, until its waves are about as fast as any other's.
    for _ in range(2):
        energy = waves**2 + 1e-9
        rate = energy @ RATES / energy.sum(1)
        waves *= np.exp(np.outer(USUAL_RATE - rate, RATES) / (2 * RATES.var()))
    lengths = np.linalg.norm(waves, axis=1, keepdims=True)
    return np.asarray(np.rint(waves * LENGTH / np.maximum(lengths, GREY_LEVEL / 100)))


def _waves(side: int) -> np.ndarray:
    """Each wave's integral over each pixel, so that the size of an image does not matter."""
    rates = np.pi * np.arange(1, WAVES)[:, None]
    integrals = np.diff(np.sin(rates * np.linspace(0, 1, side + 1))) * math.sqrt(2) / rates
    return np.vstack([np.full(side, 1 / side), integrals])


def _matches(sketches: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Among distinct others, each sketch's best match if that stands out from the next best, or else −1."""
    if not len(sketches) or len(others) < NEIGHBOURS:
        return np.full(len(sketches), -1)
    best, distances = _nearest(sketches.astype(np.float32), others.astype(np.float32))
    needed = max(4, significant_ratio(distances, HALVINGS))
    stands_out = (distances[:, 0] <= FARTHEST) & (distances[:, 1] > needed * (distances[:, 0] + len(RATES)))
    return np.where(stands_out, best[:, 0], -1)


def _nearest(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest others, and their squared distances, which rise."""
    left = np.column_stack([-2 * points, np.ones(len(points), np.float32)])
    right = np.vstack([others.T, (others**2).sum(1)])
    indices, least = np.empty((len(points), NEIGHBOURS), np.int64), np.empty((len(points), NEIGHBOURS))
    size = max(1, CHUNK_PAIRS // len(others))
    for start in range(0, len(points), size):
        distances = left[start : start + size] @ right
        for rank in range(NEIGHBOURS):
            best = np.arange(len(distances)), distances.argmin(1)
            indices[start : start + size, rank], least[start : start + size, rank] = best[1], distances[best]
            distances[best] = np.inf
    return indices, least + (points**2).sum(1, keepdims=True)


def _equal_by_chance(fewer: Marks, more: Marks) -> float:
    """How many images of one set the other would hold, judged by how often its own are repeated."""
    counts = np.unique(more.digests, return_counts=True)[1]
    return float(len(fewer) * counts[counts > 1].sum() / len(more))


def _beyond_chance(count: int, expected: float) -> bool:
    return bool(count > expected + 5 * math.sqrt(expected) + 2)
