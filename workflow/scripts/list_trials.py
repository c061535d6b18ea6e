"""Write a run's trials as one table, with a row for each trial at each radius."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.runs.results import trials_table
from pacsmooth.runtime.files import to_csv, write_bytes
from pacsmooth.settings.stages import TrialTableSettings
from pacsmooth.store import outputs
from pacsmooth.store.run import shards_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def list_trials(store: Store, stage: Stage[TrialTableSettings]) -> None:
    """Write results/trials/<run>.csv from the stored counts of the run's bound."""
    (csv,) = outputs.paths(stage)
    write_bytes(csv, to_csv(trials_table(store, shards_of(stage))).encode())


if __name__ == "__main__":
    publish_output(TrialTableSettings, list_trials)
