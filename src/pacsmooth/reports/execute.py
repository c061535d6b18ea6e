"""Turn a notebook into a report: the executed notebook, and one self-contained page."""

import json
import logging
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from traitlets.config import Config

from pacsmooth.fingerprints.notebooks import read_notebook
from pacsmooth.reports.blocks import page
from pacsmooth.runtime.errors import InputError, MissingFile
from pacsmooth.runtime.files import Json

log = logging.getLogger(__name__)

# A socket's whole path must fit in about 100 bytes.
_LONGEST_TEMPORARY_FOLDER = 60


class _IsolatedKernelManager(AsyncKernelManager):
    """A kernel manager that starts this very Python interpreter.

    Installed kernelspecs, IPython profiles and modules in the working folder have no effect on the kernel.
    """

    ignores_working_folder = True

    @property
    def kernel_spec(self) -> KernelSpec:
        """The command and the environment that start the isolated kernel."""
        command = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        options = [
            f"--InteractiveShellApp.ignore_cwd={self.ignores_working_folder}",
            "--HistoryManager.enabled=False",
        ]
        return KernelSpec(argv=command + options, env={"IPYTHONDIR": str(Path(self.connection_file).parent)})


class _UsersKernelManager(_IsolatedKernelManager):
    """A kernel manager for a user's notebook, which may import the modules in the working folder."""

    ignores_working_folder = False


def execute_notebook(template: Path, parameters: Json, is_users: bool = False) -> NotebookNode:
    """Run one of our notebooks, or a user's, with these parameters, and return the executed notebook.

    An InputError in a cell is raised again here. Each kernel has sockets in a folder of its own, since
    parallel kernels would race for TCP ports.
    """
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_FOLDER
    with tempfile.TemporaryDirectory(dir=None if is_short else "/tmp") as folder:
        sockets = {"transport": "ipc", "ip": f"{folder}/ipc", "connection_file": f"{folder}/kernel.json"}
        try:
            notebook: NotebookNode = papermill.execute_notebook(
                nbformat.reads(json.dumps(read_notebook(str(template))), 4),  # type: ignore[no-untyped-call]
                None,
                parameters,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                start_timeout=300,
                kernel_manager_class=_UsersKernelManager if is_users else _IsolatedKernelManager,
                config=Config({"KernelManager": sockets}),
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in (InputError.__name__, MissingFile.__name__):
                raise InputError(error.evalue) from None
            if is_users:
                log.info(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback)))
                first_line = error.source.strip().partition("\n")[0]
                raise InputError(
                    f"{template} failed with {error.ename}: {error.evalue}. The cell starts: {first_line}"
                ) from None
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
