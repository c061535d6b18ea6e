"""Sweeps: their combinations of settings, and the names of the runs that they make."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, hash_json
from pacsmooth.settings.config import NAME_PATTERN, Run
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.layers import merge_settings
from pacsmooth.settings.validation import validate


@dataclass(frozen=True)
class Variant:
    """A run with one combination of a sweep's values, and its name under each of its seeds."""

    base: str
    swept: Json
    names: tuple[str, ...]


def combinations(sweep: Mapping[str, tuple[Any, ...]]) -> Iterator[Json]:
    return (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values()))


def nested(swept: Json) -> Json:
    nests = (
        reduce(lambda inner, part: {part: inner}, _path(key)[::-1], value) for key, value in swept.items()
    )
    return reduce(merge_settings, nests, {})


def typed(model: type[Run], swept: Json) -> Json:
    """The values as the schema reads them, so that `1e-3` and 0.001 name one run."""
    run = validate(model, nested(swept))
    values = {key: reduce(_part, _path(key), run) for key in swept}
    for key, value in values.items():
        if key == "base" or not isinstance(value, str | int | float | None):
            raise InputError(f"'{key}' cannot be swept. Sweep settings that take one number or word.")
    return values


def swept_name(base: str, swept: Json) -> str:
    parts = [f"{key.replace('.', '_')}-{format_setting(value)}" for key, value in swept.items()]
    name = re.sub(r"[^\w.+-]", "_", "-".join([base, *parts]))
    return name if re.fullmatch(NAME_PATTERN, name) else f"{name[:110]}-{hash_json(name)[:12]}"


def _path(key: str) -> list[str]:
    """The parts of a dotted key. The last may be a pattern of names, with dots of its own."""
    return key.split(".", 2 if key.startswith("prior.layer_std.") else -1)


def _part(section: Any, key: str) -> Any:
    return section[key] if isinstance(section, dict) else getattr(section, key)
