"""Turning one image, from a file or an array, into uint8 (C, H, W) of a given size and channel count.

This code is also part of each export's serve.py, so of pacsmooth it may import only `InputError` and limits.
"""

import io
import re
import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from pacsmooth.data.limits import MAX_PIXELS, check_pixels
from pacsmooth.runtime.errors import InputError

Array = NDArray[Any]
Pixels = NDArray[np.uint8]

# The formats are named one by one, because Pillow hands some other formats, such as EPS, to an interpreter.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")


def decode_image(name: str, content: bytes) -> Array:
    """Return the pixels of an image file as (C, H, W), in one channel if they are all grey.

    The pixels are uint8, or uint16 if the file holds wider integers, whose white is still to be judged.
    """
    image = decode_as_shown(name, content)
    if image.dtype.kind == "f":
        return quantise(image)
    return image[:1] if (image[1:] == image[0]).all() else image


def decode_as_shown(name: str, content: bytes) -> Array:
    """Return an image file's pixels as (C, H, W), upright, and on white where they are transparent.

    The pixels keep the file's channels and depth. A file that cannot be read raises InputError.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_installed_formats())
        check_pixels(name, image.height, image.width)
        # The further frames of a camera's MPO file are previews.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise InputError(f"{name} holds several frames. Save each example as an image of its own.")
        # Pillow keeps only the high bytes of wide colour, or of wide grey with alpha, and says so only here.
        layout = str([tile[3] for tile in image.tile])
        is_cut = image.mode in ("RGB", "RGBA") and bool(re.search(r";16[BLN]|65535", layout))
        is_grey = image.mode in ("1", "L", "LA") or "LA;16" in layout
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _as_array(name, image, "L" if is_grey else "RGB")
        return pixels.astype(np.uint16) * 257 if is_cut else pixels
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} is past the limit of {MAX_PIXELS:,} pixels. Shrink it.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is corrupt, or not in a readable format. Save it as PNG or JPEG, or remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds of error.
        raise InputError(f"{name} is corrupt ({error}). Replace or remove it.") from None


def check_unit_range(name: str, array: Array) -> None:
    """Raise InputError if any value is NaN or lies outside [0, 1]."""
    low, high = float(array.min()), float(array.max())
    if np.isnan(low):
        raise InputError(f"{name}: some values are NaN. Mend or remove those images.")
    if low < 0 or high > 1:
        cure = (
            "Divide by 255."
            if low >= 0 and 2 < high <= 255
            else "Give raw pixels: `mean` and `std` put a normalisation inside the model."
        )
        raise InputError(f"{name}: floats must lie in [0, 1], but these span [{low:.8g}, {high:.8g}]. {cure}")


def quantise(values: Array) -> Pixels:
    """Round pixels to uint8: from floats in [0, 1], booleans, uint16, or other integers from 0 to 255."""
    if values.dtype.kind in "fb":
        values = np.rint(values.astype(np.float64) * 255)
    elif values.dtype.type is np.uint16:
        values = np.rint(values / 257)
    return values.astype(np.uint8, copy=False)


def with_white(name: str, image: Array, white: int) -> Pixels:
    """Return a file's pixels as uint8. `white`, 255 or 65,535, is the value of white if they are uint16."""
    if image.dtype != np.uint16 or white != 255:
        return quantise(image)
    if image.max() > 255:
        raise InputError(
            f"{name} has values above 255, which is white in the classifier's data. Save it with 8 bits."
        )
    return image.astype(np.uint8)


def with_shape(name: str, image: Pixels, shape: tuple[int, int, int], may_resize: bool) -> Pixels:
    """Return the image in the (C, H, W) `shape`. Another size raises InputError unless `may_resize`."""
    channels, height, width = shape
    if image.shape[1:] != (height, width) and not may_resize:
        raise InputError(
            f"{name} is {image.shape[1]}×{image.shape[2]}, but the classifier takes {height}×{width}, "
            "and its training data were not resized. Bring the image to that size."
        )
    return with_channels(name, resized(image, (height, width)), channels)


def resized(image: Pixels, size: tuple[int, int]) -> Pixels:
    """Return the image stretched to (height, width), bilinearly and with antialiasing."""
    if image.shape[1:] == size:
        return image
    planes = (Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR) for plane in image)
    return np.stack([np.asarray(plane) for plane in planes])


def with_channels(name: str, image: Pixels, channels: int) -> Pixels:
    """Return the image with so many channels, by making grey colour or colour grey, or raise InputError."""
    if len(image) == channels:
        return image
    if (len(image), channels) == (1, 3):
        return image.repeat(3, axis=0)
    if (len(image), channels) == (3, 1):
        return np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("L"))[None]
    raise InputError(
        f"{name} has {len(image)} channel(s), not {channels}. Only 1 and 3 can be turned into each other."
    )


@cache
def _installed_formats() -> list[str]:
    """Return the names of the allowed image formats that this installation of Pillow can open."""
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _as_array(name: str, image: Image.Image, mode: str) -> Array:
    """Return a Pillow image as (C, H, W): as its floats, as uint16, or as uint8 in `mode` and on white."""
    if image.mode == "F":
        values = np.asarray(image)[None]
        check_unit_range(name, values)
        return values
    if image.mode.startswith("I"):
        values = np.asarray(image)[None]
        if values.min() < 0 or values.max() > 65535:
            raise InputError(f"{name} has values that do not fit in 16 bits. Save it with 8 or 16 bits.")
        return values.astype(np.uint16)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode))).transpose(2, 0, 1)
