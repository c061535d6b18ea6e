"""Named random streams. Every step and trial has its own, so work can stop, resume or move anywhere."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stream:
    """A source of random bits that follow from its `path` of names alone.

    A stream has no state: the same call always gives the same result. Take a `child` for each separate draw.
    """

    path: tuple[str | int, ...]

    def child(self, *names: str | int) -> "Stream":
        """Return the independent stream whose path is this stream's, extended by `names`."""
        return Stream((*self.path, *names))

    def entropy(self, size: int) -> bytes:
        """Return the stream's first `size` random bytes, which are the SHAKE-256 hash of its path."""
        return hashlib.shake_256(json.dumps(self.path).encode()).digest(size)

    def seed(self, size: int = 8) -> int:
        """Return the stream's first `size` bytes as an unsigned integer, to seed a generator with."""
        return int.from_bytes(self.entropy(size), "little")

    def below(self, limit: int) -> int:
        """Return a uniform random integer from 0 to `limit` − 1.

        The result is the remainder of a 256-bit number, so its bias is negligible.
        """
        return self.seed(32) % limit

    def permutation(self, n: int) -> np.ndarray:
        """Return a random permutation of the numbers 0 to `n` − 1.

        Sorting random keys, unlike NumPy's shuffle, gives the same order in every version of NumPy.
        """
        return np.argsort(np.frombuffer(self.entropy(8 * n), "<u8"), kind="stable")


def trial_stream(seed: int, by_class: bool = False) -> Stream:
    """Return the random stream from which certifying an already trained model draws its randomness.

    `by_class` gives the separate stream for the bounds of single classes. The Python call and the commands
    both use these streams, so they give the same vote counts for the same `seed`.
    """
    return Stream(("certify", seed, "classes") if by_class else ("certify", seed))
