"""Start the fork server (see fork_server.py), and set the variables under which programs use it."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
# The fork server needs Linux's /proc and network namespaces. On macOS, forking after libraries have loaded is
# also unsafe. Elsewhere no server runs, so each program is a fresh interpreter.
ON_LINUX = Path("/proc/self/ns/net").exists()
# These variables hold the path of the server's socket, and the PYTHONPATH that the tests start with.
ADDRESS, SEARCH_PATH = "TESTS_FORK_SERVER", "TESTS_SEARCH_PATH"
# These variables hold patterns. A Python command that matches the first and not the second becomes a fork.
FORKED, FRESH = "TESTS_FORKED", "TESTS_FRESH"
# The library starts such commands to ask torch and transformers something in a process of its own.
LIBRARY_QUERIES = "-P -c "
PROJECT_PROGRAMS = (
    r"(-P )?-m (pacsmooth\S*|snakemake|ipykernel_launcher) "
    r"|\S*(/bin/pacsmooth|/bin/snakemake|workflow/scripts/\w+\.py) "
)


def forking(environment):
    """Return the environment plus the variables that run the project's programs as forks of the server.

    The variables act on a process and on its children. Without a server, the environment is unchanged.
    """
    if ADDRESS not in os.environ:
        return environment
    return environment | {
        ADDRESS: os.environ[ADDRESS],
        SEARCH_PATH: os.environ[SEARCH_PATH],
        FORKED: f"{LIBRARY_QUERIES}|{PROJECT_PROGRAMS}",
        "PYTHONPATH": ":".join(dict.fromkeys([*_python_path(environment), str(HERE)])),
    }


@contextmanager
def fork_server():
    """Run one fork server during the block, and set the variables that lead child processes to it."""
    search_path = [str(Path(folder).absolute()) for folder in _python_path(os.environ)]
    with TemporaryDirectory(prefix="forks-") as folder:
        address = f"{folder}/socket"
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [sys.executable, "-m", "forks.fork_server", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=HERE.parent,
                env=os.environ | {"PYTHONPATH": ":".join(search_path)},
                start_new_session=True,
            )
        with_sitecustomize = ":".join([*search_path, str(HERE)])
        os.environ.update(
            {
                ADDRESS: address,
                FORKED: LIBRARY_QUERIES,
                SEARCH_PATH: with_sitecustomize,
                "PYTHONPATH": with_sitecustomize,
            }
        )
        with server:
            yield


def _python_path(environment):
    """Return the folders in the environment's PYTHONPATH."""
    return list(filter(None, environment.get("PYTHONPATH", "").split(":")))
