"""CIFAR-10's batches, in the binary and the Python version."""

import io
import pickle
from typing import Any

import numpy as np

from pacsmooth.data.dataset import Examples
from pacsmooth.runtime.errors import InputError

BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
SHAPE = (3, 32, 32)


def read_batch(name: str, content: bytes) -> Examples:
    if name.endswith(".bin"):
        rows = np.frombuffer(content, dtype=np.uint8).reshape(-1, 1 + np.prod(SHAPE))
        return Examples(rows[:, 1:].reshape(-1, *SHAPE), rows[:, 0].astype(np.int64))
    try:
        batch = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    except pickle.UnpicklingError as error:
        raise InputError(f"{name} is not a CIFAR-10 batch: {error}.") from None
    # NumPy pickles an array's raw bytes as the last item of its state.
    pixels = np.frombuffer(batch[b"data"].state[-1], dtype=np.uint8)
    return Examples(pixels.reshape(-1, *SHAPE), np.array(batch[b"labels"], dtype=np.int64))


class _Inert:
    """Stands for each NumPy callable in a batch, and only keeps the state it is given."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _Inert
