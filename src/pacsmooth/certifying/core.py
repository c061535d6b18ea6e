"""From trials and a claim to a certificate. The Python call, the commands and the workflow end here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pacsmooth.certifying import notes
from pacsmooth.certifying.certificate import (
    FORMAT,
    HOLD_OUT,
    PAC_BAYES,
    AttemptsBound,
    Certificate,
    Counting,
    Estimates,
    PixelSpace,
    Premise,
    StatedInequality,
    TwoBounds,
)
from pacsmooth.certifying.contradiction import contradiction, could_contradict
from pacsmooth.certifying.inequality_choice import inequality_note
from pacsmooth.certifying.majority import Majority
from pacsmooth.certifying.outcomes import outcomes_of
from pacsmooth.certifying.per_class import class_bounds, class_notes
from pacsmooth.certifying.played import Played
from pacsmooth.certifying.premises import Origin, premises_of
from pacsmooth.certifying.sequential import Scheduled
from pacsmooth.runtime.errors import InputError
from pacsmooth.settings.sections import Bound
from pacsmooth.stats.bounds import Bounds
from pacsmooth.stats.claim import Claim
from pacsmooth.stats.inequalities import Inequality


@dataclass(frozen=True)
class Evidence:
    """All the trials behind a certificate."""

    main: Played
    # What training on S costs: the KL, or a draw's log ratio. None for a network that never saw S.
    cost: float | None = None
    # Trials that went to each class in turn, those of the prior's mean, and those on the test part.
    by_class: Played | None = None
    prior: Played | None = None
    test: Played | None = None
    diverged: bool = False


@dataclass(frozen=True)
class Subject:
    """What a certificate is about."""

    origin: Origin
    classes: list[str]
    pixels: PixelSpace
    # None if the images were not grouped.
    counting: Counting | None
    precision: str
    norm: str
    # The standing of each premise that an earlier step, such as an export's run, did not establish.
    open_premises: Mapping[str, str] = field(default_factory=dict)


def certificate_of(evidence: Evidence, claim: Claim, subject: Subject) -> Certificate:
    """Every bound that the evidence gives, within the claim's one confidence."""
    main, cost = evidence.main, evidence.cost
    other_attempts = _for_other_attempts(main)
    for_classes = evidence.by_class or main
    has_classes = isinstance(for_classes.certifier, Scheduled) and not evidence.diverged
    shares = claim.shares(
        other_columns=sum(each is not None for each in (other_attempts, evidence.prior)),
        classes=for_classes.class_count if has_classes else 0,
    )

    certificate = _column(main, cost, claim, shares.main, subject)
    holdout = certificate if cost is None else None
    if evidence.prior:
        holdout = _column(evidence.prior, None, claim.for_holdout(), shares.column, subject)
    classes = (
        class_bounds(for_classes, subject.classes, cost, claim, shares.each_class) if has_classes else []
    )
    certificate = certificate.but(
        other_attempts=other_attempts and _attempts_bound(other_attempts, cost, claim, shares.column),
        per_class=classes,
        holdout=holdout,
        test=evidence.test and _estimates(evidence.test, claim, cost),
        diverged=evidence.diverged,
        notes=[*class_notes(classes, certificate.radii, certificate.bound), *certificate.notes],
    )
    return certificate.but(premises=_premises(certificate, evidence.test, subject))


def unless_contradicted(certificate: Certificate, test: Played | None, subject: Subject) -> Certificate:
    """The certificate, with every bound raised to 1 if the test part shows one of them to be false."""
    reason = test and contradiction(test, certificate.radii, certificate.bound)
    if not reason:
        return certificate
    ones = [1.0] * len(certificate.radii)
    void = {"bound": ones, "sample_bound": ones, "withheld": reason}
    other = certificate.other_attempts
    withheld = certificate.but(
        **void,
        holdout=certificate.holdout and certificate.holdout.but(**void),
        other_attempts=other and other.model_copy(update={"bound": ones}),
        per_class=[each.model_copy(update={"bound": ones}) for each in certificate.per_class],
    )
    return withheld.but(premises=_premises(withheld, test, subject))


def _premises(certificate: Certificate, test: Played | None, subject: Subject) -> list[Premise]:
    is_telling = bool(test and could_contradict(test, certificate.bound))
    return premises_of(certificate, subject.origin, is_telling, subject.open_premises)


def _column(played: Played, cost: float | None, claim: Claim, share: float, subject: Subject) -> Certificate:
    """The certificate of one set of trials. An infinite cost gives a bound of 1, and is stored as None."""
    certifier, task = played.certifier, played.certifier.task
    bounds = _bounds(played, cost, claim, share)
    fresh_noise = notes.FRESH_NOISE if certifier.classifier_votes else None
    inequality = None if cost is None else inequality_note(claim.inequality)
    certificate = Certificate(
        format=FORMAT,
        kind=HOLD_OUT if cost is None else PAC_BAYES,
        certifier=played.method,
        sigma=task.sigma,
        radii=list(task.radii),
        bound=list(bounds.bound),
        sample_bound=list(bounds.sample),
        empirical=list(bounds.empirical),
        confidence=claim.confidence,
        simultaneous=claim.scope != "each",
        kl=cost if cost is None or math.isfinite(cost) else None,
        n=task.n,
        forward_passes=played.forward_passes,
        precision=subject.precision,
        deltas=claim.deltas,
        counts=certifier.summary(played.losses),
        notes=list(filter(None, (inequality, notes.unreachable_note(certifier), fresh_noise))),
        votes=certifier.classifier_votes,
        attempts=certifier.attempts if isinstance(certifier, Majority) else None,
        try_number=claim.try_number,
        delta_share=claim.share_of_radius(share, certifier.reachable),
        inequality=None if cost is None else _stated(claim.inequality),
        outcomes=outcomes_of(played),
        norm=subject.norm,
        counting=subject.counting,
        pixels=subject.pixels,
        dimension=math.prod(subject.pixels.shape),
    )
    if not played.by_image:
        return certificate
    by_group, by_image = (
        list(_one_reading(each, cost, claim, share).bound) for each in (played, played.by_image)
    )
    readings = TwoBounds(by_group=by_group, by_image=by_image, losses_by_image=played.by_image.losses)
    return certificate.but(readings=readings)


def _stated(inequality: Inequality) -> StatedInequality:
    return StatedInequality(name=inequality.name, constants=list(inequality.constants))


def _bounds(played: Played, cost: float | None, claim: Claim, share: float) -> Bounds:
    """The larger of the bounds by group and by image. It is true if either is, so both get `share`."""
    bounds = _one_reading(played, cost, claim, share)
    if not played.by_image:
        return bounds
    other = _one_reading(played.by_image, cost, claim, share)
    return replace(
        bounds,
        bound=tuple(map(max, bounds.bound, other.bound)),
        sample=tuple(map(max, bounds.sample, other.sample)),
        empirical=tuple(map(max, bounds.empirical, other.empirical)),
    )


def _one_reading(played: Played, cost: float | None, claim: Claim, share: float) -> Bounds:
    certifier = played.certifier
    if (cost is None) != certifier.task.holdout:
        raise InputError("Hold-out bounds take distinct examples, and PAC-Bayes bounds do not.")

    def compute(deltas: dict[str, float], simultaneous: bool) -> Bounds:
        return certifier.bounds(played.losses, cost or 0.0, deltas, simultaneous)

    task = certifier.task
    return claim.bounds(claim.under_inequality(compute, cost, task.n), share, task.radii, certifier.reachable)


def _for_other_attempts(played: Played) -> Played | None:
    """The same trials, judged for the second number of attempts."""
    other = played.certifier.for_other_attempts() if isinstance(played.certifier, Majority) else None
    return played.judged_by(other) if other else None


def _attempts_bound(played: Played, cost: float | None, claim: Claim, share: float) -> AttemptsBound:
    assert isinstance(played.certifier, Majority)
    bounds = _bounds(played, cost, claim, share)
    return AttemptsBound(
        attempts=played.certifier.attempts,
        bound=list(bounds.bound),
        empirical=list(bounds.empirical),
        losses=played.losses,
    )


def _estimates(test: Played, claim: Claim, cost: float | None) -> Estimates:
    """The test curve. Its trials draw with replacement, so they take the deltas of a PAC-Bayes bound."""
    certifier = test.certifier
    deltas = certifier.deltas(Bound()) if cost is None else claim.deltas
    bounds = certifier.bounds(test.losses, 0.0, deltas, False)
    return Estimates(
        empirical=list(bounds.empirical),
        n=certifier.task.n,
        counts=certifier.summary(test.losses),
        forward_passes=test.forward_passes,
        outcomes=outcomes_of(test),
    )
