"""Settings as nested dictionaries: laying one over another, and listing them by dotted key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, decode

# Reading a config file.

# What comes along when a config is pasted from a page.
_PASTED = {
    "```": "Remove the lines with ```",
    "\xa0": "Replace its non-breaking spaces with plain ones",
}


class _Loader(yaml.SafeLoader):
    """YAML's own keeps the last of two equal keys, and drops the other in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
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


def read_yaml(path: Path) -> Json:
    """The settings in a user's file, however it was saved."""
    return _parse(decode(path.read_bytes()), path)


def read_shipped_yaml(path: Path) -> Json:
    """The settings in one of pacsmooth's own files, which are UTF-8."""
    return _parse(path.read_text(encoding="utf-8"), path)


def _parse(text: str, path: Path) -> Json:
    try:
        values = yaml.load(text, _Loader) or {}
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except yaml.YAMLError as error:
        cure = next((cure for mark, cure in _PASTED.items() if mark in text), "Indent with spaces")
        raise InputError(f"{path} is not valid YAML. {cure}, and see here: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings, as `key: value` lines.")
    return values


def merge(under: Json, over: Json) -> Json:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both else value
    return merged


def flat(settings: Json, prefix: str = "") -> Json:
    found: Json = {}
    for key, value in settings.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return found


def varying(listed: Sequence[Json]) -> list[str]:
    """The keys on which these flat settings do not all agree."""
    keys = dict.fromkeys(key for settings in listed for key in settings)
    return [key for key in keys if any(each.get(key) != listed[0].get(key) for each in listed)]
