"""The line under a figure or a table that says where its numbers came from, and what they claim."""

from collections.abc import Iterable

import pandas as pd

from pacsmooth.certifying.certificate import Certificate, has_note
from pacsmooth.certifying.wording import percent
from pacsmooth.figures.curves import SEPARATOR, Curves, word_for
from pacsmooth.figures.points import winner_marks
from pacsmooth.settings.stages import DisplaySettings
from pacsmooth.steps.bound import edited_parts
from pacsmooth.store.run import runs_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def footer(store: Store, display: Stage[DisplaySettings], **more: str) -> str:
    """Names the preset, data and confidence, so that a small run cannot pass for the paper's.

    `more` adds parts, or replaces them. An empty one is left out.
    """
    settings, curves = display.settings, Curves(store, display)
    certificates = [curves.certificate(run.stage.id) for run in runs_of(display)]
    inequalities = _distinct(each.inequality.name for each in certificates if each.inequality)
    parts = {
        "preset": _distinct(repeat.preset for repeat in settings.repeats),
        "data": _distinct(repeat.data for repeat in settings.repeats),
        "certifier": _distinct(map(_certifier, certificates)),
        "inequality": "" if inequalities == "kl" else inequalities,
        "precision": _distinct(each.precision for each in certificates if each.precision != "float32"),
        "votes": _distinct(f"{each.votes:,}" for each in certificates if each.votes),
        "confidence": _confidence(curves, certificates),
    }
    if "acr" in settings.curves:
        parts[word_for("acr", settings.labels)] = "a lower limit on the average certified radius"
    parts |= more | {"warning": _warnings(display, certificates)}
    return SEPARATOR.join(f"{name}: {value}" for name, value in parts.items() if value)


def winners(display: DisplaySettings, points: pd.DataFrame) -> str:
    """What the best was picked from, and whose letter is whose. Empty without `best_of`."""
    if not display.best_of:
        return ""
    over = " and ".join(word_for(key, display.labels) for key in display.best_of)
    key = "; ".join(f"({mark}) {name}" for name, mark in winner_marks(display, points).items())
    return f"over {over}, won by {key}" if key else f"over {over}, and no run proves anything"


def with_footer(caption: str, footer: str) -> str:
    sentences = (f"{part[0].upper()}{part[1:]}." for part in footer.split(SEPARATOR))
    return " ".join([*caption.split(), *sentences])


def has_seeds(display: DisplaySettings) -> bool:
    return any(len(line.seeds) > 1 for line in display.lines)


def _certifier(certificate: Certificate) -> str:
    if "grid" not in certificate.counts:
        return certificate.certifier
    pairs = certificate.counts["trials"][0]
    return f"{certificate.certifier} on {pairs:,} pairs sampled from the paper's grid"


def _confidence(curves: Curves, certificates: list[Certificate]) -> str:
    if curves.display.settings.picks_the_best:
        runs, confidence = curves.joint_claim()
        return f"{percent(confidence)} for {f'all {runs} runs and ' if runs > 1 else ''}all radii at once"
    scopes = {True: "for all radii at once", False: "for each radius alone"}
    stated = _distinct(f"{percent(each.confidence)} {scopes[each.simultaneous]}" for each in certificates)
    return f"{stated}, run by run" if len(certificates) > 1 else stated


def _warnings(display: Stage[DisplaySettings], certificates: list[Certificate]) -> str:
    warnings = {"tuning_run": "tuning run", "contradicted": "contradicted by the test set"}
    found = [warnings[code] for each in certificates for code in warnings if has_note(each, code)]
    if any(each.withheld for each in certificates):
        found.append("a bound is withheld, as the test set contradicts it")
    if edited_parts(display):
        found.append("edited code")
    return _distinct(found)


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))
