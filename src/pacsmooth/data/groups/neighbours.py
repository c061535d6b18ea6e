"""The nearest points of each of many points, in time n log n.

Coordinates are 16-bit integers, so that every sum is exact in float64 and no machine rounds in its own way.
"""

from collections.abc import Iterator

import numpy as np

TREES, LEAF, ALL_PAIRS = 6, 512, 2048


def nearest(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's `count` nearest others, or all others, and their squared distances. The nearest is first.

    Beyond `ALL_PAIRS` points, a neighbour may be missed, unless it is far nearer than most points are.
    """
    total = len(points)
    everyone = np.arange(total)
    if total <= ALL_PAIRS:
        best = _nearest_among(points, everyone, min(count, total - 1))
    else:
        best = np.full((total, count), np.iinfo(np.int64).max)
        random = np.random.RandomState(0)  # Its numbers are the same in every version of NumPy.
        for _ in range(TREES):
            for leaf in _leaves(points, everyone, random):
                best[leaf] = _least_distinct(best[leaf], _nearest_among(points, leaf, count))
    return best % total, best // total


def telling_ratio(distances: np.ndarray, halvings: int) -> float:
    """A ratio of squared distances, from the second nearest to the nearest, that has chance 2^-halvings.

    Among independent points in any dimension, (j+1-th distance / j-th distance)^j follows the same power law
    for every j. So the farther neighbours tell what to expect of the first two.
    """
    ratios = (distances[:, 2:] + 1) / (distances[:, 1:-1] + 1)
    powers = ratios ** np.arange(2, distances.shape[1])
    return float(np.median(powers) ** halvings) if powers.size else 1.0


def _leaves(points: np.ndarray, members: np.ndarray, random: np.random.RandomState) -> Iterator[np.ndarray]:
    """Halve the members again and again, across the line between two of them."""
    if len(members) <= LEAF:
        yield np.sort(members)
        return
    one, other = points[members[random.randint(len(members), size=2)]].astype(np.float64)
    order = np.einsum("ij,j->i", points[members], one - other).argsort(kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _leaves(points, half, random)


def _nearest_among(points: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """Sorted keys: squared distance × number of points + index. The index settles ties."""
    size, rows = len(members), points[members].astype(np.float64)
    squares = (rows**2).sum(1)
    keys = rows @ (-2 * size * rows.T)
    keys += squares * size + np.arange(size)
    np.fill_diagonal(keys, np.inf)
    keys.partition(count, axis=1)
    least = (np.sort(keys[:, :count]) + size * squares[:, None]).astype(np.int64)
    return np.asarray(least // size * len(points) + members[least % size])


def _least_distinct(keys: np.ndarray, more: np.ndarray) -> np.ndarray:
    both = np.sort(np.hstack([keys, more]))
    both[:, 1:][both[:, 1:] == both[:, :-1]] = np.iinfo(np.int64).max
    return np.sort(both)[:, : keys.shape[1]]
