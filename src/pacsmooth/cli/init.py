"""Make a working folder with a config and a SLURM profile to edit. No file is ever overwritten."""

import os
import shlex
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.bundle import BUNDLE
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import write_bytes

IGNORED = b"/.snakemake/\n/archive.tar.gz\n/data/\n/figures/\n/results/\n__pycache__/\n"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new folder, or one without a config.yaml")


def run(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    if os.path.lexists(folder / "config.yaml"):
        raise InputError(f"{folder} already has a config.yaml. Use it as it is, or name another folder.")
    # The config comes last, so that an attempt that fails can be repeated.
    copied = {name: (BUNDLE / name).read_bytes() for name in ("slurm/config.yaml", "config.yaml")}
    for name, content in {".gitignore": IGNORED, **copied}.items():
        if os.path.lexists(path := folder / name):
            print(f"Kept  {path}")
        else:
            write_bytes(path, content)
            print(f"Wrote {path}")
    print("\nFor a first run, which needs pacsmooth's `demo` extra:")
    if not folder.samefile("."):
        print(f"  cd {shlex.quote(str(folder))}")
    print(f"  {_own_command()} run -c all --config preset=demo -- figures/fig1.pdf")


def _own_command() -> str:
    """How to call this installation from any folder, whether or not its environment is active."""
    script, on_path = Path(sys.executable).with_name("pacsmooth"), shutil.which("pacsmooth")
    if not script.exists():
        return "pacsmooth" if on_path else f"{shlex.quote(sys.executable)} -m pacsmooth"
    return "pacsmooth" if on_path and script.samefile(on_path) else shlex.quote(str(script))
