"""Write one network of a run as model.onnx, with a certificate whose trials ran on that file."""

import logging
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.cli.options import add_premise_flags, check_writable, unseen_parts
from pacsmooth.data.tables.table import ColumnRoles
from pacsmooth.reports.companions import check_safe_to_overwrite, write_certificate_files
from pacsmooth.runs.exporting import UNFINISHED, build_export, check_not_withheld
from pacsmooth.runs.folder import open_run, read_run_certificate
from pacsmooth.runs.images import Access
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_file
from pacsmooth.settings.sections import Export
from pacsmooth.settings.validation import validate
from pacsmooth.store import outputs
from pacsmooth.store.locks import exclusive_use
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pacsmooth export` to its parser."""
    add = parser.add_argument
    add("run_dir", type=Path, help="a run's folder, such as results/runs/mnist")
    add("--out", type=Path, metavar="DIR", help="a new folder (default: results/exports/RUN)")
    add("--votes", type=int, metavar="N", help="noisy votes for each answer (default: the run's, or 15)")
    add(
        "--attempts",
        type=int,
        metavar="K",
        help="the attacker's attempts (default: one, and 1,000 beside it)",
    )
    add("--network", choices=["prior", "draw"], help="default: the prior's mean if learned, else one draw")
    add("--int8", action="store_true", help="quantise the network, and certify the quantised one")
    add("--trials", type=int, help="default: the run's")
    add("--data", help="away from the results folder: the run's data_dir, or its source's path")
    add("--trust", metavar="MODULE:FACTORY", help="let the run call this installed factory")
    add_premise_flags(parser.add_argument_group("for a run that an earlier release stored").add_argument)


def run(arguments: Namespace) -> None:
    """Export the run into the folder `--out`, or resume doing so, and print the file's certificate."""
    given = {key: value for key in Export.model_fields if (value := getattr(arguments, key)) is not None}
    options, trust = validate(Export, given), [arguments.trust] if arguments.trust else []
    access = Access(arguments.data, trust, ColumnRoles.of(arguments), unseen_parts(arguments))
    out: Path = arguments.out or outputs.EXPORTS / Path(open_run(arguments.run_dir)[1].labels.run).name
    with exclusive_export_folder(out):
        work = Store(out.absolute() / UNFINISHED)
        try:
            export = build_export(arguments.run_dir, options, access, work)
            check_not_withheld(read_run_certificate(work, export), "the exported file")
        except InputError:
            if not any(work.root.glob("onnx_trials/*/checkpoint.*")):  # There is nothing to resume.
                shutil.rmtree(work.root, ignore_errors=True)
            raise
        certificate = write_certificate_files(work, export, out / outputs.CERTIFICATE)
        shutil.rmtree(work.root)
    print_export(certificate, out)


@contextmanager
def exclusive_export_folder(out: Path) -> Iterator[None]:
    """Keep other commands out of the folder `out` during the block, or raise InputError if it is unfit.

    An export must be able to go there without harming anything.
    """
    if out.suffix in (".onnx", ".json"):
        raise InputError(f"--out takes a folder, such as {out.with_suffix('')}, which then holds model.onnx.")
    check_writable(file := out / outputs.CERTIFICATE)
    with exclusive_use(file):
        _check_replaceable(out)
        yield


def print_export(certificate: Certificate, out: Path) -> None:
    """Print an export's certificate, and log which files are in its folder `out`."""
    print(certificate)
    log.info(
        f"Wrote {out / outputs.MODEL}, with {outputs.SERVER}, {outputs.CERTIFICATE} and {outputs.REPORT}."
    )


def _check_replaceable(out: Path) -> None:
    """Raise InputError unless the folder `out` is empty, or holds an earlier export that is unedited."""
    if (out / outputs.CERTIFICATE).exists():
        try:
            _, earlier, certificate = open_run(out)
        except InputError:
            is_replaceable = (out / UNFINISHED).is_dir() and (out / outputs.CONTENTS).exists()
        else:
            is_replaceable = bool(earlier.shipped_file)
            _check_model_unchanged(out, certificate)
    else:
        is_replaceable = (out / UNFINISHED).is_dir() or all(
            path.name.endswith(".lock") for path in out.iterdir()
        )
    if not is_replaceable:
        raise InputError(f"{out} exists, and is not an earlier export. Give --out a new or empty folder.")
    check_safe_to_overwrite([out / name for name in (outputs.REPORT, outputs.SERVER, outputs.LEFT_OUT)], out)


def _check_model_unchanged(out: Path, earlier: Certificate) -> None:
    """Raise InputError if the model.onnx in `out` is not the file that an export put there.

    `earlier` is the certificate in `out`. The file may have the hash that it states, or be that of a later
    export which was stopped as it wrote its results.
    """
    model, hashes = out / outputs.MODEL, [earlier.file and earlier.file.sha256]
    hashes += map(hash_file, out.glob(f"{UNFINISHED}/network/*/{outputs.MODEL}"))
    if earlier.file and model.is_file() and hash_file(model) not in hashes:
        raise InputError(
            f"{model} is not the file that was exported there. Move it away, or choose another --out."
        )
