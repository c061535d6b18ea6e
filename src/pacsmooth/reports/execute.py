"""Turn a notebook template into a report: the executed notebook, and one self-contained page."""

import os
import sys
import tempfile
from pathlib import Path

import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from traitlets.config import Config

from pacsmooth.reports.blocks import page
from pacsmooth.runtime.errors import InputError, MissingFile

# A socket's whole path must fit in about 100 bytes.
_LONGEST_TEMPORARY_FOLDER = 60


class _IsolatedKernelManager(AsyncKernelManager):
    """A kernel manager that starts this very Python interpreter.

    Installed kernelspecs, IPython profiles and modules in the working folder have no effect on the kernel.
    """

    @property
    def kernel_spec(self) -> KernelSpec:
        """The command and the environment that start the isolated kernel."""
        command = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        options = ["--InteractiveShellApp.ignore_cwd=True", "--HistoryManager.enabled=False"]
        return KernelSpec(argv=command + options, env={"IPYTHONDIR": str(Path(self.connection_file).parent)})


def execute_notebook(template: Path, parameters: dict[str, str]) -> NotebookNode:
    """Run a notebook template with these parameters, and return the executed notebook.

    An InputError in a cell is raised again here. Each kernel has sockets in a folder of its own, since
    parallel kernels would race for TCP ports.
    """
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    with tempfile.TemporaryDirectory(dir=None if is_short else "/tmp") as folder:
        sockets = {"transport": "ipc", "ip": f"{folder}/ipc", "connection_file": f"{folder}/kernel.json"}
        try:
            notebook: NotebookNode = papermill.execute_notebook(
                # papermill takes a path for a format string.
                str(template).replace("{", "{{").replace("}", "}}"),
                None,
                parameters,
                kernel_name="python3",
                progress_bar=False,
                start_timeout=300,
                kernel_manager_class=_IsolatedKernelManager,
                config=Config({"KernelManager": sockets}),
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in (InputError.__name__, MissingFile.__name__):
                raise InputError(error.evalue) from None
            raise
    notebook.metadata.papermill.input_path = template.name
    return notebook


def notebook_to_html(notebook: NotebookNode, title: str) -> str:
    """Return an executed notebook as one self-contained HTML page, without its code.

    nbconvert's own page would load MathJax and require.js from the web, so only its body is used.
    """
    hidden = {"exclude_input": True, "exclude_input_prompt": True, "exclude_output_prompt": True}
    exporter = HTMLExporter(template_name="basic", exclude_anchor_links=True, **hidden)  # type: ignore[no-untyped-call]
    body, _ = exporter.from_notebook_node(notebook)
    return page(title, body)
