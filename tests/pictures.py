"""Independent images of several kinds, (n, C, H, W) uint8, and the ways in which copies of them differ."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter


def to_bytes(levels):
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def photos(count, channels=1, side=24, seed=0):
    """Smooth shapes with a fine grain, and some parts that are black or white."""
    random = np.random.default_rng(seed)
    shapes = gaussian_filter(random.normal(size=(count, channels, side, side)), (0, 1, side / 12, side / 12))
    return to_bytes(128 + 60 * shapes / shapes.std() + random.normal(0, 2, shapes.shape))


def patterns(count, channels=1, seed=0):
    """One of four 8 × 8 patterns, with noise of its own."""
    clean = np.random.default_rng(99).uniform(40, 215, (4, channels, 8, 8))[np.arange(count) % 4]
    return to_bytes(np.random.default_rng(seed).uniform(clean - 25, clean + 25))


def dots(count, values, levels=256, seed=0):
    return to_bytes(
        np.random.default_rng(seed).integers(levels, size=(count, 1, 1, values)) * 255 / (levels - 1)
    )


def noisier(images, levels, seed=0):
    return to_bytes(np.random.default_rng([seed, 1]).normal(images, levels))


def jpeg(images, quality=75):
    def save_and_open(image):
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file)

    return each(images, save_and_open)


def resized(images, side):
    return each(images, lambda image: image.resize((side, side), Image.Resampling.BILINEAR))


def each(images, change):
    changed = [change(Image.fromarray(image.transpose(1, 2, 0).squeeze())) for image in images]
    return np.stack([np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) for image in changed])
