"""Named random streams. Every step and trial has its own, so work can stop, resume or move anywhere."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stream:
    path: tuple[str | int, ...]

    def child(self, *names: str | int) -> "Stream":
        return Stream((*self.path, *names))

    def entropy(self, size: int) -> bytes:
        return hashlib.shake_256(json.dumps(self.path).encode()).digest(size)

    def seed(self, size: int = 8) -> int:
        return int.from_bytes(self.entropy(size), "little")

    def below(self, limit: int) -> int:
        """One uniform integer. With 256 bits, the bias of the remainder is nil."""
        return self.seed(32) % limit

    def permutation(self, n: int) -> np.ndarray:
        """Made by sorting random keys: unlike NumPy's shuffle, that gives the same order in every version."""
        return np.argsort(np.frombuffer(self.entropy(8 * n), "<u8"), kind="stable")


def trial_stream(seed: int, by_class: bool = False) -> Stream:
    """The stream of trials on a model that came trained. It is the same from Python and from a command."""
    return Stream(("certify", seed, "classes") if by_class else ("certify", seed))
