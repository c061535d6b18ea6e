"""Print a certificate and say what it means, or set several side by side."""

import logging
import re
import textwrap
from argparse import ArgumentParser, Namespace
from contextlib import chdir
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.planning.state import why_outdated
from pacsmooth.runs.compare import INTERVALS, Side, bound_rows, setting_rows
from pacsmooth.runtime.console import format_columns
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.store.outputs import CERTIFICATE, RUNS

log = logging.getLogger(__name__)

MOST_NOTES = 3


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a run's name, a run's or an export's folder, or a certificate's file; several are compared",
    )


def run(arguments: Namespace) -> None:
    found = [(given, _files(given)) for given in arguments.runs]
    certificates = {file: Certificate.read(file) for _, files in found for file in files}
    remarks = {file: remark for file, each in certificates.items() if (remark := _standing(file, each))}
    sides = []
    for given, files in found:
        current = [file for file in files if file not in remarks] or files
        # Beside its seeds, the bare name is only a copy of the first.
        seeds = [file for file in current if file.parent.name != given] or current
        sides.append(Side(given, [certificates[file] for file in seeds]))
    if len(sides) > 1:
        _compare(sides)
    else:
        for certificate in sides[0].seeds:
            _show(certificate)
    for file in (file for _, files in found if remarks.keys() >= set(files) for file in files):
        print(f"Out of date: {remarks[file]}")


def _files(given: str) -> list[Path]:
    """A run's bare name stands for all its seeds."""
    if (path := Path(given)).exists() and (path.is_file() or (path / CERTIFICATE).exists()):
        return [path / CERTIFICATE if path.is_dir() else path]
    names = sorted(file.parent.name for file in RUNS.glob(f"*/{CERTIFICATE}"))
    seeds = [name for name in names if re.fullmatch(rf"{re.escape(given)}-seed-\d+", name)]
    if not (chosen := [name for name in names if name == given or name in seeds]):
        if path.is_dir() or not names:
            raise InputError(f"{path / CERTIFICATE if path.is_dir() else path} is missing.")
        raise InputError(
            f"{given} is missing: it is no file, and no finished run. {did_you_mean(path.name, names)}"
        )
    return [RUNS / name / CERTIFICATE for name in chosen]


def _standing(file: Path, certificate: Certificate) -> str | None:
    runs = (folder := file.absolute().parent).parent
    if runs.parts[-2:] != RUNS.parts or not certificate.settings:
        return None
    try:
        with chdir(runs.parents[1]):
            return why_outdated(folder.name, certificate.settings)
    except (InputError, OSError) as error:
        log.warning(f"Warning: cannot tell whether the config still has this run. {error}")
        return None


def _show(certificate: Certificate) -> None:
    if certificate.preset == "none":
        print(f"Model {certificate.run} on {certificate.data}")
    elif certificate.run:
        print(f"Run {certificate.run} on {certificate.data}, preset {certificate.preset}")
    if certificate.file:
        print(f"File {certificate.file.name}, SHA-256 {certificate.file.sha256}")
    print(certificate)


def _compare(sides: list[Side]) -> None:
    bounds = bound_rows(sides)
    print(format_columns(setting_rows(sides), left=range(1 + len(sides))), format_columns(bounds), sep="\n\n")
    notes = [f"{side.name}: {note}" for side in sides for note in _first_notes(side)]
    print("", *(textwrap.fill(text, 100) for text in (INTERVALS, *notes)), sep="\n")


def _first_notes(side: Side) -> list[str]:
    """Each seed may have a note for each class, and they would bury the comparison."""
    first, rest = side.notes[:MOST_NOTES], side.notes[MOST_NOTES:]
    return [*first, f"Further notes: {len(rest)}. Show a run alone to read them."] if rest else first
