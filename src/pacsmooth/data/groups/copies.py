"""Finding which images are copies of each other. The search never looks at labels.

Two images are copies if they are alike, and nearer to each other than independent images of this data set
come by chance. No fixed limit could tell that, since small or plain images are often alike. Thumbnails give a
quick guess at the pairs, and all of a pair's pixels give the verdict.

An array of `groups` holds for each image the index of one image that stands for its group.
"""

import math
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pacsmooth.data.groups.groups import first_occurrences, join_groups
from pacsmooth.data.groups.neighbours import nearest_neighbours, significant_ratio
from pacsmooth.data.images.chunks import (
    GREY_LEVEL,
    block_means,
    in_chunks,
    pixel_digests,
    read_uint16,
    to_grey,
)

# A thumbnail has so many blocks a side, for brightness and for colour.
_GREY_SIDE, _COLOUR_SIDE = 10, 3
_THUMBNAIL_NORM = 4096  # The thumbnail of an image with good contrast has this length.
_FAINT_CONTRAST = 4  # A contrast of fewer grey levels is hardly stretched.
_FARTHEST_COPY = (_THUMBNAIL_NORM // 2) ** 2  # This is a squared distance between thumbnails.

_NEIGHBOURS, _ROUNDS, _PROBES = 12, 4, 8
_FEWEST_VALUES = 16  # With fewer values in an image, a change of light explains almost any difference.
_TINY_VALUES = 64  # With more values in an image, independent images are not equal by chance.
_HALVINGS = 9  # An independent image's nearest neighbour stands out once in 2^9 times.
_NARROWEST_GAP = 1.5  # This is a ratio of squared distances.
_LARGE_GROUP = 8
_SHORTEST_TURNED_SIDE = 8  # Smaller images are too often turns of each other by chance.

_ENOUGH_PIXELS = 64  # With fewer, unrelated images are often alike, so less noise is put down to copying.
_BLOCK_SIDE, _MOST_GAIN = 4, 1.5
# These three limits are in grey levels, of 255. Two copies with noise of 8 each are 11.3 apart.
_MOST_NOISE, _MOST_BLOCK_NOISE, _MOST_BRIGHTENING = 12.5, 2.3, 64


def find_copies(images: Any, seeks_turns: bool = True) -> np.ndarray:
    """Return for each image the lowest index that a chain of exact copies and near-copies joins it to.

    `images` has the shape (n, C, H, W), and is uint8 or in [0, 1]. It is read in chunks. With `seeks_turns`,
    a copy may also be mirrored, or turned by quarters if it is square.
    """
    groups = _upright_copies(images)
    if seeks_turns and min(images.shape[2:]) >= _SHORTEST_TURNED_SIDE:
        groups = join_groups([groups, _upright_copies(_CanonicallyOriented(images))])
    return groups


def without_mixed_clusters(images: Any, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `groups`, with each group that mixes classes broken up into sets of pixel-identical images.

    `groups` and the result give for each image the index of one image that stands for all its near-copies.
    """
    members = np.flatnonzero(np.isin(groups, groups[labels != labels[groups]]))
    groups = groups.copy()
    if len(members):
        hashes = [pixel_digests(read_uint16(images, chunk)) for chunk in in_chunks(images, members)]
        groups[members] = members[first_occurrences(np.concatenate(hashes))]
    return groups


def split_large_groups(groups: np.ndarray, grains: np.ndarray, seeks_turns: bool) -> np.ndarray:
    """Return `groups` of near-copies, with each large one divided by a new search for copies in `grains`.

    `groups` gives each image's group as an image's index, and `grains` a grid of its single pixels from
    before it was shrunk. Shrinking smooths away what tells plain images apart, and so can turn a whole class
    into one group. With `seeks_turns`, a copy may be mirrored or rotated.
    """
    groups = groups.copy()
    for group in np.flatnonzero(np.bincount(groups) > _LARGE_GROUP):
        members = np.flatnonzero(groups == group)
        groups[members] = members[find_copies(grains[members], seeks_turns)]
    return groups


class _CanonicallyOriented:
    """A view of images in one orientation, so that an image and its mirrored or turned copy come out alike.

    Each image is mirrored and turned so that its brightness rises to the right, and less so downwards.
    """

    def __init__(self, images: Any) -> None:
        """Wrap images of shape (n, C, H, W), to be read with any mirroring and rotation undone."""
        self._images, self.shape = images, images.shape

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        """Return the images at `positions` as uint16, mirrored and turned to brighten right and down."""
        pixels = read_uint16(self._images, positions)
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
    """Return for each image the lowest index among its exact copies and near-copies, without any turning."""
    everyone = np.arange(len(images))
    if len(everyone) < 2:
        return everyone
    chunks = (read_uint16(images, chunk) for chunk in in_chunks(images, everyone))
    summaries = [(pixel_digests(pixels), _thumbnails(pixels)) for pixels in chunks]
    hashes, thumbnails = map(np.concatenate, zip(*summaries, strict=True))
    del summaries
    _, distinct, inverse, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    groups, values = distinct[inverse], math.prod(images.shape[1:])
    if values <= _TINY_VALUES and len(distinct) < len(everyone):
        is_chance = _recurs_by_chance(read_uint16(images, distinct).reshape(-1, values), counts)
        groups = np.where(is_chance[inverse], everyone, groups)
    if values < _FEWEST_VALUES:
        return groups
    leaders = np.sort(distinct)
    for _ in range(_ROUNDS):
        near = _near_copies(images, leaders, thumbnails[leaders])
        groups = _join_pairs(groups, leaders, leaders[near])
        leaders = leaders[np.unique(near)]
        # Many copies fill each other's lists of neighbours, and may have hidden more.
        if np.bincount(near).max() <= _NEIGHBOURS // 2:
            break
    return groups


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Return for each uint16 image a small int16 vector, which brightness and contrast hardly change."""
    shades = np.rint(block_means(to_grey(pixels), _GREY_SIDE, _GREY_SIDE)).reshape(len(pixels), -1)
    shades -= np.rint(shades.mean(1, keepdims=True))
    features = [shades]
    if pixels.shape[1] > 1:
        colours = np.rint(block_means(pixels, _COLOUR_SIDE, _COLOUR_SIDE))
        features.append(np.rint(colours - to_grey(colours)).reshape(len(pixels), -1))
    rows = np.hstack(features)
    squares = (rows**2).sum(1, keepdims=True) + rows.shape[1] * (_FAINT_CONTRAST * GREY_LEVEL) ** 2
    return np.asarray(np.rint(rows * _THUMBNAIL_NORM / np.sqrt(squares)).astype(np.int16))


def _recurs_by_chance(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return for each distinct tiny image whether its repeats are chance, and so are no copies.

    `rows` are the flattened images, and `counts` say how often each occurs. Repeats are chance if the image
    is hardly more frequent than the nearest possible images.
    """
    levels, values = np.unique(rows), rows.shape[1]
    if len(rows) == 1:
        return np.zeros(1, bool)
    step = int(np.diff(levels).min())
    # About as many possible images lie within this reach as there are neighbours. Steps may be uneven.
    reach = 1.2 * step * max(1, _NEIGHBOURS / 2 / values)
    possible = min(_NEIGHBOURS, (int(np.ptp(levels)) // step + 1) ** values - 1)
    neighbours, distances = nearest_neighbours(rows, _NEIGHBOURS)
    expected = (counts[neighbours] * (distances <= reach**2)).sum(1) / possible
    is_crowded = (np.minimum(expected, 1).mean() > 0.005) & (distances[:, 0] <= (5 * reach) ** 2)
    # At the rim of the data, most of the possible images never occur.
    return np.asarray(is_crowded & (counts <= np.maximum(3 * expected, expected + 4 * np.sqrt(expected) + 5)))


def _near_copies(images: Any, positions: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Group the distinct images at `positions` into near-copies, given those images' thumbnails.

    This returns for each of them the lowest index into `positions` that is in its group.
    """
    groups = np.arange(len(thumbnails))
    if len(thumbnails) < 2:
        return groups
    neighbours, distances = nearest_neighbours(thumbnails, _NEIGHBOURS)
    suspects = _is_before_gap(distances) | _is_on_island(images, positions, neighbours)[neighbours[:, :1]]
    suspects &= distances <= _FARTHEST_COPY
    # The nearest neighbours go first. They join most copies, so that few pairs are left to read.
    for neighbour, is_suspect in zip(neighbours.T, suspects.T, strict=True):
        (first,) = np.nonzero(is_suspect & (groups != groups[neighbour]))
        pairs = np.unique(np.sort(np.column_stack([first, neighbour[first]])), axis=0)
        groups = _join_pairs(groups, *pairs[_pairs_are_alike(images, positions[pairs])].T)
    return groups


def _is_before_gap(distances: np.ndarray) -> np.ndarray:
    """Return a mask of the neighbours that come before a jump in distance, wider than chance would leave.

    `distances` has each point's squared distances in rising order. Such a gap shows a small group of copies.
    """
    if distances.shape[1] < _NEIGHBOURS:
        return np.ones(distances.shape, bool)
    # Copies of graded strength inflate the significant ratio. But even among points on a line, a gap this
    # wide follows so many neighbours only once in 2^16 times.
    widest = 4 ** (16 / np.arange(1, _NEIGHBOURS))
    needed = np.clip(significant_ratio(distances, _HALVINGS), _NARROWEST_GAP, widest)
    gaps = np.zeros(distances.shape, bool)
    gaps[:, :-1] = distances[:, 1:] > (distances[:, :-1] + 1) * needed
    return np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]


def _is_on_island(images: Any, positions: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return a mask of the images at `positions` that lie in a large, isolated cluster of near-copies.

    `neighbours` has a row of each one's nearest neighbours, as indices into `positions`. Such a cluster's
    images have only each other as neighbours, and most of a few probed pairs of them are alike.
    """
    total, count = neighbours.shape
    component = _components(total, np.arange(total).repeat(count), neighbours.ravel(), "strong")
    sizes = np.bincount(component)
    is_island = np.ones(len(sizes), bool)
    is_island[component[(component[neighbours] != component[:, None]).any(1)]] = False
    members = np.argsort(component, kind="stable")
    starts, sizes = (sizes.cumsum() - sizes)[is_island, None], sizes[is_island, None]
    probes = members[starts + 1 + np.arange(_PROBES) * (sizes - 1) // _PROBES]
    # A small island may drift, like the frames of a video. A large one that does is a class, or all the data.
    partners = np.where(sizes <= total // 16, neighbours[probes, 0], members[starts])
    pairs = np.column_stack([probes.ravel(), partners.ravel()])
    is_island[is_island] = _pairs_are_alike(images, positions[pairs]).reshape(-1, _PROBES).mean(1) >= 0.75
    return np.asarray(is_island[component])


def _join_pairs(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each image's group, as its lowest index, once the groups of `first[i]` and `second[i]` merge."""
    if not len(first):
        return groups
    return first_occurrences(_components(len(groups), groups[first], groups[second], "weak")[groups])


def _components(total: int, sources: np.ndarray, targets: np.ndarray, connection: Any) -> np.ndarray:
    """Return the "weak" or "strong" connected component of each of `total` nodes, given directed edges."""
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (total, total))
    return np.asarray(connected_components(graph, connection=connection)[1])


def _pairs_are_alike(images: Any, pairs: np.ndarray) -> np.ndarray:
    """Return for each row of two image indices whether those images show the same picture, by all pixels."""
    verdicts = [
        _are_alike(read_uint16(images, chunk[:, 0]), read_uint16(images, chunk[:, 1]))
        for chunk in in_chunks(images, pairs)
    ]
    return np.concatenate([np.zeros(0, bool), *verdicts])


def _are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return for each pair of uint16 images whether only light, slight noise and compression differ."""
    first, second = first / GREY_LEVEL, second / GREY_LEVEL
    contrast = np.minimum(_contrast(first), _contrast(second))
    span = np.ptp(first, axis=(1, 2, 3), keepdims=True)
    same_light = abs(_mean(first) - _mean(second)) <= np.clip(3 * contrast, 1, _MOST_BRIGHTENING)

    first, second = _with_equal_light(first, second)
    change = first - second
    blocks = block_means(change, *(max(1, side // _BLOCK_SIDE) for side in change.shape[2:]))
    # What differs must be spread out. A difference in one place is another object, and a tint another colour.
    no_spot = _peak(to_grey(change)) <= 1 + span / 4 + 3.5 * _rms(to_grey(change))
    no_patch = _peak(blocks) <= 1 + span / 32 + 3.5 * _rms(blocks)
    no_tint = _peak(change.mean((2, 3), keepdims=True) - _mean(change)) <= 3 + _rms(change) / 4

    change = _without_blur(change, first + second)
    allowed = _MOST_NOISE * min(1, change[0, 0].size / _ENOUGH_PIXELS)
    little_noise = _rms(change) <= np.clip(0.6 * contrast, 1, allowed)
    is_slight = little_noise | _may_be_jpeg_loss(change, blocks, contrast)
    return np.asarray((same_light & no_spot & no_patch & no_tint & is_slight).ravel())


def _may_be_jpeg_loss(change: np.ndarray, blocks: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Return for each pair whether its difference `change`, with block means `blocks`, could come from JPEG.

    JPEG can change fine detail and fine colour a lot, but it leaves the brightness of blocks. `contrast` is
    the lower of each pair's standard deviations of pixels.
    """
    limit = _MOST_BLOCK_NOISE * (1 - 2 / np.sqrt(blocks[0, 0].size))  # A few blocks may agree by chance.
    has_jpeg_channels = change.shape[1] in (1, 3)
    keeps_blocks = _rms(to_grey(blocks)) < limit
    return np.asarray(has_jpeg_channels & keeps_blocks & (_rms(to_grey(change)) <= 0.3 * contrast))


def _with_equal_light(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both batches with each pair centred on 0, at the contrast halfway between, and clipped alike."""
    x, y = to_grey(first), to_grey(second)
    # Black and white pixels may have been clipped, so they count only where there are few others.
    is_unclipped = (np.minimum(first, second) > 0) & (np.maximum(first, second) < 255)
    weights = is_unclipped.all(1, keepdims=True) + 0.01
    weights /= weights.sum((1, 2, 3), keepdims=True)
    x_mean, y_mean = _dot(weights, x), _dot(weights, y)
    gain = np.sqrt((_dot(weights, (y - y_mean) ** 2) + 1) / (_dot(weights, (x - x_mean) ** 2) + 1))
    scale = np.sqrt(np.clip(gain, 1 / _MOST_GAIN, _MOST_GAIN))
    black = np.maximum(-x_mean * scale, -y_mean / scale)
    white = np.minimum((255 - x_mean) * scale, (255 - y_mean) / scale)
    return ((first - x_mean) * scale).clip(black, white), ((second - y_mean) / scale).clip(black, white)


def _without_blur(change: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return each pair's difference, less the part that comes from one image being sharper than the other.

    `change` is the difference of the two images of each pair, and `total` is their sum.
    """
    edges, shades = total - uniform_filter(total, (1, 1, 3, 3)), to_grey(total)
    shade_edges = to_grey(edges)
    colour_edges = edges - shade_edges  # JPEG blurs the edges of colour far more.
    shade_edges -= _projection(shade_edges, shades)  # Contrast has been accounted for.
    shade_blur = _projection(to_grey(change), shade_edges)
    return np.asarray(change - shade_blur - _projection(change - to_grey(change), colour_edges))


def _projection(images: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Return for each image the multiple of its pattern that fits it best, by least squares."""
    return np.asarray(patterns * (_dot(images, patterns) / (_dot(patterns, patterns) + 1)))


def _dot(images: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the dot product of each image with its counterpart, in the shape (n, 1, 1, 1)."""
    products = np.vecdot(images.reshape(len(images), -1), others.reshape(len(images), -1))
    return np.asarray(products.reshape(-1, 1, 1, 1))


def _mean(images: np.ndarray) -> np.ndarray:
    """Return the mean of each image's values, in the shape (n, 1, 1, 1)."""
    return np.asarray(images.mean((1, 2, 3), keepdims=True))


def _rms(images: np.ndarray) -> np.ndarray:
    """Return the root mean square of each image's values, in the shape (n, 1, 1, 1)."""
    return np.asarray(np.sqrt(_dot(images, images) / images[0].size))


def _contrast(images: np.ndarray) -> np.ndarray:
    """Return each image's standard deviation about its channels' own means, which is 0 for a flat colour."""
    return _rms(images - images.mean((2, 3), keepdims=True))


def _peak(images: np.ndarray) -> np.ndarray:
    """Return the largest absolute value in each image, in the shape (n, 1, 1, 1)."""
    return np.asarray(abs(images).max((1, 2, 3), keepdims=True))
