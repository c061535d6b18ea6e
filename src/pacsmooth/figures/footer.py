"""The line under a figure or a table that says where its numbers came from, and what they claim."""

from collections.abc import Iterable

import pandas as pd

from pacsmooth.certifying.certificate import Certificate, has_note
from pacsmooth.certifying.wording import percent
from pacsmooth.figures.curves import CurveReader
from pacsmooth.figures.labels import FOOTER_SEPARATOR, label_for
from pacsmooth.figures.points import winner_letters
from pacsmooth.settings.stages import DisplaySettings
from pacsmooth.steps.bound import edited_parts
from pacsmooth.store.run import runs_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def footer_text(store: Store, display: Stage[DisplaySettings], **extra_parts: str) -> str:
    """Return the small print under a figure or a table, as "name: value" parts on its runs and confidence.

    It names the runs' preset of settings, data and certifier, so that a small run cannot pass for the
    paper's. `extra_parts` adds parts or replaces them, and an empty part is left out.
    """
    settings, reader = display.settings, CurveReader(store, display)
    certificates = [reader.certificate(run.stage.id) for run in runs_of(display)]
    inequalities = _join_distinct(each.inequality.name for each in certificates if each.inequality)
    parts = {
        "preset": _join_distinct(repeat.preset for repeat in settings.repeats),
        "data": _join_distinct(repeat.data for repeat in settings.repeats),
        "certifier": _join_distinct(map(_describe_certifier, certificates)),
        "inequality": "" if inequalities == "kl" else inequalities,
        "precision": _join_distinct(each.precision for each in certificates if each.precision != "float32"),
        "votes": _join_distinct(f"{each.votes:,}" for each in certificates if each.votes),
        "confidence": _describe_confidence(reader, certificates) if settings.shows_a_bound else "",
    }
    if "acr" in settings.curves:
        parts[label_for("acr", settings.labels)] = "a lower limit on the average certified radius"
    parts |= extra_parts | {"warning": _describe_warnings(display, certificates)}
    return FOOTER_SEPARATOR.join(f"{name}: {value}" for name, value in parts.items() if value)


def describe_winners(display: DisplaySettings, points: pd.DataFrame) -> str:
    """Return footer text such as "over σ, won by (a) σ = 0.25; (b) σ = 0.5", where the best run is shown.

    It names the settings in `display.best_of`, and each run that has the best bound at some radius with the
    letter that marks its points. Without `best_of` it is empty.
    """
    if not display.best_of:
        return ""
    over = " and ".join(label_for(key, display.labels) for key in display.best_of)
    legend = "; ".join(f"({mark}) {name}" for name, mark in winner_letters(display, points).items())
    return f"over {over}, won by {legend}" if legend else f"over {over}, and no run proves anything"


def append_footer(caption: str, footer: str) -> str:
    """Return the caption, followed by each part of the footer as a sentence."""
    sentences = (f"{part[0].upper()}{part[1:]}." for part in footer.split(FOOTER_SEPARATOR))
    return " ".join([*caption.split(), *sentences])


def has_several_seeds(display: DisplaySettings) -> bool:
    """Return whether any line of the figure or table is of a run that was repeated under several seeds."""
    return any(len(line.seeds) > 1 for line in display.lines)


def _describe_certifier(certificate: Certificate) -> str:
    """Return the name of the method that computed a certificate's bound, for a figure's footer.

    If the method tested only a sample of the paper's (weight draw, example) pairs, their number is added.
    """
    if "grid" not in certificate.counts:
        return certificate.certifier
    pairs = certificate.counts["trials"][0]
    return f"{certificate.certifier} on {pairs:,} pairs sampled from the paper's grid"


def _describe_confidence(reader: CurveReader, certificates: list[Certificate]) -> str:
    """Return footer text such as "97% for all radii at once, run by run" for these certificates' bounds."""
    if reader.display.settings.picks_the_best:
        runs, confidence = reader.joint_claim()
        return f"{percent(confidence)} for {f'all {runs} runs and ' if runs > 1 else ''}all radii at once"
    scopes = {True: "for all radii at once", False: "for each radius alone"}
    levels = {each.simultaneous: set[float]() for each in certificates}
    for each in certificates:
        levels[each.simultaneous].add(each.confidence)
    stated = ", ".join(f"{' or '.join(map(percent, sorted(levels[key])))} {scopes[key]}" for key in levels)
    return f"{stated}, run by run" if len(certificates) > 1 else stated


def _describe_warnings(display: Stage[DisplaySettings], certificates: list[Certificate]) -> str:
    """Return the reasons to distrust a figure's or table's bounds, joined by commas, or "" if there are none.

    They are: a run is only for tuning settings, the test set contradicts a bound, or the code was edited.
    """
    warnings = {"tuning_run": "tuning run", "contradicted": "contradicted by the test set"}
    found = [warnings[code] for each in certificates for code in warnings if has_note(each, code)]
    if any(each.withheld for each in certificates):
        found.append("a bound is withheld, as the test set contradicts it")
    if edited_parts(display):
        found.append("edited code")
    return _join_distinct(found)


def _join_distinct(values: Iterable[str]) -> str:
    """Join the distinct values with commas, in their order."""
    return ", ".join(dict.fromkeys(values))
