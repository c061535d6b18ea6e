"""Classify images with a run's certified classifier: a class or an abstention, and any radius, for each."""

import csv
import math
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.cli.options import check_writable
from pacsmooth.runtime.console import format_columns
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import to_csv, write_bytes

HEADER = "image,label,name,radius\n"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pacsmooth predict` to its parser."""
    add = parser.add_argument
    add("run_dir", type=Path, help="the folder of a run or an export, such as results/runs/mnist")
    add("images", type=Path, nargs="+", help="image files, folders of them, or .npy or .npz files")
    add("--votes", type=int, help="noisy votes for each image (default: the certificate's, or 10,000)")
    add("--alpha", type=float, default=0.001, help="chance that a radius is false (default: %(default)s)")
    add("--seed", type=int, help="repeat a result (default: fresh randomness)")
    add("--prior", action="store_true", help="use the prior's mean, which the hold-out certificate covers")
    add("--trust", metavar="MODULE:FACTORY", help="let the run call this installed factory")
    add("--out", type=Path, metavar="FILE", help="also write the table as CSV")


def run(arguments: Namespace) -> None:
    """Print each image's class and radius, and with `--out` also write them as CSV."""
    if arguments.out:
        _check_replaceable(arguments.out)

    import pandas as pd

    from pacsmooth.runs.classifier import load

    classifier = load(arguments.run_dir, prior=arguments.prior, trust=arguments.trust)
    predictions = classifier.predict(
        arguments.images, votes=arguments.votes, alpha=arguments.alpha, seed=arguments.seed
    )
    rows = [("radius", "class", "image")]
    for each in predictions:
        radius = f"{math.floor(each.radius * 1000) / 1000:.3f}" if classifier.gives_radii else "-"
        rows.append(("-", "(abstains)", each.image) if each.name is None else (radius, each.name, each.image))
    print(format_columns(rows, left=(1, 2)))
    if arguments.out:
        table = pd.DataFrame(predictions).astype({"label": "Int64"})
        if not classifier.gives_radii:
            table["radius"] = None
        # The votes may have taken hours, in which another file may have appeared there.
        _check_replaceable(arguments.out)
        write_bytes(arguments.out, to_csv(table).encode())


def _check_replaceable(path: Path) -> None:
    """Raise InputError unless `path` can be written, and is new or holds an earlier table of predictions."""
    check_writable(path)
    if path.is_symlink() or (path.exists() and not _holds_predictions(path)):
        raise InputError(f"{path} exists, and is not an earlier table of predictions. Choose another --out.")


def _holds_predictions(path: Path) -> bool:
    """Return whether `path` is a CSV file with the header and the rows that this command writes."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        if file.readline(len(HEADER)) != HEADER:
            return False
        try:
            return all(map(_is_prediction_row, csv.reader(file)))
        except csv.Error:
            return False


def _is_prediction_row(row: list[str]) -> bool:
    """Return whether a CSV row has four cells, of which the label and the radius are numbers or empty."""
    return len(row) == 4 and bool(re.fullmatch(r"\d*,[\d.e-]*", f"{row[1]},{row[3]}"))
