"""Print a certificate and say what it means, or set several side by side."""

import logging
import re
import textwrap
from argparse import ArgumentParser, Namespace
from contextlib import chdir
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.certifying.wording import percent
from pacsmooth.planning.state import why_outdated
from pacsmooth.runs.estimates import are_paired, curve_difference, curve_mean
from pacsmooth.runtime.console import format_columns
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.runtime.files import Json
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.stats.intervals import round_up
from pacsmooth.store.outputs import CERTIFICATE, RUNS

log = logging.getLogger(__name__)

# A comparison prints this many of a run's notes. Each seed may have a note for each class.
MOST_NOTES = 3
ABOUT_INTERVALS = (
    "The brackets are approximate 95% intervals, for each radius alone. They cover the luck of the trials, "
    "and that of training only where a run has several seeds. A difference is no certificate."
)


@dataclass(frozen=True)
class _NamedRun:
    """A run under the name that the user gave, with a certificate for each of its seeds."""

    name: str
    seeds: list[Certificate]

    @property
    def notes(self) -> list[str]:
        """The distinct notes of all the run's seeds, with each seed's gravest note first."""
        ranked = zip_longest(*(filter(None, [each.withheld, *each.notes]) for each in self.seeds))
        return list(dict.fromkeys(note for rank in ranked for note in rank if note))

    def description(self) -> Json:
        """Return the run's name, flattened settings, seeds, kind, confidence, n and data, to compare runs by.

        Raise InputError if the seeds differ in any setting but `seed`.
        """
        first, settings = self.seeds[0], [each.settings for each in self.seeds]
        if mixed := [key for key in varying_keys(list(map(flatten_settings, settings))) if key != "seed"]:
            raise InputError(f"The seeds of {self.name} differ in {mixed[0]}. Run them under one config.")
        described = {"run": self.name, **flatten_settings(settings[0])}
        described["seed"] = " ".join(format_setting(each.get("seed")) for each in settings)
        described |= {"kind": first.kind, "confidence": percent(first.confidence), "n": first.n}
        return described | {"images": first.data or None}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the argument of `pacsmooth show` to its parser."""
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        help="a run's name, a run's or an export's folder, or a certificate's file; several are compared",
    )


def run(arguments: Namespace) -> None:
    """Print one run's certificates or a comparison of several runs, and say which are out of date."""
    found = [(given, _certificate_files(given)) for given in arguments.runs]
    certificates = {file: Certificate.read(file) for _, files in found for file in files}
    outdated = {
        file: reason for file, each in certificates.items() if (reason := _outdated_reason(file, each))
    }
    runs = []
    for given, files in found:
        current = [file for file in files if file not in outdated] or files
        # Beside its seeds, the bare name is only a copy of the first.
        seeds = [file for file in current if file.parent.name != given] or current
        runs.append(_NamedRun(given, [certificates[file] for file in seeds]))
    if len(runs) > 1:
        _print_comparison(runs)
    else:
        for certificate in runs[0].seeds:
            _print_certificate(certificate)
    for file in (file for _, files in found if outdated.keys() >= set(files) for file in files):
        print(f"Out of date: {outdated[file]}")


def _certificate_files(given: str) -> list[Path]:
    """Return the certificate files that a path or a run's name stands for. A name means all its seeds."""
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


def _outdated_reason(file: Path, certificate: Certificate) -> str | None:
    """Return why the config of a certificate's study no longer gives that run, or None.

    None also stands for a certificate outside results/runs/, and for a config that cannot be read.
    """
    folder = file.absolute().parent
    if folder.parent.parts[-2:] != RUNS.parts or not certificate.settings:
        return None
    try:
        with chdir(folder.parents[2]):
            return why_outdated(folder.name, certificate.settings)
    except (InputError, OSError) as error:
        log.warning(f"Warning: cannot tell whether the config still has this run. {error}")
        return None


def _print_certificate(certificate: Certificate) -> None:
    """Print a certificate under a heading that names its run, its data and any exported file."""
    if certificate.preset == "none":
        print(f"Model {certificate.run} on {certificate.data}")
    elif certificate.run:
        print(f"Run {certificate.run} on {certificate.data}, preset {certificate.preset}")
    if certificate.file:
        print(f"File {certificate.file.name}, SHA-256 {certificate.file.sha256}")
    print(certificate)


def _print_comparison(runs: list[_NamedRun]) -> None:
    """Print the settings in which the runs differ, their bounds with differences, and their first notes."""
    bounds = _bound_rows(runs)
    print(format_columns(_setting_rows(runs), left=range(1 + len(runs))), format_columns(bounds), sep="\n\n")
    notes = [f"{run.name}: {note}" for run in runs for note in _first_notes(run)]
    print("", *(textwrap.fill(text, 100) for text in (ABOUT_INTERVALS, *notes)), sep="\n")


def _first_notes(run: _NamedRun) -> list[str]:
    """Return a run's first `MOST_NOTES` notes, and a line that counts any further ones."""
    first, rest = run.notes[:MOST_NOTES], run.notes[MOST_NOTES:]
    return [*first, f"Further notes: {len(rest)}. Show a run alone to read them."] if rest else first


def _setting_rows(runs: list[_NamedRun]) -> list[list[str]]:
    """Return a table, header first, with a column for each run and a row for each setting that differs."""
    listed = [run.description() for run in runs]
    keys = ["run", *(key for key in varying_keys(listed) if key != "run")]
    rows = [
        [key, *("unset" if each.get(key) is None else format_setting(each[key]) for each in listed)]
        for key in keys
    ]
    return [["", *_column_letters(runs)], *rows]


def _bound_rows(runs: list[_NamedRun]) -> list[list[str]]:
    """Return a table, header first, of each run's bound and its difference from the first run's.

    There is a row for each radius that all the runs have. Raise InputError if there is no such radius.
    """
    radii = set.intersection(*({*each.radii} for run in runs for each in run.seeds))
    if not radii:
        raise InputError("These runs have no radius in common. Show them one by one.")
    first, *others = letters = _column_letters(runs)
    titles = [
        f"{letter} − {first}{', paired' if are_paired(run.seeds, runs[0].seeds) else ''}"
        for letter, run in zip(others, runs[1:], strict=True)
    ]
    rows = [["radius", *(f"bound {each}" for each in letters), *titles]]
    for radius in sorted(radii):
        bounds = [f"{round_up(curve_mean(run.seeds, [radius]).value, 4):.4f}" for run in runs]
        differences = [str(curve_difference(run.seeds, runs[0].seeds, [radius])) for run in runs[1:]]
        rows.append([f"{radius:.4g}", *bounds, *differences])
    return rows


def _column_letters(runs: list[_NamedRun]) -> list[str]:
    """Return the runs' column titles: A, B, C and so on, or #1, #2 and so on for more than 26 runs."""
    return [chr(ord("A") + index) if len(runs) <= 26 else f"#{index + 1}" for index in range(len(runs))]
