"""Finding the nearest neighbours of each of many points, in time n log n.

Coordinates are 16-bit integers, so that every sum is exact in float64 and no machine rounds in its own way.
A neighbour is *packed* into one integer, as squared distance × number of points + its index. Sorting those
integers sorts by distance, and the index settles ties.
"""

from collections.abc import Iterator

import numpy as np

# Up to this many points, all pairs are compared. More are compared only within the leaves of random trees.
MOST_FOR_ALL_PAIRS = 2048
_TREES, _LEAF_SIZE = 6, 512


def nearest_neighbours(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each point's `count` nearest other points, and their squared distances.

    Both arrays have a row for each point, with the nearest first, and fewer columns if there are too few
    points. Among very many points a neighbour may be missed, unless it is far nearer than most points are.
    """
    total = len(points)
    everyone = np.arange(total)
    if total <= MOST_FOR_ALL_PAIRS:
        packed = _packed_neighbours(points, everyone, min(count, total - 1))
    else:
        packed = np.full((total, count), np.iinfo(np.int64).max)
        random = np.random.RandomState(0)  # RandomState gives the same numbers in every version of NumPy.
        for _ in range(_TREES):
            for leaf in _random_tree_leaves(points, everyone, random):
                packed[leaf] = _smallest_distinct(packed[leaf], _packed_neighbours(points, leaf, count))
    return packed % total, packed // total


def significant_ratio(distances: np.ndarray, halvings: int) -> float:
    """Return the ratio of second-nearest to nearest squared distance that chance exceeds once in 2^halvings.

    `distances` has each point's squared distances to its neighbours, in rising order. Among independent
    points in any dimension, (j+1-th distance / j-th distance)^j follows the same power law for every j. So
    the farther neighbours tell what to expect of the first two.
    """
    ratios = (distances[:, 2:] + 1) / (distances[:, 1:-1] + 1)
    powers = ratios ** np.arange(2, distances.shape[1])
    return float(np.median(powers) ** halvings) if powers.size else 1.0


def _random_tree_leaves(
    points: np.ndarray, members: np.ndarray, random: np.random.RandomState
) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree over `members`, each as sorted indices of nearby points.

    The members are halved again and again, across the line between two random ones.
    """
    if len(members) <= _LEAF_SIZE:
        yield np.sort(members)
        return
    one, other = points[members[random.randint(len(members), size=2)]].astype(np.float64)
    order = np.einsum("ij,j->i", points[members], one - other).argsort(kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _random_tree_leaves(points, half, random)


def _packed_neighbours(points: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """Return each member's `count` nearest other members, the nearest first.

    Each neighbour is packed into one integer: squared distance × len(points) + its index among the points.
    """
    size, rows = len(members), points[members].astype(np.float64)
    squares = (rows**2).sum(1)
    packed = rows @ (-2 * size * rows.T)
    packed += squares * size + np.arange(size)
    np.fill_diagonal(packed, np.inf)
    packed.partition(count, axis=1)
    least = (np.sort(packed[:, :count]) + size * squares[:, None]).astype(np.int64)
    return np.asarray(least // size * len(points) + members[least % size])


def _smallest_distinct(best: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return the smallest distinct values in each row of both integer arrays, in the shape of `best`."""
    merged = np.sort(np.hstack([best, more]))
    merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = np.iinfo(np.int64).max
    return np.sort(merged)[:, : best.shape[1]]
