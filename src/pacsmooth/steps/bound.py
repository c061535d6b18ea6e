"""From a bound's stored stages to its certificate. The bound's job and `verify` both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pacsmooth.certifying import notes
from pacsmooth.certifying.certificate import HOLD_OUT, SINGLE_DRAW, Certificate, draw_cost, with_notes
from pacsmooth.certifying.core import Evidence, Subject, certificate_of, inequality_named, unless_contradicted
from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.premises import Origin
from pacsmooth.certifying.records import ENLARGED, ON_WORD, Counting, Note, PixelSpace, ShippedFile
from pacsmooth.certifying.wording import sentence
from pacsmooth.data.sample import Sample
from pacsmooth.data.seen_parts import SEEN_PART_NOTES
from pacsmooth.nets.loading.forms import form_of_stored_name
from pacsmooth.settings.choices import CERTIFIERS, WORKING_FOLDER
from pacsmooth.settings.stages import BoundSettings, DisplaySettings
from pacsmooth.stats.claim import Claim
from pacsmooth.steps.counts import MIXED_PRECISION, StoredTrials, attack_errors, precision_of, read_audit
from pacsmooth.store import artifacts, outputs, samples
from pacsmooth.store.run import Certification, Run
from pacsmooth.store.stage import AnyStage, Shards, Stage
from pacsmooth.store.store import Store

MOST_CLASSES_NAMED = 20


@dataclass(frozen=True)
class CodeFolders:
    """The folders from which a user's own certifier and inequality are imported."""

    certifier: Path = WORKING_FOLDER
    inequality: Path = WORKING_FOLDER


def compute_certificate(
    store: Store, run: Certification, code: CodeFolders | None = None, wording: int | None = None
) -> Certificate:
    """Compute a stored run's certificate from its weights and vote counts, with the safeguards `run.rules`.

    `code` has the folders from which a user's own certifier and inequality are imported. `wording` is the
    version of the certificate's sentences, by default the latest.
    """
    code = code or CodeFolders()
    sample = samples.read_sample(store, run.sample) if run.sample else None
    log_ratio = (
        artifacts.shipped_draw(store, run.posterior)[1] if run.posterior and run.shipped_file else None
    )
    evidence = _evidence(store, run, code.certifier, log_ratio)
    subject = _subject(store, run, sample, wording)

    certificate = certificate_of(evidence, _claim(run, sample, code.inequality), subject)
    if run.rules.checks_premises:
        certificate = unless_contradicted(certificate, evidence.test, subject)
    certificate = _with_stored_facts(store, run, certificate, log_ratio)
    return with_notes(certificate, _notes(store, run, certificate, sample))


def edited_parts(stage: AnyStage) -> list[str]:
    """Return the names of the parts of pacsmooth's code behind a stage that match no release."""
    computed = (each for each in stage.with_ancestors() if not outputs.is_named_output(each))
    # The label of a user's own part holds `module:name`.
    return list(dict.fromkeys(label for each in computed for label in each.code if ":" not in label))


def joint_bounds(display: DisplaySettings, runs: Sequence[Run]) -> dict[str, Stage[BoundSettings]]:
    """Return the bounds that a figure or a table shows in place of its runs' own, by the id of each run.

    If it picks the best run, the failure probabilities δ are divided among all runs, seeds and radii. If it
    only shows the average certified radius, they are divided among the radii. Otherwise the result is empty.
    """
    if not (display.picks_the_best or "acr" in display.curves):
        return {}
    # Runs that differ in nothing that reaches their bound make one claim.
    claims = len({shared_among(run.bound, 1).id for run in runs}) if display.picks_the_best else 1
    return {run.stage.id: shared_among(run.bound, claims) for run in runs}


def shared_among(bound: Stage[BoundSettings], claims: int) -> Stage[BoundSettings]:
    """Return a copy of a bound's stage that holds for all radii at once, as one of `claims` joint claims.

    Each of its failure probabilities δ is divided by `claims`, for a union bound.
    """
    deltas = {name: delta / claims for name, delta in bound.settings.deltas.items()}
    return replace(bound, stored=bound.stored | {"deltas": deltas, "simultaneous": True})


def _claim(run: Certification, sample: Sample | None, inequality_folder: Path) -> Claim:
    """Return the terms of a bound: its failure probabilities δ, what must hold jointly, and its inequality.

    They also number this attempt to certify on the same images, counting the earlier ones that `sample`
    knows. A user's own inequality is imported from `inequality_folder`.
    """
    settings = run.bound.settings
    inequality = inequality_named(settings.inequality, settings.catoni_c, inequality_folder)
    earlier = sample.earlier_tries if sample else 0
    try_number = (settings.try_number or 1) + earlier if earlier else settings.try_number
    claim = Claim(settings.deltas, run.scope, try_number, inequality, int(settings.defers_holdout))
    return claim if run.posterior else claim.for_holdout()


def _evidence(store: Store, run: Certification, code: Path, log_ratio: float | None) -> Evidence:
    """Return the vote counts of all a bound's trials, with any posterior's complexity term, usually its KL.

    For one exported weight draw, `log_ratio` is ln(posterior density / prior density) at it, and replaces the
    KL, but is at least 0. `code` is the folder of a user's own certifier.
    """

    def counts_if_any(shards: Shards) -> TrialCounts | None:
        """Read the vote counts that these jobs stored, or return None if there are no jobs or no examples."""
        if not shards or not len(samples.indices_for(store, shards[0], shards[0].settings)):
            return None
        return StoredTrials.open(store, shards, code).counts()

    cost = None
    if run.posterior:
        cost = artifacts.stored_kl(store, run.posterior) if log_ratio is None else draw_cost(log_ratio)
    return Evidence(
        StoredTrials.open(store, run.trials, code).counts(),
        cost,
        by_class=counts_if_any(run.class_trials),
        prior=counts_if_any(run.prior_trials),
        test=counts_if_any(run.test_trials),
        diverged=artifacts.ancestor_diverged(store, run.bound) or cost == float("inf"),
    )


def _subject(store: Store, run: Certification, sample: Sample | None, wording: int | None) -> Subject:
    """Return what a certificate is about: weights' origin, classes, pixels, grouping, precision and norm.

    It includes any assumptions that are left unproven. `sample` is the certified examples, if a stage
    selected them. `wording` is the version of the certificate's sentences.
    """
    data, source = artifacts.read_description(store, run.data), run.data.settings
    sample_facts = store.record(run.sample) if run.sample else {}
    changed, counting = data.preprocessing.changed, None
    if changed:  # Images are stored in colour only if some are colour, so only the grey among them changed.
        changed = changed.replace("made colour", sentence("changed.colour", wording))
    if not source.own_pixels and (source.resize or source.channels):
        changed = ENLARGED if sample_facts.get("enlarged") else "brought to that shape"
    if sample and run.sample and run.sample.settings.group:
        relations = {key: value for key, value in sample_facts.items() if key in ("related_by", "is_tested")}
        counting = Counting(images=len(sample.members), left_out=sample.left_out_counts, **relations)
    is_quantised = run.shipped_file and run.shipped_file.settings.int8
    return Subject(
        _origin(run),
        data.classes,
        PixelSpace(shape=list(data.preprocessing.shape), changed=changed),
        counting,
        "int8" if is_quantised else precision_of(store, [*run.trials, *run.class_trials, *run.test_trials]),
        run.trial_settings.norm,
        # Only a command's ledger knows all the tries. A record of training shows just some.
        run.open_premises if run.bound.settings.try_number else {"tries": ON_WORD},
        wording,
        1 - run.prior.settings.split.share,
    )


def _origin(run: Certification) -> Origin:
    """Return "outside" for weights trained elsewhere or on other data, or else who made the network.

    That is "factory" for a user's own code, and "built-in" for pacsmooth's. The priors that the run started
    from count too. Only on the same data is it certain which examples they saw.
    """
    priors = [run.prior, *run.prior.earlier_priors]
    if priors[-1].settings.start or any(prior.data.id != run.data.id for prior in priors):
        return "outside"
    is_users = any(form_of_stored_name(prior.settings.model).runs_users_code for prior in priors)
    return "factory" if is_users else "built-in"


def _with_stored_facts(
    store: Store, run: Certification, certificate: Certificate, log_ratio: float | None
) -> Certificate:
    """Return a copy of the certificate with class names, any attack's errors, and the hashes of model files.

    A `log_ratio`, ln(posterior density / prior density) at one exported weight draw, marks it as a
    certificate for that draw, and replaces its KL.
    """
    data, prior = artifacts.read_description(store, run.data), run.prior.settings
    certificate = certificate.but(classes=data.classes, attack=None)
    if run.attacks and run.shipped_file:
        served, attack = read_audit(store, run.attacks[0])
        certificate = certificate.but(served=served, attack=attack)
    elif run.attacks:
        certificate = certificate.but(attack=attack_errors(store, run.attacks))
    if certificate.holdout:
        precision = precision_of(store, run.prior_trials or run.trials)
        certificate = certificate.but(holdout=certificate.holdout.but(precision=precision))
    if start := artifacts.starting_weights_hash(store, run.prior):
        certificate = certificate.but(
            model=prior.model, preprocessing=data.preprocessing.to_json(), weights_sha256=start
        )
    if run.shipped_file:
        digest = store.record(run.shipped_file)["files"][outputs.MODEL]
        certificate = certificate.but(file=ShippedFile(name=outputs.MODEL, sha256=digest), holdout=None)
    if log_ratio is not None:
        certificate = certificate.but(kind=SINGLE_DRAW, kl=None, log_ratio=log_ratio)
    return certificate


def _notes(
    store: Store, run: Certification, certificate: Certificate, sample: Sample | None
) -> list[Note | str | None]:
    """Return all the caveats to print on a run's certificate, the gravest first. A None stands for no caveat.

    `sample` is the certified examples, if a stage selected them.
    """
    prior, origin, edited = run.prior.settings, _origin(run), edited_parts(run.bound)
    other_data = {each.data.id for each in run.prior.earlier_priors} - {run.data.id}
    records = [store.record(stage) for stage in run.steps if stage.id not in {run.bound.id, *other_data}]
    exact_copies = {} if certificate.counting else store.record(run.prior)
    of_share, in_sample = exact_copies.get("duplicates"), exact_copies.get("repeats")
    forfeited = int(sample.overall.is_forfeited.sum()) if sample else 0
    inherited = 0 if prior.split.unseen else len(artifacts.read_split(store, run.prior).get("inherited", ()))
    conditional_notes = [
        (certificate.diverged, Note.of("diverged")),
        (certificate.precision == MIXED_PRECISION, Note.of("mixed_precision")),
        (prior.split.tuning_examples, Note.of("tuning_run")),
        (origin == "factory", Note.of("unseen_by.initial_weights")),
        (origin == "outside", Note.of("unseen_by.trained_model")),
        (certificate.certifier not in CERTIFIERS, Note.of("own_certifier", name=certificate.certifier)),
        (edited, Note.of("edited_code", parts=", ".join(edited))),
        (of_share, Note.of("copies_of_share", count=of_share)),
        (in_sample, Note.of("copies_in_sample", count=in_sample)),
        (forfeited, Note.of("forfeited", count=forfeited, total=len(sample.examples) if sample else 0)),
        (inherited, Note.of("warm_start", count=inherited)),
    ]
    return [
        *(note for applies, note in conditional_notes if applies),
        notes.unread_note([name for record in records for name in record.get("unread", [])]),
        *certificate.note_codes,
        notes.left_out_note(sample.left_out_counts if sample else {}, outputs.LEFT_OUT),
        *(note for record in records for note in record.get("notes", []) if note not in SEEN_PART_NOTES),
        *(_notes_on_trained_model(run, certificate) if origin == "outside" else ()),
    ]


def _notes_on_trained_model(run: Certification, certificate: Certificate) -> list[Note]:
    """Return notes on a pretrained model's assumed class order and normalisation, and any hold-out's size."""
    classes, prior = certificate.classes, run.prior.settings
    order = ", ".join(f"{index} {name}" for index, name in enumerate(classes[:MOST_CLASSES_NAMED]))
    found = [
        Note.of("logit_order.first" if len(classes) > MOST_CLASSES_NAMED else "logit_order", classes=order)
    ]
    if prior.mean or prior.std:
        found.append(Note.of("normalised", mean=list(prior.mean or [0]), std=list(prior.std or [1])))
    if certificate.kind == HOLD_OUT:
        found.append(Note.of("examples_tested", trials=max(certificate.counts["trials"]), n=certificate.n))
    return found
