"""Write a run's certificate, beside all that is needed to check and use it."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.runs.folder import write_folder
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def export_run(store: Store, run: Stage[RunSettings]) -> None:
    write_folder(store, run, outputs.paths(run)[0].parent)


if __name__ == "__main__":
    publish_output(RunSettings, export_run)
