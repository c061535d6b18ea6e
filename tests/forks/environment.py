"""Starting the fork server, and the environment variables under which programs use it."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
ADDRESS, SEARCH_PATH = "TESTS_FORK_SERVER", "TESTS_SEARCH_PATH"
# Each holds a regular expression. A Python command that matches the first and not the second becomes a fork.
FORKED, FRESH = "TESTS_FORKED", "TESTS_FRESH"
# What the library asks torch and transformers in a process of its own.
QUESTIONS = "-P -c "
PROGRAMS = (
    r"(-P )?-m (pacsmooth\S*|snakemake|ipykernel_launcher) "
    r"|\S*(/bin/pacsmooth|/bin/snakemake|workflow/scripts/\w+\.py) "
)


def forking(environment):
    """These variables, and those that make forks of the project's programs in a process and its children."""
    if ADDRESS not in os.environ:
        return environment
    return environment | {
        ADDRESS: os.environ[ADDRESS],
        SEARCH_PATH: os.environ[SEARCH_PATH],
        FORKED: f"{QUESTIONS}|{PROGRAMS}",
        "PYTHONPATH": ":".join(dict.fromkeys([*_search_path(environment), str(HERE)])),
    }


@contextmanager
def serving():
    """Within the block, this process and those that it starts share one server."""
    search_path = [str(Path(folder).absolute()) for folder in _search_path(os.environ)]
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
        with_hook = ":".join([*search_path, str(HERE)])
        os.environ.update(
            {ADDRESS: address, FORKED: QUESTIONS, SEARCH_PATH: with_hook, "PYTHONPATH": with_hook}
        )
        with server:
            yield


def _search_path(environment):
    return list(filter(None, environment.get("PYTHONPATH", "").split(":")))
