"""Runs as one tidy table: a row for each run at each radius."""

import logging
from collections.abc import Sequence
from contextlib import chdir
from functools import cache
from pathlib import Path

import pandas as pd

from pacsmooth.planning.state import Current
from pacsmooth.runs.folder import run_certificate
from pacsmooth.runtime.files import Json
from pacsmooth.settings.config import Shared
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.settings.sections import Certify
from pacsmooth.settings.stages import DataSettings
from pacsmooth.settings.stored import earlier_values
from pacsmooth.store.run import Run
from pacsmooth.store.store import Store
from pacsmooth.store.studies import find_study

log = logging.getLogger(__name__)

MEASURES = ("bound", "empirical", "test", "holdout", "attack")
FACTS = ("kind", "confidence", "kl", "n", "passes", "seconds", "diverged")


def results(study: str | Path = ".") -> pd.DataFrame:
    """The finished runs of the study in this folder, with a row for each run at each radius.

    It has a column for each setting that varies. Runs that the config no longer has, or now gives other
    settings, stay out. Nothing is trained. Like the workflow, it imports a certifier that the config names.
    """
    with chdir(find_study(Path(study))):
        current = Current()
        if outdated := current.outdated_runs():
            log.warning(f"Left out, since the config no longer gives them: {', '.join(outdated)}.")
        return runs_table(current.store, current.finished_runs())


def runs_table(store: Store, runs: Sequence[Run]) -> pd.DataFrame:
    settings = [flatten_settings(run.labels.settings) for run in runs]
    keys, rows = varying_keys(settings), []
    for run, own in zip(runs, settings, strict=True):
        certificate = run_certificate(store, run).to_json()
        # An earlier release left such cells empty, and its archives must still verify.
        whole = (_left_out() if run.rules.repeats_outputs else {}) | own
        about = {"run": run.labels.run, **{key: _cell(whole.get(key)) for key in keys}}
        about |= facts_of(store, run)
        curves = {name: values for name in MEASURES if (values := CURVES[name].read(certificate))}
        for index, radius in enumerate(certificate["radii"]):
            rows.append(about | {"radius": radius} | {name: values[index] for name, values in curves.items()})
    table = pd.DataFrame(rows, columns=["run", *keys, "radius", *MEASURES, *FACTS])
    return table.astype(dict.fromkeys([*MEASURES, "kl"], float))


def facts_of(store: Store, run: Run) -> Json:
    """`seconds` are those of all its jobs but the data's, also where other runs share them."""
    certificate = run_certificate(store, run)
    seconds = sum(store.record(stage)["seconds"] for stage in run.steps if not stage.is_a(DataSettings))
    return {
        "kind": certificate.kind,
        "confidence": certificate.confidence,
        "kl": certificate.kl,
        "n": certificate.n,
        "passes": certificate.forward_passes,
        "seconds": round(seconds, 2),
        "diverged": certificate.diverged,
    }


@cache
def _left_out() -> Json:
    """The value of each setting that a run does not list."""
    return flatten_settings(Shared(certify=Certify(**earlier_values(Certify))).model_dump(mode="json"))


def _cell(value: object) -> object:
    """A list could not be grouped by."""
    return " ".join(map(str, value)) if isinstance(value, list) else value
