"""Write a run's certificate, beside all that is needed to check and use it."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.runs.folder import copy_stages, run_certificate
from pacsmooth.settings.stages import RunSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def export_run(store: Store, run: Stage[RunSettings]) -> None:
    (path,) = outputs.paths(run)
    certificate = run_certificate(store, run)
    copy_stages(store, run, path.parent)
    certificate.save(path)


if __name__ == "__main__":
    publish_output(RunSettings, export_run)
