"""Run Snakemake in the current folder: on its Snakefile, or else on the packaged workflow."""

import os
import sys


def run(argv: list[str]) -> None:
    """Replace this process with Snakemake, given `argv`, so that signals and the exit status are its own.

    `-P` keeps the working folder's Python files from shadowing what Snakemake imports.
    """
    os.execv(sys.executable, [sys.executable, "-P", "-m", "pacsmooth.jobs.snakemake.command", *argv])
