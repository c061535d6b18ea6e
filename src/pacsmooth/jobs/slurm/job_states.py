"""The state of each job, including those that SLURM has forgotten."""

import os
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress

from pacsmooth.jobs.slurm.job_book import JobBook

# The plugin gives up on an answer after a minute.
QUERY_SECONDS = 45
FAILURES = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}


class NoAnswerError(Exception):
    """squeue failed, which says nothing about the jobs."""


def queue(clusters: Collection[str], *options: str) -> dict[str, str]:
    """The states of this user's jobs."""
    # Neither a hidden partition nor a user's SQUEUE_PARTITION may make a job seem gone.
    command = ["squeue", "--all", "--array", "--noheader", f"--user={os.getuid()}", "--format=%i|%T"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    seconds, rows = QUERY_SECONDS / len(clusters), list[str]()
    for cluster in clusters:
        where = [f"--clusters={cluster}"] if cluster else []
        try:
            done = subprocess.run(
                [*command, *options, *where], env=env, text=True, capture_output=True, timeout=seconds
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoAnswerError(error if isinstance(error, OSError) else "it timed out") from None
        if done.returncode:
            raise NoAnswerError(done.stderr.strip().rpartition("\n")[2])
        rows += done.stdout.splitlines()
    return {job.strip(): state.strip() for job, _, state in (row.partition("|") for row in rows) if state}


def states(book: JobBook) -> dict[str, str]:
    """The plugin keeps waiting for a job that is left out. If the query fails, it loses every job."""
    # Read first: a job submitted after squeue has answered would seem gone.
    jobs, ended = book.open_jobs(), book.table("ended")
    try:
        listed = queue(set(jobs.values()) or {""}, "--states=all")
    except NoAnswerError as error:
        book.notify(f"squeue is failing: {error}. The jobs count as running until it answers again.")
        return ended
    # A job that SLURM requeues is PENDING. PREEMPTED is final, though the plugin would wait.
    found = {job: "CANCELLED" if state == "PREEMPTED" else state for job, state in listed.items()}
    found |= _fates(book, jobs.keys() - listed.keys())
    for job in jobs.keys() & found.keys():
        if found[job] == "COMPLETED":
            book.add("ended", f"{job}|COMPLETED")
        elif found[job] in FAILURES:
            # Not the state itself: under --slurm-requeue, the plugin waits for as long as it sees NODE_FAIL.
            book.add("ended", f"{job}|FAILED")
    return found | ended


def _fates(book: JobBook, gone: Collection[str]) -> dict[str, str]:
    """A job that has left the queue failed, unless its mark shows up within the file system's latency."""
    fates, missed_at = {}, book.table("missed")
    for job in gone:
        with suppress(OSError):
            if (book.successes / job).exists():
                fates[job] = "COMPLETED"
            elif job not in missed_at:
                book.add("missed", f"{job}|{time.monotonic()}")
            elif time.monotonic() - float(missed_at[job]) >= book.latency_seconds:
                fates[job] = "FAILED"
    return fates
