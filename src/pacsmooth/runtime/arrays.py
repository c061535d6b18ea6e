"""Named arrays on disk, as versioned safetensors files: loading one executes nothing."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import check_format, write_bytes

FORMAT = 1
Arrays = dict[str, np.ndarray]


def write_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None = None
) -> None:
    """Write the named arrays and `metadata` atomically to a safetensors file, with a format version.

    The same arrays and metadata always give the same bytes.
    """
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content = save(contiguous, metadata={"format": str(FORMAT), **(metadata or {})})
    if metadata:  # safetensors lists several metadata keys in a random order, so the header is sorted here.
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.dumps(
            json.loads(content[8:end]), sort_keys=True, separators=(",", ":"), ensure_ascii=False
        )
        content = content[:8] + header.encode().ljust(end - 8) + content[end:]
    write_bytes(path, content)


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of a file that `write_arrays` wrote, or an empty dict for any other file."""
    with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
        if (metadata := file.metadata() or {}).get("format", "").isdigit():
            return dict(metadata)
    return {}


def read_arrays(path: Path) -> Arrays:
    """Return the arrays in a file that `write_arrays` wrote. Raise InputError if it is damaged or too new."""
    try:
        with safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get("format", "")
            check_format(path, int(version) if version.isdigit() else None, FORMAT)
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
