"""Atomic writes and content hashes."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from pacsmooth.runtime.errors import InputError, Missing

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block succeeds, and vanishes otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, record: Json) -> None:
    write_bytes(path, (json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Json:
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise Missing(f"{path} is missing.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    if not isinstance(record, dict):
        raise InputError(f"{path} is damaged: it does not hold a JSON object.")
    return record


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_format(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int):
        raise InputError(f"{path} is damaged, or not pacsmooth's: it has no format version.")
    if found > newest:
        raise InputError(f"{path} has format {found}, newer than this pacsmooth reads. Upgrade pacsmooth.")


# Writing a file that must not replace another.


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that this call has made, and remove it again if the block fails.

    Raises FileExistsError if anything has the name at that moment, even a link that leads nowhere.
    """
    file = path.open("xb")
    try:
        with file:
            yield file
    except BaseException:
        path.unlink(missing_ok=True)
        raise


# The text in a user's file, however an editor or a spreadsheet saved it.

# Any bytes are Latin-1, so a table in some other code page still gives its paths, groups and split.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(content: bytes) -> str:
    """The text without its BOM, in the first of `ENCODINGS` that fits. UTF-16 needs a BOM."""
    from charset_normalizer import from_bytes  # `make gpu` reads no user's file, and runs without it.

    # The library's own `best()` judges by looks, and reads the σ in the shipped config as Ïƒ.
    readings = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return str(min(readings, key=lambda reading: ENCODINGS.index(reading.encoding)))


# Tables as CSV.


def to_csv(table: "pd.DataFrame") -> str:
    """A spreadsheet would run a name that starts like a formula, so such a name gets an apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    return table.astype(object).map(as_text).to_csv(index=False, lineterminator="\n")
