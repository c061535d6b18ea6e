"""From stored counts and weights to a certificate. The bound stage and `verify` both come through here."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacsmooth.certifying import notes
from pacsmooth.certifying.certificate import (
    HOLD_OUT,
    SINGLE_DRAW,
    Certificate,
    certificate_from_losses,
    draw_cost,
    training_cost,
)
from pacsmooth.certifying.majority import Majority
from pacsmooth.certifying.per_class import class_bounds, class_notes
from pacsmooth.certifying.scheduled import Scheduled
from pacsmooth.data.convert import FROM_VALIDATION, ONLY_TRAINING
from pacsmooth.runs.counts import StoredTrials, attack_errors, trial_shards
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import CERTIFIERS, HERE, MODELS
from pacsmooth.settings.sections import Bound
from pacsmooth.settings.stages import (
    AttackSettings,
    BoundSettings,
    NetworkSettings,
    OnnxTrialSettings,
    PilotSettings,
    PosteriorSettings,
    ShardSettings,
    Subset,
    TrialSettings,
)
from pacsmooth.stats.intervals import clopper_pearson_lower
from pacsmooth.store import artifacts, outputs
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

# How surely the test loss must exceed the bound before the certificate says so.
CONTRADICTION_LEVEL = 1e-4
MOST_CLASSES_NAMED = 20


def compute_certificate(store: Store, bound: Stage[BoundSettings], code: Path = HERE) -> Certificate:
    """`code` is the folder of a user's own certifier."""
    (_check_file_lineage if bound.weights.has(NetworkSettings) else _check_lineage)(bound)
    certificate = (_of_file if bound.weights.has(NetworkSettings) else _of_run)(store, bound, code)
    data, norm = artifacts.description(store, bound), bound.find(TrialSettings).settings.norm
    details: Json = {"classes": data.classes, "dimension": math.prod(data.preprocessing.shape), "norm": norm}
    if start := bound.prior.settings.start:
        details |= {"model": bound.prior.settings.model, "preprocessing": data.preprocessing.to_json()}
        details["weights_sha256"] = start.content
    certificate = replace(certificate, details=certificate.details | details)
    if classes := _per_class(store, bound, certificate, code):
        certificate.details["per_class"] = classes
    return replace(certificate, notes=_notes(store, bound, certificate))


def _per_class(store: Store, bound: Stage[BoundSettings], certificate: Certificate, code: Path) -> list[Json]:
    subset = bound.find(TrialSettings).settings.subset
    trials = StoredTrials.open(
        store, trial_shards(bound, subset, by_class=True) or trial_shards(bound, subset), code
    )
    if (
        trials.labels is None
        or not isinstance(trials.certifier, Scheduled)
        or certificate.details["diverged"]
    ):
        return []
    return class_bounds(
        trials.certifier,
        np.concatenate([trials.rows(shard) for shard in trials.shards]),
        trials.labels,
        certificate.details["classes"],
        kl=training_cost(certificate),
        deltas=certificate.deltas,
        simultaneous=certificate.simultaneous,
    )


def _of_run(store: Store, bound: Stage[BoundSettings], code: Path) -> Certificate:
    deltas, holdout, on_prior = bound.settings.deltas, None, not bound.weights.has(PosteriorSettings)
    if on_prior or trial_shards(bound, "holdout"):
        holdout = _certified(store, bound, code, "holdout", None, {"delta": round(sum(deltas.values()), 15)})
    if holdout and on_prior:
        certificate, diverged = holdout, artifacts.diverged(store, bound)
    else:
        kl = artifacts.stored_kl(store, bound.posterior)
        certificate = _certified(store, bound, code, "sample", kl, deltas)
        diverged = certificate.kl is None
    details: Json = {"diverged": diverged, "test": _test_curve(store, bound, code)}
    details |= {"holdout": holdout and holdout.to_json(), "attack": None}
    if attacks := bound.parents_with(AttackSettings):
        details["attack"] = attack_errors(store, attacks)
    return replace(certificate, details=details)


def _of_file(store: Store, bound: Stage[BoundSettings], code: Path) -> Certificate:
    network, deltas = bound.find(NetworkSettings), bound.settings.deltas
    file = {"name": outputs.MODEL, "sha256": store.record(network)["files"][outputs.MODEL]}
    details: Json = {"diverged": False, "test": _test_curve(store, bound, code), "file": file}
    if network.parents[0].has(PosteriorSettings):
        _, details["log_ratio"] = artifacts.shipped_draw(store, bound.posterior)
        cost = draw_cost(details["log_ratio"])
        certificate = replace(
            _certified(store, bound, code, "sample", cost, deltas), kind=SINGLE_DRAW, kl=None
        )
    else:
        certificate = _certified(store, bound, code, "holdout", None, deltas)
    return replace(certificate, details=details, precision="int8" if network.settings.int8 else "float32")


def _certified(
    store: Store,
    bound: Stage[BoundSettings],
    code: Path,
    subset: Subset,
    kl: float | None,
    deltas: dict[str, float],
) -> Certificate:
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


def _test_curve(store: Store, bound: Stage[BoundSettings], code: Path) -> Json | None:
    """Only its estimate is kept, which neither the KL nor the deltas move."""
    if not (trial_shards(bound, "test") and artifacts.description(store, bound).test):
        return None
    deltas = bound.settings.deltas if bound.weights.has(PosteriorSettings) else Majority.deltas(Bound())
    test = _certified(store, bound, code, "test", 0.0, deltas).to_json()
    return {key: test[key] for key in ("empirical", "n", "counts", "forward_passes")}


def edited_parts(stage: AnyStage) -> list[str]:
    """The parts of the library behind its results that no release lists. A user's own are `module:name`."""
    computed = (each for each in stage.line() if not outputs.is_named(each))
    return list(dict.fromkeys(label for each in computed for label in each.code if ":" not in label))


def _notes(store: Store, bound: Stage[BoundSettings], certificate: Certificate) -> list[str]:
    prior, record, test = bound.prior.settings, store.record(bound.prior), certificate.details["test"]
    edited = edited_parts(bound)
    applies = {
        notes.DIVERGED: certificate.details["diverged"],
        notes.TUNING: prior.split.tuning_examples,
        notes.CONTRADICTED: test and _contradicts(test, certificate),
        notes.UNSEEN.format("your model's initial weights"): prior.model not in MODELS and not prior.start,
        notes.UNSEEN.format("the trained model"): prior.start,
        notes.OWN_CERTIFIER.format(certificate.certifier): certificate.certifier not in CERTIFIERS,
        notes.EDITED.format(", ".join(edited)): edited,
    }
    counted = [
        notes.copies_note(
            record.get("duplicates", 0), "images in S are exact copies of images in the prior's share"
        ),
        notes.copies_note(record.get("repeats", 0), "images in S are exact copies of others in S"),
        notes.unread_note(
            [name for each in bound.ancestors for name in store.record(each).get("unread", [])]
        ),
    ]
    recorded = (note for stage in bound.ancestors for note in store.record(stage).get("notes", []))
    kept = dict.fromkeys(
        note for note in recorded if prior.start or note not in (ONLY_TRAINING, FROM_VALIDATION)
    )
    classes = certificate.details.get("per_class")
    hidden = class_notes(classes, certificate.radii, certificate.bound) if classes else []
    found = [
        *(note for note in applies if applies[note]),
        *filter(None, counted),
        *hidden,
        *kept,
        *certificate.notes,
    ]
    return [*found, *_subject(certificate, bound)] if prior.start else found


def _subject(certificate: Certificate, bound: Stage[BoundSettings]) -> list[str]:
    """What was tested, and what was assumed about a model that came trained."""
    classes, prior = certificate.details["classes"], bound.prior.settings
    order = ", ".join(f"{index} {name}" for index, name in enumerate(classes[:MOST_CLASSES_NAMED]))
    end = ", …" if len(classes) > MOST_CLASSES_NAMED else "."
    found = [f"The model's logits are taken to be, in order: {order}{end}"]
    if prior.mean or prior.std:
        mean, std = list(prior.mean or [0]), list(prior.std or [1])
        found.append(f"Inside the model, pixels are normalised with the mean {mean} and the std {std}.")
    if certificate.kind == HOLD_OUT:
        found.append(
            f"Trials tested {max(certificate.counts['trials']):,} of the {certificate.n:,} examples."
        )
    return found


def _contradicts(test: Json, certificate: Certificate) -> bool:
    """A rough alarm, at the smallest radius. The test set's size limits what its trials can tell."""
    losses, trials = test["counts"]["losses"][0], test["counts"]["trials"][0]
    size = min(trials, test["n"])
    return clopper_pearson_lower(losses * size // trials, size, CONTRADICTION_LEVEL) > certificate.bound[0]


def _check_lineage(bound: Stage[BoundSettings]) -> None:
    """The KL must be that of the very posterior that voted."""
    weights = bound.weights
    line = dict.fromkeys([bound.data.id, bound.prior.id, weights.id])
    sound = [stage.id for stage in weights.line()] == list(line)
    for shard in bound.parents:
        on_prior = shard.has(ShardSettings) and shard.settings.subset == "holdout"
        voted = [parent.id for parent in shard.parents if not parent.has(PilotSettings)]
        if (
            not sound
            or voted != [shard.parents[0].id]
            or voted != [(bound.prior if on_prior else weights).id]
        ):
            raise InputError(f"{shard.id} does not stem from the prior and posterior of {bound.id}.")


def _check_file_lineage(bound: Stage[BoundSettings]) -> None:
    """Every trial must have run on the one file, at its σ and its votes, and on examples that suit it."""
    network = bound.find(NetworkSettings)
    is_draw = network.parents[0].has(PosteriorSettings)
    line = [bound.data, bound.prior, *([bound.posterior] if is_draw else []), network]
    for shard in bound.parents:
        if not (
            shard.has(OnnxTrialSettings)
            and [stage.id for stage in shard.ancestors] == [stage.id for stage in line]
            and [parent.id for parent in shard.parents] == [network.id]
            and shard.settings.subset in ("test", "sample" if is_draw else "holdout")
            and (shard.settings.method, shard.settings.sigma) == ("majority", network.settings.sigma)
            and shard.stored.get("classifier_votes") == network.settings.votes
        ):
            raise InputError(f"{shard.id} is not a shard of trials on the file of {network.id}.")
