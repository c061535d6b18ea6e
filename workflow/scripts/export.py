"""Write model.onnx, its certificate and its report, beside all that is needed to check them."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.reports.companions import write_certificate_files
from pacsmooth.runs.exporting import check_not_withheld
from pacsmooth.runs.folder import read_run_certificate
from pacsmooth.settings.stages import ExportSettings
from pacsmooth.store import outputs
from pacsmooth.store.locks import exclusive_use
from pacsmooth.store.run import Run
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def export(store: Store, stage: Stage[ExportSettings]) -> None:
    """Write a model's ONNX file, certificate and report into its folder in results/exports/.

    Raise InputError if the certificate withholds its bound, as it does if the test set contradicts it.
    """
    run = Run.of(stage)
    check_not_withheld(read_run_certificate(store, run), "the exported file")
    with exclusive_use(file := outputs.paths(stage)[0]):
        write_certificate_files(store, run, file)


if __name__ == "__main__":
    publish_output(ExportSettings, export)
