"""The versions behind a result."""

import platform
from importlib import metadata

VERSION = "0.1.0"


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "scipy")}
    return {"pacsmooth": VERSION, "python": platform.python_version(), **libraries}
