"""The ways in which the workflow has been given its config, so that other commands can read the same."""

import json
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path

from pacsmooth.runtime.files import Json, check_format, read_json, write_json
from pacsmooth.settings.layers import merge
from pacsmooth.settings.yaml_files import read_yaml
from pacsmooth.store.studies import CONFIG

FORMAT = 1
CALLS = Path("results/calls.json")


@dataclass(frozen=True)
class Call:
    """Config files, and the values of `--config` over them. A module gets all its config as values."""

    files: list[str]
    values: Json

    def config(self) -> Json:
        return reduce(merge, [*(read_yaml(Path(file)) for file in self.files), self.values])

    def __str__(self) -> str:
        given = [
            f"{key}={value}" if not isinstance(value, dict) else key for key, value in self.values.items()
        ]
        return " with ".join(filter(None, [", ".join(self.files), ", ".join(given)])) or "the shipped config"


PLAIN = Call([str(CONFIG)], {})


def calls() -> list[Call]:
    """The latest first, and at the end config.yaml alone, unless the workflow has only run as a module."""
    found = _recorded()
    if CONFIG.exists() and PLAIN not in found and (not found or any(call.files for call in found)):
        found.append(PLAIN)
    return found


def remember(call: Call) -> None:
    call = Call(call.files, json.loads(json.dumps(call.values, default=str)))
    if (recorded := _recorded())[:1] != [call]:
        # A module's config has no file, so its earlier values are just an outdated config.
        write_calls([call, *(each for each in recorded if each != call and (each.files or call.files))])


def _recorded() -> list[Call]:
    if not CALLS.exists():
        return []
    record = read_json(CALLS)
    check_format(CALLS, record.get("format"), FORMAT)
    return [Call(**each) for each in record["calls"]]


def write_calls(recorded: list[Call], path: Path = CALLS) -> None:
    write_json(path, {"format": FORMAT, "calls": list(map(asdict, recorded))})
