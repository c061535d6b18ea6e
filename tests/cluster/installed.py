"""Install the wheel into an environment that borrows the tests' libraries and is never activated."""

import os
import sys
import sysconfig
import venv
from pathlib import Path

from studies import execute

CHECKOUT = Path(__file__).resolve().parents[2]


def unactivated_environment():
    """Return environment variables under which no virtual environment's programs or packages are found."""
    folders = [each for each in os.get_exec_path() if not (Path(each).parent / "pyvenv.cfg").exists()]
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return kept | {"PATH": os.pathsep.join(folders)}


def call(*command, cwd, check=True):
    """Run a command in `cwd` with no virtual environment active, and return the finished process."""
    return execute(command, cwd, unactivated_environment(), check)


def install_wheel(folder):
    """Build the wheel, install it into a new virtual environment in the folder, and return that bin/ folder.

    The wheel is built from the sdist, which tests the sdist too.
    """
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT, cwd=folder)
    venv.create(home := folder / "venv", symlinks=True)
    python, (wheel,) = home / "bin/python", folder.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--python", python]
    call(*pip, "install", "--no-deps", "--no-index", wheel, cwd=folder)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    bundle = call(python, "-c", "from pacsmooth.bundle import BUNDLE; print(BUNDLE)", cwd=folder)
    assert Path(bundle.stdout.strip()) == (packages / "pacsmooth/_bundle").resolve()
    return python.parent
