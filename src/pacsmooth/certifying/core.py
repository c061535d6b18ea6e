"""From trials and a claim to a certificate. The Python call, the commands and the workflow all end here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pacsmooth.certifying import notes, wording
from pacsmooth.certifying.certificate import FORMAT, HOLD_OUT, PAC_BAYES, Certificate, with_notes
from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.majority import Majority
from pacsmooth.certifying.per_class import class_bounds
from pacsmooth.certifying.premises import Origin, contradiction, premises_of
from pacsmooth.certifying.records import (
    AttemptsBound,
    Counting,
    Estimates,
    Note,
    PixelSpace,
    StatedInequality,
    TwoBounds,
)
from pacsmooth.certifying.sequential import ScheduledCertifier
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import INEQUALITIES, WORKING_FOLDER
from pacsmooth.settings.sections import Bound
from pacsmooth.stats.bounds import Bounds
from pacsmooth.stats.claim import Claim
from pacsmooth.stats.inequalities import KL_INEQUALITY, Inequality, built_in_inequality


@dataclass(frozen=True)
class Evidence:
    """All the trials behind a certificate."""

    main: TrialCounts
    # What training on S costs: the KL, or a draw's log density ratio. None for a network that never saw S.
    cost: float | None = None
    # Trials that were dealt to the classes in turn, trials of the prior's mean, and trials on the test part.
    by_class: TrialCounts | None = None
    prior: TrialCounts | None = None
    test: TrialCounts | None = None
    diverged: bool = False


@dataclass(frozen=True)
class Subject:
    """What a certificate is about: the origin of the weights, the images, and the arithmetic that ran."""

    origin: Origin
    classes: list[str]
    pixels: PixelSpace
    # None if the images were not grouped.
    counting: Counting | None
    precision: str
    norm: str
    # By code, the standing of each premise that an earlier step, such as an export's run, did not establish.
    open_premises: Mapping[str, str] = field(default_factory=dict)
    # The version of the wording to write the certificate in, or None for today's.
    wording: int | None = None
    # The share of the user's examples that are certified. The others trained the prior.
    certified_share: float = 1


def inequality_named(name: str, catoni_c: float | None = None, folder: Path = WORKING_FOLDER) -> Inequality:
    """Return a built-in PAC-Bayes inequality, or a user's `module:function`, imported from `folder`.

    `catoni_c` is the constant of Catoni's inequality. None takes the best of a fixed grid.
    """
    if name in INEQUALITIES:
        return built_in_inequality(name, catoni_c)
    return Inequality(name, INEQUALITIES.load(name, folder))


def certificate_of(evidence: Evidence, claim: Claim, subject: Subject) -> Certificate:
    """Turn finished trials (`evidence`) into a certificate that bounds the adversarial risk at each radius.

    `claim` gives the chances of failure δ, and `subject` describes the network and the images. By a union
    bound, the main bound, the bounds by class, and any for the prior or for more attempts by the attacker
    each get a share of the δs.
    """
    main, cost = evidence.main, evidence.cost
    other_attempts = _judged_for_other_attempts(main)
    for_classes = evidence.by_class or main
    has_classes = isinstance(for_classes.certifier, ScheduledCertifier) and not evidence.diverged
    shares = claim.delta_shares(
        other_columns=sum(each is not None for each in (other_attempts, evidence.prior)),
        classes=for_classes.class_count if has_classes else 0,
    )

    certificate = _single_certificate(main, cost, claim, shares.main, subject)
    holdout = certificate if cost is None else None
    if evidence.prior:
        holdout = _single_certificate(evidence.prior, None, claim.for_holdout(), shares.column, subject)
    classes = (
        class_bounds(for_classes, subject.classes, cost, claim, shares.each_class) if has_classes else []
    )
    certificate = certificate.but(
        other_attempts=other_attempts and _attempts_bound(other_attempts, main, cost, claim, shares.column),
        per_class=classes,
        holdout=holdout,
        test=evidence.test and _test_estimates(evidence.test, claim, cost),
        diverged=evidence.diverged,
    )
    class_notes = notes.class_notes(classes, certificate.radii, certificate.bound)
    if certificate.wording >= wording.PLAIN_WORDING:
        class_notes = notes.with_cures(class_notes, classes, subject.certified_share)
    certificate = with_notes(certificate, [*class_notes, *certificate.note_codes])
    return _with_premises(certificate, evidence.test, subject)


def unless_contradicted(certificate: Certificate, test: TrialCounts | None, subject: Subject) -> Certificate:
    """Return the certificate, with every bound raised to 1 if the trials on the test set refute its main one.

    `test` holds those trials, or is None. `subject` serves to restate the certificate's assumptions.
    """
    reason = test and contradiction(test, certificate.radii, certificate.bound)
    if not reason:
        return certificate
    ones = [1.0] * len(certificate.radii)
    void = {"bound": ones, "sample_bound": ones, "withheld": reason.text(certificate.wording)}
    other = certificate.other_attempts
    withheld = certificate.but(
        **void,
        holdout=certificate.holdout and certificate.holdout.but(**void),
        other_attempts=other and other.model_copy(update={"bound": ones}),
        per_class=[each.model_copy(update={"bound": ones}) for each in certificate.per_class],
    )
    return _with_premises(withheld, test, subject)


def _with_premises(certificate: Certificate, test: TrialCounts | None, subject: Subject) -> Certificate:
    """Return a copy of the certificate that lists its assumptions, and whether each was established.

    `test` holds any trials on the test set, and `subject` says where the weights came from.
    """
    return certificate.but(premises=premises_of(certificate, subject.origin, test, subject.open_premises))


def _single_certificate(
    trials: TrialCounts, cost: float | None, claim: Claim, share: float, subject: Subject
) -> Certificate:
    """Return the certificate of one set of trials alone, using the fraction `share` of the claim's δs.

    `cost` is the PAC-Bayes KL term, or None for a hold-out bound. An infinite cost gives a bound of 1, and is
    stored as None. `subject` describes the network and the images.
    """
    certifier, task, inequality = trials.certifier, trials.certifier.task, claim.inequality
    bounds = _bounds(trials, cost, claim, share)
    stated = StatedInequality(name=inequality.name, constants=list(inequality.constants))
    certificate = Certificate(
        format=FORMAT,
        wording=subject.wording or wording.WORDING,
        kind=HOLD_OUT if cost is None else PAC_BAYES,
        certifier=trials.method,
        sigma=task.sigma,
        radii=list(task.radii),
        bound=list(bounds.bound),
        sample_bound=list(bounds.sample),
        empirical=list(bounds.empirical),
        confidence=claim.confidence,
        simultaneous=claim.scope != "each",
        kl=cost if cost is None or math.isfinite(cost) else None,
        n=task.n,
        forward_passes=trials.forward_passes,
        precision=subject.precision,
        deltas=claim.deltas,
        counts=certifier.summary(trials.losses),
        notes=[],
        votes=certifier.classifier_votes,
        attempts=certifier.attempts if isinstance(certifier, Majority) else None,
        try_number=claim.try_number,
        delta_share=claim.share_of_radius(share, certifier.reachable),
        inequality=None if cost is None else stated,
        outcomes=trials.outcomes(),
        norm=subject.norm,
        counting=subject.counting,
        pixels=subject.pixels,
        dimension=math.prod(subject.pixels.shape),
    )
    if trials.by_image:
        by_group, by_image = (
            list(_bounds_of_reading(each, cost, claim, share).bound) for each in (trials, trials.by_image)
        )
        readings = TwoBounds(by_group=by_group, by_image=by_image, losses_by_image=trials.by_image.losses)
        certificate = certificate.but(readings=readings)
    caveats = (
        None if cost is None else _inequality_note(inequality),
        notes.unreachable_note(certifier),
        Note.of("fresh_noise") if certifier.classifier_votes else None,
    )
    return with_notes(certificate, caveats)


def _inequality_note(inequality: Inequality) -> Note | None:
    """Return the note that names an inequality other than the usual PAC-Bayes-kl."""
    constants = inequality.constants
    if len(constants) > 1:
        return Note.of("catoni.grid", count=len(constants), lowest=min(constants), highest=max(constants))
    if constants:
        return Note.of("catoni.fixed", constant=constants[0])
    return None if inequality is KL_INEQUALITY else Note.of("own_inequality", name=inequality.name)


def _bounds(trials: TrialCounts, cost: float | None, claim: Claim, share: float) -> Bounds:
    """Return, at each radius, the larger of the bounds for independent groups and for independent images.

    A group holds related images, such as one patient's. The larger bound is true if either is, so each may
    use the whole fraction `share` of the claim's chances of failure. `cost` is the PAC-Bayes KL term, or None
    for a hold-out bound.
    """
    bounds = _bounds_of_reading(trials, cost, claim, share)
    if not trials.by_image:
        return bounds
    other = _bounds_of_reading(trials.by_image, cost, claim, share)
    return replace(
        bounds,
        bound=tuple(map(max, bounds.bound, other.bound)),
        sample=tuple(map(max, bounds.sample, other.sample)),
        empirical=tuple(map(max, bounds.empirical, other.empirical)),
    )


def _bounds_of_reading(trials: TrialCounts, cost: float | None, claim: Claim, share: float) -> Bounds:
    """Return the risk bounds at each radius from `trials.losses` alone, ignoring `trials.by_image`.

    They use the fraction `share` of the claim's chances of failure. `cost` is the PAC-Bayes KL term, or None
    for a hold-out bound.
    """
    certifier, task = trials.certifier, trials.certifier.task
    if (cost is None) != task.holdout:
        raise InputError("Hold-out bounds take distinct examples, and PAC-Bayes bounds do not.")

    def compute(deltas: dict[str, float], simultaneous: bool) -> Bounds:
        """Return the risk bounds for the chances of failure `deltas`, split among radii if `simultaneous`."""
        return certifier.bounds(trials.losses, cost or 0.0, deltas, simultaneous)

    return claim.bounds(
        claim.with_own_inequality(compute, cost, task.n), share, task.radii, certifier.reachable
    )


def _judged_for_other_attempts(trials: TrialCounts) -> TrialCounts | None:
    """Return the trials with their failures recounted for a second number of attacker's attempts, or None.

    An attempt is one query to a classifier that takes finitely many noisy votes. Unless the user names a
    number, the main bound covers one attempt, and the same counts are judged again for 1,000.
    """
    other = trials.certifier.for_other_attempts() if isinstance(trials.certifier, Majority) else None
    return trials.judged_by(other) if other else None


def _attempts_bound(
    trials: TrialCounts, main: TrialCounts, cost: float | None, claim: Claim, share: float
) -> AttemptsBound:
    """Return the risk bounds against an attacker who gets `trials.certifier.attempts` attempts on an image.

    They use the fraction `share` of the claim's chances of failure. `cost` is the PAC-Bayes KL term, or None
    for a hold-out bound. `main` holds the same trials as the main bound judges them.
    """
    assert isinstance(trials.certifier, Majority)
    bounds, counts = _bounds(trials, cost, claim, share), trials.certifier.trials
    own_trials: Json = {} if counts == main.certifier.trials else {"trials": list(counts)}
    return AttemptsBound(
        attempts=trials.certifier.attempts,
        bound=list(bounds.bound),
        empirical=list(bounds.empirical),
        losses=trials.losses,
        **own_trials,
    )


def _test_estimates(test: TrialCounts, claim: Claim, cost: float | None) -> Estimates:
    """Return the estimated adversarial risk at each radius, and its counts, from the trials on the test set.

    `claim` and `cost` (the KL term, or None) only pick the δs that the certifier needs, and change no
    estimate.
    """
    certifier = test.certifier
    # A certifier that draws with replacement expects the deltas of a PAC-Bayes bound.
    deltas = certifier.deltas(Bound()) if cost is None else claim.deltas
    if certifier.task.holdout:
        deltas = claim.for_holdout().deltas
    return Estimates(
        empirical=list(certifier.bounds(test.losses, 0.0, deltas, False).empirical),
        n=certifier.task.n,
        counts=certifier.summary(test.losses),
        forward_passes=test.forward_passes,
        outcomes=test.outcomes(),
    )
