"""Reading CIFAR-10's batches, in the binary and the pickled version, without running any code in them."""

import io
import logging
import math
import pickle
import pickletools
import posixpath
from contextlib import suppress

import numpy as np

from pacsmooth.data.dataset import Examples, Pixels
from pacsmooth.data.names import Part, is_batch, is_batch_meta, part_of, quoted
from pacsmooth.data.source_examples import SourceExamples
from pacsmooth.data.sources import FileTree
from pacsmooth.data.tables.table import as_cell
from pacsmooth.runtime.errors import InputError

log = logging.getLogger(__name__)

BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_SHAPE = (3, 32, 32)
_ROW = math.prod(_SHAPE)
_CLASSES = 10
# A pickled batch may name only these functions and classes, and none of them is really called.
_CALLABLES = {("numpy", name) for name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")}
_CALLABLES |= {("_codecs", "encode")}


def read_batches(tree: FileTree) -> SourceExamples:
    """Read the examples of a user's source that consists of CIFAR-10 batches, with any batches.meta."""
    # The batches go by number, so that data_batch_10 follows data_batch_9, and test_batch comes last.
    names = sorted(filter(is_batch, tree.names), key=lambda n: (_part_of_batch(n) == "test", len(n), n))
    if len({(posixpath.dirname(name), name.endswith(".bin")) for name in names}) > 1:
        raise InputError(
            f"{tree.root} holds several sets of batches: {quoted(names)}. Name a folder with one."
        )
    meta = next(filter(is_batch_meta, tree.names), None)
    contents = dict(tree.read([*names, meta] if meta else names))
    batches = {name: read_batch(str(tree.root / name), contents.pop(name)) for name in names}
    numbers = tuple(map(str, range(_CLASSES)))
    classes = _read_class_names(str(tree.root / meta), contents[meta]) if meta else numbers
    log.info(f"{tree.root}: read the batches {quoted(names, 6)}.")
    return SourceExamples(
        [f"{name}[{i}]" for name, batch in batches.items() for i in range(len(batch))],
        [classes[label] for batch in batches.values() for label in batch.labels],
        [part for name, batch in batches.items() for part in [_part_of_batch(name)] * len(batch)],
        classes=classes,
    ).with_images((name, image) for name, batch in batches.items() for image in batch.images)


def read_batch(name: str, content: bytes) -> Examples:
    """Return the images and labels of one batch, which is binary if `name` ends in .bin and else pickled."""
    try:
        rows, labels = _read_binary(content) if name.endswith(".bin") else _read_pickled(content)
        if len(labels) != len(rows):
            raise ValueError(f"it has {len(rows):,} images and {len(labels):,} labels")
        if not labels:
            raise ValueError("it is empty")
        if not all(isinstance(label, int) and 0 <= label < _CLASSES for label in labels):
            raise ValueError(f"its labels are not all integers from 0 to {_CLASSES - 1}")
    except ValueError as error:
        raise InputError(
            f"{name} is not a CIFAR-10 batch: {error}. Replace it with the official file."
        ) from None
    return Examples(rows.reshape(-1, *_SHAPE), np.array(labels, dtype=np.int64))


def _part_of_batch(name: str) -> Part:
    """Return "test" for the file test_batch, and "train" for any other batch."""
    return part_of(posixpath.basename(name)) or "train"


def _read_class_names(name: str, content: bytes) -> tuple[str, ...]:
    """Return the ten class names in batches.meta or batches.meta.txt, or raise InputError."""
    with suppress(ValueError):
        listed = content.splitlines() if name.endswith(".txt") else _unpickle(content).get("label_names")
        names = tuple(filter(None, map(_as_text, listed))) if isinstance(listed, list) else ()
        if len(set(names)) == len(names) == _CLASSES:
            return names
    raise InputError(
        f"{name} does not name {_CLASSES} classes. Replace it with the official file, or remove it."
    )


def _read_binary(content: bytes) -> tuple[Pixels, list[object]]:
    """Return a binary batch's images as rows of 3,072 pixels, and its labels, or raise ValueError."""
    if len(content) % (1 + _ROW):
        raise ValueError(f"its {len(content):,} bytes are not whole records of {1 + _ROW:,}")
    records = np.frombuffer(content, dtype=np.uint8).reshape(-1, 1 + _ROW)
    return records[:, 1:], records[:, 0].tolist()


def _read_pickled(content: bytes) -> tuple[Pixels, list[object]]:
    """Return a pickled batch's images as rows of 3,072 pixels, and its labels, or raise ValueError."""
    match _unpickle(content):
        case {"data": _RecordedCall() as array, "labels": list() as labels}:
            return _rebuild_array(array), labels
    raise ValueError("it does not hold an array 'data' and a list 'labels'")


def _unpickle(content: bytes) -> dict[str, object]:
    """Return the dict in a pickle, with each call in it recorded and not made. Damage raises ValueError.

    A pickle of anything but a dict gives an empty dict.
    """
    try:
        _check_memo_indices(content)
        batch = _RecordingUnpickler(io.BytesIO(content), encoding="bytes").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(str(error) or type(error).__name__) from None
    return {_as_text(key): value for key, value in batch.items()} if isinstance(batch, dict) else {}


def _check_memo_indices(content: bytes) -> None:
    """Raise UnpicklingError if a pickle stores an object at an index beyond the pickle's own length.

    The unpickler fills a table as long as the largest index, which one damaged byte can make gigabytes.
    """
    with suppress(ValueError):  # The unpickler names any other damage better.
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
                raise pickle.UnpicklingError("it is damaged")


def _rebuild_bytes(value: object) -> object:
    """Return the bytes that a recorded call of `encode` stands for, and any other value unchanged.

    In protocol 2, Python 3 pickles bytes as such a call.
    """
    match value:
        case _RecordedCall(arguments=(str() as text, "latin1")):
            return text.encode("latin-1")
    return value


def _as_text(value: object) -> str:
    """Return an unpickled string or bytes as stripped text, and "" for any other value."""
    value = _rebuild_bytes(value)
    return as_cell(value) if isinstance(value, bytes | str) else ""


def _rebuild_array(array: "_RecordedCall") -> Pixels:
    """Return the uint8 rows of 3,072 pixels that a pickled NumPy array's recorded call stands for."""
    state = array.state
    match array.arguments:
        case (buffer, kind, size, "C" | "F" as order):  # Protocol 5 passes the state as arguments.
            state = (1, size, kind, int(order == "F"), buffer)
    match state:
        # NumPy's state of an array is its version, shape, dtype, whether it is in Fortran order, and bytes.
        case (1, shape, _RecordedCall(arguments=(dtype, *_)), 0 | 1 as fortran, stored) if isinstance(
            raw := _rebuild_bytes(stored), bytes | bytearray
        ):
            if dtype not in (b"u1", "u1"):
                raise ValueError("its pixels are not uint8")
            if len(raw) % _ROW or shape != (len(raw) // _ROW, _ROW):
                raise ValueError(f"its {len(raw):,} bytes of shape {shape} are not rows of {_ROW:,} pixels")
            return np.frombuffer(raw, dtype=np.uint8).reshape((-1, _ROW), order="F" if fortran else "C")
    raise ValueError("its 'data' is not a plain NumPy array")


class _RecordedCall:
    """The stand-in for each callable in a pickled batch. It only keeps its arguments and its state."""

    # A pickle can make an instance without calling __init__.
    arguments: tuple[object, ...] = ()
    state: object = None

    def __init__(self, *arguments: object) -> None:
        """Keep the arguments of a call that a pickle asks for, without making that call."""
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        """Keep the state that a pickle gives the call's result, such as an array's shape and bytes."""
        self.state = state


class _RecordingUnpickler(pickle.Unpickler):
    """An unpickler that imports and calls nothing, and records the few calls that a batch may ask for."""

    def find_class(self, module: str, name: str) -> type[_RecordedCall]:
        """Return the inert stand-in for an allowed callable, and raise UnpicklingError for any other."""
        if (module.partition(".")[0], name) not in _CALLABLES:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _RecordedCall
