"""The stages that runs, figures and reports need. Equal stages have equal ids, and so are shared."""

import os
from functools import cache
from pathlib import Path

from pacsmooth.bundle import BUNDLE
from pacsmooth.data.fingerprint import fingerprint
from pacsmooth.nets.architectures import MODELS
from pacsmooth.planning import cost
from pacsmooth.planning.study import PAPER_REPORT, Study, deltas, panels, show
from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.files import Json, hash_file
from pacsmooth.runtime.user_code import hash_source
from pacsmooth.settings.config import Settings
from pacsmooth.settings.sections import Descent, Section
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage, new_stage

FINGERPRINTS = Path(".snakemake/fingerprints")
PAPER_FIGURES = tuple(f"fig{number}" for number in range(1, 10))


class Plan:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._fingerprint = cache(lambda path: fingerprint(path, FINGERPRINTS))
        self._hash_source = cache(lambda model: None if model in MODELS else hash_source(model, Path()))
        self.run = cache(self._run)
        self.figure = cache(self._figure)

    def default_targets(self) -> list[str]:
        """Every figure, or every run if there are none."""
        config = self.study.config
        kind, names = ("figure", config.figures) if config.figures else ("run", config.runs)
        return [outputs.PATTERNS[kind][0].format(name=name) for name in names]

    def target(self, target: str) -> Stage:
        """The stage behind a named output's path, or behind the bare name of a run or figure."""
        path = Path(os.path.relpath(target)).as_posix().removesuffix("/")
        for kind, patterns in outputs.PATTERNS.items():
            for start, end in (pattern.split("{name}") for pattern in patterns):
                if path.startswith(start) and path.endswith(end):
                    stage: Stage = getattr(self, kind)(path.removeprefix(start).removesuffix(end))
                    return stage
        if target in self.study.config.figures:
            return self.figure(target)
        if target in self.study.runs:
            return self.run(target)
        names = [*self.study.config.figures, *self.study.runs]
        raise InputError(
            f"'{target}' is not a target, a figure or a run. {suggest(Path(target).stem, names)}"
        )

    def report(self, name: str) -> Stage:
        figures = self.study.config.figures
        if name == PAPER_REPORT:
            kind, parents = "paper", [self.figure(each) for each in PAPER_FIGURES if each in figures]
        elif name in figures:
            kind, parents = "figure", [self.figure(name)]
        elif name in self.study.runs:
            kind, parents = "run", [self.run(name)]
        else:
            names = [PAPER_REPORT, *figures, *self.study.runs]
            raise InputError(f"There is no run or figure '{name}' to report on. {suggest(name, names)}")
        notebook = hash_file(BUNDLE / "notebooks" / f"{kind}.ipynb")
        return new_stage("report", name, {"name": name, "kind": kind, "notebook": notebook}, *parents)

    def _figure(self, name: str) -> Stage:
        if (figure := self.study.config.figures.get(name)) is None:
            raise InputError(f"There is no figure '{name}'. {suggest(name, self.study.config.figures)}")
        parents: dict[str, Stage] = {}

        def point(run: str, curve: str) -> Json:
            settings = self.study.runs[run]
            stage = self._pgd(settings) if curve == "pgd" else [self.run(run)]
            parents.update({each.id: each for each in stage})
            labels = {
                "preset": self.study.preset_title(run),
                "data": self.study.data_title(settings),
                "seed": settings.seed,
            }
            return {"run": run, "stages": [each.id for each in stage], **labels}

        drawn = [
            {
                "title": panel.title,
                "series": [
                    {"base": series.run, "swept": variant.swept, "curve": curve}
                    | {"seeds": [point(run, curve) for run in variant.names]}
                    for series in panel.runs
                    for variant in self.study.variants[name, series.run]
                    for curve in series.curves or figure.curves
                ],
            }
            for panel in panels(figure)
        ]
        return new_stage(
            "figure", name, {"name": name, "caption": figure.caption, "panels": drawn}, *parents.values()
        )

    def _run(self, name: str) -> Stage:
        if (settings := self.study.runs.get(name)) is None:
            raise InputError(f"There is no run '{name}'. {suggest(name, self.study.runs)}")
        labels = {
            "run": name,
            "preset": self.study.preset_title(name),
            "data": self.study.data_title(settings),
        }
        return new_stage(
            "run", name, {**labels, "settings": settings.model_dump(mode="json")}, self._bound(settings)
        )

    def _bound(self, settings: Settings) -> Stage:
        posterior, certify, attack = self._posterior(settings), settings.certify, settings.attack
        parents = self._trials(settings, "sample", certify.trials, posterior)
        parents += self._trials(settings, "test", certify.test_trials, posterior)
        parents += self._trials(settings, "holdout", certify.holdout_trials, posterior.prior)
        if attack.smoothed:
            fields = {"subset": "test", "sigma": settings.sigma, "radii": list(certify.radii)}
            fields |= {"examples": attack.smoothed_examples, "weight_draws": attack.smoothed_examples}
            fields |= {"steps": attack.smoothed_steps, **_only(attack, "noise_draws", "votes")}
            parents += _sharded("attack", "smoothed", fields, posterior, certify.shards)
        fields = {"deltas": deltas(settings), "simultaneous": settings.bound.simultaneous}
        return new_stage("bound", certify.method, fields, *parents)

    def _pgd(self, settings: Settings) -> list[Stage]:
        fields = {"subset": "sample", "sigma": 0, "noise_draws": 1, "votes": 1}
        fields |= _only(settings.certify, "radii") | _only(
            settings.attack, "steps", "examples", "weight_draws"
        )
        return _sharded("attack", "pgd", fields, self._posterior(settings), settings.certify.shards)

    def _trials(self, settings: Settings, subset: str, trials: int, weights: Stage) -> list[Stage]:
        certify = settings.certify
        fields = {"subset": subset, "sigma": settings.sigma, **_only(certify, "radii", "precision")}
        if certify.method == "algorithm1" and subset != "holdout":
            fields |= _only(certify, "method", "weight_draws", "selection_votes", "votes", "vote_alpha")
        else:
            fields |= {"method": "sequential", "trials": trials, **_only(certify, "alpha", "max_votes")}
        shards = certify.shards if subset == "sample" else None
        return _sharded("trials", f"{subset}-{fields['method']}", fields, weights, shards) if trials else []

    def _posterior(self, settings: Settings) -> Stage:
        posterior = settings.posterior
        fields = {
            "std": settings.prior.std,
            "train": _train(settings),
            "descent": _descent(posterior, settings),
        }
        prefix = f"std{show(settings.prior.std)}-kl{show(posterior.kl_weight)}"
        return new_stage("posterior", prefix, fields, self._prior(settings))

    def _prior(self, settings: Settings) -> Stage:
        prior, data = settings.prior, self._data(settings)
        learned = prior.kind == "learned"
        if settings.tuning_examples and not learned:
            raise InputError("'tuning_examples' come from the prior's share, and a random prior has none.")
        split = {"seed": settings.split_seed, "share": prior.share if learned else 0}
        fields: Json = {
            "model": settings.model,
            "source": self._hash_source(settings.model),
            "seed": settings.seed,
        }
        fields["split"] = split | {"tuning_examples": settings.tuning_examples}
        name = settings.model.rpartition(":")[2]
        if not learned:
            return new_stage("random_prior", name, fields, data)
        train = _train(settings)
        fields |= {"train": train, "descent": _descent(prior, settings, "kind", "share", "std")}
        return new_stage(
            "prior", f"{name}-sigma{show(train['sigma'])}-radius{show(train['radius'])}", fields, data
        )

    def _data(self, settings: Settings) -> Stage:
        name, source = settings.data, self.study.source(settings)
        if source is None:
            context = {"name": name, "data_dir": self.study.config.data_dir}
            return new_stage("data", name, {"official": name}, context=context)
        fields = {
            "content": self._fingerprint(source.path),
            **_only(source, "resize", "channels", "test_share"),
        }
        return new_stage("data", "source", fields, context={"name": name, "path": source.path})


def _only(section: Section, *names: str) -> Json:
    return section.model_dump(mode="json", include=set(names))


def _train(settings: Settings) -> Json:
    """The training's settings, less those that have no effect and so must not reach the hash."""
    train = settings.train.model_dump(mode="json")
    if train["sigma"] is None:
        train["sigma"] = settings.sigma
    if train["consistency"]:
        train["noise_draws"] = max(2, train["noise_draws"])
    unused = {"steps": not train["radius"], "noise_draws": not train["sigma"]}
    return {key: value for key, value in train.items() if not unused.get(key)}


def _descent(descent: Descent, settings: Settings, *others: str) -> Json:
    unused = {"warmup_epochs": not settings.train.radius, "decay_epochs": descent.schedule != "steps"}
    return descent.model_dump(mode="json", exclude={*others, *(key for key in unused if unused[key])})


def _sharded(kind: str, prefix: str, fields: Json, parent: Stage, shards: int | None) -> list[Stage]:
    count = shards or cost.shards_for(new_stage(kind, prefix, fields, parent))
    return [
        new_stage(kind, f"{prefix}-{shard + 1}of{count}", fields | {"shard": shard, "shards": count}, parent)
        for shard in range(count)
    ]
