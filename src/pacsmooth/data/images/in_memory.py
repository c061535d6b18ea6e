"""Images that are not part of a converted data set: a caller's array, and files to predict on."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pacsmooth.data import limits
from pacsmooth.data.dataset import Array, Pixels, Preprocessing
from pacsmooth.data.files.arrays import array_role, as_image_stack, npz_keys, read_npy, read_npz
from pacsmooth.data.images.original import OriginalImage, WhiteLevel
from pacsmooth.data.images.pixels import check_unit_range, decode_as_shown, quantise, with_shape, with_white
from pacsmooth.data.names import image_sort_key, is_image, quoted
from pacsmooth.data.sources import as_input_error, list_folder, locate_source, read_image_file
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)


def as_images(array: ArrayLike) -> Array:
    """Return `array` as a NumPy array with its values unchanged, once it is known to hold images.

    InputError is raised unless its shape is (n, C, H, W), and it is uint8 or float in [0, 1].
    """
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
) -> tuple[list[str], Pixels, list[OriginalImage]]:
    """Read the images in image files, folders, and .npy or .npz files, and prepare them for a classifier.

    This returns their names, their uint8 pixels in the (n, C, H, W) of `preprocessing`, and a record of each
    one's shape and rounding beforehand, by which a robust radius is converted to its own pixels.
    """
    if not paths:
        raise InputError("No images were given. Name image files, folders of them, or .npy or .npz files.")
    names: list[str] = []
    images, originals, if_white_is_255, white_level = [], [], {}, WhiteLevel()
    for path in paths:
        try:
            for name, image, original in _read_path(locate_source(str(path)), preprocessing):
                if white_level.observe(image):
                    if_white_is_255[len(names)] = prepare_image(name, image.astype(np.uint8), preprocessing)
                names.append(name)
                images.append(prepare_image(name, quantise(image), preprocessing))
                originals.append(original)
        except OSError as error:
            raise as_input_error(error, path) from None
    for note in white_level.notes():
        log.warning(note)
    if white_level.white == 255:
        for index, image in if_white_is_255.items():
            images[index], originals[index] = image, OriginalImage(originals[index].shape)
    return names, np.stack(images), originals


def prepare_image(name: str, image: Pixels, preprocessing: Preprocessing) -> Pixels:
    """Return a uint8 image in the size and channels of `preprocessing`. An InputError calls it `name`."""
    return with_shape(name, image, preprocessing.shape, preprocessing.resize)


def _read_path(path: Path, preprocessing: Preprocessing) -> Iterator[tuple[str, Array, OriginalImage]]:
    """Yield (name, pixels not yet resized, record of shape and rounding) for each image at `path`.

    `path` is an image file, a folder, or a .npy or .npz file. `preprocessing` tells which value is white, and
    which axis of an array holds the channels.
    """
    if path.is_dir():
        for file in _image_files_in(path):
            yield _read_file(file, preprocessing.white)
    elif path.suffix.lower() in (".npy", ".npz"):
        for name, array in _image_arrays_in(path):
            stack = as_image_stack(name, _with_batch_axis(array, preprocessing), preprocessing.channels)
            size = len(stack) * math.prod(preprocessing.shape)
            limits.check_bytes(f"{name} would convert to", size, limits.MAX_CONVERTED_BYTES, "Split it.")
            for index, image in enumerate(stack):
                yield f"{name}[{index}]", quantise(image), OriginalImage.of(image)
    else:
        yield _read_file(path, preprocessing.white)


def _read_file(path: Path, white: int | None) -> tuple[str, Array, OriginalImage]:
    """Return an image file's path as text, its decoded pixels, and a record of their shape and rounding.

    Pixels of 16 bits stay uint16, unless the training data told which value is `white`.
    """
    name = str(path)
    image = decode_as_shown(name, read_image_file(path))
    if image.dtype != np.uint16:
        return name, image, OriginalImage.of(image)
    if white is None:
        return name, image, OriginalImage.of_unknown_white(image)
    return name, with_white(name, image, white), OriginalImage(image.shape, is_rounded=white != 255)


def _image_files_in(folder: Path) -> list[Path]:
    """Return the image files below a folder in order of their names, and warn of any other files."""
    files = list_folder(folder)
    names = sorted(filter(is_image, files), key=image_sort_key)
    if not names:
        raise InputError(f"{folder} holds no image files.")
    if others := [name for name in files if not is_image(name) and not name.endswith("/")]:
        log.warning(f"{folder}: left out {len(others):,} file(s) that are not images: {quoted(others)}.")
    return [files[name] for name in names]


def _image_arrays_in(path: Path) -> list[tuple[str, Array]]:
    """Return (name, array) for the only array of a .npy or .npz file, or else each named as images."""
    if path.suffix.lower() == ".npy":
        return [(str(path), read_npy(path))]
    keys = npz_keys(path)
    chosen = keys if len(keys) == 1 else [key for key in keys if array_role(key) == "images"]
    if not chosen:
        raise InputError(f"{path} holds {quoted(keys) or 'nothing'}. Name the array of images 'images'.")
    if others := [key for key in keys if key not in chosen and array_role(key) != "labels"]:
        log.warning(f"{path}: left out {len(others):,} array(s) not named as images: {quoted(others)}.")
    return [(f"{path}['{key}']", read_npz(path, key, None)) for key in chosen]


def _with_batch_axis(array: Array, preprocessing: Preprocessing) -> Array:
    """Return the array with a first axis added if it is a single image, and otherwise unchanged."""
    channels = preprocessing.channels
    if array.ndim == 3:
        has_channels_last = array.shape[2] in (channels, 1, 3) and array.shape[2] != preprocessing.width
        is_single = has_channels_last or (channels > 1 and array.shape[0] == channels)
        return array[None] if is_single else array
    return array[None] if array.ndim == 2 else array
