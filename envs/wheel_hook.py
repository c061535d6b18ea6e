"""Puts the workflow into the wheel. Hatch's `force-include` would also copy it into an editable install."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUNDLED = ("Snakefile", "config.yaml", "envs", "notebooks", "slurm", "workflow")


class BundleHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            for name in BUNDLED:
                build_data["force_include"][str(Path(self.root, name))] = f"pacsmooth/_bundle/{name}"
