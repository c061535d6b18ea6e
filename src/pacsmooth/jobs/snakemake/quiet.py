"""Snakemake's events, sent to a progress display. All that it and its jobs would print goes into its log."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, TextIO

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from pacsmooth.jobs.display import Display, Job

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
