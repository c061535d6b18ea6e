"""The `pacsmooth` command. Each subcommand is a module, whose docstring its `--help` prints.

Each module has `add_arguments` and `run`, except that of `run`, which passes its arguments to Snakemake.
"""

import argparse
import sys
from importlib import import_module

from pacsmooth.runtime.console import exiting_on_errors, start_logging
from pacsmooth.runtime.garbage import gc_frozen_after_imports
from pacsmooth.runtime.provenance import VERSION

COMMANDS = {
    "init": "make a working folder with a short config, or with the paper's study",
    "run": "run Snakemake on the packaged workflow; all arguments pass through",
    "plan": "list the stages still to run, with forward passes and estimated time",
    "status": "show each run's state, time and disk, and what is running",
    "show": "print a run's certificate, or compare runs",
    "verify": "check a run's certificate, or an archive, without trusting it",
    "train": "train a classifier on your images, and ship it with a certificate",
    "certify": "make a hold-out certificate for a trained model",
    "export": "write one network of a run as an ONNX file, and certify that file",
    "predict": "classify images with a run's certified classifier",
    "clean": "list, and on request remove, what the config no longer reaches",
    "archive": "pack the study into one file that a referee can verify",
}


def main(argv: list[str] | None = None) -> None:
    """Run the `pacsmooth` subcommand that `argv` names. `argv` defaults to the process's arguments."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="pacsmooth", description="Prove how often an image classifier can be fooled on unseen data."
    )
    parser.add_argument("--version", action="version", version=f"pacsmooth {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    subparsers = {name: commands.add_parser(name, help=summary) for name, summary in COMMANDS.items()}
    # Only the chosen command is imported: some need torch, which takes seconds.
    name = parser.parse_args(argv[:1]).command
    with gc_frozen_after_imports():
        command = import_module(f"pacsmooth.cli.{name}")
    start_logging()
    with exiting_on_errors():
        if name == "run":
            command.run(argv[1:])
        else:
            subparsers[name].description = command.__doc__
            command.add_arguments(subparsers[name])
            command.run(subparsers[name].parse_args(argv[1:]))
