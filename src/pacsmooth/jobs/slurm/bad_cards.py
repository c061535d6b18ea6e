"""Keep a workflow's SLURM jobs off a bad card, which is a GPU that has failed.

The failed job stays on its card for a while, so that no other job lands there. Meanwhile the job counts as
ended and is retried. If other nodes can take the work, its node is excluded and the card is freed at once.
"""

import json
import re
import subprocess
from contextlib import suppress

from pacsmooth.jobs.slurm.job_book import QUERY_SECONDS, JobBook, SqueueError, cluster_option, query_squeue

# This environment variable names the file that a job leaves if its card has failed.
BAD_CARD_MARK_VARIABLE = "PACSMOOTH_BAD_CARD_MARK"
# A failed job keeps its bad card occupied for this long.
HOLD_SECONDS = 600


def handle_new_bad_cards(book: JobBook) -> None:
    """Record each newly reported GPU failure, keep jobs off that node, and count its job as failed."""
    handled, submitted = book.read_table("bad nodes"), book.read_table("submitted")
    for job, node in book.bad_card_nodes().items():
        if job in submitted and job not in handled:
            book.record("bad nodes", job, node)
            _avoid_node(book, job, node, submitted[job])
            book.record("ended", job, "FAILED")


def nodes_to_exclude(book: JobBook, options: list[str]) -> str | None:
    """Return the value of `--exclude` that keeps a job with these sbatch options off nodes with a failed GPU.

    Returns None if no GPU has failed, or if `sbatch --test-only` finds that no other node can take the job.
    """
    bad_nodes = set(book.read_table("bad nodes").values())
    if not bad_nodes:
        return None
    # Of several --exclude options only the last holds, so the value repeats the user's own exclusions.
    users_nodes = re.findall(r"^(?:--exclude[=\n]|-x\n?)(.+)$", "\n".join(options), re.MULTILINE)
    nodes = ",".join([*users_nodes, *sorted(bad_nodes)])
    can_run = _try_command("sbatch", *options, f"--exclude={nodes}", "--wrap=true", "--test-only")
    return nodes if can_run else None


def _avoid_node(book: JobBook, failed_job: str, node: str, cluster: str) -> None:
    """Exclude a node with a failed GPU from the pending jobs, cancel the failed job, and tell the user.

    If no other node can take the work, only tell the user, and let the failed job go on holding the GPU.
    """
    options = {job: json.loads(each) for job, each in book.read_table("options").items()}
    if not nodes_to_exclude(book, options.get(failed_job, [])):
        book.notify(
            f"A GPU on {node} has failed, and no other node can take its jobs. A job that fails on it keeps "
            f"it for {HOLD_SECONDS // 60} minutes, so the others use another card or wait. Have it checked."
        )
        return
    book.notify(f"A GPU on {node} has failed. This run's jobs now avoid that node. Have it checked.")
    with suppress(SqueueError):
        for job in query_squeue([cluster], "--states=PENDING").keys() & options.keys():
            if nodes := nodes_to_exclude(book, options[job]):
                update = ["update", f"JobId={job}", f"ExcNodeList={nodes}"]
                _try_command("scontrol", *cluster_option(cluster), *update)
        _try_command("scancel", *cluster_option(cluster), failed_job)


def _try_command(*command: str) -> bool:
    """Run a command silently, and return whether it exited with status 0 within QUERY_SECONDS."""
    try:
        return not subprocess.run(command, capture_output=True, timeout=QUERY_SECONDS).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
