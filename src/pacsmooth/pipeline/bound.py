"""From stored counts and weights to a certificate. The bound stage and `verify` both come through here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pacsmooth.certifying.certificate import Certificate, certificate_from_losses
from pacsmooth.certifying.certifiers import Certifier, Sequential, certifier_from_json
from pacsmooth.checkpoint import Checkpoint
from pacsmooth.errors import InputError
from pacsmooth.files import Json, read_json
from pacsmooth.pipeline import artifacts
from pacsmooth.pipeline.stage import Stage
from pacsmooth.pipeline.store import Store

DIVERGED = "Training diverged, so the bound is 1. Lower the learning rate."
TUNING = "This is a tuning run: its S is a slice of the prior's share. Report a run without tuning_examples."


def write_bounds(store: Store, stage: Stage, checkpoint: Checkpoint) -> Json:
    compute_certificate(store, stage).save(store.folder(stage) / artifacts.BOUNDS)
    return {}


def compute_certificate(store: Store, bound: Stage) -> Certificate:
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
    notes = [DIVERGED] * details["diverged"] + [TUNING] * bool(
        bound.prior.settings["split"]["tuning_examples"]
    )
    if duplicates := store.record(bound.prior)["duplicates"]:
        notes.append(artifacts.duplicates_note(duplicates))
    return replace(certificate, notes=notes + certificate.notes, details=details)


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
    certifier, asked = certifier_from_json(record), first.settings
    if isinstance(certifier, Sequential):
        total = min(certifier.n, asked["trials"]) if certifier.distinct else asked["trials"]
    else:
        total = certifier.n * asked["weight_draws"]
    if (certifier.sigma, list(certifier.radii), certifier.total) != (asked["sigma"], asked["radii"], total):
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
