"""Decoded images, waiting on disk until the last of them has settled their size and channels."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from pacsmooth.data import limits
from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Pixels, Preprocessing, Shape
from pacsmooth.data.groups.copies import copy_groups, split_crowds
from pacsmooth.data.images.original import Wanted
from pacsmooth.data.images.pixels import quantise, resized, with_channels, with_shape
from pacsmooth.data.images.scan import WideImages, image_digest
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.errors import InputError

# Where an image starts in the file, and its shape there.
Span = tuple[int, ...]
# Along each side, so many single pixels of an image are kept as they were before it was shrunk.
GRAIN = 16


class Spool:
    """A source's images in their final shape. It stands in for an array, as far as its first axis goes."""

    def __init__(
        self, file: IO[bytes], path: str, collection: Collection, wanted: Wanted, folder: Path
    ) -> None:
        self._file, self._wanted = file, wanted
        self._spans = np.zeros((len(collection.labels), 4), np.int64)
        self._grain = np.zeros((len(collection.labels), 1, GRAIN, GRAIN), np.uint8)
        self.wide = WideImages()
        # The hash of each image as its file has it, before any resizing.
        self.digests = np.zeros(len(collection.labels), np.int64)
        self.preprocessing = self._decode_all(path, collection, folder)
        self.shape, self.dtype = (len(self._spans), *self.preprocessing.shape), np.dtype(np.uint8)

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, positions: Any) -> Pixels:
        chosen = np.arange(len(self))[positions]
        images = np.array(list(self.read(np.ravel(chosen))), np.uint8)
        return images.reshape(*np.shape(chosen), *self.shape[1:])

    def read(self, positions: np.ndarray) -> Iterator[Pixels]:
        for start, *shape in self._spans[positions].tolist():
            self._file.seek(start)
            image = np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)
            yield with_shape("An image", image, self.preprocessing.shape, True)

    def copies(self, seeks_turns: bool) -> np.ndarray:
        """As `copy_groups`, for the files that these images came from."""
        groups = copy_groups(self, seeks_turns)
        is_shrunk = self._grain.any() and self.preprocessing.changed
        return split_crowds(groups, self._grain, seeks_turns) if is_shrunk else groups

    def _decode_all(self, path: str, collection: Collection, folder: Path) -> Preprocessing:
        progress, free = Progress(f"Converting {path}", len(self)), shutil.disk_usage(folder).free
        # The first image of each shape, and a second reading of wide images that may hold plain bytes.
        found, as_bytes = dict[Shape, str](), dict[int, tuple[Span, int]]()
        for position, name, decoded in collection.read(collection.names):
            if decoded.shape not in found:
                self._check_shape(name, decoded.shape, found)
                found[decoded.shape] = name
                # Two shapes are enough to tell what all of them will come to.
                stored = self._wanted.preprocessing({next(iter(found)), decoded.shape})
                _check_room(path, len(self) * math.prod(stored.shape), free, folder)
            self._spans[position], self.digests[position] = self._write(position, name, quantise(decoded))
            if self.wide.may_be_bytes(decoded):
                as_bytes[position] = self._write(position, name, decoded.astype(np.uint8))
            progress.advance()
        if self.wide.are_black:
            raise InputError(f"{path}: its images of 16 bits all come out black. Save them with 8 bits.")
        for position, written in as_bytes.items() if self.wide.are_bytes else ():
            self._spans[position], self.digests[position] = written
        preprocessing = self._wanted.preprocessing(found)
        return replace(preprocessing, white=self.wide.white) if self._wanted.own_pixels else preprocessing

    def _check_shape(self, name: str, shape: Shape, found: dict[Shape, str]) -> None:
        if self._wanted.channels:
            with_channels(name, np.zeros((shape[0], 1, 1), np.uint8), self._wanted.channels)
        first = next(iter(found), shape)
        if not self._wanted.size and first[1:] != shape[1:]:
            raise InputError(
                f"{name} is {shape[1]}×{shape[2]}, but {found[first]} is {first[1]}×{first[2]}. "
                "Give them one size with `resize: [H, W]` (on the command line, --resize H W)."
            )

    def _write(self, position: int, name: str, image: Pixels) -> tuple[Span, int]:
        """Write an image, and return its span and its hash. To save disk, it is shrunk now if it will be."""
        wanted, digest = self._wanted, image_digest(image)
        if wanted.size or wanted.channels:
            rows, columns = ((2 * np.arange(GRAIN) + 1) * side // (2 * GRAIN) for side in image.shape[1:])
            self._grain[position] = image[len(image) // 2][np.ix_(rows, columns)]
        if not wanted.may_enlarge(image.shape):
            image = resized(image, wanted.size) if wanted.size else image
            image = with_channels(name, image, 1) if wanted.channels == 1 else image
        start = self._file.tell()
        self._file.write(image.tobytes())
        return (start, *image.shape), digest


def _check_room(path: str, size: int, free: int, folder: Path) -> None:
    cure = "Make the images smaller with `resize`."
    limits.check_bytes(f"{path} would convert to", size, limits.MAX_CONVERTED_BYTES, cure)
    if 2 * size > free:
        raise InputError(
            f"Converting {path} needs {2 * size / limits.GIB:,.1f} GiB, "
            f"but {folder} has {free / limits.GIB:,.1f} GiB free. {cure}"
        )
