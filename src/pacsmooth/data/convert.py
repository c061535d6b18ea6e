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

from pacsmooth.data import archives, arrays, cifar_batches, image_files, limits
from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Dataset, Pixels, Preprocessing, write_dataset
from pacsmooth.data.names import is_batch, is_idx, is_table, some
from pacsmooth.data.notes import Notes
from pacsmooth.data.parts import PARTS
from pacsmooth.data.pixels import quantise, resized, with_channels
from pacsmooth.data.sources import MLXTEND, holds_batches, holds_idx, idx_pair, locate, unreadable
from pacsmooth.data.tree import Tree
from pacsmooth.data.wide_pixels import WideImages
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.progress import Progress

log = logging.getLogger(__name__)

# Where an image starts in the spool, and its length.
Span = tuple[int, int]

# Arbitrary, but changing it changes every data set that has no test part.
HOLD_BACK_SEED = 132_478_439
FROM_VALIDATION = (
    "The test part is the source's validation part. "
    "A certificate on it is false for a checkpoint that was chosen on it."
)
ONLY_TRAINING = (
    "Every labelled example is marked as training data. "
    "A certificate on them is false for a model that was trained on them."
)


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
            preprocessing, wide = _decode_all(path, collection, spool, size, channels, folder)
            notes = _notes(path, collection, wide, has_test=bool(in_test.any()))
            train, test = (
                (spool.read(np.flatnonzero(chosen), preprocessing), collection.labels[chosen])
                for chosen in (~in_test, in_test)
            )
            dataset = write_dataset(folder, train, test, collection.classes, preprocessing, notes)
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
    if not source.is_dir():
        if is_idx(source.name):
            return arrays.read_idx_files(source, idx_pair(source), channels, scratch)
        if is_table(source.name):
            return image_files.read_table_file(source)
        if is_batch(source.name):
            return cifar_batches.read_batch_file(source)
        if source.suffix.lower() == ".npz":
            return arrays.read_npz_file(source, channels, scratch)
        if source.suffix.lower() in (".xlsx", ".ods", ".pt", ".pth") or not archives.is_archive(source):
            raise InputError(
                f"{path} is not in a known form. Give a folder with a subfolder for each class, a table of "
                "images and labels (CSV, JSON Lines or Parquet), a zip or tar of those, an .npz, IDX files, "
                "or CIFAR-10 batches."
            )
    tree = Tree.of(source)
    if tree.paths and holds_idx(tree.names):
        return arrays.read_idx_files(source, tree.paths, channels, scratch)
    return cifar_batches.read_batches(tree) if holds_batches(tree.names) else image_files.read_tree(tree)


def _choose_test(path: str, collection: Collection, test_share: float) -> NDArray[np.bool_]:
    """Which examples form the test part."""
    present = [part for part in PARTS if part in collection.parts]
    if len(present) < 2:
        return _hold_back(path, len(collection.parts), test_share)
    parts = np.array(collection.parts)
    for part, title in (("val", "validation"), ("eval", "evaluation")):
        if part in present:
            use = "are the test part" if part == present[-1] else "count as training data"
            log.warning(f"{path}: the {(parts == part).sum():,} {title} examples {use}.")
    in_test: NDArray[np.bool_] = parts == present[-1]
    trained = collection.labels[parts == "train" if "train" in present else ~in_test]
    if unseen := [collection.classes[i] for i in np.setdiff1d(collection.labels, trained)]:
        raise InputError(
            f"{path}: the class {some(unseen)} has no training examples. "
            "Name the classes alike in every part."
        )
    return in_test


def _notes(path: str, collection: Collection, wide: WideImages, *, has_test: bool) -> Notes:
    only_training = set(collection.parts) == {"train"}
    sentences = collection.notes + wide.notes()
    if (
        {"val", "eval"} & set(collection.parts)
        and "test" not in collection.parts
        and "train" in collection.parts
    ):
        sentences.append(FROM_VALIDATION)
    if only_training and not has_test:
        sentences.append(ONLY_TRAINING)
    for sentence in sentences:
        log.warning(f"{path}: {sentence}")
    return Notes(tuple(sentences), only_training)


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

    def write(self, image: Pixels) -> Span:
        span = self._file.tell(), image.size
        self._file.write(image.tobytes())
        return span

    def place(self, position: int, span: Span) -> None:
        self._spans[position] = span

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
) -> tuple[Preprocessing, WideImages]:
    def conformed(name: str, image: Pixels) -> Pixels:
        image = resized(image, resize) if resize else image
        return with_channels(name, image, channels) if channels else image

    count = len(collection.labels)
    progress = Progress(f"Converting {path}", count)
    free = shutil.disk_usage(folder).free
    first_name, shape = "", (0, 0, 0)
    wide, as_bytes = WideImages(), {}
    for position, name, decoded in collection.images:
        image = conformed(name, quantise(decoded))
        if first_name and image.shape[1:] != shape[1:]:
            raise InputError(
                f"{name} is {image.shape[1]}×{image.shape[2]}, but {first_name} is {shape[1]}×{shape[2]}. "
                "Give them one size with `resize: [H, W]` (on the command line, --resize H W)."
            )
        if len(image) > shape[0]:
            first_name, shape = name, (len(image), image.shape[1], image.shape[2])
            _check_room(path, count * math.prod(shape), free, folder)
        spool.place(position, spool.write(image))
        if wide.may_be_bytes(decoded):
            as_bytes[position] = spool.write(conformed(name, decoded.astype(np.uint8)))
        progress.advance()
    if wide.are_black:
        raise InputError(f"{path}: its images of 16 bits all come out black. Save them with 8 bits.")
    for position, span in as_bytes.items() if wide.are_bytes else ():
        spool.place(position, span)
    return Preprocessing(*shape, resize=resize is not None), wide


def _check_room(path: str, size: int, free: int, folder: Path) -> None:
    cure = "Make the images smaller with `resize`."
    limits.check_bytes(f"{path} would convert to", size, limits.MAX_CONVERTED_BYTES, cure)
    if 2 * size > free:
        raise InputError(
            f"Converting {path} needs {2 * size / limits.GIB:,.1f} GiB, "
            f"but {folder} has {free / limits.GIB:,.1f} GiB free. {cure}"
        )
