"""Which images are copies of each other. The search never looks at labels.

Two images are copies if they are alike, and nearer to each other than independent images of this data set
come by chance. No fixed limit could tell that, since small or plain images are often alike.
"""

import math
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pacsmooth.data.groups.groups import joined
from pacsmooth.data.groups.neighbours import nearest, telling_ratio
from pacsmooth.data.images.scan import LEVEL, digests, grey, in_chunks, read, shrink

# Whether two images show the same picture: a quick guess from thumbnails, and a verdict from all pixels.

SIDE, COLOUR_SIDE = 10, 3
LENGTH = 4096  # Of the thumbnail of an image with good contrast.
ENOUGH_PIXELS = 64  # With fewer, unrelated images are often alike, so less noise is put down to copying.
# The rest are in grey levels, of 255.
FAINT = 4
NOISE = 12.5  # Two copies with noise of 8 each are 11.3 apart.
BLOCK, BLOCK_NOISE = 4, 2.3
GAIN, BRIGHTER = 1.5, 64


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """A row of int16 for each image, which brightness and contrast hardly change."""
    shades = np.rint(shrink(grey(pixels), SIDE, SIDE)).reshape(len(pixels), -1)
    shades -= np.rint(shades.mean(1, keepdims=True))
    parts = [shades]
    if pixels.shape[1] > 1:
        colours = np.rint(shrink(pixels, COLOUR_SIDE, COLOUR_SIDE))
        parts.append(np.rint(colours - grey(colours)).reshape(len(pixels), -1))
    rows = np.hstack(parts)
    squares = (rows**2).sum(1, keepdims=True) + rows.shape[1] * (FAINT * LEVEL) ** 2
    return np.asarray(np.rint(rows * LENGTH / np.sqrt(squares)).astype(np.int16))


def alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, whether light, a little noise and compression explain all that differs."""
    first, second = first / LEVEL, second / LEVEL
    contrast = np.minimum(_spread(first), _spread(second))
    span = np.ptp(first, axis=(1, 2, 3), keepdims=True)
    same_light = abs(_mean(first) - _mean(second)) <= np.clip(3 * contrast, 1, BRIGHTER)

    first, second = _in_one_light(first, second)
    rest = first - second
    blocks = shrink(rest, *(max(1, side // BLOCK) for side in rest.shape[2:]))
    # What differs must be spread out. A difference in one place is another object, and a tint another colour.
    no_spot = _peak(grey(rest)) <= 1 + span / 4 + 3.5 * _size(grey(rest))
    no_patch = _peak(blocks) <= 1 + span / 32 + 3.5 * _size(blocks)
    no_tint = _peak(rest.mean((2, 3), keepdims=True) - _mean(rest)) <= 3 + _size(rest) / 4

    rest = _without_blur(rest, first + second)
    allowed = NOISE * min(1, rest[0, 0].size / ENOUGH_PIXELS)
    little_noise = _size(rest) <= np.clip(0.6 * contrast, 1, allowed)
    slight = little_noise | _only_detail(rest, blocks, contrast)
    return np.asarray((same_light & no_spot & no_patch & no_tint & slight).ravel())


def _only_detail(rest: np.ndarray, blocks: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """JPEG can change fine detail and fine colour a lot, but it leaves the brightness of blocks."""
    limit = BLOCK_NOISE * (1 - 2 / np.sqrt(blocks[0, 0].size))  # A few blocks may agree by chance.
    can_be_jpeg = rest.shape[1] in (1, 3)
    return np.asarray(can_be_jpeg & (_size(grey(blocks)) < limit) & (_size(grey(rest)) <= 0.3 * contrast))


def _in_one_light(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both images around 0, with the contrast that is halfway between theirs, and clipped alike."""
    x, y = grey(first), grey(second)
    # Black and white pixels may have been clipped, so they count only where there are few others.
    weights = ((np.minimum(first, second) > 0) & (np.maximum(first, second) < 255)).all(
        1, keepdims=True
    ) + 0.01
    weights /= weights.sum((1, 2, 3), keepdims=True)
    x_mean, y_mean = _dot(weights, x), _dot(weights, y)
    gain = np.sqrt((_dot(weights, (y - y_mean) ** 2) + 1) / (_dot(weights, (x - x_mean) ** 2) + 1))
    scale = np.sqrt(np.clip(gain, 1 / GAIN, GAIN))
    black = np.maximum(-x_mean * scale, -y_mean / scale)
    white = np.minimum((255 - x_mean) * scale, (255 - y_mean) / scale)
    return ((first - x_mean) * scale).clip(black, white), ((second - y_mean) / scale).clip(black, white)


def _without_blur(rest: np.ndarray, both: np.ndarray) -> np.ndarray:
    """The difference, less the part that comes from one image being sharper than the other."""
    edges, shades = both - uniform_filter(both, (1, 1, 3, 3)), grey(both)
    shade_edges = grey(edges)
    colour_edges = edges - shade_edges  # JPEG blurs these far more.
    shade_edges -= _share(shade_edges, shades)  # Contrast has been accounted for.
    return np.asarray(rest - _share(grey(rest), shade_edges) - _share(rest - grey(rest), colour_edges))


def _share(images: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """The multiple of the pattern that fits best."""
    return np.asarray(pattern * (_dot(images, pattern) / (_dot(pattern, pattern) + 1)))


def _dot(images: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(
        np.vecdot(images.reshape(len(images), -1), others.reshape(len(images), -1)).reshape(-1, 1, 1, 1)
    )


def _mean(images: np.ndarray) -> np.ndarray:
    return np.asarray(images.mean((1, 2, 3), keepdims=True))


def _size(images: np.ndarray) -> np.ndarray:
    """The root mean square."""
    return np.asarray(np.sqrt(_dot(images, images) / images[0].size))


def _spread(images: np.ndarray) -> np.ndarray:
    """The standard deviation about each channel's own mean, so that a flat colour has none."""
    return _size(images - images.mean((2, 3), keepdims=True))


def _peak(images: np.ndarray) -> np.ndarray:
    return np.asarray(abs(images).max((1, 2, 3), keepdims=True))


NEIGHBOURS, ROUNDS, PROBES = 12, 4, 8
FEWEST_VALUES = 16  # With fewer, a change of light explains almost any difference.
TINY_VALUES = 64  # With more, independent images are not equal by chance.
HALVINGS = 9  # An independent image's nearest neighbour stands out once in 2^9 times.
NARROWEST_GAP = 1.5  # As a ratio of squared distances.
CROWD = 8
SHORTEST_TURNED_SIDE = 8  # Smaller images are too often turns of each other by chance.
FARTHEST = (LENGTH // 2) ** 2


def copy_groups(images: Any, seeks_turns: bool = True) -> np.ndarray:
    """For each image, the lowest index among those that it is joined to by exact copies and near-copies.

    `images` has the shape (n, C, H, W), and is uint8 or in [0, 1]. It is read in chunks. With `seeks_turns`,
    a copy may also be mirrored, or turned by quarters if it is square.
    """
    groups = _upright_copies(images)
    if seeks_turns and min(images.shape[2:]) >= SHORTEST_TURNED_SIDE:
        groups = joined([groups, _upright_copies(_Oriented(images))])
    return groups


def without_mixed_clusters(images: Any, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Dissolve each cluster of near-copies that holds several classes, and keep only its exact copies."""
    members = np.flatnonzero(np.isin(groups, groups[labels != labels[groups]]))
    groups = groups.copy()
    if len(members):
        keys = np.concatenate([digests(read(images, chunk)) for chunk in in_chunks(images, members)])
        _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
        groups[members] = members[firsts[kinds]]
    return groups


class _Oriented:
    """The images, each mirrored and turned so that its brightness rises to the right, and less so downwards.

    An image and its mirrored or turned copy then come out alike.
    """

    def __init__(self, images: Any) -> None:
        self._images, self.shape = images, images.shape

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        pixels = read(self._images, positions)
        height, width = pixels.shape[2:]
        shades = pixels.sum(1, dtype=np.int64)
        down = shades.sum(2) @ (2 * np.arange(height) + 1 - height)
        right = shades.sum(1) @ (2 * np.arange(width) + 1 - width)
        pixels[down < 0] = pixels[down < 0, :, ::-1]
        pixels[right < 0] = pixels[right < 0, :, :, ::-1]
        if height == width:
            is_steep = abs(down) > abs(right)
            pixels[is_steep] = pixels[is_steep].swapaxes(2, 3)
        return pixels


def _upright_copies(images: Any) -> np.ndarray:
    everyone = np.arange(len(images))
    if len(everyone) < 2:
        return everyone
    chunks = (read(images, chunk) for chunk in in_chunks(images, everyone))
    found = [(digests(pixels), thumbnails(pixels)) for pixels in chunks]
    keys, points = map(np.concatenate, zip(*found, strict=True))
    del found
    _, distinct, kinds, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    groups, values = distinct[kinds], math.prod(images.shape[1:])
    if values <= TINY_VALUES and len(distinct) < len(everyone):
        chance = _equal_by_chance(read(images, distinct).reshape(-1, values), counts)
        groups = np.where(chance[kinds], everyone, groups)
    if values < FEWEST_VALUES:
        return groups
    leaders = np.sort(distinct)
    for _ in range(ROUNDS):
        near = _near_groups(images, leaders, points[leaders])
        groups = _join(groups, leaders, leaders[near])
        leaders = leaders[np.unique(near)]
        # Many copies fill each other's lists of neighbours, and may have hidden more.
        if np.bincount(near).max() <= NEIGHBOURS // 2:
            break
    return groups


def split_crowds(groups: np.ndarray, grain: np.ndarray, seeks_turns: bool) -> np.ndarray:
    """The groups of shrunk images, with each large one divided as the images' `grain` says.

    Shrinking smooths away what tells plain images apart, and so can turn a whole class into one group.
    """
    groups = groups.copy()
    for leader in np.flatnonzero(np.bincount(groups) > CROWD):
        members = np.flatnonzero(groups == leader)
        groups[members] = members[copy_groups(grain[members], seeks_turns)]
    return groups


def _equal_by_chance(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each distinct image, whether it is hardly more frequent than the nearest possible images."""
    levels, values = np.unique(rows), rows.shape[1]
    if len(rows) == 1:
        return np.zeros(1, bool)
    step = int(np.diff(levels).min())
    # So far off lie about as many possible images as there are neighbours. Rounding makes steps uneven.
    reach = 1.2 * step * max(1, NEIGHBOURS / 2 / values)
    cells = min(NEIGHBOURS, (int(np.ptp(levels)) // step + 1) ** values - 1)
    others, distances = nearest(rows, NEIGHBOURS)
    expected = (counts[others] * (distances <= reach**2)).sum(1) / cells
    crowded = (np.minimum(expected, 1).mean() > 0.005) & (distances[:, 0] <= (5 * reach) ** 2)
    # At the rim of the data, most of the possible images never occur.
    return np.asarray(crowded & (counts <= np.maximum(3 * expected, expected + 4 * np.sqrt(expected) + 5)))


def _near_groups(images: Any, positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Like `copy_groups`, for the distinct images at these positions, whose thumbnails are the points."""
    groups = np.arange(len(points))
    if len(points) < 2:
        return groups
    others, distances = nearest(points, NEIGHBOURS)
    suspects = _before_a_gap(distances) | _on_an_island(images, positions, others)[others[:, :1]]
    suspects &= distances <= FARTHEST
    # The nearest first. That joins most copies, so that few pairs are left to read.
    for other, suspect in zip(others.T, suspects.T, strict=True):
        (first,) = np.nonzero(suspect & (groups != groups[other]))
        pairs = np.unique(np.sort(np.column_stack([first, other[first]])), axis=0)
        groups = _join(groups, *pairs[_confirmed(images, positions[pairs])].T)
    return groups


def _before_a_gap(distances: np.ndarray) -> np.ndarray:
    """Which neighbours are followed by a gap, wider than chance leaves. That shows small groups of copies."""
    if distances.shape[1] < NEIGHBOURS:
        return np.ones(distances.shape, bool)
    # Copies of graded strength inflate the telling ratio. But even among points on a line, a gap this wide
    # follows so many neighbours only once in 2^16 times.
    widest = 4 ** (16 / np.arange(1, NEIGHBOURS))
    needed = np.clip(telling_ratio(distances, HALVINGS), NARROWEST_GAP, widest)
    gaps = np.zeros(distances.shape, bool)
    gaps[:, :-1] = distances[:, 1:] > (distances[:, :-1] + 1) * needed
    return np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]


def _on_an_island(images: Any, positions: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which images are in a large group of copies: they are alike, and have no other neighbours."""
    total, count = others.shape
    parts = _components(total, np.arange(total).repeat(count), others.ravel(), "strong")
    sizes = np.bincount(parts)
    closed = np.ones(len(sizes), bool)
    closed[parts[(parts[others] != parts[:, None]).any(1)]] = False
    members = np.argsort(parts, kind="stable")
    starts, sizes = (sizes.cumsum() - sizes)[closed, None], sizes[closed, None]
    probes = members[starts + 1 + np.arange(PROBES) * (sizes - 1) // PROBES]
    # A small island may drift, like the frames of a video. A large one that does is a class, or all the data.
    partners = np.where(sizes <= total // 16, others[probes, 0], members[starts])
    pairs = np.column_stack([probes.ravel(), partners.ravel()])
    closed[closed] = _confirmed(images, positions[pairs]).reshape(-1, PROBES).mean(1) >= 0.75
    return np.asarray(closed[parts])


def _confirmed(images: Any, pairs: np.ndarray) -> np.ndarray:
    verdicts = [
        alike(read(images, both[:, 0]), read(images, both[:, 1])) for both in in_chunks(images, pairs)
    ]
    return np.concatenate([np.zeros(0, bool), *verdicts])


def _join(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups, once each of the first is in one group with its second."""
    if not len(first):
        return groups
    parts = _components(len(groups), groups[first], groups[second], "weak")[groups]
    _, lowest, kinds = np.unique(parts, return_index=True, return_inverse=True)
    return lowest[kinds]


def _components(total: int, first: np.ndarray, second: np.ndarray, connection: Any) -> np.ndarray:
    graph = coo_array((np.ones(len(first), bool), (first, second)), (total, total))
    return np.asarray(connected_components(graph, connection=connection)[1])
