"""Atomic writes and content hashes."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pacsmooth.runtime.errors import InputError, Missing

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
