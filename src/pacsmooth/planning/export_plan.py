"""Plan the stages that turn a run into one certified ONNX file, for the workflow and the command alike."""

from pacsmooth.certifying.majority import MajoritySettings
from pacsmooth.nets.loading.forms import OnnxFile
from pacsmooth.planning.stager import Stager, sample_parents
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings import stages
from pacsmooth.settings.sections import Export
from pacsmooth.settings.validation import validate
from pacsmooth.stats.claim import divide_delta
from pacsmooth.steps.design import design_trials
from pacsmooth.store.run import Run
from pacsmooth.store.stage import AnyStage, Stage

DEFAULT_VOTES = 15
# The report's attack takes at most so many examples, PGD steps and noise vectors, to stay well below the
# trials' time.
_AUDITED_EXAMPLES, _AUDIT_STEPS, _AUDIT_NOISE_DRAWS = 1000, 3, 8


def exported_weights(run: Run, options: Export) -> AnyStage:
    """Return the stage whose weights an export ships: the prior, or the posterior that one draw comes from.

    Raise InputError if the run cannot be exported with these options.
    """
    is_prior = options.network == "prior" or (options.network == "auto" and run.prior.kind != "random_prior")
    weights = run.prior if is_prior else run.posterior
    if not weights:
        raise InputError(
            "This run took the route holdout, so it has no posterior to draw from. Export its prior."
        )
    if run.prior.settings.model in OnnxFile.names:
        raise InputError(
            "This model is an ONNX file already. To cover N votes of it, certify it with --votes."
        )
    return weights


def plan_export(
    stager: Stager, run: Run, sample: Stage[stages.SampleSettings], options: Export, shards: int | None
) -> Run:
    """Return the stages, not yet run, that write a run's network as an ONNX file and bound that file's risk.

    `sample` is the stage that chooses the examples for the bound. `shards` is the number of jobs for each set
    of Monte Carlo trials, or None to choose it. Settings alone decide the plan, so no result can steer it.
    """
    certify, run_trials = run.labels.settings["certify"], run.trial_settings
    weights = exported_weights(run, options)
    is_prior = weights is run.prior
    votes = options.votes or certify.get("classifier_votes") or DEFAULT_VOTES
    attempts = options.attempts or (certify.get("attempts") if certify.get("classifier_votes") else None)
    trial_count = options.trials or certify["trials"]
    chosen = Export(
        network="prior" if is_prior else "draw",
        votes=votes,
        int8=options.int8,
        trials=trial_count,
        attempts=attempts,
    )
    name = f"{chosen.network}-votes{votes}{'-int8' if options.int8 else ''}"
    file = stager.stage(
        name, stages.NetworkSettings(sigma=run_trials.sigma, votes=votes, int8=options.int8), weights
    )
    schedule = {"alpha": certify["alpha"], "max_votes": certify["max_votes"]}
    schedule |= {"trials": trial_count, "vote_scale": certify.get("vote_scale", 1)}
    schedule["thinned"] = certify.get("thinned", False)
    majority = validate(MajoritySettings, schedule | {"classifier_votes": votes, "attempts": attempts})

    def plan_trials(
        subset: stages.Subset, side_trials: int | None = None, by_class: bool = False
    ) -> list[Stage[stages.OnnxTrialSettings]]:
        """Return the stages, one for each parallel job, of Monte Carlo trials of the ONNX file on `subset`.

        `side_trials` is None for the main bound's trials, and else the number of trials in an extra set.
        `by_class` marks the set for the bounds of each class.
        """
        whole = design_trials(
            stages.OnnxTrialSettings,
            majority,
            side_trials,
            subset=subset,
            sigma=run_trials.sigma,
            radii=run_trials.radii,
            norm=run_trials.norm,
            by_class=by_class,
            distinct=subset == "test",
            method="majority",
            precision="float32",
        )
        return stager.sharded(
            "classes" if by_class else subset, whole, shards, file, *sample_parents(subset, sample)
        )

    subset: stages.Subset = "holdout" if is_prior else "sample"
    trials = plan_trials(subset)
    if certify.get("per_class"):
        trials += plan_trials(subset, trial_count, by_class=True)
    if certify["test_trials"] and not run.prior.settings.split.unseen:
        trials += plan_trials("test", min(trial_count, certify["test_trials"]))
    radii = run_trials.radii
    audit = stages.AuditSettings(
        subset=subset,
        sigma=run_trials.sigma,
        radii=tuple(sorted({0, radii[len(radii) // 2], radii[-1]})),
        norm=run_trials.norm,
        steps=_AUDIT_STEPS,
        examples=min(trial_count, _AUDITED_EXAMPLES),
        weight_draws=1,
        noise_draws=_AUDIT_NOISE_DRAWS,
        votes=votes,
    )
    answers = stager.stage("answers", audit, file, *sample_parents(subset, sample))
    # The export has the run's confidence, and all its numbers hold together.
    spent = run.bound.settings.deltas
    total = round(sum(spent.values()), 15)
    deltas = divide_delta(total, is_prior, spent.get("delta", total / 3))
    bound = stager.stage("export", stages.BoundSettings(deltas=deltas, simultaneous=True), *trials, answers)
    labels = dict(run.labels) | {"settings": run.labels.settings | {"export": chosen.model_dump()}}
    return Run.of(stager.stage(run.labels.run, stages.ExportSettings(**labels), bound))
