"""Folders of links that let the workflow run where it otherwise could not."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pacsmooth.bundle import PACKAGE
from pacsmooth.fingerprints.digests import CACHE
from pacsmooth.store.outputs import CERTIFICATE
from pacsmooth.store.store import DONE


def is_writable(folder: Path) -> bool:
    records = folder / ".snakemake"
    return os.access(records if records.exists() else folder, os.W_OK)


def enter_mirror() -> Path:
    """Snakemake writes to .snakemake/ even in a dry run. So work among links to the folder's entries.

    The folders above are mirrored too, for relative paths that lead out of it. Returns the real folder.
    """
    real, mirror = Path.cwd(), Path(tempfile.mkdtemp(prefix="pacsmooth-"))
    atexit.register(shutil.rmtree, mirror, ignore_errors=True)
    for folder, left_out in zip(
        [*reversed(real.parents), real], [*real.parts[1:], ".snakemake"], strict=True
    ):
        (copy := mirror.joinpath(*folder.parts[1:])).mkdir(exist_ok=True)
        with suppress(PermissionError):
            for entry in folder.iterdir():
                if folder == real and entry.name in ("results", "figures") and entry.is_dir():
                    _mirror_outputs(entry, copy / entry.name)
                elif entry.name != left_out:
                    (copy / entry.name).symlink_to(entry)
    os.chdir(copy)
    return real


def _mirror_outputs(real: Path, copy: Path) -> None:
    """Snakemake refuses to plan a job whose output is write-protected, so outputs are copied."""
    for folder, _, names in os.walk(real, followlinks=True):
        (inner := copy / Path(folder).relative_to(real)).mkdir()
        for name in names:
            if name in (DONE, CERTIFICATE) or inner.name in ("figures", "reports", "tables", "results"):
                shutil.copy2(Path(folder, name), inner)
                (inner / name).chmod(0o600)
            else:
                (inner / name).symlink_to(Path(folder, name))


def only_pacsmooth() -> Path:
    """A folder from which pacsmooth can be imported, and nothing else that would shadow conda's packages."""
    if PACKAGE.parent.name == "src":
        return PACKAGE.parent
    folder = CACHE.resolve() / "-".join(PACKAGE.parts[-5:-1])
    link = folder / PACKAGE.name
    if link.resolve() != PACKAGE:
        folder.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(PACKAGE)
    return folder
