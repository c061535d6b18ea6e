"""Resolve a config into the complete, validated settings of every run that it names or sweeps over."""

import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any

from pacsmooth.bundle import BUNDLE
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.nets.loading.forms import form_of_given_name
from pacsmooth.planning.conflicts import check_settings, check_start
from pacsmooth.planning.run_settings import certifier_settings, layered_settings, overridden, read_preset
from pacsmooth.planning.sweeps import Variant, coerce_swept_values, combinations, nest_dotted_keys, swept_name
from pacsmooth.runtime.errors import InputError, did_you_mean, locating_errors
from pacsmooth.runtime.files import Json, hash_json, read_json
from pacsmooth.settings.choices import CERTIFIERS
from pacsmooth.settings.config import (
    Config,
    Schema,
    Settings,
    Source,
    schema_with_certifiers,
)
from pacsmooth.settings.displays import Display, Figure, Series, Table
from pacsmooth.settings.layers import flatten_settings, merge_settings, read_yaml
from pacsmooth.settings.stages import CUSTOM_PRESET
from pacsmooth.settings.stored import stored_form
from pacsmooth.settings.validation import validate
from pacsmooth.steps.design import certifier_class
from pacsmooth.store.outputs import ALL_RUNS, output_at

log = logging.getLogger(__name__)

MOST_RUNS_IN_A_FIGURE = 500
PAPER_REPORT = "paper"
PAPER_FIGURES = tuple(f"fig{number}" for number in range(1, 10))
# Beside swept settings, this key stands for the run that is swept.
RUN_KEY = "run"
SHIPPED_RUNS_FILE = Path(__file__).with_name("shipped_runs.json")


class Study:
    """A study is a validated config, with the complete settings of each of its runs by name in `runs`.

    `runs` also holds every run that a sweep or a list of seeds makes. A bad config raises InputError.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        """Validate the raw config `values`, and find the full settings of each run that it names or sweeps.

        A config without `figures` is laid over the shipped config.yaml. Raise InputError if it is invalid.
        """
        values = _normalise({key: value for key, value in values.items() if key != "user"})
        self._has_own_figures = "figures" in values
        # With runs of its own and no figures, a config means those runs.
        self._own_runs = [] if self._has_own_figures else list(values.get("runs") or ())
        if not self._has_own_figures:  # As a module, the workflow is not given its own config.yaml.
            values = merge_settings(read_yaml(BUNDLE / "config.yaml"), values)
        self._schema = config_schema(*_certifier_names_in(values))
        self.config = validate(self._schema.config, values)
        self.runs: dict[str, Settings] = {}
        # This holds (the base run, the swept settings) behind each run's name.
        self._origins: dict[str, tuple[str, Json]] = {}
        # For each run on the user's own data, this holds a hash of the recipe's layers that it got.
        self._recipes: dict[str, str] = {}
        # These runs are being resolved, and each waits for the next, which it starts from.
        self._waiting: list[str] = []
        self._variant = cache(self._add_variant)
        for name in self.config.runs:
            self._variant(name)
        self.tables = {name: self._complete_table(name, table) for name, table in self.config.tables.items()}
        self._add_runs_of_displays()
        counts = Counter(self.output_names("report"))
        if clashes := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f"'{min(clashes)}' would name two reports. Give each run, figure and report a name of its "
                f"own, other than '{PAPER_REPORT}'."
            )

    def source(self, settings: Settings) -> Source | None:
        """Return the path and reading options of a run's data files, or None for a built-in data set."""
        standing_in = read_preset(settings.preset).get("sources", {}).get(settings.data)
        return self.config.sources.get(settings.data) or (Source(**standing_in) if standing_in else None)

    def data_location(self, settings: Settings) -> Path | str:
        """Return the resolved path of a run's source, or the name of its official data set."""
        source = self.source(settings)
        return Path(source.path).expanduser().resolve() if source else settings.data

    def default_outputs(self) -> list[tuple[str, str]]:
        """Return (kind, name) of each default output: every figure and table, or else every run.

        The user's own reports come last. The shipped figures do not count in a config that has runs, tables
        or reports of its own, and no figures.
        """
        reports = [("report", name) for name in self.config.reports]
        means_figures = self._has_own_figures or not (self._own_runs or self.tables or reports)
        displays = [("figure", name) for name in self.config.figures if means_figures]
        displays += [("table", name) for name in self.tables]
        runs = self._own_runs if reports and not self._has_own_figures else self._own_runs or self.config.runs
        return [*(displays or [("run", name) for name in runs]), *reports]

    def output_names(self, kind: str) -> Collection[str]:
        """Return the names that the config gives to outputs of this kind, such as "figure"."""
        figures = self.config.figures
        if kind == "report":
            return [PAPER_REPORT, *figures, *self.runs, *self.config.reports]
        names: dict[str, Collection[str]] = {"figure": figures, "table": self.tables, "results": [ALL_RUNS]}
        return names.get(kind, self.runs)

    def has_output(self, kind: str, name: str) -> bool:
        """Return whether the config defines a named output of this kind and name, such as a figure."""
        return name in self.output_names(kind)

    def output_called(self, target: str) -> tuple[str, str]:
        """Return (kind, name) of the output at a path, or of a figure, run, table or report by name."""
        if output := output_at(Path(os.path.relpath(target)).as_posix()):
            return output
        for kind in ("figure", "run", "table", "report"):
            if self.has_output(kind, target):
                return kind, target
        names = [*self.config.figures, *self.tables, *self.runs]
        raise InputError(
            f"'{target}' is not a target, a figure or a run. {did_you_mean(Path(target).stem, names)}"
        )

    def subjects(self, report: str) -> list[tuple[str, str]]:
        """Return (kind, name) of each run and figure that the named report is about."""
        if own := self.config.reports.get(report):
            runs, figures = filter(None, [own.run, *own.runs]), filter(None, [own.figure])
            return [*(("run", name) for name in dict.fromkeys(runs)), *(("figure", name) for name in figures)]
        if report == PAPER_REPORT:
            return [("figure", name) for name in PAPER_FIGURES if name in self.config.figures]
        return [("figure" if report in self.config.figures else "run", report)]

    def files_behind(self, kind: str, name: str) -> list[str]:
        """Return the paths of the user's files whose content decides the stages of a named output.

        Those are its runs' sources, checkpoints and models, and any notebook, style or published numbers.
        """
        if not self.has_output(kind, name):
            return []
        files: list[str | None] = []
        if kind == "report":
            own, parts = self.config.reports.get(name), self.subjects(name)
            files += [own.notebook, *own.files] if own else []
        elif kind == "results":
            parts = [("run", run) for run in self.wanted_runs()]
        elif kind in ("figure", "table"):
            display = self.display(kind, name)
            parts = [("run", run) for run in self.shown_runs(display)]
            files += [display.published, display.style if isinstance(display, Figure) else None]
        else:
            settings = self.runs[name]
            parts = [("run", settings.start_from)] if settings.start_from else []
            source = self.source(settings)
            files += [*((source.path, *source.needs) if source else ()), settings.checkpoint]
            files += [settings.model] if form_of_given_name(settings.model).brings_weights else []
        files += [file for part in parts for file in self.files_behind(*part)]
        return list(dict.fromkeys(filter(None, files)))

    def own_keys(self, name: str) -> Collection[str]:
        """Return the dotted keys that the named run, its bases or its sweep set."""
        base, swept = self._origins[name]
        return flatten_settings(self._overrides(base)) | swept

    def earlier_runs(self, settings: Settings) -> list[Settings]:
        """Return the settings of the run that a run starts from, then those of its start, and so on."""
        start = self.runs.get(settings.start_from or "")
        return [start, *self.earlier_runs(start)] if start else []

    def wanted_runs(self) -> list[str]:
        """Return the names of the runs that the config asks for, with one name for each seed.

        These are the runs that the default figures and tables show, and the other runs under `runs`, less
        those that serve only as the starting point of a shown sweep.
        """
        displays = [self.display(*each) for each in self.default_outputs() if each[0] in ("figure", "table")]
        bases = {variant.base for display in displays for _, variant in self._shown_variants(display)}
        others = [self._variant(name) for name in self._own_runs or self.config.runs if name not in bases]
        names = [name for display in displays for name in self.shown_runs(display)]
        return list(dict.fromkeys([*names, *(name for variant in others for name in variant.names)]))

    def variants(self, display: Display, series: Series) -> list[Variant]:
        """Return the run that `series` names, under each combination of a figure's or table's swept values.

        Settings that the series fixes are not swept. Each resulting run is also added to `self.runs`.
        """
        if series.run not in self._origins:
            raise InputError(f"there is no run '{series.run}'. {did_you_mean(series.run, self.runs)}")
        base, fixed = self._origins[series.run]
        fixed = fixed | series.settings
        free = {key: values for key, values in display.sweep.items() if key not in fixed}
        swept = (coerce_swept_values(self._schema.run, fixed | each) for each in combinations(free))
        # The keys go in the sweep's order, so that a run has one name however it is asked for.
        order = list(dict.fromkeys([*display.sweep, *fixed]))
        return [self._variant(base, *((key, each[key]) for key in order)) for each in swept]

    def baseline(self, display: Display, variant: Variant) -> tuple[str, ...]:
        """Return the names, one for each seed, of the run that a figure subtracts from `variant`.

        `variant` is one swept run of the figure. Return () if `display` is a table or has no `baseline`.
        """
        if not (isinstance(display, Figure) and display.baseline):
            return ()
        if isinstance(display.baseline, str):
            return self.variants(Display(), Series(run=display.baseline))[0].names
        changed = variant.swept | display.baseline
        run = str(changed.pop(RUN_KEY, variant.base))
        return self.variants(display, Series(run=run, settings=changed))[0].names

    def preset_title(self, name: str) -> str:
        """Return what the named run's preset is called in outputs: "paper", "paper (modified)" or "custom".

        Only a run that is just as it is shipped gets the bare name, so that no other run can pass for it.
        """
        settings = self.runs[name]
        if self.signature(name) in _shipped_signatures().get(settings.preset, ""):
            return settings.preset
        preset, ancestry = read_preset(settings.preset), self._ancestry(self._origins[name][0])
        shipped_names = {*preset["data"], *preset.get("runs", {})}
        stems_from_shipped = settings.data in preset["data"] and not shipped_names.isdisjoint(ancestry)
        return f"{settings.preset} (modified)" if stems_from_shipped else CUSTOM_PRESET

    def signature(self, name: str) -> str:
        """Return a hash of a run's name and settings, less those that a faithful reproduction may change.

        Those are the two seeds, the number of parallel jobs, and whether the smoothed classifier is attacked.
        """
        free = {"seed": 0, "split_seed": 0, "certify": {"shards": None}, "attack": {"smoothed": False}}
        settings = merge_settings(certificate_settings(self.runs[name]), free)
        return hash_json([name.partition("-seed-")[0], settings])[:10]

    def data_title(self, settings: Settings) -> str:
        """Return what a run's data are called in outputs, such as "MNIST".

        Other data that go under a built-in set's name never get just that set's title.
        """
        source, official = self.source(settings), CATALOG.get(settings.data)
        if source is None:
            return CATALOG[settings.data].title
        if source.title and not (official and source.title.casefold() == official.title.casefold()):
            return source.title
        name = Path(source.path).resolve().name
        return f"{name} (stand-in for {official.title})" if official else name

    def display(self, kind: str, name: str) -> Display:
        """Return the named figure or table. `kind` is "figure" or "table"."""
        return self.config.figures[name] if kind == "figure" else self.tables[name]

    def shown_curves(self, display: Display) -> list[tuple[str, str]]:
        """Return (run, curve) for each curve that a figure or a table shows or subtracts, under each seed."""
        return [
            (run, curve)
            for series, variant in self._shown_variants(display)
            for run in (*variant.names, *self.baseline(display, variant))
            for curve in series.curves or display.curves
        ]

    def shown_runs(self, display: Display) -> list[str]:
        """Return the names of the runs that a figure or a table shows or subtracts, one for each seed."""
        return list(dict.fromkeys(run for run, _ in self.shown_curves(display)))

    def _shown_variants(self, display: Display) -> list[tuple[Series, Variant]]:
        """Return each swept run that a figure or a table shows, with the entry that asks for it."""
        return [
            (series, variant)
            for panel in display.all_panels
            for series in panel.runs
            for variant in self.variants(display, series)
        ]

    def _complete_table(self, name: str, table: Table) -> Table:
        """Return the table, with any runs, sweep, radii and labels that it lacks taken from its `figure`."""
        if table.figure is None:
            return table
        if (figure := self.config.figures.get(table.figure)) is None:
            nearest = did_you_mean(table.figure, self.config.figures)
            raise InputError(f"In table '{name}': there is no figure '{table.figure}'. {nearest}")
        runs = tuple(each.model_copy(update={"curves": None}) for p in figure.all_panels for each in p.runs)
        taken = {"runs": runs, "sweep": figure.sweep, "radii": figure.radii, "labels": figure.labels}
        return table.model_copy(update={k: v for k, v in taken.items() if k not in table.model_fields_set})

    def _add_runs_of_displays(self) -> None:
        """Add to `self.runs` every run that a figure or a table sweeps over, or takes as a baseline.

        Warn if the runs of one figure or table get different tuned defaults, since they then differ in more
        than the config says.
        """
        displays: dict[str, Display] = {
            f"figure '{name}'": each for name, each in self.config.figures.items()
        }
        displays |= {f"table '{name}'": each for name, each in self.tables.items()}
        listed = []
        for where, display in displays.items():
            own = [series for panel in display.all_panels for series in panel.runs]
            with locating_errors(where):
                self._check_run_count(display, own)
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

    def _check_run_count(self, display: Display, series: list[Series]) -> None:
        """Raise InputError if a figure or table has no runs, too many, or both `runs` and `panels`.

        `series` holds its entries for runs, from all its panels.
        """
        if not series or (isinstance(display, Figure) and display.runs and display.panels):
            raise InputError(
                f"give either `runs` or `{'panels' if isinstance(display, Figure) else 'figure'}`."
            )
        repeats = sum(len(self._variant(s.run).names) if s.run in self.config.runs else 1 for s in series)
        if (size := repeats * math.prod(map(len, display.sweep.values()))) > MOST_RUNS_IN_A_FIGURE:
            raise InputError(
                f"the sweep makes {size:,} runs, and the limit is {MOST_RUNS_IN_A_FIGURE}. Split it."
            )

    def _add_variant(self, base: str, *changes: tuple[str, Any]) -> Variant:
        """Add the run `base` with these (dotted key, value) changes to `self.runs`, once for each seed.

        Each is called NAME-seed-N. NAME itself is added too, and stands for the first seed. Return a
        `Variant` with the names for the seeds, or with just NAME if the run lists no seeds.
        """
        swept = dict(changes)
        name = swept_name(base, swept)
        overrides = overridden(self._overrides(base), nest_dotted_keys(swept))
        seeds = overrides.pop("seeds", ())
        if len(seeds) > MOST_RUNS_IN_A_FIGURE:
            raise InputError(f"Run '{name}' has {len(seeds):,} seeds; the limit is {MOST_RUNS_IN_A_FIGURE}.")
        repeats = {f"{name}-seed-{seed}": {"seed": seed} for seed in seeds if "seed" not in swept}
        for each, seeded in {name: next(iter(repeats.values()), {}), **repeats}.items():
            settings = self._resolve_settings(each, self._ancestry(base), merge_settings(overrides, seeded))
            if self.runs.setdefault(each, settings) != settings:
                raise InputError(f"Two different runs would be called '{each}'. Rename the one in `runs`.")
            self._origins.setdefault(each, (base, swept if each == name else swept | seeded))
        return Variant(base, swept, tuple(repeats) or (name,))

    def _ancestry(self, name: str) -> list[str]:
        """Return the names of the runs that a run inherits from by `base`, remotest first, then its own."""
        names = [name]
        while base := self.config.runs[names[0]].base:
            if base not in self.config.runs:
                raise InputError(
                    f"Run '{names[0]}' has the unknown base '{base}'. {did_you_mean(base, self.config.runs)}"
                )
            if base in names:
                raise InputError(f"Run '{name}' is, through `base`, its own base. Break the circle.")
            names.insert(0, base)
        return names

    def _overrides(self, name: str) -> Json:
        """Return the settings that the config's `runs` give the named run, over those of its bases."""
        names = self._ancestry(name)
        given = (self.config.runs[each].model_dump(exclude_unset=True, exclude={"base"}) for each in names)
        return reduce(overridden, given, {})

    def _resolve_settings(self, name: str, ancestry: list[str], overrides: Json) -> Settings:
        """Return a run's full, checked settings, from the `overrides` that it and its bases give.

        `ancestry` names the runs that it inherits from and then itself.
        """
        start = self._start_of(name, overrides["start_from"]) if overrides.get("start_from") else None
        earlier = [start, *self.earlier_runs(start)] if start else []
        with locating_errors(f"run '{name}'"):
            values, recipe = layered_settings(self.config, ancestry, overrides, earlier)
            settings = validate(self._schema.settings, values)
            certifier_settings(settings.certify, settings.certify.method)
            check_settings(settings)
            if earlier:
                here = self.data_location(settings)
                check_start(settings, earlier, [each for each in earlier if self.data_location(each) == here])
        if recipe:
            self._recipes[name] = recipe
        return settings

    def _start_of(self, name: str, start: str) -> Settings:
        """Return the settings of the run `start`, which the run `name` starts from. Resolve it if need be."""
        if name in self._waiting:
            raise InputError(f"Run '{name}' is, through `start_from`, its own start. Break the circle.")
        named = start if start in self.config.runs else start.partition("-seed-")[0]
        if named in self.config.runs:
            self._waiting.append(name)
            self._variant(named)
            self._waiting.pop()
        if named not in self.config.runs or start not in self.runs:
            nearest = did_you_mean(start, self.config.runs)
            raise InputError(f"Run '{name}' starts from '{start}', which is not in `runs`. {nearest}")
        return self.runs[start]


def config_schema(*methods: str) -> Schema:
    """Return the pydantic models that validate a config, including the keys of each certification method.

    Those are the built-in methods and `methods`, which may name a user's own as `module:name`.
    """
    models = list(dict.fromkeys(certifier_class(method).Settings for method in (*CERTIFIERS, *methods)))
    return schema_with_certifiers(
        *(a for a in models if not any(b is not a and issubclass(b, a) for b in models))
    )


def has_own_certifier(values: Json) -> bool:
    """Return whether a raw config names a user's certifier, so that validating it imports user code."""
    return any(method not in CERTIFIERS for method in _certifier_names_in(values))


def certificate_settings(settings: Settings) -> Json:
    """Return a run's settings as JSON, as its certificate lists them."""
    listed, method = stored_form(settings, complete=True), settings.certify.method
    listed.pop("export", None)
    if method not in CERTIFIERS:
        listed["certify"] |= certifier_settings(settings.certify, method).model_dump(mode="json")
    return listed


@cache
def _shipped_signatures() -> Json:
    """Return, by preset, a hash of the name and settings of each shipped run, joined by spaces.

    They have a file of their own, since in a clone users edit the shipped config and presets themselves.
    """
    return read_json(SHIPPED_RUNS_FILE)


def _certifier_names_in(config: Json) -> Iterator[str]:
    """Yield the name of each certifier that a raw config mentions, before the config can be validated."""

    def names_within(value: Any, key: str = "") -> Iterator[str]:
        """Yield the certifiers' names at any depth in `value`, which stands under the dotted `key`."""
        if isinstance(value, dict):
            yield from (
                found for inner, each in value.items() for found in names_within(each, f"{key}.{inner}")
            )
        elif isinstance(value, list | tuple):
            yield from (found for each in value for found in names_within(each, key))
        elif isinstance(value, str) and key.endswith(".certify.method"):
            yield value

    return names_within({key: value for key, value in config.items() if key != "user"})


def _normalise(value: Any) -> Any:
    """Return a raw config with its keys as strings, the text "null" as None, and empty sections dropped.

    YAML and `--config` give all three in other forms.
    """
    if isinstance(value, Mapping):
        sections = {*Config.model_fields} - {"preset", "seed", "split_seed", "model", "sigma", "data_dir"}
        return {str(k): _normalise(v) for k, v in value.items() if v is not None or k not in sections}
    if isinstance(value, list | tuple):
        return [_normalise(item) for item in value]
    return None if value in ("null", "None", "~") else value
