"""The ways in which the workflow has been given its config, so that other commands can read the same."""

import json
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path

import yaml

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, decode_text, read_json, write_json
from pacsmooth.settings.layers import merge_settings, read_yaml
from pacsmooth.store.studies import CALLS as CALLS
from pacsmooth.store.studies import CONFIG

# Telling a config file that a failed save has cut short from one that was edited.

# Without these, a config falls back to the shipped ones.
SECTIONS = ("runs", "sources")
_LISTINGS = ("runs", "figures", "tables")


def lost_sections(before: Json, now: Json) -> list[str]:
    """Those that a config has lost, or all if it is empty. One that is written as `{}` is not lost."""
    return [key for key in SECTIONS if not now or (before.get(key) and now.get(key) is None)]


def is_cut_short(before: str, now: str) -> bool:
    """Whether a text is only the start of what it was, and lacks more than whole runs, figures or tables."""
    if not before.startswith(now):
        return False
    old, new = values_of(before), values_of(now)
    for key in _LISTINGS:
        if isinstance(new.get(key), dict):
            old[key] = {name: entry for name, entry in old[key].items() if name in new[key]}
    return old != new


def values_of(text: str) -> Json:
    return yaml.safe_load(text) or {}


FORMAT = 1


@dataclass(frozen=True)
class Invocation:
    """Config files, and the values of `--config` over them. A module gets all its config as values."""

    files: list[str]
    values: Json

    def config(self) -> Json:
        return reduce(merge_settings, [*(read_yaml(Path(file)) for file in self.files), self.values])

    def __str__(self) -> str:
        given = [
            f"{key}={value}" if not isinstance(value, dict) else key for key, value in self.values.items()
        ]
        return " with ".join(filter(None, [", ".join(self.files), ", ".join(given)])) or "the shipped config"


PLAIN = Invocation([str(CONFIG)], {})


def calls() -> list[Invocation]:
    """The latest first, and at the end config.yaml alone, unless the workflow has only run as a module."""
    found = _recorded()
    if CONFIG.exists() and PLAIN not in found and (not found or any(call.files for call in found)):
        found.append(PLAIN)
    return found


def remember(call: Invocation) -> None:
    """Record the call as the latest, with the text of its files."""
    call = Invocation(call.files, json.loads(json.dumps(call.values, default=str)))
    recorded, texts = _recorded(), _texts()
    present = Invocation([file for file in call.files if Path(file).exists()], call.values)
    # A run under a damaged file must not erase the evidence of the damage.
    whole = [file for file in present.files if not _lost_sections(file, [present])]
    latest = texts | {file: _text(file) for file in whole}
    if recorded[:1] != [call] or latest != texts:
        # A module's config has no file, so its earlier values are just an outdated config.
        earlier = [each for each in recorded if each != call and (each.files or call.files)]
        write_calls([call, *earlier], texts=latest)


def forget_all_but(kept: list[Invocation]) -> None:
    files = files_of(kept)
    write_calls(kept, texts={file: text for file, text in _texts().items() if file in files})


def files_of(made: list[Invocation]) -> list[str]:
    return list(dict.fromkeys(file for call in made for file in call.files))


def check_undamaged(made: list[Invocation]) -> None:
    """Refuse if a file of these calls is empty, has lost its runs or sources, or is cut short."""
    texts = _texts()
    for file in files_of(made):
        if lost := _lost_sections(file, made):
            empty = " and ".join(f"`{key}: {{}}`" for key in lost)
            raise InputError(
                f"{file} has no {' or '.join(lost)}, as after a save that failed, so nothing is removed. "
                f"Restore it. If it is meant so, write {empty} in it."
            )
        if file in texts and is_cut_short(texts[file], _text(file)):
            raise InputError(
                f"{file} has lost its end since the workflow last ran, so nothing is removed. Restore it. "
                "If it is meant so, add a comment as its last line."
            )


def write_calls(recorded: list[Invocation], path: Path = CALLS, texts: dict[str, str] | None = None) -> None:
    write_json(path, {"format": FORMAT, "calls": list(map(asdict, recorded)), "texts": texts or {}})


def _lost_sections(file: str, made: list[Invocation]) -> list[str]:
    texts, now = _texts(), read_yaml(Path(file))
    if file in texts or file not in files_of(_recorded()):
        return lost_sections(values_of(texts.get(file, "")), now)
    # An earlier release kept no text, so the file may have held any section that no other gives.
    given = {key for call in made for key, value in call.config().items() if value is not None}
    return lost_sections({key: key not in given for key in SECTIONS}, now)


def _text(file: str) -> str:
    return decode_text(Path(file).read_bytes())


def _recorded() -> list[Invocation]:
    return [Invocation(**each) for each in _record().get("calls", [])]


def _texts() -> dict[str, str]:
    """Each config file as the workflow last read it whole."""
    texts = _record().get("texts", {})
    return {file: text.removeprefix("\ufeff") for file, text in texts.items()}  # A release kept the BOM.


def _record() -> Json:
    if not CALLS.exists():
        return {}
    record = read_json(CALLS)
    check_format(CALLS, record.get("format"), FORMAT)
    return record
