"""Checking that the stored numbers of a figure or a table follow from its runs."""

import io
from pathlib import Path

import pandas as pd

from pacsmooth.figures.points import display_points
from pacsmooth.runs.results import runs_table
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.tables import to_csv
from pacsmooth.settings.stages import DisplaySettings, RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import AnyStage
from pacsmooth.store.store import Store


def check_numbers(folder: Path, store: Store, stage: AnyStage) -> None:
    """`stage` is a figure, a table or the table of all runs, of the study in `folder`."""
    path = folder / next(path for path in outputs.paths(stage) if path.suffix == ".csv")
    if stage.has(DisplaySettings):
        found = display_points(store, stage)
    else:
        found = runs_table(store, stage.parents_with(RunSettings))
    try:
        stored = pd.read_csv(path)
        # A later version may add columns.
        recomputed = pd.read_csv(io.StringIO(to_csv(found)))[list(stored.columns)]
        pd.testing.assert_frame_equal(stored, recomputed, rtol=1e-8)
    except (AssertionError, KeyError, ValueError):
        raise InputError(f"The numbers in {path} do not follow from the runs.") from None
