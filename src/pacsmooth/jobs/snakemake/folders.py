"""Folders of links that allow a dry run in a read-only folder and importing pacsmooth under conda."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pacsmooth.bundle import PACKAGE
from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.store.outputs import CERTIFICATE
from pacsmooth.store.store import DONE


def snakemake_can_write(folder: Path) -> bool:
    """Return whether Snakemake can write to the folder's .snakemake/, or create that if it is missing."""
    records = folder / ".snakemake"
    return os.access(records if records.exists() else folder, os.W_OK)


def enter_writable_mirror() -> Path:
    """Change into a temporary, writable mirror of the working folder, and return the real folder's path.

    The mirror consists of links to the real folder's entries. A read-only folder needs one, since Snakemake
    writes to .snakemake/ even in a dry run. The parent folders are mirrored too, for paths with `..`.
    """
    real, mirror = Path.cwd(), Path(tempfile.mkdtemp(prefix="pacsmooth-"))
    atexit.register(shutil.rmtree, mirror, ignore_errors=True)
    folders = [*reversed(real.parents), real]
    for folder, unlinked_name in zip(folders, [*real.parts[1:], ".snakemake"], strict=True):
        (copy := mirror.joinpath(*folder.parts[1:])).mkdir(exist_ok=True)
        with suppress(PermissionError):
            for entry in folder.iterdir():
                if folder == real and entry.name in ("results", "figures") and entry.is_dir():
                    _mirror_outputs(entry, copy / entry.name)
                elif entry.name != unlinked_name:
                    (copy / entry.name).symlink_to(entry)
    os.chdir(copy)
    return real


def _mirror_outputs(real: Path, copy: Path) -> None:
    """Rebuild the tree `real` at `copy`, with writable copies of the rules' outputs and links to other files.

    Snakemake refuses to plan a job whose output is write-protected.
    """
    for folder, _, names in os.walk(real, followlinks=True):
        (subfolder := copy / Path(folder).relative_to(real)).mkdir()
        for name in names:
            if name in (DONE, CERTIFICATE) or subfolder.name in ("figures", "reports", "tables", "results"):
                shutil.copy2(Path(folder, name), subfolder)
                (subfolder / name).chmod(0o600)
            else:
                (subfolder / name).symlink_to(Path(folder, name))


def isolated_import_folder() -> Path:
    """Return a folder for PYTHONPATH that holds the pacsmooth package and no other.

    That is a checkout's src/, or else a folder that is made here with a link to the installed package. All
    of site-packages would shadow the packages of a rule's conda environment.
    """
    if PACKAGE.parent.name == "src":
        return PACKAGE.parent
    folder = CACHE_FOLDER.resolve() / "-".join(PACKAGE.parts[-5:-1])
    link = folder / PACKAGE.name
    if link.resolve() != PACKAGE:
        folder.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(PACKAGE)
    return folder
