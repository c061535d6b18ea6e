"""The numbers behind a figure, and the line that says where they came from."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.figure import Figure

from pacsmooth.certifying.certificate import percent
from pacsmooth.certifying.notes import CONTRADICTED, TUNING
from pacsmooth.figures.drawing import draw_curves
from pacsmooth.runs.bound import edited_parts
from pacsmooth.runs.counts import attack_errors
from pacsmooth.runs.folder import run_certificate
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import as_text
from pacsmooth.settings.stages import FigureSettings, RunSettings
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

COLUMNS = ["panel", "series", "curve", "run", "seed", "diverged", "radius", "value"]
SYMBOLS = {
    "sigma": "σ",
    "train.sigma": "training σ",
    "train.radius": "training radius",
    "prior.dropout": "dropout",
    "prior.std": "s₀",
    "posterior.kl_weight": "KL weight",
}


def draw_figure(store: Store, figure: Stage[FigureSettings]) -> tuple[Figure, pd.DataFrame]:
    table, titles = figure_table(store, figure), [panel.title for panel in figure.settings.panels]
    return draw_curves(table, titles, footer(store, figure)), table


def figure_table(store: Store, figure: Stage[FigureSettings]) -> pd.DataFrame:
    """One row for each plotted point. `panel` counts from 1."""
    rows = []
    for number, panel in enumerate(figure.settings.panels, 1):
        # Runs need naming only where the curves do not tell them apart.
        runs = {(series.base, series.curve) for series in panel.series}
        named = len(runs) > len({curve for _, curve in runs})
        for series in panel.series:
            swept = [f"{SYMBOLS.get(key, key)} = {as_text(value)}" for key, value in series.swept.items()]
            label = ", ".join([series.base, *swept] if named else swept)
            for repeat in series.seeds:
                stages = [store.stage(each) for each in repeat.stages]
                diverged = artifacts.diverged(store, stages[0])
                start = [number, label, series.curve, repeat.run, repeat.seed, diverged]
                rows += [[*start, *point] for point in _points(store, stages, series.curve)]
    return pd.DataFrame(rows, columns=COLUMNS)


def footer(store: Store, figure: Stage[FigureSettings]) -> str:
    """Names the preset, data and confidence, so that a small run cannot pass for the paper's."""
    series = [each for panel in figure.settings.panels for each in panel.series]
    repeats = [repeat for each in series for repeat in each.seeds]
    certificates = [run_certificate(store, run) for run in figure.parents_with(RunSettings)]
    scopes = {True: "for all radii at once", False: "for each radius alone"}
    parts = {
        "preset": _distinct(repeat.preset for repeat in repeats),
        "data": _distinct(repeat.data for repeat in repeats),
        "certifier": _distinct(each.certifier for each in certificates),
        "votes": _distinct(f"{each.votes:,}" for each in certificates if each.votes),
        "confidence": _distinct(
            f"{percent(each.confidence)} {scopes[each.simultaneous]}" for each in certificates
        ),
        "bands": "range over seeds, around their mean" if any(len(each.seeds) > 1 for each in series) else "",
    }
    warnings = {TUNING: "tuning run", CONTRADICTED: "contradicted by the test set"}
    found = [warnings[note] for each in certificates for note in each.notes if note in warnings]
    if edited_parts(figure):
        found.append("edited code")
    parts["warning"] = _distinct(found)
    return "  ·  ".join(f"{name}: {value}" for name, value in parts.items() if value)


def _points(store: Store, stages: list[AnyStage], curve: str) -> Iterable[tuple[float, float]]:
    """Empty where a run has no such curve, as when its data have no test set."""
    if curve == "pgd":
        errors = attack_errors(store, stages)
        return zip(errors["radii"], errors["error"], strict=True) if errors else ()
    certificate = run_certificate(store, stages[0])
    values = CURVES[curve].read(certificate.to_json())
    return zip(certificate.radii, values, strict=True) if values else ()


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))
