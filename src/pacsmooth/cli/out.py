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


def unfinished_of(certificate: Path) -> Path:
    return certificate.with_name(f".{certificate.stem}.unfinished")


def spare(outputs: Sequence[Path], inputs: Sequence[str | Path | None]) -> None:
    """Only what `certify` wrote is replaced, and never an input. The first output is the certificate."""
    given = [path.resolve() for each in inputs if each and (path := Path(each).expanduser()).exists()]
    replaced = [*outputs, evidence_of(outputs[0]), unfinished_of(outputs[0])]
    for path in filter(Path.exists, replaced):
        if any(path.samefile(each) or each.is_relative_to(path.resolve()) for each in given):
            raise InputError(f"The result would overwrite {path}, which is an input. Choose another --out.")
    # Work that was stopped as it wrote its results has left some of them.
    if not (_is_own(outputs[0]) or (unfinished_of(outputs[0]).is_dir() and not outputs[0].exists())):
        for path in filter(Path.exists, outputs):
            raise InputError(
                f"The result would overwrite {path}, which is not its own. Choose another --out."
            )


def _is_own(path: Path) -> bool:
    """An older result has no evidence, and names no stage as that of a run or an export does."""
    try:
        provenance = Certificate.read(path).details.get("provenance", {})
    except InputError:
        return False
    return evidence_of(path).is_dir() or "stage" not in provenance
