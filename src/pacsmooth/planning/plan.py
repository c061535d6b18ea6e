"""Plan the stages that runs, figures and reports need. Equal stages have equal ids, and so are shared."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import TypeVar

from pacsmooth.bundle import BUNDLE, PACKAGE
from pacsmooth.certifying.majority import sequential_method
from pacsmooth.certifying.sequential import ScheduleSettings
from pacsmooth.data.fingerprint import source_fingerprints
from pacsmooth.data.official.catalog import CATALOG
from pacsmooth.data.tables.table import GROUP_AUTO, ColumnRoles
from pacsmooth.fingerprints.digests import CACHE_FOLDER
from pacsmooth.fingerprints.notebooks import hash_files, hash_notebook
from pacsmooth.nets.loading.forms import form_of_given_name, form_of_stored_name
from pacsmooth.nets.loading.model_form import FileForm, LocatedModel, existing_file
from pacsmooth.planning.code import Code
from pacsmooth.planning.cost.inspection import source_size, weight_names
from pacsmooth.planning.displays import Locate, figure_settings, table_settings
from pacsmooth.planning.export_plan import plan_export
from pacsmooth.planning.run_settings import certifier_settings
from pacsmooth.planning.shards import WorkflowShards
from pacsmooth.planning.side_curves import SideCurveChoice
from pacsmooth.planning.stager import Stager, sample_parents
from pacsmooth.planning.study import PAPER_REPORT, Study, certificate_settings
from pacsmooth.runtime.errors import InputError, did_you_mean, locating_errors
from pacsmooth.runtime.files import Json, hash_file, hash_json
from pacsmooth.settings import stages
from pacsmooth.settings.config import Settings, Source
from pacsmooth.settings.displays import Display
from pacsmooth.settings.fields import format_setting
from pacsmooth.settings.sections import Budget, Descent, Training
from pacsmooth.settings.split import Split
from pacsmooth.settings.stored import explicit_copy
from pacsmooth.stats.claim import divide_delta
from pacsmooth.stats.widths import check_layer_patterns
from pacsmooth.steps.bound import joint_bounds
from pacsmooth.steps.design import certifier_class, design_trials
from pacsmooth.store import formats, outputs
from pacsmooth.store.kinds import KINDS
from pacsmooth.store.run import Run
from pacsmooth.store.seen import is_written_by_pacsmooth
from pacsmooth.store.stage import AnyStage, Shards, Stage

C = TypeVar("C", bound=Display)
D = TypeVar("D", bound=Descent)
S = TypeVar("S", bound=stages.DisplaySettings)


@dataclass(frozen=True)
class CommandInputs:
    """What a command gives a plan beside a config, which has no keys for these."""

    # The function that hashes a source's content. The default keeps a cache of hashes on disk.
    hash_source: Callable[[str, ColumnRoles], list[str]] = field(
        default_factory=lambda: cache(partial(source_fingerprints, cache=CACHE_FOLDER))
    )
    # The named data set that the one source stands for.
    official: str | None = None
    # The parts that the user calls unseen, and the examples that the ledger reserves from the sample.
    unseen: tuple[str, ...] = ()
    reserved: tuple[int, ...] = ()


class Plan(Stager):
    """A plan gives the stage behind each of a study's outputs, with all its ancestors. It runs nothing.

    `run(name)` and `figure(name)` return the stage of a run and of a figure, and plan each only once.
    """

    def __init__(
        self,
        study: Study,
        code: Code | None = None,
        command: CommandInputs | None = None,
        targets: Collection[tuple[str, str]] | None = None,
        has_gpu: bool = False,
    ) -> None:
        """Prepare to work out which stages the outputs of `study`, a validated config, need. Nothing is run.

        `code` hashes the source code, by default that in the working folder. `command` holds the inputs of
        a command for which a config has no keys, and is None in the workflow. `has_gpu` says that
        the jobs will get a GPU.

        `targets` has (kind, name) of all the outputs that are asked for. A run then gets a test curve or a
        hold-out bound only if one of them uses it, or if the run's folder has it already. Without `targets`,
        every run gets both.
        """
        super().__init__(code, None if command else WorkflowShards(has_gpu))
        self.study, self._targets, self._has_gpu = study, targets, has_gpu
        self._command = command or CommandInputs()
        self._side_curves = SideCurveChoice(study, targets)
        self.run = cache(self._plan_run)
        self.figure = cache(self._plan_figure)

    def with_study(self, study: Study) -> "Plan":
        """Return a fresh plan for the same targets and device, under `study` and the present files."""
        return Plan(study, self.code, targets=self._targets, has_gpu=self._has_gpu)

    def with_targets(self, targets: Collection[tuple[str, str]] | None) -> "Plan":
        """Return a fresh plan of the same study, for the same device and for these `targets`."""
        return Plan(self.study, self.code, targets=targets, has_gpu=self._has_gpu)

    def default_targets(self) -> list[str]:
        """Return the paths that the workflow builds if no target is named."""
        return [outputs.PATTERNS[kind][0].format(name=name) for kind, name in self.study.default_outputs()]

    def target(self, target: str) -> AnyStage:
        """Return the stage behind an output's path, or behind the bare name of a figure, run or table."""
        return self.named(*self.study.output_called(target))

    def named(self, kind: str, name: str) -> AnyStage:
        """Return the stage of a named output: a run or one of its files, a figure, a table and so on."""
        if issubclass(KINDS[kind].settings, stages.RunFileSettings):
            return self._plan_run_file(kind, name)
        if kind == "report":
            return self.report(name)
        if kind == "export":
            run, settings = Run.of(self.run(name)), self.study.runs[name]
            sample, shards = self.sample_of(settings), settings.certify.shards
            return plan_export(self, run, sample, settings.export, shards).stage
        if kind == "table":
            return self._plan_display(kind, name, self.study.tables, table_settings)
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
        """Return the stage of the report on a run, a figure or the paper, or of a user's own notebook."""
        if name not in (names := self.study.output_names("report")):
            raise InputError(f"There is no run or figure '{name}' to report on. {did_you_mean(name, names)}")
        subjects, fields = self.study.subjects(name), Json(name=name)
        if own := self.study.config.reports.get(name):
            given = own.model_dump(mode="json", include={"run", "runs", "figure"}, exclude_defaults=True)
            with locating_errors(f"report '{name}'"):
                fields |= {"kind": "own", "path": own.notebook, "parameters": given | own.parameters}
                fields |= {"notebook": hash_notebook(own.notebook), "files": hash_files(own.files)}
                parents = [self.named(*each) for each in subjects]
        else:
            subject = "paper" if name == PAPER_REPORT else subjects[0][0]
            templates = (BUNDLE / "notebooks" / f"{subject}.ipynb", PACKAGE / "reports" / "report.css")
            fields |= {"kind": subject, "notebook": hash_json(list(map(hash_file, templates)))}
            parents = [self.named(*each) for each in subjects]
        return self.stage(name, stages.ReportSettings.model_validate(fields), *parents)

    def _plan_run_file(self, kind: str, name: str) -> AnyStage:
        """Return the stage that writes the named run's table of trials, or copies its prior or its posterior.

        Its parents are only what it needs, so asking for weights casts no vote.
        """
        run = Run.of(self.run(name))
        if kind == stages.TrialTableSettings.kind:
            return self.stage(name, stages.TrialTableSettings(name=name), *run.trials)
        if isinstance(form_of_stored_name(run.prior.settings.model), FileForm):
            raise InputError(f"The weights of '{name}' are those in its model's file. Take that file.")
        if kind == stages.PriorFileSettings.kind:
            return self.stage(name, stages.PriorFileSettings(name=name), run.prior)
        if not run.posterior:
            raise InputError(f"'{name}' takes the route holdout, so it has no posterior. Take its prior.")
        return self.stage(name, stages.PosteriorFileSettings(name=name), run.posterior)

    def _plan_figure(self, name: str) -> Stage[stages.FigureSettings]:
        """Return the stage of the named figure."""
        return self._plan_display("figure", name, self.study.config.figures, figure_settings)

    def _plan_display(
        self, kind: str, name: str, known: Mapping[str, C], settings_of: Callable[[Study, str, C, Locate], S]
    ) -> Stage[S]:
        """Return the stage of the figure or table `known[name]`, whose parents compute what it shows.

        `kind` is "figure" or "table". `settings_of` turns the config's entry into the stage's settings.
        """
        if name not in known:
            raise InputError(f"There is no {kind} '{name}'. {did_you_mean(name, known)}")
        parents: dict[str, AnyStage] = {}

        def locate(run: str, curve: str) -> stages.Repeat:
            """Return which stages hold a run's curve, and add those stages to the display's parents."""
            settings = self.study.runs[run]
            holders: list[AnyStage] = [*self._plan_pgd(settings)] if curve == "pgd" else [self.run(run)]
            parents.update({each.id: each for each in holders})
            return stages.Repeat(
                run=run,
                stages=tuple(each.id for each in holders),
                preset=self.study.preset_title(run),
                data=self.study.data_title(settings),
                seed=settings.seed,
            )

        with locating_errors(f"{kind} '{name}'"):
            own = settings_of(self.study, name, known[name], locate)
        runs = [Run.of(each) for each in parents.values() if each.is_a(stages.RunSettings)]
        parents |= {bound.id: bound for bound in joint_bounds(own, runs).values()}
        return self.stage(name, own, *parents.values())

    def versions_of_run(self, name: str) -> list[Stage[stages.RunSettings]]:
        """Return the named run's last stage under each choice of its test curve and its hold-out bound.

        The version with both comes first.
        """
        side = self._plan_side_trials(self._settings_of(name))
        choices = (each for count in range(len(side), -1, -1) for each in combinations(side.items(), count))
        return [self._plan_run_with(name, dict(each)) for each in choices]

    def _plan_run(self, name: str) -> Stage[stages.RunSettings]:
        """Return the last stage of the named run, with the trials on the side that it is to have."""
        side = self._plan_side_trials(self._settings_of(name))
        wanted = {
            curve: each for curve, each in side.items() if self._side_curves.includes(name, curve, each[0])
        }
        return self._plan_run_with(name, wanted)

    def _settings_of(self, name: str) -> Settings:
        """Return the settings of the named run, or raise InputError if the config has no such run."""
        if (settings := self.study.runs.get(name)) is None:
            raise InputError(f"There is no run '{name}'. {did_you_mean(name, self.study.runs)}")
        return settings

    def _plan_run_with(self, name: str, side: dict[str, Shards]) -> Stage[stages.RunSettings]:
        """Return the last stage of the named run, which publishes its bound with its titles and settings.

        `side` has, by curve, the shards of the trials that it gets beside those of its bound.
        """
        settings = self.study.runs[name]
        preset, data = self.study.preset_title(name), self.study.data_title(settings)
        own = stages.RunSettings(run=name, preset=preset, data=data, settings=certificate_settings(settings))
        return self.stage(name, own, self._plan_bound(settings, side))

    def _plan_side_trials(self, settings: Settings) -> dict[str, Shards]:
        """Return by curve the shards of a run's test trials and of its prior's hold-out trials, if any."""
        weights, certify, side = self._certified_weights(settings), settings.certify, dict[str, Shards]()
        if certify.test_trials and not _split_settings(settings).unseen:
            side["test"] = self._plan_trials(settings, "test", weights, certify.test_trials)
        if certify.holdout_trials and certify.route != "holdout":
            side["holdout"] = self._plan_trials(settings, "holdout", weights.prior, certify.holdout_trials)
        return side

    def _plan_bound(self, settings: Settings, side: dict[str, Shards]) -> Stage[stages.BoundSettings]:
        """Return the stage that computes a run's risk bound.

        Its parents are its own trials, the shards in `side`, and any attack on the smoothed classifier.
        """
        weights, certify, attack = self._certified_weights(settings), settings.certify, settings.attack
        is_holdout = certify.route == "holdout"
        parents: list[AnyStage] = [
            *self._plan_trials(settings, "holdout" if is_holdout else "sample", weights)
        ]
        if certify.per_class:
            count = 1 if certify.minutes or certify.passes else dict(certify)["trials"]
            parents += self._plan_trials(settings, parents[0].settings.subset, weights, count, by_class=True)
        parents += [shard for shards in side.values() for shard in shards]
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
            deltas = divide_delta(sum(deltas.values()), is_holdout=True)
        inequality = "kl" if is_holdout else settings.bound.inequality
        own = stages.BoundSettings(
            deltas=deltas,
            simultaneous=settings.bound.simultaneous,
            inequality=inequality,
            catoni_c=settings.bound.catoni_c if inequality == "catoni" else None,
            defers_holdout=bool(certify.holdout_trials) and not is_holdout and "holdout" not in side,
        )
        return self.stage(_without_module(certify.method), own, *parents)

    def _plan_pgd(self, settings: Settings) -> list[Stage[stages.AttackSettings]]:
        """Return the stages, one for each parallel job, of a PGD attack on the run's network without noise.

        The attacked examples come from those that the bound is computed on.
        """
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
        return self.sharded("pgd", unsmoothed, settings.certify.shards, self._certified_weights(settings))

    def _plan_trials(
        self,
        settings: Settings,
        subset: stages.Subset,
        weights: AnyStage,
        side_trials: int | None = None,
        by_class: bool = False,
    ) -> list[Stage[stages.TrialSettings]]:
        """Return the stages, one for each parallel job, of Monte Carlo trials of a network on `subset`.

        `weights` is the stage of its prior or posterior. `subset` is "test", or else the examples that the
        bound is computed on: "sample" for a PAC-Bayes bound, and "holdout" for a hold-out bound.
        `side_trials` is None for the main bound's trials, and else the number of trials in an extra set.
        `by_class` marks the set for the bounds of each class. Under a budget of minutes or passes, the main
        trials get a further parent, which chooses their number.
        """
        certify = settings.certify
        method = (
            sequential_method(dict(certify)["classifier_votes"]) if subset == "holdout" else certify.method
        )
        own = certifier_settings(certify, method)
        if is_piloted := not side_trials and (certify.minutes or certify.passes):
            own = explicit_copy(own, "trials")
        elif subset != "holdout" and isinstance(own, ScheduleSettings):
            own = explicit_copy(own, vote_scale=own.vote_scale or 1)
        is_given_model = subset == "holdout" and weights.is_a(stages.GivenPriorSettings)
        whole = design_trials(
            stages.TrialSettings,
            own,
            side_trials,
            subset=subset,
            sigma=settings.sigma,
            radii=certify.radii,
            norm=certify.norm,
            by_class=by_class,
            distinct=subset == "test" and certify.route == "holdout",
            noise_seed=settings.seed if is_given_model else None,
            paired_seed=settings.seed if certify.paired and not is_given_model else None,
            trial_seed=certify.trial_seed,
            method=method,
            precision=certify.precision,
        )
        prefix, parents = f"{'classes' if by_class else subset}-{_without_module(method)}", [weights]
        parents += sample_parents(subset, self.sample_of(settings))
        if is_piloted:
            budget = Budget(minutes=certify.minutes, passes=certify.passes)
            parents.append(self.stage(prefix, stages.PilotSettings(budget=budget, trials=whole), *parents))
        return self.sharded(prefix, whole, None if side_trials and not by_class else certify.shards, *parents)

    def sample_of(self, settings: Settings) -> Stage[stages.SampleSettings]:
        """Return the stage that chooses the examples for a run's bound, among those its prior never saw."""
        prior, group, recheck = self.prior_of(settings), self._group_setting(settings), None
        source = None if self._official_name(settings) else self.study.source(settings)
        if group and source and not prior.data.settings.by_evidence:
            roles = source.model_dump(include={"label", "split", "ignore"})
            recheck = stages.Recheck(content=self._source_hashes(settings)[0], **roles)
        elif not group and _starts_from_our_weights(prior):
            recheck = stages.Recheck()
        own = stages.SampleSettings(
            group=group, unseen=self._unseen_parts(settings), spared=self._command.reserved, recheck=recheck
        )
        return self.sample(own, prior, source.path if source else "")

    def _certified_weights(self, settings: Settings) -> AnyStage:
        """Return the stage whose weights a run certifies: its posterior, or for a hold-out its prior."""
        if settings.certify.route == "holdout":
            return self.prior_of(settings)
        prior, posterior = settings.prior, settings.posterior
        train = _effective_train(posterior.train or settings.train, settings.sigma)
        own = stages.PosteriorSettings(
            std=prior.std,
            layer_std=prior.layer_std,
            fan_in=prior.fan_in,
            train=train,
            descent=_effective_descent(posterior, train, "train"),
        )
        name = f"std{format_setting(prior.std)}-kl{format_setting(posterior.kl_weight)}"
        stage = self.stage(name, own, self.prior_of(settings))
        _check_layer_patterns(stage)
        return stage

    def prior_of(self, settings: Settings) -> AnyStage:
        """Return the stage of a run's prior: given, learned or random.

        A prior that an earlier release has stored keeps that release's id, so an upgrade trains nothing.
        """
        prior, form = settings.prior, form_of_given_name(settings.model)
        model = form.locate(settings.model)
        earlier = [self.prior_of(start) for start in self.study.earlier_runs(settings)[:1]]
        weights = existing_file(settings.checkpoint) if settings.checkpoint else model.weights
        fields: Json = {
            "model": model.name,
            **settings.model_dump(include={"model_settings", "input_size", "drop_stage"}),
            "source": None,
            "seed": settings.seed,
            "split": _split_settings(settings),
        }
        if earlier:
            weights, fields["start"] = None, stages.StartingWeights(config=model.config)
        elif weights:  # The file's content goes into the hash, and its path stays out.
            key = settings.checkpoint_key if settings.checkpoint else None
            fields["start"] = stages.StartingWeights(
                content=form.content_hash(weights), key=key, config=model.config
            )
        normalisation = settings if settings.mean or settings.std else model
        fields |= {"mean": normalisation.mean, "std": normalisation.std}
        prefix = _without_module(model.name)
        own: stages.PriorSettings
        if "start" in fields and not prior.epochs:
            trains_posterior = settings.certify.route != "holdout" and settings.posterior.epochs
            is_loaded = earlier or settings.checkpoint
            own = stages.GivenPriorSettings(**fields, may_lack_weights=bool(trains_posterior and is_loaded))
        elif prior.kind == "learned":
            train = _effective_train(settings.train, settings.sigma)
            descent = _effective_descent(prior, train, "kind", "share", "std", "layer_std", "fan_in")
            own = stages.LearnedPriorSettings(**fields, train=train, descent=descent)
            prefix += f"-sigma{format_setting(train.sigma)}-radius{format_setting(train.radius)}"
        elif settings.tuning_examples:
            raise InputError("'tuning_examples' come from the prior's share, and a random prior has none.")
        else:
            own = stages.RandomPriorSettings(**fields)
        context = {"start": str(weights)} if weights else None
        wanted = self.stage(prefix, own, self._plan_data(settings, model), *earlier, context=context)
        if wanted.is_a(stages.GivenPriorSettings) and settings.certify.route == "holdout":
            return wanted  # No training rests on this prior, so an older id would save nothing.
        return formats.prior_as_stored(wanted, outputs.STORE, self._source_hashes(settings))

    def _source_hashes(self, settings: Settings) -> list[str]:
        """Return the content hashes of a run's own data files, or [] for a built-in data set.

        The first is this release's hash. Any others are as earlier releases computed it.
        """
        source = None if self._official_name(settings) else self.study.source(settings)
        return self._command.hash_source(source.path, ColumnRoles.of(source)) if source else []

    def _unseen_parts(self, settings: Settings) -> tuple[str, ...]:
        """Return the names of the data's further parts that count as its test part, such as "val"."""
        return ("val",) if settings.unseen == "val" else self._command.unseen

    def _group_setting(self, settings: Settings) -> str | None:
        """Return the `group` setting that says which images are related, or None if each counts alone.

        Related images, such as one patient's, count once in a bound. As in the paper, each image counts alone
        in a built-in data set, and by default in other data that go under such a set's name.
        """
        source = self.study.source(settings)
        if not source or self._official_name(settings):
            return None
        return source.group or (None if settings.data in CATALOG else GROUP_AUTO)

    def _official_name(self, settings: Settings) -> str | None:
        """Return the name of the built-in data set that a run uses, or None for the user's own data."""
        return self._command.official if self.study.source(settings) else settings.data

    def _plan_data(self, settings: Settings, model: LocatedModel) -> Stage[stages.DataSettings]:
        """Return the stage of a run's data, fitted to the size, channels and classes that the model takes."""
        source, official = self.study.source(settings) or Source(path=""), self._official_name(settings)
        fitted: Json = {"resize": source.resize or model.size, "channels": source.channels or model.channels}
        is_trained_here = any(each.prior.epochs for each in (settings, *self.study.earlier_runs(settings)))
        fitted["classes"] = source.classes or (None if is_trained_here else model.classes)
        if model.classes and not is_trained_here and len(fitted["classes"]) != len(model.classes):
            raise InputError(f"{settings.model} has {len(model.classes):,} classes. Name them all, in order.")
        group = self._group_setting(settings)
        fitted["own_pixels"] = bool(group or fitted["resize"] or fitted["channels"])
        if official:
            own = stages.DataSettings(
                official=official, **{key: value for key, value in fitted.items() if value}
            )
            return self.stage(
                official, own, context={"name": official, "data_dir": self.study.config.data_dir}
            )
        # A test part that is held back at random would have been seen.
        share = 0 if _split_settings(settings).unseen else source.test_share
        fitted |= source.model_dump(include={"label", "split", "ignore"})
        fitted |= {"group": group, "by_evidence": bool(group), "unseen": self._unseen_parts(settings)}
        own = stages.DataSettings(content=self._source_hashes(settings)[0], test_share=share, **fitted)
        return self.stage("source", own, context={"name": settings.data, "path": source.path})


def _check_layer_patterns(posterior: Stage[stages.PosteriorSettings]) -> None:
    """Raise InputError if a pattern of the posterior's `layers` or `layer_std` matches no weight.

    The posterior's job checks this too, but only after the prior has trained.
    """
    layers, layer_std = posterior.settings.descent.layers, posterior.settings.layer_std
    if not (layers or layer_std):
        return
    if names := weight_names(
        posterior, source_size(posterior.data, may_inspect=True).as_seen_by(posterior).shape
    ):
        check_layer_patterns("posterior.layers", layers, names)
        check_layer_patterns("layer_std", layer_std, names)


def _starts_from_our_weights(prior: Stage[stages.PriorSettings]) -> bool:
    """Return whether a prior starts from another run's prior, or from a file that pacsmooth wrote."""
    file = prior.context.get("start")
    return bool(prior.starting_prior or (file and is_written_by_pacsmooth(Path(file))))


def _split_settings(settings: Settings) -> Split:
    """Return the settings that divide a run's examples between training the prior and computing the bound."""
    is_given = not settings.prior.epochs and settings.unseen
    parts: Json = {"test": "test", "all": "all", "val": "test" if settings.prior.epochs else "all"}
    unseen = parts.get(settings.unseen or "")
    return Split(
        seed=settings.split_seed,
        share=settings.prior.share if settings.prior.kind == "learned" and not (unseen or is_given) else 0,
        tuning_examples=settings.tuning_examples,
        unseen=unseen,
        spared=settings.spared_examples,
    )


def _without_module(choice: str) -> str:
    """Return the `name` of a `module:name`. A built-in name is returned as it is."""
    return choice.rpartition(":")[2]


def _effective_train(train: Training, run_sigma: float) -> Training:
    """Return the `train` settings, with the noise's σ and number of draws as training will use them.

    Keys that have no effect are left out, so that they do not change a stage's id.
    """
    sigma = run_sigma if train.sigma is None else train.sigma
    draws = max(2, train.noise_draws) if train.consistency else train.noise_draws
    unused = {"steps": not train.radius, "noise_draws": not sigma, "paired_noise": not sigma or draws < 2}
    return explicit_copy(train, *(key for key in unused if unused[key]), sigma=sigma, noise_draws=draws)


def _effective_descent(descent: D, train: Training, *without: str) -> D:
    """Return the optimiser settings `descent`, less the keys in `without` and those that have no effect.

    `train` says whether training has an attack, which `warmup_epochs` needs.
    """
    unused = [] if descent.schedule == "steps" else ["decay_epochs", "decay_factor"]
    if not train.radius:
        unused.append("warmup_epochs")
    return explicit_copy(descent, *without, *unused)
