"""The display of `pacsmooth run`: the workflow's progress, its jobs' warnings and errors, and what it made.

The display follows Snakemake's log events. All that Snakemake and its jobs would print goes into its log.
"""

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

from pacsmooth.runtime.console import LogEntry, read_log
from pacsmooth.store.outputs import STORE

_POLL_SECONDS = 2
_MAX_JOBS_SHOWN, _MAX_FILES_LISTED = 4, 12
# These rules only name targets, so their jobs are not counted.
_TARGET_RULES = ("default", "all")
# Of Snakemake's messages below the level of a warning, the user sees only these.
_INFO_TO_SHOW = re.compile(
    "Nothing to be done|Terminating processes|Will exit after|Trying to restart|Creating conda"
)
# Snakemake's own reports of a failed job are hidden, since the display reports the failure itself.
_FAILURE_REPORTS = re.compile(
    r"RuleException:\s+CalledProcessError|Exiting because a job|WorkflowError:\s+At least one job did not"
)


@contextmanager
def progress_display() -> Iterator[None]:
    """Within the block, replace Snakemake's output with the progress display as soon as a workflow starts.

    Snakemake's modes that start no workflow keep their output.
    """
    with ExitStack() as stack:

        def filter_record(record: logging.LogRecord) -> bool:
            """Start the display when the workflow starts, and return whether to keep this log record."""
            if getattr(record, "event", None) == LogEvent.WORKFLOW_STARTED:
                _start_display(stack)
            return not str(record.msg).startswith("Assuming unrestricted")

        logger.addFilter(filter_record)  # As it starts, Snakemake drops all handlers, but keeps filters.
        stack.callback(logger.removeFilter, filter_record)
        yield


class JobAttempt:
    """One attempt at a Snakemake job: its name, log files, latest status, and outputs outside the store.

    The display reads the job's log files and not its stdout, since the job may run on another node.
    """

    def __init__(self, name: str, outputs: Sequence[str], logs: Sequence[str]) -> None:
        """Note the start of one attempt at a job: its name to display, and the paths of its outputs and logs.

        What the logs hold now is taken to be an earlier attempt's.
        """
        self.name, self.logs, self.status = name, list(map(Path, logs)), ""
        self.named_outputs = [path for path in outputs if not Path(path).is_relative_to(STORE)]
        self._earlier_attempts_entries = self._read_logs()

    def log_entries(self) -> list[LogEntry]:
        """Return this attempt's log entries, or [] while the log files still hold an earlier attempt's."""
        entries = self._read_logs()
        return [] if entries == self._earlier_attempts_entries else entries

    def _read_logs(self) -> list[LogEntry]:
        """Return all the entries that the job's log files hold, whichever attempt wrote them."""
        return [entry for log in self.logs for entry in read_log(log)]


class ProgressDisplay:
    """A display of a workflow's progress: a bar on a terminal, or else a line for each job that ends."""

    def __init__(self, stream: TextIO, full_log: Path) -> None:
        """Set up a display that writes to `stream`. Its closing summary points the user to `full_log`."""
        self._console, self._full_log = Console(file=stream), os.path.relpath(full_log)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.completed} of {task.total} jobs"),
            progress.TimeElapsedColumn(),
            console=self._console,
        )
        self._live = Live(console=self._console, transient=True, refresh_per_second=2)
        self._running: dict[int, JobAttempt] = {}
        self._outputs_made: list[str] = []
        self._warnings_shown: set[str] = set()
        self._jobs_done, self._total_jobs, self._has_started_a_job = 0, 0, False
        # Snakemake reports from several threads, and one more thread reads the logs.
        self._lock, self._has_ended = threading.RLock(), threading.Event()

    def __enter__(self) -> Self:
        """Return this display, which shows no progress until `begin` is called."""
        return self

    def __exit__(self, *_: object) -> None:
        """Stop polling the logs, remove the progress bar, and print a summary if any job has started."""
        self._has_ended.set()
        with self._lock:
            self._live.stop()
            if self._has_started_a_job:
                self._print_summary()

    def begin(self, total_jobs: int) -> None:
        """Show the progress bar if the stream is a terminal, and start a thread that polls the jobs' logs."""
        self._total_jobs = total_jobs
        self._bar.add_task("", total=total_jobs)
        if self._console.is_interactive:
            self._live.start()
        threading.Thread(target=self._poll_logs, daemon=True).start()

    def set_total(self, total_jobs: int) -> None:
        """Change the total number of jobs, which grows once a rule has made the data for a plan."""
        with self._lock:
            self._total_jobs = total_jobs
            self._bar.update(self._bar.task_ids[0], total=total_jobs)

    def start(self, job_id: int, job: JobAttempt) -> None:
        """Add a job to the running jobs, under the id that Snakemake gave it."""
        with self._lock:
            self._running[job_id] = job
            self._has_started_a_job = True
            self._redraw()

    def finish(self, job_id: int) -> None:
        """Count a running job as done. Print its last warnings, and if there is no terminal its name."""
        with self._lock:
            if job_id not in self._running:
                return
            job = self._running.pop(job_id)
            self._update_from_log(job)
            self._jobs_done += 1
            self._outputs_made += job.named_outputs
            if not self._console.is_interactive:
                self.print(f"[{self._jobs_done}/{self._total_jobs}] {job.name}")
            self._redraw()

    def fail(self, job_id: int, executor_message: str) -> None:
        """Remove a failed job from the running jobs, and print its errors and the paths of its logs.

        If the job logged no error, print `executor_message`, such as the state in which SLURM left the job.
        """
        with self._lock:
            if job_id not in self._running:
                return
            job = self._running.pop(job_id)
            self._update_from_log(job)
            errors = [_shorten_traceback(entry.text) for entry in job.log_entries() if entry.level == "ERROR"]
            lines = [
                *(errors or [executor_message.strip()]),
                *(f"See {log}" for log in job.logs or [Path(self._full_log)]),
            ]
            self.print(f"Failed: {job.name}")
            for line in filter(None, lines):
                self.print(f"  {line}")
            self._redraw()

    def print(self, text: str) -> None:
        """Print plain text above the progress bar."""
        self._console.print(Text(text), soft_wrap=True)

    def _poll_logs(self) -> None:
        """Every few seconds until the display ends, read the running jobs' logs and redraw."""
        while not self._has_ended.wait(_POLL_SECONDS):
            with self._lock, suppress(OSError):
                for job in self._running.values():
                    self._update_from_log(job)
                self._redraw()

    def _update_from_log(self, attempt: JobAttempt) -> None:
        """Set the job's status from its latest INFO entry, and print its warnings that no job gave before."""
        for entry in attempt.log_entries():
            if entry.level == "INFO":
                attempt.status = entry.text.partition("\n")[0].rpartition(": ")[2]
            elif entry.level == "WARNING" and entry.text not in self._warnings_shown:
                self._warnings_shown.add(entry.text)
                self.print(f"{attempt.name}: {entry.text}")

    def _redraw(self) -> None:
        """Update the progress bar, and below it the names and statuses of the first few running jobs."""
        self._bar.update(self._bar.task_ids[0], completed=self._jobs_done)
        jobs = list(self._running.values())
        lines = [f"{job.name}  {job.status}" for job in jobs[:_MAX_JOBS_SHOWN]]
        if len(jobs) > _MAX_JOBS_SHOWN:
            lines.append(f"and {len(jobs) - _MAX_JOBS_SHOWN} more")
        self._live.update(Group(self._bar, *(Text(line, "dim", no_wrap=True) for line in lines)))

    def _print_summary(self) -> None:
        """Print how many jobs are done, the files that were made, and the path of the full log.

        Of many files only the last are listed, since the targets that the user asked for are made last.
        """
        lines = [f"{self._jobs_done} of {self._total_jobs} jobs are done."]
        if self._outputs_made:
            lines += ["Made:", *(f"  {path}" for path in self._outputs_made[-_MAX_FILES_LISTED:])]
        if (unlisted := len(self._outputs_made) - _MAX_FILES_LISTED) > 0:
            lines.append(f"  and {unlisted} more in results/ and figures/")
        self.print("\n".join([*lines, f"Full log: {self._full_log}"]))


class _DisplayHandler(logging.Handler):
    """A logging handler that passes Snakemake's events to the progress display."""

    def __init__(self, display: ProgressDisplay) -> None:
        """Make a logging handler that passes Snakemake's log records to `display`."""
        super().__init__()
        self._display, self._uncounted_jobs = display, 0

    def emit(self, record: logging.LogRecord) -> None:
        """Pass a log record to the display, and never raise: a lost terminal must not stop the work."""
        try:
            self._dispatch(vars(record))
        except Exception:
            self.handleError(record)

    def _dispatch(self, record: dict[str, Any]) -> None:
        """Tell the display of a run's start or of a job's start or end, or print a message that matters."""
        event, text = record.get("event"), str(record["msg"])
        if event == LogEvent.RUN_INFO:
            counts = record["stats"]
            self._uncounted_jobs = sum(counts.get(rule, 0) for rule in _TARGET_RULES)
            self._display.begin(counts["total"] - self._uncounted_jobs)
        elif event == LogEvent.PROGRESS:
            self._display.set_total(record["total"] - self._uncounted_jobs)
        elif event == LogEvent.JOB_INFO and record["rule_name"] not in _TARGET_RULES:
            name = " ".join([record["rule_name"], *record["wildcards"].values()])
            self._display.start(record["jobid"], JobAttempt(name, record["output"][:1], record["log"][:1]))
        elif event == LogEvent.JOB_FINISHED:
            self._display.finish(record["job_id"])
        elif event == LogEvent.JOB_ERROR:
            self._display.fail(record["jobid"], record.get("rule_msg") or "")
        elif _FAILURE_REPORTS.match(text):
            for name in re.findall(r"died with <Signals\.(\w+)", text):
                self._display.print(f"A job was killed by {name}.")
        elif record["levelno"] >= logging.WARNING or _INFO_TO_SHOW.match(text):
            self._display.print(text)


def _start_display(stack: ExitStack) -> None:
    """Show the progress display, and send all other output to Snakemake's log file, until `stack` closes.

    Nothing changes if Snakemake has no log file, as in a folder that cannot be written to.
    """
    handlers: dict[str, Any] = {handler.name: handler for handler in logger.handlers}
    if "DefaultLogFileHandler" not in handlers:
        return
    log = Path(handlers["DefaultLogFileHandler"].baseFilename)
    # This copy of stderr still leads to the terminal after descriptor 2 is redirected.
    terminal = stack.enter_context(
        os.fdopen(os.dup(sys.stderr.fileno()), "w", 1, sys.stderr.encoding, "backslashreplace")
    )
    stack.enter_context(redirect_stderr(terminal))
    display = stack.enter_context(ProgressDisplay(terminal, log))
    stack.enter_context(_redirect_descriptors(log))
    logger.removeHandler(handlers["DefaultStreamHandler"])
    logger.addHandler(_DisplayHandler(display))


@contextmanager
def _redirect_descriptors(log: Path) -> Iterator[None]:
    """Within the block, append to `log` all that goes to file descriptors 1 and 2, which the jobs inherit."""
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("ab") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


def _shorten_traceback(error: str) -> str:
    """Return an error's text with any traceback in it cut down to the traceback's last line."""
    message, has_traceback, traceback = error.partition("\nTraceback (most recent call last):")
    return f"{message} {traceback.splitlines()[-1]}" if has_traceback else message
