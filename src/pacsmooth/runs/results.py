"""Results as tidy tables: a row for each run at each radius, or for each of a run's trials at each radius."""

import logging
from collections.abc import Sequence
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from pacsmooth.planning.state import CurrentResults
from pacsmooth.runs.folder import read_run_certificate
from pacsmooth.runtime.files import Json
from pacsmooth.settings.choices import WORKING_FOLDER
from pacsmooth.settings.config import Shared
from pacsmooth.settings.curves import CURVES
from pacsmooth.settings.layers import flatten_settings, varying_keys
from pacsmooth.settings.sections import Certify
from pacsmooth.settings.stages import DataSettings
from pacsmooth.settings.stored import implied_values
from pacsmooth.steps.counts import StoredTrials
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Shards
from pacsmooth.store.store import Store
from pacsmooth.store.studies import find_study

log = logging.getLogger(__name__)

_CURVE_COLUMNS = ("bound", "empirical", "test", "holdout", "attack")
_SUMMARY_COLUMNS = ("kind", "confidence", "kl", "n", "passes", "seconds", "diverged")


def results(study: str | Path = ".") -> pd.DataFrame:
    """Return the finished runs of the study in this folder, with a row for each run at each radius.

    The table has a column for each setting that varies. Runs that the config no longer has, or now gives
    other settings, stay out. Nothing is trained. As in the workflow, a certifier that the config names is
    imported.
    """
    with chdir(find_study(Path(study))):
        current = CurrentResults()
        if outdated := current.outdated_runs():
            log.warning(f"Left out, since the config no longer gives them: {', '.join(outdated)}.")
        return runs_table(current.store, current.finished_runs())


def runs_table(store: Store, runs: Sequence[Run]) -> pd.DataFrame:
    """Return a table with a row for each run at each radius: the settings that vary, curves and summary."""
    settings = [flatten_settings(run.labels.settings) for run in runs]
    keys, rows = varying_keys(settings), []
    for run, own in zip(runs, settings, strict=True):
        certificate = read_run_certificate(store, run).to_json()
        # An earlier release left the cells of unlisted settings empty, and its archives must still verify.
        filled_in = (_implied_settings() if run.rules.repeats_outputs else {}) | own
        cells = {"run": run.labels.run, **{key: _cell(filled_in.get(key)) for key in keys}}
        cells |= summarise_run(store, run)
        curves = {name: values for name in _CURVE_COLUMNS if (values := CURVES[name].read(certificate))}
        for index, radius in enumerate(certificate["radii"]):
            rows.append(cells | {"radius": radius} | {name: values[index] for name, values in curves.items()})
    table = pd.DataFrame(rows, columns=["run", *keys, "radius", *_CURVE_COLUMNS, *_SUMMARY_COLUMNS])
    return table.astype(dict.fromkeys([*_CURVE_COLUMNS, "kl"], float))


def trials_table(store: Store, shards: Shards, code: Path = WORKING_FOLDER) -> pd.DataFrame:
    """Return a table of the trials in these shards, with a row for each radius that a trial counts for.

    A user's own certifier is imported from the folder `code`.
    """
    stored = StoredTrials.open(store, shards, code)
    certifier, rows = stored.certifier, stored.counts().rows
    rows = rows[np.argsort(rows[:, 0])]
    trials, positions, counts = rows[:, 0], rows[:, 1], rows[:, 2:]
    distinct, which = np.unique(counts, axis=0, return_inverse=True)
    by_trial = pd.DataFrame(
        {
            "trial": trials,
            "example": stored.readings.by_group[positions],
            "label": None if stored.labels is None else stored.labels[positions],
            "votes": np.array([certifier.forward_passes(row[None]) for row in distinct])[which.ravel()],
        }
    )
    trial_at, radius_at = np.nonzero(trials[:, None] < np.array(certifier.trials))
    return (
        by_trial.iloc[trial_at]
        .reset_index(drop=True)
        .assign(
            radius=np.array(certifier.task.radii, float)[radius_at],
            lost=certifier.lost(trials, counts)[trial_at, radius_at],
        )
    )


def summarise_run(store: Store, run: Run) -> Json:
    """Return a run's kind of bound, confidence, KL, n examples, forward passes, seconds, and if it diverged.

    `seconds` sums all the run's jobs but the data's, including jobs that other runs share.
    """
    certificate = read_run_certificate(store, run)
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
def _implied_settings() -> Json:
    """Return, by dotted key, the value that a setting has in a run which does not list that setting."""
    return flatten_settings(Shared(certify=Certify(**implied_values(Certify))).model_dump(mode="json"))


def _cell(value: object) -> object:
    """Return a setting as a table's cell. A list becomes a string, since pandas cannot group by lists."""
    return " ".join(map(str, value)) if isinstance(value, list) else value
