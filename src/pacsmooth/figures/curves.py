"""The numbers behind a figure, and the line that says where they came from."""

from collections.abc import Iterable

import pandas as pd

from pacsmooth.certifying.certificate import percent
from pacsmooth.certifying.notes import CONTRADICTED, TUNING
from pacsmooth.planning.study import show
from pacsmooth.runs.bound import attack_errors
from pacsmooth.runs.folder import run_certificate
from pacsmooth.runtime.files import Json
from pacsmooth.store import artifacts
from pacsmooth.store.stage import Stage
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


def figure_table(store: Store, figure: Stage) -> pd.DataFrame:
    """One row for each plotted point. `panel` counts from 1."""
    rows = []
    for number, panel in enumerate(figure.settings["panels"], 1):
        # Runs need naming only where the curves do not tell them apart.
        runs = {(series["base"], series["curve"]) for series in panel["series"]}
        named = len(runs) > len({curve for _, curve in runs})
        for series in panel["series"]:
            swept = [f"{SYMBOLS.get(key, key)} = {show(value)}" for key, value in series["swept"].items()]
            label = ", ".join([series["base"]] * named + swept)
            for repeat in series["seeds"]:
                stages = [store.stage(each) for each in repeat["stages"]]
                diverged = artifacts.diverged(store, stages[0].ancestor("bound", "attack"))
                start = [number, label, series["curve"], repeat["run"], repeat["seed"], diverged]
                rows += [[*start, *point] for point in _points(store, stages, series["curve"])]
    return pd.DataFrame(rows, columns=COLUMNS)


def footer(store: Store, figure: Stage) -> str:
    """So that a small run cannot pass for the paper's."""
    series = [each for panel in figure.settings["panels"] for each in panel["series"]]
    repeats = [repeat for each in series for repeat in each["seeds"]]
    certificates = [run_certificate(store, run) for run in figure.parents if run.kind == "run"]
    scopes = {True: "for all radii at once", False: "for each radius alone"}
    parts = {
        "preset": _distinct(repeat["preset"] for repeat in repeats),
        "data": _distinct(repeat["data"] for repeat in repeats),
        "certifier": _distinct(each.certifier for each in certificates),
        "confidence": _distinct(
            f"{percent(each.confidence)} {scopes[each.simultaneous]}" for each in certificates
        ),
        "bands": "range over seeds, around their mean" * any(len(each["seeds"]) > 1 for each in series),
    }
    warnings = {TUNING: "tuning run", CONTRADICTED: "contradicted by the test set"}
    parts["warning"] = _distinct(
        warnings[note] for each in certificates for note in each.notes if note in warnings
    )
    return "  ·  ".join(f"{name}: {value}" for name, value in parts.items() if value)


def _points(store: Store, stages: list[Stage], curve: str) -> Iterable[tuple[float, float]]:
    """Empty where a run has no such curve, as when its data have no test set."""
    if curve == "pgd":
        errors = attack_errors(store, stages)
        return zip(errors["radii"], errors["error"], strict=True) if errors else ()
    certificate: Json = run_certificate(store, stages[0]).to_json()
    part, key = {"test": ("test", "empirical"), "holdout": ("holdout", "bound")}.get(curve, (None, curve))
    holder = certificate[part] if part else certificate
    return zip(certificate["radii"], holder[key], strict=True) if holder else ()


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))
