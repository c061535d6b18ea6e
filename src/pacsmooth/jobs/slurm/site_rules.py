"""Putting the front ends in place, in Snakemake's process on the login node."""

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
from pacsmooth.jobs.slurm import bad_cards
from pacsmooth.jobs.slurm.job_book import JobBook
from pacsmooth.jobs.slurm.submit import CONNECTION, HYPHEN, NAMES
from pacsmooth.runtime.errors import InputError

# Refusing text that a shell would expand. Snakemake and its SLURM plugin quote it too weakly.

# A job's command reaches a shell inside double quotes, where only these keep their meaning.
_EXPANDED = re.compile(r"\S*([$`\\])\S*")
# Any quote can end the quotes around a path. A control character turns into a backslash there.
_IN_QUOTES = r"$`\""


def check_job_command(python: str, paths: Iterable[object], arguments: str) -> None:
    """For the parts of a cluster job's command. `arguments` are as Snakemake has quoted them."""
    for path in paths:
        # sbatch reads % in a log's path as a pattern.
        _check_path(str(path), _IN_QUOTES + "%", "a cluster job's command")
    if shlex.quote(re.sub(r"\w", "a", python)).startswith("'"):
        raise InputError(
            f"Snakemake does not quote the path of Python, {python}, in a cluster job's command. "
            "Make the environment in a folder whose path has only letters, digits and . _ - /"
        )
    if found := _EXPANDED.search(arguments):
        raise InputError(
            f"A shell would change {found[0]} in a cluster job's command. Values on the command line cannot "
            "hold $, `, \\, a line break or both kinds of quote. Put such a setting into config.yaml, and "
            "rename such a file."
        )


def check_conda_folder(folder: object) -> None:
    _check_path(str(folder), _IN_QUOTES + "'", "conda's commands")


def _check_path(path: str, special: str, where: str) -> None:
    for character in path:
        if character in special or not character.isprintable():
            raise InputError(
                f"The path {path} holds {character!r}, which is not safe in {where}. Rename that folder."
            )


# Read as the workflow is parsed: if Snakemake itself runs in a job, the plugin then deletes them.
_CONNECTION = {name: os.environ[name] for name in CONNECTION if name in os.environ}
_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from pacsmooth.jobs.slurm.submit import main; sys.exit(main(*sys.argv[2:]))"
)


def follow(latency_seconds: int, warn: Callable[[str], None]) -> bool:
    """Call it before the first submission. Returns whether it has put the front ends in place."""
    home = Path(".snakemake/pacsmooth").resolve()
    sbatch = shutil.which("sbatch")
    if not sbatch or Path(sbatch).is_relative_to(home):
        return False
    os.environ.update(_CONNECTION)
    home.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=home))
    book = JobBook(folder, os.getpid(), latency_seconds)
    atexit.register(_finish, book)
    _write_programs(book)
    if not shutil.which("sbatch", path=book.programs):
        warn(
            f"Programs in {home} cannot be run, so a submit limit uses up attempts and a job may be waited "
            "for in vain. Work in a folder that is not mounted noexec, and has no ':' in its path."
        )
        return False
    os.environ["PATH"] = os.pathsep.join([str(book.programs), *os.get_exec_path()])
    _note_interrupts(book)
    threading.Thread(target=_watch, args=(book, warn), daemon=True).start()
    return True


def without_hyphens(gpu: object) -> str | None:
    """The plugin refuses them in `gpu_model` and `gres`. The front end to sbatch puts them back."""
    value = str(gpu).strip("'\"")
    return value.replace("-", HYPHEN) if "-" in value and re.fullmatch(r"[\w.:-]+", value) else None


def _write_programs(book: JobBook) -> None:
    book.successes.mkdir()
    book.bad_cards.mkdir()
    book.programs.mkdir()
    fixed = [PACKAGE.parent, book.folder, book.snakemake_pid, book.latency_seconds]
    for name in NAMES:
        # The plugin asks whether sacct exists.
        if name != "sacct" or shutil.which(name):
            command = shlex.join([sys.executable, "-I", "-c", _PROGRAM, *map(str, fixed), name])
            (book.programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (book.programs / name).chmod(0o755)


def _note_interrupts(book: JobBook) -> None:
    """Snakemake does not exit while a submission waits, so the wait must learn of Ctrl-C."""
    previous = signal.getsignal(signal.SIGINT)
    if callable(previous) and threading.current_thread() is threading.main_thread():

        def handle(number: int, frame: FrameType | None) -> None:
            book.interrupt()
            previous(number, frame)

        signal.signal(signal.SIGINT, handle)


def _watch(book: JobBook, warn: Callable[[str], None]) -> None:
    """Steer around bad cards, and pass on the notices."""
    shown = 0
    while True:
        with suppress(OSError):
            bad_cards.tend(book)
        for notice in book.lines("notices")[shown:]:
            warn(notice)
            shown += 1
        time.sleep(1)


def _finish(book: JobBook) -> None:
    """The plugin fails to cancel the jobs that it was submitting, or asking about, at Ctrl-C."""
    jobs = book.open_jobs() if book.is_interrupted() else {}
    holding_bad_cards = book.bad_card_marks()
    jobs |= {job: cluster for job, cluster in book.table("submitted").items() if job in holding_bad_cards}
    for cluster in set(jobs.values()):
        where = [f"--clusters={cluster}"] if cluster else []
        with suppress(OSError, subprocess.TimeoutExpired):
            ids = (job for job in jobs if jobs[job] == cluster)
            subprocess.run(["scancel", "--quiet", *where, *ids], timeout=60)
    shutil.rmtree(book.folder, ignore_errors=True)
