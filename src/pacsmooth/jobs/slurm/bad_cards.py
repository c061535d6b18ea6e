"""Keeping a workflow's jobs off a card that has failed.

The failed job stays on its card for a while, so that no other lands there. Meanwhile it counts as ended and
is retried. Where other nodes can take the work, its node is excluded and the card is let go at once.
"""

import json
import re
import subprocess
from contextlib import suppress

from pacsmooth.jobs.slurm.job_book import QUERY_SECONDS, JobBook, NoAnswerError, queue

# Names the file that a job leaves if its card has failed.
MARK_VARIABLE = "PACSMOOTH_BAD_CARD_MARK"
HOLD_SECONDS = 600


def exclusion(book: JobBook, options: list[str]) -> str | None:
    """The nodes that a job with these sbatch options should avoid. None if it need not, or cannot."""
    bad = set(book.table("bad nodes").values())
    if not bad:
        return None
    # Of several --exclude options only the last holds, so it repeats the user's.
    own = re.findall(r"^(?:--exclude[=\n]|-x\n?)(.+)$", "\n".join(options), re.MULTILINE)
    nodes = ",".join([*own, *sorted(bad)])
    return (
        nodes if _succeeds("sbatch", *options, f"--exclude={nodes}", "--wrap=true", "--test-only") else None
    )


def tend(book: JobBook) -> None:
    """Act on the cards that have failed since the last call."""
    known, submitted = book.table("bad nodes"), book.table("submitted")
    for job, node in book.bad_card_marks().items():
        if job in submitted and job not in known:
            book.add("bad nodes", f"{job}|{node}")
            _steer_around(book, job, node, submitted[job])
            book.add("ended", f"{job}|FAILED")


def _steer_around(book: JobBook, failed: str, node: str, cluster: str) -> None:
    options = {job: json.loads(each) for job, each in book.table("options").items()}
    where = [f"--clusters={cluster}"] if cluster else []
    if not exclusion(book, options.get(failed, [])):
        book.notify(
            f"A GPU on {node} has failed, and no other node can take its jobs. A job that fails on it keeps "
            f"it for {HOLD_SECONDS // 60} minutes, so the others use another card or wait. Have it checked."
        )
        return
    book.notify(f"A GPU on {node} has failed. This run's jobs now avoid that node. Have it checked.")
    with suppress(NoAnswerError):
        for job in queue([cluster], "--states=PENDING").keys() & options.keys():
            if nodes := exclusion(book, options[job]):
                _succeeds("scontrol", *where, "update", f"JobId={job}", f"ExcNodeList={nodes}")
        _succeeds("scancel", *where, failed)


def _succeeds(*command: str) -> bool:
    try:
        return not subprocess.run(command, capture_output=True, timeout=QUERY_SECONDS).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
