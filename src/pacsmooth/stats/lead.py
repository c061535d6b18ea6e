"""Counting a class's lead over its runner-up, so that the tests of a vote share apply to it unchanged.

Against one rival, a vote scores if it is right, or if it goes to a third class and a fair coin shows heads.
The count is the least of the rivals' scores. docs/certificate.md has the proof.
"""

import numpy as np

from pacsmooth.runtime.streams import Stream


class Lead:
    """The running count of one trial."""

    def __init__(self, label: int, coins: Stream) -> None:
        self._label, self._coins = label, coins
        self._looks = self._right = self._count = 0
        self._heads = np.zeros(1, np.int64)

    def add(self, votes: np.ndarray) -> int:
        """Take a look's new votes by class, and return what the count gains."""
        wrong = np.where(np.arange(len(votes)) == self._label, 0, votes)
        if wrong.any():
            self._heads = self._heads + heads(wrong, self._coins.child(self._looks))
        self._looks, self._right = self._looks + 1, self._right + int(votes[self._label])
        before, self._count = self._count, self._right + int(self._heads.sum() - self._heads.max())
        return self._count - before


def heads(tosses: np.ndarray, coins: Stream) -> np.ndarray:
    """For each entry, the heads among so many fair coins."""
    ends = np.cumsum(np.append(0, tosses))
    bits = np.unpackbits(np.frombuffer(coins.entropy(int(ends[-1]) // 8 + 1), np.uint8))
    return np.asarray(np.diff(np.append(0, np.cumsum(bits, dtype=np.int64))[ends]))
