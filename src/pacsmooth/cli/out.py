"""Checks on where a command is about to write, made before its work."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.reports.companions import check_own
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


def unfinished_of(certificate: Path) -> Path:
    return certificate.with_name(f".{certificate.stem}.unfinished")


def check_replaceable(certificate: Path, companions: list[Path], inputs: Sequence[str | Path | None]) -> None:
    """Only what `certify` wrote is replaced, and never an input."""
    given = [
        Path(each).expanduser().resolve() for each in inputs if each and Path(each).expanduser().exists()
    ]
    evidence = evidence_of(certificate)
    for path in filter(Path.exists, [certificate, *companions, evidence, unfinished_of(certificate)]):
        if any(path.samefile(each) or each.is_relative_to(path.resolve()) for each in given):
            raise InputError(f"The result would overwrite {path}, which is an input. Choose another --out.")
    if os.path.lexists(certificate) and not _is_own(certificate):
        raise InputError(
            f"The result would overwrite {certificate}, which is not its own. Choose another --out."
        )
    check_own(companions, evidence)


def _is_own(path: Path) -> bool:
    try:
        return (
            "stage" in Certificate.read(path).provenance
            and evidence_of(path).is_dir()
            and not path.is_symlink()
        )
    except InputError:
        return False
