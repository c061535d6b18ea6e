"""Images that are not part of a converted data set: a caller's array, and files to predict on."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pacsmooth.data import limits
from pacsmooth.data.dataset import Array, Pixels, Preprocessing
from pacsmooth.data.files.array_files import npz_keys, read_npy, read_npz
from pacsmooth.data.files.arrays import image_stack, role_of
from pacsmooth.data.images.original import Original
from pacsmooth.data.images.pixels import as_shown, check_unit_range, quantise, with_shape, with_white
from pacsmooth.data.images.scan import WideImages
from pacsmooth.data.names import image_order, is_image, some
from pacsmooth.data.sources import locate, read_image_file, unreadable, walk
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


def read_unlabelled(
    paths: Sequence[Path], preprocessing: Preprocessing
) -> tuple[list[str], Pixels, list[Original]]:
    """The images in files, folders and arrays: their names, prepared pixels, and forms as given."""
    if not paths:
        raise InputError("No images were given. Name image files, folders of them, or .npy or .npz files.")
    names: list[str] = []
    images, originals, as_bytes, wide = [], [], {}, WideImages()
    for path in paths:
        try:
            for name, image, original in _read(locate(str(path)), preprocessing):
                if wide.may_be_bytes(image):
                    as_bytes[len(names)] = prepare(name, image.astype(np.uint8), preprocessing)
                names.append(name)
                images.append(prepare(name, quantise(image), preprocessing))
                originals.append(original)
        except OSError as error:
            raise unreadable(error, path) from None
    for note in wide.notes():
        log.warning(note)
    for index, image in as_bytes.items() if wide.are_bytes else ():
        images[index] = image
        originals[index] = Original(originals[index].shape)
    return names, np.stack(images), originals


def prepare(name: str, image: Pixels, preprocessing: Preprocessing) -> Pixels:
    return with_shape(name, image, preprocessing.shape, preprocessing.resize)


def _read(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, Array, Original]]:
    if path.is_dir():
        for file in _images_in(path):
            yield _read_file(file, preprocessing)
    elif path.suffix.lower() in (".npy", ".npz"):
        for name, array in _arrays_in(path):
            stack = image_stack(name, _as_batch(array, preprocessing), preprocessing.channels)
            size = len(stack) * math.prod(preprocessing.shape)
            limits.check_bytes(f"{name} would convert to", size, limits.MAX_CONVERTED_BYTES, "Split it.")
            yield from (
                (f"{name}[{i}]", quantise(image), Original.of(image)) for i, image in enumerate(stack)
            )
    else:
        yield _read_file(path, preprocessing)


def _read_file(path: Path, preprocessing: Preprocessing) -> tuple[str, Array, Original]:
    """A file's name, pixels and form. Wide pixels stay wide unless the training data said what white is."""
    name, white = str(path), preprocessing.white
    image = as_shown(name, read_image_file(path))
    if image.dtype != np.uint16:
        return name, image, Original.of(image)
    if white is None:
        return name, image, Original.of_unknown_white(image)
    return name, with_white(name, image, white), Original(image.shape, rounded=white != 255)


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
