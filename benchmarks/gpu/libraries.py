"""The few libraries that this command needs, and which of them are missing or too old."""

import re
import tomllib
from importlib import metadata
from importlib.util import find_spec

from benchmarks.gpu import CHECKOUT

# The name to install, and the name to import.
NEEDED = {
    "charset-normalizer": "charset_normalizer",
    "filelock": "filelock",
    "numpy": "numpy",
    "pandas": "pandas",
    "pillow": "PIL",
    "pydantic": "pydantic",
    "pytest": "pytest",
    "pyyaml": "yaml",
    "safetensors": "safetensors",
    "scipy": "scipy",
    "torch": "torch",
}


def to_install() -> list[str]:
    """Requirements as pip takes them. This imports none of the libraries."""
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements = {re.split(r"[^\w-]", each)[0]: each for each in declared}
    wanted = {name: requirements.get(name, name) for name in NEEDED}
    return [requirement for name, requirement in wanted.items() if not _is_met(name, requirement)]


def _is_met(name: str, requirement: str) -> bool:
    try:
        installed = metadata.version(name)
    except metadata.PackageNotFoundError:
        return False
    return bool(find_spec(NEEDED[name])) and _release(installed) >= _release(requirement.partition(">=")[2])


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
