"""Read the config that is given on Snakemake's command line, with `--configfile` and `--config`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from snakemake.cli import parse_config

from pacsmooth.planning.study import config_schema
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.validation import validate

# `pacsmooth run` keeps config files from Snakemake, which reads only UTF-8, and our workflow reads them. They
# are named in the environment, which the jobs inherit.
_WITHHELD_VARIABLE = "PACSMOOTH_CONFIG_FILES"


def withhold_config_files(files: Sequence[Path]) -> None:
    """Leave the paths of these config files for our workflow to read, here and in its jobs."""
    os.environ[_WITHHELD_VARIABLE] = json.dumps([str(file.absolute()) for file in files])


def withheld_config_files() -> list[Path]:
    """Return the paths of the config files that `pacsmooth run` has kept from Snakemake."""
    return list(map(Path, json.loads(os.environ.get(_WITHHELD_VARIABLE, "[]"))))


def parse_config_entries(entries: Sequence[str]) -> Json:
    """Return the settings in the `KEY=VALUE` entries of `--config`, parsed as Snakemake parses them.

    Raises InputError for a malformed entry, and for a dotted key such as `prior.std`.
    """
    for entry in entries:
        key, is_pair, value = entry.partition("=")
        if is_pair and "." in key:
            _refuse_dotted_key(key, value)
    try:
        return dict(parse_config(entries))
    except ValueError as error:
        raise InputError(f"{error} Write --config KEY=VALUE, and put `--` before the targets.") from None


def _refuse_dotted_key(key: str, value: str) -> None:
    """Raise the config schema's InputError for a key such as `prior.std`, and add how to write it nested."""
    try:
        validate(config_schema().config, {key: value})
    except InputError as error:
        raise InputError(f"{error} After --config, that is written as in 'prior={{std: 0.01}}'.") from None
