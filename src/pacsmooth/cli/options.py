"""The flags and checks that several commands share: `--out`, the columns' roles, and `--max-bound`."""

import logging
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.records import ENLARGED
from pacsmooth.certifying.wording import sentence
from pacsmooth.runtime.errors import InputError
from pacsmooth.stats.intervals import round_up

log = logging.getLogger(__name__)

# The exit status if a bound is above `--max-bound`, which lets a bound decide whether a CI job passes.
TOO_HIGH_STATUS = 3


def check_writable(path: Path) -> None:
    """Raise InputError unless a file could be written at `path`. The check leaves nothing behind."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=next(each for each in path.absolute().parents if each.exists())).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def add_premise_flags(add: Callable[..., object]) -> None:
    """Add --label, --split, --group, --ignore and --unseen, which describe the user's data.

    They say what a table's columns mean, and which splits the weights never saw. `add` is a parser's or a
    group's `add_argument`.
    """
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
    """Return the data splits that `--unseen` says the weights never saw, sorted, and without "test"."""
    return tuple(sorted(set(arguments.unseen or ()) - {"test"}))


def add_max_bound_flag(add: Callable[..., object]) -> None:
    """Add the flag `--max-bound`. `add` is a parser's or a group's `add_argument`."""
    meaning = f"exit with {TOO_HIGH_STATUS} if a bound is above B; one limit, or one for each radius"
    add("--max-bound", type=float, nargs="+", default=[], metavar="B", help=meaning)


def check_max_bound(limits: Sequence[float], radii: Sequence[float]) -> None:
    """Raise InputError unless `--max-bound` gave no limit, one, or one for each radius, all in [0, 1]."""
    if not all(0 <= limit <= 1 for limit in limits):
        raise InputError("--max-bound takes a risk from 0 to 1, such as 0.2.")
    if len(limits) not in (0, 1, len(radii)):
        listed = ", ".join(f"{radius:g}" for radius in radii)
        raise InputError(f"--max-bound takes one limit, or one for each of the radii {listed}.")


def enforce_max_bound(certificate: Certificate, limits: Sequence[float]) -> None:
    """Exit with status 3 if one of a certificate's bounds is above its limit from `--max-bound`.

    Raise InputError if limits are given for images that were enlarged before the noise.
    """
    check_max_bound(limits, certificate.radii)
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
