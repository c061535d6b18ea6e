"""Run Snakemake on the packaged workflow, in the current folder."""

import os
import sys


def run(argv: list[str]) -> None:
    """Snakemake replaces this process, so that signals and the exit status are its own.

    `-P` keeps the folder's own Python files from shadowing what Snakemake imports.
    """
    os.execv(sys.executable, [sys.executable, "-P", "-m", "pacsmooth.jobs.snakemake.command", *argv])
