"""Execute the notebook of a run, a figure or the paper, and render it as one HTML page."""

import nbformat

from pacsmooth.bundle import BUNDLE
from pacsmooth.jobs.job import publish_output
from pacsmooth.reports.execute import execute_notebook, notebook_to_html
from pacsmooth.runtime.files import write_bytes
from pacsmooth.settings.stages import ReportSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def report(store: Store, stage: Stage[ReportSettings]) -> None:
    """Execute the notebook for a report's subject, and write it both as a notebook and as an HTML page."""
    page, executed = outputs.paths(stage)
    template = BUNDLE / "notebooks" / f"{stage.settings.subject}.ipynb"
    by_stage = {"store": str(store.root), "stage": stage.id}
    notebook = execute_notebook(
        template, {"run": stage.settings.name} if stage.settings.subject == "run" else by_stage
    )
    content = notebook_to_html(notebook, f"{stage.settings.name} · pacsmooth")
    write_bytes(executed, nbformat.writes(notebook).encode())  # type: ignore[no-untyped-call]
    write_bytes(page, content.encode())


if __name__ == "__main__":
    publish_output(ReportSettings, report)
