"""Pack the study's config, code, runs, figures, tables and reports into one file, without the images."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from pacsmooth.cli.options import check_writable
from pacsmooth.planning.state import format_size
from pacsmooth.reports.companions import write_certificate_files
from pacsmooth.runs.archive import SUFFIX, write_archive
from pacsmooth.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flag of `pacsmooth archive` to its parser."""
    parser.add_argument(
        "--out", type=Path, default=Path(f"archive{SUFFIX}"), metavar="FILE", help="a new file (%(default)s)"
    )


def run(arguments: Namespace) -> None:
    """Pack the study into the new file `--out`, and print how to check it."""
    out: Path = arguments.out
    if not re.fullmatch(rf"[^.].*{re.escape(SUFFIX)}", out.name):
        raise InputError(f"--out takes a name that ends in {SUFFIX}, such as archive{SUFFIX}.")
    exists_error = InputError(f"{out} is there already. Remove it, or choose another --out.")
    if os.path.lexists(out):
        raise exists_error
    check_writable(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        manifest = write_archive(out, write_certificate_files)
    except FileExistsError:
        raise exists_error from None
    kinds = Counter(stage.partition("/")[0] for stage in manifest["outputs"])
    held = ", ".join(f"{kind}: {count}" for kind, count in kinds.items())
    print(f"Wrote {out} ({format_size(out.stat().st_size)}; {held}). To check it:")
    print(f"  tar xf {out.name} && pacsmooth verify {out.name.removesuffix(SUFFIX)}")
