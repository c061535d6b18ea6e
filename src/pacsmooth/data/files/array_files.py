"""Single arrays in .npy, .npz and IDX files, memory-mapped so that their size does not matter."""

import gzip
import math
import struct
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any, Literal, cast

import numpy as np

from pacsmooth.data import limits
from pacsmooth.data.dataset import CHUNK_BYTES, Array
from pacsmooth.data.files.archives import refusing_damage
from pacsmooth.runtime.errors import InputError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def open_unpacked(path: Path) -> IO[bytes]:
    """Open a file that may be gzipped, whatever its name says: browsers unpack without renaming."""
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if gzipped else path.open("rb")


def read_idx(path: Path, scratch: Path | None) -> Array:
    with refusing_damage(path), open_unpacked(path) as stream:
        try:
            zero, code, dimensions = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
            if zero or code not in IDX_TYPES or not 1 <= dimensions <= 4:
                raise struct.error
        except struct.error:
            raise InputError(f"{path} does not start as an IDX file does. Copy it again.") from None
        return _map(str(path), stream, np.dtype(IDX_TYPES[code]), shape, "C", scratch)


def read_npy(path: Path) -> Array:
    with path.open("rb") as stream:
        return _read_npy(str(path), stream, None)


def npz_keys(path: Path) -> list[str]:
    with refusing_damage(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_npz(path: Path, key: str, scratch: Path | None) -> Array:
    with refusing_damage(path), zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as stream:
        return _read_npy(f"{path}['{key}']", stream, scratch)


def _read_npy(name: str, stream: IO[bytes], scratch: Path | None) -> Array:
    npy = np.lib.format
    try:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
    except ValueError:
        raise InputError(f"{name} is not a NumPy array. Save it again with NumPy.") from None
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which could run code. "
            "Save numbers, or text with .astype(str); images of different sizes belong in class folders."
        )
    return _map(name, stream, dtype, shape, "F" if fortran_order else "C", scratch)


def _map(
    name: str,
    stream: IO[bytes],
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    order: Literal["C", "F"],
    scratch: Path | None,
) -> Array:
    """Copy the rest of a stream to a nameless file in `scratch`, and map that."""
    size = math.prod(shape) * dtype.itemsize
    limits.check_bytes(f"{name} unpacks to", size, limits.MAX_UNPACKED_BYTES, "Use fewer or smaller images.")
    with tempfile.TemporaryFile(dir=scratch) as copy:
        while copy.tell() <= size and (block := stream.read(CHUNK_BYTES)):
            copy.write(block)
        if copy.tell() != size:
            fault = "cut short" if copy.tell() < size else "too long"
            raise InputError(f"{name} is {fault} for the shape {shape} in its header. Copy it again.")
        copy.flush()
        if not size:  # Beside a 0, a damaged header's other lengths can be past what NumPy takes.
            return np.empty([min(length, 1) for length in shape], dtype)
        return np.asarray(np.memmap(copy, dtype, "r", shape=shape, order=order))
