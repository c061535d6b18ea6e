"""The numbers behind a figure or a table, and the line that says where they came from."""

import logging
import math
from collections.abc import Iterable

import pandas as pd

from pacsmooth.certifying.certificate import percent
from pacsmooth.certifying.notes import CONTRADICTED, TUNING
from pacsmooth.runs.bound import edited_parts
from pacsmooth.runs.counts import attack_errors
from pacsmooth.runs.estimates import proportion
from pacsmooth.runs.folder import run_certificate
from pacsmooth.runtime.files import Json
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.fields import as_text
from pacsmooth.settings.stages import Axes, DisplaySettings, Line, Repeat, RunSettings, ShardSettings
from pacsmooth.stats.norms import l2_radii
from pacsmooth.store import artifacts
from pacsmooth.store.stage import AnyStage, Stage
from pacsmooth.store.store import Store

log = logging.getLogger(__name__)

COLUMNS = ["panel", "series", "curve", "run", "seed", "diverged", "radius", "value", "low", "high"]
SEPARATOR = "  ·  "
SYMBOLS = {
    "radius": "R",
    "sigma": "σ",
    "train.sigma": "training σ",
    "train.radius": "training radius",
    "prior.dropout": "dropout",
    "prior.std": "s₀",
    "posterior.kl_weight": "KL weight",
}


def word_for(name: str, labels: dict[str, str]) -> str:
    """What a setting or a curve is called in print."""
    return labels.get(name) or (CURVES[name].label if name in CURVES else SYMBOLS.get(name, name))


def display_points(store: Store, display: Stage[DisplaySettings]) -> pd.DataFrame:
    """One row for each point under each seed, with a column for each swept setting. `panel` counts from 1."""
    rows, swept = [], dict[str, None]()
    for number, panel in enumerate(display.settings.panels, 1):
        for line in panel.series:
            swept |= dict.fromkeys(key for key in line.swept if key not in COLUMNS)
            for repeat in line.seeds:
                for point in points_of(store, repeat, line.curve, panel.radii):
                    series = _series(display.settings, panel, line, point["radius"])
                    rows.append(line.swept | point | {"panel": number, "series": series})
    return pd.DataFrame(rows, columns=[*COLUMNS, *swept])


def points_of(store: Store, repeat: Repeat, curve: str, radii: tuple[float, ...]) -> list[Json]:
    """At these of the config's radii, or at all. None where a run lacks the curve, as without a test set."""
    stages = [store.stage(each) for each in repeat.stages]
    if curve == "pgd":
        errors = attack_errors(store, stages) or {"radii": [], "error": [], "n": 0}
        points = _with_intervals(errors["radii"], errors["error"], [errors["n"]] * len(errors["radii"]))
    else:
        points = curve_points(run_certificate(store, stages[0]).to_json(), curve)
    if not points:
        log.warning(f"Warning: the run {repeat.run} has no curve '{curve}'. See `certify` and `attack`.")
    about = {"curve": curve, "run": repeat.run, "seed": repeat.seed}
    about["diverged"] = artifacts.diverged(store, stages[0])
    chosen = _in_l2(store, stages[0], radii)
    return [about | point for point in points if not chosen or point["radius"] in chosen]


def curve_points(certificate: Json, curve: str) -> list[Json]:
    """`low` and `high` are an estimate's 95% interval. A bound has none, so they equal its value."""
    if not (values := CURVES[curve].read(certificate)):
        return []
    samples = CURVES[curve].samples
    return _with_intervals(certificate["radii"], values, samples(certificate) if samples else None)


def footer(store: Store, display: Stage[DisplaySettings], **more: str) -> str:
    """Names the preset, data and confidence, so that a small run cannot pass for the paper's."""
    repeats = [repeat for panel in display.settings.panels for line in panel.series for repeat in line.seeds]
    certificates = [run_certificate(store, run) for run in display.parents_with(RunSettings)]
    scopes = {True: "for all radii at once", False: "for each radius alone"}
    parts = {
        "preset": _distinct(repeat.preset for repeat in repeats),
        "data": _distinct(repeat.data for repeat in repeats),
        "certifier": _distinct(each.certifier for each in certificates),
        "votes": _distinct(f"{each.votes:,}" for each in certificates if each.votes),
        "confidence": _distinct(
            f"{percent(each.confidence)} {scopes[each.simultaneous]}" for each in certificates
        ),
        **more,
    }
    warnings = {TUNING: "tuning run", CONTRADICTED: "contradicted by the test set"}
    found = [warnings[note] for each in certificates for note in each.notes if note in warnings]
    if edited_parts(display):
        found.append("edited code")
    parts["warning"] = _distinct(found)
    return SEPARATOR.join(f"{name}: {value}" for name, value in parts.items() if value)


def with_footer(caption: str, footer: str) -> str:
    sentences = (f"{part[0].upper()}{part[1:]}." for part in footer.split(SEPARATOR))
    return " ".join([*caption.split(), *sentences])


def has_seeds(display: DisplaySettings) -> bool:
    return any(len(line.seeds) > 1 for panel in display.panels for line in panel.series)


def _series(display: DisplaySettings, panel: Axes, line: Line, radius: float) -> str:
    """All that sets a line apart from the others of its curve in the panel."""
    # Runs need naming only where the curves do not tell them apart.
    runs = {(each.base, each.curve) for each in panel.series}
    named = line.is_labelled or len(runs) > len({curve for _, curve in runs})
    apart = {key: value for key, value in line.swept.items() if key not in (display.x, panel.split_by)}
    if display.x and len(panel.radii) > 1:
        apart["radius"] = float(f"{radius:.4g}")
    parts = [f"{word_for(key, display.labels)} = {as_text(value)}" for key, value in apart.items()]
    return ", ".join([display.labels.get(line.base, line.base), *parts] if named else parts)


def _with_intervals(radii: list[float], values: Iterable[float], samples: list[int] | None) -> list[Json]:
    points = []
    for index, (radius, value) in enumerate(zip(radii, values, strict=True)):
        interval = proportion(value, samples[index]) if samples else None
        low, high = (interval.low, interval.high) if interval else (value, value)
        points.append({"radius": radius, "value": value, "low": low, "high": high})
    return points


def _in_l2(store: Store, stage: AnyStage, radii: tuple[float, ...]) -> tuple[float, ...]:
    dimension = math.prod(artifacts.description(store, stage).preprocessing.shape)
    return l2_radii(radii, stage.find(ShardSettings).settings.norm, dimension)


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))
