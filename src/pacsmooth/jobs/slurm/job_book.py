"""What one run of Snakemake shares with its front ends and its jobs."""

import os
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class JobBook:
    """A folder that the compute nodes can see. Its lists only grow, so they need no lock."""

    folder: Path
    snakemake_pid: int
    latency_seconds: float

    @property
    def programs(self) -> Path:
        return self.folder / "bin"

    @property
    def successes(self) -> Path:
        """A job's last act is to leave a file here, named by its id."""
        return self.folder / "succeeded"

    @property
    def bad_cards(self) -> Path:
        """A job whose card has failed leaves a file here, named `id@node`."""
        return self.folder / "bad-cards"

    def bad_card_marks(self) -> dict[str, str]:
        """The node of each such job."""
        names = (path.name.partition("@") for path in self.bad_cards.glob("*@*"))
        return {job: node for job, _, node in names}

    def add(self, name: str, line: str) -> None:
        # A front end that died of a full disk would make the plugin lose its jobs.
        with suppress(OSError), (self.folder / name).open("a") as file:
            file.write(f"{line}\n")

    def lines(self, name: str) -> list[str]:
        try:
            return (self.folder / name).read_text().split("\n")[:-1]
        except OSError:
            return []

    def table(self, name: str) -> dict[str, str]:
        """A list of `job|value` lines."""
        return {job: value for job, _, value in (line.partition("|") for line in self.lines(name))}

    def open_jobs(self) -> dict[str, str]:
        """The cluster, or "" for this one, of each submitted job that is not known to have ended."""
        ended = self.table("ended")
        return {job: cluster for job, cluster in self.table("submitted").items() if job not in ended}

    def notify(self, message: str) -> None:
        """The plugin swallows what a command prints, so messages for the user go this way."""
        if message not in self.lines("notices"):
            self.add("notices", message)

    def interrupt(self) -> None:
        self.add("interrupted", "")

    def is_interrupted(self) -> bool:
        try:
            os.kill(self.snakemake_pid, 0)
        except OSError:
            return True
        return bool(self.lines("interrupted"))


# The state of each job, including those that SLURM has forgotten.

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
