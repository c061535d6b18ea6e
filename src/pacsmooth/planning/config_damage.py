"""Telling a config file that a failed save has cut short from one that was edited."""

import yaml

from pacsmooth.runtime.files import Json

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
