"""The wrappers that Snakemake's SLURM plugin runs in place of `sbatch`, `squeue`, `sacct` and `srun`.

`sbatch` extends the job's script, corrects its request for a GPU, and waits out a limit on submitted jobs.
`squeue` and `sacct` also report the jobs that SLURM has forgotten. `srun` gets SLURM's own variables back.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from pacsmooth.jobs.slurm import bad_cards
from pacsmooth.jobs.slurm.job_book import JobBook, SqueueError, poll_job_states, query_squeue

WRAPPED_COMMANDS = ("sbatch", "squeue", "sacct", "srun")
# At some sites, SLURM's commands find the controller only through these environment variables.
CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
# The plugin refuses a hyphen in a GPU's name, so this text stands for one.
ESCAPED_HYPHEN = "_HYPHEN_"

# These options mark the plugin's queries for job states. The plugin turns to sacct when MinJobAge is short,
# even where there is no accounting.
_STATUS_FORMATS = {"squeue": "--format=%i|%T", "sacct": "--format=JobIdRaw,State"}
_LONGEST_PAUSE_SECONDS = 30
_SUBMIT_LIMIT = re.compile(r"\w*(Max|Grp)SubmitJob\w*")
# Only the user's own jobs count towards these limits.
_PER_USER_LIMITS = ("QOSMaxSubmitJobPerUserLimit", "AssocMaxSubmitJobLimit")
# A timeout is left out, since the job may be in the queue after one.
_CONTROLLER_UNAVAILABLE = re.compile(
    r"Unable to contact slurm controller \(connect failure\)|Resource temporarily unavailable"
)

# The jobstep plugin removes SLURM_CONF and the like before it calls srun, whose front end puts them back.
_JOB_SCRIPT = """\
export PATH={front_end_folder}:"$PATH" PACSMOOTH_BY_GRES={by_gres}
export PACSMOOTH_SLURM_CONF="$SLURM_CONF" PACSMOOTH_SLURM_CONF_SERVER="$SLURM_CONF_SERVER"
export {mark}={bad_card_folder}/$SLURM_JOB_ID
{{
{command}
}} || {{
    status=$?
    if [ -e "${mark}" ]; then mv "${mark}" "${mark}@$SLURMD_NODENAME" && sleep {hold_seconds}; fi
    exit $status
}}
touch {success_folder}/$SLURM_JOB_ID
exit 0
"""


def main(book_folder: str, snakemake_pid: str, latency_seconds: str, command: str, *given: str) -> int:
    """Act as the SLURM command `command` with the `given` arguments, and return the exit status.

    `book_folder` holds the record of the jobs of the Snakemake process `snakemake_pid`. `latency_seconds` is
    how long a node's file may take to appear here. Submissions and queries for job states by Snakemake's
    SLURM plugin are handled here. For any other call, the real command replaces this process.
    """
    book, arguments = JobBook(Path(book_folder), int(snakemake_pid), float(latency_seconds)), list(given)
    search_path = (folder for folder in os.get_exec_path() if folder != str(book.front_end_folder))
    os.environ["PATH"] = os.pathsep.join(search_path)
    if command == "sbatch" and _is_plugins_submission(arguments):
        # This process outlives Ctrl-C, to record a job that was just accepted. The book says when to stop.
        signal.signal(signal.SIGINT, lambda *_: None)
        return _submit_and_record(book, arguments)
    if _STATUS_FORMATS.get(command) in arguments and "--name" in arguments:
        for job, state in poll_job_states(book).items():
            print(f"{job}|{state}")
        return 0
    if command == "srun":
        for variable in CONNECTION_VARIABLES:
            if value := os.environ.get(f"PACSMOOTH_{variable}"):
                os.environ[variable] = value
        if os.environ.get("PACSMOOTH_BY_GRES"):
            arguments = _without_gpu_count(arguments)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The real command would inherit Python's ignoring of it.
    try:
        os.execvp(command, [command, *arguments])
    except FileNotFoundError:
        sys.exit(f"{command} is not on the PATH of {os.uname().nodename}.")


def _is_plugins_submission(arguments: list[str]) -> bool:
    """Return whether these sbatch arguments have the form in which Snakemake's SLURM plugin submits a job."""
    has_script = bool(arguments) and arguments[-1].startswith(("--wrap=", "/dev/stdin"))
    return has_script and {"--parsable", "--job-name", "--comment"} <= set(arguments)


def _submit_and_record(book: JobBook, arguments: list[str]) -> int:
    """Submit the plugin's command within our job script, record the job, and return sbatch's exit status.

    The last argument is `--wrap=COMMAND`, or /dev/stdin if the command comes that way. sbatch's output is
    passed on.
    """
    options = [each.replace(ESCAPED_HYPHEN, "-") for each in arguments[:-1]]
    by_gres = (_option_value(options, "--gres") or "").split(":")[0] == "gpu"
    if by_gres:
        options = _without_gpu_count(options)
    is_wrapped = arguments[-1].startswith("--wrap=")
    script = _JOB_SCRIPT.format(
        front_end_folder=shlex.quote(str(book.front_end_folder)),
        by_gres="1" if by_gres else "",
        command=arguments[-1].removeprefix("--wrap=") if is_wrapped else sys.stdin.read(),
        success_folder=shlex.quote(str(book.success_folder)),
        mark=bad_cards.BAD_CARD_MARK_VARIABLE,
        bad_card_folder=shlex.quote(str(book.bad_card_folder)),
        hold_seconds=bad_cards.HOLD_SECONDS,
    )
    if is_wrapped:
        done = _sbatch_with_retries(book, options, f"--wrap={script}", stdin="")
    else:
        done = _sbatch_with_retries(book, options, arguments[-1], stdin=f"#!/bin/sh\n{script}")
    if not done.returncode and (match := re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)):
        job, cluster = match.groups(default="")
        book.record("options", job, json.dumps(options))
        book.record("submitted", job, cluster)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode


def _sbatch_with_retries(
    book: JobBook, options: list[str], script_argument: str, stdin: str
) -> subprocess.CompletedProcess[str]:
    """Run sbatch, retry while a submit limit or an unavailable controller refuses, and return the last call.

    `script_argument` is `--wrap=SCRIPT`, or /dev/stdin with the script in `stdin`. The job avoids nodes on
    which `book` records a failed GPU. The retries end if a limit on the user's own jobs refuses a user who
    has no jobs. The process exits if Snakemake is stopping.
    """
    cluster = _option_value(options, "--clusters") or ""
    pause_seconds, refusals_without_jobs = 1, 0
    # After Ctrl-C, the plugin still calls sbatch for each job that was waiting for its turn.
    while not book.is_interrupted():
        nodes = bad_cards.nodes_to_exclude(book, options)
        command = ["sbatch", *options, *([f"--exclude={nodes}"] if nodes else []), script_argument]
        done = subprocess.run(command, input=stdin, text=True, capture_output=True)
        cause = _SUBMIT_LIMIT.search(done.stderr) or _CONTROLLER_UNAVAILABLE.search(done.stderr)
        if not done.returncode or not cause:
            return done
        if cause[0] in _PER_USER_LIMITS and _user_has_no_jobs(cluster):
            # Once or twice, the last job may have ended just after the refusal.
            refusals_without_jobs += 1
            if refusals_without_jobs < 3:
                continue
            done.stderr += (
                "You have no jobs in the queue, so waiting cannot help. "
                "Set a slurm_account and a qos that may submit, in the profile."
            )
            return done
        book.notify(f"SLURM takes no more jobs for now: {cause[0]}. They wait, and use up no attempts.")
        for _ in range(pause_seconds):
            if not book.is_interrupted():
                time.sleep(1)
        pause_seconds, refusals_without_jobs = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS), 0
    sys.exit("Not submitted, since Snakemake is stopping.")


def _user_has_no_jobs(cluster: str) -> bool:
    """Return True if `squeue` answers and lists none of this user's jobs on the cluster."""
    try:
        return not query_squeue([cluster])
    except SqueueError:
        return False


def _without_gpu_count(options: list[str]) -> list[str]:
    """Return the options without `--gpus=N`, which SLURM may refuse beside a `--gres` that names a GPU.

    That option comes from the rules' resource `gpu=1`.
    """
    return [option for option in options if not re.fullmatch(r"--gpus=\d+", option)]


def _option_value(options: list[str], name: str) -> str | None:
    """Return the value of the first `name=VALUE` or `name VALUE` among the options, or None without one."""
    for option, following in zip(options, [*options[1:], None], strict=True):
        if option == name:
            return following
        if option.startswith(f"{name}="):
            return option.removeprefix(f"{name}=")
    return None
