"""Settings as nested dictionaries: reading them from YAML, merging them, and listing them by dotted key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, decode_text

# These marks come along when a config is pasted from a web page. Each has its cure beside it.
_PASTE_CURES = {
    "```": "Remove the lines with ```",
    "\xa0": "Replace its non-breaking spaces with plain ones",
}


def read_yaml(path: Path) -> Json:
    """Return the settings in a user's YAML file, in whatever common encoding it was saved."""
    return _parse_settings(decode_text(path.read_bytes()), path)


def read_shipped_yaml(path: Path) -> Json:
    """Return the settings in one of pacsmooth's own YAML files, which are UTF-8."""
    return _parse_settings(path.read_text(encoding="utf-8"), path)


def merge_settings(under: Json, over: Json) -> Json:
    """Return a new dict in which the settings of `over` override those of `under`, section by section."""
    merged = dict(under)
    for key, value in over.items():
        are_sections = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge_settings(under[key], value) if are_sections else value
    return merged


def flatten_settings(settings: Json, prefix: str = "") -> Json:
    """Return nested settings as one dict with dotted keys, such as "prior.std", each after `prefix`."""
    found: Json = {}
    for key, value in settings.items():
        found |= (
            flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return found


def varying_keys(runs: Sequence[Json]) -> list[str]:
    """Return the keys whose values differ among these runs' flat settings. A missing key counts as None."""
    keys = dict.fromkeys(key for settings in runs for key in settings)
    return [key for key in keys if any(settings.get(key) != runs[0].get(key) for settings in runs)]


def _parse_settings(text: str, path: Path) -> Json:
    """Parse YAML text into a dict of settings. On a fault, raise InputError with `path` and the cure."""
    try:
        values = yaml.load(text, _UniqueKeyLoader) or {}
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except yaml.YAMLError as error:
        cure = next((cure for mark, cure in _PASTE_CURES.items() if mark in text), "Indent with spaces")
        raise InputError(f"{path} is not valid YAML. {cure}, and see here: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings, as `key: value` lines.")
    return values


class _UniqueKeyLoader(yaml.SafeLoader):
    """A safe YAML loader that refuses a repeated key, where PyYAML's own would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Return the next mapping's node. Raise InputError, naming both lines, if a key occurs twice."""
        node, lines = super().compose_mapping_node(anchor), dict[str, int]()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in lines:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: '{key.value}' is given already in line "
                        f"{lines[key.value]}. Merge the two."
                    )
                lines[key.value] = key.start_mark.line + 1
        return node
