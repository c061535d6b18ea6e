"""The stages that runs, figures and reports need. Equal stages have equal ids, and so are shared."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.certifying.lookup import certifier_class, sequential_method
from pacsmooth.certifying.scheduled import ScheduleSettings
from pacsmooth.data.fingerprint import CACHE, fingerprint
from pacsmooth.planning.code import Code
from pacsmooth.planning.displays import Locate, figure_settings, table_settings
from pacsmooth.planning.export import plan_export
from pacsmooth.planning.stager import Stager
from pacsmooth.planning.starts import Origin, origin_of
from pacsmooth.planning.study import PAPER_REPORT, Study, certifier_settings, shown
from pacsmooth.runtime.errors import InputError, located, suggest
from pacsmooth.runtime.files import Json, hash_file, hash_json
from pacsmooth.settings import stages
from pacsmooth.settings.choices import MODELS, runs_users_code
from pacsmooth.settings.config import Settings, Source
from pacsmooth.settings.displays import Display
from pacsmooth.settings.fields import as_text
from pacsmooth.settings.sections import Budget, Descent, Train
from pacsmooth.settings.stored import narrowed, stored
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage, S, Stage
from pacsmooth.store.store import RECORD

PAPER_FIGURES = tuple(f"fig{number}" for number in range(1, 10))

C = TypeVar("C", bound=Display)
D = TypeVar("D", bound=Descent)


class Plan(Stager):
    def __init__(self, study: Study, code: Code | None = None) -> None:
        super().__init__(code)
        self.study = study
        self.content_of_source: Callable[[str], str] = cache(lambda path: fingerprint(path, CACHE))
        self.run = cache(self._run)
        self.figure = cache(self._figure)

    def default_targets(self) -> list[str]:
        return [outputs.PATTERNS[kind][0].format(name=name) for kind, name in self.study.default_outputs()]

    def target(self, target: str) -> AnyStage:
        """The stage behind a named output's path, or behind the bare name of a run or figure."""
        path = Path(os.path.relpath(target)).as_posix().removesuffix("/")
        for kind, patterns in outputs.PATTERNS.items():
            for start, end in (pattern.split("{name}") for pattern in patterns):
                if path.startswith(start) and path.endswith(end):
                    return self.named(kind, path.removeprefix(start).removesuffix(end))
        if target in self.study.config.figures:
            return self.figure(target)
        if target in self.study.runs:
            return self.run(target)
        if target in self.study.tables:
            return self.named("table", target)
        names = [*self.study.config.figures, *self.study.tables, *self.study.runs]
        raise InputError(
            f"'{target}' is not a target, a figure or a run. {suggest(Path(target).stem, names)}"
        )

    def named(self, kind: str, name: str) -> AnyStage:
        if kind == "report":
            return self.report(name)
        if kind == "export":
            run, settings = self.run(name), self.study.runs[name]
            return plan_export(self, run, settings.export, settings.certify.shards)
        if kind == "table":
            return self._display(kind, name, self.study.tables, table_settings)
        if kind == "results":
            if name != outputs.ALL_RUNS:
                raise InputError(
                    f"There is no results/{name}.csv. All runs are in results/{outputs.ALL_RUNS}.csv."
                )
            return self.stage(
                name, stages.ResultsSettings(name=name), *map(self.run, self.study.wanted_runs())
            )
        return self.run(name) if kind == "run" else self.figure(name)

    def report(self, name: str) -> Stage[stages.ReportSettings]:
        figures = self.study.config.figures
        parents: list[AnyStage]
        if name == PAPER_REPORT:
            subject, parents = "paper", [self.figure(each) for each in PAPER_FIGURES if each in figures]
        elif name in figures:
            subject, parents = "figure", [self.figure(name)]
        elif name in self.study.runs:
            subject, parents = "run", [self.run(name)]
        else:
            names = [PAPER_REPORT, *figures, *self.study.runs]
            raise InputError(f"There is no run or figure '{name}' to report on. {suggest(name, names)}")
        templates = (BUNDLE / "notebooks" / f"{subject}.ipynb", PACKAGE / "reports" / "report.css")
        fields = {"name": name, "kind": subject, "notebook": hash_json(list(map(hash_file, templates)))}
        return self.stage(name, stages.ReportSettings.model_validate(fields), *parents)

    def _figure(self, name: str) -> Stage[stages.FigureSettings]:
        return self._display("figure", name, self.study.config.figures, figure_settings)

    def _display(
        self, kind: str, name: str, known: Mapping[str, C], settings_of: Callable[[Study, str, C, Locate], S]
    ) -> Stage[S]:
        if name not in known:
            raise InputError(f"There is no {kind} '{name}'. {suggest(name, known)}")
        parents: dict[str, AnyStage] = {}

        def locate(run: str, curve: str) -> stages.Repeat:
            settings = self.study.runs[run]
            holders: list[AnyStage] = [*self._pgd(settings)] if curve == "pgd" else [self.run(run)]
            parents.update({each.id: each for each in holders})
            return stages.Repeat(
                run=run,
                stages=tuple(each.id for each in holders),
                preset=self.study.preset_title(run),
                data=self.study.data_title(settings),
                seed=settings.seed,
            )

        with located(f"{kind} '{name}'"):
            own = settings_of(self.study, name, known[name], locate)
        return self.stage(name, own, *parents.values())

    def _run(self, name: str) -> Stage[stages.RunSettings]:
        if (settings := self.study.runs.get(name)) is None:
            raise InputError(f"There is no run '{name}'. {suggest(name, self.study.runs)}")
        preset, data = self.study.preset_title(name), self.study.data_title(settings)
        own = stages.RunSettings(run=name, preset=preset, data=data, settings=shown(settings))
        return self.stage(name, own, self._bound(settings))

    def _bound(self, settings: Settings) -> Stage[stages.BoundSettings]:
        weights, certify, attack = self._certified(settings), settings.certify, settings.attack
        is_holdout = certify.route == "holdout"
        parents: list[AnyStage] = [*self._trials(settings, "holdout" if is_holdout else "sample", weights)]
        if certify.per_class:
            count = 1 if certify.minutes or certify.passes else dict(certify)["trials"]
            parents += self._trials(settings, parents[0].settings.subset, weights, count, by_class=True)
        if certify.test_trials and not _split(settings).unseen:
            parents += self._trials(settings, "test", weights, certify.test_trials)
        if certify.holdout_trials and not is_holdout:
            parents += self._trials(settings, "holdout", weights.prior, certify.holdout_trials)
        if attack.smoothed:
            smoothed = stages.AttackSettings(
                subset="test",
                sigma=settings.sigma,
                radii=certify.radii,
                norm=certify.norm,
                steps=attack.smoothed_steps,
                examples=attack.smoothed_examples,
                weight_draws=attack.smoothed_examples,
                noise_draws=attack.noise_draws,
                votes=attack.votes,
            )
            parents += self.sharded("smoothed", smoothed, certify.shards, weights)
        deltas = certifier_class(certify.method).deltas(settings.bound)
        if is_holdout:
            deltas = {"delta": round(sum(deltas.values()), 15)}
        own = stages.BoundSettings(deltas=deltas, simultaneous=settings.bound.simultaneous)
        return self.stage(_short(certify.method), own, *parents)

    def _pgd(self, settings: Settings) -> list[Stage[stages.AttackSettings]]:
        unsmoothed = stages.AttackSettings(
            subset="sample",
            sigma=0,
            radii=settings.certify.radii,
            norm=settings.certify.norm,
            steps=settings.attack.steps,
            examples=settings.attack.examples,
            weight_draws=settings.attack.weight_draws,
            noise_draws=1,
            votes=1,
        )
        return self.sharded("pgd", unsmoothed, settings.certify.shards, self._certified(settings))

    def _trials(
        self,
        settings: Settings,
        subset: stages.Subset,
        weights: AnyStage,
        trials: int | None = None,
        by_class: bool = False,
    ) -> list[Stage[stages.TrialSettings]]:
        """Beside a run's main trials, `trials` replaces the certifier's own setting of that name."""
        certify = settings.certify
        method = (
            sequential_method(dict(certify)["classifier_votes"]) if subset == "holdout" else certify.method
        )
        own = certifier_settings(certify, method)
        if trials and "trials" in dict(own):
            own = narrowed(own, trials=trials)
        if is_piloted := not trials and (certify.minutes or certify.passes):
            own = narrowed(own, "trials")
        elif subset != "holdout" and isinstance(own, ScheduleSettings):
            own = narrowed(own, vote_scale=own.vote_scale or 1)
        whole = stages.TrialSettings(
            subset=subset,
            sigma=settings.sigma,
            radii=certify.radii,
            norm=certify.norm,
            by_class=by_class,
            method=method,
            precision=certify.precision,
            **stored(own),
        )
        prefix, parents = f"{'classes' if by_class else subset}-{_short(method)}", [weights]
        if is_piloted:
            budget = Budget(minutes=certify.minutes, passes=certify.passes)
            parents.append(self.stage(prefix, stages.PilotSettings(budget=budget, trials=whole), weights))
        return self.sharded(prefix, whole, None if trials and not by_class else certify.shards, *parents)

    def _certified(self, settings: Settings) -> AnyStage:
        return self._prior(settings) if settings.certify.route == "holdout" else self._posterior(settings)

    def _posterior(self, settings: Settings) -> Stage[stages.PosteriorSettings]:
        std, posterior = settings.prior.std, settings.posterior
        own = stages.PosteriorSettings(std=std, train=_train(settings), descent=_descent(posterior, settings))
        return self.stage(f"std{as_text(std)}-kl{as_text(posterior.kl_weight)}", own, self._prior(settings))

    def _prior(self, settings: Settings) -> AnyStage:
        prior, origin = settings.prior, origin_of(settings)
        data, prefix = self._data(settings, origin), _short(origin.model)
        fields: Json = {
            "model": origin.model,
            "source": None,
            "seed": settings.seed,
            "split": _split(settings),
        }
        fields |= {"start": origin.start, "mean": settings.mean, "std": settings.std}
        if origin.hub and not (settings.mean or settings.std):
            fields |= {"mean": origin.hub.mean, "std": origin.hub.std}
        own: stages.PriorSettings
        if origin.start and not prior.epochs:
            own = stages.GivenPriorSettings(**fields)
        elif prior.kind == "learned":
            train, descent = _train(settings), _descent(prior, settings, "kind", "share", "std")
            own = stages.LearnedPriorSettings(**fields, train=train, descent=descent)
            prefix += f"-sigma{as_text(train.sigma)}-radius{as_text(train.radius)}"
        elif settings.tuning_examples:
            raise InputError("'tuning_examples' come from the prior's share, and a random prior has none.")
        else:
            own = stages.RandomPriorSettings(**fields)
        if runs_users_code(origin.model):
            MODELS.check(settings.model)
            # Format 1 named a user's model by its bytes. What it stored is kept while those are the same.
            source = MODELS.code(settings.model).byte_hash
            earlier = self.stage(prefix, own.model_copy(update={"source": source}), data)
            if (outputs.STORE / earlier.id / RECORD).exists():
                return earlier
        return self.stage(prefix, own, data, context={"start": str(origin.path)} if origin.path else None)

    def official_name(self, settings: Settings) -> str | None:
        return None if self.study.source(settings) else settings.data

    def _data(self, settings: Settings, origin: Origin) -> Stage[stages.DataSettings]:
        source, official = self.study.source(settings) or Source(path=""), self.official_name(settings)
        fitted: Json = {"resize": source.resize, "channels": source.channels, "classes": source.classes}
        if hub := origin.hub:
            wanted = {
                "resize": hub.size,
                "channels": hub.channels,
                "classes": None if settings.prior.epochs else hub.classes,
            }
            fitted = {key: fitted[key] or wanted[key] for key in fitted}
            if not settings.prior.epochs and len(fitted["classes"]) != len(hub.classes):
                raise InputError(
                    f"{settings.model} has {len(hub.classes):,} classes. Name them all, in order."
                )
        if official:
            own = stages.DataSettings(
                official=official, **{key: value for key, value in fitted.items() if value}
            )
            return self.stage(
                official, own, context={"name": official, "data_dir": self.study.config.data_dir}
            )
        # A test part that is held back at random would have been seen.
        share = 0 if _split(settings).unseen else source.test_share
        own = stages.DataSettings(content=self.content_of_source(source.path), test_share=share, **fitted)
        return self.stage("source", own, context={"name": settings.data, "path": source.path})


def _split(settings: Settings) -> stages.Split:
    unseen, is_taken = (
        None if settings.unseen == "train" else settings.unseen,
        not settings.prior.epochs and settings.unseen,
    )
    return stages.Split(
        seed=settings.split_seed,
        share=settings.prior.share if settings.prior.kind == "learned" and not (unseen or is_taken) else 0,
        tuning_examples=settings.tuning_examples,
        unseen=unseen,
        spared=settings.spared_examples,
    )


def _short(choice: str) -> str:
    return choice.rpartition(":")[2]


def _train(settings: Settings) -> Train:
    train = settings.train
    sigma = settings.sigma if train.sigma is None else train.sigma
    draws = max(2, train.noise_draws) if train.consistency else train.noise_draws
    unused = {"steps": not train.radius, "noise_draws": not sigma, "paired_noise": not sigma or draws < 2}
    return narrowed(train, *(key for key in unused if unused[key]), sigma=sigma, noise_draws=draws)


def _descent(descent: D, settings: Settings, *others: str) -> D:
    unused = [] if descent.schedule == "steps" else ["decay_epochs", "decay_factor"]
    if not settings.train.radius:
        unused.append("warmup_epochs")
    return narrowed(descent, *others, *unused)
