"""Write model.onnx, its certificate and its report, beside all that is needed to check them."""

from pacsmooth.jobs.job import publish_output
from pacsmooth.reports.certificate import write_report
from pacsmooth.runs.folder import write_folder
from pacsmooth.settings.stages import ExportSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def export(store: Store, stage: Stage[ExportSettings]) -> None:
    folder = outputs.paths(stage)[0].parent
    write_report(write_folder(store, stage, folder), folder / outputs.REPORT)


if __name__ == "__main__":
    publish_output(ExportSettings, export)
