"""Expand a sweep into its combinations of settings, and name the runs that they make."""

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
    """A variant is the run `base` with one combination of a sweep's values."""

    base: str
    # The swept values are listed by their dotted keys.
    swept: Json
    # The variant has one run name for each of its seeds.
    names: tuple[str, ...]


def combinations(sweep: Mapping[str, tuple[Any, ...]]) -> Iterator[Json]:
    """Yield every combination of the sweep's values, as a dict with one value for each key."""
    return (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values()))


def nest_dotted_keys(swept: Json) -> Json:
    """Return the settings as nested dicts: {"prior.std": 1} becomes {"prior": {"std": 1}}."""
    nests = (
        reduce(lambda inner, part: {part: inner}, _split_key(key)[::-1], value)
        for key, value in swept.items()
    )
    return reduce(merge_settings, nests, {})


def coerce_swept_values(model: type[Run], swept: Json) -> Json:
    """Return `swept`, values by dotted key, as the pydantic `model` parses them, so that "1e-3" equals 0.001.

    Raise InputError if a value is invalid, or if its setting cannot be swept.
    """
    run = validate(model, nest_dotted_keys(swept))
    values: Json = {key: reduce(_item_or_attribute, _split_key(key), run) for key in swept}
    for key, value in values.items():
        if key == "posterior.layers" and len(value) == 1:  # One pattern is one word.
            values[key] = value = value[0]
        if key == "base" or not isinstance(value, str | int | float | None):
            raise InputError(f"'{key}' cannot be swept. Sweep settings that take one number or word.")
    return values


def swept_name(base: str, swept: Json) -> str:
    """Return the name of a swept run, such as "mnist-prior_std-0.01". A long name is cut and gets a hash."""
    parts = [f"{key.replace('.', '_')}-{format_setting(value)}" for key, value in swept.items()]
    name = re.sub(r"[^\w.+-]", "_", "-".join([base, *parts]))
    return name if re.fullmatch(NAME_PATTERN, name) else f"{name[:110]}-{hash_json(name)[:12]}"


def _split_key(key: str) -> list[str]:
    """Return the parts of a dotted key. A pattern of names under `prior.layer_std` keeps its own dots."""
    return key.split(".", 2 if key.startswith("prior.layer_std.") else -1)


def _item_or_attribute(section: Any, key: str) -> Any:
    """Return the value of `key` in a dict, or in a section of settings."""
    return section[key] if isinstance(section, dict) else getattr(section, key)
