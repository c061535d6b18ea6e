"""The stages that turn a run into one certified ONNX file. The workflow and the command plan the same."""

from pacsmooth.certifying.majority import MajoritySettings
from pacsmooth.nets.loading.forms import OnnxFile
from pacsmooth.planning.stager import Stager, sample_for
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings import stages
from pacsmooth.settings.sections import Export
from pacsmooth.settings.stored import stored
from pacsmooth.settings.validation import validate
from pacsmooth.store.stage import Stage

DEFAULT_VOTES = 15


def plan_export(
    stager: Stager,
    run: Stage[stages.RunSettings],
    sample: Stage[stages.SampleSettings],
    options: Export,
    shards: int | None,
) -> Stage[stages.ExportSettings]:
    """An export's stage. It follows from settings alone, so no result can steer what ships."""
    certify, ours = run.settings.settings["certify"], run.find(stages.TrialSettings).settings
    is_prior = options.network == "prior" or (options.network == "auto" and run.prior.kind != "random_prior")
    if not is_prior and not any(stage.has(stages.PosteriorSettings) for stage in run.ancestors):
        raise InputError(
            "This run took the route holdout, so it has no posterior to draw from. Export its prior."
        )
    if run.prior.settings.model in OnnxFile.names:
        raise InputError(
            "This model is an ONNX file already. To cover N votes of it, certify it with --votes."
        )
    votes = options.votes or certify.get("classifier_votes") or DEFAULT_VOTES
    attempts = options.attempts or (certify.get("attempts") if certify.get("classifier_votes") else None)
    own = stages.NetworkSettings(sigma=ours.sigma, votes=votes, int8=options.int8)
    name = f"{'prior' if is_prior else 'draw'}-votes{votes}{'-int8' if options.int8 else ''}"
    network = stager.stage(name, own, run.prior if is_prior else run.posterior)

    def trials(
        subset: stages.Subset, count: int, by_class: bool = False
    ) -> list[Stage[stages.OnnxTrialSettings]]:
        given = {"trials": count, "alpha": certify["alpha"], "max_votes": certify["max_votes"]}
        given["vote_scale"] = certify.get("vote_scale", 1)
        # Only the main trials bound a second number of attempts.
        given["attempts"] = (attempts or 1) if by_class or subset == "test" else attempts
        whole = stages.OnnxTrialSettings(
            subset=subset,
            sigma=ours.sigma,
            radii=ours.radii,
            norm=ours.norm,
            by_class=by_class,
            method="majority",
            precision="float32",
            **stored(validate(MajoritySettings, given | {"classifier_votes": votes})),
        )
        return stager.sharded(
            "classes" if by_class else subset, whole, shards, network, *sample_for(subset, sample)
        )

    count = options.trials or certify["trials"]
    parents = trials("holdout" if is_prior else "sample", count)
    if certify.get("per_class"):
        parents += trials(parents[0].settings.subset, count, by_class=True)
    if certify["test_trials"] and not run.prior.settings.split.unseen:
        parents += trials("test", min(count, certify["test_trials"]))
    chosen = Export(
        network="prior" if is_prior else "draw",
        votes=votes,
        int8=options.int8,
        trials=count,
        attempts=attempts,
    )
    labels = dict(run.settings) | {"settings": run.settings.settings | {"export": chosen.model_dump()}}
    bound = stager.stage("export", _bound(run, is_prior), *parents)
    return stager.stage(run.settings.run, stages.ExportSettings(**labels), bound)


def _bound(run: Stage[stages.RunSettings], is_prior: bool) -> stages.BoundSettings:
    """The settings of a bound at the run's confidence, in which all that is printed holds together."""
    ours = run.find(stages.BoundSettings).settings
    total = round(sum(ours.deltas.values()), 15)
    delta = ours.deltas.get("delta", total / 3)
    deltas = {"delta": total} if is_prior else {"delta": delta, "delta_sampling": round(total - delta, 15)}
    return stages.BoundSettings(deltas=deltas, simultaneous=True)
