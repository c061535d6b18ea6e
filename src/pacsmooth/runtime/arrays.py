"""Named arrays on disk, as versioned safetensors files: loading one executes nothing."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import check_format, write_bytes

FORMAT = 1
Arrays = dict[str, np.ndarray]


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, save(contiguous, metadata={"format": str(FORMAT)}))


def read_arrays(path: Path) -> Arrays:
    try:
        with safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get("format", "")
            check_format(path, int(version) if version.isdigit() else None, FORMAT)
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
