"""The config on Snakemake's command line: `--configfile` and `--config`."""

from collections.abc import Sequence
from pathlib import Path

from snakemake.cli import parse_config

from pacsmooth.planning.study import config_schema
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.validation import validate

# The files that `pacsmooth run` keeps from Snakemake, which reads only UTF-8. The bridge reads them instead.
WITHHELD_FILES: list[Path] = []


def config_values(entries: Sequence[str]) -> Json:
    """The settings in the `KEY=VALUE` entries of `--config`, as Snakemake reads them."""
    for entry in entries:
        key, is_pair, value = entry.partition("=")
        if is_pair and "." in key:
            _refuse_dotted(key, value)
    try:
        return dict(parse_config(entries))
    except ValueError as error:
        raise InputError(f"{error} Write --config KEY=VALUE, and put `--` before the targets.") from None


def _refuse_dotted(key: str, value: str) -> None:
    try:
        validate(config_schema().config, {key: value})
    except InputError as error:
        raise InputError(f"{error} After --config, that is written as in 'prior={{std: 0.01}}'.") from None
