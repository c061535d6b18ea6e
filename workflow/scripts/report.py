"""Execute the notebook of a run, a figure or the paper, or a user's own, and render it as one HTML page."""

from pathlib import Path

import nbformat

from pacsmooth.bundle import BUNDLE
from pacsmooth.fingerprints.notebooks import hash_files, hash_notebook
from pacsmooth.jobs.job import publish_output
from pacsmooth.reports.execute import execute_notebook, notebook_to_html
from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import write_bytes
from pacsmooth.settings.stages import ReportSettings
from pacsmooth.store import outputs
from pacsmooth.store.stage import Stage
from pacsmooth.store.store import Store


def report(store: Store, stage: Stage[ReportSettings]) -> None:
    """Execute a report's notebook, and write it both as a notebook and as an HTML page."""
    settings, (page, executed) = stage.settings, outputs.paths(stage)
    if settings.path:
        if (hash_notebook(settings.path), hash_files(settings.files)) != (settings.notebook, settings.files):
            raise InputError(f"{settings.path} or one of its files has changed since planning. Run it again.")
        notebook = execute_notebook(Path(settings.path), settings.parameters, is_users=True)
    else:
        # The paper's report goes by its stage, which has just the figures of this config.
        by_stage = {"store": str(store.root), "stage": stage.id}
        parameters = by_stage if settings.subject == "paper" else {str(settings.subject): settings.name}
        notebook = execute_notebook(BUNDLE / "notebooks" / f"{settings.subject}.ipynb", parameters)
    content = notebook_to_html(notebook, f"{stage.settings.name} · pacsmooth")
    write_bytes(executed, nbformat.writes(notebook).encode())  # type: ignore[no-untyped-call]
    write_bytes(page, content.encode())


if __name__ == "__main__":
    publish_output(ReportSettings, report)
