"""Print a certificate as a table, and say what it means."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.certifying.certificate import Certificate
from pacsmooth.store.outputs import CERTIFICATE


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run_dir", type=Path, help="the folder of a run or an export, or a certificate's file"
    )


def run(arguments: Namespace) -> None:
    path: Path = arguments.run_dir
    certificate = Certificate.read(path / CERTIFICATE if path.is_dir() else path)
    if certificate.details.get("preset") == "none":
        print("Model {run} on {data}".format_map(certificate.details))
    elif "run" in certificate.details:
        print("Run {run} on {data}, preset {preset}".format_map(certificate.details))
    if file := certificate.details.get("file"):
        print("File {name}, SHA-256 {sha256}".format_map(file))
    print(certificate)
