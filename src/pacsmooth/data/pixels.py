"""One image: from a file or an array to uint8 (C, H, W), and on to a given size and channel count."""

import io
import re
import warnings
from functools import cache

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pacsmooth.data import limits
from pacsmooth.data.dataset import Array, Pixels, chunks
from pacsmooth.runtime.errors import InputError

# Named one by one because Pillow hands some other formats, such as EPS, to an interpreter.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")


@cache
def _installed_formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def decode(name: str, content: bytes) -> Array:
    """An image file as a viewer shows it: upright, and on white where it is transparent.

    It is uint16 if the file is wider than 8 bits, and `WideImages` then judges its scale.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content), formats=_installed_formats())
        limits.check_pixels(name, image.height, image.width)
        # The further frames of a camera's MPO file are previews.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise InputError(f"{name} holds several frames. Save each example as an image of its own.")
        # Pillow keeps only the high bytes of wide colour, and says so only here.
        cut = image.mode in ("RGB", "RGBA") and bool(
            re.search(r";16[BLN]|65535", str([t[3] for t in image.tile]))
        )
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        pixels = _flatten(name, image)
        return pixels.astype(np.uint16) * 257 if cut else pixels
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} is past the limit of {limits.MAX_PIXELS:,} pixels. Shrink it.") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is corrupt, or not in a readable format. Save it as PNG or JPEG, or remove it."
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InputError(f"{name} is corrupt ({error}). Replace or remove it.") from None


def _flatten(name: str, image: Image.Image) -> Array:
    if image.mode == "F":
        values = np.asarray(image)[None]
        check_unit_range(name, values)
        return quantise(values)
    if image.mode.startswith("I"):
        values = np.asarray(image)[None]
        if values.min() < 0 or values.max() > 65535:
            raise InputError(f"{name} has values that do not fit in 16 bits. Save it with 8 or 16 bits.")
        return values.astype(np.uint16)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))[None]
    colour: Pixels = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    return colour[:1] if (colour[1:] == colour[0]).all() else colour


def value_range(array: Array) -> tuple[float, float]:
    """The least and greatest value; both are NaN if any value is."""
    ends = np.array([(chunk.min(), chunk.max()) for chunk in chunks(array)], dtype=np.float64)
    return float(ends.min()), float(ends.max())


def check_unit_range(name: str, array: Array) -> None:
    low, high = value_range(array)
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
    """The nearest of 256 levels, for values whose range has been checked."""
    if values.dtype.kind in "fb":
        values = np.rint(values.astype(np.float64) * 255)
    elif values.dtype.type is np.uint16:
        values = np.rint(values / 257)
    return values.astype(np.uint8, copy=False)


def resized(image: Pixels, size: tuple[int, int]) -> Pixels:
    """Stretch to (height, width), with antialiasing."""
    if image.shape[1:] == size:
        return image
    planes = (Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR) for plane in image)
    return np.stack([np.asarray(plane) for plane in planes])


def with_channels(name: str, image: Pixels, channels: int) -> Pixels:
    if len(image) == channels:
        return image
    if (len(image), channels) == (1, 3):
        return image.repeat(3, axis=0)
    if (len(image), channels) == (3, 1):
        return np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("L"))[None]
    raise InputError(
        f"{name} has {len(image)} channel(s), not {channels}. Only 1 and 3 can be turned into each other."
    )
