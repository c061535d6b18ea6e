"""The assumptions that a bound rests on beside arithmetic, and whether pacsmooth established each."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pacsmooth.certifying.certificate import Certificate, say
from pacsmooth.certifying.counts import TrialCounts
from pacsmooth.certifying.records import ENLARGED, ESTABLISHED, NOT_CHECKED, ON_WORD, Note, Premise, Standing
from pacsmooth.certifying.sequential import ScheduledCertifier
from pacsmooth.data.sample import COPY_OF_SEEN, INHERITED, RELATED_TO_SEEN
from pacsmooth.settings.choices import CERTIFIERS, INEQUALITIES
from pacsmooth.settings.curves import independent_trials
from pacsmooth.stats.intervals import clopper_pearson_lower, round_up

# Where the weights come from: a built-in network or a user's factory that was trained here, or from outside.
Origin = Literal["built-in", "factory", "outside"]
# A premise's standing, and the note that says why. The note's code starts with the premise's code.
Finding = tuple[Standing, Note]

# About the chance that the test part makes a true bound look false, over all radii.
FALSE_ALARM = 1e-4
_WEAKEST_FIRST = (NOT_CHECKED, ON_WORD, ESTABLISHED)


def premises_of(
    certificate: Certificate, origin: Origin, test: TrialCounts | None, inherited: Mapping[str, str]
) -> list[Premise]:
    """Return the certificate's assumptions, each marked as established, on the user's word, or not checked.

    `origin` says where the weights came from, and `test` holds any trials on the test set. `inherited` maps
    an assumption's code to the best mark that it may get, as when an exported network keeps the doubts about
    its run.
    """
    findings: list[Finding | None] = [
        _copies_finding(certificate),
        _relations_finding(certificate),
        _readings_finding(certificate),
        (ESTABLISHED if origin == "built-in" else ON_WORD, Note.of(f"unseen.{origin}")),
        _typicality_finding(certificate),
        (ON_WORD, Note.of("same_source.unknowable")),
        _test_part_finding(certificate, test),
        _pixels_finding(certificate),
        _scope_finding(certificate),
        _tries_finding(certificate),
        (ON_WORD, Note.of("noise.served")) if certificate.votes else None,
        _certifier_finding(certificate),
        _inequality_finding(certificate),
    ]
    premises = [stated_premise(certificate, finding) for finding in findings if finding]
    return [_no_better_than(certificate, each, inherited.get(each.code or "")) for each in premises]


def stated_premise(certificate: Certificate, finding: Finding) -> Premise:
    """Return a Premise, one assumption of the bound, written out in the certificate's version of the text.

    `finding` is (how far the assumption was established, a note that says why and whose code names it).
    """
    standing, note = finding
    code = note.code.partition(".")[0]
    detail = note.text(certificate.wording)
    return Premise(name=say(certificate, code), standing=standing, detail=detail, code=code, finding=note)


def contradiction(test: TrialCounts, radii: Sequence[float], bound: Sequence[float]) -> Note | None:
    """Return a note that says where the test set's failure rate significantly exceeds `bound`, or else None.

    `test` holds the trials on the test set, and `bound` has a bound on the risk for each of the `radii`.
    """
    certifier = test.certifier
    trials = certifier.summary(test.losses)["trials"]
    losses = test.losses
    if isinstance(certifier, ScheduledCertifier):
        # A trial that merely ran out of votes is no evidence against a bound.
        losses = certifier.clear_losses(test.rows[:, 0], test.rows[:, 2:]).tolist()
    for at, size in enumerate(_effective_sizes(test)):
        loss = losses[at] / trials[at]
        if _exceeds_significantly(loss, size, bound[at], len(radii)):
            return Note.of("withheld", radius=radii[at], loss=loss, bound=round_up(bound[at], 3))
    return None


def _could_contradict(test: TrialCounts, bound: Sequence[float]) -> bool:
    """Return whether the test set's trials could refute some bound, were the risk halfway from it to 1."""
    pairs = zip(bound, _effective_sizes(test), strict=True)
    return any(_exceeds_significantly((1 + each) / 2, size, each, len(bound)) for each, size in pairs)


def _effective_sizes(test: TrialCounts) -> list[int]:
    """Return, for each radius, the effective sample size 1/(1/T + 1/n) of T independent trials on n examples.

    It allows for the test set's n examples being a random sample themselves. Where each example serves one
    trial, the size is T.
    """
    independent = independent_trials(test.certifier.summary(test.losses))
    if test.certifier.task.holdout:
        return list(independent)
    return [max(1, int(1 / (1 / each + 1 / test.certifier.task.n))) for each in independent]


def _exceeds_significantly(loss: float, size: int, bound: float, radius_count: int) -> bool:
    """Return whether the Clopper–Pearson lower limit of the rate `loss` in `size` trials is > `bound`.

    The limit's chance of failure is FALSE_ALARM, divided among `radius_count` radii.
    """
    return clopper_pearson_lower(int(loss * size), size, FALSE_ALARM / radius_count) > bound


def _no_better_than(certificate: Certificate, premise: Premise, inherited: str | None) -> Premise:
    """Return the assumption `premise` with its status lowered to `inherited`, if that is the weaker one.

    From the weakest, they are "not checked", "on the user's word" and "established". `certificate` gives the
    version of the sentence that explains the change.
    """
    weakest = next(each for each in _WEAKEST_FIRST if each in (inherited, premise.standing))
    if weakest == premise.standing:
        return premise
    detail = say(certificate, "inherited_standing", finding=premise.detail)
    return premise.model_copy(update={"standing": weakest, "detail": detail})


def _copies_finding(certificate: Certificate) -> Finding:
    """Return (status, reason) for the assumption that copies of an image count as one example."""
    if not certificate.counting:
        return NOT_CHECKED, Note.of("copies.not_sought")
    return ESTABLISHED, Note.of("copies.grouped", n=certificate.n, images=certificate.counting.images)


def _relations_finding(certificate: Certificate) -> Finding:
    """Return (status, reason) for the assumption that related images, such as one patient's, count as one."""
    if not certificate.counting:
        return NOT_CHECKED, Note.of("related.not_sought")
    title = certificate.counting.related_by
    if certificate.counting.is_tested:
        return ON_WORD, Note.of("related.tested", title=title)
    if title:
        return ESTABLISHED, Note.of("related.grouped", title=title)
    return ON_WORD, Note.of("related.none_named")


def _readings_finding(certificate: Certificate) -> Finding | None:
    """Return (status, reason) for the assumption that counting related images as one lowers no bound.

    The result is None unless the certificate also has a bound that takes single images as independent.
    """
    if not (readings := certificate.readings):
        return None
    by_group, by_image = (round_up(each[0], 4) for each in (readings.by_group, readings.by_image))
    radius = certificate.radii[0]
    return ESTABLISHED, Note.of("readings.larger", radius=radius, by_group=by_group, by_image=by_image)


def _typicality_finding(certificate: Certificate) -> Finding | None:
    """Return (status, reason) for the assumption that leaving out images did not bias the rest.

    The result is None unless some were left out because the network had seen them, or their copies or
    relatives.
    """
    reasons = certificate.counting.left_out if certificate.counting else {}
    if not {COPY_OF_SEEN, RELATED_TO_SEEN, INHERITED} & reasons.keys():
        return None
    return ON_WORD, Note.of("typical.sizes")


def _test_part_finding(certificate: Certificate, test: TrialCounts | None) -> Finding | None:
    """Return (status, reason) for the assumption that the test set agrees with the bound.

    `test` holds the trials on the test set. Without any, the result is None.
    """
    if not test:
        return None
    if certificate.withheld:
        return NOT_CHECKED, Note.of("test_part.contradicts")
    if not _could_contradict(test, certificate.bound):
        return NOT_CHECKED, Note.of("test_part.too_small", n=test.certifier.task.n)
    return ESTABLISHED, Note.of("test_part.agrees", n=test.certifier.task.n)


def _pixels_finding(certificate: Certificate) -> Finding | None:
    """Return (status, reason) for the assumption that radii are in the stated pixels, or None if none are."""
    if not (pixels := certificate.pixels):
        return None
    if pixels.changed == ENLARGED:
        return NOT_CHECKED, Note.of("radii.enlarged")
    if pixels.changed:
        return ESTABLISHED, Note.of("radii.changed_pixels", shape=pixels.shape_text, changed=pixels.changed)
    return ESTABLISHED, Note.of("radii.own_pixels", shape=pixels.shape_text)


def _scope_finding(certificate: Certificate) -> Finding:
    """Return (status, reason) for the assumption that all of the certificate's bounds hold simultaneously."""
    if certificate.simultaneous:
        return ESTABLISHED, Note.of("together.all")
    return NOT_CHECKED, Note.of("together.each")


def _tries_finding(certificate: Certificate) -> Finding:
    """Return (status, reason) for the assumption that δ allows for other certificates on these examples."""
    if not (number := certificate.try_number):
        return ON_WORD, Note.of("tries.uncounted")
    return ESTABLISHED, Note.of("tries.counted", number=number, divisor=number * (number + 1))


def _certifier_finding(certificate: Certificate) -> Finding | None:
    """Return (status, reason) for the assumption that a user's certifier is sound, or None if built in."""
    if certificate.certifier in CERTIFIERS:
        return None
    return ON_WORD, Note.of("certifier.own", name=certificate.certifier)


def _inequality_finding(certificate: Certificate) -> Finding | None:
    """Return (status, reason) for the assumption that the PAC-Bayes inequality is valid.

    The result is None unless the user gave their own inequality, or fixed Catoni's constant.
    """
    inequality = certificate.inequality
    if inequality and inequality.name not in INEQUALITIES:
        return ON_WORD, Note.of("inequality.own", name=inequality.name)
    if inequality and len(inequality.constants) == 1:
        return ON_WORD, Note.of("inequality.constant", constant=inequality.constants[0])
    return None
