"""Checks on where a command is about to write, made before its work."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.runs.folder import evidence_of
from pacsmooth.runtime.errors import InputError


def check_writable(path: Path) -> None:
    """This leaves nothing behind."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=next(each for each in path.absolute().parents if each.exists())).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def spare(outputs: Sequence[Path], inputs: Sequence[str | Path | None]) -> None:
    """No input is overwritten, and no JSON file but a certificate that `certify` wrote."""
    given = [Path(each).resolve() for each in inputs if each and Path(each).exists()]
    for path in filter(Path.exists, outputs):
        if any(path.samefile(each) for each in given):
            raise InputError(f"The result would overwrite {path}, which is an input. Choose another --out.")
        if not _is_own(outputs[0]) and (
            path.suffix == ".json" or any(map(path.resolve().is_relative_to, given))
        ):
            raise InputError(
                f"The result would overwrite {path}, which is not its own. Choose another --out."
            )


def _is_own(path: Path) -> bool:
    try:
        return evidence_of(path).is_dir() or "stage" not in Certificate.read(path).details.get(
            "provenance", {}
        )
    except InputError:
        return False
