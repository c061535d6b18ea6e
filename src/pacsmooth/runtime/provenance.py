"""The versions and commits behind a result."""

import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from pacsmooth.bundle import BUNDLE

VERSION = "0.1.0"


def versions() -> dict[str, str]:
    found = {"pacsmooth": VERSION, "python": platform.python_version()}
    for name in ("torch", "numpy", "scipy", "onnxruntime", "onnxruntime-gpu"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def commits() -> dict[str, str]:
    """Of pacsmooth and of the working folder, where there is one. `-dirty` marks uncommitted changes."""
    library = _commit_in(BUNDLE) if (BUNDLE / ".git").exists() else _installed_commit()
    found = {"pacsmooth": library, "study": None if Path.cwd() == BUNDLE else _commit_in(Path.cwd())}
    return {name: commit for name, commit in found.items() if commit}


def _commit_in(folder: Path) -> str | None:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL, timeout=30)

    try:
        commit = git("rev-parse", "HEAD").strip()
        return f"{commit}-dirty" if git("status", "--porcelain", "--untracked-files=no") else commit
    except (OSError, subprocess.SubprocessError):
        return None


def _installed_commit() -> str | None:
    """pip records it when it installs from git."""
    try:
        origin = json.loads(metadata.distribution("pacsmooth").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return None
