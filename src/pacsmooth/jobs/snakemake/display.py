"""Snakemake's events, sent to a progress display. All that it and its jobs would print goes into its log."""

import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, Self, TextIO

from rich import progress
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from pacsmooth.runtime.console import Entry, read_log
from pacsmooth.store.outputs import STORE

# What a user sees of a running workflow: its progress, its jobs' warnings and errors, and what it made.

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


# They only name targets, and so are not counted.
TARGET_RULES = ("default", "all")
# Of Snakemake's remarks below a warning, those that a user is waiting for.
_NEWS = re.compile(
    "Nothing to be done|Terminating processes|Will exit after|Trying to restart|Creating conda"
)
# Its accounts of a failed job, of which the display gives its own.
_ECHO = re.compile(
    r"RuleException:\s+CalledProcessError|Exiting because a job|WorkflowError:\s+At least one job did not"
)


@contextmanager
def quiet_output() -> Iterator[None]:
    """Within it, a workflow that starts gets the display. Snakemake's other modes keep their output."""
    with ExitStack() as stack:

        def watch(record: logging.LogRecord) -> bool:
            if getattr(record, "event", None) == LogEvent.WORKFLOW_STARTED:
                _take_over(stack)
            return not str(record.msg).startswith("Assuming unrestricted")

        logger.addFilter(watch)  # As it starts, Snakemake drops all handlers, but keeps filters.
        stack.callback(logger.removeFilter, watch)
        yield


def _take_over(stack: ExitStack) -> None:
    handlers: dict[str, Any] = {handler.name: handler for handler in logger.handlers}
    if "DefaultLogFileHandler" not in handlers:  # A folder that cannot be written to.
        return
    log = Path(handlers["DefaultLogFileHandler"].baseFilename)
    terminal = stack.enter_context(_copy_of(sys.stderr))
    stack.enter_context(redirect_stderr(terminal))
    display = stack.enter_context(Display(terminal, log))
    stack.enter_context(_children_print_to(log))
    logger.removeHandler(handlers["DefaultStreamHandler"])
    logger.addHandler(_Events(display))


def _copy_of(stream: TextIO) -> TextIO:
    return os.fdopen(os.dup(stream.fileno()), "w", 1, stream.encoding, "backslashreplace")


@contextmanager
def _children_print_to(log: Path) -> Iterator[None]:
    """Jobs inherit the descriptors 1 and 2."""
    originals = {number: os.dup(number) for number in (1, 2)}
    with log.open("ab") as file:
        for number in originals:
            os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)


class _Events(logging.Handler):
    def __init__(self, display: Display) -> None:
        super().__init__()
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._pass_on(vars(record))
        except Exception:  # A terminal that has gone must not stop the work.
            self.handleError(record)

    def _pass_on(self, record: dict[str, Any]) -> None:
        event, text = record.get("event"), str(record["msg"])
        if event == LogEvent.RUN_INFO:
            counts = record["stats"]
            self._display.begin(counts["total"] - sum(counts.get(rule, 0) for rule in TARGET_RULES))
        elif event == LogEvent.JOB_INFO and record["rule_name"] not in TARGET_RULES:
            name = f"{record['rule_name']} {record['wildcards'].get('name', '')}".strip()
            self._display.start(record["jobid"], Job(name, record["output"][:1], record["log"][:1]))
        elif event == LogEvent.JOB_FINISHED:
            self._display.finish(record["job_id"])
        elif event == LogEvent.JOB_ERROR:
            self._display.fail(record["jobid"], record.get("rule_msg") or "")
        elif _ECHO.match(text):
            for name in re.findall(r"died with <Signals\.(\w+)", text):
                self._display.say(f"A job was killed by {name}.")
        elif record["levelno"] >= logging.WARNING or _NEWS.match(text):
            self._display.say(text)
