"""The flags and checks that several commands share: the model, the data, the claim and `--max-bound`."""

import logging
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path

from pacsmooth.api.arguments import Arguments, checked_arguments
from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.records import ENLARGED
from pacsmooth.certifying.wording import sentence
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, decode_text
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


def add_model_flags(add: Callable[..., object]) -> None:
    """Add the flags of a model's weights and input. `add` is a parser's or a group's `add_argument`."""
    add("--weights", metavar="FILE", help="for a factory: safetensors, or a torch checkpoint")
    add("--weights-key", metavar="KEY", help="which of a checkpoint's weights, such as state_dict_ema")
    add("--mean", nargs="+", metavar="M", help="the normalisation that it expects: numbers, or imagenet")
    add("--std", nargs="+", metavar="S", help="likewise")
    add("--input-size", type=int, metavar="N", help="the shorter side that it works at, after the noise")
    add("--classes", nargs="+", metavar="NAME", help="its classes in order, a file of them, or imagefolder")


def model_settings(arguments: Namespace) -> Json:
    """Return the model, its weights and any input size, as a run of a config has them."""
    named = {
        "model": arguments.model,
        "checkpoint": arguments.weights,
        "checkpoint_key": arguments.weights_key,
    }
    return named | ({} if arguments.input_size is None else {"input_size": arguments.input_size})


def add_image_flags(add: Callable[..., object]) -> None:
    """Add the flags of the shape that images get before the noise."""
    add("--resize", type=int, nargs="+", metavar="SIDE", help="stretch every image to H W, or to one side")
    add("--channels", type=int, metavar="N", help="1 or 3, to force grey or colour")


def source_settings(arguments: Namespace) -> Json:
    """Return the data's flags as an entry of a config's `sources`, reading any file of class names."""
    classes = arguments.classes
    if classes and len(classes) == 1 and Path(classes[0]).is_file():
        lines = decode_text(Path(classes[0]).read_bytes()).splitlines()
        classes = [line.strip() for line in lines if line.strip()]
        if not classes:
            raise InputError(f"{arguments.classes[0]} is empty. Write the model's classes in it, one a line.")
    resize = arguments.resize[0] if arguments.resize and len(arguments.resize) == 1 else arguments.resize
    source = {"path": arguments.data, "resize": resize, "channels": arguments.channels, "classes": classes}
    return source | asdict(ColumnRoles.of(arguments))


def add_claim_flags(add: Callable[..., object], default_radii: str) -> None:
    """Add the flags of the radii, the attacker's attempts, the confidence and the bounds by class."""
    add("--radii", nargs="+", metavar="R", help=f"such as 0.5 or 8/255 (default: {default_radii})")
    add("--norm", choices=["l2", "linf"], help="of the radii (default: l2)")
    add(
        "--attempts", type=int, metavar="K", help="with votes: the attacker's attempts (default: 1 and 1,000)"
    )
    add(
        "--confidence",
        type=float,
        default=0.97,
        help="for all bounds and tries together (default: %(default)s)",
    )
    add("--per-class", action="store_true", help="add trials so that rare classes get a useful bound too")


def checked_claim(
    arguments: Namespace, work_flags: Sequence[str], radii_in_sigmas: Sequence[float]
) -> tuple[Arguments, Json]:
    """Validate the claim's flags, and return (their values under the first σ, a config's section `bound`).

    `work_flags` name the command's flags that limit the trials. `radii_in_sigmas` gives the default radii.
    """
    if len(arguments.sigma) > 1 and not arguments.radii:
        raise InputError("To choose among several values of --sigma, give the --radii that matter to you.")
    if arguments.norm == "linf" and not arguments.radii:
        raise InputError("--norm linf needs --radii, such as 0 1/255 2/255.")
    names = (*work_flags, "seed", "confidence", "votes", "attempts", "norm", "mean", "std", "per_class")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    given["radii"] = arguments.radii or [
        float(f"{arguments.sigma[0] * each:.12g}") for each in radii_in_sigmas
    ]
    asked, *_ = [checked_arguments(given | {"sigma": sigma}) for sigma in arguments.sigma]
    radii = tuple(sorted(set(asked.radii)))
    check_max_bound(arguments.max_bound, radii)
    if len(arguments.max_bound) > 1 and asked.radii != radii:
        raise InputError("With a --max-bound for each radius, give the --radii in increasing order.")
    # A config has two deltas, and a hold-out bound spends their sum.
    half = round(1 - asked.confidence, 15) / 2
    return asked.model_copy(update={"radii": radii}), {"delta": half, "delta_sampling": half}


def add_role_flags(add: Callable[..., object]) -> None:
    """Add --label, --split, --group and --ignore, which say what the columns of the user's data mean."""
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


def add_premise_flags(add: Callable[..., object]) -> None:
    """Add the flags of the columns' roles, and --unseen, which names the parts that the weights never saw."""
    add_role_flags(add)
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
