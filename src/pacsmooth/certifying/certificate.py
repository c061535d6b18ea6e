"""The certificate: bounds with their counts and premises, and the text that states them."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from pacsmooth.certifying import wording
from pacsmooth.certifying.records import (
    AttemptsBound,
    ClassBound,
    Counting,
    Estimates,
    LeftOutImage,
    Note,
    Outcomes,
    PixelSpace,
    Premise,
    Record,
    ServedAnswers,
    ShippedFile,
    StatedInequality,
    TwoBounds,
)
from pacsmooth.runtime.console import format_columns
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import Json, check_format, read_json, write_json
from pacsmooth.stats.conversions import format_linf_radius
from pacsmooth.stats.intervals import round_up

# Format 2 added `votes`. Format 3 added what is counted, the pixels, attempts, tries and the premises.
# Format 4 added `readings`, the codes and `wording`.
FORMAT = 4
PAC_BAYES, HOLD_OUT, SINGLE_DRAW = "pac-bayes", "hold-out", "single-draw"
MOST_CLASSES_PRINTED, LONGEST_NAME = 10, 40


class Certificate(Record):
    """With probability `confidence`, the smoothed classifier's risk at `radii[i]` is at most `bound[i]`.

    - `simultaneous`: whether that holds for all of its bounds at once, or for each alone.
    - `empirical`: the certified loss as measured on the examples. It is an estimate, and no bound.
    - `kind`: "pac-bayes", "hold-out", or for an exported draw "single-draw".
    - `sigma`, `n`, `kl`: the noise, the number of groups of images, and the KL, which only "pac-bayes" has.
    - `inequality`: the `name` and the `constants` of the PAC-Bayes step, if there is one.
    - `votes`: the votes that the certified classifier takes, or None for endlessly many.
    - `attempts`, `other_attempts`: with `votes`, the attacker's attempts that `bound` covers, and the
      `bound` for another number of `attempts`.
    - `per_class`: for each class, its `name`, `n`, `trials`, `losses` and `bound`.
    - `readings`: if images are related, the bounds `by_group` and `by_image`, of which `bound` is the larger.
    - `served`: for an export, the `accuracy` and the `confusion` of its file on `n` unchanged examples.
    - `try_number`: its place among the tries on these examples, if any were counted.
    - `withheld`: why every bound is 1, if the test part contradicted them.
    - `premises`: for each, its `name`, its `standing`, a `detail`, and a `code` that no rewording changes.
    - `left_out`: from `certify`, each `image` that was left out, the `reason`, and the image `because_of`.
    - `forward_passes`: the votes spent.
    - `notes`: conditions and warnings. `note_codes` has the `code` and the `values` of those that follow from
      the bound and its counts.
    - `details`: the same as plain JSON, as in `details["per_class"]`.
    """

    format: int = Field(repr=False)
    kind: str
    certifier: str
    sigma: float
    radii: list[float]
    bound: list[float]
    sample_bound: list[float]
    empirical: list[float]
    confidence: float
    simultaneous: bool
    kl: float | None
    n: int
    forward_passes: int
    precision: str
    deltas: dict[str, float]
    counts: Json
    notes: list[str]
    note_codes: list[Note] = Field(default_factory=lambda read: _codes_in(read.get("notes", ())), repr=False)
    # The version of the wording that its sentences and its report are written in.
    wording: int = Field(1, ge=1, repr=False)

    # The claim. `delta_share` is the part of `deltas` that each entry of `bound` got.
    votes: int | None = None
    attempts: int | None = None
    try_number: int | None = None
    delta_share: float | None = Field(None, repr=False)
    withheld: str | None = None
    diverged: bool = Field(False, repr=False)
    norm: str = Field("l2", repr=False)
    log_ratio: float | None = Field(None, repr=False)
    inequality: StatedInequality | None = Field(None, repr=False)

    # What stands beside the bound.
    readings: TwoBounds | None = Field(None, repr=False)
    other_attempts: AttemptsBound | None = Field(None, repr=False)
    per_class: list[ClassBound] = Field(default_factory=list, repr=False)
    holdout: "Certificate | None" = Field(None, repr=False)
    test: Estimates | None = Field(None, repr=False)
    attack: Json | None = Field(None, repr=False)
    served: ServedAnswers | None = Field(None, repr=False)
    outcomes: Outcomes | None = Field(None, repr=False)

    # What it is about.
    premises: list[Premise] = Field(default_factory=list, repr=False)
    counting: Counting | None = Field(None, repr=False)
    left_out: list[LeftOutImage] = Field(default_factory=list, repr=False)
    pixels: PixelSpace | None = Field(None, repr=False)
    dimension: int | None = Field(None, repr=False)
    classes: list[str] = Field(default_factory=list, repr=False)
    file: ShippedFile | None = Field(None, repr=False)
    model: str | None = Field(None, repr=False)
    weights_sha256: str | None = Field(None, repr=False)
    preprocessing: Json | None = Field(None, repr=False)

    # Labels, which decide nothing.
    run: str = Field("", repr=False)
    preset: str = Field("", repr=False)
    data: str = Field("", repr=False)
    settings: Json = Field(default_factory=dict, repr=False)
    provenance: Json = Field(default_factory=dict, repr=False)

    def but(self, **changes: object) -> Self:
        """Return a copy of the certificate with these fields changed."""
        return self.model_copy(update=changes)

    def to_json(self) -> Json:
        """Return the certificate as plain JSON, with all the counts behind its bounds."""
        return self.model_dump(exclude_unset=True)

    def save(self, path: str | Path) -> None:
        """Write the certificate to a JSON file."""
        write_json(Path(path), self.to_json())

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read the certificate in a file that `save` or the workflow wrote, in this or an earlier release."""
        record = read_json(Path(path))
        check_format(Path(path), record.get("format"), FORMAT)
        try:
            certificate = cls.model_validate(record)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = ".".join(map(str, error["loc"]))
            fault = f"it has no '{key}'" if error["type"] == "missing" else f"its '{key}' is malformed"
            raise InputError(f"{path} is damaged, or not a certificate: {fault}.") from None
        check_format(Path(path), certificate.wording, wording.WORDING)
        return certificate

    @property
    def details(self) -> Json:
        """The certificate as plain JSON."""
        return self.to_json()

    @property
    def linf_radii(self) -> list[str]:
        """For each L2 radius, the largest L∞ radius whose ball lies within it, as text such as "2.3/255".

        The list is empty if the images' size was not recorded.
        """
        return [format_linf_radius(radius, self.dimension) for radius in self.radii] if self.dimension else []

    @property
    def training_cost(self) -> float | None:
        """The KL term of the PAC-Bayes bound, or None for a hold-out bound or a KL that is not finite.

        It is KL(posterior‖prior), or for one draw of the weights their log density ratio, raised to 0 if
        negative.
        """
        return self.kl if self.log_ratio is None else draw_cost(self.log_ratio)

    def meaning(self) -> str:
        """Return a sentence that states the bound at the radius nearest to σ, or why no bound is given.

        Radii whose bound is below 1 are preferred.
        """
        if self.withheld:
            return say(self, "headline.withheld", reason=self.withheld)
        at = _headline_index(self)
        return say(
            self,
            "headline",
            confidence=wording.percent(self.confidence),
            scope=scope_phrase(self),
            counting=_counting_phrase(self),
            change=_change_phrase(self, at),
            classifier=_classifier_phrase(self),
            risk=_risk_phrase(self, at),
        )

    def summary(self) -> str:
        """Return the bound that `meaning` states, in two short sentences for a non-specialist."""
        if self.withheld:
            return self.meaning()
        at = _headline_index(self)
        change = _radius_phrase(self, at)
        if self.pixels and self.pixels.changed:
            _, height, width = self.pixels.shape
            change = say(self, "summary.pixels", change=change, height=height, width=width)
        if self.bound[at] > 0.99:
            return say(self, "summary.none", change=change)
        attempts = attempts_phrase(self, self.attempts) if self.attempts else None
        share = f"{1 - round_up(self.bound[at], 2):.0%}"
        claim = say(self, "summary" if self.radii[at] else "summary.unchanged", share=share, change=change)
        terms = "summary.terms.attempts" if attempts else "summary.terms"
        return f"{claim} {say(self, terms, confidence=wording.percent(self.confidence), attempts=attempts)}"

    def __str__(self) -> str:
        """Return tables of the bounds by radius and by class, then the main bound in words, and the notes."""
        sentences = [textwrap.fill(text, 100) for text in (self.meaning(), *self.notes)]
        return "\n".join([_radius_table(self), *_class_lines(self), *sentences])


def draw_cost(log_ratio: float) -> float:
    """Return max(0, `log_ratio`), which replaces the KL in the PAC-Bayes bound for one draw of the weights.

    `log_ratio` is ln(posterior density / prior density) at that draw. A NaN stays a NaN, and so gives no
    bound.
    """
    return 0.0 if log_ratio < 0 else log_ratio


def say(certificate: Certificate, code: str, /, **values: object) -> str:
    """Return the sentence template named `code`, in the certificate's version, with `values` filled in."""
    return wording.sentence(code, certificate.wording, **values)


def with_notes(certificate: Certificate, notes: Iterable[Note | str | None]) -> Certificate:
    """Return a copy of the certificate with these notes (caveats) in place of its own, without repeats.

    A `Note` is stored both as text and as its template's name and values, a string only as text. None is
    skipped.
    """
    by_text = {
        note if isinstance(note, str) else note.text(certificate.wording): note for note in notes if note
    }
    codes = [note for note in by_text.values() if isinstance(note, Note)]
    return certificate.but(notes=list(by_text), note_codes=codes)


def has_note(certificate: Certificate, code: str) -> bool:
    """Return whether one of the certificate's notes was made from the sentence template named `code`."""
    return any(note.code == code for note in certificate.note_codes)


def printed_curves(certificate: Certificate) -> dict[str, list[float]]:
    """Return each bound and estimate that is printed against the radius, by its title."""
    curves = {"bound": certificate.bound}
    if other := certificate.other_attempts:
        curves[f"bound for {attempts_phrase(certificate, other.attempts)}"] = other.bound
    curves["empirical"] = certificate.empirical
    if certificate.test:
        curves["test"] = certificate.test.empirical
    if certificate.kind == PAC_BAYES and certificate.holdout:
        curves["prior's hold-out bound"] = certificate.holdout.bound
    return curves


def scope_phrase(certificate: Certificate) -> str:
    """Return the words for what the confidence covers, such as "for all radii at once"."""
    if not certificate.simultaneous:
        return say(certificate, "scope.each")
    return say(
        certificate, "scope.try" if certificate.try_number else "scope.all", number=certificate.try_number
    )


def attempts_phrase(certificate: Certificate, count: int) -> str:
    """Return the words for a number of the attacker's attempts, such as "one attempt"."""
    return say(certificate, "attempts.one" if count == 1 else "attempts.many", count=count)


def _codes_in(sentences: Iterable[str]) -> list[Note]:
    """Return a Note for each of the sentences that equals a template with no placeholders, and skip the rest.

    This serves older certificates, which stored their notes only as text.
    """
    return [Note(code=code) for code in map(wording.code_of, sentences) if code]


def _headline_index(certificate: Certificate) -> int:
    """Return the index of the radius nearest to σ, preferring radii whose bound is below 1."""
    radii, bound = certificate.radii, certificate.bound
    return min(range(len(radii)), key=lambda i: (bound[i] == 1, abs(radii[i] - certificate.sigma)))


def _counting_phrase(certificate: Certificate) -> str:
    """Return a phrase such as " (copies of an image count once)", or "" if the images were not grouped."""
    if not certificate.counting:
        return ""
    title = certificate.counting.related_by
    return say(certificate, "counting.related" if title else "counting.copies", title=title)


def _radius_phrase(certificate: Certificate, at: int) -> str:
    """Return a phrase for the attacker's limit `radii[at]`, such as "0.5 in L2 norm"."""
    if certificate.norm == "linf":
        return say(certificate, "change.linf", radius=certificate.linf_radii[at])
    return say(certificate, "change.l2", radius=certificate.radii[at])


def _change_phrase(certificate: Certificate, at: int) -> str:
    """Return a phrase for the attacker's limit `radii[at]`, with the pixels in which it is measured."""
    change = _radius_phrase(certificate, at)
    if pixels := certificate.pixels:
        code = "pixels.changed" if pixels.changed else "pixels.own"
        change += f" ({say(certificate, code, shape=pixels.shape_text, changed=pixels.changed)})"
    return change


def _classifier_phrase(certificate: Certificate) -> str:
    """Return a phrase for the certified classifier, such as "this network, smoothed with noise of σ=0.5"."""
    if certificate.kind == PAC_BAYES:
        network = say(certificate, "network.drawn")
    elif certificate.file:
        network = say(certificate, "network.in_file", file=certificate.file.name)
    else:
        network = say(certificate, "network.fixed")
    code = "classifier.voting" if certificate.votes else "classifier.smoothed"
    return say(certificate, code, network=network, votes=certificate.votes, sigma=certificate.sigma)


def _risk_phrase(certificate: Certificate, at: int) -> str:
    """Return the bound at `radii[at]` as a phrase, such as "12.3%" or "12.3% for one attempt".

    If there is a bound for a second number of the attacker's attempts, the phrase gives both.
    """

    def risk(bound: list[float], attempts: int | None) -> str:
        """Return `bound[at]` as a percentage, rounded up, with the attacker's `attempts` if given."""
        percentage = f"{round_up(bound[at], 3):.1%}"
        if not attempts:
            return percentage
        return say(
            certificate, "risk.attempts", risk=percentage, attempts=attempts_phrase(certificate, attempts)
        )

    first, other = risk(certificate.bound, certificate.attempts), certificate.other_attempts
    return (
        say(certificate, "risk.both", first=first, second=risk(other.bound, other.attempts))
        if other
        else first
    )


def _radius_table(certificate: Certificate) -> str:
    """Return a text table with a row for each radius and a column for each curve, rounded up."""
    cells = {"radius": [f"{radius:.4g}" for radius in certificate.radii]}
    for title, values in printed_curves(certificate).items():
        cells[title] = [f"{round_up(value, 4):.4f}" for value in values]
    if certificate.linf_radii:
        cells["in L∞"] = certificate.linf_radii
    return format_columns([list(cells), *zip(*cells.values(), strict=True)], left=())


def _class_lines(certificate: Certificate) -> list[str]:
    """Return the lines of a table of the highest bounds by class, at the first radius and one near σ."""
    if not certificate.per_class:
        return []
    indices = sorted({0, _headline_index(certificate)})
    shown = _worst_classes(certificate.per_class, indices)
    rows = [["class", "examples", "trials", *(f"bound at {certificate.radii[at]:.4g}" for at in indices)]]
    for each in shown:
        bounds = (f"{round_up(each.bound[at], 4):.4f}" for at in indices)
        rows.append([each.name[:LONGEST_NAME], f"{each.n:,}", f"{each.trials[0]:,}", *bounds])
    lines = [format_columns(rows)]
    hidden = [each for each in certificate.per_class if each not in shown]
    if hidden:
        limits = " and ".join(
            f"{round_up(max(each.bound[at] for each in hidden), 4):.4f} at {certificate.radii[at]:.4g}"
            for at in indices
        )
        lines.append(f"The certificate has {len(hidden):,} more, with bounds of at most {limits}.")
    return ["", *lines, ""]


def _worst_classes(classes: list[ClassBound], indices: list[int]) -> list[ClassBound]:
    """Return the few classes whose bounds rank highest at any of the radii with these indices."""
    ranks = [len(classes)] * len(classes)
    for at in indices:
        by_bound = sorted(range(len(classes)), key=lambda i: -classes[i].bound[at])
        for rank, i in enumerate(by_bound):
            ranks[i] = min(ranks[i], rank)
    order = sorted(range(len(classes)), key=ranks.__getitem__)
    return [classes[i] for i in order[:MOST_CLASSES_PRINTED]]
