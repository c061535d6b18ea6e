"""Measure the grouping of real images: its cost, the examples that it loses, and the copies that it finds."""

import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.recipes import CIFAR10_ARCHIVE
from benchmarks.speed import in_new_process, peak_megabytes
from pacsmooth.data.convert import convert_data
from pacsmooth.data.groups.copies import find_copies
from pacsmooth.data.groups.grouping import Grouping
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.tables.table import Column, ColumnRoles
from pacsmooth.settings.stages import DataSettings

SOURCES = {"MNIST": "mnist", "CIFAR-10 (JPEG copy)": CIFAR10_ARCHIVE}
IMAGES, COPIES_OF_EACH_KIND = 60_000, 1000
ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at 75": lambda image: _jpeg_round_trip(image, 75),
    "JPEG at 50": lambda image: _jpeg_round_trip(image, 50),
    "noise of 4/255": lambda image: _add_noise(image, 4),
    "noise of 8/255": lambda image: _add_noise(image, 8),
    "brighter": lambda image: image.point(lambda level: min(255, round(1.1 * level + 10))),
    "enlarged and shrunk": lambda image: image.resize((64, 64)).resize(image.size),
    "mirrored, as JPEG": lambda image: _jpeg_round_trip(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 75),
    "a quarter turn, as JPEG": lambda image: _jpeg_round_trip(image.transpose(Image.Transpose.ROTATE_90), 75),
}


def rows(data_dir: Path) -> Iterator[tuple[str, ...]]:
    """Yield the header and rows of the table on the time and memory of grouping near-duplicate images.

    Each data set in `data_dir` is grouped as it is, with some images replaced by altered copies, and enlarged
    tenfold.
    """
    yield "Data", "Images", "Seconds", "Peak memory", "Joined to another", "Copies found"
    for name, source in SOURCES.items():
        with TemporaryDirectory() as folder:
            data = convert_data(DataSettings(test_share=0.1), str(data_dir / source), Path(folder) / "data")
            path = Path(folder) / "images.npz"
            images = np.concatenate([data.train.images, data.test.images])[:IMAGES]
            order = np.random.default_rng(0).permutation(len(images))
            np.savez(path, images=images[order], labels=data.labels[order])
            yield name, *in_new_process(_cells_for_originals, path)
            yield f"{name}, 8,000 replaced by altered copies", *in_new_process(_cells_with_copies, path)
            yield f"{name}, rolled and negated", *in_new_process(_cells_for_tenfold, path)


class _TenfoldImages:
    """A lazy array of ten variants of each image: it and its negative, rolled by each fifth of its width."""

    def __init__(self, images: np.ndarray) -> None:
        """Stand in for an array of ten shifted or negated variants of each NCHW image, computed on demand."""
        self._images, self.shape = images, (10 * len(images), *images.shape[1:])

    def __len__(self) -> int:
        """Return the number of variants, which is ten times the number of original images."""
        return self.shape[0]

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        """Compute the images at these positions. Of n originals, position p is variant p // n of image p % n.

        The variants are five horizontal rolls, and then their negatives.
        """
        variants, originals = np.divmod(positions, len(self._images))
        images: np.ndarray = self._images[originals]
        for variant in np.unique(variants):
            rolled = np.roll(images[variants == variant], variant % 5 * self.shape[3] // 5, axis=3)
            images[variants == variant] = 255 - rolled if variant >= 5 else rolled
        return images


def _cells_for_originals(npz_path: Path) -> tuple[str, ...]:
    """Time the search for near-duplicates among the file's images, and return the cells of a table row."""
    _, cells = _time_grouping(**np.load(npz_path))
    return *cells, ""


def _cells_for_tenfold(npz_path: Path) -> tuple[str, ...]:
    """Time the search for near-duplicates among ten variants of each image, and return a table row's cells.

    The variants are five horizontal rolls and their negatives.
    """
    data = np.load(npz_path)
    _, cells = _time_grouping(_TenfoldImages(data["images"]), np.tile(data["labels"], 10))
    return *cells, ""


def _cells_with_copies(npz_path: Path) -> tuple[str, ...]:
    """Replace the last images by altered copies of the first, time the grouping, and return the row's cells.

    The last cell has, for each kind of alteration, the share of the copies that join their original's group.
    """
    images, labels = np.load(npz_path).values()
    count = COPIES_OF_EACH_KIND * len(ALTERATIONS)
    labels[-count:] = labels[:count]
    for index, alter in enumerate(each for each in ALTERATIONS.values() for _ in range(COPIES_OF_EACH_KIND)):
        altered = alter(Image.fromarray(images[index].transpose(1, 2, 0).squeeze()))
        images[index - count] = np.atleast_3d(np.asarray(altered)).transpose(2, 0, 1)
    groups, cells = _time_grouping(images, labels)
    found = (groups[:count] == groups[-count:]).reshape(-1, COPIES_OF_EACH_KIND).mean(1)
    return *cells, ", ".join(f"{name}: {share:.1%}" for name, share in zip(ALTERATIONS, found, strict=True))


def _time_grouping(images: Any, labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Time the grouping of related images, such as near-duplicates, and return (group ids, table cells).

    The cells are the number of images, the seconds, the peak memory and 1 − groups / images. The images get
    random metadata and file paths, which the grouping must examine but which relate none of them. The memory
    is the whole process's, with torch and the 60,000 images.
    """
    batches, disks, days = (
        np.random.default_rng(1).integers([[20], [8], [365]], size=(3, len(labels))).tolist()
    )
    files = [f"{labels[i]}/disk{disks[i]}/IMG_{days[i]}_{i}.png" for i in range(len(labels))]
    column = Column(0, "batch", list(map(str, batches)))
    collection = SourceExamples(files, list(map(str, labels)), [None] * len(labels), [column], are_files=True)
    start = time.perf_counter()
    copies = find_copies(images)
    groups = (
        Grouping.of(collection, labels, ColumnRoles())
        .with_evidence(images, copies)
        .groups(images, copies)
        .ids
    )
    seconds = time.perf_counter() - start
    memory = peak_megabytes()
    joined = 1 - len(np.unique(groups)) / len(groups)
    return groups, (f"{len(groups):,}", f"{seconds:.1f}", f"{memory:,.0f} MB", f"{joined:.2%}")


def _jpeg_round_trip(image: Image.Image, quality: int) -> Image.Image:
    """Return the image after saving it as a JPEG of this quality and reading it back."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def _add_noise(image: Image.Image, std: float) -> Image.Image:
    """Return the image plus Gaussian noise, whose `std` is out of 255 and whose seed is the image's bytes."""
    pixels = np.random.default_rng(list(image.tobytes())).normal(np.asarray(image), std)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
