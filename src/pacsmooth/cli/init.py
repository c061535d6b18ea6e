"""Make a working folder with a short config and a SLURM profile to edit. No file is ever overwritten."""

import os
import shlex
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pacsmooth.bundle import BUNDLE
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import create_new_file

GITIGNORE = b"/.snakemake/\n/archive.tar.gz\n/data/\n/figures/\n/results/\n__pycache__/\n"
STARTER = Path(__file__).with_name("starter.yaml")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `pacsmooth init` to its parser."""
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new folder, or one without a config.yaml")
    parser.add_argument("--paper", action="store_true", help="write the paper's study: its runs and figures")


def run(arguments: Namespace) -> None:
    """Write the starting files that the folder lacks, and print the commands for a first run."""
    folder: Path = arguments.folder
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file, or a link to no folder. Name a folder.")
    if os.path.lexists(folder / "config.yaml"):
        raise InputError(f"{folder} already has a config.yaml. Use it as it is, or name another folder.")
    # The config comes last, so that an attempt that fails can be repeated.
    config = BUNDLE / "config.yaml" if arguments.paper else STARTER
    originals = {"slurm/config.yaml": BUNDLE / "slurm/config.yaml", "config.yaml": config}
    copied = {name: path.read_bytes() for name, path in originals.items()}
    for name, content in {".gitignore": GITIGNORE, **copied}.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with create_new_file(path) as file:
                file.write(content)
            print(f"Wrote {path}")
        except FileExistsError:
            print(f"Kept  {path}")
    print("\nFor a first run, which needs pacsmooth's `demo` extra:")
    if not folder.samefile("."):
        print(f"  cd {shlex.quote(str(folder))}")
    first_figure = " --config preset=demo -- figures/fig1.pdf" if arguments.paper else ""
    print(f"  {_command_to_type()} run -c all{first_figure}")


def _command_to_type() -> str:
    """Return the shell command that runs this pacsmooth from any folder, even outside its environment."""
    script, on_path = Path(sys.executable).with_name("pacsmooth"), shutil.which("pacsmooth")
    if not script.exists():
        return "pacsmooth" if on_path else f"{shlex.quote(sys.executable)} -m pacsmooth"
    return "pacsmooth" if on_path and script.samefile(on_path) else shlex.quote(str(script))
