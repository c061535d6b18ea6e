"""CIFAR-10's batches, in the binary and the Python version."""

import io
import logging
import math
import pickle
import pickletools
import posixpath
from contextlib import suppress

import numpy as np

from pacsmooth.data.collection import Collection
from pacsmooth.data.dataset import Examples, Pixels
from pacsmooth.data.files.archives import Tree
from pacsmooth.data.names import Part, is_batch, is_batch_meta, part_of, some
from pacsmooth.data.tables.table import as_cell
from pacsmooth.runtime.errors import InputError

BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
SHAPE = (3, 32, 32)
ROW = math.prod(SHAPE)
CLASSES = 10
_CALLABLES = {("numpy", name) for name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")}
_CALLABLES |= {("_codecs", "encode")}


def read_batch(name: str, content: bytes) -> Examples:
    try:
        rows, labels = _read_binary(content) if name.endswith(".bin") else _read_pickle(content)
        if len(labels) != len(rows):
            raise ValueError(f"it has {len(rows):,} images and {len(labels):,} labels")
        if not labels:
            raise ValueError("it is empty")
        if not all(isinstance(label, int) and 0 <= label < CLASSES for label in labels):
            raise ValueError(f"its labels are not all integers from 0 to {CLASSES - 1}")
    except ValueError as error:
        raise InputError(
            f"{name} is not a CIFAR-10 batch: {error}. Replace it with the official file."
        ) from None
    return Examples(rows.reshape(-1, *SHAPE), np.array(labels, dtype=np.int64))


def read_class_names(name: str, content: bytes) -> tuple[str, ...]:
    """From batches.meta or batches.meta.txt."""
    with suppress(ValueError):
        found = content.splitlines() if name.endswith(".txt") else _unpickle(content).get("label_names")
        names = tuple(filter(None, map(_text, found))) if isinstance(found, list) else ()
        if len(set(names)) == len(names) == CLASSES:
            return names
    raise InputError(
        f"{name} does not name {CLASSES} classes. Replace it with the official file, or remove it."
    )


def _read_binary(content: bytes) -> tuple[Pixels, list[object]]:
    if len(content) % (1 + ROW):
        raise ValueError(f"its {len(content):,} bytes are not whole records of {1 + ROW:,}")
    records = np.frombuffer(content, dtype=np.uint8).reshape(-1, 1 + ROW)
    return records[:, 1:], records[:, 0].tolist()


def _unpickle(content: bytes) -> dict[str, object]:
    try:
        _check_memo(content)
        batch = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(str(error) or type(error).__name__) from None
    return {_text(key): value for key, value in batch.items()} if isinstance(batch, dict) else {}


def _check_memo(content: bytes) -> None:
    """The unpickler fills a table as long as the largest index, which one damaged byte makes gigabytes."""
    with suppress(ValueError):  # The unpickler names any other damage better.
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
                raise pickle.UnpicklingError("it is damaged")


def _bytes(value: object) -> object:
    """Python 3 writes bytes in protocol 2 as a call that encodes text."""
    match value:
        case _Inert(arguments=(str() as text, "latin1")):
            return text.encode("latin-1")
    return value


def _text(value: object) -> str:
    value = _bytes(value)
    return as_cell(value) if isinstance(value, bytes | str) else ""


def _read_pickle(content: bytes) -> tuple[Pixels, list[object]]:
    match _unpickle(content):
        case {"data": _Inert() as array, "labels": list() as labels}:
            return _rows(array), labels
    raise ValueError("it does not hold an array 'data' and a list 'labels'")


def _rows(array: "_Inert") -> Pixels:
    state = array.state
    match array.arguments:
        case (buffer, kind, size, "C" | "F" as order):  # Protocol 5.
            state = (1, size, kind, int(order == "F"), buffer)
    match state:
        # NumPy's state of an array: version, shape, dtype, whether it is in Fortran order, raw bytes.
        case (1, shape, _Inert(arguments=(dtype, *_)), 0 | 1 as fortran, stored) if isinstance(
            raw := _bytes(stored), bytes | bytearray
        ):
            if dtype not in (b"u1", "u1"):
                raise ValueError("its pixels are not uint8")
            if len(raw) % ROW or shape != (len(raw) // ROW, ROW):
                raise ValueError(f"its {len(raw):,} bytes of shape {shape} are not rows of {ROW:,} pixels")
            return np.frombuffer(raw, dtype=np.uint8).reshape((-1, ROW), order="F" if fortran else "C")
    raise ValueError("its 'data' is not a plain NumPy array")


class _Inert:
    """Stands for each callable in a batch, and only keeps what it is given."""

    # A pickle can make an instance without calling __init__.
    arguments: tuple[object, ...] = ()
    state: object = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        if (module.partition(".")[0], name) not in _CALLABLES:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _Inert


# A source of one's own in the form of CIFAR-10's batches.

log = logging.getLogger(__name__)


def read_batches(tree: Tree) -> Collection:
    # By number, so that data_batch_10 follows data_batch_9, and test_batch last.
    names = sorted(filter(is_batch, tree.names), key=lambda name: (_part(name) == "test", len(name), name))
    if len({(posixpath.dirname(name), name.endswith(".bin")) for name in names}) > 1:
        raise InputError(f"{tree.root} holds several sets of batches: {some(names)}. Name a folder with one.")
    metas = [name for name in tree.names if is_batch_meta(name)][:1]
    contents = dict(tree.read(names + metas))
    batches = {name: read_batch(str(tree.root / name), contents.pop(name)) for name in names}
    classes = tuple(map(str, range(CLASSES)))
    for name in metas:
        classes = read_class_names(str(tree.root / name), contents[name])
    log.info(f"{tree.root}: read the batches {some(names, 6)}.")
    images = ((name, image) for name, batch in batches.items() for image in batch.images)
    return Collection(
        [f"{name}[{i}]" for name, batch in batches.items() for i in range(len(batch))],
        [classes[label] for batch in batches.values() for label in batch.labels],
        [part for name, batch in batches.items() for part in [_part(name)] * len(batch)],
        classes=classes,
        read=lambda _: ((position, name, image) for position, (name, image) in enumerate(images)),
    )


def _part(name: str) -> Part:
    return part_of(posixpath.basename(name)) or "train"
