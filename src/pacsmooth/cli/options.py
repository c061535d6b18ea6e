"""`--max-bound`: the exit status that lets a bound decide whether a CI job passes."""

import logging
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.records import ENLARGED
from pacsmooth.certifying.wording import sentence
from pacsmooth.reports.companions import check_own
from pacsmooth.runs.folder import evidence_of
from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.intervals import round_up

# Checks on where a command is about to write, made before its work.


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


# The flags with which a user settles what the data leave unclear.


def add_premises(add: Callable[..., object]) -> None:
    add("--label", metavar="COLUMN", help="the labels: a column, folders, or a deeper level such as folder2")
    add(
        "--split",
        metavar="COLUMN",
        help="the column of train, val and test, or COLUMN=VALUE for the test rows",
    )
    add(
        "--group",
        metavar="COLUMN",
        help="what relates images: a column, folders, names or none (default: found from titles and pixels)",
    )
    add(
        "--ignore",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="columns that have no role; or folders, names or order, which then relate no images",
    )
    add(
        "--unseen",
        nargs="*",
        action="extend",
        choices=["train", "val", "test"],
        help="parts that the weights never saw, whatever their names say",
    )


def unseen_parts(arguments: Namespace) -> tuple[str, ...]:
    """The parts that the user calls unseen, beside the test part, which is unseen anyway."""
    return tuple(sorted(set(arguments.unseen or ()) - {"test"}))


log = logging.getLogger(__name__)

TOO_HIGH_STATUS = 3


def add_gate(add: Callable[..., object]) -> None:
    meaning = f"exit with {TOO_HIGH_STATUS} if a bound is above B; one limit, or one for each radius"
    add("--max-bound", type=float, nargs="+", default=[], metavar="B", help=meaning)


def check_limits(limits: Sequence[float], radii: Sequence[float]) -> None:
    if not all(0 <= limit <= 1 for limit in limits):
        raise InputError("--max-bound takes a risk from 0 to 1, such as 0.2.")
    if len(limits) not in (0, 1, len(radii)):
        listed = ", ".join(f"{radius:g}" for radius in radii)
        raise InputError(f"--max-bound takes one limit, or one for each of the radii {listed}.")


def gate(certificate: Certificate, limits: Sequence[float]) -> None:
    """Exit if a bound is above its limit."""
    check_limits(limits, certificate.radii)
    if not limits:
        return
    if certificate.pixels and certificate.pixels.changed == ENLARGED:
        raise InputError(f"The result cannot pass --max-bound. {sentence('enlarged')}")
    rows = zip(certificate.radii, certificate.bound, cycle(limits))
    too_high = [(radius, bound, limit) for radius, bound, limit in rows if bound > limit]
    for radius, bound, limit in too_high:
        log.error(f"The bound at radius {radius:g} is {round_up(bound, 4):.4f}, above --max-bound {limit:g}.")
    if too_high:
        sys.exit(TOO_HIGH_STATUS)
    log.info("Every bound is within --max-bound.")
