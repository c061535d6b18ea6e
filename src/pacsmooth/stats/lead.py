"""Counting a class's lead over its runner-up, so that the tests of a vote share apply to it unchanged.

Against one rival, a vote scores if it is right, or if it goes to a third class and a fair coin shows heads.
The count is the least of the rivals' scores. The proof is "The lead over the runner-up" in
docs/certificate.md.
"""

import numpy as np

from pacsmooth.runtime.streams import Stream


class LeadCounter:
    """A running count of the true class's lead over the runner-up, through the looks of one trial."""

    def __init__(self, label: int, coins: Stream) -> None:
        """Start at 0. `label` is the true class, and the stream `coins` gives the coin tosses."""
        self._label, self._coins = label, coins
        self._looks = self._right = self._count = 0
        self._heads = np.zeros(1, np.int64)

    def add(self, votes: np.ndarray) -> int:
        """Add one look's new `votes`, a number for each class, and return by how much the count grew.

        The count is the right votes + Σ_c heads_c − max_c heads_c. A coin is tossed for each wrong vote, and
        heads_c is the number of heads so far among the votes for class c.
        """
        wrong = np.where(np.arange(len(votes)) == self._label, 0, votes)
        if wrong.any():
            self._heads = self._heads + count_heads(wrong, self._coins.child(self._looks))
        self._looks, self._right = self._looks + 1, self._right + int(votes[self._label])
        before, self._count = self._count, self._right + int(self._heads.sum() - self._heads.max())
        return self._count - before


def count_heads(tosses: np.ndarray, coins: Stream) -> np.ndarray:
    """Toss `tosses[i]` fair coins from the stream for each i, and return the number of heads for each i."""
    ends = np.cumsum(np.append(0, tosses))
    bits = np.unpackbits(np.frombuffer(coins.entropy(int(ends[-1]) // 8 + 1), np.uint8))
    return np.asarray(np.diff(np.append(0, np.cumsum(bits, dtype=np.int64))[ends]))
