"""The layers of settings that lie under a config's own."""

from functools import cache
from pathlib import Path

from pacsmooth.bundle import BUNDLE
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, read_json
from pacsmooth.settings.layers import flat, merge
from pacsmooth.settings.yaml_files import read_yaml
from pacsmooth.store.outputs import STORE
from pacsmooth.store.store import RECORD

WAS_OF_FORMAT_1 = "was-of-format-1"


@cache
def preset_named(name: str) -> Json:
    preset = read_yaml(BUNDLE / "workflow" / "presets" / f"{name}.yaml")
    return merge(preset_named(preset["extends"]), preset) if "extends" in preset else preset


def own_data_layers(given: Json, is_tuned: bool) -> list[Json]:
    """`given` are the config's own settings. A part of the tuned recipe gives way to those that it names."""
    other, keys = preset_named("other"), flat(given).keys()
    parts = other["tuned"] if is_tuned else []
    return [other["plain"], *(part["set"] for part in parts if keys.isdisjoint(part["unless"]))]


def store_is_of_format_1() -> bool:
    """Its priors were trained before there was a tuned recipe."""
    if (STORE / WAS_OF_FORMAT_1).exists():
        return True
    for path in STORE.glob(f"prior/*/{RECORD}"):
        try:
            if read_json(path).get("format") == 1:
                return True
        except InputError:
            continue
    return False


def keep_recipe(store: Path = STORE) -> None:
    """Leave a mark in this store or a copy of it, so that `recipe: auto` outlives the priors of format 1."""
    if store_is_of_format_1():
        (store / WAS_OF_FORMAT_1).touch()
