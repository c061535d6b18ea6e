"""Grouping real images: what it takes, what independent data lose, and which copies are found."""

import io
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.recipes import CIFAR10
from benchmarks.speed import apart
from pacsmooth.data.collection import Collection
from pacsmooth.data.convert import convert_data
from pacsmooth.data.groups.copies import copy_groups
from pacsmooth.data.groups.grouping import Grouping
from pacsmooth.data.tables.table import Column, Roles
from pacsmooth.settings.stages import DataSettings

SOURCES = {"MNIST": "mnist", "CIFAR-10 (JPEG copy)": CIFAR10}
IMAGES, COPIES = 60_000, 1000


def _jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def _noisier(image: Image.Image, levels: float) -> Image.Image:
    pixels = np.random.default_rng(list(image.tobytes())).normal(np.asarray(image), levels)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at 75": lambda image: _jpeg(image, 75),
    "JPEG at 50": lambda image: _jpeg(image, 50),
    "noise of 4/255": lambda image: _noisier(image, 4),
    "noise of 8/255": lambda image: _noisier(image, 8),
    "brighter": lambda image: image.point(lambda level: min(255, round(1.1 * level + 10))),
    "enlarged and shrunk": lambda image: image.resize((64, 64)).resize(image.size),
    "mirrored, as JPEG": lambda image: _jpeg(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 75),
    "a quarter turn, as JPEG": lambda image: _jpeg(image.transpose(Image.Transpose.ROTATE_90), 75),
}


class Tenfold:
    """Each image and its negative, rolled sideways by each fifth of its width. They are made when read."""

    def __init__(self, images: np.ndarray) -> None:
        self._images, self.shape = images, (10 * len(images), *images.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        forms, originals = np.divmod(positions, len(self._images))
        images: np.ndarray = self._images[originals]
        for form in np.unique(forms):
            rolled = np.roll(images[forms == form], form % 5 * self.shape[3] // 5, axis=3)
            images[forms == form] = 255 - rolled if form >= 5 else rolled
        return images


def rows(data_dir: Path) -> Iterator[tuple[str, ...]]:
    yield "Data", "Images", "Seconds", "Peak memory", "Joined to another", "Copies found"
    for name, source in SOURCES.items():
        with TemporaryDirectory() as folder:
            data = convert_data(DataSettings(test_share=0.1), str(data_dir / source), Path(folder) / "data")
            path = Path(folder) / "images.npz"
            images = np.concatenate([data.train.images, data.test.images])[:IMAGES]
            order = np.random.default_rng(0).permutation(len(images))
            np.savez(path, images=images[order], labels=data.labels[order])
            yield name, *apart(_as_they_are, path)
            yield f"{name}, 8,000 replaced by altered copies", *apart(_with_copies, path)
            yield f"{name}, rolled and negated", *apart(_tenfold, path)


def _as_they_are(path: Path) -> tuple[str, ...]:
    return *_measure(**np.load(path))[1], ""


def _tenfold(path: Path) -> tuple[str, ...]:
    data = np.load(path)
    return *_measure(Tenfold(data["images"]), np.tile(data["labels"], 10))[1], ""


def _with_copies(path: Path) -> tuple[str, ...]:
    images, labels = np.load(path).values()
    count = COPIES * len(ALTERATIONS)
    labels[-count:] = labels[:count]
    for index, alter in enumerate(alter for alter in ALTERATIONS.values() for _ in range(COPIES)):
        altered = alter(Image.fromarray(images[index].transpose(1, 2, 0).squeeze()))
        images[index - count] = np.atleast_3d(np.asarray(altered)).transpose(2, 0, 1)
    groups, cells = _measure(images, labels)
    found = (groups[:count] == groups[-count:]).reshape(-1, COPIES).mean(1)
    return *cells, ", ".join(f"{name}: {share:.1%}" for name, share in zip(ALTERATIONS, found, strict=True))


def _measure(images: Any, labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """The groups, and a row's cells. The memory is the whole process's, with torch and the 60,000 images.

    The images get a column, a level of folders and names with two prefixes, none of which relates them.
    """
    batches, disks, days = (
        np.random.default_rng(1).integers([[20], [8], [365]], size=(3, len(labels))).tolist()
    )
    files = [f"{labels[i]}/disk{disks[i]}/IMG_{days[i]}_{i}.png" for i in range(len(labels))]
    column = Column(0, "batch", list(map(str, batches)))
    collection = Collection(files, list(map(str, labels)), [None] * len(labels), [column], are_files=True)
    start = time.perf_counter()
    copies = copy_groups(images)
    groups = Grouping.of(collection, labels, Roles()).with_evidence(images, copies).groups(images, copies).ids
    seconds = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    joined = 1 - len(np.unique(groups)) / len(groups)
    return groups, (f"{len(groups):,}", f"{seconds:.1f}", f"{memory:,.0f} MB", f"{joined:.2%}")
