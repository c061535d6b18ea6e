"""From stored counts and weights to a certificate. The bound stage and `verify` both come through here."""

from dataclasses import replace
from pathlib import Path

from pacsmooth.certifying import notes
from pacsmooth.certifying.certificate import Certificate, certificate_from_losses
from pacsmooth.runs.counts import StoredTrials, attack_errors, trial_shards
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import CERTIFIERS, HERE, MODELS
from pacsmooth.settings.stages import AttackSettings, BoundSettings, ShardSettings, Subset
from pacsmooth.stats.intervals import clopper_pearson_lower
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# How surely the test loss must exceed the bound before the certificate says so.
CONTRADICTION_LEVEL = 1e-4


def compute_certificate(store: Store, bound: Stage[BoundSettings], code: Path = HERE) -> Certificate:
    """`code` is the folder of a user's own certifier."""
    _check_lineage(bound)
    kl, deltas = artifacts.stored_kl(store, bound.posterior), bound.settings.deltas

    def certified(subset: Subset, kl: float | None, deltas: dict[str, float]) -> Certificate:
        trials = StoredTrials.open(store, trial_shards(bound, subset), code)
        settings = trials.shards[0].settings
        return certificate_from_losses(
            settings.method,
            trials.certifier,
            *trials.tally(),
            kl=kl,
            deltas=deltas,
            simultaneous=bound.settings.simultaneous,
            precision=settings.precision,
        )

    certificate = certified("sample", kl, deltas)
    details: Json = {"diverged": certificate.kl is None, "test": None, "holdout": None, "attack": None}
    if trial_shards(bound, "test") and artifacts.description(store, bound).test:
        test = certified("test", kl, deltas).to_json()
        details["test"] = {key: test[key] for key in ("empirical", "n", "counts", "forward_passes")}
    if trial_shards(bound, "holdout"):
        details["holdout"] = certified("holdout", None, {"delta": round(sum(deltas.values()), 15)}).to_json()
    if attacks := bound.parents_with(AttackSettings):
        details["attack"] = attack_errors(store, attacks)
    certificate = replace(certificate, details=details)
    return replace(certificate, notes=_notes(store, bound, certificate))


def edited_parts(stage: AnyStage) -> list[str]:
    """The parts of the library behind its results that no release lists. A user's own are `module:name`."""
    computed = (each for each in stage.line() if not outputs.is_named(each))
    return list(dict.fromkeys(label for each in computed for label in each.code if ":" not in label))


def _notes(store: Store, bound: Stage[BoundSettings], certificate: Certificate) -> list[str]:
    prior, record, test = bound.prior.settings, store.record(bound.prior), certificate.details["test"]
    edited = edited_parts(bound)
    applies = {
        notes.DIVERGED: certificate.kl is None,
        notes.TUNING: prior.split.tuning_examples,
        notes.CONTRADICTED: test and _contradicts(test, certificate),
        notes.UNSEEN.format("your model's initial weights"): prior.model not in MODELS,
        notes.OWN_CERTIFIER.format(certificate.certifier): certificate.certifier not in CERTIFIERS,
        notes.EDITED.format(", ".join(edited)): edited,
    }
    counted = [
        notes.copies_note(
            record.get("duplicates", 0), "images in S are exact copies of images in the prior's share"
        ),
        notes.copies_note(record.get("repeats", 0), "images in S are exact copies of others in S"),
        notes.unread_note(store.record(bound.posterior).get("unread", [])),
    ]
    return [*(note for note in applies if applies[note]), *filter(None, counted), *certificate.notes]


def _contradicts(test: Json, certificate: Certificate) -> bool:
    """A rough alarm, at the smallest radius. The test set's size limits what its trials can tell."""
    losses, trials = test["counts"]["losses"][0], test["counts"]["trials"][0]
    size = min(trials, test["n"])
    return clopper_pearson_lower(losses * size // trials, size, CONTRADICTION_LEVEL) > certificate.bound[0]


def _check_lineage(bound: Stage[BoundSettings]) -> None:
    """The KL must be that of the very posterior that voted."""
    posterior = bound.posterior
    sound = [stage.id for stage in posterior.line()] == [bound.data.id, bound.prior.id, posterior.id]
    for shard in bound.parents:
        on_prior = shard.has(ShardSettings) and shard.settings.subset == "holdout"
        if not sound or [parent.id for parent in shard.parents] != [
            (bound.prior if on_prior else posterior).id
        ]:
            raise InputError(f"{shard.id} does not stem from the prior and posterior of {bound.id}.")
