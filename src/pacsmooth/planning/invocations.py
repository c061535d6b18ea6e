"""Record how the workflow was given its config, so that other commands can read the same config.

The record keeps each config file's text too, to tell an edited file from one that a failed save cut short.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path

import yaml

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, decode_text, read_json, write_json
from pacsmooth.settings.layers import merge_settings, read_yaml
from pacsmooth.store.studies import CALLS, CONFIG

_FORMAT = 1
# Without these sections, a config falls back to the shipped ones.
_ESSENTIAL_SECTIONS = ("runs", "sources")
_SECTIONS_OF_ENTRIES = ("runs", "figures", "tables")


@dataclass(frozen=True)
class Invocation:
    """An invocation is one way of giving the workflow its config: files, and `--config` values over them.

    A workflow that runs as a Snakemake module gets all its config as values.
    """

    files: list[str]
    values: Json

    def config(self) -> Json:
        """Read the files, and return their settings merged in order, with the values laid over them."""
        return reduce(merge_settings, [*(read_yaml(Path(file)) for file in self.files), self.values])

    def __str__(self) -> str:
        """Return a short description for messages, such as "config.yaml with preset=demo"."""
        given = [
            f"{key}={value}" if not isinstance(value, dict) else key for key, value in self.values.items()
        ]
        return " with ".join(filter(None, [", ".join(self.files), ", ".join(given)])) or "the shipped config"


CONFIG_YAML_ALONE = Invocation([str(CONFIG)], {})


def known_invocations() -> list[Invocation]:
    """Return each set of config files and `--config` values that the workflow ran with here, latest first.

    config.yaml alone is added at the end if it is not among them, unless the workflow only ran as a Snakemake
    module.
    """
    found = _recorded_invocations()
    if (
        CONFIG.exists()
        and CONFIG_YAML_ALONE not in found
        and (not found or any(each.files for each in found))
    ):
        found.append(CONFIG_YAML_ALONE)
    return found


def record_invocation(invocation: Invocation) -> None:
    """Record on disk that this invocation is the workflow's latest, with the text of its config files."""
    invocation = Invocation(invocation.files, json.loads(json.dumps(invocation.values, default=str)))
    recorded, texts = _recorded_invocations(), _recorded_texts()
    present = Invocation([file for file in invocation.files if Path(file).exists()], invocation.values)
    # A run under a damaged file must not erase the evidence of the damage.
    undamaged = [file for file in present.files if not _lost_sections(file, [present])]
    latest_texts = texts | {file: _read_text(file) for file in undamaged}
    if recorded[:1] != [invocation] or latest_texts != texts:
        # A module's config has no file, so its earlier values are just an outdated config.
        earlier = [each for each in recorded if each != invocation and (each.files or invocation.files)]
        write_invocations([invocation, *earlier], texts=latest_texts)


def forget_all_but(kept: list[Invocation]) -> None:
    """Rewrite results/calls.json, the history of the workflow's configs, to hold only the `kept` invocations.

    The saved texts of config files that none of them reads are dropped too.
    """
    files = config_files_of(kept)
    write_invocations(kept, texts={file: text for file, text in _recorded_texts().items() if file in files})


def config_files_of(invocations: list[Invocation]) -> list[str]:
    """Return the paths of the config files that these invocations read, each once."""
    return list(dict.fromkeys(file for each in invocations for file in each.files))


def check_not_empty(files: Iterable[str | Path]) -> None:
    """Raise InputError if a config file has no settings, which would stand for all the paper's runs."""
    for file in files:
        if not read_yaml(Path(file)):
            raise InputError(
                f"{file} is empty. Restore it, or write your `runs` in it. For the paper's study, write "
                "`preset: paper`."
            )


def check_undamaged(invocations: list[Invocation]) -> None:
    """Raise InputError if an invocation's file is empty, has lost its runs or sources, or is cut short.

    A failed save leaves such a file, and `pacsmooth clean` must not take it for an edit.
    """
    texts = _recorded_texts()
    for file in config_files_of(invocations):
        if lost := _lost_sections(file, invocations):
            empty = " and ".join(f"`{key}: {{}}`" for key in lost)
            raise InputError(
                f"{file} has no {' or '.join(lost)}, as after a save that failed, so nothing is removed. "
                f"Restore it. If it is meant so, write {empty} in it."
            )
        if file in texts and _is_cut_short(texts[file], _read_text(file)):
            raise InputError(
                f"{file} has lost its end since the workflow last ran, so nothing is removed. Restore it. "
                "If it is meant so, add a comment as its last line."
            )


def write_invocations(
    invocations: list[Invocation], path: Path = CALLS, texts: dict[str, str] | None = None
) -> None:
    """Write the record of these invocations to `path`. `texts` holds each config file's text, by its path."""
    write_json(path, {"format": _FORMAT, "calls": list(map(asdict, invocations)), "texts": texts or {}})


def _lost_sections(file: str, invocations: list[Invocation]) -> list[str]:
    """Return which of `runs` and `sources` a config file has lost since the workflow last read it.

    An empty file has lost both. A section that is written as `{}` is not lost.
    """
    texts, now = _recorded_texts(), read_yaml(Path(file))
    if file in texts or file not in config_files_of(_recorded_invocations()):
        before = _parse_yaml(texts.get(file, ""))
    else:  # An earlier release kept no text, so the file may have held any section that no other file gives.
        given = {key for each in invocations for key, value in each.config().items() if value is not None}
        before = {key: key not in given for key in _ESSENTIAL_SECTIONS}
    return [key for key in _ESSENTIAL_SECTIONS if not now or (before.get(key) and now.get(key) is None)]


def _is_cut_short(before: str, now: str) -> bool:
    """Return whether the YAML text `now` is only the start of `before`, as after a save that failed.

    Losing only comments, or whole runs, figures or tables, counts as an edit.
    """
    if not before.startswith(now):
        return False
    old, new = _parse_yaml(before), _parse_yaml(now)
    for key in _SECTIONS_OF_ENTRIES:
        if isinstance(new.get(key), dict):
            old[key] = {name: entry for name, entry in old[key].items() if name in new[key]}
    return old != new


def _parse_yaml(text: str) -> Json:
    """Return the parsed YAML text, or {} if it is empty."""
    return yaml.safe_load(text) or {}


def _read_text(file: str) -> str:
    """Return the decoded text of the file at this path."""
    return decode_text(Path(file).read_bytes())


def _recorded_invocations() -> list[Invocation]:
    """Return the config files and `--config` values of each call in results/calls.json, the latest first."""
    return [Invocation(**each) for each in _read_record().get("calls", [])]


def _recorded_texts() -> dict[str, str]:
    """Return the text of each config file as the workflow last read it undamaged, by the file's path."""
    texts = _read_record().get("texts", {})
    return {file: text.removeprefix("\ufeff") for file, text in texts.items()}  # A release kept the BOM.


def _read_record() -> Json:
    """Return results/calls.json, the history of the workflow's configs, or {} if it is missing."""
    if not CALLS.exists():
        return {}
    record = read_json(CALLS)
    check_format(CALLS, record.get("format"), _FORMAT)
    return record
