"""Prepare Snakemake's process on the login node for submitting jobs under a SLURM site's rules.

This module installs the wrappers of SLURM's commands (see front_ends.py). It also refuses text that a shell
would expand, since Snakemake and its SLURM plugin quote such text too weakly.
"""

import atexit
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType

from pacsmooth.bundle import PACKAGE
from pacsmooth.jobs.slurm.bad_cards import handle_new_bad_cards
from pacsmooth.jobs.slurm.front_ends import CONNECTION_VARIABLES, ESCAPED_HYPHEN, WRAPPED_COMMANDS
from pacsmooth.jobs.slurm.job_book import JobBook, cluster_option
from pacsmooth.runtime.errors import InputError

# These variables are read at import, since the plugin later deletes them if Snakemake itself runs in a job.
_CONNECTION_ENVIRONMENT = {name: os.environ[name] for name in CONNECTION_VARIABLES if name in os.environ}
_FRONT_END_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from pacsmooth.jobs.slurm.front_ends import main; sys.exit(main(*sys.argv[2:]))"
)
# A job's command reaches a shell inside double quotes, where only $, ` and \ keep their meaning.
_WORD_THAT_A_SHELL_EXPANDS = re.compile(r"\S*([$`\\])\S*")
# In a path, a quote can also end the quotes around it, and a control character turns into a backslash.
_UNSAFE_IN_PATHS = r"$`\""


def install_front_ends(latency_seconds: int, warn: Callable[[str], None]) -> bool:
    """Put wrappers of sbatch, squeue, sacct and srun first on the PATH, and return whether this call did so.

    Call this before the first submission. It does nothing if sbatch is missing or is wrapped already. A
    thread then handles failed GPUs and passes the wrappers' messages to `warn`. The wrappers go at exit.
    `latency_seconds` is how long a file that a node wrote may take to appear on the login node.
    """
    parent = Path(".snakemake/pacsmooth").resolve()
    sbatch = shutil.which("sbatch")
    if not sbatch or Path(sbatch).is_relative_to(parent):
        return False
    os.environ.update(_CONNECTION_ENVIRONMENT)
    parent.mkdir(parents=True, exist_ok=True)
    book = JobBook(Path(tempfile.mkdtemp(prefix="slurm-", dir=parent)), os.getpid(), latency_seconds)
    atexit.register(_clean_up, book)
    for folder in (book.success_folder, book.bad_card_folder, book.front_end_folder):
        folder.mkdir()
    _write_front_ends(book)
    if not shutil.which("sbatch", path=book.front_end_folder):
        warn(
            f"Programs in {parent} cannot be run, so a submit limit uses up attempts and a job may be waited "
            "for in vain. Work in a folder that is not mounted noexec, and has no ':' in its path."
        )
        return False
    os.environ["PATH"] = os.pathsep.join([str(book.front_end_folder), *os.get_exec_path()])
    _record_interrupts(book)
    threading.Thread(target=_monitor, args=(book, warn), daemon=True).start()
    return True


def escape_hyphens(gpu_name: object) -> str | None:
    """Return a GPU's name with its hyphens escaped, or None if it has no hyphen or is not a plain name.

    The SLURM plugin refuses hyphens in `gpu_model` and `gres`. The wrapper of sbatch puts them back.
    """
    name = str(gpu_name).strip("'\"")
    return name.replace("-", ESCAPED_HYPHEN) if "-" in name and re.fullmatch(r"[\w.:-]+", name) else None


def check_job_command(python: str, paths: Iterable[object], arguments: str) -> None:
    """Raise InputError if a shell would alter Python's path, another path or an argument of a cluster job.

    `arguments` are the job's arguments as Snakemake has quoted them.
    """
    for path in paths:
        # sbatch reads % in a log's path as a pattern.
        _check_path(str(path), _UNSAFE_IN_PATHS + "%", "a cluster job's command")
    if shlex.quote(re.sub(r"\w", "a", python)).startswith("'"):
        raise InputError(
            f"Snakemake does not quote the path of Python, {python}, in a cluster job's command. "
            "Make the environment in a folder whose path has only letters, digits and . _ - /"
        )
    if word := _WORD_THAT_A_SHELL_EXPANDS.search(arguments):
        raise InputError(
            f"A shell would change {word[0]} in a cluster job's command. Values on the command line cannot "
            "hold $, `, \\, a line break or both kinds of quote. Put such a setting into config.yaml, and "
            "rename such a file."
        )


def check_conda_folder(folder: object) -> None:
    """Raise InputError if the folder's path has a character that is not safe in conda's shell commands."""
    _check_path(str(folder), _UNSAFE_IN_PATHS + "'", "conda's commands")


def _check_path(path: str, unsafe_characters: str, used_in: str) -> None:
    """Raise InputError if the path has an unsafe or unprintable character. The message names `used_in`."""
    for character in path:
        if character in unsafe_characters or not character.isprintable():
            raise InputError(
                f"The path {path} holds {character!r}, which is not safe in {used_in}. Rename that folder."
            )


def _write_front_ends(book: JobBook) -> None:
    """Write an executable shell script for each wrapped SLURM command, which calls `front_ends.main`."""
    arguments = [PACKAGE.parent, book.folder, book.snakemake_pid, book.latency_seconds]
    for name in WRAPPED_COMMANDS:
        # The plugin asks whether sacct exists, so a missing sacct gets no front end.
        if name != "sacct" or shutil.which(name):
            command = shlex.join([sys.executable, "-I", "-c", _FRONT_END_PROGRAM, *map(str, arguments), name])
            script = book.front_end_folder / name
            script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            script.chmod(0o755)


def _record_interrupts(book: JobBook) -> None:
    """Install a SIGINT handler that records Ctrl-C in the book, and then calls the previous handler.

    Snakemake does not exit while a submission waits, so the waiting wrapper of sbatch must learn of Ctrl-C.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if callable(previous_handler) and threading.current_thread() is threading.main_thread():

        def record_and_pass_on(number: int, frame: FrameType | None) -> None:
            """Record the Ctrl-C for the wrapper of sbatch, and then call the previous SIGINT handler."""
            book.record_interrupt()
            previous_handler(number, frame)

        signal.signal(signal.SIGINT, record_and_pass_on)


def _monitor(book: JobBook, warn: Callable[[str], None]) -> None:
    """Once a second and for ever, handle newly failed GPUs and pass the book's new messages to `warn`."""
    shown = 0
    while True:
        with suppress(OSError):
            handle_new_bad_cards(book)
        for notice in book.notices()[shown:]:
            warn(notice)
            shown += 1
        time.sleep(1)


def _clean_up(book: JobBook) -> None:
    """Cancel the jobs that hold a failed GPU, and after Ctrl-C all unfinished jobs. Then delete the book.

    The SLURM plugin fails to cancel the jobs that it was submitting, or asking about, at Ctrl-C.
    """
    to_cancel = book.unfinished_jobs() if book.is_interrupted() else {}
    on_bad_cards = book.bad_card_nodes()
    to_cancel |= {
        job: cluster for job, cluster in book.read_table("submitted").items() if job in on_bad_cards
    }
    for cluster in set(to_cancel.values()):
        with suppress(OSError, subprocess.TimeoutExpired):
            jobs = (job for job in to_cancel if to_cancel[job] == cluster)
            subprocess.run(["scancel", "--quiet", *cluster_option(cluster), *jobs], timeout=60)
    shutil.rmtree(book.folder, ignore_errors=True)
