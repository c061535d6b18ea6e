"""What one run of Snakemake shares with its front ends and its jobs."""

import os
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
