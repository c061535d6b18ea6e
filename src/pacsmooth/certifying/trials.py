"""Running trials. A trial's counts depend on its number alone, not on its shard or on what ran before."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch

from pacsmooth.certifying.protocol import Certifier
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.data.sample import Readings
from pacsmooth.nets.devices import inference
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.console import Progress
from pacsmooth.runtime.streams import Stream

# Trials differ a thousandfold in length, so the other threads must be able to get far ahead of a slow one.
_GROUPS_AHEAD = 1000

# Such a function runs the trials at a slice of positions, and returns their rows.
_RunGroup = Callable[[Certifier[Any], Voter, slice], np.ndarray]
_Rows = Generator[np.ndarray, None, None]


def run_trials(
    certifier: Certifier[Any],
    trials: np.ndarray,
    voter: Voter,
    labels: np.ndarray,
    stream: Stream,
    checkpoint: Checkpoint,
    label: str = "certify",
    examples: np.ndarray | None = None,
) -> np.ndarray:
    """Run the trials with these numbers, and return one row of raw counts for each.

    - `voter` casts the votes, and `labels` are the true classes of its images.
    - `stream` gives each trial's weights and noise.
    - `checkpoint` saves the finished rows now and then, and a later call resumes from them.
    - `label` names the work in the progress lines.
    - `examples` holds the index of each trial's image. By default the certifier draws these from `stream`.
    """
    examples = certifier.examples(trials, stream) if examples is None else examples
    counts = np.empty((len(trials), len(certifier.columns)), np.int32)
    done = 0
    if saved := checkpoint.load():
        done = len(saved["counts"])
        counts[:done] = saved["counts"]
        if done and "precisions" in saved:
            voter.precisions_used |= set(saved["precisions"].tobytes().decode().split())
    precisions = np.frombuffer(" ".join(voter.precisions_used).encode(), np.uint8)

    def run_group(certifier: Certifier[Any], voter: Voter, group: slice) -> np.ndarray:
        """Run the trials in this slice of `trials`, and return their rows."""
        pairs = zip(trials[group].tolist(), examples[group].tolist(), strict=True)
        voter.open([make_ballot(certifier, trial, example, stream) for trial, example in pairs])
        return certifier.run(trials[group], labels[examples[group]], voter.count)

    progress = Progress(label, len(trials), done)
    in_threads = voter.device.type == "cpu" and voter.engine.takes_threads and torch.get_num_threads() > 1
    run_groups = _run_in_threads if in_threads else _run_in_turn
    with closing(run_groups(run_group, certifier, voter, range(done, len(trials)))) as groups:
        while done < len(trials):
            if checkpoint.is_due():
                checkpoint.save({"counts": counts[:done], "precisions": precisions})
            rows = next(groups)
            counts[done : done + len(rows)] = rows
            done += len(rows)
            progress.advance(len(rows))
    return counts


def run_both_readings(
    certifier: Certifier[Any],
    trials: np.ndarray,
    readings: Readings,
    cast: Callable[[np.ndarray, np.ndarray], np.ndarray],
    known: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Run the numbered trials on both samples in `readings`, and return (rows by group, rows by image).

    The sample by group takes groups of related images as independent, and the one by image takes single
    images so. A row holds a trial's number, its index into the samples, and its vote counts. A trial gets a
    row by image only if that sample has another image to test at its index.

    `cast` takes trial numbers and their images' indices into `readings.concatenated`, and returns their
    counts. If the rows by group are `known` already, they are returned as they are, and not run again.
    """
    placed = np.column_stack([trials, certifier.examples(trials, certifier.task.stream)])
    by_group = placed if known is None else placed[:0]
    by_image = placed[readings.needs_own_trial(placed[:, 1])]
    both = np.vstack([by_group, by_image])
    images = np.append(by_group[:, 1], by_image[:, 1] + certifier.task.n)
    rows = np.hstack([both, cast(both[:, 0], images)])
    return rows[: len(by_group)] if known is None else known, rows[len(by_group) :]


def make_ballot(certifier: Certifier[Any], trial: int, example: int, stream: Stream) -> Ballot:
    """Return what a voter needs for one trial: its example, and the streams of its weights and its noise."""
    return Ballot(
        example, stream.child("weights", certifier.weight_draw(trial)), stream.child("noise", trial)
    )


def _run_in_turn(run_group: _RunGroup, certifier: Certifier[Any], voter: Voter, positions: range) -> _Rows:
    """Run the trials at these positions one group after another, and yield each group's rows.

    A group that runs out of the device's memory is run again, once the voter has made itself use less.
    """
    start = positions.start
    while start < positions.stop:
        try:
            yield run_group(certifier, voter, group := slice(start, start + voter.group_size))
            start = group.stop
        except torch.OutOfMemoryError:
            if not voter.use_less_memory():
                raise


def _run_in_threads(run_group: _RunGroup, certifier: Certifier[Any], voter: Voter, positions: range) -> _Rows:
    """Run groups of the trials at these positions in parallel threads, and yield each group's rows in order.

    Each of torch's threads takes a group of its own, which is faster than all threads working on each batch.
    """
    threads, local, abandon = torch.get_num_threads(), threading.local(), threading.Event()

    def start_thread() -> None:
        """Limit this thread to one core, and give it its own copies of the certifier and the voter."""
        torch.get_num_threads()  # A thread's first use of torch would undo the next line.
        torch.set_num_threads(1)
        local.certifier, local.voter = copy.deepcopy(certifier), voter.for_another_thread(abandon)

    def run_group_at(position: int) -> np.ndarray:
        """Run the group of trials that starts at `position`, in this thread, and return its rows."""
        return run_group(local.certifier, local.voter, slice(position, position + voter.group_size))

    pool = ThreadPoolExecutor(threads, initializer=start_thread)
    submitted = (pool.submit(run_group_at, position) for position in positions[:: voter.group_size])
    # The precision is set for the whole process, so one thread must not restore it under another.
    with inference(voter.device, voter.precision):
        try:
            ahead = deque(islice(submitted, _GROUPS_AHEAD))
            while ahead:
                yield ahead.popleft().result()
                ahead.extend(islice(submitted, 1))
        finally:
            abandon.set()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
