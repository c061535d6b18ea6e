"""The record of one Snakemake run's SLURM jobs, and each job's state, even after SLURM has forgotten it."""

import os
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Snakemake's SLURM plugin gives up on an answer after a minute.
QUERY_SECONDS = 45
_FAILED_STATES = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}


class SqueueError(Exception):
    """`squeue` failed or timed out, so the jobs' states are unknown."""


@dataclass(frozen=True)
class JobBook:
    """A folder of text files through which Snakemake, the wrappers of SLURM's commands and the jobs talk.

    The compute nodes can see the folder. Its files only grow, so they need no lock. `latency_seconds` is how
    long a file that a node wrote may take to appear on the login node.

    | Table     | Maps a job's id to                                                      |
    | submitted | its cluster, or "" for the local cluster                                |
    | options   | its sbatch options, as JSON                                             |
    | ended     | COMPLETED or FAILED                                                     |
    | missed    | the `time.monotonic()` at which the job was first missing from `squeue` |
    | bad nodes | the node on which its GPU failed                                        |
    """

    folder: Path
    snakemake_pid: int
    latency_seconds: float

    @property
    def front_end_folder(self) -> Path:
        """The folder with the wrapper scripts for `sbatch`, `squeue`, `sacct` and `srun`."""
        return self.folder / "bin"

    @property
    def success_folder(self) -> Path:
        """The folder in which a successful job, as its last act, leaves an empty file named by its id."""
        return self.folder / "succeeded"

    @property
    def bad_card_folder(self) -> Path:
        """The folder in which a job whose GPU has failed leaves an empty file named `id@node`."""
        return self.folder / "bad-cards"

    def bad_card_nodes(self) -> dict[str, str]:
        """Map the id of each job that has reported a failed GPU to the node that the job ran on."""
        names = (path.name.partition("@") for path in self.bad_card_folder.glob("*@*"))
        return {job: node for job, _, node in names}

    def record(self, table: str, job: str, value: str) -> None:
        """Append a SLURM job's id and a value to the text file named `table`, such as "submitted"."""
        self._append(table, f"{job}|{value}")

    def read_table(self, table: str) -> dict[str, str]:
        """Map each job id in the named table to the last value that was recorded for that job."""
        return {job: value for job, _, value in (line.partition("|") for line in self._read_lines(table))}

    def unfinished_jobs(self) -> dict[str, str]:
        """Map each submitted job that is not known to have ended to its cluster, or "" for the local one."""
        ended = self.read_table("ended")
        return {job: cluster for job, cluster in self.read_table("submitted").items() if job not in ended}

    def notify(self, message: str) -> None:
        """Leave a message for Snakemake's process to show to the user, unless the message is there already.

        A front end cannot print the message itself, since the SLURM plugin swallows what a command prints.
        """
        if message not in self.notices():
            self._append("notices", message)

    def notices(self) -> list[str]:
        """Return all the messages that `notify` has left for the user, the oldest first."""
        return self._read_lines("notices")

    def record_interrupt(self) -> None:
        """Record that the user has pressed Ctrl-C in Snakemake."""
        self._append("interrupted", "")

    def is_interrupted(self) -> bool:
        """Return whether Snakemake has got a Ctrl-C, or its process is gone."""
        try:
            os.kill(self.snakemake_pid, 0)
        except OSError:
            return True
        return bool(self._read_lines("interrupted"))

    def _append(self, file_name: str, line: str) -> None:
        """Append a line to a file in the book's folder, and ignore a failure to write.

        A front end that died of a full disk would make the SLURM plugin lose its jobs.
        """
        with suppress(OSError), (self.folder / file_name).open("a") as file:
            file.write(f"{line}\n")

    def _read_lines(self, file_name: str) -> list[str]:
        """Return the complete lines of a file in the book's folder, or [] if the file cannot be read."""
        try:
            return (self.folder / file_name).read_text().split("\n")[:-1]
        except OSError:
            return []


def poll_job_states(book: JobBook) -> dict[str, str]:
    """Return the SLURM state of the user's jobs by id, and record in the book the jobs that have ended.

    A job whose state is unknown is left out, and Snakemake's SLURM plugin then keeps waiting for that job. If
    `squeue` fails, only the jobs that ended earlier are returned, since an error makes the plugin lose all.
    """
    # The book is read first, since a job that is submitted after squeue has answered would seem gone.
    unfinished, ended = book.unfinished_jobs(), book.read_table("ended")
    try:
        listed = query_squeue(set(unfinished.values()) or {""}, "--states=all")
    except SqueueError as error:
        book.notify(f"squeue is failing: {error}. The jobs count as running until it answers again.")
        return ended
    # A job that SLURM requeues is PENDING. PREEMPTED is final, though the plugin would wait.
    states = {job: "CANCELLED" if state == "PREEMPTED" else state for job, state in listed.items()}
    states |= _states_of_forgotten_jobs(book, unfinished.keys() - listed.keys())
    for job in unfinished.keys() & states.keys():
        if states[job] == "COMPLETED":
            book.record("ended", job, "COMPLETED")
        elif states[job] in _FAILED_STATES:
            # The true state is not kept: under --slurm-requeue, the plugin waits while it sees NODE_FAIL.
            book.record("ended", job, "FAILED")
    return states | ended


def query_squeue(clusters: Collection[str], *options: str) -> dict[str, str]:
    """Run `squeue` with these options on each cluster, and map this user's job ids to their states.

    The cluster "" is the local one. Raises SqueueError if a call fails or times out.
    """
    # Neither a hidden partition nor a user's SQUEUE_PARTITION may make a job seem gone.
    command = ["squeue", "--all", "--array", "--noheader", f"--user={os.getuid()}", "--format=%i|%T"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    rows: list[str] = []
    for cluster in clusters:
        try:
            done = subprocess.run(
                [*command, *options, *cluster_option(cluster)],
                env=env,
                text=True,
                capture_output=True,
                timeout=QUERY_SECONDS / len(clusters),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SqueueError(error if isinstance(error, OSError) else "it timed out") from None
        if done.returncode:
            raise SqueueError(done.stderr.strip().rpartition("\n")[2])
        rows += done.stdout.splitlines()
    return {job.strip(): state.strip() for job, _, state in (row.partition("|") for row in rows) if state}


def cluster_option(cluster: str) -> list[str]:
    """Return the `--clusters` option that sends a SLURM command to `cluster`, or [] for the local one, ""."""
    return [f"--clusters={cluster}"] if cluster else []


def _states_of_forgotten_jobs(book: JobBook, forgotten: Collection[str]) -> dict[str, str]:
    """Map jobs that `squeue` no longer lists to COMPLETED if they left a success file, or else to FAILED.

    A job without that file is left out until it has been missing for the file system's latency.
    """
    states, missed_at = {}, book.read_table("missed")
    for job in forgotten:
        with suppress(OSError):
            if (book.success_folder / job).exists():
                states[job] = "COMPLETED"
            elif job not in missed_at:
                book.record("missed", job, str(time.monotonic()))
            elif time.monotonic() - float(missed_at[job]) >= book.latency_seconds:
                states[job] = "FAILED"
    return states
