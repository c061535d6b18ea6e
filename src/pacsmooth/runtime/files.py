"""Writing files safely, reading JSON and text, and hashing content."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from pacsmooth.runtime.errors import InputError, MissingFile

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]

# Any bytes are valid Latin-1, so a table in some other code page still gives its paths, groups and split.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to. Its file replaces `path` if the block succeeds, or is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def create_new_file(path: Path) -> Iterator[BinaryIO]:
    """Create the file and yield it, open for writing. Remove it again if the block fails.

    Raise FileExistsError if anything has the name at that moment, even a link that leads nowhere.
    """
    file = path.open("xb")
    try:
        with file:
            yield file
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to the file atomically, creating its folder if necessary."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, record: Json) -> None:
    """Write `record` to the file atomically, as indented JSON. A NaN or an infinity raises ValueError."""
    write_bytes(path, (json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Json:
    """Return the JSON object in the file. Raise InputError if the file is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise MissingFile(f"{path} is missing.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    if not isinstance(record, dict):
        raise InputError(f"{path} is damaged: it does not hold a JSON object.")
    return record


def hash_file(path: Path) -> str:
    """Return the SHA-256 hash of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: object) -> str:
    """Return the SHA-256 hash of the value as JSON with sorted keys, in hexadecimal."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_format(path: Path, found: object, newest: int) -> None:
    """Raise InputError if `found`, the format version in the file, is missing or newer than `newest`."""
    if not isinstance(found, int):
        raise InputError(f"{path} is damaged, or not pacsmooth's: it has no format version.")
    if found > newest:
        raise InputError(f"{path} has format {found}, newer than this pacsmooth reads. Upgrade pacsmooth.")


def decode_text(content: bytes) -> str:
    """Return the text of a user's file, without its BOM, however an editor or a spreadsheet saved it.

    The encoding is the first of UTF-8, UTF-16, Windows-1252 and Latin-1 that fits. UTF-16 needs a BOM.
    """
    from charset_normalizer import from_bytes  # `make gpu` reads no user's file, and runs without it.

    # The library's own `best()` judges by looks, and reads the σ in the shipped config as Ïƒ.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def to_csv(table: "pd.DataFrame") -> str:
    """Return the table as CSV text, without its index.

    A spreadsheet would run text that starts like a formula, so such a cell gets a leading apostrophe.
    """

    def escape_formula(cell: object) -> object:
        """Return the cell, with a leading apostrophe if it is text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    return table.astype(object).map(escape_formula).to_csv(index=False, lineterminator="\n")
