"""The front ends themselves. A call that is not the plugin's goes to the real command unchanged."""

import os
import signal
import sys
from pathlib import Path

from pacsmooth.jobs.slurm import job_states, submit
from pacsmooth.jobs.slurm.job_book import JobBook

NAMES = ("sbatch", "squeue", "sacct", "srun")
CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER")
# The plugin turns to sacct when MinJobAge is short, even where there is no accounting.
STATUS_QUERIES = {"squeue": "--format=%i|%T", "sacct": "--format=JobIdRaw,State"}


def main(folder: str, snakemake_pid: str, latency_seconds: str, name: str, *rest: str) -> int:
    book, arguments = JobBook(Path(folder), int(snakemake_pid), float(latency_seconds)), list(rest)
    os.environ["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if each != str(book.programs))
    if name == "sbatch" and _is_submission(arguments):
        # Outlive Ctrl-C, to record a job that has just been accepted. The book tells when to stop.
        signal.signal(signal.SIGINT, lambda *_: None)
        return submit.sbatch(book, arguments)
    if STATUS_QUERIES.get(name) in arguments and "--name" in arguments:
        for job, state in job_states.states(book).items():
            print(f"{job}|{state}")
        return 0
    if name == "srun":
        for variable in CONNECTION:
            if value := os.environ.get(f"PACSMOOTH_{variable}"):
                os.environ[variable] = value
        if os.environ.get("PACSMOOTH_BY_GRES"):
            arguments = [each for each in arguments if not submit.is_gpu_count(each)]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    try:
        os.execvp(name, [name, *arguments])
    except FileNotFoundError:
        sys.exit(f"{name} is not on the PATH of {os.uname().nodename}.")


def _is_submission(arguments: list[str]) -> bool:
    has_script = bool(arguments) and arguments[-1].startswith(("--wrap=", "/dev/stdin"))
    return has_script and {"--parsable", "--job-name", "--comment"} <= set(arguments)
