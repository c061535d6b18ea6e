"""The layers of settings that lie under a config's own."""

from functools import cache

from pacsmooth.bundle import BUNDLE
from pacsmooth.runtime.files import Json
from pacsmooth.settings.layers import flat, merge
from pacsmooth.settings.yaml_files import read_shipped_yaml


@cache
def preset_named(name: str) -> Json:
    preset = read_shipped_yaml(BUNDLE / "workflow" / "presets" / f"{name}.yaml")
    return merge(preset_named(preset["extends"]), preset) if "extends" in preset else preset


def own_data_layers(given: Json, is_tuned: bool) -> list[Json]:
    """`given` are the config's own settings. A part of the tuned recipe gives way to those that it names."""
    other, keys = preset_named("other"), flat(given).keys()
    parts = other["tuned"] if is_tuned else []
    return [other["plain"], *(part["set"] for part in parts if keys.isdisjoint(part["unless"]))]
