"""Convert a user's own data, in any of its forms, to a `Dataset` on disk."""

import logging
import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from pacsmooth.data import archives, arrays, image_files, limits
from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Dataset, Pixels, Preprocessing, write_dataset
from pacsmooth.data.manifest import is_manifest
from pacsmooth.data.names import is_idx, is_image, some
from pacsmooth.data.pixels import resized, with_channels
from pacsmooth.data.sources import MLXTEND, idx_pair, locate, unreadable, walk
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.progress import Progress

log = logging.getLogger(__name__)

# Arbitrary, but changing it changes every data set that has no test part.
HOLD_BACK_SEED = 132_478_439


def convert(
    path: str,
    folder: Path,
    *,
    resize: tuple[int, int] | None = None,
    channels: int | None = None,
    test_share: float = 0.1,
) -> Dataset:
    """Convert the source at `path` into `folder`. `resize` is (height, width)."""
    _check_options(resize, channels, test_share)
    size = None if resize is None else (int(resize[0]), int(resize[1]))
    try:
        source = locate(path)
        folder.mkdir(parents=True, exist_ok=True)
        collection = _read(path, source, channels, folder)
        in_test = _choose_test(path, collection, test_share)
        with tempfile.TemporaryFile(dir=folder) as file:
            spool = _Spool(file, len(in_test))
            preprocessing = _decode_all(path, collection, spool, size, channels, folder)
            train, test = (
                (spool.read(np.flatnonzero(chosen), preprocessing), collection.labels[chosen])
                for chosen in (~in_test, in_test)
            )
            dataset = write_dataset(folder, train, test, collection.classes, preprocessing)
    except OSError as error:
        raise unreadable(error, f"Converting {path} into {folder}") from None
    log.info(
        f"{path}: {len(dataset.train):,} training and {len(dataset.test):,} test images of "
        f"{'×'.join(map(str, preprocessing.shape))}, in the classes {some(dataset.classes, 10)}."
    )
    return dataset


def _check_options(resize: tuple[int, int] | None, channels: int | None, test_share: float) -> None:
    if resize is not None:
        if len(resize) != 2 or min(resize) < 1:
            raise InputError(f"`resize` must be a height and a width of at least 1, not {resize}.")
        limits.check_pixels("`resize`", *resize)
    if channels is not None and channels < 1:
        raise InputError(f"`channels` must be at least 1, not {channels}.")
    if not 0 <= test_share < 1:
        raise InputError(f"`test_share` must be at least 0 and below 1, not {test_share}.")


def _read(path: str, source: Path, channels: int | None, scratch: Path) -> Collection:
    if path == MLXTEND:
        return arrays.read_mlxtend(source)
    if source.is_dir():
        files = walk(source)
        if any(map(is_idx, files)) and not any(is_image(name) and "/" in name for name in files):
            return arrays.read_idx_files(source, files, channels, scratch)
        return image_files.read_folder(source, files)
    if is_idx(source.name):
        return arrays.read_idx_files(source, idx_pair(source), channels, scratch)
    if is_manifest(source):
        return image_files.read_csv(source)
    if source.suffix.lower() == ".npz":
        return arrays.read_npz_file(source, channels, scratch)
    if source.suffix.lower() not in (".xlsx", ".ods", ".pt", ".pth") and archives.is_archive(source):
        return image_files.read_archive(source)
    raise InputError(
        f"{path} is not in a known form. Give a folder with a subfolder for each class, a zip or tar of one, "
        "an .npz, IDX files, or a CSV of paths and labels."
    )


def _choose_test(path: str, collection: Collection, test_share: float) -> NDArray[np.bool_]:
    """Which examples form the test part."""
    parts = np.array(collection.parts)
    present = set(collection.parts)
    if len(present) == 1:
        return _hold_back(path, len(parts), test_share)
    test = "test" if "test" in present else "val"
    if "val" in present:
        use = "are the test part" if test == "val" else "count as training data"
        log.warning(f"{path}: the {(parts == 'val').sum():,} validation examples {use}.")
    in_test: NDArray[np.bool_] = parts == test
    trained = collection.labels[parts == "train" if "train" in present else ~in_test]
    if unseen := [collection.classes[i] for i in np.setdiff1d(collection.labels, trained)]:
        raise InputError(
            f"{path}: the class {some(unseen)} has no training examples. "
            "Name the classes alike in every part."
        )
    return in_test


def _hold_back(path: str, count: int, share: float) -> NDArray[np.bool_]:
    """A choice that depended on labels or pixels would make the examples that remain dependent."""
    held = min(round(count * share), count - 1)
    if share:
        log.info(f"{path} has no test part, so {held:,} of its {count:,} examples are held back at random.")
    # RandomState, unlike Generator, gives the same stream in every version of NumPy.
    return np.random.RandomState(HOLD_BACK_SEED).permutation(count) < held


class _Spool:
    """Decoded images wait on disk, because the channel count is known only after the last of them."""

    def __init__(self, file: IO[bytes], count: int) -> None:
        self._file = file
        self._spans = np.zeros((count, 2), dtype=np.int64)

    def add(self, position: int, image: Pixels) -> None:
        self._spans[position] = self._file.tell(), image.size
        self._file.write(image.tobytes())

    def read(self, positions: NDArray[np.intp], preprocessing: Preprocessing) -> Iterator[Pixels]:
        for start, length in self._spans[positions].tolist():
            self._file.seek(start)
            image = np.frombuffer(self._file.read(length), dtype=np.uint8)
            yield with_channels(
                "An image", image.reshape(-1, *preprocessing.shape[1:]), preprocessing.channels
            )


def _decode_all(
    path: str,
    collection: Collection,
    spool: _Spool,
    resize: tuple[int, int] | None,
    channels: int | None,
    folder: Path,
) -> Preprocessing:
    count = len(collection.labels)
    progress = Progress(f"Converting {path}", count)
    free = shutil.disk_usage(folder).free
    first_name, shape = "", (0, 0, 0)
    for position, name, image in collection.images:
        image = resized(image, resize) if resize else image
        image = with_channels(name, image, channels) if channels else image
        if first_name and image.shape[1:] != shape[1:]:
            raise InputError(
                f"{name} is {image.shape[1]}×{image.shape[2]}, but {first_name} is {shape[1]}×{shape[2]}. "
                "Give them one size with `resize: [H, W]` (on the command line, --resize H W)."
            )
        if len(image) > shape[0]:
            first_name, shape = name, (len(image), image.shape[1], image.shape[2])
            _check_room(path, count * math.prod(shape), free, folder)
        spool.add(position, image)
        progress.advance()
    return Preprocessing(*shape, resize=resize is not None)


def _check_room(path: str, size: int, free: int, folder: Path) -> None:
    cure = "Make the images smaller with `resize`."
    limits.check_bytes(f"{path} would convert to", size, limits.MAX_CONVERTED_BYTES, cure)
    if 2 * size > free:
        raise InputError(
            f"Converting {path} needs {2 * size / limits.GIB:,.1f} GiB, "
            f"but {folder} has {free / limits.GIB:,.1f} GiB free. {cure}"
        )
