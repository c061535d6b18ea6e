"""Classify images with a run's certified classifier: a class or an abstention, and a radius, for each."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.cli.out import check_writable
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import write_bytes


def add_arguments(parser: ArgumentParser) -> None:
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
    if arguments.out:
        check_writable(arguments.out)
        if arguments.out.exists() and any(
            each.exists() and each.samefile(arguments.out) for each in arguments.images
        ):
            raise InputError(f"{arguments.out} is an input. Choose another --out.")

    import pandas as pd

    from pacsmooth.runs.classifier import load
    from pacsmooth.runtime.tables import to_csv

    classifier = load(arguments.run_dir, prior=arguments.prior, trust=arguments.trust)
    predictions = classifier.predict(
        arguments.images, votes=arguments.votes, alpha=arguments.alpha, seed=arguments.seed
    )
    rows = [("radius", "class", "image")]
    for each in predictions:
        radius = "-" if classifier.votes else f"{math.floor(each.radius * 1000) / 1000:.3f}"
        rows.append(("-", "(abstains)", each.image) if each.name is None else (radius, each.name, each.image))
    width = max(len(name) for _, name, _ in rows)
    print("\n".join(f"{radius:>6}  {name:<{width}}  {image}" for radius, name, image in rows))
    if arguments.out:
        table = pd.DataFrame(predictions).astype({"label": "Int64"})
        write_bytes(arguments.out, to_csv(table).encode())
