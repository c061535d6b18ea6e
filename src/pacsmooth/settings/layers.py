"""Settings as nested dictionaries: laying one over another, and listing them by dotted key."""

from collections.abc import Sequence

from pacsmooth.runtime.files import Json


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
