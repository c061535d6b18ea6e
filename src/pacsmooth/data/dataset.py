"""A converted data set, and its form on disk."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pacsmooth.data.notes import Notes
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic, read_json, write_json

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int64]
Array = NDArray[Any]

FORMAT = 1
DESCRIPTION = "dataset.json"
FILES = (DESCRIPTION, "train-images.npy", "train-labels.npy", "test-images.npy", "test-labels.npy")
CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Preprocessing:
    """The shape of the network's input, and whether images of another size are resized or refused."""

    channels: int
    height: int
    width: int
    resize: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, record: Json) -> Self:
        try:
            return cls(
                int(record["channels"]), int(record["height"]), int(record["width"]), bool(record["resize"])
            )
        except (KeyError, TypeError, ValueError):
            raise InputError(f"The stored preprocessing is damaged: {record}.") from None


@dataclass(frozen=True)
class Description:
    """All about a data set but its examples."""

    classes: list[str]
    preprocessing: Preprocessing
    train: int
    test: int

    @classmethod
    def read(cls, path: Path) -> Self:
        record = read_json(path)
        preprocessing = Preprocessing.from_json(record["preprocessing"])
        return cls(record["classes"], preprocessing, record["train"], record["test"])


@dataclass(frozen=True)
class Examples:
    images: Pixels
    labels: Labels

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Dataset:
    train: Examples
    test: Examples
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    notes: Notes = field(default_factory=Notes)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Memory-map, read-only, what `write_dataset` wrote."""
        record = read_json(folder / DESCRIPTION)
        cure = f"Delete {folder} to convert the data again."
        if record.get("format") != FORMAT:
            raise InputError(
                f"{folder / DESCRIPTION} has format {record.get('format')}, not {FORMAT}. {cure}"
            )
        try:
            preprocessing = Preprocessing.from_json(record["preprocessing"])
            train, test = (
                Examples(
                    _load(folder / f"{part}-images.npy", np.uint8, (record[part], *preprocessing.shape)),
                    np.array(_load(folder / f"{part}-labels.npy", np.int64, (record[part],))),
                )
                for part in ("train", "test")
            )
            return cls(train, test, tuple(record["classes"]), preprocessing, Notes.read(folder))
        except (OSError, EOFError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The data in {folder} are damaged ({error}). {cure}") from None


def _load(path: Path, dtype: type[np.generic], shape: tuple[int, ...]) -> Array:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"{path.name} holds {array.dtype} {array.shape}, not {dtype.__name__} {shape}")
    return np.asarray(array)


def write_dataset(
    folder: Path,
    train: tuple[Iterable[Pixels], Labels],
    test: tuple[Iterable[Pixels], Labels],
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
    notes: Notes | None = None,
) -> Dataset:
    """Store each part's images, which may come one by one, and labels. The record comes last."""
    record: Json = {"format": FORMAT, "classes": classes, "preprocessing": preprocessing.to_json()}
    with ExitStack() as stack:
        for part, (images, labels) in {"train": train, "test": test}.items():
            record[part] = len(labels)
            np.save(stack.enter_context(atomic(folder / f"{part}-labels.npy")), labels.astype(np.int64))
            # Plain writes report a full disk, where a writable memory map would kill the process.
            with stack.enter_context(atomic(folder / f"{part}-images.npy")).open("wb") as file:
                shape = (len(labels), *preprocessing.shape)
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "|u1", "fortran_order": False, "shape": shape}
                )
                file.writelines(image.tobytes() for image in images)
        (folder / DESCRIPTION).unlink(missing_ok=True)
    (notes or Notes()).write(folder)
    write_json(folder / DESCRIPTION, record)
    return Dataset.open(folder)


def chunks(array: Array) -> Iterator[Array]:
    """Slices along the first axis, each small enough to copy."""
    step = _chunk_length(array)
    return (array[start : start + step] for start in range(0, len(array), step))


def _chunk_length(array: Array) -> int:
    return max(1, CHUNK_BYTES // max(1, array[:1].nbytes))


def count_shared_images(images: Array, first_indices: ArrayLike, second_indices: ArrayLike) -> int:
    """How many examples of the second subset have an exact copy in the first."""
    return int(np.isin(_digests(images, second_indices), _digests(images, first_indices)).sum())


def count_repeated_images(images: Array, indices: ArrayLike) -> int:
    """How many examples of a subset are exact copies of an earlier one."""
    digests = _digests(images, indices)
    digests.sort()
    return int(np.count_nonzero(digests[1:] == digests[:-1]))


def _digests(images: Array, indices: ArrayLike) -> Array:
    """Eight bytes an image: among a million, a false match has a chance of 3e-8."""
    ordered = np.sort(np.asarray(indices, dtype=np.int64))
    digests = (hashlib.sha256(images[index].tobytes()).digest()[:8] for index in ordered)
    return np.fromiter(map(int.from_bytes, digests), np.uint64, len(ordered))
