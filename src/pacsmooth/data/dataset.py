"""A converted data set, and its form on disk."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, atomic_path, check_format, read_json, write_json

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int64]
Array = NDArray[Any]
Shape = tuple[int, int, int]

# Data whose images the network enlarges are written in format 2, and all other data in format 1.
_FORMAT = 2
DESCRIPTION_FILE = "dataset.json"
DATASET_FILES = (
    DESCRIPTION_FILE,
    "train-images.npy",
    "train-labels.npy",
    "test-images.npy",
    "test-labels.npy",
)
# The notes have their own file, so that the hashes of the data's other files depend on no wording.
NOTES_FILE = "notes.json"


@dataclass(frozen=True)
class Preprocessing:
    """How an image is prepared before the noise is added, and the shape that it then has."""

    channels: int
    height: int
    width: int
    # Whether an image of another size is resized. Otherwise it is refused.
    resize: bool
    # The shape that the network enlarges the images to, after the noise.
    enlarged: Shape | None = None
    # What was done to the files before the noise, such as "shrunk".
    changed: str | None = None
    # The value of white in files of 16 bits, if there were any.
    white: int | None = None

    @property
    def shape(self) -> Shape:
        """The (channels, height, width) of a prepared image, to which the Gaussian noise is added."""
        return self.channels, self.height, self.width

    @property
    def network_shape(self) -> Shape:
        """The (C, H, W) that the network's first layer takes, after any enlarging."""
        return self.enlarged or self.shape

    def to_json(self) -> Json:
        """Return the fields as a JSON object, without those that are None."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return given | ({"enlarged": list(self.enlarged)} if self.enlarged else {})

    @classmethod
    def from_json(cls, record: Json) -> Self:
        """Parse what `to_json` returned, or raise InputError if it is damaged."""
        try:
            return TypeAdapter(cls).validate_python(record)
        except ValidationError:
            raise InputError(f"The stored preprocessing is damaged: {record}.") from None


@dataclass(frozen=True)
class DatasetDescription:
    """A data set's classes, its preprocessing, and its numbers of training and test examples."""

    classes: list[str]
    preprocessing: Preprocessing
    train: int
    test: int

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the description from a data set's dataset.json."""
        record = read_json(path)
        preprocessing = Preprocessing.from_json(record["preprocessing"])
        return cls(record["classes"], preprocessing, record["train"], record["test"])


@dataclass(frozen=True)
class Examples:
    """Images of shape (n, C, H, W), with the class index of each."""

    images: Pixels
    labels: Labels

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Notes:
    """Sentences on what the reader of a source decided or left out, which certificates repeat."""

    sentences: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the remarks on how a data set was converted from `folder`'s notes.json, if it has one."""
        if not (path := folder / NOTES_FILE).exists():
            return cls()
        match read_json(path):
            case {"format": 1, "sentences": list() as sentences}:
                return cls(tuple(sentences))
        raise InputError(f"{path} is damaged. Delete {folder} to convert the data again.")

    def write(self, folder: Path) -> None:
        """Write notes.json into a data set's folder, or remove that file if there are no sentences."""
        if self == Notes():
            (folder / NOTES_FILE).unlink(missing_ok=True)
        else:
            write_json(folder / NOTES_FILE, {"format": 1, **asdict(self)})


@dataclass(frozen=True)
class Dataset:
    """A converted data set: its training part, its test part, and the names of its classes by index."""

    train: Examples
    test: Examples
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    notes: Notes = field(default_factory=Notes)

    @property
    def labels(self) -> Labels:
        """The labels of the training part, followed by the labels of the test part."""
        return np.concatenate([self.train.labels, self.test.labels])

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open the data set that `write_dataset` stored in `folder`, with its images mapped read-only."""
        record = read_json(folder / DESCRIPTION_FILE)
        cure = f"Delete {folder} to convert the data again."
        check_format(folder / DESCRIPTION_FILE, record.get("format"), _FORMAT)
        try:
            preprocessing = Preprocessing.from_json(record["preprocessing"])
            train, test = (
                Examples(
                    _map_array(folder / f"{part}-images.npy", np.uint8, (record[part], *preprocessing.shape)),
                    np.array(_map_array(folder / f"{part}-labels.npy", np.int64, (record[part],))),
                )
                for part in ("train", "test")
            )
            return cls(train, test, tuple(record["classes"]), preprocessing, Notes.read(folder))
        except (OSError, EOFError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The data in {folder} are damaged ({error}). {cure}") from None


def _map_array(path: Path, dtype: type[np.generic], shape: tuple[int, ...]) -> Array:
    """Memory-map a .npy file read-only, or raise ValueError if it has another dtype or shape."""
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
    """Store a data set in `folder`, and return it as opened from there.

    `train` and `test` are each (images, labels), and the images may come one by one. dataset.json is
    written last, so a folder that has that file is complete.
    """
    version = _FORMAT if preprocessing.enlarged else 1
    record: Json = {"format": version, "classes": classes, "preprocessing": preprocessing.to_json()}
    with ExitStack() as stack:
        for part, (images, labels) in {"train": train, "test": test}.items():
            record[part] = len(labels)
            np.save(stack.enter_context(atomic_path(folder / f"{part}-labels.npy")), labels.astype(np.int64))
            # Plain writes report a full disk, where a writable memory map would kill the process.
            with stack.enter_context(atomic_path(folder / f"{part}-images.npy")).open("wb") as file:
                shape = (len(labels), *preprocessing.shape)
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "|u1", "fortran_order": False, "shape": shape}
                )
                file.writelines(image.tobytes() for image in images)
        (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
    (notes or Notes()).write(folder)
    write_json(folder / DESCRIPTION_FILE, record)
    return Dataset.open(folder)
