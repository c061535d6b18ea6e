"""From a config to the complete, validated settings of every run that it names or sweeps over."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import yaml

from pacsmooth.bundle import BUNDLE
from pacsmooth.data.catalog import CATALOG
from pacsmooth.nets.architectures import MODELS
from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.files import Json
from pacsmooth.settings.config import Config, Figure, Name, Panel, Run, Settings, Shared, Source
from pacsmooth.settings.validation import validate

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
        if "figures" not in values:  # As a module, the workflow is not given its own config.yaml.
            values = merge(read_yaml(BUNDLE / "config.yaml"), values)
        self.config = validate(Config, values)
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
        free: Json = {"seed": True, "split_seed": True, "certify": {"shards"}, "attack": {"smoothed"}}
        same = shipped and shipped.model_dump(exclude=free) == settings.model_dump(exclude=free)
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
        combinations = [_typed(swept, where) for swept in _combinations(figure.sweep)]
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
        settings = validate(Settings, reduce(merge, [*layers, top_level, overrides]), where)
        if problem := _problem(settings):
            raise InputError(where + problem)
        return settings


def panels(figure: Figure) -> tuple[Panel, ...]:
    return figure.panels or (Panel(runs=figure.runs),)


def merge(under: Json, over: Json) -> Json:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both else value
    return merged


def read_yaml(path: Path) -> Json:
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Indent with spaces, and see here: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings, as `key: value` lines.")
    return values


@cache
def _shipped(preset: str) -> Study:
    return Study({"preset": preset})


@cache
def _preset(name: str) -> Json:
    preset = read_yaml(BUNDLE / "workflow" / "presets" / f"{name}.yaml")
    return merge(_preset(preset["extends"]), preset) if "extends" in preset else preset


def _problem(settings: Settings) -> str | None:
    """What is wrong with settings that are each valid alone."""
    if settings.model not in MODELS and ":" not in settings.model:
        nearest = suggest(settings.model, MODELS)
        return f"there is no model '{settings.model}'. {nearest} For your own, write module:factory."
    if any(a >= b for a, b in itertools.pairwise(settings.certify.radii)):
        return "'certify.radii' must increase."
    if sum(deltas(settings).values()) >= 0.5:
        return "the deltas in 'bound' add up to 0.5 or more, which leaves little confidence. Lower them."
    return None


def deltas(settings: Settings) -> dict[str, float]:
    bound = settings.bound
    if settings.certify.method == "sequential":
        return {"delta": bound.delta, "delta_sampling": bound.delta_sampling or 0.02}
    return {
        "delta": bound.delta,
        "delta_sampling": bound.delta_sampling or 0.01,
        "delta_votes": bound.delta_votes,
    }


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


def _typed(swept: Json, where: str) -> Json:
    """The values as the schema reads them, so that `1e-3` and 0.001 name one run."""
    run = validate(Run, _nested(swept), where)
    typed = {key: reduce(getattr, key.split("."), run) for key in swept}
    for key, value in typed.items():
        if key == "base" or not isinstance(value, str | int | float | None):
            raise InputError(f"{where}'{key}' cannot be swept. Sweep settings that take one number or word.")
    return typed


def _swept_name(base: str, swept: Json) -> Name:
    parts = [f"{key.replace('.', '_')}-{show(value).replace(':', '_')}" for key, value in swept.items()]
    return "-".join([base, *parts])


def show(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
