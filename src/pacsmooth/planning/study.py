"""From a config to the complete, validated settings of every run that it names or sweeps over."""

import logging
import math
from collections.abc import Iterator, Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any

from pacsmooth.bundle import BUNDLE
from pacsmooth.certifying.majority import sequential_method
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.loading.forms import form_of
from pacsmooth.planning.conflicts import SCHEDULED, check_settings
from pacsmooth.planning.sweeps import Variant, combinations, nested, swept_name, typed
from pacsmooth.runtime.errors import InputError, did_you_mean, locating_errors
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.choices import CERTIFIERS, LOSSES, MODELS
from pacsmooth.settings.config import (
    Config,
    Schema,
    Settings,
    Shared,
    Source,
    schema_with_certifiers,
)
from pacsmooth.settings.displays import Display, Figure, Series, Table
from pacsmooth.settings.fields import Section
from pacsmooth.settings.layers import flatten_settings, merge_settings, read_shipped_yaml, read_yaml
from pacsmooth.settings.sections import Certify
from pacsmooth.settings.stages import CUSTOM
from pacsmooth.settings.stored import explicit, stored
from pacsmooth.settings.validation import validate
from pacsmooth.steps.design import certifier_class

# The layers of settings that lie under a config's own.


@cache
def preset_named(name: str) -> Json:
    preset = read_shipped_yaml(BUNDLE / "workflow" / "presets" / f"{name}.yaml")
    return merge_settings(preset_named(preset["extends"]), preset) if "extends" in preset else preset


def own_data_layers(given: Json, is_tuned: bool) -> list[Json]:
    """`given` are the config's own settings. A part of the tuned recipe gives way to those that it names."""
    other, keys = preset_named("other"), flatten_settings(given).keys()
    parts = other["tuned"] if is_tuned else []
    return [other["plain"], *(part["set"] for part in parts if keys.isdisjoint(part["unless"]))]


log = logging.getLogger(__name__)

MOST_RUNS_IN_A_FIGURE = 500
PAPER_REPORT = "paper"
# Beside swept settings, this key stands for the run that is swept.
RUN = "run"
SHIPPED = Path(__file__).with_name("shipped_runs.json")


class Study:
    def __init__(self, values: Mapping[str, Any]) -> None:
        values = _plain(values)
        self._has_own_figures = "figures" in values
        # With runs of its own and no figures, a config means those runs.
        self._own_runs = [] if self._has_own_figures else list(values.get("runs") or ())
        if not self._has_own_figures:  # As a module, the workflow is not given its own config.yaml.
            values = merge_settings(read_yaml(BUNDLE / "config.yaml"), values)
        self._schema = config_schema(*_methods_in(values))
        self.config = validate(self._schema.config, values)
        self.runs: dict[str, Settings] = {}
        # The base and the swept settings behind each of those names.
        self._origins: dict[str, tuple[str, Json]] = {}
        # Of the runs on the user's own data, a hash of the layers that were chosen for them.
        self._recipes: dict[str, str] = {}
        self._variant = cache(self._add)
        for name in self.config.runs:
            self._variant(name)
        self.tables = {name: self._table(name, table) for name, table in self.config.tables.items()}
        self._add_displays()
        if clashes := {*self.runs, *self.config.figures} & {PAPER_REPORT} | {*self.runs} & {
            *self.config.figures
        }:
            raise InputError(
                f"'{min(clashes)}' would name two reports. Give each run and figure a name of its own, "
                f"other than '{PAPER_REPORT}'."
            )

    def source(self, settings: Settings) -> Source | None:
        """Where a run's data come from, unless they are the official set."""
        standing_in = preset_named(settings.preset).get("sources", {}).get(settings.data)
        return self.config.sources.get(settings.data) or (Source(**standing_in) if standing_in else None)

    def default_outputs(self) -> list[tuple[str, str]]:
        """Kinds and names: every figure and table, or every run if there are none."""
        means_figures = self._has_own_figures or not (self._own_runs or self.tables)
        displays = [("figure", name) for name in self.config.figures if means_figures]
        displays += [("table", name) for name in self.tables]
        return displays or [("run", name) for name in self._own_runs or self.config.runs]

    def has_output(self, kind: str, name: str) -> bool:
        figures = self.config.figures
        names: Json = {
            "figure": figures,
            "table": self.tables,
            "report": [PAPER_REPORT, *figures, *self.runs],
        }
        return kind == "results" or name in names.get(kind, self.runs)

    def wanted_runs(self) -> list[str]:
        """Those that the default outputs show, and the others that are more than a base. Each seed once."""
        by_kind: Json = {"figure": self.config.figures, "table": self.tables}
        displays = [by_kind[kind][name] for kind, name in self.default_outputs() if kind in by_kind]
        shown = [
            (display, variant)
            for display in displays
            for panel in display.all_panels
            for series in panel.runs
            for variant in self.variants(display, series)
        ]
        bases = {variant.base for _, variant in shown}
        others = [self._variant(name) for name in self._own_runs or self.config.runs if name not in bases]
        names = [name for each, variant in shown for name in (*variant.names, *self.baseline(each, variant))]
        return list(dict.fromkeys([*names, *(name for variant in others for name in variant.names)]))

    def variants(self, display: Display, series: Series) -> list[Variant]:
        if series.run not in self._origins:
            raise InputError(f"there is no run '{series.run}'. {did_you_mean(series.run, self.runs)}")
        base, fixed = self._origins[series.run]
        fixed = fixed | series.settings
        free = {key: values for key, values in display.sweep.items() if key not in fixed}
        swept = (typed(self._schema.run, fixed | each) for each in combinations(free))
        # In the sweep's order, so that a run has one name however it is asked for.
        order = list(dict.fromkeys([*display.sweep, *fixed]))
        return [self._variant(base, *((key, each[key]) for key in order)) for each in swept]

    def baseline(self, display: Display, variant: Variant) -> tuple[str, ...]:
        """The run that a figure takes off this one, by its name under each seed. Empty if there is none."""
        if not (isinstance(display, Figure) and display.baseline):
            return ()
        if isinstance(display.baseline, str):
            return self.variants(Display(), Series(run=display.baseline))[0].names
        changed = variant.swept | display.baseline
        run = str(changed.pop(RUN, variant.base))
        return self.variants(display, Series(run=run, settings=changed))[0].names

    def preset_title(self, name: str) -> str:
        """The preset's name only for a run just as it is shipped, so that no other can pass for that."""
        settings = self.runs[name]
        if self.signature(name) in _shipped().get(settings.preset, ""):
            return settings.preset
        preset, ancestry = preset_named(settings.preset), self._ancestry(self._origins[name][0])
        shipped_names = {*preset["data"], *preset.get("runs", {})}
        stems_from_shipped = settings.data in preset["data"] and not shipped_names.isdisjoint(ancestry)
        return f"{settings.preset} (modified)" if stems_from_shipped else CUSTOM

    def signature(self, name: str) -> str:
        """Of a run's name and its settings, less those that a faithful reproduction may change."""
        free = {"seed": 0, "split_seed": 0, "certify": {"shards": None}, "attack": {"smoothed": False}}
        return hash_json([name.partition("-seed-")[0], merge_settings(shown(self.runs[name]), free)])[:10]

    def data_title(self, settings: Settings) -> str:
        source, official = self.source(settings), CATALOG.get(settings.data)
        if source is None:
            return CATALOG[settings.data].title
        if source.title and not (official and source.title.casefold() == official.title.casefold()):
            return source.title
        name = Path(source.path).resolve().name
        return f"{name} (stand-in for {official.title})" if official else name

    def _table(self, name: str, table: Table) -> Table:
        """With what it takes from its figure."""
        if table.figure is None:
            return table
        if (figure := self.config.figures.get(table.figure)) is None:
            nearest = did_you_mean(table.figure, self.config.figures)
            raise InputError(f"In table '{name}': there is no figure '{table.figure}'. {nearest}")
        runs = tuple(each.model_copy(update={"curves": None}) for p in figure.all_panels for each in p.runs)
        taken = {"runs": runs, "sweep": figure.sweep, "radii": figure.radii, "labels": figure.labels}
        return table.model_copy(update={k: v for k, v in taken.items() if k not in table.model_fields_set})

    def _add_displays(self) -> None:
        displays: dict[str, Display] = {
            f"figure '{name}'": each for name, each in self.config.figures.items()
        }
        displays |= {f"table '{name}'": each for name, each in self.tables.items()}
        listed = []
        for where, display in displays.items():
            own = [series for panel in display.all_panels for series in panel.runs]
            with locating_errors(where):
                self._check_size(display, own)
            listed += [(where, display, series) for series in own]
        # A series may name a run that a later sweep makes.
        recipes = {where: set[str]() for where in displays}
        for where, display, series in sorted(listed, key=lambda each: each[2].run not in self._origins):
            with locating_errors(where):
                names = [variant.names[0] for variant in self.variants(display, series)]
            recipes[where] |= {self._recipes[name] for name in names if name in self._recipes}
        for where, display, series in listed:  # A baseline may be a run that nothing else names.
            with locating_errors(where):
                for variant in self.variants(display, series):
                    self.baseline(display, variant)
        for where in (where for where in recipes if len(recipes[where]) > 1):
            log.warning(
                f"Warning: the runs of {where} start from different parts of the tuned recipe, so they "
                "differ in more than the config says. Give the same keys for each, or set `recipe: plain`."
            )

    def _check_size(self, display: Display, series: list[Series]) -> None:
        if not series or (isinstance(display, Figure) and display.runs and display.panels):
            raise InputError(
                f"give either `runs` or `{'panels' if isinstance(display, Figure) else 'figure'}`."
            )
        repeats = sum(len(self._variant(s.run).names) if s.run in self.config.runs else 1 for s in series)
        if (size := repeats * math.prod(map(len, display.sweep.values()))) > MOST_RUNS_IN_A_FIGURE:
            raise InputError(
                f"the sweep makes {size:,} runs, and the limit is {MOST_RUNS_IN_A_FIGURE}. Split it."
            )

    def _add(self, base: str, *changes: tuple[str, Any]) -> Variant:
        """Register a run and its repeats. The bare name stands for the first seed."""
        swept = dict(changes)
        name, overrides = swept_name(base, swept), merge_settings(self._overrides(base), nested(swept))
        seeds = overrides.pop("seeds", ())
        if len(seeds) > MOST_RUNS_IN_A_FIGURE:
            raise InputError(f"Run '{name}' has {len(seeds):,} seeds; the limit is {MOST_RUNS_IN_A_FIGURE}.")
        repeats = {f"{name}-seed-{seed}": {"seed": seed} for seed in seeds if "seed" not in swept}
        for each, seeded in {name: next(iter(repeats.values()), {}), **repeats}.items():
            settings = self._resolve(each, self._ancestry(base), merge_settings(overrides, seeded))
            if self.runs.setdefault(each, settings) != settings:
                raise InputError(f"Two different runs would be called '{each}'. Rename the one in `runs`.")
            self._origins.setdefault(each, (base, swept if each == name else swept | seeded))
        return Variant(base, swept, tuple(repeats) or (name,))

    def _ancestry(self, name: str) -> list[str]:
        """The run's bases, the most remote first, and then itself."""
        line = [name]
        while base := self.config.runs[line[0]].base:
            if base not in self.config.runs:
                raise InputError(
                    f"Run '{line[0]}' has the unknown base '{base}'. {did_you_mean(base, self.config.runs)}"
                )
            if base in line:
                raise InputError(f"Run '{name}' is, through `base`, its own base. Break the circle.")
            line.insert(0, base)
        return line

    def _overrides(self, name: str) -> Json:
        line = self._ancestry(name)
        given = (self.config.runs[each].model_dump(exclude_unset=True, exclude={"base"}) for each in line)
        return reduce(merge_settings, given, {"data": line[0]})

    def _resolve(self, name: str, ancestry: list[str], overrides: Json) -> Settings:
        where = f"In run '{name}': "
        top_level = self.config.model_dump(exclude_unset=True, include=set(Shared.model_fields))
        preset = preset_named(overrides.get("preset", self.config.preset))
        data = overrides["data"]
        if data not in (known := [*CATALOG, *self.config.sources]):
            nearest = did_you_mean(str(data), known)
            raise InputError(f"{where}there are no data '{data}'. Set `data`, or add to `sources`. {nearest}")
        given = merge_settings(top_level, overrides)
        if data in preset["data"]:
            layers = [preset.get("all", {}), preset["data"][data]]
        else:
            layers = own_data_layers(given, given.get("recipe") != "plain" and _learns_from_scratch(given))
            if "recipe" not in given:
                self._recipes[name] = hash_json(layers)
            if given.get("checkpoint") and "model" not in given:
                layers.append(_network_of(given["checkpoint"]))
        layers += [preset.get("runs", {}).get(each, {}) for each in ancestry]
        values = reduce(merge_settings, [*layers, top_level, overrides])
        if (certify := values.get("certify", {})).get("method") == "sequential":
            values["certify"] = certify | {"method": sequential_method(certify.get("classifier_votes"))}
        if data in preset["data"] and values.get("certify", {}).get("method", "algorithm1") == "algorithm1":
            values = merge_settings(preset.get("algorithm1", {}), values)
        if overrides.get("train", {}).get("loss") in LOSSES:  # A baseline beside the user's own loss.
            values["train"] = values["train"] | {"loss_settings": {}}
        settings = validate(self._schema.settings, _routed(values, given), where)
        with locating_errors(f"run '{name}'"):
            certifier_settings(settings.certify, settings.certify.method)
            check_settings(settings)
        return settings


def config_schema(*methods: str) -> Schema:
    """The config's models, with the settings of the built-in certifiers and of these."""
    models = list(dict.fromkeys(certifier_class(method).Settings for method in (*CERTIFIERS, *methods)))
    return schema_with_certifiers(
        *(a for a in models if not any(b is not a and issubclass(b, a) for b in models))
    )


def has_own_certifier(values: Json) -> bool:
    """Such a config cannot be read without importing the user's code."""
    return any(method not in CERTIFIERS for method in _methods_in(values))


def certifier_settings(certify: Certify, method: str) -> Section:
    """Two certifiers may share a key, and each keeps its own default for it."""
    model = certifier_class(method).Settings
    given = {
        key: value for key, value in certify if key in certify.model_fields_set & model.model_fields.keys()
    }
    return explicit(validate(model, given))


def shown(settings: Settings) -> Json:
    """A run's settings, as its certificate lists them."""
    listed, method = stored(settings, complete=True), settings.certify.method
    listed.pop("export", None)
    if method not in CERTIFIERS:
        listed["certify"] |= certifier_settings(settings.certify, method).model_dump(mode="json")
    return listed


@cache
def _shipped() -> Json:
    """Listed apart, since in a clone the shipped config and presets are the very files that users edit."""
    return read_json(SHIPPED)


def _learns_from_scratch(given: Json) -> bool:
    is_trained = given.get("checkpoint") or form_of(given.get("model", "generic")).brings_weights
    return not is_trained and given.get("prior", {}).get("kind") != "random"


def _network_of(checkpoint: str) -> Json:
    """The setting for the built-in network that a file of our own weights names, if it names one."""
    from pacsmooth.runtime.arrays import read_metadata  # Planning needs NumPy for nothing else.

    model = read_metadata(Path(checkpoint).expanduser()).get("model")
    return {"model": model} if model in MODELS else {}


def _routed(values: Json, given: Json) -> Json:
    """Settle the route, from the settings alone. `given` are those that the config itself holds."""
    certify, own = dict(values.get("certify", {})), given.get("certify", {})
    if certify.get("route") == "auto":
        has_widths = {"std", "layer_std", "fan_in"} & given.get("prior", {}).keys()
        about_posterior = given.get("posterior") or has_widths or "holdout_trials" in own
        about_posterior = about_posterior or "inequality" in given.get("bound", {})
        suits = values.get("prior", {}).get("kind") != "random" and certify.get("method") in SCHEDULED
        certify["route"] = "holdout" if suits and not about_posterior else "pac-bayes"
    if certify.get("route") == "holdout" and "trials" not in own:
        certify.pop("trials", None)  # The preset's number is for PAC-Bayes. All of S is better here.
    return values | {"certify": certify}


def _methods_in(config: Json) -> Iterator[str]:
    """The certifiers that a config names, before it can be validated."""

    def within(value: Any, key: str = "") -> Iterator[str]:
        if isinstance(value, dict):
            yield from (found for inner, each in value.items() for found in within(each, inner))
        elif isinstance(value, list | tuple):
            yield from (found for each in value for found in within(each, key))
        elif isinstance(value, str) and key in ("method", "certify.method"):
            yield value

    return within({key: value for key, value in config.items() if key != "sources"})


def _plain(value: Any) -> Any:
    """Undo what YAML and `--config` do: numbers as keys, `null` as text, and sections left empty."""
    if isinstance(value, Mapping):
        sections = {*Config.model_fields} - {"preset", "seed", "split_seed", "model", "sigma", "data_dir"}
        return {str(k): _plain(v) for k, v in value.items() if v is not None or k not in sections}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value in ("null", "None", "~") else value
