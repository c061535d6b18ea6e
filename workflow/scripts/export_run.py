"""Write a run's certificate and its report, beside all that is needed to check and use it."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.reports.companions import write_certificate_files
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def export_run(store: Store, stage: Stage[RunSettings]) -> None:
    """Write a run's folder in results/runs/: its certificate, its report and copies of its stages."""
    write_certificate_files(store, Run.of(stage), outputs.paths(stage)[0])


if __name__ == "__main__":
    publish_output(RunSettings, export_run)
