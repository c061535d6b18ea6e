"""What a user sees of a running workflow: its progress, its jobs' warnings and errors, and what it made."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TextIO

from rich import progress
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from pacsmooth.runtime.console import Entry, read_log
from pacsmooth.store.outputs import STORE

POLL_SECONDS = 2
MOST_JOBS_SHOWN, MOST_FILES_LISTED = 4, 12


class Job:
    """One attempt at a job. Its log is read, and not its output, since it may run on another node."""

    def __init__(self, name: str, outputs: Sequence[str], logs: Sequence[str]) -> None:
        self.name, self.logs, self.status = name, list(map(Path, logs)), ""
        self.products = [path for path in outputs if not Path(path).is_relative_to(STORE)]
        # An earlier attempt's log lies there until this one starts.
        self._stale = self._read()

    def entries(self) -> list[Entry]:
        entries = self._read()
        return [] if entries == self._stale else entries

    def _read(self) -> list[Entry]:
        return [entry for log in self.logs for entry in read_log(log)]


class Display:
    """A bar above the running jobs on a terminal, and elsewhere a line for each job that ends."""

    def __init__(self, stream: TextIO, full_log: Path) -> None:
        self._console, self._full_log = Console(file=stream), os.path.relpath(full_log)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.completed} of {task.total} jobs"),
            progress.TimeElapsedColumn(),
            console=self._console,
        )
        self._live = Live(console=self._console, transient=True, refresh_per_second=2)
        self._running: dict[int, Job] = {}
        self._products: list[str] = []
        self._warnings: set[str] = set()
        self._done, self._total, self._has_started = 0, 0, False
        # Snakemake reports from several threads, and one more reads the logs.
        self._lock, self._has_ended = threading.RLock(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        with self._lock:
            self._live.stop()
            if self._has_started:
                self._sum_up()

    def begin(self, total: int) -> None:
        self._total = total
        self._bar.add_task("", total=total)
        if self._console.is_interactive:
            self._live.start()
        threading.Thread(target=self._follow_logs, daemon=True).start()

    def start(self, number: int, job: Job) -> None:
        with self._lock:
            self._running[number] = job
            self._has_started = True
            self._draw()

    def finish(self, number: int) -> None:
        with self._lock:
            if number not in self._running:
                return
            job = self._running.pop(number)
            self._take_news(job)
            self._done += 1
            self._products += job.products
            if not self._console.is_interactive:
                self.say(f"[{self._done}/{self._total}] {job.name}")
            self._draw()

    def fail(self, number: int, remark: str) -> None:
        """`remark` is the executor's, such as the state in which SLURM left the job."""
        with self._lock:
            if number not in self._running:
                return
            job = self._running.pop(number)
            self._take_news(job)
            errors = [_shortened(entry.text) for entry in job.entries() if entry.level == "ERROR"]
            self.say(f"Failed: {job.name}")
            for line in filter(None, [*(errors or [remark.strip()]), *(f"See {log}" for log in job.logs)]):
                self.say(f"  {line}")
            self._draw()

    def say(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def _follow_logs(self) -> None:
        while not self._has_ended.wait(POLL_SECONDS):
            with self._lock, suppress(OSError):
                for job in self._running.values():
                    self._take_news(job)
                self._draw()

    def _take_news(self, job: Job) -> None:
        """Each warning is said once, however many shards give it."""
        for entry in job.entries():
            if entry.level == "INFO":
                job.status = entry.text.partition("\n")[0].rpartition(": ")[2]
            elif entry.level == "WARNING" and entry.text not in self._warnings:
                self._warnings.add(entry.text)
                self.say(f"{job.name}: {entry.text}")

    def _draw(self) -> None:
        self._bar.update(self._bar.task_ids[0], completed=self._done)
        jobs = list(self._running.values())
        lines = [f"{job.name}  {job.status}" for job in jobs[:MOST_JOBS_SHOWN]]
        if len(jobs) > MOST_JOBS_SHOWN:
            lines.append(f"and {len(jobs) - MOST_JOBS_SHOWN} more")
        self._live.update(Group(self._bar, *(Text(line, "dim", no_wrap=True) for line in lines)))

    def _sum_up(self) -> None:
        """The last products are those that were asked for."""
        unlisted = len(self._products) - MOST_FILES_LISTED
        lines = [f"{self._done} of {self._total} jobs are done.", *(["Made:"] if self._products else [])]
        lines += [f"  {path}" for path in self._products[-MOST_FILES_LISTED:]]
        if unlisted > 0:
            lines.append(f"  and {unlisted} more in results/ and figures/")
        self.say("\n".join([*lines, f"Full log: {self._full_log}"]))


def _shortened(error: str) -> str:
    """An error's text, with only the last line of a traceback."""
    message, has_traceback, traceback = error.partition("\nTraceback (most recent call last):")
    return f"{message} {traceback.splitlines()[-1]}" if has_traceback else message
