"""From a config to the complete, validated settings of every run that it names or sweeps over."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.lookup import certifier_class, sequential_method
from pacsmooth.data.catalog import CATALOG
from pacsmooth.planning.conflicts import SCHEDULED, check_settings
from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import CERTIFIERS
from pacsmooth.settings.config import (
    Config,
    Figure,
    Name,
    Panel,
    Run,
    Schema,
    Settings,
    Shared,
    Source,
    schema_with,
)
from pacsmooth.settings.fields import Section, as_text
from pacsmooth.settings.sections import Certify
from pacsmooth.settings.stored import narrowed, stored
from pacsmooth.settings.validation import validate
from pacsmooth.settings.yaml_files import read_yaml

MOST_RUNS_IN_A_FIGURE = 500
PAPER_REPORT = "paper"


@dataclass(frozen=True)
class Variant:
    """A run with one combination of a sweep's values, and its name under each of its seeds."""

    swept: Json
    names: tuple[str, ...]


class Study:
    def __init__(self, values: Mapping[str, Any]) -> None:
        values = _plain(values)
        # With runs of its own and no figures, a config means those runs.
        self.own_runs = list(values.get("runs") or ()) if "figures" not in values else []
        if "figures" not in values:  # As a module, the workflow is not given its own config.yaml.
            values = merge(read_yaml(BUNDLE / "config.yaml"), values)
        self._schema = config_schema(*_methods_in(values))
        self.config = validate(self._schema.config, values)
        self.runs: dict[str, Settings] = {}
        self.variants: dict[tuple[str, str], list[Variant]] = {}
        for name in self.config.runs:
            self._add(name, name, {})
        for name, figure in self.config.figures.items():
            self._add_figure(name, figure)
        if clashes := {*self.runs, *self.config.figures} & {PAPER_REPORT} | {*self.runs} & {
            *self.config.figures
        }:
            raise InputError(
                f"'{min(clashes)}' would name two reports. Give each run and figure a name of its own, "
                f"other than '{PAPER_REPORT}'."
            )

    def source(self, settings: Settings) -> Source | None:
        """Where a run's data come from, unless they are the official set."""
        standing_in = _preset(settings.preset).get("sources", {}).get(settings.data)
        return self.config.sources.get(settings.data) or (Source(**standing_in) if standing_in else None)

    def preset_title(self, name: str) -> str:
        """Marked where a run departs from the shipped one of its name, so that it cannot pass for that."""
        settings = self.runs[name]
        shipped = _shipped(settings.preset).runs.get(name.partition("-seed-")[0])
        free = {"seed": 0, "split_seed": 0, "certify": {"shards": None}, "attack": {"smoothed": False}}
        same = shipped and merge(shown(shipped), free) == merge(shown(settings), free)
        return settings.preset if same else f"{settings.preset} (modified)"

    def data_title(self, settings: Settings) -> str:
        source, official = self.source(settings), CATALOG.get(settings.data)
        if source is None:
            return CATALOG[settings.data].title
        if source.title and not (official and source.title.casefold() == official.title.casefold()):
            return source.title
        name = Path(source.path).resolve().name
        return f"{name} (stand-in for {official.title})" if official else name

    def _add_figure(self, name: str, figure: Figure) -> None:
        where = f"In figure '{name}': "
        if bool(figure.runs) == bool(figure.panels):
            raise InputError(f"{where}give either `runs` or `panels`.")
        bases = [series.run for panel in panels(figure) for series in panel.runs]
        for base in bases:
            if base not in self.config.runs:
                raise InputError(f"{where}there is no run '{base}'. {suggest(base, self.config.runs)}")
        repeats = sum(len(self._overrides(base).get("seeds", ())) or 1 for base in bases)
        if (size := repeats * math.prod(map(len, figure.sweep.values()))) > MOST_RUNS_IN_A_FIGURE:
            raise InputError(
                f"{where}the sweep makes {size:,} runs, and the limit is {MOST_RUNS_IN_A_FIGURE}. Split it."
            )
        combinations = [_typed(self._schema.run, swept, where) for swept in _combinations(figure.sweep)]
        for base in bases:
            self.variants[name, base] = [
                Variant(swept, self._add(_swept_name(base, swept), base, _nested(swept)))
                for swept in combinations
            ]

    def _add(self, name: str, base: str, swept: Json) -> tuple[str, ...]:
        """Register a run and its repeats. The bare name stands for the first seed."""
        overrides = merge(self._overrides(base), swept)
        seeds = overrides.pop("seeds", ())
        if len(seeds) > MOST_RUNS_IN_A_FIGURE:
            raise InputError(f"Run '{name}' has {len(seeds):,} seeds; the limit is {MOST_RUNS_IN_A_FIGURE}.")
        repeats = {f"{name}-seed-{seed}": {"seed": seed} for seed in seeds if "seed" not in swept}
        for each, seeded in {name: next(iter(repeats.values()), {}), **repeats}.items():
            settings = self._resolve(each, self._ancestry(base), merge(overrides, seeded))
            if self.runs.setdefault(each, settings) != settings:
                raise InputError(f"Two different runs would be called '{each}'. Rename the one in `runs`.")
        return tuple(repeats) or (name,)

    def _ancestry(self, name: str) -> list[str]:
        """The run's bases, the most remote first, and then itself."""
        line = [name]
        while base := self.config.runs[line[0]].base:
            if base not in self.config.runs:
                raise InputError(
                    f"Run '{line[0]}' has the unknown base '{base}'. {suggest(base, self.config.runs)}"
                )
            if base in line:
                raise InputError(f"Run '{name}' is, through `base`, its own base. Break the circle.")
            line.insert(0, base)
        return line

    def _overrides(self, name: str) -> Json:
        line = self._ancestry(name)
        given = (self.config.runs[each].model_dump(exclude_unset=True, exclude={"base"}) for each in line)
        return reduce(merge, given, {"data": line[0]})

    def _resolve(self, name: str, ancestry: list[str], overrides: Json) -> Settings:
        where = f"In run '{name}': "
        top_level = self.config.model_dump(exclude_unset=True, include=set(Shared.model_fields))
        preset = _preset(overrides.get("preset", self.config.preset))
        data = overrides["data"]
        if data not in (known := [*CATALOG, *self.config.sources]):
            nearest = suggest(str(data), known)
            raise InputError(f"{where}there are no data '{data}'. Set `data`, or add to `sources`. {nearest}")
        layers = (
            [preset.get("all", {}), preset["data"][data]] if data in preset["data"] else [_preset("other")]
        )
        layers += [preset.get("runs", {}).get(each, {}) for each in ancestry]
        values = reduce(merge, [*layers, top_level, overrides])
        if (certify := values.get("certify", {})).get("method") == "sequential":
            values["certify"] = certify | {"method": sequential_method(certify.get("classifier_votes"))}
        settings = validate(self._schema.settings, _routed(values, merge(top_level, overrides)), where)
        try:
            certifier_settings(settings.certify, settings.certify.method)
            check_settings(settings)
        except InputError as error:
            raise InputError(where + str(error)) from None
        return settings


def config_schema(*methods: str) -> Schema:
    """The config's models, with the settings of the built-in certifiers and of these."""
    models = list(dict.fromkeys(certifier_class(method).Settings for method in (*CERTIFIERS, *methods)))
    return schema_with(*(a for a in models if not any(b is not a and issubclass(b, a) for b in models)))


def certifier_settings(certify: Certify, method: str) -> Section:
    """Two certifiers may share a key, and each keeps its own default for it."""
    model = certifier_class(method).Settings
    given = {
        key: value for key, value in certify if key in certify.model_fields_set & model.model_fields.keys()
    }
    return narrowed(validate(model, given))


def shown(settings: Settings) -> Json:
    """A run's settings, as its certificate lists them."""
    listed, method = stored(settings, complete=True), settings.certify.method
    listed.pop("export", None)
    if method not in CERTIFIERS:
        listed["certify"] |= certifier_settings(settings.certify, method).model_dump(mode="json")
    return listed


def panels(figure: Figure) -> tuple[Panel, ...]:
    return figure.panels or (Panel(runs=figure.runs),)


def merge(under: Json, over: Json) -> Json:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both else value
    return merged


@cache
def _shipped(preset: str) -> Study:
    return Study({"preset": preset})


@cache
def _preset(name: str) -> Json:
    preset = read_yaml(BUNDLE / "workflow" / "presets" / f"{name}.yaml")
    return merge(_preset(preset["extends"]), preset) if "extends" in preset else preset


def _routed(values: Json, given: Json) -> Json:
    """Settle the route, from the settings alone. `given` are those that the config itself holds."""
    certify, own = dict(values.get("certify", {})), given.get("certify", {})
    if certify.get("route") == "auto":
        about_posterior = given.get("posterior") or "std" in given.get("prior", {}) or "holdout_trials" in own
        suits = values.get("prior", {}).get("kind") != "random" and certify.get("method") in SCHEDULED
        certify["route"] = "holdout" if suits and not about_posterior else "pac-bayes"
    if certify.get("route") == "holdout" and "trials" not in own:
        certify.pop("trials", None)  # The preset's number is for PAC-Bayes. All of S is better here.
    return values | {"certify": certify}


def _methods_in(values: Any) -> Iterator[str]:
    """The certifiers that a config names, before it can be validated."""
    for key, value in values.items() if isinstance(values, dict) else ():
        if key in ("method", "certify.method"):
            yield from (
                each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
            )
        if key != "sources":
            yield from _methods_in(value)


def _plain(value: Any) -> Any:
    """Undo what YAML and `--config` do: numbers as keys, `null` as text, and sections left empty."""
    if isinstance(value, Mapping):
        sections = {*Config.model_fields} - {"preset", "seed", "split_seed", "model", "sigma", "data_dir"}
        return {str(k): _plain(v) for k, v in value.items() if v is not None or k not in sections}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value in ("null", "None", "~") else value


def _combinations(sweep: Mapping[str, tuple[Any, ...]]) -> Iterator[Json]:
    return (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values()))


def _nested(swept: Json) -> Json:
    nests = (
        reduce(lambda inner, part: {part: inner}, key.split(".")[::-1], value) for key, value in swept.items()
    )
    return reduce(merge, nests, {})


def _typed(model: type[Run], swept: Json, where: str) -> Json:
    """The values as the schema reads them, so that `1e-3` and 0.001 name one run."""
    run = validate(model, _nested(swept), where)
    typed = {key: reduce(getattr, key.split("."), run) for key in swept}
    for key, value in typed.items():
        if key == "base" or not isinstance(value, str | int | float | None):
            raise InputError(f"{where}'{key}' cannot be swept. Sweep settings that take one number or word.")
    return typed


def _swept_name(base: str, swept: Json) -> Name:
    parts = [f"{key.replace('.', '_')}-{as_text(value).replace(':', '_')}" for key, value in swept.items()]
    return "-".join([base, *parts])
