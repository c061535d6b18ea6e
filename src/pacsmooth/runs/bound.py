"""From stored counts and weights to a certificate. The bound stage and `verify` both come through here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pacsmooth.certifying import notes
from pacsmooth.certifying.certificate import Certificate, certificate_from_losses
from pacsmooth.certifying.certifiers import Algorithm1, Certifier, Sequential, certifier_from_json
from pacsmooth.nets.architectures import MODELS
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, read_json
from pacsmooth.stats.design import design
from pacsmooth.stats.intervals import clopper_pearson_lower
from pacsmooth.store import artifacts
from pacsmooth.store.checkpoint import Checkpoint
from pacsmooth.store.stage import REVISIONS, Stage
from pacsmooth.store.store import Store

# How surely the test loss must exceed the bound before the certificate says so.
CONTRADICTION_LEVEL = 1e-4


def write_bounds(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    compute_certificate(store, stage).save(store.folder(stage) / artifacts.BOUNDS)
    return {}


def compute_certificate(store: Store, bound: Stage) -> Certificate:
    _check_lineage(bound)
    posterior, deltas = bound.ancestor("posterior"), bound.settings["deltas"]
    n = artifacts.sample_size(store, bound)
    kl = artifacts.stored_kl(store, posterior)

    def certified(subset: str, kl: float | None, deltas: dict[str, float]) -> Certificate:
        shards = shards_of(bound, "trials", subset)
        certifier = stored_certifier(store, shards)
        if subset != "test" and certifier.n != n:
            raise InputError(f"{store.folder(shards[0])} drew from {certifier.n} examples, but S has {n}.")
        options = {
            "simultaneous": bound.settings["simultaneous"],
            "precision": shards[0].settings["precision"],
        }
        return certificate_from_losses(
            certifier, *_tally(store, shards, certifier), kl=kl, deltas=deltas, **options
        )

    certificate = certified("sample", kl, deltas)
    details: Json = {"diverged": certificate.kl is None, "test": None, "holdout": None, "attack": None}
    if any(store.record(shard)["files"] for shard in shards_of(bound, "trials", "test")):
        test = certified("test", kl, deltas).to_json()
        details["test"] = {key: test[key] for key in ("empirical", "n", "counts", "forward_passes")}
    if shards_of(bound, "trials", "holdout"):
        details["holdout"] = certified("holdout", None, {"delta": round(sum(deltas.values()), 15)}).to_json()
    if attacks := shards_of(bound, "attack", "test"):
        details["attack"] = attack_errors(store, attacks)
    return replace(certificate, notes=_notes(store, bound, certificate, details), details=details)


def _notes(store: Store, bound: Stage, certificate: Certificate, details: Json) -> list[str]:
    prior, test = bound.prior, details["test"]
    found = {
        notes.DIVERGED: details["diverged"],
        notes.TUNING: prior.settings["split"]["tuning_examples"],
        notes.CONTRADICTED: test and _contradicts(test, certificate),
        notes.UNSEEN.format("your model's initial weights"): prior.settings["model"] not in MODELS,
    }
    copies = artifacts.copies_notes(store.record(prior))
    return [note for note in found if found[note]] + copies + certificate.notes


def _contradicts(test: Json, certificate: Certificate) -> bool:
    """A rough alarm, at the smallest radius. The test set's size limits what its trials can tell."""
    losses, trials = test["counts"]["losses"][0], test["counts"]["trials"][0]
    size = min(trials, test["n"])
    return clopper_pearson_lower(losses * size // trials, size, CONTRADICTION_LEVEL) > certificate.bound[0]


def _check_lineage(bound: Stage) -> None:
    """The KL must be that of the very posterior that voted."""
    posterior = bound.ancestor("posterior")
    sound = [stage.id for stage in posterior.line()] == [bound.data.id, bound.prior.id, posterior.id]
    for shard in bound.parents:
        voter = bound.prior if shard.settings["subset"] == "holdout" else posterior
        if not sound or [parent.id for parent in shard.parents] != [voter.id]:
            raise InputError(f"{shard.id} does not stem from the prior and posterior of {bound.id}.")


def planned_certifier(settings: Json, n: int) -> Certifier:
    sigma, radii = settings["sigma"], tuple(settings["radii"])
    if settings["method"] == Algorithm1.name:
        sizes = (settings[key] for key in ("weight_draws", "selection_votes", "votes", "vote_alpha"))
        return Algorithm1(sigma, radii, n, *sizes)
    distinct = settings["subset"] == "holdout"
    trials = min(n, settings["trials"]) if distinct else settings["trials"]
    return Sequential(design(sigma, radii, trials, settings["alpha"], settings["max_votes"]), n, distinct)


def shards_of(bound: Stage, kind: str, subset: str) -> list[Stage]:
    return [stage for stage in bound.parents if stage.kind == kind and stage.settings["subset"] == subset]


def stored_certifier(store: Store, shards: Sequence[Stage]) -> Certifier:
    """The one design that all of these shards followed."""
    first = shards[0]
    if sorted(shard.settings["shard"] for shard in shards) != list(range(first.settings["shards"])):
        raise InputError(f"A shard is missing or repeated among those of {store.folder(first)}.")
    record = read_json(store.file(first, artifacts.CERTIFIER))
    for shard in shards:
        if shard.stream != first.stream or read_json(store.file(shard, artifacts.CERTIFIER)) != record:
            raise InputError(
                f"{store.folder(shard)} and {store.folder(first)} followed different designs. Delete all "
                "shards of these trials, and run them with one version of pacsmooth and SciPy."
            )
    certifier = certifier_from_json(record)
    # The design follows from the settings, so it cannot have been picked to suit the counts.
    by_earlier_rule = first.revision in range(1, REVISIONS["trials"])
    if not by_earlier_rule and certifier != planned_certifier(first.settings, certifier.n):
        raise InputError(f"{store.folder(first) / artifacts.CERTIFIER} is not the design that was asked for.")
    return certifier


def attack_errors(store: Store, shards: Sequence[Stage]) -> Json | None:
    """The share of attacked examples that fell at or before each radius."""
    withstood = np.concatenate(
        [artifacts.read_integers(store.file(s, artifacts.FALLS))[:, 2] for s in shards]
    )
    radii = shards[0].settings["radii"]
    if not len(withstood):
        return None
    return {
        "radii": radii,
        "error": [float(np.mean(withstood <= i)) for i in range(len(radii))],
        "n": len(withstood),
    }


def _tally(store: Store, shards: Sequence[Stage], certifier: Certifier) -> tuple[list[int], int]:
    losses, passes = np.zeros(len(certifier.radii), np.int64), 0
    for shard in shards:
        rows = artifacts.read_integers(path := store.file(shard, artifacts.COUNTS))
        trials, counts = artifacts.shard_of(shard, certifier.total), rows[:, 2:]
        if not np.array_equal(rows[:, 0], trials):
            raise InputError(f"In {path}, a trial is missing or repeated.")
        if not np.array_equal(rows[:, 1], certifier.examples(trials, shard.stream)):
            raise InputError(f"In {path}, a trial is not on the example that was drawn for it.")
        try:
            losses += certifier.losses(trials, counts)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from None
        passes += certifier.forward_passes(counts)
    return losses.tolist(), passes
