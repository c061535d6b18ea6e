"""A certificate in words and tables. Every bound is rounded up."""

import math
import textwrap
from typing import TYPE_CHECKING

from pacsmooth.runtime.console import columns as aligned
from pacsmooth.stats.intervals import round_up

if TYPE_CHECKING:
    from pacsmooth.certifying.certificate import Certificate, ClassBound, PixelSpace

MOST_CLASSES_PRINTED, LONGEST_NAME = 10, 40


def meaning(certificate: "Certificate") -> str:
    if certificate.withheld:
        return f"No bound is given. {certificate.withheld}"
    at = _headline(certificate)
    is_linf = certificate.norm == "linf"
    change = (
        f"{certificate.linf_radii[at]} in L∞ norm" if is_linf else f"{certificate.radii[at]:g} in L2 norm"
    )
    if certificate.pixels:
        change += f" ({pixels(certificate.pixels)})"
    risk = f"{round_up(certificate.bound[at], 3):.1%}"
    if certificate.attempts:
        risk += f" for {attempts(certificate.attempts)}"
    if other := certificate.other_attempts:
        risk += f", and at most {round_up(other.bound[at], 3):.1%} for {attempts(other.attempts)}"
    return (
        f"With {percent(certificate.confidence)} confidence ({scope(certificate)}), the chance that a new "
        f"image from the same source{_counted_once(certificate)} can be changed by at most {change} so that "
        f"{_classifier(certificate)}, gets it wrong is at most {risk}."
    )


def scope(certificate: "Certificate") -> str:
    """What the confidence covers."""
    if not certificate.simultaneous:
        return "for each radius alone"
    this_try = f"; try {certificate.try_number} on these examples" if certificate.try_number else ""
    return f"for all radii at once{this_try}"


def pixels(space: "PixelSpace") -> str:
    shape = "×".join(map(str, space.shape))
    if space.changed:
        return f"in the {shape} pixels that the images have once they are {space.changed}"
    return f"in the images' own {shape} pixels"


def attempts(count: int) -> str:
    return "one attempt" if count == 1 else f"{count:,} attempts"


def percent(confidence: float) -> str:
    """A confidence as text, rounded down."""
    return f"{math.floor(round(confidence * 1e8, 4)) / 1e6:.8g}%"


def columns(certificate: "Certificate") -> dict[str, list[float]]:
    """Every curve that is printed, by its title."""
    found = {"bound": certificate.bound}
    if other := certificate.other_attempts:
        found[f"bound for {attempts(other.attempts)}"] = other.bound
    found["empirical"] = certificate.empirical
    if certificate.test:
        found["test"] = certificate.test.empirical
    if certificate.kind == "pac-bayes" and certificate.holdout:
        found["prior's hold-out bound"] = certificate.holdout.bound
    return found


def as_text(certificate: "Certificate") -> str:
    sentences = [textwrap.fill(text, 100) for text in (meaning(certificate), *certificate.notes)]
    return "\n".join([_radius_table(certificate), *_class_lines(certificate), *sentences])


def _counted_once(certificate: "Certificate") -> str:
    if not certificate.counting:
        return ""
    if title := certificate.counting.related_by:
        return f" (images with the same {title} count once, as do copies)"
    return " (copies of an image count once)"


def _classifier(certificate: "Certificate") -> str:
    if certificate.kind == "pac-bayes":
        network = "a network drawn from the posterior"
    else:
        network = f"the network in {certificate.file.name}" if certificate.file else "this network"
    noise = f"noise of σ={certificate.sigma:g}"
    if certificate.votes:
        return f"{network}, taking the commonest of {certificate.votes:,} votes under {noise}"
    return f"{network}, smoothed with {noise}"


def _headline(certificate: "Certificate") -> int:
    """The index of the radius nearest to σ, among those with a bound below 1."""
    radii, bound = certificate.radii, certificate.bound
    return min(range(len(radii)), key=lambda i: (bound[i] == 1, abs(radii[i] - certificate.sigma)))


def _radius_table(certificate: "Certificate") -> str:
    cells = {"radius": [f"{radius:.4g}" for radius in certificate.radii]}
    for title, values in columns(certificate).items():
        cells[title] = [f"{round_up(value, 4):.4f}" for value in values]
    if certificate.linf_radii:
        cells["in L∞"] = certificate.linf_radii
    return aligned([list(cells), *zip(*cells.values(), strict=True)], left=())


def _class_lines(certificate: "Certificate") -> list[str]:
    """The worst classes, at the first radius and at the one that `meaning` speaks of."""
    if not certificate.per_class:
        return []
    indices = sorted({0, _headline(certificate)})
    shown = _worst_classes(certificate.per_class, indices)
    rows = [["class", "examples", "trials", *(f"bound at {certificate.radii[at]:.4g}" for at in indices)]]
    for each in shown:
        bounds = (f"{round_up(each.bound[at], 4):.4f}" for at in indices)
        rows.append([each.name[:LONGEST_NAME], f"{each.n:,}", f"{each.trials[0]:,}", *bounds])
    lines = [aligned(rows)]
    hidden = [each for each in certificate.per_class if each not in shown]
    if hidden:
        limits = " and ".join(
            f"{round_up(max(each.bound[at] for each in hidden), 4):.4f} at {certificate.radii[at]:.4g}"
            for at in indices
        )
        lines.append(f"The certificate has {len(hidden):,} more, with bounds of at most {limits}.")
    return ["", *lines, ""]


def _worst_classes(classes: list["ClassBound"], indices: list[int]) -> list["ClassBound"]:
    """Those that rank highest at any of these radii."""
    ranks = [len(classes)] * len(classes)
    for at in indices:
        by_bound = sorted(range(len(classes)), key=lambda i: -classes[i].bound[at])
        for rank, i in enumerate(by_bound):
            ranks[i] = min(ranks[i], rank)
    order = sorted(range(len(classes)), key=ranks.__getitem__)
    return [classes[i] for i in order[:MOST_CLASSES_PRINTED]]
