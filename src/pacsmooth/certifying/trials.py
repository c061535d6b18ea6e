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

# Trials differ a thousandfold in length, so the other threads must be able to get far ahead of one.
GROUPS_AHEAD = 1000

# Plays the trials at some positions, and returns their rows.
Play = Callable[[Certifier[Any], Voter, slice], np.ndarray]
Rows = Generator[np.ndarray, None, None]


def ballot(certifier: Certifier[Any], trial: int, example: int, stream: Stream) -> Ballot:
    return Ballot(
        example, stream.child("weights", certifier.weight_draw(trial)), stream.child("noise", trial)
    )


def run_both_readings(
    certifier: Certifier[Any],
    trials: np.ndarray,
    readings: Readings,
    cast: Callable[[np.ndarray, np.ndarray], np.ndarray],
    known: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of these trials by group, and the rows by image of those that have another image there.

    A row is a trial's number, its place in the samples, and its counts. `cast` gets trials and their indices
    into `readings.both`, and returns their counts. The rows by group may be `known` already.
    """
    numbers = np.column_stack([trials, certifier.examples(trials, certifier.task.stream)])
    by_group, by_image = (
        numbers[: None if known is None else 0],
        numbers[readings.needs_own_trial(numbers[:, 1])],
    )
    both = np.vstack([by_group, by_image])
    rows = np.hstack([both, cast(both[:, 0], np.append(by_group[:, 1], by_image[:, 1] + certifier.task.n))])
    return rows[: len(by_group)] if known is None else known, rows[len(by_group) :]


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
    """One row of raw counts for each of `trials`, on the `examples` that the certifier draws, or on these."""
    examples = certifier.examples(trials, stream) if examples is None else examples
    counts = np.empty((len(trials), len(certifier.columns)), np.int32)
    done = 0
    if saved := checkpoint.load():
        done = len(saved["counts"])
        counts[:done] = saved["counts"]
        if done and "precisions" in saved:
            voter.precisions_used |= set(saved["precisions"].tobytes().decode().split())
    precisions = np.frombuffer(" ".join(voter.precisions_used).encode(), np.uint8)

    def play(certifier: Certifier[Any], voter: Voter, group: slice) -> np.ndarray:
        pairs = zip(trials[group].tolist(), examples[group].tolist(), strict=True)
        voter.open([ballot(certifier, trial, example, stream) for trial, example in pairs])
        return certifier.run(trials[group], labels[examples[group]], voter.count)

    progress = Progress(label, len(trials), done)
    in_threads = voter.device.type == "cpu" and voter.engine.takes_threads and torch.get_num_threads() > 1
    playing = _side_by_side if in_threads else _in_turn
    with closing(playing(play, certifier, voter, range(done, len(trials)))) as groups:
        while done < len(trials):
            if checkpoint.due():
                checkpoint.save({"counts": counts[:done], "precisions": precisions})
            rows = next(groups)
            counts[done : done + len(rows)] = rows
            done += len(rows)
            progress.advance(len(rows))
    return counts


def _in_turn(play: Play, certifier: Certifier[Any], voter: Voter, positions: range) -> Rows:
    start = positions.start
    while start < positions.stop:
        try:
            yield play(certifier, voter, group := slice(start, start + voter.group_size))
            start = group.stop
        except torch.OutOfMemoryError:
            if not voter.use_less_memory():
                raise


def _side_by_side(play: Play, certifier: Certifier[Any], voter: Voter, positions: range) -> Rows:
    """A group of trials for each of torch's threads, which is faster than all threads on each batch."""
    threads, own, abandon = torch.get_num_threads(), threading.local(), threading.Event()

    def start() -> None:
        torch.get_num_threads()  # A thread's first use of torch would undo the next line.
        torch.set_num_threads(1)
        own.certifier, own.voter = copy.deepcopy(certifier), voter.for_another_thread(abandon)

    def play_one(position: int) -> np.ndarray:
        return play(own.certifier, own.voter, slice(position, position + voter.group_size))

    pool = ThreadPoolExecutor(threads, initializer=start)
    submitted = (pool.submit(play_one, position) for position in positions[:: voter.group_size])
    # The precision is set for the whole process, so one thread must not restore it under another.
    with inference(voter.device, voter.precision):
        try:
            ahead = deque(islice(submitted, GROUPS_AHEAD))
            while ahead:
                yield ahead.popleft().result()
                ahead.extend(islice(submitted, 1))
        finally:
            abandon.set()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
