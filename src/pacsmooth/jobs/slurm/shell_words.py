"""Refusing text that a shell would expand. Snakemake and its SLURM plugin quote it too weakly."""

import re
import shlex
from collections.abc import Iterable

from pacsmooth.runtime.errors import InputError

# A job's command reaches a shell inside double quotes, where only these keep their meaning.
_EXPANDED = re.compile(r"\S*([$`\\])\S*")
# Any quote can end the quotes around a path. A control character turns into a backslash there.
_IN_QUOTES = r"$`\""


def check_job_command(python: str, paths: Iterable[object], arguments: str) -> None:
    """For the parts of a cluster job's command. `arguments` are as Snakemake has quoted them."""
    for path in paths:
        # sbatch reads % in a log's path as a pattern.
        _check_path(str(path), _IN_QUOTES + "%", "a cluster job's command")
    if shlex.quote(re.sub(r"\w", "a", python)).startswith("'"):
        raise InputError(
            f"Snakemake does not quote the path of Python, {python}, in a cluster job's command. "
            "Make the environment in a folder whose path has only letters, digits and . _ - /"
        )
    if found := _EXPANDED.search(arguments):
        raise InputError(
            f"A shell would change {found[0]} in a cluster job's command. Values on the command line cannot "
            "hold $, `, \\, a line break or both kinds of quote. Put such a setting into config.yaml, and "
            "rename such a file."
        )


def check_conda_folder(folder: object) -> None:
    _check_path(str(folder), _IN_QUOTES + "'", "conda's commands")


def _check_path(path: str, special: str, where: str) -> None:
    for character in path:
        if character in special or not character.isprintable():
            raise InputError(
                f"The path {path} holds {character!r}, which is not safe in {where}. Rename that folder."
            )
