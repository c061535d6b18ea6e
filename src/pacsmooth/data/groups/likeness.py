"""Whether two images show the same picture: a quick guess from thumbnails, and a verdict from all pixels."""

import numpy as np
from scipy.ndimage import uniform_filter

from pacsmooth.data.images.scan import LEVEL, grey, shrink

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
