"""A run as one typed view: its stages by their roles, checked once to belong together.

The store keeps a stage's parents as a plain tuple, whose order is hashed. Only this module works out which
parent is which, and other code takes the view.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.stages import (
    AttackSettings,
    AuditSettings,
    BoundSettings,
    DataSettings,
    ExportSettings,
    FigureSettings,
    NetworkSettings,
    OnnxTrialSettings,
    PilotSettings,
    PosteriorSettings,
    PriorSettings,
    ReportSettings,
    RunSettings,
    SampleSettings,
    Subset,
    TrialSettings,
    TrialTableSettings,
)
from pacsmooth.stats.claim import Scope
from pacsmooth.store.formats import TODAYS_RULES, Rules, open_premises_of, rules_of
from pacsmooth.store.stage import AnyStage, Shards, Stage


@dataclass(frozen=True)
class Certification:
    """The stages behind one bound, by their roles."""

    data: Stage[DataSettings]
    prior: Stage[PriorSettings]
    # The posterior that is certified, or that the shipped file was drawn from. None for a hold-out bound.
    posterior: Stage[PosteriorSettings] | None
    shipped_file: Stage[NetworkSettings] | None
    # None if the trials draw from all of an ungrouped S.
    sample: Stage[SampleSettings] | None
    # The trials of the bound itself, of the bounds by class, of the test curve, and of the prior's hold-out
    # bound beside a posterior's.
    trials: Shards
    class_trials: Shards
    test_trials: Shards
    prior_trials: Shards
    attacks: Sequence[Stage[AttackSettings]]
    bound: Stage[BoundSettings]
    # What the release that stored the bound established, and so which of its numbers hold together.
    rules: Rules
    scope: Scope
    # By code, the standing of each premise that an export inherits from its run.
    open_premises: dict[str, str]

    @property
    def weights(self) -> AnyStage:
        """The stage that is certified: the exported ONNX file, or else the posterior, or else the prior."""
        return self.shipped_file or self.posterior or self.prior

    @property
    def trial_settings(self) -> TrialSettings:
        """The settings of the bound's own trials, such as σ, the radii and the certifier."""
        return self.trials[0].settings

    @property
    def all_trials(self) -> Shards:
        """The stages of all jobs of trials: for the bound, by class, on the test set and on the prior."""
        return self.bound.parents_with(TrialSettings)

    @property
    def pilots(self) -> list[Stage[PilotSettings]]:
        """The stages of the short pilot runs that fit the number of trials to any compute budget."""
        return [stage for stage in self.steps if stage.is_a(PilotSettings)]

    @property
    def steps(self) -> tuple[AnyStage, ...]:
        """Every stage that was computed for the bound, parents first, down to the bound itself."""
        return tuple(self.bound.with_ancestors())

    def under_todays_rules(self) -> Self:
        """Return a copy whose bound is to be computed with all the safeguards of the current release.

        The stages stay the same. An older release may have lacked some, such as dividing δ among all the
        claims.
        """
        return replace(self, rules=TODAYS_RULES, scope=self.scope if self.rules.shares_deltas else "all")


@dataclass(frozen=True)
class Run(Certification):
    """A certification under a name: a run of the config or of `pacsmooth certify`, or an export."""

    stage: Stage[RunSettings]

    @classmethod
    def of(cls, stage: Stage[RunSettings]) -> Self:
        """Return the stages behind a run or an export, sorted by role: data, prior, trials and so on.

        Nothing is computed. Raise InputError if those stages do not belong together.
        """
        if [parent.kind for parent in stage.parents] != [BoundSettings.kind]:
            raise InputError(f"{stage.id} does not stem from one bound.")
        certification = certification_of(stage.parents[0])
        if stage.is_a(ExportSettings) != bool(certification.shipped_file):
            raise InputError(f"{stage.id} does not stem from a bound of its own kind.")
        return cls(**vars(certification), stage=stage)

    @property
    def labels(self) -> RunSettings:
        """The run's name, preset, data and settings, as its certificate shows them."""
        return self.stage.settings

    def with_bound(self, bound: Stage[BoundSettings]) -> Self:
        """Return a run with this one's name and displayed settings, but with `bound` and its ancestors."""
        return self.of(replace(self.stage, parents=(bound,)))


def certification_of(bound: Stage[BoundSettings]) -> Certification:
    """Sort the stages behind a bound by their roles, such as data, prior, posterior and trials.

    Raise InputError unless all its trials stem from one chain of weights and one selection of examples.
    """
    all_trials, rules = bound.parents_with(TrialSettings), rules_of(bound)
    if not all_trials:
        raise InputError(f"{bound.id} has no trials.")

    def shards(subset: Subset, by_class: bool = False) -> Shards:
        """Return the stages of the bound's trials that have this `subset` of the data and this `by_class`."""
        return [
            each
            for each in all_trials
            if (each.settings.subset, each.settings.by_class) == (subset, by_class)
        ]

    voter = all_trials[0].weights
    shipped_file = voter if voter.is_a(NetworkSettings) else None
    trained = voter.weights if shipped_file else voter
    posterior = trained if trained.is_a(PosteriorSettings) else None
    subset: Subset = "sample" if posterior else "holdout"
    together: Scope = "all" if rules.shares_deltas else "radii"
    certification = Certification(
        data=bound.data,
        prior=bound.prior,
        posterior=posterior,
        shipped_file=shipped_file,
        sample=_only_sample(bound),
        trials=shards(subset),
        class_trials=shards(subset, by_class=True),
        test_trials=shards("test"),
        prior_trials=shards("holdout") if posterior else [],
        attacks=bound.parents_with(AttackSettings),
        bound=bound,
        rules=rules,
        scope=together if bound.settings.simultaneous else "each",
        open_premises=open_premises_of(bound),
    )
    _check_weights(certification)
    if shipped_file:
        _check_trials_on_file(certification, shipped_file)
    return certification


def runs_of(output: AnyStage) -> list[Run]:
    """Return the runs that a figure, a table or a report shows, each once."""
    return [Run.of(stage) for stage in output.ancestors if stage.is_a(RunSettings)]


def curve_stages_of(display: AnyStage) -> dict[str, AnyStage]:
    """Return by id the runs, attacks and bounds that a figure or a table takes its curves from."""
    return {stage.id: stage for stage in display.parents}


def subject_of(stage: AnyStage) -> AnyStage:
    """Return the one run or figure that a report is about. Any other stage is its own subject."""
    is_about_one = stage.is_a(ReportSettings) and stage.settings.subject in ("run", "figure")
    return stage.parents[0] if is_about_one else stage


def shards_of(table: Stage[TrialTableSettings]) -> Shards:
    """Return the shards of the trials that a table of trials lists."""
    return table.parents_with(TrialSettings)


def figures_of(report: AnyStage) -> list[Stage[FigureSettings]]:
    """Return the figures that a report shows."""
    return report.parents_with(FigureSettings)


def _only_sample(bound: Stage[BoundSettings]) -> Stage[SampleSettings] | None:
    """Return the ancestor stage that selected the examples for the bound, or None if there is none.

    Raise InputError if there are several, if it stems from another prior, or if related images are grouped
    and some trials do not use it.
    """
    found = [stage for stage in bound.ancestors if stage.is_a(SampleSettings)]
    is_sound = all([parent.id for parent in each.parents] == [bound.prior.id] for each in found)
    if bound.data.settings.group or any(each.settings.group for each in found):
        is_sound &= all(shard.sample for shard in bound.parents_with(TrialSettings))
    if len(found) > 1 or not is_sound:
        raise InputError(f"The trials of {bound.id} do not all stem from one sample of its prior.")
    return found[0] if found else None


def _check_weights(run: Certification) -> None:
    """Raise InputError unless every trial and attack behind the bound ran on the weights that it should.

    Those are the certified weights, or the prior's for the prior's own hold-out bound. The bound pays for one
    posterior's KL, so that very posterior must have been tested.
    """
    priors = [run.prior, *run.prior.earlier_priors]
    chain = [*priors, *(prior.data for prior in priors), run.posterior, run.shipped_file]
    is_one_chain = {each.id for each in run.weights.with_ancestors()} == {each.id for each in chain if each}
    on_weights = (*run.trials, *run.class_trials, *run.test_trials, *run.attacks)
    expected = {each.id: run.weights.id for each in on_weights}
    expected |= {each.id: run.prior.id for each in run.prior_trials}
    for shard in run.bound.parents:
        voters = [each.id for each in shard.parents if not each.is_a((PilotSettings, SampleSettings))]
        is_sound = is_one_chain and run.trials and voters == [expected.get(shard.id)]
        if not (is_sound and shard.weights.id in voters):
            raise InputError(f"{shard.id} does not stem from the prior and posterior of {run.bound.id}.")


def _check_trials_on_file(run: Certification, shipped_file: Stage[NetworkSettings]) -> None:
    """Raise InputError unless every trial of an export ran on its one file, at the file's σ and votes."""
    if run.bound.settings.inequality != "kl":
        raise InputError(
            f"{run.bound.id} names another inequality than the one that holds for a single draw."
        )
    for shard in (each for each in run.bound.parents if not each.is_a(AuditSettings)):
        if not (
            shard.is_a(OnnxTrialSettings)
            and shard.weights.id == shipped_file.id
            and (shard.settings.method, shard.settings.sigma) == ("majority", shipped_file.settings.sigma)
            and shard.stored.get("classifier_votes") == shipped_file.settings.votes
        ):
            raise InputError(f"{shard.id} is not a shard of trials on the file of {shipped_file.id}.")
