"""The versions and commits behind a result."""

import json
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from pacsmooth.bundle import BUNDLE

VERSION = "0.1.0"


def versions() -> dict[str, str]:
    """Return the versions of pacsmooth, of Python and of the numerical libraries that are installed."""
    found = {"pacsmooth": VERSION, "python": platform.python_version()}
    for name in ("torch", "numpy", "scipy", "onnxruntime", "onnxruntime-gpu"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def commits() -> dict[str, str]:
    """Return the git commits of pacsmooth and of the working folder, under the keys "pacsmooth" and "study".

    A key is left out if there is no such commit. The suffix `-dirty` marks uncommitted changes.
    """
    library = _commit_in(BUNDLE) if (BUNDLE / ".git").exists() else _installed_commit()
    found = {"pacsmooth": library, "study": None if Path.cwd() == BUNDLE else _commit_in(Path.cwd())}
    return {name: commit for name, commit in found.items() if commit}


def _commit_in(folder: Path) -> str | None:
    """Return the folder's git commit, with `-dirty` if tracked files have changed, or None if git fails."""

    def git(*arguments: str) -> str:
        """Run git in the folder, and return its output."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL, timeout=30)

    try:
        commit = git("rev-parse", "HEAD").strip()
        return f"{commit}-dirty" if git("status", "--porcelain", "--untracked-files=no") else commit
    except (OSError, subprocess.SubprocessError):
        return None


def _installed_commit() -> str | None:
    """Return the commit that pip recorded if it installed pacsmooth from git, and otherwise None."""
    try:
        origin = json.loads(metadata.distribution("pacsmooth").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return None


def today() -> str:
    """Return today's date in UTC, such as "2027-01-04"."""
    return datetime.now(UTC).date().isoformat()
