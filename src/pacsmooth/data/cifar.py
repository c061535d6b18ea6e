"""CIFAR-10's batches, in the binary and the Python version."""

import io
import math
import pickle

import numpy as np

from pacsmooth.data.dataset import Examples, Pixels
from pacsmooth.runtime.errors import InputError

BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
SHAPE = (3, 32, 32)
ROW = math.prod(SHAPE)
CLASSES = 10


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


def _read_binary(content: bytes) -> tuple[Pixels, list[object]]:
    if len(content) % (1 + ROW):
        raise ValueError(f"its {len(content):,} bytes are not whole records of {1 + ROW:,}")
    records = np.frombuffer(content, dtype=np.uint8).reshape(-1, 1 + ROW)
    return records[:, 1:], records[:, 0].tolist()


def _read_pickle(content: bytes) -> tuple[Pixels, list[object]]:
    try:
        batch = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(str(error) or type(error).__name__) from None
    match batch:
        case {b"data": _Inert() as array, b"labels": list() as labels}:
            return _rows(array), labels
    raise ValueError("it does not hold an array 'data' and a list 'labels'")


def _rows(array: "_Inert") -> Pixels:
    match array.state:
        # NumPy's state of an array: version, shape, dtype, whether it is in Fortran order, raw bytes.
        case (1, shape, _Inert(arguments=(dtype, *_)), 0 | 1 as fortran, bytes() as raw):
            if dtype not in (b"u1", "u1"):
                raise ValueError("its pixels are not uint8")
            if len(raw) % ROW or shape != (len(raw) // ROW, ROW):
                raise ValueError(f"its {len(raw):,} bytes of shape {shape} are not rows of {ROW:,} pixels")
            return np.frombuffer(raw, dtype=np.uint8).reshape((-1, ROW), order="F" if fortran else "C")
    raise ValueError("its 'data' is not a plain NumPy array")


class _Inert:
    """Stands for each NumPy callable in a batch, and only keeps what it is given."""

    # A pickle can make an instance without calling __init__.
    arguments: tuple[object, ...] = ()
    state: object = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _Inert
