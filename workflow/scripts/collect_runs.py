"""Write the config's runs as one table, with a row for each run at each radius."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.runs.results import runs_table
from pacsmooth.runtime.files import to_csv, write_bytes
from pacsmooth.settings.stages import ResultsSettings
from pacsmooth.store import outputs
from pacsmooth.store.run import runs_of
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def collect_runs(store: Store, stage: Stage[ResultsSettings]) -> None:
    """Write results/runs.csv, with a row for each run of the config at each radius."""
    (csv,) = outputs.paths(stage)
    write_bytes(csv, to_csv(runs_table(store, runs_of(stage))).encode())


if __name__ == "__main__":
    publish_output(ResultsSettings, collect_runs)
