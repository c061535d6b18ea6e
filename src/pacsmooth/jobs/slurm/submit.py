"""Submitting a job: what its script gains, which GPU it asks for, and when a refusal is worth a wait."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from pacsmooth.jobs.slurm import bad_cards, job_book
from pacsmooth.jobs.slurm.job_book import JobBook, NoAnswerError, queue

# Stands for a hyphen in a GPU's name, which the plugin refuses.
HYPHEN = "_HYPHEN_"
LONGEST_PAUSE_SECONDS = 30
SUBMIT_LIMIT = re.compile(r"\w*(Max|Grp)SubmitJob\w*")
# Only the user's own jobs count towards these.
OWN_LIMITS = ("QOSMaxSubmitJobPerUserLimit", "AssocMaxSubmitJobLimit")
# Not a timeout, after which the job may be in the queue.
BUSY = re.compile(r"Unable to contact slurm controller \(connect failure\)|Resource temporarily unavailable")

# The jobstep plugin removes SLURM_CONF and the like before it calls srun, whose front end puts them back.
SCRIPT = """\
export PATH={programs}:"$PATH" PACSMOOTH_BY_GRES={by_gres}
export PACSMOOTH_SLURM_CONF="$SLURM_CONF" PACSMOOTH_SLURM_CONF_SERVER="$SLURM_CONF_SERVER"
export {mark}={bad_cards}/$SLURM_JOB_ID
{{
{command}
}} || {{
    status=$?
    if [ -e "${mark}" ]; then mv "${mark}" "${mark}@$SLURMD_NODENAME" && sleep {hold}; fi
    exit $status
}}
touch {successes}/$SLURM_JOB_ID
exit 0
"""


def sbatch(book: JobBook, arguments: list[str]) -> int:
    options = [each.replace(HYPHEN, "-") for each in arguments[:-1]]
    by_gres = (_value(options, "--gres") or "").split(":")[0] == "gpu"
    if by_gres:
        options = [each for each in options if not is_gpu_count(each)]
    wrapped = arguments[-1].startswith("--wrap=")
    script = SCRIPT.format(
        programs=shlex.quote(str(book.programs)),
        by_gres="1" if by_gres else "",
        command=arguments[-1].removeprefix("--wrap=") if wrapped else sys.stdin.read(),
        successes=shlex.quote(str(book.successes)),
        mark=bad_cards.MARK_VARIABLE,
        bad_cards=shlex.quote(str(book.bad_cards)),
        hold=bad_cards.HOLD_SECONDS,
    )
    if wrapped:
        done = _submit(book, options, f"--wrap={script}", "")
    else:
        done = _submit(book, options, arguments[-1], f"#!/bin/sh\n{script}")
    if not done.returncode and (match := re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)):
        book.add("options", f"{match[1]}|{json.dumps(options)}")
        book.add("submitted", f"{match[1]}|{match[2] or ''}")
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode


def is_gpu_count(option: str) -> bool:
    """The rules' `gpu=1` becomes `--gpus=1`, which SLURM may refuse beside a `--gres` that names a GPU."""
    return bool(re.fullmatch(r"--gpus=\d+", option))


def _submit(book: JobBook, options: list[str], last: str, script: str) -> subprocess.CompletedProcess[str]:
    cluster = _value(options, "--clusters") or ""
    pause, refused_when_idle = 1, 0
    # After Ctrl-C, the plugin still calls sbatch for each job that was waiting for its turn.
    while not book.is_interrupted():
        nodes = bad_cards.exclusion(book, options)
        command = ["sbatch", *options, *([f"--exclude={nodes}"] if nodes else []), last]
        done = subprocess.run(command, input=script, text=True, capture_output=True)
        cause = SUBMIT_LIMIT.search(done.stderr) or BUSY.search(done.stderr)
        if not done.returncode or not cause:
            return done
        if cause[0] in OWN_LIMITS and _has_no_jobs(cluster):
            # Once or twice, the last job may have ended just after the refusal.
            refused_when_idle += 1
            if refused_when_idle < 3:
                continue
            done.stderr += (
                "You have no jobs in the queue, so waiting cannot help. "
                "Set a slurm_account and a qos that may submit, in the profile."
            )
            return done
        book.notify(f"SLURM takes no more jobs for now: {cause[0]}. They wait, and use up no attempts.")
        for _ in range(pause):
            if not book.is_interrupted():
                time.sleep(1)
        pause, refused_when_idle = min(2 * pause, LONGEST_PAUSE_SECONDS), 0
    sys.exit("Not submitted, since Snakemake is stopping.")


def _has_no_jobs(cluster: str) -> bool:
    try:
        return not queue([cluster])
    except NoAnswerError:
        return False


def _value(options: list[str], name: str) -> str | None:
    for option, following in zip(options, [*options[1:], None], strict=True):
        if option == name:
            return following
        if option.startswith(f"{name}="):
            return option.removeprefix(f"{name}=")
    return None


# The front ends themselves. A call that is not the plugin's goes to the real command unchanged.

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
        return sbatch(book, arguments)
    if STATUS_QUERIES.get(name) in arguments and "--name" in arguments:
        for job, state in job_book.states(book).items():
            print(f"{job}|{state}")
        return 0
    if name == "srun":
        for variable in CONNECTION:
            if value := os.environ.get(f"PACSMOOTH_{variable}"):
                os.environ[variable] = value
        if os.environ.get("PACSMOOTH_BY_GRES"):
            arguments = [each for each in arguments if not is_gpu_count(each)]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    try:
        os.execvp(name, [name, *arguments])
    except FileNotFoundError:
        sys.exit(f"{name} is not on the PATH of {os.uname().nodename}.")


def _is_submission(arguments: list[str]) -> bool:
    has_script = bool(arguments) and arguments[-1].startswith(("--wrap=", "/dev/stdin"))
    return has_script and {"--parsable", "--job-name", "--comment"} <= set(arguments)
