"""Images that are not part of a converted data set: a caller's array, and files to predict on."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pacsmooth.data import limits
from pacsmooth.data.array_files import npz_keys, read_npy, read_npz
from pacsmooth.data.arrays import image_stack, role_of
from pacsmooth.data.dataset import Array, Pixels, Preprocessing
from pacsmooth.data.names import image_order, is_image, some
from pacsmooth.data.pixels import check_unit_range, decode, quantise, resized, with_channels
from pacsmooth.data.sources import locate, read_image_file, unreadable, walk
from pacsmooth.data.wide_pixels import WideImages
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)


def as_images(array: ArrayLike) -> Array:
    """Check that `array` is (n, C, H, W), and uint8 or float in [0, 1]. Its values are left as they are."""
    try:
        images = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"images must be one array of shape (n, C, H, W): {error}") from None
    if images.ndim != 4:
        hint = (
            " Add an axis: images[:, None] for grey images, image[None] for one." if images.ndim == 3 else ""
        )
        raise InputError(f"images must have shape (n, C, H, W), not {images.shape}.{hint}")
    if not images.size:
        raise InputError(f"images is empty: its shape is {images.shape}.")
    if images.shape[3] in (1, 3, 4) and images.shape[1] > 4 and images.shape[2] > 4:
        raise InputError(
            f"images must have shape (n, C, H, W), but {images.shape} looks channels-last. "
            "Use images.transpose(0, 3, 1, 2), or permute for a tensor."
        )
    if images.dtype.kind == "f":
        check_unit_range("images", images)
    elif images.dtype != np.uint8:
        raise InputError(f"images must be uint8, or floats in [0, 1], not {images.dtype}. Convert them.")
    return images


def read_unlabelled(paths: Sequence[Path], preprocessing: Preprocessing) -> tuple[list[str], Pixels]:
    """The names and pixels of images in files, folders and arrays, prepared as the training data were."""
    if not paths:
        raise InputError("No images were given. Name image files, folders of them, or .npy or .npz files.")
    names: list[str] = []
    images, as_bytes, wide = [], {}, WideImages()
    for path in paths:
        try:
            for name, image in _read(locate(str(path)), preprocessing):
                if wide.may_be_bytes(image):
                    as_bytes[len(names)] = prepare(name, image.astype(np.uint8), preprocessing)
                names.append(name)
                images.append(prepare(name, quantise(image), preprocessing))
        except OSError as error:
            raise unreadable(error, path) from None
    for note in wide.notes():
        log.warning(note)
    if wide.are_bytes:
        images = [as_bytes.get(index, image) for index, image in enumerate(images)]
    return names, np.stack(images)


def prepare(name: str, image: Pixels, preprocessing: Preprocessing) -> Pixels:
    size = preprocessing.height, preprocessing.width
    if image.shape[1:] != size and not preprocessing.resize:
        raise InputError(
            f"{name} is {image.shape[1]}×{image.shape[2]}, but the classifier takes {size[0]}×{size[1]}, "
            "and its training data were not resized. Bring the image to that size."
        )
    return with_channels(name, resized(image, size), preprocessing.channels)


def _read(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, Array]]:
    if path.is_dir():
        for file in _images_in(path):
            yield str(file), decode(str(file), read_image_file(file))
    elif path.suffix.lower() in (".npy", ".npz"):
        for name, array in _arrays_in(path):
            stack = image_stack(name, _as_batch(array, preprocessing), preprocessing.channels)
            size = len(stack) * math.prod(preprocessing.shape)
            limits.check_bytes(f"{name} would convert to", size, limits.MAX_CONVERTED_BYTES, "Split it.")
            yield from ((f"{name}[{i}]", quantise(image)) for i, image in enumerate(stack))
    else:
        yield str(path), decode(str(path), read_image_file(path))


def _images_in(folder: Path) -> list[Path]:
    files = walk(folder)
    names = sorted(filter(is_image, files), key=image_order)
    if not names:
        raise InputError(f"{folder} holds no image files.")
    if others := [name for name in files if not is_image(name) and not name.endswith("/")]:
        log.warning(f"{folder}: left out {len(others):,} file(s) that are not images: {some(others)}.")
    return [files[name] for name in names]


def _arrays_in(path: Path) -> list[tuple[str, Array]]:
    if path.suffix.lower() == ".npy":
        return [(str(path), read_npy(path))]
    keys = npz_keys(path)
    chosen = keys if len(keys) == 1 else [key for key in keys if role_of(key) == "images"]
    if not chosen:
        raise InputError(f"{path} holds {some(keys) or 'nothing'}. Name the array of images 'images'.")
    if others := [key for key in keys if key not in chosen and role_of(key) != "labels"]:
        log.warning(f"{path}: left out {len(others):,} array(s) not named as images: {some(others)}.")
    return [(f"{path}['{key}']", read_npz(path, key, None)) for key in chosen]


def _as_batch(array: Array, preprocessing: Preprocessing) -> Array:
    """Add the first axis to an array that is a single image."""
    channels = preprocessing.channels
    if array.ndim == 3:
        last = array.shape[2] in (channels, 1, 3) and array.shape[2] != preprocessing.width
        single = last or (channels > 1 and array.shape[0] == channels)
        return array[None] if single else array
    return array[None] if array.ndim == 2 else array
