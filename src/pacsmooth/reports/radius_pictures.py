"""Pictures of what a certificate's radii and its noise do to an image.

They show a drawn scene, so that a report holds none of the user's images. They are uncompressed bitmaps,
whose bytes are the same on every machine.
"""

import base64
import html
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from pacsmooth.data.images.pixels import quantise
from pacsmooth.reports.blocks import Block

# A picture has at most so many pixels on a side, and is shown with this width.
_LONGEST_SIDE, _SHOWN_WIDTH = 96, 140
_MOST_RADII = 4
# A gathered change covers a square whose side is this fraction of the image's.
_SPOT_SHARE = 1 / 16


def radius_pictures(shape: Sequence[int], radii: Sequence[float], sigma: float) -> Block:
    """Return HTML pictures of a scene of this (C, H, W): unchanged, under noise, and changed by each radius.

    Of many radii, four are shown. Each pixel of a picture changes as much as one of the full image would.
    """
    channels, height, width = shape
    scale = min(1, _LONGEST_SIDE / max(height, width))
    scene = _scene(max(1, round(scale * height)), max(1, round(scale * width)), is_colour=channels == 3)
    # RandomState, unlike Generator, gives the same stream in every version of NumPy.
    noise = np.random.RandomState(0).standard_normal(scene.shape)
    spot_side = max(1, round(_SPOT_SHARE * min(height, width)))
    spot, shown_side = np.zeros_like(scene), max(1, round(scale * spot_side))
    spot[len(scene) // 4 :, scene.shape[1] // 4 :][:shown_side, :shown_side] = -1

    rows = [
        [
            _figure(scene, "Unchanged"),
            _figure(scene + sigma * noise, f"With the noise of one vote, σ = {sigma:g}"),
        ]
    ]
    positive = [radius for radius in radii if radius]
    shown = positive[::-1][:: math.ceil(len(positive) / _MOST_RADII) or 1][::-1]
    ways = {"spread": (np.sign(noise), height * width), "in one spot": (spot, spot_side**2)}
    for way, (pattern, pixels) in ways.items():
        steps = {radius: radius / math.sqrt(channels * pixels) for radius in shown}
        rows.append(
            [
                _figure(scene + step * pattern, f"R = {radius:.4g} {way}: {min(255, 255 * step):.3g} levels")
                for radius, step in steps.items()
            ]
        )
    style = "display:flex;flex-wrap:wrap;gap:0 1rem"
    return Block("\n".join(f'<div style="{style}">{"".join(row)}</div>' for row in rows))


def _scene(height: int, width: int, is_colour: bool) -> np.ndarray:
    """Return an (H, W, C) image in [0, 1] of a house on a meadow, under the sun."""
    y, x = np.meshgrid((np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width, indexing="ij")
    scene = np.empty((height, width, 3))
    for region, colour in (
        (y > 0, (0.6, 0.8, 0.95)),
        ((x - 0.8) ** 2 + (y - 0.2) ** 2 < 0.012, (1, 0.95, 0.6)),
        (y > 0.72, (0.25, 0.5, 0.25)),
        ((abs(x - 0.55) < 0.2) & (abs(y - 0.68) < 0.14), (0.95, 0.9, 0.8)),
        ((abs(x - 0.55) < 1.2 * (y - 0.33)) & (y < 0.55), (0.65, 0.2, 0.15)),
        ((abs(x - 0.55) < 0.05) & (abs(y - 0.74) < 0.08), (0.3, 0.2, 0.15)),
    ):
        scene[region] = colour
    return scene if is_colour else scene.mean(2, keepdims=True)


def _figure(pixels: np.ndarray, caption: str) -> str:
    """Return an HTML figure of an (H, W, C) image, clipped to [0, 1], above its caption."""
    levels = quantise(pixels.clip(0, 1))
    Image.fromarray(levels if levels.shape[2] == 3 else levels[:, :, 0]).save(file := io.BytesIO(), "BMP")
    source, text = f"data:image/bmp;base64,{base64.b64encode(file.getvalue()).decode()}", html.escape(caption)
    return (
        f'<figure style="width:{_SHOWN_WIDTH}px;margin:.5rem 0"><img alt="{text}" width="{_SHOWN_WIDTH}" '
        f'style="image-rendering:pixelated;margin:0" src="{source}"><figcaption class="aside">{text}'
        "</figcaption></figure>"
    )
